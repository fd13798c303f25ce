/* One round of the search for a kernel's schedule: a batch is proposed, compiled and raced, and its fastest must then
 * beat the best so far a second time. */
#include "tune/tuner.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "lower/schedule_kernels.h"
#include "program/command.h"
#include "stage_passes/assign_devices.h"
#include "tune/race.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

enum { BATCH = 16 };

typedef struct {
    Proposer proposer;
    Tuner *tuner;
    Spot *spot;
    Program *program; /* With a builder that lasts for this round. */
    const Kernel *kernel;
    const Candidate *usual;
    Map priced_tiles;
} Round;

static Candidate *expand(Proposer *proposer, Settings settings, unsigned short *rng) {
    Round *round = (Round *)proposer;
    Arena *arena = proposer->arena;
    Knobs *knobs = NEW(arena, Knobs);
    *knobs = (Knobs){.arena = arena, .site = *proposer->site, .settings = settings, .rng = rng};
    knobs->priced_tiles = &round->priced_tiles;
    Kernel *kernel = arena_copy(arena, round->kernel, sizeof *kernel);
    const Target *target = side_target(round->tuner->subject->target, kernel->on_device);
    bool is_legal = try_to_schedule(round->program, target, kernel, knobs);
    Candidate *candidate = NEW(arena, Candidate);
    *candidate = (Candidate){round->spot->owned, knobs, is_legal ? kernel : NULL};
    candidate->record.settings = knobs_turned(arena, knobs);
    candidate->record.digest = is_legal ? XXH3_64bits(kernel->schedule, strlen(kernel->schedule)) : 0;
    candidate->record.estimate = round->usual && knobs->cycles > 0 ? round->usual->knobs->cycles / knobs->cycles : 1;
    return candidate;
}

static bool complete(Proposer *proposer, Candidate *candidate) {
    const Round *round = (Round *)proposer;
    if (candidate->made && !try_to_lower(round->program, candidate->made))
        candidate->made = NULL;
    return candidate->made;
}

static bool outgrows_caches(const Round *round) {
    const Version *version = round->tuner->incumbent;
    const Target *target = round->tuner->subject->target;
    double bytes = 0;
    for (int n = 0; n < version->program->kernels.count; n++)
        bytes += version->works[n].phase == PHASE_PREPARE ? 0 : version->works[n].bytes;
    return version->program->kernels.count > 1 && !version->works[round->kernel->number].loop_depth &&
           bytes > 4.0 * (double)target->memories.items[1].bytes * target->threads;
}

/* The default runs first, for its results and as the measure of a speedup. Then come `rival`, if it differs, and the
 * candidates. Returns the rival's time. */
static double race(const Round *round, const Candidate *rival, Candidates candidates) {
    const Version *version = round->tuner->incumbent;
    int number = round->kernel->number;
    Race race = {round->program,         round->tuner->subject->target,
                 version->frame.slots,   version->seconds[number] / fmax(1, version->works[number].launches),
                 outgrows_caches(round), {0}};
    PUSH(round->proposer.arena, &race.runners, (Runner){round->usual->made, NULL, 0});
    if (rival->record.digest != round->usual->record.digest)
        PUSH(round->proposer.arena, &race.runners, (Runner){rival->made, NULL, 0});
    int first = race.runners.count;
    FOR_EACH (candidate, candidates)
        PUSH(round->proposer.arena, &race.runners, (Runner){(*candidate)->made, &(*candidate)->record, 0});
    run_race(&race);
    for (int n = 0; n < candidates.count; n++) {
        Record *record = &candidates.items[n]->record;
        record->seconds = race.runners.items[first + n].seconds;
        record->speedup = record->seconds ? race.runners.items[0].seconds / record->seconds : 0;
    }
    return race.runners.items[first - 1].seconds;
}

static bool beats(double seconds, double rival_seconds) {
    static const double least_gain = 1.015;
    return seconds > 0 && (!rival_seconds || seconds * least_gain < rival_seconds);
}

static void run_round(Context *context, void *data) {
    Round *round = data;
    Tuner *tuner = round->tuner;
    Spot *spot = round->spot;
    const TuningOptions *options = &tuner->order.options;
    Arena *arena = &context->arena;
    Settings cursor = spot->cursor;
    round->priced_tiles.arena = arena;
    round->program = program_within(context, tuner->incumbent->program);
    round->kernel = round->program->kernels.items[spot->kernel];
    FOR_EACH (stage, round->kernel->stages)
        map_add(&round->priced_tiles, *stage);
    round->proposer = (Proposer){arena,
                                 expand,
                                 complete,
                                 options->strategy,
                                 &spot->owned.site,
                                 .cursor = &cursor,
                                 .trials = earlier_trials(tuner, context, spot),
                                 .rng = {(unsigned short)options->seed, (unsigned short)tuner->order.score.trials, 7}};
    warn_supervisor(context, NULL, 1);
    round->usual = expand(&round->proposer, (Settings){0}, NULL);
    Candidate *rival = expand(&round->proposer, spot->best.settings, NULL);
    complete(&round->proposer, rival);
    bool is_first = options->from_random && !spot->trials;
    round->proposer.incumbent = is_first ? NULL : rival;
    Candidates batch = propose(&round->proposer, (int)fmin(BATCH, options->trials - tuner->order.score.trials));
    spot->cursor =
        records_copy(&tuner->context->arena, (Records){&(Record){.site = spot->owned.site, .settings = cursor}, 1, 1})
            .items[0]
            .settings;
    if ((spot->is_exhausted = !batch.count || !rival->made))
        return;

    double rival_seconds = race(round, rival, batch);
    Records trials = {0};
    Candidate *fastest = batch.items[0];
    FOR_EACH (candidate, batch) {
        PUSH(arena, &trials, (*candidate)->record);
        fastest = (*candidate)->record.speedup > fastest->record.speedup ? *candidate : fastest;
    }
    keep_trials(tuner, context, spot, trials);
    if (!is_first && !beats(fastest->record.seconds, rival_seconds))
        return;
    rival_seconds = race(round, rival, (Candidates){&fastest, 1, 1});
    if (!beats(fastest->record.seconds, is_first ? 0 : rival_seconds))
        return;
    spot->best = records_copy(&tuner->context->arena, (Records){&fastest->record, 1, 1}).items[0];
    spot->is_pending = true;
}

void race_schedules(Tuner *tuner, Spot *spot) {
    Context context = {0};
    attempt_within(tuner->context, &context, run_round, &(Round){.tuner = tuner, .spot = spot});
    arena_free(&context.arena);
}
