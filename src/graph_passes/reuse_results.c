/* On a grid, takes a gradient's long sum from a result of the forward phase. Softmax's gradient in attention has such a
 * sum, which would otherwise need a sweep of its own over both of the large products.
 *   before: y[i, d] = sum(p[i, j] * v[j, d]);  g[i, j] = sum(dy[i, d] * v[j, d]);  t[i] = sum(g[i, j] * p[i, j])
 *   after:  the same, but t[i] = sum(dy[i, d] * y[i, d]) */
#include "graph_passes/passes.h"

#include "cost/cycles.h"
#include "graph_passes/edit.h"
#include "ir/index.h"
#include "ir/product.h"

enum { LEAST_SAVING = 4, LONGEST_PRODUCT = 16, DEEPEST_SIGHT = 6 };

static bool is_lone_sum(const Node *node) {
    return node && node->kind == NODE_DEFINE && node->reducer == OP_ADD && node->reduced.count == 1 &&
           dtype_is_float(node->value->dtype) && index_is_size(node->reduced.items[0]->extent);
}

static const Expr *value_at(Builder *builder, const Expr *load) {
    const Node *node = load->tensor->producer;
    return expr_substitute(builder, node->value, node->axes, load->operands.items);
}

typedef struct {
    double least_elements;
    int depth;
} Sight;

/* Looks through large elementwise tensors, so that it does not matter which of them are stored. */
static const Expr *see_through(Builder *builder, const Expr *x, void *data) {
    const Sight *sight = data;
    if (x->op != OP_LOAD || !is_pointwise(x->tensor->producer) || !sight->depth ||
        typical_elements(x->tensor) < sight->least_elements)
        return x;
    return expr_rewrite(builder, value_at(builder, x), see_through, &(Sight){sight->least_elements, sight->depth - 1});
}

static void add_factors(Arena *arena, const Expr *x, Exprs *factors) {
    if (x->op != OP_MULTIPLY || factors->count >= LONGEST_PRODUCT) {
        PUSH(arena, factors, x);
        return;
    }
    FOR_EACH (operand, x->operands)
        add_factors(arena, *operand, factors);
}

static Exprs factors_of(Builder *builder, const Expr *x, double least_elements) {
    Exprs factors = {0};
    add_factors(builder->arena, expr_rewrite(builder, x, see_through, &(Sight){least_elements, DEEPEST_SIGHT}),
                &factors);
    return factors;
}

/* t[i] as a sum over both j and d. */
typedef struct {
    Builder *builder;
    Node *node;
    const Expr *across, *depth; /* j and d */
    double elements;            /* Of g. */
    Exprs factors;
} DoubleSum;

static bool find_double_sum(Builder *builder, Node *node, DoubleSum *sum) {
    if (!is_lone_sum(node) || node->phase != PHASE_BACKWARD)
        return false;
    const Expr *across = node->reduced.items[0];
    double elements = typical_points(node->axes) * typical_value(across->extent);
    Exprs factors = factors_of(builder, node->value, elements);
    for (int n = 0; n < factors.count; n++) {
        const Node *inner = factors.items[n]->op == OP_LOAD ? factors.items[n]->tensor->producer : NULL;
        if (!is_lone_sum(inner) || inner->phase != PHASE_BACKWARD ||
            LEAST_SAVING * typical_points(inner->reduced) > typical_value(across->extent) ||
            !expr_is(bounds_condition(builder, factors.items[n], (Exprs){0}), true))
            continue;
        const Expr *depth = index_variable(builder, inner->reduced.items[0]->name, inner->reduced.items[0]->extent);
        const Expr *term =
            expr_substitute_one(builder, value_at(builder, factors.items[n]), inner->reduced.items[0], depth);
        factors.items[n] = factors.items[--factors.count];
        add_factors(builder->arena, term, &factors);
        *sum = (DoubleSum){builder, node, across, depth, elements, factors};
        return true;
    }
    return false;
}

/* A guess at what one of the result's axes is in the sum, from a tensor that both read. */
static const Expr *counterpart(const DoubleSum *sum, Exprs own_loads, const Expr *axis) {
    Exprs loads = exprs_parts(sum->builder->arena, sum->factors, true);
    FOR_EACH (own, own_loads)
        FOR_EACH (load, loads) {
            int place = (*own)->tensor == (*load)->tensor ? exprs_find((*own)->operands, axis) : -1;
            if (place >= 0 && exprs_find(sum->node->axes, (*load)->operands.items[place]) >= 0)
                return (*load)->operands.items[place];
        }
    return expr_is(axis->extent, 1) ? index_constant(sum->builder, 0) : sum->depth;
}

/* Returns the sum's term over d alone, or NULL unless the result is its sum over j. */
static const Expr *term_with_result(const DoubleSum *sum, const Node *result) {
    Builder *builder = sum->builder;
    Arena *arena = builder->arena;
    if (!is_lone_sum(result) || result->phase == PHASE_BACKWARD ||
        result->reduced.items[0]->extent != sum->across->extent ||
        typical_points(result->axes) != typical_points(sum->node->axes) * typical_value(sum->depth->extent))
        return NULL;
    Exprs own = factors_of(builder, result->value, sum->elements), loads = exprs_parts(arena, own, true), values = {0};
    FOR_EACH (axis, result->axes) {
        PUSH(arena, &values, counterpart(sum, loads, *axis));
        if (!expr_is((*axis)->extent, 1) && values.items[values.count - 1]->extent != (*axis)->extent)
            return NULL;
    }
    const Expr *term = expr_load(builder, result->result, values.items);
    PUSH(arena, &values, sum->across);
    Exprs rest = exprs_copy(arena, sum->factors), indices = exprs_join(arena, result->axes, result->reduced);
    FOR_EACH (factor, own) {
        int place = exprs_find(rest, expr_substitute(builder, *factor, indices, values.items));
        if (place < 0)
            return NULL;
        rest.items[place] = rest.items[--rest.count];
    }
    FOR_EACH (factor, rest)
        term = expr_binary(builder, OP_MULTIPLY, term, *factor);
    return expr_uses(term, sum->across) ? NULL : term;
}

void reuse_results(Plan *plan) {
    Nodes nodes = is_grid(plan->target) ? plan->graph->nodes : (Nodes){0};
    FOR_EACH (node, nodes) {
        DoubleSum sum;
        if (!find_double_sum(plan->builder, *node, &sum))
            continue;
        const Expr *term = NULL;
        for (Node **result = nodes.items; result < node && !term; result++)
            term = term_with_result(&sum, *result);
        if (term) {
            (*node)->value = term;
            (*node)->reduced = exprs_copy(plan->builder->arena, sum.depth->variables);
        }
    }
}
