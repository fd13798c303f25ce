#include "ir/product.h"

#include "ir/intern.h"

#include <assert.h>
#include <stdlib.h>

/* A run-time number may be negative, and a size cannot. */
bool index_is_size(const Expr *x) {
    FOR_EACH (variable, x->variables)
        if ((*variable)->extent || (*variable)->min < 0)
            return false;
    return !x->has_load;
}

/* Monomials. */

static bool comes_before(const Expr *a, const Expr *b) {
    return index_is_size(a) != index_is_size(b) ? index_is_size(a) : a->id < b->id;
}

static void insert_factor(Monomial *product, const Expr *factor) {
    int place = product->count++;
    for (; place > 0 && comes_before(factor, product->factors[place - 1]); place--)
        product->factors[place] = product->factors[place - 1];
    product->factors[place] = factor;
}

static void remove_factor(Monomial *product, int position) {
    for (product->count--; position < product->count; position++)
        product->factors[position] = product->factors[position + 1];
}

/* Two monomials must fit in one, so the start of a very long chain stays one factor. */
static Monomial term_monomial(const Expr *term, int64_t coefficient) {
    Monomial product = {.coefficient = coefficient};
    for (; term->op == OP_MULTIPLY && product.count < MOST_FACTORS / 2 - 1; term = term->operands.items[0])
        insert_factor(&product, term->operands.items[1]);
    insert_factor(&product, term);
    return product;
}

Monomial index_monomial(Builder *builder, const Expr *x) {
    Linear sum = index_linear(x);
    if (sum.count == 0)
        return (Monomial){.coefficient = sum.constant};
    if (sum.count == 1 && sum.constant == 0)
        return term_monomial(sum.terms[0], sum.coefficients[0]);
    int64_t common = sum.constant, reduced[sum.count];
    bool is_modest = sum.constant != INT64_MIN;
    for (int n = 0; n < sum.count && (is_modest &= sum.coefficients[n] != INT64_MIN); n++)
        common = greatest_common_divisor(common, sum.coefficients[n]);
    common = !is_modest ? 1 : x->max <= 0 ? -common : common;
    if (common == 1)
        return (Monomial){1, 1, {x}};
    for (int n = 0; n < sum.count; n++)
        reduced[n] = sum.coefficients[n] / common;
    return (Monomial){common, 1, {index_sum(builder, sum.constant / common, sum.count, sum.terms, reduced)}};
}

const Expr *monomial_without(Builder *builder, const Monomial *product, int position) {
    const Expr *chain = NULL;
    for (int n = 0; n < product->count; n++) {
        const Expr *pair[] = {chain, product->factors[n]};
        if (n != position)
            chain = chain ? intern_operation(builder, OP_MULTIPLY, DTYPE_INDEX, 2, pair) : pair[1];
    }
    return chain ? index_scale(builder, chain, product->coefficient) : index_constant(builder, product->coefficient);
}

static int find_factor(const Monomial *product, const Expr *factor) {
    for (int n = 0; n < product->count; n++)
        if (product->factors[n] == factor)
            return n;
    return -1;
}

/* Multiplication. */

typedef const Expr *Multiplication(Builder *builder, const Expr *left, const Expr *right);

static const Expr *distribute(Builder *builder, const Expr *sum, const Expr *factor, Multiplication *multiply) {
    int count = sum->operands.count;
    const Expr *parts[count + 1];
    int64_t coefficients[count + 1];
    for (int n = 0; n < count; n++) {
        parts[n] = multiply(builder, sum->operands.items[n], factor);
        coefficients[n] = sum->coefficients[n];
    }
    parts[count] = factor;
    coefficients[count] = sum->value.integer;
    return index_sum(builder, 0, count + 1, parts, coefficients);
}

const Expr *index_multiply(Builder *builder, const Expr *left, const Expr *right) {
    if (expr_is_constant(left))
        return index_scale(builder, right, left->value.integer);
    if (expr_is_constant(right))
        return index_scale(builder, left, right->value.integer);
    if (left->op == OP_AFFINE && !index_is_size(left))
        return distribute(builder, left, right, index_multiply);
    if (right->op == OP_AFFINE && !index_is_size(right))
        return distribute(builder, right, left, index_multiply);
    Monomial product = index_monomial(builder, left), other = index_monomial(builder, right);
    product.coefficient = (int64_t)((uint64_t)product.coefficient * (uint64_t)other.coefficient);
    for (int n = 0; n < other.count; n++)
        insert_factor(&product, other.factors[n]);
    return monomial_without(builder, &product, -1);
}

const Expr *index_product(Builder *builder, Exprs factors) {
    const Expr *product = index_constant(builder, 1);
    FOR_EACH (factor, factors)
        product = index_multiply(builder, product, *factor);
    return product;
}

static const Expr *multiply_out(Builder *builder, const Expr *left, const Expr *right) {
    if (left->op == OP_AFFINE)
        return distribute(builder, left, right, multiply_out);
    return right->op == OP_AFFINE ? distribute(builder, right, left, multiply_out)
                                  : index_multiply(builder, left, right);
}

const Expr *index_expand(Builder *builder, const Expr *x) {
    enum { MOST_TERMS = 64 };
    if (x->op != OP_AFFINE && x->op != OP_MULTIPLY)
        return x;
    const Expr *parts[x->operands.count];
    bool has_changed = false;
    for (int n = 0; n < x->operands.count; n++) {
        parts[n] = index_expand(builder, x->operands.items[n]);
        has_changed |= parts[n] != x->operands.items[n];
    }
    if (x->op == OP_AFFINE)
        return has_changed ? index_sum(builder, x->value.integer, x->operands.count, parts, x->coefficients) : x;
    assert(x->operands.count == 2);
    bool has_sum = parts[0]->op == OP_AFFINE || parts[1]->op == OP_AFFINE;
    int terms = (index_linear(parts[0]).count + 1) * (index_linear(parts[1]).count + 1);
    return (has_sum || has_changed) && terms <= MOST_TERMS ? multiply_out(builder, parts[0], parts[1]) : x;
}

const Expr *index_stride(Builder *builder, const Expr *x, const Expr *variable) {
    Linear sum = index_linear(x);
    const Expr *stride = index_constant(builder, 0);
    for (int n = 0; n < sum.count; n++) {
        if (!expr_uses(sum.terms[n], variable))
            continue;
        Monomial product = term_monomial(sum.terms[n], sum.coefficients[n]);
        int position = find_factor(&product, variable);
        const Expr *others = position < 0 ? NULL : monomial_without(builder, &product, position);
        if (!others || expr_uses(others, variable))
            return NULL;
        stride = index_add(builder, stride, others);
    }
    return stride;
}

/* Division. */

static bool divide_monomial(Monomial *product, const Monomial *divisor) {
    if (divisor->coefficient < 1 || product->coefficient % divisor->coefficient)
        return false;
    product->coefficient /= divisor->coefficient;
    for (int n = 0; n < divisor->count; n++) {
        int position = find_factor(product, divisor->factors[n]);
        if (position < 0)
            return false;
        remove_factor(product, position);
    }
    return true;
}

Division index_take_multiples(Builder *builder, const Expr *x, const Expr *divisor) {
    Monomial factors = index_monomial(builder, divisor);
    Linear sum = index_linear(x), parts = index_linear(divisor);
    const Expr *whole = index_constant(builder, 0);
    int64_t left[sum.count + 1];
    for (int n = 0; n < sum.count; n++) {
        Monomial term = term_monomial(sum.terms[n], sum.coefficients[n]);
        bool divides = divide_monomial(&term, &factors);
        left[n] = divides ? 0 : sum.coefficients[n];
        whole = divides ? index_add(builder, whole, monomial_without(builder, &term, -1)) : whole;
    }
    const Expr *rest = index_sum(builder, sum.constant, sum.count, sum.terms, left);
    /* A constant multiple of a sum is spread over several terms. One multiple fewer serves (n * d - 1) // d. */
    int64_t spread = parts.count ? index_coefficient(rest, parts.terms[0]) / parts.coefficients[0] : 0;
    for (int64_t shift = spread; shift >= spread - 1; shift--) {
        const Expr *shifted = index_subtract(builder, rest, index_scale(builder, divisor, shift));
        if (index_is_nonnegative(builder, shifted) &&
            index_is_nonnegative(builder, index_offset(builder, index_subtract(builder, divisor, shifted), -1)))
            return (Division){index_offset(builder, whole, shift), shifted, true};
    }
    return (Division){whole, rest, false};
}

/* (W * h + w) // (H * W) is h // H: one factor of the divisor cuts `x` into two digits. NULL if none does. */
static const Expr *divide_by_digits(Builder *builder, Op op, const Expr *x, const Expr *divisor) {
    Monomial factors = index_monomial(builder, divisor);
    for (int n = -1; n < factors.count && factors.count + (factors.coefficient > 1) > 1; n++) {
        Monomial others = factors;
        const Expr *base = n < 0 ? index_constant(builder, factors.coefficient) : factors.factors[n];
        others.coefficient = n < 0 ? 1 : factors.coefficient;
        if (base->min < 1 || expr_is(base, 1))
            continue;
        Division digits = index_take_multiples(builder, x, base);
        if (!digits.exact)
            continue;
        const Expr *high = expr_binary(builder, op, digits.whole, monomial_without(builder, &others, n));
        return op == OP_MODULO ? index_add(builder, index_multiply(builder, high, base), digits.rest) : high;
    }
    return NULL;
}

const Expr *index_divide_by(Builder *builder, Op op, const Expr *x, const Expr *divisor) {
    if (expr_is(x, 0) || expr_is(index_within(builder, x, divisor), true))
        return op == OP_MODULO ? x : index_constant(builder, 0);
    if (divisor->min < 1 || !index_is_size(divisor))
        return intern_operation(builder, op, DTYPE_INDEX, 2, (const Expr *[]){x, divisor});
    Division division = index_take_multiples(builder, x, divisor);
    if (division.exact)
        return op == OP_MODULO ? division.rest : division.whole;
    const Expr *part = divide_by_digits(builder, op, division.rest, divisor);
    part = part ? part : intern_operation(builder, op, DTYPE_INDEX, 2, (const Expr *[]){division.rest, divisor});
    return op == OP_MODULO ? part : index_add(builder, division.whole, part);
}

bool index_is_multiple(Builder *builder, const Expr *x, const Expr *divisor) {
    return divisor->min >= 1 && expr_is(expr_binary(builder, OP_MODULO, x, divisor), 0);
}

/* Recombination. */

static bool has_quotient(Linear sum) {
    for (int n = 0; n < sum.count; n++)
        for (const Expr *chain = sum.terms[n];; chain = chain->operands.items[0]) {
            if ((chain->op == OP_MULTIPLY ? chain->operands.items[1] : chain)->op == OP_FLOOR_DIVIDE)
                return true;
            if (chain->op != OP_MULTIPLY)
                break;
        }
    return false;
}

static bool holds_terms(Linear sum, const Expr *part) {
    Linear wanted = index_linear(part);
    int found = 0;
    for (int n = 0; n < sum.count; n++)
        found += index_coefficient(part, sum.terms[n]) == sum.coefficients[n];
    return found > 0 && found == wanted.count;
}

static const Expr *recombine_remainder(Builder *builder, Linear sum, int low, const Monomial *term, int position) {
    const Expr *remainder = term->factors[position];
    const Expr *x = remainder->operands.items[0], *divisor = remainder->operands.items[1];
    if (divisor->min < 1 || (term->count == 1 && expr_is_constant(divisor)) || index_is_size(remainder))
        return NULL;
    const Expr *multiplier = monomial_without(builder, term, position);
    const Expr *high = index_multiply(builder, expr_binary(builder, OP_FLOOR_DIVIDE, x, divisor),
                                      index_multiply(builder, multiplier, divisor));
    if (!holds_terms(sum, high))
        return NULL;
    const Expr *terms[sum.count];
    int64_t coefficients[sum.count];
    for (int n = 0; n < sum.count; n++) {
        terms[n] = n == low ? index_multiply(builder, x, multiplier) : sum.terms[n];
        coefficients[n] = n == low ? 1 : index_coefficient(high, terms[n]) ? 0 : sum.coefficients[n];
    }
    return index_sum(builder, sum.constant - index_linear(high).constant, sum.count, terms, coefficients);
}

const Expr *recombine_products(Builder *builder, Linear sum) {
    if (sum.count < 2 || !has_quotient(sum))
        return NULL;
    for (int low = 0; low < sum.count; low++) {
        if (sum.terms[low]->op != OP_MODULO && sum.terms[low]->op != OP_MULTIPLY)
            continue;
        Monomial term = term_monomial(sum.terms[low], sum.coefficients[low]);
        for (int n = 0; n < term.count; n++) {
            const Expr *whole =
                term.factors[n]->op == OP_MODULO ? recombine_remainder(builder, sum, low, &term, n) : NULL;
            if (whole)
                return whole;
        }
    }
    return NULL;
}
