/* Decides on winners. A version of the whole call that has the new settings takes turns with the incumbent. */
#include "tune/tuner.h"

#include "compile/records/database.h"
#include "cost/knobs.h"

#include <math.h>
#include <string.h>
#include <time.h>

static void start_watched(Tuner *tuner, Version *version, const Record *suspect) {
    static const double seconds_to_compile = 0.2;
    warn_supervisor(tuner->context, suspect, 2 + seconds_to_compile * version->program->kernels.count);
    version_start(tuner->context, version);
}

static Version *plan_watched(Tuner *tuner, Records records, const Record *suspect) {
    enum { SECONDS_TO_PLAN = 10 };
    warn_supervisor(tuner->context, suspect, SECONDS_TO_PLAN);
    return version_plan(tuner->context, tuner->subject, records);
}

Version *start_version(Tuner *tuner, Records records) {
    double start = monotonic_seconds();
    Version *version = plan_watched(tuner, records, NULL);
    double planning = monotonic_seconds() - start;
    start_watched(tuner, version, NULL);
    double all_pairs = 2 * MOST_PAIRS * (LEAST_TURN_SECONDS + 2 * version->call_seconds);
    tuner->paired_run_seconds = 2 * planning + fmax(fmin(0.5, all_pairs), 24 * version->call_seconds);
    return version;
}

static void store_winners(Tuner *tuner, Records records) {
    FOR_EACH (record, records)
        record->date = time(NULL);
    database_write(tuner->context, tuner->database, TABLE_WINNERS, records, WRITE_ALWAYS);
    records = records_copy(&tuner->context->arena, records);
    FOR_EACH (record, records)
        tuner->winners = records_with(&tuner->context->arena, tuner->winners, *record);
}

static void count_win(Tuner *tuner, Outcome outcome) {
    double saved = outcome.seconds * (outcome.gain - 1), whole = version_seconds(tuner->incumbent);
    tuner->order.score.winners++;
    tuner->order.score.saved += (1 - tuner->order.score.saved) * fmin(0.99, saved / whole);
}

/* Whether a longer paired run might show that the challenger is faster. */
static bool is_promising(Outcome outcome) {
    return !outcome.is_faster && outcome.gain > 1.025;
}

/* Schedules. */

static bool is_changed(const PairedRun *paired_run, const Spot *spot) {
    return spot->knobs && spot->kernel >= 0 &&
           paired_run->versions[0]->program->kernels.items[spot->kernel]->hash !=
               paired_run->versions[1]->program->kernels.items[spot->kernel]->hash;
}

static Outcome outcome_at(Arena *arena, const PairedRun *paired_run, const Spot *spot, double *launches) {
    const Version *before = paired_run->versions[0];
    bool *counted = NEW_ARRAY(arena, bool, before->program->kernels.count);
    *launches = 0;
    FOR_EACH (kernel, before->program->kernels)
        if ((*kernel)->knobs && same_site(&(*kernel)->knobs->site, &spot->owned.site)) {
            counted[(*kernel)->number] = true;
            *launches += before->works[(*kernel)->number].launches;
        }
    return paired_run_outcome(paired_run, (bool *const[]){counted, counted});
}

static bool leaves_doubt(Tuner *tuner, const PairedRun *paired_run) {
    FOR_EACH (spot, tuner->spots)
        if (is_changed(paired_run, *spot) &&
            is_promising(outcome_at(&tuner->context->arena, paired_run, *spot, &(double){0})))
            return true;
    return false;
}

/* Returns the spot's record after the paired run. A record without a time is a pin: it keeps the site from
 * borrowing settings that were never tried there. */
static Record judge_schedule(Tuner *tuner, const PairedRun *paired_run, const Spot *spot, bool *has_lost) {
    Record record = spot->owned;
    if (!is_changed(paired_run, spot))
        return record;
    double launches;
    Outcome outcome = outcome_at(&tuner->context->arena, paired_run, spot, &launches);
    *has_lost |= !outcome.is_faster;
    if (!outcome.is_faster)
        return record;
    count_win(tuner, outcome);
    record.settings =
        knobs_turned(&tuner->context->arena, paired_run->versions[1]->program->kernels.items[spot->kernel]->knobs);
    record.seconds = outcome.seconds / fmax(1, launches);
    record.speedup *= outcome.gain;
    return record;
}

/* Whether the site, or a stage of it, has that structure. */
static bool has_structure(const KnobSite *site, uint64_t structure) {
    FOR_EACH (part, site->parts)
        if (part->structure == structure)
            return true;
    return site->structure == structure;
}

static bool are_related(const KnobSite *first, const KnobSite *second) {
    FOR_EACH (part, first->parts)
        if (has_structure(second, part->structure))
            return true;
    return has_structure(second, first->structure);
}

/* Only a site of this call may lose its pin, since only there is what it borrows measured. */
static bool may_borrow_anew(const Tuner *tuner, const KnobSite *site) {
    FOR_EACH (own, tuner->spots) {
        if (!same_site(&(*own)->owned.site, site))
            continue;
        FOR_EACH (spot, tuner->spots)
            if ((*spot)->is_pending && are_related(&(*spot)->best.site, &(*own)->owned.site))
                return true;
    }
    return false;
}

/* Adds a kernel's record, and those of its stages if it was measured. */
static Records with_stages(Arena *arena, Records records, Record record) {
    Records parts = record.seconds > 0 ? records_of_stages(arena, &record) : (Records){0};
    FOR_EACH (part, parts)
        records = records_with(arena, records, *part);
    return records_with(arena, records, record);
}

void compare_schedules(Tuner *tuner) {
    Arena *arena = &tuner->context->arena;
    Records records = {0}, outcomes = {0};
    FOR_EACH (record, tuner->winners)
        if (record->seconds > 0 || !may_borrow_anew(tuner, &record->site))
            PUSH(arena, &records, *record);
    FOR_EACH (spot, tuner->spots) {
        records = (*spot)->is_pending ? with_stages(arena, records, (*spot)->best) : records;
        (*spot)->is_pending = false;
    }
    Version *challenger = start_version(tuner, records);
    PairedRun paired_run = run_pair(tuner->context, tuner->incumbent, challenger, 1);
    enum { LONGER = 3 };
    if (paired_run.pairs < MOST_PAIRS / LONGER && leaves_doubt(tuner, &paired_run))
        paired_run = run_pair(tuner->context, tuner->incumbent, challenger, LONGER);
    bool has_lost = false;
    FOR_EACH (spot, tuner->spots)
        if ((*spot)->knobs && (*spot)->kernel >= 0)
            outcomes = with_stages(arena, outcomes, judge_schedule(tuner, &paired_run, *spot, &has_lost));
    store_winners(tuner, outcomes);
    if (has_lost) {
        version_free(challenger);
        version_profile(tuner->context, challenger = start_version(tuner, tuner->winners));
    }
    take_incumbent(tuner, challenger);
}

/* The planner's choices. */

/* Flags the kernels that the other version lacks, and returns how many there are. */
static int flag_own_kernels(Arena *arena, const Program *program, const Program *other, bool **flags) {
    int count = 0;
    *flags = NEW_ARRAY(arena, bool, program->kernels.count);
    FOR_EACH (kernel, program->kernels) {
        int surplus = 0;
        FOR_EACH (twin, program->kernels)
            surplus += (*twin)->hash == (*kernel)->hash;
        FOR_EACH (twin, other->kernels)
            surplus -= (*twin)->hash == (*kernel)->hash;
        count += (*flags)[(*kernel)->number] = surplus != 0;
    }
    return count;
}

static bool find_untried(Tuner *tuner, const Spot *spot, Record *trial) {
    Records tried = earlier_trials(tuner, tuner->context, spot);
    Neighbours neighbours = neighbours_of(&tuner->context->arena, spot->knobs);
    FOR_EACH (settings, neighbours) {
        bool is_new = true;
        FOR_EACH (earlier, tried)
            is_new &= !same_site(&earlier->site, &spot->owned.site) || !settings_equal(earlier->settings, *settings);
        trial->settings = *settings;
        if (is_new)
            return true;
    }
    return false;
}

/* A gain of 0 means that the challenger is wrong. */
static Outcome judge_plan(Tuner *tuner, Version *challenger, const Record *trial) {
    static const double first_effort = 0.4;
    Arena *arena = &tuner->context->arena;
    bool *counted[2];
    if (!(flag_own_kernels(arena, tuner->incumbent->program, challenger->program, &counted[0]) +
          flag_own_kernels(arena, challenger->program, tuner->incumbent->program, &counted[1])))
        return (Outcome){.gain = 1};
    start_watched(tuner, challenger, trial);
    if (!versions_agree(tuner->incumbent, challenger))
        return (Outcome){0};
    PairedRun paired_run = run_pair(tuner->context, tuner->incumbent, challenger, first_effort);
    Outcome outcome = paired_run_outcome(&paired_run, counted);
    if (outcome.gain <= 1.01)
        return outcome;
    paired_run = run_pair(tuner->context, tuner->incumbent, challenger, 1);
    return paired_run_outcome(&paired_run, counted);
}

typedef struct {
    Tuner *tuner;
    const Record *trial;
    Version *challenger;
    Outcome outcome;
} Challenge;

static void challenge(Context *context, void *data) {
    Challenge *challenge = data;
    Tuner *tuner = challenge->tuner;
    challenge->challenger =
        plan_watched(tuner, records_with(&context->arena, tuner->winners, *challenge->trial), challenge->trial);
    challenge->outcome = judge_plan(tuner, challenge->challenger, challenge->trial);
}

void compare_plans(Tuner *tuner, Spot *spot) {
    Record trial = spot->owned;
    if ((spot->is_exhausted = !find_untried(tuner, spot, &trial)))
        return;
    trial.seconds = spot->seconds;
    Challenge contest = {.tuner = tuner, .trial = &trial};
    attempt(tuner->context, challenge, &contest);
    tuner->context->errors.count = 0;
    trial.seconds = contest.outcome.seconds;
    trial.speedup *= contest.outcome.gain;
    keep_trials(tuner, tuner->context, spot, (Records){&trial, 1, 1});
    if (!contest.outcome.is_faster) {
        version_free(contest.challenger);
        return;
    }
    count_win(tuner, contest.outcome);
    store_winners(tuner, (Records){&trial, 1, 1});
    take_incumbent(tuner, contest.challenger);
}
