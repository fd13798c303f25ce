/* A written argument must end in the caller's memory, and a carry must end each iteration in the buffer where it began.
 * Where the last value is some other tensor, this adds a write that copies it there.
 *   before: loop h: next = tanh(t)
 *   after:  loop h: u = tanh(t);  next = h with [i] = u[i] */
#include "graph_passes/passes.h"

#include "graph_passes/edit.h"

static void close_chain(Builder *builder, Nodes *block, Tensor *first, Tensor **last) {
    if (first_version(*last) == first)
        return;
    Exprs axes = axes_for(builder, first->shape);
    *last = add_update(builder, block,
                       (Node){.span = (*last)->producer ? (*last)->producer->span : NOWHERE,
                              .base = first,
                              .axes = axes,
                              .subscripts = axes,
                              .value = expr_load(builder, *last, axes.items)});
}

void write_back_results(Plan *plan) {
    Graph *graph = plan->graph;
    Nodes all = {0};
    collect_nodes(plan->builder->arena, graph->nodes, &all);
    FOR_EACH (node, all)
        FOR_EACH (carry, (*node)->carries)
            close_chain(plan->builder, &(*node)->body, carry->current, &carry->next);
    FOR_EACH (output, graph->outputs)
        if (output->input >= 0)
            close_chain(plan->builder, &graph->nodes, graph->inputs.items[output->input].tensor, &output->tensor);
}
