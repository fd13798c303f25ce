#include "graph_passes/prune.h"

#include "grad/activity.h"
#include "ir/loop.h"
#include "ir/rename.h"

static bool reads_renamed(const Renaming *renaming, const Node *node) {
    LOCAL_ARENA(scratch, renaming->builder->arena);
    Tensors operands = node_operands(scratch, node);
    FOR_EACH (operand, operands)
        if (rename_tensor(renaming, *operand) != *operand)
            return true;
    return false;
}

static void remove_constant_carries(Renaming *renaming, Node *loop) {
    bool may_run = loop->counter->extent->max > 0;
    if (!may_run)
        loop->body.count = 0;
    for (int n = loop->carries.count - 1; n >= 0; n--) {
        Carry carry = loop->carries.items[n];
        if (may_run && carry.next != carry.current && carry.next != carry.initial)
            continue;
        map_put(&renaming->tensors, carry.current, carry.initial);
        map_put(&renaming->tensors, carry.result, carry.initial);
        loop_remove_carry(loop, n);
    }
}

static void remove_copies(Renaming *renaming, Nodes *nodes) {
    int kept = 0;
    FOR_EACH (item, *nodes) {
        Node *node = *item;
        node->rule = NULL;
        if (renaming->tensors.count && reads_renamed(renaming, node))
            rename_node(renaming, node);
        if (node->kind == NODE_LOOP) {
            remove_copies(renaming, &node->body);
            FOR_EACH (carry, node->carries)
                carry->next = rename_tensor(renaming, carry->next);
            remove_constant_carries(renaming, node);
            rename_node(renaming, node);
        }
        Tensor *source =
            node->kind == NODE_DEFINE && !node->reduced.count ? copied_tensor(node->axes, node->value) : NULL;
        if (source)
            map_put(&renaming->tensors, node->result, source);
        else
            nodes->items[kept++] = node;
    }
    nodes->count = kept;
}

/* Marks what checks read, and the trip counts of the loops around them. Returns whether there are any. */
static bool mark_checks(Arena *arena, Nodes nodes, Map *live) {
    bool found = false;
    FOR_EACH (node, nodes) {
        if ((*node)->kind != NODE_CHECK && !mark_checks(arena, (*node)->body, live))
            continue;
        Exprs loads = {0};
        node_collect_loads(arena, *node, &loads);
        FOR_EACH (load, loads)
            map_add(live, (*load)->tensor);
        found = true;
    }
    return found;
}

static void remove_dead(Nodes *nodes, const Map *live) {
    int kept = 0;
    FOR_EACH (item, *nodes) {
        Node *node = *item;
        remove_dead(&node->body, live);
        for (int n = node->carries.count - 1; n >= 0; n--)
            if (!map_get(live, node->carries.items[n].current) && !map_get(live, node->carries.items[n].result))
                loop_remove_carry(node, n);
        if (node->result ? map_get(live, node->result) != NULL
                         : node->kind == NODE_CHECK || node->body.count || node->carries.count)
            nodes->items[kept++] = node;
    }
    nodes->count = kept;
}

void prune_graph(Graph *graph) {
    LOCAL_ARENA(arena, graph->builder->arena);
    Renaming renaming = renaming_new(graph->builder);
    remove_copies(&renaming, &graph->nodes);
    Map live = {.arena = arena};
    FOR_EACH (output, graph->outputs) {
        output->tensor = rename_tensor(&renaming, output->tensor);
        map_add(&live, output->tensor);
    }
    mark_checks(arena, graph->nodes, &live);
    mark_sources(arena, graph->nodes, &live);
    remove_dead(&graph->nodes, &live);
}
