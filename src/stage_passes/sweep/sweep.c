#include "stage_passes/sweep/sweep.h"

#include "cost/cycles.h"
#include "cost/factors.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "stage_passes/stream/mask.h"
#include "stage_passes/sweep/deferral.h"

/* Along a side. With 64, each of 256 threads has 4 by 4 results, and two blocks fit a unit of a large GPU. */
enum { LONGEST_TILE = 64, SHORTEST_TILE = 16 };
enum { PIECE_BYTES = 16 };

/* A value that shared memory holds for each point of the tile. */
typedef struct {
    const Expr *value, *element;
} Held;

typedef LIST(Held) HeldList;

typedef struct {
    const Target *target;
    const Web *web;
    const Sweep *sweep;
    Builder *builder;
    Arena *arena;
    Kernel *kernel;
    const Expr *kept, *swept; /* The sides. */
    int64_t height;           /* Of a tile, along the kept side. */
    Map starts;               /* Where the tile starts, for each point. */
    double bytes;             /* Of scratch memory so far. */
    HeldList held;
} Sweeper;

/* Loops. */

typedef struct {
    const Expr *start, *count;
} TileRange;

static int64_t tile_along(const Sweeper *sweeper, const Expr *index) {
    if (index == sweeper->kept)
        return sweeper->height;
    return index == sweeper->swept ? LONGEST_TILE : 1;
}

static const Expr *count_tiles(const Sweeper *sweeper, const Expr *point) {
    return index_divide_up(sweeper->builder, point->extent, tile_along(sweeper, point));
}

/* The tiles of the swept side that a mask leaves for that tile of the kept one. There is always one, so that a row that
 * sees nothing still gives NaN. */
static TileRange tiles_to_visit(const Sweeper *sweeper, const Expr *kept_tile) {
    Builder *builder = sweeper->builder;
    const Web *web = sweeper->web;
    MaskSearch search = {builder, sweeper->kept, .column = sweeper->swept};
    FOR_EACH (product, web->products) {
        const Store *store = (*product)->stores.items;
        PUSH(sweeper->arena, &search.formulas, (Formula){store->value, OP_NONE, store->target->tensor});
    }
    FOR_EACH (outlet, web->outlets)
        PUSH(sweeper->arena, &search.formulas, (Formula){outlet->term, outlet->reducer, NULL});
    ColumnBounds bounds = bound_columns(&search, index_scale(builder, kept_tile, sweeper->height), sweeper->height);
    const Expr *last = index_offset(builder, count_tiles(sweeper, sweeper->swept), -1);
    const Expr *zero = index_constant(builder, 0), *low = zero, *high = last;
    if (bounds.low)
        low = index_min(builder, index_max(builder, index_divide(builder, bounds.low, LONGEST_TILE), zero), last);
    if (bounds.high)
        high = index_min(builder, index_divide(builder, bounds.high, LONGEST_TILE), last);
    const Expr *others = index_max(builder, index_subtract(builder, high, low), zero);
    return (TileRange){low, index_offset(builder, others, 1)};
}

static void add_loop(Sweeper *sweeper, const Expr *point, TileRange tiles) {
    Builder *builder = sweeper->builder;
    const Expr *trip = index_variable(builder, "sweep", tiles.count);
    PUSH(sweeper->arena, &sweeper->kernel->loops, (KernelLoop){.index = trip});
    /* The minimum changes nothing, but proves the tile's loads. */
    const Expr *last = index_offset(builder, count_tiles(sweeper, point), -1);
    const Expr *tile = index_min(builder, index_add(builder, tiles.start, trip), last);
    map_put(&sweeper->starts, point, index_scale(builder, tile, tile_along(sweeper, point)));
}

/* Blocks start in order, so the longest come first. If there are few, that holds across the batch too; if many, blocks
 * that read the same operands stay together. */
static void add_blocks_and_loops(Sweeper *sweeper, Exprs kept) {
    enum { FEW_WAVES = 8 };
    Builder *builder = sweeper->builder;
    Exprs *shared = &sweeper->kernel->shared, batch = exprs_without(sweeper->arena, kept, sweeper->web->sides);
    FOR_EACH (point, batch) {
        PUSH(sweeper->arena, shared, index_variable(builder, (*point)->name, (*point)->extent));
        map_put(&sweeper->starts, *point, shared->items[shared->count - 1]);
    }
    const Expr *block = index_variable(builder, "tile", count_tiles(sweeper, sweeper->kept));
    const Expr *last = index_offset(builder, block->extent, -1);
    double growth = typical_value(tiles_to_visit(sweeper, last).count) -
                    typical_value(tiles_to_visit(sweeper, index_constant(builder, 0)).count);
    const Expr *tile = growth > 0 ? index_subtract(builder, last, block) : block;
    map_put(&sweeper->starts, sweeper->kept, index_scale(builder, tile, sweeper->height));
    if (growth != 0 && typical_points(*shared) * typical_value(block->extent) <= FEW_WAVES * sweeper->target->threads)
        *shared = exprs_prepend(sweeper->arena, block, *shared);
    else
        PUSH(sweeper->arena, shared, block);

    Exprs others =
        exprs_without(sweeper->arena, sweeper->web->points, exprs_join(sweeper->arena, kept, sweeper->web->sides));
    FOR_EACH (point, others)
        add_loop(sweeper, *point, (TileRange){index_constant(builder, 0), (*point)->extent});
    add_loop(sweeper, sweeper->swept, tiles_to_visit(sweeper, tile));
}

/* Stages. They are written for all the points, and then narrowed to the tile. */

/* The element of a new tensor in shared memory, which has one for each value of the indices in a tile. */
static const Expr *new_scratch(Sweeper *sweeper, const char *name, DType dtype, Exprs indices) {
    Builder *builder = sweeper->builder;
    Exprs shape = {0}, subscripts = {0};
    FOR_EACH (index, indices) {
        const Expr *start = map_get(&sweeper->starts, *index);
        int64_t length = start ? tile_along(sweeper, *index) : (*index)->extent->max;
        /* A gap makes the rows of a tile start in different banks. */
        length += *index == sweeper->swept ? PIECE_BYTES / dtype_bytes(dtype) : 0;
        PUSH(sweeper->arena, &shape, index_constant(builder, length));
        PUSH(sweeper->arena, &subscripts, start ? index_subtract(builder, *index, start) : *index);
    }
    Tensor *tensor = tensor_new(builder, name, dtype, shape);
    tensor->scope = SCOPE_THREAD;
    tensor->strides = row_major_strides(builder, shape);
    sweeper->bytes += typical_bytes(tensor);
    return expr_load(builder, tensor, subscripts.items);
}

typedef struct {
    const Expr *index, *is_real;
} Overhang;

static const Expr *zero_past_the_end(Builder *builder, const Expr *x, void *data) {
    const Overhang *overhang = data;
    if (x->op != OP_LOAD || x->tensor->scope != SCOPE_GLOBAL || !expr_uses(x, overhang->index))
        return x;
    return expr_select(builder, overhang->is_real, x, expr_integer(builder, x->dtype, 0));
}

/* The last tile of a side is as large as the others, so that every trip runs the same code. Past the side's end it
 * adds nothing to a total and stores nothing, and a product's operands are zeros. */
static void guard_overhang(Builder *builder, Stage *stage, Overhang overhang) {
    FOR_EACH (reduction, stage->reductions)
        if (exprs_find(stage->reduced, overhang.index) >= 0)
            reduction->value = expr_select(builder, overhang.is_real, reduction->value,
                                           expr_identity(builder, reduction->reducer, reduction->value->dtype));
        else
            reduction->value = expr_rewrite(builder, reduction->value, zero_past_the_end, &overhang);
    FOR_EACH (store, stage->stores)
        if (store->target->tensor->scope == SCOPE_GLOBAL)
            store->guard = expr_and(builder, store->guard, overhang.is_real);
}

static void add_stage(Sweeper *sweeper, Stage *stage) {
    Builder *builder = sweeper->builder;
    Exprs batch = exprs_without(sweeper->arena, sweeper->web->points, sweeper->web->sides);
    FOR_EACH (point, batch)
        stage_replace(builder, stage, *point, map_get(&sweeper->starts, *point));
    Exprs indices = stage_indices(sweeper->arena, stage);
    for (int n = 0; n < indices.count; n++) {
        const Expr *index = indices.items[n], *start = map_get(&sweeper->starts, index);
        if (!start)
            continue;
        stage_narrow(builder, stage, index, start, index_constant(builder, tile_along(sweeper, index)));
        const Expr *own = stage_indices(sweeper->arena, stage).items[n];
        const Expr *is_real = index_less(builder, index_add(builder, start, own), index->extent);
        if (!expr_is(is_real, true))
            guard_overhang(builder, stage, (Overhang){own, is_real});
    }
    PUSH(sweeper->arena, &sweeper->kernel->stages, stage);
}

static void add_store(const Sweeper *sweeper, Stage *stage, const Expr *target, const Expr *value) {
    PUSH(sweeper->arena, &stage->stores, (Store){target, value, expr_bool(sweeper->builder, true), OP_NONE});
}

/* Tiles. */

static const Expr *from_tiles(const Sweeper *sweeper, const Expr *x, HeldList held) {
    Map elements = {.arena = sweeper->arena};
    FOR_EACH (tile, held)
        map_put(&elements, tile->value, tile->element);
    return expr_replace(sweeper->builder, x, &elements);
}

static void add_once(Arena *arena, Exprs *list, const Expr *x) {
    if (exprs_find(*list, x) < 0)
        PUSH(arena, list, x);
}

/* Lists the largest parts of `x` that need a product, but neither the indices nor the load. A value that has only been
 * widened is held narrow, as a tensor instruction takes it. */
static void list_tile_values(const Sweeper *sweeper, const Expr *x, Exprs indices, const Expr *load, Exprs *values) {
    if (!reads_a_product(sweeper->web, x))
        return;
    bool is_widened = x->op == OP_CAST && dtype_bytes(x->operands.items[0]->dtype) < dtype_bytes(x->dtype);
    if (!is_widened && x->dtype != DTYPE_INDEX && !expr_uses_any(x, indices) && !has_operand(sweeper->arena, x, load)) {
        add_once(sweeper->arena, values, x);
        return;
    }
    FOR_EACH (operand, x->operands)
        list_tile_values(sweeper, *operand, indices, load, values);
}

/* Makes the stage store the values, and adds it. They are made from the tiles that are held, and from `given`. Each
 * goes over a tile that is not `needed`, or to a new one. */
static void hold(Sweeper *sweeper, Stage *stage, Exprs values, Exprs needed, Held given) {
    HeldList readable = {0}, held = {0};
    FOR_EACH (tile, sweeper->held)
        PUSH(sweeper->arena, &readable, *tile);
    PUSH(sweeper->arena, &readable, given);
    Exprs spare = {0};
    FOR_EACH (tile, sweeper->held)
        if (exprs_find(needed, tile->value) >= 0 || exprs_find(values, tile->value) >= 0) {
            PUSH(sweeper->arena, &held, *tile);
            values = exprs_without(sweeper->arena, values, (Exprs){&tile->value, 1, 1});
        } else {
            PUSH(sweeper->arena, &spare, tile->element);
        }
    FOR_EACH (value, values) {
        const Expr *element = NULL;
        FOR_EACH (other, spare)
            element = (*other)->dtype == (*value)->dtype ? *other : element;
        if (element)
            spare = exprs_without(sweeper->arena, spare, (Exprs){&element, 1, 1});
        else
            element = new_scratch(sweeper, "tile", (*value)->dtype, stage->axes);
        add_store(sweeper, stage, element, from_tiles(sweeper, *value, readable));
        PUSH(sweeper->arena, &held, (Held){*value, element});
    }
    sweeper->held = held;
    if (stage->stores.count)
        add_stage(sweeper, stage);
}

static Stage *stage_over_tile(const Sweeper *sweeper) {
    Stage *stage = NEW(sweeper->arena, Stage);
    PUSH(sweeper->arena, &stage->axes, sweeper->kept);
    PUSH(sweeper->arena, &stage->axes, sweeper->swept);
    return stage;
}

/* The last product computes all the values in its epilogue. */
static void add_products(Sweeper *sweeper, Exprs values) {
    Exprs loads = exprs_parts(sweeper->arena, values, true), results = {0};
    FOR_EACH (load, loads)
        if (product_behind(sweeper->web, *load))
            PUSH(sweeper->arena, &results, *load);
    for (int n = 0; n < results.count; n++) {
        const Stage *product = product_behind(sweeper->web, results.items[n]);
        Stage *stage = stage_over_tile(sweeper);
        stage->reduced = exprs_copy(sweeper->arena, product->reduced);
        PUSH(sweeper->arena, &stage->reductions, product->reductions.items[0]);
        Held result = {results.items[n], product->stores.items[0].value};
        if (n + 1 < results.count)
            hold(sweeper, stage, (Exprs){&results.items[n], 1, 1}, results, result);
        else
            hold(sweeper, stage, values, (Exprs){0}, result);
    }
}

/* Totals. */

static Exprs axes_of_total(const Sweeper *sweeper, const Outlet *outlet) {
    return exprs_prepend(sweeper->arena, sweeper->kept, outlet->extras);
}

/* `scale` is where the maximum leaves the factor by which the rescaled totals shrink. */
static void add_to_total(Sweeper *sweeper, const SweptOutlet *swept, const Expr *total, const Expr *scale) {
    Builder *builder = sweeper->builder;
    const Outlet *outlet = &swept->outlet;
    Reduction reduction = reduction_new(builder, outlet->reducer, from_tiles(sweeper, outlet->term, sweeper->held));
    const Expr *earlier = swept->is_rescaled ? expr_binary(builder, OP_MULTIPLY, total, scale) : total;
    const Expr *value = expr_binary(builder, outlet->reducer, earlier, reduction.total);
    Stage *stage = stage_map(builder, axes_of_total(sweeper, outlet), total, value);
    PUSH(sweeper->arena, &stage->reduced, sweeper->swept);
    PUSH(sweeper->arena, &stage->reductions, reduction);
    if (outlet->target == sweeper->sweep->maximum)
        add_store(sweeper, stage, scale, rescaling(builder, total, value));
    add_stage(sweeper, stage);
}

/* What needs the maximum so far comes after all that does not. */
static void add_trip(Sweeper *sweeper, Exprs totals) {
    const Sweep *sweep = sweeper->sweep;
    const SweptOutlet *outlets = sweep->outlets.items;
    Exprs early = {0}, late = {0};
    FOR_EACH (swept, sweep->outlets) {
        list_tile_values(sweeper, swept->outlet.term, swept->outlet.extras, swept->is_rescaled ? sweep->maximum : NULL,
                         &early);
        if (swept->is_rescaled)
            list_tile_values(sweeper, swept->outlet.term, swept->outlet.extras, NULL, &late);
    }
    add_products(sweeper, early);
    const Expr *scale = NULL, *maximum = NULL;
    for (int n = 0; n < totals.count; n++) {
        if (outlets[n].outlet.target == sweep->maximum) {
            maximum = totals.items[n];
            scale = new_scratch(sweeper, "scale", maximum->dtype, (Exprs){&sweeper->kept, 1, 1});
        }
        if (!outlets[n].is_rescaled)
            add_to_total(sweeper, &outlets[n], totals.items[n], scale);
    }
    if (!maximum)
        return;
    Held so_far = {sweep->maximum, maximum};
    hold(sweeper, stage_over_tile(sweeper), late, (Exprs){0}, so_far);
    PUSH(sweeper->arena, &sweeper->held, so_far);
    for (int n = 0; n < totals.count; n++)
        if (outlets[n].is_rescaled)
            add_to_total(sweeper, &outlets[n], totals.items[n], scale);
}

static void add_stages(Sweeper *sweeper) {
    Builder *builder = sweeper->builder;
    Kernel *kernel = sweeper->kernel;
    Exprs totals = {0};
    FOR_EACH (swept, sweeper->sweep->outlets) {
        const Outlet *outlet = &swept->outlet;
        Exprs axes = axes_of_total(sweeper, outlet);
        const Expr *total = new_scratch(sweeper, outlet->target->tensor->name, outlet->target->dtype, axes);
        PUSH(sweeper->arena, &totals, total);
        add_stage(sweeper, stage_map(builder, axes, total, expr_identity(builder, outlet->reducer, total->dtype)));
    }
    add_trip(sweeper, totals);
    FOR_EACH (loop, kernel->loops)
        *loop = (KernelLoop){loop->index, totals.count, kernel->stages.count};
    for (int n = 0; n < totals.count; n++) {
        const Outlet *outlet = &sweeper->sweep->outlets.items[n].outlet;
        add_stage(sweeper, stage_map(builder, axes_of_total(sweeper, outlet), outlet->target, totals.items[n]));
    }
}

Kernel *sweep_kernel(const Target *target, const Web *web, const Sweep *sweep) {
    const double share_for_tiles = 2.0 / 3; /* The rest is for the slices of the products' operands. */
    Builder *builder = web->block->builder;
    Exprs kept = sweep->outlets.items[0].outlet.kept;
    int side = exprs_find(kept, web->sides.items[1]) >= 0;
    double rows = typical_points(kept) * (has_runtime_size(kept) ? ROOM_TO_GROW : 1);
    if (rows / (LONGEST_TILE / 2.0) < 0.75 * target->threads) /* The shortest tile is only for want of memory. */
        return NULL;
    for (int64_t height = LONGEST_TILE; height >= SHORTEST_TILE; height /= 2) {
        if (rows / (double)height < 0.75 * target->threads)
            continue;
        Sweeper sweeper = {target,
                           web,
                           sweep,
                           builder,
                           builder->arena,
                           NEW(builder->arena, Kernel),
                           web->sides.items[side],
                           web->sides.items[!side],
                           height,
                           .starts.arena = builder->arena};
        add_blocks_and_loops(&sweeper, kept);
        add_stages(&sweeper);
        if (sweeper.bytes <= share_for_tiles * (double)target->shared_memory->bytes)
            return sweeper.kernel;
    }
    return NULL;
}
