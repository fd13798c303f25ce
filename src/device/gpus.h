/* The built-in devices for GPUs. Each opens its vendor's libraries at run time, so nothing is needed to build it. */
#pragma once

#include "device/device.h"

#include <stdatomic.h>

DeviceOpener open_cuda, open_opencl;

/* What CUDA offers beyond a device's table, so that work can go on a caller's stream by PyTorch's rules. */

/* Such as "NVIDIA H100 80GB HBM3". */
const char *cuda_model(const EinloomDevice *device);
/* Whether work queued on the stream goes into a graph of the caller's, to be run later and perhaps many times. */
bool cuda_is_capturing(const EinloomDevice *device, void *stream);
/* Counts the graph that the stream is capturing among `holders`, for as long as it can be launched. */
bool cuda_hold_for_graph(const EinloomDevice *device, void *stream, atomic_int *holders, EinloomDeviceError *error);
/* Memory of the host that kernels can write at the same address. It is never released. */
void *cuda_allocate_mapped(const EinloomDevice *device, size_t length, EinloomDeviceError *error);
bool cuda_clear(const EinloomDevice *device, void *address, size_t length, void *stream, EinloomDeviceError *error);
/* Returns when every stream has done all that it holds. */
bool cuda_drain(const EinloomDevice *device, EinloomDeviceError *error);
/* Now and then, after kernels were loaded, waits for the GPU and frees those that were unloaded. It does nothing while
 * the caller's stream is capturing. */
void cuda_sweep(const EinloomDevice *device, void *stream);

/* The file of the NVRTC in use, or NULL. Another process that passes it to nvrtc_prefer compiles with the same one. */
const char *nvrtc_path(void);
void nvrtc_prefer(const char *path);

typedef struct {
    const char *name;
    void *pointer; /* To the variable that gets the function's address. */
} LibraryFunction;

/* Opens the first of `files`, which end in NULL, and finds all the functions. `help` says where to get it. */
bool import_functions(const char *const *files, const LibraryFunction *imports, int count, const char *help,
                      EinloomDeviceError *error);
/* A copy for the caller of a device's function to free. */
bool give_bytes(EinloomDeviceBytes *to, const void *bytes, size_t length, EinloomDeviceError *error);
