/* A piece of work: the arena that it allocates in, and the errors that it reports.
 * An error unwinds to the nearest `attempt`, so code in between holds nothing but arena memory. */
#pragma once

#include "base/text.h"

typedef struct {
    const char *name; /* A path, or a label such as "<string>". */
    const char *text;
    size_t length;
    bool is_library; /* Errors prefer to point into the user's own text. */
} Source;

typedef LIST(const Source *) Sources;

/* Bytes [start, end) of a source. A zeroed Span is nowhere. */
typedef struct {
    const Source *source;
    int start, end;
} Span;

#define NOWHERE ((Span){0})

typedef struct {
    Span span;
    const char *message;
    const char *help; /* A remedy, or NULL. */
    LIST(Span) callers;
} Diagnostic;

/* Who hears how far long work has come. `report` may be NULL. */
typedef struct {
    void (*report)(const char *step, int done, int total, void *data);
    void *data;
} Progress;

/* A zeroed Context is ready. Release it with arena_free(&context->arena). */
typedef struct {
    Arena arena;
    LIST(Diagnostic) errors;
    bool out_of_memory;
    Progress progress;
} Context;

/* Runs work(context, data), and returns false if it failed or ran out of memory. Attempts nest. */
bool attempt(Context *context, void (*work)(Context *context, void *data), void *data);

/* Runs work(inner, data). If that fails, frees `inner` and fails in `context` with the first error's message. */
void attempt_within(Context *context, Context *inner, void (*work)(Context *context, void *data), void *data);

/* Record an error and unwind. */
_Noreturn void fail(Context *context, Span span, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void fail_with_help(Context *context, Span span, const char *help, const char *format, ...) PRINTF_LIKE(4);
/* Unwinds with the errors already recorded. */
_Noreturn void fail_again(Context *context);
