/* Moves a write of a whole argument down to the first node that needs it, if a later such write reads it. An optimiser
 * that updates all the momenta and then all the weights thus finishes one weight at a time, and its stages can fuse.
 *   before: m1 += g1;  m2 += g2;  w1 -= m1;  w2 -= m2
 *   after:  m1 += g1;  w1 -= m1;  m2 += g2;  w2 -= m2
 * Only a write that reads nothing but arguments and scalars moves, so no intermediate lives longer. */
#include "graph_passes/passes.h"

#include "cost/cycles.h"
#include "graph_passes/edit.h"

enum { LONGEST_CHAIN = 32 }; /* Of delayed writes that wait for one another. It bounds the recursion. */

typedef struct Waiting Waiting;
typedef LIST(Waiting *) Waitings;

struct Waiting {
    Node *node;
    Waitings earlier; /* The delayed writes that must come before it. */
    int chain;
    bool is_placed;
};

typedef struct {
    Arena *arena;
    Map arguments; /* Every version of each argument. */
    Map continued; /* The tensors that a whole write of their own size reads. */
    Map writer;    /* From a tensor to the delayed write that makes it. */
    Map readers;   /* From a tensor to the delayed writes that read it. */
    Nodes placed;
} Delayer;

static bool writes_whole_argument(const Delayer *delayer, const Node *node) {
    return node->kind == NODE_UPDATE && node->axes.count && map_get(&delayer->arguments, node->base) &&
           covers_base(node);
}

static void survey(Delayer *delayer, const Graph *graph) {
    FOR_EACH (input, graph->inputs)
        map_add(&delayer->arguments, input->tensor);
    FOR_EACH (item, graph->nodes) {
        const Node *node = *item;
        if (node->base && map_get(&delayer->arguments, node->base))
            map_add(&delayer->arguments, node->result);
        if (!writes_whole_argument(delayer, node))
            continue;
        Tensors operands = node_operands(delayer->arena, node);
        FOR_EACH (operand, operands)
            if (typical_elements(*operand) == typical_elements(node->result))
                map_add(&delayer->continued, *operand);
    }
}

static void place(Delayer *delayer, Waiting *waiting) {
    if (waiting->is_placed)
        return;
    waiting->is_placed = true;
    FOR_EACH (earlier, waiting->earlier)
        place(delayer, *earlier);
    PUSH(delayer->arena, &delayer->placed, waiting->node);
}

static void wait_for(Delayer *delayer, Waiting *waiting, Waiting *earlier) {
    if (!earlier || earlier->is_placed)
        return;
    PUSH(delayer->arena, &waiting->earlier, earlier);
    if (waiting->chain <= earlier->chain)
        waiting->chain = earlier->chain + 1;
}

/* A node waits for the writes that it reads, and for those that read what it overwrites. */
static Waiting *waiting_of(Delayer *delayer, Node *node, Tensors operands) {
    Waiting *waiting = NEW(delayer->arena, Waiting);
    waiting->node = node;
    FOR_EACH (operand, operands) {
        wait_for(delayer, waiting, map_get(&delayer->writer, *operand));
        const Waitings *readers = map_get(&delayer->readers, *operand);
        if (readers && (*operand == node->base || node->kind == NODE_LOOP))
            FOR_EACH (reader, *readers)
                wait_for(delayer, waiting, *reader);
    }
    return waiting;
}

static bool should_delay(const Delayer *delayer, const Waiting *waiting, Tensors operands) {
    FOR_EACH (operand, operands)
        if ((*operand)->shape.count && !map_get(&delayer->arguments, *operand))
            return false;
    return waiting->chain < LONGEST_CHAIN && writes_whole_argument(delayer, waiting->node) &&
           map_get(&delayer->continued, waiting->node->result);
}

static void delay(Delayer *delayer, Waiting *waiting, Tensors operands) {
    map_put(&delayer->writer, waiting->node->result, waiting);
    FOR_EACH (operand, operands) {
        Waitings *readers = map_get(&delayer->readers, *operand);
        if (!readers)
            map_put(&delayer->readers, *operand, readers = NEW(delayer->arena, Waitings));
        PUSH(delayer->arena, readers, waiting);
    }
}

/* Each delayed write has a later reader, so the last node leaves none waiting. */
void delay_writes(Plan *plan) {
    Arena *arena = plan->builder->arena;
    Map empty = {.arena = arena};
    Delayer delayer = {arena, .arguments = empty, .continued = empty, .writer = empty, .readers = empty};
    survey(&delayer, plan->graph);
    if (!delayer.continued.count)
        return;
    FOR_EACH (node, plan->graph->nodes) {
        Tensors operands = node_operands(arena, *node);
        Waiting *waiting = waiting_of(&delayer, *node, operands);
        if (should_delay(&delayer, waiting, operands))
            delay(&delayer, waiting, operands);
        else
            place(&delayer, waiting);
    }
    plan->graph->nodes = delayer.placed;
}
