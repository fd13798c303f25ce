/* NumPy arrays and dtypes. Its C interface, unlike the buffer protocol, builds no format string and carries bf16. */
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

static const int type_numbers[DTYPE_COUNT] = {
    [EINLOOM_BOOL] = NPY_BOOL,   [EINLOOM_I8] = NPY_INT8,     [EINLOOM_I16] = NPY_INT16,   [EINLOOM_I32] = NPY_INT32,
    [EINLOOM_I64] = NPY_INT64,   [EINLOOM_U8] = NPY_UINT8,    [EINLOOM_U16] = NPY_UINT16,  [EINLOOM_U32] = NPY_UINT32,
    [EINLOOM_U64] = NPY_UINT64,  [EINLOOM_F16] = NPY_FLOAT16, [EINLOOM_BF16] = NPY_NOTYPE, [EINLOOM_F32] = NPY_FLOAT32,
    [EINLOOM_F64] = NPY_FLOAT64,
};

bool numpy_load(void) {
    return PyArray_ImportNumPyAPI() == 0;
}

bool numpy_is_array(PyObject *object) {
    return PyArray_Check(object);
}

static bool is_bfloat16(const PyArray_Descr *descriptor) {
    PyObject *name = PyType_GetName(descriptor->typeobj);
    bool is_so = name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0;
    Py_XDECREF(name);
    return is_so;
}

static bool read_dtype(const PyArray_Descr *descriptor, EinloomDType *dtype) {
    int number = descriptor->type_num;
    number = number == NPY_LONGLONG ? NPY_INT64 : number == NPY_ULONGLONG ? NPY_UINT64 : number;
    for (int candidate = DTYPE_COUNT - 1; candidate >= 0; candidate--)
        if (type_numbers[candidate] == number) {
            *dtype = candidate;
            return true;
        }
    *dtype = EINLOOM_BF16;
    return is_bfloat16(descriptor);
}

static Reading read_array(Arguments *arguments, PyArrayObject *array, EinloomTensor *tensor) {
    *tensor = (EinloomTensor){.data = PyArray_DATA(array),
                              .rank = PyArray_NDIM(array),
                              .shape = PyArray_DIMS(array),
                              .read_only = !PyArray_ISWRITEABLE(array),
                              .owner = array};
    if (!read_dtype(PyArray_DESCR(array), &tensor->dtype))
        return READ_DECLINED;
    if (!PyArray_ISALIGNED(array) || PyArray_ISBYTESWAPPED(array))
        return READ_NEEDS_COPY;
    if (PyArray_IS_C_CONTIGUOUS(array))
        return READ_DONE;
    int64_t *strides = arguments_allocate(arguments, sizeof *strides * (size_t)tensor->rank);
    if (!strides)
        return READ_FAILED;
    int bytes = einloom_dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        strides[axis] = PyArray_STRIDE(array, axis) / bytes;
    tensor->strides = strides;
    return READ_DONE;
}

Reading numpy_read(Arguments *arguments, PyObject *object, EinloomValue *value) {
    if (PyArray_Check(object)) {
        value->kind = EINLOOM_TENSOR;
        return read_array(arguments, (PyArrayObject *)object, &value->tensor);
    }
    value->kind = EINLOOM_DTYPE;
    return PyArray_DescrCheck(object) && read_dtype((PyArray_Descr *)object, &value->dtype) ? READ_DONE : READ_DECLINED;
}

PyObject *numpy_dtype(EinloomDType dtype) {
    return dtype == EINLOOM_BF16 ? call_python("bfloat16", NULL)
                                 : (PyObject *)PyArray_DescrFromType(type_numbers[dtype]);
}

PyObject *numpy_allocate(EinloomTensor *tensor) {
    PyArray_Descr *descriptor = (PyArray_Descr *)numpy_dtype(tensor->dtype);
    if (!descriptor)
        return NULL;
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, descriptor, tensor->rank, tensor->shape, NULL, NULL, 0, NULL);
    if (array)
        tensor->data = PyArray_DATA((PyArrayObject *)array);
    return array;
}

/* Takes the reference to the descriptor. Nothing keeps the elements alive. */
static PyArrayObject *borrow(PyArray_Descr *descriptor, const EinloomTensor *view) {
    npy_intp strides[EINLOOM_MAX_RANK];
    for (int axis = 0; axis < view->rank; axis++)
        strides[axis] = view->strides[axis] * einloom_dtype_bytes(view->dtype);
    return (PyArrayObject *)PyArray_NewFromDescr(&PyArray_Type, descriptor, view->rank, view->shape, strides,
                                                 view->data, view->read_only ? 0 : NPY_ARRAY_WRITEABLE, NULL);
}

PyObject *numpy_copy(const EinloomTensor *tensor) {
    PyArray_Descr *descriptor = (PyArray_Descr *)numpy_dtype(tensor->dtype);
    PyArrayObject *borrowed = descriptor ? borrow(descriptor, tensor) : NULL;
    PyObject *copy = borrowed ? PyArray_NewCopy(borrowed, NPY_CORDER) : NULL;
    Py_XDECREF((PyObject *)borrowed);
    return copy;
}

PyObject *numpy_view(PyObject *base, const EinloomTensor *view) {
    PyArrayObject *array = borrow((PyArray_Descr *)Py_NewRef((PyObject *)PyArray_DESCR((PyArrayObject *)base)), view);
    if (array && PyArray_SetBaseObject(array, Py_NewRef(base)) < 0)
        Py_CLEAR(array);
    return (PyObject *)array;
}
