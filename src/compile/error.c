#include "compile/error.h"

#include "base/diagnostic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const EinloomError no_memory_error = {"error: out of memory"};

bool report_no_memory(EinloomError **error) {
    if (error && !*error)
        *error = (EinloomError *)&no_memory_error;
    return false;
}

bool report_error(EinloomError **error, const char *format, ...) {
    if (!error || *error)
        return false;
    EinloomError *made = malloc(sizeof *made);
    va_list arguments;
    va_start(arguments, format);
    if (made && vasprintf(&made->message, format, arguments) >= 0)
        *error = made;
    else
        free(made);
    va_end(arguments);
    return report_no_memory(error);
}

bool report_context(EinloomError **error, Context *context) {
    if (context->out_of_memory)
        report_no_memory(error);
    else
        report_error(error, "%s", render_errors(context));
    context->errors.count = 0;
    context->out_of_memory = false;
    return false;
}

bool require(const void *pointer, const char *what, EinloomError **error) {
    return pointer || report_error(error, "error: the %s is NULL", what);
}

bool attempt_or_report(Context *context, void (*work)(Context *context, void *data), void *data, EinloomError **error) {
    return attempt(context, work, data) || report_context(error, context);
}

char *export_text(const char *text, EinloomError **error) {
    char *copy = strdup(text);
    if (!copy)
        report_no_memory(error);
    return copy;
}
