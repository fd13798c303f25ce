#include "grad/activity.h"

#include "grad/derivative.h"
#include "grad/grad.h"

static void add_rule_operands(Arena *arena, const Node *node, Tensors *operands) {
    for (int n = 0; node->rule && n < node->rule->operands.count; n++)
        PUSH(arena, operands, node->rule->operands.items[n]);
    FOR_EACH (inner, node->body)
        add_rule_operands(arena, *inner, operands);
}

Tensors gradient_operands(Arena *arena, const Node *node) {
    Tensors operands = node_operands(arena, node);
    add_rule_operands(arena, node, &operands);
    return operands;
}

static void mark_loop_sources(Arena *arena, const Node *loop, Map *set) {
    Exprs trip_loads = {0};
    node_collect_loads(arena, loop, &trip_loads);
    size_t known;
    do {
        known = set->count;
        FOR_EACH (carry, loop->carries) {
            if (map_get(set, carry->result) || map_get(set, carry->current)) {
                map_add(set, carry->initial);
                map_add(set, carry->next);
                FOR_EACH (load, trip_loads)
                    map_add(set, (*load)->tensor);
            }
        }
        mark_sources(arena, loop->body, set);
    } while (known != set->count);
}

void mark_sources(Arena *arena, Nodes nodes, Map *set) {
    for (int n = nodes.count - 1; n >= 0; n--) {
        const Node *node = nodes.items[n];
        if (node->kind == NODE_LOOP) {
            mark_loop_sources(arena, node, set);
        } else if (node->result && map_get(set, node->result)) {
            LOCAL_ARENA(scratch, arena);
            Tensors operands = gradient_operands(scratch, node);
            FOR_EACH (operand, operands)
                map_add(set, *operand);
        }
    }
}

static void mark_if(bool depends, Tensor *tensor, const Map *candidates, Map *set) {
    if (depends && dtype_is_float(tensor->dtype) && map_get(candidates, tensor))
        map_add(set, tensor);
}

static bool depends_on(Arena *arena, const Node *node, const Map *set) {
    if (!node->rule)
        return (node->base && map_get(set, node->base)) || has_derivative(arena, node->value, set);
    FOR_EACH (operand, node->rule->operands)
        if (map_get(set, *operand))
            return true;
    return false;
}

static void mark_loop_dependents(Arena *arena, const Node *loop, const Map *candidates, Map *set) {
    size_t known;
    do {
        known = set->count;
        FOR_EACH (carry, loop->carries) {
            bool depends = map_get(set, carry->initial) || map_get(set, carry->next);
            mark_if(depends, carry->current, candidates, set);
            mark_if(depends, carry->result, candidates, set);
        }
        mark_dependents(arena, loop->body, candidates, set);
    } while (known != set->count);
}

void mark_dependents(Arena *arena, Nodes nodes, const Map *candidates, Map *set) {
    FOR_EACH (item, nodes) {
        const Node *node = *item;
        if (node->kind == NODE_LOOP)
            mark_loop_dependents(arena, node, candidates, set);
        else if (node->result && map_get(candidates, node->result))
            mark_if(depends_on(arena, node, set), node->result, candidates, set);
    }
}
