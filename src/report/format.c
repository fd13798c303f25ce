#include "report/format.h"

const char *with_prefix(Arena *arena, double value, const char *unit) {
    static const char *const prefixes[] = {"n", "u", "m", "", "k", "M", "G", "T"};
    int prefix = 3;
    for (; value >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++)
        value /= 1000;
    for (; value > 0 && value < 1 && prefix > 0; prefix--)
        value *= 1000;
    return format_string(arena, "%.3g%s%s%s", value, *unit || *prefixes[prefix] ? " " : "", prefixes[prefix], unit);
}

/* Writes as much as fits, and returns the whole length, or 0 after a failure. */
static size_t dump(json_t *json, char *buffer, size_t capacity) {
    size_t length = json_dumpb(json, buffer, capacity, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    json_decref(json);
    return length;
}

const char *json_in_arena(Context *context, json_t *(*make)(const void *data), const void *data) {
    size_t length = dump(make(data), NULL, 0);
    char *text = arena_allocate(&context->arena, length + 1);
    if (!length || dump(make(data), text, length) != length)
        fail(context, NOWHERE, "the report cannot be written as JSON: is every name and file UTF-8?");
    return text;
}
