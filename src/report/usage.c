#include "report/usage.h"

#include "cost/cycles.h"
#include "cost/work.h"
#include "ir/rewrite.h"
#include "program/sides.h"
#include "schedule/schedule.h"

#include <math.h>

DType working_dtype(const Stage *stage) {
    return (stage->reductions.count ? stage->reductions.items[0].value : stage->stores.items[0].value)->dtype;
}

const Expr *main_load(Arena *arena, const Expr *factor) {
    Exprs loads = {0};
    expr_collect_loads(arena, factor, &loads);
    const Expr *main = NULL;
    FOR_EACH (load, loads)
        if (!main || typical_elements((*load)->tensor) > typical_elements(main->tensor))
            main = *load;
    return main;
}

static bool has_vector_loop(const Schedule *schedule) {
    FOR_EACH (loop, schedule->loops)
        if (loop->kind == LOOP_VECTOR || loop->kind == LOOP_TENSOR)
            return true;
    return false;
}

/* Signs and zero points can be shifted, so for integers only the width matters. */
static bool could_hold(DType operand, const Expr *load) {
    if (dtype_is_float(operand) || dtype_is_float(load->dtype))
        return operand == load->dtype;
    return dtype_bytes(load->dtype) <= dtype_bytes(operand);
}

static const Instruction *instruction_for(Arena *arena, const Target *target, const Stage *stage) {
    Product product = product_of(arena, stage);
    if (!product.is_contraction || !product.terms.count)
        return NULL;
    const Expr **factors = product.terms.items[0]->operands.items;
    const Expr *loads[] = {main_load(arena, factors[0]), main_load(arena, factors[1])};
    const Instruction *best = NULL;
    double highest = peak_operations(target, working_dtype(stage));
    FOR_EACH (instruction, target->instructions) {
        DType input = instruction->operands[ROLE_INPUT].dtype, weight = instruction->operands[ROLE_WEIGHT].dtype;
        for (int side = 0; side < 2 && loads[0] && loads[1]; side++) {
            /* Beside quantised weights, an input of floats could be quantised too. */
            bool is_quantizable = dtype_is_byte(weight) && dtype_is_float(loads[side]->dtype);
            if ((is_quantizable || could_hold(input, loads[side])) && could_hold(weight, loads[1 - side]) &&
                peak_with(target, instruction) > highest) {
                best = instruction;
                highest = peak_with(target, instruction);
            }
        }
    }
    return best;
}

static double busy_threads(const Kernel *kernel, int threads, const int64_t *slots) {
    if (kernel->blocks)
        return fmin(threads, fmax(1, size_at(kernel->blocks, slots)));
    if (!kernel->threaded)
        return 1;
    double tasks = fmax(1, size_at(kernel->sharing.tasks, slots));
    return fmax(1, fmin(tasks, fmin(threads, kernel->sharing.width)));
}

Usage usage_of(Arena *arena, const Target *target, const Kernel *kernel, const int64_t *slots) {
    Usage usage = {.lanes = 1, .threads = 1, .busy_threads = 1};
    if (kernel->kind != KERNEL_GENERATED)
        return usage;
    target = side_target(target, kernel->on_device);
    usage.threads = target->threads;
    usage.busy_threads = busy_threads(kernel, target->threads, slots);
    double all = 0, most_scalar = 0;
    for (int n = 0; n < kernel->stages.count; n++) {
        const Stage *stage = kernel->stages.items[n];
        double operations = fmax(1, stage_operations(arena, stage));
        int lanes = target->block_threads ? 1 : vector_lanes(target, working_dtype(stage));
        all += operations;
        if (lanes > 1 && !has_vector_loop(kernel->schedules.items[n])) {
            usage.scalar_share += operations;
            usage.lanes = operations > most_scalar ? lanes : usage.lanes;
            usage.scalar_stage = operations > most_scalar ? n : usage.scalar_stage;
            most_scalar = fmax(most_scalar, operations);
        }
        const Instruction *unused = kernel->instructions.items[n] ? NULL : instruction_for(arena, target, stage);
        if (unused && operations > usage.narrow_share) {
            usage.unused = unused;
            usage.narrow_stage = n;
            usage.narrow_share = operations;
        }
    }
    usage.scalar_share /= fmax(1, all);
    usage.narrow_share /= fmax(1, all);
    return usage;
}
