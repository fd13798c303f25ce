/* What a load adds to a gradient takes one of three forms, so that the work follows the elements that were read:
 *   a gather over the whole tensor          dx[h] = sum(dy[h - r] * w[r] ...)
 *   a gather over one slice, added in place dx[t, i] += part[i]
 *   a scatter                               dx[ids[e], i] += part[e, i] */
#include "grad/sweep.h"

#include "grad/gather.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rewrite.h"

/* A read of less than this share of a tensor is added in place. Above it, a guarded gather is better, since it fuses
 * with the other contributions and needs no zeros first. */
static const double sparse_share = 1.0 / 8;

typedef struct {
    Tensors terms;
    LIST(Node) updates; /* To apply to the sum of the terms. */
} Gradient;

static Gradient *gradient_of(Sweep *sweep, const Tensor *tensor) {
    if (!map_get(&sweep->gradients, tensor))
        map_put(&sweep->gradients, tensor, NEW(sweep->builder->arena, Gradient));
    return map_get(&sweep->gradients, tensor);
}

const char *gradient_name(Builder *builder, const Tensor *tensor) {
    return format_string(builder->arena, "d_%s", tensor->name);
}

Tensor *new_gradient(Builder *builder, const Tensor *tensor) {
    return tensor_new(builder, gradient_name(builder, tensor), dtype_for_arithmetic(tensor->dtype), tensor->shape);
}

Tensor *in_dtype(Sweep *sweep, Tensor *tensor, DType dtype) {
    if (tensor->dtype == dtype)
        return tensor;
    Builder *builder = sweep->builder;
    Exprs axes = axes_for(builder, tensor->shape);
    const Expr *value = expr_cast(builder, expr_load(builder, tensor, axes.items), dtype);
    return add_define(builder, sweep->nodes, sweep->span, tensor->name, axes, value);
}

void add_gradient(Sweep *sweep, Tensor *tensor, Tensor *gradient) {
    if (!map_get(sweep->active, tensor))
        return;
    Gradient *sum = gradient_of(sweep, tensor);
    PUSH(sweep->builder->arena, &sum->terms, in_dtype(sweep, gradient, dtype_for_arithmetic(tensor->dtype)));
}

void replace_gradient(Sweep *sweep, Tensor *tensor, Tensor *gradient) {
    *gradient_of(sweep, tensor) = (Gradient){0};
    add_gradient(sweep, tensor, gradient);
}

static Tensor *sum_terms(Sweep *sweep, const Tensor *tensor, Tensors terms) {
    enum { MOST_TERMS = 128 }; /* In one node. Passes walk a node once for each operand. */
    if (terms.count == 1)
        return terms.items[0];
    Builder *builder = sweep->builder;
    Exprs axes = axes_for(builder, tensor->shape);
    const Expr *sum = expr_real(builder, dtype_for_arithmetic(tensor->dtype), 0);
    FOR_EACH (term, terms) {
        if (term > terms.items && (term - terms.items) % MOST_TERMS == 0) {
            Tensor *so_far = add_define(builder, sweep->nodes, sweep->span, gradient_name(builder, tensor), axes, sum);
            axes = axes_for(builder, tensor->shape);
            sum = expr_load(builder, so_far, axes.items);
        }
        sum = expr_binary(builder, OP_ADD, sum, expr_load(builder, *term, axes.items));
    }
    return add_define(builder, sweep->nodes, sweep->span, gradient_name(builder, tensor), axes, sum);
}

Tensor *gradient_or_zeros(Sweep *sweep, Tensor *tensor) {
    Gradient *gradient = gradient_of(sweep, tensor);
    Tensor *total = sum_terms(sweep, tensor, gradient->terms);
    FOR_EACH (update, gradient->updates) {
        update->base = total;
        total = add_update(sweep->builder, sweep->nodes, *update);
    }
    if (gradient->terms.count || gradient->updates.count)
        replace_gradient(sweep, tensor, total);
    return total;
}

Tensor *total_gradient(Sweep *sweep, Tensor *tensor) {
    const Gradient *gradient = gradient_of(sweep, tensor);
    return gradient->terms.count || gradient->updates.count ? gradient_or_zeros(sweep, tensor) : NULL;
}

/* Contributions. */

typedef struct {
    Tensor *tensor;
    Region region;
    const Expr *value;
    Exprs placing, summed; /* The region's variables: those that its subscripts use, and the others. */
} Contribution;

static Tensor *define_part(Sweep *sweep, const Tensor *tensor, Gather gather) {
    Builder *builder = sweep->builder;
    const Expr *value = adjoint_expr(builder, (Adjoint){gather.guard, gather.value});
    if (!gather.reduced.count && copied_tensor(gather.axes, value))
        return value->tensor;
    return add_reduction(builder, sweep->nodes, sweep->span, gradient_name(builder, tensor), gather.axes, OP_ADD,
                         gather.reduced, value);
}

static void add_in_place(Sweep *sweep, const Tensor *tensor, Region region, const Expr *value, bool may_collide) {
    Gradient *gradient = gradient_of(sweep, tensor);
    PUSH(sweep->builder->arena, &gradient->updates,
         (Node){.span = sweep->span,
                .axes = region.variables,
                .subscripts = region.subscripts,
                .guard = region.guard,
                .reducer = OP_ADD,
                .value = value,
                .may_collide = may_collide});
}

/* Sums over the indices that do not move the write first, where a tensor can hold those sums. */
static void scatter(Sweep *sweep, Contribution contribution) {
    Builder *builder = sweep->builder;
    Region region = contribution.region;
    const Expr *value = contribution.value;
    if (have_fixed_extents(contribution.placing)) {
        Exprs conditions = {0};
        expr_flatten(builder->arena, region.guard, OP_AND, &conditions);
        Gather sums = {contribution.placing, contribution.summed, expr_bool(builder, true), value};
        region = (Region){contribution.placing, sums.guard, region.subscripts};
        FOR_EACH (condition, conditions) {
            const Expr **guard = expr_uses_any(*condition, sums.reduced) ? &sums.guard : &region.guard;
            *guard = expr_and(builder, *guard, *condition);
        }
        value = expr_load(builder, define_part(sweep, contribution.tensor, sums), sums.axes.items);
    }
    add_in_place(sweep, contribution.tensor, region, value, !region_is_injective(builder, region));
}

static bool has_data_subscript(Region region) {
    FOR_EACH (subscript, region.subscripts)
        if ((*subscript)->has_load)
            return true;
    return false;
}

/* Gathers into a tensor of that shape, unless most of the work would be spent on zeros. Returns NULL then. */
static Tensor *gather_part(Sweep *sweep, Contribution contribution, Exprs subscripts, Exprs shape) {
    Builder *builder = sweep->builder;
    Region region = {contribution.region.variables, contribution.region.guard, subscripts};
    double share = typical_points(contribution.placing) / typical_volume(shape);
    bool reduces = typical_points(contribution.summed) > 1, on_data = has_data_subscript(region);
    if (on_data ? sweep->loop || reduces : share < sparse_share)
        return NULL;
    if (reduces && share <= 0.5 && region_is_injective(builder, (Region){contribution.placing, NULL, subscripts}))
        return NULL;
    Gather gather;
    if (!solve_gather(builder, region, contribution.value, shape, &gather) || (on_data && gather.reduced.count))
        return NULL;
    return define_part(sweep, contribution.tensor, gather);
}

/* Whether the subscripts that use none of the region's variables pick out a slice that is worth treating alone. */
static bool reads_one_slice(Contribution contribution) {
    double share = 1;
    for (int axis = 0; axis < contribution.tensor->shape.count; axis++) {
        const Expr *subscript = contribution.region.subscripts.items[axis];
        if (!expr_uses_any(subscript, contribution.placing))
            share /=
                expr_is_constant(subscript) ? typical_value(contribution.tensor->shape.items[axis]) : 2 / sparse_share;
    }
    return share < sparse_share;
}

static bool add_to_slice(Sweep *sweep, Contribution contribution) {
    Arena *arena = sweep->builder->arena;
    Exprs subscripts = exprs_copy(arena, contribution.region.subscripts), moving = {0}, shape = {0};
    for (int axis = 0; axis < subscripts.count; axis++) {
        if (expr_uses_any(subscripts.items[axis], contribution.placing)) {
            PUSH(arena, &moving, subscripts.items[axis]);
            PUSH(arena, &shape, contribution.tensor->shape.items[axis]);
        }
    }
    Tensor *part = gather_part(sweep, contribution, moving, shape);
    if (!part)
        return false;
    Exprs axes = axes_for(sweep->builder, shape);
    for (int axis = 0, n = 0; axis < subscripts.count; axis++)
        if (expr_uses_any(subscripts.items[axis], contribution.placing))
            subscripts.items[axis] = axes.items[n++];
    add_in_place(sweep, contribution.tensor, (Region){axes, NULL, subscripts},
                 expr_load(sweep->builder, part, axes.items), false);
    return true;
}

static bool add_to_whole(Sweep *sweep, Contribution contribution) {
    Tensor *part = gather_part(sweep, contribution, contribution.region.subscripts, contribution.tensor->shape);
    if (part)
        add_gradient(sweep, contribution.tensor, part);
    return part != NULL;
}

void add_adjoint(Sweep *sweep, Exprs variables, LoadAdjoint read) {
    if (!map_get(sweep->active, read.load->tensor) || expr_is(read.adjoint.condition, false))
        return;
    Contribution contribution = {.tensor = read.load->tensor,
                                 .region = {variables, read.adjoint.condition, read.load->operands},
                                 .value = read.adjoint.value};
    FOR_EACH (variable, variables)
        PUSH(sweep->builder->arena, expr_uses(read.load, *variable) ? &contribution.placing : &contribution.summed,
             *variable);
    if (!(reads_one_slice(contribution) ? add_to_slice : add_to_whole)(sweep, contribution))
        scatter(sweep, contribution);
}
