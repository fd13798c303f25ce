/* Translates index arithmetic and addresses. A sum adds its terms from the outermost loop's inwards, so that each
 * partial sum leaves the loops that it does not depend on. */
#include "vector/from_nest/translator.h"

#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

static bool fits_i32(const Expr *x) {
    return x->min > INT32_MIN && x->max < INT32_MAX;
}

static bool prefers_i32(const Translator *translator, const Expr *x) {
    return translator->code->can.is_grid || lane_in(translator, x);
}

DType index_dtype(const Translator *translator, const Expr *x) {
    return fits_i32(x) && prefers_i32(translator, x) ? DTYPE_I32 : DTYPE_I64;
}

Value *translate_as(Translator *translator, const Expr *x, Type type) {
    return build_splat(translator->code, build_convert(translator->code, translate(translator, x), type.dtype),
                       type.lanes);
}

/* The type for an operation on two indices. */
static Type common_type(const Translator *translator, const Expr *x, const Expr *y) {
    bool is_vector = lane_in(translator, x) || lane_in(translator, y);
    bool is_narrow = fits_i32(x) && fits_i32(y) && (is_vector || translator->code->can.is_grid);
    return (Type){is_narrow ? DTYPE_I32 : DTYPE_I64, is_vector ? translator->lanes : 1, false};
}

/* Sums. */

typedef struct {
    Value *value;
    int64_t coefficient;
} Term;

typedef LIST(Term) Terms;

static int level_of(const Value *value) {
    return value->block->loop_depth;
}

/* The terms that differ between lanes, or else the others, outermost first. */
static Terms terms_of(Translator *translator, const Expr *x, bool of_lanes) {
    Linear sum = index_linear(x);
    Terms terms = {NEW_ARRAY(translator->arena, Term, sum.count), 0, sum.count};
    for (int n = 0; n < sum.count; n++) {
        if ((lane_in(translator, sum.terms[n]) != NULL) != of_lanes)
            continue;
        Term term = {translate(translator, sum.terms[n]), sum.coefficients[n]};
        int place = terms.count++;
        for (; place && level_of(terms.items[place - 1].value) > level_of(term.value); place--)
            terms.items[place] = terms.items[place - 1];
        terms.items[place] = term;
    }
    return terms;
}

/* Returns NULL if there are none. */
static Value *add_terms(VectorBuilder *code, Terms terms, DType dtype) {
    Value *sum = NULL;
    FOR_EACH (term, terms) {
        Value *value = build_convert(code, term->value, dtype);
        bool subtracts = sum && term->coefficient < 0 && term->coefficient != INT64_MIN;
        Value *factor = build_integer(code, value->type, subtracts ? -term->coefficient : term->coefficient);
        value = build_exact(code, V_MULTIPLY, value, factor);
        sum = sum ? build_exact(code, subtracts ? V_SUBTRACT : V_ADD, sum, value) : value;
    }
    return sum;
}

/* The most that a partial sum can be, of the terms that differ between lanes or of all. */
static double magnitude_of(const Translator *translator, const Expr *x, bool only_of_lanes) {
    Linear sum = index_linear(x);
    double magnitude = only_of_lanes ? 0 : fabs((double)sum.constant);
    for (int n = 0; n < sum.count; n++)
        if (!only_of_lanes || lane_in(translator, sum.terms[n]))
            magnitude += fabs((double)sum.coefficients[n]) *
                         fmax(1, fmax(fabs((double)sum.terms[n]->min), fabs((double)sum.terms[n]->max)));
    return magnitude;
}

static DType scalar_sum_dtype(const Translator *translator, const Expr *x) {
    return translator->code->can.is_grid && magnitude_of(translator, x, false) < INT32_MAX ? DTYPE_I32 : DTYPE_I64;
}

static Value *sum_of_lanes(Translator *translator, const Expr *x) {
    DType dtype = magnitude_of(translator, x, true) < INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    return add_terms(translator->code, terms_of(translator, x, true), dtype);
}

/* The terms that all lanes share, with the constant. */
static Value *shared_sum(Translator *translator, const Expr *x) {
    DType dtype = scalar_sum_dtype(translator, x);
    Value *sum = add_terms(translator->code, terms_of(translator, x, false), dtype);
    Value *constant = build_integer(translator->code, scalar_type(dtype), index_linear(x).constant);
    return sum ? build_exact(translator->code, V_ADD, sum, constant) : constant;
}

static Value *whole_sum(Translator *translator, const Expr *x) {
    VectorBuilder *code = translator->code;
    DType dtype = index_dtype(translator, x);
    Value *shared = build_convert(code, shared_sum(translator, x), dtype);
    if (!lane_in(translator, x))
        return shared;
    Value *varying = add_terms(code, terms_of(translator, x, true), dtype);
    return build_binary(code, V_ADD, varying, build_splat(code, shared, translator->lanes));
}

/* Tests. */

/* The constant stands alone on one side, so that the tests of a tile's rows share the other. */
static Value *scalar_is_nonnegative(Translator *translator, const Expr *x) {
    VectorBuilder *code = translator->code;
    Terms terms = terms_of(translator, x, false);
    int64_t constant = index_linear(x).constant;
    bool negates = terms.count && terms.items[terms.count - 1].coefficient < 0;
    for (int n = 0; n < terms.count && negates; n++)
        terms.items[n].coefficient = (int64_t) - (uint64_t)terms.items[n].coefficient;
    Value *sum = add_terms(code, terms, scalar_sum_dtype(translator, x));
    if (negates)
        return build_with_integer(code, V_LESS_EQUAL, sum, constant);
    return build_binary(code, V_LESS_EQUAL, build_integer(code, sum->type, (int64_t) - (uint64_t)constant), sum);
}

/* The part that all lanes share may need 64 bits, but it can be clamped before it is compared. */
static Value *vector_is_nonnegative(Translator *translator, const Expr *x) {
    VectorBuilder *code = translator->code;
    Value *varying = sum_of_lanes(translator, x), *shared = shared_sum(translator, x);
    if (varying->type.dtype == DTYPE_I32 && magnitude_of(translator, x, false) >= INT32_MAX)
        shared = build_with_integer(code, V_LARGER, build_with_integer(code, V_SMALLER, shared, INT32_MAX), -INT32_MAX);
    shared = build_splat(code, build_convert(code, shared, varying->type.dtype), translator->lanes);
    return build_binary(code, V_LESS_EQUAL,
                        build_binary(code, V_SUBTRACT, build_integer(code, varying->type, 0), varying), shared);
}

Value *translate_within(Translator *translator, const Expr *x, const Expr *extent) {
    Type type = common_type(translator, x, extent);
    Value *position = translate_as(translator, x, type);
    return build_binary(translator->code, V_BELOW, position, translate_as(translator, extent, type));
}

/* If two conditions bound one scalar from both sides, returns how many values they leave, and otherwise NULL. */
static const Expr *count_between(Translator *translator, const Expr *first, const Expr *second) {
    if (!second || first->op != OP_NONNEGATIVE || second->op != OP_NONNEGATIVE || lane_in(translator, first))
        return NULL;
    Linear low = index_linear(first->operands.items[0]), high = index_linear(second->operands.items[0]);
    if (low.count != high.count)
        return NULL;
    for (int n = 0; n < low.count; n++)
        if (low.terms[n] != high.terms[n] || (uint64_t)low.coefficients[n] + (uint64_t)high.coefficients[n])
            return NULL;
    const Expr *last = index_add(translator->builder, first->operands.items[0], second->operands.items[0]);
    return last->min >= 0 && last->max < INT32_MAX ? index_offset(translator->builder, last, 1) : NULL;
}

static bool comes_before(const Value *first, const Value *second) {
    if (first->type.lanes != second->type.lanes)
        return first->type.lanes < second->type.lanes;
    return level_of(first) < level_of(second);
}

Value *translate_conjunction(Translator *translator, const Expr *x) {
    Exprs parts = {0};
    if (x->has_load) /* Its parts may be shared in ways that flattening would repeat. */
        parts = exprs_copy(translator->arena, x->operands);
    else
        expr_flatten(translator->arena, x, OP_AND, &parts);
    Values conditions = {NEW_ARRAY(translator->arena, Value *, parts.count), 0, parts.count};
    for (int n = 0; n < parts.count; n++) {
        const Expr *part = parts.items[n], *count = NULL;
        if (!part)
            continue;
        for (int other = n + 1; other < parts.count && !count; other++)
            if ((count = count_between(translator, part, parts.items[other])))
                parts.items[other] = NULL;
        Value *condition =
            count ? translate_within(translator, part->operands.items[0], count) : translate(translator, part);
        int place = conditions.count++;
        for (; place && comes_before(condition, conditions.items[place - 1]); place--)
            conditions.items[place] = conditions.items[place - 1];
        conditions.items[place] = condition;
    }
    Value *all = conditions.items[0];
    for (int n = 1; n < conditions.count; n++)
        all = build_both(translator->code, build_splat(translator->code, all, conditions.items[n]->type.lanes),
                         conditions.items[n]);
    return all;
}

Value *lanes_between(Translator *translator, int first, const Expr *end) {
    VectorBuilder *code = translator->code;
    Type type = {4 * translator->lanes == code->can.register_bytes ? DTYPE_I32 : DTYPE_I64, translator->lanes, false};
    Value *numbers = build_lane_numbers(code, type);
    Value *is_before_end = build_binary(code, V_LESS, numbers, translate_as(translator, end, type));
    return build_both(code, is_before_end, build_binary(code, V_LESS_EQUAL, build_integer(code, type, first), numbers));
}

/* Operations. */

static Value *binary_operation(Translator *translator, const Expr *x) {
    VectorBuilder *code = translator->code;
    const Expr *first = x->operands.items[0], *second = x->operands.items[1];
    Type type = common_type(translator, first, second);
    if (x->op == OP_MULTIPLY && !fits_i32(x))
        type.dtype = DTYPE_I64;
    Value *left = translate_as(translator, first, type), *right = translate_as(translator, second, type), *result;
    if (x->op == OP_MULTIPLY)
        result = build_exact(code, V_MULTIPLY, left, right);
    else if ((x->op == OP_FLOOR_DIVIDE || x->op == OP_MODULO) && first->min >= 0 && second->min > 0)
        result = divide_naturals(code, x->op, left, first->max, right);
    else
        result = apply_operation(code, x->op, type.dtype, left, right);
    return x->dtype == DTYPE_INDEX ? build_convert(code, result, index_dtype(translator, x)) : result;
}

Value *translate_index(Translator *translator, const Expr *x) {
    if (x->op == OP_AFFINE)
        return whole_sum(translator, x);
    if (x->op != OP_NONNEGATIVE)
        return binary_operation(translator, x);
    if (lane_in(translator, x))
        return vector_is_nonnegative(translator, x->operands.items[0]);
    return scalar_is_nonnegative(translator, x->operands.items[0]);
}

/* Addresses. */

/* On a CPU, the terms that the innermost loop does not change go into the pointer. */
Address locate_element(Translator *translator, const NestArray *array, const Expr *address) {
    VectorBuilder *code = translator->code;
    Address place = {.pointer = map_get(&translator->bound, array), .offset = index_linear(address).constant};
    Terms inner = terms_of(translator, address, false), outer = {inner.items, 0, 0};
    bool is_scattered = lane_in(translator, address);
    while (inner.count && !code->can.is_grid &&
           (is_scattered || level_of(inner.items[0].value) < code->block->loop_depth)) {
        outer.count++;
        inner.items++;
        inner.count--;
    }
    place.pointer = build_offset(code, place.pointer, add_terms(code, outer, DTYPE_I64));
    place.index = is_scattered ? sum_of_lanes(translator, address)
                               : add_terms(code, inner, scalar_sum_dtype(translator, address));
    return place;
}
