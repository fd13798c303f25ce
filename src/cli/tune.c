/* The commands about tuning: tune and db. */
#include "cli/session.h"
#include "compile/records/database.h"
#include "runtime/runtime.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t is_interrupted;

static void note_interruption(int number) {
    is_interrupted = number;
}

typedef LIST(EinloomValue) Options;

static Options tuning_options(Session *session) {
    Arena *arena = &session->context.arena;
    const char *const *flags = session->flags;
    Options options = {0};
    if (flags[FLAG_SECONDS])
        PUSH(arena, &options,
             einloom_named("seconds", einloom_real(positive_flag(session, FLAG_SECONDS, "--seconds"))));
    if (flags[FLAG_TRIALS])
        PUSH(arena, &options,
             einloom_named("trials", einloom_integer((int64_t)fmin(
                                         INT32_MAX, ceil(positive_flag(session, FLAG_TRIALS, "--trials"))))));
    if (flags[FLAG_STRATEGY])
        PUSH(arena, &options, (EinloomValue){EINLOOM_STRING, "strategy", .string = flags[FLAG_STRATEGY]});
    if (flags[FLAG_PART]) {
        char *slash, *end = NULL;
        long part = strtol(flags[FLAG_PART], &slash, 10), parts = *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
        if (!end || *end || slash == flags[FLAG_PART])
            refuse_call(session, "--part takes two numbers, as in 0/4, not `%s`", flags[FLAG_PART]);
        PUSH(arena, &options, einloom_named("part", einloom_integer(part)));
        PUSH(arena, &options, einloom_named("parts", einloom_integer(parts)));
    }
    return options;
}

void command_tune(Session *session) {
    Options options = tuning_options(session);
    prepare_call(session);
    session->tuning = einloom_tune(session->call, options.items, options.count, &session->error);
    require_success(session, session->tuning);
    (void)signal(SIGINT, note_interruption);
    (void)signal(SIGTERM, note_interruption);
    bool is_terminal = isatty(STDERR_FILENO);
    double start = monotonic_seconds(), shown = start;
    while (!einloom_tuning_wait(session->tuning, 0.1) && !is_interrupted) {
        if (monotonic_seconds() < shown + (is_terminal ? 0.5 : 10))
            continue;
        shown = monotonic_seconds();
        char *report = einloom_tuning_report(session->tuning, EINLOOM_TABLE, NULL);
        if (report)
            (void)fprintf(stderr, is_terminal ? "%4.0f s: %.*s\033[K\r" : "%4.0f s: %.*s\n", shown - start,
                          (int)strcspn(report, "\n"), report);
        einloom_text_free(report);
    }
    if (is_terminal)
        (void)fputs("\033[K", stderr);
    pass_on(session, einloom_tuning_report(session->tuning, format_of(session), &session->error));
    if (is_interrupted)
        fail(&session->context, NOWHERE, "tuning was interrupted; every finished measurement is kept");
}

/* The database. */

static Selection selection_of(Session *session) {
    enum { SECONDS_IN_DAY = 86400 };
    Selection selection = {.target = session->flags[FLAG_TARGET]};
    if (session->flags[FLAG_OLDER])
        selection.before =
            (int64_t)fmax(1, (double)time(NULL) - SECONDS_IN_DAY * positive_flag(session, FLAG_OLDER, "--older-than"));
    return selection;
}

static void list_records(Session *session, const char *path) {
    Context *context = &session->context;
    bool wants_trials = session->flags[FLAG_ALL_TRIALS];
    Records records = database_read(context, path, wants_trials ? TABLE_TRIALS : TABLE_WINNERS, selection_of(session));
    json_t *list = record(session->report, "records", json_array());
    say(session, "%s: %d %s%s%s\n", path, records.count, wants_trials ? "trial" : "record",
        records.count == 1 ? "" : "s", wants_trials ? "" : " in use");
    if (records.count)
        say(session, "%-24s  %-8s  %7s  %s\n", "target", "pass", "speedup", "site, and its settings");
    FOR_EACH (item, records) {
        const char *extents = extents_text(&context->arena, item->site.extents);
        const char *settings = settings_text(&context->arena, item->settings);
        say(session, "%-24s  %-8.8s  %7.2f  %s %s\n", item->target, item->site.pass, item->speedup, extents,
            item->summary);
        if (*settings)
            say(session, "%49s%s\n", "", settings);
        json_array_append_new(list,
                              json_pack("{s:o, s:o, s:o, s:s, s:o, s:f, s:f, s:I}", "target", json_text(item->target),
                                        "pass", json_text(item->site.pass), "summary", json_text(item->summary),
                                        "extents", extents, "settings", json_text(settings), "seconds", item->seconds,
                                        "speedup", item->speedup, "date", (json_int_t)item->date));
    }
}

static int copy_records(Session *session, const char *from, const char *to) {
    int count = 0;
    for (Table table = TABLE_WINNERS; table <= TABLE_TRIALS; table++)
        count += database_write(&session->context, to, table,
                                database_read(&session->context, from, table, selection_of(session)), WRITE_IF_FASTER);
    return count;
}

static int merge_files(Session *session, const char *path) {
    int count = 0;
    for (int n = 1; n < session->operands.count; n++) {
        const char *file = session->operands.items[n];
        if (access(file, F_OK) != 0)
            fail(&session->context, NOWHERE, "there is no file %s", file);
        count += copy_records(session, file, path);
    }
    return count;
}

static int prune(Session *session, const char *path) {
    Selection selection = selection_of(session);
    bool only_trials = session->flags[FLAG_ALL_TRIALS];
    if (!selection.target && !selection.before && !only_trials)
        refuse_call(session, "say what to prune, with --target, --older-than or --tried");
    return database_remove(&session->context, path, TABLE_TRIALS, selection) +
           (only_trials ? 0 : database_remove(&session->context, path, TABLE_WINNERS, selection));
}

void command_db(Session *session) {
    const char *path = database_required_path(&session->context);
    Words words = session->operands;
    const char *action = words.count ? words.items[0] : "list", *outcome;
    record(session->report, "database", json_text(path));
    int count;
    if (strcmp(action, "list") == 0 && words.count <= 1) {
        list_records(session, path);
        return;
    }
    if (strcmp(action, "export") == 0 && words.count == 2)
        outcome = "exported", count = copy_records(session, path, words.items[1]);
    else if (strcmp(action, "merge") == 0 && words.count > 1)
        outcome = "merged", count = merge_files(session, path);
    else if (strcmp(action, "prune") == 0 && words.count == 1)
        outcome = "removed", count = prune(session, path);
    else
        refuse_call(session, "`db` takes one of: list, export FILE, merge FILES, prune");
    record(session->report, outcome, json_integer(count));
    say(session, "%d records %s\n", count, outcome);
}
