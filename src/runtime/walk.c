/* Walks the host's steps. Every member of a team walks the same list, so they agree on what to wait for without telling
 * one another. */
#include "runtime/executable.h"
#include "runtime/prelude/system.h"
#include "runtime/prelude/team.h"

#include <assert.h>
#include <string.h>

static_assert((int)MOST_STEPS_BETWEEN_WAITS == (int)MOST_OPEN_LAUNCHES,
              "a team has room for what an image leaves open");

typedef struct {
    PhaseRun *run;
    const Image *image;
    Member member;
    int64_t *slots;     /* Its own copy, if there are counters to set. */
    int64_t *arguments; /* Room for those of each open launch. */
} Walker;

/* Stops every member, and returns false. */
static bool stop(Walker *walker, const LoadedCheck *check, const EinloomDeviceError *error) {
    if (team_cancel(walker->member.team)) {
        walker->run->failed_check = check;
        walker->run->error = *error;
    }
    return false;
}

static int64_t loaded_value(const Walker *walker, Formula formula) {
    return formula_evaluate(walker->image, formula, walker->slots, walker->run->addresses).integer;
}

static bool run_check(Walker *walker, int number) {
    const ImageCheck *check = &walker->image->checks.items[number];
    if (loaded_value(walker, check->condition))
        return true;
    int64_t values[check->shown.count + 1], *next = values;
    FOR_ROWS (shown, walker->image->formulas, check->shown)
        *next++ = loaded_value(walker, *shown);
    const LoadedCheck *failed = &walker->run->executable->checks[number];
    if (check->prints) {
        frame_print(walker->run->frame, failed->message, check->shown.count ? values : NULL, check->printed_dtype);
        return true;
    }
    EinloomDeviceError error;
    fill_message(error.message, sizeof error.message, failed->message, values, check->shown.count);
    return stop(walker, failed, &error);
}

static bool start_trip(Walker *walker, const ImageStep *loop, int64_t trip) {
    if (trip && walker->member.number == 0 && run_should_stop(walker->run))
        return stop(walker, NULL, &(EinloomDeviceError){0});
    walker->slots[loop->item] = trip;
    return true;
}

/* `place` says which room its arguments go in. */
static Launch launch_in_room(const Walker *walker, const ImageKernel *kernel, int place) {
    const Executable *executable = walker->run->executable;
    int64_t *room = walker->arguments + (ptrdiff_t)place * executable->most_arguments;
    gather_arguments(walker->run, kernel, walker->slots, room);
    return (Launch){.kernel = (KernelFunction *)executable->kernels.entries[kernel->code],
                    .buffers = (void **)room,
                    .integers = room + kernel->buffers.count};
}

void note_time(const PhaseRun *run, int kernel, double start, double seconds) {
    run->seconds[kernel] += seconds;
    Timeline *timeline = run->timeline;
    if (timeline && timeline->count < timeline->capacity)
        timeline->items[timeline->count++] = (Interval){kernel, start, seconds};
}

/* One thread. It can run a team's block too, in which it has nothing to wait for. */

static void launch_alone(Walker *walker, int kernel) {
    Launch launch = launch_in_room(walker, &walker->image->kernels.items[kernel], MOST_OPEN_LAUNCHES);
    double start = walker->run->seconds ? monotonic_seconds() : 0;
    launch.kernel(launch.buffers, launch.integers, walker->member.scratch, 0, 1);
    if (walker->run->seconds)
        note_time(walker->run, kernel, start, monotonic_seconds() - start);
}

static bool walk_alone(Walker *walker, Rows block);

static bool proceeds(const Walker *walker, const ImageStep *loop) {
    return !loop->proceeds.count || loaded_value(walker, loop->proceeds);
}

static bool loop_alone(Walker *walker, const ImageStep *loop) {
    for (int64_t trip = 0, trips = loaded_value(walker, loop->trips); trip < trips && proceeds(walker, loop); trip++)
        if (!start_trip(walker, loop, trip) || !walk_alone(walker, loop->body))
            return false;
    return true;
}

static bool walk_alone(Walker *walker, Rows block) {
    FOR_ROWS (step, walker->image->steps, block) {
        bool succeeded = true;
        if (step->kind == STEP_LAUNCH && !is_skipped(walker->run, step))
            launch_alone(walker, step->item);
        else if (step->kind == STEP_CHECK)
            succeeded = run_check(walker, step->item);
        else if (step->kind == STEP_LOOP)
            succeeded = loop_alone(walker, step);
        else if (step->kind == STEP_ALONE)
            succeeded = walk_alone(walker, step->body);
        if (!succeeded)
            return false;
    }
    return true;
}

/* A team. */

/* Only the calling thread may ask whether to stop a loop, print, or note times. */
static bool give_to_one(Walker *walker, const ImageStep *step) {
    if (!team_start_alone(&walker->member, !step->needs_caller && !walker->run->seconds))
        return true;
    if (!walk_alone(walker, step->body))
        return false;
    team_finish_alone(&walker->member);
    return true;
}

static void launch_shared(Walker *walker, int number) {
    const ImageKernel *kernel = &walker->image->kernels.items[number];
    Division division = {formula_value(walker->image, kernel->tasks, walker->slots), kernel->blocks, kernel->width,
                         kernel->parts};
    team_launch(&walker->member, launch_in_room(walker, kernel, walker->member.open_count), division);
}

/* A shared kernel is timed from when all members are ready until all of it has finished. */
static bool launch_timed(Walker *walker, int kernel) {
    if (!team_barrier(&walker->member))
        return false;
    double start = monotonic_seconds();
    launch_shared(walker, kernel);
    if (!team_barrier(&walker->member))
        return false;
    if (walker->member.number == 0)
        note_time(walker->run, kernel, start, monotonic_seconds() - start);
    return true;
}

static bool walk_together(Walker *walker, Rows block);

static bool loop_together(Walker *walker, const ImageStep *loop) {
    int64_t trips = loaded_value(walker, loop->trips);
    if (loop->has_barrier && !team_barrier(&walker->member))
        return false;
    for (int64_t trip = 0; trip < trips; trip++) {
        bool is_over = !proceeds(walker, loop);
        if (loop->proceeds.count && !team_barrier(&walker->member))
            return false;
        if (is_over)
            break;
        if (!start_trip(walker, loop, trip) || !walk_together(walker, loop->body))
            return false;
    }
    return true;
}

static bool step_together(Walker *walker, const ImageStep *step) {
    if (step->kind == STEP_WAIT)
        return team_wait(&walker->member);
    if (step->kind == STEP_ALONE)
        return give_to_one(walker, step);
    if (step->kind == STEP_LOOP)
        return loop_together(walker, step);
    if (walker->run->seconds)
        return launch_timed(walker, step->item);
    if (!is_skipped(walker->run, step))
        launch_shared(walker, step->item);
    return true;
}

static bool walk_together(Walker *walker, Rows block) {
    FOR_ROWS (step, walker->image->steps, block)
        if (!step_together(walker, step))
            return false;
    return true;
}

/* Blocks. */

static int argument_entries(const Executable *executable) {
    return (MOST_OPEN_LAUNCHES + 1) * executable->most_arguments;
}

size_t walk_table_bytes(const Executable *executable) {
    return round_up_to_alignment(sizeof(int64_t) * (size_t)(argument_entries(executable) + executable->slot_count));
}

typedef struct {
    Team team;
    PhaseRun *run;
    Rows block;
} Walk;

static void walk_as(Walk *walk, int number, int count) {
    PhaseRun *run = walk->run;
    const Executable *executable = run->executable;
    char *area = run->thread_areas + (size_t)number * run->thread_area_bytes;
    Walker walker; /* Not zeroed: most of it is room for launches. */
    walker.run = run;
    walker.image = run->image;
    walker.slots = run->slots;
    walker.arguments = (int64_t *)area;
    if (routine_of(run)->has_loops)
        walker.slots = memcpy(walker.arguments + argument_entries(executable), run->slots,
                              sizeof(int64_t) * (size_t)executable->slot_count);
    team_join(&walker.member, &walk->team, number, count, area + walk_table_bytes(executable));
    if (count == 1)
        walk_alone(&walker, walk->block);
    else
        walk_together(&walker, walk->block);
    team_leave(&walker.member);
}

/* OpenMP may give fewer threads than were asked for, as it does inside another parallel region. */
static void walk_in_region(void *data) {
    Walk *walk = data;
    const OpenMP *openmp = &walk->run->executable->openmp;
    walk_as(walk, openmp->thread_number(), openmp->team_size());
}

bool walk_block(PhaseRun *run, Rows block, int threads) {
    int size = threads > 1 ? team_size(threads) : 1;
    Seat seats[size];
    Walk walk;
    walk.run = run;
    walk.block = block;
    team_start(&walk.team, seats, size);
    if (size > 1)
        run->executable->openmp.parallel(walk_in_region, &walk, (unsigned)size, 0);
    else
        walk_as(&walk, 0, 1);
    team_end(&walk.team);
    return !walk.team.is_cancelled;
}

double monotonic_seconds(void) {
    return 1e-9 * (double)nanoseconds_on(CLOCK_MONOTONIC);
}
