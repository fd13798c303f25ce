/* Runs a launch block by block, with a fibre for each thread. A fibre runs until it must wait for others. */
#include "emulator.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 512 << 10, MOST_VALUE_BYTES = 512, WARP_GROUP = 128 };

/* What __builtin_setjmp saves. Unlike swapcontext, it makes no system call. */
typedef void *Jump[5];

typedef struct {
    Jump jump;
    bool exists, is_waiting, has_ended;
} Fibre;

typedef struct {
    unsigned arrived, round;
    const void *site;
} Meeting;

typedef enum { OF_WARP, OF_WARP_GROUP, OF_BLOCK, MEETING_KINDS } MeetingKind;

EmulatedPlace threadIdx, blockIdx, blockDim, gridDim;
_Alignas(1024) char shared[MOST_SHARED_BYTES];

static const Launch *running;
static CUresult outcome;
static Jump scheduler;
static char *stacks;
static Fibre fibres[MOST_THREADS];
static Meeting meetings[MEETING_KINDS][MOST_THREADS / WARP];
/* A thread may be a round ahead of another that still reads, so rounds use the two halves in turn. */
static _Alignas(64) char values[OF_BLOCK][2][MOST_THREADS][MOST_VALUE_BYTES];

bool is_on_a_threads_stack(uintptr_t address) {
    return address - (uintptr_t)stacks < (uintptr_t)MOST_THREADS * STACK_BYTES;
}

bool is_a_meetings_value(uintptr_t address) {
    return address - (uintptr_t)values < sizeof values;
}

/* Switching. */

static __attribute__((noinline)) _Noreturn void jump_to(Jump jump) {
    __builtin_longjmp(jump, 1);
}

static __attribute__((noinline)) void switch_to(Jump to, Jump from) {
    if (!__builtin_setjmp(from))
        jump_to(to);
}

/* A fibre lasts from block to block. */
static void serve(void) {
    for (;;) {
        running->function->kernel->start(running->parameters);
        fibres[threadIdx.x].has_ended = true;
        switch_to(scheduler, fibres[threadIdx.x].jump);
    }
}

static __attribute__((noinline)) void create_fibre(unsigned thread) {
    static ucontext_t context;
    getcontext(&context);
    /* Stacks that end at different offsets do not compete for the same lines of the cache. */
    context.uc_stack = (stack_t){.ss_sp = stacks + (size_t)thread * STACK_BYTES, .ss_size = STACK_BYTES - 192 * thread};
    makecontext(&context, serve, 0);
    fibres[thread].exists = true;
    setcontext(&context);
}

static __attribute__((noinline)) void resume(unsigned thread) {
    threadIdx.x = thread;
    if (fibres[thread].exists)
        switch_to(fibres[thread].jump, scheduler);
    else if (!__builtin_setjmp(scheduler))
        create_fibre(thread);
}

/* What kernels call. */

void fault(CUresult code, const char *format, ...) {
    char message[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    outcome = refuse(code, "thread %u of block %u: %s", threadIdx.x, blockIdx.x, message);
    jump_to(scheduler);
}

void emulator_fault(const char *message) {
    fault(CUDA_ERROR_LAUNCH_FAILED, "%s", message);
}

const void *emulator_meet(unsigned threads, const void *value, unsigned bytes, const void *site) {
    if ((threads && threads != WARP && threads != WARP_GROUP) || bytes > (threads ? MOST_VALUE_BYTES : 0))
        fault(CUDA_ERROR_LAUNCH_FAILED, "%u threads cannot meet with %u bytes each", threads, bytes);
    MeetingKind kind = threads == WARP ? OF_WARP : threads ? OF_WARP_GROUP : OF_BLOCK;
    unsigned thread = threadIdx.x, count = threads ? threads : blockDim.x, first = thread / count * count;
    Meeting *meeting = &meetings[kind][thread / count];
    if (meeting->arrived && meeting->site != site)
        fault(CUDA_ERROR_LAUNCH_FAILED, "a group of %u threads diverges: they wait at different instructions", count);
    meeting->site = site;
    char *all = bytes ? values[kind][meeting->round % 2][first] : NULL;
    if (bytes)
        memcpy(all + (thread - first) * bytes, value, bytes);
    if (++meeting->arrived < count) {
        fibres[thread].is_waiting = true;
        switch_to(scheduler, fibres[thread].jump);
        return all;
    }
    *meeting = (Meeting){.round = meeting->round + 1};
    for (unsigned other = first; other < first + count; other++)
        fibres[other].is_waiting = false;
    watch_meeting(first, count);
    return all;
}

float emulator_widen_half(unsigned short bits) {
    _Float16 half;
    memcpy(&half, &bits, sizeof half);
    return half;
}

unsigned short emulator_round_to_half(float value) {
    _Float16 half = (_Float16)value;
    unsigned short bits;
    memcpy(&bits, &half, sizeof bits);
    return bits;
}

/* Scheduling. */

static void run_block(bool backwards) {
    unsigned count = blockDim.x, ended = 0;
    memset(shared, 0xff, running->shared_bytes); /* NaN, in every format. */
    watch_meeting(0, count);
    for (unsigned thread = 0; thread < count; thread++)
        fibres[thread].has_ended = false;
    while (ended < count && !outcome) {
        bool has_moved = false;
        for (unsigned n = 0; n < count && !outcome; n++) {
            unsigned thread = backwards ? count - 1 - n : n;
            if (fibres[thread].is_waiting || fibres[thread].has_ended)
                continue;
            resume(thread);
            has_moved = true;
            ended += fibres[thread].has_ended;
        }
        if (!has_moved)
            outcome = refuse(CUDA_ERROR_LAUNCH_FAILED, "block %u diverges: %u of its %u threads wait for ever",
                             blockIdx.x, count - ended, count);
    }
}

CUresult run_launch(const Launch *launch) {
    if (!launch->function->module->library)
        return refuse(CUDA_ERROR_LAUNCH_FAILED, "the kernel's module has been unloaded");
    if (!stacks)
        stacks = mmap(NULL, (size_t)MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    bool backwards = setting("EMULATOR_BACKWARDS", 0);
    running = launch;
    outcome = CUDA_SUCCESS;
    blockDim.x = launch->threads;
    gridDim.x = launch->blocks;
    watch_launch(launch);
    for (unsigned n = 0; n < launch->blocks && !outcome; n++) {
        blockIdx.x = backwards ? launch->blocks - 1 - n : n;
        run_block(backwards);
    }
    if (outcome) {
        memset(fibres, 0, sizeof fibres);
        memset(meetings, 0, sizeof meetings);
    }
    return outcome;
}
