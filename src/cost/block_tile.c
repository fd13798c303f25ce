#include "cost/block_tile.h"

#include "cost/cycles.h"
#include "cost/grid.h"
#include "cost/knobs.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

enum {
    MOST_STAGED_BYTES = 24, /* For one element of each staged operand. */
    MOST_COPIES = 8,        /* Along one side. */
    USEFUL_BUFFERS = 4,
    CHOICES = 4, /* The tuner may pick among this many of the cheapest tiles. */
};

Exprs shared_operands(Arena *arena, const Stage *stage, const Factors *dimensions, Role role) {
    Exprs loads = reduction_loads(arena, stage), shared = {0};
    int bytes = 0;
    FOR_EACH (load, loads) {
        bool by_row = expr_uses_any(*load, dimensions->dimensions[DIMENSION_ROWS]);
        if (!expr_uses_any(*load, dimensions->dimensions[DIMENSION_DEPTH]) || bytes >= MOST_STAGED_BYTES ||
            by_row == expr_uses_any(*load, dimensions->dimensions[DIMENSION_COLUMNS]))
            continue;
        bytes += dtype_bytes(operand_around(arena, stage, *load)->dtype);
        if (by_row == (role == ROLE_INPUT))
            PUSH(arena, &shared, *load);
    }
    return shared;
}

/* What is the same for every tile. */

typedef struct {
    int operands;
    double bytes;   /* Staged in one step, for one row or one column. */
    double copying; /* The instructions that copy those bytes. */
    bool is_direct; /* The operand is copied unchanged, 16 bytes at a time. */
} Staged;

typedef struct {
    const Target *target;
    double extents[DIMENSION_COUNT], batches;
    Staged sides[2];
    double operations; /* For each term, without an instruction. */
    int total_bytes;
    double units, taken_bytes; /* That the stage runs on, and of shared memory. */
} Problem;

static bool moves_in_pieces(Builder *builder, const Expr *load, const Expr *operand, Exprs along) {
    const Expr *last = along.count ? along.items[along.count - 1] : NULL;
    return operand == load && last && stride_along(load, last) == 1 && expr_is_constant(last->extent) &&
           last->extent->max * dtype_bytes(load->dtype) % 16 == 0 &&
           expr_is(bounds_condition(builder, load, (Exprs){0}), true);
}

static Staged describe_side(Builder *builder, const Costs *costs, const Stage *stage, const Factors *factors,
                            Role role) {
    Exprs side = factors->dimensions[role == ROLE_INPUT ? DIMENSION_ROWS : DIMENSION_COLUMNS];
    Exprs depth = factors->dimensions[DIMENSION_DEPTH], loads = shared_operands(builder->arena, stage, factors, role);
    Staged described = {.operands = loads.count, .is_direct = true};
    FOR_EACH (load, loads) {
        const Expr *operand =
            factors->instruction ? factors->values[role] : operand_around(builder->arena, stage, *load);
        operand =
            operand->op == OP_SELECT && expr_is(operand->operands.items[2], 0) ? operand->operands.items[1] : operand;
        bool is_direct =
            moves_in_pieces(builder, *load, operand, side) || moves_in_pieces(builder, *load, operand, depth);
        described.is_direct &= is_direct;
        described.bytes += dtype_bytes(operand->dtype);
        if (is_direct)
            described.copying += costs->wide_copy_instructions * dtype_bytes(operand->dtype);
        else
            described.copying += depth.count > 1 ? costs->gathered_copy_instructions : costs->narrow_copy_instructions;
        described.copying += arithmetic_count(builder->arena, operand);
    }
    if (factors->instruction)
        described.bytes = dtype_bytes(factors->instruction->operands[role].dtype);
    return described;
}

static double operations_of_a_term(Builder *builder, const Stage *stage) {
    if (product_of(builder->arena, stage).only_term)
        return 1;
    double operations = 0;
    FOR_EACH (reduction, stage->reductions)
        operations += 1 + arithmetic_count(builder->arena, reduction->value);
    return operations;
}

static Problem describe(Builder *builder, const Target *target, const Stage *stage, const Factors *factors,
                        double parts) {
    Problem problem = {.target = target, .operations = operations_of_a_term(builder, stage)};
    problem.units = stage->is_in_block ? 1 : target->threads;
    problem.taken_bytes = (double)stage->tile_bytes;
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        problem.extents[dimension] = typical_points(factors->dimensions[dimension]);
    problem.extents[DIMENSION_DEPTH] = typical_points(stage->reduced) / parts;
    problem.batches = parts * typical_points(stage->axes) / problem.extents[0] / problem.extents[1];
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
        problem.sides[role] = describe_side(builder, &target->costs, stage, factors, role);
    FOR_EACH (reduction, stage->reductions)
        problem.total_bytes += dtype_bytes(reduction->total->dtype);
    return problem;
}

/* One tile. */

static int64_t unit_size(const BlockTile *tile, Dimension dimension) {
    return tile->factors.instruction ? tile->factors.instruction->sizes[dimension] : 1;
}

static double side_length(const BlockTile *tile, int side) {
    return (double)(tile->units[side] * tile->copies[side] * unit_size(tile, side));
}

static double bytes_of_a_step(const Problem *problem, const BlockTile *tile) {
    return fmax(1, side_length(tile, 0) * problem->sides[0].bytes + side_length(tile, 1) * problem->sides[1].bytes);
}

/* With the gaps that keep threads out of one another's banks: one for each step, or for each thread of the side. */
static double bytes_of_a_slice(const Problem *problem, const BlockTile *tile, double depth) {
    enum { GAP_BYTES = 16 };
    double bytes = depth * bytes_of_a_step(problem, tile);
    for (int side = 0; side < 2 && !tile->factors.instruction; side++)
        bytes += problem->sides[side].operands * GAP_BYTES * fmax(depth, (double)tile->units[side]);
    return bytes;
}

/* Windows are aligned, which a block's own tiles may make cost this much. */
static double free_bytes(const Problem *problem, double room) {
    enum { ALIGNING_BYTES = 2048 };
    return problem->taken_bytes > 0 ? room - problem->taken_bytes - ALIGNING_BYTES : room;
}

/* A slice is 128 bytes deep, which is a line of the caches, unless its copies would take too many registers or too much
 * code. Two blocks should fit in shared memory at once, unless the tile is so large that one takes all the registers.
 */
static void choose_slices(const Problem *problem, BlockTile *tile) {
    enum { LINE_BYTES = 128, LARGE_TILE = 128 * 128 };
    enum { MOST_GATHERED = 16 }; /* The elements of a slice that one thread copies one by one. */
    const Target *target = problem->target;
    double room = (double)target->shared_memory->bytes, area = side_length(tile, 0) * side_length(tile, 1);
    if (tile->factors.instruction && !tile->factors.instruction->totals.source)
        room -= area * problem->total_bytes; /* The totals pass through shared memory. */
    else if (area <= LARGE_TILE && problem->taken_bytes <= room / 3)
        room /= 2;
    room = free_bytes(problem, room);
    double unit = (double)unit_size(tile, DIMENSION_DEPTH), gathered = 0;
    for (int side = 0; side < 2; side++)
        gathered += problem->sides[side].is_direct ? 0 : side_length(tile, side) / target->block_threads;
    double depth = LINE_BYTES / fmax(2, fmax(problem->sides[0].bytes, problem->sides[1].bytes));
    depth = fmax(unit, exp2(floor(log2(depth))));
    double whole = problem->extents[DIMENSION_DEPTH];
    while (depth > unit && (depth * gathered > MOST_GATHERED || depth >= 2 * whole ||
                            (whole > 2 * depth ? 3 : 2) * bytes_of_a_slice(problem, tile, depth) > room))
        depth /= 2;
    tile->slice = (int64_t)(depth / unit);
    double most = fmin(USEFUL_BUFFERS, ceil(whole / depth) + 1);
    tile->buffers = (int)fmax(2, fmin(most, floor(room / bytes_of_a_slice(problem, tile, depth))));
}

/* The cycles for which one step keeps a unit's shared memory busy with reading. */
static double reading_cycles(const Problem *problem, const BlockTile *tile) {
    const Target *target = problem->target;
    double rate = target->shared_memory->bytes_per_cycle, cycles = 0;
    double warp = target->levels.items[LEVEL_THREAD].count, warps = target->levels.items[LEVEL_WARP].count;
    for (int side = 0; side < 2; side++) {
        double own = (double)(tile->copies[side] * unit_size(tile, side)) * problem->sides[side].bytes;
        double distinct = side ? fmin(warp, (double)tile->units[1]) : fmax(1, warp / (double)tile->units[1]);
        if (tile->factors.instruction)
            cycles += (double)(tile->units[0] * tile->units[1]) * own / rate;
        else
            cycles += warps * fmax(own > 8 ? own / 8 : 1, distinct * own / rate);
    }
    return cycles;
}

static double price(const Problem *problem, const BlockTile *tile) {
    const Target *target = problem->target;
    const Instruction *instruction = tile->factors.instruction;
    double rows = side_length(tile, 0), columns = side_length(tile, 1);
    double arithmetic = rows * columns * problem->operations / target->arithmetic_per_cycle;
    if (instruction)
        arithmetic = rows * columns * instruction->cycles /
                     (double)(instruction->sizes[0] * instruction->sizes[1] * instruction->sizes[2]);
    double copying =
        (rows * problem->sides[0].copying + columns * problem->sides[1].copying) / target->arithmetic_per_cycle;
    double reading = reading_cycles(problem, tile),
           fetching = bytes_of_a_step(problem, tile) / target->memories.items[1].bytes_per_cycle;
    /* Arithmetic, reading and fetching overlap, but never perfectly. */
    double step =
        fmax(arithmetic + copying, fmax(reading, fetching)) + target->costs.block_overlap_loss * (reading + fetching);
    double depth = (double)(tile->slice * unit_size(tile, DIMENSION_DEPTH));
    double slices = ceil(problem->extents[DIMENSION_DEPTH] / depth);
    double blocks = problem->batches * ceil(problem->extents[0] / rows) * ceil(problem->extents[1] / columns);
    double waves = ceil(blocks / problem->units);
    double storing = rows * columns * problem->total_bytes / target->memories.items[1].bytes_per_cycle;
    /* Two blocks on one unit hide each other's waits. */
    return waves * (slices * depth * step + storing) +
           ceil(waves / 2) * (target->costs.block_cycles + slices * target->costs.slice_cycles);
}

/* The search. */

typedef struct {
    BlockTile tiles[CHOICES]; /* By rising cost. */
    int count;
} Best;

static void consider(Best *best, const Problem *problem, BlockTile tile) {
    choose_slices(problem, &tile);
    tile.cycles = price(problem, &tile);
    double depth = (double)(tile.slice * unit_size(&tile, DIMENSION_DEPTH));
    if (tile.buffers * bytes_of_a_slice(problem, &tile, depth) >
        free_bytes(problem, (double)problem->target->shared_memory->bytes))
        tile.cycles = INFINITY;
    if (tile.cycles == INFINITY && best->count)
        return;
    int place = best->count;
    for (; place > 0 && tile.cycles < best->tiles[place - 1].cycles; place--)
        if (place < CHOICES)
            best->tiles[place] = best->tiles[place - 1];
    if (place < CHOICES)
        best->tiles[place] = tile;
    best->count += best->count < CHOICES;
}

static void consider_all(Best *best, const Problem *problem, const Factors *factors, TileLimits limits) {
    const Target *target = problem->target;
    const Instruction *instruction = factors->instruction;
    int64_t units = target->block_threads / (instruction ? instruction_threads(target, instruction) : 1);
    /* A thread's totals take a quarter of its registers, and fewer if each term needs arithmetic. */
    double most = instruction
                      ? instruction->accumulators
                      : target->vector_registers / (double)problem->total_bytes / (problem->operations > 4 ? 4 : 1);
    int64_t least_across = instruction ? 1 : 4; /* Neighbouring threads store neighbouring results. */
    for (int64_t across = least_across; across <= units / least_across; across *= 2)
        for (int64_t height = 1; height <= MOST_COPIES; height *= 2)
            for (int64_t width = 1; width <= MOST_COPIES && (double)(height * width) <= fmax(1, most); width *= 2)
                if ((!limits.rows || height <= limits.rows) && (!limits.vectors || width <= limits.vectors))
                    consider(best, problem, (BlockTile){*factors, {units / across, across}, {height, width}, 0, 0, 0});
}

BlockTile choose_block_tile(Builder *builder, const Target *target, const Stage *stage, const Factors *dimensions,
                            TileLimits limits, double parts) {
    Best best = {0};
    FOR_EACH (instruction, target->instructions) {
        Factors factors = *dimensions;
        factors.instruction = instruction;
        if (limits.is_scalar || split_factors(builder, stage, &factors))
            continue;
        Problem problem = describe(builder, target, stage, &factors, parts);
        consider_all(&best, &problem, &factors, limits);
    }
    if (!best.count) {
        Problem problem = describe(builder, target, stage, dimensions, parts);
        consider_all(&best, &problem, dimensions, limits);
    }
    static const int64_t ranks[CHOICES] = {0, 1, 2, 3};
    return best.tiles[knob_choose(stage->knobs, "block_tile", ranks, best.count)];
}
