/* The weights file: its header, the stored arguments that the forward phase reads or writes, and what the prepare phase
 * made of the others. So the exported code prepares nothing, and can use the file where it lies. */
#include "export/exporter.h"

#include "formats/array.h"
#include "ir/index.h"
#include "program/command.h"
#include "runtime/runtime.h"

#include <string.h>

static int64_t aligned(int64_t bytes) {
    return divide_up(bytes, BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT;
}

static bool is_used(const Exporter *exporter, const Argument *argument) {
    const Program *program = exporter->export->program;
    for (int n = 0; n < program->buffers.count; n++) {
        const Buffer *buffer = &program->buffers.items[n];
        if (exporter->tensor_in[n] && buffer->area == AREA_INPUT && buffer->index == argument->input)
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
    exporter->prepared_at = offset;
    exporter->weights_bytes = offset + aligned(exporter->export->program->prepared_bytes->max) + BUFFER_ALIGNMENT;
}

/* The prepare phase alone, with the tensors that it hands on at fixed addresses in `prepared`. */
static Program *preparation(Arena *arena, const Program *whole, const char *prepared) {
    Program *program = arena_copy(arena, whole, sizeof *whole);
    program->phases[PHASE_FORWARD] = program->phases[PHASE_BACKWARD] = (Commands){0};
    program->prepared_bytes = index_constant(whole->graph->builder, 0);
    program->buffers.items = arena_copy(arena, whole->buffers.items, sizeof(Buffer) * (size_t)whole->buffers.count);
    FOR_EACH (buffer, program->buffers)
        if (buffer->area == AREA_PREPARED)
            *buffer = (Buffer){.area = AREA_LITERAL, .data = prepared + buffer->offset->max};
    program->kernels = (__typeof__(program->kernels)){0};
    CommandList commands = all_commands(arena, program);
    FOR_EACH (command, commands)
        if ((*command)->kind == COMMAND_LAUNCH)
            PUSH(arena, &program->kernels, (*command)->kernel);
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

static void prepare(const Exporter *exporter, const char *prepared) {
    const Export *export = exporter->export;
    const Graph *graph = export->program->graph;
    Frame frame = {.inputs = NEW_ARRAY(exporter->arena, void *, graph->inputs.count),
                   .outputs = NEW_ARRAY(exporter->arena, void *, graph->outputs.count),
                   .slots = NEW_ARRAY(exporter->arena, int64_t, graph->builder->slot_count)};
    FOR_EACH (exported, export->arguments)
        if (exported->is_stored && exported->argument->input >= 0)
            frame.inputs[exported->argument->input] = exported->elements;
    Executable *executable =
        executable_build(exporter->context, preparation(exporter->arena, export->program, prepared),
                         runnable_here(exporter->context, export->target));
    bool succeeded = executable_run(executable, PHASE_PREPARE, &frame, NULL, exporter->context);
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
    if (exporter->export->program->phases[PHASE_PREPARE].count)
        prepare(exporter, file + exporter->prepared_at);
    return file;
}
