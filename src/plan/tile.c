#include "plan/tile.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "plan/lanes.h"
#include "target/cost.h"

#include <math.h>

enum {
    PACKING_CYCLES = 8, /* To transpose one vector into a panel. Measured with AVX2. */
    LONGEST_GROUP = 4,
    MOST_ROWS = 16,
    MOST_VECTORS = 8,
    LARGEST_TILE_BODY = 320, /* Operations after unrolling, which bounds the time to compile. */
    PANEL_REUSE = 48,        /* From this many uses of each element, a contiguous operand gains from a panel too. */
};

typedef LIST(Exprs) Groups;

/* Instructions for one copy of each part of a tile, by what the part varies with. */
enum { WITH_VECTOR = 1, WITH_ROW = 2, KINDS = 4 };
typedef struct {
    double loads[KINDS], operations[KINDS];
    double transposable[KINDS]; /* Operations that disappear if the tile has a row for each lane. */
} Work;

typedef struct {
    Builder *builder;
    const Target *target;
    const Stage *stage;
    const Freedom *freedom;
    Exprs body, finish; /* The parts of the reductions, and of the stores. */
    Exprs guards, forced_rows;
    double *guard_shares; /* How often each guard holds. */
    bool is_contraction, is_multiply_add;
    Map patterns; /* For the vector axes in hand: from an access to its LanePattern. */
    Tile best;
} Search;

static bool uses_all(const Expr *x, Exprs variables) {
    FOR_EACH (variable, variables)
        if (!expr_uses(x, *variable))
            return false;
    return true;
}

static double traffic_of(Arena *arena, const Stage *stage, const Expr *access) {
    /* Scratch memory is in the cache already, so the order of its accesses matters less. */
    double weight = !has_layout(access->tensor) ? 0 : access->tensor->scope == SCOPE_GLOBAL ? 1 : 0.9;
    return weight * points_used(arena, stage, access);
}

const Expr *main_access(Arena *arena, const Stage *stage) {
    Exprs accesses = stage_accesses(arena, stage);
    const Expr *main = stage->stores.items[0].target;
    FOR_EACH (access, accesses)
        main = traffic_of(arena, stage, *access) > traffic_of(arena, stage, main) ? *access : main;
    return main;
}

bool is_vector_operand(const Stage *stage, const Tile *tile, const Expr *load) {
    return expr_uses_any(load, tile->vector_axes) && !expr_uses_any(load, tile->row_axes) &&
           expr_uses_any(load, stage->reduced);
}

const Expr *operand_around(Arena *arena, const Stage *stage, const Expr *load) {
    const Expr *operand = load;
    FOR_EACH (reduction, stage->reductions) {
        Exprs parts = expr_parts(arena, reduction->value);
        FOR_EACH (part, parts)
            if (exprs_find((*part)->operands, operand) >= 0 && uses_all(load, (*part)->variables) &&
                (*part)->dtype != DTYPE_INDEX && (*part)->dtype != DTYPE_BOOL && *part != reduction->value)
                operand = *part;
    }
    return operand;
}

Exprs reduction_order(Arena *arena, const Stage *stage, const Tile *tile) {
    const Expr *leader = main_access(arena, stage);
    Exprs loads = reduction_loads(arena, stage), guards = reduction_guards(arena, stage), outer = {0}, inner = {0};
    FOR_EACH (load, loads)
        if (tile->packs && !is_vector_operand(stage, tile, *load) && uses_all(*load, stage->reduced))
            leader = *load;
    Exprs order = is_rectangular(arena, stage) ? sort_by_stride(arena, stage->reduced, leader) : stage->reduced;
    FOR_EACH (index, order) {
        bool is_tested = false;
        FOR_EACH (guard, guards)
            is_tested |= expr_uses(*guard, *index) && is_rectangular(arena, stage);
        PUSH(arena, is_tested ? &outer : &inner, *index);
    }
    return exprs_join(arena, outer, inner);
}

const Expr *unit_axis(const Stage *stage) {
    FOR_EACH (axis, stage->axes)
        if (stride_along(stage->stores.items[0].target, *axis) == 1)
            return *axis;
    return NULL;
}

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

/* The operations that one vector access takes beyond a plain load or store. */
static double shuffle_count(Search *search, const Tile *tile, const Expr *access, bool is_store) {
    const Probe *found = probe(search, tile, access);
    int64_t stride = found->lanes.stride;
    if (!found->lanes.is_regular)
        return 6.0 * tile->lanes;
    if (found->lanes.is_strided ? stride == 0 || stride == 1 : found->repeats)
        return 0;
    if (!found->lanes.is_strided)
        return tile->lanes * (found->lanes.offsets[1] == 1 ? 1.0 : 2.5);
    if (stride == -1)
        return 2;
    if (stride > 0 && stride <= SHUFFLED_STRIDE) {
        bool is_interleaved =
            are_rows_adjacent(search, tile, access) && typical_points(tile->row_axes) == (double)stride;
        if (is_interleaved || !is_store)
            return is_interleaved ? 4 : 3.0 * (double)(stride - 1);
    }
    return 2.5 * tile->lanes;
}

/* Of a transposition in registers, for each vector. */
static double transposing_count(const Tile *tile) {
    return 2 * log2(tile->lanes);
}

/* Whether a load is an image with its channels last: contiguous along the reduction, with several axes of its own. */
static bool is_channels_last(const Search *search, const Tile *tile, const Expr *load) {
    int own_axes = 0;
    FOR_EACH (axis, search->stage->axes)
        own_axes += expr_uses(load, *axis) && !is_batch_axis(search, tile, *axis);
    FOR_EACH (index, search->stage->reduced)
        if (stride_along(load, *index) == 1)
            return own_axes > 1 && !expr_uses_any(load, tile->vector_axes);
    return false;
}

/* Whether the vectors give a result an order that neither it nor its operands have, which its readers may pay for. */
static bool changes_layout(const Search *search, const Tile *tile, const Expr *target) {
    FOR_EACH (part, search->body)
        if ((*part)->op == OP_LOAD && is_channels_last(search, tile, *part))
            return false;
    return !expr_uses(target->operands.items[target->operands.count - 1],
                      tile->vector_axes.items[tile->vector_axes.count - 1]);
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
    return search->freedom && !stage_writes(search->stage, load->tensor);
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
 * panels. See schedule/default.c. */
static double rereading_cycles(Search *search, const Tile *tile, const Expr *load) {
    const Stage *stage = search->stage;
    const Target *target = search->target;
    double cache = (double)target->memories.items[1].bytes, passes = 1, slices = 1;
    FOR_EACH (axis, stage->axes) {
        slices *= expr_uses(load, *axis) && is_batch_axis(search, tile, *axis) ? typical_value((*axis)->extent) : 1;
        passes *= expr_uses(load, *axis) ? 1 : typical_value((*axis)->extent);
    }
    double elements = fmin(typical_elements(load->tensor), points_used(search->builder->arena, stage, load));
    double bytes = elements * dtype_bytes(load->dtype) / fmax(1, slices),
           depth = fmin(typical_points(stage->reduced), 1024);
    passes /= fmax(1, fmin(typical_points(tile->vector_axes), cache / 2 / depth / 4));
    bool fills_lines = is_compact(search, tile, load);
    double waste = fills_lines ? 1 : are_rows_adjacent(search, tile, load) ? 4 : 8;
    return passes * slices * waste * streaming_cycles(target, bytes) / 2;
}

/* Chooses how a load of the reduction becomes vectors. Returns the cycles that it takes outside the tile. */
static double add_operand(Search *search, Tile *tile, const Expr *load, Work *work) {
    const Stage *stage = search->stage;
    const Target *target = search->target;
    Arena *arena = search->builder->arena;
    int kind = kind_of(tile, load);
    if (!(kind & WITH_VECTOR)) {
        work->loads[kind] += is_compact(search, tile, load) || are_rows_adjacent(search, tile, load) ? 1 : 1.5;
        if (kind == WITH_ROW && stride_along(load, tile->row_axes.items[tile->row_axes.count - 1]) > 16)
            work->operations[kind] += 0.05; /* Each row is a stream of its own. */
        return search->is_contraction && expr_uses_any(load, stage->reduced) ? rereading_cycles(search, tile, load) : 0;
    }
    /* A contraction's vectors come from the second cache. */
    work->loads[kind] +=
        search->is_contraction
            ? target->loads_per_cycle * target->vector_bytes / target->memories.items[1].bytes_per_cycle - 1
            : 0;

    double lanes = tile->lanes, used = points_used(arena, stage, load);
    double reuse = fmax(1, typical_points(stage_indices(arena, stage))) / used;
    double shuffles = shuffle_count(search, tile, load, false);
    bool is_shared = is_vector_operand(stage, tile, load) && tile->row_axes.count && is_rectangular(arena, stage);
    double direct = shuffles / target->arithmetic_per_cycle * used / lanes * (is_shared ? fmax(1, reuse / 4) : reuse);
    /* Guarded indices are outermost, which scatters what one panel takes. */
    double packed = (!shuffles ? 0.5 : search->guards.count ? 3 : 1) * PACKING_CYCLES * used / lanes;
    double transposed = can_transpose(search, tile, load)
                            ? 2 * PACKING_CYCLES * typical_elements(load->tensor) / lanes + target->launch_cycles / 4
                            : INFINITY;
    if (search->freedom && tensors_find(search->freedom->settled, load->tensor) >= 0)
        packed = 0;
    /* From far away, packing also turns many short strided reads into long runs that the prefetcher follows. */
    bool is_far = typical_bytes(load->tensor) > 4.0 * (double)target->memories.items[1].bytes;
    bool is_reused = reuse >= (is_far ? PANEL_REUSE / 3 : PANEL_REUSE) && !is_compact(search, tile, load);
    if (is_shared && packed <= transposed && (packed <= direct || is_reused)) {
        tile->packs = true;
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
        if ((*part)->op == OP_LOAD)
            preparing += add_operand(search, tile, *part, work);
        else
            add_operation(tile, *part, work);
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
    double guarded_share;
    bool reduces_lanes;
} Pricing;

static double shape_cycles(const Search *search, const Tile *tile, const Pricing *pricing, double vectors,
                           double rows) {
    if (!search->stage->reductions.count)
        return tile_cycles(search, tile, &pricing->finish, vectors, rows) + rows;
    double step = fmax(tile_cycles(search, tile, &pricing->body, vectors, rows), search->target->arithmetic_latency);
    double cycles = (step + 0.25) * pricing->reduced_points * pricing->guarded_share + 4;
    if (pricing->reduces_lanes)
        return cycles - 4;
    return cycles + tile_cycles(search, tile, &pricing->finish, vectors, rows);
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

static bool fits(const Search *search, const Tile *tile) {
    int copies = tile->vectors * tile->rows, reductions = search->stage->reductions.count;
    if (!reductions)
        return tile->vectors <= 4 && (tile->vectors == 1 || copies <= 4) &&
               (copies == 1 || tile->rows == tile->lanes || search->forced_rows.count ||
                copies * search->finish.count <= LARGEST_TILE_BODY);
    int shared = 0;
    FOR_EACH (part, search->body)
        shared += (*part)->op == OP_LOAD && kind_of(tile, *part) == WITH_VECTOR;
    int operands = tile->rows > 1 ? shared * tile->vectors + 1 : 2, temporaries = search->is_multiply_add ? 0 : 2;
    return copies * reductions + operands + temporaries <= search->target->vector_registers &&
           (copies == 1 || copies * search->body.count <= 2 * LARGEST_TILE_BODY);
}

static void try_tile(Search *search, Tile tile) {
    const Stage *stage = search->stage;
    Pricing pricing = {.vector_points = fmax(1, typical_points(tile.vector_axes)),
                       .row_points = fmax(1, typical_points(tile.row_axes))};
    pricing.reduces_lanes = tile.vector_axes.count && exprs_find(stage->reduced, tile.vector_axes.items[0]) >= 0;
    pricing.outer_points = fmax(1, typical_points(stage->axes)) / pricing.row_points;
    pricing.reduced_points = fmax(1, typical_points(stage->reduced));
    *(pricing.reduces_lanes ? &pricing.reduced_points : &pricing.outer_points) /= pricing.vector_points;
    pricing.guarded_share = 1;
    for (int n = 0; n < search->guards.count; n++) {
        int kind = kind_of(&tile, search->guards.items[n]);
        /* A branch around the tile skips work; one around each row costs more than it skips. */
        pricing.guarded_share *= kind == WITH_ROW ? 1.12 : kind ? 1 : search->guard_shares[n];
    }

    double preparing = add_body(search, &tile, &pricing.body);
    FOR_EACH (part, search->finish) {
        if ((*part)->op != OP_LOAD)
            add_operation(&tile, *part, &pricing.finish);
        else if ((*part)->tensor->scope != SCOPE_REGISTER)
            add_access(search, &tile, *part, false, &pricing.finish);
    }
    FOR_EACH (store, stage->stores)
        add_access(search, &tile, store->target, true, &pricing.finish);

    int most_vectors = tile.vector_axes.count ? (int)fmin(MOST_VECTORS, ceil(pricing.vector_points / tile.lanes)) : 1;
    int most_rows = (int)fmin(MOST_ROWS, pricing.row_points);
    int fewest_rows = search->forced_rows.count ? most_rows : tile.row_axes.count ? 2 : 1;
    for (tile.vectors = 1; tile.vectors <= (stage->collides || search->forced_rows.count ? 1 : most_vectors);
         tile.vectors++)
        for (tile.rows = fewest_rows; tile.rows <= most_rows; tile.rows++) {
            if (!fits(search, &tile) || (!stage->reductions.count && tile.rows > UNROLLED_EXTENT &&
                                         tile.rows != tile.lanes && !search->forced_rows.count))
                continue;
            /* Among near equals, less code and fewer merged axes win. */
            double handicap =
                1 +
                (search->is_contraction ? 0.001 * tile.vectors * tile.rows : 0.015 * tile.vectors + 0.025 * tile.rows) +
                0.004 * (tile.vector_axes.count + tile.row_axes.count);
            tile.cycles = (stage_cycles(search, &tile, &pricing) + preparing) * handicap;
            if (tile.cycles < search->best.cycles)
                search->best = tile;
        }
}

/* Candidates. */

static bool may_tile(const Stage *stage, const Expr *index) {
    return !bounds_another(stage, index) && separates_points(stage, index);
}

static bool are_read_alike(const Search *search, const Expr *first, const Expr *second) {
    FOR_EACH (part, search->body)
        if ((*part)->op == OP_LOAD && expr_uses(*part, first) != expr_uses(*part, second))
            return false;
    return true;
}

/* Adds each group that ends at one of `order` and takes in the earlier indices that can merge with it. */
static void add_groups(const Search *search, Exprs order, Groups *groups) {
    Arena *arena = search->builder->arena;
    for (int last = order.count - 1; last >= 0; last--) {
        Exprs group = {0};
        for (int n = last; n >= 0 && group.count < LONGEST_GROUP; n--) {
            const Expr *index = order.items[n];
            if (!may_tile(search->stage, index) ||
                (group.count && (search->stage->collides || !expr_is_constant(group.items[0]->extent))))
                break;
            if (search->is_contraction && !are_read_alike(search, index, order.items[last]))
                continue;
            group = exprs_join(arena, (Exprs){&index, 1, 1}, group);
            bool is_new = true;
            FOR_EACH (known, *groups)
                is_new &= !exprs_equal(*known, group);
            if (is_new)
                PUSH(arena, groups, group);
        }
    }
}

static Groups candidate_groups(const Search *search, Exprs indices) {
    Arena *arena = search->builder->arena;
    Exprs accesses = stage_accesses(arena, search->stage);
    Groups groups = {0};
    double most = points_used(arena, search->stage, main_access(arena, search->stage));
    add_groups(search, indices, &groups);
    FOR_EACH (access, accesses)
        if (has_layout((*access)->tensor) &&
            (search->is_contraction || points_used(arena, search->stage, *access) >= most))
            add_groups(search, sort_by_stride(arena, indices, *access), &groups);
    return groups;
}

static bool are_disjoint(Exprs first, Exprs second) {
    FOR_EACH (index, first)
        if (exprs_find(second, *index) >= 0)
            return false;
    return true;
}

static int lanes_for(const Search *search, Exprs vector_axes) {
    DType widest = DTYPE_F32;
    Exprs parts = exprs_join(search->builder->arena, search->body, search->finish);
    FOR_EACH (part, parts) {
        bool is_total = (*part)->op == OP_LOAD && (*part)->tensor->scope == SCOPE_REGISTER;
        if ((*part)->dtype != DTYPE_INDEX && dtype_bytes((*part)->dtype) > 4 &&
            (is_total || expr_uses_any(*part, vector_axes)))
            widest = (*part)->dtype;
    }
    return vector_axes.count ? vector_lanes(search->target, widest) : 1;
}

static void try_vector_axes(Search *search, Exprs vector_axes, Groups row_groups) {
    Tile tile = {.vector_axes = vector_axes, .row_axes = search->forced_rows, .lanes = lanes_for(search, vector_axes)};
    if ((vector_axes.count && tile.lanes == 1) || !are_disjoint(vector_axes, search->forced_rows))
        return;
    search->patterns = (Map){.arena = search->builder->arena};
    try_tile(search, tile);
    if (search->forced_rows.count || search->stage->collides)
        return;
    FOR_EACH (rows, row_groups) {
        tile.row_axes = *rows;
        if (are_disjoint(vector_axes, *rows))
            try_tile(search, tile);
    }
}

/* The short axes whose values decide conditions. */
static Exprs find_forced_rows(const Search *search) {
    const Stage *stage = search->stage;
    Exprs rows = {0};
    FOR_EACH (axis, stage->axes) {
        bool decides = false;
        FOR_EACH (part, search->finish)
            decides |= (*part)->dtype == DTYPE_BOOL && !(*part)->has_load && expr_uses(*part, *axis);
        const Expr *extent = (*axis)->extent;
        if (decides && !stage->reductions.count && !stage->collides && may_tile(stage, *axis) &&
            expr_is_constant(extent) && extent->max <= UNROLLED_EXTENT &&
            typical_points(rows) * (double)extent->max <= MOST_ROWS / 2.0)
            PUSH(search->builder->arena, &rows, *axis);
    }
    return rows;
}

static void add_new_parts(Arena *arena, const Expr *x, Map *seen, Exprs *parts) {
    bool is_free = !x->has_load && (x->dtype == DTYPE_INDEX || !x->operands.count);
    if (is_free || !map_add(seen, x))
        return;
    FOR_EACH (operand, x->operands)
        add_new_parts(arena, *operand, seen, parts);
    PUSH(arena, parts, x);
}

static void survey(Search *search) {
    Arena *arena = search->builder->arena;
    const Stage *stage = search->stage;
    Map in_body = {.arena = arena}, in_finish = {.arena = arena};
    search->guards = reduction_guards(arena, stage);
    search->guard_shares = NEW_ARRAY(arena, double, search->guards.count);
    for (int n = 0; n < search->guards.count; n++)
        search->guard_shares[n] = typical_share(search->guards.items[n]);
    search->is_contraction = is_contraction(arena, stage);
    search->is_multiply_add = search->target->fused_multiply_add;
    FOR_EACH (reduction, stage->reductions) {
        const Expr *value = value_under(search->builder, reduction, search->guards);
        search->is_multiply_add &=
            reduction->reducer == OP_ADD && value->op == OP_MULTIPLY && dtype_is_float(value->dtype);
        add_new_parts(arena, value, &in_body, &search->body);
    }
    FOR_EACH (store, stage->stores) {
        add_new_parts(arena, store->value, &in_finish, &search->finish);
        add_new_parts(arena, store->guard, &in_finish, &search->finish);
    }
    search->forced_rows = find_forced_rows(search);
}

Tile choose_tile(Builder *builder, const Target *target, const Stage *stage, const Freedom *freedom) {
    Search search = {.builder = builder, .target = target, .stage = stage, .freedom = freedom};
    search.best = (Tile){.lanes = 1, .vectors = 1, .rows = 1, .cycles = INFINITY};
    survey(&search);
    Groups groups = candidate_groups(&search, stage->axes), reduced = candidate_groups(&search, stage->reduced);
    try_vector_axes(&search, (Exprs){0}, groups);
    FOR_EACH (group, groups)
        try_vector_axes(&search, *group, groups);
    FOR_EACH (group, reduced)
        try_vector_axes(&search, *group, groups);
    return search.best;
}
