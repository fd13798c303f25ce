#include "cost/reduction_cut.h"

#include "cost/block_tile.h"
#include "cost/cycles.h"
#include "cost/grid.h"
#include "ir/index.h"
#include "ir/product.h"
#include "program/product.h"

#include <math.h>

/* Cores. */

/* Whether an axis parts the main access into runs that are long for two threads, and whole cache lines for many. */
static bool has_runs(const Stage *stage, const Expr *main, int threads) {
    enum { LONG_RUN = 256, SHORT_RUN = 32 };
    FOR_EACH (axis, stage->axes) {
        double extent = typical_value((*axis)->extent), span = extent * stride_along(main, *axis);
        if (extent >= fmax(8, threads) && span / 2 >= LONG_RUN && span / threads >= SHORT_RUN)
            return true;
    }
    return false;
}

/* The reduced index to cut, or NULL if threads do better to share out the results. */
static const Expr *index_for_cores(Arena *arena, const Target *target, Stage *stage, Advisor *advisor, int64_t *parts) {
    /* Adding up the parts must be a small share of the work, and each thread's results should stay in its cache. A
     * product's steps are quick, so its parts must be deeper. */
    enum { LEAST_DEPTH = 256, STEPS_OF_SUM = 32, STEPS_OF_PRODUCT = 256, MANY_RESULTS = 4096, MOST_RESULTS = 16384 };
    double results = typical_points(stage->axes), depth = typical_points(stage->reduced);
    double cycles = results * depth / vector_lanes(target, DTYPE_F32);
    if (depth < LEAST_DEPTH || !is_worth_threads(target, cycles))
        return NULL;
    Product product = product_of(arena, stage);
    bool contracts = product.is_contraction;
    int threads = threads_worth(target, cycles + streaming_cycles(target, stage_bytes(arena, stage)));
    for (*parts = threads; *parts > 2 && depth / (double)*parts < (contracts ? STEPS_OF_PRODUCT : STEPS_OF_SUM);)
        *parts /= 2;
    /* Threads that share out a convolution's weight gradient each read slivers of every image. */
    bool is_by_images = contracts && depth / threads >= 2 * STEPS_OF_PRODUCT && product.slides;
    /* Many results serve better than a few parts, and so does a side that has a panel for every thread. */
    bool is_wide = *parts < threads;
    FOR_EACH (axis, stage->axes)
        is_wide |= typical_value((*axis)->extent) >= threads * MAX_LANES && !is_by_images;
    if (results > (is_by_images ? 4 : 1) * MOST_RESULTS || (contracts && is_wide && results >= MANY_RESULTS))
        return NULL;

    const Expr *main = main_access(arena, stage);
    Exprs order = sort_by_stride(arena, stage->reduced, main);
    while (order.count && typical_value(order.items[0]->extent) < fmax(2, (double)*parts / 2))
        order = (Exprs){order.items + 1, order.count - 1, 0};
    if (!order.count)
        return NULL;
    *parts = (int64_t)fmin((double)*parts, typical_value(order.items[0]->extent));
    /* Runs serve as well as parts, unless each thread would then read all of a contraction's other, deep operand. */
    bool is_deep = is_by_images || (contracts && depth >= 4 * results);
    Knobs *knobs = knobs_at(advisor, arena, "partial", &stage, 1);
    return knob_flag(knobs, "cuts", is_deep || !has_runs(stage, main, contracts ? 2 : threads)) ? order.items[0] : NULL;
}

/* Blocks of threads. */

/* The most terms that one total takes in, so that their rounding errors stay near those of a CPU's blocks. The operands
 * of an instruction have few bits to lose. */
enum { LONGEST_CHAIN = 4096, LONGEST_CHAIN_IN_INSTRUCTION = 16384 };

static double parts_for_precision(const Stage *stage, double chain, double longest) {
    chain *= has_runtime_size(stage->reduced) ? ROOM_TO_GROW : 1;
    FOR_EACH (reduction, stage->reductions)
        if (reduction->reducer == OP_ADD && reduction->total->dtype == DTYPE_F32 && chain > 2 * longest)
            return ceil(chain / longest);
    return 1;
}

static double parts_for_product(Builder *builder, const Target *target, const Stage *stage, const Factors *factors) {
    enum { LEAST_DEPTH = 32 };
    double depth = typical_points(stage->reduced), best = 1, least = INFINITY;
    BlockTile whole = choose_block_tile(builder, target, stage, factors, (TileLimits){0}, 1);
    int64_t parts = (int64_t)parts_for_precision(
        stage, depth, whole.factors.instruction ? LONGEST_CHAIN_IN_INSTRUCTION : LONGEST_CHAIN);
    double bandwidth = target->threads * target->memories.items[1].bytes_per_cycle;
    for (; least == INFINITY || (depth >= LEAST_DEPTH * (double)parts && parts <= 2 * (int64_t)target->threads);
         parts += (parts + 1) / 2) {
        double cycles = choose_block_tile(builder, target, stage, factors, (TileLimits){0}, (double)parts).cycles;
        if (parts > 1)
            cycles +=
                target->launch_cycles + 2 * (double)parts * typical_points(stage->axes) * sizeof(float) / bandwidth;
        best = cycles < least ? (double)parts : best;
        least = fmin(least, cycles);
    }
    return best;
}

static double parts_for_blocks(Builder *builder, const Target *target, const Stage *stage) {
    enum { LEAST_STEPS = 16, LEAST_PARTS = 4 }; /* Steps are those of one thread in one part. */
    Factors factors;
    if (find_block_product(builder->arena, stage, &factors))
        return parts_for_product(builder, target, stage, &factors);
    double warp = target->levels.items[LEVEL_THREAD].count, depth = typical_points(stage->reduced);
    bool follows_memory = reduces_along_memory(builder->arena, stage);
    double results = follows_memory ? 1 : warp, sharers = target->block_threads / results;
    double blocks = ceil(typical_points(stage->axes) / results);
    double parts = floor(fmin(2 * target->threads / blocks, depth / sharers / LEAST_STEPS));
    return fmax(parts < LEAST_PARTS ? 1 : parts,
                parts_for_precision(stage, follows_memory ? depth / warp : depth, LONGEST_CHAIN));
}

/* A number near `parts` that cuts the extent evenly, into whole pieces of 16 bytes if they are long; or else `parts`.
 */
static int64_t nearby_divisor(int64_t extent, int64_t parts) {
    enum { PIECE = 4 };
    int64_t run = extent / parts >= 4 * (int64_t)LONGEST_RUN ? greatest_common_divisor(extent, LONGEST_RUN) : 1;
    for (int64_t fewer = parts; 3 * fewer > 2 * parts; fewer--)
        if (extent % (fewer * run) == 0)
            return fewer;
    for (int64_t more = parts; 2 * more <= 3 * parts; more++)
        if (extent % (more * greatest_common_divisor(run, PIECE)) == 0)
            return more;
    return parts;
}

/* The reduced index with the most values, and a number of parts that divides it if one is near. */
static const Expr *index_for_blocks(Builder *builder, const Target *target, const Stage *stage, int64_t *parts) {
    const Expr *longest = NULL;
    FOR_EACH (index, stage->reduced)
        longest = !longest || typical_value((*index)->extent) > typical_value(longest->extent) ? *index : longest;
    if (!longest)
        return NULL;
    *parts = (int64_t)fmin(parts_for_blocks(builder, target, stage), typical_value(longest->extent));
    if (*parts < 2)
        return NULL;
    if (expr_is_constant(longest->extent))
        *parts = nearby_divisor(longest->extent->max, *parts);
    return longest;
}

/* Over ragged rows, the threads that share a result share only one row at a time. So each row becomes a part. */
static ReductionCut cut_into_rows(const Target *target, const Stage *stage) {
    enum { LEAST_ROWS = 64 };
    const Expr *row = stage->reduced.items[0];
    bool is_worth = !stage->collides && bounds_another(stage, row) && index_is_size(row->extent) &&
                    typical_value(row->extent) >= LEAST_ROWS &&
                    typical_points(stage->axes) * LEAST_ROWS < target->threads * target->block_threads;
    FOR_EACH (axis, stage->axes)
        is_worth &= index_is_size((*axis)->extent);
    return (ReductionCut){.index = is_worth ? row : NULL, .are_alike = true};
}

ReductionCut choose_reduction_cut(Builder *builder, const Target *target, Stage *stage, Advisor *advisor) {
    ReductionCut cut = {.are_alike = target->block_threads};
    if (!stage->reductions.count)
        return cut;
    if (!is_rectangular(builder->arena, stage))
        return target->block_threads ? cut_into_rows(target, stage) : cut;
    if (target->block_threads)
        cut.index = index_for_blocks(builder, target, stage, &cut.parts);
    else
        cut.index = index_for_cores(builder->arena, target, stage, advisor, &cut.parts);
    return cut;
}
