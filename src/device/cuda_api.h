/* The part of CUDA's driver API and of NVRTC that Einloom uses. Tests check it against NVIDIA's headers. Every handle
 * and device address is passed as a pointer, and every function returns 0 or an error's number. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CUDA_CONSTANTS(X)                                                                                              \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                                \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                                              \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                                       \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                                                          \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                                               \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                                                \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                                    \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                                                            \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                                                                    \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                                     \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)

#define CUDA_FUNCTIONS(X)                                                                                              \
    X(cuInit, (unsigned))                                                                                              \
    X(cuGetErrorString, (int, const char **))                                                                          \
    X(cuDriverGetVersion, (int *))                                                                                     \
    X(cuDeviceGetCount, (int *))                                                                                       \
    X(cuDeviceGet, (int *, int))                                                                                       \
    X(cuDeviceGetName, (char *, int, int))                                                                             \
    X(cuDeviceGetAttribute, (int *, int, int))                                                                         \
    X(cuDevicePrimaryCtxRetain, (void *, int))                                                                         \
    X(cuCtxGetCurrent, (void *))                                                                                       \
    X(cuCtxPushCurrent_v2, (void *))                                                                                   \
    X(cuCtxPopCurrent_v2, (void *))                                                                                    \
    X(cuCtxSynchronize, (void))                                                                                        \
    X(cuMemAlloc_v2, (void *, size_t))                                                                                 \
    X(cuMemFree_v2, (void *))                                                                                          \
    X(cuMemHostAlloc, (void *, size_t, unsigned))                                                                      \
    X(cuMemcpyHtoDAsync_v2, (void *, const void *, size_t, void *))                                                    \
    X(cuMemcpyDtoHAsync_v2, (void *, const void *, size_t, void *))                                                    \
    X(cuMemsetD8Async, (void *, unsigned char, size_t, void *))                                                        \
    X(cuStreamCreate, (void *, unsigned))                                                                              \
    X(cuEventCreate, (void *, unsigned))                                                                               \
    X(cuEventRecord, (void *, void *))                                                                                 \
    X(cuEventSynchronize, (void *))                                                                                    \
    X(cuEventElapsedTime, (float *, void *, void *))                                                                   \
    X(cuEventDestroy_v2, (void *))                                                                                     \
    X(cuModuleLoadData, (void *, const void *))                                                                        \
    X(cuModuleUnload, (void *))                                                                                        \
    X(cuModuleGetFunction, (void *, void *, const char *))                                                             \
    X(cuFuncSetAttribute, (void *, int, int))                                                                          \
    X(cuLaunchKernel,                                                                                                  \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **))        \
    X(cuStreamIsCapturing, (void *, int *))                                                                            \
    X(cuStreamGetCaptureInfo_v2, (void *, int *, uint64_t *, void *, void *, size_t *))                                \
    X(cuThreadExchangeStreamCaptureMode, (int *))                                                                      \
    X(cuUserObjectCreate, (void *, void *, void (*)(void *), unsigned, unsigned))                                      \
    X(cuGraphRetainUserObject, (void *, void *, unsigned, unsigned))                                                   \
    X(cuStreamBeginCapture_v2, (void *, int))                                                                          \
    X(cuStreamEndCapture, (void *, void *))                                                                            \
    X(cuGraphInstantiateWithFlags, (void *, void *, unsigned long long))                                               \
    X(cuGraphLaunch, (void *, void *))                                                                                 \
    X(cuGraphExecDestroy, (void *))                                                                                    \
    X(cuGraphDestroy, (void *))

#define NVRTC_FUNCTIONS(X)                                                                                             \
    X(nvrtcVersion, (int *, int *))                                                                                    \
    X(nvrtcGetNumSupportedArchs, (int *))                                                                              \
    X(nvrtcGetSupportedArchs, (int *))                                                                                 \
    X(nvrtcCreateProgram, (void *, const char *, const char *, int, const char *const *, const char *const *))         \
    X(nvrtcCompileProgram, (void *, int, const char *const *))                                                         \
    X(nvrtcGetProgramLogSize, (void *, size_t *))                                                                      \
    X(nvrtcGetProgramLog, (void *, char *))                                                                            \
    X(nvrtcGetCUBINSize, (void *, size_t *))                                                                           \
    X(nvrtcGetCUBIN, (void *, char *))                                                                                 \
    X(nvrtcGetPTXSize, (void *, size_t *))                                                                             \
    X(nvrtcGetPTX, (void *, char *))                                                                                   \
    X(nvrtcDestroyProgram, (void *))
