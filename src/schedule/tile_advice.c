#include "schedule/tile_advice.h"

#include "cost/block_tile.h"
#include "cost/cycles.h"
#include "cost/grid.h"
#include "schedule/scheduler.h"

#include <math.h>
#include <string.h>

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
    TileAdvice advice = {.instruction = instruction->name, .holds_totals = instruction->totals.source};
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

static TileAdvice advise_grid(const Schedule *schedule, bool may_use_instruction) {
    Builder *builder = schedule->builder;
    const Stage *stage = schedule->stage;
    Factors factors;
    bool is_product = find_block_product(builder->arena, stage, &factors);
    BlockTile tile = is_product ? choose_block_tile(builder, schedule->target, stage, &factors, may_use_instruction, 1)
                                : (BlockTile){.units = {1, 1}, .copies = {1, 1}, .slice = 1, .buffers = 2};
    TileAdvice advice = tile.factors.instruction
                            ? advise_instruction(schedule, &tile.factors)
                            : advise_vectors(schedule, &(Tile){.lanes = 1, .vectors = 1, .rows = 1});
    memcpy(advice.units, tile.units, sizeof advice.units);
    advice.height = tile.copies[0];
    advice.width = tile.copies[1];
    advice.slice = tile.slice;
    advice.buffers = tile.buffers;
    if (!(advice.is_product = is_product))
        return advice;
    memcpy(advice.dimensions, factors.dimensions, sizeof advice.dimensions);
    advice.steps = exprs_without(builder->arena, stage->reduced, advice.dimensions[DIMENSION_DEPTH]);
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT && !tile.factors.instruction; role++)
        advice.staged[role] = shared_operands(builder->arena, stage, &factors, role);
    return advice;
}

TileAdvice advise_tile(const Schedule *schedule, Wish wish) {
    const Stage *stage = schedule->stage;
    bool may_use_instruction = wish != WISH_NO_INSTRUCTION;
    Factors factors = {0};
    if (schedule->target->block_threads)
        return advise_grid(schedule, may_use_instruction);
    Tile tile = tile_to_schedule(schedule->builder, schedule->target, schedule->steps.count ? stage : schedule->given,
                                 (TileLimits){0});
    if (wish == WISH_NONE)
        factors = better_factors(schedule->builder, schedule->target, stage, NULL, &tile);
    else if (may_use_instruction)
        factors = find_factors(schedule->builder, schedule->target, stage, NULL, &(double){0});
    TileAdvice advice = factors.instruction ? advise_instruction(schedule, &factors) : advise_vectors(schedule, &tile);
    bool sums_vectors = tile.vector_axes.count && exprs_find(stage->reduced, tile.vector_axes.items[0]) >= 0;
    advice.units[0] = advice.units[1] = advice.slice = 1;
    advice.buffers = 2;
    advice.is_product =
        factors.instruction || (!sums_vectors && !stage->collides && is_rectangular(schedule->builder->arena, stage) &&
                                (tile.packs || product_of(schedule->builder->arena, stage).is_contraction));
    return advice;
}
