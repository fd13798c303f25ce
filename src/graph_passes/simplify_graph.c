/* Removes what only differentiation needed, indices of extent 1, repeated definitions and unused nodes.
 *   before: a[i] = stop_gradient(x[i]) + 1;  b[j] = x[j] + 1;  c[i] = exp(a[i]);  y[i] = a[i] * b[i]
 *   after:  a[i] = x[i] + 1;  y[i] = a[i] * a[i] */
#include "graph_passes/passes.h"

#include "graph_passes/edit.h"
#include "graph_passes/prune.h"
#include "ir/index.h"
#include "ir/loop.h"

typedef struct Definition {
    const Node *node;
    const Nodes *block;
    struct Definition *next;
} Definition;

typedef struct {
    Builder *builder;
    Map names;       /* From a repeated tensor to the first tensor with the same definition. */
    Map standard;    /* From an extent to its standard variables, one for each position among a node's indices. */
    Map patterns;    /* From a value's pattern to the first Definition that has it. */
    Map definitions; /* From a value, written in standard variables, to its Definitions. */
} Simplifier;

static const Expr *without_detach(Builder *builder, const Expr *x, void *data) {
    (void)builder, (void)data;
    return x->op == OP_DETACH ? x->operands.items[0] : x;
}

static void drop_unit_indices(Builder *builder, Node *node) {
    int count = node->axes.count + node->reduced.count;
    for (int n = 0; n < count; n++) {
        const Expr *index = n < node->axes.count ? node->axes.items[n] : node->reduced.items[n - node->axes.count];
        if (!expr_is(index->extent, 1))
            continue;
        LOCAL_MAP(zero, builder->arena);
        map_put(&zero, index, index_constant(builder, 0));
        node_replace(builder, node, &zero);
    }
    Exprs longer = {0};
    FOR_EACH (index, node->reduced)
        if (!expr_is((*index)->extent, 1))
            PUSH(builder->arena, &longer, *index);
    node->reduced = longer;
}

static void simplify_node(Builder *builder, Node *node) {
    if (node->kind != NODE_DEFINE && node->kind != NODE_UPDATE)
        return;
    if (node->value->has_detach)
        node->value = expr_rewrite(builder, node->value, without_detach, NULL);
    drop_unit_indices(builder, node);
    if (node->kind == NODE_UPDATE)
        return;
    Exprs reduced = node->reduced;
    FOR_EACH (index, reduced)
        if ((*index)->extent->max <= 0) {
            DType dtype = node->value->dtype;
            node->value = expr_identity(builder, node->reducer, dtype);
            node->reduced = (Exprs){0};
        }
    if (!node->reduced.count)
        node->reducer = OP_NONE;
}

static const Expr *standard_variable(Simplifier *simplifier, const Expr *extent, int position) {
    Exprs *variables = map_get(&simplifier->standard, extent);
    if (!variables)
        map_put(&simplifier->standard, extent, variables = NEW(simplifier->builder->arena, Exprs));
    while (variables->count <= position)
        PUSH(simplifier->builder->arena, variables, index_variable(simplifier->builder, "i", extent));
    return variables->items[position];
}

static bool same_extents(Exprs a, Exprs b) {
    for (int n = 0; n < a.count && a.count == b.count; n++)
        if (a.items[n]->extent != b.items[n]->extent)
            return false;
    return a.count == b.count;
}

/* Returns an earlier node of this block that defines the same tensor, or else remembers this one. */
static const Node *find_equal(Simplifier *simplifier, const Node *node, const Nodes *block) {
    Arena *arena = simplifier->definitions.arena;
    Exprs indices = exprs_join(arena, node->axes, node->reduced), standard = exprs_copy(arena, indices);
    for (int n = 0; n < indices.count; n++)
        standard.items[n] = standard_variable(simplifier, indices.items[n]->extent, n);
    const Expr *key = expr_substitute(simplifier->builder, node->value, indices, standard.items);
    Definition *first = map_get(&simplifier->definitions, key);
    for (const Definition *known = first; known; known = known->next)
        if (known->block == block && known->node->reducer == node->reducer &&
            same_extents(known->node->axes, node->axes) && same_extents(known->node->reduced, node->reduced))
            return known->node;
    map_put(&simplifier->definitions, key, arena_copy(arena, &(Definition){node, block, first}, sizeof(Definition)));
    return NULL;
}

/* As find_equal, but most definitions have a pattern of their own, and are never rewritten in standard variables. */
static const Node *find_twin(Simplifier *simplifier, const Node *node, const Nodes *block) {
    const void *key = hash_key((uint64_t)node->value->pattern << 1);
    Definition *first = map_get(&simplifier->patterns, key);
    if (!first) {
        first = arena_copy(simplifier->patterns.arena, &(Definition){node, block, NULL}, sizeof *first);
        map_put(&simplifier->patterns, key, first);
        return NULL;
    }
    if (first->node)
        find_equal(simplifier, first->node, first->block);
    first->node = NULL;
    return find_equal(simplifier, node, block);
}

/* A tensor in `overwritten` is not merged with an equal one, since the write would then need a copy. */
static void simplify_block(Simplifier *simplifier, Nodes *block, const Map *overwritten) {
    Builder *builder = simplifier->builder;
    FOR_EACH (item, *block) {
        Node *node = *item;
        if (node->kind == NODE_LOOP) {
            loop_assume_taken(builder, node);
            simplify_block(simplifier, &node->body, overwritten);
        }
        rename_operands(builder, node, &simplifier->names);
        simplify_node(builder, node);
        if (node->kind != NODE_DEFINE || is_fill(node) || map_get(overwritten, node->result))
            continue;
        const Node *twin = find_twin(simplifier, node, block);
        if (twin)
            map_put(&simplifier->names, node->result, twin->result);
    }
}

void simplify_graph(Plan *plan) {
    Graph *graph = plan->graph;
    LOCAL_ARENA(arena, plan->builder->arena);
    Map overwritten = {.arena = arena};
    Nodes all = {0};
    collect_nodes(arena, graph->nodes, &all);
    FOR_EACH (node, all) {
        if ((*node)->base)
            map_add(&overwritten, (*node)->base);
        FOR_EACH (carry, (*node)->carries)
            map_add(&overwritten, carry->initial);
    }

    Simplifier simplifier = {plan->builder, {.arena = arena}, {.arena = arena}, {.arena = arena}, {.arena = arena}};
    simplify_block(&simplifier, &graph->nodes, &overwritten);
    FOR_EACH (output, graph->outputs) {
        Tensor *twin = map_get(&simplifier.names, output->tensor);
        output->tensor = twin ? twin : output->tensor;
    }
    prune_graph(graph);
}
