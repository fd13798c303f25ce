#include "schedule/tile_advice.h"

#include "cost/block_tile.h"
#include "cost/cycles.h"
#include "cost/grid.h"

#include <math.h>
#include <string.h>

static int widest_bytes(Arena *arena, const Stage *stage, Exprs loads) {
    int bytes = 1;
    FOR_EACH (load, loads)
        bytes = (int)fmax(bytes, dtype_bytes(operand_around(arena, stage, *load)->dtype));
    return bytes;
}

static bool moves_columns_operand(const Schedule *schedule, Exprs columns, const Expr *axis) {
    FOR_EACH (load, schedule->operands)
        if (expr_uses(*load, axis) && expr_uses_any(*load, columns) && expr_uses_any(*load, schedule->stage->reduced))
            return true;
    return !schedule->operands.count;
}

/* Sets what follows from the dimensions and from the staged operands. */
static void complete(const Schedule *schedule, TileAdvice *advice) {
    Arena *arena = schedule->builder->arena;
    Exprs rows = advice->dimensions[DIMENSION_ROWS], columns = advice->dimensions[DIMENSION_COLUMNS];
    Exprs others = exprs_without(arena, axis_order(arena, schedule->stage, NULL), exprs_join(arena, rows, columns));
    advice->batch = advice->cold = (Exprs){0};
    FOR_EACH (axis, others)
        if (moves_columns_operand(schedule, columns, *axis))
            PUSH(arena, &advice->batch, *axis);
    advice->outer = exprs_without(arena, others, advice->batch);
    FOR_EACH (load, schedule->operands)
        if ((*load)->tensor->is_cold && expr_uses_any(*load, columns) &&
            exprs_find(advice->staged[ROLE_WEIGHT], *load) < 0)
            PUSH(arena, &advice->cold, *load);
}

static TileAdvice advise_vectors(const Schedule *schedule, const Tile *tile) {
    Arena *arena = schedule->builder->arena;
    const Stage *stage = schedule->stage;
    TileAdvice advice = {.dimensions = {tile->row_axes, tile->vector_axes},
                         .steps = reduction_order(arena, stage, tile),
                         .shape = {1, tile->lanes, 1},
                         .height = tile->rows,
                         .width = tile->vectors,
                         .units = {1, 1},
                         .slice = 1,
                         .buffers = 2};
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
    complete(schedule, &advice);
    return advice;
}

TileAdvice advise_instruction(const Schedule *schedule, const TensorSteps *asked, const Factors *factors) {
    Builder *builder = schedule->builder;
    const Instruction *instruction = factors->instruction;
    TileAdvice advice = {.instruction = instruction->name,
                         .is_product = true,
                         .holds_totals = instruction->totals.source,
                         .units = {1, 1},
                         .slice = 1,
                         .buffers = 2};
    double blocks[DIMENSION_COUNT];
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        advice.dimensions[dimension] = factors->dimensions[dimension];
        advice.shape[dimension] = instruction->sizes[dimension];
        blocks[dimension] = ceil(typical_points(advice.dimensions[dimension]) / (double)advice.shape[dimension]);
    }
    /* Rows outnumber columns by about half, which leaves registers for a row of weights. */
    int accumulators = instruction->accumulators;
    TileLimits limits = limits_of(asked);
    double widest = limits.vectors ? fmin(limits.vectors, accumulators) : sqrt(accumulators / 1.5);
    advice.width = even_block(blocks[DIMENSION_COLUMNS], widest);
    double tallest = fmin(accumulators / (double)advice.width, limits.rows ? limits.rows : accumulators);
    advice.height = even_block(blocks[DIMENSION_ROWS], tallest);
    advice.steps = exprs_without(builder->arena, schedule->stage->reduced, advice.dimensions[DIMENSION_DEPTH]);
    for (Role role = 0; role < ROLE_COUNT; role++)
        advice.bytes[role] = dtype_bytes(instruction->operands[role].dtype);
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
        FOR_EACH (load, schedule->operands)
            if (!advice.staged[role].count && has_operand(builder->arena, factors->values[role], *load) &&
                (target_scratchpad(schedule->target, role_names[role]) || !is_laid_out_for(builder, factors, role)))
                PUSH(builder->arena, &advice.staged[role], *load);
    complete(schedule, &advice);
    return advice;
}

/* A tile that an earlier stage left in shared memory is read where it is, unless the copy would do some work on it. */
static Exprs worth_staging(Arena *arena, const Stage *stage, Exprs loads) {
    Exprs staged = {0};
    FOR_EACH (load, loads)
        if ((*load)->tensor->scope != SCOPE_THREAD || operand_around(arena, stage, *load) != *load ||
            reduction_guards(arena, stage).count)
            PUSH(arena, &staged, *load);
    return staged;
}

static TileAdvice advise_block(const Schedule *schedule, const TensorSteps *asked) {
    Builder *builder = schedule->builder;
    const Stage *stage = schedule->stage;
    const Tile scalar = {.lanes = 1, .vectors = 1, .rows = 1};
    Factors factors;
    if (!find_block_product(builder->arena, stage, &factors))
        return advise_vectors(schedule, &scalar);
    TileLimits limits = limits_of(asked);
    limits.is_scalar |= asked->wish == WISH_NO_INSTRUCTION;
    BlockTile tile = choose_block_tile(builder, schedule->target, stage, &factors, limits, 1);
    TileAdvice advice = tile.factors.instruction ? advise_instruction(schedule, asked, &tile.factors)
                                                 : advise_vectors(schedule, &scalar);
    advice.is_product = true;
    memcpy(advice.units, tile.units, sizeof advice.units);
    advice.height = tile.copies[0];
    advice.width = tile.copies[1];
    advice.slice = tile.slice;
    advice.buffers = tile.buffers;
    memcpy(advice.dimensions, factors.dimensions, sizeof advice.dimensions);
    advice.steps = exprs_without(builder->arena, stage->reduced, advice.dimensions[DIMENSION_DEPTH]);
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT && !tile.factors.instruction; role++)
        advice.staged[role] =
            worth_staging(builder->arena, stage, shared_operands(builder->arena, stage, &factors, role));
    complete(schedule, &advice);
    return advice;
}

TileLimits limits_of(const TensorSteps *asked) {
    if (!asked->tiles[TILE_REGISTERS])
        return (TileLimits){1, 1, !asked->has_innermost};
    return (TileLimits){asked->in_registers[DIMENSION_ROWS], asked->in_registers[DIMENSION_COLUMNS],
                        !asked->has_innermost};
}

Factors wished_factors(const Schedule *schedule, const TensorSteps *asked, const Tile *tile) {
    if (!asked->has_innermost || asked->wish == WISH_NO_INSTRUCTION)
        return (Factors){0};
    if (asked->wish == WISH_INSTRUCTION)
        return find_factors(schedule->builder, schedule->target, schedule->stage, NULL, &(double){0});
    return better_factors(schedule->builder, schedule->target, schedule->stage, NULL, tile);
}

TileAdvice advise_tile(const Schedule *schedule, const TensorSteps *asked) {
    if (schedule->target->block_threads)
        return advise_block(schedule, asked);
    /* A step may have changed the stage that the kept tile belongs to. */
    const Stage *stage = schedule->steps.count ? schedule->stage : schedule->given;
    Tile tile = tile_to_schedule(schedule->builder, schedule->target, stage, limits_of(asked));
    Factors factors = wished_factors(schedule, asked, &tile);
    if (factors.instruction)
        return advise_instruction(schedule, asked, &factors);
    TileAdvice advice = advise_vectors(schedule, &tile);
    advice.is_product = reuses_vectors(schedule->builder->arena, stage, &tile);
    return advice;
}
