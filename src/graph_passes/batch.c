#include "graph_passes/batch.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rename.h"
#include "ir/rewrite.h"

#include <math.h>

/* A user may have written the loop to save memory, so the size of a stack is limited. The most generous of three limits
 * applies. The factors suit a recurrent layer, whose gates are four times as wide as its state, and may be far wider
 * than its input. */
enum {
    /* A stack's row may be this many times the largest row that the loop already reads or writes. */
    ANY_SIZE_FACTOR = 4,
    MODERATE_FACTOR = 64, /* That factor for a stack of at most MODERATE_STACK elements. */
    MODERATE_STACK = 1 << 26,
    SMALL_STACK = 1 << 20, /* A stack of this many elements is always allowed. */
};

typedef struct {
    double streamed; /* Elements that one iteration reaches through its counter. */
    int direction;   /* The number of subscripts that rise with the counter, minus the number that fall. */
} Traffic;

static void count_access(Traffic *traffic, const Expr *counter, Exprs subscripts, Exprs shape) {
    FOR_EACH (subscript, subscripts) {
        if (!expr_uses(*subscript, counter))
            continue;
        int64_t coefficient = index_coefficient(*subscript, counter);
        traffic->direction += (coefficient > 0) - (coefficient < 0);
        traffic->streamed = fmax(traffic->streamed, typical_volume(shape) / fmax(typical_value(counter->extent), 1));
    }
}

static void count_traffic(Arena *arena, Nodes nodes, const Expr *counter, Traffic *traffic) {
    FOR_EACH (node, nodes) {
        Exprs loads = {0};
        node_collect_loads(arena, *node, &loads);
        FOR_EACH (load, loads)
            count_access(traffic, counter, (*load)->operands, (*load)->tensor->shape);
        if ((*node)->base)
            count_access(traffic, counter, (*node)->subscripts, (*node)->base->shape);
        count_traffic(arena, (*node)->body, counter, traffic);
    }
}

bool batch_start(Batch *batch, Builder *builder, Node *loop) {
    const Expr *counter = loop->counter;
    if (!is_fixed_extent(counter->extent) || loop->proceeds || loop_is_branch(loop))
        return false;
    Traffic traffic = {0};
    count_traffic(builder->arena, loop->body, counter, &traffic);
    *batch = (Batch){
        .builder = builder, .loop = loop, .rows = loop_trip_bound(builder, loop), .stacks = {.arena = builder->arena}};
    batch->row = traffic.direction < 0 ? loop_mirror(builder, counter) : counter;
    double moderate = fmin(MODERATE_FACTOR * traffic.streamed, MODERATE_STACK / fmax(typical_value(batch->rows), 1));
    double small = SMALL_STACK / fmax((double)batch->rows->max, 1);
    batch->budget = fmax(ANY_SIZE_FACTOR * traffic.streamed, fmax(moderate, small));
    return true;
}

static const Expr *read_row(Builder *builder, const Expr *x, void *data) {
    const Batch *batch = data;
    Tensor *stack = x->op == OP_LOAD ? map_get(&batch->stacks, x->tensor) : NULL;
    return stack ? expr_load(builder, stack, exprs_prepend(builder->arena, batch->row, x->operands).items) : x;
}

void batch_read_rows(const Batch *batch, Node *node) {
    Builder *builder = batch->builder;
    Map replacements = {.arena = builder->arena};
    Exprs loads = {0};
    node_collect_loads(builder->arena, node, &loads);
    FOR_EACH (load, loads)
        if (map_get(&batch->stacks, (*load)->tensor))
            map_put(&replacements, *load, expr_rewrite(builder, *load, read_row, (void *)batch));
    if (replacements.count)
        node_replace(builder, node, &replacements);
}

Node *batch_spread(const Batch *batch, const Node *node, const Expr **index) {
    Builder *builder = batch->builder;
    const Expr *counter = batch->loop->counter;
    Node reading = *node;
    batch_read_rows(batch, &reading);
    *index = index_variable(builder, counter->name, batch->rows);
    Renaming renaming = renaming_new(builder);
    /* If `row` is the counter's mirror, T - 1 - t, the same formula turns a row back into the counter. */
    map_put(&renaming.variables, counter, expr_substitute_one(builder, batch->row, counter, *index));
    return clone_node(&renaming, &reading);
}

void batch_define(Batch *batch, Nodes *nodes, const Node *define) {
    Builder *builder = batch->builder;
    const Expr *index;
    const Node *spread = batch_spread(batch, define, &index);
    map_put(&batch->stacks, define->result,
            add_reduction(builder, nodes, define->span, define->result->name,
                          exprs_prepend(builder->arena, index, spread->axes), spread->reducer, spread->reduced,
                          spread->value));
}
