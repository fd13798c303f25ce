/* PyTorch tensors and dtypes, through DLPack's table of C functions. Nothing here links to PyTorch. */
#include "native.h"

static const DLDataType dlpack_dtypes[DTYPE_COUNT] = {
    [EINLOOM_BOOL] = {kDLBool, 8, 1},  [EINLOOM_I8] = {kDLInt, 8, 1},       [EINLOOM_I16] = {kDLInt, 16, 1},
    [EINLOOM_I32] = {kDLInt, 32, 1},   [EINLOOM_I64] = {kDLInt, 64, 1},     [EINLOOM_U8] = {kDLUInt, 8, 1},
    [EINLOOM_U16] = {kDLUInt, 16, 1},  [EINLOOM_U32] = {kDLUInt, 32, 1},    [EINLOOM_U64] = {kDLUInt, 64, 1},
    [EINLOOM_F16] = {kDLFloat, 16, 1}, [EINLOOM_BF16] = {kDLBfloat, 16, 1}, [EINLOOM_F32] = {kDLFloat, 32, 1},
    [EINLOOM_F64] = {kDLFloat, 64, 1},
};

static bool load_hook(PyObject *hooks, const char *name, PyObject **hook) {
    if (!*hook)
        *hook = PyObject_GetAttrString(hooks, name);
    return *hook;
}

/* A table of another major version may be laid out differently, but leads to those of earlier ones. */
static const DLPackExchangeAPI *exchange_in(State *state, PyObject *capsule) {
    const DLPackExchangeAPIHeader *newest = PyCapsule_GetPointer(capsule, "dlpack_exchange_api"), *header = newest;
    while (header && header->version.major != DLPACK_MAJOR_VERSION)
        header = header->prev_api;
    if (newest && !header)
        PyErr_Format(state->Error,
                     "error: this PyTorch speaks version %u of DLPack, and Einloom version %d\nhelp: upgrade Einloom",
                     newest->version.major, DLPACK_MAJOR_VERSION);
    return (const DLPackExchangeAPI *)header;
}

bool torch_load(State *state) {
    PyObject *torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (state->exchange || !torch || torch == Py_None)
        return true;
    PyObject *hooks = PyImport_ImportModule("einloom._pytorch");
#define X(name) &&load_hook(hooks, #name, &state->torch.name)
    if (hooks TORCH_HOOKS(X))
        state->exchange = exchange_in(state, state->torch.exchange_api);
#undef X
    Py_XDECREF(hooks);
    return state->exchange;
}

/* Raises nothing. The shape and strides are the tensor's own, and last until Python code next runs. */
static bool describe(State *state, PyObject *object, EinloomTensor *tensor, DLDevice *device) {
    DLTensor exchanged;
    if (state->exchange->dltensor_from_py_object_no_sync(object, &exchanged) != 0) {
        PyErr_Clear();
        return false;
    }
    int dtype = DTYPE_COUNT - 1;
    while (dtype >= 0 && memcmp(&dlpack_dtypes[dtype], &exchanged.dtype, sizeof exchanged.dtype) != 0)
        dtype--;
    *tensor = (EinloomTensor){.data = exchanged.data ? (char *)exchanged.data + exchanged.byte_offset : NULL,
                              .dtype = dtype,
                              .rank = exchanged.ndim,
                              .shape = exchanged.shape,
                              .strides = exchanged.strides,
                              .on_device = exchanged.device.device_type == kDLCUDA,
                              .owner = object};
    *device = exchanged.device;
    return dtype >= 0 && (tensor->on_device ? device->device_id < MOST_GPUS : device->device_type == kDLCPU);
}

static bool describe_or_raise(State *state, PyObject *object, EinloomTensor *tensor) {
    if (PyObject_TypeCheck(object, (PyTypeObject *)state->torch.Tensor) &&
        describe(state, object, tensor, &(DLDevice){0}))
        return true;
    PyErr_SetString(state->Error, "error: the backward pass was given something other than a dense tensor");
    return false;
}

/* Takes the reference. Returns -1 after an exception. */
static int take_truth(PyObject *answer) {
    if (!answer)
        return -1;
    Py_DECREF(answer);
    return answer == Py_True;
}

/* Returns -1 after an exception. */
static long wanted_gradients(Arguments *arguments, PyObject *tensor) {
    State *state = arguments->state;
    if (arguments->gradients) {
        PyObject *identity = PyLong_FromVoidPtr(tensor);
        PyObject *bits = identity ? PyDict_GetItem(arguments->gradients, identity) : NULL;
        Py_XDECREF(identity);
        return bits ? PyLong_AsLong(bits) : identity ? 0 : -1;
    }
    int wanted = arguments->is_grad_disabled ? 0 : take_truth(PyObject_GetAttr(tensor, state->requires_grad));
    if (wanted == 1 && !arguments->wants_gradients) {
        wanted = take_truth(PyObject_CallNoArgs(state->torch.is_grad_enabled));
        arguments->is_grad_disabled = wanted == 0;
    }
    return wanted;
}

int torch_is_deterministic(State *state) {
    return take_truth(PyObject_CallNoArgs(state->torch.is_deterministic));
}

/* PyTorch's allocator. Its functions need no GIL. */

static _Thread_local bool has_run_out;

bool torch_has_run_out(void) {
    bool answer = has_run_out;
    has_run_out = false;
    return answer;
}

static void note_refusal(void *error, const char *kind, const char *message) {
    (void)kind;
    const char *trace = strstr(message, "\nException raised from");
    int length = trace ? (int)(trace - message) : (int)strlen(message);
    (void)snprintf(((EinloomDeviceError *)error)->message, sizeof(EinloomDeviceError), "%.*s", length, message);
    has_run_out = strstr(message, "out of memory");
}

static void *borrow(const EinloomAllocator *table, size_t length, void **handle, EinloomDeviceError *error) {
    const Allocator *allocator = (const Allocator *)table;
    DLTensor wanted = {.device = {kDLCUDA, allocator->gpu},
                       .ndim = 1,
                       .dtype = dlpack_dtypes[EINLOOM_U8],
                       .shape = &(int64_t){(int64_t)length}};
    DLManagedTensorVersioned *block;
    if (allocator->exchange->managed_tensor_allocator(&wanted, &block, error, note_refusal) != 0)
        return NULL;
    *handle = block;
    return (char *)block->dl_tensor.data + block->dl_tensor.byte_offset;
}

static void give_back(const EinloomAllocator *table, void *handle) {
    (void)table;
    DLManagedTensorVersioned *block = handle;
    block->deleter(block);
}

/* GPUs. */

static bool open_gpu(State *state, int gpu) {
    if (state->gpus[gpu].device)
        return true;
    char name[32];
    (void)snprintf(name, sizeof name, "cuda:%d", gpu);
    EinloomError *error = NULL;
    const EinloomDevice *device = einloom_device(name, &error);
    PyObject *target = device ? PyUnicode_FromString(name) : raise_error(state, error);
    if (target)
        state->gpus[gpu] = (Place){device, target, true, gpu};
    state->allocators[gpu] = (Allocator){{borrow, give_back}, state->exchange, gpu};
    return target;
}

bool torch_share_stream(State *state, Place place, EinloomCall *call) {
    void *stream;
    if (state->exchange->current_work_stream(kDLCUDA, place.gpu, &stream) != 0)
        return false;
    einloom_set_stream(call, stream);
    einloom_set_allocator(call, &state->allocators[place.gpu].table);
    return true;
}

static bool is_empty(const EinloomTensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return true;
    return false;
}

bool has_aligned_elements(const EinloomTensor *tensor) {
    return tensor->data && ((uintptr_t)tensor->data & (uintptr_t)(einloom_dtype_bytes(tensor->dtype) - 1)) == 0;
}

static Reading read_tensor(Arguments *arguments, PyObject *object, EinloomTensor *tensor) {
    State *state = arguments->state;
    long gradients = wanted_gradients(arguments, object);
    int is_negated = gradients < 0 ? -1 : take_truth(PyObject_CallFunctionObjArgs(state->torch.is_neg, object, NULL));
    if (is_negated < 0)
        return READ_FAILED;
    DLDevice device = {kDLCPU, 0};
    bool is_described = describe(state, object, tensor, &device);
    if (device.device_type == kDLROCM) { /* PyTorch itself calls such a tensor's device "cuda". */
        PyErr_SetString(state->Error, "error: a tensor is on a ROCm GPU, but only the CPU's and CUDA's are supported\n"
                                      "help: pass its .cpu(), which the target `opencl` can copy to the GPU");
        return READ_FAILED;
    }
    if (!is_described)
        return READ_DECLINED;
    int gpu = device.device_id;
    if (tensor->on_device && !(open_gpu(state, gpu) && note_place(arguments, state->gpus[gpu])))
        return READ_FAILED;
    tensor->gradients = (unsigned)gradients;
    arguments->wants_gradients |= gradients != 0;
    if (is_empty(tensor) || (!is_negated && has_aligned_elements(tensor)))
        return READ_DONE;
    bool may_stay = !is_negated && tensor->data && !arguments->may_copy;
    arguments->has_misaligned |= may_stay;
    return may_stay ? READ_DONE : READ_NEEDS_COPY;
}

Reading torch_read(Arguments *arguments, PyObject *object, EinloomValue *value) {
    State *state = arguments->state;
    if (!state->exchange)
        return READ_DECLINED;
    if (PyObject_TypeCheck(object, (PyTypeObject *)state->torch.Tensor)) {
        arguments->has_torch = true;
        value->kind = EINLOOM_TENSOR;
        return read_tensor(arguments, object, &value->tensor);
    }
    value->kind = EINLOOM_DTYPE;
    for (value->dtype = 0; (int)value->dtype < DTYPE_COUNT; value->dtype++)
        if (PyTuple_GetItem(state->torch.dtypes, value->dtype) == object) {
            arguments->has_torch = true;
            return READ_DONE;
        }
    return READ_DECLINED;
}

/* A quick test, since every call makes it. Returns -1 after an exception. */
static int may_be_transformed(State *state) {
    PyObject *level = PyObject_GetAttr(state->torch.forward_ad, state->current_level);
    int is_so = level ? PyLong_AsLong(level) >= 0 : -1;
    Py_XDECREF(level);
    for (Py_ssize_t n = 0; !is_so && n < Py_SIZE(state->torch.tracer_signs); n++) {
        PyObject *sign = PyObject_CallNoArgs(PyTuple_GetItem(state->torch.tracer_signs, n));
        is_so = sign ? PyObject_IsTrue(sign) : -1;
        Py_XDECREF(sign);
    }
    return is_so;
}

int torch_check_transforms(State *state, PyObject *positional, PyObject *named) {
    int may_be = may_be_transformed(state);
    if (may_be <= 0)
        return may_be;
    return take_truth(PyObject_CallFunctionObjArgs(state->torch.check_transforms, positional, named, NULL));
}

/* Calls hook(shape, strides, first, second), where `second` may be NULL. */
static PyObject *call_with_layout(PyObject *hook, const EinloomTensor *layout, PyObject *first, PyObject *second) {
    PyObject *shape = tuple_of(layout->shape, layout->rank);
    PyObject *strides = shape ? tuple_of(layout->strides, layout->rank) : NULL;
    PyObject *result = strides ? PyObject_CallFunctionObjArgs(hook, shape, strides, first, second, NULL) : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    return result;
}

/* Takes the reference, and returns it once `data` is set. */
static PyObject *with_data(State *state, PyObject *object, void **data) {
    EinloomTensor described;
    if (object && !describe_or_raise(state, object, &described))
        Py_CLEAR(object);
    *data = object ? described.data : NULL;
    return object;
}

PyObject *torch_allocate(State *state, Place place, EinloomTensor *tensor) {
    PyObject *dtype = PyTuple_GetItem(state->torch.dtypes, tensor->dtype);
    PyObject *gpu = tensor->on_device ? PyLong_FromLong(place.gpu) : NULL; /* A small integer, which cannot fail. */
    PyObject *result =
        call_with_layout(gpu ? state->torch.empty_on_gpu : state->torch.empty_strided, tensor, dtype, gpu);
    Py_XDECREF(gpu);
    return with_data(state, result, &tensor->data);
}

PyObject *torch_view(State *state, PyObject *base, const EinloomTensor *view, int64_t offset) {
    PyObject *start = PyLong_FromLongLong(offset);
    PyObject *result = start ? call_with_layout(state->torch.view, view, base, start) : NULL;
    Py_XDECREF(start);
    return result;
}

PyObject *torch_lay_out(State *state, PyObject *object, const EinloomTensor *layout, void **data) {
    EinloomTensor given;
    if (!describe_or_raise(state, object, &given))
        return NULL;
    bool is_same = given.dtype == layout->dtype && given.rank == layout->rank && given.on_device == layout->on_device;
    bool is_laid_out = true;
    for (int axis = 0; axis < given.rank && is_same; axis++) {
        is_same = given.shape[axis] == layout->shape[axis];
        is_laid_out &= given.shape[axis] == 1 || given.strides[axis] == layout->strides[axis];
    }
    if (!is_same)
        return PyErr_Format(state->Error,
                            "error: a tensor changed its shape, dtype or device before the backward pass");
    int is_negated = take_truth(PyObject_CallFunctionObjArgs(state->torch.is_neg, object, NULL));
    if (is_negated < 0)
        return NULL;
    if (!is_empty(&given) && (!is_laid_out || is_negated || !has_aligned_elements(&given)))
        return with_data(state, call_with_layout(state->torch.restride, layout, object, NULL), data);
    *data = given.data;
    return Py_NewRef(object);
}
