#include "schedule/tile_advice.h"

#include "plan/grid.h"
#include "schedule/scheduler.h"
#include "target/cost.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* On a grid, for one element of each staged operand. */
enum { MOST_STAGED_BYTES = 24 };

static int widest_bytes(Arena *arena, const Stage *stage, Exprs loads) {
    int bytes = 1;
    FOR_EACH (load, loads)
        bytes = (int)fmax(bytes, dtype_bytes(operand_around(arena, stage, *load)->dtype));
    return bytes;
}

static TileAdvice advise_vectors(const Schedule *schedule, const Tile *tile) {
    Arena *arena = schedule->builder->arena;
    const Stage *stage = schedule->stage;
    TileAdvice advice = {.dimensions = {tile->row_axes, tile->vector_axes},
                         .steps = reduction_order(arena, stage, tile),
                         .shape = {1, tile->lanes, 1},
                         .height = tile->rows,
                         .width = tile->vectors};
    FOR_EACH (load, schedule->operands) {
        if (tile->packs && is_vector_operand(stage, tile, *load))
            PUSH(arena, &advice.staged[ROLE_WEIGHT], *load);
        if (advice.steps.count && is_row_operand(stage, tile, *load) &&
            packs_rows(arena, stage, tile, advice.steps.items[advice.steps.count - 1]))
            PUSH(arena, &advice.staged[ROLE_INPUT], *load);
    }
    advice.bytes[ROLE_INPUT] = advice.bytes[ROLE_WEIGHT] = widest_bytes(arena, stage, schedule->operands);
    FOR_EACH (reduction, stage->reductions)
        advice.bytes[ROLE_ACCUMULATOR] += dtype_bytes(reduction->total->dtype);
    return advice;
}

static TileAdvice advise_instruction(const Schedule *schedule, const Factors *factors) {
    Builder *builder = schedule->builder;
    const Instruction *instruction = factors->instruction;
    TileAdvice advice = {.instruction = instruction->name};
    double blocks[DIMENSION_COUNT];
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        advice.dimensions[dimension] = factors->dimensions[dimension];
        advice.shape[dimension] = instruction->sizes[dimension];
        blocks[dimension] = ceil(typical_points(advice.dimensions[dimension]) / (double)advice.shape[dimension]);
    }
    /* Rows outnumber columns by about half, which leaves registers for a row of weights. */
    int accumulators = instruction->accumulators;
    advice.width = even_block(blocks[DIMENSION_COLUMNS], sqrt(accumulators / 1.5));
    advice.height = even_block(blocks[DIMENSION_ROWS], floor(accumulators / (double)advice.width));
    advice.steps = exprs_without(builder->arena, schedule->stage->reduced, advice.dimensions[DIMENSION_DEPTH]);
    for (Role role = 0; role < ROLE_COUNT; role++)
        advice.bytes[role] = dtype_bytes(instruction->operands[role].dtype);
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
        FOR_EACH (load, schedule->operands)
            if (!advice.staged[role].count && has_operand(builder->arena, factors->values[role], *load) &&
                (target_scratchpad(schedule->target, role_names[role]) || !is_laid_out_for(builder, factors, role)))
                PUSH(builder->arena, &advice.staged[role], *load);
    return advice;
}

/* A block's tile grows along whichever side is shorter, while that has more of the product to cover. */
static void share_among_units(TileAdvice *advice, int64_t units, int64_t most_copies) {
    int64_t copies[2] = {1, 1};
    double left[2];
    for (int side = 0; side < 2; side++)
        left[side] = typical_points(advice->dimensions[side]) / (double)advice->shape[side];
    for (int64_t size = 1; size < units * most_copies; size *= 2) {
        int side = advice->units[1] * copies[1] <= advice->units[0] * copies[0];
        side = left[side] > 1 ? side : !side;
        if (size >= units && (left[side] <= 1 || copies[side] * copies[side] >= most_copies))
            side = !side;
        if (left[side] <= 1 || copies[side] * copies[side] >= most_copies)
            break;
        (size < units ? advice->units : copies)[side] *= 2;
        left[side] /= 2;
    }
    advice->height = copies[0];
    advice->width = copies[1];
}

static TileAdvice advise_grid(const Schedule *schedule, const Factors *factors) {
    Arena *arena = schedule->builder->arena;
    const Target *target = schedule->target;
    const Stage *stage = schedule->stage;
    TileAdvice advice = factors->instruction ? advise_instruction(schedule, factors)
                                             : advise_vectors(schedule, &(Tile){.lanes = 1, .vectors = 1, .rows = 1});
    advice.units[0] = advice.units[1] = 1;
    if (!factors->dimensions[DIMENSION_DEPTH].count)
        return advice;
    memcpy(advice.dimensions, factors->dimensions, sizeof advice.dimensions);
    advice.steps = exprs_without(arena, stage->reduced, advice.dimensions[DIMENSION_DEPTH]);
    int64_t staged_bytes = 0;
    FOR_EACH (load, schedule->operands) {
        bool by_row = expr_uses_any(*load, advice.dimensions[DIMENSION_ROWS]);
        if (!factors->instruction && expr_uses_any(*load, advice.dimensions[DIMENSION_DEPTH]) &&
            by_row != expr_uses_any(*load, advice.dimensions[DIMENSION_COLUMNS]) && staged_bytes < MOST_STAGED_BYTES) {
            PUSH(arena, &advice.staged[by_row ? ROLE_INPUT : ROLE_WEIGHT], *load);
            staged_bytes += advice.bytes[ROLE_INPUT];
        }
    }
    int64_t units = factors->instruction ? target->levels.items[LEVEL_WARP].count : target->block_threads;
    assert(advice.bytes[ROLE_ACCUMULATOR]);
    /* A thread's totals take a quarter of its registers, and fewer if the operands need arithmetic. */
    int64_t most = factors->instruction ? factors->instruction->accumulators
                                        : target->vector_registers / advice.bytes[ROLE_ACCUMULATOR];
    most /= factors->instruction || summed_product(schedule->builder, stage) ? 1 : 4;
    /* Smaller tiles give every unit of the machine a block. */
    double tiles = typical_points(stage->axes) / (double)(units * advice.shape[0] * advice.shape[1]);
    while (most > 4 && tiles / (double)most < target->threads)
        most /= 2;
    share_among_units(&advice, units, knob_flag(stage->knobs, "small_tiles", false) ? most / 2 : most);
    return advice;
}

TileAdvice advise_tile(const Schedule *schedule, Wish wish) {
    const Stage *stage = schedule->stage;
    bool may_use_instruction = wish != WISH_NO_INSTRUCTION;
    Factors factors = {0};
    if (is_grid(schedule->target)) {
        bool is_product = find_grid_product(schedule->builder, schedule->target, stage, may_use_instruction, &factors);
        TileAdvice advice = advise_grid(schedule, &factors);
        advice.is_product = is_product;
        return advice;
    }
    Tile tile = choose_tile(schedule->builder, schedule->target, stage, NULL);
    if (wish == WISH_NONE)
        factors = better_factors(schedule->builder, schedule->target, stage, NULL, &tile);
    else if (may_use_instruction)
        factors = find_factors(schedule->builder, schedule->target, stage, NULL, &(double){0});
    TileAdvice advice = factors.instruction ? advise_instruction(schedule, &factors) : advise_vectors(schedule, &tile);
    bool sums_vectors = tile.vector_axes.count && exprs_find(stage->reduced, tile.vector_axes.items[0]) >= 0;
    advice.units[0] = advice.units[1] = 1;
    advice.is_product =
        factors.instruction || (!sums_vectors && !stage->collides && is_rectangular(schedule->builder->arena, stage) &&
                                (tile.packs || is_contraction(schedule->builder->arena, stage)));
    return advice;
}
