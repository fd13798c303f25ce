#include "cost/cycles.h"

#include "ir/product.h"
#include "ir/rewrite.h"

#include <math.h>

double points_used(Arena *arena, const Stage *stage, const Expr *x) {
    LOCAL_ARENA(scratch, arena);
    Exprs indices = stage_indices(scratch, stage);
    double points = 1;
    FOR_EACH (index, indices)
        points *= expr_uses(x, *index) ? fmax(1, typical_value((*index)->extent)) : 1;
    return points;
}

double elements_touched(Arena *arena, const Stage *stage, const Expr *access) {
    return fmin(points_used(arena, stage, access), typical_elements(access->tensor));
}

double stage_operations(Arena *arena, const Stage *stage) {
    double at_each_step = 0, at_each_point = 0;
    Exprs guards = reduction_guards(arena, stage);
    LOCAL_ARENA(scratch, arena);
    Exprs terms = {0};
    FOR_EACH (reduction, stage->reductions)
        PUSH(scratch, &terms, guards.count ? reduction->value->operands.items[1] : reduction->value);
    Exprs parts = exprs_parts(scratch, terms, false); /* What several terms share is computed once. */
    FOR_EACH (part, parts)
        at_each_step += instruction_count(*part);
    at_each_step += terms.count;
    FOR_EACH (guard, guards)
        at_each_step *= typical_share(*guard);
    FOR_EACH (store, stage->stores)
        at_each_point += (store->reducer != OP_NONE) + arithmetic_count(arena, store->value);
    return typical_points(stage->axes) * (at_each_point + at_each_step * typical_points(stage->reduced));
}

double stage_bytes(Arena *arena, const Stage *stage) {
    LOCAL_ARENA(scratch, arena);
    Exprs accesses = stage_accesses(scratch, stage);
    Map seen = {.arena = scratch};
    double bytes = 0;
    FOR_EACH (access, accesses) {
        const Tensor *tensor = (*access)->tensor;
        double points = 0;
        if (tensor->scope != SCOPE_GLOBAL || !map_add(&seen, tensor))
            continue;
        FOR_EACH (other, accesses)
            points += (*other)->tensor == tensor ? points_used(arena, stage, *other) : 0;
        bytes += fmin(points, typical_elements(tensor)) * dtype_bytes(tensor->dtype);
    }
    return bytes;
}

double typical_elements(const Tensor *tensor) {
    return typical_volume(tensor->shape);
}

double typical_bytes(const Tensor *tensor) {
    return typical_elements(tensor) * dtype_bytes(tensor->dtype);
}

int vector_lanes(const Target *target, DType widest) {
    int lanes = target->vector_bytes / (dtype_bytes(widest) > 4 ? 8 : 4);
    return lanes > 1 ? lanes : 1;
}

double instruction_count(const Expr *x) {
    bool on_indices = x->dtype == DTYPE_INDEX && !x->has_load;
    return on_indices || x->op == OP_LOAD ? 0 : op_info[x->op].cost;
}

double arithmetic_count(Arena *arena, const Expr *x) {
    double count = 0;
    LOCAL_ARENA(scratch, arena);
    Exprs parts = expr_parts(scratch, x);
    FOR_EACH (part, parts)
        count += instruction_count(*part);
    return count;
}

double streaming_cycles(const Target *target, double bytes) {
    const Memory *memory = target->memories.items;
    while (memory < &target->memories.items[target->memories.count - 1] && bytes > (double)memory->bytes)
        memory++;
    return bytes / memory->bytes_per_cycle;
}

double plain_cycles(const Target *target, double operations, double bytes) {
    return operations / vector_lanes(target, DTYPE_F32) / target->arithmetic_per_cycle +
           streaming_cycles(target, bytes);
}

int64_t even_block(double count, double wanted) {
    return (int64_t)ceil(count / ceil(count / fmax(1, floor(wanted))));
}

int planned_threads(const Target *target) {
    /* Equal tasks for 16 threads also suit 2, 4 and 8. Most kernels can be cut finer when they are launched. */
    enum { PLANNED_THREADS = 16 };
    return target->is_elastic ? PLANNED_THREADS : target->threads;
}

bool has_runtime_size(Exprs indices) {
    FOR_EACH (index, indices)
        FOR_EACH (variable, (*index)->extent->variables)
            if (index_is_size(*variable))
                return true;
    return false;
}

double with_room_to_grow(const Stage *stage, double cycles) {
    return has_runtime_size(stage->axes) || has_runtime_size(stage->reduced) ? ROOM_TO_GROW * cycles : cycles;
}

bool is_worth_threads(const Target *target, double cycles) {
    if (target->block_threads) /* A launch of one block costs as much as a launch of many. */
        return true;
    return planned_threads(target) > 1 && cycles > target->costs.launches_to_pay * target->launch_cycles;
}

int threads_worth(const Target *target, double cycles) {
    if (!is_worth_threads(target, cycles))
        return 1;
    if (!target->is_elastic)
        return target->threads;
    int threads = 2;
    while (threads < planned_threads(target) && cycles / threads > target->launch_cycles)
        threads *= 2;
    return threads;
}
