#include "device/cpu.h"

#include "device/device.h"
#include "image/kinds.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Huge pages spare page faults and TLB misses. From half of one on, no more is wasted than is used. */
static void *allocate(const EinloomDevice *device, size_t length, EinloomDeviceError *error) {
    (void)device;
    size_t alignment = length >= HUGE_PAGE_BYTES / 2 ? HUGE_PAGE_BYTES : BUFFER_ALIGNMENT;
    size_t rounded = (length + alignment - 1) & ~(alignment - 1);
    void *buffer = rounded < length ? NULL : aligned_alloc(alignment, rounded);
    if (buffer && alignment == HUGE_PAGE_BYTES)
        (void)madvise(buffer, rounded, MADV_HUGEPAGE);
    if (!buffer && error)
        device_failure(error, "out of memory");
    return buffer;
}

static void release(const EinloomDevice *device, void *buffer) {
    (void)device;
    free(buffer);
}

static bool copy(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 void *stream, EinloomDeviceError *error) {
    (void)device, (void)direction, (void)stream, (void)error;
    memcpy(to, from, length);
    return true;
}

/* The loader knows a library by its path, and a descriptor's number comes round again while the library that was
 * loaded from it is still there. So the path also spells the file's inode number, in parts that lead nowhere: "./"
 * for a one and "/" for a zero. It names the process by number so that a debugger can open it too. */
static void *open_library(int descriptor) {
    char process[32] = "", inode[2 * 64 + 1] = "", path[256];
    struct stat status;
    if (fstat(descriptor, &status) != 0 || readlink("/proc/self", process, sizeof process - 1) < 0)
        return NULL;
    char *end = inode;
    for (uint64_t bits = status.st_ino; bits; bits >>= 1)
        end = stpcpy(end, bits & 1 ? "./" : "/");
    (void)snprintf(path, sizeof path, "/proc/%s/fd/%s%d", process, inode, descriptor);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* Loading from memory needs no disk that is writable or allows execution. */
static void *load(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error) {
    (void)device, (void)dlerror();
    int descriptor = memfd_create("einloom-kernels", MFD_CLOEXEC);
    bool written = descriptor >= 0 && write(descriptor, binary, length) == (ssize_t)length;
    void *module = written ? open_library(descriptor) : NULL;
    if (!module) {
        const char *system_reason = strerror(errno), *loader_reason = dlerror();
        device_failure(error, "cannot load compiled kernels: %s", loader_reason ? loader_reason : system_reason);
    }
    if (descriptor >= 0)
        close(descriptor);
    return module;
}

static void unload(const EinloomDevice *device, void *module) {
    (void)device;
    dlclose(module);
}

static void *find(const EinloomDevice *device, void *module, const char *name) {
    (void)device;
    return dlsym(module, name);
}

static bool launch(const EinloomDevice *device, const EinloomLaunch *share, void *stream, EinloomDeviceError *error) {
    (void)device, (void)stream, (void)error;
    ((KernelFunction *)share->kernel)(share->buffers, share->integers, share->scratch, share->thread, share->threads);
    return true;
}

const EinloomDevice cpu_device = {
    .version = EINLOOM_DEVICE_VERSION,
    .name = "cpu",
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .identify = cpu_identify,
    .compile = cpu_compile,
    .load = load,
    .unload = unload,
    .find = find,
    .launch = launch,
};
