#include "stage_passes/recurrence/tasks.h"

#include "cost/cycles.h"
#include "cost/fusion.h"
#include "ir/index.h"
#include "program/product.h"

#include <math.h>

enum {
    SHORTEST_RUN = 512,      /* Bytes that a task must leave contiguous in the main tensors, for the prefetcher. */
    CACHE_LINE = 64,         /* The same in the lesser ones, so that no two threads write to one line. */
    LEAST_STAGE_CYCLES = 24, /* In one task, on average. A shorter stage waits for the one before it. */
    LEAST_ROWS = 32,         /* Of a product with shared weights. An LSTM in tasks of 8 rows ran half as fast. */
};

typedef struct {
    double runs;              /* Of all the stages together. */
    double cycles, of_a_task; /* Of the whole loop. */
    double longest_stage;     /* The cycles of one run. */
    double largest_access;    /* In elements. */
    double bytes;             /* That a task touches in one run of each stage. */
} Load;

static Load measure_load(const Target *target, const Recurrence *recurrence) {
    LOCAL_ARENA(arena, recurrence->builder->arena);
    Map counted = {.arena = arena};
    Load load = {0};
    for (int n = 0; n < recurrence->kernel->stages.count; n++) {
        const Stage *stage = recurrence->kernel->stages.items[n];
        double runs = typical_points(indices_around(arena, recurrence->kernel, n));
        double cycles = plain_cycles(target, stage_operations(arena, stage), stage_bytes(arena, stage));
        load.runs += runs;
        load.cycles += runs * cycles;
        load.of_a_task += runs * cycles * share_of_task(recurrence, n, NULL);
        load.longest_stage = fmax(load.longest_stage, cycles);
        FOR_EACH (access, recurrence->accesses[n]) {
            double elements = elements_touched(arena, stage, *access);
            load.largest_access = fmax(load.largest_access, elements);
            if (map_add(&counted, (*access)->tensor))
                load.bytes += elements * dtype_bytes((*access)->dtype) * share_of_task(recurrence, n, *access);
        }
    }
    return load;
}

/* Whether the tiles leave the access its vectors, and its runs of memory. */
static bool keeps_runs(const Recurrence *recurrence, int position, const Expr *access, double share_of_largest) {
    double least = share_of_largest > 1.0 / 4 ? SHORTEST_RUN : share_of_largest > 1.0 / 64 ? CACHE_LINE : 0;
    FOR_EACH (axis, recurrence->axes) {
        const Expr *index = axis->indices[position];
        if (tiles_along(axis) == 1 || !index || !expr_uses(access, index))
            continue;
        if (stride_along(access, index) * (double)axis->tile * dtype_bytes(access->dtype) < least)
            return false;
        FOR_EACH (subscript, access->operands)
            if ((*subscript)->op == OP_FLOOR_DIVIDE && (*subscript)->operands.items[0] == index &&
                axis->tile % (*subscript)->operands.items[1]->max)
                return false;
    }
    return true;
}

/* Every task reads all of a product's shared operand, so it needs enough rows to pay for that. */
static bool keeps_reuse(const Target *target, const Recurrence *recurrence, int position, const Expr *operand) {
    const Stage *stage = recurrence->kernel->stages.items[position];
    Arena *arena = recurrence->builder->arena;
    double own_share = share_of_task(recurrence, position, operand);
    double cut = share_of_task(recurrence, position, NULL) / own_share;
    double reuse = typical_points(stage_indices(arena, stage)) / points_used(arena, stage, operand);
    double bytes = elements_touched(arena, stage, operand) * dtype_bytes(operand->dtype) * own_share;
    return cut == 1 || reuse * cut >= fmax(LEAST_ROWS, reuse_to_pay_for(target, stage, operand, bytes));
}

static bool is_unharmed(const Target *target, const Recurrence *recurrence) {
    const double most_repetition = 1.25;
    Arena *arena = recurrence->builder->arena;
    Load load = measure_load(target, recurrence);
    if (load.of_a_task < LEAST_STAGE_CYCLES * load.runs ||
        load.of_a_task * count_tasks(recurrence) > most_repetition * load.cycles)
        return false;
    for (int n = 0; n < recurrence->kernel->stages.count; n++) {
        const Stage *stage = recurrence->kernel->stages.items[n];
        bool contracts = product_of(arena, stage).is_contraction;
        FOR_EACH (access, recurrence->accesses[n])
            if (!keeps_runs(recurrence, n, *access, elements_touched(arena, stage, *access) / load.largest_access) ||
                (contracts && expr_uses_any(*access, stage->reduced) && !keeps_reuse(target, recurrence, n, *access)))
                return false;
        if (!has_small_parts(recurrence, n))
            return false;
    }
    return true;
}

bool choose_core_tasks(const Target *target, Recurrence *recurrence) {
    if (!recurrence->axes.count)
        return false;
    Load whole = measure_load(target, recurrence);
    if (!is_worth_threads(target, whole.cycles) || whole.runs < 2 * recurrence->kernel->stages.count ||
        !has_foreseeable_trips(recurrence))
        return false;
    double threads = threads_worth(target, whole.cycles);
    FOR_EACH (axis, recurrence->axes)
        while (axis->tile != 1 && (count_tasks(recurrence) < threads ||
                                   measure_load(target, recurrence).bytes > (double)target->memories.items[0].bytes)) {
            int64_t before = axis->tile;
            axis->tile = smaller_tile(axis);
            if (!is_unharmed(target, recurrence)) {
                axis->tile = before;
                break;
            }
        }
    FOR_EACH (stage, recurrence->kernel->stages)
        FOR_EACH (store, (*stage)->stores)
            if (store->target->tensor->depth > recurrence->depth)
                map_add(&recurrence->in_scratch, store->target->tensor);
    /* The host shares out each stage by itself, which serves a long one well on many threads. */
    Load load = measure_load(target, recurrence);
    double tasks = count_tasks(recurrence);
    return tasks >= fmax(2, threads_worth(target, load.longest_stage) / 2.0) && tasks != 3 &&
           load.bytes <= 4 * (double)target->memories.items[1].bytes && load.of_a_task <= LONGEST_TASK;
}
