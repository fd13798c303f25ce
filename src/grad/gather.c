#include "grad/gather.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/intern.h"
#include "ir/product.h"
#include "ir/rewrite.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_STEPS = 8 * MAX_RANK };

/* The sum of `value` over the points of `unknowns` where every equation is zero and `guard` holds. */
typedef struct {
    Builder *builder;
    Exprs unknowns, equations;
    const Expr *guard, *value;
} System;

static void remove_item(Exprs *list, int position) {
    for (int n = position + 1; n < list->count; n++)
        list->items[n - 1] = list->items[n];
    list->count--;
}

static void require(System *system, const Expr *condition) {
    system->guard = expr_and(system->builder, system->guard, condition);
}

static void substitute(System *system, const Expr *unknown, const Expr *solution) {
    Builder *builder = system->builder;
    FOR_EACH (equation, system->equations)
        *equation = expr_substitute_one(builder, *equation, unknown, solution);
    system->guard = expr_substitute_one(builder, system->guard, unknown, solution);
    system->value = expr_substitute_one(builder, system->value, unknown, solution);
}

static bool is_unbounded(const Expr *unknown) {
    return expr_is(unknown->extent, INDEX_UNBOUNDED);
}

/* Replaces an unknown by `solution`, which may use a `successor` that takes its place. */
static void eliminate(System *system, const Expr *unknown, const Expr *solution, const Expr *successor) {
    Builder *builder = system->builder;
    int position = exprs_find(system->unknowns, unknown);
    if (successor)
        system->unknowns.items[position] = successor;
    else
        remove_item(&system->unknowns, position);
    substitute(system, unknown, solution);
    require(system, is_unbounded(unknown) ? index_nonnegative(builder, solution)
                                          : index_within(builder, solution, unknown->extent));
}

/* An index, or 0 if that is its only value. `*unknown` is then NULL. */
static const Expr *fresh_index(Builder *builder, const char *name, const Expr *extent, const Expr **unknown) {
    *unknown = expr_is(extent, 1) ? NULL : index_variable(builder, name, extent);
    return *unknown ? *unknown : index_constant(builder, 0);
}

/* Moves each extent that uses other indices into the guard. Later indices go first, while it still holds them. */
static void make_rectangular(System *system, Exprs variables) {
    Builder *builder = system->builder;
    for (int n = variables.count - 1; n >= 0; n--) {
        const Expr *variable = variables.items[n], *extent = variable->extent;
        if (expr_is(extent, 1)) {
            eliminate(system, variable, index_constant(builder, 0), NULL);
        } else if (expr_uses_any(extent, variables)) {
            const Expr *bound = extent->has_load ? NULL : index_bound(builder, extent, variables, true);
            if (!bound || bound->has_load)
                bound = index_constant(builder, INDEX_UNBOUNDED);
            const Expr *wider = index_variable(builder, variable->name, bound);
            system->unknowns.items[n] = wider;
            substitute(system, variable, wider);
            require(system, index_less(builder, wider, extent));
        }
    }
}

/* Quotients and remainders. */

static bool divides_unknown(const System *system, const Expr *x) {
    return (x->op == OP_FLOOR_DIVIDE || x->op == OP_MODULO) && index_is_size(x->operands.items[1]) &&
           x->operands.items[1]->min >= 1 && !x->has_load && expr_uses_any(x, system->unknowns);
}

static const Expr *find_division(const System *system) {
    FOR_EACH (equation, system->equations) {
        Linear sum = index_linear(*equation);
        for (int n = 0; n < sum.count; n++) {
            Monomial product = index_monomial(system->builder, sum.terms[n]);
            for (int m = 0; m < product.count; m++)
                if (divides_unknown(system, product.factors[m]))
                    return product.factors[m];
        }
    }
    return NULL;
}

static const Expr *add_unknown(System *system, const char *name, const Expr *extent) {
    const Expr *unknown, *index = fresh_index(system->builder, name, extent, &unknown);
    if (unknown)
        PUSH(system->builder->arena, &system->unknowns, unknown);
    return index;
}

/* Names x // n and x % n, and adds the equation x = n * quotient + remainder. */
static bool name_digits(System *system, const Expr *division) {
    Builder *builder = system->builder;
    const Expr *x = division->operands.items[0], *divisor = division->operands.items[1];
    const Expr *low = index_bound(builder, x, system->unknowns, false),
               *high = index_bound(builder, x, system->unknowns, true);
    FOR_EACH (variable, x->variables)
        if ((*variable)->extent && is_unbounded(*variable))
            return false;
    if (!low || !high)
        return false;
    low = expr_binary(builder, OP_FLOOR_DIVIDE, low, divisor);
    high = expr_binary(builder, OP_FLOOR_DIVIDE, high, divisor);
    const Expr *count = index_offset(builder, index_subtract(builder, high, low), 1);
    const Expr *quotient = index_add(builder, low, add_unknown(system, "q", count));
    const Expr *remainder = add_unknown(system, "r", divisor);

    Map digits = {.arena = builder->arena};
    map_put(&digits, expr_binary(builder, OP_FLOOR_DIVIDE, x, divisor), quotient);
    map_put(&digits, expr_binary(builder, OP_MODULO, x, divisor), remainder);
    map_put(&digits, division, division->op == OP_MODULO ? remainder : quotient);
    FOR_EACH (equation, system->equations)
        *equation = expr_replace(builder, *equation, &digits);
    system->guard = expr_replace(builder, system->guard, &digits);
    system->value = expr_replace(builder, system->value, &digits);
    const Expr *whole = index_add(builder, index_multiply(builder, quotient, divisor), remainder);
    PUSH(builder->arena, &system->equations, index_subtract(builder, x, whole));
    return true;
}

/* One equation. */

/* The sum of coefficients[n] * unknowns[n] is `target`, which holds any other unknowns. */
typedef struct {
    Exprs unknowns;
    Integers coefficients;
    const Expr *target;
} Equation;

static Equation separate(const System *system, const Expr *zero) {
    Builder *builder = system->builder;
    Equation equation = {.target = index_scale(builder, zero, -1)};
    FOR_EACH (unknown, system->unknowns) {
        int64_t coefficient = index_coefficient(zero, *unknown);
        if (!coefficient || !index_is_linear_in(zero, *unknown))
            continue;
        PUSH(builder->arena, &equation.unknowns, *unknown);
        PUSH(builder->arena, &equation.coefficients, coefficient);
        equation.target = index_add(builder, equation.target, index_scale(builder, *unknown, coefficient));
    }
    return equation;
}

/* The sum of the terms but the one at `left_out`, which may be -1, divided by a factor that they share. */
static const Expr *other_terms(Builder *builder, Equation equation, int left_out, int64_t factor) {
    const Expr *sum = index_constant(builder, 0);
    for (int n = 0; n < equation.unknowns.count; n++)
        if (n != left_out)
            sum = index_add(builder, sum,
                            index_scale(builder, equation.unknowns.items[n], equation.coefficients.items[n] / factor));
    return sum;
}

static int64_t common_factor(Equation equation, int left_out) {
    int64_t factor = 0;
    for (int n = 0; n < equation.coefficients.count; n++)
        if (n != left_out)
            factor = greatest_common_divisor(factor, equation.coefficients.items[n]);
    return factor;
}

static const Expr *divide_exactly(System *system, const Expr *x, int64_t divisor) {
    Builder *builder = system->builder;
    if (divisor < 0)
        return divide_exactly(system, index_scale(builder, x, -1), -divisor);
    require(system, index_equal(builder, index_modulo(builder, x, divisor), index_constant(builder, 0)));
    return index_divide(builder, x, divisor);
}

static double length_of(Equation equation, int n) {
    return typical_value(equation.unknowns.items[n]->extent);
}

/* Ties go to the earlier unknown, since that is an axis rather than a window. */
static int longest(Equation equation, int left_out) {
    int best = -1;
    for (int n = 0; n < equation.unknowns.count; n++)
        if (n != left_out && (best < 0 || length_of(equation, n) > length_of(equation, best)))
            best = n;
    return best;
}

/* The shortest unknown whose remainder the equation fixes, unless it is better solved for outright; or -1. */
static int find_strided(Equation equation) {
    int best = -1;
    for (int n = 0; n < equation.unknowns.count; n++) {
        int64_t stride = common_factor(equation, n);
        if (stride <= 1 || stride > INT32_MAX || is_unbounded(equation.unknowns.items[n]))
            continue;
        bool solvable =
            llabs(equation.coefficients.items[n]) == 1 &&
            ceil(length_of(equation, n) / (double)stride) >= fmax(2, length_of(equation, longest(equation, n)));
        if (!solvable && (best < 0 || length_of(equation, n) < length_of(equation, best)))
            best = n;
    }
    return best;
}

/* The x with a * x % modulus == 1, for coprime operands. */
static int64_t modular_inverse(int64_t a, int64_t modulus) {
    a -= modulus * floor_divide(a, modulus);
    return a == 1 ? 1 : modulus - (modulus * modular_inverse(modulus, a) - 1) / a;
}

/* Rewrites c*r + stride*others = target with r = stride*r1 + (the only remainder that can solve it). */
static void step_by_stride(System *system, Equation equation, int n) {
    Builder *builder = system->builder;
    const Expr *unknown = equation.unknowns.items[n], *target = equation.target, *successor;
    int64_t stride = common_factor(equation, n), coefficient = equation.coefficients.items[n];
    assert(stride > 0);
    const Expr *remainder, *new_target;
    if (llabs(coefficient) == 1) {
        remainder = index_modulo(builder, index_scale(builder, target, coefficient), stride);
        new_target =
            index_scale(builder, index_divide(builder, index_scale(builder, target, coefficient), stride), coefficient);
    } else {
        remainder = index_modulo(builder, index_scale(builder, target, modular_inverse(coefficient, stride)), stride);
        new_target = index_divide(
            builder, index_subtract(builder, target, index_scale(builder, remainder, coefficient)), stride);
    }
    const Expr *step =
        fresh_index(builder, unknown->name, index_divide_up(builder, unknown->extent, stride), &successor);
    eliminate(system, unknown, index_add(builder, index_scale(builder, step, stride), remainder), successor);
    const Expr *terms =
        index_add(builder, other_terms(builder, equation, n, stride), index_scale(builder, step, coefficient));
    PUSH(builder->arena, &system->equations, index_subtract(builder, terms, new_target));
}

/* Takes one step with an equation that has left the system. */
static void solve(System *system, Equation equation) {
    Builder *builder = system->builder;
    if (!equation.unknowns.count) {
        require(system, index_equal(builder, equation.target, index_constant(builder, 0)));
        return;
    }
    int64_t factor = common_factor(equation, -1);
    assert(factor > 0);
    FOR_EACH (coefficient, equation.coefficients)
        *coefficient /= factor;
    equation.target = divide_exactly(system, equation.target, factor);
    int n = find_strided(equation);
    if (n >= 0) {
        step_by_stride(system, equation, n);
        return;
    }
    n = longest(equation, -1);
    const Expr *term = index_subtract(builder, equation.target, other_terms(builder, equation, n, 1));
    eliminate(system, equation.unknowns.items[n], divide_exactly(system, term, equation.coefficients.items[n]), NULL);
}

/* Solves with the linear equation that has the fewest unknowns. Returns false if none is linear. */
static bool solve_simplest(System *system) {
    int position = -1;
    Equation simplest = {0};
    for (int n = 0; n < system->equations.count; n++) {
        Equation equation = separate(system, system->equations.items[n]);
        if (!expr_uses_any(equation.target, system->unknowns) &&
            (position < 0 || equation.unknowns.count < simplest.unknowns.count)) {
            position = n;
            simplest = equation;
        }
    }
    if (position < 0)
        return false;
    remove_item(&system->equations, position);
    solve(system, simplest);
    return true;
}

/* Equations in which a run-time size multiplies an unknown. */

static const Expr *unknown_terms(const System *system, const Expr *zero) {
    Linear sum = index_linear(zero);
    int64_t kept[sum.count + 1];
    for (int n = 0; n < sum.count; n++)
        kept[n] = expr_uses_any(sum.terms[n], system->unknowns) ? sum.coefficients[n] : 0;
    return index_sum(system->builder, 0, sum.count, sum.terms, kept);
}

/* W * h + w = a becomes h = a // W and w = a % W, if w stays within W. */
static bool split_at_radix(System *system, const Expr **zero, const Expr *radix) {
    Builder *builder = system->builder;
    const Expr *terms = unknown_terms(system, *zero);
    Division digits = index_take_multiples(builder, terms, radix);
    const Expr *low =
        digits.exact ? index_constant(builder, 0) : index_bound(builder, digits.rest, system->unknowns, false);
    if (!low || !expr_uses_any(digits.whole, system->unknowns))
        return false;
    const Expr *rest = index_subtract(builder, digits.rest, low);
    if (!expr_is(index_within(builder, rest, radix), true))
        return false;
    const Expr *target = index_subtract(builder, index_subtract(builder, terms, *zero), low);
    *zero = index_subtract(builder, digits.whole, expr_binary(builder, OP_FLOOR_DIVIDE, target, radix));
    PUSH(builder->arena, &system->equations,
         index_subtract(builder, rest, expr_binary(builder, OP_MODULO, target, radix)));
    return true;
}

/* i = W * q + r is solved for i, which leaves fewer points to visit than solving for r would. */
static bool solve_with_sizes(System *system, int position) {
    Builder *builder = system->builder;
    const Expr *zero = system->equations.items[position], *longest_unit = NULL;
    double widest = 0;
    FOR_EACH (unknown, system->unknowns) {
        const Expr *stride = index_stride(builder, zero, *unknown);
        if (!stride)
            return false;
        stride = stride->max <= 0 ? index_scale(builder, stride, -1) : stride;
        if (!expr_is_constant(stride) && index_is_size(stride) && stride->min >= 1 &&
            split_at_radix(system, &system->equations.items[position], stride))
            return true;
        widest = fmax(widest, typical_value(stride));
        if (expr_is(stride, 1) &&
            (!longest_unit || typical_value((*unknown)->extent) > typical_value(longest_unit->extent)))
            longest_unit = *unknown;
    }
    if (!longest_unit || typical_value(longest_unit->extent) <= widest || !index_is_linear_in(zero, longest_unit))
        return false;
    remove_item(&system->equations, position);
    const Expr *solution =
        index_subtract(builder, longest_unit, index_scale(builder, zero, index_coefficient(zero, longest_unit)));
    eliminate(system, longest_unit, solution, NULL);
    return true;
}

static bool take_step(System *system) {
    const Expr *division = find_division(system);
    if (division)
        return name_digits(system, division);
    bool has_solved = solve_simplest(system);
    for (int n = 0; n < system->equations.count && !has_solved; n++)
        has_solved = solve_with_sizes(system, n);
    return has_solved;
}

/* The result. */

/* Drops the conditions on indices that follow from the others, and puts those on data last. */
static const Expr *tidy_guard(Builder *builder, const Expr *guard) {
    Exprs conditions = {0};
    expr_flatten(builder->arena, guard, OP_AND, &conditions);
    const Expr *truth = expr_bool(builder, true), *on_indices = truth, *on_data = truth;
    FOR_EACH (condition, conditions) {
        if ((*condition)->has_load) {
            on_data = expr_and(builder, on_data, *condition);
            continue;
        }
        const Expr *others = truth;
        FOR_EACH (other, conditions)
            if (other != condition && !(*other)->has_load && expr_uses_any(*other, (*condition)->variables))
                others = expr_and(builder, others, *other);
        if (is_provable(builder, others, *condition))
            *condition = truth;
        on_indices = expr_and(builder, on_indices, *condition);
    }
    return expr_and(builder, on_indices, on_data);
}

static const char *axis_name(Region region, const Expr *subscript) {
    FOR_EACH (variable, region.variables)
        if (expr_uses(subscript, *variable))
            return (*variable)->name;
    return "i";
}

/* Whether the region is x[i, j] for all i and j, as in elementwise work. There is nothing to solve then. */
static bool is_whole_tensor(Region region, Exprs shape) {
    bool is_whole = expr_is(region.guard, true) && exprs_equal(region.subscripts, region.variables);
    for (int axis = 0; is_whole && axis < shape.count; axis++)
        is_whole = region.variables.items[axis]->extent == shape.items[axis] && !expr_is(shape.items[axis], 1);
    return is_whole;
}

bool solve_gather(Builder *builder, Region region, const Expr *value, Exprs shape, Gather *gather) {
    Arena *arena = builder->arena;
    System system = {
        .builder = builder, .unknowns = exprs_copy(arena, region.variables), .guard = region.guard, .value = value};
    Exprs axes = {0};
    for (int axis = 0; axis < shape.count; axis++) {
        const Expr *subscript = region.subscripts.items[axis];
        PUSH(arena, &axes, index_variable(builder, axis_name(region, subscript), shape.items[axis]));
    }
    if (is_whole_tensor(region, shape)) {
        *gather = (Gather){axes, {0}, region.guard, expr_substitute(builder, value, region.subscripts, axes.items)};
        return true;
    }
    for (int axis = 0; axis < shape.count; axis++)
        PUSH(arena, &system.equations, index_subtract(builder, region.subscripts.items[axis], axes.items[axis]));
    make_rectangular(&system, region.variables);
    /* Solving can make new quotients, and naming those new equations, so this need not end by itself. */
    for (int steps = 0; system.equations.count; steps++)
        if (steps > MOST_STEPS || !take_step(&system))
            return false;
    FOR_EACH (unknown, system.unknowns)
        if (is_unbounded(*unknown))
            return false;
    *gather = (Gather){axes, system.unknowns, tidy_guard(builder, system.guard), system.value};
    return true;
}
