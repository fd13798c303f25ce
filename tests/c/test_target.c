/* What targets learn from this machine. */
#include "base/os/file.h"
#include "base/os/host.h"
#include "target/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

static void sizes_take_units(void **state) {
    (void)state;
    assert_int_equal(parse_size("0"), 0);
    assert_int_equal(parse_size("48K"), 48 << 10);
    assert_int_equal(parse_size("3G"), (int64_t)3 << 30);
    const char *wrong[] = {"", "K", "-1", "1KB", "1.5M", "1T", "9999999999999G", "99999999999999999999"};
    for (int n = 0; n < COUNT_OF(wrong); n++)
        assert_int_equal(parse_size(wrong[n]), -1);
}

static void the_default_is_the_widest_that_runs(void **state) {
    Context *context = *state;
    const Target *chosen = target_load(context, NULL);
    assert_null(target_missing_feature(chosen));
    Words names = target_built_in_names(&context->arena);
    FOR_EACH (name, names) {
        const Target *target = target_load(context, *name);
        assert_string_equal(target->name, *name);
        assert_true(target_missing_feature(target) || target->vector_bytes <= chosen->vector_bytes);
    }
}

static void features_agree_with_the_kernel(void **state) {
    Context *context = *state;
    const char *names[] = {"avx", "avx2", "fma", "f16c", "sse4_2", "asimd", "no_such_feature"};
    const char *processor = file_read(context, "/proc/cpuinfo", NULL);
    for (int n = 0; n < COUNT_OF(names); n++)
        assert_int_equal(host_has_feature(names[n]),
                         strstr(processor, format_string(&context->arena, " %s ", names[n])) != NULL);
}

static void threads_come_from_the_environment(void **state) {
    setenv("OMP_NUM_THREADS", "5,2", true);
    assert_int_equal(target_load(*state, NULL)->threads, 5);
    setenv("OMP_NUM_THREADS", "many", true);
    assert_int_equal(target_load(*state, NULL)->threads, host_processors(*state));
}

static void a_quota_binds_a_group_and_those_below_it(void **state) {
    static const char *const tree[][2] = {
        {"pod", NULL},
        {"pod/cpu.max", "250000 100000\n"},
        {"pod/job", NULL},
        {"pod/job/cpu.max", "max 100000\n"},
        {"cpu", NULL},
        {"cpu/cpu.cfs_quota_us", "50000\n"},
        {"cpu/cpu.cfs_period_us", "100000\n"},
    };
    Context *context = *state;
    char root[] = "groups-XXXXXX";
    assert_non_null(mkdtemp(root));
    for (int n = 0; n < COUNT_OF(tree); n++) {
        const char *path = format_string(&context->arena, "%s/%s", root, tree[n][0]), *text = tree[n][1];
        assert_true(text ? file_write(path, text, strlen(text)) : mkdir(path, 0700) == 0);
    }
    assert_int_equal(control_group_quota(context, root, "0::/pod/job\n"), 3);
    assert_int_equal(control_group_quota(context, root, "0::/\n"), MAX_THREADS);
    assert_int_equal(control_group_quota(context, root, "3:cpuset:/\n"), MAX_THREADS);
    assert_int_equal(control_group_quota(context, root, "2:cpu,cpuacct:/docker/hidden\n0::/pod\n"), 1);
    for (int n = COUNT_OF(tree) - 1; n >= 0; n--)
        assert_int_equal(remove(format_string(&context->arena, "%s/%s", root, tree[n][0])), 0);
    assert_int_equal(remove(root), 0);
}

int main(void) {
    Context context = {0};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_units),
        cmocka_unit_test_prestate(the_default_is_the_widest_that_runs, &context),
        cmocka_unit_test_prestate(features_agree_with_the_kernel, &context),
        cmocka_unit_test_prestate(threads_come_from_the_environment, &context),
        cmocka_unit_test_prestate(a_quota_binds_a_group_and_those_below_it, &context),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&context.arena);
    return failures;
}
