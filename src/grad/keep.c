#include "grad/keep.h"

#include "grad/activity.h"
#include "grad/grad.h"
#include "grad/statement.h"
#include "ir/estimate.h"
#include "ir/loop.h"
#include "ir/rename.h"
#include "ir/rewrite.h"

#include <math.h>

/* Writing a byte and reading it back after it has left the nearer caches, in the units of scalar/op.h: about 16 cycles
 * for a 64-byte vector, in which time 32 instructions issue. Costs are per element, and that vector holds 16 of f32. */
enum { COST_PER_KEPT_BYTE = 8 };

/* Only elementwise definitions are recomputed, because only they give the same bits every time. */
static bool is_recomputable(const Tensor *tensor) {
    const Node *node = tensor->producer;
    return node && node->kind == NODE_DEFINE && node->reducer == OP_NONE &&
           (!node->rule || node->rule->results.count == 1);
}

/* Whether it is a local of the sweep's loop or of one around it. */
static bool varies(const Sweep *sweep, const Tensor *tensor) {
    for (; sweep && sweep->loop; sweep = sweep->outer)
        if (loop_defines(sweep->loop, tensor))
            return true;
    return false;
}

/* Regions. */

typedef struct {
    const Sweep *sweep;
    const Node *node;
    Nodes *nodes;
} Isolation;

static const Expr *isolate_load(Builder *builder, const Expr *x, void *data) {
    const Isolation *isolation = data;
    if (x->op != OP_LOAD || !x->tensor->producer || x->tensor->producer->kind == NODE_DEFINE)
        return x;
    Exprs indices = exprs_join(builder->arena, isolation->node->axes, isolation->node->reduced), axes = {0};
    FOR_EACH (index, indices)
        if (expr_uses(x, *index))
            PUSH(builder->arena, &axes, *index);
    if (!have_fixed_extents(axes) || 2 * typical_points(axes) > typical_volume(x->tensor->shape) ||
        !varies(isolation->sweep, x->tensor))
        return x;
    Tensor *region = add_define(builder, isolation->nodes, isolation->node->span, x->tensor->name, axes, x);
    renew_indices(builder, region->producer);
    if (map_get(isolation->sweep->active, x->tensor))
        map_add(isolation->sweep->active, region);
    return expr_load(builder, region, axes.items);
}

void isolate_regions(const Sweep *body, Node *loop) {
    Builder *builder = body->builder;
    Nodes nodes = {0};
    FOR_EACH (item, loop->body) {
        Node *node = *item;
        Isolation isolation = {body, node, &nodes};
        if (node->kind == NODE_UPDATE) {
            if (map_get(body->active, node->result))
                *node = as_assignment(builder, node);
            node->subscripts = exprs_copy(builder->arena, node->subscripts);
            FOR_EACH (subscript, node->subscripts)
                *subscript = expr_rewrite(builder, *subscript, isolate_load, &isolation);
            node->guard = expr_rewrite(builder, node->guard, isolate_load, &isolation);
        }
        bool is_region = node->kind == NODE_DEFINE && node->reducer == OP_NONE && node->value->op == OP_LOAD;
        if (node->result && !is_region)
            node->value = expr_rewrite(builder, node->value, isolate_load, &isolation);
        PUSH(builder->arena, &nodes, node);
    }
    loop->body = nodes;
}

/* The choice is a minimum cut. A tensor has two vertices, "computed" and "available". On the sink's side, the first
 * means that it is recomputed and the second that the reversed loop has it; between them lies the cost of keeping it.
 */

typedef struct Vertex Vertex;
typedef struct Edge Edge;

struct Edge {
    Vertex *to;
    Edge *reverse;
    double capacity; /* What is left of it. */
};

struct Vertex {
    LIST(Edge *) edges;
    int visit; /* The last search that reached it. */
};

typedef struct {
    Vertex computed, available;
} Choice;

typedef struct {
    const Sweep *sweep;
    Arena *arena;
    Map choices;
    Vertex source, sink;
    int search;
} Network;

static void connect(Network *network, Vertex *from, Vertex *to, double capacity) {
    Edge *pair = NEW_ARRAY(network->arena, Edge, 2);
    pair[0] = (Edge){to, &pair[1], capacity};
    pair[1] = (Edge){from, &pair[0], 0};
    PUSH(network->arena, &from->edges, &pair[0]);
    PUSH(network->arena, &to->edges, &pair[1]);
}

/* What a narrow dtype saves in bytes, it spends on packing. */
static double cost_of_keeping(const Tensor *tensor) {
    return COST_PER_KEPT_BYTE * fmax(dtype_bytes(tensor->dtype), sizeof(float)) *
           fmax(typical_volume(tensor->shape), 1);
}

static void require(Network *network, Tensor *tensor, Vertex *user);

static Choice *add_choice(Network *network, Tensor *tensor) {
    Choice *choice = NEW(network->arena, Choice);
    map_put(&network->choices, tensor, choice);
    bool is_local = loop_defines(network->sweep->loop, tensor);
    /* An enclosing loop keeps its own locals, once for all of this loop's iterations. */
    double sharers = is_local ? 1 : fmax(typical_value(network->sweep->loop->counter->extent), 1);
    connect(network, &choice->computed, &choice->available, ceil(cost_of_keeping(tensor) / sharers));
    if (!is_local || !is_recomputable(tensor)) {
        connect(network, &network->source, &choice->computed, INFINITY);
        return choice;
    }
    const Node *node = tensor->producer;
    connect(network, &network->source, &choice->computed,
            1 + typical_cost(network->arena, node->value) * typical_volume(tensor->shape));
    Tensors operands = gradient_operands(network->arena, node);
    FOR_EACH (operand, operands)
        require(network, *operand, &choice->computed);
    return choice;
}

static void require(Network *network, Tensor *tensor, Vertex *user) {
    Choice *choice = map_get(&network->choices, tensor);
    if (!choice && !varies(network->sweep, tensor))
        return;
    connect(network, &(choice ? choice : add_choice(network, tensor))->available, user, INFINITY);
}

/* Sends as much as it can, up to `limit`, along one path to the sink. */
static double augment(Network *network, Vertex *vertex, double limit) {
    if (vertex == &network->sink)
        return limit;
    vertex->visit = network->search;
    FOR_EACH (item, vertex->edges) {
        Edge *edge = *item;
        if (edge->capacity <= 0 || edge->to->visit == network->search)
            continue;
        double flow = augment(network, edge->to, fmin(limit, edge->capacity));
        if (flow > 0) {
            edge->capacity -= flow;
            edge->reverse->capacity += flow;
            return flow;
        }
    }
    return 0;
}

Restorations plan_restoration(const Sweep *body, Tensors needed) {
    Arena *arena = body->builder->arena;
    Network network = {.sweep = body, .arena = arena, .choices = {.arena = arena}};
    FOR_EACH (tensor, needed)
        require(&network, *tensor, &network.sink);
    do
        network.search++;
    while (augment(&network, &network.source, INFINITY) > 0);

    /* The search that failed marked the source's side. */
    Restorations restorations = {0};
    Tensors locals = loop_locals(arena, body->loop);
    FOR_EACH (local, locals) {
        const Choice *choice = map_get(&network.choices, *local);
        if (choice && choice->available.visit != network.search)
            PUSH(arena, &restorations, (Restoration){*local, choice->computed.visit != network.search});
    }
    return restorations;
}
