/* The transforms evaluate and interpolate polynomials at 0, at pairs of opposite points, and at infinity, in that
 * order. The two points of a pair share their sums over the even and the odd terms. */
#include "stage_passes/winograd/winograd_transforms.h"

#include <math.h>

enum { MOST_PAIRS = MOST_POINTS / 2 - 1 };

int filtering_points(Filtering filtering) {
    return filtering.outputs + filtering.taps - 1;
}

static int pair_count(Filtering filtering) {
    return filtering_points(filtering) / 2 - 1;
}

/* The positive point of a pair. Points on both sides of 1 give several times less rounding error than the usual 1 and
 * 2, and their powers are exact in f32. */
static double pair_point(Filtering filtering, int pair) {
    static const double points[MOST_PAIRS][MOST_PAIRS] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};
    return points[pair_count(filtering) - 1][pair];
}

/* A polynomial in x * x. */
typedef struct {
    int count;
    double coefficients[MOST_POINTS / 2];
} Even;

/* The polynomial whose roots are all the pairs of points but `skipped`, which may be -1. */
static Even vanishing(Filtering filtering, int skipped) {
    Even product = {1, {1}};
    for (int pair = 0; pair < pair_count(filtering); pair++) {
        if (pair == skipped)
            continue;
        double root = pow(pair_point(filtering, pair), 2);
        for (int n = product.count++; n >= 0; n--)
            product.coefficients[n] = (n ? product.coefficients[n - 1] : 0) - root * product.coefficients[n];
    }
    return product;
}

static double value_at(Even even, double x) {
    double value = 0;
    for (int n = even.count - 1; n >= 0; n--)
        value = value * x * x + even.coefficients[n];
    return value;
}

/* total + weight * x, where a total of NULL is nothing. */
static const Expr *add_term(Builder *builder, const Expr *total, double weight, const Expr *x) {
    double factor = total ? fabs(weight) : weight;
    const Expr *term = factor == 1 ? x : expr_binary(builder, OP_MULTIPLY, x, expr_real(builder, DTYPE_F32, factor));
    return total ? expr_binary(builder, weight < 0 ? OP_SUBTRACT : OP_ADD, total, term) : term;
}

/* Weights every second value, from `first` on. */
static const Expr *apply(Builder *builder, Even even, Exprs values, int first) {
    const Expr *total = NULL;
    for (int n = even.count - 1; n >= 0; n--)
        total = add_term(builder, total, even.coefficients[n], values.items[first + 2 * n]);
    return total;
}

Exprs transform_image(Builder *builder, Filtering filtering, Exprs values) {
    Exprs points = {0};
    PUSH(builder->arena, &points, apply(builder, vanishing(filtering, -1), values, 0));
    for (int pair = 0; pair < pair_count(filtering); pair++) {
        Even others = vanishing(filtering, pair);
        const Expr *odd = apply(builder, others, values, 1), *even = apply(builder, others, values, 2);
        for (int sign = 1; sign >= -1; sign -= 2)
            PUSH(builder->arena, &points, add_term(builder, even, sign * pair_point(filtering, pair), odd));
    }
    PUSH(builder->arena, &points, apply(builder, vanishing(filtering, -1), values, 1));
    return points;
}

/* The interpolation's divisors are applied to the filter, which is often frozen and then transformed only once. */
Exprs transform_filter(Builder *builder, Filtering filtering, Exprs values) {
    Exprs points = {0};
    PUSH(builder->arena, &points, add_term(builder, NULL, 1 / value_at(vanishing(filtering, -1), 0), values.items[0]));
    for (int pair = 0; pair < pair_count(filtering); pair++) {
        double point = pair_point(filtering, pair);
        double divisor = 2 * point * point * value_at(vanishing(filtering, pair), point);
        const Expr *sums[2] = {NULL, NULL};
        for (int n = 0; n < filtering.taps; n++)
            sums[n % 2] = add_term(builder, sums[n % 2], pow(point, n) / divisor, values.items[n]);
        for (int sign = 1; sign >= -1; sign -= 2)
            PUSH(builder->arena, &points, add_term(builder, sums[0], sign, sums[1]));
    }
    PUSH(builder->arena, &points, values.items[filtering.taps - 1]);
    return points;
}

Exprs transform_products(Builder *builder, Filtering filtering, Exprs values) {
    Exprs outputs = {0};
    for (int n = 0; n < filtering.outputs; n++) {
        const Expr *total = n == 0 ? values.items[0] : NULL;
        for (int pair = 0; pair < pair_count(filtering); pair++) {
            const Expr *both =
                add_term(builder, values.items[2 * pair + 1], n % 2 ? -1 : 1, values.items[2 * pair + 2]);
            total = add_term(builder, total, pow(pair_point(filtering, pair), n), both);
        }
        if (n == filtering.outputs - 1)
            total = add_term(builder, total, 1, values.items[values.count - 1]);
        PUSH(builder->arena, &outputs, total);
    }
    return outputs;
}
