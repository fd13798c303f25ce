#include "export/exporter.h"

#include "device/cpu.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

static const char *in_capitals(Arena *arena, const char *name) {
    char *capitals = arena_string(arena, name, strlen(name));
    for (char *at = capitals; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return capitals;
}

static const char *compiler_flags(Arena *arena, const Target *target) {
    Text flags = {.arena = arena};
    for (const char *const *flag = cpu_code_flags; *flag; flag++)
        text_format(&flags, "%s%s", flags.length ? " " : "", *flag);
    FOR_EACH (flag, target->flags)
        text_format(&flags, " %s", *flag);
    return flags.bytes;
}

ExportedFiles export_program(Context *context, const Export *export) {
    Arena *arena = &context->arena;
    Exporter exporter = {.context = context,
                         .arena = arena,
                         .export = export,
                         .capitals = in_capitals(arena, export->name),
                         .flags = compiler_flags(arena, export->target)};
    survey_forward(&exporter);
    list_fields(&exporter);
    lay_out_weights(&exporter);
    const char *header = print_header(&exporter), *code = print_source(&exporter);
    /* The code decides where each weight lies, and does not depend on their values. */
    uint64_t fingerprint = XXH3_64bits_withSeed(code, strlen(code), XXH3_64bits(header, strlen(header)));
    const char *source = format_string(arena,
                                       "/* Written by Einloom. %s.h says how to build and call it. */\n"
                                       "#define FINGERPRINT 0x%016" PRIx64 "u\n%s",
                                       export->name, fingerprint, code);
    return (ExportedFiles){.header = header,
                           .source = source,
                           .flags = exporter.flags,
                           .weights = make_weights(&exporter, fingerprint),
                           .weights_bytes = (size_t)exporter.weights_bytes};
}
