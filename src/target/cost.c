#include "target/cost.h"

#include "ir/rewrite.h"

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
    Exprs parts = expr_parts(arena, x);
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

int planned_threads(const Target *target) {
    /* Equal tasks for so many also suit 2, 4 and 8. Most kernels can be cut finer when they are launched. */
    enum { PLANNED_THREADS = 16 };
    return target->is_elastic ? PLANNED_THREADS : target->threads;
}

bool is_worth_threads(const Target *target, double cycles) {
    /* Besides the launch, data has to move between the cores' caches, so the break-even is several launches. */
    return is_grid(target) || (planned_threads(target) > 1 && cycles > 4 * target->launch_cycles);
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
