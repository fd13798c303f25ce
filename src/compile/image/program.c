/* Writes a host program's buffers, kernels and checks, as its commands meet them. */
#include "compile/image/writer.h"

#include "codegen/c/print_c.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "runtime/runtime.h"
#include "stage_passes/assign_devices.h"
#include "stage_passes/unattended.h"

#include <assert.h>
#include <string.h>
#include <xxhash.h>

static Phase phase_in_hand(const ImageWriter *writer) {
    return (Phase)(writer->routine - writer->image.header.routines);
}

/* Buffers. */

static Rows write_doubtful_extents(ImageWriter *writer, const Tensor *tensor) {
    Exprs doubtful = {0};
    FOR_EACH (extent, tensor->shape)
        if ((*extent)->min <= 0)
            PUSH(writer->arena, &doubtful, *extent);
    return write_phase_formulas(writer, doubtful);
}

static ImageBuffer describe_buffer(ImageWriter *writer, const Buffer *buffer, const Tensor *tensor) {
    const Graph *graph = writer->program->graph;
    ImageBuffer row = {.area = buffer->area, .side = buffer->side, .index = buffer->index};
    if (row.area == AREA_OUTPUT && graph->outputs.items[row.index].input >= 0) {
        row.area = AREA_INPUT;
        row.index = graph->outputs.items[row.index].input;
    }
    if (row.area == AREA_INPUT) {
        row.doubtful_extents = write_doubtful_extents(writer, graph->inputs.items[row.index].tensor);
    } else if (row.area == AREA_OUTPUT) {
        row.doubtful_extents = write_doubtful_extents(writer, graph->outputs.items[row.index].tensor);
    } else if (row.area == AREA_LITERAL) {
        row.bytes = dtype_bytes(tensor->dtype);
        FOR_EACH (extent, tensor->shape)
            row.bytes *= (*extent)->value.integer;
        row.index = write_bytes(writer, buffer->data, (size_t)row.bytes).first;
    } else if (row.area == AREA_PREPARED) {
        assert(expr_is_constant(buffer->bytes) && "the prepare phase depends on no run-time size");
        row.bytes = buffer->bytes->value.integer;
        row.origin = buffer->origin ? buffer->origin->value.integer : 0;
    } else {
        row.offset = write_phase_formula(writer, buffer->offset);
    }
    return row;
}

static int32_t use_buffer(ImageWriter *writer, const Tensor *tensor, Side side) {
    int number = side == SIDE_DEVICE ? tensor->device_buffer : tensor->buffer, mark = 1 + (int)phase_in_hand(writer);
    if (!writer->used_in[number])
        writer->image.buffers.items[number] = describe_buffer(writer, &writer->program->buffers.items[number], tensor);
    if (writer->used_in[number] != mark)
        PUSH(writer->arena, &writer->used, number);
    writer->used_in[number] = mark;
    return number;
}

static Rows use_buffers(ImageWriter *writer, Tensors tensors, Side side) {
    Rows rows = {writer->image.indices.count, tensors.count};
    FOR_EACH (tensor, tensors)
        PUSH(writer->arena, &writer->image.indices, use_buffer(writer, *tensor, side));
    return rows;
}

Formula write_loaded_formula(ImageWriter *writer, const Expr *x) {
    Exprs loads = {0};
    expr_collect_loads(writer->arena, x, &loads);
    FOR_EACH (load, loads)
        use_buffer(writer, (*load)->tensor, SIDE_HOST);
    return write_phase_formula(writer, x);
}

/* Checks. */

static int add_check(ImageWriter *writer, const Node *check, ImageCheck row) {
    row.message = write_string(writer, check->message);
    row.help = write_string(writer, check->help);
    row.source = writer->sources.count - 1;
    while (row.source >= 0 && writer->sources.items[row.source] != check->span.source)
        row.source--;
    row.prints = check->prints;
    row.printed_dtype = check->printed_dtype;
    row.start = check->span.start;
    row.end = check->span.end;
    return APPEND_ROWS(writer, checks, &row, 1).first;
}

int write_check(ImageWriter *writer, const Node *check) {
    ImageCheck row = {.condition = write_loaded_formula(writer, check->value)};
    Formula shown[check->shown.count + 1];
    for (int n = 0; n < check->shown.count; n++)
        shown[n] = write_loaded_formula(writer, check->shown.items[n]);
    row.shown = APPEND_ROWS(writer, formulas, shown, check->shown.count);
    return add_check(writer, check, row);
}

/* The kernel computes the condition and the values, so their formulas have no terms. */
static int write_device_check(ImageWriter *writer, const Node *check) {
    const Formula *shown = NEW_ARRAY(writer->arena, Formula, check->shown.count);
    return add_check(writer, check, (ImageCheck){.shown = APPEND_ROWS(writer, formulas, shown, check->shown.count)});
}

/* Kernels. */

static int write_code(ImageWriter *writer, CodeForm form, const void *bytes, size_t length) {
    const void *key = (const void *)(uintptr_t)(XXH3_64bits_withSeed(bytes, length, form) | 1);
    const int *known = map_get(&writer->code_numbers, key);
    const ImageCode *equal = known ? &writer->image.codes.items[*known] : NULL;
    if (equal && equal->form == form && (size_t)equal->bytes.count == length &&
        memcmp(writer->image.bytes.items + equal->bytes.first, bytes, length) == 0)
        return *known;
    if (form == FORM_MACHINE_CODE)
        runtime_count_compiled(1);
    ImageCode code = {form, write_bytes(writer, bytes, length)};
    int number = APPEND_ROWS(writer, codes, &code, 1).first;
    map_put(&writer->code_numbers, key, arena_copy(writer->arena, &number, sizeof number));
    return number;
}

static void describe_generated(ImageWriter *writer, const Kernel *kernel, ImageKernel *row) {
    Side memory = memory_side(writer->program, kernel);
    row->buffers = use_buffers(writer, kernel->parameters, memory);
    row->integers = write_phase_formulas(writer, kernel->integers);
    CodeForm source_form = kernel->on_device ? FORM_DEVICE_SOURCE : FORM_C_SOURCE;
    row->code = write_code(writer, kernel->code.is_machine_code ? FORM_MACHINE_CODE : source_form, kernel->code.bytes,
                           kernel->code.length);
    row->tasks = write_phase_formula(writer, kernel->sharing.tasks);
    row->blocks = kernel->sharing.blocks;
    row->width = kernel->sharing.width;
    row->parts = kernel->sharing.parts;
    row->grid = write_phase_formula(writer, kernel->blocks);
    row->block_threads = kernel->block_threads;
    row->shared_bytes = kernel->shared_bytes;
    if (!kernel->check)
        return;
    row->check = write_device_check(writer, kernel->check->node);
    row->alarm = use_buffer(writer, kernel->check->alarm, memory);
    row->report = use_buffer(writer, kernel->check->report, memory);
}

static Rows write_constants(ImageWriter *writer, Integers values) {
    Rows rows = {writer->image.formulas.count, values.count};
    FOR_EACH (value, values) {
        ImageTerm term = {OP_CONSTANT, DTYPE_INDEX, .value.integer = *value};
        PUSH(writer->arena, &writer->image.formulas, APPEND_ROWS(writer, terms, &term, 1));
    }
    return rows;
}

static void describe_operator(ImageWriter *writer, const Kernel *kernel, ImageKernel *row) {
    const VendorCall *call = kernel->vendor;
    Tensors tensors = {0};
    row->views = (Rows){writer->image.views.count, call->operands.count};
    FOR_EACH (operand, call->operands) {
        ImageView view = {operand->tensor->dtype, .repeat_stride = operand->repeat_stride,
                          .is_fixed = operand->is_fixed};
        view.offset = write_phase_formula(writer, operand->offset);
        view.shape = write_constants(writer, operand->shape);
        view.strides = write_constants(writer, operand->strides);
        APPEND_ROWS(writer, views, &view, 1);
        PUSH(writer->arena, &tensors, operand->tensor);
    }
    row->buffers = use_buffers(writer, tensors, memory_side(writer->program, kernel));
    row->name = write_string(writer, call->name);
    row->operator_number = call->number;
    row->attributes = APPEND_ROWS(writer, integers, call->attributes.items, call->attributes.count);
    row->repeats = call->repeats;
}

static void describe_transfer(ImageWriter *writer, const Kernel *kernel, ImageKernel *row) {
    const Tensor *tensor = kernel->parameters.items[0];
    int32_t buffers[2];
    buffers[0] = use_buffer(writer, tensor, row->side);
    buffers[1] = use_buffer(writer, tensor, row->side == SIDE_HOST ? SIDE_DEVICE : SIDE_HOST);
    row->buffers = APPEND_ROWS(writer, indices, buffers, COUNT_OF(buffers));
    row->name = write_string(writer, tensor->name);
    ImageView view = {.dtype = tensor->dtype};
    view.shape = write_phase_formulas(writer, tensor->shape);
    view.strides = write_phase_formulas(writer, tensor->strides);
    row->views = APPEND_ROWS(writer, views, &view, 1);
}

int write_kernel(ImageWriter *writer, const Command *launch) {
    const Kernel *kernel = launch->kernel;
    ImageKernel row = {kernel->kind, phase_in_hand(writer), kernel->on_device ? SIDE_DEVICE : SIDE_HOST, .check = -1};
    if (kernel->kind == KERNEL_GENERATED)
        describe_generated(writer, kernel, &row);
    else if (kernel->kind == KERNEL_OPERATOR)
        describe_operator(writer, kernel, &row);
    else
        describe_transfer(writer, kernel, &row);
    if (row.phase == PHASE_PREPARE)
        row.written =
            use_buffers(writer, command_effects(writer->arena, launch).writes, memory_side(writer->program, kernel));
    Kernel *const *listed = map_get(&writer->kernel_numbers, kernel);
    assert(listed && "every launched kernel is in the program's list");
    int number = (int)(listed - writer->program->kernels.items);
    writer->image.kernels.items[number] = row;
    return number;
}

/* Routines. */

/* The largest size that is a constant, and each of the others. */
static Rows write_scratch_sizes(ImageWriter *writer, Side side) {
    const Expr *fixed = NULL;
    Exprs sizes = {0};
    for (int n = 0; n < writer->program->kernels.count; n++) {
        const ImageKernel *row = &writer->image.kernels.items[n];
        const Expr *bytes = writer->program->kernels.items[n]->scratch_bytes;
        if (!bytes || row->phase != phase_in_hand(writer) || row->side != side)
            continue;
        if (expr_is_constant(bytes))
            fixed = fixed && fixed->value.integer >= bytes->value.integer ? fixed : bytes;
        else if (exprs_find(sizes, bytes) < 0)
            PUSH(writer->arena, &sizes, bytes);
    }
    return write_phase_formulas(writer, fixed ? exprs_prepend(writer->arena, fixed, sizes) : sizes);
}

static Rows write_passed_scalars(ImageWriter *writer) {
    int first = writer->image.scalars.count;
    FOR_EACH (scalar, writer->program->scalars) {
        DType bits = dtype_of_bits(writer->program->graph->inputs.items[scalar->input].tensor->dtype);
        if (scalar->is_read_in[phase_in_hand(writer)])
            PUSH(writer->arena, &writer->image.scalars, (ImageScalar){scalar->input, scalar->slot, bits});
    }
    return (Rows){first, writer->image.scalars.count - first};
}

static void write_routine(ImageWriter *writer, Phase phase) {
    const Program *program = writer->program;
    ImageRoutine *routine = writer->routine = &writer->image.header.routines[phase];
    writer->used.count = 0;
    write_steps(writer, program->phases[phase]);
    routine->buffers = APPEND_ROWS(writer, indices, writer->used.items, writer->used.count);
    routine->scalars = write_passed_scalars(writer);
    routine->workspace_bytes[SIDE_HOST] = write_phase_formula(writer, program->workspace_bytes[phase]);
    routine->workspace_bytes[SIDE_DEVICE] = write_phase_formula(writer, program->device_bytes.workspace[phase]);
    for (Side side = 0; side < SIDE_COUNT; side++)
        routine->scratch_bytes[side] = write_scratch_sizes(writer, side);
}

/* The whole. */

static void write_backward_reads(ImageWriter *writer) {
    const Program *program = writer->program;
    const Graph *graph = program->graph;
    int count = graph->inputs.count + graph->outputs.count;
    uint8_t *reads = NEW_ARRAY(writer->arena, uint8_t, count);
    for (int n = 0; program->backward_reads_input && n < graph->inputs.count; n++)
        reads[n] = program->backward_reads_input[n] ? READS_TENSOR : 0;
    for (int n = 0; program->backward_reads_output && n < graph->outputs.count; n++) {
        reads[graph->inputs.count + n] = program->backward_reads_output[n] ? READS_TENSOR : 0;
        if (program->backward_reads_output[n] && graph->outputs.items[n].input >= 0)
            reads[graph->outputs.items[n].input] |= READS_NEW_VALUE;
    }
    FOR_EACH (scalar, program->scalars)
        reads[scalar->input] |= scalar->is_read_in[PHASE_BACKWARD] ? READS_TENSOR : 0;
    APPEND_ROWS(writer, backward_reads, reads, count);
}

static void write_toolchain(ImageWriter *writer, Side side, const Target *target) {
    bool has_sources = false;
    FOR_EACH (code, writer->image.codes)
        has_sources |= code->form == (side == SIDE_HOST ? FORM_C_SOURCE : FORM_DEVICE_SOURCE);
    if (!has_sources)
        return;
    ImageToolchain *toolchain = &writer->image.header.toolchains[side];
    toolchain->prelude = write_string(writer, emit_prelude(writer->arena, target));
    toolchain->flags = (Rows){writer->image.indices.count, target->flags.count};
    FOR_EACH (flag, target->flags)
        PUSH(writer->arena, &writer->image.indices, write_string(writer, *flag));
}

void write_program(ImageWriter *writer, const Program *program, const Target *target, Sources sources) {
    ImageHeader *header = &writer->image.header;
    header->input_count = program->graph->inputs.count;
    header->output_count = program->graph->outputs.count;
    header->slot_count = program->graph->builder->slot_count;
    writer->program = program;
    writer->sources = sources;
    writer->used_in = NEW_ARRAY(writer->arena, int, program->buffers.count);
    for (int n = 0; n < program->buffers.count; n++)
        PUSH(writer->arena, &writer->image.buffers, (ImageBuffer){.area = AREA_WORKSPACE});
    FOR_EACH (kernel, program->kernels) {
        map_put(&writer->kernel_numbers, *kernel, kernel);
        PUSH(writer->arena, &writer->image.kernels, (ImageKernel){.phase = PHASE_COUNT});
    }
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        write_routine(writer, phase);
    header->saved_bytes[SIDE_HOST] = write_phase_formula(writer, program->saved_bytes);
    header->saved_bytes[SIDE_DEVICE] = write_phase_formula(writer, program->device_bytes.saved);
    write_backward_reads(writer);
    for (Side side = 0; side < SIDE_COUNT; side++)
        write_toolchain(writer, side, side_target(target, side));
}
