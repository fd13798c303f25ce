#include "tune/race.h"

#include "codegen/emit.h"
#include "compile/choose_target.h"
#include "compile/executable.h"
#include "cost/work.h"
#include "device/pool.h"
#include "program/command.h"
#include "stage_passes/assign_devices.h"
#include "tune/median.h"
#include "tune/protocol.h"
#include "tune/sample.h"

#include <math.h>
#include <string.h>

enum { MOST_COPIES = 32, COMPILE_SECONDS = 2 };

typedef struct {
    Race *race;
    Context *context; /* Lasts for the race. */
    const Kernel *kernel;
    Graph graph; /* Its inputs are the kernel's parameters. */
    __typeof__((Program){0}.buffers) buffers;
    int64_t *slots;

    Sample *samples;  /* For each parameter. */
    Sample *before;   /* For each parameter that is written: its elements before a launch, */
    Sample *expected; /* and what the first runner leaves. */
    void **addresses; /* A row of the parameters' for each copy of the data. */
    int copies, launches;

    Executable **executables; /* For each runner, or NULL once it is dropped. */
    int current;

    Device *device;        /* NULL unless the kernel works in a device's own memory. */
    DeviceBlock **mirrors; /* Each parameter's copy in that memory. */
} Track;

Program *program_of_one(const Program *program, const Kernel *kernel) {
    Arena *arena = program->graph->builder->arena;
    Program *part = arena_copy(arena, program, sizeof *program);
    part->kernels = (__typeof__(part->kernels)){0};
    PUSH(arena, &part->kernels, (Kernel *)arena_copy(arena, kernel, sizeof *kernel));
    return part;
}

/* Data. */

static int buffer_of(const Track *track, int parameter) {
    const Tensor *tensor = track->kernel->parameters.items[parameter];
    return track->device ? tensor->device_buffer : tensor->buffer;
}

/* Copies the samples to their mirrors or back, if there are any. */
static void transfer_samples(Track *track, EinloomCopyDirection direction, bool only_written) {
    bool sends = direction == EINLOOM_COPY_TO_DEVICE;
    for (int n = 0; track->device && n < track->kernel->parameters.count; n++) {
        const Sample *sample = &track->samples[n];
        EinloomDeviceError error;
        if (only_written && !track->before[n].start)
            continue;
        if (!track->mirrors[n])
            track->mirrors[n] =
                device_block_take(track->device, sample->bytes + (size_t)4 * BUFFER_ALIGNMENT, NULL, &error);
        char *mirror = track->mirrors[n] ? track->mirrors[n]->address : NULL;
        if (!mirror || !device_copy(track->device, sends ? mirror : sample->start, sends ? sample->start : mirror,
                                    sample->bytes, direction, &error))
            fail(track->context, NOWHERE, "%s", error_message(&error));
        track->addresses[n] = mirror + sample->origin;
    }
}

static void lay_out_track(Track *track) {
    Arena *arena = &track->context->arena;
    const Program *program = track->race->program;
    Tensors parameters = track->kernel->parameters;
    Tensors written =
        command_effects(arena, &(Command){.kind = COMMAND_LAUNCH, .kernel = (Kernel *)track->kernel}).writes;
    track->slots = arena_copy(arena, track->race->slots, sizeof(int64_t) * (size_t)program->graph->builder->slot_count);
    FOR_EACH (integer, track->kernel->integers)
        if ((*integer)->extent && !(*integer)->extent->has_load && !(*integer)->extent->variables.count)
            track->slots[(*integer)->slot] = (*integer)->extent->max / 2;
    track->graph = (Graph){.builder = program->graph->builder, .name = program->graph->name};
    FOR_EACH (buffer, program->buffers)
        PUSH(arena, &track->buffers, *buffer);
    track->samples = NEW_ARRAY(arena, Sample, parameters.count);
    track->before = NEW_ARRAY(arena, Sample, parameters.count);
    track->expected = NEW_ARRAY(arena, Sample, parameters.count);
    for (int n = 0; n < parameters.count; n++) {
        Tensor *tensor = parameters.items[n];
        PUSH(arena, &track->graph.inputs, (Input){tensor, PHASE_FORWARD});
        track->buffers.items[buffer_of(track, n)] =
            (Buffer){.area = AREA_INPUT, .side = memory_side(program, track->kernel), .index = n};
        track->samples[n] = sample_new(arena, tensor, track->slots);
        if (tensors_find(written, tensor) < 0)
            continue;
        track->before[n] = sample_copy(arena, &track->samples[n]);
        track->expected[n] = sample_copy(arena, &track->samples[n]);
    }
}

static bool is_lasting(const Track *track, int parameter) {
    Area area = track->race->program->buffers.items[buffer_of(track, parameter)].area;
    return !track->before[parameter].start && (area == AREA_INPUT || area == AREA_PREPARED || area == AREA_SAVED);
}

/* Weights would have left the caches in the real program. Launches take turns on copies of them, so they do here too.
 */
static void copy_lasting_data(Track *track) {
    enum { COLD_BYTES = 48 << 20 };
    int count = track->kernel->parameters.count;
    double lasting = 1;
    for (int n = 0; n < count; n++)
        lasting += is_lasting(track, n) ? (double)track->samples[n].bytes : 0;
    track->copies = track->race->is_cold && !track->device ? (int)fmin(MOST_COPIES, ceil(COLD_BYTES / lasting)) : 1;
    for (int copy = 1; copy < track->copies; copy++)
        for (int n = 0; n < count; n++) {
            Sample sample =
                is_lasting(track, n) ? sample_copy(&track->context->arena, &track->samples[n]) : track->samples[n];
            track->addresses[copy * count + n] = sample_address(&sample);
        }
}

static void fill_data(Track *track, bool is_positive) {
    for (int n = 0; n < track->kernel->parameters.count; n++) {
        const Tensor *tensor = track->kernel->parameters.items[n];
        if (tensor->data)
            memcpy(track->samples[n].start, tensor->data, track->samples[n].bytes);
        else
            sample_fill(track->before[n].start ? &track->before[n] : &track->samples[n], (unsigned)n, is_positive);
        track->addresses[n] = sample_address(&track->samples[n]);
    }
    transfer_samples(track, EINLOOM_COPY_TO_DEVICE, false);
}

static void restore_written(Track *track) {
    for (int n = 0; n < track->kernel->parameters.count; n++)
        if (track->before[n].start)
            memcpy(track->samples[n].start, track->before[n].start, track->before[n].bytes);
    transfer_samples(track, EINLOOM_COPY_TO_DEVICE, true);
}

/* Code. */

static Program *program_for(Track *track, int first, int count) {
    Arena *arena = &track->context->arena;
    Program *program = arena_copy(arena, track->race->program, sizeof *program);
    program->graph = &track->graph;
    program->buffers = track->buffers;
    program->kernels = (__typeof__(program->kernels)){0};
    program->prepared_bytes = program->saved_bytes = NULL;
    program->device_bytes = (AreaSizes){0};
    program->scalars.count = 0;
    program->backward_reads_input = program->backward_reads_output = NULL;
    memset(program->phases, 0, sizeof program->phases);
    memset(program->workspace_bytes, 0, sizeof program->workspace_bytes);
    for (int n = first; n < first + count; n++) {
        Kernel *kernel = arena_copy(arena, track->race->runners.items[n].kernel, sizeof *kernel);
        PUSH(arena, &program->kernels, kernel);
        PUSH(arena, &program->phases[PHASE_FORWARD],
             (Command){.kind = COMMAND_LAUNCH, .waits = true, .kernel = kernel});
    }
    return program;
}

/* This only fills the kernel cache, with a few runs of the compiler instead of one for each. */
static void build_all(Context *context, void *data) {
    Track *track = data;
    executable_free(executable_build(context, program_for(track, 0, track->race->runners.count), track->race->target));
}

static void build_current(Context *context, void *data) {
    Track *track = data;
    track->executables[track->current] =
        executable_build(context, program_for(track, track->current, 1), track->race->target);
}

static void build_runners(Track *track) {
    Context *context = track->context;
    int count = track->race->runners.count;
    track->executables = NEW_ARRAY(&context->arena, Executable *, count);
    warn_supervisor(context, NULL, COMPILE_SECONDS * count);
    attempt(context, build_all, track);
    for (track->current = 0; track->current < count; track->current++) {
        context->errors.count = 0;
        warn_supervisor(context, track->race->runners.items[track->current].record, COMPILE_SECONDS);
        if (!attempt(context, build_current, track) && track->current == 0)
            fail_again(context);
    }
    context->errors.count = 0;
}

static void drop(Track *track, int runner) {
    if (track->executables[runner])
        executable_free(track->executables[runner]);
    track->executables[runner] = NULL;
}

/* Running. */

/* Returns the mean time, or 0 after a failure. */
static double launch(Track *track, int runner, int times) {
    double seconds = 0;
    for (int n = 0; n < times; n++) {
        int copy = track->launches++ % track->copies;
        Frame frame = {.inputs = &track->addresses[(ptrdiff_t)copy * track->kernel->parameters.count],
                       .slots = track->slots};
        if (!executable_run(track->executables[runner], PHASE_FORWARD, &frame, &seconds, track->context))
            return 0;
    }
    return fmax(seconds / times, 1e-12);
}

/* Negative elements find more faults, but are left out if the kernel makes NaNs of them, as sqrt does. */
static void find_expected(Track *track) {
    bool is_finite = false;
    for (int is_positive = 0; is_positive < 2 && !is_finite; is_positive++) {
        fill_data(track, is_positive);
        restore_written(track);
        if (!launch(track, 0, 1))
            fail_again(track->context);
        transfer_samples(track, EINLOOM_COPY_TO_HOST, true);
        is_finite = true;
        for (int n = 0; n < track->kernel->parameters.count; n++)
            if (track->before[n].start) {
                memcpy(track->expected[n].start, track->samples[n].start, track->samples[n].bytes);
                is_finite &= sample_is_finite(&track->expected[n]);
            }
    }
}

static bool is_right(Track *track, int runner) {
    restore_written(track);
    bool agrees = launch(track, runner, 1) > 0;
    transfer_samples(track, EINLOOM_COPY_TO_HOST, true);
    for (int n = 0; n < track->kernel->parameters.count && agrees; n++)
        agrees = !track->before[n].start || samples_agree(&track->expected[n], &track->samples[n]);
    return agrees;
}

enum { FEWEST_ROUNDS = 4, MOST_ROUNDS = 15 };

typedef double Laps[MOST_ROUNDS]; /* A runner's time in each round, or 0. */

/* A shared machine changes its pace from moment to moment, and for all runners alike. So each round has a pace, by
 * which its times are divided, and a runner gets the median of what is left. Paces and times are estimated in turn. */
static void rate_runners(Race *race, Laps *laps, int rounds) {
    enum { REFINEMENTS = 3 };
    double paces[MOST_ROUNDS], values[MOST_ROUNDS + race->runners.count];
    for (int refinement = 0; refinement < REFINEMENTS; refinement++) {
        for (int round = 0; round < rounds; round++) {
            int count = 0;
            for (int n = 0; n < race->runners.count && refinement; n++)
                if (laps[n][round])
                    values[count++] = laps[n][round] / race->runners.items[n].seconds;
            paces[round] = count ? median_of(values, count) : 1;
        }
        for (int n = 0; n < race->runners.count; n++) {
            int count = 0;
            for (int round = 0; round < rounds; round++)
                if (laps[n][round])
                    values[count++] = laps[n][round] / paces[round];
            race->runners.items[n].seconds = count ? median_of(values, count) : 0;
        }
    }
}

/* Whether a runner that is so many times as slow as the best may leave after that many rounds. */
static bool is_out_of_reach(double slowdown, int rounds) {
    return slowdown > (rounds >= 2 * FEWEST_ROUNDS ? 1.05
                       : rounds >= FEWEST_ROUNDS   ? 1.12
                       : rounds >= 2               ? 1.3
                                                   : INFINITY);
}

/* The runners take turns. The slow ones leave early, so that most of the time goes to those that might win. */
static void time_runners(Track *track, double wall_seconds) {
    enum { MOST_LAUNCHES = 200 };
    static const double turn_seconds = 1.5e-4, race_seconds = 0.05;
    Race *race = track->race;
    int times = (int)fmin(MOST_LAUNCHES, ceil(turn_seconds / wall_seconds));
    int rounds = (int)fmax(FEWEST_ROUNDS, fmin(MOST_ROUNDS, race_seconds / wall_seconds));
    Laps *laps = NEW_ARRAY(&track->context->arena, Laps, race->runners.count);
    warn_supervisor(track->context, NULL, race->runners.count * rounds * times * wall_seconds);
    for (int round = 0; round < rounds; round++) {
        double best = INFINITY;
        FOR_EACH (runner, race->runners)
            best = runner->seconds ? fmin(best, runner->seconds) : best;
        for (int n = 0; n < race->runners.count; n++) {
            bool has_left = n > 1 && is_out_of_reach(race->runners.items[n].seconds / best, round);
            if (!track->executables[n] || has_left)
                continue;
            restore_written(track);
            launch(track, n, times > 1); /* To warm the caches. */
            laps[n][round] = launch(track, n, times);
        }
        rate_runners(race, laps, round + 1);
    }
}

static void run_on_track(Context *context, void *data) {
    Track *track = data;
    Race *race = track->race;
    track->addresses = NEW_ARRAY(&context->arena, void *, MOST_COPIES * track->kernel->parameters.count);
    track->mirrors = NEW_ARRAY(&context->arena, DeviceBlock *, track->kernel->parameters.count);
    if (memory_side(race->program, track->kernel) == SIDE_DEVICE)
        track->device = device_for_target(context, race->target);
    lay_out_track(track);
    build_runners(track);
    warn_supervisor(context, NULL, race->expected);
    find_expected(track);
    double start = monotonic_seconds();
    launch(track, 0, 1);
    double wall_seconds = monotonic_seconds() - start;
    for (int n = 1; n < race->runners.count; n++) {
        warn_supervisor(context, race->runners.items[n].record, wall_seconds);
        if (track->executables[n] && !is_right(track, n))
            drop(track, n);
    }
    copy_lasting_data(track);
    ask_for_quiet(context);
    start = monotonic_seconds();
    launch(track, 0, 1);
    time_runners(track, fmin(wall_seconds, monotonic_seconds() - start));
    tell_supervisor(context, (Message){.kind = MESSAGE_RESUME});
    for (int n = 0; n < race->runners.count; n++)
        drop(track, n);
    for (int n = 0; track->device && n < track->kernel->parameters.count; n++)
        device_block_give(track->device, track->mirrors[n]);
}

void run_race(Race *race) {
    FOR_EACH (runner, race->runners) {
        Program *part = program_of_one(race->program, runner->kernel);
        emit_kernels(part, side_target(race->target, runner->kernel->on_device));
        runner->kernel = part->kernels.items[0];
    }
    Context context = {0};
    Track track = {.race = race, .context = &context, .kernel = race->runners.items[0].kernel, .copies = 1};
    attempt_within(race->program->graph->builder->context, &context, run_on_track, &track);
    arena_free(&context.arena);
}
