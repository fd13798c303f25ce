#include "grad/grad.h"

#include "grad/activity.h"
#include "grad/reverse.h"
#include "ir/rename.h"

Tensors differentiate(Builder *builder, Nodes *nodes, GradientRequest request) {
    Arena *arena = builder->arena;
    int count = nodes->count;
    const Node *last = count ? nodes->items[count - 1] : NULL;
    Nodes forward = {0};
    for (int n = 0; n <= request.enclosing.count; n++)
        FOR_EACH (node, *(n < request.enclosing.count ? request.enclosing.items[n] : nodes))
            PUSH(arena, &forward, *node);

    Map sources = {.arena = arena}, active = {.arena = arena};
    FOR_EACH (output, request.outputs)
        map_add(&sources, *output);
    mark_sources(arena, forward, &sources);
    FOR_EACH (wanted, request.wanted)
        if (map_get(&sources, *wanted))
            map_add(&active, *wanted);
    mark_dependents(arena, forward, &sources, &active);

    Sweep sweep = {
        .builder = builder, .nodes = nodes, .span = request.span, .active = &active, .gradients = {.arena = arena}};
    for (int n = 0; n < request.outputs.count; n++)
        add_gradient(&sweep, request.outputs.items[n], request.seeds.items[n]);
    reverse_nodes(&sweep, nodes, count);
    for (int n = request.enclosing.count - 1; n >= 0; n--)
        reverse_nodes(&sweep, request.enclosing.items[n], request.enclosing.items[n]->count);

    sweep.span = request.span;
    Tensors gradients = {0};
    FOR_EACH (wanted, request.wanted)
        PUSH(arena, &gradients,
             map_get(&sources, *wanted) ? in_dtype(&sweep, gradient_or_zeros(&sweep, *wanted), (*wanted)->dtype)
                                        : NULL);
    for (int n = nodes->count - 1; n >= 0 && nodes->items[n] != last; n--)
        renew_indices(builder, nodes->items[n]);
    return gradients;
}
