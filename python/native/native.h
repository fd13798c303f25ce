/* einloom._native: the path of a call from Python, over einloom.h. All that is rare is left to Python code. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlpack/dlpack.h>
#include <einloom_device.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

enum { DTYPE_COUNT = EINLOOM_F64 + 1, MOST_GPUS = 64 };

/* What einloom._pytorch supplies, under these names, once a PyTorch value has been seen. */
#define TORCH_HOOKS(X)                                                                                                 \
    X(OutOfMemoryError)                                                                                                \
    X(Tensor)                                                                                                          \
    X(dtypes)                                                                                                          \
    X(exchange_api)                                                                                                    \
    X(empty_on_gpu)                                                                                                    \
    X(empty_strided)                                                                                                   \
    X(forward_ad)                                                                                                      \
    X(increment_version)                                                                                               \
    X(is_deterministic)                                                                                                \
    X(is_grad_enabled)                                                                                                 \
    X(is_neg)                                                                                                          \
    X(record)                                                                                                          \
    X(check_transforms)                                                                                                \
    X(restride)                                                                                                        \
    X(tracer_signs)                                                                                                    \
    X(view)

/* Where a call's tensors are. `device` is NULL for the host's memory. */
typedef struct {
    const EinloomDevice *device;
    PyObject *target; /* Its name, which an argument or the State keeps alive. */
    bool is_pytorchs;
    int gpu; /* PyTorch's number for it. */
} Place;

/* PyTorch's allocator for one GPU. */
typedef struct {
    EinloomAllocator table;
    const DLPackExchangeAPI *exchange;
    int gpu;
} Allocator;

typedef struct {
    PyObject *Error, *Module, *Function, *Call, *Tuning, *DeviceArray;
    Place gpus[MOST_GPUS]; /* Those that PyTorch's tensors have been on. */
    Allocator allocators[MOST_GPUS];
    PyObject *requires_grad, *current_level; /* The names, interned. */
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
/* "json", "html", "trace", "vector_ir" or "disassembly", and otherwise a table. */
EinloomFormat format_named(PyObject *name);
PyObject *tuple_of(const int64_t *integers, int count);
/* The tail of tp_dealloc. */
void free_instance(PyObject *self);

typedef struct {
    PyObject_HEAD EinloomModule *handle;
} ModuleObject;

/* function.c */

/* A function as calls need it that are on a device, or that must be deterministic. */
typedef struct Adapted {
    struct Adapted *next;
    const EinloomDevice *device;
    PyObject *target; /* Both are NULL for the host. */
    bool is_deterministic;
    EinloomFunction *handle;
} Adapted;

typedef struct {
    PyObject_HEAD State *state;
    EinloomFunction *handle;
    PyObject *frozen; /* What keeps its frozen tensors alive, or NULL. */
    Place place;      /* Where those are. */
    Adapted *adapted;
    int most_threads; /* For each call, or 0. */
} FunctionObject;

extern PyType_Spec function_spec;

/* arguments.c */

typedef struct Chunk Chunk;

/* A call's arguments, converted. The `owner` of each tensor is its Python object. */
typedef struct {
    State *state;
    EinloomCollection values;
    bool has_torch, wants_gradients;
    Place place;

    /* Kernels cannot use some tensors as they are, such as misaligned ones. The reading either copies those, or else
     * fails without an exception and sets `needs_copies`. */
    bool may_copy, needs_copies;
    bool has_misaligned; /* A tensor was left where it is, in the hope that the call can read it there. */
    PyObject *gradients; /* A dict from id(tensor) to its `gradients`, or NULL to ask PyTorch. */
    bool is_grad_disabled;
    PyObject *held; /* A list of objects that the values point into, or NULL. */
    Chunk *chunks;
    char *next, *end;
    int64_t first_chunk[256];
} Arguments;

/* `named` and `gradients` may be NULL. Release the arguments whether or not this succeeds. */
bool arguments_read(Arguments *arguments, State *state, PyObject *positional, PyObject *named, PyObject *gradients);
/* The same, but it makes no copies. */
bool arguments_read_in_place(Arguments *arguments, State *state, PyObject *positional, PyObject *named);
void arguments_release(Arguments *arguments);
/* Memory that lasts until then. Raises MemoryError. */
void *arguments_allocate(Arguments *arguments, size_t bytes);

/* call.c */

extern PyType_Spec call_spec;

/* Both take the call. The first runs it and returns its result. The second returns a Call and its argument tensors. */
PyObject *call_finish(EinloomCall *call, const Arguments *arguments);
PyObject *call_wrap(FunctionObject *function, EinloomCall *call, const Arguments *arguments);

/* numpy.c, torch.c and resident.c. A reader that does not take the object as it is says so, and raises nothing. */

typedef enum { READ_FAILED, READ_DONE, READ_DECLINED, READ_NEEDS_COPY } Reading;

bool numpy_load(void);
Reading numpy_read(Arguments *arguments, PyObject *object, EinloomValue *value);
bool numpy_is_array(PyObject *object);
PyObject *numpy_dtype(EinloomDType dtype);
/* A new array like `tensor`, whose `data` is set. */
PyObject *numpy_allocate(EinloomTensor *tensor);
PyObject *numpy_copy(const EinloomTensor *tensor);
PyObject *numpy_view(PyObject *base, const EinloomTensor *view);

/* Loads the hooks if PyTorch has been imported. */
bool torch_load(State *state);
bool has_aligned_elements(const EinloomTensor *tensor);
Reading torch_read(Arguments *arguments, PyObject *object, EinloomValue *value);
/* Returns whether one of these values has a forward-mode tangent, or -1 after an exception, which it raises if a tracer
 * or a transform would miss work on them. `named` may be NULL. */
int torch_check_transforms(State *state, PyObject *positional, PyObject *named);
PyObject *torch_allocate(State *state, Place place, EinloomTensor *tensor);
/* Makes the call queue its work on PyTorch's current stream, and take its memory from PyTorch's allocator. */
bool torch_share_stream(State *state, Place place, EinloomCall *call);
/* Whether PyTorch's allocator has refused this thread since the last time that this was asked. */
bool torch_has_run_out(void);
/* Returns -1 after an exception. */
int torch_is_deterministic(State *state);
/* `offset` is in elements from the start of `base`. */
PyObject *torch_view(State *state, PyObject *base, const EinloomTensor *view, int64_t offset);
/* The tensor, or a copy of it with these strides. Sets `data` to its elements. */
PyObject *torch_lay_out(State *state, PyObject *object, const EinloomTensor *layout, void **data);

extern PyType_Spec device_array_spec;
bool is_device_array(State *state, PyObject *object);
Reading device_array_read(Arguments *arguments, PyObject *object, EinloomValue *value);
PyObject *device_array_allocate(State *state, Place place, EinloomTensor *tensor);
PyObject *device_array_view(PyObject *base, const EinloomTensor *view);
/* Raises an error if an earlier argument is on another device. */
bool note_place(Arguments *arguments, Place place);
/* Lends the function's handle, or that of its version for the device that the arguments are on. */
EinloomFunction *function_at(FunctionObject *function, const Arguments *arguments, bool is_deterministic);

/* tuning.c */

extern PyType_Spec tuning_spec;
/* `owner` keeps the call's function alive, and `options` is a dict. */
PyObject *tuning_start(State *state, PyObject *owner, const EinloomCall *call, PyObject *options);
