/* On a grid, a block runs a task. Its stages are parted by barriers, which cost far less than the launches that part
 * the host's. But a task has only one unit's arithmetic, and reads all of a shared weight by itself. */
#include "stage_passes/recurrence/tasks.h"

#include "cost/cycles.h"
#include "cost/tile.h"
#include "ir/index.h"

#include <math.h>

enum { SECTOR_BYTES = 32 }; /* The least that memory moves. */

/* What a stage costs one unit, with the points of one task or with all of them. */
static double cycles_of_work(const Target *target, const Recurrence *recurrence, int position, bool is_task) {
    LOCAL_ARENA(arena, recurrence->builder->arena);
    const Stage *stage = recurrence->kernel->stages.items[position];
    double operations = stage_operations(arena, stage), bytes = 0;
    FOR_EACH (access, recurrence->accesses[position]) {
        double own = elements_touched(arena, stage, *access) * dtype_bytes((*access)->dtype);
        operations += points_used(arena, stage, *access);
        if (!is_task || (*access)->tensor->depth <= recurrence->depth)
            bytes += is_task ? own * share_of_task(recurrence, position, *access) : own;
    }
    /* Addresses and conditions take about as long as the arithmetic. */
    operations *= 2 * (is_task ? share_of_task(recurrence, position, NULL) : 1);
    return operations / target->arithmetic_per_cycle + bytes / target->memories.items[1].bytes_per_cycle;
}

static double count_runs(const Recurrence *recurrence, int position) {
    LOCAL_ARENA(arena, recurrence->builder->arena);
    return typical_points(indices_around(arena, recurrence->kernel, position));
}

/* Replayed launches take about half as long as others, and many stages share one. */
static double cycles_on_host(const Target *target, const Recurrence *recurrence) {
    double cycles = 0;
    for (int n = 0; n < recurrence->kernel->stages.count; n++)
        cycles += count_runs(recurrence, n) *
                  (target->launch_cycles / 2.0 + cycles_of_work(target, recurrence, n, false) / target->threads);
    return cycles;
}

/* Two blocks on one unit hide each other's waits. */
static double cycles_in_blocks(const Target *target, const Recurrence *recurrence) {
    double cycles = 0, waves = ceil(count_tasks(recurrence) / target->threads);
    for (int n = 0; n < recurrence->kernel->stages.count; n++)
        cycles += count_runs(recurrence, n) * (ceil(waves / 2) * target->costs.block_stage_cycles +
                                               waves * cycles_of_work(target, recurrence, n, true));
    return cycles;
}

static bool is_unharmed(const Recurrence *recurrence, const FreeAxis *axis) {
    for (int n = 0; n < recurrence->kernel->stages.count; n++) {
        const Stage *stage = recurrence->kernel->stages.items[n];
        const Expr *main = main_access(recurrence->builder->arena, stage);
        double stride = axis->indices[n] ? stride_along(main, axis->indices[n]) : 0;
        if (!has_small_parts(recurrence, n) ||
            (stride > 0 && stride * (double)axis->tile * dtype_bytes(main->dtype) < SECTOR_BYTES))
            return false;
    }
    return true;
}

/* Shared memory. */

static bool has_place_on_every_axis(const Recurrence *recurrence, const Tensor *tensor) {
    FOR_EACH (axis, recurrence->axes)
        if (axis->tile && place_along(axis, tensor) < 0)
            return false;
    return true;
}

/* Whether the loop carries the tensor from trip to trip, and is at the same places in it each time. */
static bool is_state(const Recurrence *recurrence, const Tensor *tensor) {
    for (int n = 0; n < recurrence->kernel->stages.count; n++)
        FOR_EACH (access, recurrence->accesses[n])
            FOR_EACH (loop, recurrence->kernel->loops)
                if ((*access)->tensor == tensor &&
                    (expr_uses(*access, loop->index) || recurrence->kernel->stages.items[n]->collides))
                    return false;
    return has_place_on_every_axis(recurrence, tensor);
}

/* What lasts for one trip comes first. If it does not fit, each task must have its own part of the whole tensor. */
static bool choose_scratch(const Target *target, Recurrence *recurrence) {
    Builder *builder = recurrence->builder;
    double room = (double)target->shared_memory->bytes / 2;
    for (int is_local = true; is_local >= false; is_local--)
        FOR_EACH (stage, recurrence->kernel->stages)
            FOR_EACH (store, (*stage)->stores) {
                const Tensor *tensor = store->target->tensor;
                if ((tensor->depth > recurrence->depth) != is_local || map_get(&recurrence->in_scratch, tensor) ||
                    !(is_local || is_state(recurrence, tensor)))
                    continue;
                double elements = (double)index_product(builder, shape_in_task(recurrence, tensor))->max;
                double bytes = elements * dtype_bytes(tensor->dtype) + BUFFER_ALIGNMENT;
                if (bytes <= room) {
                    room -= bytes;
                    map_add(&recurrence->in_scratch, tensor);
                } else if (!has_place_on_every_axis(recurrence, tensor)) {
                    return false;
                }
            }
    return true;
}

bool choose_block_tasks(const Target *target, Recurrence *recurrence) {
    if (!has_foreseeable_trips(recurrence))
        return false;
    FOR_EACH (axis, recurrence->axes)
        while (axis->tile != 1) {
            int64_t before = axis->tile;
            double cycles = cycles_in_blocks(target, recurrence);
            bool must_be_cut = !before && !expr_is_constant(axis->extent);
            axis->tile = smaller_tile(axis);
            if (!must_be_cut && (!is_unharmed(recurrence, axis) || cycles_in_blocks(target, recurrence) >= cycles)) {
                axis->tile = before;
                break;
            }
        }
    double cycles = cycles_in_blocks(target, recurrence);
    return cycles < cycles_on_host(target, recurrence) && cycles <= LONGEST_TASK && choose_scratch(target, recurrence);
}
