/* Counts the loads and operations that a register tile takes, from how each access lies along its axes. The counts
 * mirror what codegen/c/access.c prints. Weights that are not counts were fitted to the benchmark on AVX2. */
#include "cost/price.h"

#include "cost/cycles.h"
#include "cost/lanes.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

enum {
    PACKING_CYCLES = 8, /* To transpose one vector into a panel. */
    MOST_VECTORS = 8,
    LARGEST_TILE_BODY = 96, /* Operations after unrolling, which bounds the time to compile. */
    PANEL_REUSE = 48,       /* From this many uses of each element, a contiguous operand gains from a panel too. */
};

/* Instructions for one copy of each part of a tile, by what the part varies with. */
enum { WITH_VECTOR = 1, WITH_ROW = 2, KINDS = 4 };
typedef struct {
    double loads[KINDS], operations[KINDS];
    double transposable[KINDS]; /* Operations that disappear if the tile has a row for each lane. */
    bool interleaves;           /* The counts hold only if the tile has all the rows. */
} Work;

/* Accesses. */

/* The constant by which one step of the merged `axes` moves an address, or INT64_MAX. */
static int64_t merged_stride(const Expr *address, Exprs axes) {
    int64_t stride = index_coefficient(address, axes.items[axes.count - 1]), expected = stride;
    for (int n = axes.count - 1; n >= 0; n--) {
        if (!index_is_linear_in(address, axes.items[n]) || index_coefficient(address, axes.items[n]) != expected)
            return INT64_MAX;
        expected *= n ? axes.items[n]->extent->max : 1;
    }
    return stride;
}

typedef struct {
    const Expr *address;
    LanePattern lanes;
    bool repeats; /* Every vector has the same elements. */
} Probe;

static const Probe *probe(Search *search, const Tile *tile, const Expr *access) {
    Builder *builder = search->builder;
    Probe *found = map_get(&search->patterns, access);
    if (found)
        return found;
    map_put(&search->patterns, access, found = NEW(builder->arena, Probe));
    found->address = address_of(builder, access);
    Exprs axes = tile->vector_axes;
    int64_t stride = axes.count ? merged_stride(found->address, axes) : 0;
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
static bool is_batch_axis(const Search *search, const Tile *tile, const Expr *axis) {
    FOR_EACH (part, search->body)
        if ((*part)->op == OP_LOAD && is_vector_operand(search->stage, tile, *part) && !expr_uses(*part, axis))
            return false;
    return true;
}

static bool are_rows_adjacent(Search *search, const Tile *tile, const Expr *access) {
    return tile->row_axes.count && merged_stride(probe(search, tile, access)->address, tile->row_axes) == 1;
}

static bool is_interleaved(Search *search, const Tile *tile, const Expr *access) {
    const LanePattern *lanes = &probe(search, tile, access)->lanes;
    return lanes->is_strided && lanes->stride > 1 && lanes->stride <= SHUFFLED_STRIDE &&
           are_rows_adjacent(search, tile, access) && typical_points(tile->row_axes) == (double)lanes->stride;
}

/* The operations that one vector access takes beyond a plain load or store. */
static double shuffle_count(Search *search, const Tile *tile, const Expr *access, bool is_store) {
    const Probe *found = probe(search, tile, access);
    int64_t stride = found->lanes.stride;
    if (!found->lanes.is_regular)
        return 6.0 * tile->lanes;
    if (found->lanes.is_strided ? stride == 0 || stride == 1 : found->repeats)
        return 0;
    if (!found->lanes.is_strided)
        return tile->lanes * (found->lanes.offsets[1] == 1 ? fmin(4, dtype_bytes(access->dtype)) / 4 : 2.5);
    if (stride == -1)
        return 2;
    if (is_interleaved(search, tile, access))
        return 4;
    if (stride > 0 && stride <= SHUFFLED_STRIDE && !is_store)
        return 3.0 * (double)(stride - 1);
    return 2.5 * tile->lanes;
}

/* Of a transposition in registers, for each vector. */
static double transposing_count(const Tile *tile) {
    return 2 * log2(tile->lanes);
}

static bool is_contiguous_along_reduction(const Stage *stage, const Expr *load) {
    FOR_EACH (index, stage->reduced)
        if (stride_along(load, *index) == 1)
            return true;
    return false;
}

/* Whether a load has several axes that some other factor lacks. */
static bool is_image(const Search *search, const Expr *load) {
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

/* Whether the vectors give a result another order than its image has, or than its own if there is no image. Its
 * readers may pay for that. */
static bool changes_layout(const Search *search, const Tile *tile, const Expr *target) {
    const Expr *last = tile->vector_axes.items[tile->vector_axes.count - 1];
    FOR_EACH (part, search->body) {
        if ((*part)->op != OP_LOAD || !is_image(search, *part))
            continue;
        if (stride_along(*part, last) == 1)
            return false;
        if (is_contiguous_along_reduction(search->stage, *part)) /* Its channels are last. */
            return expr_uses_any(*part, tile->vector_axes);
    }
    return !expr_uses(target->operands.items[target->operands.count - 1], last);
}

static void add_access(Search *search, const Tile *tile, const Expr *access, bool is_store, Work *work) {
    int kind = kind_of(tile, access);
    work->loads[kind] += is_store ? 2 : 1;
    if (!has_layout(access->tensor)) {
        work->operations[kind] +=
            kind & WITH_VECTOR && changes_layout(search, tile, access) ? 8 * transposing_count(tile) : 0;
        return;
    }
    double shuffles = shuffle_count(search, tile, access, is_store);
    /* A contraction's totals can wait in scratch memory, and be stored in any order. */
    if (is_store && search->is_contraction && shuffles > 2 * transposing_count(tile) && unit_axis(search->stage) &&
        exprs_find(tile->vector_axes, unit_axis(search->stage)) < 0) {
        work->operations[kind] += (are_rows_adjacent(search, tile, access) ? 4 : 6) * transposing_count(tile);
        return;
    }
    work->operations[kind] += shuffles;
    work->interleaves |= is_store && is_interleaved(search, tile, access);
    if (shuffles > transposing_count(tile) && probe(search, tile, access)->lanes.is_regular &&
        are_rows_adjacent(search, tile, access))
        work->transposable[kind] += shuffles - transposing_count(tile);
}

static void add_operation(const Tile *tile, const Expr *part, Work *work) {
    int kind = kind_of(tile, part);
    double count = instruction_count(part);
    if (part->operands.count && part->operands.items[0]->dtype == DTYPE_INDEX && part->dtype != DTYPE_INDEX) {
        bool is_linear =
            tile->vector_axes.count == 1 && index_is_linear_in(part->operands.items[0], tile->vector_axes.items[0]);
        count = !(kind & WITH_VECTOR) ? 0.25 : is_linear ? 2 : 4.0 * tile->lanes;
    }
    work->operations[kind] += count;
}

/* Reductions. */

static bool can_transpose(const Search *search, const Tile *tile, const Expr *load) {
    FOR_EACH (axis, tile->vector_axes) {
        int position = exprs_find(load->operands, *axis);
        if (position < 0 || load->tensor->shape.items[position] != (*axis)->extent ||
            !expr_is_constant((*axis)->extent))
            return false;
        for (int n = 0; n < load->operands.count; n++)
            if (n != position && expr_uses(load->operands.items[n], *axis))
                return false;
    }
    return search->options && !stage_writes(search->stage, load->tensor);
}

/* Whether the next few steps of the reduction read the same cache lines, or the ones that follow. */
static bool is_compact(const Search *search, const Tile *tile, const Expr *load) {
    double reach = expr_uses_any(load, tile->vector_axes) ? 8 * tile->lanes : 4;
    FOR_EACH (index, search->stage->reduced) {
        bool is_tested = false;
        FOR_EACH (guard, search->guards)
            is_tested |= expr_uses(*guard, *index);
        if (expr_uses(load, *index) && !is_tested && stride_along(load, *index) <= reach)
            return true;
    }
    return false;
}

/* The cycles that a contraction waits for an operand that is not a vector, which it reads once for each block of
 * panels. See schedule/contraction.c. */
static double rereading_cycles(Search *search, const Tile *tile, const Expr *load) {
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
    bool fills_lines = is_compact(search, tile, load);
    double waste = fills_lines ? 1 : are_rows_adjacent(search, tile, load) ? 4 : 8;
    return passes * slices * waste * streaming_cycles(target, bytes) / 2;
}

/* For one vector of a panel, which is copied, transposed with its neighbours along the reduction, or gathered. */
static double packing_cycles(const Search *search, const Tile *tile, const Expr *load, double shuffles) {
    if (!shuffles)
        return PACKING_CYCLES / 2.0;
    if (shuffles > 2 * transposing_count(tile) && !is_contiguous_along_reduction(search->stage, load))
        return shuffles / search->target->arithmetic_per_cycle;
    /* Guarded indices are outermost, which scatters what one panel takes. */
    return (search->guards.count ? 3 : 1) * PACKING_CYCLES;
}

/* These two count a load of the reduction, and return the cycles that it takes outside the tile. */
static double add_scalar_operand(Search *search, const Tile *tile, const Expr *load, Work *work) {
    int kind = kind_of(tile, load);
    work->loads[kind] += is_compact(search, tile, load) || are_rows_adjacent(search, tile, load) ? 1 : 1.5;
    if (kind == WITH_ROW && stride_along(load, tile->row_axes.items[tile->row_axes.count - 1]) > 16)
        work->operations[kind] += 0.05; /* Each row is a stream of its own. */
    bool is_reread = search->is_contraction && expr_uses_any(load, search->stage->reduced);
    return is_reread ? rereading_cycles(search, tile, load) : 0;
}

/* Its vectors are read directly, from a panel, or from a transposed copy, whichever is cheapest. */
static double add_vector_operand(Search *search, Tile *tile, const Expr *load, Work *work) {
    const Stage *stage = search->stage;
    const Target *target = search->target;
    Arena *arena = search->builder->arena;
    int kind = kind_of(tile, load);
    double slots_from_cache =
        target->loads_per_cycle * target->vector_bytes / target->memories.items[1].bytes_per_cycle;
    work->loads[kind] += search->is_contraction ? slots_from_cache - 1 : 0;

    double lanes = tile->lanes, used = points_used(arena, stage, load);
    double reuse = fmax(1, typical_points(stage_indices(arena, stage))) / used;
    double shuffles = shuffle_count(search, tile, load, false);
    bool is_shared = is_vector_operand(stage, tile, load) && tile->row_axes.count && is_rectangular(arena, stage);
    double direct = shuffles / target->arithmetic_per_cycle * used / lanes * (is_shared ? fmax(1, reuse / 4) : reuse);
    double packed = packing_cycles(search, tile, load, shuffles) * used / lanes;
    double transposed = can_transpose(search, tile, load)
                            ? 2 * PACKING_CYCLES * typical_elements(load->tensor) / lanes + target->launch_cycles / 4
                            : INFINITY;
    bool is_settled = search->options && tensors_find(search->options->settled, load->tensor) >= 0;
    packed = is_settled ? 0 : packed;
    /* From far away, packing also turns many short strided reads into long runs that the prefetcher follows. */
    bool is_far = typical_bytes(load->tensor) > 4.0 * (double)target->memories.items[1].bytes;
    bool is_reused = reuse >= (is_far ? PANEL_REUSE / 3 : PANEL_REUSE) && !is_compact(search, tile, load);
    is_reused |= reuse >= PANEL_REUSE / 3.0 && dtype_is_half(load->dtype); /* The panel holds it widened. */
    if (is_shared && packed <= transposed && (packed <= direct || is_reused)) {
        tile->packs = true;
        tile->is_packing_free = is_settled;
        work->loads[kind] += 1;
        return packed;
    }
    if (transposed < direct) {
        PUSH(arena, &tile->transposed, load);
        work->loads[kind] += 1;
        return transposed;
    }
    add_access(search, tile, load, false, work);
    return 0;
}

static double add_body(Search *search, Tile *tile, Work *work) {
    double preparing = 0;
    FOR_EACH (part, search->body) {
        if ((*part)->op != OP_LOAD)
            add_operation(tile, *part, work);
        else if (kind_of(tile, *part) & WITH_VECTOR)
            preparing += add_vector_operand(search, tile, *part, work);
        else
            preparing += add_scalar_operand(search, tile, *part, work);
    }
    FOR_EACH (reduction, search->stage->reductions)
        work->operations[KINDS - 1] += search->is_multiply_add ? 0 : op_info[reduction->reducer].cost;
    bool is_masked = false;
    FOR_EACH (guard, search->guards) {
        int kind = kind_of(tile, *guard);
        is_masked |= kind & WITH_VECTOR;
        if (kind)
            add_operation(tile, *guard, work);
    }
    work->operations[KINDS - 1] += is_masked ? 3 : 0;
    return preparing;
}

/* The cycles for one pass over a tile of that shape. */
static double tile_cycles(const Search *search, const Tile *tile, const Work *work, double vectors, double rows) {
    double loads = 0, operations = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        double copies = (kind & WITH_VECTOR ? vectors : 1) * (kind & WITH_ROW ? rows : 1);
        loads += copies * work->loads[kind];
        operations += copies * (work->operations[kind] - (rows == tile->lanes ? work->transposable[kind] : 0));
    }
    loads /= search->target->loads_per_cycle;
    operations /= search->target->arithmetic_per_cycle;
    return fmax(loads, operations) + 0.1 * fmin(loads, operations);
}

typedef struct {
    Work body, finish;
    double vector_points, row_points, outer_points, reduced_points;
    double guarded_share, preparing;
    bool reduces_lanes;
} Pricing;

static double shape_cycles(const Search *search, const Tile *tile, const Pricing *pricing, double vectors,
                           double rows) {
    if (!search->stage->reductions.count)
        return tile_cycles(search, tile, &pricing->finish, vectors, rows) + rows;
    double step =
        fmax(tile_cycles(search, tile, &pricing->body, vectors, rows), search->target->arithmetic_latency + 0.5);
    double cycles = (step + 0.25) * pricing->reduced_points * pricing->guarded_share;
    return pricing->reduces_lanes ? cycles : cycles + 4 + tile_cycles(search, tile, &pricing->finish, vectors, rows);
}

static double stage_cycles(const Search *search, const Tile *tile, const Pricing *pricing) {
    double vectors = ceil(pricing->vector_points / tile->lanes), cycles = 0;
    double vector_shapes[2][2] = {{floor(vectors / tile->vectors), tile->vectors}, {1, fmod(vectors, tile->vectors)}};
    double row_shapes[2][2] = {{floor(pricing->row_points / tile->rows), tile->rows},
                               {1, fmod(pricing->row_points, tile->rows)}};
    for (int v = 0; v < 2; v++)
        for (int r = 0; r < 2; r++)
            if (vector_shapes[v][1] > 0 && row_shapes[r][1] > 0)
                cycles += vector_shapes[v][0] * row_shapes[r][0] *
                          shape_cycles(search, tile, pricing, vector_shapes[v][1], row_shapes[r][1]);
    bool has_partial_vector = fmod(pricing->vector_points, tile->lanes) > 0;
    cycles += has_partial_vector ? pricing->row_points * (pricing->reduces_lanes ? pricing->reduced_points : 1) * 2 : 0;
    if (pricing->reduces_lanes)
        cycles += pricing->row_points * ((tile->vectors + transposing_count(tile)) * search->stage->reductions.count /
                                             search->target->arithmetic_per_cycle +
                                         tile_cycles(search, tile, &pricing->finish, 1, 1));
    return cycles * pricing->outer_points;
}

/* Without a reduction, rows are for interleaving, transposing or a little sharing. */
static bool suits_map(const Search *search, const Tile *tile) {
    if (search->forced_rows.count || tile->rows == tile->lanes)
        return tile->vectors == 1;
    int copies = tile->vectors * tile->rows;
    return copies == 1 || (copies <= UNROLLED_EXTENT && copies * search->finish.count <= LARGEST_TILE_BODY);
}

static bool fits_registers(const Search *search, const Tile *tile) {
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

static Pricing price_axes(Search *search, Tile *tile) {
    const Stage *stage = search->stage;
    Pricing pricing = {.vector_points = fmax(1, typical_points(tile->vector_axes)),
                       .row_points = fmax(1, typical_points(tile->row_axes))};
    pricing.reduces_lanes = tile->vector_axes.count && exprs_find(stage->reduced, tile->vector_axes.items[0]) >= 0;
    pricing.outer_points = fmax(1, typical_points(stage->axes)) / pricing.row_points;
    pricing.reduced_points = fmax(1, typical_points(stage->reduced));
    *(pricing.reduces_lanes ? &pricing.reduced_points : &pricing.outer_points) /= pricing.vector_points;
    pricing.guarded_share = 1;
    for (int n = 0; n < search->guards.count; n++) {
        int kind = kind_of(tile, search->guards.items[n]);
        /* A branch around the tile skips work; one around each row costs more than it skips. */
        pricing.guarded_share *= kind == WITH_ROW ? 1.12 : kind ? 1 : search->guard_shares[n];
    }

    pricing.preparing = add_body(search, tile, &pricing.body);
    FOR_EACH (part, search->finish) {
        if ((*part)->op != OP_LOAD)
            add_operation(tile, *part, &pricing.finish);
        else if ((*part)->tensor->scope != SCOPE_REGISTER)
            add_access(search, tile, *part, false, &pricing.finish);
    }
    FOR_EACH (store, stage->stores)
        add_access(search, tile, store->target, true, &pricing.finish);
    return pricing;
}

/* Among near equals, less code and fewer merged axes win. */
static double handicap(const Search *search, const Tile *tile) {
    double code =
        search->is_contraction ? 0.001 * tile->vectors * tile->rows : 0.015 * tile->vectors + 0.025 * tile->rows;
    return 1 + code + 0.004 * (tile->vector_axes.count + tile->row_axes.count);
}

void try_tile(Search *search, Tile tile) {
    const Stage *stage = search->stage;
    Pricing pricing = price_axes(search, &tile);
    bool has_copies = tile.vector_axes.count && !stage->collides && !search->forced_rows.count;
    int most_vectors = has_copies ? (int)fmin(MOST_VECTORS, ceil(pricing.vector_points / tile.lanes)) : 1;
    int most_rows = (int)fmin(MOST_ROWS, pricing.row_points);
    int fewest_rows =
        search->forced_rows.count || pricing.finish.interleaves ? most_rows : 1 + (tile.row_axes.count > 0);
    for (tile.vectors = 1; tile.vectors <= most_vectors; tile.vectors++)
        for (tile.rows = fewest_rows; tile.rows <= most_rows; tile.rows++) {
            if (!(stage->reductions.count ? fits_registers : suits_map)(search, &tile))
                continue;
            tile.cycles = (stage_cycles(search, &tile, &pricing) + pricing.preparing) * handicap(search, &tile);
            if (tile.cycles < search->best.cycles)
                search->best = tile;
            if (stage->knobs)
                PUSH(search->builder->arena, &search->candidates, tile);
        }
}
