/* Walks a phase's steps. Every thread of one parallel region walks the same list and makes the same decisions, so they
 * agree on where to meet without telling one another. They meet only when a step must wait for another thread's work.
 */
#include "ir/evaluate.h"
#include "ir/scalar.h"
#include "runtime/executable.h"

#include <string.h>
#include <time.h>

/* Kinds of work, as bits. */
enum { WORK_OF_FIRST = 1, WORK_OF_ALL = 2 };

typedef struct {
    Call *call;
    int thread, threads;
    int64_t *slots; /* Its own copy, if there are counters to set. */
    void **buffers;
    int64_t *integers;
    char *scratch;
    bool failed_to_read;

    unsigned round;   /* How many times it has met the others. */
    unsigned running; /* The work that has started since then. */
    unsigned awaited; /* The part of that which must finish before any further step starts. */
} Walker;

/* Stops every thread, and returns false. */
static bool stop(Walker *walker, const Node *check, const EinloomDeviceError *error) {
    if (barrier_cancel(&walker->call->barrier)) {
        walker->call->failed_check = check;
        walker->call->error = *error;
    }
    return false;
}

static bool meet(Walker *walker) {
    walker->running = walker->awaited = 0;
    return barrier_wait(&walker->call->barrier, ++walker->round, walker->threads);
}

static Scalar read_scalar(const Tensor *tensor, void *data) {
    Walker *walker = data;
    const EinloomDevice *device = walker->call->executable->kernels[SIDE_HOST].device;
    int64_t element = 0;
    EinloomDeviceError error;
    if (!device->copy(device, &element, walker->call->addresses[tensor->buffer], (size_t)dtype_bytes(tensor->dtype),
                      EINLOOM_COPY_TO_HOST, NULL, &error)) {
        stop(walker, NULL, &error);
        walker->failed_to_read = true;
    }
    return scalar_read(&element, 0, tensor->dtype);
}

static bool run_check(Walker *walker, const Node *check) {
    Environment environment = {walker->slots, read_scalar, walker};
    if (evaluate(check->value, &environment).integer)
        return !walker->failed_to_read;
    EinloomDeviceError error;
    format_check(error.message, sizeof error.message, check, &environment);
    return stop(walker, check, &error);
}

static bool launch(Walker *walker, const Step *step, int threads) {
    const KernelTable *table = &walker->call->executable->kernels[SIDE_HOST];
    void *const *addresses = walker->call->addresses;
    for (int n = 0; n < step->buffer_count; n++)
        walker->buffers[n] = addresses[step->buffers[n]];
    for (int n = 0; n < step->integer_count; n++)
        walker->integers[n] = walker->slots[step->slots[n]];
    EinloomLaunch share = {.kernel = table->entries[step->entry],
                           .buffers = walker->buffers,
                           .integers = walker->integers,
                           .buffer_count = step->buffer_count,
                           .integer_count = step->integer_count,
                           .scratch = walker->scratch,
                           .thread = walker->thread,
                           .threads = threads};
    EinloomDeviceError error;
    return table->device->launch(table->device, &share, NULL, &error) || stop(walker, NULL, &error);
}

void note_time(const Call *call, int kernel, double start, double seconds) {
    call->seconds[kernel] += seconds;
    Timeline *timeline = call->timeline;
    if (timeline && timeline->count < timeline->capacity)
        timeline->items[timeline->count++] = (Interval){kernel, start, seconds};
}

/* A shared kernel is timed from when all threads are ready until all have finished. */
static bool launch_timed(Walker *walker, const Step *step, int threads) {
    if (threads > 1 && !meet(walker))
        return false;
    double start = monotonic_seconds();
    if (!launch(walker, step, threads) || (threads > 1 && !meet(walker)))
        return false;
    if (walker->thread == 0)
        note_time(walker->call, step->kernel, start, monotonic_seconds() - start);
    return true;
}

static bool walk(Walker *walker, Steps steps, int threads);

static bool run_loop(Walker *walker, const Step *step, int threads) {
    const Expr *counter = step->node->counter;
    int64_t trips = evaluate(counter->extent, &(Environment){walker->slots, read_scalar, walker}).integer;
    for (int64_t trip = 0; trip < trips && !walker->failed_to_read; trip++) {
        if (trip && walker->thread == 0 && call_should_stop(walker->call))
            return stop(walker, NULL, &(EinloomDeviceError){0});
        if (barrier_is_cancelled(&walker->call->barrier))
            return false;
        walker->slots[counter->slot] = trip;
        if (!walk(walker, step->body, threads))
            return false;
    }
    return !walker->failed_to_read;
}

static bool run_step(Walker *walker, const Step *step, int threads) {
    if (step->kind == COMMAND_LAUNCH)
        return walker->call->seconds ? launch_timed(walker, step, threads) : launch(walker, step, threads);
    return step->kind == COMMAND_LOOP ? run_loop(walker, step, threads) : run_check(walker, step->node);
}

/* Meets the others if the step needs work that another thread may still be doing. Thread 0 never waits for itself, so
 * a run of unshared steps has no meetings, but what they waited for is remembered for the next shared one. */
static bool wait_for_turn(Walker *walker, const Step *step) {
    if (step->waits)
        walker->awaited |= walker->running;
    if (step->kind == COMMAND_LOOP && step->is_shared && !step->fences)
        return true; /* It touches no memory itself. */
    unsigned by_others = step->is_shared ? walker->awaited : walker->awaited & WORK_OF_ALL;
    if (by_others && !meet(walker))
        return false;
    unsigned work = step->is_shared ? WORK_OF_ALL : WORK_OF_FIRST;
    walker->running |= work;
    if (step->fences)
        walker->awaited |= work;
    return true;
}

/* `threads` is how many walk these steps. */
static bool walk(Walker *walker, Steps steps, int threads) {
    FOR_EACH (step, steps) {
        if (threads > 1 && !wait_for_turn(walker, step))
            return false;
        if ((step->is_shared || walker->thread == 0) && !run_step(walker, step, step->is_shared ? threads : 1))
            return false;
    }
    return true;
}

size_t walk_table_bytes(const Executable *executable) {
    int entries = executable->most_buffers + executable->most_integers + executable->slot_count;
    return round_up_to_alignment(sizeof(int64_t) * (size_t)entries);
}

static void walk_as(Call *call, int thread, int threads) {
    const Executable *executable = call->executable;
    char *area = call->thread_areas + (size_t)thread * call->thread_area_bytes;
    Walker walker = {
        .call = call,
        .thread = thread,
        .threads = threads,
        .slots = call->slots,
        .buffers = (void **)area,
        .integers = (int64_t *)area + executable->most_buffers,
        .scratch = area + walk_table_bytes(executable),
    };
    if (call->routine->has_loops)
        walker.slots = memcpy(walker.integers + executable->most_integers, call->slots,
                              sizeof(int64_t) * (size_t)executable->slot_count);
    walk(&walker, call->steps, threads);
}

/* OpenMP may give fewer threads than were asked for, as it does inside another parallel region. */
static void walk_in_team(void *data) {
    Call *call = data;
    const OpenMP *openmp = &call->executable->openmp;
    walk_as(call, openmp->thread_number(), openmp->team_size());
}

bool walk_call(Call *call, Steps steps, int threads) {
    call->steps = steps;
    barrier_start(&call->barrier);
    if (threads > 1)
        call->executable->openmp.parallel(walk_in_team, call, (unsigned)threads, 0);
    else
        walk_as(call, 0, 1);
    return !barrier_is_cancelled(&call->barrier);
}

double monotonic_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
