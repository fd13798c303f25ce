/* Cropping, contraction, hoisting and sinking keep a program's values, and leave only recurrent work in its loops. */
#include "elaborate/elaborate.h"
#include "graph_passes/batch_after_loop.h"
#include "graph_passes/batch_before_loop.h"
#include "graph_passes/crop_definitions.h"
#include "graph_passes/order_contractions.h"
#include "graph_passes/prune.h"
#include "ir/estimate.h"
#include "ir/interpret.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "program/plan.h"

#include <math.h>
#include <string.h>

#include <cmocka.h>

enum { MOST_ARGUMENTS = 4, MOST_AXES = 3 };

typedef struct {
    const char *source; /* Defines `f`. */
    int64_t shapes[MOST_ARGUMENTS][MOST_AXES];
    int reductions_in_loops;
    double largest_node, largest_tensor; /* In points and elements; 0 for any. */
} Case;

static Graph *elaborate_case(Context *context, const Case *example) {
    Source *source = NEW(&context->arena, Source);
    *source = (Source){.name = "case", .text = example->source, .length = strlen(example->source)};
    Call call = {.function = module_find(context, parse_module(context, source), "f")};
    call.arguments = NEW_ARRAY(&context->arena, Argument, MOST_ARGUMENTS);
    for (int n = 0; n < MOST_ARGUMENTS; n++) {
        int64_t *strides = NEW_ARRAY(&context->arena, int64_t, MOST_AXES), size = 1;
        Argument argument = {.kind = DATUM_TENSOR, .dtype = DTYPE_F64, .shape = example->shapes[n], .strides = strides};
        while (argument.rank < MOST_AXES && argument.shape[argument.rank])
            argument.rank++;
        for (int axis = argument.rank - 1; axis >= 0; size *= argument.shape[axis--])
            strides[axis] = size;
        call.arguments[n] = argument;
    }
    return elaborate(context, call).graph;
}

static int size_of(const Tensor *tensor) {
    return (int)typical_volume(tensor->shape);
}

static void **run(Context *context, const Graph *graph) {
    Arena *arena = &context->arena;
    Frame frame = {.inputs = NEW_ARRAY(arena, void *, graph->inputs.count),
                   .outputs = NEW_ARRAY(arena, void *, graph->outputs.count),
                   .slots = NEW_ARRAY(arena, int64_t, graph->builder->slot_count)};
    for (int n = 0; n < graph->inputs.count; n++) {
        double *elements = frame.inputs[n] = NEW_ARRAY(arena, double, size_of(graph->inputs.items[n].tensor));
        for (int position = 0; position < size_of(graph->inputs.items[n].tensor); position++)
            elements[position] = sin(n + (double)position * position) / 4;
    }
    for (int n = 0; n < graph->outputs.count; n++)
        frame.outputs[n] = NEW_ARRAY(arena, double, size_of(graph->outputs.items[n].tensor));
    interpret(context, graph, PHASE_FORWARD, &frame);
    return frame.outputs;
}

static void order_untuned(Graph *graph) {
    order_contractions(&(Plan){.builder = graph->builder, .graph = graph, .program = &(Program){0}});
}

static void plan_loops(Graph *graph) {
    static void (*const passes[])(Graph *) = {prune_graph,      crop_definitions,  order_untuned,
                                              batch_after_loop, batch_before_loop, batch_after_loop};
    Plan plan = {.builder = graph->builder, .target = target_load(graph->builder->context, "avx2"), .graph = graph};
    for (int n = 0; n < COUNT_OF(passes); n++) {
        passes[n](graph);
        const char *problem = verify_graph(graph);
        if (problem)
            fail_msg("after pass %d: %s", n, problem);
        simplify_graph(&plan);
        inline_producers(&plan);
        simplify_graph(&plan);
    }
}

static void measure(Nodes nodes, bool in_loop, Case *found) {
    FOR_EACH (item, nodes) {
        const Node *node = *item;
        found->reductions_in_loops += in_loop && node->reduced.count;
        found->largest_node = fmax(found->largest_node, typical_points(node->axes) * typical_points(node->reduced));
        found->largest_tensor = fmax(found->largest_tensor, node->result ? size_of(node->result) : 0);
        measure(node->body, true, found);
    }
}

static void check_case(Context *context, void *data) {
    const Case *example = data;
    Graph *graph = elaborate_case(context, example);
    void **before = run(context, graph);
    plan_loops(graph);
    void **after = run(context, graph);
    for (int n = 0; n < graph->outputs.count; n++)
        for (int position = 0; position < size_of(graph->outputs.items[n].tensor); position++)
            assert_true(fabs(((double *)before[n])[position] - ((double *)after[n])[position]) < 1e-9);

    Case found = {0};
    measure(graph->nodes, false, &found);
    if (found.reductions_in_loops != example->reductions_in_loops ||
        (example->largest_node && found.largest_node > example->largest_node) ||
        (example->largest_tensor && found.largest_tensor > example->largest_tensor)) {
        Text text = {.arena = &context->arena};
        print_graph(&text, graph);
        fail_msg("the plan is not the expected one:\n%s", text_string(&text));
    }
}

static void run_case(void **state) {
    Context context = {0};
    if (!attempt(&context, check_case, *state))
        fail_msg("%s", context.errors.count ? context.errors.items[0].message : "out of memory");
    arena_free(&context.arena);
}

#define CASE(name, ...)                                                                                                \
    {                                                                                                                  \
        name, run_case, NULL, NULL, &(Case) {                                                                          \
            __VA_ARGS__                                                                                                \
        }                                                                                                              \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE("a recurrent layer keeps one product in each direction",
             "def f(x: [T, B, _], wx, wh: [H, _], bias):\n"
             "    h, c = zeros((B, H), f64), zeros((B, H), f64)\n"
             "    for t in range(T):\n"
             "        keep, z, o = split(x[t] @ wx + h @ wh + bias, 3, axis=1)\n"
             "        c = sigmoid(keep) * c + tanh(z)\n"
             "        h = sigmoid(o) * tanh(c)\n"
             "    return grad(sum(h), x, wx, wh, bias)\n",
             {{6, 16, 8}, {8, 96}, {32, 96}, {96}}, .reductions_in_loops = 2),
        CASE("a projection of each state leaves the loop",
             "def f(x: [T, B, H], w, out):\n"
             "    h, y = zeros((B, H), f64), zeros((T, B, H), f64)\n"
             "    for t in range(T):\n"
             "        h = tanh(x[t] + h @ (w @ w))\n"
             "        y[t] = h @ out\n"
             "    return y, grad(sum(y * y), w, out)\n",
             {{5, 8, 32}, {32, 32}, {32, 32}}, .reductions_in_loops = 2),
        CASE("a table's gradient keeps cells and not tables",
             "def f(cost: [N, M]):\n"
             "    table = zeros((N + 1, M + 1), f64)\n"
             "    for i in range(N):\n"
             "        for j in range(M):\n"
             "            table[i + 1, j + 1] = cost[i, j] + table[i, j] * table[i, j + 1] * tanh(table[i + 1, j])\n"
             "    return grad(table[N, M], cost)\n",
             {{20, 30}}, .largest_tensor = 21 * 31),
        CASE("independent iterations leave no loop, and no gradient of their own",
             "def f(x: [T, _, _], w):\n"
             "    total = zeros((), f64)\n"
             "    for t in range(T):\n"
             "        total += sum(tanh(x[t] @ w))\n"
             "    return grad(total, w)\n",
             {{8, 2, 32}, {32, 32}}, .largest_tensor = 32 * 32),
        CASE("a long simulation is not stacked",
             "def f(start):\n"
             "    u, total = copy(start), zeros((), f64)\n"
             "    for _ in range(1100):\n"
             "        u = u * 0.5 + 0.1\n"
             "        total += sum(u)\n"
             "    return total\n",
             {{1000}}, .reductions_in_loops = 1, .largest_tensor = 1000),
        CASE("a chain of products starts from the vector",
             "def f(a, b, c, x):\n"
             "    y[i] = sum(a[i, j] * b[j, k] * c[k, m] * x[m] * x[i])\n"
             "    return y\n",
             {{20, 20}, {20, 20}, {20, 20}, {20}}, .largest_node = 20 * 20),
        CASE("the gradient of padding is not computed",
             "def f(x, w, dy):\n"
             "    padded = pad(x, (3, 3))\n"
             "    y[p] = sum(padded[p + r] * w[r])\n"
             "    return grad(y, x, seed=dy)\n",
             {{10}, {7}, {10}}, .largest_node = 10 * 7),
        CASE("a strided gradient visits only what contributes",
             "def f(x, w, dy):\n"
             "    y[k, p] = sum(x[c, 4*p + r] * w[k, c, r])\n"
             "    return grad(y, x, seed=dy)\n",
             {{3, 44}, {5, 3, 8}, {5, 10}}, .largest_node = 3 * 44 * 5 * 2),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
