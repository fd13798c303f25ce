/* Random index expressions mean the same after simplification, lie within their bounds, and are judged rightly. */
#include "ir/counterexample.h"
#include "ir/evaluate.h"
#include "ir/index.h"
#include "ir/print.h"
#include "ir/prove.h"
#include "scalar/scalar.h"

#include <stdlib.h>

#include <cmocka.h>

/* A symbol n of 1 to SIDE, and counters i < a constant, j < n and k <= j. */
enum { VARIABLES = 4, SIDE = 6, MOST_POINTS = SIDE * SIDE * SIDE * SIDE };

typedef struct {
    Builder builder;
    unsigned seed;
    const Expr *variables[VARIABLES];
    int64_t points[MOST_POINTS][VARIABLES];
    int point_count;
    const Expr *height, *width;
} Fuzzer;

/* An expression from the constructors, and the value that it ought to have at each point. */
typedef struct {
    const Expr *expr;
    int64_t *values;
} Sample;

static int choose(Fuzzer *fuzzer, int low, int high) {
    return low + rand_r(&fuzzer->seed) % (high - low + 1);
}

static void choose_variables(Fuzzer *fuzzer) {
    Builder *builder = &fuzzer->builder;
    int extent = choose(fuzzer, 1, SIDE);
    const Expr **variables = fuzzer->variables;
    variables[0] = index_symbol(builder, "n", 1, choose(fuzzer, 0, 1) ? SIDE : INDEX_UNBOUNDED);
    variables[1] = index_counter(builder, "i", index_constant(builder, extent));
    variables[2] = index_counter(builder, "j", variables[0]);
    variables[3] = index_counter(builder, "k", index_offset(builder, variables[2], 1));
    for (int code = 0; code < MOST_POINTS; code++) {
        int64_t *point = fuzzer->points[fuzzer->point_count];
        for (int n = 0, rest = code; n < VARIABLES; n++, rest /= SIDE)
            point[n] = rest % SIDE + (n == 0);
        fuzzer->point_count += point[1] < extent && point[2] < point[0] && point[3] <= point[2];
    }
}

static Sample leaf(Fuzzer *fuzzer, const Expr *x) {
    Sample sample = {x, NEW_ARRAY(fuzzer->builder.arena, int64_t, fuzzer->point_count)};
    for (int n = 0; n < fuzzer->point_count; n++)
        sample.values[n] = x->op == OP_VARIABLE ? fuzzer->points[n][x->slot] : x->value.integer;
    return sample;
}

static Sample constant(Fuzzer *fuzzer, int64_t value) {
    return leaf(fuzzer, index_constant(&fuzzer->builder, value));
}

static int64_t value_at(const Fuzzer *fuzzer, const Expr *x, int point) {
    return evaluate(x, &(Environment){.slots = fuzzer->points[point]}).integer;
}

static Sample apply(Fuzzer *fuzzer, Op op, Sample left, Sample right) {
    Sample result = constant(fuzzer, 0);
    const Expr *x = result.expr = expr_binary(&fuzzer->builder, op, left.expr, right.expr);
    for (int n = 0; n < fuzzer->point_count; n++) {
        int64_t value =
            scalar_apply(op, DTYPE_I64, (Scalar){.integer = left.values[n]}, (Scalar){.integer = right.values[n]})
                .integer;
        if (value_at(fuzzer, x, n) != value || (x->dtype == DTYPE_INDEX && (value < x->min || value > x->max))) {
            Text text = {.arena = fuzzer->builder.arena};
            const Expr *shown[] = {left.expr, right.expr, x};
            for (int part = 0; part < COUNT_OF(shown); part++) {
                text_add(&text, "\n    ");
                print_expr(&text, shown[part]);
            }
            fail_msg("%s of the first two is not the third, or is outside its bounds:%s", op_info[op].name,
                     text_string(&text));
        }
        result.values[n] = value;
    }
    return result;
}

/* n * (x // n) + x % n and its near misses, which random operations alone would seldom build. */
static Sample random_digits(Fuzzer *fuzzer, Sample x) {
    Sample base = constant(fuzzer, choose(fuzzer, 2, 4));
    Sample shifted = apply(fuzzer, OP_ADD, x, constant(fuzzer, choose(fuzzer, 0, 1) * choose(fuzzer, -4, 4)));
    Sample high = apply(fuzzer, OP_FLOOR_DIVIDE, shifted, base);
    if (choose(fuzzer, 0, 1))
        high = apply(fuzzer, OP_MODULO, high, constant(fuzzer, choose(fuzzer, 2, 3)));
    return apply(fuzzer, OP_ADD, apply(fuzzer, OP_MULTIPLY, high, base), apply(fuzzer, OP_MODULO, x, base));
}

static Sample random_index(Fuzzer *fuzzer, int depth) {
    static const Op with_indices[] = {OP_ADD,     OP_ADD,     OP_ADD,      OP_ADD,          OP_SUBTRACT, OP_SUBTRACT,
                                      OP_MINIMUM, OP_MAXIMUM, OP_MULTIPLY, OP_FLOOR_DIVIDE, OP_MODULO};
    static const Op with_constants[] = {OP_ADD, OP_MULTIPLY, OP_MULTIPLY, OP_FLOOR_DIVIDE, OP_MODULO};
    if (depth == 0)
        return leaf(fuzzer, fuzzer->variables[choose(fuzzer, 0, VARIABLES - 1)]);
    Sample left = random_index(fuzzer, depth - 1);
    int form = choose(fuzzer, 0, 9);
    if (form == 0)
        return random_digits(fuzzer, left);
    Sample right =
        form < 6 ? constant(fuzzer, choose(fuzzer, -3, 8)) : random_index(fuzzer, choose(fuzzer, 0, depth - 1));
    Op op = form < 6 ? with_constants[choose(fuzzer, 0, COUNT_OF(with_constants) - 1)]
                     : with_indices[choose(fuzzer, 0, COUNT_OF(with_indices) - 1)];
    return apply(fuzzer, op, left, right);
}

static Sample random_condition(Fuzzer *fuzzer, int depth) {
    static const Op comparisons[] = {OP_LESS, OP_LESS_EQUAL, OP_EQUAL, OP_NOT_EQUAL};
    Sample left = random_index(fuzzer, depth);
    Sample right = choose(fuzzer, 0, 1) ? random_index(fuzzer, 1) : constant(fuzzer, choose(fuzzer, -2, 6));
    return apply(fuzzer, comparisons[choose(fuzzer, 0, COUNT_OF(comparisons) - 1)], left, right);
}

/* Trials. */

/* Two sizes, digits h < H and w < W of sizes made from them, and a flat index f < H * W. */
static void choose_sizes(Fuzzer *fuzzer) {
    Builder *builder = &fuzzer->builder;
    builder->slot_count = fuzzer->point_count = 0;
    const Expr **variables = fuzzer->variables;
    const Expr *n = variables[0] = index_symbol(builder, "n", 1, 1000);
    const Expr *m = variables[1] = index_symbol(builder, "m", choose(fuzzer, 0, 1), 1000);
    const Expr *sizes[] = {n, m, index_offset(builder, m, 1), index_divide_up(builder, n, 2),
                           index_scale(builder, n, 2)};
    fuzzer->height = sizes[choose(fuzzer, 0, COUNT_OF(sizes) - 1)];
    fuzzer->width = sizes[choose(fuzzer, 0, COUNT_OF(sizes) - 1)];
    variables[2] = index_counter(builder, "w", fuzzer->width);
    variables[3] = index_counter(builder, "f", index_multiply(builder, fuzzer->height, fuzzer->width));
    for (int tries = 0; tries < 200; tries++) {
        int64_t *point = fuzzer->points[fuzzer->point_count];
        point[0] = choose(fuzzer, 1, 4);
        point[1] = choose(fuzzer, (int)m->min, 4);
        int count = (int)index_evaluate(variables[3]->extent, point);
        if (!count)
            continue;
        point[2] = choose(fuzzer, 0, (int)index_evaluate(fuzzer->width, point) - 1);
        point[3] = tries % 2 ? choose(fuzzer, 0, count - 1) : tries % 4 ? 0 : count - 1;
        fuzzer->point_count++;
    }
}

static Sample measured(Fuzzer *fuzzer, const Expr *x) {
    Sample sample = {x, NEW_ARRAY(fuzzer->builder.arena, int64_t, fuzzer->point_count)};
    for (int n = 0; n < fuzzer->point_count; n++)
        sample.values[n] = value_at(fuzzer, x, n);
    return sample;
}

/* Addresses, their digits and their bounds, with near misses of each. */
static void try_products(Fuzzer *fuzzer) {
    choose_sizes(fuzzer);
    Sample height = measured(fuzzer, fuzzer->height), width = measured(fuzzer, fuzzer->width);
    Sample sizes[] = {height, width, apply(fuzzer, OP_MULTIPLY, height, width), constant(fuzzer, 2)};
    Sample x = random_index(fuzzer, choose(fuzzer, 0, 1));
    for (int step = 0; step < 4; step++) {
        Sample size = sizes[choose(fuzzer, 0, 3)], other = sizes[choose(fuzzer, 0, 3)];
        Sample near = apply(fuzzer, OP_ADD, x, constant(fuzzer, choose(fuzzer, 0, 1) * choose(fuzzer, -1, 1)));
        Sample high = apply(fuzzer, OP_FLOOR_DIVIDE, near, size), low = apply(fuzzer, OP_MODULO, x, size);
        Sample choices[] = {
            high, low, apply(fuzzer, OP_ADD, apply(fuzzer, OP_MULTIPLY, x, size), random_index(fuzzer, 0)),
            apply(fuzzer, OP_ADD, apply(fuzzer, OP_MULTIPLY, apply(fuzzer, OP_MULTIPLY, high, size), other),
                  apply(fuzzer, OP_MULTIPLY, low, other))};
        x = choices[choose(fuzzer, 0, 3)];
        apply(fuzzer, choose(fuzzer, 0, 1) ? OP_LESS : OP_LESS_EQUAL, x,
              choose(fuzzer, 0, 1) ? other : apply(fuzzer, OP_MULTIPLY, size, other));
        apply(fuzzer, OP_EQUAL, x, near);
    }
}

static void try_condition(Fuzzer *fuzzer) {
    random_condition(fuzzer, choose(fuzzer, 1, 5));
}

static void try_bounds(Fuzzer *fuzzer) {
    Sample sample = random_index(fuzzer, 4);
    Exprs counters = {fuzzer->variables + 1, VARIABLES - 1, VARIABLES - 1};
    for (int upper = 0; upper < 2; upper++) {
        const Expr *bound = index_bound(&fuzzer->builder, sample.expr, counters, upper);
        for (int n = 0; bound && n < fuzzer->point_count; n++)
            assert_true(upper ? sample.values[n] <= value_at(fuzzer, bound, n)
                              : sample.values[n] >= value_at(fuzzer, bound, n));
    }
}

static void try_proof(Fuzzer *fuzzer) {
    Sample assumption = random_condition(fuzzer, 2), claim = random_condition(fuzzer, 2);
    Proof proof = prove(&fuzzer->builder, assumption.expr, claim.expr);
    for (int n = 0; proof.verdict == VERDICT_PROVED && n < fuzzer->point_count; n++)
        assert_true(!assumption.values[n] || claim.values[n]);
    bool fails_somewhere = false;
    for (int n = 0; n < fuzzer->point_count; n++)
        fails_somewhere |= assumption.values[n] && !claim.values[n];
    if (has_counterexample(fuzzer->builder.arena, assumption.expr, claim.expr))
        assert_int_not_equal(proof.verdict, VERDICT_PROVED);
    if (fails_somewhere)
        assert_false(is_provable(&fuzzer->builder, assumption.expr, claim.expr));
    if (proof.verdict == VERDICT_REFUTED) {
        int64_t slots[VARIABLES] = {0};
        for (int n = 0; n < proof.variables.count; n++)
            slots[proof.variables.items[n]->slot] = proof.values.items[n];
        assert_true(evaluate(assumption.expr, &(Environment){.slots = slots}).integer);
        assert_false(evaluate(claim.expr, &(Environment){.slots = slots}).integer);
    }
}

static void try_regions(Fuzzer *fuzzer) {
    Sample first = random_index(fuzzer, 2), second = random_index(fuzzer, 2);
    Exprs counters = {fuzzer->variables + 1, VARIABLES - 1, VARIABLES - 1};
    Region region = {counters, NULL, {&first.expr, 1, 1}}, other = {counters, NULL, {&second.expr, 1, 1}};
    bool injective = region_is_injective(&fuzzer->builder, region),
         overlap = regions_may_overlap(&fuzzer->builder, region, other);
    for (int a = 0; a < fuzzer->point_count; a++) {
        for (int b = 0; b < fuzzer->point_count; b++) {
            bool same_size = fuzzer->points[a][0] == fuzzer->points[b][0];
            assert_false(injective && same_size && a != b && first.values[a] == first.values[b]);
            assert_false(!overlap && same_size && first.values[a] == second.values[b]);
        }
    }
}

typedef struct {
    void (*trial)(Fuzzer *fuzzer);
    unsigned seed, count;
} Trials;

static void run_trial(Context *context, void *data) {
    const Trials *trials = data;
    Fuzzer *fuzzer = NEW(&context->arena, Fuzzer);
    fuzzer->builder = (Builder){.context = context, .arena = &context->arena};
    fuzzer->seed = trials->seed;
    choose_variables(fuzzer);
    trials->trial(fuzzer);
}

static void run_trials(void **state) {
    Trials *trials = *state;
    for (trials->seed = 0; trials->seed < trials->count; trials->seed++) {
        Context context = {0};
        assert_true(attempt(&context, run_trial, trials));
        arena_free(&context.arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        {"simplifying keeps values", run_trials, NULL, NULL, &(Trials){.trial = try_condition, .count = 5000}},
        {"products of sizes keep values", run_trials, NULL, NULL, &(Trials){.trial = try_products, .count = 800}},
        {"symbolic bounds hold", run_trials, NULL, NULL, &(Trials){.trial = try_bounds, .count = 2000}},
        {"proofs and counterexamples are true", run_trials, NULL, NULL, &(Trials){.trial = try_proof, .count = 500}},
        {"regions are judged safely", run_trials, NULL, NULL, &(Trials){.trial = try_regions, .count = 100}},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
