#include "ir/verify.h"

#include "ir/print.h"
#include "ir/rewrite.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Arena *arena;
    Map defined, visible; /* Tensors: all so far, and those that the current node may read. */
    Exprs scope;          /* Counters and indices. */
    const Node *node;
    const char *problem;
    bool checks_only_types;
} Verifier;

static bool require(Verifier *verifier, bool holds, const char *invariant) {
    if (holds || verifier->problem)
        return holds;
    Text text = {.arena = verifier->arena};
    text_format(&text, "%s\n", invariant);
    if (verifier->node)
        print_node(&text, verifier->node);
    verifier->problem = text_string(&text);
    return false;
}

static bool is_symbol(const Expr *variable) {
    return !variable->extent;
}

static bool same_type(const Tensor *first, const Tensor *second) {
    return first->dtype == second->dtype && exprs_equal(first->shape, second->shape);
}

static void verify_read(Verifier *verifier, const Tensor *tensor) {
    if (!verifier->checks_only_types && !tensor->data && !map_get(&verifier->visible, tensor))
        require(verifier, false,
                format_string(verifier->arena, "%s.%d is read but not defined here", tensor->name, tensor->id));
}

static void verify_definition(Verifier *verifier, const Tensor *tensor) {
    require(verifier, map_add(&verifier->defined, tensor), "a tensor is defined twice");
    require(verifier, tensor->producer == verifier->node, "a tensor's producer is not the node that defines it");
    require(verifier, tensor->dtype != DTYPE_INDEX, "a tensor has dtype index");
    require(verifier, tensor->shape.count <= MAX_RANK, "a tensor has too many axes");
    FOR_EACH (extent, tensor->shape) {
        require(verifier, (*extent)->dtype == DTYPE_INDEX && !(*extent)->has_load, "a shape is not made of indices");
        FOR_EACH (variable, (*extent)->variables)
            require(verifier, is_symbol(*variable), "a shape uses a variable that is not a symbol");
    }
    map_put(&verifier->visible, tensor, tensor);
}

static void verify_operation(Verifier *verifier, const Expr *x) {
    const Expr *const *operands = x->operands.items;
    OpInfo info = op_info[x->op];
    if (!require(verifier, info.arity < 0 || info.arity == x->operands.count, "an operation has the wrong arity"))
        return;
    if (x->op == OP_LOAD) {
        verify_read(verifier, x->tensor);
        require(verifier, x->operands.count == x->tensor->shape.count, "a load has the wrong number of subscripts");
        require(verifier, x->dtype == x->tensor->dtype, "a load's dtype is not its tensor's");
        FOR_EACH (subscript, x->operands)
            require(verifier, (*subscript)->dtype == DTYPE_INDEX, "a subscript is not an index");
    } else if (x->op == OP_SELECT) {
        require(verifier, operands[0]->dtype == DTYPE_BOOL, "a condition is not bool");
        require(verifier, operands[1]->dtype == x->dtype && operands[2]->dtype == x->dtype, "a select mixes dtypes");
    } else if (x->operands.count && x->op != OP_CAST && x->op != OP_BITCAST && x->op != OP_DETACH) {
        DType dtype = operands[0]->dtype;
        FOR_EACH (operand, x->operands)
            require(verifier, (*operand)->dtype == dtype, "an operation mixes dtypes");
        require(verifier, !dtype_is_half(dtype), "there is arithmetic on f16 or bf16");
        require(verifier, !(info.flags & (dtype_is_float(dtype) ? OP_INTEGER_ONLY : OP_FLOAT_ONLY)),
                "an operation is not defined on its dtype");
    }
}

static void verify_expr(Verifier *verifier, const Expr *x, DType dtype) {
    require(verifier, x->dtype == dtype, "an expression has the wrong dtype");
    FOR_EACH (variable, x->variables)
        if (!is_symbol(*variable) && exprs_find(verifier->scope, *variable) < 0)
            require(verifier, false, format_string(verifier->arena, "%s is not in scope", (*variable)->name));
    Exprs parts = expr_parts(verifier->arena, x);
    FOR_EACH (part, parts)
        verify_operation(verifier, *part);
}

const char *verify_types(Arena *arena, const Expr *x) {
    Verifier verifier = {.arena = arena, .checks_only_types = true};
    Exprs parts = expr_parts(arena, x);
    FOR_EACH (part, parts)
        verify_operation(&verifier, *part);
    return verifier.problem;
}

static void verify_host_expr(Verifier *verifier, const Expr *x, DType dtype) {
    verify_expr(verifier, x, dtype);
    Exprs loads = {0};
    expr_collect_loads(verifier->arena, x, &loads);
    FOR_EACH (load, loads)
        require(verifier, (*load)->operands.count == 0, "the host loads a tensor whose rank is not 0");
}

static void verify_indices(Verifier *verifier, Exprs indices) {
    FOR_EACH (index, indices) {
        if (!require(verifier, (*index)->op == OP_VARIABLE && (*index)->slot < 0, "an axis is not an index variable"))
            return;
        require(verifier, exprs_find(verifier->scope, *index) < 0, "an index is bound twice");
        verify_expr(verifier, (*index)->extent, DTYPE_INDEX);
        PUSH(verifier->arena, &verifier->scope, *index);
    }
}

static void verify_value(Verifier *verifier, const Node *node) {
    Op op = node->reducer;
    require(verifier,
            op == OP_NONE || op == OP_ADD || op == OP_MULTIPLY || op == OP_MINIMUM || op == OP_MAXIMUM ||
                op == OP_AND || op == OP_OR,
            "that operation cannot reduce");
    require(verifier, op == OP_NONE || !dtype_is_half(node->result->dtype), "a reduction is on f16 or bf16");
    verify_indices(verifier, node->axes);
    verify_indices(verifier, node->reduced);
    verify_expr(verifier, node->value, node->result->dtype);
}

static void verify_define(Verifier *verifier, const Node *node) {
    verify_value(verifier, node);
    require(verifier, node->reducer != OP_NONE || !node->reduced.count, "there are reduced indices but no reducer");
    if (require(verifier, node->axes.count == node->result->shape.count, "the axes are not the result's"))
        for (int axis = 0; axis < node->axes.count; axis++)
            require(verifier, node->axes.items[axis]->extent == node->result->shape.items[axis],
                    "an axis's extent is not the result's");
    verify_definition(verifier, node->result);
}

static void verify_update(Verifier *verifier, const Node *node) {
    verify_value(verifier, node);
    verify_read(verifier, node->base);
    require(verifier, !node->reduced.count, "an update has reduced indices");
    require(verifier, same_type(node->base, node->result), "an update changes the shape or dtype");
    require(verifier, node->subscripts.count == node->base->shape.count,
            "an update has the wrong number of subscripts");
    FOR_EACH (subscript, node->subscripts)
        verify_expr(verifier, *subscript, DTYPE_INDEX);
    if (node->guard)
        verify_expr(verifier, node->guard, DTYPE_BOOL);
    verify_definition(verifier, node->result);
}

static void verify_check(Verifier *verifier, const Node *node) {
    verify_host_expr(verifier, node->value, DTYPE_BOOL);
    FOR_EACH (shown, node->shown)
        verify_host_expr(verifier, *shown, DTYPE_INDEX);
}

static void verify_nodes(Verifier *verifier, Nodes nodes);

static void hide_results(Verifier *verifier, const Node *node) {
    if (node->kind == NODE_DEFINE || node->kind == NODE_UPDATE)
        map_put(&verifier->visible, node->result, NULL);
    FOR_EACH (carry, node->carries)
        map_put(&verifier->visible, carry->result, NULL);
}

static void verify_loop(Verifier *verifier, const Node *loop) {
    if (!require(verifier, loop->counter->slot >= 0 && loop->counter->extent, "a loop's counter is not a counter"))
        return;
    require(verifier, exprs_find(verifier->scope, loop->counter) < 0, "a counter is bound twice");
    verify_host_expr(verifier, loop->counter->extent, DTYPE_INDEX);
    FOR_EACH (carry, loop->carries)
        verify_read(verifier, carry->initial);
    FOR_EACH (carry, loop->carries) {
        require(verifier,
                same_type(carry->initial, carry->current) && same_type(carry->initial, carry->next) &&
                    same_type(carry->initial, carry->result),
                "a carry changes its shape or dtype");
        verify_definition(verifier, carry->current);
    }
    if (loop->proceeds)
        verify_host_expr(verifier, loop->proceeds, DTYPE_BOOL);
    PUSH(verifier->arena, &verifier->scope, loop->counter);
    verify_nodes(verifier, loop->body);
    verifier->node = loop;
    FOR_EACH (carry, loop->carries)
        verify_read(verifier, carry->next);
    FOR_EACH (node, loop->body)
        hide_results(verifier, *node);
    FOR_EACH (carry, loop->carries) {
        map_put(&verifier->visible, carry->current, NULL);
        verify_definition(verifier, carry->result);
    }
}

static void verify_nodes(Verifier *verifier, Nodes nodes) {
    static void (*const verifiers[])(Verifier *, const Node *) = {
        [NODE_DEFINE] = verify_define,
        [NODE_UPDATE] = verify_update,
        [NODE_LOOP] = verify_loop,
        [NODE_CHECK] = verify_check,
    };
    int outer_scope = verifier->scope.count;
    FOR_EACH (node, nodes) {
        verifier->node = *node;
        verifiers[(*node)->kind](verifier, *node);
        verifier->scope.count = outer_scope;
    }
}

bool is_verifying(void) {
    const char *value = getenv("EINLOOM_VERIFY");
    return value && *value && strcmp(value, "0") != 0;
}

const char *verify_graph(const Graph *graph) {
    Arena *arena = graph->builder->arena;
    Verifier verifier = {.arena = arena, .defined = {.arena = arena}, .visible = {.arena = arena}};
    FOR_EACH (input, graph->inputs)
        verify_definition(&verifier, input->tensor);
    verify_nodes(&verifier, graph->nodes);
    verifier.node = NULL;
    FOR_EACH (output, graph->outputs) {
        verify_read(&verifier, output->tensor);
        require(&verifier,
                output->input < 0 || (output->input < graph->inputs.count &&
                                      same_type(output->tensor, graph->inputs.items[output->input].tensor)),
                "an output does not fit the input that it is stored in");
    }
    return verifier.problem;
}
