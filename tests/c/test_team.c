/* What a team does on a crowded machine. test_runtime.c has it share work. */
#include "runtime/prelude/system.h"
#include "runtime/prelude/team.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { MILLISECOND = 1000000, SIZE = 4 };

/* Ends twenty calls of 10 ms, whose threads ran for that share of it, and returns the size of the next team. */
static int size_after_calls(int64_t stall, double share) {
    crowding = (__typeof__(crowding)){0};
    for (int call = 0; call < 20; call++) {
        Seat seats[SIZE];
        Team team;
        team_start(&team, seats, SIZE);
        team.left_at = team.started_at;
        team.started_at -= 10L * MILLISECOND;
        team.joined_at = team.started_at + stall;
        team.used = team.is_metered ? (int64_t)(share * SIZE * 10 * MILLISECOND) : 0;
        note_crowding(&team, team.left_at);
    }
    return crowding.most ? crowding.most : SIZE;
}

static void teams_shrink_for_a_while_where_half_the_threads_would_do(void **state) {
    (void)state;
    assert_int_equal(size_after_calls(3L * MILLISECOND, 0.4), SIZE / 2);
    crowding.until = INT64_MAX;
    assert_int_equal(team_size(SIZE), SIZE / 2);
    crowding.until = 0;
    assert_int_equal(team_size(SIZE), SIZE);
    assert_int_equal(size_after_calls(3L * MILLISECOND, 0.9), SIZE);
    assert_int_equal(size_after_calls(0, 0.4), SIZE);
}

static void *wait_for_lock(void *lock) {
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    return NULL;
}

static void a_trade_leaves_both_threads_their_affinity(void **state) {
    (void)state;
    cpu_set_t before, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    Seat seats[2] = {{.thread = pthread_self()}, {.has_work = true, .processor = -1}};
    pthread_mutex_lock(&lock);
    assert_int_equal(pthread_create(&seats[1].thread, NULL, wait_for_lock, &lock), 0);
    trade_processors(&seats[0], &seats[1]);
    assert_true(seats[1].processor >= 0 && CPU_ISSET(seats[1].processor, &before));
    assert_true(move_thread(seats[0].thread, seats[1].processor));
    for (int n = 0; n < 2; n++) {
        assert_int_equal(pthread_getaffinity_np(seats[n].thread, sizeof after, &after), 0);
        assert_true(CPU_EQUAL(&before, &after));
        assert_false(seats[n].is_moving);
    }
    assert_false(move_thread(seats[1].thread, CPU_SETSIZE - 1));
    pthread_mutex_unlock(&lock);
    pthread_join(seats[1].thread, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(teams_shrink_for_a_while_where_half_the_threads_would_do),
        cmocka_unit_test(a_trade_leaves_both_threads_their_affinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
