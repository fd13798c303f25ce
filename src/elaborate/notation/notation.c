#include "elaborate/notation/notation.h"

#include "elaborate/arithmetic.h"
#include "elaborate/evaluate.h"
#include "elaborate/notation/scan.h"
#include "elaborate/subscript.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "ir/rewrite.h"

void begin_notation(Elaborator *self) {
    Notation *notation = self->at.notation = NEW(self->arena, Notation);
    *notation = (Notation){.activation = self->at.activation,
                           .index_of = {.arena = self->arena},
                           .tensor_of = {.arena = self->arena},
                           .ellipsis_rank = -1,
                           .guard = {.condition = expr_bool(self->builder, true)}};
}

bool reads_elements(const Elaborator *self) {
    return self->at.notation && self->at.notation->activation == self->at.activation;
}

Value evaluate_whole(Elaborator *self, const Syntax *syntax) {
    Notation *notation = self->at.notation;
    if (reads_elements(self) && !mentions_element(self, syntax))
        self->at.notation = NULL;
    Value value = evaluate_syntax(self, syntax);
    self->at.notation = notation;
    return value;
}

void defer(Elaborator *self, Deferred deferred) {
    Notation *notation = self->at.notation;
    deferred.activation = self->at.activation;
    deferred.scope = notation->scope;
    deferred.guard = notation->guard;
    PUSH(self->arena, &notation->deferred, deferred);
}

void defer_requirement(Elaborator *self, Span span, const Expr *condition, const Expr *shown, const char *message) {
    defer(self,
          (Deferred){
              .kind = DEFERRED_REQUIREMENT, .span = span, .condition = condition, .shown = shown, .message = message});
}

/* Indices. */

Index *index_of(const Notation *notation, const Expr *placeholder) {
    return map_get(&notation->index_of, placeholder);
}

static void add_index(Elaborator *self, Binding *binding, const char *name, Span span, const Expr *stated_extent) {
    Notation *notation = self->at.notation;
    Index *index = NEW(self->arena, Index);
    *index = (Index){.span = span, .extent = stated_extent, .is_stated = stated_extent != NULL};
    index->placeholder = index_variable(self->builder, name, index_constant(self->builder, MAX_ELEMENTS));
    PUSH(self->arena, &notation->indices, index);
    map_put(&notation->index_of, index->placeholder, index);
    PUSH(self->arena, &binding->placeholders, index->placeholder);
}

static Binding *add_binding(Elaborator *self, const Syntax *mention) {
    Binding *binding = NEW(self->arena, Binding);
    *binding = (Binding){.outer = self->at.notation->scope, .mention = mention};
    return self->at.notation->scope = binding;
}

Binding *bind_index(Elaborator *self, const Syntax *mention, const Expr *stated_extent) {
    Binding *binding = add_binding(self, mention);
    if (mention->kind == SYNTAX_ELLIPSIS)
        return self->at.notation->ellipsis = binding;
    add_index(self, binding, mention->text, mention->span, stated_extent);
    variable_of(self, mention)->value = element_value(self, binding->placeholders.items[0], STRENGTH_TENSOR);
    return binding;
}

Exprs bind_axes(Elaborator *self, Span span, Exprs shape) {
    Binding *binding = add_binding(self, NULL);
    Exprs named = axes_for(self->builder, shape);
    FOR_EACH (axis, named)
        add_index(self, binding, (*axis)->name, span, (*axis)->extent);
    return binding->placeholders;
}

void unbind_to(Elaborator *self, const Binding *outer) {
    Notation *notation = self->at.notation;
    for (; notation->scope != outer; notation->scope = notation->scope->outer) {
        const Syntax *mention = notation->scope->mention;
        if (mention && mention->kind == SYNTAX_ELLIPSIS)
            notation->ellipsis = NULL;
        else if (mention)
            variable_of(self, mention)->value = (Value){0};
    }
}

/* The placeholders of the bindings inside `outer`, outermost first. */
static Exprs placeholders_inside(Elaborator *self, const Binding *outer) {
    Exprs placeholders = {0};
    for (const Binding *binding = self->at.notation->scope; binding != outer; binding = binding->outer)
        placeholders = exprs_join(self->arena, binding->placeholders, placeholders);
    return placeholders;
}

Exprs ellipsis_placeholders(Elaborator *self, Span span, int count) {
    Notation *notation = self->at.notation;
    Binding *binding = notation->ellipsis;
    if (!binding && count > 0)
        reject(self, span, "put `...` on the left too, or inside a reduction",
               "`...` is neither on the left nor reduced");
    if (notation->ellipsis_rank >= 0 && notation->ellipsis_rank != count)
        reject(self, span, NULL, "`...` stands for %d %s here, but for %d earlier in the statement", count,
               count == 1 ? "index" : "indices", notation->ellipsis_rank);
    notation->ellipsis_rank = count;
    while (binding && binding->placeholders.count < count)
        add_index(self, binding, format_string(self->arena, "axis%d", binding->placeholders.count),
                  binding->mention->span, NULL);
    return binding ? binding->placeholders : (Exprs){0};
}

void note_comparison(Elaborator *self, Value left, Value right) {
    Value other = is_constant(self, left) ? right : left;
    if (!self->at.notation || other.kind != VALUE_ELEMENT || !is_integer(other) ||
        !(is_constant(self, left) || is_constant(self, right)))
        return;
    const Expr *index = as_index(self, other.expr);
    Linear sum = index_linear(index);
    for (int n = 0; n < sum.count; n++) {
        const Expr *term = sum.terms[n];
        const Expr *rest = index_subtract(self->builder, index, index_scale(self->builder, term, sum.coefficients[n]));
        if (index_of(self->at.notation, term) && is_made_of_sizes(self, rest))
            PUSH(self->arena, &self->at.notation->comparisons, term);
    }
}

/* Subscripts. */

static const Expr *element_position(Elaborator *self, Span span, Value item, const Expr *extent) {
    if (item.kind == VALUE_SLICE || item.kind == VALUE_NONE)
        reject(self, span, "take the view in a statement of its own, or first, as in x[1:][i]",
               "in a statement with an index every tensor is read down to one element, so a subscript cannot be %s",
               describe(self, item));
    item = as_scalar(self, span, item);
    if (item.kind == VALUE_NUMBER)
        return number_position(self, span, item, extent);
    return integer_index(self, span, item, "a subscript");
}

Exprs element_positions(Elaborator *self, const Syntax *subscript, const View *view, Values items, bool is_write) {
    Deferred deferred = {.kind = DEFERRED_ACCESS, .span = subscript->span};
    Exprs positions = {0};
    int spare_axes = count_spare_axes(self, subscript, view, items);
    for (int n = 0; n < items.count; n++) {
        const Syntax *item = subscript_item(subscript, items, n);
        if (items.items[n].kind == VALUE_ELLIPSIS) {
            Exprs further = ellipsis_placeholders(self, item->span, spare_axes);
            deferred.bare_axes |= (((uint64_t)1 << further.count) - 1) << positions.count;
            positions = exprs_join(self->arena, positions, further);
            continue;
        }
        const Expr *extent = positions.count < view->shape.count ? view->shape.items[positions.count] : NULL;
        const Expr *position = element_position(self, item->span, items.items[n], extent);
        if (item->kind == SYNTAX_NAME && index_of(self->at.notation, position))
            deferred.bare_axes |= (uint64_t)1 << positions.count;
        PUSH(self->arena, &positions, position);
    }
    deferred.access =
        (Access){.syntax = subscript, .subscripts = positions, .shape = view->shape, .is_write = is_write};
    defer(self, deferred);
    return positions;
}

/* Reductions. */

Exprs placeholders_used(Elaborator *self, Exprs expressions) {
    Exprs scope = placeholders_inside(self, NULL), used = {0};
    expressions = exprs_copy(self->arena, expressions);
    for (int n = scope.count - 1; n >= 0; n--) {
        bool is_used = false;
        FOR_EACH (x, expressions)
            is_used |= expr_uses(*x, scope.items[n]);
        const Expr *extent = index_of(self->at.notation, scope.items[n])->extent;
        if (is_used && extent)
            PUSH(self->arena, &expressions, extent);
        if (is_used)
            used = exprs_join(self->arena, (Exprs){&scope.items[n], 1, 1}, used);
    }
    return used;
}

static Exprs without(Arena *arena, Exprs list, Exprs removed) {
    Exprs kept = {0};
    FOR_EACH (x, list)
        if (exprs_find(removed, *x) < 0)
            PUSH(arena, &kept, *x);
    return kept;
}

static Tensor *defer_node(Elaborator *self, Reducer reduction, DType dtype) {
    Tensor *stand_in = tensor_new(self->builder, "value", dtype, extents_of(self->arena, reduction.axes));
    defer(self,
          (Deferred){.kind = DEFERRED_NODE, .span = reduction.span, .reduction = reduction, .stand_in = stand_in});
    return stand_in;
}

/* Where, among the points of `axes`, the current guard holds for some value of the other indices. A node that is
 * hoisted out of a guard computes nothing elsewhere, so no gradient comes from there. */
static const Expr *where_needed(Elaborator *self, Span span, Exprs axes) {
    Builder *builder = self->builder;
    const Expr *own = expr_bool(builder, true), *shared = own;
    Exprs conditions = {0};
    expr_flatten(self->arena, self->at.notation->guard.condition, OP_AND, &conditions);
    FOR_EACH (condition, conditions) {
        bool is_own = without(self->arena, placeholders_used(self, (Exprs){condition, 1, 1}), axes).count == 0;
        *(is_own ? &own : &shared) = expr_and(builder, is_own ? own : shared, *condition);
    }
    if (expr_is(shared, true))
        return own;
    Exprs used = placeholders_used(self, (Exprs){&shared, 1, 1}), others = without(self->arena, used, axes);
    Reducer any = {REDUCTION_ANY, span, without(self->arena, used, others), others, shared, expr_bool(builder, true)};
    return expr_and(builder, own, expr_load(builder, defer_node(self, any, DTYPE_BOOL), any.axes.items));
}

Tensor *defer_definition(Elaborator *self, Span span, Exprs axes, const Expr *value) {
    Reducer plain = {.span = span, .axes = axes, .term = value, .filter = where_needed(self, span, axes)};
    return defer_node(self, plain, value->dtype);
}

/* Reduces over the bindings inside `outer`, and ends them. */
static Value hoist_reduction(Elaborator *self, Reducer reduction, Value element, const Binding *outer, Guard guard) {
    Notation *notation = self->at.notation;
    reduction.term = reduction_term(self, reduction.span, reduction.kind, element);
    reduction.reduced = placeholders_inside(self, outer);
    Exprs needs = exprs_copy(self->arena, reduction.reduced);
    PUSH(self->arena, &needs, reduction.term);
    PUSH(self->arena, &needs, reduction.filter);
    reduction.axes = without(self->arena, placeholders_used(self, needs), reduction.reduced);
    unbind_to(self, outer);
    notation->guard = guard;

    DType dtype = reduction_dtype(reduction.kind, element);
    if (dtype_is_float(dtype) || expr_is(guard.condition, false))
        reduction.filter =
            expr_and(self->builder, where_needed(self, reduction.span, reduction.axes), reduction.filter);
    DType computed = dtype_for_arithmetic(dtype);
    Tensor *stand_in = defer_node(self, reduction, reduction.kind == REDUCTION_MEAN ? reduction.term->dtype : computed);
    const Expr *load = expr_load(self->builder, stand_in, reduction.axes.items);
    Strength strength = reduction.axes.count > 0 ? STRENGTH_TENSOR : STRENGTH_RANK_ZERO;
    Value result = element_value(self, expr_cast(self->builder, load, computed), strength);
    result.dtype = dtype;
    return result;
}

static void bind_range(Elaborator *self, const Syntax *clause, Value range) {
    const Syntax *target = part(clause, 0);
    if (target->kind != SYNTAX_NAME)
        reject(self, target->span, NULL, "a range gives one integer at a time, so it needs one name");
    Progression progression = range_progression(self, part(clause, 1)->span, range);
    const Expr *extent = index_max(self->builder, progression.count, index_constant(self->builder, 0));
    const Expr *placeholder = bind_index(self, target, extent)->placeholders.items[0];
    const Expr *index =
        index_add(self->builder, progression.start, index_scale(self->builder, placeholder, progression.step));
    variable_of(self, target)->value = element_value(self, index, STRENGTH_TENSOR);
}

static Value reduce_generator(Elaborator *self, const Syntax *generator, Reducer reduction) {
    Notation *notation = self->at.notation;
    const Binding *outer = notation->scope;
    Guard guard = notation->guard;
    Value first_range = evaluate_syntax(self, part(part(generator, 1), 1));
    Hidden hidden = hide_clause_variables(self, generator);
    for (int n = 1; n < generator->parts.count; n++) {
        const Syntax *clause = part(generator, n);
        if (clause->kind == SYNTAX_FOR_CLAUSE) {
            bind_range(self, clause, n == 1 ? first_range : evaluate_syntax(self, part(clause, 1)));
            continue;
        }
        Condition condition = evaluate_condition(self, part(clause, 0));
        reduction.filter = expr_and(self->builder, reduction.filter, condition.holds);
        enter_guard(self, condition);
    }
    bool is_ragged = false;
    Exprs reduced = placeholders_inside(self, outer);
    FOR_EACH (placeholder, reduced)
        is_ragged |= expr_uses_any(index_of(notation, *placeholder)->extent, reduced);
    if (is_ragged && (reduction.kind == REDUCTION_ARGMAX || reduction.kind == REDUCTION_ARGMIN))
        reject(self, reduction.span, NULL, "a position needs ranges that do not depend on one another");
    Value element = as_scalar(self, part(generator, 0)->span, evaluate_syntax(self, part(generator, 0)));
    Value result = hoist_reduction(self, reduction, element, outer, guard);
    restore_variables(self, hidden);
    return result;
}

Value reduce_elements(Elaborator *self, const Syntax *call, ReductionKind kind) {
    Notation *notation = self->at.notation;
    const Syntax *argument = part(call, 1);
    Reducer reduction = {.kind = kind, .span = call->span, .filter = expr_bool(self->builder, true)};
    if (is_over_ranges(self, argument))
        return reduce_generator(self, argument, reduction);

    Syntaxes free = {0};
    find_free_indices(self, argument, &free);
    const Binding *outer = notation->scope;
    FOR_EACH (mention, free)
        bind_index(self, *mention, NULL);
    Value value = evaluate_syntax(self, argument);
    if (free.count > 0)
        return hoist_reduction(self, reduction, as_scalar(self, argument->span, value), outer, notation->guard);
    if (!is_numeric(value))
        return reduce_items(self, call->span, kind, unrolled(self, argument->span, value));
    reject(self, call->span,
           shape_of(value).count > 0
               ? "subscript the tensor with new indices, or reduce it in a statement of its own"
               : "give the reduced axis an index that is not used outside, as in e[i, j] / sum(e[i, k])",
           "`%s` reduces over no index", quote(self, call->span));
}
