/* Writes out a reduction of a few terms, if its result is far larger than its operands. It is then elementwise work,
 * which can be computed where it is read.
 *   before: d[i, j] = sum((x[i, k] - y[j, k]) ** 2 for k < 2)
 *   after:  d[i, j] = (x[i, 0] - y[j, 0]) ** 2 + (x[i, 1] - y[j, 1]) ** 2 */
#include "graph_passes/passes.h"

#include "graph_passes/edit.h"
#include "ir/index.h"
#include "program/stage.h"

enum { SMALLEST_RESULT = 1 << 16 }; /* A smaller one stays in the cache when it is stored. */

static void unroll(Builder *builder, Node *node) {
    const Expr *index = node->reduced.items[0], *total = NULL;
    for (int64_t n = 0; n < index->extent->max; n++) {
        const Expr *term = expr_substitute_one(builder, node->value, index, index_constant(builder, n));
        total = total ? expr_binary(builder, node->reducer, total, term) : term;
    }
    node->value = total;
    node->reduced = (Exprs){0};
    node->reducer = OP_NONE;
}

void unroll_short_reductions(Plan *plan) {
    Arena *arena = plan->builder->arena;
    Nodes all = {0};
    collect_nodes(arena, plan->graph->nodes, &all);
    FOR_EACH (item, all) {
        Node *node = *item;
        const Expr *terms = node->reduced.count == 1 ? node->reduced.items[0]->extent : NULL;
        if (terms && expr_is_constant(terms) && terms->max >= 1 && terms->max <= UNROLLED_EXTENT &&
            is_expansion(arena, node, SMALLEST_RESULT) &&
            terms->max * expr_parts(arena, node->value).count <= LARGEST_BODY)
            unroll(plan->builder, node);
    }
}
