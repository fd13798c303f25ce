/* One run of the command: what was asked, what it holds, and where its output goes. */
#pragma once

#include "einloom.h"
#include "target/target.h"

#include <jansson.h>

/* The target that is the interpreter, and has neither a description nor kernels. */
#define REFERENCE "reference"

typedef enum {
    FLAG_OUTPUT,
    FLAG_SOURCE,
    FLAG_DISASSEMBLY,
    FLAG_SCHEDULES,
    FLAG_HTML,
    FLAG_STARTER,
    FLAG_TRACE,
    FLAG_SECONDS,
    FLAG_TRIALS,
    FLAG_STRATEGY,
    FLAG_PART,
    FLAG_ALL_TRIALS,
    FLAG_OLDER,
    FLAG_GRADIENTS,
    FLAG_WEIGHTS,
    FLAG_DYNAMIC,
    FLAG_NAME,
    FLAG_CLEAR,
    FLAG_TEST,
    FLAG_SCHEDULE,
    FLAG_FAST_MATH,
    FLAG_TARGET,
    FLAG_THREADS,
    FLAG_JSON,
    FLAG_HELP,
    FLAG_COUNT,
} Flag;

typedef struct {
    Context context;
    const char *flags[FLAG_COUNT]; /* Each flag's value: "" for a flag that takes none, or NULL if it was not given. */
    Words operands;
    bool is_wrong_call;     /* The command line itself is malformed, so the exit status is 2. */
    bool has_failed_checks; /* Some check of `targets --test` failed. The report says which. */
    json_t *report;         /* What --json prints. */

    /* Released at the end. */
    EinloomError *error;
    EinloomModule *module;
    EinloomFunction *function;
    EinloomCall *call;
    EinloomTuning *tuning;
} Session;

/* Prints for a person, and so nothing under --json. */
void say(const Session *session, const char *format, ...) PRINTF_LIKE(2);
/* Sets a member of a JSON object, which then owns the value, and returns the value. */
json_t *record(json_t *object, const char *key, json_t *value);
/* A JSON string, even for text that is not UTF-8. */
json_t *json_text(const char *text);
/* Fails with the session's error, unless a function of the library succeeded. */
void require_success(Session *session, bool succeeded);
_Noreturn void refuse_call(Session *session, const char *format, ...) PRINTF_LIKE(2);
/* The value of a flag that was given, which must be a positive number. */
double positive_flag(Session *session, Flag flag, const char *name);
EinloomFormat format_of(const Session *session);
/* Takes a report from the library, in that format, and frees it. */
void pass_on(Session *session, char *report);

/* Loads the function that the operands name, and binds their inputs to it. */
void prepare_call(Session *session);

/* The commands. */
void command_check(Session *session);
void command_run(Session *session);
void command_explain(Session *session);
void command_bench(Session *session);
void command_tune(Session *session);
void command_db(Session *session);
void command_import(Session *session);
void command_export(Session *session);
void command_targets(Session *session);
void test_target(Session *session, const char *choice);
void command_cache(Session *session);
