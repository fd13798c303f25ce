#include "grad/forward.h"

#include "grad/grad.h"
#include "grad/move_rules.h"
#include "grad/statement.h"
#include "ir/loop.h"

/* A rule says only how gradients pass. Those are linear in its seeds, so differentiating them with respect to the seeds
 * transposes the rule, which gives the tangents. */
static void forward_rule(Sweep *sweep, const GradientRule *rule) {
    Builder *builder = sweep->builder;
    Arena *arena = builder->arena;
    bool has_tangent = false;
    FOR_EACH (operand, rule->operands)
        has_tangent |= total_gradient(sweep, *operand) != NULL;
    if (!has_tangent)
        return;
    Nodes nodes = {0};
    Tensors seeds = {0};
    FOR_EACH (result, rule->results)
        PUSH(arena, &seeds,
             add_fill(builder, sweep->nodes, sweep->span, "seed", (*result)->shape,
                      expr_integer(builder, (*result)->dtype, 0)));
    Tensors gradients = rule->apply(rule, &nodes, seeds);
    GradientRequest request = {.span = sweep->span};
    for (int n = 0; n < gradients.count; n++) {
        Tensor *tangent = gradients.items[n] ? total_gradient(sweep, rule->operands.items[n]) : NULL;
        if (tangent) {
            PUSH(arena, &request.outputs, gradients.items[n]);
            PUSH(arena, &request.seeds, tangent);
        }
    }
    FOR_EACH (seed, seeds)
        if (dtype_is_float((*seed)->dtype))
            PUSH(arena, &request.wanted, *seed);
    Tensors tangents = differentiate(builder, &nodes, request);
    FOR_EACH (node, nodes)
        PUSH(arena, sweep->nodes, *node);
    for (int n = 0, next = 0; n < seeds.count; n++) {
        Tensor *tangent = dtype_is_float(seeds.items[n]->dtype) ? tangents.items[next++] : NULL;
        if (tangent)
            add_gradient(sweep, rule->results.items[n], tangent);
    }
}

static bool carries_tangent(const Sweep *sweep, Carry carry) {
    return (map_get(sweep->active, carry.initial) || map_get(sweep->active, carry.next)) &&
           (map_get(sweep->active, carry.current) || map_get(sweep->active, carry.result));
}

static bool has_tangents(const Sweep *sweep, const Node *loop) {
    FOR_EACH (carry, loop->carries)
        if (carries_tangent(sweep, *carry))
            return true;
    return false;
}

static void walk(Sweep *sweep, Nodes nodes, bool is_in_loop);

/* The loop with tangents added, in no list yet. It shares its other nodes and tensors with the original. */
static Node *loop_with_tangents(Sweep *sweep, const Node *original) {
    Builder *builder = sweep->builder;
    Node *loop = arena_copy(builder->arena, original, sizeof *original);
    loop->body = (Nodes){0};
    loop->carries = (__typeof__(loop->carries)){0};
    FOR_EACH (carry, original->carries)
        PUSH(builder->arena, &loop->carries, *carry);
    FOR_EACH (carry, original->carries) {
        if (!carries_tangent(sweep, *carry))
            continue;
        Tensor *current = new_gradient(builder, carry->current);
        loop_add_carry(builder, loop, gradient_or_zeros(sweep, carry->initial), current, carry->next);
        add_gradient(sweep, carry->current, current);
    }

    Nodes *outside = sweep->nodes;
    sweep->nodes = &loop->body;
    walk(sweep, original->body, true);
    /* So far, each new carry has the `next` of the one whose tangent it holds. */
    FOR_EACH (carry, loop->carries)
        if (carry->current->producer == loop)
            carry->next = gradient_or_zeros(sweep, carry->next);
    sweep->nodes = outside;
    return loop;
}

/* The outermost loop is cloned, which parts it, and every loop in it, from the original. */
static void forward_loop(Sweep *sweep, const Node *original, bool is_in_loop) {
    Builder *builder = sweep->builder;
    Node *loop = loop_with_tangents(sweep, original);
    if (!is_in_loop) {
        FOR_EACH (carry, loop->carries) /* A seed may be the original's result, which must not be renamed. */
            carry->result = tensor_like(builder, carry->result);
        Renaming *renaming = NEW(builder->arena, Renaming);
        *renaming = renaming_new(builder);
        loop = clone_with_rules(renaming, loop);
    }
    PUSH(builder->arena, sweep->nodes, loop);
    const Carry *tangent = loop->carries.items + original->carries.count;
    FOR_EACH (carry, original->carries)
        if (carries_tangent(sweep, *carry))
            add_gradient(sweep, carry->result, tangent++->result);
}

/* Sums what was added to each tangent now, since a loop's body is no place to define one from outside it. */
static void settle(Sweep *sweep, Tensors tensors) {
    FOR_EACH (tensor, tensors)
        total_gradient(sweep, *tensor);
}

/* In a loop the nodes themselves are repeated too, apart from checks, which the original makes. */
static void walk(Sweep *sweep, Nodes nodes, bool is_in_loop) {
    Arena *arena = sweep->builder->arena;
    Map last_with_rule = {.arena = arena};
    FOR_EACH (node, nodes)
        if ((*node)->rule)
            map_put(&last_with_rule, (*node)->rule, *node);
    FOR_EACH (item, nodes) {
        Node *node = *item;
        sweep->span = node->span;
        if (node->kind == NODE_LOOP && has_tangents(sweep, node))
            forward_loop(sweep, node, is_in_loop);
        else if (is_in_loop && node->kind != NODE_CHECK)
            PUSH(arena, sweep->nodes, node);

        if (node->rule && map_get(&last_with_rule, node->rule) == node) {
            forward_rule(sweep, node->rule);
            settle(sweep, node->rule->results);
        } else if (node->result && !node->rule && map_get(sweep->active, node->result)) {
            forward_statement(sweep, node);
        }
        settle(sweep, node_results(arena, node));
    }
}

void forward_nodes(Sweep *sweep, Nodes nodes) {
    walk(sweep, nodes, false);
}
