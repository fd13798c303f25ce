#include "cli/conformance.h"

#include "base/diagnostic.h"
#include "base/embedded.h"
#include "base/os/pages.h"
#include "cli/session.h"
#include "compile/choose_target.h"
#include "runtime/runtime.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 120, LONGEST_MESSAGE = 2048 };

void require_device(Context *context, bool succeeded, const char *function, EinloomDeviceError *error) {
    if (!succeeded)
        fail(context, NOWHERE, "`%s` failed: %s", function, error_message(error));
}

void require_no_error(Context *context, const EinloomError *error) {
    if (error)
        fail(context, NOWHERE, "%s", einloom_error_message(error));
}

/* Memory and streams. */

static void copy(Context *context, Device *device, void *to, const void *from, size_t length,
                 EinloomCopyDirection direction) {
    EinloomDeviceError error;
    require_device(context, device_copy(device, to, from, length, direction, &error), "copy", &error);
}

static void check_memory(Context *context, Trial *trial) {
    enum { ROOM = 1 << 16 };
    static const size_t lengths[] = {1, 3, 64, 4099, ROOM - 7};
    const EinloomDevice *table = trial->device->table;
    EinloomDeviceError error;
    char *address = table->allocate(table, ROOM, blank_error(&error));
    require_device(context, address, "allocate", &error);
    if ((uintptr_t)address % BUFFER_ALIGNMENT)
        fail(context, NOWHERE, "`allocate` returned %p, which is not a multiple of 64", (void *)address);
    char *expected = arena_allocate(&context->arena, ROOM), *found = arena_allocate(&context->arena, ROOM);
    copy(context, trial->device, address, expected, ROOM, EINLOOM_COPY_TO_DEVICE);
    for (int offset = 0; offset < COUNT_OF(lengths); offset++) {
        for (size_t n = 0; n < lengths[offset]; n++)
            expected[offset + n] = (char)(n % 101 + (size_t)offset + 1);
        copy(context, trial->device, address + offset, expected + offset, lengths[offset], EINLOOM_COPY_TO_DEVICE);
        copy(context, trial->device, found, address, ROOM, EINLOOM_COPY_TO_HOST);
        if (memcmp(expected, found, ROOM) != 0)
            fail(context, NOWHERE, "after a `copy` of %zu bytes to offset %d and a `wait`, the memory reads back wrong",
                 lengths[offset], offset);
    }
    table->release(table, address);
    if (table->allocate(table, (size_t)1 << 60, blank_error(&error)) || !*error.message)
        fail(context, NOWHERE, "`allocate` must refuse 2^60 bytes, and say why");
}

static void check_events(Context *context, Trial *trial) {
    enum { BYTES = 4 << 20 };
    const EinloomDevice *table = trial->device->table;
    EinloomDeviceError error;
    void *stream = table->create_stream(table, blank_error(&error)), *events[2];
    require_device(context, stream, "create_stream", &error);
    void *memory = table->allocate ? table->allocate(table, BYTES, &error) : NULL;
    double start = monotonic_seconds();
    for (int n = 0; n < 2; n++) {
        require_device(context,
                       !n || !memory ||
                           table->copy(table, memory, arena_allocate(&context->arena, BYTES), BYTES,
                                       EINLOOM_COPY_TO_DEVICE, stream, &error),
                       "copy", &error);
        events[n] = table->record(table, stream, &error);
        require_device(context, events[n], "record", &error);
    }
    require_device(context, table->wait(table, events[1], &error) && table->wait(table, events[0], &error), "wait",
                   &error);
    double passed = monotonic_seconds() - start, seconds = table->seconds_between(table, events[0], events[1]);
    if (!(seconds >= 0 && seconds <= 10 * passed))
        fail(context, NOWHERE, "`seconds_between` gave %g for work that took at most %g seconds", seconds, passed);
    table->release_event(table, events[0]);
    table->release_event(table, events[1]);
}

/* Programs. */

static EinloomModule *programs(void) {
    return einloom_compile(embedded_file("src/cli/prelude/conformance.ein")->text, "conformance.ein", NULL);
}

static EinloomOperands run_program(Context *context, const char *target, int number) {
    static const int64_t shape[] = {37, 70};
    EinloomValue arguments[2];
    for (int n = 0; n < 2; n++) {
        Sample sample = {DTYPE_F32, NEW_ARRAY(&context->arena, char, 4 * shape[0] * shape[1]), 4 * shape[0] * shape[1],
                         .scale = 1};
        sample_fill(&sample, (unsigned)n, false);
        arguments[n] = einloom_tensor(sample.start, EINLOOM_F32, 2, shape);
    }
    EinloomError *error = NULL;
    EinloomModule *module = programs();
    EinloomCall *call = einloom_call(einloom_function(module, einloom_defined_name(module, number), target, &error),
                                     arguments, 2, &error);
    require_no_error(context, error);
    return einloom_operands(call);
}

static Sample sample_of(const EinloomTensor *tensor) {
    Sample sample = {
        .dtype = (DType)tensor->dtype, .start = tensor->data, .bytes = (size_t)einloom_dtype_bytes(tensor->dtype)};
    for (int axis = 0; axis < tensor->rank; axis++)
        sample.bytes *= (size_t)tensor->shape[axis];
    return sample;
}

static void check_program(Context *context, Trial *trial) {
    EinloomOperands expected = run_program(context, REFERENCE, trial->number),
                    found = run_program(context, trial->choice, trial->number);
    for (int n = 0; n < expected.count; n++) {
        Sample right = sample_of(expected.items[n].tensor), given = sample_of(found.items[n].tensor);
        if (!samples_agree(&right, &given))
            fail(context, NOWHERE, "%s %d differs from the interpreter's",
                 n < expected.argument_count ? "argument" : "result",
                 n < expected.argument_count ? n : n - expected.argument_count);
    }
}

/* The suite. */

typedef struct {
    bool has_memory, has_events;
    int operator_count;
    char message[LONGEST_MESSAGE], note[LONGEST_MESSAGE];
} Outcome;

typedef struct {
    void (*check)(Context *context, Trial *trial);
    Trial trial;
    Outcome *outcome; /* Shared with the parent. */
} Child;

static void open_and_check(Context *context, void *data) {
    Child *child = data;
    Trial *trial = &child->trial;
    trial->target = target_choose(context, trial->choice);
    trial->device = device_for_target(context, trial->target);
    const EinloomDevice *table = trial->device ? trial->device->table : &(EinloomDevice){0};
    *child->outcome = (Outcome){table->allocate, table->record, table->operator_count, "", ""};
    if (child->check)
        child->check(context, trial);
    (void)snprintf(child->outcome->note, LONGEST_MESSAGE, "%s", trial->note ? trial->note : "");
}

/* Returns whether it passed. */
static bool run_check(Session *session, const char *name, Child child) {
    *child.outcome->message = '\0';
    (void)fflush(NULL);
    pid_t process = fork();
    if (process < 0)
        fail(&session->context, NOWHERE, "cannot start a process: %s", strerror(errno));
    if (process == 0) {
        alarm(PATIENCE_SECONDS);
        Context context = {0};
        if (!attempt(&context, open_and_check, &child))
            (void)snprintf(child.outcome->message, LONGEST_MESSAGE, "%s", render_errors(&context));
        _Exit(EXIT_SUCCESS);
    }
    int status = 0;
    while (waitpid(process, &status, 0) < 0 && errno == EINTR)
        continue;
    const char *problem = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "it hung"
                          : WIFSIGNALED(status)
                              ? format_string(&session->context.arena, "it crashed: %s", strsignal(WTERMSIG(status)))
                          : status ? "it ended the process"
                                   : child.outcome->message;
    const char *remark = *problem ? problem : child.outcome->note;
    say(session, "%-6s%s%s%s\n", *problem ? "FAIL" : *remark ? "skip" : "ok", name, *remark ? ": " : "", remark);
    json_array_append_new(json_object_get(session->report, "checks"),
                          json_pack("{s:s, s:o, s:b}", "name", name, "problem",
                                    *problem ? json_text(problem) : json_null(), "skipped", *remark && !*problem));
    return !*problem;
}

void test_target(Session *session, const char *choice) {
    Arena *arena = &session->context.arena;
    Outcome *outcome = pages_map_shared(sizeof *outcome);
    if (!outcome)
        fail(&session->context, NOWHERE, "out of memory");
    record(session->report, "checks", json_array());
    session->module = programs();
    bool passes = run_check(session, "opening", (Child){NULL, {.choice = choice}, outcome}), is_open = passes;
    Outcome offered = *outcome;
    if (offered.has_memory)
        passes &= run_check(session, "memory", (Child){check_memory, {.choice = choice}, outcome});
    if (offered.has_events)
        passes &= run_check(session, "streams and events", (Child){check_events, {.choice = choice}, outcome});
    for (int n = 0; n < offered.operator_count; n++)
        passes &= run_check(session, format_string(arena, "operator %d", n),
                            (Child){check_operator, {choice, .number = n}, outcome});
    for (int n = 0; is_open && einloom_defined_name(session->module, n); n++)
        passes &= run_check(session, format_string(arena, "program `%s`", einloom_defined_name(session->module, n)),
                            (Child){check_program, {choice, .number = n}, outcome});
    pages_unmap(outcome, sizeof *outcome);
    session->has_failed_checks = !passes;
}
