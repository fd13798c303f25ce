/* Steps as text: one call on each line, and comments from # to the end of a line. */
#include "schedule/schedule.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define X(NAME, name, loops, has_number) {name, loops, has_number},
static const struct {
    const char *name;
    int loops;
    bool has_number;
} forms[] = {STEPS(X)};
#undef X

void print_steps(Text *text, Steps steps) {
    FOR_EACH (step, steps) {
        text_format(text, "%s(", forms[step->kind].name);
        for (int n = 0; n < step->loops.count; n++)
            text_format(text, "%s%s", n ? ", " : "", step->loops.items[n]);
        if (forms[step->kind].has_number)
            text_format(text, ", %" PRId64, step->number);
        text_add(text, ")\n");
    }
}

typedef struct {
    Context *context;
    const Source *source;
    int position;
} Reader;

/* Skips space and comments, and returns the next byte, or 0 at the end. */
static unsigned char peek(Reader *reader) {
    bool in_comment = false;
    for (; (size_t)reader->position < reader->source->length; reader->position++) {
        unsigned char next = (unsigned char)reader->source->text[reader->position];
        in_comment = next == '#' || (in_comment && next != '\n');
        if (!in_comment && !isspace(next))
            return next;
    }
    return 0;
}

static bool accept(Reader *reader, char expected) {
    bool found = peek(reader) == (unsigned char)expected;
    reader->position += found;
    return found;
}

static _Noreturn void expected(const Reader *reader, const char *what) {
    fail(reader->context, (Span){reader->source, reader->position, reader->position}, "expected %s", what);
}

static const char *read_word(Reader *reader) {
    peek(reader);
    const unsigned char *text = (const unsigned char *)reader->source->text;
    int start = reader->position;
    while ((size_t)reader->position < reader->source->length &&
           (isalnum(text[reader->position]) || text[reader->position] == '_' || text[reader->position] > 127))
        reader->position++;
    if (reader->position == start)
        expected(reader, "a name or a number");
    return arena_string(&reader->context->arena, reader->source->text + start, (size_t)(reader->position - start));
}

static Step read_step(Reader *reader) {
    Step step = {.span = {reader->source, reader->position, 0}};
    const char *name = read_word(reader);
    step.span.end = reader->position;
    while (step.kind < STEP_KIND_COUNT && strcmp(forms[step.kind].name, name) != 0)
        step.kind++;
    if (step.kind == STEP_KIND_COUNT)
        fail(reader->context, step.span, "there is no step named %s", name);
    if (!accept(reader, '('))
        expected(reader, "(");
    for (bool more = peek(reader) != ')'; more; more = accept(reader, ','))
        PUSH(&reader->context->arena, &step.loops, read_word(reader));
    if (!accept(reader, ')'))
        expected(reader, ", or )");
    step.span.end = reader->position;

    int loops = forms[step.kind].loops;
    bool has_number = forms[step.kind].has_number;
    char *rest = "";
    if (has_number && step.loops.count)
        step.number = strtoll(step.loops.items[--step.loops.count], &rest, 10);
    if (*rest || (loops >= 0 && step.loops.count != loops))
        fail(reader->context, step.span, "%s takes %s%s", name, loops == 1 ? "a loop" : "two loops",
             has_number ? " and a number" : "");
    return step;
}

Steps parse_steps(Context *context, const Source *source) {
    Reader reader = {context, source, 0};
    Steps steps = {0};
    while (peek(&reader))
        PUSH(&context->arena, &steps, read_step(&reader));
    return steps;
}
