#include "elaborate/settling.h"

#include "ir/estimate.h"
#include "ir/loop.h"
#include "ir/rewrite.h"

/* Work cannot be batched around a loop that may stop, so a short one has little to gain. */
enum { FEWEST_TRIPS = 16 };

/* What is known in an iteration that starts with a flag at some value. */
typedef struct {
    Builder *builder;
    const Node *loop;
    Map constants; /* From a tensor to the value of all its elements. */
    Map originals; /* From a tensor to the one that it is a copy of. */
} Iteration;

static const Expr *known_load(Builder *builder, const Expr *x, void *data) {
    const Iteration *iteration = data;
    const Expr *constant = x->op == OP_LOAD ? map_get(&iteration->constants, x->tensor) : NULL;
    (void)builder;
    return constant ? constant : x;
}

static const Expr *simplified(Iteration *iteration, const Expr *x) {
    return expr_rewrite(iteration->builder, x, known_load, iteration);
}

static const Tensor *original_of(const Iteration *iteration, const Tensor *tensor) {
    const Tensor *original = map_get(&iteration->originals, tensor);
    return original ? original : tensor;
}

static bool any_uses_counter(Iteration *iteration, Exprs list) {
    FOR_EACH (x, list)
        if (*x && expr_uses(simplified(iteration, *x), iteration->loop->counter))
            return true;
    return false;
}

static bool uses_counter(Iteration *iteration, const Node *node) {
    Arena *arena = iteration->builder->arena;
    FOR_EACH (inner, node->body)
        if (uses_counter(iteration, *inner))
            return true;
    const Expr *own[] = {node->value, node->guard, node->counter ? node->counter->extent : NULL};
    return any_uses_counter(iteration, (Exprs){own, COUNT_OF(own), 0}) ||
           any_uses_counter(iteration, node->subscripts) ||
           any_uses_counter(iteration, extents_of(arena, exprs_join(arena, node->axes, node->reduced)));
}

/* Returns false if what the node does depends on the number of the iteration. */
static bool follow_node(Iteration *iteration, const Node *node) {
    if (node->kind == NODE_LOOP && simplified(iteration, node->counter->extent)->max <= 0) {
        FOR_EACH (carry, node->carries)
            map_put(&iteration->originals, carry->result, original_of(iteration, carry->initial));
        return true;
    }
    if (node->kind == NODE_DEFINE && !node->reduced.count && !node->rule) {
        const Expr *value = simplified(iteration, node->value);
        const Tensor *source = copied_tensor(node->axes, value);
        if (source)
            map_put(&iteration->originals, node->result, original_of(iteration, source));
        if (expr_is_constant(value))
            map_put(&iteration->constants, node->result, value);
    }
    return !uses_counter(iteration, node);
}

static bool changes_only_flag(Builder *builder, const Node *loop, const Carry *flag, bool value) {
    Iteration iteration = {builder, loop, {.arena = builder->arena}, {.arena = builder->arena}};
    map_put(&iteration.constants, flag->current, expr_bool(builder, value));
    FOR_EACH (node, loop->body)
        if (!follow_node(&iteration, *node))
            return false;
    FOR_EACH (carry, loop->carries)
        if (carry != flag && original_of(&iteration, carry->next) != carry->current)
            return false;
    return true;
}

const Expr *settling_condition(Builder *builder, const Node *loop) {
    if (typical_value(loop->counter->extent) < FEWEST_TRIPS || loop->carries.count < 2)
        return NULL;
    FOR_EACH (flag, loop->carries) {
        if (flag->current->dtype != DTYPE_BOOL || flag->current->shape.count)
            continue;
        const Expr *before = expr_load(builder, flag->current, NULL), *after = expr_load(builder, flag->next, NULL);
        if (changes_only_flag(builder, loop, flag, true))
            return expr_and(builder, before, after);
        if (changes_only_flag(builder, loop, flag, false))
            return expr_not(builder, expr_or(builder, before, after));
    }
    return NULL;
}
