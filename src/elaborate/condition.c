/* Truth, comparisons, and the expressions that evaluate only a part of themselves. A constant condition picks one
 * side now. Any other makes both sides, each under a guard that its bounds, checks and writes respect:
 * see branch.h. */
#include "elaborate/evaluate.h"

#include "elaborate/arithmetic.h"
#include "elaborate/branch.h"
#include "elaborate/fractions.h"
#include "elaborate/lengths.h"
#include "elaborate/notation/notation.h"
#include "elaborate/view.h"

Condition condition_of(Elaborator *self, Span span, Value value) {
    if (shape_of(value).count > 0)
        reject(self, span,
               self->at.notation ? "give it a subscript for each axis"
                                 : "use where(condition, a, b), &, |, ~, any or all",
               "a condition must be one value, but this is %s", describe(self, value));
    /* The library chooses shapes and algorithms by sizes, which cannot wait until run time. */
    if (is_constant(self, value) && (!depends_on_data(self, value.expr) || span.source->is_library)) {
        bool holds = decide_on_sizes(self, without_floats(self, is_nonzero(self, value)));
        return (Condition){.holds = expr_bool(self->builder, holds), .is_known = true};
    }
    if (value.kind == VALUE_TENSOR)
        value = tensor_value(self, materialize(self, value.view));
    if (is_numeric(value))
        return (Condition){.holds = is_nonzero(self, as_scalar(self, span, value)),
                           .is_element = value.kind == VALUE_ELEMENT};
    bool holds = value.kind == VALUE_STRING                          ? value.string[0] != '\0'
                 : is_collection(value) || value.kind == VALUE_RANGE ? unrolled(self, span, value).count > 0
                                                                     : value.kind != VALUE_NONE;
    return (Condition){.holds = expr_bool(self->builder, holds), .is_known = true};
}

static int count_comparisons(const Elaborator *self) {
    return self->at.notation ? self->at.notation->comparisons.count : 0;
}

/* For a value whose evaluation began when there had been `earlier` comparisons. */
static Condition condition_since(Elaborator *self, Span span, Value value, int earlier) {
    Condition condition = condition_of(self, span, value);
    for (int n = earlier; n < count_comparisons(self); n++)
        PUSH(self->arena, &condition.compared, self->at.notation->comparisons.items[n]);
    return condition;
}

Condition evaluate_condition(Elaborator *self, const Syntax *syntax) {
    int earlier = count_comparisons(self);
    return condition_since(self, syntax->span, evaluate_syntax(self, syntax), earlier);
}

Condition evaluate_statement_condition(Elaborator *self, const Syntax *syntax) {
    int earlier = count_comparisons(self);
    return condition_since(self, syntax->span, evaluate_with_indices(self, syntax), earlier);
}

bool evaluate_constant_condition(Elaborator *self, const Syntax *syntax, const char *what) {
    Value value = evaluate_syntax(self, syntax);
    if (is_numeric(value) && !is_constant(self, value))
        reject(self, syntax->span,
               "to choose at run time, write `a if condition else b` or where(condition, a, b); a parameter is a "
               "constant if it is annotated, as in `flag: bool`",
               "%s needs a constant, but this is %s", what, describe(self, value));
    return decide_on_sizes(self, condition_of(self, syntax->span, value).holds);
}

void enter_guard(Elaborator *self, Condition condition) {
    Notation *notation = self->at.notation;
    if (!notation) {
        self->at.guard = expr_and(self->builder, self->at.guard, condition.holds);
        return;
    }
    notation->guard = (Guard){expr_and(self->builder, notation->guard.condition, condition.holds), true,
                              exprs_join(self->arena, notation->guard.compared, condition.compared)};
}

static Value evaluate_under(Elaborator *self, const Syntax *syntax, Condition condition, bool truth) {
    Notation *notation = self->at.notation;
    const Expr *outer = self->at.guard;
    Guard guard = notation ? notation->guard : (Guard){0};
    condition.holds = truth ? condition.holds : expr_not(self->builder, condition.holds);
    if (!condition.is_known)
        enter_guard(self, condition);
    Value value = evaluate_syntax(self, syntax);
    if (notation)
        notation->guard = guard;
    self->at.guard = outer;
    return value;
}

Value condition_value(Elaborator *self, Condition condition) {
    return condition.is_element ? element_value(self, condition.holds, STRENGTH_TENSOR) : number_value(condition.holds);
}

static Value choose_at_run_time(Elaborator *self, Span span, Condition condition, Value chosen, Value otherwise) {
    if (!is_numeric(chosen) || !is_numeric(otherwise))
        reject(self, span, NULL, "a run-time condition chooses between tensors or numbers, but one side is %s",
               describe(self, is_numeric(chosen) ? otherwise : chosen));
    return choose(self, span, condition_value(self, condition), chosen, otherwise);
}

Value evaluate_conditional(Elaborator *self, const Syntax *syntax) {
    Condition condition = evaluate_condition(self, part(syntax, 1));
    if (condition.is_known)
        return evaluate_syntax(self, part(syntax, expr_is(condition.holds, true) ? 0 : 2));
    Branch *branches = NEW_ARRAY(self->arena, Branch, 2);
    Value sides[2];
    for (int side = 0; side < 2; side++) {
        enter_branch(self, &branches[side], condition, side == 0);
        sides[side] = evaluate_syntax(self, part(syntax, 2 * side));
        leave_branch(self, &branches[side]);
    }
    close_branches(self, &branches[0], &branches[1]);
    for (int side = 0; side < 2; side++)
        sides[side] = export_value(self, &branches[side], sides[side]);
    return choose_at_run_time(self, syntax->span, condition, sides[0], sides[1]);
}

Value evaluate_logic(Elaborator *self, const Syntax *syntax) {
    bool is_and = syntax->kind == SYNTAX_AND;
    int earlier = count_comparisons(self);
    Value left = evaluate_syntax(self, part(syntax, 0));
    Condition condition = condition_since(self, part(syntax, 0)->span, left, earlier);
    if (condition.is_known)
        return expr_is(condition.holds, is_and) ? evaluate_syntax(self, part(syntax, 1)) : left;
    Value right = evaluate_under(self, part(syntax, 1), condition, is_and);
    if (is_numeric(right) && left.dtype == DTYPE_BOOL && right.dtype == DTYPE_BOOL)
        return binary(self, syntax->span, is_and ? OP_AND : OP_OR, left, right);
    return choose_at_run_time(self, syntax->span, condition, is_and ? right : left, is_and ? left : right);
}

Value evaluate_not(Elaborator *self, const Syntax *syntax) {
    Condition condition = evaluate_condition(self, part(syntax, 0));
    condition.holds = expr_not(self->builder, condition.holds);
    return condition_value(self, condition);
}

static bool contains(Elaborator *self, Span span, Value collection, Value item) {
    Values items = unrolled(self, span, collection);
    FOR_EACH (candidate, items)
        if (values_equal(self, span, item, *candidate))
            return true;
    return false;
}

static Value compare(Elaborator *self, Span span, const Operator *comparison, Value left, Value right) {
    if (comparison->kind == OPERATOR_IS)
        return bool_value(self, is_identical(left, right) != comparison->is_reversed);
    if (comparison->kind == OPERATOR_IN)
        return bool_value(self, contains(self, span, right, left) != comparison->is_reversed);
    if (is_numeric(left) && is_numeric(right)) {
        note_comparison(self, left, right);
        return comparison->is_reversed ? binary(self, span, comparison->op, right, left)
                                       : binary(self, span, comparison->op, left, right);
    }
    if (comparison->op != OP_EQUAL && comparison->op != OP_NOT_EQUAL)
        reject(self, span, NULL, "`%s` cannot compare %s with %s", comparison->text, describe(self, left),
               describe(self, right));
    return bool_value(self, values_equal(self, span, left, right) == (comparison->op == OP_EQUAL));
}

Value evaluate_comparison(Elaborator *self, const Syntax *syntax) {
    int earlier = count_comparisons(self);
    Value left = evaluate_syntax(self, part(syntax, 0)), right = evaluate_syntax(self, part(part(syntax, 1), 0));
    Value result = compare(self, syntax->span, part(syntax, 1)->operator_used, left, right);
    for (int n = 2; n < syntax->parts.count; n++) {
        Condition so_far = condition_since(self, syntax->span, result, earlier);
        if (so_far.is_known && expr_is(so_far.holds, false))
            break;
        left = right;
        right = evaluate_under(self, part(part(syntax, n), 0), so_far, true);
        result = binary(self, syntax->span, OP_AND, result,
                        compare(self, syntax->span, part(syntax, n)->operator_used, left, right));
    }
    return result;
}
