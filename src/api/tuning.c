/* A tuning: a thread of this process that supervises a worker, and rebuilds the call's code when that finds winners. */
#include "report/tuning.h"
#include "base/diagnostic.h"
#include "compile/build.h"
#include "compile/call/execute.h"
#include "compile/error.h"
#include "tune/request.h"
#include "tune/supervisor.h"

#include <limits.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct EinloomTuning {
    Supervisor supervisor;
    Context described, context; /* For the call as the worker is told of it, and for the thread. */
    Specialization *specialization;
    pthread_t thread;
    pid_t owner; /* The thread does not exist in a forked child. */
    atomic_bool is_finished;
    int winners_built;

    Lock lock; /* For all below. */
    char *reports[EINLOOM_JSON + 1];
    EinloomError *error;
};

/* Options. */

typedef struct {
    EinloomTuning *tuning;
    const EinloomCall *call;
    const EinloomValue *options;
    int count;
} Starting;

static double number_from(Context *context, const EinloomValue *option, double least, double most, bool is_whole) {
    double number = option->kind == EINLOOM_INTEGER             ? (double)option->integer
                    : option->kind == EINLOOM_REAL && !is_whole ? option->real
                                                                : NAN;
    if (!(number >= least && number <= most))
        fail(context, NOWHERE, "the tuning option `%s` must be a%s number from %.10g to %.10g", option->name,
             is_whole ? " whole" : "", least, most);
    return number;
}

static int word_from(Context *context, const EinloomValue *option, const char *const *words, int count) {
    Text listed = {.arena = &context->arena};
    for (int n = 0; n < count; n++) {
        if (option->kind == EINLOOM_STRING && option->string && strcmp(option->string, words[n]) == 0)
            return n;
        text_format(&listed, "%s%s", n ? ", " : "", words[n]);
    }
    fail(context, NOWHERE, "the tuning option `%s` must be one of: %s", option->name, listed.bytes);
}

static void read_option(Context *context, TuningOptions *options, const EinloomValue *option) {
    const char *name = option->name ? option->name : "";
    if (strcmp(name, "seconds") == 0)
        options->seconds = number_from(context, option, 0.001, 1e9, false);
    else if (strcmp(name, "background") == 0)
        options->share = number_from(context, option, 0.01, 0.99, false);
    else if (strcmp(name, "trials") == 0)
        options->trials = (int)number_from(context, option, 1, INT_MAX, true);
    else if (strcmp(name, "part") == 0)
        options->part = (int)number_from(context, option, 0, INT_MAX, true);
    else if (strcmp(name, "parts") == 0)
        options->parts = (int)number_from(context, option, 1, INT_MAX, true);
    else if (strcmp(name, "seed") == 0)
        options->seed = (int)number_from(context, option, 0, USHRT_MAX, true);
    else if (strcmp(name, "strategy") == 0)
        options->strategy = (Strategy)word_from(context, option, strategy_names, STRATEGY_COUNT);
    else if (strcmp(name, "start") == 0)
        options->from_random = word_from(context, option, (const char *[]){"best", "random"}, 2);
    else
        fail_with_help(context, NOWHERE,
                       "the options are seconds, trials, strategy, start, seed, background, part and parts",
                       "there is no tuning option `%s`", name);
}

/* The thread. */

static void pause_caller(Supervisor *supervisor, bool is_paused) {
    static const double longest_pause = 10, longest_step = 1;
    Specialization *specialization = ((EinloomTuning *)supervisor)->specialization;
    if (supervisor->options.share == 1)
        return;
    double now = monotonic_seconds();
    specialization->has_paused = false;
    specialization->paused_by = getpid();
    specialization->paused_until = is_paused ? now + longest_pause : 0;
    while (is_paused && !specialization->has_paused && !supervisor->must_stop &&
           monotonic_seconds() < now + longest_step)
        (void)poll(NULL, 0, 1);
}

static void write_reports(Context *context, void *data) {
    EinloomTuning *tuning = ((void **)data)[0];
    for (EinloomFormat format = EINLOOM_TABLE; format <= EINLOOM_JSON; format++) {
        char *text = strdup((format == EINLOOM_JSON ? tuning_as_json : tuning_as_table)(context, ((void **)data)[1]));
        lock_take(&tuning->lock);
        char *old = tuning->reports[format];
        tuning->reports[format] = text;
        lock_release(&tuning->lock);
        free(old);
    }
}

static void show_progress(Supervisor *supervisor, const Message *message) {
    EinloomTuning *tuning = (EinloomTuning *)supervisor;
    Context context = {0};
    attempt(&context, write_reports, (void *[]){tuning, (void *)message});
    arena_free(&context.arena);
    if (message->score.winners > tuning->winners_built && build_again(tuning->specialization, NULL))
        tuning->winners_built = message->score.winners;
}

static void run_supervisor(Context *context, void *tuning) {
    supervise(context, tuning);
}

/* Two workers at once would spoil one another's measurements. */
static void *tune_in_turn(void *data) {
    static _Atomic pid_t process_at_work;
    EinloomTuning *tuning = data;
    bool has_turn = false;
    while (!tuning->supervisor.must_stop &&
           !(has_turn = atomic_exchange(&process_at_work, tuning->owner) != tuning->owner))
        (void)poll(NULL, 0, 10);
    EinloomError *error = NULL;
    if (has_turn) {
        attempt_or_report(&tuning->context, run_supervisor, tuning, &error);
        process_at_work = 0;
    }
    lock_take(&tuning->lock);
    tuning->error = error;
    lock_release(&tuning->lock);
    tuning->is_finished = true;
    return NULL;
}

static void start(Context *context, void *data) {
    enum { USUAL_SECONDS = 60 };
    const Starting *starting = data;
    EinloomTuning *tuning = starting->tuning;
    TuningOptions *options = &tuning->supervisor.options;
    *options = (TuningOptions){.seconds = USUAL_SECONDS, .trials = INT_MAX, .share = 1, .parts = 1};
    for (int n = 0; n < starting->count; n++)
        read_option(context, options, &starting->options[n]);
    if (options->part >= options->parts)
        fail(context, NOWHERE, "there is no part %d of %d: they count from 0", options->part, options->parts);
    tuning->supervisor.call = describe_for_worker(context, starting->call);
    tuning->supervisor.pause = pause_caller;
    tuning->supervisor.show_progress = show_progress;
    show_progress(&tuning->supervisor, &(Message){0});
    sigset_t all, earlier; /* Signals are for the caller's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    int error = pthread_create(&tuning->thread, NULL, tune_in_turn, tuning);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    if (error)
        fail(context, NOWHERE, "cannot start a thread for tuning: %s", strerror(error));
}

/* The public functions. */

static void release(EinloomTuning *tuning) {
    tuning->specialization->holders--;
    einloom_error_free(tuning->error);
    free(tuning->reports[EINLOOM_TABLE]);
    free(tuning->reports[EINLOOM_JSON]);
    arena_free(&tuning->described.arena);
    arena_free(&tuning->context.arena);
    free(tuning);
}

EinloomTuning *einloom_tune(const EinloomCall *call, const EinloomValue *options, int count, EinloomError **error) {
    if (!require(call, "call", error) || !require_kernels(call->specialization, error) ||
        (count > 0 && !require(options, "array of options", error)))
        return NULL;
    EinloomTuning *tuning = calloc(1, sizeof *tuning);
    if (!tuning) {
        report_no_memory(error);
        return NULL;
    }
    tuning->specialization = call->specialization;
    tuning->specialization->holders++;
    tuning->owner = getpid();
    if (attempt_or_report(&tuning->described, start, &(Starting){tuning, call, options, count}, error))
        return tuning;
    release(tuning);
    return NULL;
}

bool einloom_tuning_wait(EinloomTuning *tuning, double seconds) {
    if (!tuning || tuning->owner != getpid())
        return true;
    for (double end = monotonic_seconds() + seconds; !tuning->is_finished && monotonic_seconds() < end;)
        (void)poll(NULL, 0, 5);
    return tuning->is_finished;
}

char *einloom_tuning_report(EinloomTuning *tuning, EinloomFormat format, EinloomError **error) {
    if (!require(tuning, "tuning", error))
        return NULL;
    lock_take(&tuning->lock);
    const char *report = tuning->reports[format == EINLOOM_JSON ? EINLOOM_JSON : EINLOOM_TABLE];
    char *text = report && !tuning->error ? export_text(report, error) : NULL;
    if (tuning->error)
        report_error(error, "%s", einloom_error_message(tuning->error));
    else if (!report)
        report_no_memory(error);
    lock_release(&tuning->lock);
    return text;
}

void einloom_tuning_free(EinloomTuning *tuning) {
    if (!tuning || tuning->owner != getpid())
        return;
    tuning->supervisor.must_stop = true;
    pthread_join(tuning->thread, NULL);
    release(tuning);
}
