#include "elaborate/batch.h"

#include "grad/grad.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rename.h"
#include "ir/rewrite.h"

struct Batch {
    Builder *builder;
    const Expr *index; /* Counts the examples. Each finished node gets a copy of its own. */
    Map varying;       /* The example's tensors that differ between examples. */
    Map rows;          /* From each of those to the tensor that holds it for all. */
    Map rules;         /* From the example's gradient rules to the batch's. */
    Renaming counters; /* Those of loops whose trips differ. */
};

/* Where nodes go, and which examples are still running there. */
typedef struct {
    Nodes *nodes;
    const Expr *is_running;
} Setting;

Batch *batch_new(Builder *builder, const Expr *size) {
    Batch *batch = NEW(builder->arena, Batch);
    Map empty = {.arena = builder->arena};
    *batch = (Batch){builder, index_variable(builder, "example", size), empty, empty, empty, renaming_new(builder)};
    return batch;
}

Tensor *batch_example(Batch *batch, Tensor *all) {
    Exprs shape = {all->shape.items + 1, all->shape.count - 1, 0};
    Tensor *example = tensor_new(batch->builder, all->name, all->dtype, shape);
    map_add(&batch->varying, example);
    map_put(&batch->rows, example, all);
    return example;
}

/* What varies. */

static bool varies(const Batch *batch, const Tensor *tensor) {
    return map_get(&batch->varying, tensor);
}

static bool any_varies(const Batch *batch, Tensors tensors) {
    FOR_EACH (tensor, tensors)
        if (varies(batch, *tensor))
            return true;
    return false;
}

/* For a loop, this asks whether its trips differ. */
static bool loads_varying(const Batch *batch, const Node *node) {
    Exprs loads = {0};
    node_collect_loads(batch->builder->arena, node, &loads);
    FOR_EACH (load, loads)
        if (varies(batch, (*load)->tensor))
            return true;
    return false;
}

static bool statement_varies(const Batch *batch, const Node *node) {
    if (node->rule && (any_varies(batch, node->rule->operands) || any_varies(batch, node->rule->results)))
        return true;
    return (node->base && varies(batch, node->base)) || loads_varying(batch, node);
}

static void mark_varying_once(Batch *batch, Nodes nodes) {
    FOR_EACH (item, nodes) {
        const Node *node = *item;
        if (node->result && !varies(batch, node->result) && statement_varies(batch, node))
            map_add(&batch->varying, node->result);
        FOR_EACH (carry, node->carries)
            if (varies(batch, carry->initial) || varies(batch, carry->next) || loads_varying(batch, node)) {
                map_add(&batch->varying, carry->current);
                map_add(&batch->varying, carry->result);
            }
        mark_varying_once(batch, node->body);
    }
}

static void mark_varying(Batch *batch, Nodes nodes) {
    for (size_t known = 0; known != batch->varying.count;) {
        known = batch->varying.count;
        mark_varying_once(batch, nodes);
    }
}

/* Tensors and expressions. */

static Exprs with_index(const Batch *batch, Exprs indices) {
    return exprs_prepend(batch->builder->arena, batch->index, indices);
}

static Tensor *rows_of(Batch *batch, const Tensor *tensor) {
    Builder *builder = batch->builder;
    if (!map_get(&batch->rows, tensor)) {
        if (tensor->shape.count == MAX_RANK)
            fail(builder->context, tensor->producer ? tensor->producer->span : NOWHERE,
                 "with vmap's axis, this tensor would have more than %d axes", MAX_RANK);
        Exprs shape = exprs_prepend(builder->arena, batch->index->extent, tensor->shape);
        map_put(&batch->rows, tensor, tensor_new(builder, tensor->name, tensor->dtype, shape));
    }
    return map_get(&batch->rows, tensor);
}

static const Expr *load_row(Builder *builder, const Expr *x, void *batch) {
    if (x->op != OP_LOAD || !varies(batch, x->tensor))
        return x;
    return expr_load(builder, rows_of(batch, x->tensor), with_index(batch, x->operands).items);
}

static const Expr *batched(Batch *batch, const Expr *x) {
    return expr_rewrite(batch->builder, x, load_row, batch);
}

static const Expr *element_of(Batch *batch, Tensor *tensor, Exprs axes) {
    return batched(batch, expr_load(batch->builder, tensor, axes.items));
}

static Tensor *define_rows(Batch *batch, Nodes *nodes, Span span, const char *name, Exprs axes, const Expr *value) {
    Tensor *result = add_define(batch->builder, nodes, span, name, with_index(batch, axes), value);
    renew_indices(batch->builder, result->producer);
    return result;
}

static Tensor *reduce_examples(Batch *batch, Nodes *nodes, Span span, const char *name, Exprs axes, Op reducer,
                               const Expr *value) {
    Tensor *result =
        add_reduction(batch->builder, nodes, span, name, axes, reducer, with_index(batch, (Exprs){0}), value);
    renew_indices(batch->builder, result->producer);
    return result;
}

Tensor *batch_rows(Batch *batch, Nodes *nodes, Span span, Tensor *tensor) {
    if (varies(batch, tensor))
        return rows_of(batch, tensor);
    const Node *producer = tensor->producer;
    bool is_undefined = producer && producer->kind == NODE_DEFINE && producer->value->op == OP_UNDEFINED;
    Exprs axes = axes_for(batch->builder, tensor->shape);
    return define_rows(batch, nodes, span, tensor->name, axes,
                       is_undefined ? producer->value : element_of(batch, tensor, axes));
}

/* Gradient rules. */

typedef struct {
    GradientRule rule;
    const GradientRule *original;
    Batch *batch;
    Span span;
    const Expr *is_running;
} BatchedRule;

static void batch_list(Batch *batch, Nodes example, Setting setting);

/* An operand that all examples share gets the sum of their gradients. */
static Tensor *shared_gradient(const BatchedRule *rule, Nodes *nodes, Tensor *gradient) {
    Batch *batch = rule->batch;
    Builder *builder = batch->builder;
    DType dtype = dtype_for_arithmetic(gradient->dtype);
    Exprs axes = axes_for(builder, gradient->shape);
    const Expr *term =
        expr_select(builder, rule->is_running, expr_cast(builder, element_of(batch, gradient, axes), dtype),
                    expr_integer(builder, dtype, 0));
    Tensor *total = reduce_examples(batch, nodes, rule->span, gradient->name, axes, OP_ADD, term);
    return add_define(builder, nodes, rule->span, gradient->name, axes,
                      expr_cast(builder, expr_load(builder, total, axes.items), gradient->dtype));
}

static Tensors apply_batched_rule(const GradientRule *applied, Nodes *nodes, Tensors seeds) {
    const BatchedRule *rule = applied->data;
    const GradientRule *original = rule->original;
    Batch *batch = rule->batch;
    Arena *arena = batch->builder->arena;
    bool is_batched = any_varies(batch, original->results);
    Tensors own_seeds = {0}, gradients = {0};
    FOR_EACH (seed, seeds)
        PUSH(arena, &own_seeds, is_batched ? batch_example(batch, *seed) : *seed);
    Nodes example = {0};
    Tensors found = original->apply(original, &example, own_seeds);
    mark_varying(batch, example);
    batch_list(batch, example, (Setting){nodes, rule->is_running});
    for (int n = 0; n < found.count; n++) {
        Tensor *gradient = found.items[n];
        if (gradient && !is_batched && varies(batch, gradient))
            fail_with_help(batch->builder->context, rule->span, "pass that number as a tensor",
                           "under vmap, a gradient rule reads a number that differs between examples, although the "
                           "function's tensors do not");
        if (gradient && is_batched)
            gradient = varies(batch, original->operands.items[n]) ? batch_rows(batch, nodes, rule->span, gradient)
                                                                  : shared_gradient(rule, nodes, gradient);
        PUSH(arena, &gradients, gradient);
    }
    return gradients;
}

static Tensors rows_where_varying(Batch *batch, Tensors tensors) {
    Tensors rows = {0};
    FOR_EACH (tensor, tensors)
        PUSH(batch->builder->arena, &rows, varies(batch, *tensor) ? rows_of(batch, *tensor) : *tensor);
    return rows;
}

static const GradientRule *batched_rule(Batch *batch, const Node *node, Setting setting) {
    if (node->rule && !map_get(&batch->rules, node->rule)) {
        BatchedRule *made = NEW(batch->builder->arena, BatchedRule);
        GradientRule rule = {rows_where_varying(batch, node->rule->operands),
                             rows_where_varying(batch, node->rule->results), apply_batched_rule, made};
        *made = (BatchedRule){rule, node->rule, batch, node->span, setting.is_running};
        map_put(&batch->rules, node->rule, &made->rule);
    }
    return node->rule ? map_get(&batch->rules, node->rule) : NULL;
}

/* Statements. */

/* An example that has stopped computes nothing, so that no gradient, not even NaN, comes from it. */
static void batch_statement(Batch *batch, Node *example, Setting setting) {
    Builder *builder = batch->builder;
    const GradientRule *rule = batched_rule(batch, example, setting);
    if (!varies(batch, example->result)) {
        example->rule = rule;
        PUSH(builder->arena, setting.nodes, example);
        return;
    }
    Node *node = arena_copy(builder->arena, example, sizeof *example);
    Exprs loads = {0};
    node_collect_loads(builder->arena, node, &loads);
    Map replacements = {.arena = builder->arena};
    FOR_EACH (load, loads)
        map_put(&replacements, *load, batched(batch, *load));
    node_replace(builder, node, &replacements);
    node->axes = with_index(batch, node->axes);
    if (node->kind == NODE_UPDATE) {
        node->base = batch_rows(batch, setting.nodes, node->span, node->base);
        node->subscripts = with_index(batch, node->subscripts);
        node->guard = expr_and(builder, setting.is_running, node->guard);
    } else if (node->value->op != OP_UNDEFINED) {
        node->value = expr_select(builder, setting.is_running, node->value,
                                  expr_identity(builder, node->reducer, node->value->dtype));
    }
    node->rule = rule;
    node->result = rows_of(batch, example->result);
    node->result->producer = node;
    renew_indices(builder, node);
    PUSH(builder->arena, setting.nodes, node);
}

static void batch_check(Batch *batch, Node *check, Setting setting) {
    Builder *builder = batch->builder;
    if (loads_varying(batch, check)) {
        const Expr *fails = expr_and(builder, setting.is_running, expr_not(builder, batched(batch, check->value)));
        const Expr *none = expr_identity(builder, OP_MINIMUM, DTYPE_I64);
        const Expr *candidate = expr_select(builder, fails, expr_cast(builder, batch->index, DTYPE_I64), none);
        Tensor *first =
            reduce_examples(batch, setting.nodes, check->span, "offender", (Exprs){0}, OP_MINIMUM, candidate);
        check->value = expr_binary(builder, OP_EQUAL, expr_load(builder, first, NULL), none);
        const Expr *is_first = expr_binary(builder, OP_EQUAL, expr_cast(builder, batch->index, DTYPE_I64),
                                           expr_load(builder, first, NULL));
        check->shown = exprs_copy(builder->arena, check->shown);
        FOR_EACH (shown, check->shown) {
            const Expr *term =
                expr_select(builder, is_first, expr_cast(builder, batched(batch, *shown), DTYPE_I64), none);
            Tensor *value = reduce_examples(batch, setting.nodes, check->span, "shown", (Exprs){0}, OP_MINIMUM, term);
            *shown = expr_cast(builder, expr_load(builder, value, NULL), DTYPE_INDEX);
        }
    }
    PUSH(builder->arena, setting.nodes, check);
}

/* Loops. */

static const Expr *own_element(const Batch *batch, Tensor *rows) {
    return expr_load(batch->builder, rows, &batch->index);
}

/* The trips of the example that has the most. A branch stays one. */
static const Expr *most_trips(Batch *batch, const Node *loop, const Expr *trips, Setting setting) {
    Builder *builder = batch->builder;
    const Expr *zero = index_constant(builder, 0);
    if (!expr_uses(trips, batch->index))
        return trips;
    if (trips->max <= 1) {
        const Expr *runs = expr_and(builder, setting.is_running, index_less(builder, zero, trips));
        Tensor *any = reduce_examples(batch, setting.nodes, loop->span, "taken", (Exprs){0}, OP_OR, runs);
        return expr_cast(builder, expr_load(builder, any, NULL), DTYPE_INDEX);
    }
    const Expr *own = expr_cast(builder, expr_select(builder, setting.is_running, trips, zero), DTYPE_I64);
    Tensor *most = reduce_examples(batch, setting.nodes, loop->span, "trips", (Exprs){0}, OP_MAXIMUM, own);
    const Expr *count = index_max(builder, expr_cast(builder, expr_load(builder, most, NULL), DTYPE_INDEX), zero);
    return trips->max < INDEX_UNBOUNDED ? index_min(builder, count, index_constant(builder, trips->max)) : count;
}

/* Whether an example makes its first trip, or else the one after the present. */
static const Expr *makes_trip(Batch *batch, const Node *example, const Expr *counter, bool is_first) {
    Builder *builder = batch->builder;
    const Expr *trip = is_first ? index_constant(builder, 0) : index_offset(builder, counter, 1);
    Renaming renaming = renaming_new(builder);
    map_put(&renaming.variables, counter, trip);
    FOR_EACH (carry, example->carries)
        map_put(&renaming.tensors, carry->current, is_first ? carry->initial : carry->next);
    const Expr *proceeds = rename_expr(&renaming, rename_expr(&batch->counters, example->proceeds));
    const Expr *trips = rename_expr(&batch->counters, example->counter->extent);
    return batched(batch, expr_and(builder, index_less(builder, trip, trips), proceeds));
}

/* Makes the loop carry which examples are running, and go on while any is. */
static void carry_running(Batch *batch, Node *loop, const Node *example, Tensor *running, Setting outside) {
    Builder *builder = batch->builder;
    Nodes *lists[] = {outside.nodes, &loop->body};
    const Expr *earlier[] = {outside.is_running, own_element(batch, running)};
    Tensor *each[2], *any[2];
    for (int n = 0; n < 2; n++) {
        const Expr *runs = expr_and(builder, earlier[n], makes_trip(batch, example, loop->counter, n == 0));
        each[n] = define_rows(batch, lists[n], loop->span, "running", (Exprs){0}, runs);
        any[n] =
            reduce_examples(batch, lists[n], loop->span, "any_running", (Exprs){0}, OP_OR, own_element(batch, each[n]));
    }
    Tensor *any_now = tensor_like(builder, any[0]);
    loop_add_carry(builder, loop, each[0], running, each[1]);
    loop_add_carry(builder, loop, any[0], any_now, any[1]);
    loop->proceeds = expr_load(builder, any_now, NULL);
}

static bool is_only_written(Carry carry) {
    const Tensor *version = carry.next;
    while (version != carry.current && version->producer && version->producer->kind == NODE_UPDATE)
        version = version->producer->base;
    return version == carry.current;
}

static Carry batch_carry(Batch *batch, Node *loop, Carry carry, Nodes *before, const Expr *is_running) {
    if (!varies(batch, carry.current))
        return carry;
    Carry rows = {.current = rows_of(batch, carry.current), .result = rows_of(batch, carry.result)};
    rows.current->producer = rows.result->producer = loop;
    rows.initial = batch_rows(batch, before, loop->span, carry.initial);
    if (!is_running || is_only_written(carry)) {
        rows.next = batch_rows(batch, &loop->body, loop->span, carry.next);
        return rows;
    }
    Exprs axes = axes_for(batch->builder, carry.current->shape);
    const Expr *kept = expr_select(batch->builder, is_running, element_of(batch, carry.next, axes),
                                   element_of(batch, carry.current, axes));
    rows.next = define_rows(batch, &loop->body, loop->span, carry.current->name, axes, kept);
    return rows;
}

static void batch_loop(Batch *batch, Node *loop, Setting outside) {
    Builder *builder = batch->builder;
    const Node example = *loop;
    bool differs = loads_varying(batch, &example);
    const Expr *trips = batched(batch, rename_expr(&batch->counters, example.counter->extent));
    const Expr *most = most_trips(batch, &example, trips, outside);
    if (most != example.counter->extent) {
        loop->counter = index_counter(builder, example.counter->name, most);
        map_put(&batch->counters.variables, example.counter, loop->counter);
    }
    loop->proceeds = rename_expr(&batch->counters, example.proceeds);
    loop->body = (Nodes){0};
    loop->carries = (__typeof__(loop->carries)){0};

    Setting inside = {&loop->body, outside.is_running};
    Tensor *running = NULL;
    if (differs && example.proceeds)
        running = tensor_new(builder, "running", DTYPE_BOOL, extents_of(builder->arena, with_index(batch, (Exprs){0})));
    else if (differs)
        running = define_rows(batch, &loop->body, loop->span, "running", (Exprs){0},
                              expr_and(builder, outside.is_running, index_less(builder, loop->counter, trips)));
    if (running)
        inside.is_running = own_element(batch, running);
    batch_list(batch, example.body, inside);
    FOR_EACH (carry, example.carries) {
        Carry rows = batch_carry(batch, loop, *carry, outside.nodes, differs ? inside.is_running : NULL);
        PUSH(builder->arena, &loop->carries, rows);
    }
    if (differs && example.proceeds)
        carry_running(batch, loop, &example, running, outside);
    PUSH(builder->arena, outside.nodes, loop);
}

static void batch_list(Batch *batch, Nodes example, Setting setting) {
    FOR_EACH (item, example) {
        Node *node = *item;
        if (node->kind != NODE_LOOP && batch->counters.variables.count)
            rename_node(&batch->counters, node);
        if (node->kind == NODE_LOOP)
            batch_loop(batch, node, setting);
        else if (node->kind == NODE_CHECK)
            batch_check(batch, node, setting);
        else
            batch_statement(batch, node, setting);
    }
}

void batch_nodes(Batch *batch, Nodes example, Nodes *nodes) {
    mark_varying(batch, example);
    batch_list(batch, example, (Setting){nodes, expr_bool(batch->builder, true)});
}
