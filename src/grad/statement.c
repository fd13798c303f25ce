#include "grad/statement.h"

#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rewrite.h"

#include <math.h>

/* A node that combines terms: those of a reduction, or an element of the base and the values that land on it. */
typedef struct {
    Sweep *sweep;
    const Node *node;
    Tensor *seed; /* The gradient of its result. In forward mode it is ones, which gives each term's weight. */
    /* For minima and maxima: the seed divided among the ties. For products: the product of the terms that are not zero,
     * the number that are, and their sum, which is zero but has a gradient. */
    Tensor *share, *product, *zero_count, *zero_sum;
} Fold;

typedef const Expr *TermFunction(const Fold *fold, const Expr *term, Exprs place);

static Exprs place_of(const Node *node) {
    return node->kind == NODE_UPDATE ? node->subscripts : node->axes;
}

/* Combines `function` of each term, as the node combines the terms themselves. */
static Tensor *fold_terms(const Fold *fold, const char *name, Op reducer, TermFunction *function) {
    Sweep *sweep = fold->sweep;
    Builder *builder = sweep->builder;
    Node node = *fold->node;
    node.reducer = reducer;
    node.value = function(fold, node.value, place_of(&node));
    if (node.kind == NODE_DEFINE)
        return add_reduction(builder, sweep->nodes, node.span, name, node.axes, reducer, node.reduced, node.value);
    Exprs axes = axes_for(builder, node.base->shape);
    node.base = add_define(builder, sweep->nodes, node.span, name, axes,
                           function(fold, expr_load(builder, node.base, axes.items), axes));
    return add_update(builder, sweep->nodes, node);
}

static const Expr *number(const Fold *fold, double value) {
    return expr_real(fold->sweep->builder, fold->seed->dtype, value);
}

static const Expr *equals(const Fold *fold, const Expr *x, double value) {
    return expr_binary(fold->sweep->builder, OP_EQUAL, x, number(fold, value));
}

/* A recomputed term has the bits that it had the first time, so this finds every tie. */
static const Expr *is_extreme(const Fold *fold, const Expr *term, Exprs place) {
    Builder *builder = fold->sweep->builder;
    return expr_binary(builder, OP_EQUAL, term, expr_load(builder, fold->node->result, place.items));
}

static const Expr *one_if_extreme(const Fold *fold, const Expr *term, Exprs place) {
    return expr_select(fold->sweep->builder, is_extreme(fold, term, place), number(fold, 1), number(fold, 0));
}

static const Expr *one_if_zero(const Fold *fold, const Expr *term, Exprs place) {
    (void)place;
    return expr_select(fold->sweep->builder, equals(fold, term, 0), number(fold, 1), number(fold, 0));
}

static const Expr *term_if_zero(const Fold *fold, const Expr *term, Exprs place) {
    (void)place;
    return expr_select(fold->sweep->builder, equals(fold, term, 0), term, number(fold, 0));
}

static const Expr *term_unless_zero(const Fold *fold, const Expr *term, Exprs place) {
    (void)place;
    return expr_select(fold->sweep->builder, equals(fold, term, 0), number(fold, 1), term);
}

static void summarize_terms(Fold *fold) {
    Builder *builder = fold->sweep->builder;
    if (fold->node->reducer == OP_MULTIPLY) {
        fold->product = fold_terms(fold, "product", OP_MULTIPLY, term_unless_zero);
        fold->zero_count = fold_terms(fold, "zero_count", OP_ADD, one_if_zero);
        fold->zero_sum = fold_terms(fold, "zero_sum", OP_ADD, term_if_zero);
    } else if (fold->node->reducer == OP_MINIMUM || fold->node->reducer == OP_MAXIMUM) {
        Tensor *ties = fold_terms(fold, "ties", OP_ADD, one_if_extreme);
        Exprs axes = axes_for(builder, ties->shape);
        const Expr *count = expr_load(builder, ties, axes.items);
        const Expr *share = expr_binary(builder, OP_DIVIDE, expr_load(builder, fold->seed, axes.items), count);
        share = expr_select(builder, equals(fold, count, 0), number(fold, NAN), share);
        fold->share = add_define(builder, fold->sweep->nodes, fold->node->span, "share", axes, share);
    }
}

/* The product of the other terms. A single zero among them stays a factor, so the second derivative is right too. */
static const Expr *other_factors(const Fold *fold, const Expr *term, Exprs place) {
    Builder *builder = fold->sweep->builder;
    const Expr *product = expr_binary(builder, OP_DIVIDE, expr_load(builder, fold->product, place.items),
                                      term_unless_zero(fold, term, place));
    const Expr *count = expr_binary(builder, OP_SUBTRACT, expr_load(builder, fold->zero_count, place.items),
                                    one_if_zero(fold, term, place));
    const Expr *zero = expr_binary(builder, OP_SUBTRACT, expr_load(builder, fold->zero_sum, place.items),
                                   term_if_zero(fold, term, place));
    const Expr *with_zeros =
        expr_select(builder, equals(fold, count, 1), expr_binary(builder, OP_MULTIPLY, product, zero), number(fold, 0));
    return expr_select(builder, equals(fold, count, 0), product, with_zeros);
}

static Adjoint adjoint_of_term(const Fold *fold, const Expr *term, Exprs place) {
    Builder *builder = fold->sweep->builder;
    if (fold->share) {
        /* No term equals a result that is NaN. They all get NaN, so that a check of the gradient notices. */
        const Expr *result = expr_load(builder, fold->node->result, place.items);
        const Expr *is_beaten = fold->node->reducer == OP_MAXIMUM ? expr_binary(builder, OP_LESS, term, result)
                                                                  : expr_binary(builder, OP_LESS, result, term);
        return (Adjoint){expr_not(builder, is_beaten), expr_load(builder, fold->share, place.items)};
    }
    const Expr *seed = expr_load(builder, fold->seed, place.items);
    return (Adjoint){expr_bool(builder, true),
                     fold->product ? expr_binary(builder, OP_MULTIPLY, seed, other_factors(fold, term, place)) : seed};
}

/* Updates. */

Node as_assignment(Builder *builder, const Node *update) {
    Node node = *update;
    if (!node.may_collide && node.reducer != OP_NONE && node.reducer != OP_ADD) {
        node.value =
            expr_binary(builder, node.reducer, expr_load(builder, node.base, node.subscripts.items), node.value);
        node.reducer = OP_NONE;
    }
    return node;
}

/* Indices that together tell the points of an update apart: one, unless its extents vary. */
static Exprs point_keys(Builder *builder, Exprs axes) {
    if (!have_fixed_extents(axes))
        return axes;
    const Expr *position = index_constant(builder, 0);
    FOR_EACH (axis, axes)
        position = index_add(builder, index_multiply(builder, position, (*axis)->extent), *axis);
    return exprs_copy(builder->arena, (Exprs){&position, 1, 1});
}

/* The condition that no later point overwrites this one. It repeats the update, with each point writing its key. */
static const Expr *is_last_write(Sweep *sweep, const Node *update) {
    Builder *builder = sweep->builder;
    const Expr *last = expr_bool(builder, true);
    Exprs keys = point_keys(builder, update->axes);
    FOR_EACH (key, keys) {
        Node marking = *update;
        marking.base = add_fill(builder, sweep->nodes, update->span, "writer", update->base->shape,
                                expr_undefined(builder, DTYPE_I64));
        marking.value = expr_cast(builder, *key, DTYPE_I64);
        const Expr *writer = expr_load(builder, add_update(builder, sweep->nodes, marking), update->subscripts.items);
        last = expr_and(builder, last, expr_binary(builder, OP_EQUAL, writer, marking.value));
    }
    return last;
}

static const Expr *takes_effect(Sweep *sweep, const Node *update) {
    Builder *builder = sweep->builder;
    const Expr *condition = update->guard;
    for (int axis = 0; axis < update->subscripts.count; axis++) {
        const Expr *inside = index_within(builder, update->subscripts.items[axis], update->base->shape.items[axis]);
        if (!is_provable(builder, update->guard, inside))
            condition = expr_and(builder, condition, inside);
    }
    return update->may_collide && update->reducer == OP_NONE
               ? expr_and(builder, condition, is_last_write(sweep, update))
               : condition;
}

static void pass_to_base(const Fold *fold) {
    Sweep *sweep = fold->sweep;
    Builder *builder = sweep->builder;
    Tensor *base = fold->node->base;
    if (!map_get(sweep->active, base))
        return;
    if (fold->node->reducer == OP_NONE) {
        Node clearing = *fold->node;
        clearing.base = fold->seed;
        clearing.value = number(fold, 0);
        add_gradient(sweep, base, add_update(builder, sweep->nodes, clearing));
    } else {
        Exprs axes = axes_for(builder, base->shape);
        const Expr *element = expr_load(builder, base, axes.items);
        add_adjoint(sweep, axes, (LoadAdjoint){element, adjoint_of_term(fold, element, axes)});
    }
}

/* A costly part of a sum's term that stays the same along a short index, as exp(..) in exp(a[i, n]) * color[n, c]. */
typedef struct {
    const Expr *part, *index;
} Broadcast;

static Broadcast find_broadcast(const Sweep *sweep, const Node *node, Exprs variables) {
    enum { LONGEST_INDEX = 4 };
    Arena *arena = sweep->builder->arena;
    if (node->kind != NODE_DEFINE || node->reducer != OP_ADD || !have_fixed_extents(variables))
        return (Broadcast){0};
    FOR_EACH (index, variables) {
        if ((*index)->extent->min != (*index)->extent->max || (*index)->extent->max < 2 ||
            (*index)->extent->max > LONGEST_INDEX || !expr_uses(node->value, *index))
            continue;
        Exprs parts = expr_parts(arena, node->value);
        const Expr *found = NULL;
        FOR_EACH (part, parts) {
            bool is_costly = op_info[(*part)->op].flags & OP_APPROXIMATE || exprs_find((*part)->operands, found) >= 0;
            if (is_costly && !expr_uses(*part, *index) && (*part)->dtype == node->value->dtype &&
                has_derivative(arena, *part, sweep->active))
                found = *part;
        }
        if (found)
            return (Broadcast){found, *index};
    }
    return (Broadcast){0};
}

static const Expr *replace_one(Builder *builder, const Expr *x, const Expr *old, const Expr *replacement) {
    LOCAL_MAP(replacements, builder->arena);
    map_put(&replacements, old, replacement);
    return expr_replace(builder, x, &replacements);
}

/* Sums the part's adjoint along the index, and only then goes on through the part: once, and not for each value. */
static void pass_through_broadcast(Sweep *sweep, const Node *node, Exprs variables, Adjoint adjoint,
                                   Broadcast broadcast) {
    Builder *builder = sweep->builder;
    const Expr *stand_in = expr_load(builder, tensor_new(builder, "part", broadcast.part->dtype, (Exprs){0}), NULL);
    const Expr *term = replace_one(builder, node->value, broadcast.part, stand_in);
    map_add(sweep->active, stand_in->tensor);
    LoadAdjoints reads = derive(builder, term, term, adjoint, sweep->active);
    FOR_EACH (read, reads) {
        Adjoint found = {replace_one(builder, read->adjoint.condition, stand_in, broadcast.part),
                         replace_one(builder, read->adjoint.value, stand_in, broadcast.part)};
        if (read->load != stand_in) {
            add_adjoint(sweep, variables,
                        (LoadAdjoint){replace_one(builder, read->load, stand_in, broadcast.part), found});
            continue;
        }
        Adjoint total = {expr_bool(builder, false), NULL};
        for (int64_t n = 0; n < broadcast.index->extent->max; n++) {
            const Expr *position = index_constant(builder, n);
            Adjoint one = {expr_substitute_one(builder, found.condition, broadcast.index, position),
                           expr_substitute_one(builder, found.value, broadcast.index, position)};
            total = n ? adjoint_sum(builder, total, one) : one;
        }
        LoadAdjoints inner = derive(builder, broadcast.part, broadcast.part, total, sweep->active);
        FOR_EACH (inner_read, inner)
            add_adjoint(sweep, exprs_without(builder->arena, variables, broadcast.index->variables), *inner_read);
    }
}

static void pass_to_value(const Fold *fold) {
    Sweep *sweep = fold->sweep;
    Builder *builder = sweep->builder;
    const Node *node = fold->node;
    Adjoint adjoint = adjoint_of_term(fold, node->value, place_of(node));
    const Expr *stored = node->value;
    if (node->kind == NODE_UPDATE)
        adjoint.condition = expr_and(builder, takes_effect(sweep, node), adjoint.condition);
    else if (node->reducer == OP_NONE)
        stored = expr_load(builder, node->result, node->axes.items);
    Exprs variables = exprs_join(builder->arena, node->axes, node->reduced);
    Broadcast broadcast = find_broadcast(sweep, node, variables);
    if (broadcast.part) {
        pass_through_broadcast(sweep, node, variables, adjoint, broadcast);
        return;
    }
    LoadAdjoints reads = derive(builder, node->value, stored, adjoint, sweep->active);
    FOR_EACH (read, reads)
        add_adjoint(sweep, variables, *read);
}

void reverse_statement(Sweep *sweep, const Node *original) {
    Node node = original->kind == NODE_UPDATE ? as_assignment(sweep->builder, original) : *original;
    bool value_is_active = has_derivative(sweep->builder->arena, node.value, sweep->active);
    if (!value_is_active && !(node.base && map_get(sweep->active, node.base)))
        return;
    Fold fold = {.sweep = sweep, .node = &node, .seed = total_gradient(sweep, node.result)};
    if (!fold.seed)
        return;
    summarize_terms(&fold);
    /* The value first, so that the base's gradient can take the seed's memory. */
    if (value_is_active)
        pass_to_value(&fold);
    if (node.base)
        pass_to_base(&fold);
}

/* Forward mode. */

static LoadAdjoints tangents_read(Sweep *sweep, const Expr *value) {
    Builder *builder = sweep->builder;
    Exprs loads = {0};
    expr_collect_loads(builder->arena, value, &loads);
    LoadAdjoints tangents = {0};
    FOR_EACH (load, loads) {
        Tensor *tangent = total_gradient(sweep, (*load)->tensor);
        if (tangent)
            PUSH(
                builder->arena, &tangents,
                (LoadAdjoint){*load, {expr_bool(builder, true), expr_load(builder, tangent, (*load)->operands.items)}});
    }
    return tangents;
}

/* What a term's tangent adds to that of the result. */
static const Expr *weighted(const Fold *fold, const Expr *term, Exprs place, Adjoint tangent) {
    Builder *builder = fold->sweep->builder;
    if (!fold->seed)
        return adjoint_expr(builder, tangent);
    Adjoint weight = adjoint_of_term(fold, term, place);
    return adjoint_expr(builder, (Adjoint){expr_and(builder, tangent.condition, weight.condition),
                                           expr_binary(builder, OP_MULTIPLY, tangent.value, weight.value)});
}

/* A reduction gets a sum for each load, so that the tangent of a matrix product is two plain products. */
static void forward_definition(const Fold *fold, LoadAdjoints tangents) {
    Sweep *sweep = fold->sweep;
    Builder *builder = sweep->builder;
    const Node *node = fold->node;
    const Expr *stored = node->reducer == OP_NONE ? expr_load(builder, node->result, node->axes.items) : node->value;
    int together = node->reduced.count ? 1 : tangents.count;
    for (int n = 0; n < tangents.count; n += together) {
        Adjoint tangent =
            derive_forward(builder, node->value, stored, (LoadAdjoints){tangents.items + n, together, together});
        if (!expr_is(tangent.condition, false))
            add_gradient(sweep, node->result,
                         add_reduction(builder, sweep->nodes, node->span, gradient_name(builder, node->result),
                                       node->axes, OP_ADD, node->reduced,
                                       weighted(fold, node->value, node->axes, tangent)));
    }
}

static void forward_update(const Fold *fold, LoadAdjoints tangents) {
    Sweep *sweep = fold->sweep;
    Builder *builder = sweep->builder;
    const Node *node = fold->node;
    Node update = *node;
    update.is_reported = false;
    update.base = gradient_or_zeros(sweep, node->base);
    if (fold->seed) {
        Exprs axes = axes_for(builder, node->base->shape);
        Adjoint tangent = {expr_bool(builder, true), expr_load(builder, update.base, axes.items)};
        update.base = add_define(builder, sweep->nodes, node->span, update.base->name, axes,
                                 weighted(fold, expr_load(builder, node->base, axes.items), axes, tangent));
        update.reducer = OP_ADD;
    }
    update.value =
        weighted(fold, node->value, node->subscripts, derive_forward(builder, node->value, node->value, tangents));
    add_gradient(sweep, node->result, add_update(builder, sweep->nodes, update));
}

void forward_statement(Sweep *sweep, const Node *original) {
    Builder *builder = sweep->builder;
    Node node = original->kind == NODE_UPDATE ? as_assignment(builder, original) : *original;
    LoadAdjoints tangents = tangents_read(sweep, node.value);
    if (!tangents.count && !(node.base && total_gradient(sweep, node.base)))
        return;
    Fold fold = {.sweep = sweep, .node = &node};
    if (node.reducer != OP_NONE && node.reducer != OP_ADD) {
        fold.seed = add_fill(builder, sweep->nodes, node.span, "one", node.result->shape,
                             expr_real(builder, node.result->dtype, 1));
        summarize_terms(&fold);
    }
    if (node.kind == NODE_UPDATE)
        forward_update(&fold, tangents);
    else
        forward_definition(&fold, tangents);
}
