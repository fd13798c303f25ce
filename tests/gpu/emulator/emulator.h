/* A stand-in for CUDA's driver, built against NVIDIA's header. Work is done before the call that queues it returns,
 * one call at a time. A kernel's fault fails that call, and cuGetErrorString then describes it. */
#pragma once

#include "services.h"

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

enum { MOST_THREADS = 1024, MOST_PARAMETERS = 512, MOST_SHARED_BYTES = 227 << 10, WARP = 32 };

/* What tests count. Python reads the names from here. */
/* clang-format off */
#define COUNTS(X) \
    X(waits) X(transfers) X(allocations) X(bytes_held) X(launches) X(graph_launches) \
    X(modules) X(ptx_modules) X(specific_modules)
/* clang-format on */

#define X(name) int64_t name;
typedef struct {
    COUNTS(X)
} Counts;
#undef X

extern Counts emulator_counts;

struct CUmod_st {
    void *library; /* NULL once it is unloaded. */
};

struct CUfunc_st {
    CUmodule module;
    const EmulatedKernel *kernel;
    int allowed_shared_bytes;
};

/* Addresses that the GPU may use. */
typedef struct {
    uintptr_t begin, end;
    int serial; /* Tells it from a later allocation at the same address. */
} Range;

typedef struct {
    CUfunction function;
    unsigned blocks, threads, shared_bytes;
    unsigned long long parameters[];
} Launch;

/* device.c */

/* Every function of the API opens with this. It holds the emulator's lock until the function returns, and fails the
 * call if no context is current or EMULATOR_FAULT names the function. */
#define ENTER(failure)                                                                                                 \
    __attribute__((cleanup(leave))) CUresult entered = enter(__func__, failure);                                       \
    if (entered)                                                                                                       \
    return entered

CUresult enter(const char *function, CUresult failure);
void leave(const CUresult *entered);
void lock(void);
void unlock(void);
int setting(const char *variable, int usual);
/* Returns `code`, whose description is from now on this message. */
CUresult refuse(CUresult code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* memory.c */

/* The range that holds the address or ends at it. It is all zeros if there is none. */
Range range_at(uintptr_t address);

/* streams.c */

/* Fails, and spoils the capture, if a capture forbids this thread calls that may wait for the GPU. */
CUresult forbid_in_capture(const char *function);
/* Both run the work, or add it to the graph that the stream captures. The first takes the launch, and the second
 * copies zeros from NULL. */
CUresult queue_launch(CUstream stream, Launch *launch);
CUresult queue_copy(CUstream stream, void *to, const void *from, size_t bytes);

/* threads.c */

CUresult run_launch(const Launch *launch);
bool is_on_a_threads_stack(uintptr_t address);
bool is_a_meetings_value(uintptr_t address);
/* Ends the launch, from within one of its threads. */
_Noreturn void fault(CUresult code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* accesses.c */

void watch_launch(const Launch *launch);
/* Notes that these threads, which are whole warps, have met: what they did before cannot race with what follows. */
void watch_meeting(unsigned first, unsigned count);
