#include "graph_passes/check_finite.h"

#include "ir/index.h"
#include "ir/rename.h"
#include "ir/rewrite.h"

#include <math.h>

typedef struct {
    Builder *builder;
    Map leaving; /* The tensors to check. */
    Map late;    /* Those that depend on a seed. */
} Checker;

/* One list of nodes, as it is rebuilt. */
typedef struct {
    Checker *checker;
    Nodes nodes;
    Map excuses; /* For each of its nodes that has been asked about: whether that may give an infinity. */
    Map members;
} Block;

static bool same_span(Span first, Span second) {
    return first.source == second.source && first.start == second.start;
}

static bool is_from_statement(const Tensor *tensor, Span span) {
    return tensor->producer && same_span(tensor->producer->span, span);
}

/* What to check. */

static void mark_leaving(Checker *checker, Nodes nodes) {
    for (int n = nodes.count - 1; n >= 0; n--) {
        const Node *node = nodes.items[n];
        Exprs loads = {0};
        node_collect_loads(checker->builder->arena, node, &loads);
        FOR_EACH (load, loads)
            if (!is_from_statement((*load)->tensor, node->span))
                map_add(&checker->leaving, (*load)->tensor);
        if (node->base && (!is_from_statement(node->base, node->span) || map_get(&checker->leaving, node->result)))
            map_add(&checker->leaving, node->base);
        FOR_EACH (carry, node->carries) {
            if (!is_from_statement(carry->initial, node->span))
                map_add(&checker->leaving, carry->initial);
            if (!is_from_statement(carry->next, node->span))
                map_add(&checker->leaving, carry->next);
        }
        mark_leaving(checker, node->body);
    }
}

/* Questions about elements. */

typedef enum { IS_NAN, IS_INFINITE, IS_MINUS_INFINITY } Question;

static const Expr *ask(Builder *builder, Question question, const Expr *x) {
    x = expr_cast(builder, x, dtype_for_arithmetic(x->dtype));
    if (question == IS_NAN)
        return expr_is_nan(builder, x);
    const Expr *infinity = expr_real(builder, x->dtype, question == IS_MINUS_INFINITY ? -INFINITY : INFINITY);
    return expr_binary(builder, OP_EQUAL, question == IS_INFINITE ? expr_unary(builder, OP_ABS, x) : x, infinity);
}

static const Expr *stored_flag(Block *block, Span span, Exprs indices, const Expr *holds) {
    Builder *builder = block->checker->builder;
    if (expr_is(holds, false))
        return holds;
    Tensor *flag = add_reduction(builder, &block->nodes, span, "found", (Exprs){0}, OP_OR, indices, holds);
    renew_indices(builder, flag->producer);
    return expr_load(builder, flag, NULL);
}

static void add_indices(Arena *arena, const Expr *x, Exprs *indices) {
    FOR_EACH (variable, x->variables)
        if ((*variable)->slot < 0 && exprs_find(*indices, *variable) < 0) {
            add_indices(arena, (*variable)->extent, indices);
            PUSH(arena, indices, *variable);
        }
}

/* Whether the answer is yes for any element that the load reads where `guard` holds. */
static const Expr *ask_any(Block *block, Span span, Question question, const Expr *load, const Expr *guard) {
    Builder *builder = block->checker->builder;
    const Expr *holds = expr_and(builder, guard, ask(builder, question, load));
    for (int axis = 0; load->op == OP_LOAD && axis < load->operands.count; axis++)
        holds = expr_and(builder, index_within(builder, load->operands.items[axis], load->tensor->shape.items[axis]),
                         holds);
    Exprs indices = {0};
    add_indices(builder->arena, holds, &indices);
    return stored_flag(block, span, indices, holds);
}

static const Expr *whole_load(Builder *builder, Tensor *tensor) {
    return expr_load(builder, tensor, axes_for(builder, tensor->shape).items);
}

/* The floats that a node's values are made from: loads and constants, but none that only a condition uses. */
static void collect_floats(Builder *builder, const Expr *x, Map *seen, Exprs *floats) {
    if (!dtype_is_float(x->dtype) || !map_add(seen, x))
        return;
    if (x->op == OP_LOAD || x->op == OP_CONSTANT)
        PUSH(builder->arena, floats, x);
    else
        FOR_EACH (operand, x->operands)
            collect_floats(builder, *operand, seen, floats);
}

static void collect_constants(Builder *builder, Nodes nodes, Exprs *constants) {
    FOR_EACH (node, nodes) {
        Exprs floats = {0};
        if ((*node)->result)
            collect_floats(builder, (*node)->value, &(Map){.arena = builder->arena}, &floats);
        FOR_EACH (x, floats)
            if (expr_is_constant(*x))
                PUSH(builder->arena, constants, *x);
        collect_constants(builder, (*node)->body, constants);
    }
}

static Exprs floats_read(Builder *builder, const Node *node) {
    Exprs floats = {0};
    Map seen = {.arena = builder->arena};
    if (node->kind == NODE_LOOP) {
        Tensors operands = node_operands(builder->arena, node);
        FOR_EACH (operand, operands)
            collect_floats(builder, whole_load(builder, *operand), &seen, &floats);
        collect_constants(builder, node->body, &floats);
        return floats;
    }
    collect_floats(builder, node->value, &seen, &floats);
    if (node->base && node->reducer != OP_NONE)
        collect_floats(builder, expr_load(builder, node->base, node->subscripts.items), &seen, &floats);
    return floats;
}

/* Whether the node may give an infinity. */
static const Expr *excuse_of(Block *block, const Node *node) {
    Builder *builder = block->checker->builder;
    if (map_get(&block->excuses, node))
        return map_get(&block->excuses, node);
    const Expr *excuse = expr_bool(builder, false), *always = expr_bool(builder, true);
    if (node->reducer == OP_MAXIMUM || node->reducer == OP_MINIMUM)
        FOR_EACH (index, node->reduced)
            excuse = (*index)->extent->min < 1 ? always : excuse;
    Exprs floats = floats_read(builder, node);
    FOR_EACH (item, floats) {
        const Expr *x = *item, *own;
        const Node *producer = x->op == OP_LOAD ? x->tensor->producer : NULL;
        if (x->op != OP_LOAD)
            own = expr_bool(builder, isinf(x->value.real));
        else if (producer && same_span(producer->span, node->span) && map_get(&block->members, producer))
            own = excuse_of(block, producer);
        else
            own = ask_any(block, node->span, producer || x->tensor->data ? IS_INFINITE : IS_MINUS_INFINITY, x, always);
        excuse = expr_or(builder, excuse, own);
    }
    if (node->base && node->base->producer && is_from_statement(node->base, node->span) &&
        map_get(&block->members, node->base->producer))
        excuse = expr_or(builder, excuse, excuse_of(block, node->base->producer));
    excuse = excuse->has_load && excuse->op != OP_LOAD ? stored_flag(block, node->span, (Exprs){0}, excuse) : excuse;
    map_put(&block->excuses, node, excuse);
    return excuse;
}

/* Checks. */

static void stop_if(Block *block, const Node *node, const Expr *is_bad, const char *what) {
    Builder *builder = block->checker->builder;
    if (expr_is(is_bad, false))
        return;
    Tensors results = node_results(builder->arena, node);
    bool is_late = map_get(&block->checker->late, results.items[0]);
    Node *check = NEW(builder->arena, Node);
    *check = (Node){.kind = NODE_CHECK, .span = node->span, .value = expr_not(builder, is_bad)};
    check->message =
        format_string(builder->arena, "%sthis statement gives or is given %s", is_late ? "the gradient of " : "", what);
    PUSH(builder->arena, &block->nodes, check);
}

/* `load` reads the elements that the node has computed. */
static void check_elements(Block *block, const Node *node, const Expr *load, const Expr *guard) {
    Builder *builder = block->checker->builder;
    if (!dtype_is_float(load->dtype))
        return;
    stop_if(block, node, ask_any(block, node->span, IS_NAN, load, guard), "a NaN");
    const Expr *excuse = excuse_of(block, node);
    if (!expr_is(excuse, true))
        stop_if(block, node,
                expr_and(builder, ask_any(block, node->span, IS_INFINITE, load, guard), expr_not(builder, excuse)),
                "an infinity");
}

static void check_node(Block *block, const Node *node) {
    Checker *checker = block->checker;
    Builder *builder = checker->builder;
    const Expr *always = expr_bool(builder, true);
    if (node->kind == NODE_UPDATE && map_get(&checker->leaving, node->result))
        check_elements(block, node, expr_load(builder, node->result, node->subscripts.items), node->guard);
    if (node->kind == NODE_DEFINE && map_get(&checker->leaving, node->result))
        check_elements(block, node, whole_load(builder, node->result), always);
    FOR_EACH (carry, node->carries) /* A body of several statements has checks of its own. */
        if (map_get(&checker->leaving, carry->result) && is_from_statement(carry->next, node->span))
            check_elements(block, node, whole_load(builder, carry->result), always);
}

static void note_lateness(Checker *checker, const Node *node, bool is_in_late_loop) {
    Arena *arena = checker->builder->arena;
    Tensors operands = node_operands(arena, node), results = node_results(arena, node);
    bool is_late = is_in_late_loop;
    FOR_EACH (operand, operands)
        is_late |= map_get(&checker->late, *operand) != NULL;
    for (int n = 0; is_late && n < results.count; n++)
        map_add(&checker->late, results.items[n]);
}

static Nodes with_checks(Checker *checker, Nodes nodes, bool is_in_late_loop) {
    Builder *builder = checker->builder;
    Block block = {checker, .excuses.arena = builder->arena, .members.arena = builder->arena};
    FOR_EACH (item, nodes) {
        Node *node = *item;
        if (node->kind == NODE_DEFINE && node->value->op == OP_UNDEFINED) /* Such memory might hold a NaN. */
            node->value = expr_integer(builder, node->value->dtype, 0);
        note_lateness(checker, node, is_in_late_loop);
        if (node->carries.count)
            node->body = with_checks(checker, node->body, map_get(&checker->late, node->carries.items[0].result));
        PUSH(builder->arena, &block.nodes, node);
        map_add(&block.members, node);
        check_node(&block, node);
    }
    return block.nodes;
}

void check_finite(Graph *graph) {
    Builder *builder = graph->builder;
    Checker checker = {builder, {.arena = builder->arena}, {.arena = builder->arena}};
    FOR_EACH (input, graph->inputs)
        if (input->phase == PHASE_BACKWARD)
            map_add(&checker.late, input->tensor);
    FOR_EACH (output, graph->outputs)
        map_add(&checker.leaving, output->tensor);
    mark_leaving(&checker, graph->nodes);
    graph->nodes = with_checks(&checker, graph->nodes, false);
}
