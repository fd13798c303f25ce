#include "ir/index.h"

#include "ir/intern.h"
#include "ir/product.h"
#include "scalar/scalar.h"

#include <assert.h>
#include <stdlib.h>

int64_t floor_divide(int64_t x, int64_t divisor) {
    return x / divisor - (x % divisor != 0 && (x < 0) != (divisor < 0));
}

int64_t divide_up(int64_t x, int64_t divisor) {
    return -floor_divide(-x, divisor);
}

int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : llabs(a);
}

static int64_t multiply_add(int64_t a, int64_t b, int64_t c) {
    return (int64_t)((uint64_t)a * (uint64_t)b + (uint64_t)c);
}

const Expr *index_constant(Builder *builder, int64_t value) {
    return intern(builder, (Expr){.op = OP_CONSTANT, .dtype = DTYPE_INDEX, .value.integer = value});
}

Linear index_linear(const Expr *x) {
    static const int64_t one = 1;
    if (x->op == OP_CONSTANT || x->op == OP_AFFINE)
        return (Linear){x->operands.count, x->operands.items, x->coefficients, x->value.integer};
    return (Linear){1, &x->itself, &one, 0};
}

int64_t index_coefficient(const Expr *x, const Expr *term) {
    Linear sum = index_linear(x);
    for (int n = 0; n < sum.count; n++)
        if (sum.terms[n] == term)
            return sum.coefficients[n];
    return 0;
}

bool index_is_linear_in(const Expr *x, const Expr *variable) {
    Linear sum = index_linear(x);
    for (int n = 0; n < sum.count; n++)
        if (sum.terms[n] != variable && expr_uses(sum.terms[n], variable))
            return false;
    return true;
}

/* Sums. */

/* The n of `x // n` or `x % n` for a constant n, or 0 if the term is neither. */
static int64_t constant_divisor(const Expr *term, Op op) {
    return term->op == op && expr_is_constant(term->operands.items[1]) ? term->operands.items[1]->value.integer : 0;
}

static const Expr *intern_sum(Builder *builder, Linear sum) {
    if (sum.count == 0)
        return index_constant(builder, sum.constant);
    if (sum.count == 1 && sum.coefficients[0] == 1 && sum.constant == 0)
        return sum.terms[0];
    return intern(builder, (Expr){.op = OP_AFFINE,
                                  .dtype = DTYPE_INDEX,
                                  .operands = {(const Expr **)sum.terms, sum.count, sum.count},
                                  .coefficients = sum.coefficients,
                                  .value.integer = sum.constant});
}

/* The sum, with two of its terms replaced by `coefficient * whole`. */
static const Expr *replace_pair(Builder *builder, Linear sum, int first, int second, const Expr *whole) {
    const Expr *terms[sum.count];
    int64_t coefficients[sum.count];
    for (int n = 0; n < sum.count; n++) {
        terms[n] = n == first ? whole : sum.terms[n];
        coefficients[n] = n == second ? 0 : sum.coefficients[n];
    }
    return index_sum(builder, sum.constant, sum.count, terms, coefficients);
}

/* x % n + n * (x // n) is x, and x % n + n * ((x // n) % m) is x % (n * m). */
static const Expr *recombine(Builder *builder, Linear sum) {
    for (int low = 0; low < sum.count; low++) {
        int64_t n = constant_divisor(sum.terms[low], OP_MODULO);
        for (int high = 0; n > 0 && high < sum.count; high++) {
            const Expr *x = sum.terms[low]->operands.items[0], *upper = sum.terms[high];
            if (sum.coefficients[high] != multiply_add(sum.coefficients[low], n, 0) || upper->op == OP_VARIABLE)
                continue;
            Linear quotient = index_linear(index_divide(builder, x, n));
            int64_t m = constant_divisor(upper, OP_MODULO);
            if (quotient.count != 1 || quotient.coefficients[0] != 1)
                continue;
            const Expr *digits = upper == quotient.terms[0] ? upper : m > 0 ? upper->operands.items[0] : NULL;
            if (!digits || index_coefficient(digits, quotient.terms[0]) != 1)
                continue;
            const Expr *carry =
                index_offset(builder, index_subtract(builder, digits, quotient.terms[0]), -quotient.constant);
            const Expr *whole = index_add(builder, x, index_scale(builder, carry, n));
            return replace_pair(builder, sum, low, high, digits == upper ? whole : index_modulo(builder, whole, n * m));
        }
    }
    const Expr *recombined = recombine_products(builder, sum);
    return recombined ? recombined : intern_sum(builder, sum);
}

const Expr *index_sum(Builder *builder, int64_t constant, int count, const Expr *const *parts, const int64_t *factors) {
    int capacity = 1, used = 0;
    for (int n = 0; n < count; n++)
        capacity += index_linear(parts[n]).count;
    const Expr *terms[capacity];
    int64_t coefficients[capacity];
    for (int n = 0; n < count; n++) {
        assert(parts[n]->dtype == DTYPE_INDEX);
        Linear part = index_linear(parts[n]);
        constant = multiply_add(part.constant, factors[n], constant);
        for (int t = 0; t < part.count; t++) {
            int place = 0;
            while (place < used && terms[place]->id < part.terms[t]->id)
                place++;
            if (place == used || terms[place] != part.terms[t]) {
                for (int later = used++; later > place; later--) {
                    terms[later] = terms[later - 1];
                    coefficients[later] = coefficients[later - 1];
                }
                terms[place] = part.terms[t];
                coefficients[place] = 0;
            }
            coefficients[place] = multiply_add(part.coefficients[t], factors[n], coefficients[place]);
        }
    }
    int kept = 0;
    for (int n = 0; n < used; n++) {
        terms[kept] = terms[n];
        coefficients[kept] = coefficients[n];
        kept += coefficients[n] != 0;
    }
    return recombine(builder, (Linear){kept, terms, coefficients, constant});
}

const Expr *index_add(Builder *builder, const Expr *left, const Expr *right) {
    return index_sum(builder, 0, 2, (const Expr *[]){left, right}, (int64_t[]){1, 1});
}

const Expr *index_subtract(Builder *builder, const Expr *left, const Expr *right) {
    return index_sum(builder, 0, 2, (const Expr *[]){left, right}, (int64_t[]){1, -1});
}

const Expr *index_offset(Builder *builder, const Expr *x, int64_t offset) {
    return offset ? index_sum(builder, offset, 1, &x, (int64_t[]){1}) : x;
}

const Expr *index_scale(Builder *builder, const Expr *x, int64_t factor) {
    return factor == 1 ? x : index_sum(builder, 0, 1, &x, &factor);
}

static const Expr *intern_commuting(Builder *builder, Op op, const Expr *left, const Expr *right) {
    bool swap = left->op == OP_CONSTANT || (right->op != OP_CONSTANT && left->id > right->id);
    return intern_operation(builder, op, DTYPE_INDEX, 2, (const Expr *[]){swap ? right : left, swap ? left : right});
}

/* Quotients and remainders. */

static Division take_multiples(Builder *builder, const Expr *x, int64_t divisor) {
    Linear sum = index_linear(x);
    int64_t whole[sum.count + 1], rest[sum.count + 1];
    for (int n = 0; n < sum.count; n++) {
        whole[n] = sum.coefficients[n] % divisor ? 0 : sum.coefficients[n] / divisor;
        rest[n] = whole[n] ? 0 : sum.coefficients[n];
    }
    const Expr *left = index_sum(builder, sum.constant, sum.count, sum.terms, rest);
    bool exact = left->min > -INDEX_UNBOUNDED && left->max < INDEX_UNBOUNDED &&
                 floor_divide(left->min, divisor) == floor_divide(left->max, divisor);
    int64_t shift = floor_divide(exact ? left->min : index_linear(left).constant, divisor);
    return (Division){index_sum(builder, shift, sum.count, sum.terms, whole),
                      index_offset(builder, left, -shift * divisor), exact};
}

/* Finds a factor of `divisor`, above 1, that divides `x` exactly. Returns 0 if there is none. */
static int64_t find_digit(Builder *builder, const Expr *x, int64_t divisor, Division *division) {
    Linear sum = index_linear(x);
    for (int n = 0; n < sum.count; n++) {
        int64_t factor = greatest_common_divisor(divisor, sum.coefficients[n]);
        if (factor > 1 && (*division = take_multiples(builder, x, factor)).exact)
            return factor;
    }
    return 0;
}

static const Expr *intern_division(Builder *builder, Op op, const Expr *x, int64_t divisor) {
    return intern_operation(builder, op, DTYPE_INDEX, 2, (const Expr *[]){x, index_constant(builder, divisor)});
}

static const Expr *divide_rest(Builder *builder, const Expr *x, int64_t divisor) {
    Division digits;
    int64_t factor = find_digit(builder, x, divisor, &digits);
    if (factor)
        return index_divide(builder, digits.whole, divisor / factor);
    Linear sum = index_linear(x);
    if (sum.count == 1 && sum.coefficients[0] == 1) {
        int64_t inner = constant_divisor(sum.terms[0], OP_FLOOR_DIVIDE), period = constant_divisor(x, OP_MODULO);
        if (inner > 0 && inner < INT32_MAX && divisor < INT32_MAX)
            return index_divide(builder, index_offset(builder, sum.terms[0]->operands.items[0], inner * sum.constant),
                                inner * divisor);
        if (period > 0 && period % divisor == 0)
            return index_modulo(builder, index_divide(builder, x->operands.items[0], divisor), period / divisor);
    }
    return intern_division(builder, OP_FLOOR_DIVIDE, x, divisor);
}

const Expr *index_divide(Builder *builder, const Expr *x, int64_t divisor) {
    if (divisor == 0)
        return index_constant(builder, 0);
    if (divisor < 0)
        return index_divide(builder, index_scale(builder, x, -1), -divisor);
    Division division = take_multiples(builder, x, divisor);
    if (division.exact)
        return division.whole;
    return index_add(builder, division.whole, divide_rest(builder, division.rest, divisor));
}

const Expr *index_modulo(Builder *builder, const Expr *x, int64_t divisor) {
    if (divisor == 0)
        return index_constant(builder, 0);
    if (divisor < 0)
        return index_scale(builder, index_modulo(builder, index_scale(builder, x, -1), -divisor), -1);
    Division division = take_multiples(builder, x, divisor), digits;
    if (division.exact)
        return division.rest;
    int64_t factor = find_digit(builder, division.rest, divisor, &digits);
    if (factor)
        return index_add(builder, index_scale(builder, index_modulo(builder, digits.whole, divisor / factor), factor),
                         digits.rest);
    Linear sum = index_linear(division.rest);
    for (int n = 0; n < sum.count; n++) {
        int64_t period = constant_divisor(sum.terms[n], OP_MODULO);
        if (period > 0 && period % divisor == 0)
            return index_modulo(builder, replace_pair(builder, sum, n, -1, sum.terms[n]->operands.items[0]), divisor);
    }
    return intern_division(builder, OP_MODULO, division.rest, divisor);
}

const Expr *index_divide_up(Builder *builder, const Expr *x, int64_t divisor) {
    return index_divide(builder, index_offset(builder, x, divisor - 1), divisor);
}

/* Conditions. */

static const Expr *with_term(Builder *builder, const Expr *x, const Expr *term, const Expr *value) {
    int64_t coefficient = index_coefficient(x, term);
    return index_sum(builder, 0, 3, (const Expr *[]){x, term, value}, (int64_t[]){1, -coefficient, coefficient});
}

const Expr *index_nonnegative(Builder *builder, const Expr *x) {
    if (index_is_nonnegative(builder, x))
        return expr_bool(builder, true);
    if (index_is_nonnegative(builder, index_offset(builder, index_scale(builder, x, -1), -1)))
        return expr_bool(builder, false);
    Linear sum = index_linear(x);
    for (int n = 0; n < sum.count; n++) {
        int64_t size = llabs(sum.coefficients[n]);
        Division division = size > 1 ? take_multiples(builder, x, size) : (Division){0};
        if (division.exact)
            return index_nonnegative(builder, division.whole);
    }
    int64_t divisor = sum.count == 1 ? constant_divisor(sum.terms[0], OP_FLOOR_DIVIDE) : 0;
    if (divisor > 0 && divisor < INT32_MAX && llabs(sum.constant) < INT32_MAX) {
        int64_t sign = sum.coefficients[0], offset = divisor * sum.constant + (sign < 0 ? divisor - 1 : 0);
        return index_nonnegative(builder, index_sum(builder, offset, 1, sum.terms[0]->operands.items, &sign));
    }
    return intern_operation(builder, OP_NONNEGATIVE, DTYPE_BOOL, 1, &x);
}

const Expr *index_less(Builder *builder, const Expr *left, const Expr *right) {
    return index_nonnegative(builder, index_sum(builder, -1, 2, (const Expr *[]){right, left}, (int64_t[]){1, -1}));
}

const Expr *index_equal(Builder *builder, const Expr *left, const Expr *right) {
    const Expr *difference = index_subtract(builder, left, right);
    Linear sum = index_linear(difference);
    if (sum.count && sum.coefficients[0] < 0)
        return index_equal(builder, right, left);
    int64_t divisor = 0;
    for (int n = 0; n < sum.count; n++)
        divisor = greatest_common_divisor(divisor, sum.coefficients[n]);
    if (difference->min > 0 || difference->max < 0 || (divisor && sum.constant % divisor))
        return expr_bool(builder, false);
    if (difference->min == difference->max)
        return expr_bool(builder, true);
    const Expr *expanded = index_expand(builder, difference);
    if (expr_is_constant(expanded))
        return expr_bool(builder, expr_is(expanded, 0));
    return intern_operation(builder, OP_EQUAL, DTYPE_BOOL, 2,
                            (const Expr *[]){index_divide(builder, difference, divisor), index_constant(builder, 0)});
}

const Expr *index_within(Builder *builder, const Expr *x, const Expr *extent) {
    return expr_and(builder, index_nonnegative(builder, x), index_less(builder, x, extent));
}

static const Expr *extreme(Builder *builder, Op op, const Expr *left, const Expr *right) {
    if (index_is_nonnegative(builder, index_subtract(builder, right, left)))
        return op == OP_MINIMUM ? left : right;
    if (index_is_nonnegative(builder, index_subtract(builder, left, right)))
        return op == OP_MINIMUM ? right : left;
    return intern_commuting(builder, op, left, right);
}

const Expr *index_min(Builder *builder, const Expr *left, const Expr *right) {
    return extreme(builder, OP_MINIMUM, left, right);
}

const Expr *index_max(Builder *builder, const Expr *left, const Expr *right) {
    return extreme(builder, OP_MAXIMUM, left, right);
}

/* Bounds. */

static const Expr *bound_term(Builder *builder, const Expr *term, Exprs variables, bool upper) {
    const Expr **operands = term->operands.items;
    if (term->op == OP_VARIABLE && term->extent)
        return upper ? index_offset(builder, term->extent, -1) : index_constant(builder, 0);
    bool is_extreme = term->op == OP_MINIMUM || term->op == OP_MAXIMUM;
    bool has_fixed_divisor = (term->op == OP_FLOOR_DIVIDE || term->op == OP_MODULO) && operands[1]->min >= 1 &&
                             !expr_uses_any(operands[1], variables);
    if (has_fixed_divisor && term->op == OP_MODULO && upper && !expr_is_constant(operands[1]))
        return index_offset(builder, operands[1], -1);
    if (is_extreme || (has_fixed_divisor && term->op == OP_FLOOR_DIVIDE) ||
        (term->op == OP_MULTIPLY && operands[0]->min >= 0 && operands[1]->min >= 0)) {
        const Expr *left = index_bound(builder, operands[0], variables, upper);
        const Expr *right = index_bound(builder, operands[1], variables, upper);
        if (left && right && (term->op != OP_MULTIPLY || upper || (left->min >= 0 && right->min >= 0)))
            return expr_binary(builder, term->op, left, right);
        if (is_extreme && (left || right) && upper == (term->op == OP_MINIMUM))
            return left ? left : right;
    }
    int64_t bound = upper ? term->max : term->min;
    return llabs(bound) < INDEX_UNBOUNDED ? index_constant(builder, bound) : NULL;
}

const Expr *index_bound(Builder *builder, const Expr *x, Exprs variables, bool upper) {
    Linear sum = index_linear(x);
    for (int n = sum.count - 1; n >= 0; n--) {
        if (!expr_uses_any(sum.terms[n], variables))
            continue;
        const Expr *bound = bound_term(builder, sum.terms[n], variables, upper == (sum.coefficients[n] > 0));
        return bound ? index_bound(builder, with_term(builder, x, sum.terms[n], bound), variables, upper) : NULL;
    }
    return x;
}

int64_t index_evaluate(const Expr *x, const int64_t *slots) {
    const Expr **operands = x->operands.items;
    int64_t value = x->value.integer;
    switch (x->op) {
    case OP_VARIABLE:
        return slots[x->slot];
    case OP_CONSTANT:
    case OP_AFFINE:
        for (int n = 0; n < x->operands.count; n++)
            value = multiply_add(x->coefficients[n], index_evaluate(operands[n], slots), value);
        return value;
    case OP_NONNEGATIVE:
        return index_evaluate(operands[0], slots) >= 0;
    case OP_SELECT:
        return index_evaluate(operands[index_evaluate(operands[0], slots) ? 1 : 2], slots);
    case OP_CAST:
        return scalar_cast((Scalar){.integer = index_evaluate(operands[0], slots)}, operands[0]->dtype, x->dtype)
            .integer;
    default:
        assert(!x->has_load && x->operands.count);
        Scalar left = {.integer = index_evaluate(operands[0], slots)};
        Scalar right = {.integer = x->operands.count > 1 ? index_evaluate(operands[1], slots) : 0};
        return scalar_apply(x->op, operands[0]->dtype, left, right).integer;
    }
}
