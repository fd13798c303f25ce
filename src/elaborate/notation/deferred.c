/* The second half of a statement with indices: once extents are known, does what its evaluation deferred. */
#include "elaborate/arithmetic.h"
#include "elaborate/notation/notation.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <stdlib.h>

Resolver new_resolver(Elaborator *self, const Notation *notation) {
    return (Resolver){self, notation, {.arena = self->arena}};
}

static const Expr *resolve_part(Builder *builder, const Expr *x, void *data) {
    Resolver *resolver = data;
    Tensor *tensor = x->op == OP_LOAD ? map_get(&resolver->notation->tensor_of, x->tensor) : NULL;
    if (tensor)
        return expr_load(builder, tensor, x->operands.items);
    const Index *index = x->op == OP_VARIABLE ? index_of(resolver->notation, x) : NULL;
    if (!index)
        return x;
    if (!map_get(&resolver->variables, x))
        map_put(&resolver->variables, x, index_variable(builder, x->name, resolve(resolver, index->extent)));
    return map_get(&resolver->variables, x);
}

const Expr *resolve(Resolver *resolver, const Expr *x) {
    return expr_rewrite(resolver->self->builder, x, resolve_part, resolver);
}

Exprs resolve_all(Resolver *resolver, Exprs expressions) {
    Exprs resolved = exprs_copy(resolver->self->arena, expressions);
    FOR_EACH (x, resolved)
        *x = resolve(resolver, *x);
    return resolved;
}

/* Bounds and requirements. */

/* What holds wherever the deferred thing is evaluated: its guard, and that no index in scope has an empty range. */
static const Expr *resolve_guard(Resolver *resolver, const Deferred *deferred) {
    Builder *builder = resolver->self->builder;
    Exprs scope = {0};
    for (const Binding *binding = deferred->scope; binding; binding = binding->outer)
        scope = exprs_join(builder->arena, binding->placeholders, scope);
    const Expr *guard = resolver->self->at.guard;
    FOR_EACH (placeholder, scope) {
        const Expr *extent = resolve(resolver, *placeholder)->extent;
        guard = expr_and(builder, guard, index_less(builder, index_constant(builder, 0), extent));
    }
    return expr_and(builder, guard, resolve(resolver, deferred->guard.condition));
}

static void finish_condition(Resolver *resolver, const Deferred *deferred) {
    Elaborator *self = resolver->self;
    self->at.guard = resolve_guard(resolver, deferred);
    if (deferred->kind == DEFERRED_ACCESS) {
        Access access = deferred->access;
        access.subscripts = resolve_all(resolver, access.subscripts);
        require_in_bounds(self, access);
    } else {
        const Expr *shown = deferred->shown ? resolve(resolver, deferred->shown) : NULL;
        require_that(self, deferred->span, resolve(resolver, deferred->condition), shown, deferred->message);
    }
}

/* Nodes. */

static const Expr *tighter(Elaborator *self, const Expr *bound, const Expr *other) {
    if (!other || !is_made_of_sizes(self, other))
        return bound;
    return bound ? index_min(self->builder, bound, other) : other;
}

/* The most values that an index with a varying range can take: what its range allows, and what the axes that it
 * steps along do. */
static const Expr *capacity_of(Elaborator *self, const Notation *notation, const Expr *placeholder,
                               const Expr *extent) {
    Exprs varying = {0};
    collect_indices(self->arena, extent, &varying);
    Exprs dependencies = extents_of(self->arena, varying);
    PUSH(self->arena, &dependencies, extent);
    FOR_EACH (x, dependencies)
        FOR_EACH (variable, (*x)->variables)
            if (!is_made_of_sizes(self, *variable))
                PUSH(self->arena, &varying, *variable);
    const Expr *capacity = tighter(self, NULL, index_bound(self->builder, extent, varying, true));
    FOR_EACH (deferred, notation->deferred)
        for (int axis = 0; !deferred->guard.is_present && axis < deferred->access.subscripts.count; axis++) {
            const Expr *subscript = deferred->access.subscripts.items[axis];
            int64_t step = llabs(index_coefficient(subscript, placeholder));
            if (step > 0 && index_is_linear_in(subscript, placeholder))
                capacity =
                    tighter(self, capacity, index_divide_up(self->builder, deferred->access.shape.items[axis], step));
        }
    if (!capacity)
        reject(self, index_of(notation, placeholder)->span, "limit the range with a constant, as in range(min(n, 512))",
               "an inner reduction keeps a value for each `%s`, so the range of `%s` needs a limit", placeholder->name,
               placeholder->name);
    return index_max(self->builder, capacity, index_constant(self->builder, 0));
}

/* A tensor's shape cannot vary, so an axis whose range does is given its capacity, and filtered. */
static void finish_node(Resolver *resolver, Notation *notation, const Deferred *deferred) {
    Elaborator *self = resolver->self;
    Reducer reduction = deferred->reduction;
    const Expr *in_range = expr_bool(self->builder, true);
    FOR_EACH (placeholder, reduction.axes) {
        const Expr *extent = resolve(resolver, index_of(notation, *placeholder)->extent);
        if (is_made_of_sizes(self, extent))
            continue;
        const Expr *axis =
            index_variable(self->builder, (*placeholder)->name, capacity_of(self, notation, *placeholder, extent));
        map_put(&resolver->variables, *placeholder, axis);
        in_range = expr_and(self->builder, in_range, index_less(self->builder, axis, extent));
    }
    reduction.axes = resolve_all(resolver, reduction.axes);
    reduction.reduced = resolve_all(resolver, reduction.reduced);
    reduction.term = resolve(resolver, reduction.term);
    reduction.filter = expr_and(self->builder, in_range, resolve(resolver, reduction.filter));
    map_put(&notation->tensor_of, deferred->stand_in, emit_reduction(self, reduction));
}

static void finish_rule(const Notation *notation, GradientRule *rule) {
    FOR_EACH (operand, rule->operands)
        *operand = map_get(&notation->tensor_of, *operand);
    FOR_EACH (result, rule->results) {
        *result = map_get(&notation->tensor_of, *result);
        (*result)->producer->rule = rule;
    }
}

Notation *finish_notation(Elaborator *self) {
    Notation *notation = self->at.notation;
    unbind_to(self, NULL);
    self->at.notation = NULL;
    solve_extents(self, notation);
    Place place = self->at;
    FOR_EACH (deferred, notation->deferred) {
        Resolver resolver = new_resolver(self, notation);
        self->at.activation = deferred->activation;
        if (deferred->kind == DEFERRED_NODE)
            finish_node(&resolver, notation, deferred);
        else if (deferred->kind == DEFERRED_RULE)
            finish_rule(notation, deferred->rule);
        else
            finish_condition(&resolver, deferred);
        self->at = place;
    }
    return notation;
}

Tensor *resolve_definition(Elaborator *self, const Notation *notation, Exprs placeholders, Value scalar, DType dtype) {
    Resolver resolver = new_resolver(self, notation);
    Exprs axes = resolve_all(&resolver, placeholders);
    bool is_hoisted = scalar.expr->op == OP_LOAD && map_get(&notation->tensor_of, scalar.expr->tensor);
    scalar.expr = resolve(&resolver, scalar.expr);
    const Expr *value = stored(self, self->at.statement, scalar, dtype);
    if (is_hoisted && value == scalar.expr && exprs_equal(value->operands, axes))
        return value->tensor;
    return emit_define(self, axes, value);
}
