/* The weights file: its header, the stored arguments that the forward phase reads or writes, and what the prepare phase
 * made of the others. So the exported code prepares nothing, and can use the file where it lies. */
#include "export/exporter.h"

#include "compile/executable.h"
#include "formats/array.h"

#include <string.h>

static int64_t aligned(int64_t bytes) {
    return (int64_t)round_up_to_alignment((size_t)bytes);
}

static bool is_used(const Exporter *exporter, const Argument *argument) {
    FOR_ROWS (number, exporter->image->indices, exporter->forward->buffers) {
        const ImageBuffer *buffer = &exporter->image->buffers.items[*number];
        if (buffer->area == AREA_INPUT && buffer->index == argument->input)
            return true;
    }
    return argument->is_written;
}

void lay_out_weights(Exporter *exporter) {
    int64_t offset = WEIGHTS_HEADER_BYTES;
    FOR_EACH (exported, exporter->export->arguments) {
        const Argument *argument = exported->argument;
        if (!exported->is_stored || !is_used(exporter, argument))
            continue;
        int64_t bytes = argument_size(argument) * dtype_bytes(argument->dtype);
        PUSH(exporter->arena, &exporter->stored,
             (StoredTensor){exported, distinct_name(exporter, "offset", exported->name), offset, bytes});
        exporter->writes_weights |= argument->is_written;
        offset += aligned(bytes);
    }
    exporter->prepared_at = NEW_ARRAY(exporter->arena, int64_t, exporter->image->buffers.count);
    FOR_ROWS (number, exporter->image->indices, exporter->forward->buffers) {
        if (exporter->image->buffers.items[*number].area != AREA_PREPARED)
            continue;
        exporter->prepared_at[*number] = offset;
        offset += aligned(exporter->image->buffers.items[*number].bytes);
    }
    exporter->has_weights = exporter->stored.count || offset > WEIGHTS_HEADER_BYTES;
    exporter->weights_bytes = offset + BUFFER_ALIGNMENT;
}

/* The prepare phase alone, so that no other kernel is compiled. */
static Program *preparation(Arena *arena, const Program *whole) {
    Program *program = arena_copy(arena, whole, sizeof *whole);
    program->phases[PHASE_FORWARD] = program->phases[PHASE_BACKWARD] = (Commands){0};
    program->kernels = (__typeof__(program->kernels)){0};
    FOR_EACH (kernel, whole->kernels)
        if ((*kernel)->phase == PHASE_PREPARE)
            PUSH(arena, &program->kernels, *kernel);
    return program;
}

/* Kernels are portable C: those scheduled for another processor run here too, when built with this one's flags. */
static const Target *runnable_here(Context *context, const Target *target) {
    if (!target_missing_feature(target))
        return target;
    const Target *host = target_load(context, NULL);
    Target *runnable = arena_copy(&context->arena, target, sizeof *target);
    runnable->features = host->features;
    runnable->flags = host->flags;
    return runnable;
}

static void prepare(const Exporter *exporter, char *file) {
    const Export *export = exporter->export;
    const ImageHeader *header = &exporter->image->header;
    Frame frame = {.inputs = NEW_ARRAY(exporter->arena, void *, header->input_count),
                   .outputs = NEW_ARRAY(exporter->arena, void *, header->output_count),
                   .slots = NEW_ARRAY(exporter->arena, int64_t, header->slot_count)};
    FOR_EACH (exported, export->arguments)
        if (exported->is_stored && exported->argument->input >= 0)
            frame.inputs[exported->argument->input] = exported->elements;
    Executable *executable = executable_build(exporter->context, preparation(exporter->arena, export->program),
                                              runnable_here(exporter->context, export->target));
    bool succeeded = executable_run(executable, PHASE_PREPARE, &frame, NULL, exporter->context);
    for (int n = 0; n < exporter->image->buffers.count && succeeded; n++)
        if (exporter->prepared_at[n])
            memcpy(file + exporter->prepared_at[n], executable_prepared(executable, n),
                   (size_t)exporter->image->buffers.items[n].bytes);
    executable_free(executable);
    if (!succeeded)
        fail_again(exporter->context);
}

const void *make_weights(const Exporter *exporter, uint64_t fingerprint) {
    char *file = allocate_elements(exporter->arena, (size_t)exporter->weights_bytes);
    uint64_t numbers[] = {WEIGHTS_VERSION, fingerprint};
    memcpy(stpcpy(file, WEIGHTS_MAGIC), numbers, sizeof numbers);
    FOR_EACH (stored, exporter->stored)
        if (stored->bytes)
            memcpy(file + stored->offset, stored->exported->elements, (size_t)stored->bytes);
    if (exporter->image->header.routines[PHASE_PREPARE].steps.count)
        prepare(exporter, file);
    return file;
}
