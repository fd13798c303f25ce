#include "graph_passes/crop_definitions.h"

#include "graph_passes/edit.h"
#include "graph_passes/prune.h"
#include "ir/index.h"
#include "ir/product.h"
#include "ir/rename.h"

typedef struct {
    Nodes readers;
    bool pinned; /* An output, a write or a carry needs the whole tensor. */
} Uses;

typedef struct {
    const Tensor *whole;
    Tensor *part;
    const Expr *starts[MAX_RANK];
} Crop;

static Uses *uses_of(Map *uses, const Tensor *tensor) {
    if (!map_get(uses, tensor))
        map_put(uses, tensor, NEW(uses->arena, Uses));
    return map_get(uses, tensor);
}

static Map find_uses(const Graph *graph, Nodes all) {
    Arena *arena = graph->builder->arena;
    Map uses = {.arena = arena};
    FOR_EACH (output, graph->outputs)
        uses_of(&uses, output->tensor)->pinned = true;
    FOR_EACH (node, all) {
        Tensors operands = (*node)->result ? node_operands(arena, *node) : (Tensors){0};
        FOR_EACH (operand, operands)
            PUSH(arena, &uses_of(&uses, *operand)->readers, *node);
        if ((*node)->base)
            uses_of(&uses, (*node)->base)->pinned = true;
        FOR_EACH (carry, (*node)->carries)
            uses_of(&uses, carry->initial)->pinned = uses_of(&uses, carry->next)->pinned = true;
    }
    return uses;
}

/* Rounds `start` down to a multiple of each constant that the axis is divided by. Cropping t[p] = x[p % 2] at 3 would
 * turn p % 2 into (p + 1) % 2, so it starts at 2. */
static int64_t aligned_start(Arena *arena, const Node *define, const Expr *axis, int64_t start) {
    Exprs parts = start ? expr_parts(arena, define->value) : (Exprs){0};
    FOR_EACH (part, parts) {
        const Expr *x = *part;
        if ((x->op == OP_FLOOR_DIVIDE || x->op == OP_MODULO) && x->dtype == DTYPE_INDEX && expr_uses(x, axis) &&
            expr_is_constant(x->operands.items[1]))
            start -= start % x->operands.items[1]->value.integer;
    }
    return start;
}

static const Expr *bound_of(Builder *builder, const Expr *subscript, bool upper) {
    Exprs moving = {0};
    FOR_EACH (variable, subscript->variables)
        if (!index_is_size(*variable))
            PUSH(builder->arena, &moving, *variable);
    const Expr *bound = subscript->has_load ? NULL : index_bound(builder, subscript, moving, upper);
    return bound && index_is_size(bound) ? bound : NULL;
}

/* A run-time length is cropped only to a constant, as for the last token, since a new size would agree with no other.
 */
static const Expr *needed_of_size(Builder *builder, const Node *define, Exprs loads, int axis, const Expr **start) {
    const Expr *extent = define->axes.items[axis]->extent, *first = NULL, *last = NULL;
    FOR_EACH (load, loads) {
        if ((*load)->tensor != define->result)
            continue;
        const Expr *low = bound_of(builder, (*load)->operands.items[axis], false);
        const Expr *high = bound_of(builder, (*load)->operands.items[axis], true);
        if (!low || !high)
            return extent;
        first = first ? index_min(builder, first, low) : low;
        last = last ? index_max(builder, last, high) : high;
    }
    if (!first || !index_is_nonnegative(builder, first) || !expr_is(index_less(builder, last, extent), true))
        return extent;
    const Expr *length = index_offset(builder, index_subtract(builder, last, first), 1);
    if (!expr_is_constant(length) || length->min < 1)
        return extent;
    *start = first;
    return length;
}

/* The extent that the loads need along one axis, from `*start` on. */
static const Expr *needed_extent(Builder *builder, const Node *define, Exprs loads, int axis, const Expr **start) {
    const Expr *variable = define->axes.items[axis];
    *start = index_constant(builder, 0);
    if (!expr_is_constant(variable->extent))
        return needed_of_size(builder, define, loads, axis, start);
    int64_t first = INDEX_UNBOUNDED, last = -INDEX_UNBOUNDED;
    FOR_EACH (load, loads) {
        const Expr *subscript = (*load)->operands.items[axis];
        first = subscript->min < first ? subscript->min : first;
        last = subscript->max > last ? subscript->max : last;
    }
    first = first < 0 ? 0 : first;
    last = last > variable->max ? variable->max : last;
    if (first > last)
        return variable->extent;
    first = aligned_start(builder->arena, define, variable, first);
    *start = index_constant(builder, first);
    return index_constant(builder, last + 1 - first);
}

static const Expr *read_part(Builder *builder, const Expr *load, void *data) {
    const Crop *crop = data;
    if (load->tensor != crop->whole)
        return load;
    Exprs subscripts = exprs_copy(builder->arena, load->operands);
    for (int axis = 0; axis < subscripts.count; axis++)
        subscripts.items[axis] = index_subtract(builder, subscripts.items[axis], crop->starts[axis]);
    return expr_load(builder, crop->part, subscripts.items);
}

static void crop_definition(Builder *builder, Node *define, Nodes readers) {
    Crop crop = {.whole = define->result};
    LOCAL_ARENA(scratch, builder->arena);
    Exprs loads = {0}, shape = {0}, axes = {0};
    FOR_EACH (reader, readers) {
        Exprs own = {0};
        node_collect_loads(scratch, *reader, &own);
        FOR_EACH (load, own)
            if ((*load)->tensor == define->result)
                PUSH(scratch, &loads, *load);
    }
    for (int axis = 0; axis < define->axes.count; axis++)
        PUSH(scratch, &shape, needed_extent(builder, define, loads, axis, &crop.starts[axis]));
    if (exprs_equal(shape, crop.whole->shape))
        return;

    Renaming renaming = renaming_new(builder);
    for (int axis = 0; axis < shape.count; axis++) {
        const Expr *old = define->axes.items[axis], *extent = shape.items[axis];
        PUSH(builder->arena, &axes, index_variable(builder, old->name, extent));
        map_put(&renaming.variables, old, index_add(builder, axes.items[axis], crop.starts[axis]));
    }
    define->axes = (Exprs){0};
    rename_node(&renaming, define);
    define->axes = axes;
    define->result = crop.part = tensor_new(builder, crop.whole->name, crop.whole->dtype, shape);
    crop.part->producer = define;
    FOR_EACH (reader, readers)
        rewrite_loads(builder, *reader, read_part, &crop);
}

void crop_definitions(Graph *graph) {
    Nodes all = {0};
    collect_nodes(graph->builder->arena, graph->nodes, &all);
    Map uses = find_uses(graph, all);
    /* Last first, since a cropped node reads less in turn. */
    for (int n = all.count - 1; n >= 0; n--) {
        Node *node = all.items[n];
        if (node->kind == NODE_DEFINE && !uses_of(&uses, node->result)->pinned)
            crop_definition(graph->builder, node, uses_of(&uses, node->result)->readers);
    }
    prune_graph(graph);
}
