/* Checks each load and store of a kernel. Kernels are compiled with -fsanitize=thread, whose calls come here and not to
 * ThreadSanitizer. An access must be aligned and lie in an allocation that a parameter points into, or in the shared
 * memory that the launch asked for. There, it must not race with another thread's. */
#include "emulator.h"

#include <string.h>

typedef struct {
    uint64_t time : 48, thread : 16;
} Access;

/* The latest accesses to a byte of shared memory. The two readers are different threads. */
typedef struct {
    Access write, read, earlier_read;
} History;

static Range ranges[MOST_PARAMETERS + 1];
static int range_count;
static unsigned shared_bytes;

static History histories[MOST_SHARED_BYTES];
static uint64_t now = 1;
static uint64_t last_met[MOST_THREADS / WARP][MOST_THREADS / WARP]; /* For each two warps. */
static uint64_t block_last_met;

void watch_launch(const Launch *launch) {
    const EmulatedKernel *kernel = launch->function->kernel;
    for (range_count = 0; range_count < kernel->parameter_count; range_count++)
        ranges[range_count] = range_at(launch->parameters[range_count]);
    ranges[range_count++] = (Range){(uintptr_t)kernel->module_begin, (uintptr_t)kernel->module_end, 0};
    shared_bytes = launch->shared_bytes;
}

void watch_meeting(unsigned first, unsigned count) {
    now++;
    if (count == blockDim.x) {
        block_last_met = now;
        return;
    }
    for (unsigned warp = first / WARP; warp < (first + count) / WARP; warp++)
        for (unsigned other = first / WARP; other < (first + count) / WARP; other++)
            last_met[warp][other] = now;
}

static bool races_with(Access earlier) {
    return earlier.time >= block_last_met && earlier.thread != threadIdx.x &&
           earlier.time >= last_met[threadIdx.x / WARP][earlier.thread / WARP];
}

static _Noreturn void report_race(const char *verb, size_t offset, Access earlier, const char *earlier_verb) {
    fault(CUDA_ERROR_LAUNCH_FAILED,
          "a race: it %s byte %zu of shared memory, which thread %u %s with no barrier between", verb, offset,
          (unsigned)earlier.thread, earlier_verb);
}

/* Two writes do not count as a race, since threads that share a result all store it. */
static void check_shared(size_t offset, size_t bytes, bool writes) {
    if (offset + bytes > shared_bytes)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "it uses %zu bytes at %zu of shared memory, and the launch asked for %u",
              bytes, offset, shared_bytes);
    Access access = {now, threadIdx.x};
    for (size_t at = offset; at < offset + bytes; at += 2) {
        History *history = &histories[at];
        if (writes) {
            if (races_with(history->read))
                report_race("writes", at, history->read, "read");
            if (races_with(history->earlier_read))
                report_race("writes", at, history->earlier_read, "read");
            history->write = access;
            continue;
        }
        if (races_with(history->write))
            report_race("reads", at, history->write, "wrote");
        if (history->read.thread != access.thread)
            history->earlier_read = history->read;
        history->read = access;
    }
}

static void check(const void *pointer, size_t bytes, size_t alignment, bool writes) {
    uintptr_t address = (uintptr_t)pointer;
    if (is_on_a_threads_stack(address) || address == (uintptr_t)&threadIdx)
        return;
    const char *verb = writes ? "writes" : "reads";
    if (address & (alignment - 1))
        fault(CUDA_ERROR_MISALIGNED_ADDRESS, "it %s %zu bytes at %p, which is misaligned", verb, bytes, pointer);
    if (address - (uintptr_t)shared < MOST_SHARED_BYTES)
        return check_shared(address - (uintptr_t)shared, bytes, writes);
    for (const Range *range = ranges; range < ranges + range_count; range++)
        if (address >= range->begin && address + bytes <= range->end)
            return;
    if (is_a_meetings_value(address) || pointer == &blockIdx || pointer == &blockDim || pointer == &gridDim)
        return;
    for (int n = 0; n < range_count - 1; n++)
        if (address - ranges[n].begin + 4096 < ranges[n].end - ranges[n].begin + 2 * 4096)
            fault(CUDA_ERROR_ILLEGAL_ADDRESS, "it %s %zu bytes at %td of parameter %d's allocation, which has %zu",
                  verb, bytes, (intptr_t)(address - ranges[n].begin), n, ranges[n].end - ranges[n].begin);
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "it %s %zu bytes at %p, which is in none of its parameters' allocations", verb,
          bytes, pointer);
}

/* clang-format off */
#define ACCESSES_OF(bytes)                                                                                             \
    void __tsan_read##bytes(const void *address) { check(address, bytes, bytes, false); }                              \
    void __tsan_write##bytes(const void *address) { check(address, bytes, bytes, true); }
ACCESSES_OF(1) ACCESSES_OF(2) ACCESSES_OF(4) ACCESSES_OF(8) ACCESSES_OF(16)

void __tsan_read_range(const void *address, size_t bytes) { check(address, bytes, 1, false); }
void __tsan_write_range(const void *address, size_t bytes) { check(address, bytes, 1, true); }
void __tsan_init(void) {}
/* clang-format on */
