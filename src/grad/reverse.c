#include "grad/reverse.h"

#include "grad/activity.h"
#include "grad/grad.h"
#include "grad/keep.h"
#include "grad/move_rules.h"
#include "grad/segments.h"
#include "grad/statement.h"
#include "ir/loop.h"
#include "ir/rename.h"

/* Gradient rules. */

static bool has_any_gradient(Sweep *sweep, Tensors tensors) {
    FOR_EACH (tensor, tensors)
        if (total_gradient(sweep, *tensor))
            return true;
    return false;
}

static void apply_rule(Sweep *sweep, const GradientRule *rule) {
    bool is_wanted = false;
    FOR_EACH (operand, rule->operands)
        is_wanted |= map_get(sweep->active, *operand) != NULL;
    if (!is_wanted || !has_any_gradient(sweep, rule->results))
        return;
    Tensors seeds = {0};
    FOR_EACH (result, rule->results)
        PUSH(sweep->builder->arena, &seeds, in_dtype(sweep, gradient_or_zeros(sweep, *result), (*result)->dtype));
    Tensors gradients = rule->apply(rule, sweep->nodes, seeds);
    for (int n = 0; n < gradients.count; n++)
        if (gradients.items[n])
            add_gradient(sweep, rule->operands.items[n], gradients.items[n]);
}

/* Loops. The body's gradient is first written in terms of the forward counter and locals, and then renamed. */

typedef struct {
    Sweep *outer, body;
    Nodes *nodes; /* The list that holds the forward loop. */
    Node *forward, *reversed;
    const Segments *segments; /* If `forward` is the loop over those; or NULL. */
    Renaming *renaming;
    Nodes restoring; /* Gives the reversed body the forward locals that it reads. */
} Reversal;

static void restore_from_stack(Reversal *reversal, Tensor *local) {
    Builder *builder = reversal->body.builder;
    Tensor *stack = loop_stack(builder, reversal->nodes, reversal->forward, local, reversal->forward->counter);
    const Expr *row = rename_expr(reversal->renaming, reversal->forward->counter);
    Exprs axes = axes_for(builder, local->shape), subscripts = exprs_prepend(builder->arena, row, axes);
    const Expr *value = expr_load(builder, stack, subscripts.items);
    map_put(&reversal->renaming->tensors, local,
            add_define(builder, &reversal->restoring, local->producer->span, local->name, axes, value));
}

static void restore_needed(Reversal *reversal, Tensors needed) {
    Restorations restorations = plan_restoration(&reversal->body, needed);
    FOR_EACH (restoration, restorations) {
        if (restoration->recomputed)
            PUSH(reversal->body.builder->arena, &reversal->restoring,
                 clone_node(reversal->renaming, restoration->local->producer));
        else
            restore_from_stack(reversal, restoration->local);
    }
}

static void restore_segment(Reversal *reversal) {
    Builder *builder = reversal->body.builder;
    const Node *forward = reversal->forward;
    Tensors carries = segment_start(builder, reversal->segments, rename_expr(reversal->renaming, forward->counter),
                                    reversal->outer->nodes, &reversal->restoring);
    for (int n = 0; n < carries.count; n++)
        map_put(&reversal->renaming->tensors, forward->carries.items[n].current, carries.items[n]);
    FOR_EACH (node, forward->body)
        PUSH(builder->arena, &reversal->restoring, clone_node(reversal->renaming, *node));
}

/* Stacks only carries, and repeats the nodes that lead from those to what is needed. */
static void restore_by_running(Reversal *reversal, Tensors needed) {
    Arena *arena = reversal->body.builder->arena;
    const Node forward = *reversal->forward; /* As it is before it gains stacks. */
    Map wanted = {.arena = arena};
    FOR_EACH (tensor, needed)
        map_add(&wanted, *tensor);
    Nodes repeated = {0}, clones = {0};
    for (int n = forward.body.count - 1; n >= 0; n--) {
        Tensors results = node_results(arena, forward.body.items[n]);
        bool is_wanted = false;
        FOR_EACH (result, results)
            is_wanted |= map_get(&wanted, *result) != NULL;
        if (!is_wanted)
            continue;
        PUSH(arena, &repeated, forward.body.items[n]);
        Tensors operands = gradient_operands(arena, forward.body.items[n]);
        FOR_EACH (operand, operands)
            map_add(&wanted, *operand);
    }
    for (int n = 0; n < forward.carries.count; n++)
        if (map_get(&wanted, reversal->forward->carries.items[n].current))
            restore_from_stack(reversal, reversal->forward->carries.items[n].current);
    while (repeated.count)
        PUSH(arena, &clones, clone_node(reversal->renaming, repeated.items[--repeated.count]));
    nodes_remove_checks(&clones);
    nodes_insert(arena, &reversal->restoring, reversal->restoring.count, clones);
}

static void restore_locals(Reversal *reversal) {
    Builder *builder = reversal->body.builder;
    Node *reversed = reversal->reversed;
    map_put(&reversal->renaming->variables, reversal->forward->counter, loop_mirror(builder, reversed->counter));
    if (reversal->segments)
        restore_segment(reversal);
    else if (reversal->forward->keeps_only_carries)
        restore_by_running(reversal, gradient_operands(builder->arena, reversed));
    else
        restore_needed(reversal, gradient_operands(builder->arena, reversed));
    rename_node(reversal->renaming, reversed);
    nodes_insert(builder->arena, &reversed->body, 0, reversal->restoring);
    move_rules(reversal->renaming, reversed->body);
}

/* A gradient that the reversed loop carries. It arrives as `current`, and adds to the gradient of `entering`. It leaves
 * as that of `leaving`. Before the loop it is the gradient of `before`, and afterwards it belongs to `after`. */
typedef struct {
    Tensor *before, *entering, *leaving, *after, *current;
} Passage;

typedef LIST(Passage) Passages;

static Passages open_passages(Reversal *reversal) {
    Sweep *body = &reversal->body;
    Arena *arena = body->builder->arena;
    Passages passages = {0};
    Tensors operands = node_operands(arena, reversal->forward);
    FOR_EACH (operand, operands)
        if (map_get(body->active, *operand))
            PUSH(arena, &passages, (Passage){*operand, *operand, *operand, *operand, NULL});
    Map readers = loop_readers(arena, reversal->forward);
    FOR_EACH (carry, reversal->forward->carries) {
        if (!map_get(body->active, carry->current) && !map_get(body->active, carry->result))
            continue;
        if (!map_get(body->active, carry->initial) &&
            loop_collecting_write(body->builder, reversal->forward, &readers, *carry)) {
            /* No iteration overwrites another, so the result's gradient serves them all as it is. */
            map_put(body->active, carry->current, NULL);
            add_gradient(body, carry->next, gradient_or_zeros(reversal->outer, carry->result));
        } else {
            PUSH(arena, &passages, (Passage){carry->result, carry->next, carry->current, carry->initial, NULL});
        }
    }
    FOR_EACH (passage, passages) {
        passage->current = new_gradient(body->builder, passage->leaving);
        add_gradient(body, passage->entering, passage->current);
    }
    return passages;
}

static void close_passage(Reversal *reversal, Passage passage) {
    Tensor *next = gradient_or_zeros(&reversal->body, passage.leaving);
    bool is_running_sum = passage.before == passage.after;
    if (is_running_sum && next == passage.current)
        return;
    Tensor *initial = gradient_or_zeros(reversal->outer, passage.before);
    Tensor *result = loop_add_carry(reversal->body.builder, reversal->reversed, initial, passage.current, next);
    (is_running_sum ? replace_gradient : add_gradient)(reversal->outer, passage.after, result);
}

static void reverse_loop(Sweep *sweep, Nodes *nodes, Node *loop) {
    Builder *builder = sweep->builder;
    Arena *arena = builder->arena;
    if (!has_any_gradient(sweep, node_results(arena, loop)))
        return;
    checkpoint_if_large(sweep, loop);
    const Expr *trips = keep_trips_taken(builder, nodes, loop);
    Segments segments = needs_segments(builder, loop) ? cut_into_segments(sweep, nodes, loop) : (Segments){0};
    if (segments.outer) {
        loop = segments.outer;
        trips = loop->counter->extent;
    }
    Node *reversed = loop_new(builder, loop->span, index_counter(builder, loop->counter->name, trips));
    reversed->capacity = loop->capacity;
    reversed->keeps_only_carries = loop->keeps_only_carries;
    Reversal reversal = {
        .outer = sweep, .nodes = nodes, .forward = loop, .reversed = reversed, .renaming = NEW(arena, Renaming)};
    reversal.body = (Sweep){builder, &reversed->body, loop->span, sweep->active, {.arena = arena}, loop, sweep};
    reversal.segments = segments.outer ? &segments : NULL;
    *reversal.renaming = renaming_new(builder);

    isolate_regions(&reversal.body, loop);
    Passages passages = open_passages(&reversal);
    reverse_nodes(&reversal.body, &loop->body, loop->body.count);
    FOR_EACH (passage, passages)
        close_passage(&reversal, *passage);
    restore_locals(&reversal);
    PUSH(arena, sweep->nodes, reversed);
}

void reverse_nodes(Sweep *sweep, Nodes *nodes, int count) {
    Map applied = {.arena = sweep->builder->arena};
    /* A copy, since reversing a loop inserts nodes before it. */
    Node **items = arena_copy(sweep->builder->arena, nodes->items, sizeof(Node *) * (size_t)count);
    for (int n = count - 1; n >= 0; n--) {
        Node *node = items[n];
        sweep->span = node->span;
        if (node->kind == NODE_LOOP)
            reverse_loop(sweep, nodes, node);
        else if (node->rule && map_add(&applied, node->rule))
            apply_rule(sweep, node->rule);
        else if (node->result && !node->rule && map_get(sweep->active, node->result))
            reverse_statement(sweep, node);
    }
}
