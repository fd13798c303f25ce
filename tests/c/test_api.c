/* The C API as a user sees it. The tests of calls run on the interpreter and then as compiled code. */
#include <einloom.h>

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

static const char text[] = "def scale(x, by=2, power: int = 1):\n"
                           "    \"Scales.\"\n"
                           "    return x ** power * by\n"
                           "def product(a, b):\n"
                           "    return a * b\n"
                           "def shift(to, source):\n"
                           "    to[...] = source\n"
                           "    return to[1:]\n"
                           "def totals(p):\n"
                           "    return {'sum': sum(p['w'][0]) + p['n'], 'size': p['w'][0].shape[0]}\n"
                           "def pair(a, b):\n"
                           "    return a * 3, sqrt(a) * b\n"
                           "def positives(x):\n"
                           "    return x[x > 0]\n"
                           "def spin(x, n):\n"
                           "    for t in range(n):\n"
                           "        x[...] = tanh(x[::-1] + 1)\n";

static const int64_t three[] = {3};

static EinloomValue vector(float *elements) {
    return einloom_tensor(elements, EINLOOM_F32, 1, three);
}

static EinloomFunction *function_named(void **target, const char *name) {
    EinloomModule *module = einloom_compile(text, NULL, NULL);
    EinloomFunction *function = einloom_function(module, name, *target, NULL);
    einloom_module_free(module);
    assert_non_null(function);
    return function;
}

static EinloomCall *call_or_fail(EinloomFunction *function, const EinloomValue *arguments, int count) {
    EinloomError *error = NULL;
    EinloomCall *call = einloom_call(function, arguments, count, &error);
    if (!call)
        fail_msg("%s", einloom_error_message(error));
    return call;
}

static void expect_elements(const void *elements, float first, float second, float third) {
    float expected[] = {first, second, third};
    assert_memory_equal(elements, expected, sizeof expected);
}

static void expect_error(EinloomError **error, const char *part) {
    if (!strstr(einloom_error_message(*error), part))
        fail_msg("\"%s\" is not in \"%s\"", part, einloom_error_message(*error));
    einloom_error_free(*error);
    *error = NULL;
}

static void calls_by_position_and_name(void **target) {
    EinloomFunction *scale = function_named(target, "scale");
    float x[] = {1, 2, 3};
    EinloomCall *plain = call_or_fail(scale, (EinloomValue[]){vector(x)}, 1);
    EinloomValue arguments[] = {vector(x), einloom_named("power", einloom_integer(2)),
                                einloom_named("by", einloom_real(0.5))};
    EinloomCall *named = call_or_fail(scale, arguments, 3);
    EinloomCall *chained = call_or_fail(scale, einloom_result(plain), 1);
    expect_elements(einloom_result(plain)->tensor.data, 2, 4, 6);
    expect_elements(einloom_result(named)->tensor.data, 0.5F, 2, 4.5F);
    expect_elements(einloom_result(chained)->tensor.data, 4, 8, 12);
    einloom_call_free(plain);
    einloom_call_free(named);
    einloom_call_free(chained);
    einloom_function_free(scale);
}

static void runs_again_into_the_callers_memory(void **target) {
    EinloomFunction *scale = function_named(target, "scale");
    float x[] = {1, 0, 2, 0, 3}, y[3];
    EinloomValue backwards = vector(&x[4]);
    backwards.tensor.strides = (int64_t[]){-2};
    EinloomCall *call = einloom_bind(scale, &backwards, 1, NULL);
    EinloomTensor *result = &einloom_result(call)->tensor;
    assert_true(result->dtype == EINLOOM_F32 && result->rank == 1 && result->shape[0] == 3 && !result->data);
    result->data = y;
    assert_true(einloom_run(call, NULL));
    expect_elements(y, 6, 4, 2);
    x[0] = 10;
    assert_true(einloom_run(call, NULL));
    expect_elements(y, 6, 4, 20);
    einloom_call_free(call);
    einloom_function_free(scale);
}

static void takes_and_returns_collections(void **target) {
    EinloomFunction *totals = function_named(target, "totals");
    EinloomValue w = vector((float[]){1, 2, 3});
    EinloomValue items[] = {{.kind = EINLOOM_LIST, .name = "w", .collection = {&w, 1}},
                            einloom_named("n", einloom_integer(4))};
    EinloomCall *call = call_or_fail(totals, &(EinloomValue){.kind = EINLOOM_DICT, .collection = {items, 2}}, 1);
    const EinloomValue *result = einloom_result(call);
    assert_true(result->kind == EINLOOM_DICT && result->collection.count == 2);
    assert_string_equal(result->collection.items[1].name, "size");
    assert_true(*(float *)result->collection.items[0].tensor.data == 10 && result->collection.items[1].integer == 3);
    assert_string_equal(einloom_operands(call).items[0].name, "p['w'][0]");
    einloom_call_free(call);
    einloom_function_free(totals);
}

static void writes_overlapping_arguments_and_returns_views(void **target) {
    EinloomFunction *shift = function_named(target, "shift");
    float x[] = {1, 2, 3, 4};
    EinloomCall *call = call_or_fail(shift, (EinloomValue[]){vector(x + 1), vector(x)}, 2);
    expect_elements(x + 1, 1, 2, 3);
    EinloomOperands operands = einloom_operands(call);
    assert_true(operands.count == 3 && operands.argument_count == 2 && operands.items[0].is_written);
    assert_int_equal(operands.items[2].view_of, 0);
    assert_ptr_equal(einloom_result(call)->tensor.data, x + 2);
    einloom_call_free(call);
    einloom_function_free(shift);
}

static void gives_gradients(void **target) {
    EinloomFunction *product = function_named(target, "product");
    float a[] = {1, 2, 3}, b[] = {4, 5, 6}, seed[] = {1, 10, 100}, gradient[3];
    EinloomValue arguments[] = {
        vector(a), vector(b), {.kind = EINLOOM_TUPLE, .collection = {(EinloomValue[]){vector(seed)}, 1}}};
    arguments[0].tensor.gradients = 1;
    EinloomError *error = NULL;
    EinloomCall *call = einloom_bind(product, arguments, 2, &error);
    EinloomAdjoint adjoints[] = {{.gradient = gradient}, {0}, {.seed = seed}};
    assert_false(einloom_backward(call, adjoints, &error));
    expect_error(&error, "has not run");

    assert_true(einloom_run(call, NULL) && einloom_backward(call, adjoints, NULL));
    expect_elements(gradient, 4, 50, 600);
    const EinloomOperand *operands = einloom_operands(call).items;
    assert_true(operands[0].has_gradient && !operands[1].has_gradient && operands[2].takes_seed);
    adjoints[2].seed = NULL;
    assert_true(einloom_backward(call, adjoints, NULL));
    expect_elements(gradient, 0, 0, 0);
    einloom_call_free(call);

    EinloomFunction *derivative = einloom_derivative(product, NULL);
    assert_string_equal(einloom_parameter_name(derivative, 2), "seeds.1");
    call = call_or_fail(derivative, arguments, 3);
    expect_elements(einloom_result(call)->collection.items[0].tensor.data, 4, 50, 600);
    einloom_call_free(call);
    einloom_function_free(derivative);
    einloom_function_free(product);
}

static void leaves_out_results_without_seeds(void **target) {
    EinloomFunction *pair = function_named(target, "pair");
    float a[] = {0, 1, 4}, b[] = {1, 1, 1}, seed[] = {1, 2, 3}, gradient[3];
    EinloomValue arguments[] = {vector(a), vector(b)};
    arguments[0].tensor.gradients = arguments[1].tensor.gradients = 1;
    EinloomError *error = NULL;
    EinloomCall *call = einloom_bind(pair, arguments, 2, NULL);
    assert_true(einloom_gradients_depend_on(call, 0));
    assert_true(einloom_expect_seeds(call, (bool[]){false, false, true, false}, NULL) && einloom_run(call, NULL));
    assert_false(einloom_operands(call).items[1].has_gradient || einloom_gradients_depend_on(call, 0));
    EinloomAdjoint adjoints[] = {{.gradient = gradient}, {0}, {.seed = seed}, {0}};
    assert_true(einloom_backward(call, adjoints, NULL));
    expect_elements(gradient, 3, 6, 9);
    adjoints[3].seed = seed;
    assert_false(einloom_backward(call, adjoints, &error));
    expect_error(&error, "told otherwise");
    einloom_call_free(call);

    call = einloom_bind(pair, arguments, 2, NULL);
    assert_true(einloom_operands(call).items[1].has_gradient);
    einloom_call_free(call);
    einloom_function_free(pair);
}

static bool stop_when_asked_twice(void *times) {
    return ++*(int *)times == 2;
}

static void stops_a_long_loop(void **target) {
    EinloomFunction *spin = function_named(target, "spin");
    EinloomError *error = NULL;
    EinloomCall *call = einloom_bind(spin, (EinloomValue[]){vector((float[3]){0}), einloom_integer(1L << 40)}, 2, NULL);
    einloom_set_stop(call, stop_when_asked_twice, &(int){0});
    assert_false(einloom_run(call, &error));
    expect_error(&error, "interrupted");
    einloom_call_free(call);
    einloom_function_free(spin);
}

static void freezes_arguments(void **target) {
    EinloomFunction *product = function_named(target, "product");
    float a[] = {1, 2, 3};
    EinloomFunction *frozen = einloom_freeze(product, (EinloomValue[]){einloom_named("a", vector(a))}, 1, NULL);
    einloom_function_free(product);
    assert_string_equal(einloom_parameter_name(frozen, 0), "b");
    assert_null(einloom_parameter_name(frozen, 1));
    EinloomCall *call = call_or_fail(frozen, (EinloomValue[]){vector(a)}, 1);
    expect_elements(einloom_result(call)->tensor.data, 1, 4, 9);
    einloom_call_free(call);
    einloom_function_free(frozen);
}

/* Returns NULL if any result is wrong. */
static void *call_with_many_sizes(void *scale) {
    float x[] = {1, 2, 3, 4, 5, 6, 7, 8};
    for (int n = 0; n < 500; n++) {
        int64_t size = 1 + n % 8;
        EinloomValue arguments[] = {einloom_tensor(x, EINLOOM_F32, 1, &size), einloom_integer(n)};
        EinloomCall *call = einloom_call(scale, arguments, 2, NULL);
        bool is_right = call && ((float *)einloom_result(call)->tensor.data)[size - 1] == (float)(size * n);
        einloom_call_free(call);
        if (!is_right)
            return NULL;
    }
    return scale;
}

static void serves_many_threads(void **target) {
    EinloomFunction *scale = function_named(target, "scale");
    pthread_t threads[4];
    for (int n = 0; n < 4; n++)
        assert_int_equal(pthread_create(&threads[n], NULL, call_with_many_sizes, scale), 0);
    for (int n = 0; n < 4; n++) {
        void *outcome;
        pthread_join(threads[n], &outcome);
        assert_non_null(outcome);
    }
    einloom_function_free(scale);
}

static void refuses_malformed_values(void **target) {
    EinloomFunction *scale = function_named(target, "scale");
    float x[4] = {0};
    EinloomValue unnamed = vector(x), looped = {.kind = EINLOOM_LIST, .collection = {&looped, 1}};
    const struct {
        EinloomValue value;
        const char *message;
    } cases[] = {
        {vector(NULL), "are at NULL"},
        {einloom_tensor(x, 99, 1, three), "no EinloomDType"},
        {einloom_tensor(x, EINLOOM_F32, -1, three), "has -1 axes"},
        {einloom_tensor(x, EINLOOM_F32, 1, NULL), "shape is NULL"},
        {einloom_tensor(x, EINLOOM_F32, 1, (int64_t[]){-3}), "negative size -3"},
        {einloom_tensor(x, EINLOOM_F32, 2, (int64_t[]){INT64_MAX, 2}), "more elements than any memory"},
        {{.kind = EINLOOM_TENSOR, .tensor = {.data = x, .dtype = EINLOOM_I32, .gradients = 1}}, "only floats"},
        {{.kind = 99}, "no EinloomKind"},
        {{.kind = EINLOOM_STRING}, "is NULL"},
        {{.kind = EINLOOM_TUPLE, .collection = {NULL, 2}}, "no such items"},
        {{.kind = EINLOOM_DICT, .collection = {&unnamed, 1}}, "has no name"},
        {looped, "nested more than"},
    };
    for (size_t n = 0; n < sizeof cases / sizeof *cases; n++) {
        EinloomError *error = NULL;
        assert_null(einloom_call(scale, &cases[n].value, 1, &error));
        expect_error(&error, cases[n].message);
    }
    EinloomError *error = NULL;
    EinloomValue misaligned = einloom_tensor((char *)x + 1, EINLOOM_F32, 1, three);
    EinloomCall *call = einloom_bind(scale, &misaligned, 1, &error);
    assert_non_null(call);
    assert_int_equal(einloom_run(call, &error), einloom_may_be_misaligned(call, 0));
    if (error)
        expect_error(&error, "not a multiple of 4");
    einloom_call_free(call);
    einloom_function_free(scale);
}

static void describes_modules(void **unused) {
    (void)unused;
    EinloomError *error = NULL;
    EinloomModule *module = einloom_compile(text, NULL, &error);
    assert_string_equal(einloom_defined_name(module, 1), "product");
    assert_null(einloom_defined_name(module, 7));
    assert_null(einloom_function(module, NULL, NULL, &error));
    expect_error(&error, "choose one of scale, product");
    EinloomFunction *scale = einloom_function(module, "scale", "reference", &error);
    assert_string_equal(einloom_docstring(scale), "Scales.");

    EinloomModule *user = einloom_compile("def main(x): return double(x) + 1", NULL, &error);
    assert_string_equal(einloom_called_name(user, 0), "double");
    assert_true(einloom_link(user, "double", scale, &error));
    einloom_function_free(scale);
    einloom_module_free(module);
    EinloomFunction *only = einloom_function(user, NULL, "reference", &error);
    EinloomCall *call = call_or_fail(only, (EinloomValue[]){vector((float[]){1, 2, 3})}, 1);
    expect_elements(einloom_result(call)->tensor.data, 3, 5, 7);
    einloom_call_free(call);
    einloom_function_free(only);
    einloom_module_free(user);
}

static void keeps_the_first_error(void **unused) {
    (void)unused;
    EinloomError *error = NULL;
    EinloomModule *module = einloom_compile("def broken(:", "broken.ein", &error);
    assert_null(einloom_call(einloom_function(module, NULL, NULL, &error), NULL, 0, &error));
    expect_error(&error, "broken.ein:1:");
}

static void reports_on_a_call(void **target) {
    EinloomFunction *scale = function_named(target, "scale");
    EinloomCall *call = einloom_bind(scale, (EinloomValue[]){vector(NULL)}, 1, NULL);
    char *texts[] = {einloom_explain(call, EINLOOM_TABLE, NULL), einloom_explain(call, EINLOOM_JSON, NULL),
                     einloom_source(call, NULL), einloom_stats(NULL)};
    const char *parts[] = {"1 kernel,", "\"workspace_bytes\": 0", "x ** power", "\"kernels_compiled\""};
    for (int n = 0; n < 4; n++) {
        assert_true(texts[n] && strstr(texts[n], parts[n]));
        einloom_text_free(texts[n]);
    }
    einloom_call_free(call);
    einloom_function_free(scale);
}

static void shortens_a_result_whose_length_comes_from_data(void **target) {
    float x[] = {1, -2, 3}, room[3], gradient[3];
    EinloomFunction *positives = function_named(target, "positives");
    EinloomValue argument = vector(x);
    argument.tensor.gradients = 1;
    EinloomCall *call = einloom_bind(positives, &argument, 1, NULL);
    EinloomTensor *result = &einloom_result(call)->tensor;
    assert_int_equal(result->shape[0], 3);
    assert_true(einloom_run(call, NULL));
    assert_int_equal(result->shape[0], 2);
    assert_int_equal(einloom_operands(call).items[1].tensor->shape[0], 3);
    assert_true(einloom_backward(call, (EinloomAdjoint[]){{.gradient = gradient}, {.seed = (float[]){5, 6, 7}}}, NULL));
    expect_elements(gradient, 5, 0, 6);
    x[1] = 2;
    result->data = room;
    assert_true(einloom_run(call, NULL));
    assert_int_equal(result->shape[0], 3);
    expect_elements(room, 1, 2, 3);
    einloom_call_free(call);
    einloom_function_free(positives);
}

#define ON_BOTH(test) {#test " on reference", test, NULL, NULL, "reference"}, cmocka_unit_test(test)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(describes_modules),
        cmocka_unit_test(keeps_the_first_error),
        ON_BOTH(calls_by_position_and_name),
        ON_BOTH(runs_again_into_the_callers_memory),
        ON_BOTH(takes_and_returns_collections),
        ON_BOTH(writes_overlapping_arguments_and_returns_views),
        ON_BOTH(gives_gradients),
        ON_BOTH(shortens_a_result_whose_length_comes_from_data),
        ON_BOTH(leaves_out_results_without_seeds),
        cmocka_unit_test(stops_a_long_loop),
        ON_BOTH(freezes_arguments),
        ON_BOTH(serves_many_threads),
        ON_BOTH(refuses_malformed_values),
        cmocka_unit_test(reports_on_a_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
