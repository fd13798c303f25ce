/* Runs host programs that are made by hand, with kernels written in C. */
#include "base/diagnostic.h"
#include "compile/executable.h"
#include "compile/image/writer.h"
#include "image/formula.h"
#include "ir/index.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define KERNEL_HEAD "void KERNEL(void *const *buffers, const long *integers, char *scratch, int part, int parts)"

/* More than most test machines have cores, so that waiting threads also have to yield. */
enum { THREADS = 3 };

typedef struct {
    Context context;
    Builder builder;
    Graph graph;
    Program program;
    Executable *executable;
} Fixture;

static int set_up(void **state) {
    Fixture *fixture = *state = calloc(1, sizeof *fixture);
    fixture->builder = (Builder){.context = &fixture->context, .arena = &fixture->context.arena};
    fixture->graph.builder = &fixture->builder;
    fixture->program.graph = &fixture->graph;
    return 0;
}

static int tear_down(void **state) {
    Fixture *fixture = *state;
    if (fixture->executable)
        executable_free(fixture->executable);
    arena_free(&fixture->context.arena);
    free(fixture);
    return 0;
}

static const Expr *number(Fixture *fixture, int64_t value) {
    return index_constant(&fixture->builder, value);
}

static Tensor *add_buffer(Fixture *fixture, Buffer buffer) {
    Tensor *tensor = tensor_new(&fixture->builder, "t", DTYPE_I64, (Exprs){0});
    tensor->buffer = fixture->program.buffers.count;
    PUSH(fixture->builder.arena, &fixture->program.buffers, buffer);
    return tensor;
}

static Tensor *add_input(Fixture *fixture) {
    Tensor *tensor = add_buffer(fixture, (Buffer){.area = AREA_INPUT, .index = fixture->graph.inputs.count});
    PUSH(fixture->builder.arena, &fixture->graph.inputs, (Input){tensor, PHASE_FORWARD});
    return tensor;
}

static Kernel *add_launch(Fixture *fixture, Commands *commands, const char *code, Tensor *first, Tensor *second) {
    Arena *arena = fixture->builder.arena;
    Kernel *kernel = arena_copy(arena, &(Kernel){.code = {code, strlen(code), false}}, sizeof(Kernel));
    PUSH(arena, &kernel->parameters, first);
    PUSH(arena, &kernel->parameters, second);
    PUSH(arena, &fixture->program.kernels, kernel);
    PUSH(arena, commands, (Command){.kind = COMMAND_LAUNCH, .waits = true, .kernel = kernel});
    return kernel;
}

static void share(Fixture *fixture, Kernel *kernel, int tasks) {
    kernel->threaded = true;
    kernel->sharing = (Sharing){.tasks = number(fixture, tasks), .blocks = 1, .width = THREADS, .parts = tasks};
}

static Command *add_loop(Fixture *fixture, Commands *commands, const Expr *trips) {
    Node *node = NEW(fixture->builder.arena, Node);
    node->counter = index_counter(&fixture->builder, "t", trips);
    PUSH(fixture->builder.arena, commands, (Command){.kind = COMMAND_LOOP, .node = node});
    return &commands->items[commands->count - 1];
}

static void build_executable(Context *context, void *data) {
    Fixture *fixture = data;
    fixture->executable = executable_build(context, &fixture->program, target_load(context, NULL));
}

static void build(Fixture *fixture) {
    if (!attempt(&fixture->context, build_executable, fixture))
        fail_msg("%s", render_errors(&fixture->context));
    Frame frame = {.slots = NEW_ARRAY(fixture->builder.arena, int64_t, fixture->builder.slot_count)};
    assert_true(executable_run(fixture->executable, PHASE_PREPARE, &frame, NULL, &fixture->context));
}

static bool run_forward(Fixture *fixture, Frame *frame) {
    return executable_run(fixture->executable, PHASE_FORWARD, frame, NULL, &fixture->context);
}

typedef struct {
    Fixture *fixture;
    Frame *frame;
} Request;

static void *serve(void *data) {
    Request *request = data;
    return run_forward(request->fixture, request->frame) ? request : NULL;
}

/* A new thread has not found the machine crowded, so its call gets all the threads. */
static bool run_in_full_team(Fixture *fixture, Frame *frame) {
    pthread_t caller;
    void *outcome = NULL;
    assert_int_equal(pthread_create(&caller, NULL, serve, &(Request){fixture, frame}), 0);
    pthread_join(caller, &outcome);
    return outcome;
}

/* Ordering. Each launch in a run has a turn, and knows how many of the earlier turns must have finished. A turn has
 * finished when its parts' tasks add up to WHOLE. */

enum { WHOLE = 60, MOST_TURNS = 500, ORDER_SEEDS = 40 };

typedef struct {
    int64_t visits[WHOLE];                    /* Of each part. */
    int64_t turn_count, turns[MOST_TURNS][2]; /* Its turn, and how many must precede it. */
} Site;

/* buffers[0] counts violations, and then each turn's tasks. buffers[1] is a Site. */
static const char ordered_kernel[] =
    KERNEL_HEAD "{"
                "_Atomic long *record = buffers[0], *site = buffers[1], *turn = site + 61 + 2 * site[part]++;"
                "for (long n = 0; n < turn[1]; n++) record[0] += record[1 + n] != 60;"
                "for (volatile long n = (turn[0] * 7 + part) % 4 * 3000; n; n--);"
                "record[1 + turn[0]] += 60 * (part + 1) / parts - 60 * part / parts; }";

static void add_random_commands(Fixture *fixture, Commands *commands, Tensor *record, unsigned *seed, int depth) {
    for (int count = 1 + rand_r(seed) % 4; count; count--) {
        if (depth < 2 && rand_r(seed) % 3 == 0) {
            Command *loop = add_loop(fixture, commands, number(fixture, rand_r(seed) % 3));
            add_random_commands(fixture, &loop->body, record, seed, depth + 1);
        } else {
            Kernel *kernel = add_launch(fixture, commands, ordered_kernel, record, add_input(fixture));
            if (rand_r(seed) % 2)
                share(fixture, kernel, 1 + rand_r(seed) % 30);
        }
        commands->items[commands->count - 1].waits = rand_r(seed) % 2;
    }
}

static void deal_turns(void **inputs, Commands commands, int64_t *turns, int64_t *awaited) {
    FOR_EACH (command, commands) {
        *awaited = command->waits ? *turns : *awaited;
        if (command->kind == COMMAND_LOOP) {
            for (int64_t trip = 0; trip < command->node->counter->extent->value.integer; trip++)
                deal_turns(inputs, command->body, turns, awaited);
            continue;
        }
        Site *site = inputs[command->kernel->parameters.items[1]->buffer];
        site->turns[site->turn_count][0] = (*turns)++;
        site->turns[site->turn_count++][1] = *awaited;
    }
}

static void commands_that_wait_see_all_earlier_work(void **state) {
    for (unsigned first_seed = 0; first_seed < ORDER_SEEDS; first_seed++) {
        Fixture *fixture = *state;
        unsigned seed = first_seed;
        Commands *commands = &fixture->program.phases[PHASE_FORWARD];
        Tensor *tensor = add_input(fixture);
        for (int part = 0; part < 3; part++)
            add_random_commands(fixture, commands, tensor, &seed, 0);
        int64_t turns = 0, awaited = 0, record[1 + MOST_TURNS] = {0}, slots[MOST_TURNS] = {0};
        void **inputs = NEW_ARRAY(fixture->builder.arena, void *, fixture->graph.inputs.count);
        for (int n = 0; n < fixture->graph.inputs.count; n++)
            inputs[n] = n ? NEW(fixture->builder.arena, Site) : (void *)record;
        deal_turns(inputs, *commands, &turns, &awaited);
        build(fixture);
        assert_true(run_in_full_team(fixture, &(Frame){.inputs = inputs, .slots = slots}));
        assert_int_equal(record[0], 0);
        for (int64_t turn = 0; turn < turns; turn++)
            assert_int_equal(record[1 + turn], WHOLE);
        tear_down(state);
        set_up(state);
    }
}

/* Sharing. */

/* Part 0 does not end until all the others have, which include the rest of its thread's share. */
static const char stuck_kernel[] = KERNEL_HEAD "{"
                                               "_Atomic long *others = buffers[0];"
                                               "*(_Atomic long *)buffers[1] = parts;"
                                               "if (part) ++*others; else while (*others < parts - 1); }";

static void idle_threads_take_what_is_left_of_other_shares(void **state) {
    Fixture *fixture = *state;
    Tensor *others = add_input(fixture), *parts = add_input(fixture);
    share(fixture, add_launch(fixture, &fixture->program.phases[PHASE_FORWARD], stuck_kernel, others, parts), 24);
    build(fixture);
    int64_t finished = 0, count = 0;
    assert_true(run_in_full_team(fixture, &(Frame){.inputs = (void *[]){&finished, &count}}));
    assert_int_equal(count, 24);
    assert_int_equal(finished, 23);
}

static void a_launch_has_its_own_width(void **state) {
    Fixture *fixture = *state;
    static const char code[] = KERNEL_HEAD "{ *(_Atomic long *)buffers[0] = parts; }";
    for (int width = 1; width <= 4; width++) {
        Tensor *parts = add_input(fixture);
        add_launch(fixture, &fixture->program.phases[PHASE_FORWARD], code, parts, parts)->threaded = true;
        fixture->program.kernels.items[width - 1]->sharing = (Sharing){number(fixture, 100), 1, width, 1};
    }
    build(fixture);
    int64_t parts[4] = {0};
    assert_true(run_in_full_team(fixture, &(Frame){.inputs = (void *[]){parts, parts + 1, parts + 2, parts + 3}}));
    assert_memory_equal(parts, ((int64_t[]){1, 2, 3, THREADS}), sizeof parts);
}

/* Loops and checks. */

static const char add_counter[] = KERNEL_HEAD "{ *(_Atomic long *)buffers[0] += part == parts - 1 ? integers[0] : 0; }";

/* for t in range(trips): total += t; check total < 10 */
static void build_checked_loop(Fixture *fixture) {
    Builder *builder = &fixture->builder;
    Tensor *total = add_input(fixture), *trips = add_input(fixture);
    const Expr *so_far = expr_cast(builder, expr_load(builder, total, NULL), DTYPE_INDEX);
    Command *loop = add_loop(fixture, &fixture->program.phases[PHASE_FORWARD],
                             expr_cast(builder, expr_load(builder, trips, NULL), DTYPE_INDEX));
    Kernel *kernel = add_launch(fixture, &loop->body, add_counter, total, total);
    share(fixture, kernel, THREADS);
    PUSH(builder->arena, &kernel->integers, loop->node->counter);
    Node *check = NEW(builder->arena, Node);
    *check = (Node){NODE_CHECK, .value = index_less(builder, so_far, number(fixture, 10)), .message = "it is {}"};
    PUSH(builder->arena, &check->shown, so_far);
    PUSH(builder->arena, &loop->body, (Command){.kind = COMMAND_CHECK, .node = check});
    build(fixture);
}

static void a_loop_reads_its_count_from_memory(void **state) {
    build_checked_loop(*state);
    for (int64_t trips = -1; trips <= 4; trips++) {
        int64_t total = 0, slot = 77;
        assert_true(run_forward(*state, &(Frame){.inputs = (void *[]){&total, &trips}, .slots = &slot}));
        assert_int_equal(total, trips > 0 ? trips * (trips - 1) / 2 : 0);
        assert_int_equal(slot, 77);
    }
}

static void a_failed_check_stops_every_thread(void **state) {
    Fixture *fixture = *state;
    build_checked_loop(fixture);
    int64_t total = 0, trips = 1000, slot = 0;
    assert_false(run_forward(fixture, &(Frame){.inputs = (void *[]){&total, &trips}, .slots = &slot}));
    assert_int_equal(total, 10);
    assert_string_equal(render_errors(&fixture->context), "error: it is 10");
}

/* Stops at the second request, after running and freeing other code on the same thread. */
static bool stop_when_asked_again(void *data) {
    void *other;
    set_up(&other);
    build_checked_loop(other);
    int64_t total = 0, trips = 4, slot = 0;
    run_forward(other, &(Frame){.inputs = (void *[]){&total, &trips}, .slots = &slot});
    tear_down(&other);
    return ++*(int *)data == 2;
}

static void the_caller_can_stop_a_loop(void **state) {
    for (int threaded = 0; threaded < 2; threaded++) {
        Fixture *fixture = *state;
        Tensor *total = add_input(fixture);
        Command *loop = add_loop(fixture, &fixture->program.phases[PHASE_FORWARD], number(fixture, (int64_t)1 << 40));
        Kernel *kernel = add_launch(fixture, &loop->body, add_counter, total, total);
        if (threaded)
            share(fixture, kernel, THREADS);
        PUSH(fixture->builder.arena, &kernel->integers, loop->node->counter);
        build(fixture);
        int64_t sum = 0, slot = 0;
        int requests = 0;
        Frame frame = {.inputs = (void *[]){&sum},
                       .slots = &slot,
                       .should_stop = stop_when_asked_again,
                       .should_stop_data = &requests};
        assert_false(run_forward(fixture, &frame));
        assert_int_equal(requests, 2);
        assert_string_equal(render_errors(&fixture->context), "error: the call was interrupted");
        tear_down(state);
        set_up(state);
    }
}

/* Holds the calling thread between two trips until the others have done all the rest, which add up to 45. */
static bool wait_for_last_trip(void *total) {
    while (atomic_load((_Atomic int64_t *)total) < 45)
        sched_yield();
    return false;
}

static void a_thread_with_no_part_in_hand_holds_up_nobody(void **state) {
    Fixture *fixture = *state;
    static const char slow[] =
        KERNEL_HEAD "{ int usleep(unsigned); if (!part) usleep(20000), *(_Atomic long *)buffers[0] += integers[0]; }";
    Tensor *total = add_input(fixture);
    Command *loop = add_loop(fixture, &fixture->program.phases[PHASE_FORWARD], number(fixture, 10));
    Kernel *kernel = add_launch(fixture, &loop->body, slow, total, total);
    share(fixture, kernel, THREADS);
    PUSH(fixture->builder.arena, &kernel->integers, loop->node->counter);
    add_launch(fixture, &loop->body, KERNEL_HEAD "{}", total, total);
    build(fixture);
    int64_t sum = 0, slot = 0;
    Frame frame = {
        .inputs = (void *[]){&sum}, .slots = &slot, .should_stop = wait_for_last_trip, .should_stop_data = &sum};
    assert_true(run_in_full_team(fixture, &frame));
    assert_int_equal(sum, 45);
}

static void kernels_are_timed(void **state) {
    Fixture *fixture = *state;
    build_checked_loop(fixture);
    int64_t total = 0, trips = 4, slot = 0;
    double seconds = 1;
    Frame frame = {.inputs = (void *[]){&total, &trips}, .slots = &slot};
    assert_true(executable_run(fixture->executable, PHASE_FORWARD, &frame, &seconds, &fixture->context));
    assert_int_equal(total, 6);
    assert_true(seconds > 1);
}

/* Memory. */

static const char add_one[] =
    KERNEL_HEAD "{"
                "__builtin_memset(scratch, 255, 4096);"
                "if (!part && (long)scratch % 64 == 0) *(long *)buffers[0] = *(long *)buffers[1] + 1; }";

/* The value passes through every area, and gains 1 at each step. The symbol is the size of the last two areas. */
static void build_relay(Fixture *fixture) {
    static const int64_t literal = 100;
    Program *program = &fixture->program;
    const Expr *size = index_symbol(&fixture->builder, "size", 8, INDEX_UNBOUNDED);
    const Expr *last = index_offset(&fixture->builder, size, -8);
    program->saved_bytes = program->workspace_bytes[PHASE_FORWARD] = size;
    Tensor *prepared = add_buffer(fixture, (Buffer){AREA_PREPARED, .bytes = number(fixture, 8)});
    Tensor *work = add_buffer(fixture, (Buffer){AREA_WORKSPACE, .offset = last});
    Tensor *saved = add_buffer(fixture, (Buffer){AREA_SAVED, .offset = last});
    Tensor *value = add_input(fixture), *other = add_input(fixture);
    add_launch(fixture, &program->phases[PHASE_PREPARE], add_one, prepared,
               add_buffer(fixture, (Buffer){AREA_LITERAL, .data = &literal}));
    share(fixture, add_launch(fixture, &program->phases[PHASE_FORWARD], add_one, work, value), THREADS);
    add_launch(fixture, &program->phases[PHASE_FORWARD], add_one, saved, work);
    add_launch(fixture, &program->phases[PHASE_BACKWARD], add_one, value, saved);
    add_launch(fixture, &program->phases[PHASE_BACKWARD], add_one, other, prepared);
    FOR_EACH (kernel, program->kernels)
        (*kernel)->scratch_bytes = number(fixture, 4096);
    build(fixture);
}

/* Returns `fixture` if every call was right. */
static void *relay_many_times(void *fixture) {
    Executable *executable = ((Fixture *)fixture)->executable;
    Context errors = {0};
    bool is_right = true;
    for (int64_t call = 0; call < 50; call++) {
        int64_t start = (int64_t)(uintptr_t)&errors + call, value = start, other = 0, size = 8 << call % 20;
        Frame frame = {.inputs = (void *[]){&value, &other}, .slots = &size};
        is_right &= executable_run(executable, PHASE_FORWARD, &frame, NULL, &errors) &&
                    executable_run(executable, PHASE_BACKWARD, &frame, NULL, &errors);
        is_right &= value == start + 3 && other == 102;
        executable_recycle(executable, frame.saved);
    }
    return is_right ? fixture : NULL;
}

static void calls_from_many_threads_keep_their_memory_apart(void **state) {
    build_relay(*state);
    pthread_t callers[3];
    for (int n = 0; n < COUNT_OF(callers); n++)
        assert_int_equal(pthread_create(&callers[n], NULL, relay_many_times, *state), 0);
    for (int n = 0; n < COUNT_OF(callers); n++) {
        void *result;
        pthread_join(callers[n], &result);
        assert_non_null(result);
    }
}

static void saved_memory_is_used_again(void **state) {
    Fixture *fixture = *state;
    build_relay(fixture);
    int64_t value = 0, size = 64;
    Frame first = {.inputs = (void *[]){&value}, .slots = &size}, second = first, third = first;
    assert_true(run_forward(fixture, &first) && run_forward(fixture, &second));
    assert_ptr_not_equal(first.saved, second.saved);
    executable_recycle(fixture->executable, first.saved);
    assert_true(run_forward(fixture, &third));
    assert_ptr_equal(third.saved, first.saved);
    free(second.saved);
    free(third.saved);
}

static void exhausted_memory_is_an_error(void **state) {
    Fixture *fixture = *state;
    build_relay(fixture);
    int64_t value = 0, size = (int64_t)1 << 60;
    Frame frame = {.inputs = (void *[]){&value}, .slots = &size};
    assert_false(run_forward(fixture, &frame));
    assert_null(frame.saved);
    assert_non_null(strstr(render_errors(&fixture->context), "out of memory"));
    assert_non_null(relay_many_times(fixture));
}

static void an_empty_tensor_can_be_loaded_from(void **state) {
    Fixture *fixture = *state;
    Tensor *result = add_input(fixture), *source = add_input(fixture);
    PUSH(fixture->builder.arena, &source->shape, index_symbol(&fixture->builder, "length", 0, 100));
    add_launch(fixture, &fixture->program.phases[PHASE_FORWARD], add_one, result, source)->scratch_bytes =
        number(fixture, 4096);
    build(fixture);
    int64_t value = 0, five = 5, length = 0;
    assert_true(run_forward(fixture, &(Frame){.inputs = (void *[]){&value, NULL}, .slots = &length}));
    length = 1;
    assert_true(run_forward(fixture, &(Frame){.inputs = (void *[]){&value, &five}, .slots = &length}));
    assert_int_equal(value, 6);
}

/* Images. */

static void formulas_agree_with_expressions_and_share_their_terms(void **state) {
    static const Op ops[] = {OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_FLOOR_DIVIDE, OP_MODULO, OP_MINIMUM, OP_MAXIMUM};
    Builder *builder = &((Fixture *)*state)->builder;
    const Expr *made[40] = {index_symbol(builder, "m", 1, 9), index_symbol(builder, "n", -9, 9), number(*state, 3)};
    unsigned seed = 1;
    ImageWriter writer = image_writer(builder->arena);
    writer.image.header.slot_count = builder->slot_count;
    Formula formulas[COUNT_OF(made)][2];
    for (int n = 3; n < COUNT_OF(made); n++) {
        const Expr *left = made[rand_r(&seed) % n], *right = made[rand_r(&seed) % n];
        Op op = ops[rand_r(&seed) % COUNT_OF(ops)];
        right = op == OP_FLOOR_DIVIDE || op == OP_MODULO ? index_max(builder, right, made[0]) : right;
        made[n] = n % 5 ? expr_binary(builder, op, left, right)
                        : expr_select(builder, index_less(builder, left, right), made[n - 1], made[n - 2]);
        formulas[n][0] = write_formula(&writer, made[n]);
        formulas[n][1] = write_phase_formula(&writer, made[n]);
        assert_int_equal(formulas[n][1].count, 1);
    }
    const Image *image = image_finish(builder->arena, &writer.image);
    int64_t *slots = NEW_ARRAY(builder->arena, int64_t, 2 + image->sizes.count);
    for (slots[0] = 1; slots[0] <= 9; slots[0]++)
        for (slots[1] = -9; slots[1] <= 9; slots[1]++) {
            evaluate_sizes(image, slots);
            for (int n = 3; n < COUNT_OF(made); n++)
                for (int form = 0; form < 2; form++)
                    assert_int_equal(formula_value(image, formulas[n][form], slots), index_evaluate(made[n], slots));
        }
}

/* Every word is damaged in turn, so that the sanitizers see any read outside the image. An index must be refused. */
static void a_damaged_image_does_not_open(void **state) {
    Fixture *fixture = *state;
    Arena *arena = fixture->builder.arena;
    build_checked_loop(fixture);
    ImageWriter writer = image_writer(arena);
    write_program(&writer, &fixture->program, target_load(&fixture->context, NULL), (Sources){0});
    PackedImage packed = image_pack(arena, &writer.image);
    Image image, other;
    assert_true(image_open(packed, &image));
    assert_false(image_open((PackedImage){packed.start, packed.length - 8}, &other));
    ImageStep *loop = &image.steps.items[image.header.routines[PHASE_FORWARD].steps.first];
    int32_t *indices[] = {&loop->item,
                          &loop->body.first,
                          &loop->trips.count,
                          &image.steps.items[loop->body.first].item,
                          &image.terms.items[loop->trips.first + 1].operands[0],
                          &image.kernels.items[0].code,
                          &image.indices.items[image.kernels.items[0].buffers.first],
                          &image.buffers.items[0].index,
                          &image.codes.items[0].bytes.count,
                          &image.checks.items[0].message};
    for (int32_t *word = (int32_t *)packed.start; (char *)word < (char *)packed.start + packed.length; word++) {
        bool is_index = false,
             is_text = (char *)word >= image.bytes.items && (char *)word < (char *)image.buffers.items;
        for (int n = 0; n < COUNT_OF(indices); n++)
            is_index |= word == indices[n];
        int32_t whole = *word;
        for (int sign = 0; sign < 2 && !is_text; sign++) {
            *word = sign ? INT32_MIN : INT32_MAX;
            assert_false(image_open(packed, &other) && is_index);
        }
        *word = whole;
    }
}

/* Compiling. */

static void equal_kernels_compile_once(void **state) {
    int64_t before = runtime_kernels_compiled();
    build_relay(*state);
    assert_in_range(runtime_kernels_compiled() - before, 0, 1);
}

static void the_compilers_complaint_is_reported(void **state) {
    Fixture *fixture = *state;
    Tensor *tensor = add_input(fixture);
    add_launch(fixture, &fixture->program.phases[PHASE_FORWARD], KERNEL_HEAD "{ undeclared_name++; }", tensor, tensor);
    assert_false(attempt(&fixture->context, build_executable, fixture));
    assert_non_null(strstr(render_errors(&fixture->context), "undeclared_name"));
}

/* Read by AddressSanitizer, which otherwise ends the process when it cannot allocate. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1";
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    setenv("OMP_NUM_THREADS", (char[]){'0' + THREADS, '\0'}, true);
    alarm(120); /* A thread that waits for ever fails the tests. */
    const struct CMUnitTest tests[] = {
        TEST(equal_kernels_compile_once),
        TEST(commands_that_wait_see_all_earlier_work),
        TEST(a_loop_reads_its_count_from_memory),
        TEST(a_failed_check_stops_every_thread),
        TEST(the_caller_can_stop_a_loop),
        TEST(a_thread_with_no_part_in_hand_holds_up_nobody),
        TEST(idle_threads_take_what_is_left_of_other_shares),
        TEST(a_launch_has_its_own_width),
        TEST(kernels_are_timed),
        TEST(calls_from_many_threads_keep_their_memory_apart),
        TEST(saved_memory_is_used_again),
        TEST(exhausted_memory_is_an_error),
        TEST(an_empty_tensor_can_be_loaded_from),
        TEST(formulas_agree_with_expressions_and_share_their_terms),
        TEST(a_damaged_image_does_not_open),
        TEST(the_compilers_complaint_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
