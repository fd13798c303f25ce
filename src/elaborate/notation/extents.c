/* Finds each index's extent, in rounds. A round takes the subscripts with exactly one unknown index, and gives that
 * index the largest extent that keeps all of them in bounds.
 *   y[p] = sum(x[2*p + r] * w[r])    round 1: r < len(w);  round 2: 2*p + len(w) - 1 < len(x) */
#include "elaborate/notation/notation.h"
#include "ir/index.h"

#include <stdlib.h>

typedef struct {
    Elaborator *self;
    Notation *notation;
    Resolver resolver;
} Solver;

/* One subscript of one access. */
typedef struct {
    const Deferred *deferred;
    int axis;
    const Expr *subscript, *length;
    bool is_bare;
} Use;

typedef LIST(Use) Uses;

/* A guarded subscript counts only if it is a bare index that the guard does not compare with a constant. */
static Uses collect_uses(const Solver *solver) {
    Uses uses = {0};
    FOR_EACH (deferred, solver->notation->deferred)
        for (int axis = 0; axis < deferred->access.subscripts.count; axis++) {
            Use use = {deferred, axis, deferred->access.subscripts.items[axis], deferred->access.shape.items[axis],
                       deferred->bare_axes >> axis & 1};
            if (!deferred->guard.is_present || (use.is_bare && exprs_find(deferred->guard.compared, use.subscript) < 0))
                PUSH(solver->self->arena, &uses, use);
        }
    return uses;
}

static void require_equal_bare_axes(const Solver *solver, Uses uses) {
    Elaborator *self = solver->self;
    Map first_uses = {.arena = self->arena};
    FOR_EACH (use, uses) {
        Index *index = use->is_bare ? index_of(solver->notation, use->subscript) : NULL;
        if (!index || index->is_stated)
            continue;
        const Use *first = map_get(&first_uses, index);
        self->at.activation = use->deferred->activation;
        if (!first)
            map_put(&first_uses, index, use);
        else if (!same_size(self, first->length, use->length))
            reject(self, use->deferred->span, "indices never broadcast: slice the longer axis, or state the extent",
                   "`%s` runs over axes of different lengths: %s in %s, and %s in %s", quote(self, index->span),
                   describe_size(self, first->length), quote(self, first->deferred->span),
                   describe_size(self, use->length), quote(self, use->deferred->span));
        if (use->deferred->access.is_write)
            index->extent = use->length;
    }
}

/* Whether every index in `x`, but `sought`, has an extent that is made of constants and such indices. */
static bool is_known(const Solver *solver, const Expr *x, const Expr *sought) {
    FOR_EACH (variable, x->variables) {
        const Index *index = index_of(solver->notation, *variable);
        if (*variable != sought && (index ? !index->extent || !is_known(solver, index->extent, NULL)
                                          : !is_made_of_sizes(solver->self, *variable)))
            return false;
    }
    return !x->has_load;
}

/* The greatest value of `index` for which x <= limit, or x >= limit, whatever the other indices are.
 * NULL if x is not of the form (a*index + rest) // d, or if a greater index only helps. */
static const Expr *greatest_value(Solver *solver, const Expr *x, const Expr *index, const Expr *limit, bool is_upper) {
    Builder *builder = solver->self->builder;
    Linear sum = index_linear(x);
    int found = 0;
    while (!expr_uses(sum.terms[found], index))
        found++;
    const Expr *term = sum.terms[found];
    int64_t coefficient = sum.coefficients[found];
    const Expr *rest = index_subtract(builder, x, index_scale(builder, term, coefficient));
    if (expr_uses(rest, index))
        return NULL;
    rest = resolve(&solver->resolver, rest);
    Exprs others = {0};
    collect_indices(builder->arena, rest, &others);
    const Expr *worst = index_bound(builder, rest, others, is_upper);
    if (!worst)
        return NULL;

    const Expr *room = index_scale(builder, index_subtract(builder, limit, worst), coefficient > 0 ? 1 : -1);
    bool bounds_above = is_upper == (coefficient > 0);
    const Expr *bound = (bounds_above ? index_divide : index_divide_up)(builder, room, llabs(coefficient));
    if (term == index)
        return bounds_above ? bound : NULL;
    const Expr *divisor = term->op == OP_FLOOR_DIVIDE ? term->operands.items[1] : NULL;
    if (!divisor || !expr_is_constant(divisor) || llabs(coefficient) != 1)
        return NULL;
    int64_t size = divisor->value.integer;
    return greatest_value(solver, term->operands.items[0], index,
                          index_offset(builder, index_scale(builder, bound, size), bounds_above ? size - 1 : 0),
                          bounds_above);
}

static const Expr *extent_allowed(Solver *solver, const Use *use, const Expr *index) {
    Builder *builder = solver->self->builder;
    if (!expr_uses(use->subscript, index) || !is_known(solver, use->subscript, index))
        return NULL;
    const Expr *last = greatest_value(solver, use->subscript, index, index_offset(builder, use->length, -1), true);
    last = last ? last : greatest_value(solver, use->subscript, index, index_constant(builder, 0), false);
    const Expr *extent = last ? index_offset(builder, last, 1) : NULL;
    if (!extent || extent == use->length || is_positive_size(solver->self, use->length))
        return extent;
    return fixed(solver->self, use->length);
}

static const Expr *require_room(Solver *solver, const Use *use, const Index *index, const Expr *extent) {
    Elaborator *self = solver->self;
    if (extent == use->length || is_positive_size(self, extent))
        return extent;
    self->at.activation = use->deferred->activation;
    reject(self, use->deferred->span,
           format_string(self->arena, "axis %d has length %s", use->axis, describe_size(self, use->length)),
           "`%s` has no room: %s is out of bounds even when it is 0", quote(self, index->span),
           quote(self, use->deferred->span));
}

static const Expr *find_extent(Solver *solver, Uses uses, const Index *index) {
    const Expr *extent = NULL;
    bool is_empty = false;
    FOR_EACH (use, uses)
        is_empty |= expr_is(use->length, 0) && extent_allowed(solver, use, index->placeholder);
    if (is_empty)
        return index_constant(solver->self->builder, 0);
    FOR_EACH (use, uses) {
        const Expr *allowed = extent_allowed(solver, use, index->placeholder);
        if (!allowed)
            continue;
        allowed = require_room(solver, use, index, allowed);
        extent = extent ? index_min(solver->self->builder, extent, allowed) : allowed;
    }
    return extent;
}

static bool solve_round(Solver *solver, Uses uses) {
    int count = solver->notation->indices.count;
    Index **indices = solver->notation->indices.items;
    const Expr **found = NEW_ARRAY(solver->self->arena, const Expr *, count);
    bool has_progressed = false;
    for (int n = 0; n < count; n++)
        found[n] = indices[n]->extent ? NULL : find_extent(solver, uses, indices[n]);
    for (int n = 0; n < count; n++) {
        has_progressed |= found[n] != NULL;
        indices[n]->extent = found[n] ? found[n] : indices[n]->extent;
    }
    return has_progressed;
}

void solve_extents(Elaborator *self, Notation *notation) {
    Activation *activation = self->at.activation;
    Solver solver = {self, notation, new_resolver(self, notation)};
    Uses uses = collect_uses(&solver);
    require_equal_bare_axes(&solver, uses);
    while (solve_round(&solver, uses))
        spend(self, (int64_t)uses.count * notation->indices.count);
    self->at.activation = activation;

    FOR_EACH (index, notation->indices) {
        if ((*index)->extent)
            continue;
        const char *name = quote(self, (*index)->span);
        reject(self, (*index)->span,
               format_string(self->arena,
                             "state the result's shape on the line before, as in `y: [M, N]`, or give a "
                             "reduction's range, as in `sum(... for %s in range(n))`",
                             name),
               "cannot tell the extent of `%s` from the subscripts that use it", name);
    }
}
