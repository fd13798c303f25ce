/* The OpenCL device. Its buffers have no addresses, so an address here is a buffer's slot and an offset. A binary is
 * the build's options and then its source: drivers keep caches of their own. */
#include "device/gpus.h"
#include "device/opencl_api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OFFSET_BITS = 40, MOST_BUFFERS = 1 << 16, MOST_DEVICES = 64 };

#define X(name, value) static const int64_t name = value;
OPENCL_CONSTANTS(X)
#undef X

#define X(result, name, parameters) static result(*name) parameters;
OPENCL_FUNCTIONS(X)
#undef X

typedef struct {
    EinloomDevice table;
    void *id, *context;
    bool divides_exactly;
    pthread_mutex_t lock; /* For the slots, and for a kernel's arguments until it is queued. */
    void *buffers[MOST_BUFFERS];
} OpenCL;

typedef struct Entry {
    struct Entry *next;
    void *kernel;
} Entry;

typedef struct {
    void *program;
    Entry *entries;
} Built;

static OpenCL *opencl_of(const EinloomDevice *device) {
    return (OpenCL *)device;
}

static bool check(int32_t code, const char *action, EinloomDeviceError *error) {
    bool is_full = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
                   code == CL_OUT_OF_RESOURCES || code == CL_INVALID_BUFFER_SIZE;
    return !code || device_failure(error, "cannot %s: %sOpenCL's error %d", action,
                                   is_full ? "out of memory or another resource, " : "", code);
}

/* Memory. */

static void **slot_of(const EinloomDevice *device, const void *address) {
    return &opencl_of(device)->buffers[(uintptr_t)address >> OFFSET_BITS];
}

static size_t offset_of(const void *address) {
    return (uintptr_t)address & (((uintptr_t)1 << OFFSET_BITS) - 1);
}

static void *allocate(const EinloomDevice *device, size_t length, EinloomDeviceError *error) {
    OpenCL *opencl = opencl_of(device);
    int32_t code = (int32_t)CL_INVALID_BUFFER_SIZE;
    void *buffer = length >> OFFSET_BITS
                       ? NULL
                       : clCreateBuffer(opencl->context, CL_MEM_READ_WRITE, length ? length : 1, NULL, &code);
    if (!check(code, "make a buffer", error))
        return NULL;
    pthread_mutex_lock(&opencl->lock);
    uintptr_t slot = 1;
    while (slot < MOST_BUFFERS && opencl->buffers[slot])
        slot++;
    if (slot < MOST_BUFFERS)
        opencl->buffers[slot] = buffer;
    pthread_mutex_unlock(&opencl->lock);
    if (slot < MOST_BUFFERS)
        return (void *)(slot << OFFSET_BITS);
    clReleaseMemObject(buffer);
    device_failure(error, "there are already %d buffers", MOST_BUFFERS - 1);
    return NULL;
}

static void release(const EinloomDevice *device, void *address) {
    pthread_mutex_lock(&opencl_of(device)->lock);
    clReleaseMemObject(*slot_of(device, address));
    *slot_of(device, address) = NULL;
    pthread_mutex_unlock(&opencl_of(device)->lock);
}

static bool copy(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 void *stream, EinloomDeviceError *error) {
    if (!length)
        return true;
    return check(
        direction == EINLOOM_COPY_TO_DEVICE
            ? clEnqueueWriteBuffer(stream, *slot_of(device, to), 0, offset_of(to), length, from, 0, NULL, NULL)
            : clEnqueueReadBuffer(stream, *slot_of(device, from), 0, offset_of(from), length, to, 0, NULL, NULL),
        "copy", error);
}

/* Streams and events. */

static void *create_stream(const EinloomDevice *device, EinloomDeviceError *error) {
    int32_t code;
    void *queue =
        clCreateCommandQueue(opencl_of(device)->context, opencl_of(device)->id, CL_QUEUE_PROFILING_ENABLE, &code);
    return check(code, "make a queue", error) ? queue : NULL;
}

static void *record(const EinloomDevice *device, void *stream, EinloomDeviceError *error) {
    (void)device;
    void *event;
    if (!check(clEnqueueMarkerWithWaitList(stream, 0, NULL, &event), "record an event", error))
        return NULL;
    clFlush(stream);
    return event;
}

static bool await(const EinloomDevice *device, void *event, EinloomDeviceError *error) {
    (void)device;
    return check(clWaitForEvents(1, &event), "finish the queued work", error);
}

static double seconds_between(const EinloomDevice *device, void *earlier, void *later) {
    (void)device;
    uint64_t start = 0, end = 0;
    clGetEventProfilingInfo(earlier, CL_PROFILING_COMMAND_END, sizeof start, &start, NULL);
    clGetEventProfilingInfo(later, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    return end > start ? 1e-9 * (double)(end - start) : 0;
}

static void release_event(const EinloomDevice *device, void *event) {
    (void)device;
    clReleaseEvent(event);
}

/* Kernels. */

static bool identify(const EinloomDevice *device, EinloomDeviceBytes *identity, EinloomDeviceError *error) {
    return give_bytes(identity, &opencl_of(device)->divides_exactly, sizeof(bool), error);
}

static bool compile(const EinloomDevice *device, const char *source, const char *const *flags, int flag_count,
                    EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    FILE *stream = open_memstream((char **)&binary->bytes, &binary->length);
    if (!stream)
        return device_failure(error, "out of memory");
    for (int n = 0; n < flag_count; n++)
        (void)fprintf(stream, "%s ", flags[n]);
    (void)fprintf(stream, "%s%c%s", opencl_of(device)->divides_exactly ? "-cl-fp32-correctly-rounded-divide-sqrt" : "",
                  '\0', source);
    return fclose(stream) == 0 || device_failure(error, "out of memory");
}

static void report_build(const OpenCL *opencl, void *program, int32_t code, EinloomDeviceError *error) {
    size_t length = 0;
    clGetProgramBuildInfo(program, opencl->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &length);
    char *log = calloc(1, length + 1);
    if (log)
        clGetProgramBuildInfo(program, opencl->id, CL_PROGRAM_BUILD_LOG, length, log, NULL);
    device_failure(error, "OpenCL cannot build the kernels, with error %d:\n%s", code, log ? log : "");
    free(log);
}

static void *load(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error) {
    OpenCL *opencl = opencl_of(device);
    const char *options = binary, *source = options + strlen(options) + 1;
    length -= (size_t)(source - options);
    int32_t code;
    void *program = clCreateProgramWithSource(opencl->context, 1, &source, &length, &code);
    if (!check(code, "make a program", error))
        return NULL;
    code = clBuildProgram(program, 1, &opencl->id, options, NULL, NULL);
    Built *built = code ? NULL : calloc(1, sizeof *built);
    if (built) {
        built->program = program;
        return built;
    }
    report_build(opencl, program, code ? code : (int32_t)CL_OUT_OF_HOST_MEMORY, error);
    clReleaseProgram(program);
    return NULL;
}

static void unload(const EinloomDevice *device, void *module) {
    (void)device;
    Built *built = module;
    for (Entry *entry = built->entries, *next; entry; entry = next) {
        next = entry->next;
        clReleaseKernel(entry->kernel);
        free(entry);
    }
    clReleaseProgram(built->program);
    free(built);
}

static void *find(const EinloomDevice *device, void *module, const char *name) {
    (void)device;
    Built *built = module;
    Entry *entry = malloc(sizeof *entry);
    if (!entry || !(entry->kernel = clCreateKernel(built->program, name, &(int32_t){0}))) {
        free(entry);
        return NULL;
    }
    entry->next = built->entries;
    built->entries = entry;
    return entry->kernel;
}

static int32_t set_arguments(const EinloomDevice *device, const EinloomLaunch *launch) {
    int32_t code = 0;
    uint32_t position = 0;
    for (int n = 0; n < launch->buffer_count && !code; n++) {
        uint64_t offset = offset_of(launch->buffers[n]);
        code = clSetKernelArg(launch->kernel, position++, sizeof(void *), slot_of(device, launch->buffers[n]));
        code = code ? code : clSetKernelArg(launch->kernel, position++, sizeof offset, &offset);
    }
    for (int n = 0; n < launch->integer_count && !code; n++)
        code = clSetKernelArg(launch->kernel, position++, sizeof(int64_t), &launch->integers[n]);
    return code;
}

static bool launch(const EinloomDevice *device, const EinloomLaunch *launch, void *stream, EinloomDeviceError *error) {
    size_t group = (size_t)launch->block_threads, all = group * (size_t)launch->blocks;
    pthread_mutex_lock(&opencl_of(device)->lock);
    int32_t code = set_arguments(device, launch);
    code = code ? code : clEnqueueNDRangeKernel(stream, launch->kernel, 1, NULL, &all, &group, 0, NULL, NULL);
    pthread_mutex_unlock(&opencl_of(device)->lock);
    return check(code, "launch a kernel", error);
}

/* Opening. */

static uint64_t property(void *id, int64_t name) {
    uint64_t bits = 0;
    clGetDeviceInfo(id, (uint32_t)name, sizeof bits, &bits, NULL);
    return bits;
}

/* Devices are numbered across all platforms, GPUs first. */
static void *find_device(int index, EinloomDeviceError *error) {
    void *platforms[MOST_DEVICES], *ids[MOST_DEVICES];
    uint32_t platform_count = 0, count = 0;
    clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count);
    for (uint32_t n = 0, more; n < platform_count && n < MOST_DEVICES && count < MOST_DEVICES; n++)
        if (clGetDeviceIDs(platforms[n], CL_DEVICE_TYPE_ALL, MOST_DEVICES - count, ids + count, &more) == 0)
            count = count + more < MOST_DEVICES ? count + more : MOST_DEVICES;
    int left = index;
    for (int wants_gpu = 1; wants_gpu >= 0; wants_gpu--)
        for (uint32_t n = 0; n < count; n++)
            if (!(property(ids[n], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) == !wants_gpu && left-- == 0)
                return ids[n];
    device_failure(error, "there is no OpenCL device %d: this machine has %u%s", index, count,
                   count ? "" : "\nhelp: install your GPU's OpenCL driver, or PoCL to run on the CPU");
    return NULL;
}

static bool open_context(OpenCL *opencl, int index, EinloomDeviceError *error) {
    if (!(opencl->id = find_device(index, error)))
        return false;
    if (!property(opencl->id, CL_DEVICE_DOUBLE_FP_CONFIG)) {
        char name[256] = "";
        clGetDeviceInfo(opencl->id, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
        return device_failure(error, "%s has no f64, which Einloom's kernels need", name);
    }
    opencl->divides_exactly = property(opencl->id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    int32_t code;
    opencl->context = clCreateContext(NULL, 1, &opencl->id, NULL, NULL, &code);
    return check(code, "make a context", error);
}

const EinloomDevice *open_opencl(const EinloomHost *host, int index, EinloomDeviceError *error) {
#define X(result, name, parameters) {#name, &name},
    static const LibraryFunction imports[] = {OPENCL_FUNCTIONS(X)};
#undef X
    if (!import_functions((const char *[]){"libOpenCL.so.1", NULL}, imports, COUNT_OF(imports),
                          "install an OpenCL loader and driver, such as ocl-icd-libopencl1 and pocl-opencl-icd", error))
        return NULL;
    OpenCL *opencl = calloc(1, sizeof *opencl);
    if (!opencl)
        host->fail(error, "out of memory");
    if (!opencl || !open_context(opencl, index, error)) {
        free(opencl);
        return NULL;
    }
    pthread_mutex_init(&opencl->lock, NULL);
    opencl->table = (EinloomDevice){.version = EINLOOM_DEVICE_VERSION,
                                    .name = "opencl",
                                    .allocate = allocate,
                                    .release = release,
                                    .copy = copy,
                                    .create_stream = create_stream,
                                    .record = record,
                                    .wait = await,
                                    .seconds_between = seconds_between,
                                    .release_event = release_event,
                                    .identify = identify,
                                    .compile = compile,
                                    .load = load,
                                    .unload = unload,
                                    .find = find,
                                    .launch = launch};
    return &opencl->table;
}
