/* Gives each outermost node a phase, and sorts the nodes by it. What depends only on frozen inputs is prepared once;
 * what only gradients need waits for the backward phase, which may never run. */
#include "graph_passes/passes.h"

#include "graph_passes/edit.h"

static bool uses_symbols(Arena *arena, const Node *node) {
    Exprs expressions =
        exprs_join(arena, node->subscripts, extents_of(arena, exprs_join(arena, node->axes, node->reduced)));
    PUSH(arena, &expressions, node->counter ? node->counter->extent : node->value);
    if (node->proceeds)
        PUSH(arena, &expressions, node->proceeds);
    if (node->guard)
        PUSH(arena, &expressions, node->guard);
    FOR_EACH (x, expressions)
        FOR_EACH (variable, (*x)->variables)
            if (!(*variable)->extent)
                return true;
    FOR_EACH (inner, node->body)
        if (uses_symbols(arena, *inner))
            return true;
    return false;
}

static Phase arrival(const Graph *graph, const Tensor *tensor) {
    if (tensor->producer)
        return tensor->producer->phase;
    FOR_EACH (input, graph->inputs)
        if (input->tensor == tensor)
            return input->phase;
    return PHASE_PREPARE;
}

static Phase earliest_phase(const Graph *graph, const Node *node) {
    Arena *arena = graph->builder->arena;
    Tensors operands = node_operands(arena, node);
    bool is_fixed = operands.count && !uses_symbols(arena, node) && !has_check(node);
    Phase phase = is_fixed ? PHASE_PREPARE : PHASE_FORWARD;
    FOR_EACH (operand, operands) {
        Phase ready = arrival(graph, *operand);
        phase = ready > phase ? ready : phase;
    }
    return phase;
}

void assign_phases(Plan *plan) {
    Graph *graph = plan->graph;
    Arena *arena = plan->builder->arena;
    FOR_EACH (node, graph->nodes)
        (*node)->phase = earliest_phase(graph, *node);

    Map forward = {.arena = arena};
    FOR_EACH (output, graph->outputs)
        if (output->phase != PHASE_BACKWARD && output->tensor->producer)
            map_add(&forward, output->tensor->producer);
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        Node *node = graph->nodes.items[n];
        if (node->phase != PHASE_FORWARD)
            continue;
        if (!map_get(&forward, node) && !has_check(node)) {
            node->phase = PHASE_BACKWARD;
            continue;
        }
        Tensors operands = node_operands(arena, node);
        FOR_EACH (operand, operands)
            if ((*operand)->producer)
                map_add(&forward, (*operand)->producer);
    }

    Nodes sorted = {0};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        FOR_EACH (node, graph->nodes)
            if ((*node)->phase == phase)
                PUSH(arena, &sorted, *node);
    graph->nodes = sorted;
}
