#include "ir/rename.h"

#include "ir/rewrite.h"

Renaming renaming_new(Builder *builder) {
    return (Renaming){.builder = builder, .tensors = {.arena = builder->arena}, .variables = {.arena = builder->arena}};
}

Tensor *rename_tensor(const Renaming *renaming, Tensor *tensor) {
    Tensor *renamed = tensor ? map_get(&renaming->tensors, tensor) : NULL;
    return renamed ? renamed : tensor;
}

static const Expr *rename_part(Builder *builder, const Expr *x, void *data) {
    const Renaming *renaming = data;
    if (x->op == OP_LOAD)
        return expr_load(builder, rename_tensor(renaming, x->tensor), x->operands.items);
    const Expr *value = x->op == OP_VARIABLE ? map_get(&renaming->variables, x) : NULL;
    return value ? value : x;
}

const Expr *rename_expr(Renaming *renaming, const Expr *x) {
    return x ? expr_rewrite(renaming->builder, x, rename_part, renaming) : NULL;
}

static Exprs rename_list(Renaming *renaming, Exprs list) {
    list = exprs_copy(renaming->builder->arena, list);
    FOR_EACH (x, list)
        *x = rename_expr(renaming, *x);
    return list;
}

static void bind_variable(Renaming *renaming, const Expr *variable, bool fresh) {
    const Expr *extent = rename_expr(renaming, variable->extent);
    if (fresh || extent != variable->extent)
        map_put(&renaming->variables, variable,
                (variable->slot < 0 ? index_variable : index_counter)(renaming->builder, variable->name, extent));
}

static Tensor *bind_tensor(Renaming *renaming, Tensor *tensor, Node *producer) {
    Tensor *copy = tensor_like(renaming->builder, tensor);
    copy->producer = producer;
    map_put(&renaming->tensors, tensor, copy);
    return copy;
}

static void rename_loop(Renaming *renaming, Node *loop, bool fresh) {
    Arena *arena = renaming->builder->arena;
    bind_variable(renaming, loop->counter, fresh);
    loop->counter = rename_expr(renaming, loop->counter);
    Node original = *loop;
    loop->carries = (__typeof__(loop->carries)){0};
    loop->body = (Nodes){0};
    FOR_EACH (carry, original.carries) {
        Carry renamed = *carry;
        renamed.initial = rename_tensor(renaming, carry->initial);
        if (fresh) {
            renamed.current = bind_tensor(renaming, carry->current, loop);
            renamed.result = bind_tensor(renaming, carry->result, loop);
        }
        PUSH(arena, &loop->carries, renamed);
    }
    loop->proceeds = rename_expr(renaming, loop->proceeds);
    FOR_EACH (node, original.body) {
        if (!fresh)
            rename_node(renaming, *node);
        PUSH(arena, &loop->body, fresh ? clone_node(renaming, *node) : *node);
    }
    FOR_EACH (carry, loop->carries)
        carry->next = rename_tensor(renaming, carry->next);
}

static void rename_parts(Renaming *renaming, Node *node, bool fresh) {
    if (node->kind == NODE_LOOP) {
        rename_loop(renaming, node, fresh);
        return;
    }
    Exprs indices = exprs_join(renaming->builder->arena, node->axes, node->reduced);
    FOR_EACH (index, indices)
        bind_variable(renaming, *index, true);
    node->axes = rename_list(renaming, node->axes);
    node->reduced = rename_list(renaming, node->reduced);
    node->subscripts = rename_list(renaming, node->subscripts);
    node->shown = rename_list(renaming, node->shown);
    node->value = rename_expr(renaming, node->value);
    node->guard = rename_expr(renaming, node->guard);
    node->base = rename_tensor(renaming, node->base);
    if (fresh && node->result)
        node->result = bind_tensor(renaming, node->result, node);
    /* Another node may bind the same indices. */
    FOR_EACH (index, indices)
        map_put(&renaming->variables, *index, NULL);
}

void rename_node(Renaming *renaming, Node *node) {
    rename_parts(renaming, node, false);
}

void renew_indices(Builder *builder, Node *node) {
    LOCAL_ARENA(scratch, builder->arena);
    Renaming nothing = {.builder = builder, .tensors.arena = scratch, .variables.arena = scratch};
    rename_node(&nothing, node);
}

Node *clone_node(Renaming *renaming, const Node *node) {
    Node *copy = arena_copy(renaming->builder->arena, node, sizeof *node);
    rename_parts(renaming, copy, true);
    return copy;
}
