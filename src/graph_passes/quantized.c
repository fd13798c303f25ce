#include "graph_passes/quantized.h"

#include "graph_passes/edit.h"
#include "program/frozen.h"

#include <math.h>

/* How many operations and nodes to look through. Dequantising and padding takes about ten. */
enum { DEEPEST_FORM = 24, DEEPEST_SCALE = 4 };

bool has_codes(const Graph *graph) {
    FOR_EACH (input, graph->inputs)
        if (dtype_is_byte(input->tensor->dtype))
            return true;
    Nodes all = {0};
    collect_nodes(graph->builder->arena, graph->nodes, &all);
    FOR_EACH (node, all)
        if ((*node)->result && dtype_is_byte((*node)->result->dtype))
            return true;
    return false;
}

/* Whether the difference of two codes is exact in the dtype. */
static bool holds_steps(DType dtype) {
    return dtype_class(dtype) == CLASS_SIGNED ? dtype != DTYPE_I8 && dtype != DTYPE_INDEX
                                              : dtype == DTYPE_F32 || dtype == DTYPE_F64;
}

static const Node *pointwise_producer(const Expr *x) {
    return x->op == OP_LOAD && is_pointwise(x->tensor->producer) ? x->tensor->producer : NULL;
}

static const Expr *at_subscripts(Builder *builder, const Expr *x, const Expr *load) {
    return x ? expr_substitute(builder, x, load->tensor->producer->axes, load->operands.items) : NULL;
}

/* Values that are known. */

static const Expr *expand_load(Builder *builder, const Expr *x, void *data) {
    (void)data;
    return pointwise_producer(x) ? at_subscripts(builder, x->tensor->producer->value, x) : x;
}

static Magnitudes known_magnitudes(Recognizer *recognizer, const Expr *x) {
    for (int depth = 0; depth < DEEPEST_SCALE; depth++)
        x = expr_rewrite(recognizer->plan->builder, x, expand_load, NULL);
    return frozen_magnitudes(recognizer->plan, &recognizer->magnitudes, x);
}

bool is_moderate(Recognizer *recognizer, const Expr *scale) {
    /* Between these, neither a term nor the product of two scales overflows or is subnormal. */
    const double least = 0x1p-60, most = 0x1p40;
    Magnitudes known = known_magnitudes(recognizer, scale);
    return recognizer->plan->graph->fast_math || (known.are_finite && known.least >= least && known.most <= most);
}

static double lowest_code(DType dtype) {
    return dtype == DTYPE_I8 ? INT8_MIN : 0;
}

static double highest_code(DType dtype) {
    return dtype == DTYPE_I8 ? INT8_MAX : UINT8_MAX;
}

/* `x` as a zero point, or NULL. Frozen ones that are all equal, as they often are all 0, become that number. */
static const Expr *as_zero_point(Recognizer *recognizer, const Expr *x) {
    Builder *builder = recognizer->plan->builder;
    while (holds_steps(x->dtype) && (x->op == OP_CAST || pointwise_producer(x)))
        x = x->op == OP_CAST ? x->operands.items[0] : expand_load(builder, x, NULL);
    if (expr_is_constant(x)) {
        double value = expr_cast(builder, x, DTYPE_F64)->value.real;
        return value == round(value) && fabs(value) <= UINT8_MAX ? expr_real(builder, DTYPE_I32, value) : NULL;
    }
    if (x->op != OP_LOAD || !dtype_is_byte(x->dtype))
        return NULL;
    Magnitudes known = known_magnitudes(recognizer, x);
    if (known.are_finite && !known.has_negative && (known.has_zero ? known.most == 0 : known.least == known.most))
        return expr_real(builder, DTYPE_I32, known.most);
    return expr_cast(builder, x, DTYPE_I32);
}

double largest_steps(Quantized form) {
    bool is_number = expr_is_constant(form.zero);
    double lowest = is_number ? (double)form.zero->value.integer : lowest_code(form.zero->operands.items[0]->dtype);
    double highest = is_number ? lowest : highest_code(form.zero->operands.items[0]->dtype);
    return fmax(highest_code(form.code->dtype) - lowest, highest - lowest_code(form.code->dtype));
}

/* Forms. */

static Quantized form_of(Recognizer *recognizer, const Expr *x, int depth);

/* A padded code gets a tensor of its own, so that the product reads it without a guard. */
static Quantized form_of_load(Recognizer *recognizer, const Expr *load, int depth) {
    Builder *builder = recognizer->plan->builder;
    const Node *producer = pointwise_producer(load);
    if (!producer || map_get(&recognizer->formless, load->tensor))
        return (Quantized){0};
    Quantized form = form_of(recognizer, producer->value, depth);
    if (!form.code) {
        map_add(&recognizer->formless, load->tensor);
        return form;
    }
    if (form.code->op == OP_LOAD) {
        form.code = at_subscripts(builder, form.code, load);
    } else {
        Exprs axes = axes_for(builder, load->tensor->shape);
        const Expr *code = expr_substitute(builder, form.code, producer->axes, axes.items);
        Tensor *codes = add_define(builder, &recognizer->added, producer->span, load->tensor->name, axes, code);
        form.code = expr_load(builder, codes, load->operands.items);
    }
    return (Quantized){form.code, at_subscripts(builder, form.zero, load), at_subscripts(builder, form.scale, load)};
}

static Quantized converted(Builder *builder, Quantized form, DType dtype) {
    if (form.scale && (!dtype_is_float(dtype) || dtype_bytes(dtype) < dtype_bytes(form.scale->dtype)))
        return (Quantized){0};
    form.scale = form.scale ? expr_cast(builder, form.scale, dtype) : NULL;
    return form;
}

static Quantized shifted(Recognizer *recognizer, Quantized form, const Expr *zero) {
    if (!form.code || form.scale || !expr_is(form.zero, 0))
        return (Quantized){0};
    form.zero = as_zero_point(recognizer, zero);
    return form.zero ? form : (Quantized){0};
}

static Quantized scaled(Builder *builder, Quantized form, Op op, const Expr *factor) {
    if (!form.code || !dtype_is_float(factor->dtype))
        return (Quantized){0};
    form.scale = expr_binary(builder, op, form.scale ? form.scale : expr_integer(builder, factor->dtype, 1), factor);
    return form;
}

/* A value of 0 is a code equal to the zero point. */
static Quantized padded(Builder *builder, Quantized form, const Expr *condition) {
    if (!form.code || expr_uses_any(form.zero, condition->variables) ||
        (form.scale && expr_uses_any(form.scale, condition->variables)))
        return (Quantized){0};
    const Expr *filling = expr_cast(builder, form.zero, form.code->dtype);
    if (expr_cast(builder, filling, DTYPE_I32) != form.zero)
        return (Quantized){0};
    form.code = expr_select(builder, condition, form.code, filling);
    return form;
}

static Quantized form_of(Recognizer *recognizer, const Expr *x, int depth) {
    Builder *builder = recognizer->plan->builder;
    const Expr **operands = x->operands.items;
    if (dtype_is_byte(x->dtype))
        return (Quantized){x, expr_integer(builder, DTYPE_I32, 0), NULL};
    if (!holds_steps(x->dtype) || depth++ > DEEPEST_FORM)
        return (Quantized){0};
    switch (x->op) {
    case OP_LOAD:
        return form_of_load(recognizer, x, depth);
    case OP_CAST:
        return converted(builder, form_of(recognizer, operands[0], depth), x->dtype);
    case OP_SUBTRACT:
        return shifted(recognizer, form_of(recognizer, operands[0], depth), operands[1]);
    case OP_ADD:
        if (!expr_is_constant(operands[1]))
            return (Quantized){0};
        return shifted(recognizer, form_of(recognizer, operands[0], depth),
                       expr_unary(builder, OP_NEGATE, operands[1]));
    case OP_DIVIDE:
        return scaled(builder, form_of(recognizer, operands[0], depth), OP_DIVIDE, operands[1]);
    case OP_MULTIPLY: {
        Quantized first = scaled(builder, form_of(recognizer, operands[0], depth), OP_MULTIPLY, operands[1]);
        return first.code ? first : scaled(builder, form_of(recognizer, operands[1], depth), OP_MULTIPLY, operands[0]);
    }
    case OP_SELECT:
        if (!expr_is(operands[2], 0))
            return (Quantized){0};
        return padded(builder, form_of(recognizer, operands[1], depth), operands[0]);
    default:
        return (Quantized){0};
    }
}

Quantized find_quantized(Recognizer *recognizer, const Expr *x) {
    return form_of(recognizer, x, 0);
}

/* Frozen tensors. */

bool reads_only(Arena *arena, const Expr *x, const Map *tensors) {
    Exprs loads = {0};
    expr_collect_loads(arena, x, &loads);
    FOR_EACH (load, loads)
        if (!(*load)->tensor->data && !map_get(tensors, (*load)->tensor))
            return false;
    return true;
}

Map frozen_tensors(const Graph *graph) {
    Arena *arena = graph->builder->arena;
    Map frozen = {.arena = arena};
    FOR_EACH (input, graph->inputs)
        if (input->phase == PHASE_PREPARE)
            map_add(&frozen, input->tensor);
    Nodes all = {0};
    collect_nodes(arena, graph->nodes, &all);
    FOR_EACH (node, all) {
        if ((*node)->kind != NODE_DEFINE)
            continue;
        bool is_fixed = reads_only(arena, (*node)->value, &frozen);
        Exprs indices = exprs_join(arena, (*node)->value->variables, (*node)->axes);
        FOR_EACH (index, indices)
            is_fixed &= (*index)->slot < 0 && expr_is_constant((*index)->extent);
        if (is_fixed)
            map_add(&frozen, (*node)->result);
    }
    return frozen;
}
