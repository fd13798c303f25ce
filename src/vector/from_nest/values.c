/* Translates expressions, as scalars or as vectors. */
#include "vector/from_nest/translator.h"

#include "cost/cycles.h"
#include "scalar/scalar.h"

#include <math.h>

static void survey(Translator *translator, const Expr *x) {
    if (!x || !x->has_load)
        return;
    map_count(&translator->uses, x);
    if (map_tally(&translator->uses, x) > 1)
        return;
    if (x->op == OP_LOAD)
        PUSH(translator->arena, &translator->loads, x);
    FOR_EACH (operand, x->operands)
        survey(translator, *operand);
}

void begin_statement(Translator *translator, const Statement *statement) {
    translator->lanes = statement->lanes;
    translator->lane_variables.count = translator->loads.count = 0;
    translator->uses = translator->values = translator->spans = translator->read = (Map){.arena = translator->arena};
    FOR_EACH (assignment, statement->assignments) {
        if (assignment->lane && exprs_find(translator->lane_variables, assignment->lane) < 0)
            PUSH(translator->arena, &translator->lane_variables, assignment->lane);
        survey(translator, assignment->value);
        survey(translator, assignment->guard);
    }
}

const Expr *lane_in(const Translator *translator, const Expr *x) {
    FOR_EACH (lane, translator->lane_variables)
        if (expr_uses(x, *lane))
            return *lane;
    return NULL;
}

Value *recall(const Map *map, const void *key) {
    Value *value = map_get(map, key);
    return value && value->block->is_open ? value : NULL;
}

static Type type_of(const Translator *translator, const Expr *x) {
    DType dtype = x->dtype == DTYPE_INDEX ? index_dtype(translator, x) : register_dtype(x->dtype);
    return (Type){dtype, lane_in(translator, x) ? translator->lanes : 1, false};
}

/* Choices. */

enum {
    WORTH_A_BRANCH = 2,
    WORTH_A_BRANCH_ON_DATA = 40, /* Such a branch is often mispredicted. */
    LOAD_COST = 2,
};

/* Counts the uses that a side of a choice makes, and returns the cost of what it alone needs. */
static double cost_alone(Translator *translator, const Expr *x, Map *uses, Exprs *met) {
    if (!x->has_load || recall(&translator->values, x))
        return 0;
    map_count(uses, x);
    PUSH(translator->arena, met, x);
    if (map_tally(uses, x) != map_tally(&translator->uses, x))
        return 0;
    double cost = x->op == OP_LOAD ? LOAD_COST : instruction_count(x);
    FOR_EACH (operand, x->operands)
        cost += cost_alone(translator, *operand, uses, met);
    return cost;
}

/* A condition that all lanes share becomes a branch, if that skips enough. Returns NULL if it would not. */
static Value *choose_by_branch(Translator *translator, const Expr *x, Type type) {
    Map uses[2] = {{.arena = translator->arena}, {.arena = translator->arena}};
    Exprs met[2] = {{0}, {0}};
    const Expr **operands = x->operands.items;
    double cost = 0;
    for (int side = 0; side < 2; side++)
        cost = fmax(cost, cost_alone(translator, operands[side + 1], &uses[side], &met[side]));
    if (cost < (operands[0]->has_load && type.lanes == 1 ? WORTH_A_BRANCH_ON_DATA : WORTH_A_BRANCH))
        return NULL;
    for (int side = 0; side < 2; side++)
        FOR_EACH (part, met[side])
            if (map_tally(&uses[side], *part) != map_tally(&translator->uses, *part))
                translate(translator, *part);

    Value *branch = open_if(translator->code, translate(translator, operands[0]), false);
    Value *chosen = translate_as(translator, operands[1], type);
    open_otherwise(translator->code, branch);
    Value *otherwise = translate_as(translator, operands[2], type);
    close_if(translator->code, branch);
    return build_merge(translator->code, branch, chosen, otherwise);
}

static Value *choose(Translator *translator, const Expr *x) {
    const Expr **operands = x->operands.items;
    Type type = type_of(translator, x);
    Value *branched = lane_in(translator, operands[0]) ? NULL : choose_by_branch(translator, x, type);
    if (branched)
        return branched;
    Value *chosen = translate_as(translator, operands[1], type);
    Value *otherwise = translate_as(translator, operands[2], type);
    return build_select(translator->code, translate(translator, operands[0]), chosen, otherwise);
}

/* The rest. */

static Value *constant(Translator *translator, const Expr *x) {
    if (dtype_is_half(x->dtype))
        return build_integer(translator->code, scalar_type(DTYPE_I32),
                             scalar_bitcast(x->value, x->dtype, DTYPE_U16).integer);
    if (dtype_is_float(x->dtype))
        return build_real(translator->code, type_of(translator, x), x->value.real);
    return build_integer(translator->code, type_of(translator, x), x->value.integer);
}

static Value *cast(Translator *translator, const Expr *x) {
    const Expr *operand = x->operands.items[0];
    Value *value = translate(translator, operand);
    return apply_cast(translator->code, value, operand->dtype == DTYPE_INDEX ? value->type.dtype : operand->dtype,
                      x->dtype == DTYPE_INDEX ? index_dtype(translator, x) : x->dtype);
}

static Value *operation(Translator *translator, const Expr *x) {
    const Expr **operands = x->operands.items;
    int lanes = type_of(translator, x).lanes;
    Value *left = translate_lanes(translator, operands[0], lanes);
    Value *right = x->operands.count > 1 ? translate_lanes(translator, operands[1], lanes) : NULL;
    return apply_operation(translator->code, x->op, operands[0]->dtype, left, right);
}

static Value *compute(Translator *translator, const Expr *x) {
    const Expr **operands = x->operands.items;
    switch (x->op) {
    case OP_CONSTANT:
    case OP_UNDEFINED:
        return constant(translator, x);
    case OP_VARIABLE:
        if (lane_in(translator, x))
            return build_lane_numbers(translator->code, type_of(translator, x));
        return map_get(&translator->bound, x);
    case OP_LOAD:
        return x->tensor->scope == SCOPE_REGISTER ? read_register(translator, x) : translate_load(translator, x);
    case OP_CAST:
        return cast(translator, x);
    case OP_BITCAST:
        return apply_bitcast(translator->code, translate(translator, operands[0]), operands[0]->dtype, x->dtype);
    case OP_SELECT:
        return choose(translator, x);
    case OP_DETACH:
        return translate(translator, operands[0]);
    default:
        if (x->op == OP_AND && x->dtype == DTYPE_BOOL)
            return translate_conjunction(translator, x);
        return operands[0]->dtype == DTYPE_INDEX ? translate_index(translator, x) : operation(translator, x);
    }
}

Value *translate(Translator *translator, const Expr *x) {
    Value *value = recall(&translator->values, x);
    if (!value)
        map_put(&translator->values, x, value = compute(translator, x));
    return value;
}

Value *translate_lanes(Translator *translator, const Expr *x, int lanes) {
    return build_splat(translator->code, translate(translator, x), lanes);
}
