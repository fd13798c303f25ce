/* Runs bound calls and builds their results. The class Call lets autograd and the reports do so step by step. */
#include "native.h"

typedef struct {
    State *state;
    EinloomCall *call;
    EinloomOperands operands;
    bool has_torch; /* Results are PyTorch's. */
    Place place;
} Runner;

static Runner runner_for(EinloomCall *call, const Arguments *arguments) {
    return (Runner){arguments->state, call, einloom_operands(call), arguments->has_torch, arguments->place};
}

/* Running. Each operand's `owner` is its Python object, which someone else keeps alive. */

/* An ONNX model's weights have none. */
static PyObject *owner_of(const EinloomTensor *tensor) {
    return tensor->owner ? tensor->owner : Py_None;
}

static bool is_fresh(const Runner *runner, int position) {
    return position >= runner->operands.argument_count && runner->operands.items[position].view_of < 0;
}

static int count_fresh(const Runner *runner) {
    int count = 0;
    for (int n = runner->operands.argument_count; n < runner->operands.count; n++)
        count += is_fresh(runner, n);
    return count;
}

/* Takes the reference. After an exception, the tuple is released and *tuple is NULL. */
static void set_item(PyObject **tuple, Py_ssize_t position, PyObject *item) {
    if (!item || PyTuple_SetItem(*tuple, position, item) < 0)
        Py_CLEAR(*tuple);
}

/* A tuple with an array or tensor for each result that is no view. */
static PyObject *allocate_results(const Runner *runner) {
    PyObject *results = PyTuple_New(count_fresh(runner));
    for (int n = runner->operands.argument_count, count = 0; n < runner->operands.count && results; n++) {
        EinloomTensor *tensor = runner->operands.items[n].tensor;
        if (!is_fresh(runner, n))
            continue;
        tensor->owner = runner->has_torch   ? torch_allocate(runner->state, runner->place, tensor)
                        : tensor->on_device ? device_array_allocate(runner->state, runner->place, tensor)
                                            : numpy_allocate(tensor);
        set_item(&results, count++, tensor->owner);
    }
    return results;
}

static bool increment_versions(const Runner *runner) {
    PyObject *written = NULL;
    for (int n = 0; n < runner->operands.argument_count; n++) {
        const EinloomOperand *operand = &runner->operands.items[n];
        if (!operand->is_written || numpy_is_array(operand->tensor->owner))
            continue;
        written = written ? written : PyList_New(0);
        if (!written || PyList_Append(written, operand->tensor->owner) < 0) {
            Py_XDECREF(written);
            return false;
        }
    }
    if (!written)
        return true;
    PyObject *none = PyObject_CallFunctionObjArgs(runner->state->torch.increment_version, written, NULL);
    Py_DECREF(written);
    Py_XDECREF(none);
    return none;
}

/* Returns the results that are no views. With `runs` other than NULL, it profiles. */
static PyObject *run(const Runner *runner, const int *runs) {
    PyObject *results = allocate_results(runner);
    if (!results || (runner->has_torch && !increment_versions(runner))) {
        Py_XDECREF(results);
        return NULL;
    }
    EinloomError *error = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool succeeded = runs ? einloom_profile(runner->call, *runs, &error) : einloom_run(runner->call, &error);
    PyEval_RestoreThread(thread);
    if (succeeded)
        return results;
    Py_DECREF(results);
    return raise_error(runner->state, error);
}

/* Building the result. */

static bool is_whole(const EinloomTensor *view, const EinloomTensor *base) {
    bool is_same = view->data == base->data && view->rank == base->rank;
    for (int axis = 0; axis < view->rank && is_same; axis++)
        is_same = view->shape[axis] == base->shape[axis] && view->strides[axis] == base->strides[axis];
    return is_same;
}

/* A tensor whose length comes from data is a view of its own operand. */
static PyObject *build_tensor(const Runner *runner, const EinloomTensor *tensor, const EinloomOperand *operand) {
    if (operand->view_of < 0 && tensor == operand->tensor)
        return Py_NewRef((PyObject *)tensor->owner);
    const EinloomTensor *base =
        operand->view_of < 0 ? operand->tensor : runner->operands.items[operand->view_of].tensor;
    if (!base->owner)
        return numpy_copy(tensor);
    if (is_whole(tensor, base))
        return Py_NewRef((PyObject *)base->owner);
    if (is_device_array(runner->state, base->owner))
        return device_array_view(base->owner, tensor);
    if (numpy_is_array(base->owner))
        return numpy_view(base->owner, tensor);
    int64_t offset = ((char *)tensor->data - (char *)base->data) / einloom_dtype_bytes(base->dtype);
    return torch_view(runner->state, base->owner, tensor, offset);
}

static PyObject *build(const Runner *runner, const EinloomValue *value, int *operand);

static PyObject *build_tuple(const Runner *runner, EinloomCollection collection, int *operand) {
    PyObject *tuple = PyTuple_New(collection.count);
    for (int n = 0; n < collection.count && tuple; n++)
        set_item(&tuple, n, build(runner, &collection.items[n], operand));
    return tuple;
}

static PyObject *build_collection(const Runner *runner, const EinloomValue *value, int *operand) {
    PyObject *items = build_tuple(runner, value->collection, operand);
    if (!items || value->kind == EINLOOM_TUPLE)
        return items;
    PyObject *result = value->kind == EINLOOM_LIST ? PySequence_List(items) : PyDict_New();
    for (int n = 0; n < value->collection.count && result && value->kind == EINLOOM_DICT; n++)
        if (PyDict_SetItemString(result, value->collection.items[n].name, PyTuple_GetItem(items, n)) < 0)
            Py_CLEAR(result);
    Py_DECREF(items);
    return result;
}

/* `operand` counts the tensors on the way. */
static PyObject *build(const Runner *runner, const EinloomValue *value, int *operand) {
    switch (value->kind) {
    case EINLOOM_NONE:
        return Py_NewRef(Py_None);
    case EINLOOM_BOOLEAN:
        return PyBool_FromLong(value->boolean);
    case EINLOOM_INTEGER:
        return PyLong_FromLongLong(value->integer);
    case EINLOOM_REAL:
        return PyFloat_FromDouble(value->real);
    case EINLOOM_STRING:
        return PyUnicode_FromString(value->string);
    case EINLOOM_DTYPE:
        return runner->has_torch ? PySequence_GetItem(runner->state->torch.dtypes, value->dtype)
                                 : numpy_dtype(value->dtype);
    case EINLOOM_TENSOR:
        return build_tensor(runner, &value->tensor, &runner->operands.items[(*operand)++]);
    default:
        return build_collection(runner, value, operand);
    }
}

static PyObject *build_result(const Runner *runner) {
    return build(runner, einloom_result(runner->call), &(int){runner->operands.argument_count});
}

PyObject *call_finish(EinloomCall *call, const Arguments *arguments) {
    Runner runner = runner_for(call, arguments);
    PyObject *fresh = run(&runner, NULL);
    PyObject *result = fresh ? build_result(&runner) : NULL;
    Py_XDECREF(fresh);
    einloom_call_free(call);
    return result;
}

/* The class. It holds no tensor, so that it makes no cycle with autograd's graph: see _native.pyi. */

typedef struct {
    PyObject_HEAD PyObject *function;
    Runner runner;
} CallObject;

PyObject *call_wrap(FunctionObject *function, EinloomCall *call, const Arguments *arguments) {
    CallObject *self = (CallObject *)PyType_GenericAlloc((PyTypeObject *)function->state->Call, 0);
    if (!self) {
        einloom_call_free(call);
        return NULL;
    }
    self->function = Py_NewRef((PyObject *)function);
    self->runner = runner_for(call, arguments);
    EinloomOperands operands = self->runner.operands;
    PyObject *tensors = PyTuple_New(operands.argument_count);
    for (int n = 0; n < operands.argument_count && tensors; n++)
        set_item(&tensors, n, Py_NewRef(owner_of(operands.items[n].tensor)));
    PyObject *bound = tensors ? PyTuple_Pack(2, self, tensors) : NULL;
    Py_XDECREF(tensors);
    Py_DECREF(self);
    return bound;
}

static void call_dealloc(CallObject *self) {
    einloom_call_free(self->runner.call);
    Py_DECREF(self->function);
    free_instance((PyObject *)self);
}

typedef bool Selector(const EinloomOperand *operand);

static bool is_written(const EinloomOperand *operand) {
    return operand->is_written;
}

static bool is_written_with_gradient(const EinloomOperand *operand) {
    return operand->is_written && (operand->takes_seed || operand->tensor->gradients);
}

static bool has_gradient(const EinloomOperand *operand) {
    return operand->has_gradient;
}

static bool is_read_by_backward(const EinloomOperand *operand) {
    return operand->is_read_by_backward;
}

static bool is_output(const EinloomOperand *operand) {
    return operand->name ? operand->is_written : operand->view_of < 0;
}

static bool is_constant_output(const EinloomOperand *operand) {
    return is_output(operand) && !operand->takes_seed;
}

/* The positions of the chosen operands, among those that are no views. */
static PyObject *select_operands(const Runner *runner, Selector *selector) {
    int count = 0;
    for (int n = 0; n < runner->operands.count; n++)
        count += selector(&runner->operands.items[n]);
    PyObject *positions = PyTuple_New(count);
    for (int n = 0, position = 0, chosen = 0; n < runner->operands.count && positions; n++) {
        if (selector(&runner->operands.items[n]))
            set_item(&positions, chosen++, PyLong_FromLong(position));
        position += runner->operands.items[n].view_of < 0;
    }
    return positions;
}

static PyObject *call_written(CallObject *self, PyObject *unused) {
    (void)unused;
    return select_operands(&self->runner, is_written);
}

static PyObject *call_written_with_gradient(CallObject *self, PyObject *unused) {
    (void)unused;
    return select_operands(&self->runner, is_written_with_gradient);
}

static PyObject *call_name(CallObject *self, PyObject *position) {
    long n = PyLong_AsLong(position);
    if (n < 0 || n >= self->runner.operands.argument_count)
        return PyErr_Format(PyExc_IndexError, "no argument tensor has the position %R", position);
    return PyUnicode_FromString(self->runner.operands.items[n].name);
}

static PyObject *call_forward(CallObject *self, PyObject *unused) {
    (void)unused;
    PyObject *results = run(&self->runner, NULL);
    if (!results)
        return NULL;
    return Py_BuildValue("NNN", results, select_operands(&self->runner, is_read_by_backward),
                         select_operands(&self->runner, is_constant_output));
}

static PyObject *call_expect(CallObject *self, PyObject *unseeded) {
    const Runner *runner = &self->runner;
    bool seeded[runner->operands.count + 1];
    for (int n = 0, position = 0; n < runner->operands.count; n++) {
        PyObject *number = PyLong_FromLong(position);
        int is_listed = number ? PySequence_Contains(unseeded, number) : -1;
        Py_XDECREF(number);
        if (is_listed < 0)
            return NULL;
        seeded[n] = !is_listed;
        position += runner->operands.items[n].view_of < 0;
    }
    EinloomError *error = NULL;
    return einloom_expect_seeds(runner->call, seeded, &error) ? Py_NewRef(Py_None) : raise_error(runner->state, error);
}

static PyObject *call_unseeded(CallObject *self, PyObject *seeds) {
    const Runner *runner = &self->runner;
    int64_t positions[runner->operands.count + 1];
    int count = 0;
    for (int n = 0, position = 0, output = 0; n < runner->operands.count; n++) {
        const EinloomOperand *operand = &runner->operands.items[n];
        PyObject *seed = is_output(operand) ? PyTuple_GetItem(seeds, output++) : Py_None;
        if (!seed)
            return NULL;
        if (operand->takes_seed && seed == Py_None)
            positions[count++] = position;
        position += operand->view_of < 0;
    }
    return tuple_of(positions, count);
}

static PyObject *call_with_gradient(CallObject *self, PyObject *unused) {
    (void)unused;
    return select_operands(&self->runner, has_gradient);
}

static PyObject *call_gradients_depend_on(CallObject *self, PyObject *given) {
    int position;
    if (!PyArg_ParseTuple(given, "i", &position))
        return NULL;
    return PyBool_FromLong(einloom_gradients_depend_on(self->runner.call, position));
}

static bool has_length_from_data(const Runner *runner, const EinloomValue *value, int *operand) {
    if (value->kind == EINLOOM_TENSOR)
        return &value->tensor != runner->operands.items[(*operand)++].tensor;
    bool is_collection = value->kind == EINLOOM_TUPLE || value->kind == EINLOOM_LIST || value->kind == EINLOOM_DICT;
    for (int n = 0; is_collection && n < value->collection.count; n++)
        if (has_length_from_data(runner, &value->collection.items[n], operand))
            return true;
    return false;
}

static PyObject *call_allocate(CallObject *self, PyObject *unused) {
    (void)unused;
    const Runner *runner = &self->runner;
    if (has_length_from_data(runner, einloom_result(runner->call), &(int){runner->operands.argument_count}))
        return PyErr_Format(runner->state->Error, "error: a result's length comes from data, which torch.compile "
                                                  "cannot trace\nhelp: call the function outside the compiled code");
    return allocate_results(&self->runner);
}

static PyObject *call_assemble(CallObject *self, PyObject *tensors) {
    const Runner *runner = &self->runner;
    for (int n = 0, position = 0; n < runner->operands.count; n++) {
        const EinloomOperand *operand = &runner->operands.items[n];
        if (operand->view_of < 0 && !(operand->tensor->owner = PyTuple_GetItem(tensors, position++)))
            return NULL;
    }
    return build_result(runner);
}

/* One backward pass. */
typedef struct {
    const Runner *runner;
    PyObject *saved, *seeds;
    Py_ssize_t next_saved, next_seed;
    PyObject *held; /* Tensors whose elements the adjoints point to. */
    PyObject *gradients;
} Backward;

static bool hold_laid_out(Backward *backward, PyObject *given, const EinloomTensor *layout, void **data) {
    if (!given || given == Py_None)
        return given;
    PyObject *laid_out = torch_lay_out(backward->runner->state, given, layout, data);
    bool is_held = laid_out && PyList_Append(backward->held, laid_out) == 0;
    Py_XDECREF(laid_out);
    return is_held;
}

static bool fill_adjoint(Backward *backward, int position, EinloomAdjoint *adjoint) {
    const EinloomOperand *operand = &backward->runner->operands.items[position];
    EinloomTensor packed = *operand->tensor;
    int64_t strides[EINLOOM_MAX_RANK], stride = 1;
    for (int axis = packed.rank - 1; axis >= 0; stride *= packed.shape[axis--])
        strides[axis] = stride;
    packed.strides = strides;

    *adjoint = (EinloomAdjoint){0};
    if (operand->is_read_by_backward &&
        !hold_laid_out(backward, PyTuple_GetItem(backward->saved, backward->next_saved++), operand->tensor,
                       &adjoint->data))
        return false;
    PyObject *seed = is_output(operand) ? PyTuple_GetItem(backward->seeds, backward->next_seed++) : Py_None;
    if (!seed || (operand->takes_seed && !hold_laid_out(backward, seed, &packed, (void **)&adjoint->seed)))
        return false;
    if (!operand->name)
        return true;
    PyObject *gradient = operand->has_gradient
                             ? torch_allocate(backward->runner->state, backward->runner->place, &packed)
                             : Py_NewRef(Py_None);
    adjoint->gradient = operand->has_gradient ? packed.data : NULL;
    set_item(&backward->gradients, position + 1, gradient);
    return backward->gradients;
}

static bool run_backward(Backward *backward) {
    const Runner *runner = backward->runner;
    EinloomAdjoint adjoints[runner->operands.count + 1];
    for (int n = 0; n < runner->operands.count; n++)
        if (!fill_adjoint(backward, n, &adjoints[n]))
            return false;
    EinloomError *error = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool succeeded = einloom_backward(runner->call, adjoints, &error);
    PyEval_RestoreThread(thread);
    return succeeded || raise_error(runner->state, error);
}

static PyObject *call_backward(CallObject *self, PyObject *given) {
    Backward backward = {.runner = &self->runner};
    if (!PyArg_UnpackTuple(given, "backward", 2, 2, &backward.saved, &backward.seeds) ||
        torch_check_transforms(self->runner.state, backward.seeds, NULL) < 0)
        return NULL;
    backward.held = PyList_New(0);
    backward.gradients = backward.held ? PyTuple_New(self->runner.operands.argument_count + 1) : NULL;
    if (backward.gradients)
        set_item(&backward.gradients, 0, Py_NewRef(Py_None));
    if (backward.gradients && !run_backward(&backward))
        Py_CLEAR(backward.gradients);
    Py_XDECREF(backward.held);
    return backward.gradients;
}

static PyObject *call_profile(CallObject *self, PyObject *given) {
    int runs;
    return PyArg_ParseTuple(given, "i", &runs) ? run(&self->runner, &runs) : NULL;
}

static PyObject *call_report(CallObject *self, PyObject *form) {
    bool is_source = PyUnicode_CompareWithASCIIString(form, "source") == 0;
    bool is_schedule = PyUnicode_CompareWithASCIIString(form, "schedule") == 0;
    EinloomFormat format = format_named(form);
    EinloomError *error = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    char *text = is_source     ? einloom_source(self->runner.call, &error)
                 : is_schedule ? einloom_schedule(self->runner.call, &error)
                               : einloom_explain(self->runner.call, format, &error);
    PyEval_RestoreThread(thread);
    return take_text(self->runner.state, text, error);
}

static PyObject *call_tune(CallObject *self, PyObject *options) {
    return tuning_start(self->runner.state, (PyObject *)self, self->runner.call, options);
}

static PyMethodDef methods[] = {
    {"tune", (PyCFunction)call_tune, METH_O, NULL},
    {"written", (PyCFunction)call_written, METH_NOARGS, NULL},
    {"written_with_gradient", (PyCFunction)call_written_with_gradient, METH_NOARGS, NULL},
    {"name", (PyCFunction)call_name, METH_O, NULL},
    {"forward", (PyCFunction)call_forward, METH_NOARGS, NULL},
    {"expect", (PyCFunction)call_expect, METH_O, NULL},
    {"unseeded", (PyCFunction)call_unseeded, METH_O, NULL},
    {"with_gradient", (PyCFunction)call_with_gradient, METH_NOARGS, NULL},
    {"gradients_depend_on", (PyCFunction)call_gradients_depend_on, METH_VARARGS, NULL},
    {"allocate", (PyCFunction)call_allocate, METH_NOARGS, NULL},
    {"assemble", (PyCFunction)call_assemble, METH_O, NULL},
    {"backward", (PyCFunction)call_backward, METH_VARARGS, NULL},
    {"profile", (PyCFunction)call_profile, METH_VARARGS, NULL},
    {"report", (PyCFunction)call_report, METH_O, NULL},
    {0},
};

PyType_Spec call_spec = {
    .name = "einloom._native.Call",
    .basicsize = sizeof(CallObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, call_dealloc}, {Py_tp_methods, methods}, {0}},
};
