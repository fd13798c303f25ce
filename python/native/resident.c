/* Tensors that stay on a device between calls: the class DeviceArray, and the choice of where a call runs. */
#include "native.h"

typedef struct {
    PyObject_HEAD PyObject *target; /* Its name. */
    PyObject *base;                 /* The array whose memory this one views, or NULL. */
    const EinloomDevice *device;
    EinloomTensor tensor;
    int64_t shape[EINLOOM_MAX_RANK], strides[EINLOOM_MAX_RANK];
} DeviceArray;

static State *state_of(PyObject *array) {
    return PyType_GetModuleState(Py_TYPE(array));
}

/* It is row-major if `layout` has no strides, and has no memory yet. */
static DeviceArray *new_array(State *state, PyObject *target, const EinloomDevice *device,
                              const EinloomTensor *layout) {
    DeviceArray *self = (DeviceArray *)PyType_GenericAlloc((PyTypeObject *)state->DeviceArray, 0);
    if (!self)
        return NULL;
    self->target = Py_NewRef(target);
    self->device = device;
    self->tensor = (EinloomTensor){.dtype = layout->dtype,
                                   .rank = layout->rank,
                                   .shape = self->shape,
                                   .strides = self->strides,
                                   .on_device = true,
                                   .owner = self};
    int64_t stride = 1;
    for (int axis = layout->rank - 1; axis >= 0; stride *= layout->shape[axis--]) {
        self->shape[axis] = layout->shape[axis];
        self->strides[axis] = layout->strides ? layout->strides[axis] : stride;
    }
    return self;
}

static size_t packed_bytes(const EinloomTensor *tensor) {
    size_t bytes = (size_t)einloom_dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(bytes, (size_t)tensor->shape[axis], &bytes))
            return SIZE_MAX / 2;
    return bytes;
}

static DeviceArray *allocate(State *state, PyObject *target, const EinloomDevice *device, const EinloomTensor *layout) {
    DeviceArray *self = new_array(state, target, device, layout);
    EinloomDeviceError error = {0};
    if (!self || (self->tensor.data = device->allocate(device, packed_bytes(layout) + 1, &error)))
        return self;
    Py_DECREF(self);
    PyErr_Format(state->Error, "error: the device `%s` has no room for an array: %.2000s", device->name, error.message);
    return NULL;
}

/* Takes the reference to `result`, and returns it once the bytes have arrived. */
static PyObject *copy(const DeviceArray *self, void *host, EinloomCopyDirection direction, PyObject *result) {
    bool sends = direction == EINLOOM_COPY_TO_DEVICE;
    EinloomError *error = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool succeeded = einloom_copy(self->device, sends ? self->tensor.data : host, sends ? host : self->tensor.data,
                                  packed_bytes(&self->tensor), direction, &error);
    PyEval_RestoreThread(thread);
    if (succeeded)
        return result;
    raise_error(state_of((PyObject *)self), error);
    Py_DECREF(result);
    return NULL;
}

static PyObject *send(State *state, const EinloomTensor *tensor, PyObject *target) {
    EinloomError *error = NULL;
    const char *name = PyUnicode_AsUTF8AndSize(target, NULL);
    const EinloomDevice *device = name ? einloom_device(name, &error) : NULL;
    if (!device)
        return name ? raise_error(state, error) : NULL;
    if (strcmp(device->name, "cpu") == 0)
        return PyErr_Format(state->Error, "error: the target `%s` has no memory of its own\nhelp: pass plain arrays",
                            name);
    if (tensor->rank > EINLOOM_MAX_RANK)
        return PyErr_Format(state->Error, "error: an array has at most %d axes", EINLOOM_MAX_RANK);
    DeviceArray *self = allocate(state, target, device, tensor);
    return self ? copy(self, tensor->data, EINLOOM_COPY_TO_DEVICE, (PyObject *)self) : NULL;
}

static PyObject *array_new(PyTypeObject *type, PyObject *given, PyObject *named) {
    State *state = PyType_GetModuleState(type);
    PyObject *array, *target, *result = NULL;
    if (!PyArg_ParseTupleAndKeywords(given, named, "OU", (char *[]){"array", "target", NULL}, &array, &target))
        return NULL;
    PyObject *packed = call_python("packed", array), *only = packed ? PyTuple_Pack(1, packed) : NULL;
    Arguments arguments;
    if (only && arguments_read(&arguments, state, only, NULL, NULL))
        result = send(state, &arguments.values.items->tensor, target);
    if (only)
        arguments_release(&arguments);
    Py_XDECREF(only);
    Py_XDECREF(packed);
    return result;
}

static void array_dealloc(DeviceArray *self) {
    if (!self->base && self->tensor.data)
        self->device->release(self->device, self->tensor.data);
    Py_XDECREF(self->base);
    Py_XDECREF(self->target);
    free_instance((PyObject *)self);
}

static PyObject *array_numpy(DeviceArray *self, PyObject *unused) {
    (void)unused;
    const DeviceArray *whole = self->base ? (DeviceArray *)self->base : self;
    EinloomTensor host = whole->tensor, view = self->tensor;
    PyObject *array = numpy_allocate(&host);
    if (!array || !(array = copy(whole, host.data, EINLOOM_COPY_TO_HOST, array)) || !self->base)
        return array;
    view.data = (char *)host.data + ((char *)view.data - (char *)whole->tensor.data);
    PyObject *part = numpy_view(array, &view);
    Py_DECREF(array);
    return part;
}

static PyObject *array_shape(DeviceArray *self, void *unused) {
    (void)unused;
    return tuple_of(self->shape, self->tensor.rank);
}

static PyObject *array_dtype(DeviceArray *self, void *unused) {
    (void)unused;
    return numpy_dtype(self->tensor.dtype);
}

static PyMethodDef methods[] = {
    {"numpy", (PyCFunction)array_numpy, METH_NOARGS, "Return a copy in the host's memory."},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "shape", .get = (getter)array_shape},
    {.name = "dtype", .get = (getter)array_dtype},
    {0},
};

PyType_Spec device_array_spec = {
    .name = "einloom.DeviceArray",
    .basicsize = sizeof(DeviceArray),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_doc, "DeviceArray(array, target): a copy of the array in that target's memory."},
                             {Py_tp_new, array_new},
                             {Py_tp_dealloc, array_dealloc},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, properties},
                             {0}},
};

/* Arguments and results. */

bool is_device_array(State *state, PyObject *object) {
    return Py_IS_TYPE(object, (PyTypeObject *)state->DeviceArray);
}

bool note_place(Arguments *arguments, Place place) {
    if (!arguments->place.device)
        arguments->place = place;
    if (arguments->place.device == place.device && arguments->place.is_pytorchs == place.is_pytorchs)
        return true;
    PyErr_SetString(arguments->state->Error,
                    "error: the arguments are on several devices, or mix DeviceArrays and PyTorch's GPU tensors");
    return false;
}

Reading device_array_read(Arguments *arguments, PyObject *object, EinloomValue *value) {
    if (!is_device_array(arguments->state, object))
        return READ_DECLINED;
    const DeviceArray *array = (DeviceArray *)object;
    value->kind = EINLOOM_TENSOR;
    value->tensor = array->tensor;
    return note_place(arguments, (Place){array->device, array->target, .is_pytorchs = false}) ? READ_DONE : READ_FAILED;
}

PyObject *device_array_allocate(State *state, Place place, EinloomTensor *tensor) {
    DeviceArray *self = allocate(state, place.target, place.device, tensor);
    tensor->data = self ? self->tensor.data : NULL;
    return (PyObject *)self;
}

PyObject *device_array_view(PyObject *base, const EinloomTensor *view) {
    const DeviceArray *viewed = (DeviceArray *)base;
    DeviceArray *self = new_array(state_of(base), viewed->target, viewed->device, view);
    if (self) {
        self->base = Py_NewRef(viewed->base ? viewed->base : base);
        self->tensor.data = view->data;
        self->tensor.read_only = view->read_only;
    }
    return (PyObject *)self;
}

static EinloomFunction *adapt(const EinloomFunction *function, Place place, bool is_deterministic, State *state) {
    EinloomError *error = NULL;
    EinloomFunction *handle = einloom_with_determinism(function, is_deterministic, &error);
    if (place.device) {
        EinloomFunction *unmoved = handle;
        handle = einloom_beside(unmoved, PyUnicode_AsUTF8AndSize(place.target, NULL), &error);
        einloom_function_free(unmoved);
    }
    if (!handle)
        raise_error(state, error);
    return handle;
}

static bool is_for(const Adapted *adapted, Place place, bool is_deterministic) {
    return adapted->device == place.device && adapted->is_deterministic == is_deterministic &&
           (adapted->target == place.target || PyUnicode_Compare(adapted->target, place.target) == 0);
}

EinloomFunction *function_at(FunctionObject *function, const Arguments *arguments, bool is_deterministic) {
    State *state = function->state;
    Place place = arguments->place;
    if (!place.device && !is_deterministic)
        return function->handle;
    if (place.device && arguments->has_torch && !place.is_pytorchs)
        return (void *)PyErr_Format(state->Error, "error: a call cannot take both DeviceArrays and PyTorch's values");
    for (const Adapted *adapted = function->adapted; adapted; adapted = adapted->next)
        if (is_for(adapted, place, is_deterministic))
            return adapted->handle;
    Adapted *adapted = PyMem_Malloc(sizeof *adapted);
    EinloomFunction *handle =
        adapted ? adapt(function->handle, place, is_deterministic, state) : (void *)PyErr_NoMemory();
    if (!handle) {
        PyMem_Free(adapted);
        return NULL;
    }
    *adapted = (Adapted){function->adapted, place.device, Py_XNewRef(place.target), is_deterministic, handle};
    function->adapted = adapted;
    return handle;
}
