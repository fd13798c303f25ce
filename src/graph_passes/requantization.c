#include "graph_passes/requantization.h"

#include "graph_passes/edit.h"

/* total * scale + shift, where the last two are frozen. */
typedef struct {
    const Expr *total, *scale, *shift;
} Affine;

static bool is_frozen_value(const Requantizer *requantizer, const Expr *x) {
    return reads_only(requantizer->totals.arena, x, &requantizer->recognizer->frozen);
}

static void note(Requantizer *requantizer, const Node *node, Affine affine) {
    if (map_tally(&requantizer->uses, node->result) == 1)
        map_put(&requantizer->totals, node->result, arena_copy(requantizer->totals.arena, &affine, sizeof affine));
}

void note_scaled_total(Requantizer *requantizer, const Node *node, const Expr *total, const Expr *scale) {
    if (dtype_is_float(total->dtype) && is_frozen_value(requantizer, scale))
        note(requantizer, node,
             (Affine){total, scale, expr_integer(requantizer->recognizer->plan->builder, total->dtype, 0)});
}

static Affine affine_of(const Requantizer *requantizer, const Expr *x) {
    Builder *builder = requantizer->recognizer->plan->builder;
    const Affine *known = x->op == OP_LOAD ? map_get(&requantizer->totals, x->tensor) : NULL;
    if (!known)
        return (Affine){0};
    Exprs axes = x->tensor->producer->axes;
    return (Affine){expr_substitute(builder, known->total, axes, x->operands.items),
                    expr_substitute(builder, known->scale, axes, x->operands.items),
                    expr_substitute(builder, known->shift, axes, x->operands.items)};
}

static void fold_divisor(Requantizer *requantizer, Nodes *nodes, Node *node, Affine affine, const Expr *divisor) {
    Builder *builder = requantizer->recognizer->plan->builder;
    const Expr *scale = expr_binary(builder, OP_DIVIDE, affine.scale, divisor);
    if (!is_moderate(requantizer->recognizer, scale))
        return;
    scale = define_beside(builder, nodes, node, "scale", (Exprs){0}, scale);
    const Expr *shift = expr_binary(builder, OP_DIVIDE, affine.shift, divisor);
    shift = expr_is(affine.shift, 0) ? affine.shift : define_beside(builder, nodes, node, "shift", (Exprs){0}, shift);
    node->value = expr_binary(builder, OP_ADD, expr_binary(builder, OP_MULTIPLY, affine.total, scale), shift);
}

void fold_requantization(Requantizer *requantizer, Nodes *nodes, Node *node) {
    Builder *builder = requantizer->recognizer->plan->builder;
    const Expr *value = node->value;
    Affine copied = affine_of(requantizer, value);
    if (copied.total)
        note(requantizer, node, copied);
    for (int side = 0; side < (value->op == OP_ADD ? 2 : value->op == OP_DIVIDE); side++) {
        Affine affine = affine_of(requantizer, value->operands.items[side]);
        const Expr *other = value->operands.items[!side];
        if (!affine.total || !is_frozen_value(requantizer, other))
            continue;
        if (value->op == OP_ADD)
            note(requantizer, node,
                 (Affine){affine.total, affine.scale, expr_binary(builder, OP_ADD, affine.shift, other)});
        else
            fold_divisor(requantizer, nodes, node, affine, other);
    }
}

void keep_codes(const Graph *graph) {
    Nodes all = {0};
    collect_nodes(graph->builder->arena, graph->nodes, &all);
    FOR_EACH (node, all) {
        const Expr *value = (*node)->value;
        if (is_pointwise(*node) && value->op == OP_CAST && dtype_is_byte(value->dtype) &&
            dtype_is_float(value->operands.items[0]->dtype))
            (*node)->result->is_kept = true;
    }
}
