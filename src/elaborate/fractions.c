#include "elaborate/fractions.h"

#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

enum { LARGEST_DENOMINATOR = 1 << 16 };

/* A float's exact value. It has no numerator if that is not known. */
typedef struct {
    const Expr *numerator;
    int64_t denominator; /* A power of two. */
} Fraction;

static Fraction fraction_of(Elaborator *self, const Expr *x);

/* Keeps the fraction only if the dtype holds it exactly, which may leave a guard. */
static Fraction exactly(Elaborator *self, DType dtype, const Expr *numerator, int64_t denominator) {
    Builder *builder = self->builder;
    const Expr *limit = index_constant(builder, (int64_t)1 << (dtype == DTYPE_F64 ? 53 : 24));
    const Expr *fits = index_within(builder, index_add(builder, numerator, limit), index_scale(builder, limit, 2));
    bool is_exact = !dtype_is_half(dtype) && denominator <= LARGEST_DENOMINATOR && is_plain_size(self, numerator) &&
                    numerator->max < INDEX_UNBOUNDED && numerator->min > -INDEX_UNBOUNDED && size_now(self, fits);
    return (Fraction){is_exact && decide_on_sizes(self, fits) ? numerator : NULL, denominator};
}

static Fraction constant_fraction(Builder *builder, double value) {
    for (int64_t denominator = 1; denominator <= LARGEST_DENOMINATOR; denominator *= 2) {
        double numerator = value * (double)denominator;
        if (fabs(numerator) <= INT32_MAX && numerator == floor(numerator))
            return (Fraction){index_constant(builder, (int64_t)numerator), denominator};
    }
    return (Fraction){0};
}

/* Sees any float as a quotient with a positive divisor. */
static bool as_quotient(Elaborator *self, const Expr *x, Fraction *top, Fraction *bottom) {
    bool is_quotient = x->op == OP_DIVIDE;
    *top = fraction_of(self, is_quotient ? x->operands.items[0] : x);
    *bottom = is_quotient ? fraction_of(self, x->operands.items[1]) : constant_fraction(self->builder, 1);
    return top->numerator && bottom->numerator && is_positive_size(self, bottom->numerator);
}

/* floor(sign * x). A quotient may be rounded, but never to a whole number while its dividend is exact. */
static const Expr *floor_of(Elaborator *self, const Expr *x, int sign) {
    Builder *builder = self->builder;
    Fraction top, bottom;
    if (!as_quotient(self, x, &top, &bottom))
        return NULL;
    const Expr *dividend =
        exactly(self, x->dtype, index_scale(builder, top.numerator, sign * bottom.denominator), 1).numerator;
    const Expr *divisor = index_scale(builder, bottom.numerator, top.denominator);
    return dividend ? expr_binary(builder, OP_FLOOR_DIVIDE, dividend, divisor) : NULL;
}

static Fraction combine(Elaborator *self, const Expr *x) {
    Builder *builder = self->builder;
    Fraction left = fraction_of(self, x->operands.items[0]), right = fraction_of(self, x->operands.items[1]);
    if (!left.numerator || !right.numerator)
        return (Fraction){0};
    if (x->op == OP_MULTIPLY) {
        limit_product(self, (Exprs){(const Expr *[]){left.numerator, right.numerator}, 2, 2});
        return exactly(self, x->dtype, index_multiply(builder, left.numerator, right.numerator),
                       left.denominator * right.denominator);
    }
    int64_t denominator = left.denominator > right.denominator ? left.denominator : right.denominator;
    return exactly(self, x->dtype,
                   expr_binary(builder, x->op, index_scale(builder, left.numerator, denominator / left.denominator),
                               index_scale(builder, right.numerator, denominator / right.denominator)),
                   denominator);
}

static Fraction fraction_of(Elaborator *self, const Expr *x) {
    Builder *builder = self->builder;
    spend(self, 1);
    if (!dtype_is_float(x->dtype))
        return (Fraction){expr_cast(builder, x, DTYPE_INDEX), 1};
    switch (x->op) {
    case OP_CONSTANT:
        return constant_fraction(builder, x->value.real);
    case OP_CAST:
    case OP_NEGATE: {
        Fraction inner = fraction_of(self, x->operands.items[0]);
        if (!inner.numerator)
            return inner;
        return exactly(self, x->dtype, index_scale(builder, inner.numerator, x->op == OP_CAST ? 1 : -1),
                       inner.denominator);
    }
    case OP_FLOOR:
    case OP_CEIL: {
        int sign = x->op == OP_FLOOR ? 1 : -1;
        const Expr *whole = floor_of(self, x->operands.items[0], sign);
        return (Fraction){whole ? index_scale(builder, whole, sign) : NULL, 1};
    }
    case OP_ADD:
    case OP_SUBTRACT:
    case OP_MULTIPLY:
    case OP_MINIMUM:
    case OP_MAXIMUM:
        return combine(self, x);
    default:
        return (Fraction){0};
    }
}

static const Expr *truncated(Elaborator *self, const Expr *x) {
    const Expr *down = floor_of(self, x, 1);
    if (!down || decide_on_sizes(self, index_nonnegative(self->builder, down)))
        return down;
    const Expr *up = floor_of(self, x, -1);
    return up ? index_scale(self->builder, up, -1) : NULL;
}

/* A quotient's rounding cannot cross the other side, while what they are multiplied out to is exact. */
static const Expr *compared(Elaborator *self, const Expr *x) {
    Builder *builder = self->builder;
    Fraction tops[2], bottoms[2];
    for (int side = 0; side < 2; side++)
        if (!as_quotient(self, x->operands.items[side], &tops[side], &bottoms[side]))
            return x;
    const Expr *sides[2];
    for (int side = 0; side < 2; side++) {
        int64_t scale = 4 * tops[!side].denominator * bottoms[side].denominator;
        const Expr *factors[] = {tops[side].numerator, bottoms[!side].numerator, index_constant(builder, scale)};
        limit_product(self, (Exprs){factors, 3, 3});
        sides[side] =
            exactly(self, x->operands.items[0]->dtype, index_product(builder, (Exprs){factors, 3, 3}), 1).numerator;
    }
    return sides[0] && sides[1] ? expr_binary(builder, x->op, sides[0], sides[1]) : x;
}

static const Expr *leave_floats(Builder *builder, const Expr *x, void *self) {
    if (!x->operands.count || dtype_is_float(x->dtype) || !dtype_is_float(x->operands.items[0]->dtype))
        return x;
    if (op_info[x->op].flags & OP_COMPARES)
        return compared(self, x);
    bool is_wide = x->dtype == DTYPE_I64 || x->dtype == DTYPE_INDEX;
    const Expr *whole = x->op == OP_CAST && is_wide ? truncated(self, x->operands.items[0]) : NULL;
    return whole ? expr_cast(builder, whole, x->dtype) : x;
}

/* Models compute shapes in i32 too. Such a number is the size itself while it fits. */
static const Expr *leave_narrow_integers(Builder *builder, const Expr *x, void *self) {
    const Expr *narrow = x->op == OP_CAST ? x->operands.items[0] : x;
    if (narrow == x || narrow->op != OP_CAST || narrow->dtype != DTYPE_I32 ||
        narrow->operands.items[0]->dtype != DTYPE_INDEX)
        return leave_floats(builder, x, self);
    const Expr *size = narrow->operands.items[0];
    const Expr *fits = index_within(builder, size, index_constant(builder, (int64_t)INT32_MAX + 1));
    return decide_on_sizes(self, fits) ? expr_cast(builder, size, x->dtype) : x;
}

const Expr *without_floats(Elaborator *self, const Expr *x) {
    if (is_integer_size(self, x))
        return x;
    x = expr_rewrite(self->builder, x, leave_narrow_integers, self);
    return is_integer_size(self, x) ? x : fixed(self, x);
}
