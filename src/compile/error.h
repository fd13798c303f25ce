/* How a failure leaves the library: see the top of einloom.h. */
#pragma once

#include "base/context.h"
#include "einloom.h"

struct EinloomError {
    char *message;
};

/* Reporting this one takes no memory, and it is never freed. */
extern const EinloomError no_memory_error;

/* These return false, for their callers to pass on. */
bool report_error(EinloomError **error, const char *format, ...) PRINTF_LIKE(2);
bool report_no_memory(EinloomError **error);
/* Takes the errors out of the context. */
bool report_context(EinloomError **error, Context *context);

/* Whether `pointer` is not NULL. If it is, reports that `what` is missing. */
bool require(const void *pointer, const char *what, EinloomError **error);
/* `attempt`, reporting any failure. */
bool attempt_or_report(Context *context, void (*work)(Context *context, void *data), void *data, EinloomError **error);
/* A copy for einloom_text_free. */
char *export_text(const char *text, EinloomError **error);
