#include "graph_passes/edit.h"

#include "ir/estimate.h"

void rewrite_loads(Builder *builder, Node *node, Rewriter *rewriter, void *data) {
    LOCAL_ARENA(scratch, builder->arena);
    Exprs loads = {0};
    node_collect_loads(scratch, node, &loads);
    Map replacements = {.arena = scratch};
    bool changed = false;
    FOR_EACH (load, loads) {
        const Expr *rewritten = changed ? expr_replace(builder, *load, &replacements) : *load;
        if (rewritten->op == OP_LOAD)
            rewritten = rewriter(builder, rewritten, data);
        if (rewritten != *load) {
            map_put(&replacements, *load, rewritten);
            changed = true;
        }
    }
    if (changed)
        node_replace(builder, node, &replacements);
}

static void rename_in_place(Tensor **tensor, const Map *names) {
    Tensor *renamed = *tensor ? map_get(names, *tensor) : NULL;
    if (renamed)
        *tensor = renamed;
}

static const Expr *rename_load(Builder *builder, const Expr *load, void *names) {
    Tensor *renamed = map_get(names, load->tensor);
    return renamed ? expr_load(builder, renamed, load->operands.items) : load;
}

void rename_operands(Builder *builder, Node *node, const Map *names) {
    if (!names->count)
        return;
    rewrite_loads(builder, node, rename_load, (void *)names);
    rename_in_place(&node->base, names);
    FOR_EACH (carry, node->carries) {
        rename_in_place(&carry->initial, names);
        rename_in_place(&carry->next, names);
    }
    FOR_EACH (inner, node->body)
        rename_operands(builder, *inner, names);
}

void collect_nodes(Arena *arena, Nodes nodes, Nodes *all) {
    FOR_EACH (node, nodes) {
        PUSH(arena, all, *node);
        collect_nodes(arena, (*node)->body, all);
    }
}

static Exprs fresh_indices(Builder *builder, Exprs indices) {
    Exprs fresh = {0};
    FOR_EACH (index, indices)
        PUSH(builder->arena, &fresh, index_variable(builder, (*index)->name, (*index)->extent));
    return fresh;
}

const Expr *define_beside(Builder *builder, Nodes *nodes, const Node *node, const char *name, Exprs reduced,
                          const Expr *x) {
    Arena *arena = builder->arena;
    if (expr_is_constant(x) && !reduced.count)
        return x;
    Exprs used = exprs_without(arena, node->axes, exprs_without(arena, node->axes, x->variables));
    Exprs axes = fresh_indices(builder, used), terms = fresh_indices(builder, reduced);
    x = expr_substitute(builder, x, exprs_join(arena, used, reduced), exprs_join(arena, axes, terms).items);
    Tensor *tensor = reduced.count ? add_reduction(builder, nodes, node->span, name, axes, OP_ADD, terms, x)
                                   : add_define(builder, nodes, node->span, name, axes, x);
    return expr_load(builder, tensor, used.items);
}

bool is_pointwise(const Node *node) {
    return node && node->kind == NODE_DEFINE && !node->reduced.count;
}

bool is_expansion(Arena *arena, const Node *node, double elements) {
    enum { FACTOR = 8 };
    if (node->kind != NODE_DEFINE || typical_points(node->axes) <= elements)
        return false;
    Tensors operands = node_operands(arena, node);
    FOR_EACH (operand, operands)
        if (FACTOR * typical_volume((*operand)->shape) > typical_points(node->axes))
            return false;
    return true;
}

bool is_fill(const Node *node) {
    return is_pointwise(node) && !node->value->has_load;
}

bool has_check(const Node *node) {
    FOR_EACH (inner, node->body)
        if (has_check(*inner))
            return true;
    return node->kind == NODE_CHECK;
}

Tensor *previous_version(const Tensor *tensor) {
    const Node *producer = tensor->producer;
    if (!producer)
        return NULL;
    FOR_EACH (carry, producer->carries)
        if (carry->result == tensor)
            return carry->initial;
    return producer->base;
}

Tensor *first_version(Tensor *tensor) {
    for (Tensor *earlier = tensor; earlier; earlier = previous_version(tensor))
        tensor = earlier;
    return tensor;
}

bool covers_base(const Node *update) {
    if (update->may_collide || !expr_is(update->guard, true))
        return false;
    for (int axis = 0; axis < update->subscripts.count; axis++) {
        const Expr *subscript = update->subscripts.items[axis], *extent = update->base->shape.items[axis];
        bool is_whole = exprs_find(update->axes, subscript) >= 0 && subscript->extent == extent &&
                        exprs_find(update->subscripts, subscript) == axis;
        if (!is_whole && !(expr_is(extent, 1) && expr_is(subscript, 0)))
            return false;
    }
    FOR_EACH (axis, update->axes)
        if (exprs_find(update->subscripts, *axis) < 0 && !expr_is((*axis)->extent, 1))
            return false;
    return true;
}

Map count_uses(const Graph *graph) {
    Arena *arena = graph->builder->arena;
    Map uses = {.arena = arena};
    Nodes all = {0};
    collect_nodes(arena, graph->nodes, &all);
    FOR_EACH (node, all) {
        Exprs loads = {0};
        node_collect_loads(arena, *node, &loads);
        FOR_EACH (load, loads)
            map_count(&uses, (*load)->tensor);
        if ((*node)->base)
            map_count(&uses, (*node)->base);
        FOR_EACH (carry, (*node)->carries) {
            map_count(&uses, carry->initial);
            map_count(&uses, carry->next);
        }
    }
    FOR_EACH (output, graph->outputs)
        map_count(&uses, output->tensor);
    return uses;
}
