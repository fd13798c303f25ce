#include "export/exporter.h"

#include "codegen/emit.h"
#include "device/cpu.h"
#include "lower/schedule_kernels.h"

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

static void write_image(Exporter *exporter) {
    const Export *export = exporter->export;
    FOR_EACH (exported, export->arguments)
        if (exported->argument->kind == DATUM_TENSOR)
            PUSH(exporter->arena, &exporter->tensors, exported->argument);
    ImageWriter writer = image_writer(exporter->arena);
    write_program(&writer, export->program, export->target, (Sources){0});
    write_guards(&writer, export->program->graph);
    write_results(&writer, export->result, exporter->tensors);
    exporter->image = image_finish(exporter->arena, &writer.image);
    exporter->forward = &exporter->image->header.routines[PHASE_FORWARD];
}

/* An image's code has none of the user's names, so the kernels are printed again, for people. */
static void write_kernels(Exporter *exporter) {
    const Image *image = exporter->image;
    const Program *program = exporter->export->program;
    Program distinct = {.graph = program->graph};
    bool *is_listed = NEW_ARRAY(exporter->arena, bool, image->codes.count);
    exporter->kernel_numbers = NEW_ARRAY(exporter->arena, int, image->codes.count);
    for (int n = 0; n < image->kernels.count; n++) {
        const ImageKernel *kernel = &image->kernels.items[n];
        if (kernel->phase != PHASE_FORWARD || is_listed[kernel->code])
            continue;
        is_listed[kernel->code] = true;
        exporter->kernel_numbers[kernel->code] = exporter->kernel_count++;
        PUSH(exporter->arena, &distinct.kernels, program->kernels.items[n]);
    }
    lower_all_kernels(program, exporter->export->target);
    exporter->kernels = list_kernels(&distinct, exporter->export->target, LISTING_SOURCE);
}

ExportedFiles export_program(Context *context, const Export *export) {
    Arena *arena = &context->arena;
    Exporter exporter = {.context = context,
                         .arena = arena,
                         .export = export,
                         .capitals = in_capitals(arena, export->name),
                         .flags = compiler_flags(arena, export->target)};
    write_image(&exporter);
    write_kernels(&exporter);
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
