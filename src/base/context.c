#include "base/context.h"

bool attempt(Context *context, void (*work)(Context *context, void *data), void *data) {
    jmp_buf here, *outer = context->arena.escape;
    context->arena.escape = &here;
    switch (setjmp(here)) {
    case 0:
        work(context, data);
        context->arena.escape = outer;
        return true;
    case ESCAPE_NO_MEMORY:
        context->out_of_memory = true;
        break;
    default:
        break;
    }
    context->arena.escape = outer;
    return false;
}

static void record(Context *context, Span span, const char *help, const char *format, va_list arguments) {
    Text message = {.arena = &context->arena};
    text_format_list(&message, format, arguments);
    PUSH(&context->arena, &context->errors, (Diagnostic){.span = span, .message = text_string(&message), .help = help});
}

void fail(Context *context, Span span, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(context, span, NULL, format, arguments);
    va_end(arguments);
    fail_again(context);
}

void fail_with_help(Context *context, Span span, const char *help, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(context, span, help, format, arguments);
    va_end(arguments);
    fail_again(context);
}

void fail_again(Context *context) {
    longjmp(*context->arena.escape, ESCAPE_FAILED);
}

void attempt_within(Context *context, Context *inner, void (*work)(Context *context, void *data), void *data) {
    if (attempt(inner, work, data))
        return;
    const char *message =
        format_string(&context->arena, "%s", inner->errors.count ? inner->errors.items[0].message : "out of memory");
    arena_free(&inner->arena);
    *inner = (Context){0};
    fail(context, NOWHERE, "%s", message);
}
