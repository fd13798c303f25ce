/* The verifier accepts a planned program, and names each kind of damage to it. */
#include "compile/pipeline.h"
#include "elaborate/elaborate.h"
#include "program/command.h"
#include "program/verify.h"

#include <string.h>

#include <cmocka.h>

/* Three kernels, which cannot share a tile. `a` must outlive the writing of `b`. */
static const char text[] = "def f(x):\n"
                           "    a[i, j] = sum(x[i, k] * x[k, j])\n"
                           "    b[i, j] = sum(a[i, k] * a[k, j])\n"
                           "    c[i, j] = sum(a[j, k] * b[k, i] * b[j, k])\n"
                           "    return c\n";

static Stage *stage_of(const Program *program, int kernel) {
    return program->kernels.items[kernel]->stages.items[0];
}

static Tensor *result_of(const Program *program, int kernel) {
    return stage_of(program, kernel)->stores.items[0].target->tensor;
}

static void swap_two_launches(Program *program) {
    Command *commands = program->phases[PHASE_FORWARD].items, first = commands[0];
    commands[0] = commands[1];
    commands[1] = first;
}

static void drop_an_axis(Program *program) {
    stage_of(program, 0)->axes.count--;
}

static void drop_the_strides(Program *program) {
    result_of(program, 0)->strides = (Exprs){0};
}

static void change_a_dtype(Program *program) {
    Store *store = stage_of(program, 0)->stores.items;
    store->value = expr_cast(program->graph->builder, store->value, DTYPE_I32);
}

static void take_another_total(Program *program) {
    stage_of(program, 1)->stores.items[0].value = stage_of(program, 0)->reductions.items[0].total;
}

static void drop_a_parameter(Program *program) {
    program->kernels.items[1]->parameters.count--;
}

static void drop_a_wait(Program *program) {
    program->phases[PHASE_FORWARD].items[1].waits = false;
}

static void share_live_memory(Program *program) {
    Buffer *buffers = program->buffers.items;
    buffers[result_of(program, 1)->buffer].offset = buffers[result_of(program, 0)->buffer].offset;
}

typedef struct {
    void (*damage)(Program *program);
    const char *fault;
} Case;

static void check_case(Context *context, void *data) {
    const Case *example = data;
    Source source = {.name = "case", .text = text, .length = strlen(text)};
    Argument argument = {.kind = DATUM_TENSOR,
                         .dtype = DTYPE_F32,
                         .rank = 2,
                         .shape = (int64_t[]){256, 256},
                         .strides = (int64_t[]){256, 1}};
    Call call = {.function = module_find(context, parse_module(context, &source), "f"), .arguments = &argument};
    Graph *graph = elaborate(context, call).graph;
    const Target *target = target_load(context, "avx2");
    Plan plan = {graph->builder, target, graph, pipeline_compile(graph, target, (ScheduleFiles){0}, NULL, NULL), {0}};
    PlanFacts facts = HAS_STAGES | HAS_STRIDES | HAS_DEVICES | HAS_BUFFERS | HAS_SCHEDULES;
    assert_null(verify_program(&plan, facts));
    example->damage(plan.program);
    const char *fault = verify_program(&plan, facts);
    if (!fault || !strstr(fault, example->fault))
        fail_msg("expected \"%s\", but got \"%s\"", example->fault, fault ? fault : "nothing");
}

static void each_damage_is_named(void **state) {
    (void)state;
    Case cases[] = {
        {swap_two_launches, "is read before anything writes it"},
        {drop_an_axis, "is not in scope"},
        {drop_the_strides, "has no strides"},
        {change_a_dtype, "is not of its target's dtype"},
        {take_another_total, "another stage's total"},
        {drop_a_parameter, "is no parameter"},
        {drop_a_wait, "does not wait"},
        {share_live_memory, "another tensor has taken its memory"},
    };
    for (int n = 0; n < COUNT_OF(cases); n++) {
        Context context = {0};
        assert_true(attempt(&context, check_case, &cases[n]));
        arena_free(&context.arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_damage_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
