/* Floats that are measured in vectors give what they give one at a time. */
#include "base/text.h"
#include "ir/magnitudes.h"

#include <math.h>
#include <stdlib.h>

#include <cmocka.h>

static void agrees_with_single_numbers(void **state) {
    (void)state;
    static const float choices[] = {0, -0.0F, 1, 0x1p-140F, 3e38F, 0.5F, 7, -2, -0x1p-149F, INFINITY, -NAN};
    for (unsigned trial = 0, seed = 0; trial < 2000; trial++) {
        float values[16];
        int64_t count = 1 + trial % COUNT_OF(values);
        Magnitudes wanted = {.are_finite = true, .least = INFINITY};
        for (int n = 0; n < count; n++) {
            values[n] = choices[(unsigned)rand_r(&seed) % (1 + trial % COUNT_OF(choices))];
            wanted = magnitudes_join(wanted, magnitudes_of_number(values[n]));
        }
        Magnitudes found = measure_magnitudes(values, DTYPE_F32, 1, &count, &(int64_t){1});
        assert_int_equal(found.are_finite, wanted.are_finite);
        if (wanted.are_finite)
            assert_true(found.has_zero == wanted.has_zero && found.has_negative == wanted.has_negative &&
                        found.least == wanted.least && found.most == wanted.most);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_single_numbers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
