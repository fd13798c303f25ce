/* The GPUs, their contexts, modules and launches. */
#include "emulator.h"
#include "image.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GPUS = 2, MOST_CONTEXTS = 16, USUAL_SHARED_BYTES = 48 << 10 };

struct CUctx_st {
    char unused;
};

Counts emulator_counts;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct CUctx_st primary_contexts[GPUS];
static _Thread_local CUcontext contexts[MOST_CONTEXTS]; /* A stack, whose first item is NULL. */
static _Thread_local int top;
static _Thread_local CUresult refusal;
static _Thread_local char reason[400];

int setting(const char *variable, int usual) {
    const char *text = getenv(variable);
    return text && *text ? atoi(text) : usual;
}

static int architecture(void) {
    return setting("EMULATOR_ARCHITECTURE", 80);
}

static int driver_version(void) {
    return setting("EMULATOR_DRIVER_VERSION", 13000);
}

static int most_shared_bytes(void) {
    if (architecture() == 80)
        return 163 << 10;
    return architecture() == 90 || architecture() == 100 ? MOST_SHARED_BYTES : 99 << 10;
}

/* Entering, and errors. */

void lock(void) {
    pthread_mutex_lock(&mutex);
}

void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static bool is_told_to_fail(const char *function) {
    const char *name = getenv("EMULATOR_FAULT");
    return name && strcmp(name, function) == 0;
}

CUresult enter(const char *function, CUresult failure) {
    lock();
    if (!contexts[top])
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "%s needs a current context", function);
    return is_told_to_fail(function) ? failure : CUDA_SUCCESS;
}

void leave(const CUresult *entered) {
    unlock();
}

CUresult refuse(CUresult code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return refusal = code;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    if (code == refusal)
        *text = reason;
    else if (code == CUDA_ERROR_OUT_OF_MEMORY)
        *text = "out of memory";
    else
        *text = code == CUDA_ERROR_NO_DEVICE ? "no device" : "failure";
    return CUDA_SUCCESS;
}

/* Devices. */

CUresult cuInit(unsigned flags) {
    return is_told_to_fail(__func__) ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

/* NVIDIA's own NVRTC asks for this, if a test loads it too. */
CUresult cuGetExportTable(const void **table, const CUuuid *identifier) {
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuDriverGetVersion(int *version) {
    *version = driver_version();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = GPUS;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return ordinal < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, (size_t)length, "Emulated sm_%d", architecture());
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = architecture() / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = architecture() % 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        *value = most_shared_bytes();
    else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = architecture() == 90 ? 132 : 108;
    else
        return refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d is not emulated", attribute);
    return CUDA_SUCCESS;
}

/* Contexts. */

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = &primary_contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = contexts[top];
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (!context || top + 1 == MOST_CONTEXTS)
        return CUDA_ERROR_INVALID_CONTEXT;
    contexts[++top] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    if (!top)
        return CUDA_ERROR_INVALID_CONTEXT;
    *context = contexts[top--];
    return CUDA_SUCCESS;
}

/* Modules. Their records are never freed, so that a later use of one is found. */

static CUresult check_image(const Image *image) {
    if (memcmp(image->magic, IMAGE_MAGIC, sizeof image->magic) != 0)
        return CUDA_ERROR_INVALID_IMAGE;
    if (image->is_ptx && image->version > driver_version())
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    if (image->version / 1000 > driver_version() / 1000)
        return CUDA_ERROR_INVALID_IMAGE;
    bool suits =
        image->architecture <= architecture() && (image->is_ptx || image->architecture / 10 == architecture() / 10);
    if (image->is_specific)
        suits = image->architecture == architecture();
    return suits ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult cuModuleLoadData(CUmodule *module, const void *data) {
    ENTER(CUDA_ERROR_UNKNOWN);
    Image image;
    memcpy(&image, data, sizeof image);
    CUresult code = check_image(&image);
    if (code)
        return code;
    char path[] = P_tmpdir "/einloom-module-XXXXXX";
    int file = mkstemp(path);
    bool is_written = write(file, (const char *)data + offsetof(Image, library), image.length) == (ssize_t)image.length;
    close(file);
    void *library = is_written ? dlopen(path, RTLD_NOW) : NULL;
    unlink(path);
    if (!library)
        return refuse(CUDA_ERROR_INVALID_IMAGE, "%s", is_written ? dlerror() : "cannot write a temporary file");
    *module = malloc(sizeof **module);
    (*module)->library = library;
    emulator_counts.modules++;
    emulator_counts.ptx_modules += image.is_ptx;
    emulator_counts.specific_modules += image.is_specific;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER(CUDA_ERROR_UNKNOWN);
    CUresult code = forbid_in_capture(__func__);
    if (code)
        return code;
    dlclose(module->library);
    module->library = NULL;
    emulator_counts.modules--;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER(CUDA_ERROR_UNKNOWN);
    char symbol[200];
    snprintf(symbol, sizeof symbol, "%s_emulated", name);
    const EmulatedKernel *kernel = dlsym(module->library, symbol);
    if (!kernel)
        return CUDA_ERROR_NOT_FOUND;
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){module, kernel, USUAL_SHARED_BYTES};
    return CUDA_SUCCESS;
}

/* Launches. */

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER(CUDA_ERROR_UNKNOWN);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > most_shared_bytes())
        return refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d of a kernel cannot be %d", attribute, value);
    function->allowed_shared_bytes = value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    ENTER(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    if (!function->module->library)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "the kernel's module has been unloaded");
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || extra)
        return refuse(CUDA_ERROR_NOT_SUPPORTED, "only grids of one axis are emulated");
    int count = function->kernel->parameter_count;
    if (!blocks || blocks > INT32_MAX || !threads || threads > MOST_THREADS || count > MOST_PARAMETERS)
        return refuse(CUDA_ERROR_INVALID_VALUE, "no launch can have %u blocks of %u threads, with %d parameters",
                      blocks, threads, count);
    if (shared_bytes > (unsigned)function->allowed_shared_bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "the launch asks for %u bytes of shared memory, and may have %d",
                      shared_bytes, function->allowed_shared_bytes);
    Launch *launch = malloc(sizeof *launch + sizeof *launch->parameters * (size_t)count);
    *launch = (Launch){function, blocks, threads, shared_bytes};
    for (int n = 0; n < count; n++)
        memcpy(&launch->parameters[n], parameters[n], sizeof *launch->parameters);
    emulator_counts.launches++;
    return queue_launch(stream, launch);
}
