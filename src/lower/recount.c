/* A product runs fastest if the terms that a guard skips are computed too, with a zero for one factor. That changes
 * the sum only if the other factor is infinite or NaN there, and then the total is NaN. So such a total is counted
 * again, slowly and with its guards. */
#include "lower/lowering.h"

#include "ir/index.h"
#include "ir/rewrite.h"

const Expr *is_nan(Builder *builder, const Expr *x) {
    return expr_binary(builder, OP_NOT_EQUAL, x, x);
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
    inside = add_branch(builder->arena, inside, is_nan(builder, element));
    add_assignment(builder->arena, inside, element, recount_total(lowering, &point, inside));
    add_barrier(builder->arena, lowering->nest, statements);
}
