/* Turns writes to a tensor that was just computed into definitions, which can be inlined into one another, and skips
 * writes that the next one covers.
 *   before: t[i] = 0;  u = t with [2 * j] = x[j]
 *   after:  u[i] = x[i // 2] if i % 2 == 0 else t[i]
 * Writes to arguments and to carried tensors stay writes, so that their work follows their region. */
#include "graph_passes/passes.h"

#include "graph_passes/edit.h"
#include "ir/index.h"

#include <stdlib.h>

/* Each absorbed write costs a test on every element, so a longer chain is cheaper as it is. */
enum { LONGEST_CHAIN = 8 };

typedef struct {
    Exprs values;          /* The value of each of the update's indices at the point that writes a given element. */
    const Expr *condition; /* Whether any point writes that element. */
} Inverse;

/* Solves `subscript == axis` for the one index in the subscript, if it has one. */
static bool solve(Builder *builder, const Node *update, const Expr *subscript, const Expr *axis, Inverse *inverse) {
    int found = -1;
    for (int n = 0; n < update->axes.count; n++) {
        if (!expr_uses(subscript, update->axes.items[n]))
            continue;
        if (found >= 0 || inverse->values.items[n] || !index_is_linear_in(subscript, update->axes.items[n]))
            return false;
        found = n;
    }
    const Expr *condition = index_equal(builder, axis, subscript);
    if (found >= 0) {
        const Expr *index = update->axes.items[found];
        int64_t step = index_coefficient(subscript, index);
        const Expr *start = index_subtract(builder, subscript, index_scale(builder, index, step));
        const Expr *along = index_scale(builder, axis, step < 0 ? -1 : 1),
                   *origin = index_scale(builder, start, step < 0 ? -1 : 1);
        /* The axis and the start are divided separately. Interleaved writes, such as to t[2 * j] and t[2 * j + 1], then
         * have the same quotient i // 2, and can share work. */
        const Expr *value = inverse->values.items[found] = index_subtract(
            builder, index_divide(builder, along, llabs(step)), index_divide(builder, origin, llabs(step)));
        condition = expr_and(
            builder,
            index_equal(builder, index_modulo(builder, along, llabs(step)), index_modulo(builder, origin, llabs(step))),
            index_within(builder, value, index->extent));
    }
    inverse->condition = expr_and(builder, inverse->condition, condition);
    return !subscript->has_load;
}

static bool invert(Builder *builder, const Node *update, Exprs axes, Inverse *inverse) {
    int count = update->axes.count;
    *inverse = (Inverse){{NEW_ARRAY(builder->arena, const Expr *, count), count, count}, expr_bool(builder, true)};
    for (int axis = 0; axis < axes.count; axis++)
        if (!solve(builder, update, update->subscripts.items[axis], axes.items[axis], inverse))
            return false;
    for (int n = 0; n < count; n++) {
        const Expr *extent = update->axes.items[n]->extent;
        if (extent->has_load || expr_uses_any(extent, update->axes) ||
            (!inverse->values.items[n] && !expr_is(extent, 1)))
            return false;
        if (!inverse->values.items[n])
            inverse->values.items[n] = index_constant(builder, 0);
    }
    return true;
}

static void absorb(Builder *builder, Node *update) {
    Exprs axes = axes_for(builder, update->base->shape);
    Inverse inverse;
    if (update->may_collide || !invert(builder, update, axes, &inverse))
        return;
    const Expr *old = expr_load(builder, update->base, axes.items);
    Map solved = {.arena = builder->arena};
    map_put(&solved, expr_load(builder, update->base, update->subscripts.items), old);
    for (int n = 0; n < update->axes.count; n++)
        map_put(&solved, update->axes.items[n], inverse.values.items[n]);
    const Expr *value = expr_replace(builder, update->value, &solved);
    if (update->reducer != OP_NONE)
        value = expr_binary(builder, update->reducer, old, value);
    const Expr *condition = expr_and(builder, inverse.condition, expr_replace(builder, update->guard, &solved));
    *update = (Node){.kind = NODE_DEFINE,
                     .span = update->span,
                     .result = update->result,
                     .axes = axes,
                     .value = expr_select(builder, condition, value, old)};
}

static bool writes_same_region(Builder *builder, const Node *first, const Node *second) {
    if (first->axes.count != second->axes.count || !expr_is(second->guard, true))
        return false;
    for (int n = 0; n < first->axes.count; n++)
        if (first->axes.items[n]->extent != second->axes.items[n]->extent)
            return false;
    const Expr *target = expr_load(builder, first->base, first->subscripts.items);
    return expr_substitute(builder, target, first->axes, second->axes.items) ==
           expr_load(builder, first->base, second->subscripts.items);
}

static void skip_covered_write(Builder *builder, Node *update, const Map *uses) {
    const Node *earlier = update->base->producer;
    if (earlier->kind == NODE_UPDATE && update->reducer == OP_NONE && map_tally(uses, update->base) == 1 &&
        (covers_base(update) || writes_same_region(builder, earlier, update)))
        update->base = earlier->base;
}

static int chain_length(const Map *successors, const Node *update) {
    int length = 0;
    for (const Node *node = update; node && length <= LONGEST_CHAIN; node = map_get(successors, node->result))
        length++;
    return length;
}

static void absorb_block(Builder *builder, Nodes block, const Map *uses) {
    Map members = {.arena = builder->arena}, successors = {.arena = builder->arena};
    FOR_EACH (node, block) {
        map_add(&members, *node);
        if ((*node)->base && (*node)->base->producer && map_get(&members, (*node)->base->producer))
            skip_covered_write(builder, *node, uses);
        if ((*node)->base)
            map_put(&successors, (*node)->base, *node);
    }
    FOR_EACH (item, block) {
        Node *node = *item;
        absorb_block(builder, node->body, uses);
        const Node *producer = node->base ? node->base->producer : NULL;
        if (producer && producer->kind == NODE_DEFINE &&
            (covers_base(node) || (is_pointwise(producer) && chain_length(&successors, node) <= LONGEST_CHAIN)))
            absorb(builder, node);
    }
}

void writes_to_definitions(Plan *plan) {
    Map uses = count_uses(plan->graph);
    absorb_block(plan->builder, plan->graph->nodes, &uses);
}
