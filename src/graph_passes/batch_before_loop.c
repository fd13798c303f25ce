#include "graph_passes/batch_before_loop.h"

#include "graph_passes/batch.h"
#include "graph_passes/edit.h"
#include "graph_passes/prune.h"
#include "ir/estimate.h"
#include "ir/loop.h"

static bool uses_counter(const Node *node, const Expr *counter, Arena *arena) {
    Exprs parts = exprs_join(arena, node->subscripts, extents_of(arena, exprs_join(arena, node->axes, node->reduced)));
    PUSH(arena, &parts, node->value);
    if (node->guard)
        PUSH(arena, &parts, node->guard);
    FOR_EACH (part, parts)
        if (expr_uses(*part, counter))
            return true;
    return false;
}

static bool reads_any(Arena *arena, const Node *node, const Map *tensors) {
    Tensors operands = node_operands(arena, node);
    FOR_EACH (operand, operands)
        if (map_get(tensors, *operand))
            return true;
    return false;
}

static Map set_of_locals(Arena *arena, const Node *loop) {
    Map set = {.arena = arena};
    Tensors locals = loop_locals(arena, loop);
    FOR_EACH (local, locals)
        map_add(&set, *local);
    return set;
}

static bool reads_only(Arena *arena, const Node *node, const Map *frozen) {
    Tensors operands = node_operands(arena, node);
    FOR_EACH (operand, operands)
        if (!(*operand)->data && !map_get(frozen, *operand))
            return false;
    return operands.count > 0;
}

/* Whether data or a run-time number sets one of the node's extents. Such a node must stay in the loop: the extent may
 * be huge in just those calls where the loop would not reach the node. */
static bool has_open_extent(Arena *arena, const Node *node) {
    Exprs indices = exprs_join(arena, node->axes, node->reduced);
    FOR_EACH (index, indices)
        if ((*index)->extent->has_load || (*index)->extent->max >= INDEX_UNBOUNDED / 4)
            return true;
    return false;
}

static bool may_run_early(Arena *arena, const Node *loop, const Node *node, const Map *frozen) {
    enum { LARGEST_EXPANSION = 1 << 22 }; /* In its loop, a larger one need never be stored whole. */
    const Expr *trips = loop->counter->extent;
    if (is_expansion(arena, node, LARGEST_EXPANSION))
        return false;
    if (trips->min >= 1 && !loop->proceeds)
        return true;
    return !has_open_extent(arena, node) && (trips->max > 1 || reads_only(arena, node, frozen));
}

/* A fill such as zeros(n) stays in the loop. The body may write into it, and would otherwise need a copy in each
 * iteration. */
static void move_invariants(Arena *arena, Node *loop, const Map *frozen, Nodes *before) {
    Map varying = set_of_locals(arena, loop);
    int kept = 0;
    FOR_EACH (item, loop->body) {
        Node *node = *item;
        bool is_fill = node->kind == NODE_DEFINE && expr_is_constant(node->value);
        if (!node->result || is_fill || node->value->op == OP_UNDEFINED || uses_counter(node, loop->counter, arena) ||
            reads_any(arena, node, &varying) || !may_run_early(arena, loop, node, frozen)) {
            loop->body.items[kept++] = node;
        } else {
            PUSH(arena, before, node);
            map_put(&varying, node->result, NULL);
        }
    }
    loop->body.count = kept;
}

/* The set of the results of reductions that could be batched, and of the locals that those read. */
static Map choose_batched(const Batch *batch) {
    Arena *arena = batch->builder->arena;
    Nodes body = batch->loop->body;
    Map staying = set_of_locals(arena, batch->loop), chosen = {.arena = arena};
    FOR_EACH (node, body)
        if ((*node)->kind == NODE_DEFINE && (*node)->axes.count < MAX_RANK &&
            typical_points((*node)->axes) <= batch->budget && !reads_any(arena, *node, &staying))
            map_put(&staying, (*node)->result, NULL);
    for (int n = body.count - 1; n >= 0; n--) {
        const Node *node = body.items[n];
        if (node->kind != NODE_DEFINE || map_get(&staying, node->result) ||
            !(node->reduced.count || map_get(&chosen, node->result)))
            continue;
        map_add(&chosen, node->result);
        Tensors operands = node_operands(arena, node);
        FOR_EACH (operand, operands)
            map_add(&chosen, *operand);
    }
    return chosen;
}

static void read_rows_throughout(const Batch *batch, Nodes nodes) {
    FOR_EACH (node, nodes) {
        if ((*node)->result)
            batch_read_rows(batch, *node);
        read_rows_throughout(batch, (*node)->body);
    }
}

/* Each batched node becomes a copy of its row, for any reader that needs a tensor of its own. */
static void batch_reductions(Builder *builder, Node *loop, Nodes *before) {
    Batch batch;
    if (!batch_start(&batch, builder, loop))
        return;
    Map chosen = choose_batched(&batch);
    FOR_EACH (item, loop->body) {
        Node *node = *item;
        if (node->kind != NODE_DEFINE || !map_get(&chosen, node->result))
            continue;
        batch_define(&batch, before, node);
        node->value = expr_load(builder, node->result, node->axes.items);
        node->reducer = OP_NONE;
        node->reduced = (Exprs){0};
    }
    read_rows_throughout(&batch, loop->body);
}

static void hoist_within(Builder *builder, Nodes *nodes, Map *frozen) {
    Nodes reordered = {0};
    FOR_EACH (node, *nodes) {
        if ((*node)->kind == NODE_LOOP) {
            hoist_within(builder, &(*node)->body, frozen);
            move_invariants(builder->arena, *node, frozen, &reordered);
            batch_reductions(builder, *node, &reordered);
        } else if ((*node)->result && reads_only(builder->arena, *node, frozen)) {
            map_add(frozen, (*node)->result);
        }
        PUSH(builder->arena, &reordered, *node);
    }
    *nodes = reordered;
}

void batch_before_loop(Graph *graph) {
    Map frozen = {.arena = graph->builder->arena};
    FOR_EACH (input, graph->inputs)
        if (input->phase == PHASE_PREPARE)
            map_add(&frozen, input->tensor);
    hoist_within(graph->builder, &graph->nodes, &frozen);
    prune_graph(graph);
}
