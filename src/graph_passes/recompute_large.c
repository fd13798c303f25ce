/* Lets the backward phase compute a tensor again instead of saving it, where it is far larger than what it is made
 * from and the reductions behind it are short. Attention's scores are such a tensor: computed in the phase that reads
 * them, they can stay inside a kernel.
 *   before: forward:  s[t, u] = sum(q[t, d] * k[u, d]);  backward:  g[u, d] = sum(s[t, u] * dy[t, d])
 *   after:  forward:  the same;  backward:  r[t, u] = sum(q[t, d] * k[u, d]);  g[u, d] = sum(r[t, u] * dy[t, d]) */
#include "graph_passes/passes.h"

#include "cost/cycles.h"
#include "graph_passes/edit.h"
#include "ir/rename.h"

#include <math.h>

enum {
    LEAST_SAVING = 2, /* The tensor's size, over that of what is kept in its place. */
    DEEPEST_REDUCTION = 128,
    LONGEST_CHAIN = 8,
    /* A tensor this large, as the logits of a large vocabulary are, is worth any reduction if it saves this much. */
    VAST_ELEMENTS = 1 << 24,
    VAST_SAVING = 8,
    LARGE_OPERAND = 1 << 14,
};

typedef struct {
    Arena *arena;
    const Map *avoided;
    const Tensor *tensor; /* The one in question. */
    double elements;
    double kept;
    /* What is read of that, and the most that one load reads. Queries and keys may be parts of one tensor. */
    double read, largest_read;
    double deepest; /* The most terms that one of its reductions has. */
    Nodes nodes;
    Map seen;
} Chain;

static void keep(Chain *chain, const Tensor *tensor, const Node *reader) {
    Exprs loads = {0};
    node_collect_loads(chain->arena, reader, &loads);
    double elements = typical_elements(tensor), read = 0;
    FOR_EACH (load, loads) {
        double own = (*load)->tensor == tensor ? fmin(elements, typical_points((*load)->variables)) : 0;
        chain->largest_read = fmax(chain->largest_read, own);
        read += own;
    }
    chain->kept += tensor->dtype == DTYPE_BOOL ? elements / sizeof(float) : elements;
    chain->read += fmin(read, elements);
}

/* A mask or a bias that the caller gave stays in memory anyway. */
static bool is_given_table(const Chain *chain, const Tensor *tensor) {
    Exprs own = tensor->shape, whole = chain->tensor->shape;
    for (int n = 1; n <= 2; n++)
        if (own.count < n || whole.count < n || own.items[own.count - n] != whole.items[whole.count - n])
            return false;
    return !tensor->producer;
}

static bool follow(Chain *chain, const Tensor *tensor, const Node *reader) {
    Node *node = tensor->producer;
    if (!map_add(&chain->seen, tensor))
        return true;
    if (map_get(chain->avoided, tensor))
        return false;
    if (is_given_table(chain, tensor))
        return true;
    if (LEAST_SAVING * typical_elements(tensor) <= chain->elements) {
        keep(chain, tensor, reader);
        return true;
    }
    if (!node || node->kind != NODE_DEFINE || node->phase != PHASE_FORWARD ||
        chain->seen.count > (size_t)4 * LONGEST_CHAIN)
        return false;
    chain->deepest = fmax(chain->deepest, typical_points(node->reduced));
    Tensors operands = node_operands(chain->arena, node);
    FOR_EACH (operand, operands)
        if (!follow(chain, *operand, node))
            return false;
    PUSH(chain->arena, &chain->nodes, node);
    return chain->nodes.count <= LONGEST_CHAIN;
}

/* It must grow with the product of two large operands. A layer that only widens one by a small weight would be
 * stored again in the backward phase, and gain nothing. */
static bool is_worth_it(const Chain *chain) {
    if (chain->elements >= fmax(VAST_ELEMENTS, VAST_SAVING * chain->kept) &&
        chain->read - chain->largest_read >= LARGE_OPERAND)
        return true;
    return chain->deepest <= DEEPEST_REDUCTION && LEAST_SAVING * chain->kept <= chain->elements &&
           chain->largest_read < 0.9 * chain->read;
}

/* A sum may round differently the second time, so nothing that is tested for equality is recomputed. Nor is anything
 * that stays anyway, or that a write changes in between. */
static Map find_avoided(const Graph *graph) {
    Arena *arena = graph->builder->arena;
    Map avoided = {.arena = arena};
    Nodes all = {0};
    collect_nodes(arena, graph->nodes, &all);
    FOR_EACH (output, graph->outputs)
        map_add(&avoided, output->tensor);
    FOR_EACH (node, all) {
        if ((*node)->base)
            map_add(&avoided, (*node)->base);
        FOR_EACH (carry, (*node)->carries)
            map_add(&avoided, carry->initial);
        Exprs parts = (*node)->value ? expr_parts(arena, (*node)->value) : (Exprs){0}, loads = {0};
        FOR_EACH (part, parts)
            if (((*part)->op == OP_EQUAL || (*part)->op == OP_NOT_EQUAL) &&
                dtype_is_float((*part)->operands.items[0]->dtype) && !expr_is_constant((*part)->operands.items[1]))
                expr_collect_loads(arena, *part, &loads);
        FOR_EACH (load, loads)
            map_add(&avoided, (*load)->tensor);
    }
    return avoided;
}

typedef struct {
    const Plan *plan;
    Map avoided;
    Tensors worthy; /* One of each shape that is worth computing again. */
} Recomputer;

static bool has_worthy_shape(const Recomputer *recomputer, const Tensor *tensor) {
    FOR_EACH (other, recomputer->worthy)
        if (exprs_equal((*other)->shape, tensor->shape))
            return true;
    return false;
}

/* A mask of dropout is made from next to nothing. Saved beside scores that are not, it would be the largest tensor. */
static Nodes nodes_to_repeat(const Recomputer *recomputer, const Tensor *tensor, const Node *reader) {
    Arena *arena = recomputer->plan->builder->arena;
    Chain chain = {arena, &recomputer->avoided, tensor, typical_elements(tensor), .seen.arena = arena};
    bool is_beside = tensor->dtype == DTYPE_BOOL && has_worthy_shape(recomputer, tensor);
    bool is_large = typical_bytes(tensor) > (double)recomputer->plan->target->memories.items[1].bytes / 2;
    if (!(is_large || is_beside) || !follow(&chain, tensor, reader))
        return (Nodes){0};
    return is_worth_it(&chain) || (is_beside && chain.deepest <= 1) ? chain.nodes : (Nodes){0};
}

static Tensors backward_operands(Arena *arena, const Node *node) {
    return node->phase == PHASE_BACKWARD ? node_operands(arena, node) : (Tensors){0};
}

void recompute_large(Plan *plan) {
    Arena *arena = plan->builder->arena;
    Recomputer recomputer = {plan, .avoided = find_avoided(plan->graph)};
    FOR_EACH (reader, plan->graph->nodes) {
        Tensors operands = backward_operands(arena, *reader);
        FOR_EACH (operand, operands)
            if (!has_worthy_shape(&recomputer, *operand) && nodes_to_repeat(&recomputer, *operand, *reader).count)
                PUSH(arena, &recomputer.worthy, *operand);
    }
    Renaming renaming = renaming_new(plan->builder);
    Nodes nodes = {0};
    FOR_EACH (reader, plan->graph->nodes) {
        Tensors operands = recomputer.worthy.count ? backward_operands(arena, *reader) : (Tensors){0};
        FOR_EACH (operand, operands) {
            Nodes repeated = nodes_to_repeat(&recomputer, *operand, *reader);
            FOR_EACH (node, repeated)
                if (!map_get(&renaming.tensors, (*node)->result)) {
                    PUSH(arena, &nodes, clone_node(&renaming, *node));
                    nodes.items[nodes.count - 1]->phase = PHASE_BACKWARD;
                }
        }
        if (operands.count)
            rename_operands(plan->builder, *reader, &renaming.tensors);
        PUSH(arena, &nodes, *reader);
    }
    plan->graph->nodes = nodes;
}
