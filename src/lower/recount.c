/* A product runs fastest if the terms that a guard skips are computed too, with a zero for one factor. That changes
 * the sum only if the other factor is infinite or NaN there, and then the total is NaN. So such a total is counted
 * again, slowly and with its guards. */
#include "lower/lowering.h"

#include "ir/index.h"
#include "ir/rewrite.h"

/* The sum of the totals is NaN if any of them is. */
static const Expr *any_total_is_nan(const Lowering *lowering, Statements *statements) {
    Builder *builder = lowering->builder;
    const Expr *lane = whole_lane(lowering), *sum = NULL, *has_nan = scalar_register(builder, "has_nan", DTYPE_BOOL);
    FOR_EACH (accumulator, lowering->accumulators) {
        const Expr *total = expr_load(builder, *accumulator, &lane);
        sum = sum ? expr_binary(builder, OP_ADD, sum, total) : total;
    }
    Assignments test = {0};
    PUSH(builder->arena, &test,
         (Assignment){has_nan, expr_is_nan(builder, sum), .lane = lane, .reducer = lane ? OP_OR : OP_NONE});
    add_block(lowering, statements, test);
    return has_nan;
}

Statements *start_recount(Lowering *lowering, Statements *statements) {
    Builder *builder = lowering->builder;
    Stage *exact = stage_copy(builder->arena, lowering->stage);
    Reduction *sum = exact->reductions.items;
    const Expr *lane = whole_lane(lowering), *zero = expr_integer(builder, sum->total->dtype, 0);
    statements = add_branch(builder->arena, statements, any_total_is_nan(lowering, statements));
    Assignments clearing = {0};
    FOR_EACH (accumulator, lowering->accumulators)
        PUSH(builder->arena, &clearing, (Assignment){expr_load(builder, *accumulator, &lane), zero, .lane = lane});
    add_block(lowering, statements, clearing);

    Exprs guards = reduction_guards(builder->arena, exact);
    const Expr *condition = expr_all(builder, exprs_prepend(builder->arena, sum->is_real, guards));
    sum->value = expr_select(builder, condition, value_under(builder, sum, guards), zero);
    lowering->stage = exact;
    lowering->guards = branch_guards(lowering->schedule, exact);
    lowering->prefetchers.count = 0;
    return statements;
}

const Expr *recount_total(const Lowering *lowering, const Point *point, Statements *statements) {
    Builder *builder = lowering->builder;
    const Expr *term = flattened(lowering, lowering->schedule->guarded_term, (Exprs){0});
    const Expr *total = scalar_register(builder, "total", term->dtype);
    add_assignment(builder->arena, statements, total, expr_integer(builder, term->dtype, 0));
    Point step = {.values = exprs_copy(builder->arena, point->values)};
    FOR_EACH (index, lowering->stage->reduced) {
        const Expr *trips = at_point(lowering, (*index)->extent, point);
        const Expr *variable = index_variable(builder, (*index)->name, trips);
        step.values.items[exprs_find(lowering->indices, *index)] = variable;
        statements = add_rolled_loop(builder->arena, statements, variable);
    }
    Assignment addition = {.target = total, .value = at_point(lowering, term, &step), .reducer = OP_ADD};
    add_assignments(builder->arena, statements,
                    (Assignments){arena_copy(builder->arena, &addition, sizeof addition), 1, 1});
    return total;
}

/* Opens loops in which each point of the axes comes up once in a block, and returns the axes' values. */
static Exprs visit_points(const Lowering *lowering, Exprs axes, Statements **statements) {
    Builder *builder = lowering->builder;
    const Expr *thread = lowering->nest->thread;
    if (!thread) {
        FOR_EACH (axis, axes)
            *statements = add_rolled_loop(builder->arena, *statements, *axis);
        return axes;
    }
    const Expr *count = index_product(builder, extents_of(builder->arena, axes));
    const Expr *trip = index_variable(builder, "trip", index_divide_up(builder, count, thread->extent->max));
    const Expr *number = index_add(builder, thread, index_scale(builder, trip, thread->extent->max));
    *statements = add_rolled_loop(builder->arena, *statements, trip);
    *statements = add_branch(builder->arena, *statements, index_less(builder, number, count));
    return unflatten(builder, number, axes);
}

void recount_window(const Lowering *lowering, const Window *window, const Expr *element, Statements *statements) {
    Builder *builder = lowering->builder;
    Statements *inside = statements;
    Exprs values = visit_points(lowering, window->axes, &inside);
    Point point = {0};
    FOR_EACH (value, window->values)
        PUSH(builder->arena, &point.values, expr_substitute(builder, *value, window->axes, values.items));
    element = expr_substitute(builder, flattened(lowering, element, (Exprs){0}), window->axes, values.items);
    const Expr *is_needed = expr_substitute(builder, window->is_needed, window->axes, values.items);
    inside = add_branch(builder->arena, inside, expr_and(builder, is_needed, is_not_padding(lowering, point.values)));
    inside = add_branch(builder->arena, inside, expr_is_nan(builder, element));
    add_assignment(builder->arena, inside, element, recount_total(lowering, &point, inside));
    add_barrier(builder->arena, lowering->nest, statements);
}
