/* Turns the graph into a host program with one stage for each node. The versions of a tensor become one buffer.
 *   before: t[i] = 0;  u = t with [2] = x
 *   after:  t[i] = 0;  t[2] = x */
#include "stage_passes/passes.h"

#include "graph_passes/edit.h"
#include "program/command.h"

typedef struct {
    Builder *builder;
    Map buffers; /* From each later version of a tensor to the first version, whose buffer it shares. */
} Former;

static Tensor *buffer_of(const Former *former, Tensor *tensor) {
    Tensor *first = map_get(&former->buffers, tensor);
    return first ? first : tensor;
}

static void find_buffers(Former *former, Nodes block, int depth) {
    FOR_EACH (item, block) {
        const Node *node = *item;
        if (node->kind == NODE_DEFINE)
            node->result->depth = depth;
        if (node->kind == NODE_UPDATE)
            map_put(&former->buffers, node->result, buffer_of(former, node->base));
        FOR_EACH (carry, node->carries) {
            map_put(&former->buffers, carry->current, buffer_of(former, carry->initial));
            map_put(&former->buffers, carry->result, buffer_of(former, carry->initial));
        }
        find_buffers(former, node->body, depth + 1);
    }
}

/* Returns NULL if the node has nothing to do. */
static Stage *stage_of(const Former *former, const Node *node) {
    Builder *builder = former->builder;
    Exprs subscripts = node->kind == NODE_UPDATE ? node->subscripts : node->axes;
    const Expr *target = expr_load(builder, buffer_of(former, node->result), subscripts.items);
    Stage *stage = stage_map(builder, node->axes, target, node->value);
    Store *store = stage->stores.items;
    if (node->kind == NODE_UPDATE) {
        store->guard = node->guard;
        store->reducer = node->may_collide ? node->reducer : OP_NONE;
        if (node->reducer != store->reducer)
            store->value = expr_binary(builder, node->reducer, target, node->value);
        stage->collides = node->may_collide;
    } else if (node->reduced.count) {
        stage->reduced = exprs_copy(builder->arena, node->reduced);
        PUSH(builder->arena, &stage->reductions, reduction_new(builder, node->reducer, node->value));
        store->value = stage->reductions.items[0].total;
    }
    FOR_EACH (axis, node->axes)
        if ((*axis)->extent->max <= 0)
            return NULL;
    drop_unit_axes(builder, stage);
    bool is_idle = store->value->op == OP_UNDEFINED || expr_is(store->guard, false) ||
                   (store->value == store->target && store->reducer == OP_NONE);
    return is_idle ? NULL : stage;
}

static void add_command(const Former *former, const Node *node, Commands *commands) {
    Arena *arena = former->builder->arena;
    if (node->kind == NODE_CHECK || node->kind == NODE_LOOP) {
        Command command = {.kind = node->kind == NODE_LOOP ? COMMAND_LOOP : COMMAND_CHECK, .node = node};
        FOR_EACH (inner, node->body)
            add_command(former, *inner, &command.body);
        if (node->kind == NODE_LOOP ? node->counter->extent->max > 0 : !expr_is(node->value, true))
            PUSH(arena, commands, command);
        return;
    }
    Stage *stage = stage_of(former, node);
    if (stage)
        PUSH(arena, commands, launch_of(arena, stage, node->span));
}

void graph_to_stages(Plan *plan) {
    Former former = {plan->builder, {.arena = plan->builder->arena}};
    find_buffers(&former, plan->graph->nodes, 0);
    FOR_EACH (node, plan->graph->nodes) {
        rename_operands(plan->builder, *node, &former.buffers);
        add_command(&former, *node, &plan->program->phases[(*node)->phase]);
    }
    FOR_EACH (output, plan->graph->outputs) {
        Tensor *result = buffer_of(&former, output->tensor);
        PUSH(plan->builder->arena, &plan->results, result);
        if (output->input < 0)
            result->strides = row_major_strides(plan->builder, result->shape);
    }
}
