/* Translates the nest's registers. Each assignment binds one to a new value. */
#include "vector/from_nest/translator.h"

void set_register(Translator *translator, const Tensor *tensor, Value *value) {
    if (!map_get(&translator->bound, tensor))
        PUSH(translator->arena, &translator->registers, (Tensor *)tensor);
    map_put(&translator->bound, tensor, value);
    if (map_get(&translator->read, tensor)) /* What was computed from the register is stale now. */
        translator->values = translator->spans = translator->read = (Map){.arena = translator->arena};
}

Value *read_register(Translator *translator, const Expr *load) {
    Value *value = map_get(&translator->bound, load->tensor);
    map_add(&translator->read, load->tensor);
    if (value->op == V_CELL) {
        Value *element = translate(translator, load->operands.items[0]);
        return build_value(translator->code,
                           (Value){V_READ, scalar_type(register_dtype(load->dtype)), OPERANDS(value, element)});
    }
    if (!load->operands.count || lane_in(translator, load))
        return value;
    /* A gather takes the addresses of its lanes one at a time. The lane's number is seldom known only at run time. */
    Value *lane = translate(translator, load->operands.items[0]), *element = build_extract(translator->code, value, 0);
    for (int n = 1; n < value->type.lanes; n++)
        element = build_select(translator->code, build_with_integer(translator->code, V_EQUAL, lane, n),
                               build_extract(translator->code, value, n), element);
    return element;
}

/* Combines halves until lane 0 holds them all. Masks cannot be shuffled, so conditions are combined as numbers. */
static Value *fold_lanes(VectorBuilder *code, Op reducer, DType dtype, Value *vector) {
    if (dtype == DTYPE_BOOL)
        return apply_cast(code, fold_lanes(code, reducer, DTYPE_I32, apply_cast(code, vector, dtype, DTYPE_I32)),
                          DTYPE_I32, dtype);
    if (is_wide(code, vector->type))
        vector = apply_operation(code, reducer, dtype, build_half(code, vector, 0), build_half(code, vector, 1));
    for (int half = vector->type.lanes / 2; half >= 1; half /= 2) {
        int picks[MOST_LANES];
        for (int n = 0; n < vector->type.lanes; n++)
            picks[n] = n ^ half;
        vector = apply_operation(code, reducer, dtype, vector, build_shuffle(code, vector, vector, picks));
    }
    return build_extract(code, vector, 0);
}

static Value *accumulated(Translator *translator, const Assignment *assignment, int lanes) {
    VectorBuilder *code = translator->code;
    const Expr *term = assignment->value, *product = term->op == OP_NEGATE ? term->operands.items[0] : term;
    Value *total = map_get(&translator->bound, assignment->target->tensor), *sum;
    if (assignment->reducer == OP_ADD && product->op == OP_MULTIPLY && dtype_is_float(term->dtype)) {
        Value *left = translate_lanes(translator, product->operands.items[0], lanes);
        Value *right = translate_lanes(translator, product->operands.items[1], lanes);
        sum = build_fma(code, product == term ? left : build_unary(code, V_NEGATE, left), right, total);
    } else {
        sum = apply_operation(code, assignment->reducer, term->dtype, total, translate_lanes(translator, term, lanes));
    }
    if (!assignment->lane || !assignment->keeps_idle_lanes)
        return sum;
    return build_select(code, lanes_between(translator, 0, assignment->lane->extent), sum, total);
}

void assign_register(Translator *translator, const Assignment *assignment) {
    const Tensor *target = assignment->target->tensor;
    int lanes = assignment->lane ? translator->lanes : 1;
    Value *value;
    if (assignment->reducer == OP_NONE)
        value = translate_lanes(translator, assignment->value, lanes);
    else if (assignment->lane && !target->shape.count)
        value = fold_lanes(translator->code, assignment->reducer, target->dtype,
                           translate_lanes(translator, assignment->value, lanes));
    else
        value = accumulated(translator, assignment, lanes);
    set_register(translator, target, value);
}
