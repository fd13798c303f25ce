/* Parses a target file: lines of `key = value` under headings, `[kind]` or `[kind name]`. */
#include "base/diagnostic.h"
#include "target/host.h"
#include "target/target.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1, LONGEST_FILE = 1 << 20 };

typedef enum { SECTION_TOP, SECTION_VECTOR, SECTION_PARALLEL, SECTION_MEMORY, SECTION_COUNT } Section;

static const char *const section_names[SECTION_COUNT] = {"", "vector", "parallel", "memory"};

typedef struct {
    Context *context;
    Target *target;
    Section section;
    Span heading;
    unsigned sections_seen, keys_seen; /* Bits. The keys are those of the current section. */
} Parser;

static Span trimmed(Span span) {
    while (span.start < span.end && isspace((unsigned char)span.source->text[span.start]))
        span.start++;
    while (span.start < span.end && isspace((unsigned char)span.source->text[span.end - 1]))
        span.end--;
    return span;
}

/* Takes what comes before the first of `separators` off the front of `rest`, and that separator too. */
static Span take_until(Span *rest, const char *separators) {
    Span front = {rest->source, rest->start, rest->start};
    while (front.end < rest->end && !strchr(separators, rest->source->text[front.end]))
        front.end++;
    rest->start = front.end < rest->end ? front.end + 1 : front.end;
    return trimmed(front);
}

static bool is_empty(Span span) {
    return span.start == span.end;
}

static const char *string_of(const Parser *parser, Span span) {
    return arena_string(&parser->context->arena, span.source->text + span.start, (size_t)(span.end - span.start));
}

/* Values. Each reader stores one in a field of its own type. */

typedef void ValueReader(Parser *parser, Span value, void *field);

static _Noreturn void expected(const Parser *parser, Span value, const char *what) {
    fail(parser->context, value, "expected %s, not `%s`", what, string_of(parser, value));
}

static void read_name(Parser *parser, Span value, void *field) {
    const char *name = string_of(parser, value), *end = name;
    while (isalnum((unsigned char)*end) || *end == '_' || *end == '-')
        end++;
    if (*end || end == name)
        expected(parser, value, "a name of letters, digits, `_` and `-`");
    *(const char **)field = name;
}

static void read_words(Parser *parser, Span value, void *field) {
    while (!is_empty(value = trimmed(value)))
        PUSH(&parser->context->arena, (Words *)field, string_of(parser, take_until(&value, " \t")));
}

static void read_count(Parser *parser, Span value, void *field) {
    char *end;
    long count = strtol(string_of(parser, value), &end, 10);
    if (*end || count < 1 || count > MAX_THREADS)
        expected(parser, value, format_string(&parser->context->arena, "a whole number from 1 to %d", MAX_THREADS));
    *(int *)field = (int)count;
}

static void read_threads(Parser *parser, Span value, void *field) {
    if (strcmp(string_of(parser, value), "host") != 0)
        read_count(parser, value, field);
}

static void read_vector_bytes(Parser *parser, Span value, void *field) {
    read_count(parser, value, field);
    int bytes = *(int *)field;
    if (bytes != 4 && bytes != 16 && bytes != 32 && bytes != 64)
        expected(parser, value, "16, 32 or 64, or 4 for no vectors");
}

static void read_version(Parser *parser, Span value, void *field) {
    (void)field;
    int version;
    read_count(parser, value, &version);
    if (version > FORMAT_VERSION)
        fail_with_help(parser->context, value, "upgrade Einloom",
                       "this target file has version %d, and the newest known is %d", version, FORMAT_VERSION);
}

static void read_size(Parser *parser, Span value, void *field) {
    if ((*(int64_t *)field = parse_size(string_of(parser, value))) < 1024)
        expected(parser, value, "a size of at least 1K, such as 32K, 2M or 1G");
}

/* Not strtod, whose decimal point is the locale's. */
static void read_real(Parser *parser, Span value, void *field) {
    const char *digit = string_of(parser, value);
    double real = 0, scale = 1;
    for (; isdigit((unsigned char)*digit); digit++)
        real = 10 * real + (*digit - '0');
    if (*digit == '.')
        while (isdigit((unsigned char)*++digit))
            real += (*digit - '0') * (scale /= 10);
    if (*digit || real <= 0 || real > INT_MAX)
        expected(parser, value, "a positive number");
    *(double *)field = real;
}

static void read_bool(Parser *parser, Span value, void *field) {
    const char *word = string_of(parser, value);
    if (strcmp(word, "true") != 0 && strcmp(word, "false") != 0)
        expected(parser, value, "`true` or `false`");
    *(bool *)field = strcmp(word, "true") == 0;
}

/* Keys. */

typedef struct {
    Section section;
    const char *name;
    ValueReader *read;
    size_t offset; /* In the section's Memory, or else in the Target. */
    enum { REQUIRED, OPTIONAL } presence;
} Key;

static const Key keys[] = {
    {SECTION_TOP, "version", read_version, 0, REQUIRED},
    {SECTION_TOP, "name", read_name, offsetof(Target, name), REQUIRED},
    {SECTION_TOP, "device", read_name, offsetof(Target, device), REQUIRED},
    {SECTION_TOP, "features", read_words, offsetof(Target, features), OPTIONAL},
    {SECTION_TOP, "flags", read_words, offsetof(Target, flags), OPTIONAL},
    {SECTION_VECTOR, "bytes", read_vector_bytes, offsetof(Target, vector_bytes), REQUIRED},
    {SECTION_VECTOR, "registers", read_count, offsetof(Target, vector_registers), REQUIRED},
    {SECTION_VECTOR, "arithmetic_per_cycle", read_count, offsetof(Target, arithmetic_per_cycle), REQUIRED},
    {SECTION_VECTOR, "arithmetic_latency", read_count, offsetof(Target, arithmetic_latency), REQUIRED},
    {SECTION_VECTOR, "loads_per_cycle", read_count, offsetof(Target, loads_per_cycle), REQUIRED},
    {SECTION_VECTOR, "fused_multiply_add", read_bool, offsetof(Target, fused_multiply_add), REQUIRED},
    {SECTION_PARALLEL, "count", read_threads, offsetof(Target, threads), REQUIRED},
    {SECTION_PARALLEL, "launch_cycles", read_real, offsetof(Target, launch_cycles), REQUIRED},
    {SECTION_MEMORY, "bytes", read_size, offsetof(Memory, bytes), OPTIONAL},
    {SECTION_MEMORY, "host_cache", read_count, offsetof(Memory, host_cache), OPTIONAL},
    {SECTION_MEMORY, "bytes_per_cycle", read_real, offsetof(Memory, bytes_per_cycle), REQUIRED},
};

static int find_key(const Parser *parser, Span span) {
    Spelling spelling = {.name = string_of(parser, span)};
    for (int n = 0; n < COUNT_OF(keys); n++) {
        if (keys[n].section != parser->section)
            continue;
        if (strcmp(keys[n].name, spelling.name) == 0)
            return n;
        spelling_consider(&spelling, keys[n].name);
    }
    fail_with_help(parser->context, span, spelling_help(&parser->context->arena, &spelling),
                   "there is no key `%s` in this section", spelling.name);
}

static void parse_setting(Parser *parser, Span line) {
    Span value = line, name = take_until(&value, "=");
    if (name.end == line.end)
        expected(parser, line, "`key = value` or a [heading]");
    int n = find_key(parser, name);
    if (parser->keys_seen & 1U << n)
        fail(parser->context, name, "`%s` is given twice", keys[n].name);
    parser->keys_seen |= 1U << n;
    Target *target = parser->target;
    char *record = (char *)target;
    if (parser->section == SECTION_MEMORY)
        record = (char *)&target->memories.items[target->memories.count - 1];
    keys[n].read(parser, trimmed(value), record + keys[n].offset);
}

/* Sections. */

static void finish_section(Parser *parser) {
    for (int n = 0; n < COUNT_OF(keys); n++)
        if (keys[n].section == parser->section && keys[n].presence == REQUIRED && !(parser->keys_seen & 1U << n))
            fail(parser->context, parser->heading, "this section has no `%s`", keys[n].name);
    parser->sections_seen |= 1U << parser->section;
    parser->keys_seen = 0;
}

static void parse_heading(Parser *parser, Span line) {
    finish_section(parser);
    Span name = trimmed((Span){line.source, line.start + 1, line.end - 1});
    const char *kind = line.source->text[line.end - 1] == ']' ? string_of(parser, take_until(&name, " \t")) : "";
    Section section = SECTION_VECTOR;
    while (section < SECTION_COUNT && strcmp(section_names[section], kind) != 0)
        section++;
    if (section == SECTION_COUNT)
        expected(parser, line, "[vector], [parallel NAME] or [memory NAME]");
    if (section == SECTION_MEMORY) {
        Memory memory = {.bytes = INT64_MAX};
        read_name(parser, trimmed(name), &memory.name);
        PUSH(&parser->context->arena, &parser->target->memories, memory);
    } else if (parser->sections_seen & 1U << section) {
        fail(parser->context, line, "a target has only one [%s] section", kind);
    }
    parser->section = section;
    parser->heading = line;
}

static void check_whole(const Parser *parser, Span start) {
    for (Section section = SECTION_VECTOR; section < SECTION_COUNT; section++)
        if (!(parser->sections_seen & 1U << section))
            fail(parser->context, start, "the target has no [%s] section", section_names[section]);
    const Target *target = parser->target;
    const char *help = "list at least two caches, nearest first and each with its `bytes`, and then main memory";
    if (target->memories.count < 3)
        fail_with_help(parser->context, start, help, "the target has too few memories");
    for (int n = 0; n < target->memories.count - 1; n++)
        if (target->memories.items[n].bytes == INT64_MAX)
            fail_with_help(parser->context, start, help, "[memory %s] has no size", target->memories.items[n].name);
}

Target *target_parse(Context *context, const Source *source) {
    if (source->length > LONGEST_FILE || strlen(source->text) != source->length)
        fail(context, NOWHERE, "%s is not a target file, which is short UTF-8 text", source->name);
    Span rest = {source, strncmp(source->text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0, (int)source->length};
    Span start = {source, rest.start, rest.start};
    Parser parser = {.context = context, .target = NEW(&context->arena, Target), .heading = start};
    parser.target->text = source->text;
    while (!is_empty(rest)) {
        Span whole_line = take_until(&rest, "\r\n"), line = take_until(&whole_line, "#");
        if (is_empty(line))
            continue;
        if (source->text[line.start] == '[')
            parse_heading(&parser, line);
        else
            parse_setting(&parser, line);
    }
    finish_section(&parser);
    check_whole(&parser, start);
    return parser.target;
}
