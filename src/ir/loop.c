#include "ir/loop.h"

#include "ir/index.h"
#include "ir/prove.h"
#include "ir/rewrite.h"

#include <assert.h>

int nodes_position(Nodes nodes, const Node *node) {
    int position = 0;
    while (position < nodes.count && nodes.items[position] != node)
        position++;
    assert(position < nodes.count);
    return position;
}

void nodes_insert(Arena *arena, Nodes *nodes, int position, Nodes inserted) {
    Nodes old = *nodes;
    *nodes = (Nodes){0};
    for (int n = 0; n < old.count + inserted.count; n++) {
        bool is_new = n >= position && n < position + inserted.count;
        PUSH(arena, nodes, is_new ? inserted.items[n - position] : old.items[n < position ? n : n - inserted.count]);
    }
}

void nodes_remove_checks(Nodes *nodes) {
    int kept = 0;
    FOR_EACH (node, *nodes) {
        nodes_remove_checks(&(*node)->body);
        if ((*node)->kind != NODE_CHECK)
            nodes->items[kept++] = *node;
    }
    nodes->count = kept;
}

Tensor *copied_tensor(Exprs axes, const Expr *value) {
    if (value->op != OP_LOAD || value->operands.count != axes.count)
        return NULL;
    for (int axis = 0; axis < axes.count; axis++) {
        const Expr *extent = axes.items[axis]->extent, *subscript = value->operands.items[axis];
        if (extent != value->tensor->shape.items[axis] ||
            (subscript != axes.items[axis] && !(expr_is(extent, 1) && expr_is(subscript, 0))))
            return NULL;
    }
    return value->tensor;
}

bool is_fixed_extent(const Expr *extent) {
    FOR_EACH (variable, extent->variables)
        if ((*variable)->extent)
            return false;
    return !extent->has_load;
}

const Expr *fixed_bound(Builder *builder, const Expr *extent) {
    const Expr *bound = extent;
    while (bound && !is_fixed_extent(bound)) {
        Exprs counters = {0};
        FOR_EACH (variable, bound->variables)
            if ((*variable)->extent)
                PUSH(builder->arena, &counters, *variable);
        bound = bound->has_load ? NULL : index_bound(builder, bound, counters, true);
    }
    return bound ? index_max(builder, bound, index_constant(builder, 0)) : NULL;
}

bool have_fixed_extents(Exprs variables) {
    FOR_EACH (variable, variables)
        if (!is_fixed_extent((*variable)->extent) || (*variable)->extent->min < 0)
            return false;
    return true;
}

Node *loop_new(Builder *builder, Span span, const Expr *counter) {
    Node *loop = NEW(builder->arena, Node);
    *loop = (Node){.kind = NODE_LOOP, .span = span, .counter = counter};
    return loop;
}

Tensor *loop_add_carry(Builder *builder, Node *loop, Tensor *initial, Tensor *current, Tensor *next) {
    Tensor *result = tensor_like(builder, current);
    current->producer = result->producer = loop;
    PUSH(builder->arena, &loop->carries, (Carry){initial, current, next, result});
    return result;
}

void loop_remove_carry(Node *loop, int position) {
    for (int n = position + 1; n < loop->carries.count; n++)
        loop->carries.items[n - 1] = loop->carries.items[n];
    loop->carries.count--;
}

Tensors loop_locals(Arena *arena, const Node *loop) {
    Tensors locals = {0};
    FOR_EACH (carry, loop->carries)
        PUSH(arena, &locals, carry->current);
    FOR_EACH (node, loop->body) {
        Tensors results = node_results(arena, *node);
        FOR_EACH (result, results)
            PUSH(arena, &locals, *result);
    }
    return locals;
}

bool loop_defines(const Node *loop, const Tensor *tensor) {
    FOR_EACH (node, loop->body)
        if (*node == tensor->producer)
            return true;
    return tensor->producer == loop;
}

Map loop_readers(Arena *arena, const Node *loop) {
    Map readers = {.arena = arena};
    FOR_EACH (node, loop->body) {
        Tensors operands = node_operands(arena, *node);
        FOR_EACH (operand, operands)
            map_count(&readers, *operand);
    }
    FOR_EACH (carry, loop->carries)
        map_count(&readers, carry->next);
    return readers;
}

Node *loop_collecting_write(Builder *builder, const Node *loop, const Map *readers, Carry carry) {
    Arena *arena = builder->arena;
    Node *update = carry.next->producer;
    if (!update || update->kind != NODE_UPDATE || update->base != carry.current || update->reducer != OP_NONE ||
        map_tally(readers, carry.current) != 1 || map_tally(readers, carry.next) != 1)
        return NULL;
    Exprs loads = {0}, place = exprs_prepend(arena, update->guard, update->subscripts);
    node_collect_loads(arena, update, &loads);
    FOR_EACH (load, loads)
        if ((*load)->tensor == carry.current)
            return NULL;
    /* The prover takes a load to have one value throughout, but a load in the body may differ in each iteration. */
    FOR_EACH (x, place)
        if ((*x)->has_load)
            return NULL;
    Region written = {exprs_prepend(arena, loop->counter, update->axes), update->guard, update->subscripts};
    return have_fixed_extents(update->axes) && region_is_injective(builder, written) ? update : NULL;
}

bool loop_is_branch(const Node *loop) {
    const Expr *trips = loop->counter->extent;
    return !loop->proceeds && trips->min < 1 && trips->max <= 1;
}

/* An inner loop keeps its own trip count, since a gradient rule may hold its counter. */
static void replace_in_statements(Builder *builder, Nodes nodes, Map *replacements) {
    FOR_EACH (node, nodes) {
        if ((*node)->kind != NODE_LOOP)
            node_replace(builder, *node, replacements);
        replace_in_statements(builder, (*node)->body, replacements);
    }
}

void loop_assume_taken(Builder *builder, Node *loop) {
    const Expr *trips = loop->counter->extent;
    if (trips->op != OP_CAST || trips->operands.items[0]->dtype != DTYPE_BOOL)
        return;
    Exprs conditions = {0};
    expr_flatten(builder->arena, trips->operands.items[0], OP_AND, &conditions);
    Map known = {.arena = builder->arena};
    map_put(&known, loop->counter, index_constant(builder, 0));
    FOR_EACH (condition, conditions) {
        map_put(&known, *condition, expr_bool(builder, true));
        map_put(&known, expr_not(builder, *condition), expr_bool(builder, false));
    }
    replace_in_statements(builder, loop->body, &known);
}

const Expr *loop_mirror(Builder *builder, const Expr *counter) {
    if (counter->extent->max <= 1)
        return counter;
    return index_offset(builder, index_subtract(builder, counter->extent, counter), -1);
}

const Expr *loop_trip_bound(Builder *builder, const Node *loop) {
    if (loop->proceeds || (loop->capacity && !is_fixed_extent(loop->counter->extent)))
        return loop->capacity;
    if (loop_is_branch(loop))
        return index_constant(builder, 1);
    return fixed_bound(builder, loop->counter->extent);
}

Tensor *loop_find_stack(Builder *builder, const Node *loop, Tensor *local, const Expr *row) {
    Exprs shape = exprs_prepend(builder->arena, loop_trip_bound(builder, loop), local->shape);
    FOR_EACH (carry, loop->carries) {
        const Node *update = carry->next->producer;
        if (update && update->kind == NODE_UPDATE && update->base == carry->current && update->reducer == OP_NONE &&
            expr_is(update->guard, true) && copied_tensor(update->axes, update->value) == local &&
            exprs_equal(update->subscripts, exprs_prepend(builder->arena, row, update->axes)) &&
            exprs_equal(carry->current->shape, shape))
            return carry->result;
    }
    return NULL;
}

Tensor *loop_stack(Builder *builder, Nodes *nodes, Node *loop, Tensor *local, const Expr *row) {
    Arena *arena = builder->arena;
    Tensor *existing = loop_find_stack(builder, loop, local, row);
    if (existing)
        return existing;

    Nodes start = {0}, write = {0};
    Exprs shape = exprs_prepend(arena, loop_trip_bound(builder, loop), local->shape),
          axes = axes_for(builder, local->shape);
    const char *name = format_string(arena, "%s_stack", local->name);
    Tensor *initial = add_fill(builder, &start, loop->span, name, shape, expr_undefined(builder, local->dtype));
    Tensor *current = tensor_like(builder, initial);
    Tensor *next = add_update(builder, &write,
                              (Node){.span = local->producer->span,
                                     .base = current,
                                     .axes = axes,
                                     .subscripts = exprs_prepend(arena, row, axes),
                                     .value = expr_load(builder, local, axes.items)});
    nodes_insert(arena, nodes, nodes_position(*nodes, loop), start);
    /* The row is saved right after the local is computed, since a later write may change the local in place. */
    nodes_insert(arena, &loop->body, local->producer == loop ? 0 : nodes_position(loop->body, local->producer) + 1,
                 write);
    return loop_add_carry(builder, loop, initial, current, next);
}
