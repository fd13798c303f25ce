#include "elaborate/bounds.h"

#include "elaborate/arithmetic.h"
#include "elaborate/lengths.h"
#include "elaborate/notation/notation.h"
#include "ir/index.h"
#include "ir/prove.h"
#include "ir/rewrite.h"

#include <inttypes.h>
#include <string.h>

static bool is_index(const Expr *variable) {
    return variable->slot < 0;
}

void collect_indices(Arena *arena, const Expr *x, Exprs *indices) {
    FOR_EACH (variable, x->variables)
        if (is_index(*variable) && exprs_find(*indices, *variable) < 0) {
            collect_indices(arena, (*variable)->extent, indices);
            PUSH(arena, indices, *variable);
        }
}

/* Whether it, and the extent of each index in it, are free of loads, counters, run-time numbers and lengths from data.
 */
static bool is_static(const Elaborator *self, const Expr *x) {
    FOR_EACH (variable, x->variables)
        if (is_index(*variable) ? !is_static(self, (*variable)->extent)
                                : !is_made_of_sizes(self, *variable) || depends_on_data(self, *variable))
            return false;
    return !x->has_load;
}

const Expr *is_between(Elaborator *self, const Expr *x, int64_t lowest, int64_t highest) {
    Builder *builder = self->builder;
    return expr_and(builder, expr_binary(builder, OP_LESS_EQUAL, expr_integer(builder, DTYPE_I64, lowest), x),
                    expr_binary(builder, OP_LESS_EQUAL, x, expr_integer(builder, DTYPE_I64, highest)));
}

/* Checks at run time. */

/* A check evaluates it by itself: it has no indices, and loads only tensors of rank 0. */
static bool is_for_host(Elaborator *self, const Expr *x) {
    Exprs indices = {0}, loads = {0};
    collect_indices(self->arena, x, &indices);
    expr_collect_loads(self->arena, x, &loads);
    FOR_EACH (load, loads)
        if ((*load)->operands.count > 0)
            return false;
    return indices.count == 0;
}

/* `offender` is an I64. The check shows it, and then `limit` if there is one. */
static void emit_check(Elaborator *self, Span span, const Expr *condition, const Expr *offender, const Expr *limit,
                       const char *message) {
    Builder *builder = self->builder;
    const Expr *violated = expr_and(builder, self->at.guard, expr_not(builder, condition));
    if (expr_is(violated, false))
        return;
    if (!is_for_host(self, violated) || !is_for_host(self, offender)) {
        const Expr *nothing = expr_integer(builder, DTYPE_I64, INT64_MIN);
        const Expr *something =
            expr_binary(builder, OP_MAXIMUM, offender, expr_integer(builder, DTYPE_I64, INT64_MIN + 1));
        const Expr *candidate = expr_select(builder, violated, something, nothing);
        Exprs indices = {0};
        collect_indices(self->arena, self->at.guard, &indices);
        collect_indices(self->arena, candidate, &indices);
        Tensor *worst = emit_reduce(self, (Exprs){0}, OP_MAXIMUM, indices, candidate);
        worst->name = "offender";
        offender = expr_load(builder, worst, NULL);
        violated = expr_binary(builder, OP_NOT_EQUAL, offender, nothing);
    }
    Diagnostic located = locate(self, span, message);
    Node *check = NEW(self->arena, Node);
    *check = (Node){.kind = NODE_CHECK, .span = located.span, .message = located.message};
    check->value = expr_not(builder, violated);
    if (strstr(message, "{}"))
        PUSH(self->arena, &check->shown, expr_cast(builder, offender, DTYPE_INDEX));
    if (limit)
        PUSH(self->arena, &check->shown, limit);
    PUSH(self->arena, self->at.nodes, check);
}

void require_that(Elaborator *self, Span span, const Expr *condition, const Expr *shown, const char *message) {
    if (expr_is(condition, true))
        return;
    if (is_plain_size(self, condition) && size_now(self, condition) && decide_on_sizes(self, condition))
        return;
    if (self->at.notation) {
        defer_requirement(self, span, condition, shown, message);
        return;
    }
    if (!shown && expr_is(condition, false) && expr_is(self->at.guard, true))
        reject(self, span, NULL, "%s", message);
    if (condition->has_load || !is_provable(self->builder, self->at.guard, condition))
        emit_check(self, span, condition, shown ? shown : expr_integer(self->builder, DTYPE_I64, 0), NULL, message);
}

/* Subscripts. */

/* Whether the bounds of a subscript are also values that it takes. */
static bool has_exact_bounds(Elaborator *self, const Expr *subscript) {
    Linear sum = index_linear(subscript);
    for (int n = 0; n < sum.count; n++) {
        const Expr *term = sum.terms[n];
        if (!is_for_host(self, term->op == OP_VARIABLE && is_index(term) ? term->extent : term))
            return false;
    }
    return true;
}

const char *without_placeholders(Elaborator *self, const char *text) {
    Text plain = {.arena = self->arena};
    for (; *text; text++)
        text_format(&plain, text[0] == '{' && text[1] == '}' ? "%c " : "%c", *text);
    return text_string(&plain);
}

static const Expr *lies_between(Builder *builder, const Expr *x, const Expr *lowest, const Expr *end) {
    x = expr_cast(builder, x, DTYPE_I64);
    return expr_and(builder, expr_binary(builder, OP_LESS_EQUAL, expr_cast(builder, lowest, DTYPE_I64), x),
                    expr_binary(builder, OP_LESS, x, expr_cast(builder, end, DTYPE_I64)));
}

/* An index over a range from data, as p in x[start[i] + p], whose ends are all that need checking; or NULL. */
static const Expr *ragged_index(Elaborator *self, const Expr *subscript) {
    Exprs indices = {0};
    collect_indices(self->arena, self->at.guard, &indices);
    collect_indices(self->arena, subscript, &indices);
    const Expr *last = indices.count ? indices.items[indices.count - 1] : NULL;
    bool fits = last && last->extent->has_load && !expr_uses(self->at.guard, last) &&
                index_coefficient(subscript, last) == 1 && index_is_linear_in(subscript, last);
    return fits ? last : NULL;
}

static void check_at_run_time(Elaborator *self, const Access *access, int axis, const Expr *lowest) {
    Builder *builder = self->builder;
    const Expr *subscript = access->subscripts.items[axis], *extent = access->shape.items[axis];
    const Expr *holds = lies_between(builder, subscript, lowest, extent), *offender = subscript;
    const Expr *ragged = ragged_index(self, subscript), *low = NULL, *high = NULL;
    Exprs indices = {0};
    if (has_exact_bounds(self, subscript) && is_for_host(self, self->at.guard)) {
        collect_indices(self->arena, subscript, &indices);
        low = index_bound(builder, subscript, indices, false);
        high = index_bound(builder, subscript, indices, true);
    } else if (ragged) {
        indices = ragged->variables;
        low = index_subtract(builder, subscript, ragged);
        high = index_add(builder, low, index_offset(builder, ragged->extent, -1));
    }
    if (low) {
        const Expr *low_holds = lies_between(builder, low, lowest, extent);
        holds = expr_and(builder, low_holds, lies_between(builder, high, lowest, extent));
        FOR_EACH (index, indices)
            holds = expr_or(builder, holds, index_less(builder, (*index)->extent, index_constant(builder, 1)));
        offender = expr_select(builder, low_holds, high, low);
    }
    const char *message = format_string(
        self->arena, "%s is out of bounds: it %s position {} of axis %d, whose length is {}",
        without_placeholders(self, quote(self, access->syntax->span)), access->is_write ? "writes" : "reads", axis);
    emit_check(self, access->syntax->span, holds, expr_cast(builder, offender, DTYPE_I64), extent, message);
}

static const char *describe_position(Elaborator *self, const Access *access, Proof proof) {
    Text text = {.arena = self->arena};
    FOR_EACH (subscript, access->subscripts) {
        const Expr *position = *subscript;
        for (int n = 0; position && n < proof.variables.count; n++)
            position = expr_substitute_one(self->builder, position, proof.variables.items[n],
                                           index_constant(self->builder, proof.values.items[n]));
        text_add(&text, subscript == access->subscripts.items ? "" : ", ");
        if (position && expr_is_constant(position))
            text_format(&text, "%" PRId64, position->value.integer);
        else
            text_add(&text, "_");
    }
    return text_string(&text);
}

static _Noreturn void reject_access(Elaborator *self, const Access *access, int axis, Proof proof) {
    Span span = access->syntax->span;
    const char *whole = quote(self, span), *object = quote(self, part(access->syntax, 0)->span);
    if (proof.verdict != VERDICT_REFUTED)
        reject(self, span, "guard it with `if`, or limit the subscript with min and max",
               "%s cannot be proved to stay in bounds on axis %d, whose length is %s", whole, axis,
               describe_size(self, access->shape.items[axis]));
    if (expr_is_constant(access->subscripts.items[axis]))
        reject(self, span, NULL, "%s is out of bounds: axis %d of %s has length %s", whole, axis, object,
               describe_size(self, access->shape.items[axis]));
    Text values = {.arena = self->arena};
    for (int n = 0; n < proof.variables.count; n++)
        text_format(&values, "%s%s = %" PRId64, n > 0 ? ", " : "", proof.variables.items[n]->name,
                    proof.values.items[n]);
    const char *help =
        access->is_write
            ? format_string(self->arena, "%s has shape %s", object, describe_shape(self, access->shape))
            : format_string(self->arena,
                            "%s has shape %s: read from pad(%s, (before, after)), or guard the read with `if`", object,
                            describe_shape(self, access->shape), object);
    reject(self, span, help, "%s is out of bounds: it %s %s[%s] at %s", whole, access->is_write ? "writes" : "reads",
           object, describe_position(self, access, proof), text_string(&values));
}

/* Lets a proof see a guard such as `ids[i] < n` as a fact about the subscript `ids[i]`. */
static const Expr *compare_as_indices(Builder *builder, const Expr *x, void *self) {
    if ((x->op != OP_LESS && x->op != OP_LESS_EQUAL) || dtype_is_float(x->operands.items[0]->dtype))
        return x;
    return expr_binary(builder, x->op, as_index(self, x->operands.items[0]), as_index(self, x->operands.items[1]));
}

/* x[3] is in bounds if len(x) > 3. Sizes for which no such condition is found become constants. */
static bool is_kept_in_bounds_by_sizes(Elaborator *self, const Expr *subscript, Exprs indices, const Expr *lowest,
                                       const Expr *extent) {
    Builder *builder = self->builder;
    const Expr *low = index_bound(builder, subscript, indices, false);
    const Expr *high = index_bound(builder, subscript, indices, true);
    const Expr *holds = low && high ? expr_and(builder, expr_binary(builder, OP_LESS_EQUAL, lowest, low),
                                               index_less(builder, high, extent))
                                    : expr_bool(builder, false);
    if (is_plain_size(self, holds) && size_now(self, holds))
        return decide_on_sizes(self, holds);
    Exprs involved =
        exprs_join(self->arena, extents_of(self->arena, indices), (Exprs){(const Expr *[]){extent, subscript}, 2, 2});
    FOR_EACH (x, involved)
        if (expr_uses_any(*x, self->sizes.symbols))
            fix_sizes(self, *x);
    return false;
}

static void require_axis_in_bounds(Elaborator *self, const Access *access, int axis) {
    Builder *builder = self->builder;
    const Expr *subscript = access->subscripts.items[axis], *extent = access->shape.items[axis],
               *guard = self->at.guard;
    const Expr *lowest = index_scale(builder, extent, access->wrapping_axes >> axis & 1 ? -1 : 0);
    const Expr *claim = expr_and(builder, index_nonnegative(builder, index_subtract(builder, subscript, lowest)),
                                 index_less(builder, subscript, extent));
    Exprs indices = {0};
    collect_indices(self->arena, subscript, &indices);
    FOR_EACH (index, indices)
        if ((*index)->extent->max <= 0)
            return;
    if (expr_is(claim, true) || expr_is(guard, false))
        return;
    bool is_worth_proving = !subscript->has_load || guard->has_load;
    if (is_worth_proving && is_provable(builder, expr_rewrite(builder, guard, compare_as_indices, self), claim))
        return;
    if (!is_static(self, subscript) || depends_on_data(self, extent))
        check_at_run_time(self, access, axis, lowest);
    else if (!is_kept_in_bounds_by_sizes(self, subscript, indices, lowest, extent))
        reject_access(self, access, axis, prove(builder, guard, claim));
}

void require_in_bounds(Elaborator *self, Access access) {
    for (int axis = 0; axis < access.subscripts.count; axis++)
        if (access.subscripts.items[axis])
            require_axis_in_bounds(self, &access, axis);
}
