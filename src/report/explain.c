#include "report/explain.h"

#include "base/diagnostic.h"
#include "ir/index.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum { JSON_VERSION = 1, STATEMENTS_SHOWN = 4, STATEMENT_WIDTH = 72 };

static const char *const phase_names[PHASE_COUNT] = {"prepare", "forward", "backward"};

/* The facts, which both forms show. */

typedef struct {
    const char *file, *text;
    Position position;
} Place;

typedef struct {
    const Kernel *kernel;
    Phase phase;
    int loop_depth;
    LIST(Place) statements;
} Launch;

typedef LIST(Launch) Launches;

static Place place_of(Arena *arena, Span span) {
    if (!span.source)
        return (Place){0};
    return (Place){.file = span.source->name, .text = span_text(arena, span), .position = span_position(span)};
}

static void add_launches(Arena *arena, Commands commands, Phase phase, int loop_depth, Launches *launches) {
    FOR_EACH (command, commands) {
        add_launches(arena, command->body, phase, loop_depth + 1, launches);
        if (command->kind != COMMAND_LAUNCH)
            continue;
        Launch launch = {.kernel = command->kernel, .phase = phase, .loop_depth = loop_depth};
        FOR_EACH (span, command->kernel->spans)
            if (span->source)
                PUSH(arena, &launch.statements, place_of(arena, *span));
        PUSH(arena, launches, launch);
    }
}

static Launches list_launches(const Explanation *explanation) {
    Launches launches = {0};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        add_launches(&explanation->context->arena, explanation->program->phases[phase], phase, 0, &launches);
    return launches;
}

static double seconds_of(const Explanation *explanation, const Kernel *kernel) {
    int position = 0;
    while (explanation->program->kernels.items[position] != kernel)
        position++;
    return explanation->seconds[position];
}

static int64_t size_of(const Explanation *explanation, const Expr *bytes) {
    return bytes ? index_evaluate(bytes, explanation->slots) : 0;
}

static int64_t workspace_bytes(const Explanation *explanation) {
    int64_t forward = size_of(explanation, explanation->program->workspace_bytes[PHASE_FORWARD]);
    int64_t backward = size_of(explanation, explanation->program->workspace_bytes[PHASE_BACKWARD]);
    return forward > backward ? forward : backward;
}

/* The table. */

/* Three digits and a decimal prefix, such as "1.25 MB". */
static const char *with_prefix(Arena *arena, double value, const char *unit) {
    static const char *const prefixes[] = {"n", "u", "m", "", "k", "M", "G", "T"};
    int prefix = 3;
    for (; value >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++)
        value /= 1000;
    for (; value > 0 && value < 1 && prefix > 0; prefix--)
        value *= 1000;
    return format_string(arena, "%.3g%s%s%s", value, *unit || *prefixes[prefix] ? " " : "", prefixes[prefix], unit);
}

static void add_place(Text *text, Place place) {
    if (!place.file) {
        text_add(text, "(no statement)");
        return;
    }
    const char *slash = strrchr(place.file, '/');
    int length = (int)strnlen(place.text, STATEMENT_WIDTH);
    while ((place.text[length] & 0xC0) == 0x80) /* Inside a character. */
        length--;
    text_format(text, "%s:%d: %.*s%s", slash ? slash + 1 : place.file, place.position.line, length, place.text,
                place.text[length] ? "..." : "");
}

static void add_columns(Text *text, const char *number, const char *phase, const char *threaded, const char *operations,
                        const char *bytes, const char *time) {
    text_format(text, "\n%6s  %-14s  %-8s  %10s  %8s  ", number, phase, threaded, operations, bytes);
    if (time)
        text_format(text, "%8s  ", time);
}

static void add_row(Text *text, const Explanation *explanation, const Launch *launch, int number) {
    Arena *arena = text->arena;
    const Kernel *kernel = launch->kernel;
    const char *time = explanation->seconds ? with_prefix(arena, seconds_of(explanation, kernel), "s") : NULL;
    add_columns(text, format_string(arena, "%d", number),
                format_string(arena, "%s%s", phase_names[launch->phase], launch->loop_depth ? ", loop" : ""),
                kernel->threaded ? "yes" : "no", with_prefix(arena, kernel->operations, ""),
                with_prefix(arena, kernel->bytes, "B"), time);
    add_place(text, launch->statements.count ? launch->statements.items[0] : (Place){0});
    for (int n = 1; n < launch->statements.count && n <= STATEMENTS_SHOWN; n++) {
        add_columns(text, "", "", "", "", "", time ? "" : NULL);
        if (n == STATEMENTS_SHOWN && launch->statements.count > n + 1)
            text_format(text, "and %d more", launch->statements.count - n);
        else
            add_place(text, launch->statements.items[n]);
    }
}

static void add_write(Text *text, const WriteReport *write) {
    text_format(text, "\nwrite to %s, %s: ", write->name, write->in_place ? "in place" : "not in place");
    add_place(text, place_of(text->arena, write->span));
    if (!write->in_place && write->reader.source) {
        text_add(text, "\n    the old values are read by ");
        add_place(text, place_of(text->arena, write->reader));
    }
}

const char *explain_as_table(const Explanation *explanation) {
    Arena *arena = &explanation->context->arena;
    const Program *program = explanation->program;
    Launches launches = list_launches(explanation);
    Text text = {.arena = arena};
    text_format(&text, "%s on %s: %d kernel%s, %s of workspace", program->graph->name, explanation->target->name,
                launches.count, launches.count == 1 ? "" : "s",
                with_prefix(arena, (double)workspace_bytes(explanation), "B"));
    int64_t saved = size_of(explanation, program->saved_bytes),
            prepared = size_of(explanation, program->prepared_bytes);
    if (saved)
        text_format(&text, ", %s saved for backward", with_prefix(arena, (double)saved, "B"));
    if (prepared)
        text_format(&text, ", %s prepared", with_prefix(arena, (double)prepared, "B"));
    if (launches.count) {
        add_columns(&text, "kernel", "phase", "threaded", "operations", "traffic",
                    explanation->seconds ? "time" : NULL);
        text_add(&text, "computes");
    }
    for (int n = 0; n < launches.count; n++)
        add_row(&text, explanation, &launches.items[n], n);
    FOR_EACH (write, program->writes)
        add_write(&text, write);
    return text_string(&text);
}

/* The JSON. No arena memory is taken while a json_t lives, so that no error unwinds past one. */

static json_t *place_json(Place place) {
    if (!place.file)
        return json_null();
    return json_pack("{s:s, s:i, s:i, s:s}", "file", place.file, "line", place.position.line, "column",
                     place.position.column, "text", place.text);
}

static json_t *launch_json(const Explanation *explanation, const Launch *launch) {
    const Kernel *kernel = launch->kernel;
    json_t *statements = json_array();
    FOR_EACH (statement, launch->statements)
        json_array_append_new(statements, place_json(*statement));
    return json_pack("{s:s, s:i, s:o, s:b, s:f, s:f, s:o, s:s, s:s?, s:o}", "phase", phase_names[launch->phase],
                     "loop_depth", launch->loop_depth, "hash", json_sprintf("%016" PRIx64, kernel->hash), "threaded",
                     kernel->threaded, "operations", kernel->operations, "bytes", kernel->bytes, "seconds",
                     explanation->seconds ? json_real(seconds_of(explanation, kernel)) : json_null(), "schedule",
                     kernel->schedule ? kernel->schedule : "", "origin", kernel->origin, "statements", statements);
}

/* `places` has two for each write: its own, and its reader's. */
static json_t *program_json(const Explanation *explanation, Launches launches, const Place *places) {
    const Program *program = explanation->program;
    json_t *kernels = json_array(), *writes = json_array();
    FOR_EACH (launch, launches)
        json_array_append_new(kernels, launch_json(explanation, launch));
    FOR_EACH (write, program->writes) {
        json_array_append_new(writes,
                              json_pack("{s:s, s:o, s:b, s:o}", "name", write->name, "statement", place_json(places[0]),
                                        "in_place", write->in_place, "reader", place_json(places[1])));
        places += 2;
    }
    return json_pack("{s:i, s:s, s:s, s:I, s:I, s:I, s:o, s:o}", "version", JSON_VERSION, "function",
                     program->graph->name, "target", explanation->target->name, "workspace_bytes",
                     (json_int_t)workspace_bytes(explanation), "saved_bytes",
                     (json_int_t)size_of(explanation, program->saved_bytes), "prepared_bytes",
                     (json_int_t)size_of(explanation, program->prepared_bytes), "kernels", kernels, "writes", writes);
}

/* Writes as much as fits, and returns the whole length, or 0 after a failure. */
static size_t dump(json_t *json, char *buffer, size_t capacity) {
    size_t length = json_dumpb(json, buffer, capacity, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    json_decref(json);
    return length;
}

const char *explain_as_json(const Explanation *explanation) {
    Arena *arena = &explanation->context->arena;
    Launches launches = list_launches(explanation);
    Place *places = NEW_ARRAY(arena, Place, 2 * explanation->program->writes.count), *next = places;
    FOR_EACH (write, explanation->program->writes) {
        *next++ = place_of(arena, write->span);
        *next++ = place_of(arena, write->in_place ? NOWHERE : write->reader);
    }
    size_t length = dump(program_json(explanation, launches, places), NULL, 0);
    char *text = arena_allocate(arena, length + 1);
    if (!length || dump(program_json(explanation, launches, places), text, length) != length)
        fail(explanation->context, NOWHERE, "the report cannot be written as JSON: is every name and file UTF-8?");
    return text;
}
