#include "ir/graph.h"

#include "ir/index.h"
#include "ir/rewrite.h"

Tensor *tensor_new(Builder *builder, const char *name, DType dtype, Exprs shape) {
    Tensor *tensor = NEW(builder->arena, Tensor);
    *tensor = (Tensor){.id = builder->tensor_count++, .name = name, .dtype = dtype, .buffer = -1};
    tensor->shape = exprs_copy(builder->arena, shape);
    return tensor;
}

Tensor *tensor_like(Builder *builder, const Tensor *model) {
    return tensor_new(builder, model->name, model->dtype, model->shape);
}

const Expr *tensor_size(Builder *builder, const Tensor *tensor) {
    return index_product(builder, tensor->shape);
}

int tensors_find(Tensors list, const Tensor *tensor) {
    for (int n = 0; n < list.count; n++)
        if (list.items[n] == tensor)
            return n;
    return -1;
}

Exprs row_major_strides(Builder *builder, Exprs shape) {
    Exprs strides = exprs_copy(builder->arena, shape);
    const Expr *stride = index_constant(builder, 1);
    for (int axis = shape.count - 1; axis >= 0; axis--) {
        strides.items[axis] = stride;
        stride = index_multiply(builder, stride, shape.items[axis]);
    }
    return strides;
}

Exprs axes_for(Builder *builder, Exprs shape) {
    static const char *const names[] = {"i", "j", "k", "l", "m", "n", "o", "p"};
    Exprs axes = {0};
    for (int axis = 0; axis < shape.count; axis++)
        PUSH(builder->arena, &axes, index_variable(builder, names[axis % COUNT_OF(names)], shape.items[axis]));
    return axes;
}

Exprs extents_of(Arena *arena, Exprs variables) {
    Exprs extents = {0};
    FOR_EACH (variable, variables)
        PUSH(arena, &extents, (*variable)->extent);
    return extents;
}

/* Making nodes. */

static Tensor *add_node(Builder *builder, Nodes *nodes, Node model) {
    Node *node = arena_copy(builder->arena, &model, sizeof model);
    node->axes = exprs_copy(builder->arena, model.axes);
    node->reduced = exprs_copy(builder->arena, model.reduced);
    node->subscripts = exprs_copy(builder->arena, model.subscripts);
    node->result->producer = node;
    PUSH(builder->arena, nodes, node);
    return node->result;
}

Tensor *add_reduction(Builder *builder, Nodes *nodes, Span span, const char *name, Exprs axes, Op reducer,
                      Exprs reduced, const Expr *value) {
    Tensor *result = tensor_new(builder, name, value->dtype, extents_of(builder->arena, axes));
    return add_node(builder, nodes,
                    (Node){.kind = NODE_DEFINE,
                           .span = span,
                           .result = result,
                           .axes = axes,
                           .reduced = reduced,
                           .reducer = reduced.count ? reducer : OP_NONE,
                           .value = value});
}

Tensor *add_define(Builder *builder, Nodes *nodes, Span span, const char *name, Exprs axes, const Expr *value) {
    return add_reduction(builder, nodes, span, name, axes, OP_NONE, (Exprs){0}, value);
}

Tensor *add_fill(Builder *builder, Nodes *nodes, Span span, const char *name, Exprs shape, const Expr *value) {
    return add_define(builder, nodes, span, name, axes_for(builder, shape), value);
}

Tensor *add_copy(Builder *builder, Nodes *nodes, Span span, Tensor *source) {
    Exprs axes = axes_for(builder, source->shape);
    return add_define(builder, nodes, span, source->name, axes, expr_load(builder, source, axes.items));
}

Tensor *add_update(Builder *builder, Nodes *nodes, Node update) {
    update.kind = NODE_UPDATE;
    update.result = tensor_like(builder, update.base);
    update.guard = update.guard ? update.guard : expr_bool(builder, true);
    return add_node(builder, nodes, update);
}

/* What nodes read. */

void node_collect_loads(Arena *arena, const Node *node, Exprs *loads) {
    const Expr *single[] = {node->value, node->guard, node->proceeds, node->counter ? node->counter->extent : NULL};
    for (int n = 0; n < COUNT_OF(single); n++)
        if (single[n])
            expr_collect_loads(arena, single[n], loads);
    FOR_EACH (axis, node->axes)
        expr_collect_loads(arena, (*axis)->extent, loads);
    FOR_EACH (axis, node->reduced)
        expr_collect_loads(arena, (*axis)->extent, loads);
    FOR_EACH (subscript, node->subscripts)
        expr_collect_loads(arena, *subscript, loads);
    FOR_EACH (shown, node->shown)
        expr_collect_loads(arena, *shown, loads);
}

static void note_operand(Arena *arena, Tensor *tensor, Map *seen, Tensors *operands) {
    if (tensor && map_add(seen, tensor))
        PUSH(arena, operands, tensor);
}

/* `seen` holds the tensors to skip: those already in `operands`, and those that the node's own body makes. */
static void collect_operands(Arena *arena, const Node *node, Map *seen, Tensors *operands) {
    Exprs loads = {0};
    node_collect_loads(seen->arena, node, &loads);
    FOR_EACH (carry, node->carries)
        map_add(seen, carry->current);
    note_operand(arena, node->base, seen, operands);
    FOR_EACH (load, loads)
        note_operand(arena, (*load)->tensor, seen, operands);
    FOR_EACH (carry, node->carries) {
        note_operand(arena, carry->initial, seen, operands);
        map_add(seen, carry->result);
    }
    FOR_EACH (inner, node->body) {
        collect_operands(arena, *inner, seen, operands);
        if ((*inner)->result)
            map_add(seen, (*inner)->result);
    }
    FOR_EACH (carry, node->carries)
        note_operand(arena, carry->next, seen, operands);
}

Tensors node_operands(Arena *arena, const Node *node) {
    Tensors operands = {0};
    LOCAL_ARENA(scratch, arena);
    collect_operands(arena, node, &(Map){.arena = scratch}, &operands);
    return operands;
}

Tensors node_results(Arena *arena, const Node *node) {
    Tensors results = {0};
    if (node->result)
        PUSH(arena, &results, node->result);
    FOR_EACH (carry, node->carries)
        PUSH(arena, &results, carry->result);
    return results;
}

/* Changing nodes. */

/* A replacement that changes an index's extent needs a new index. `old` and `renewed` pair those up, so that the node's
 * later expressions use the new ones. */
typedef struct {
    Builder *builder;
    Map *replacements;
    Exprs old, renewed;
} Replacing;

static const Expr *replaced(Replacing *replacing, const Expr *x) {
    if (!x)
        return NULL;
    x = expr_replace(replacing->builder, x, replacing->replacements);
    return expr_substitute(replacing->builder, x, replacing->old, replacing->renewed.items);
}

static const Expr *renewed(Replacing *replacing, const Expr *variable) {
    Builder *builder = replacing->builder;
    const Expr *extent = replaced(replacing, variable->extent);
    if (extent == variable->extent)
        return variable;
    const Expr *fresh = (variable->slot < 0 ? index_variable : index_counter)(builder, variable->name, extent);
    PUSH(builder->arena, &replacing->old, variable);
    PUSH(builder->arena, &replacing->renewed, fresh);
    return fresh;
}

static Exprs change_each(Replacing *replacing, Exprs list, const Expr *change(Replacing *, const Expr *)) {
    Exprs changed = exprs_copy(replacing->builder->arena, list);
    FOR_EACH (x, changed)
        *x = change(replacing, *x);
    return changed;
}

static void replace_throughout(Builder *builder, Nodes nodes, Map *replacements) {
    FOR_EACH (node, nodes) {
        node_replace(builder, *node, replacements);
        replace_throughout(builder, (*node)->body, replacements);
    }
}

void node_replace(Builder *builder, Node *node, Map *replacements) {
    Replacing replacing = {.builder = builder, .replacements = replacements};
    const Expr *counter = node->counter;
    if (counter && (node->counter = renewed(&replacing, counter)) != counter) {
        Map renaming = {.arena = builder->arena};
        map_put(&renaming, counter, node->counter);
        replace_throughout(builder, node->body, &renaming);
    }
    node->axes = change_each(&replacing, node->axes, renewed);
    node->reduced = change_each(&replacing, node->reduced, renewed);
    node->subscripts = change_each(&replacing, node->subscripts, replaced);
    node->shown = change_each(&replacing, node->shown, replaced);
    node->value = replaced(&replacing, node->value);
    node->guard = replaced(&replacing, node->guard);
    node->proceeds = replaced(&replacing, node->proceeds);
}
