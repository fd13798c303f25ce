#include "stage_passes/unattended.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "stage_passes/assign_devices.h"

/* The number of an input that the caller has on the host, or -1. */
static int host_input(const Graph *graph, const Tensor *tensor) {
    for (int n = 0; !tensor->producer && n < graph->inputs.count; n++)
        if (graph->inputs.items[n].tensor == tensor)
            return input_side(graph, n) == SIDE_HOST ? n : -1;
    return -1;
}

/* Checks. A check of data on the device becomes stores that report a failure. They join the kernel that computes the
 * checked value, if that kernel is the last one before the check.
 *   before: worst = max(ids[i] if ids[i] >= 10);  check worst == nothing
 *   after:  total = max(ids[i] if ids[i] >= 10);  worst = total;  report[:] = (1, total) if total != nothing */

static bool reads_device(const Plan *plan, const Command *check) {
    Tensors reads = command_effects(plan->builder->arena, check).reads;
    FOR_EACH (tensor, reads)
        if (!(*tensor)->data && host_input(plan->graph, *tensor) < 0)
            return true;
    return false;
}

/* Whether the command is a lone point of work on the device, each of whose stores sets a tensor of rank 0. */
static bool can_take_check(const Command *command) {
    const Stage *stage = only_stage(command);
    if (!stage || !command->kernel->on_device || command->kernel->check || command->kernel->shared.count ||
        stage->axes.count)
        return false;
    FOR_EACH (store, stage->stores)
        if (store->target->operands.count || store->reducer != OP_NONE || !expr_is(store->guard, true))
            return false;
    return true;
}

static Tensor *new_words(Builder *builder, const char *name, int count, int depth) {
    const Expr *length = index_constant(builder, count);
    Tensor *tensor = tensor_new(builder, name, DTYPE_I64, (Exprs){&length, 1, 1});
    tensor->strides = row_major_strides(builder, tensor->shape);
    tensor->depth = depth;
    return tensor;
}

static void store_word(Builder *builder, Stage *stage, Tensor *tensor, int place, const Expr *value,
                       const Expr *guard) {
    const Expr *subscript = index_constant(builder, place);
    PUSH(builder->arena, &stage->stores,
         (Store){expr_load(builder, tensor, &subscript), expr_cast(builder, value, DTYPE_I64), guard, OP_NONE});
}

static void add_check(Builder *builder, Kernel *kernel, const Node *node, int depth) {
    Stage *stage = kernel->stages.items[0];
    Map stored = {.arena = builder->arena};
    FOR_EACH (store, stage->stores)
        map_put(&stored, store->target, store->value);
    DeviceCheck *check = kernel->check = NEW(builder->arena, DeviceCheck);
    check->node = node;
    check->alarm = new_words(builder, "alarm", 1, depth);
    check->report = new_words(builder, "report", 1 + node->shown.count, depth);
    const Expr *fails = expr_not(builder, expr_replace(builder, node->value, &stored));
    const Expr *one = expr_integer(builder, DTYPE_I64, 1);
    for (int n = 0; n < node->shown.count; n++)
        store_word(builder, stage, check->report, 1 + n, expr_replace(builder, node->shown.items[n], &stored), fails);
    store_word(builder, stage, check->report, 0, one, fails);
    store_word(builder, stage, check->alarm, 0, one, fails);
}

static void move_checks(Plan *plan, Commands *block, int depth) {
    Arena *arena = plan->builder->arena;
    int kept = 0;
    FOR_EACH (item, *block) {
        Command command = *item;
        move_checks(plan, &command.body, depth + 1);
        if (command.kind != COMMAND_CHECK || command.node->prints || !reads_device(plan, &command)) {
            block->items[kept++] = command;
            continue;
        }
        if (!kept || !can_take_check(&block->items[kept - 1])) {
            block->items[kept] = launch_of(arena, NEW(arena, Stage), command.node->span);
            block->items[kept++].kernel->on_device = true;
        }
        add_check(plan->builder, block->items[kept - 1].kernel, command.node, depth);
    }
    block->count = kept;
}

void check_on_device(Plan *plan) {
    for (Phase phase = PHASE_FORWARD; phase < PHASE_COUNT; phase++)
        move_checks(plan, &plan->program->phases[phase], 0);
}

/* Scalars. A float argument, or any other input of rank 0 on the host, travels in the launch itself.
 *   before: send rate;  y[i] = x[i] * rate
 *   after:  y[i] = x[i] * bitcast(rate_bits, f64) */

DType dtype_of_bits(DType dtype) {
    if (!dtype_is_float(dtype))
        return dtype;
    if (dtype_bytes(dtype) == 2)
        return DTYPE_U16;
    return dtype == DTYPE_F32 ? DTYPE_U32 : DTYPE_I64;
}

static bool can_pass(const Plan *plan, int input) {
    if (input < 0)
        return false;
    FOR_EACH (output, plan->graph->outputs)
        if (output->input == input)
            return false;
    const Input *given = &plan->graph->inputs.items[input];
    return !given->tensor->shape.count && given->phase != PHASE_PREPARE;
}

/* The expression that replaces loads of the scalar input. `values` remembers it for each input. */
static const Expr *passed_value(Plan *plan, Map *values, int input, Phase phase) {
    Builder *builder = plan->builder;
    const Tensor *tensor = plan->graph->inputs.items[input].tensor;
    if (!map_get(values, tensor)) {
        const Expr *symbol = index_symbol(builder, tensor->name, -INDEX_UNBOUNDED, INDEX_UNBOUNDED);
        const Expr *bits = expr_cast(builder, expr_cast(builder, symbol, DTYPE_I64), dtype_of_bits(tensor->dtype));
        map_put(values, tensor, dtype_is_float(tensor->dtype) ? expr_bitcast(builder, bits, tensor->dtype) : bits);
        PUSH(builder->arena, &plan->program->scalars, (PassedScalar){.input = input, .slot = symbol->slot});
    }
    FOR_EACH (scalar, plan->program->scalars)
        scalar->is_read_in[phase] |= scalar->input == input;
    return map_get(values, tensor);
}

static bool has_loaded_extent(Exprs indices) {
    FOR_EACH (index, indices)
        if ((*index)->extent->has_load)
            return true;
    return false;
}

static void pass_in_block(Plan *plan, Map *values, Commands block, Phase phase) {
    FOR_EACH (command, block) {
        pass_in_block(plan, values, command->body, phase);
        const Kernel *kernel = command->kernel;
        if (!kernel || !kernel->on_device || has_loaded_extent(kernel->shared))
            continue;
        FOR_EACH (stage, kernel->stages) {
            Exprs loads = stage_loads(plan->builder->arena, *stage);
            FOR_EACH (load, loads) {
                int input = (*load)->operands.count ? -1 : host_input(plan->graph, (*load)->tensor);
                if (can_pass(plan, input))
                    stage_replace(plan->builder, *stage, *load, passed_value(plan, values, input, phase));
            }
        }
    }
}

void pass_scalars(Plan *plan) {
    Map values = {.arena = plan->builder->arena};
    for (Phase phase = PHASE_FORWARD; phase < PHASE_COUNT; phase++)
        pass_in_block(plan, &values, plan->program->phases[phase], phase);
}
