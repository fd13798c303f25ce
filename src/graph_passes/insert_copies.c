/* Makes it safe for every write to happen in place, so that all the versions of a tensor can share one buffer, and
 * for each fresh result to have a buffer of its own.
 *   before: v = x with [i + 1] = x[i];  y[j] = x[j] + v[j] for j < 2
 *   after:  t[i] = x[i];  s[j] = x[j];  v = x with [i + 1] = t[i];  y[j] = s[j] + v[j]
 * Only what is still needed is copied: a later read of elements that the write misses moves to the new version. */
#include "graph_passes/passes.h"

#include "cost/cycles.h"
#include "graph_passes/edit.h"
#include "ir/loop.h"
#include "ir/prove.h"

typedef struct {
    Plan *plan;
    Builder *builder;
    Map homed;    /* The versions that must stay in the buffer of an argument or a carry. */
    Map operands; /* Remembers node_operands. */
    Map reports;  /* From the text of each write that the user wrote, to its WriteReport. */
} Placer;

typedef LIST(Tensor **) Ends;

/* A block as it is being rebuilt. */
typedef struct {
    Placer *placer;
    Nodes done, later;
    Map members;
    Map last_readers; /* From a tensor to the place, in the old list of nodes, of the last one that uses it. */
    Ends ends;        /* The tensors that are used after the block: outputs, or the next values of carries. */
} Block;

/* One write to `old`, as seen by a reader of the old values. */
typedef struct {
    Block *block;
    Node *writer;
    const Node *reader;
    Tensor *old, *whole_copy;
} Write;

static void mark_homed(Placer *placer, Tensor *last) {
    for (; last; last = previous_version(last))
        map_add(&placer->homed, last);
}

static Tensors operands_of(Placer *placer, const Node *node) {
    Tensors *operands = map_get(&placer->operands, node);
    if (!operands) {
        map_put(&placer->operands, node, operands = NEW(placer->builder->arena, Tensors));
        *operands = node_operands(placer->builder->arena, node);
    }
    return *operands;
}

static void note_reader(Block *block, Node **reader) {
    Tensors operands = operands_of(block->placer, *reader);
    FOR_EACH (operand, operands) {
        Node **last = map_get(&block->last_readers, *operand);
        if (!last || last < reader)
            map_put(&block->last_readers, *operand, reader);
    }
}

static Tensor *placed(Block *block, Tensor *tensor, Phase phase) {
    tensor->producer->phase = phase;
    map_add(&block->members, tensor->producer);
    return tensor;
}

static Tensor *duplicate(Block *block, Tensor *tensor, Span span, Phase phase) {
    Builder *builder = block->placer->builder;
    const Node *producer = tensor->producer;
    if (is_fill(producer))
        return placed(block, add_define(builder, &block->done, span, tensor->name, producer->axes, producer->value),
                      phase);
    return placed(block, add_copy(builder, &block->done, span, tensor), phase);
}

/* A key for the place where a statement starts. */
static const void *start_of(Span span) {
    return span.source ? span.source->text + span.start : "";
}

/* Lists the user's writes for `explain`, each as in place. insert_copies corrects those that need a copy. A write that
 * other passes absorb or drop copies nothing, and so stays as listed. */
void list_writes(Plan *plan) {
    Nodes all = {0};
    collect_nodes(plan->builder->arena, plan->graph->nodes, &all);
    Map listed = {.arena = plan->builder->arena};
    FOR_EACH (node, all)
        if ((*node)->is_reported && map_add(&listed, start_of((*node)->span)))
            PUSH(plan->builder->arena, &plan->program->writes,
                 (WriteReport){(*node)->span, (*node)->result->name, true, NOWHERE});
}

static void blame(const Write *write, Span reader) {
    WriteReport *report =
        write->writer->is_reported ? map_get(&write->block->placer->reports, start_of(write->writer->span)) : NULL;
    if (report && report->in_place)
        *report = (WriteReport){report->span, report->name, false, reader};
}

static Tensor *whole_copy(Write *write, Span reader) {
    blame(write, reader);
    if (!write->whole_copy)
        write->whole_copy = duplicate(write->block, write->old, write->writer->span, write->writer->phase);
    return write->whole_copy;
}

static bool is_overwritten(Builder *builder, const Node *writer, const Node *reader, const Expr *load) {
    Exprs indices = exprs_join(builder->arena, reader->axes, reader->reduced);
    return writer->kind != NODE_UPDATE ||
           regions_may_overlap(builder, (Region){writer->axes, writer->guard, writer->subscripts},
                               (Region){indices, NULL, load->operands});
}

/* Computes `x` before the write, over the node's indices that it uses, if that is less than the whole tensor. */
static const Expr *set_aside(Write *write, const Node *node, const Expr *x) {
    Builder *builder = write->block->placer->builder;
    Exprs indices = exprs_join(builder->arena, node->axes, node->reduced), used = {0};
    FOR_EACH (index, indices)
        if (expr_uses(x, *index))
            PUSH(builder->arena, &used, *index);
    if (!have_fixed_extents(used) || typical_points(used) > typical_elements(write->old))
        return NULL;
    blame(write, node->span);
    Tensor *aside = add_define(builder, &write->block->done, node->span, write->old->name, used, x);
    return expr_load(builder, placed(write->block, aside, write->writer->phase), used.items);
}

static const Expr *protect_load(Builder *builder, const Expr *load, void *data) {
    Write *write = data;
    if (load->tensor != write->old)
        return load;
    const Node *writer = write->writer;
    if (write->reader == writer && !writer->may_collide &&
        load == expr_load(builder, write->old, writer->subscripts.items))
        return load;
    if (!is_overwritten(builder, writer, write->reader, load))
        return write->reader == writer ? load : expr_load(builder, writer->result, load->operands.items);
    bool is_movable = !write->whole_copy;
    FOR_EACH (subscript, load->operands)
        is_movable &= !(*subscript)->has_load;
    const Expr *aside = is_movable ? set_aside(write, write->reader, load) : NULL;
    return aside ? aside : expr_load(builder, whole_copy(write, write->reader->span), load->operands.items);
}

static void protect_reader(Write *write, Node *reader) {
    Placer *placer = write->block->placer;
    write->reader = reader;
    if (reader->kind == NODE_LOOP || (reader->base == write->old && reader != write->writer)) {
        Map names = {.arena = placer->builder->arena};
        map_put(&names, write->old, whole_copy(write, reader->span));
        rename_operands(placer->builder, reader, &names);
    } else {
        rewrite_loads(placer->builder, reader, protect_load, write);
    }
    map_put(&placer->operands, reader, NULL);
}

static bool may_overwrite(const Block *block, const Node *writer, const Tensor *old, const Tensor *new) {
    if (map_get(&block->placer->homed, old))
        return map_get(&block->placer->homed, new) != NULL;
    return old->producer && map_get(&block->members, old->producer) && old->producer->phase == writer->phase;
}

/* Lets `writer` turn `*old` into `new` in place. */
static void claim(Block *block, Node *writer, Tensor **old, const Tensor *new) {
    Placer *placer = block->placer;
    Write write = {block, writer, NULL, *old, NULL};
    if (!may_overwrite(block, writer, *old, new)) {
        *old = whole_copy(&write, NOWHERE);
    } else {
        if (writer->kind == NODE_LOOP) {
            *old = NULL; /* Any other use in the loop reads the old values. */
            if (tensors_find(node_operands(placer->builder->arena, writer), write.old) >= 0)
                protect_reader(&write, writer);
            *old = write.old;
        } else {
            protect_reader(&write, writer);
        }
        Node **last = map_get(&block->last_readers, write.old);
        for (Node **reader = block->later.items; last && reader <= last; reader++) {
            if (tensors_find(operands_of(placer, *reader), write.old) < 0)
                continue;
            protect_reader(&write, *reader);
            note_reader(block, reader);
        }
        FOR_EACH (end, block->ends)
            if (**end == write.old)
                **end = whole_copy(&write, NOWHERE);
    }
}

static void place_block(Placer *placer, Nodes *nodes, Ends ends);

static void place_loop(Block *block, Node *loop) {
    Placer *placer = block->placer;
    Ends ends = {0};
    FOR_EACH (carry, loop->carries) {
        claim(block, loop, &carry->initial, carry->result);
        mark_homed(placer, carry->next);
        PUSH(placer->builder->arena, &ends, &carry->next);
    }
    place_block(placer, &loop->body, ends);
}

static void place_block(Placer *placer, Nodes *nodes, Ends ends) {
    Block block = {.placer = placer, .later = *nodes, .members.arena = placer->builder->arena, .ends = ends};
    block.last_readers.arena = placer->builder->arena;
    FOR_EACH (reader, *nodes)
        note_reader(&block, reader);
    FOR_EACH (item, *nodes) {
        Node *node = *item;
        block.later.items++;
        block.later.count--;
        if (node->kind == NODE_UPDATE)
            claim(&block, node, &node->base, node->result);
        if (node->kind == NODE_LOOP)
            place_loop(&block, node);
        PUSH(placer->builder->arena, &block.done, node);
        map_add(&block.members, node);
    }
    *nodes = block.done;
}

/* Copies each fresh result that has no buffer of its own, such as an argument that is returned. The copy goes at the
 * end of the result's phase. */
static void separate_results(Builder *builder, Graph *graph) {
    Map taken = {.arena = builder->arena};
    Nodes nodes = {0};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        FOR_EACH (node, graph->nodes)
            if ((*node)->phase == phase)
                PUSH(builder->arena, &nodes, *node);
        FOR_EACH (output, graph->outputs) {
            if (output->input >= 0 || output->phase != phase)
                continue;
            const Node *origin = first_version(output->tensor)->producer;
            if (origin && origin->phase == phase && map_add(&taken, output->tensor))
                continue;
            output->tensor = add_copy(builder, &nodes, origin ? origin->span : NOWHERE, output->tensor);
            output->tensor->producer->phase = phase;
        }
    }
    graph->nodes = nodes;
}

void insert_copies(Plan *plan) {
    Arena *arena = plan->builder->arena;
    Placer placer = {plan, plan->builder, {.arena = arena}, {.arena = arena}, {.arena = arena}};
    FOR_EACH (report, plan->program->writes)
        map_put(&placer.reports, start_of(report->span), report);
    Ends ends = {0};
    FOR_EACH (output, plan->graph->outputs) {
        if (output->input >= 0)
            mark_homed(&placer, output->tensor);
        else
            PUSH(arena, &ends, &output->tensor);
    }
    place_block(&placer, &plan->graph->nodes, ends);
    separate_results(plan->builder, plan->graph);
}
