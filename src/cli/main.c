/* The `einloom` command: its table of commands and flags, their help, and the exit status. */
#include "base/diagnostic.h"
#include "base/os/host.h"
#include "cli/session.h"
#include "cli/worker.h"
#include "tune/protocol.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USERS_ERROR = 1, EXIT_WRONG_CALL = 2 };

typedef struct {
    const char *name, *short_name;
    const char *value; /* The name of the flag's value in the help, or NULL if the flag takes none. */
    const char *summary;
} FlagInfo;

static const FlagInfo flag_info[FLAG_COUNT] = {
    [FLAG_OUTPUT] = {"--output", "-o", "FOLDER",
                     "where to save; `run` writes 0.npy, 1.npy, ... and NAME.npy for a written argument"},
    [FLAG_SOURCE] = {"--source", NULL, NULL, "print the generated code as source instead"},
    [FLAG_DISASSEMBLY] = {"--disassembly", NULL, NULL, "print the machine code instead"},
    [FLAG_SCHEDULES] = {"--print-schedule", NULL, NULL,
                        "print every kernel's schedule instead, as a file for --schedule"},
    [FLAG_HTML] = {"--html", NULL, "FILE", "also write the report as a page, with a roofline plot"},
    [FLAG_STARTER] = {"--starter", NULL, "FILE", "also write a starting schedule for the group to work on first"},
    [FLAG_TRACE] = {"--trace", NULL, "FILE", "also write one call's launches, for Perfetto"},
    [FLAG_SECONDS] = {"--seconds", NULL, "S", "take about this long; by default 1 to bench, and 60 to tune"},
    [FLAG_TRIALS] = {"--trials", NULL, "N", "stop after this many candidates"},
    [FLAG_STRATEGY] = {"--strategy", NULL, "NAME", "evolutionary (the default), knob, exhaustive or random"},
    [FLAG_PART] = {"--part", NULL, "I/N", "tune only part I of N of the kernels, counting from 0"},
    [FLAG_ALL_TRIALS] = {"--tried", NULL, NULL, "list or prune every measurement, and not the records in use"},
    [FLAG_OLDER] = {"--older-than", NULL, "DAYS", "take only records older than this"},
    [FLAG_GRADIENTS] = {"--gradients", NULL, "NAMES", "include the backward pass, for these inputs, as in w,b"},
    [FLAG_WEIGHTS] = {"--weights", NULL, "NAMES", "put these parameters' tensors in the weights file, as in w,b"},
    [FLAG_DYNAMIC] = {"--dynamic", NULL, "AXES", "let these axes vary from call to call, as in x or ids:1=length"},
    [FLAG_NAME] = {"--name", NULL, "NAME", "what the files and their C names start with"},
    [FLAG_CLEAR] = {"--clear", NULL, NULL, "remove every cached kernel and image"},
    [FLAG_TEST] = {"--test", NULL, NULL, "run the conformance suite on the target or adapter"},
    [FLAG_SCHEDULE] = {"--schedule", NULL, "FILE",
                       "use the schedules in this file, or a built-in one such as `product`"},
    [FLAG_FAST_MATH] = {"--fast-math", NULL, NULL, "allow rewrites that change more than rounding, such as Winograd's"},
    [FLAG_TARGET] = {"--target", NULL, "TARGET", "a name from `einloom targets`, or a target file"},
    [FLAG_THREADS] = {"--threads", NULL, "N", "use N threads; by default OMP_NUM_THREADS, or every core"},
    [FLAG_JSON] = {"--json", NULL, NULL, "print one JSON object"},
    [FLAG_HELP] = {"--help", "-h", NULL, "print this help"},
};

#define PLANS (1U << FLAG_SCHEDULE | 1U << FLAG_FAST_MATH)
#define REPORTS (PLANS | 1U << FLAG_GRADIENTS | 1U << FLAG_HTML | 1U << FLAG_STARTER)
#define SHARED_FLAGS (1U << FLAG_TARGET | 1U << FLAG_THREADS | 1U << FLAG_JSON | 1U << FLAG_HELP)

static const char inputs_help[] =
    "Inputs:\n"
    "  x=data.npy                    a NumPy file\n"
    "  x=weights.safetensors:name    one tensor of a file; without a name, all of them as a dict\n"
    "  x=f32[8,64]                   random: normal floats, or integers in 0..10\n"
    "  ids=i64[8]:0..100             random, from 0 up to but not including 100\n"
    "  rate=0.1  n=2  mode=mean      a number or a string; also True, False, None and a dtype\n"
    "  size=(3,3)  ws=[a.npy,b.npy]  a tuple or a list; a dict is {w=w.npy,b=f32[4]}\n";

typedef struct {
    const char *name, *operands, *summary;
    void (*run)(Session *session);
    unsigned own_flags;
    const char *notes, *examples;
} Subcommand;

static const Subcommand commands[] = {
    {"check", "FILE[:FUNCTION] [INPUTS]", "Report errors, the results' shapes and the arguments written", command_check,
     0, inputs_help,
     "  einloom check ops.ein\n"
     "  einloom check ops.ein:layer 'x=f32[8,64]' 'w=f32[10,64]'\n"},
    {"run", "FILE[:FUNCTION] INPUTS [-o FOLDER]", "Call a function, and print or save its results", command_run,
     PLANS | 1U << FLAG_OUTPUT, inputs_help,
     "  einloom run ops.ein:layer x=images.npy w=model.safetensors:layer.weight -o results\n"
     "  einloom run ops.ein:layer x=images.npy w=w.npy -o results.safetensors\n"
     "  einloom run ops.ein:layer 'x=f32[2,4]' 'w=f32[3,4]' --target reference\n"},
    {"explain", "FILE[:FUNCTION] INPUTS", "Show a call's kernels, its memory and which writes are in place",
     command_explain, REPORTS | 1U << FLAG_SOURCE | 1U << FLAG_DISASSEMBLY | 1U << FLAG_SCHEDULES, inputs_help,
     "  einloom explain ops.ein:layer 'x=f32[8,64]' 'w=f32[10,64]'\n"
     "  einloom explain ops.ein:layer 'x=f32[8,64]' 'w=f32[10,64]' --target neon --source\n"},
    {"bench", "FILE[:FUNCTION] INPUTS", "Time a call, and each of its kernels", command_bench,
     REPORTS | 1U << FLAG_TRACE | 1U << FLAG_SECONDS, inputs_help,
     "  einloom bench ops.ein:layer 'x=f32[512,1024]' 'w=f32[1024,1024]' --threads 2\n"},
    {"tune", "FILE[:FUNCTION] INPUTS", "Search for faster kernels, and remember them", command_tune,
     PLANS | 1U << FLAG_GRADIENTS | 1U << FLAG_SECONDS | 1U << FLAG_TRIALS | 1U << FLAG_STRATEGY | 1U << FLAG_PART,
     inputs_help,
     "  einloom tune ops.ein:layer 'x=f32[512,1024]' 'w=f32[1024,1024]' --gradients w --seconds 30\n"
     "  EINLOOM_DB=part0.db einloom tune model.onnx 'x=f32[1,3,224,224]' --part 0/4\n"},
    {"db", "[list | export FILE | merge FILES | prune]", "List, export, merge or prune tuning records", command_db,
     1U << FLAG_ALL_TRIALS | 1U << FLAG_OLDER, "The database is EINLOOM_DB, or a file under XDG_DATA_HOME.\n",
     "  einloom db\n"
     "  einloom db export mine.db --target avx2\n"
     "  einloom db merge part0.db part1.db\n"
     "  einloom db prune --older-than 90\n"},
    {"import", "MODEL.onnx [-o FOLDER]", "Write an ONNX model as text and weights, to read, edit and run",
     command_import, 1U << FLAG_OUTPUT,
     "It writes MODEL.ein and MODEL.safetensors. The other commands also take MODEL.onnx as it is.\n",
     "  einloom import model.onnx -o imported\n"
     "  einloom run imported/model.ein x=images.npy weights=imported/model.safetensors\n"},
    {"export", "FILE[:FUNCTION] INPUTS [-o FOLDER]", "Write a call as C and weights, which need only a C compiler",
     command_export, PLANS | 1U << FLAG_OUTPUT | 1U << FLAG_WEIGHTS | 1U << FLAG_DYNAMIC | 1U << FLAG_NAME, inputs_help,
     "  einloom export ops.ein:layer 'x=f32[8,64]' w=w.npy --weights w --dynamic x -o exported\n"
     "  einloom export model.onnx 'x=f32[1,3,224,224]' --target neon\n"},
    {"targets", "[TARGET]", "List the targets, or check and show one", command_targets, 1U << FLAG_TEST, NULL,
     "  einloom targets\n"
     "  einloom targets avx2 > mine.target\n"
     "  einloom targets mine.target\n"
     "  einloom targets --test ./adapter.so\n"},
    {"cache", "[--clear]", "Show or clear the cache of compiled code", command_cache, 1U << FLAG_CLEAR, NULL,
     "  einloom cache\n"
     "  einloom cache --clear\n"},
};

static void print_overview(FILE *stream) {
    (void)fputs("Einloom compiles functions of tensors, written as index expressions.\n\n"
                "Usage: einloom COMMAND ...\n\nCommands:\n",
                stream);
    for (int n = 0; n < COUNT_OF(commands); n++)
        (void)fprintf(stream, "  %-9s%s\n", commands[n].name, commands[n].summary);
    (void)fputs("\nExamples:\n"
                "  printf 'def product(a, b):\\n    y[i, j] = sum(a[i, k] * b[k, j])\\n    return y\\n' > ops.ein\n"
                "  einloom run ops.ein:product 'a=f32[2,3]' 'b=f32[3,2]'\n"
                "  einloom bench ops.ein:product 'a=f32[512,512]' 'b=f32[512,512]'\n\n"
                "`einloom COMMAND --help` says more, and `einloom --version` prints the version.\n"
                "The exit status is 0 on success, 1 for an error in a program or its inputs, and 2 for a wrong call.\n",
                stream);
}

static bool takes_flag(const Subcommand *command, Flag flag) {
    return (SHARED_FLAGS | command->own_flags) >> flag & 1;
}

static void print_help(Arena *arena, const Subcommand *command) {
    printf("Usage: einloom %s %s\n\n%s.\n\nFlags:\n", command->name, command->operands, command->summary);
    for (Flag flag = 0; flag < FLAG_COUNT; flag++) {
        const FlagInfo *info = &flag_info[flag];
        const char *form = format_string(arena, "%s%s%s %s", info->short_name ? info->short_name : "",
                                         info->short_name ? ", " : "", info->name, info->value ? info->value : "");
        if (takes_flag(command, flag))
            printf("  %-21s%s\n", form, info->summary);
    }
    if (command->notes)
        printf("\n%s", command->notes);
    printf("\nExamples:\n%s", command->examples);
}

static _Noreturn void refuse_unknown(Session *session, const char *what, const Spelling *spelling) {
    const char *guess = spelling_help(&session->context.arena, spelling);
    refuse_call(session, "%s `%s`%s%s", what, spelling->name, guess ? "; " : "", guess ? guess : "");
}

static const Subcommand *find_command(Session *session, const char *name) {
    Spelling spelling = {.name = name};
    for (int n = 0; n < COUNT_OF(commands); n++) {
        if (strcmp(commands[n].name, name) == 0)
            return &commands[n];
        spelling_consider(&spelling, commands[n].name);
    }
    refuse_unknown(session, "there is no command", &spelling);
}

static Flag find_flag(Session *session, const Subcommand *command, const char *name) {
    Spelling spelling = {.name = name};
    for (Flag flag = 0; flag < FLAG_COUNT; flag++) {
        const FlagInfo *info = &flag_info[flag];
        if (!takes_flag(command, flag))
            continue;
        if (strcmp(info->name, name) == 0 || (info->short_name && strcmp(info->short_name, name) == 0))
            return flag;
        spelling_consider(&spelling, info->name);
    }
    refuse_unknown(session, format_string(&session->context.arena, "`%s` has no flag", command->name), &spelling);
}

/* Takes `--flag value` or `--flag=value`, and returns the last word that it used. */
static char **read_flag(Session *session, const Subcommand *command, char **word) {
    const char *equals = strchr(*word, '=');
    Flag flag = find_flag(session, command, arena_string(&session->context.arena, *word, strcspn(*word, "=")));
    const FlagInfo *info = &flag_info[flag];
    if (!info->value && equals)
        refuse_call(session, "%s takes no value", info->name);
    const char *value = !info->value ? "" : equals ? equals + 1 : *++word;
    if (!value || (info->value && !*value))
        refuse_call(session, "%s needs a value, as in `%s %s`", info->name, info->name, info->value);
    session->flags[flag] = value;
    return word;
}

static void read_words(Session *session, const Subcommand *command, char **word) {
    for (bool flags_ended = false; *word; word++) {
        bool is_flag = !flags_ended && (*word)[0] == '-' && !strchr("0123456789.", (*word)[1]);
        if (is_flag && strcmp(*word, "--") == 0)
            flags_ended = true;
        else if (is_flag)
            word = read_flag(session, command, word);
        else
            PUSH(&session->context.arena, &session->operands, *word);
    }
}

/* Sets OMP_NUM_THREADS. Targets and OpenMP both read it when they are loaded, which has not happened yet. */
static void set_threads(Session *session, const char *threads) {
    char *end;
    long count = strtol(threads, &end, 10);
    if (*end || count < 1 || count > MAX_THREADS)
        refuse_call(session, "--threads takes a whole number from 1 to %d, not `%s`", MAX_THREADS, threads);
    setenv("OMP_NUM_THREADS", threads, true);
}

typedef struct {
    Session session;
    char **words; /* After the program's name, and ending in NULL. */
} Invocation;

static void dispatch(Context *context, void *data) {
    Session *session = &((Invocation *)data)->session;
    char **words = ((Invocation *)data)->words;
    bool asks_for_help = strcmp(*words, "help") == 0 || strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0;
    if (asks_for_help && words[1]) {
        print_help(&context->arena, find_command(session, words[1]));
    } else if (asks_for_help) {
        print_overview(stdout);
    } else if (strcmp(*words, "--version") == 0) {
        printf("einloom %s\n", einloom_version());
    } else {
        const Subcommand *command = find_command(session, *words);
        read_words(session, command, words + 1);
        if (session->flags[FLAG_THREADS])
            set_threads(session, session->flags[FLAG_THREADS]);
        if (session->flags[FLAG_HELP])
            print_help(&context->arena, command);
        else
            command->run(session);
    }
}

static int report_outcome(Session *session, bool succeeded) {
    if (!succeeded) {
        const char *message = session->error ? einloom_error_message(session->error) : render_errors(&session->context);
        (void)fflush(stdout);
        (void)fprintf(stderr, "%s\n", message);
        json_object_clear(session->report);
        record(session->report, "error", json_text(message));
    }
    if (session->flags[FLAG_JSON] && json_object_size(session->report)) {
        json_dumpf(session->report, stdout, JSON_INDENT(2));
        printf("\n");
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        (void)fprintf(stderr, "error: cannot write the output: %s\n", strerror(errno));
        return EXIT_USERS_ERROR;
    }
    return succeeded && !session->has_failed_checks ? EXIT_SUCCESS
           : session->is_wrong_call                 ? EXIT_WRONG_CALL
                                                    : EXIT_USERS_ERROR;
}

int main(int count, char **words) {
    if (count < 2) {
        print_overview(stderr);
        return EXIT_WRONG_CALL;
    }
    if (strcmp(words[1], WORKER_COMMAND) == 0)
        _Exit(serve_as_worker() ? EXIT_SUCCESS : EXIT_USERS_ERROR);
    Invocation invocation = {.session = {.report = json_object()}, .words = words + 1};
    Session *session = &invocation.session;
    int status = report_outcome(session, attempt(&session->context, dispatch, &invocation));
    einloom_tuning_free(session->tuning);
    einloom_call_free(session->call);
    einloom_function_free(session->function);
    einloom_module_free(session->module);
    einloom_error_free(session->error);
    json_decref(session->report);
    arena_free(&session->context.arena);
    return status;
}
