/* The built-ins that only the library may call. */
#include "elaborate/builtins/builtins.h"

#include "elaborate/branch.h"
#include "elaborate/lengths.h"
#include "elaborate/reduce.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <string.h>

/* _known(x) gives a tensor's elements as a tuple of numbers, in row-major order, if they follow from constants and
 * sizes alone; and otherwise None. It lets a shape be computed with tensors.
 *     _known(concat([tensor(x.shape)[:1], tensor([-1])])) == (x.shape[0], -1) */

typedef struct {
    Elaborator *self;
    Map elements; /* From a load to its value. */
} Folding;

static bool follows_from_constants(Elaborator *self, Tensor *tensor) {
    Map seen = {.arena = self->arena};
    Tensors pending = {0};
    PUSH(self->arena, &pending, tensor);
    while (pending.count > 0) {
        const Tensor *next = pending.items[--pending.count];
        if (next->data || !map_add(&seen, next))
            continue;
        if (!next->producer || next->producer->kind == NODE_LOOP)
            return false;
        Tensors operands = node_operands(self->arena, next->producer);
        FOR_EACH (operand, operands)
            PUSH(self->arena, &pending, *operand);
    }
    return true;
}

static const Expr *fold_load(Builder *builder, const Expr *x, void *data);

/* `x` where the variables have those values, without loads. */
static const Expr *fold_at(Folding *folding, const Expr *x, Exprs variables, const Expr *const *values) {
    Builder *builder = folding->self->builder;
    return expr_rewrite(builder, expr_substitute(builder, x, variables, values), fold_load, folding);
}

typedef struct {
    const Node *node;
    const Expr *load;
    Exprs variables;
    const Expr **values;
    const Expr *element;
} Folded;

static void fold_point(Folding *folding, Folded *folded) {
    Builder *builder = folding->self->builder;
    const Node *node = folded->node;
    const Expr *applies = expr_bool(builder, true);
    if (node->kind == NODE_UPDATE) {
        applies = node->guard;
        for (int n = 0; n < node->subscripts.count; n++)
            applies = expr_and(builder, applies,
                               index_equal(builder, node->subscripts.items[n], folded->load->operands.items[n]));
        applies = fold_at(folding, applies, folded->variables, folded->values);
    }
    const Expr *value = fold_at(folding, node->value, folded->variables, folded->values);
    if (node->reducer != OP_NONE)
        value = expr_binary(builder, node->reducer, folded->element, value);
    folded->element = expr_select(builder, applies, value, folded->element);
}

/* Visits each point of the variables from `first` on. */
static void fold_points(Folding *folding, Folded *folded, int first) {
    Elaborator *self = folding->self;
    spend(self, 1);
    if (first == folded->variables.count) {
        fold_point(folding, folded);
        return;
    }
    Exprs bound = {folded->variables.items, first, first};
    const Expr *extent = fold_at(folding, folded->variables.items[first]->extent, bound, folded->values);
    if (!is_made_of_sizes(self, extent))
        reject(self, self->at.statement, NULL, "a shape depends on a run-time number");
    for (int64_t n = 0; n < fixed(self, extent)->value.integer; n++) {
        folded->values[first] = index_constant(self->builder, n);
        fold_points(folding, folded, first + 1);
    }
}

static const Expr *fold_element(Folding *folding, const Expr *load) {
    Elaborator *self = folding->self;
    const Node *node = load->tensor->producer;
    Folded folded = {node, load, exprs_join(self->arena, node->axes, node->reduced), NULL, NULL};
    folded.values = NEW_ARRAY(self->arena, const Expr *, folded.variables.count);
    if (node->kind == NODE_UPDATE) {
        folded.element = fold_load(self->builder, expr_load(self->builder, node->base, load->operands.items), folding);
        fold_points(folding, &folded, 0);
        return folded.element;
    }
    for (int axis = 0; axis < node->axes.count; axis++)
        folded.values[axis] = load->operands.items[axis];
    folded.element = expr_identity(self->builder, node->reducer, load->dtype);
    fold_points(folding, &folded, node->axes.count);
    return folded.element;
}

static const Expr *fold_load(Builder *builder, const Expr *x, void *data) {
    (void)builder;
    Folding *folding = data;
    if (x->op != OP_LOAD || !x->tensor->producer)
        return x;
    const Expr *element = map_get(&folding->elements, x);
    if (!element) {
        descend(folding->self);
        map_put(&folding->elements, x, element = fold_element(folding, x));
        ascend(folding->self);
    }
    return element;
}

static Value run_known(Elaborator *self, const BuiltinCall *call) {
    const View *view = as_view(self, call->span, call->arguments[0]);
    if (!follows_from_constants(self, view->cell->version))
        return NONE_VALUE;
    const Expr *count = fixed(self, index_product(self->builder, view->shape));
    view = reshape_view(self, view, (Exprs){&count, 1, 1});
    DType stored = view->cell->version->dtype;
    DType dtype = stored == DTYPE_BOOL ? DTYPE_BOOL : dtype_is_float(stored) ? DTYPE_F64 : DTYPE_I64;
    Folding folding = {self, {.arena = self->arena}};
    Values numbers = {0};
    for (int64_t n = 0; n < count->value.integer; n++) {
        spend(self, 1);
        const Expr *position = index_constant(self->builder, n);
        const Expr *element = fold_at(&folding, view_load(self, view, &position), (Exprs){0}, NULL);
        if (!is_made_of_sizes(self, element))
            return NONE_VALUE;
        PUSH(self->arena, &numbers, number_value(expr_cast(self->builder, element, dtype)));
    }
    return collection_value(self, VALUE_TUPLE, numbers);
}

/* _is_fixed(x) says whether a number is the same at every run-time size. Asking leaves no guard, so the answer may
 * choose only between ways to the same result. */
static Value run_is_fixed(Elaborator *self, const BuiltinCall *call) {
    return bool_value(self, call->arguments[0].kind == VALUE_NUMBER && expr_is_constant(call->arguments[0].expr));
}

/* _length_from_data(count, most) is a tensor's one element as a size. See lengths.h. */
static Value run_length_from_data(Elaborator *self, const BuiltinCall *call) {
    Tensor *count = materialize(self, as_view(self, call->span, call->arguments[0]));
    const Expr *most = constant_size(self, call->span, call->arguments[1], "a capacity");
    return size_value(self, length_from_data(self, call->span, count, most));
}

/* _room_for(size) is the most that it can be, whatever the data. */
static Value run_room_for(Elaborator *self, const BuiltinCall *call) {
    return size_value(self, room_for(self, constant_size(self, call->span, call->arguments[0], "a size")));
}

/* _characters("ij") is ["i", "j"]. */
static Value run_characters(Elaborator *self, const BuiltinCall *call) {
    Value text = call->arguments[0];
    if (text.kind != VALUE_STRING)
        reject(self, call->span, NULL, "expected a string, but this is %s", describe(self, text));
    spend(self, (int64_t)strlen(text.string));
    Values characters = {0};
    for (const char *at = text.string; *at; at++)
        PUSH(self->arena, &characters, string_value(arena_string(self->arena, at, 1)));
    return collection_value(self, VALUE_LIST, characters);
}

/* _call_if(condition, f, [a, b]) is f(a, b), which runs only if the condition holds. See branch.h. */
static Value run_call_if(Elaborator *self, const BuiltinCall *call) {
    Value function = call->arguments[1];
    if (function.kind != VALUE_FUNCTION)
        reject(self, call->span, NULL, "expected a function, but this is %s", describe(self, function));
    return call_if(self, call->span, call->arguments[0], function.function,
                   unrolled(self, call->span, call->arguments[2]));
}

/* _sum_of_products([a, b, c], 2) is sum(a * b * c, axis=(-2, -1)) as one written product, whose order is free. */
static Value run_sum_of_products(Elaborator *self, const BuiltinCall *call) {
    return sum_of_products(self, call->span, unrolled(self, call->span, call->arguments[0]),
                           (int)constant_integer(self, call->span, call->arguments[1], "the number of axes"));
}

const Builtin private_builtins[] = {
    {"_known", "x", run_known, 0, BUILTIN_WHOLE},
    {"_is_fixed", "x", run_is_fixed, 0, 0},
    {"_length_from_data", "count most", run_length_from_data, 0, BUILTIN_WHOLE},
    {"_room_for", "size", run_room_for, 0, 0},
    {"_characters", "text", run_characters, 0, 0},
    {"_call_if", "condition function arguments", run_call_if, 0, BUILTIN_WHOLE},
    {"_sum_of_products", "factors count", run_sum_of_products, 0, BUILTIN_WHOLE},
    {0},
};
