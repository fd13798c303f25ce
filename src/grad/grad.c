#include "grad/grad.h"

#include "grad/activity.h"
#include "grad/forward.h"
#include "grad/reverse.h"
#include "ir/rename.h"

/* What a request is about, in either direction. */
typedef struct {
    Nodes nodes;      /* All those so far. */
    const Node *last; /* Of the list that the derivative joins. */
    Map sources;      /* What the outputs were computed from. */
    Map active;
} Survey;

static Survey survey(Arena *arena, const Nodes *nodes, const GradientRequest *request) {
    Survey found = {.last = nodes->count ? nodes->items[nodes->count - 1] : NULL,
                    .sources = {.arena = arena},
                    .active = {.arena = arena}};
    for (int n = 0; n <= request->enclosing.count; n++)
        FOR_EACH (node, *(n < request->enclosing.count ? request->enclosing.items[n] : nodes))
            PUSH(arena, &found.nodes, *node);
    FOR_EACH (output, request->outputs)
        map_add(&found.sources, *output);
    mark_sources(arena, found.nodes, &found.sources);
    FOR_EACH (wanted, request->wanted)
        if (map_get(&found.sources, *wanted))
            map_add(&found.active, *wanted);
    mark_dependents(arena, found.nodes, &found.sources, &found.active);
    return found;
}

/* The derivative that the sweep has found for each tensor that is in the set, and NULL for the others. */
static Tensors finish(Sweep *sweep, const Survey *found, Tensors tensors, const Map *set) {
    Tensors derivatives = {0};
    FOR_EACH (tensor, tensors)
        PUSH(sweep->builder->arena, &derivatives,
             map_get(set, *tensor) ? in_dtype(sweep, gradient_or_zeros(sweep, *tensor), (*tensor)->dtype) : NULL);
    for (int n = sweep->nodes->count - 1; n >= 0 && sweep->nodes->items[n] != found->last; n--)
        renew_indices(sweep->builder, sweep->nodes->items[n]);
    return derivatives;
}

Tensors differentiate(Builder *builder, Nodes *nodes, GradientRequest request) {
    Arena *arena = builder->arena;
    int count = nodes->count;
    Survey found = survey(arena, nodes, &request);
    Sweep sweep = {builder, nodes, request.span, &found.active, .gradients = {.arena = arena}};
    for (int n = 0; n < request.outputs.count; n++)
        add_gradient(&sweep, request.outputs.items[n], request.seeds.items[n]);
    reverse_nodes(&sweep, nodes, count);
    for (int n = request.enclosing.count - 1; n >= 0; n--)
        reverse_nodes(&sweep, request.enclosing.items[n], request.enclosing.items[n]->count);
    sweep.span = request.span;
    return finish(&sweep, &found, request.wanted, &found.sources);
}

Tensors differentiate_forward(Builder *builder, Nodes *nodes, GradientRequest request) {
    Arena *arena = builder->arena;
    Survey found = survey(arena, nodes, &request);
    Sweep sweep = {builder, nodes, request.span, &found.active, .gradients = {.arena = arena}};
    for (int n = 0; n < request.wanted.count; n++) {
        add_gradient(&sweep, request.wanted.items[n], request.seeds.items[n]);
        total_gradient(&sweep, request.wanted.items[n]);
    }
    forward_nodes(&sweep, found.nodes);
    sweep.span = request.span;
    return finish(&sweep, &found, request.outputs, &found.active);
}
