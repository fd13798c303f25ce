/* The extension module, and its class Module. */
#include "native.h"

static PyObject *decode(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *raise_error(State *state, EinloomError *error) {
    /* A signal's handler may have raised an exception, and so stopped the call. */
    PyObject *message = PyErr_Occurred() ? NULL : decode(einloom_error_message(error));
    PyObject *kind = torch_has_run_out() ? state->torch.OutOfMemoryError : state->Error;
    einloom_error_free(error);
    if (message && PyErr_CheckSignals() == 0) /* Ctrl-C stops the C compiler too, and is then the real cause. */
        PyErr_SetObject(kind, message);
    Py_XDECREF(message);
    return NULL;
}

PyObject *take_text(State *state, char *text, EinloomError *error) {
    PyObject *result = text ? decode(text) : raise_error(state, error);
    einloom_text_free(text);
    return result;
}

PyObject *call_python(const char *name, PyObject *argument) {
    PyObject *values = PyImport_ImportModule("einloom._values");
    PyObject *function = values ? PyObject_GetAttrString(values, name) : NULL;
    PyObject *result = function ? PyObject_CallFunctionObjArgs(function, argument, NULL) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(values);
    return result;
}

void append_string(PyObject **list, const char *string) {
    PyObject *item = decode(string);
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

EinloomFormat format_named(PyObject *name) {
    static const char *const names[] = {"table", "json", "html", "trace", "vector_ir", "disassembly"};
    EinloomFormat format = EINLOOM_DISASSEMBLY;
    while (format > EINLOOM_TABLE && PyUnicode_CompareWithASCIIString(name, names[format]) != 0)
        format--;
    return format;
}

PyObject *tuple_of(const int64_t *integers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int n = 0; n < count && tuple; n++) {
        PyObject *item = PyLong_FromLongLong(integers[n]);
        if (!item || PyTuple_SetItem(tuple, n, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static State *state_of(ModuleObject *self) {
    return PyType_GetModuleState(Py_TYPE((PyObject *)self));
}

static PyObject *module_new(PyTypeObject *type, PyObject *arguments, PyObject *named) {
    (void)named;
    const char *text, *path, *fed = NULL;
    Py_ssize_t fed_bytes = 0;
    if (!PyArg_ParseTuple(arguments, "zy|z#", &text, &path, &fed, &fed_bytes))
        return NULL;
    const char **names = PyMem_Calloc((size_t)fed_bytes + 1, sizeof *names);
    ModuleObject *self = (ModuleObject *)(names ? PyType_GenericAlloc(type, 0) : PyErr_NoMemory());
    if (!self) {
        PyMem_Free(names);
        return NULL;
    }
    int count = 0;
    for (size_t at = 0; at < (size_t)fed_bytes; at += strlen(fed + at) + 1)
        names[count++] = fed + at;
    EinloomError *error = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    if (fed)
        self->handle = einloom_load_onnx(path, names, count, &error);
    else
        self->handle = text ? einloom_compile(text, path, &error) : einloom_load(path, &error);
    PyEval_RestoreThread(thread);
    PyMem_Free(names);
    if (self->handle)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(PyType_GetModuleState(type), error);
}

static PyObject *module_from_files(PyTypeObject *type, PyObject *given) {
    Py_ssize_t count = PyTuple_Size(given);
    EinloomFile *files = PyMem_Calloc((size_t)count + 1, sizeof *files);
    if (!files)
        return PyErr_NoMemory();
    bool is_read = true;
    for (Py_ssize_t n = 0; n < count && is_read; n++)
        is_read = PyArg_ParseTuple(PyTuple_GetItem(given, n), "ys", &files[n].path, &files[n].text);
    ModuleObject *self = is_read ? (ModuleObject *)PyType_GenericAlloc(type, 0) : NULL;
    EinloomError *error = NULL;
    if (self)
        self->handle = einloom_compile_files(files, (int)count, &error);
    PyMem_Free(files);
    if (!self || self->handle)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(PyType_GetModuleState(type), error);
}

static void module_dealloc(ModuleObject *self) {
    einloom_module_free(self->handle);
    free_instance((PyObject *)self);
}

static PyObject *list_names(const ModuleObject *self, const char *(*name_at)(const EinloomModule *, int)) {
    PyObject *names = PyList_New(0);
    for (int n = 0; names && name_at(self->handle, n); n++)
        append_string(&names, name_at(self->handle, n));
    return names;
}

static PyObject *module_defined(ModuleObject *self, PyObject *unused) {
    (void)unused;
    return list_names(self, einloom_defined_name);
}

static PyObject *module_called(ModuleObject *self, PyObject *unused) {
    (void)unused;
    return list_names(self, einloom_called_name);
}

static PyObject *module_files(ModuleObject *self, PyObject *unused) {
    (void)unused;
    PyObject *files = PyList_New(0);
    EinloomFile file;
    for (int n = 0; files && (file = einloom_module_file(self->handle, n)).path; n++) {
        PyObject *pair = Py_BuildValue("yN", file.path, decode(file.text));
        if (!pair || PyList_Append(files, pair) < 0)
            Py_CLEAR(files);
        Py_XDECREF(pair);
    }
    return files;
}

static PyObject *module_signature(ModuleObject *self, PyObject *unused) {
    (void)unused;
    return Py_BuildValue("z", einloom_model_signature(self->handle));
}

static PyObject *module_link(ModuleObject *self, PyObject *arguments) {
    const char *name;
    FunctionObject *function;
    if (!PyArg_ParseTuple(arguments, "sO!", &name, state_of(self)->Function, &function))
        return NULL;
    EinloomError *error = NULL;
    if (!einloom_link(self->handle, name, function->handle, &error))
        return raise_error(state_of(self), error);
    return Py_NewRef(Py_None);
}

static PyMethodDef module_methods[] = {
    {"from_files", (PyCFunction)module_from_files, METH_VARARGS | METH_CLASS, NULL},
    {"files", (PyCFunction)module_files, METH_NOARGS, NULL},
    {"defined", (PyCFunction)module_defined, METH_NOARGS, NULL},
    {"called", (PyCFunction)module_called, METH_NOARGS, NULL},
    {"signature", (PyCFunction)module_signature, METH_NOARGS, NULL},
    {"link", (PyCFunction)module_link, METH_VARARGS, NULL},
    {0},
};

static PyType_Spec module_spec = {
    .name = "einloom._native.Module",
    .basicsize = sizeof(ModuleObject),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots =
        (PyType_Slot[]){{Py_tp_new, module_new}, {Py_tp_dealloc, module_dealloc}, {Py_tp_methods, module_methods}, {0}},
};

static PyObject *stats(PyObject *extension, PyObject *unused) {
    (void)unused;
    EinloomError *error = NULL;
    char *text = einloom_stats(&error);
    return take_text(PyModule_GetState(extension), text, error);
}

static PyObject *synchronize(PyObject *extension, PyObject *waits) {
    EinloomError *error = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool succeeded = waits == Py_True ? einloom_synchronize(&error) : einloom_poll(&error);
    PyEval_RestoreThread(thread);
    return succeeded ? Py_NewRef(Py_None) : raise_error(PyModule_GetState(extension), error);
}

/* Joins runs of memory, which the caller keeps alive. The table has each run's address and length. */
static PyObject *read_runs(PyObject *extension, PyObject *table) {
    (void)extension;
    typedef struct {
        const char *start;
        Py_ssize_t length;
    } Run;
    const Run *runs;
    Py_ssize_t table_bytes, length = 0;
    if (PyBytes_AsStringAndSize(table, (char **)&runs, &table_bytes) < 0)
        return NULL;
    const Run *end = runs + (size_t)table_bytes / sizeof *runs;
    for (const Run *run = runs; run < end; run++)
        length += run->length;
    PyObject *joined = PyBytes_FromStringAndSize(NULL, length);
    char *next = joined ? PyBytes_AsString(joined) : NULL;
    for (const Run *run = runs; next && run < end; next += run++->length)
        memcpy(next, run->start, (size_t)run->length);
    return joined;
}

static bool add_class(PyObject *extension, PyType_Spec *spec, PyObject **type) {
    *type = PyType_FromModuleAndSpec(extension, spec, NULL);
    return *type && PyModule_AddType(extension, (PyTypeObject *)*type) == 0;
}

static int initialize(PyObject *extension) {
    State *state = PyModule_GetState(extension);
    state->Error =
        PyErr_NewExceptionWithDoc("einloom.Error", "The base of every error that Einloom raises.", NULL, NULL);
    state->requires_grad = state->Error ? PyUnicode_InternFromString("requires_grad") : NULL;
    state->current_level = state->requires_grad ? PyUnicode_InternFromString("_current_level") : NULL;
    bool succeeded =
        state->current_level && numpy_load() && PyModule_AddObjectRef(extension, "Error", state->Error) == 0 &&
        PyModule_AddStringConstant(extension, "version", einloom_version()) == 0 &&
        add_class(extension, &module_spec, &state->Module) && add_class(extension, &function_spec, &state->Function) &&
        add_class(extension, &call_spec, &state->Call) && add_class(extension, &tuning_spec, &state->Tuning) &&
        add_class(extension, &device_array_spec, &state->DeviceArray);
    return succeeded ? 0 : -1;
}

/* The state is never cleared: like NumPy, on which it depends, the extension is loaded once and stays. */
static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "einloom._native",
    .m_size = sizeof(State),
    .m_methods = (PyMethodDef[]){{"stats", stats, METH_NOARGS, NULL},
                                 {"synchronize", synchronize, METH_O, NULL},
                                 {"read_runs", read_runs, METH_O, NULL},
                                 {0}},
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, initialize}, {0}},
};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
