/* The GPU's memory. It is the host's, between pages that nothing may touch. */
#include "emulator.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 256 };

static const size_t capacity = (size_t)8 << 30;

static void *tree; /* Of ranges that do not overlap. */
static int serials;

static int compare(const void *left, const void *right) {
    const Range *a = left, *b = right;
    return a->end <= b->begin ? -1 : b->end <= a->begin;
}

static Range *find(uintptr_t begin, uintptr_t end) {
    Range **found = tfind(&(Range){begin, end, 0}, &tree, compare);
    return found ? *found : NULL;
}

Range range_at(uintptr_t address) {
    Range *range = find(address, address + 1);
    if (!range)
        range = find(address - 1, address);
    return range ? *range : (Range){0};
}

static void remove_range(Range *range) {
    tdelete(range, &tree, compare);
    free(range);
}

/* Makes memory of the host the GPU's, as tests do with PyTorch's tensors. A range that it lies within stays, since two
 * tensors may share a NumPy array. Any other that it overlaps is replaced. Returns the new range's serial, or 0. */
int emulator_adopt(uintptr_t begin, size_t bytes) {
    lock();
    Range *range = find(begin, begin + bytes);
    bool is_within = range && range->begin <= begin && begin + bytes <= range->end && range->end - range->begin > bytes;
    if (!is_within) {
        for (; range; range = find(begin, begin + bytes))
            remove_range(range);
        range = malloc(sizeof *range);
        *range = (Range){begin, begin + bytes, ++serials};
        tsearch(range, &tree, compare);
    }
    int serial = is_within ? 0 : serials;
    unlock();
    return serial;
}

void emulator_disown(uintptr_t begin, int serial) {
    lock();
    Range *range = find(begin, begin + 1);
    if (range && range->serial == serial)
        remove_range(range);
    unlock();
}

/* The deleter of a DLPack tensor, whose version it clears. One written in Python could not run while an exception is
 * being raised, as PyTorch's can. */
void emulator_mark_deleted(uint32_t *version) {
    *version = 0;
}

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

static CUresult allocate(void **address, size_t bytes) {
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > capacity - (size_t)emulator_counts.bytes_held)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t page = (size_t)getpagesize(), usable = round_up(bytes, page);
    char *pages = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, usable, PROT_READ | PROT_WRITE) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = memset(pages + page + usable - round_up(bytes, ALIGNMENT), 0xff, bytes);
    emulator_adopt((uintptr_t)*address, bytes);
    emulator_counts.allocations++;
    emulator_counts.bytes_held += (int64_t)bytes;
    return CUDA_SUCCESS;
}

static CUresult release(uintptr_t address) {
    Range range = range_at(address);
    if (!address || range.begin != address)
        return refuse(CUDA_ERROR_INVALID_VALUE, "no allocation starts at the address to be freed");
    size_t page = (size_t)getpagesize(), bytes = range.end - range.begin;
    emulator_disown(address, range.serial);
    munmap((char *)(address / page * page - page), round_up(bytes, page) + 2 * page);
    emulator_counts.waits++;
    emulator_counts.bytes_held -= (int64_t)bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER(CUDA_ERROR_OUT_OF_MEMORY);
    return forbid_in_capture(__func__) ?: allocate((void **)address, bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER(CUDA_ERROR_UNKNOWN);
    return forbid_in_capture(__func__) ?: release(address);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    ENTER(CUDA_ERROR_OUT_OF_MEMORY);
    return forbid_in_capture(__func__) ?: allocate(address, bytes);
}

static CUresult transfer(CUstream stream, void *to, const void *from, size_t bytes, CUdeviceptr on_device) {
    if (bytes && on_device + bytes > range_at(on_device).end)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a copy of %zu bytes does not lie within an allocation", bytes);
    emulator_counts.transfers++;
    return queue_copy(stream, to, from, bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER(CUDA_ERROR_UNKNOWN);
    return transfer(stream, (void *)to, from, bytes, to);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(CUDA_ERROR_UNKNOWN);
    return transfer(stream, to, (const void *)from, bytes, from);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    ENTER(CUDA_ERROR_UNKNOWN);
    if (value || address + bytes > range_at(address).end)
        return refuse(CUDA_ERROR_INVALID_VALUE, "only zeros within an allocation can be set");
    return queue_copy(stream, (void *)address, NULL, bytes);
}
