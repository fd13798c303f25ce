/* The base class of einloom.Function. */
#include "native.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static PyObject *wrap(State *state, PyTypeObject *type, EinloomFunction *handle, EinloomError *error,
                      PyObject *frozen) {
    if (!handle)
        return raise_error(state, error);
    FunctionObject *self = (FunctionObject *)PyType_GenericAlloc(type, 0);
    if (!self) {
        einloom_function_free(handle);
        return NULL;
    }
    self->state = state;
    self->handle = handle;
    self->frozen = Py_XNewRef(frozen);
    return (PyObject *)self;
}

static PyObject *wrap_variant(FunctionObject *self, EinloomFunction *handle, EinloomError *error) {
    PyObject *variant = wrap(self->state, Py_TYPE((PyObject *)self), handle, error, self->frozen);
    if (variant)
        ((FunctionObject *)variant)->place = self->place;
    return variant;
}

static PyObject *function_new(PyTypeObject *type, PyObject *arguments, PyObject *named) {
    (void)named;
    PyTypeObject *base = type;
    while (PyType_GetSlot(base, Py_tp_base) != &PyBaseObject_Type)
        base = PyType_GetSlot(base, Py_tp_base);
    State *state = PyType_GetModuleState(base);
    ModuleObject *module;
    const char *name, *target;
    int fast_math = false, threads = 0;
    if (!state || !PyArg_ParseTuple(arguments, "O!zz|pi", state->Module, &module, &name, &target, &fast_math, &threads))
        return NULL;
    EinloomError *error = NULL;
    EinloomFunction *handle = einloom_function(module->handle, name, target, &error);
    if (fast_math) {
        EinloomFunction *strict = handle;
        handle = einloom_with_fast_math(strict, true, &error);
        einloom_function_free(strict);
    }
    PyObject *self = wrap(state, type, handle, error, NULL);
    if (self)
        ((FunctionObject *)self)->most_threads = threads;
    return self;
}

static void function_dealloc(FunctionObject *self) {
    for (Adapted *adapted = self->adapted, *next; adapted; adapted = next) {
        next = adapted->next;
        einloom_function_free(adapted->handle);
        Py_XDECREF(adapted->target);
        PyMem_Free(adapted);
    }
    einloom_function_free(self->handle);
    Py_XDECREF(self->frozen);
    free_instance((PyObject *)self);
}

/* Only the main thread runs the handlers of signals, so no other waits for the GIL. */
static bool is_interrupted(void *unused) {
    (void)unused;
    if (syscall(SYS_gettid) != getpid())
        return false;
    PyGILState_STATE earlier = PyGILState_Ensure();
    bool has_raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(earlier);
    return has_raised;
}

static void show_text(const char *text, void *unused) {
    (void)unused;
    PyGILState_STATE earlier = PyGILState_Ensure();
    PySys_FormatStdout("%s", text);
    PyGILState_Release(earlier);
}

/* Python hears nothing of a compile until it has taken a while. */
static void show_progress(const char *step, int done, int total, void *unused) {
    enum { QUIET_SECONDS = 2 };
    static _Thread_local double start;
    static _Thread_local bool is_shown;
    (void)unused;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    start = step && done == 0 ? now : start;
    const char *setting = getenv("EINLOOM_PROGRESS");
    if (step ? now - start < (setting ? strtod(setting, NULL) : QUIET_SECONDS) : !is_shown)
        return;
    is_shown = step;
    PyGILState_STATE earlier = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("einloom._progress");
    Py_XDECREF(module ? PyObject_CallMethod(module, "show_compile", "ziid", step, done, total, now - start) : NULL);
    Py_XDECREF(module);
    if (PyErr_Occurred() &&
        PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) /* It is raised again once the call is back in Python. */
        PyErr_SetInterrupt();
    PyErr_Clear();
    PyGILState_Release(earlier);
}

static EinloomCall *bind(FunctionObject *self, Arguments *arguments) {
    if (self->place.device && !note_place(arguments, self->place)) /* Results are where the frozen tensors are. */
        return NULL;
    arguments->has_torch |= self->place.is_pytorchs;
    int is_deterministic = arguments->has_torch ? torch_is_deterministic(self->state) : false;
    EinloomFunction *handle = is_deterministic < 0 ? NULL : function_at(self, arguments, is_deterministic);
    if (!handle)
        return NULL;
    EinloomError *error = NULL;
    EinloomCall *call = einloom_bind(handle, arguments->values.items, arguments->values.count, &error);
    if (!call)
        raise_error(self->state, error);
    einloom_set_stop(call, is_interrupted, NULL);
    einloom_set_print(call, show_text, NULL);
    einloom_set_progress(call, show_progress, NULL);
    einloom_set_threads(call, self->most_threads);
    const char *warning = einloom_warning(call);
    if ((warning && PyErr_WarnEx(PyExc_RuntimeWarning, warning, 2) < 0) ||
        (call && arguments->place.is_pytorchs && !torch_share_stream(self->state, arguments->place, call))) {
        einloom_call_free(call);
        return NULL;
    }
    return call;
}

static PyObject *record(FunctionObject *self, EinloomCall *call, const Arguments *arguments, PyObject *positional,
                        PyObject *named) {
    PyObject *bound = call_wrap(self, call, arguments);
    if (!bound)
        return NULL;
    PyObject *hook = self->state->torch.record;
    PyObject *result = PyObject_CallFunctionObjArgs(hook, self, bound, positional, named ? named : Py_None, NULL);
    Py_DECREF(bound);
    return result;
}

static bool reads_in_place(const EinloomCall *call) {
    EinloomOperands operands = einloom_operands(call);
    for (int n = 0; n < operands.argument_count; n++)
        if (operands.items[n].tensor->data && !has_aligned_elements(operands.items[n].tensor) &&
            !einloom_may_be_misaligned(call, n))
            return false;
    return call;
}

static PyObject *function_call(FunctionObject *self, PyObject *positional, PyObject *named) {
    Arguments arguments;
    bool is_read = arguments_read_in_place(&arguments, self->state, positional, named);
    bool has_tensors = (is_read || arguments.needs_copies) && arguments.has_torch;
    int has_tangents = has_tensors ? torch_check_transforms(self->state, positional, named) : 0;
    bool is_refused = has_tangents < 0;
    EinloomCall *call = is_read && !is_refused ? bind(self, &arguments) : NULL;
    if (is_read && !is_refused && arguments.has_misaligned && !reads_in_place(call)) {
        PyErr_Clear(); /* The call on copies finds any error again. */
        einloom_call_free(call);
        arguments.needs_copies = true;
    }
    PyObject *result = NULL;
    if (arguments.needs_copies && !is_refused)
        result = PyObject_CallMethod((PyObject *)self, "_call_on_copies", "OO", positional, named ? named : Py_None);
    else if (call && (arguments.wants_gradients || has_tangents))
        result = record(self, call, &arguments, positional, named);
    else if (call)
        result = call_finish(call, &arguments);
    arguments_release(&arguments);
    return result;
}

static PyObject *function_bind(FunctionObject *self, PyObject *given) {
    PyObject *positional, *named, *gradients = NULL;
    if (!PyArg_ParseTuple(given, "O!O!|O!", &PyTuple_Type, &positional, &PyDict_Type, &named, &PyDict_Type, &gradients))
        return NULL;
    Arguments arguments;
    bool is_read = arguments_read(&arguments, self->state, positional, named, gradients);
    EinloomCall *call = is_read ? bind(self, &arguments) : NULL;
    PyObject *bound = call ? call_wrap(self, call, &arguments) : NULL;
    arguments_release(&arguments);
    return bound;
}

static PyObject *function_on(FunctionObject *self, PyObject *given) {
    const char *target;
    if (!PyArg_ParseTuple(given, "z", &target))
        return NULL;
    EinloomError *error = NULL;
    EinloomFunction *handle = einloom_on(self->handle, target, &error);
    return wrap_variant(self, handle, error);
}

static PyObject *function_with_schedule(FunctionObject *self, PyObject *given) {
    const char *text, *path;
    if (!PyArg_ParseTuple(given, "zy", &text, &path))
        return NULL;
    EinloomError *error = NULL;
    EinloomFunction *handle = einloom_with_schedule(self->handle, text, path, &error);
    return wrap_variant(self, handle, error);
}

static PyObject *function_with_fast_math(FunctionObject *self, PyObject *given) {
    int fast_math;
    if (!PyArg_ParseTuple(given, "p", &fast_math))
        return NULL;
    EinloomError *error = NULL;
    EinloomFunction *handle = einloom_with_fast_math(self->handle, fast_math, &error);
    return wrap_variant(self, handle, error);
}

static PyObject *function_with_finite_checks(FunctionObject *self, PyObject *given) {
    int checks;
    if (!PyArg_ParseTuple(given, "p", &checks))
        return NULL;
    EinloomError *error = NULL;
    EinloomFunction *handle = einloom_with_finite_checks(self->handle, checks, &error);
    return wrap_variant(self, handle, error);
}

static PyObject *function_with_dynamic(FunctionObject *self, PyObject *given) {
    Py_ssize_t count = PyTuple_Size(given);
    EinloomDynamic *sizes = PyMem_Calloc((size_t)count + 1, sizeof *sizes);
    if (!sizes)
        return PyErr_NoMemory();
    bool is_read = true;
    for (Py_ssize_t n = 0; n < count && is_read; n++)
        is_read =
            PyArg_ParseTuple(PyTuple_GetItem(given, n), "siz", &sizes[n].argument, &sizes[n].axis, &sizes[n].name);
    EinloomError *error = NULL;
    EinloomFunction *handle = is_read ? einloom_with_dynamic(self->handle, sizes, (int)count, &error) : NULL;
    PyMem_Free(sizes);
    return is_read ? wrap_variant(self, handle, error) : NULL;
}

static PyObject *function_differentiate(FunctionObject *self, PyObject *unused) {
    (void)unused;
    EinloomError *error = NULL;
    EinloomFunction *handle = einloom_derivative(self->handle, &error);
    return wrap_variant(self, handle, error);
}

static PyObject *function_freeze(FunctionObject *self, PyObject *given) {
    PyObject *named, *frozen = NULL, *result = NULL;
    if (!PyArg_ParseTuple(given, "O!", &PyDict_Type, &named))
        return NULL;
    Arguments arguments;
    EinloomFunction *placed = NULL;
    if (arguments_read(&arguments, self->state, NULL, named, NULL) && (placed = function_at(self, &arguments, false)))
        frozen =
            PyTuple_Pack(3, named, arguments.held ? arguments.held : Py_None, self->frozen ? self->frozen : Py_None);
    if (frozen) {
        EinloomError *error = NULL;
        EinloomFunction *handle = einloom_freeze(placed, arguments.values.items, arguments.values.count, &error);
        result = wrap(self->state, Py_TYPE((PyObject *)self), handle, error, frozen);
        if (result)
            ((FunctionObject *)result)->place = arguments.place.device ? arguments.place : self->place;
        Py_DECREF(frozen);
    }
    arguments_release(&arguments);
    return result;
}

static PyObject *function_describe(FunctionObject *self, PyObject *unused) {
    (void)unused;
    PyObject *parameters = PyList_New(0);
    const char *name;
    for (int n = 0; parameters && (name = einloom_parameter_name(self->handle, n)); n++)
        append_string(&parameters, name);
    return Py_BuildValue("szN", einloom_function_name(self->handle), einloom_docstring(self->handle), parameters);
}

static PyObject *function_constant_parameters(FunctionObject *self, PyObject *unused) {
    (void)unused;
    PyObject *parameters = PyList_New(0);
    const char *name;
    for (int n = 0; parameters && (name = einloom_parameter_name(self->handle, n)); n++)
        if (einloom_parameter_is_constant(self->handle, n))
            append_string(&parameters, name);
    return parameters;
}

static PyMethodDef methods[] = {
    {"_bind", (PyCFunction)function_bind, METH_VARARGS, NULL},
    {"_on", (PyCFunction)function_on, METH_VARARGS, NULL},
    {"_with_schedule", (PyCFunction)function_with_schedule, METH_VARARGS, NULL},
    {"_with_fast_math", (PyCFunction)function_with_fast_math, METH_VARARGS, NULL},
    {"_with_finite_checks", (PyCFunction)function_with_finite_checks, METH_VARARGS, NULL},
    {"_with_dynamic", (PyCFunction)function_with_dynamic, METH_VARARGS, NULL},
    {"_differentiate", (PyCFunction)function_differentiate, METH_NOARGS, NULL},
    {"_freeze", (PyCFunction)function_freeze, METH_VARARGS, NULL},
    {"_describe", (PyCFunction)function_describe, METH_NOARGS, NULL},
    {"_constant_parameters", (PyCFunction)function_constant_parameters, METH_NOARGS, NULL},
    {0},
};

PyType_Spec function_spec = {
    .name = "einloom._native.Function",
    .basicsize = sizeof(FunctionObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_new, function_new},
                             {Py_tp_dealloc, function_dealloc},
                             {Py_tp_call, function_call},
                             {Py_tp_methods, methods},
                             {0}},
};
