/* The edges of scalar arithmetic, which every target is compared with. */
#include "scalar/scalar.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static Scalar real(double value) {
    return (Scalar){.real = value};
}

static Scalar integer(int64_t value) {
    return (Scalar){.integer = value};
}

static double decoded(int bits, DType dtype) {
    return scalar_bitcast(integer(bits), DTYPE_U16, dtype).real;
}

static int64_t encoded(double value, DType dtype) {
    return scalar_bitcast(scalar_cast(real(value), DTYPE_F64, dtype), dtype, DTYPE_U16).integer;
}

static void halves_round_to_nearest_even(void **state) {
    (void)state;
    assert_true(decoded(0x3c00, DTYPE_F16) == 1 && decoded(0x7bff, DTYPE_F16) == 65504);
    assert_true(decoded(0x0001, DTYPE_F16) == 0x1p-24 && decoded(0x4049, DTYPE_BF16) == 3.140625);
    assert_true(isnan(scalar_cast(real(NAN), DTYPE_F64, DTYPE_BF16).real));
    assert_int_equal(encoded(65519.99, DTYPE_F16), 0x7bff);
    assert_int_equal(encoded(65520, DTYPE_F16), 0x7c00);
    for (DType dtype = DTYPE_F16; dtype <= DTYPE_BF16; dtype++) {
        for (int bits = 0; isfinite(decoded(bits + 1, dtype)); bits++) {
            double middle = (decoded(bits, dtype) + decoded(bits + 1, dtype)) / 2;
            assert_int_equal(encoded(-decoded(bits, dtype), dtype), bits | 0x8000);
            assert_int_equal(encoded(nextafter(middle, 0), dtype), bits);
            assert_int_equal(encoded(middle, dtype), bits + bits % 2);
            assert_int_equal(encoded(nextafter(middle, INFINITY), dtype), bits + 1);
        }
    }
}

static void casts_saturate_and_round_once(void **state) {
    (void)state;
    assert_int_equal(scalar_cast(real(0x1p63), DTYPE_F64, DTYPE_I64).integer, INT64_MAX);
    assert_int_equal(scalar_cast(real(-200.5), DTYPE_F32, DTYPE_I8).integer, -128);
    assert_int_equal(scalar_cast(real(-3), DTYPE_F32, DTYPE_U64).integer, 0);
    assert_int_equal(scalar_cast(real(NAN), DTYPE_F32, DTYPE_I32).integer, 0);
    assert_true(scalar_cast(integer((1LL << 60) + (1LL << 36) + 1), DTYPE_I64, DTYPE_F32).real == 0x1p60 + 0x1p37);
    assert_true(scalar_cast(integer(-1), DTYPE_U64, DTYPE_F32).real == 0x1p64);
}

static void integer_operations_are_total(void **state) {
    (void)state;
    static const struct {
        Op op;
        DType dtype;
        int64_t left, right, result;
    } cases[] = {
        {OP_FLOOR_DIVIDE, DTYPE_I64, INT64_MIN, -1, INT64_MIN},
        {OP_FLOOR_DIVIDE, DTYPE_I32, -7, 2, -4},
        {OP_FLOOR_DIVIDE, DTYPE_U64, -1, 2, INT64_MAX},
        {OP_MODULO, DTYPE_I32, 7, -2, -1},
        {OP_MODULO, DTYPE_I32, 7, 0, 0},
        {OP_ADD, DTYPE_I8, 127, 1, -128},
        {OP_POWER, DTYPE_I32, -1, -3, -1},
        {OP_POWER, DTYPE_I32, 2, -1, 0},
        {OP_SHIFT_LEFT, DTYPE_I32, 1, 32, 0},
        {OP_SHIFT_RIGHT, DTYPE_I8, -5, -1, -1},
        {OP_LESS, DTYPE_U64, 1, -1, true},
        {OP_NOT, DTYPE_BOOL, true, 0, false},
    };
    for (size_t n = 0; n < sizeof cases / sizeof *cases; n++)
        assert_int_equal(
            scalar_apply(cases[n].op, cases[n].dtype, integer(cases[n].left), integer(cases[n].right)).integer,
            cases[n].result);
}

static void float_operations_follow_numpy(void **state) {
    (void)state;
    assert_true(scalar_apply(OP_FLOOR_DIVIDE, DTYPE_F64, real(1), real(0.1)).real == 9);
    assert_true(scalar_apply(OP_MODULO, DTYPE_F64, real(-1), real(3)).real == 2);
    assert_true(scalar_apply(OP_ADD, DTYPE_F32, real(0x1p24), real(1)).real == 0x1p24);
    assert_true(isnan(scalar_apply(OP_MAXIMUM, DTYPE_F32, real(NAN), real(1)).real));
    assert_true(isnan(scalar_apply(OP_MINIMUM, DTYPE_F32, real(1), real(NAN)).real));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(casts_saturate_and_round_once),
        cmocka_unit_test(integer_operations_are_total),
        cmocka_unit_test(float_operations_follow_numpy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
