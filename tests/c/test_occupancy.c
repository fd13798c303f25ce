/* The tree that packs the workspace gives the offsets that a plain search gives. */
#include "base/context.h"
#include "stage_passes/occupancy.h"

#include <stdlib.h>

#include <cmocka.h>

enum { TIMES = 37, LIVES = 200, LARGEST = 5 };

static bool is_free(bool (*taken)[LIVES * LARGEST], int start, int end, int offset, int bytes) {
    for (int time = start; time <= end; time++)
        for (int n = 0; n < bytes; n++)
            if (taken[time][offset + n])
                return false;
    return true;
}

static void pack_random_lives(Context *context, void *seed) {
    LOCAL_ARENA(scratch, &context->arena);
    bool(*taken)[LIVES * LARGEST] = arena_allocate(scratch, TIMES * sizeof *taken);
    Occupancy *occupancy = occupancy_new(scratch, TIMES - 1);
    for (int life = 0; life < LIVES; life++) {
        int start = rand_r(seed) % TIMES, end = start + rand_r(seed) % (TIMES - start) / (1 + life % 4);
        int bytes = rand_r(seed) % (LARGEST + 1), offset = 0;
        while (!is_free(taken, start, end, offset, bytes))
            offset++;
        assert_int_equal(occupancy_take(occupancy, start, end, bytes), offset);
        for (int time = start; time <= end; time++)
            for (int n = 0; n < bytes; n++)
                taken[time][offset + n] = true;
    }
}

/* Every round borrows what the one before gave back, so it needs that zeroed, and the arena stops growing. */
static void finds_the_lowest_gap(void **state) {
    (void)state;
    Context context = {0};
    for (unsigned round = 0, seed = 0; round < 50; round++)
        assert_true(attempt(&context, pack_random_lives, &seed));
    assert_true(context.arena.bytes < 1 << 19);
    arena_free(&context.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(finds_the_lowest_gap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
