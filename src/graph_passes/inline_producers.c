/* Computes an elementwise tensor where it is read, if that costs less than storing it. Readers in the backward phase
 * count like any other, so this also decides what is saved and what is recomputed.
 *   before: t[i] = a[i] + 1;  y[i] = exp(t[i])
 *   after:  y[i] = exp(a[i] + 1)
 * Nodes are taken last first, so that branches which meet again count as the one reader that they have become.
 * An inlined node is left for simplify_graph to remove. */
#include "graph_passes/passes.h"

#include "cost/cycles.h"
#include "cost/factors.h"
#include "cost/fusion.h"
#include "graph_passes/edit.h"
#include "ir/index.h"

#include <math.h>

enum {
    /* A tensor with this many times the elements of its sources is a broadcast, seldom worth storing. */
    BROADCAST_RATIO = 8,
    /* A reader with more operations is rebuilt once for many producers, since once for each would take quadratic
     * time. */
    LARGE_READER = 128,
};

typedef struct {
    const Expr *load, *value;
} Replacement;

typedef struct {
    Node *node;
    int position, operations;
    double repeats; /* The iterations of the loops around it. */
    bool gone;
    bool is_backward; /* No result of the forward phase needs it. */
    Exprs loads;
    /* What is inlined, but not yet in the node. Meanwhile `loads` is up to date, and `operations` is an upper bound. */
    LIST(Replacement) deferred;
} Entry;

typedef struct {
    LIST(Entry *) readers;
    bool pinned;        /* An output, a write or a carry needs the tensor in memory. */
    int overwritten_at; /* The position of the first write to it, or 0. */
    double source;      /* The elements in the largest stored tensor that it is made from. */
    /* The tensor is a reduction's result, or an epilogue: elementwise work on a result that nothing else needs. */
    bool is_finishing;
} Facts;

typedef struct {
    Builder *builder;
    const Target *target;
    Arena *arena; /* Lasts for the pass. */
    LIST(Entry *) entries;
    Map facts;
} Inliner;

static Facts *facts_of(Inliner *inliner, const Tensor *tensor) {
    Facts *facts = map_get(&inliner->facts, tensor);
    if (!facts) {
        map_put(&inliner->facts, tensor, facts = NEW(inliner->arena, Facts));
        facts->source = typical_elements(tensor);
        facts->pinned = tensor->is_kept;
    }
    return facts;
}

static bool reads(Exprs loads, const Tensor *tensor) {
    FOR_EACH (load, loads)
        if ((*load)->tensor == tensor)
            return true;
    return false;
}

/* Notes that the entry makes these loads too. */
static void add_loads(Inliner *inliner, Entry *entry, Exprs known, Exprs loads) {
    FOR_EACH (load, loads) {
        if (!reads(known, (*load)->tensor) && !reads(entry->loads, (*load)->tensor))
            PUSH(inliner->arena, &facts_of(inliner, (*load)->tensor)->readers, entry);
        if (exprs_find(entry->loads, *load) < 0)
            PUSH(inliner->arena, &entry->loads, *load);
    }
}

static void refresh_loads(Inliner *inliner, Entry *entry) {
    LOCAL_ARENA(scratch, inliner->arena);
    Exprs known = exprs_copy(scratch, entry->loads), loads = {0};
    node_collect_loads(scratch, entry->node, &loads);
    entry->loads.count = 0;
    add_loads(inliner, entry, known, loads);
}

static int count_parts(const Inliner *inliner, const Expr *x) {
    LOCAL_ARENA(scratch, inliner->arena);
    return x ? expr_parts(scratch, x).count : 0;
}

/* Puts the deferred producers into the node. The last one deferred comes first in the program, so it is done first. */
static void catch_up(Inliner *inliner, Entry *entry) {
    if (!entry->deferred.count)
        return;
    LOCAL_ARENA(scratch, inliner->arena);
    Map values = {.arena = scratch};
    while (entry->deferred.count) {
        Replacement last = entry->deferred.items[--entry->deferred.count];
        map_put(&values, last.load, expr_replace(inliner->builder, last.value, &values));
    }
    node_replace(inliner->builder, entry->node, &values);
    entry->operations = count_parts(inliner, entry->node->value);
    refresh_loads(inliner, entry);
}

static void note_write(Inliner *inliner, const Tensor *tensor, int position) {
    Facts *facts = facts_of(inliner, tensor);
    facts->pinned = true;
    facts->overwritten_at = facts->overwritten_at ? facts->overwritten_at : position;
}

static void survey(Inliner *inliner, Nodes block, double repeats) {
    Arena *arena = inliner->arena;
    FOR_EACH (item, block) {
        Node *node = *item;
        Entry *entry = NEW(arena, Entry);
        *entry = (Entry){.node = node, .position = inliner->entries.count + 1, .repeats = repeats};
        entry->operations = count_parts(inliner, node->value);
        PUSH(arena, &inliner->entries, entry);
        refresh_loads(inliner, entry);
        if (node->base)
            note_write(inliner, node->base, entry->position);
        FOR_EACH (carry, node->carries) {
            note_write(inliner, carry->initial, entry->position);
            facts_of(inliner, carry->next)->pinned = true;
        }
        if (node->kind == NODE_LOOP)
            survey(inliner, node->body, repeats * fmax(1, typical_value(node->counter->extent)));
        if (is_pointwise(node)) {
            double source = 1;
            FOR_EACH (load, entry->loads)
                source = fmax(source, facts_of(inliner, (*load)->tensor)->source);
            facts_of(inliner, node->result)->source = source;
        }
    }
}

/* Whether only elementwise nodes of its own size read the tensor. */
static bool feeds_only_maps(Inliner *inliner, const Tensor *tensor) {
    const Facts *facts = facts_of(inliner, tensor);
    FOR_EACH (reader, facts->readers)
        if (!is_pointwise((*reader)->node) || typical_elements((*reader)->node->result) != typical_elements(tensor))
            return false;
    return !facts->pinned;
}

static void find_epilogues(Inliner *inliner) {
    FOR_EACH (item, inliner->entries) {
        const Node *node = (*item)->node;
        if (node->kind != NODE_DEFINE)
            continue;
        bool is_finishing = node->reduced.count;
        FOR_EACH (load, (*item)->loads)
            is_finishing |=
                facts_of(inliner, (*load)->tensor)->is_finishing && feeds_only_maps(inliner, (*load)->tensor);
        facts_of(inliner, node->result)->is_finishing = is_finishing;
    }
}

/* Costs. */

/* The bytes that a producer reads, apart from those of tensors that `reader` reads anyway. */
static double operand_bytes(const Entry *producer, const Entry *reader) {
    double bytes = 0, elements = typical_elements(producer->node->result);
    FOR_EACH (load, producer->loads) {
        const Tensor *tensor = (*load)->tensor;
        if (!reader || !reads(reader->loads, tensor))
            bytes += fmin(elements, typical_elements(tensor)) * dtype_bytes(tensor->dtype);
    }
    return bytes;
}

/* Whether `x` only widens a load of 8 or 16 bits. That is always inlined: a reduction widens its operands while it
 * packs them, or hands them to a tensor instruction as they are. */
static bool is_widening(const Expr *x) {
    const Expr *narrow = x->op == OP_CAST ? x->operands.items[0] : x;
    return narrow->op == OP_LOAD && dtype_bytes(narrow->dtype) <= 2 &&
           dtype_bytes(narrow->dtype) < dtype_bytes(x->dtype);
}

/* Read at positions from data along its last axis, a producer would gather each of its operands, a cycle an element,
 * where the stored tensor is gathered once. */
static double extra_gather_cycles(const Entry *producer, const Entry *reader) {
    double cycles = 0;
    FOR_EACH (load, reader->loads) {
        Exprs subscripts = (*load)->operands;
        if ((*load)->tensor == producer->node->result && subscripts.count &&
            subscripts.items[subscripts.count - 1]->has_load && producer->loads.count > 1)
            cycles += (producer->loads.count - 1) * typical_points(reader->node->axes);
    }
    return reader->gone ? 0 : cycles;
}

static bool is_cheaper_inlined(Inliner *inliner, const Entry *producer, const Facts *facts) {
    const Tensor *tensor = producer->node->result;
    const Target *target = inliner->target;
    double bandwidth = target->memories.items[target->memories.count - 2].bytes_per_cycle;
    double arithmetic = elementwise_cycles(inliner->builder->arena, target, producer->node),
           bytes = typical_bytes(tensor);
    /* A store moves its bytes twice, since the cache first reads each line. */
    double stored = target->costs.stage_cycles + arithmetic + (2 * bytes + operand_bytes(producer, NULL)) / bandwidth;
    double inlined = 0, most_repeated = 0;
    FOR_EACH (item, facts->readers) {
        const Entry *reader = *item;
        double times = 0;
        FOR_EACH (load, reader->loads)
            if ((*load)->tensor == tensor && !reader->gone)
                times += inlined_repetition(inliner->builder->arena, target, reader->node, *load);
        double runs = reader->repeats / producer->repeats;
        stored += runs * fmin(1, times) * bytes / bandwidth;
        inlined += runs * (times * arithmetic + fmin(1, times) * operand_bytes(producer, reader) / bandwidth);
        inlined += runs * extra_gather_cycles(producer, reader);
        most_repeated = fmax(most_repeated, times * runs);
    }
    bool is_broadcast = typical_elements(tensor) >= BROADCAST_RATIO * facts->source;
    /* A mask or a ramp is as quick to compute as to load, and as a guard it can skip work. */
    bool is_pattern = is_fill(producer->node) && arithmetic_count(inliner->builder->arena, producer->node->value) <= 2;
    /* A reduction stores its result anyway, so storing its epilogue in place of that result costs nothing. */
    bool is_free_to_store = facts->is_finishing && most_repeated > 2;
    return (inlined <= stored && !is_free_to_store) || is_pattern || is_widening(producer->node->value) ||
           (is_broadcast && most_repeated <= 2);
}

static bool can_inline(Inliner *inliner, const Entry *producer, Entry *reader) {
    if (reader->node->kind == NODE_LOOP || reader->node->kind == NODE_CHECK)
        return false;
    int copies = 0;
    FOR_EACH (load, reader->loads)
        copies += (*load)->tensor == producer->node->result;
    /* A read that moved past a write would need the old values copied. */
    FOR_EACH (load, producer->loads) {
        int written = facts_of(inliner, (*load)->tensor)->overwritten_at;
        if (written > producer->position && written < reader->position)
            return false;
    }
    if (reader->operations + copies * producer->operations > LARGEST_BODY)
        catch_up(inliner, reader);
    return reader->operations + copies * producer->operations <= LARGEST_BODY;
}

static const Expr *inline_load(Builder *builder, const Expr *load, void *data) {
    const Node *producer = data;
    if (load->tensor != producer->result)
        return load;
    return expr_substitute(builder, producer->value, producer->axes, load->operands.items);
}

/* For a producer such as pad(x.astype(f32)) with x of i8: stores the padded copy as i8, and inlines only the
 * widening. */
static void store_narrow(Inliner *inliner, Entry *producer) {
    Builder *builder = inliner->builder;
    Node *node = producer->node;
    const Facts *facts = facts_of(inliner, node->result);
    DType dtype = producer->loads.count == 1 ? producer->loads.items[0]->dtype : node->value->dtype;
    bool is_narrower =
        dtype != DTYPE_BOOL && dtype_bytes(dtype) <= 2 && dtype_bytes(dtype) < dtype_bytes(node->value->dtype);
    const Expr *narrow = is_narrower && !facts->pinned ? narrowed_value(builder, node->value, dtype) : NULL;
    if (!narrow)
        return;
    Node widening = *node;
    node->result = tensor_new(builder, node->result->name, dtype, node->result->shape);
    node->result->producer = node;
    node->value = narrow;
    widening.value = expr_cast(builder, expr_load(builder, node->result, node->axes.items), widening.result->dtype);
    FOR_EACH (reader, facts->readers) {
        catch_up(inliner, *reader);
        rewrite_loads(builder, (*reader)->node, inline_load, &widening);
        refresh_loads(inliner, *reader);
    }
}

/* A load inside a subscript or an extent would change the loads or the indices around it. */
static bool may_defer(const Entry *reader) {
    const Node *node = reader->node;
    bool is_plain = node->kind == NODE_DEFINE && reader->operations > LARGE_READER;
    FOR_EACH (load, reader->loads)
        for (int axis = 0; is_plain && axis < (*load)->operands.count; axis++)
            is_plain = !(*load)->operands.items[axis]->has_load;
    FOR_EACH (index, node->reduced)
        is_plain &= !(*index)->extent->has_load;
    return is_plain;
}

static void defer(Inliner *inliner, const Entry *producer, Entry *reader) {
    LOCAL_ARENA(scratch, inliner->arena);
    Exprs known = exprs_copy(scratch, reader->loads);
    reader->loads.count = 0;
    FOR_EACH (load, known)
        if ((*load)->tensor != producer->node->result)
            reader->loads.items[reader->loads.count++] = *load;
    FOR_EACH (load, known) {
        if ((*load)->tensor != producer->node->result)
            continue;
        const Expr *value = inline_load(inliner->builder, *load, producer->node);
        PUSH(inliner->arena, &reader->deferred, (Replacement){*load, value});
        reader->operations += count_parts(inliner, value);
        add_loads(inliner, reader, known, exprs_parts(scratch, (Exprs){&value, 1, 1}, true));
    }
}

/* To look an embedding up again, the backward phase would need the whole table as it was, and PyTorch's callers may
 * change that in between, so it would be copied. */
static bool would_keep_table(const Entry *producer, const Facts *facts) {
    enum { TABLE_RATIO = 4 };
    bool looks_up = false, is_read_backward = false;
    FOR_EACH (load, producer->loads)
        FOR_EACH (subscript, (*load)->operands)
            looks_up |= (*subscript)->has_load && !(*load)->tensor->producer &&
                        typical_elements((*load)->tensor) >= TABLE_RATIO * typical_elements(producer->node->result);
    FOR_EACH (reader, facts->readers)
        is_read_backward |= (*reader)->is_backward && !(*reader)->gone;
    return looks_up && is_read_backward && !producer->is_backward;
}

static void consider(Inliner *inliner, Entry *producer) {
    const Facts *facts = facts_of(inliner, producer->node->result);
    bool is_constant = expr_is_constant(producer->node->value) || producer->node->value->op == OP_UNDEFINED;
    if (!is_constant) {
        FOR_EACH (reader, facts->readers)
            if (!(*reader)->gone && !can_inline(inliner, producer, *reader))
                return;
        if (facts->pinned || would_keep_table(producer, facts) || !is_cheaper_inlined(inliner, producer, facts)) {
            store_narrow(inliner, producer);
            return;
        }
    }
    FOR_EACH (item, facts->readers) {
        Entry *reader = *item;
        if (reader->gone)
            continue;
        if (!is_constant && may_defer(reader)) {
            defer(inliner, producer, reader);
            continue;
        }
        catch_up(inliner, reader);
        rewrite_loads(inliner->builder, reader->node, inline_load, producer->node);
        reader->operations = count_parts(inliner, reader->node->value);
        refresh_loads(inliner, reader);
    }
    producer->gone = !facts->pinned;
}

/* Looks only at the outermost nodes. */
static void mark_backward_nodes(Inliner *inliner, const Graph *graph) {
    Map needed = {.arena = inliner->arena};
    bool has_backward = false;
    FOR_EACH (output, graph->outputs) {
        has_backward |= output->phase == PHASE_BACKWARD;
        if (output->phase != PHASE_BACKWARD && output->tensor->producer)
            map_add(&needed, output->tensor->producer);
    }
    for (int n = inliner->entries.count - 1, outer = graph->nodes.count - 1; has_backward && outer >= 0; n--) {
        Entry *entry = inliner->entries.items[n];
        if (entry->node != graph->nodes.items[outer])
            continue;
        outer--;
        entry->is_backward = !map_get(&needed, entry->node) && entry->node->kind != NODE_CHECK;
        Tensors operands = entry->is_backward ? (Tensors){0} : node_operands(inliner->arena, entry->node);
        FOR_EACH (operand, operands)
            if ((*operand)->producer)
                map_add(&needed, (*operand)->producer);
    }
}

void inline_producers(Plan *plan) {
    LOCAL_ARENA(arena, plan->builder->arena);
    Inliner inliner = {.builder = plan->builder, .target = plan->target, .arena = arena, .facts.arena = arena};
    survey(&inliner, plan->graph->nodes, 1);
    FOR_EACH (output, plan->graph->outputs)
        facts_of(&inliner, output->tensor)->pinned = true;
    mark_backward_nodes(&inliner, plan->graph);
    find_epilogues(&inliner);
    for (int n = inliner.entries.count - 1; n >= 0; n--)
        if (is_pointwise(inliner.entries.items[n]->node))
            consider(&inliner, inliner.entries.items[n]);
    FOR_EACH (entry, inliner.entries)
        catch_up(&inliner, *entry);
}
