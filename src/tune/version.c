#include "tune/version.h"

#include "tune/median.h"
#include "tune/protocol.h"

#include <math.h>
#include <string.h>

typedef struct {
    Version *version;
    Records records;
} Making;

/* Checks are about the caller's data. Kernels do not rely on them. */
static void remove_checks(Commands *commands) {
    int kept = 0;
    FOR_EACH (command, *commands) {
        remove_checks(&command->body);
        if (command->kind != COMMAND_CHECK)
            commands->items[kept++] = *command;
        else if (command + 1 < commands->items + commands->count)
            command[1].waits = true;
    }
    commands->count = kept;
}

static void plan(Context *context, void *data) {
    const Making *making = data;
    Version *version = making->version;
    const Subject *subject = version->subject;
    version->advice = advice_new(&context->arena, records_copy(&context->arena, making->records));
    version->advice->is_curious = true;
    Program *program = version->program = subject->plan(subject, context, version->advice);
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        remove_checks(&program->phases[phase]);
    version->frame.slots =
        NEW_ARRAY(&context->arena, int64_t, subject->slots.count + program->graph->builder->slot_count);
    for (int n = 0; n < subject->slots.count; n++)
        version->frame.slots[n] = subject->slots.items[n];
    version->works = program_work(&context->arena, program, subject->target, version->frame.slots);
}

Version *version_plan(Context *lasting, Subject *subject, Records records) {
    Version *version = NEW(&lasting->arena, Version);
    version->subject = subject;
    attempt_within(lasting, &version->context, plan, &(Making){.version = version, .records = records});
    return version;
}

void version_free(Version *version) {
    if (!version)
        return;
    if (version->executable && version->context.arena.blocks) /* After a failure, the arena has gone already. */
        executable_free(version->executable);
    arena_free(&version->context.arena);
}

static void run_phase(Context *context, Version *version, Phase phase, double *seconds) {
    if (!executable_run(version->executable, phase, &version->frame, seconds, context))
        fail_again(context);
}

/* An input that the call writes is one of its outputs, and starts afresh each time. */
static void run_call(Context *context, Version *version, double *seconds) {
    const Graph *graph = version->program->graph;
    for (int n = 0; n < graph->outputs.count; n++) {
        int input = graph->outputs.items[n].input;
        if (input >= 0)
            memcpy(version->outputs[n].start, version->subject->inputs[input].start, version->outputs[n].bytes);
    }
    run_phase(context, version, PHASE_FORWARD, seconds);
    run_phase(context, version, PHASE_BACKWARD, seconds);
    executable_recycle(version->executable, version->frame.saved);
    version->frame.saved = NULL;
}

static void start(Context *context, void *data) {
    const Making *making = data;
    Version *version = making->version;
    Arena *arena = &context->arena;
    const Graph *graph = version->program->graph;
    Frame *frame = &version->frame;
    frame->inputs = NEW_ARRAY(arena, void *, graph->inputs.count);
    frame->outputs = NEW_ARRAY(arena, void *, graph->outputs.count);
    version->outputs = NEW_ARRAY(arena, Sample, graph->outputs.count);
    version->seconds = NEW_ARRAY(arena, double, version->program->kernels.count);
    for (int n = 0; n < graph->inputs.count; n++)
        frame->inputs[n] = sample_address(&version->subject->inputs[n]);
    for (int n = 0; n < graph->outputs.count; n++) {
        const Output *output = &graph->outputs.items[n];
        Tensor dense = {.dtype = output->tensor->dtype, .shape = output->tensor->shape};
        version->outputs[n] = output->input >= 0 ? sample_copy(arena, &version->subject->inputs[output->input])
                                                 : sample_new(arena, &dense, frame->slots);
        *(output->input >= 0 ? &frame->inputs[output->input] : &frame->outputs[n]) =
            sample_address(&version->outputs[n]);
    }
    version->executable = executable_build(context, version->program, version->subject->target);
    run_phase(context, version, PHASE_PREPARE, NULL);
    run_call(context, version, NULL);
    double begun = monotonic_seconds();
    run_call(context, version, version->seconds);
    version->call_seconds = monotonic_seconds() - begun;
}

void version_start(Context *lasting, Version *version) {
    Subject *subject = version->subject;
    const Graph *graph = version->program->graph;
    if (!subject->inputs) {
        subject->inputs = NEW_ARRAY(&lasting->arena, Sample, graph->inputs.count);
        for (int n = 0; n < graph->inputs.count; n++) {
            subject->inputs[n] = sample_new(&lasting->arena, graph->inputs.items[n].tensor, version->frame.slots);
            sample_fill(&subject->inputs[n], (unsigned)n, false);
        }
    }
    attempt_within(lasting, &version->context, start, &(Making){.version = version});
}

double version_seconds(const Version *version) {
    double total = 0;
    for (int n = 0; n < version->program->kernels.count; n++)
        total += version->seconds[n];
    return total;
}

bool versions_agree(Version *expected, Version *actual) {
    for (int n = 0; n < expected->program->graph->outputs.count; n++)
        if (!samples_agree(&expected->outputs[n], &actual->outputs[n]))
            return false;
    return true;
}

/* Timing. */

static void take_turn(Context *context, Version *version, double *seconds) {
    static const double fits_caches_seconds = 5e-3;
    int calls = (int)fmin(500, ceil(LEAST_TURN_SECONDS / version->call_seconds));
    warn_supervisor(context, NULL, calls * version->call_seconds);
    if (version->call_seconds < fits_caches_seconds) /* A brief call is cached in real use, so warm up first. */
        run_call(context, version, NULL);
    double begun = monotonic_seconds();
    for (int n = 0; n < calls; n++)
        run_call(context, version, seconds);
    version->call_seconds = fmin(version->call_seconds, (monotonic_seconds() - begun) / calls);
    for (int n = 0; n < version->program->kernels.count; n++)
        seconds[n] /= calls;
}

typedef struct {
    Version *const *versions;
    int count, rounds;
    double **seconds;
} Turns;

static void take_turns(Context *context, void *data) {
    const Turns *turns = data;
    Version *const *versions = turns->versions;
    int count = turns->count, rounds = turns->rounds;
    double **seconds = turns->seconds;
    for (int side = 0; side < count; side++)
        seconds[side] = NEW_ARRAY(&context->arena, double, rounds *versions[side]->program->kernels.count);
    ask_for_quiet(context);
    for (int turn = 0; turn < rounds * count; turn++) {
        int round = turn / count, side = (turn + round) % count;
        Version *version = versions[side];
        take_turn(context, version, &seconds[side][(ptrdiff_t)round * version->program->kernels.count]);
    }
    tell_supervisor(context, (Message){.kind = MESSAGE_RESUME});
    for (int side = 0; side < count; side++)
        for (int n = 0, kernels = versions[side]->program->kernels.count; n < kernels; n++) {
            double times[MOST_PAIRS];
            for (int round = 0; round < rounds; round++)
                times[round] = seconds[side][round * kernels + n];
            versions[side]->seconds[n] = median_of(times, rounds);
        }
}

void version_profile(Context *lasting, Version *version) {
    attempt_within(lasting, &version->context, take_turns, &(Turns){&version, 1, 3, (double *[1]){0}});
}

PairedRun run_pair(Context *lasting, Version *incumbent, Version *challenger, double effort) {
    enum { FEWEST_PAIRS = 9 };
    static const double ample_seconds = 0.5;
    double pairs = fmax(FEWEST_PAIRS, fmin(MOST_PAIRS, ample_seconds / incumbent->call_seconds));
    PairedRun paired_run = {.versions = {incumbent, challenger}, .pairs = (int)fmin(MOST_PAIRS, ceil(effort * pairs))};
    attempt_within(lasting, &challenger->context, take_turns,
                   &(Turns){paired_run.versions, 2, paired_run.pairs, paired_run.seconds});
    return paired_run;
}

static double time_in_pair(const PairedRun *paired_run, int side, int pair, const bool *counted) {
    int kernels = paired_run->versions[side]->program->kernels.count;
    double total = 1e-12;
    for (int n = 0; n < kernels; n++)
        total += !counted || counted[n] ? paired_run->seconds[side][pair * kernels + n] : 0;
    return total;
}

/* A sign test: a challenger that is no faster would win that many pairs about once in twenty paired runs. */
Outcome paired_run_outcome(const PairedRun *paired_run, bool *const counted[2]) {
    static const double least_gain = 1.01;
    double gains[MOST_PAIRS], seconds[MOST_PAIRS],
        beyond_chance = paired_run->pairs / 2.0 + 0.8 * sqrt(paired_run->pairs);
    int wins = 0, whole_losses = 0;
    for (int pair = 0; pair < paired_run->pairs; pair++) {
        seconds[pair] = time_in_pair(paired_run, 1, pair, counted[1]);
        gains[pair] = time_in_pair(paired_run, 0, pair, counted[0]) / seconds[pair];
        wins += gains[pair] > 1;
        whole_losses += time_in_pair(paired_run, 1, pair, NULL) > time_in_pair(paired_run, 0, pair, NULL);
    }
    double gain = median_of(gains, paired_run->pairs);
    return (Outcome){gain, median_of(seconds, paired_run->pairs),
                     gain > least_gain && wins >= beyond_chance && whole_losses < beyond_chance};
}
