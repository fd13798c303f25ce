#include "grad/move_rules.h"

#include "grad/grad.h"

/* A rule whose call has been renamed. It still speaks of the old tensors and counters. */
typedef struct {
    GradientRule rule;
    const GradientRule *original;
    Renaming *renaming;
} MovedRule;

static Tensors rename_tensors(Renaming *renaming, Tensors tensors) {
    Tensors renamed = {0};
    FOR_EACH (tensor, tensors)
        PUSH(renaming->builder->arena, &renamed, rename_tensor(renaming, *tensor));
    return renamed;
}

static Tensors apply_moved_rule(const GradientRule *rule, Nodes *nodes, Tensors seeds) {
    const MovedRule *moved = rule->data;
    Arena *arena = moved->renaming->builder->arena;
    Nodes added = {0};
    Tensors gradients = moved->original->apply(moved->original, &added, seeds);
    FOR_EACH (node, added) {
        rename_node(moved->renaming, *node);
        PUSH(arena, nodes, *node);
    }
    move_rules(moved->renaming, added);
    return rename_tensors(moved->renaming, gradients);
}

static void move_each_rule(Renaming *renaming, Nodes nodes, Map *moved) {
    FOR_EACH (item, nodes) {
        Node *node = *item;
        move_each_rule(renaming, node->body, moved);
        if (node->rule && !map_get(moved, node->rule)) {
            MovedRule *copy = NEW(renaming->builder->arena, MovedRule);
            GradientRule rule = {rename_tensors(renaming, node->rule->operands),
                                 rename_tensors(renaming, node->rule->results), apply_moved_rule, copy};
            *copy = (MovedRule){rule, node->rule, renaming};
            map_put(moved, node->rule, &copy->rule);
        }
        node->rule = node->rule ? map_get(moved, node->rule) : NULL;
    }
}

void move_rules(Renaming *renaming, Nodes nodes) {
    move_each_rule(renaming, nodes, &(Map){.arena = renaming->builder->arena});
}

Node *clone_with_rules(Renaming *renaming, const Node *node) {
    Node *copy = clone_node(renaming, node);
    move_rules(renaming, (Nodes){&copy, 1, 1});
    return copy;
}
