#include "graph_passes/batch_after_loop.h"

#include "graph_passes/batch.h"
#include "graph_passes/prune.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/prove.h"
#include "ir/rename.h"
#include "ir/rewrite.h"

#include <math.h>

/* A sum over this few iterations is written out, so that it can be inlined like the elementwise work that it was. */
enum { FEW_ROWS = 4 };
/* A stack of more elements than the first must be used so many times over by the work that it is made for. */
enum { CACHED_STACK = 1 << 17, LEAST_REUSE = 4 };

/* One term that the body adds to a carry, or one write to it, seen as an update. Its base is the version before. */
typedef struct {
    Node *link; /* The node that makes the write, or that has the term. */
    Node update;
    const Expr *remainder; /* For a definition: its value without the term. */
} Write;

typedef LIST(Write) Writes;

typedef struct {
    Batch batch;
    Nodes *nodes; /* The list that holds the loop. */
    Map readers;
} Sinking;

/* Finding writes. */

static void collect_terms(Builder *builder, const Expr *x, bool negative, Exprs *terms) {
    if (x->op == OP_ADD || x->op == OP_SUBTRACT) {
        collect_terms(builder, x->operands.items[0], negative, terms);
        collect_terms(builder, x->operands.items[1], negative != (x->op == OP_SUBTRACT), terms);
    } else {
        PUSH(builder->arena, terms, negative ? expr_unary(builder, OP_NEGATE, x) : x);
    }
}

static bool is_version_of(const Sinking *sinking, Carry carry, Tensor *tensor, Writes *writes);

static bool loads_tensor(Arena *arena, const Node *node, const Tensor *tensor) {
    Node reading = *node;
    reading.base = NULL;
    return tensors_find(node_operands(arena, &reading), tensor) >= 0;
}

static bool adds_terms(const Sinking *sinking, Carry carry, Node *define, Writes *writes) {
    Builder *builder = sinking->batch.builder;
    Exprs terms = {0};
    collect_terms(builder, define->value, false, &terms);
    for (int held = 0; held < terms.count; held++) {
        Tensor *base = copied_tensor(define->axes, terms.items[held]);
        int earlier = writes->count;
        bool adds = base && is_version_of(sinking, carry, base, writes);
        for (int n = 0; adds && n < terms.count; n++) {
            Write write = {define, *define, expr_integer(builder, base->dtype, 0)};
            for (int other = 0; other < terms.count; other++)
                if (other != n)
                    write.remainder = expr_binary(builder, OP_ADD, write.remainder, terms.items[other]);
            write.update = (Node){.kind = NODE_UPDATE,
                                  .span = define->span,
                                  .base = base,
                                  .axes = define->axes,
                                  .subscripts = define->axes,
                                  .guard = expr_bool(builder, true),
                                  .reducer = OP_ADD,
                                  .value = terms.items[n]};
            if (n != held) {
                PUSH(builder->arena, writes, write);
                adds = !loads_tensor(builder->arena, &write.update, base);
            }
        }
        if (adds)
            return true;
        writes->count = earlier;
    }
    return false;
}

/* Whether `tensor` is the carry plus some terms, and nothing else reads the partial sums on the way. Appends those
 * terms. */
static bool is_version_of(const Sinking *sinking, Carry carry, Tensor *tensor, Writes *writes) {
    Node *node = tensor->producer;
    Arena *arena = sinking->batch.builder->arena;
    if (!loop_defines(sinking->batch.loop, tensor) || map_tally(&sinking->readers, tensor) != 1)
        return false;
    if (node->kind == NODE_LOOP)
        return tensor == carry.current;
    if (node->kind == NODE_DEFINE)
        return !node->reduced.count && adds_terms(sinking, carry, node, writes);
    PUSH(arena, writes, (Write){node, *node, NULL});
    return node->reducer == OP_ADD && !loads_tensor(arena, node, node->base) &&
           is_version_of(sinking, carry, node->base, writes);
}

static Writes find_writes(const Sinking *sinking, Carry carry) {
    Builder *builder = sinking->batch.builder;
    Writes writes = {0};
    if (is_version_of(sinking, carry, carry.next, &writes))
        return writes;
    writes.count = 0;
    Node *update = loop_collecting_write(builder, sinking->batch.loop, &sinking->readers, carry);
    if (update)
        PUSH(builder->arena, &writes, (Write){update, *update, NULL});
    return writes;
}

/* Deciding. */

typedef struct {
    bool summed;     /* Every iteration adds to the same elements, so they can be summed first. */
    Nodes followers; /* Reductions that only this write reads. They leave the loop with it. */
    Tensors stacked; /* The locals that the write and its followers read, each of which needs a stack. */
    double work;     /* The points of those reductions. */
} Move;

static bool stays_in_place(const Sinking *sinking, const Node *update) {
    Exprs place = exprs_prepend(sinking->batch.builder->arena, update->guard, update->subscripts);
    FOR_EACH (x, place)
        if ((*x)->has_load || expr_uses(*x, sinking->batch.loop->counter))
            return false;
    return update->reducer == OP_ADD && have_fixed_extents(update->axes);
}

/* If the term is a load, perhaps negated, that reads a whole sum in order: that load. */
static const Expr *whole_sum(const Node *update) {
    const Expr *term = update->value->op == OP_NEGATE ? update->value->operands.items[0] : update->value;
    const Tensor *tensor = copied_tensor(update->axes, term);
    return tensor && tensor->producer && tensor->producer->reduced.count && tensor->producer->reducer == OP_ADD ? term
                                                                                                                : NULL;
}

static bool may_follow(const Sinking *sinking, Write write, Move move, Tensor *tensor) {
    Arena *arena = sinking->batch.builder->arena;
    Node others = {.value = write.remainder};
    return tensor->producer->reduced.count && (!move.summed || whole_sum(&write.update)) &&
           map_tally(&sinking->readers, tensor) == 1 && !loads_tensor(arena, &others, tensor);
}

static Tensors local_operands(const Sinking *sinking, const Node *node) {
    Arena *arena = sinking->batch.builder->arena;
    Tensors operands = node_operands(arena, node), locals = {0};
    FOR_EACH (operand, operands)
        if (*operand != node->base && loop_defines(sinking->batch.loop, *operand))
            PUSH(arena, &locals, *operand);
    return locals;
}

static Move plan_move(const Sinking *sinking, Write write) {
    Arena *arena = sinking->batch.builder->arena;
    Move move = {.summed = stays_in_place(sinking, &write.update)};
    Tensors pending = local_operands(sinking, &write.update);
    for (int n = 0, direct = pending.count; n < pending.count; n++) {
        Tensor *tensor = pending.items[n];
        if (n < direct && may_follow(sinking, write, move, tensor)) {
            PUSH(arena, &move.followers, tensor->producer);
            move.work += typical_points(tensor->producer->axes) * typical_points(tensor->producer->reduced);
            Tensors operands = local_operands(sinking, tensor->producer);
            FOR_EACH (operand, operands)
                PUSH(arena, &pending, *operand);
        } else if (tensors_find(move.stacked, tensor) < 0) {
            PUSH(arena, &move.stacked, tensor);
        }
    }
    return move;
}

/* Moving work out pays only if the new stacks are smaller than what the loop is spared: the points of the moved
 * reductions, or the traffic to a running sum. */
static bool is_worthwhile(const Sinking *sinking, Carry carry, Write write, Move move) {
    const Batch *batch = &sinking->batch;
    double added = 0, largest = 0;
    FOR_EACH (local, move.stacked) {
        const Tensor *stack = loop_find_stack(batch->builder, batch->loop, *local, batch->row);
        if (stack == carry.result || (*local)->shape.count == MAX_RANK)
            return false;
        double size = stack ? 0 : fmax(typical_volume((*local)->shape), 1);
        added += size;
        largest = fmax(largest, size);
    }
    for (int n = 0; !move.summed && n < move.followers.count; n++)
        largest = fmax(largest, typical_points(move.followers.items[n]->axes));
    /* A product that reads each element of a stack only once is no quicker for being batched. */
    double reuse = added * typical_value(batch->rows) > CACHED_STACK ? LEAST_REUSE : 1;
    return largest <= batch->budget &&
           added <= fmax(move.work / reuse, move.summed ? typical_points(write.update.axes) / 2 : 0);
}

/* Moving. */

static void remove_node(Nodes *nodes, const Node *node) {
    for (int n = nodes_position(*nodes, node) + 1; n < nodes->count; n++)
        nodes->items[n - 1] = nodes->items[n];
    nodes->count--;
}

static void remove_write(Builder *builder, Node *loop, Write write) {
    if (write.remainder && !copied_tensor(write.link->axes, write.remainder)) {
        write.link->value = write.remainder;
        return;
    }
    remove_node(&loop->body, write.link);
    Renaming renaming = renaming_new(builder);
    map_put(&renaming.tensors, write.link->result, write.update.base);
    rename_node(&renaming, loop);
}

static const Expr *written_out(Builder *builder, const Expr *term, const Expr *index) {
    const Expr *sum = expr_integer(builder, term->dtype, 0);
    for (int64_t row = 0; row < index->extent->max; row++)
        sum =
            expr_binary(builder, OP_ADD, sum, expr_substitute_one(builder, term, index, index_constant(builder, row)));
    return sum;
}

/* The update that adds the sum of every iteration's term. */
static Node sum_over_rows(const Batch *batch, Nodes *after, Node update, Move move) {
    Builder *builder = batch->builder;
    const Node *term = move.followers.count ? move.followers.items[0] : &update;
    const Expr *index;
    const Node *spread = batch_spread(batch, term, &index);
    Exprs reduced = exprs_prepend(builder->arena, index, spread->reduced);
    const Expr *value = spread->value;
    if (reduced.count == 1 && expr_is_constant(batch->rows) && batch->rows->max <= FEW_ROWS) {
        value = written_out(builder, value, index);
        reduced.count = 0;
    }
    Tensor *sum = add_reduction(builder, after, term->span, update.base->name, spread->axes, OP_ADD, reduced, value);
    bool negative = move.followers.count && update.value->op == OP_NEGATE;
    update.value = expr_load(builder, sum, update.axes.items);
    update.value = negative ? expr_unary(builder, OP_NEGATE, update.value) : update.value;
    renew_indices(builder, &update);
    return update;
}

/* The update that makes every iteration's write. */
static Node write_all_rows(Batch *batch, Nodes *after, Node update, Move move) {
    FOR_EACH (follower, move.followers)
        batch_define(batch, after, *follower);
    const Expr *index;
    update = *batch_spread(batch, &update, &index);
    update.axes = exprs_prepend(batch->builder->arena, index, update.axes);
    update.may_collide = update.reducer != OP_NONE &&
                         !region_is_injective(batch->builder, (Region){update.axes, update.guard, update.subscripts});
    return update;
}

/* An update of every element, in order, becomes a definition. */
static Node *append_write(Builder *builder, Nodes *nodes, Node update) {
    const Expr *old = expr_load(builder, update.base, update.subscripts.items);
    if (!expr_is(update.guard, true) || !copied_tensor(update.axes, old))
        return add_update(builder, nodes, update)->producer;
    const Expr *value =
        update.reducer == OP_NONE ? update.value : expr_binary(builder, update.reducer, old, update.value);
    return add_define(builder, nodes, update.span, update.base->name, update.axes, value)->producer;
}

static void sink_write(Sinking *sinking, int position, Write write, Move move) {
    Batch *batch = &sinking->batch;
    Builder *builder = batch->builder;
    Node *loop = batch->loop;
    FOR_EACH (local, move.stacked)
        map_put(&batch->stacks, *local, loop_stack(builder, sinking->nodes, loop, *local, batch->row));
    Nodes after = {0};
    Node update = move.summed ? sum_over_rows(batch, &after, write.update, move)
                              : write_all_rows(batch, &after, write.update, move);
    FOR_EACH (follower, move.followers)
        remove_node(&loop->body, *follower);
    remove_write(builder, loop, write);

    Carry *carry = &loop->carries.items[position];
    Tensor *result = carry->result;
    if (carry->next == carry->current) {
        update.base = carry->initial;
        loop_remove_carry(loop, position);
    } else {
        update.base = carry->result = tensor_like(builder, result);
        carry->result->producer = loop;
    }
    result->producer = append_write(builder, &after, update);
    result->producer->result = result;
    nodes_insert(builder->arena, sinking->nodes, nodes_position(*sinking->nodes, loop) + 1, after);
}

/* Moves one write to after the loop, if any can move. Only one moves at a time, because that changes the stacks and
 * their readers. */
static bool sink_one(Sinking *sinking) {
    Builder *builder = sinking->batch.builder;
    const Node *loop = sinking->batch.loop;
    sinking->readers = loop_readers(builder->arena, loop);
    for (int n = 0; n < loop->carries.count; n++) {
        Writes writes = find_writes(sinking, loop->carries.items[n]);
        FOR_EACH (write, writes) {
            Move move = plan_move(sinking, *write);
            if (is_worthwhile(sinking, loop->carries.items[n], *write, move)) {
                sink_write(sinking, n, *write, move);
                return true;
            }
        }
    }
    return false;
}

static void sink_within(Builder *builder, Nodes *nodes) {
    for (int n = 0; n < nodes->count; n++) {
        Node *loop = nodes->items[n];
        if (loop->kind != NODE_LOOP)
            continue;
        sink_within(builder, &loop->body);
        Sinking sinking = {.nodes = nodes};
        for (bool more = batch_start(&sinking.batch, builder, loop); more;)
            more = sink_one(&sinking);
        n = nodes_position(*nodes, loop);
    }
}

void batch_after_loop(Graph *graph) {
    sink_within(graph->builder, &graph->nodes);
    prune_graph(graph);
}
