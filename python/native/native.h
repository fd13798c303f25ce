/* einloom._native: the path of a call from Python, over einloom.h. All that is rare is left to Python code. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlpack/dlpack.h>
#include <einloom.h>
#include <stddef.h>
#include <string.h>

enum { DTYPE_COUNT = EINLOOM_F64 + 1 };

/* What einloom._pytorch supplies, under these names, once a PyTorch value has been seen. */
#define TORCH_HOOKS(X)                                                                                                 \
    X(Tensor)                                                                                                          \
    X(dtypes)                                                                                                          \
    X(exchange_api)                                                                                                    \
    X(empty_strided)                                                                                                   \
    X(increment_version)                                                                                               \
    X(is_grad_enabled)                                                                                                 \
    X(is_neg)                                                                                                          \
    X(record)                                                                                                          \
    X(restride)                                                                                                        \
    X(view)

typedef struct {
    PyObject *Error, *Module, *Function, *Call, *Tuning;
    PyObject *requires_grad; /* The name, interned. */
#define X(name) PyObject *name;
    struct {
        TORCH_HOOKS(X)
    } torch;
#undef X
    const DLPackExchangeAPI *exchange; /* NULL until the hooks are loaded. */
} State;

/* module.c */

/* Raises einloom.Error, frees `error` and returns NULL. */
PyObject *raise_error(State *state, EinloomError *error);
/* Turns what the library returned into a str, or raises `error`. */
PyObject *take_text(State *state, char *text, EinloomError *error);
/* Calls a function of einloom._values. */
PyObject *call_python(const char *name, PyObject *argument);
/* After an exception, the list is released and *list is NULL. */
void append_string(PyObject **list, const char *string);
/* "json", "html" or "trace", and otherwise a table. */
EinloomFormat format_named(PyObject *name);
/* The tail of tp_dealloc. */
void free_instance(PyObject *self);

typedef struct {
    PyObject_HEAD EinloomModule *handle;
} ModuleObject;

/* function.c */

typedef struct {
    PyObject_HEAD State *state;
    EinloomFunction *handle;
    PyObject *frozen; /* What keeps its frozen tensors alive, or NULL. */
} FunctionObject;

extern PyType_Spec function_spec;

/* arguments.c */

typedef struct Chunk Chunk;

/* A call's arguments, converted. The `owner` of each tensor is its Python object. */
typedef struct {
    State *state;
    EinloomCollection values;
    bool has_torch, wants_gradients;

    PyObject *gradients; /* A dict from id(tensor) to its `gradients`, or NULL to ask PyTorch. */
    bool is_grad_disabled;
    PyObject *held; /* A list of objects that the values point into, or NULL. */
    Chunk *chunks;
    char *next, *end;
    int64_t first_chunk[256];
} Arguments;

/* `named` and `gradients` may be NULL. Release the arguments whether or not this succeeds. */
bool arguments_read(Arguments *arguments, State *state, PyObject *positional, PyObject *named, PyObject *gradients);
void arguments_release(Arguments *arguments);
/* Memory that lasts until then. Raises MemoryError. */
void *arguments_allocate(Arguments *arguments, size_t bytes);

/* call.c */

extern PyType_Spec call_spec;

/* Both take the call. The first runs it and returns its result. The second returns a Call and its argument tensors. */
PyObject *call_finish(State *state, EinloomCall *call, bool has_torch);
PyObject *call_wrap(FunctionObject *function, EinloomCall *call, bool has_torch);

/* numpy.c and torch.c. A reader that does not take the object as it is says so, and raises nothing. */

typedef enum { READ_FAILED, READ_DONE, READ_DECLINED } Reading;

bool numpy_load(void);
Reading numpy_read(Arguments *arguments, PyObject *object, EinloomValue *value);
bool numpy_is_array(PyObject *object);
PyObject *numpy_dtype(EinloomDType dtype);
/* A new array like `tensor`, whose `data` is set. */
PyObject *numpy_allocate(EinloomTensor *tensor);
PyObject *numpy_view(PyObject *base, const EinloomTensor *view);

/* Loads the hooks if PyTorch has been imported. */
bool torch_load(State *state);
Reading torch_read(Arguments *arguments, PyObject *object, EinloomValue *value);
PyObject *torch_allocate(State *state, EinloomTensor *tensor);
/* `offset` is in elements from the start of `base`. */
PyObject *torch_view(State *state, PyObject *base, const EinloomTensor *view, int64_t offset);
/* The tensor, or a copy of it with these strides. Sets `data` to its elements. */
PyObject *torch_lay_out(State *state, PyObject *object, const EinloomTensor *layout, void **data);

/* tuning.c */

extern PyType_Spec tuning_spec;
/* `owner` keeps the call's function alive, and `options` is a dict. */
PyObject *tuning_start(State *state, PyObject *owner, const EinloomCall *call, PyObject *options);
