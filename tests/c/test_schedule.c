/* Steps print and parse back, and an illegal one is refused with its reason. */
#include "ir/graph.h"
#include "ir/index.h"
#include "schedule/nest.h"
#include "schedule/schedule.h"

#include <string.h>

#include <cmocka.h>

typedef enum {
    PRODUCT,  /* y[i, j] = sum(a[i, k] * b[k, j]) */
    TRIANGLE, /* The same for k < i + 1. */
    MAP,      /* y[i, j] = a[i, j] */
    SCATTER,  /* y[ids[i], j] += a[i, j] */
} Example;

enum { SIZE = 300 };

typedef struct {
    Example example;
    const char *steps;  /* NULL for the default ones. */
    const char *reason; /* A part of the error, or NULL if they are legal. */
} Case;

static const Expr *load(Builder *builder, const char *name, DType dtype, const Expr *row, const Expr *column) {
    const Expr *size = index_constant(builder, SIZE);
    Tensor *tensor =
        tensor_new(builder, name, dtype, exprs_copy(builder->arena, (Exprs){(const Expr *[]){size, size}, 2, 2}));
    tensor->strides = exprs_copy(builder->arena, (Exprs){(const Expr *[]){size, index_constant(builder, 1)}, 2, 2});
    return expr_load(builder, tensor, (const Expr *[]){row, column});
}

static Stage *example_stage(Builder *builder, Example example) {
    const Expr *size = index_constant(builder, SIZE);
    const Expr *i = index_variable(builder, "i", size), *j = index_variable(builder, "j", size);
    const Expr *k = index_variable(builder, "k", example == TRIANGLE ? index_offset(builder, i, 1) : size);
    Exprs axes = exprs_copy(builder->arena, (Exprs){(const Expr *[]){i, j}, 2, 2});
    const Expr *id = expr_cast(builder, load(builder, "ids", DTYPE_I64, i, index_constant(builder, 0)), DTYPE_INDEX);
    Stage *stage = stage_map(builder, axes, load(builder, "y", DTYPE_F32, example == SCATTER ? id : i, j),
                             load(builder, "a", DTYPE_F32, i, j));
    if (example == SCATTER) {
        stage->collides = true;
        stage->stores.items[0].reducer = OP_ADD;
    } else if (example != MAP) {
        const Expr *a = load(builder, "a", DTYPE_F32, i, k), *b = load(builder, "b", DTYPE_F32, k, j);
        Reduction sum = reduction_new(builder, OP_ADD, expr_binary(builder, OP_MULTIPLY, a, b));
        PUSH(builder->arena, &stage->reduced, k);
        PUSH(builder->arena, &stage->reductions, sum);
        stage->stores.items[0].value = sum.total;
    }
    return stage;
}

static const char *printed(Arena *arena, Steps steps) {
    Text text = {.arena = arena};
    print_steps(&text, steps);
    return text_string(&text);
}

static void apply_case(Context *context, void *data) {
    const Case *test = data;
    Builder *builder = NEW(&context->arena, Builder);
    *builder = (Builder){.context = context, .arena = &context->arena};
    const Target *target = target_load(context, "avx2");
    Stage *stage = example_stage(builder, test->example);
    const Schedule *chosen = test->steps ? NULL : default_schedule(builder, target, stage, 4);
    const char *text = chosen ? printed(builder->arena, chosen->steps) : test->steps;

    Source *source = NEW(builder->arena, Source);
    *source = (Source){.name = "steps", .text = text, .length = strlen(text)};
    Schedule *schedule = schedule_new(builder, target, stage);
    Steps steps = parse_steps(context, source);
    FOR_EACH (step, steps)
        schedule_apply(schedule, *step);
    schedule_check(schedule);
    assert_null(test->reason);

    assert_true(steps.count > 0);
    assert_string_equal(printed(builder->arena, schedule->steps), text);
    assert_true(!chosen || chosen->loops.count == schedule->loops.count);
    for (int n = 0; chosen && n < chosen->loops.count; n++) {
        const Loop *expected = &chosen->loops.items[n], *found = &schedule->loops.items[n];
        assert_string_equal(found->name, expected->name);
        assert_true(found->kind == expected->kind && found->step == expected->step && found->reach == expected->reach);
    }
    Nest *nest = nest_new(builder);
    lower_schedule(schedule, nest, &nest->body);
    assert_true(nest->body.count > 0);
}

static void run_case(void **state) {
    const Case *test = *state;
    Context context = {0};
    if (!attempt(&context, apply_case, *state)) {
        assert_int_equal(context.errors.count, 1);
        const Diagnostic *error = context.errors.items;
        if (!test->reason || !strstr(error->message, test->reason))
            fail_msg("%s", error->message);
        assert_non_null(error->span.source);
    }
    arena_free(&context.arena);
}

static void parse_loose_text(Context *context, void *data) {
    const Source *source = data;
    assert_string_equal(printed(&context->arena, parse_steps(context, source)), "split(j, lane, 8)\nparallel(i)\n");
}

static void test_space_and_comments_are_skipped(void **state) {
    (void)state;
    const char *text = "# unroll(i)\n  split ( j,lane ,\n8 )parallel(i) # (";
    Context context = {0};
    assert_true(attempt(&context, parse_loose_text, &(Source){.name = "steps", .text = text, .length = strlen(text)}));
    arena_free(&context.arena);
}

#define CASE(name, ...)                                                                                                \
    {                                                                                                                  \
        name, run_case, NULL, NULL, &(Case) {                                                                          \
            __VA_ARGS__                                                                                                \
        }                                                                                                              \
    }
#define REFUSED(example, steps, reason) CASE(steps, example, steps, reason)

static int run_legal(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_space_and_comments_are_skipped),
        CASE("the default for a product", PRODUCT, NULL, NULL),
        CASE("the default for a triangle", TRIANGLE, NULL, NULL),
        CASE("the default for a map", MAP, NULL, NULL),
        CASE("the default for a scatter", SCATTER, NULL, NULL),
        CASE("a merged map", MAP, "merge(i, j)\nsplit(i, lane, 8)\nvectorize(lane)\n", NULL),
        CASE("a blocked product", PRODUCT,
             "split(j, j_inner, 32)\nsplit(j_inner, lane, 8)\nsplit(i, row, 4)\nsplit(k, k_inner, 64)\n"
             "reorder(j, k, i, j_inner, k_inner, row, lane)\nparallel(j)\nunroll(row)\nvectorize(lane)\n"
             "pack(i, 1)\naccumulate(k)\n",
             NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

static int run_illegal(void) {
    const struct CMUnitTest tests[] = {
        REFUSED(MAP, "tile(i)", "there is no step named tile"),
        REFUSED(MAP, "parallel i", "expected ("),
        REFUSED(MAP, "parallel(i", "expected , or )"),
        REFUSED(MAP, "split(i, inner, -1)", "expected a name or a number"),
        REFUSED(MAP, "split(i, 8)", "split takes two loops and a number"),
        REFUSED(MAP, "split(i, inner, eight)", "split takes two loops and a number"),
        REFUSED(MAP, "parallel(z)", "there is no loop named z"),
        REFUSED(MAP, "parallel(i) split(i, inner, 4)", "i is already parallel"),

        REFUSED(MAP, "split(j, lane, 8) merge(i, j)", "merges come before splits"),
        REFUSED(PRODUCT, "merge(j, k)", "only two reduced loops, or two that are not"),
        REFUSED(TRIANGLE, "merge(i, j)", "do not form a rectangle"),
        REFUSED(SCATTER, "merge(i, j)", "do not form a rectangle"),

        REFUSED(MAP, "split(i, j, 4)", "there is already a loop named j"),
        REFUSED(MAP, "split(i, inner, 0)", "the factor must be positive"),
        REFUSED(MAP, "split(i, inner, 99999999999999999999)", "the factor must be positive"),
        REFUSED(MAP, "split(i, middle, 8) split(middle, inner, 3)", "divide the trips"),

        REFUSED(PRODUCT, "reorder(j, i)", "reorder takes all 3 loops"),
        REFUSED(MAP, "reorder(i, i)", "i is named twice"),
        REFUSED(MAP, "split(i, inner, 4) reorder(inner, i, j)", "inner depends on i"),
        REFUSED(TRIANGLE, "reorder(k, i, j)", "k depends on i"),
        REFUSED(PRODUCT, "reorder(i, k, j)", "the reduced loop k is outside others"),

        REFUSED(PRODUCT, "parallel(k)", "the trips of k write the same elements"),
        REFUSED(SCATTER, "parallel(i)", "the trips of i write the same elements"),
        REFUSED(MAP, "split(i, inner, 4) parallel(inner)", "the trips of inner depend on an outer loop"),
        REFUSED(MAP, "parallel(j)", "parallel loops come first"),

        REFUSED(MAP, "unroll(j)", "split j first"),
        REFUSED(TRIANGLE, "split(i, row, 4) unroll(row)", "the trips of row must run one at a time"),
        REFUSED(SCATTER, "split(i, lane, 8) vectorize(lane)", "the trips of lane must run one at a time"),
        REFUSED(MAP, "split(j, lane, 5) vectorize(lane)", "a vector takes 8 or 4 consecutive values"),
        REFUSED(MAP, "split(i, lane, 8) vectorize(lane)", "j is inside lane"),
        REFUSED(MAP, "split(i, row, 4) unroll(row)", "j is inside row"),
        REFUSED(MAP, "merge(i, j) split(i, lane, 8) parallel(i) vectorize(lane)", "i must be serial, since its last"),
        REFUSED(MAP, "split(j, inner, 2048) unroll(inner)", "unrolling makes more than 1024 copies"),

        REFUSED(PRODUCT, "pack(i, 2)", "the reduction has 2 loads"),
        REFUSED(TRIANGLE, "pack(j, 0)", "nothing can be packed"),
        REFUSED(PRODUCT, "pack(i, 1) parallel(i)", "i must be serial to pack or accumulate"),
        REFUSED(MAP, "accumulate(i)", "there is no reduction to accumulate"),
        REFUSED(PRODUCT, "accumulate(k) accumulate(j)", "the totals are already kept at k"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) {
    return run_legal() + run_illegal();
}
