/* Counts the loads and operations that a register tile takes, from how each access lies along its axes. The kinds
 * of access are those of lanes.h, which lowering follows too. Their weights come from the target. */
#include "cost/price.h"

#include "cost/cycles.h"
#include "cost/lanes.h"
#include "ir/index.h"
#include "ir/product.h"
#include "ir/rewrite.h"

#include <math.h>

enum {
    MOST_VECTORS = 8,
    MOST_UNEVEN_ROWS = 8,
    PAGE_BYTES = 4096,
    LARGEST_TILE_BODY = 96, /* Operations after unrolling, which bounds the time to compile. */
};

/* Instructions for one copy of each part of a tile, by what the part varies with. */
enum { WITH_VECTOR = 1, WITH_ROW = 2, KINDS = 4 };
typedef struct {
    double loads[KINDS], operations[KINDS];
    double transposable[KINDS]; /* Operations that disappear if the tile has a row for each lane. */
    bool has_uneven_rows;       /* Each row reads at an address of its own, which takes a register. */
    bool interleaves;           /* The counts hold only if the tile has all the rows. */
} Counts;

/* Accesses. */

/* How far one step of the merged `axes` moves an address, or INT64_MAX. Shuffles need a constant, so a run-time stride
 * counts as a long one. */
static int64_t merged_stride(Builder *builder, const Expr *address, Exprs axes) {
    const Expr *stride = index_stride(builder, address, axes.items[axes.count - 1]), *expected = stride;
    if (!stride || !index_is_size(stride))
        return INT64_MAX;
    for (int n = axes.count - 1; n > 0; n--) {
        expected = index_multiply(builder, expected, axes.items[n]->extent);
        if (index_stride(builder, address, axes.items[n - 1]) != expected)
            return INT64_MAX;
    }
    return expr_is_constant(stride) ? stride->value.integer : (int64_t)fmax(MAX_LANES, fabs(typical_value(stride)));
}

typedef struct {
    const Expr *address;
    LanePattern lanes;
    bool repeats; /* Every vector has the same elements. */
} Probe;

static const Probe *probe(TileSearch *search, const Tile *tile, const Expr *access) {
    Builder *builder = search->builder;
    Probe *found = map_get(&search->patterns, access);
    if (found)
        return found;
    map_put(&search->patterns, access, found = NEW(builder->arena, Probe));
    found->address = address_of(builder, access);
    Exprs axes = tile->vector_axes;
    int64_t stride = axes.count ? merged_stride(builder, found->address, axes) : 0;
    if (stride != INT64_MAX) {
        found->lanes = (LanePattern){.is_regular = true, .is_strided = true, .stride = stride};
        return found;
    }
    const Expr *extent = index_product(builder, extents_of(builder->arena, axes));
    const Expr *vector = index_variable(builder, "vector", index_divide_up(builder, extent, tile->lanes));
    const Expr *lane = index_variable(builder, "lane", index_constant(builder, tile->lanes));
    Exprs values = unflatten(builder, index_add(builder, index_scale(builder, vector, tile->lanes), lane), axes);
    const Expr *address = expr_substitute(builder, found->address, axes, values.items);
    found->lanes = lane_pattern(builder, address, lane);
    found->repeats = !expr_uses(address, vector);
    return found;
}

static int kind_of(const Tile *tile, const Expr *x) {
    return (expr_uses_any(x, tile->vector_axes) ? WITH_VECTOR : 0) | (expr_uses_any(x, tile->row_axes) ? WITH_ROW : 0);
}

/* Whether the vector operands move with this axis too. */
static bool is_batch_axis(const TileSearch *search, const Tile *tile, const Expr *axis) {
    FOR_EACH (part, search->body)
        if ((*part)->op == OP_LOAD && is_vector_operand(search->stage, tile, *part) && !expr_uses(*part, axis))
            return false;
    return true;
}

static bool are_rows_adjacent(TileSearch *search, const Tile *tile, const Expr *access) {
    return tile->row_axes.count &&
           merged_stride(search->builder, probe(search, tile, access)->address, tile->row_axes) == 1;
}

static bool is_interleaved(TileSearch *search, const Tile *tile, const Expr *access) {
    const LanePattern *lanes = &probe(search, tile, access)->lanes;
    return lane_kind(lanes) == LANES_COLUMN && are_rows_adjacent(search, tile, access) &&
           typical_points(tile->row_axes) == (double)lanes->stride;
}

/* Whether so many lines, all a multiple of `period` bytes apart, fall in so few sets of the first cache that they evict
 * one another. A set recurs with every page. */
static bool evict_one_another(double lines, int64_t period) {
    enum { LINE_BYTES = 64, WAYS = 8 };
    period = greatest_common_divisor(period, PAGE_BYTES);
    return period > LINE_BYTES && lines > WAYS * PAGE_BYTES / (double)period;
}

/* The operations that one vector access takes beyond a plain load or store. */
static double shuffle_count(TileSearch *search, const Tile *tile, const Expr *access, bool is_store) {
    const Costs *costs = &search->target->costs;
    const Probe *found = probe(search, tile, access);
    switch (lane_kind(&found->lanes)) {
    case LANES_SAME:
    case LANES_ADJACENT:
        return 0;
    case LANES_REVERSED:
        return costs->reverse_instructions;
    case LANES_COLUMN:
        if (is_interleaved(search, tile, access))
            return costs->interleave_instructions;
        if (!is_store)
            return costs->stride_instructions * (double)(found->lanes.stride - 1);
        break;
    case LANES_APART:
        if (!found->lanes.is_strided && found->repeats)
            return 0;
        if (!found->lanes.is_strided &&
            found->lanes.offsets[1] == 1) /* Short runs, which move several lanes at once. */
            return tile->lanes * fmin(4, dtype_bytes(access->dtype)) / 4;
        if (found->lanes.is_strided &&
            evict_one_another(tile->lanes, found->lanes.stride % PAGE_BYTES * dtype_bytes(access->dtype)))
            return costs->evicted_load_slots / 2 * tile->lanes;
        break;
    case LANES_SCATTERED:
        return costs->gather_instructions * tile->lanes;
    }
    return costs->lane_instructions * tile->lanes;
}

/* The instructions for each vector of a square that is transposed in registers. */
static double transposing_count(const Tile *tile) {
    return tile->target->costs.transpose_instructions * log2(tile->lanes);
}

static bool is_contiguous_along_reduction(const Stage *stage, const Expr *load, double least_steps) {
    FOR_EACH (index, stage->reduced)
        if (stride_along(load, *index) == 1 && typical_value((*index)->extent) >= least_steps)
            return true;
    return false;
}

/* Whether a load has several axes that some other factor lacks, as a convolution's image has rows and columns. */
static bool is_image(const TileSearch *search, const Expr *load) {
    int own_axes = 0;
    FOR_EACH (axis, search->stage->axes) {
        bool is_lacked = false;
        FOR_EACH (part, search->body)
            is_lacked |=
                (*part)->op == OP_LOAD && expr_uses_any(*part, search->stage->reduced) && !expr_uses(*part, *axis);
        own_axes += is_lacked && expr_uses(load, *axis);
    }
    return own_axes > 1;
}

/* Whether a result that is laid out along the vectors would differ in order from the stage's image, as channels-last
 * from channels-first. Without an image, the comparison is with the order in which the result was written. */
static bool changes_layout(const TileSearch *search, const Tile *tile, const Expr *target) {
    const Expr *last = tile->vector_axes.items[tile->vector_axes.count - 1];
    FOR_EACH (part, search->body) {
        if ((*part)->op != OP_LOAD || !is_image(search, *part))
            continue;
        if (stride_along(*part, last) == 1)
            return false;
        if (is_contiguous_along_reduction(search->stage, *part, 0)) /* Its channels are last. */
            return expr_uses_any(*part, tile->vector_axes);
    }
    return !expr_uses(target->operands.items[target->operands.count - 1], last);
}

static void add_access(TileSearch *search, const Tile *tile, const Expr *access, bool is_store, Counts *counts) {
    int kind = kind_of(tile, access);
    const Costs *costs = &search->target->costs;
    counts->loads[kind] += is_store ? costs->store_slots : 1;
    if (!has_layout(access->tensor)) {
        counts->operations[kind] += kind & WITH_VECTOR && changes_layout(search, tile, access)
                                        ? costs->new_layout_transposes * transposing_count(tile)
                                        : 0;
        return;
    }
    double shuffles = shuffle_count(search, tile, access, is_store);
    /* A contraction's totals can wait in scratch memory, and be stored in any order. */
    if (is_store && search->is_contraction && shuffles > 2 * transposing_count(tile) && unit_axis(search->stage) &&
        exprs_find(tile->vector_axes, unit_axis(search->stage)) < 0) {
        double transposes = are_rows_adjacent(search, tile, access) ? costs->adjacent_totals_transposes
                                                                    : costs->scattered_totals_transposes;
        counts->operations[kind] += transposes * transposing_count(tile);
        return;
    }
    counts->operations[kind] += shuffles;
    counts->interleaves |= is_store && is_interleaved(search, tile, access);
    if (shuffles > transposing_count(tile) && probe(search, tile, access)->lanes.is_regular &&
        are_rows_adjacent(search, tile, access))
        counts->transposable[kind] += shuffles - transposing_count(tile);
}

/* Whether the lanes differ only by their indices, so that neighbours have similar values. */
static bool is_smooth(const TileSearch *search, const Tile *tile, const Expr *x) {
    LOCAL_ARENA(scratch, search->builder->arena);
    Exprs loads = {0};
    expr_collect_loads(scratch, x, &loads);
    FOR_EACH (load, loads)
        if (expr_uses_any(*load, tile->vector_axes))
            return false;
    return expr_uses_any(x, tile->vector_axes);
}

static void add_operation(const TileSearch *search, const Tile *tile, const Expr *part, Counts *counts) {
    int kind = kind_of(tile, part);
    double count = instruction_count(part);
    /* One subnormal lane stalls its whole vector for some 150 cycles on Intel's cores. Smooth lanes underflow together,
     * so a sum of Gaussians ran three times as fast along its pixels as along its terms. */
    if (part->op == OP_EXP && is_smooth(search, tile, part))
        count /= 2;
    if (part->operands.count && part->operands.items[0]->dtype == DTYPE_INDEX && part->dtype != DTYPE_INDEX) {
        bool is_linear =
            tile->vector_axes.count == 1 && index_is_linear_in(part->operands.items[0], tile->vector_axes.items[0]);
        const Costs *costs = &tile->target->costs;
        if (!(kind & WITH_VECTOR))
            count = costs->scalar_index_instructions;
        else
            count = is_linear ? costs->linear_index_instructions : costs->lane_index_instructions * tile->lanes;
    }
    counts->operations[kind] += count;
}

/* Reductions. */

static bool can_transpose(const TileSearch *search, const Tile *tile, const Expr *load) {
    FOR_EACH (axis, tile->vector_axes) {
        int position = exprs_find(load->operands, *axis);
        if (position < 0 || load->tensor->shape.items[position] != (*axis)->extent)
            return false;
        for (int n = 0; n < load->operands.count; n++)
            if (n != position && expr_uses(load->operands.items[n], *axis))
                return false;
    }
    return search->options && !stage_writes(search->stage, load->tensor);
}

/* Whether the next few steps of the reduction read the same cache lines, or the ones that follow. */
static bool is_compact(const TileSearch *search, const Tile *tile, const Expr *load) {
    double reach = expr_uses_any(load, tile->vector_axes) ? 8 * tile->lanes : 4;
    FOR_EACH (index, search->stage->reduced)
        if (expr_uses(load, *index) && !exprs_use(search->guards, *index) && stride_along(load, *index) <= reach)
            return true;
    return false;
}

/* The load slots for a scalar that has a cache line to itself, which only a later tile or tap reads again. Without a
 * guard, such rows are packed. */
static double scattered_slots(const TileSearch *search, const Tile *tile, const Expr *load) {
    enum { USUAL_ROWS = 6 };
    const Costs *costs = &search->target->costs;
    if (!search->guards.count || !expr_uses_any(load, tile->row_axes) || !has_layout(load->tensor))
        return costs->scattered_load_slots;
    int64_t bytes = dtype_bytes(load->dtype), period = 0;
    double steps = 1;
    FOR_EACH (index, search->stage->reduced)
        if (expr_uses(load, *index) && !exprs_use(search->guards, *index)) {
            period = greatest_common_divisor(period, (int64_t)fmod(stride_along(load, *index), PAGE_BYTES) * bytes);
            steps *= typical_value((*index)->extent);
        }
    double row = fmod(stride_along(load, tile->row_axes.items[tile->row_axes.count - 1]), PAGE_BYTES);
    bool is_evicted = evict_one_another(steps, period) ||
                      evict_one_another(USUAL_ROWS * steps, greatest_common_divisor(period, (int64_t)row * bytes));
    return is_evicted ? costs->evicted_load_slots : costs->scattered_load_slots;
}

/* The cycles that a contraction waits for an operand that is not a vector, which it reads once for each block of
 * panels. See schedule/vector_product.c. */
static double rereading_cycles(TileSearch *search, const Tile *tile, const Expr *load) {
    const Stage *stage = search->stage;
    const Target *target = search->target;
    double cache = (double)target->memories.items[1].bytes, passes = 1, slices = 1;
    FOR_EACH (axis, stage->axes) {
        slices *= expr_uses(load, *axis) && is_batch_axis(search, tile, *axis) ? typical_value((*axis)->extent) : 1;
        passes *= expr_uses(load, *axis) ? 1 : typical_value((*axis)->extent);
    }
    double elements = elements_touched(search->builder->arena, stage, load);
    double bytes = elements * dtype_bytes(load->dtype) / fmax(1, slices),
           depth = fmin(typical_points(stage->reduced), 1024);
    passes /= fmax(1, fmin(typical_points(tile->vector_axes), cache / 2 / depth / 4));
    double waste = 1;
    if (!is_compact(search, tile, load))
        waste = are_rows_adjacent(search, tile, load) ? target->costs.adjacent_rows_waste
                                                      : target->costs.scattered_rows_waste;
    return passes * slices * waste * streaming_cycles(target, bytes) / 2;
}

/* For one vector of a panel, which is copied, transposed with its neighbours along the reduction, or gathered. */
static double packing_cycles(TileSearch *search, const Tile *tile, const Expr *load, double shuffles) {
    const Costs *costs = &search->target->costs;
    if (!shuffles)
        return costs->copy_cycles;
    /* A convolution's few taps are no side of a square, unless they merge with the channels, as a weight's do. */
    double least_steps = probe(search, tile, load)->lanes.is_regular ? 0 : tile->lanes / 2.0;
    if (shuffles > 2 * transposing_count(tile) && !is_contiguous_along_reduction(search->stage, load, least_steps))
        return shuffles / search->target->arithmetic_per_cycle;
    return (search->guards.count ? costs->guarded_packing_factor : 1) * costs->transpose_cycles;
}

static double transposed_copy_cycles(const Target *target, const Tile *tile, const Tensor *tensor) {
    FOR_EACH (load, tile->transposed)
        if ((*load)->tensor == tensor)
            return 0;
    double shuffling = 2 * target->costs.transpose_cycles * typical_elements(tensor) / tile->lanes;
    return fmax(shuffling, 3 * streaming_cycles(target, typical_bytes(tensor))) + target->launch_cycles / 4;
}

/* Counts a load of the reduction that is the same in every lane. Returns the cycles that it takes outside the tile. */
static double add_scalar_operand(TileSearch *search, const Tile *tile, const Expr *load, Counts *counts) {
    int kind = kind_of(tile, load);
    bool is_near = is_compact(search, tile, load) || are_rows_adjacent(search, tile, load);
    counts->loads[kind] += is_near ? 1 : scattered_slots(search, tile, load);
    counts->has_uneven_rows |=
        kind == WITH_ROW && has_layout(load->tensor) &&
        merged_stride(search->builder, probe(search, tile, load)->address, tile->row_axes) == INT64_MAX;
    if (kind == WITH_ROW && stride_along(load, tile->row_axes.items[tile->row_axes.count - 1]) > 16)
        counts->operations[kind] += search->target->costs.row_stream_instructions;
    bool is_reread = search->is_contraction && expr_uses_any(load, search->stage->reduced);
    return is_reread ? rereading_cycles(search, tile, load) : 0;
}

/* The same for a load of vectors. They come straight from the tensor, from a panel, or from a transposed copy,
 * whichever is cheapest. */
static double add_vector_operand(TileSearch *search, Tile *tile, const Expr *load, Counts *counts) {
    const Stage *stage = search->stage;
    const Target *target = search->target;
    Arena *arena = search->builder->arena;
    int kind = kind_of(tile, load);
    double slots_from_cache =
        target->loads_per_cycle * target->vector_bytes / target->memories.items[1].bytes_per_cycle;
    counts->loads[kind] += search->is_contraction ? slots_from_cache - 1 : 0;

    double lanes = tile->lanes, used = points_used(arena, stage, load);
    double reuse = fmax(1, typical_points(stage_indices(arena, stage))) / used;
    double shuffles = shuffle_count(search, tile, load, false);
    bool is_shared = is_vector_operand(stage, tile, load) && tile->row_axes.count && is_rectangular(arena, stage);
    double direct = shuffles / target->arithmetic_per_cycle * used / lanes * (is_shared ? fmax(1, reuse / 4) : reuse);
    double packed = packing_cycles(search, tile, load, shuffles) * used / lanes;
    double transposed =
        shuffles && can_transpose(search, tile, load) ? transposed_copy_cycles(target, tile, load->tensor) : INFINITY;
    bool is_settled = search->options && tensors_find(search->options->settled, load->tensor) >= 0;
    packed = is_settled ? 0 : packed;
    /* From far away, packing also turns many short strided reads into long runs that the prefetcher follows. */
    bool is_far = typical_bytes(load->tensor) > 4.0 * (double)target->memories.items[1].bytes;
    double needed_reuse = target->costs.panel_reuse;
    bool is_reused = reuse >= (is_far ? needed_reuse / 3 : needed_reuse) && !is_compact(search, tile, load);
    /* The panel holds its values widened. */
    is_reused |= reuse >= needed_reuse / 3 &&
                 (dtype_is_half(load->dtype) ||
                  (dtype_is_byte(load->dtype) && dtype_is_float(operand_around(arena, stage, load)->dtype)));
    if (is_shared && packed <= transposed && (packed <= direct || is_reused)) {
        tile->packs = true;
        tile->is_packing_free = is_settled;
        counts->loads[kind] += 1;
        return packed;
    }
    if (transposed < direct) {
        PUSH(arena, &tile->transposed, load);
        counts->loads[kind] += 1;
        return transposed;
    }
    add_access(search, tile, load, false, counts);
    return 0;
}

static double add_body(TileSearch *search, Tile *tile, Counts *counts) {
    double preparing = 0;
    FOR_EACH (part, search->body) {
        if ((*part)->op != OP_LOAD)
            add_operation(search, tile, *part, counts);
        else if (kind_of(tile, *part) & WITH_VECTOR)
            preparing += add_vector_operand(search, tile, *part, counts);
        else
            preparing += add_scalar_operand(search, tile, *part, counts);
    }
    FOR_EACH (reduction, search->stage->reductions)
        counts->operations[KINDS - 1] += search->is_multiply_add ? 0 : op_info[reduction->reducer].cost;
    bool is_masked = false;
    FOR_EACH (guard, search->guards) {
        int kind = kind_of(tile, *guard);
        is_masked |= kind & WITH_VECTOR;
        if (kind)
            add_operation(search, tile, *guard, counts);
    }
    counts->operations[KINDS - 1] += is_masked ? search->target->costs.mask_instructions : 0;
    return preparing;
}

/* The cycles for one pass over a tile of that shape. */
static double tile_cycles(const TileSearch *search, const Tile *tile, const Counts *counts, double vectors,
                          double rows) {
    double loads = 0, operations = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        double copies = (kind & WITH_VECTOR ? vectors : 1) * (kind & WITH_ROW ? rows : 1);
        loads += copies * counts->loads[kind];
        operations += copies * (counts->operations[kind] - (rows == tile->lanes ? counts->transposable[kind] : 0));
    }
    loads /= search->target->loads_per_cycle;
    operations /= search->target->arithmetic_per_cycle;
    return fmax(loads, operations) + search->target->costs.overlap_loss * fmin(loads, operations);
}

typedef struct {
    Counts body, finish;
    double vector_points, row_points, outer_points, reduced_points;
    double guarded_share, preparing;
    bool reduces_lanes;
} Pricing;

static double shape_cycles(const TileSearch *search, const Tile *tile, const Pricing *pricing, double vectors,
                           double rows) {
    if (!search->stage->reductions.count)
        return tile_cycles(search, tile, &pricing->finish, vectors, rows) + rows;
    const Costs *costs = &search->target->costs;
    double step = fmax(tile_cycles(search, tile, &pricing->body, vectors, rows),
                       search->target->arithmetic_latency + costs->chain_cycles);
    double cycles = (step + costs->step_cycles) * pricing->reduced_points * pricing->guarded_share;
    return pricing->reduces_lanes
               ? cycles
               : cycles + costs->tile_cycles + tile_cycles(search, tile, &pricing->finish, vectors, rows);
}

/* The tiles that cover one side: how many there are of each length. */
typedef struct {
    int kinds;
    struct {
        double count, length;
    } tiles[8];
} Cover;

/* What is left of a run-time length goes in tiles of 1, 2, 4 and so on, and may be anything. */
static Cover cover(Exprs axes, double points, int tile) {
    bool varies = false;
    FOR_EACH (axis, axes)
        varies |= index_is_size((*axis)->extent) && !expr_is_constant((*axis)->extent);
    if (!varies)
        return (Cover){2, {{floor(points / tile), tile}, {fmod(points, tile) > 0, fmod(points, tile)}}};
    double left = fmin(points, (tile - 1) / 2.0), lengths = 0;
    Cover found = {1, {{(points - left) / tile, tile}}};
    for (int length = 1; length < tile; length *= 2)
        lengths += found.tiles[found.kinds++].length = length;
    for (int n = 1; n < found.kinds; n++)
        found.tiles[n].count = left / lengths;
    return found;
}

static double stage_cycles(const TileSearch *search, const Tile *tile, const Pricing *pricing) {
    Cover vectors = cover(tile->vector_axes, ceil(pricing->vector_points / tile->lanes), tile->vectors);
    Cover rows = cover(tile->row_axes, pricing->row_points, tile->rows);
    double cycles = 0;
    for (int v = 0; v < vectors.kinds; v++)
        for (int r = 0; r < rows.kinds; r++)
            if (vectors.tiles[v].count > 0 && rows.tiles[r].count > 0)
                cycles += vectors.tiles[v].count * rows.tiles[r].count *
                          shape_cycles(search, tile, pricing, vectors.tiles[v].length, rows.tiles[r].length);
    if (fmod(pricing->vector_points, tile->lanes) > 0)
        cycles += pricing->row_points * (pricing->reduces_lanes ? pricing->reduced_points : 1) *
                  search->target->costs.tail_cycles;
    if (pricing->reduces_lanes)
        cycles += pricing->row_points * ((tile->vectors + transposing_count(tile)) * search->stage->reductions.count /
                                             search->target->arithmetic_per_cycle +
                                         tile_cycles(search, tile, &pricing->finish, 1, 1));
    return cycles * pricing->outer_points;
}

/* Without a reduction, rows are for interleaving, transposing or a little sharing. */
static bool suits_map(const TileSearch *search, const Tile *tile) {
    if (search->forced_rows.count || tile->rows == tile->lanes)
        return tile->vectors == 1;
    int copies = tile->vectors * tile->rows;
    return copies == 1 || (copies <= UNROLLED_EXTENT && copies * search->finish.count <= LARGEST_TILE_BODY);
}

static bool fits_registers(const TileSearch *search, const Tile *tile) {
    int copies = tile->vectors * tile->rows, reductions = search->stage->reductions.count;
    int shared = 0;
    FOR_EACH (part, search->body)
        shared += (*part)->op == OP_LOAD && kind_of(tile, *part) == WITH_VECTOR;
    int operands = tile->rows > 1 ? shared * tile->vectors + 1 : 2, temporaries = search->is_multiply_add ? 0 : 2;
    /* A contraction's long epilogue gets a loop of its own. */
    int code = copies * (search->is_contraction ? search->body.count : 2 * search->body.count + search->finish.count);
    return copies * reductions + operands + temporaries <= search->target->vector_registers &&
           (copies <= 2 || code <= (search->is_contraction ? 6 : 2) * LARGEST_TILE_BODY);
}

static Pricing price_axes(TileSearch *search, Tile *tile) {
    const Stage *stage = search->stage;
    Pricing pricing = {.vector_points = fmax(1, typical_points(tile->vector_axes)),
                       .row_points = fmax(1, typical_points(tile->row_axes))};
    pricing.reduces_lanes = tile->vector_axes.count && exprs_find(stage->reduced, tile->vector_axes.items[0]) >= 0;
    pricing.outer_points = fmax(1, typical_points(stage->axes)) / pricing.row_points;
    pricing.reduced_points = fmax(1, typical_points(stage->reduced));
    if (pricing.reduces_lanes)
        pricing.reduced_points /= pricing.vector_points;
    else
        pricing.outer_points /= pricing.vector_points;
    pricing.guarded_share = 1;
    for (int n = 0; n < search->guards.count; n++) {
        int kind = kind_of(tile, search->guards.items[n]);
        if (!kind) /* A branch around the whole tile skips work. */
            pricing.guarded_share *= search->guard_shares[n];
        else if (kind == WITH_ROW)
            pricing.guarded_share *= search->target->costs.row_guard_factor;
    }

    pricing.preparing = add_body(search, tile, &pricing.body);
    FOR_EACH (part, search->finish) {
        if (!stage->reductions.count && !expr_uses_any(*part, stage->axes))
            continue; /* It is computed once, before the loops, as Adam's `0.9 ** step` is. */
        if ((*part)->op != OP_LOAD)
            add_operation(search, tile, *part, &pricing.finish);
        else if ((*part)->tensor->scope != SCOPE_REGISTER)
            add_access(search, tile, *part, false, &pricing.finish);
    }
    FOR_EACH (store, stage->stores)
        add_access(search, tile, store->target, true, &pricing.finish);
    return pricing;
}

/* Breaks ties: among tiles of nearly equal cost, less code and fewer merged axes win. */
static double handicap(const TileSearch *search, const Tile *tile) {
    double code =
        search->is_contraction ? 0.001 * tile->vectors * tile->rows : 0.015 * tile->vectors + 0.025 * tile->rows;
    return 1 + code + 0.004 * (tile->vector_axes.count + tile->row_axes.count);
}

bool is_within_limits(const Tile *tile, TileLimits limits) {
    return (!limits.rows || tile->rows <= limits.rows) && (!limits.vectors || tile->vectors <= limits.vectors) &&
           !(limits.is_scalar && tile->vector_axes.count);
}

static double total_cycles(const TileSearch *search, const Tile *tile, const Pricing *pricing) {
    return (stage_cycles(search, tile, pricing) + pricing->preparing) * handicap(search, tile);
}

Tile price_tile(TileSearch *search, Tile tile) {
    tile.packs = tile.is_packing_free = false;
    tile.transposed = (Exprs){0};
    search->patterns = (Map){.arena = search->builder->arena};
    Pricing pricing = price_axes(search, &tile);
    tile.cycles = total_cycles(search, &tile, &pricing);
    return tile;
}

void try_tile(TileSearch *search, Tile tile) {
    const Stage *stage = search->stage;
    Pricing pricing = price_axes(search, &tile);
    bool has_copies = tile.vector_axes.count && !stage->collides && !search->forced_rows.count;
    int most_vectors = has_copies ? (int)fmin(MOST_VECTORS, ceil(pricing.vector_points / tile.lanes)) : 1;
    int most_rows = (int)fmin(pricing.body.has_uneven_rows ? MOST_UNEVEN_ROWS : MOST_ROWS, pricing.row_points);
    int fewest_rows =
        search->forced_rows.count || pricing.finish.interleaves ? most_rows : 1 + (tile.row_axes.count > 0);
    for (tile.vectors = 1; tile.vectors <= most_vectors; tile.vectors++)
        for (tile.rows = fewest_rows; tile.rows <= most_rows; tile.rows++) {
            bool fits = stage->reductions.count ? fits_registers(search, &tile) : suits_map(search, &tile);
            if (!fits || !is_within_limits(&tile, search->limits))
                continue;
            tile.cycles = total_cycles(search, &tile, &pricing);
            if (tile.cycles < search->best.cycles)
                search->best = tile;
            if (stage->knobs)
                PUSH(search->builder->arena, &search->candidates, tile);
        }
}
