#include "cost/tile.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "cost/price.h"
#include "ir/rewrite.h"

#include <math.h>

enum { LONGEST_GROUP = 4 };

typedef LIST(Exprs) Groups;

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

/* The operand whose order in memory the reduced loops follow. That is the vector operand if it is read in place. A
 * packed one takes any order, so the rows then lead, unless packing reads over twice as much as the rows do. */
static const Expr *leading_operand(Arena *arena, const Stage *stage, const Tile *tile) {
    Product product = product_of(arena, stage);
    const Expr *vectors = NULL, *rows = NULL;
    FOR_EACH (load, product.operands) {
        if (!uses_all(*load, stage->reduced))
            continue;
        if (is_vector_operand(stage, tile, *load))
            vectors = *load;
        else
            rows = *load;
    }
    if (!vectors || !rows || !product.is_contraction)
        return main_access(arena, stage);
    bool packs_more =
        !tile->is_packing_free && elements_touched(arena, stage, vectors) > 2 * elements_touched(arena, stage, rows);
    return !tile->packs || packs_more ? vectors : rows;
}

Exprs reduction_order(Arena *arena, const Stage *stage, const Tile *tile) {
    const Expr *leader = leading_operand(arena, stage, tile);
    Exprs guards = reduction_guards(arena, stage), outer = {0}, inner = {0};
    bool may_reorder = is_rectangular(arena, stage);
    Exprs order = may_reorder ? sort_by_stride(arena, stage->reduced, leader) : stage->reduced;
    FOR_EACH (index, order) {
        Exprs *side = may_reorder && exprs_use(guards, *index) ? &outer : &inner;
        PUSH(arena, side, *index);
    }
    return exprs_join(arena, outer, inner);
}

bool is_row_operand(const Stage *stage, const Tile *tile, const Expr *load) {
    return !expr_uses_any(load, tile->vector_axes) && expr_uses_any(load, tile->row_axes) &&
           expr_uses_any(load, stage->reduced);
}

bool packs_rows(Arena *arena, const Stage *stage, const Tile *tile, const Expr *innermost) {
    enum { FAR_STRIDE = 128 }; /* Elements between steps, from which rows are packed. */
    Exprs loads = reduction_loads(arena, stage);
    bool is_costly = false;
    FOR_EACH (load, loads)
        is_costly |= is_row_operand(stage, tile, *load) &&
                     (stride_along(*load, innermost) >= FAR_STRIDE || operand_around(arena, stage, *load) != *load);
    return is_costly && typical_points(tile->vector_axes) > 3.0 * tile->lanes * tile->vectors &&
           !reduction_guards(arena, stage).count;
}

bool reuses_vectors(Arena *arena, const Stage *stage, const Tile *tile) {
    bool sums_lanes = tile->vector_axes.count && exprs_find(stage->reduced, tile->vector_axes.items[0]) >= 0;
    return !sums_lanes && (tile->packs || product_of(arena, stage).is_contraction) && is_rectangular(arena, stage);
}

Exprs axis_order(Arena *arena, const Stage *stage, const Expr *vector_axis) {
    Exprs axes = stage->axes;
    if (stage->collides) {
        /* Threads need an axis that separates points outermost, and vectors need theirs innermost. */
        Exprs separate = {0};
        FOR_EACH (axis, axes)
            if (separates_points(stage, *axis) && !expr_uses_any((*axis)->extent, axes) && *axis != vector_axis)
                PUSH(arena, &separate, *axis);
        axes = exprs_join(arena, separate, exprs_without(arena, axes, separate));
        if (exprs_find(axes, vector_axis) >= 0 && !is_rectangular(arena, stage))
            axes = exprs_join(arena, exprs_without(arena, axes, vector_axis->variables), vector_axis->variables);
    } else if (is_rectangular(arena, stage)) {
        const Expr *leader =
            product_of(arena, stage).is_contraction ? stage->stores.items[0].target : main_access(arena, stage);
        Exprs unused = {0};
        FOR_EACH (axis, axes)
            if (!expr_uses(leader, *axis))
                PUSH(arena, &unused, *axis);
        axes = exprs_join(arena, unused, sort_by_stride(arena, exprs_without(arena, axes, unused), leader));
    }
    return axes;
}

const Expr *unit_axis(const Stage *stage) {
    FOR_EACH (axis, stage->axes)
        if (stride_along(stage->stores.items[0].target, *axis) == 1)
            return *axis;
    return NULL;
}

/* Candidates. */

static bool may_tile(const Stage *stage, const Expr *index) {
    return !bounds_another(stage, index) && separates_points(stage, index);
}

static bool are_read_alike(const TileSearch *search, const Expr *first, const Expr *second) {
    FOR_EACH (part, search->body)
        if ((*part)->op == OP_LOAD && expr_uses(*part, first) != expr_uses(*part, second))
            return false;
    return true;
}

/* Adds each group that ends at one of `order` and takes in the earlier indices that can merge with it. */
static void add_groups(const TileSearch *search, Exprs order, Groups *groups) {
    Arena *arena = search->builder->arena;
    for (int last = order.count - 1; last >= 0; last--) {
        Exprs group = {0};
        for (int n = last; n >= 0 && group.count < LONGEST_GROUP; n--) {
            const Expr *index = order.items[n];
            if (!may_tile(search->stage, index) ||
                (group.count && (search->stage->collides || !can_merge_inside(group.items[0]))))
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

static Groups candidate_groups(const TileSearch *search, Exprs indices) {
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

static int lanes_for(const TileSearch *search, Exprs vector_axes) {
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

static void try_vector_axes(TileSearch *search, Exprs vector_axes, Groups row_groups) {
    Tile tile = {.target = search->target,
                 .vector_axes = vector_axes,
                 .row_axes = search->forced_rows,
                 .lanes = lanes_for(search, vector_axes)};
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
static Exprs find_forced_rows(const TileSearch *search) {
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

static void survey(TileSearch *search) {
    Arena *arena = search->builder->arena;
    const Stage *stage = search->stage;
    Map in_body = {.arena = arena}, in_finish = {.arena = arena};
    Product product = product_of(arena, stage);
    search->guards = product.guards;
    search->guard_shares = NEW_ARRAY(arena, double, search->guards.count);
    for (int n = 0; n < search->guards.count; n++)
        search->guard_shares[n] = typical_share(search->guards.items[n]);
    search->is_contraction = product.is_contraction;
    search->is_multiply_add = search->target->fused_multiply_add && product.terms.count;
    FOR_EACH (term, product.terms)
        search->is_multiply_add &= dtype_is_float((*term)->dtype);
    FOR_EACH (reduction, stage->reductions)
        add_new_parts(arena, value_under(search->builder, reduction, search->guards), &in_body, &search->body);
    FOR_EACH (store, stage->stores) {
        add_new_parts(arena, store->value, &in_finish, &search->finish);
        add_new_parts(arena, store->guard, &in_finish, &search->finish);
    }
    search->forced_rows = find_forced_rows(search);
}

/* Knobs. Each knob keeps the candidates that agree in one trait, and lists that trait's values, cheapest first. */

typedef enum { TRAIT_VECTOR_AXES, TRAIT_ROW_AXES, TRAIT_VECTORS, TRAIT_ROWS, TRAIT_COUNT } Trait;

/* Tuning records hold only integers, so a list of axes is written as their positions from 1, in two digits each: the
 * second and the third index are 203. */
static int64_t trait_of(Exprs indices, const Tile *tile, Trait trait) {
    if (trait >= TRAIT_VECTORS)
        return trait == TRAIT_ROWS ? tile->rows : tile->vectors;
    Exprs axes = trait == TRAIT_ROW_AXES ? tile->row_axes : tile->vector_axes;
    int64_t digits = 0;
    FOR_EACH (axis, axes)
        digits = 100 * digits + exprs_find(indices, *axis) + 1;
    return digits;
}

static Tile narrow_down(TileSearch *search, Tile best, Trait trait) {
    static const char *const names[TRAIT_COUNT] = {"vector_axes", "row_axes", "vectors", "rows"};
    Arena *arena = search->builder->arena;
    Exprs indices = stage_indices(arena, search->stage);
    Integers values = {0};
    PUSH(arena, &values, trait_of(indices, &best, trait));
    FOR_EACH (tile, search->candidates)
        PUSH(arena, &values, trait_of(indices, tile, trait));
    int64_t chosen = knob_choose(search->stage->knobs, names[trait], values.items, values.count);
    int kept = 0;
    FOR_EACH (tile, search->candidates)
        if (trait_of(indices, tile, trait) == chosen)
            search->candidates.items[kept++] = *tile;
    search->candidates.count = kept;
    return chosen == values.items[0] ? best : search->candidates.items[0];
}

static Tile turn_knobs(TileSearch *search) {
    /* The model is seldom wrong by more than a factor of 2, so dearer tiles are not offered. A tile that was measured
     * on another shape may leave large remainders on this one, so it must come closer. */
    Knobs *knobs = search->stage->knobs;
    double most_cycles = (knobs->is_borrowed ? 1.3 : 2) * search->best.cycles;
    Tile *tiles = search->candidates.items, best = search->best;
    int kept = 0;
    for (int n = 0; n < search->candidates.count; n++) {
        Tile tile = tiles[n];
        if (tile.cycles > most_cycles)
            continue;
        int place = kept++;
        for (; place > 0 && tiles[place - 1].cycles > tile.cycles; place--)
            tiles[place] = tiles[place - 1];
        tiles[place] = tile;
    }
    search->candidates.count = kept;
    /* Only the scheduler has a use for the number of rows. */
    for (Trait trait = 0; trait < (search->options ? TRAIT_ROWS : TRAIT_COUNT); trait++)
        best = narrow_down(search, best, trait);
    knobs->cycles += best.cycles;
    return best;
}

static void try_all_tiles(TileSearch *search) {
    const Stage *stage = search->stage;
    search->best = (Tile){.target = search->target, .lanes = 1, .vectors = 1, .rows = 1, .cycles = INFINITY};
    Groups groups = candidate_groups(search, stage->axes);
    try_vector_axes(search, (Exprs){0}, groups);
    if (search->limits.is_scalar)
        return;
    Groups reduced = candidate_groups(search, stage->reduced);
    FOR_EACH (group, groups)
        try_vector_axes(search, *group, groups);
    FOR_EACH (group, reduced)
        try_vector_axes(search, *group, groups);
}

Tile choose_tile(Builder *builder, const Target *target, const Stage *stage, const LayoutOptions *options) {
    if (target->block_threads) /* Such threads have no vectors to lay memory out for. See choose_block_tile. */
        return (Tile){.lanes = 1, .vectors = 1, .rows = 1, .cycles = INFINITY};
    TileSearch search = {.builder = builder, .target = target, .stage = stage, .options = options};
    survey(&search);
    try_all_tiles(&search);
    return stage->knobs ? turn_knobs(&search) : search.best;
}

static void try_all_tiles_once(Arena *scratch, TileSearch *search, Map *earlier) {
    const TileSearch *known = map_get(earlier, search->stage);
    TileLimits limits = search->limits;
    if ((const void *)known == search->stage || known->limits.rows != limits.rows ||
        known->limits.vectors != limits.vectors || known->limits.is_scalar != limits.is_scalar) {
        try_all_tiles(search);
        known = arena_copy(earlier->arena, search, sizeof *search);
        map_put(earlier, search->stage, known);
    }
    search->best = known->best;
    int count = known->candidates.count;
    search->candidates.items = NEW_ARRAY(scratch, Tile, count + 1); /* With room for the stage's own. */
    search->candidates.count = 0;
    search->candidates.capacity = count + 1;
    FOR_EACH (tile, known->candidates)
        PUSH(scratch, &search->candidates, *tile);
}

Tile tile_to_schedule(Builder *builder, const Target *target, const Stage *stage, TileLimits limits) {
    TileSearch search = {.builder = builder, .target = target, .stage = stage, .limits = limits};
    survey(&search);
    LOCAL_ARENA(scratch, builder->arena);
    const Tile *kept = stage->tile;
    bool is_kept = kept && kept->target == target && is_within_limits(kept, limits);
    if (stage->knobs && stage->knobs->priced_tiles && map_get(stage->knobs->priced_tiles, stage))
        try_all_tiles_once(scratch, &search, stage->knobs->priced_tiles);
    else if (!is_kept || stage->knobs)
        try_all_tiles(&search);
    if (is_kept) {
        search.best = price_tile(&search, *kept); /* Its operands may have been packed since. */
        PUSH(builder->arena, &search.candidates, search.best);
    }
    return stage->knobs ? turn_knobs(&search) : search.best;
}
