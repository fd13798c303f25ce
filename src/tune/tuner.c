#include "tune/tuner.h"

#include "base/diagnostic.h"
#include "compile/records/database.h"
#include "cost/knobs.h"

#include <math.h>
#include <string.h>
#include <time.h>

/* Spots. */

static const char *summary_of(Arena *arena, const Kernel *kernel) {
    enum { LONGEST = 80 };
    const char *text = kernel && kernel->spans.count ? span_text(arena, kernel->spans.items[0]) : "";
    return arena_string(arena, text, whole_characters(text, LONGEST));
}

static Spot *spot_for(Tuner *tuner, const Knobs *knobs, const Kernel *kernel) {
    Arena *arena = &tuner->context->arena;
    Spot *spot = NULL;
    FOR_EACH (known, tuner->spots)
        spot = same_site(&(*known)->owned.site, &knobs->site) ? *known : spot;
    if (!spot)
        PUSH(arena, &tuner->spots, spot = NEW(arena, Spot));
    if (spot->knobs)
        return spot;
    const Record *winner = records_find(tuner->winners, &knobs->site);
    Record owned = {tuner->target_key,
                    knobs->site,
                    knobs_turned(arena, knobs),
                    .speedup = winner ? winner->speedup : 1,
                    .seconds = winner ? winner->seconds : 0,
                    .summary = summary_of(arena, kernel)};
    spot->owned = records_copy(arena, (Records){&owned, 1, 1}).items[0];
    spot->best = spot->is_pending ? spot->best : spot->owned;
    spot->knobs = knobs;
    spot->kernel = kernel ? kernel->number : -1;
    return spot;
}

void take_incumbent(Tuner *tuner, Version *version) {
    if (tuner->incumbent != version)
        version_free(tuner->incumbent);
    tuner->incumbent = version;
    FOR_EACH (spot, tuner->spots) {
        (*spot)->knobs = NULL;
        (*spot)->seconds = (*spot)->floor = 0;
    }
    double all_work = 1, all_floor = 0;
    FOR_EACH (kernel, version->program->kernels) {
        const Work *work = &version->works[(*kernel)->number];
        if (work->phase == PHASE_PREPARE || !(*kernel)->knobs)
            continue;
        Spot *spot = spot_for(tuner, (*kernel)->knobs, *kernel);
        spot->seconds += version->seconds[(*kernel)->number];
        spot->floor += floor_cycles(work) / tuner->hertz;
        all_floor += floor_cycles(work) / tuner->hertz;
        all_work += work->operations + work->bytes;
    }
    /* Which kernels a planner's choice changes is not known until it is made. */
    FOR_EACH (knobs, version->advice->given) {
        if (is_schedule_site(&(*knobs)->site) || !(*knobs)->asked.count || tuner->order.options.from_random)
            continue;
        Spot *spot = spot_for(tuner, *knobs, NULL);
        double share = fmin((*knobs)->work / all_work, 1 - spot->seconds / fmax(1e-12, version_seconds(version)));
        spot->seconds += share * version_seconds(version);
        spot->floor += share * all_floor;
    }
}

/* Time goes to each spot in proportion to what it might save. */
static Spot *most_promising(const Tuner *tuner) {
    static const double race_seconds = 1, least_headroom = 0.05, planners_luck = 0.5;
    const TuningOptions *options = &tuner->order.options;
    Spot *best = NULL;
    double highest = 0;
    FOR_EACH (item, tuner->spots) {
        Spot *spot = *item;
        bool is_ours = spot->owned.site.identity % (uint64_t)options->parts == (uint64_t)options->part;
        if (!spot->knobs || !spot->knobs->asked.count || spot->is_exhausted || !is_ours)
            continue;
        double gain = fmax(least_headroom * spot->seconds, spot->seconds - spot->floor);
        double next_seconds = race_seconds + (spot->kernel >= 0 ? 0 : tuner->paired_run_seconds);
        double promise = (spot->kernel >= 0 ? 1 : planners_luck) * gain / (spot->spent + next_seconds);
        best = promise > highest ? spot : best;
        highest = fmax(promise, highest);
    }
    return best;
}

/* Records. */

void keep_trials(Tuner *tuner, Context *context, Spot *spot, Records trials) {
    FOR_EACH (trial, trials) {
        trial->date = time(NULL);
        tuner->order.score.dropped += !trial->speedup;
    }
    database_write(context, tuner->database, TABLE_TRIALS, trials, WRITE_ALWAYS);
    tuner->order.score.trials += trials.count;
    spot->trials += trials.count;
}

Records earlier_trials(const Tuner *tuner, Context *context, const Spot *spot) {
    return database_read(context, tuner->database, TABLE_TRIALS,
                         (Selection){.target = tuner->target_key, .related = &spot->owned.site});
}

static void report_progress(Context *context, void *data) {
    const Tuner *tuner = data;
    Arena *arena = &context->arena;
    Message message = {.kind = MESSAGE_PROGRESS, .score = tuner->order.score};
    FOR_EACH (item, tuner->spots) {
        const Spot *spot = *item;
        const Record *record = &spot->owned;
        if (spot->knobs && (spot->trials || record->settings.count))
            PUSH(arena, &message.findings,
                 (Finding){record->site.pass, record->summary, extents_text(arena, record->site.extents),
                           settings_text(arena, record->settings), spot->trials,
                           spot->seconds / fmax(1e-12, version_seconds(tuner->incumbent)), record->speedup});
    }
    tell_supervisor(context, message);
}

/* The loop. */

static bool has_pending(const Tuner *tuner) {
    FOR_EACH (spot, tuner->spots)
        if ((*spot)->is_pending)
            return true;
    return false;
}

/* Sleeps for long enough that the work since `start` takes only the order's share of the time. */
static void rest(const Tuner *tuner, double start) {
    double now = monotonic_seconds(), share = tuner->order.options.share;
    double seconds = fmin((now - start) * (1 / share - 1), tuner->order.deadline - 2 * tuner->paired_run_seconds - now);
    if (seconds <= 0)
        return;
    warn_supervisor(tuner->context, NULL, seconds);
    (void)nanosleep(&(struct timespec){(time_t)seconds, (long)(1e9 * fmod(seconds, 1))}, NULL);
}

void run_tuner(Context *context, Subject *subject, Order order) {
    enum { SEARCH_PER_PAIRED_RUN = 8 };
    Tuner tuner = {context,
                   subject,
                   order,
                   database_required_path(context),
                   target_key(&context->arena, subject->target),
                   .hertz = clock_hertz(subject->target)};
    tuner.winners = database_read(context, tuner.database, TABLE_WINNERS, (Selection){.target = tuner.target_key});
    Version *first = start_version(&tuner, tuner.winners);
    version_profile(context, first);
    take_incumbent(&tuner, first);
    double last_paired_run = monotonic_seconds();
    for (bool goes_on = true; goes_on;) {
        double start = monotonic_seconds();
        Spot *spot = most_promising(&tuner);
        goes_on = spot && tuner.order.score.trials < order.options.trials &&
                  start + 2 * tuner.paired_run_seconds < order.deadline;
        bool is_paired_run_due = !goes_on || start - last_paired_run > SEARCH_PER_PAIRED_RUN * tuner.paired_run_seconds;
        if (is_paired_run_due && has_pending(&tuner)) {
            compare_schedules(&tuner);
            last_paired_run = monotonic_seconds();
        } else if (goes_on) {
            (spot->kernel >= 0 ? race_schedules : compare_plans)(&tuner, spot);
            spot->spent += monotonic_seconds() - start;
        }
        Context brief = {0};
        attempt_within(context, &brief, report_progress, &tuner);
        arena_free(&brief.arena);
        if (goes_on)
            rest(&tuner, start);
    }
    version_free(tuner.incumbent);
}
