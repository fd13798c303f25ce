/* A stand-in for CUDA's driver, built against NVIDIA's header. It runs no kernel, but refuses calls that break the
 * driver's rules. DRIVER_FAULT names a function that fails, and DRIVER_ARCHITECTURE is as in sm_80. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

#undef cuEventElapsedTime /* Einloom asks for the name that every driver has. */

static _Thread_local int contexts;
static CUstream capturing;
static int allowed_shared_bytes = 48 << 10;

static CUresult outcome(const char *function, CUresult failure) {
    const char *fault = getenv("DRIVER_FAULT");
    return fault && strcmp(fault, function) == 0 ? failure : CUDA_SUCCESS;
}

#define IN_CONTEXT(failure) (contexts == 1 ? outcome(__func__, failure) : CUDA_ERROR_INVALID_CONTEXT)
#define MAKE(handle) (*(void **)(handle) = malloc(1), IN_CONTEXT(CUDA_ERROR_UNKNOWN))
#define DESTROY(handle) (free(handle), IN_CONTEXT(CUDA_ERROR_UNKNOWN))

/* clang-format off */
CUresult cuInit(unsigned flags) { return outcome(__func__, CUDA_ERROR_NO_DEVICE); }
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_FOUND; } /* NVRTC asks. */
CUresult cuDeviceGetCount(int *count) { *count = 1; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = malloc(1); return 0; }
CUresult cuCtxPushCurrent(CUcontext context) { contexts += context != NULL; return 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { contexts--; return 0; }
CUresult cuCtxSynchronize(void) { return IN_CONTEXT(0); }
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { *address = (CUdeviceptr)aligned_alloc(256, (bytes + 255) / 256 * 256); return IN_CONTEXT(CUDA_ERROR_OUT_OF_MEMORY); }
CUresult cuMemFree(CUdeviceptr address) { return DESTROY((void *)address); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) { memcpy((void *)to, from, bytes); return IN_CONTEXT(0); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) { memcpy(to, (void *)from, bytes); return IN_CONTEXT(0); }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return MAKE(stream); }
CUresult cuEventCreate(CUevent *event, unsigned flags) { return MAKE(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return IN_CONTEXT(0); }
CUresult cuEventSynchronize(CUevent event) { return IN_CONTEXT(CUDA_ERROR_LAUNCH_FAILED); }
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) { *milliseconds = 1; return IN_CONTEXT(0); }
CUresult cuEventDestroy(CUevent event) { return DESTROY(event); }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return memcmp(image, "\177ELF", 4) ? CUDA_ERROR_INVALID_IMAGE : MAKE(module); }
CUresult cuModuleUnload(CUmodule module) { return DESTROY(module); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return MAKE(function); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { *status = stream == capturing; return IN_CONTEXT(0); }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { capturing = stream; return stream ? IN_CONTEXT(CUDA_ERROR_UNKNOWN) : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED; }
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { if (stream != capturing) return CUDA_ERROR_ILLEGAL_STATE; capturing = NULL; return MAKE(graph); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) { return MAKE(executable); }
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) { return IN_CONTEXT(0); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return DESTROY(executable); }
CUresult cuGraphDestroy(CUgraph graph) { return DESTROY(graph); }
/* clang-format on */

CUresult cuGetErrorString(CUresult code, const char **text) {
    *text = code == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : code == CUDA_ERROR_NO_DEVICE ? "no device" : "failure";
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    int architecture = atoi(getenv("DRIVER_ARCHITECTURE"));
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? architecture / 10 : architecture % 10;
    return 0;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > 99 << 10) /* As on sm_86. */
        return CUDA_ERROR_INVALID_VALUE;
    allowed_shared_bytes = value;
    return IN_CONTEXT(0);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    if (!blocks || !threads || threads > 1024 || shared_bytes > (unsigned)allowed_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    return IN_CONTEXT(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}
