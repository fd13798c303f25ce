/* Walks a phase's steps. Every member of a team walks the same list and makes the same decisions, so they agree on
 * what to wait for without telling one another. */
#include "ir/evaluate.h"
#include "ir/index.h"
#include "runtime/executable.h"
#include "runtime/prelude/system.h"
#include "runtime/prelude/team.h"
#include "scalar/scalar.h"

#include <string.h>

typedef struct {
    PhaseRun *call;
    Member member;
    int64_t *slots;     /* Its own copy, if there are counters to set. */
    int64_t *arguments; /* Room for those of each open launch. */
    bool is_fenced;     /* The next step waits, whether or not it would otherwise. */
} Walker;

/* Stops every member, and returns false. */
static bool stop(Walker *walker, const Node *check, const EinloomDeviceError *error) {
    if (team_cancel(walker->member.team)) {
        walker->call->failed_check = check;
        walker->call->error = *error;
    }
    return false;
}

static Scalar read_scalar(const Tensor *tensor, void *data) {
    const PhaseRun *call = data;
    int64_t element = 0;
    memcpy(&element, call->addresses[tensor->buffer], (size_t)dtype_bytes(tensor->dtype));
    return scalar_read(&element, 0, tensor->dtype);
}

static bool run_check(Walker *walker, const Node *check) {
    Environment environment = {walker->slots, read_scalar, walker->call};
    if (evaluate(check->value, &environment).integer)
        return true;
    EinloomDeviceError error;
    format_check(error.message, sizeof error.message, check, &environment);
    return stop(walker, check, &error);
}

static int64_t count_trips(const Walker *walker, const Step *loop) {
    return evaluate(loop->node->counter->extent, &(Environment){walker->slots, read_scalar, walker->call}).integer;
}

static bool start_trip(Walker *walker, const Step *loop, int64_t trip) {
    if (trip && walker->member.number == 0 && call_should_stop(walker->call))
        return stop(walker, NULL, &(EinloomDeviceError){0});
    walker->slots[loop->node->counter->slot] = trip;
    return true;
}

/* `place` says which room its arguments go in. */
static Launch launch_of(const Walker *walker, const Step *step, int place) {
    const Executable *executable = walker->call->executable;
    int64_t *room = walker->arguments + place * (executable->most_buffers + executable->most_integers);
    void **buffers = (void **)room;
    int64_t *integers = room + step->buffer_count;
    for (int n = 0; n < step->buffer_count; n++)
        buffers[n] = walker->call->addresses[step->buffers[n]];
    for (int n = 0; n < step->integer_count; n++)
        integers[n] = walker->slots[step->slots[n]];
    return (Launch){.kernel = (KernelFunction *)executable->kernels[SIDE_HOST].entries[step->entry],
                    .buffers = buffers,
                    .integers = integers};
}

void note_time(const PhaseRun *call, int kernel, double start, double seconds) {
    call->seconds[kernel] += seconds;
    Timeline *timeline = call->timeline;
    if (timeline && timeline->count < timeline->capacity)
        timeline->items[timeline->count++] = (Interval){kernel, start, seconds};
}

/* Steps that one member runs. */

static void launch_alone(Walker *walker, const Step *step) {
    Launch launch = launch_of(walker, step, MOST_OPEN_LAUNCHES);
    double start = walker->call->seconds ? monotonic_seconds() : 0;
    launch.kernel(launch.buffers, launch.integers, walker->member.scratch, 0, 1);
    if (walker->call->seconds)
        note_time(walker->call, step->kernel, start, monotonic_seconds() - start);
}

static bool walk_alone(Walker *walker, Steps steps) {
    FOR_EACH (step, steps) {
        if (step->kind == COMMAND_LAUNCH)
            launch_alone(walker, step);
        else if (step->kind == COMMAND_CHECK && !run_check(walker, step->node))
            return false;
        for (int64_t trip = 0, trips = step->kind == COMMAND_LOOP ? count_trips(walker, step) : 0; trip < trips; trip++)
            if (!start_trip(walker, step, trip) || !walk_alone(walker, step->body))
                return false;
    }
    return true;
}

/* Steps that the team walks. */

static bool wait_for_turn(Walker *walker, const Step *step) {
    bool waits = step->waits || walker->is_fenced || walker->member.open_count == MOST_OPEN_LAUNCHES;
    walker->is_fenced = false;
    return !waits || team_wait(&walker->member);
}

/* One member takes the unshared steps from `first` on as one piece of work. Returns how many those are, or 0 if one
 * failed. Only the calling thread may ask whether to stop a loop, or note times. */
static int take_unshared(Walker *walker, Step *first, const Step *end) {
    Steps piece = {first, 0, 0};
    bool is_first_members = walker->call->seconds;
    for (const Step *step = first; step < end && !step->is_shared; step++, piece.count++) {
        if (step > first && step->waits && walker->member.open_count)
            break;
        walker->is_fenced |= step->fences || (step > first && step->waits);
        is_first_members |= step->kind == COMMAND_LOOP;
    }
    if (!team_start_alone(&walker->member, !is_first_members))
        return piece.count;
    if (!walk_alone(walker, piece))
        return 0;
    team_finish_alone(&walker->member);
    return piece.count;
}

static void launch_shared(Walker *walker, const Step *step) {
    const Sharing *sharing = &walker->call->executable->program->kernels.items[step->kernel]->sharing;
    const Expr *tasks = sharing->tasks;
    Division division = {tasks->op == OP_CONSTANT ? tasks->value.integer : index_evaluate(tasks, walker->slots),
                         sharing->blocks, sharing->width, sharing->parts};
    team_launch(&walker->member, launch_of(walker, step, walker->member.open_count), division);
}

/* A shared kernel is timed from when all members are ready until all of it has finished. */
static bool launch_timed(Walker *walker, const Step *step) {
    if (!team_barrier(&walker->member))
        return false;
    double start = monotonic_seconds();
    launch_shared(walker, step);
    if (!team_barrier(&walker->member))
        return false;
    if (walker->member.number == 0)
        note_time(walker->call, step->kernel, start, monotonic_seconds() - start);
    return true;
}

static bool walk_together(Walker *walker, Steps steps);

/* A count that comes from memory may soon be overwritten, so no member starts until all have read it. */
static bool loop_together(Walker *walker, const Step *loop) {
    int64_t trips = count_trips(walker, loop);
    if (loop->fences && !team_barrier(&walker->member))
        return false;
    for (int64_t trip = 0; trip < trips; trip++)
        if (!start_trip(walker, loop, trip) || !walk_together(walker, loop->body))
            return false;
    return true;
}

static bool walk_together(Walker *walker, Steps steps) {
    for (int n = 0, taken; n < steps.count; n += taken) {
        Step *step = &steps.items[n];
        taken = 1;
        if (!wait_for_turn(walker, step))
            return false;
        if (!step->is_shared)
            taken = take_unshared(walker, step, steps.items + steps.count);
        else if (step->kind == COMMAND_LOOP)
            taken = loop_together(walker, step);
        else if (walker->call->seconds)
            taken = launch_timed(walker, step);
        else
            launch_shared(walker, step);
        if (!taken)
            return false;
    }
    return true;
}

/* Calls. */

static int argument_entries(const Executable *executable) {
    return (MOST_OPEN_LAUNCHES + 1) * (executable->most_buffers + executable->most_integers);
}

size_t walk_table_bytes(const Executable *executable) {
    return round_up_to_alignment(sizeof(int64_t) * (size_t)(argument_entries(executable) + executable->slot_count));
}

typedef struct {
    Team team;
    PhaseRun *call;
    Steps steps;
} Walk;

static void walk_as(Walk *walk, int number, int count) {
    PhaseRun *call = walk->call;
    const Executable *executable = call->executable;
    char *area = call->thread_areas + (size_t)number * call->thread_area_bytes;
    Walker walker; /* Not zeroed: most of it is room for launches. */
    walker.call = call;
    walker.slots = call->slots;
    walker.arguments = (int64_t *)area;
    walker.is_fenced = false;
    if (call->routine->has_loops)
        walker.slots = memcpy(walker.arguments + argument_entries(executable), call->slots,
                              sizeof(int64_t) * (size_t)executable->slot_count);
    team_join(&walker.member, &walk->team, number, count, area + walk_table_bytes(executable));
    if (count == 1)
        walk_alone(&walker, walk->steps);
    else
        walk_together(&walker, walk->steps);
    team_leave(&walker.member);
}

/* OpenMP may give fewer threads than were asked for, as it does inside another parallel region. */
static void walk_in_region(void *data) {
    Walk *walk = data;
    const OpenMP *openmp = &walk->call->executable->openmp;
    walk_as(walk, openmp->thread_number(), openmp->team_size());
}

bool walk_call(PhaseRun *call, Steps steps, int threads) {
    int size = threads > 1 ? team_size(threads) : 1;
    Seat seats[size];
    Walk walk;
    walk.call = call;
    walk.steps = steps;
    team_start(&walk.team, seats, size);
    if (size > 1)
        call->executable->openmp.parallel(walk_in_region, &walk, (unsigned)size, 0);
    else
        walk_as(&walk, 0, 1);
    team_end(&walk.team);
    return !walk.team.is_cancelled;
}

double monotonic_seconds(void) {
    return 1e-9 * (double)nanoseconds_on(CLOCK_MONOTONIC);
}
