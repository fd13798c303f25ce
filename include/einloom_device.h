/* A device: the table of functions through which Einloom holds memory and computes. An adapter is a shared library
 * that exports einloom_device_open. It links to nothing of Einloom's. docs/adapters.md walks through writing one.
 *
 * Structures here grow only at their end, and `version` says which fields a table has, so an adapter keeps working
 * with later releases. Every function may be called from several threads at once, and receives the table itself, which
 * an adapter may embed in its own state. Each optional group of functions is given whole, or is all NULL. */
#ifndef EINLOOM_DEVICE_H
#define EINLOOM_DEVICE_H

#include "einloom.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EINLOOM_DEVICE_VERSION 2

typedef struct EinloomDevice EinloomDevice;

/* A function that fails writes why, as a string, and returns false or NULL. */
typedef struct {
    char message[2048];
} EinloomDeviceError;

/* Memory from malloc, which passes to the caller. */
typedef struct {
    void *bytes;
    size_t length;
} EinloomDeviceBytes;

typedef enum { EINLOOM_COPY_TO_DEVICE, EINLOOM_COPY_TO_HOST } EinloomCopyDirection;

/* One start of a generated kernel. The arrays last only until `launch` returns. */
typedef struct {
    void *kernel;
    void *const *buffers; /* Addresses in the device's memory. */
    const int64_t *integers;
    int buffer_count, integer_count;
    void *scratch; /* Device memory for this launch alone. */

    /* The CPU launches a kernel once on each of its threads. Any other device is thread 0 of 1. */
    int thread, threads;
    /* For a target whose parallel levels are a grid of blocks. Otherwise all are 0. */
    int64_t blocks;
    int block_threads, shared_bytes;
} EinloomLaunch;

/* One use of a vendor operator. It lasts only until `prepare` returns. */
typedef struct {
    const char *name; /* Of the meaning's function. */
    /* The tensors among that function's parameters, in order, with NULL for `data`. Strides are never negative.
     * `read_only` marks one whose elements are the same in every run, so that work on it may be kept. */
    const EinloomTensor *operands;
    const int64_t *attributes; /* Its integer parameters, in order. */
    int operand_count, attribute_count;
} EinloomOperation;

typedef struct {
    /* Source text whose last function says what the operator computes. Its first parameter is the result, which it
     * overwrites. Its `assert`s limit the sizes and attributes. */
    const char *meaning;
    const char *dtypes; /* One name for each operand, as in "i32 i8 i8", or one for all. */
    /* Bit n: operand n is offered with the strides that it happens to have, and then, if `prepare` refuses, row-major.
     * The others are always row-major. */
    unsigned any_strides;

    /* Returns what `run` needs. It is kept for every later call. After NULL the work goes to another operator or to the
     * CPU, and `explain` shows the message. */
    void *(*prepare)(const EinloomDevice *device, const EinloomOperation *operation, EinloomDeviceError *error);
    /* Takes an address in the device's memory for each operand. The result overlaps no other. */
    bool (*run)(const EinloomDevice *device, void *prepared, void *const *operands, void *stream,
                EinloomDeviceError *error);
    void (*discard)(const EinloomDevice *device, void *prepared);
} EinloomOperator;

struct EinloomDevice {
    uint32_t version; /* EINLOOM_DEVICE_VERSION */
    const char *name; /* What a target gives as its `device`. */

    /* Memory. A device without this group computes in the host's memory, and nothing is transferred. */

    /* Returns a multiple of 64. Einloom adds offsets to it, and never reads through it. */
    void *(*allocate)(const EinloomDevice *device, size_t length, EinloomDeviceError *error);
    void (*release)(const EinloomDevice *device, void *address);
    bool (*copy)(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 void *stream, EinloomDeviceError *error);

    /* Streams and events. `copy`, `launch` and an operator's `run` may only queue their work, which a stream does in
     * order. A device without this group is given NULL for a stream, and finishes each before it returns. */

    /* Streams are used again, and never destroyed. */
    void *(*create_stream)(const EinloomDevice *device, EinloomDeviceError *error);
    /* Returns a new event, which happens when the stream has done all that it holds now. */
    void *(*record)(const EinloomDevice *device, void *stream, EinloomDeviceError *error);
    /* Returns after the event has happened. Fails if work before it did. */
    bool (*wait)(const EinloomDevice *device, void *event, EinloomDeviceError *error);
    /* Both have happened, on one stream. */
    double (*seconds_between)(const EinloomDevice *device, void *earlier, void *later);
    /* It may not have happened yet. */
    void (*release_event)(const EinloomDevice *device, void *event);

    /* Generated kernels. */

    const char *target; /* The text of a target file: what the adapter's name stands for. */
    /* Gives bytes that change whenever `compile` might give other code for the same source and flags. They are part of
     * the key of the kernel cache. */
    bool (*identify)(const EinloomDevice *device, EinloomDeviceBytes *identity, EinloomDeviceError *error);
    /* Compiles source into a binary that any process on this machine can load. `flags` are the target's. */
    bool (*compile)(const EinloomDevice *device, const char *source, const char *const *flags, int flag_count,
                    EinloomDeviceBytes *binary, EinloomDeviceError *error);
    /* Returns a module, which does not refer to `binary`. */
    void *(*load)(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error);
    void (*unload)(const EinloomDevice *device, void *module);
    /* Returns a kernel that lasts as long as its module, or NULL if the module has none of that name. */
    void *(*find)(const EinloomDevice *device, void *module, const char *name);
    bool (*launch)(const EinloomDevice *device, const EinloomLaunch *launch, void *stream, EinloomDeviceError *error);
    /* Optional. If given, it takes each run of consecutive launches, which a device may replay as one. */
    bool (*launch_many)(const EinloomDevice *device, const EinloomLaunch *const *launches, int count, void *stream,
                        EinloomDeviceError *error);

    /* Vendor operators. Of two that cost the same, the earlier is used. */

    const EinloomOperator *operators;
    int operator_count;

    /* Counters, such as cycles, that only grow. `einloom bench` and einloom_stats show them. */

    const char *const *counter_names; /* It ends in NULL. */
    void (*read_counters)(const EinloomDevice *device, int64_t *values);

    /* From version 2. */

    /* Optional. The time that one `run` of operator `number` is expected to take, or 0 if that is not known. It is
     * asked before `prepare`. The quickest use is chosen, and none that is far slower than the CPU or a generated
     * kernel. */
    double (*operator_seconds)(const EinloomDevice *device, int number, const EinloomOperation *operation);
};

/* What Einloom offers an adapter. It lasts until the process ends. */
typedef struct {
    uint32_t version;
    /* Its functions compile, load and launch C on the host, and allocate the host's memory. A module is a shared
     * library, in which `find` gives the address of any exported function or variable. */
    const EinloomDevice *cpu;
    /* Writes a message as printf would, and returns false. */
    bool (*fail)(EinloomDeviceError *error, const char *format, ...);
} EinloomHost;

/* The one function that an adapter exports. It is called once for each `index`, which is 0 unless the user chose
 * another of several like devices, as in "name:1". The table must last until the process ends. */
__attribute__((visibility("default"))) const EinloomDevice *einloom_device_open(const EinloomHost *host, int index,
                                                                                EinloomDeviceError *error);

/* For a program that keeps tensors on a device between calls. */

typedef struct EinloomAllocator EinloomAllocator;

/* A caller's source of a GPU's memory, such as PyTorch's caching allocator. Memory is released as soon as the work that
 * uses it is queued, so until that is done it may go only to later work on the same stream. */
struct EinloomAllocator {
    /* Returns a multiple of 64, and sets what `release` is to be given. */
    void *(*allocate)(const EinloomAllocator *allocator, size_t length, void **handle, EinloomDeviceError *error);
    void (*release)(const EinloomAllocator *allocator, void *handle);
};

#pragma GCC visibility push(default)

/* The table whose `allocate` and `release` serve a target's `on_device` tensors. It is the CPU's if the target's
 * device has no memory of its own. */
const EinloomDevice *einloom_device(const char *target, EinloomError **error);
/* The same for a function's target. */
const EinloomDevice *einloom_device_of(const EinloomFunction *function, EinloomError **error);
/* The same function, for tensors that are in the memory of `target`. A function for the CPU takes that target, and one
 * for CUDA whose own target has no ":N" takes its number. It is an error if the function is for another device. */
EinloomFunction *einloom_beside(const EinloomFunction *function, const char *target, EinloomError **error);
/* Returns when the bytes have arrived. It does not wait for work on a stream of the caller's. */
bool einloom_copy(const EinloomDevice *device, void *to, const void *from, size_t length,
                  EinloomCopyDirection direction, EinloomError **error);

/* With einloom_set_stream, a call on CUDA takes its workspace, and what it saves for the backward pass, from here. The
 * allocator must last until the call is freed. */
void einloom_set_allocator(EinloomCall *call, const EinloomAllocator *allocator);
/* Waits for all work on the CUDA devices that Einloom has used. A call on a caller's stream does not wait for its
 * checks of the device's data: the first that has failed makes this fail, unless a later call has already reported it.
 */
bool einloom_synchronize(EinloomError **error);
/* The same, but it waits only if a check has failed already. */
bool einloom_poll(EinloomError **error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
