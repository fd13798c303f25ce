/* Lowers the stores of a register tile: those of the stage, or those of its totals to their window. */
#include "lower/lowering.h"

#include "ir/index.h"
#include "ir/rewrite.h"

/* On a grid, the results whose values are computed before any is stored. More would take too many registers. */
enum { MOST_AT_ONCE = 16 };

/* With flat addresses. */
static Assignments flat_stores(const Lowering *lowering) {
    Builder *builder = lowering->builder;
    Stage stage = *lowering->stage;
    if (lowering->totals.count)
        stage.stores.count = stage.stores.capacity = 0;
    for (int n = 0; n < lowering->totals.count; n++) {
        const Reduction *reduction = &stage.reductions.items[n];
        PUSH(builder->arena, &stage.stores,
             (Store){lowering->totals.items[n], reduction->total, expr_bool(builder, true),
                     lowering->adds_totals ? reduction->reducer : OP_NONE});
    }
    Assignments stores = {0};
    FOR_EACH (store, stage.stores) {
        const Expr *guard = store->guard,
                   *address = flattened(lowering, address_of(builder, store->target), (Exprs){0});
        if (store->target->tensor->scope != SCOPE_WINDOW)
            guard = expr_and(builder, guard, bounds_condition(builder, store->target, (Exprs){0}));
        const Expr *target =
            expr_load(builder, nest_array(builder, lowering->nest, store->target->tensor)->proven, &address);
        PUSH(builder->arena, &stores,
             (Assignment){target, flattened(lowering, store->value, (Exprs){0}), flattened(lowering, guard, (Exprs){0}),
                          NULL, store->reducer, .is_atomic = lowering->schedule->is_atomic && !lowering->totals.count});
    }
    return stores;
}

static Assignments stores_at(const Lowering *lowering, Assignments stores, const Result *result) {
    Builder *builder = lowering->builder;
    Assignments assignments = {0};
    Map values = {.arena = builder->arena};
    for (int n = 0; n < lowering->indices.count; n++)
        map_put(&values, lowering->indices.items[n], result->point.values.items[n]);
    for (int n = 0; n < result->totals.count; n++)
        map_put(&values, lowering->stage->reductions.items[n].total, result->totals.items[n]);
    FOR_EACH (store, stores) {
        const Expr *guard = expr_replace(builder, store->guard, &values);
        if (!expr_is(guard, false))
            PUSH(builder->arena, &assignments,
                 (Assignment){expr_replace(builder, store->target, &values),
                              expr_replace(builder, store->value, &values), expr_is(guard, true) ? NULL : guard,
                              result->point.lane, store->reducer, .is_atomic = store->is_atomic});
    }
    return assignments;
}

/* Grids. */

/* Takes off the guard that all the stores have, and returns it. */
static const Expr *take_common_guard(Builder *builder, Assignments stores) {
    const Expr *guard = stores.count ? stores.items[0].guard : NULL;
    FOR_EACH (store, stores)
        guard = store->guard == guard ? guard : NULL;
    FOR_EACH (store, stores)
        store->guard = guard ? NULL : store->guard;
    return guard ? guard : expr_bool(builder, true);
}

/* A point that stores nothing also loads nothing, since it may be padding, or other threads may be writing what it
 * would. Points that follow each other under one condition are stored together, and so in runs. */
static void store_under_conditions(const Lowering *lowering, Results results, Statements *statements) {
    Builder *builder = lowering->builder;
    Arena *arena = builder->arena;
    Assignments stores = flat_stores(lowering), together = {0};
    const Expr *is_real = NULL, *guard = NULL;
    Statements *branch = NULL;
    for (int n = 0; n < results.count; n++) {
        const Result *result = &results.items[n];
        Assignments own = stores_at(lowering, stores, result);
        const Expr *own_guard = take_common_guard(builder, own);
        const Expr *own_is_real =
            lowering->totals.count ? expr_bool(builder, true) : is_real_point(lowering, &result->point);
        if (own_is_real != is_real || own_guard != guard || n % MOST_AT_ONCE == 0) {
            add_assignments(arena, branch, together);
            together = (Assignments){0};
            is_real = own_is_real;
            guard = own_guard;
            branch = add_branch(arena, add_branch(arena, statements, is_real), guard);
        }
        FOR_EACH (store, own)
            PUSH(arena, &together, *store);
    }
    add_assignments(arena, branch, together);
}

static void recount_results(const Lowering *lowering, Statements *statements) {
    Arena *arena = lowering->builder->arena;
    Result result = {.point = any_point(lowering, &statements)};
    statements = add_branch(arena, statements, is_real_point(lowering, &result.point));
    PUSH(arena, &result.totals, recount_total(lowering, &result.point, statements));
    store_under_conditions(lowering, (Results){&result, 1, 1}, statements);
}

static void store_on_grid(const Lowering *lowering, Results results, Statements *statements) {
    Builder *builder = lowering->builder;
    Arena *arena = builder->arena;
    if (threads_cooperate(lowering->schedule))
        statements = add_branch(arena, statements, is_thread_leader(lowering));
    if (!lowering->schedule->guarded_term || lowering->totals.count) {
        store_under_conditions(lowering, results, statements);
        return;
    }
    const Expr *has_nan = scalar_register(builder, "has_nan", DTYPE_BOOL), *any = expr_bool(builder, false);
    FOR_EACH (result, results)
        any = expr_or(builder, any, expr_is_nan(builder, result->totals.items[0]));
    add_assignment(arena, statements, has_nan, any);
    store_under_conditions(lowering, results, add_branch(arena, statements, expr_not(builder, has_nan)));
    recount_results(lowering, add_branch(arena, statements, has_nan));
}

void store_results(const Lowering *lowering, Results results, Statements *statements) {
    if (lowering->nest->thread) {
        store_on_grid(lowering, results, statements);
        return;
    }
    Assignments stores = flat_stores(lowering), together = {0};
    FOR_EACH (result, results) {
        Assignments own = stores_at(lowering, stores, result);
        FOR_EACH (store, own)
            PUSH(lowering->builder->arena, &together, *store);
    }
    add_block(lowering, statements, together);
}
