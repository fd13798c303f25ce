#include "elaborate/arithmetic.h"

#include "elaborate/bounds.h"
#include "elaborate/notation/notation.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "scalar/scalar.h"

#include <stdlib.h>

enum { MAX_OPERANDS = 3, MAX_SCALAR_HEIGHT = 2000 };

/* Dtypes. */

static int kind_of(DType dtype) {
    return dtype == DTYPE_BOOL ? 0 : dtype_is_float(dtype) ? 2 : 1;
}

bool is_same_kind_or_lower(DType from, DType to) {
    return kind_of(from) <= kind_of(to);
}

static DType promote_pair(Elaborator *self, Span span, DType first, DType second) {
    if (first == second || kind_of(first) != kind_of(second))
        return kind_of(first) >= kind_of(second) ? first : second;
    if (dtype_is_half(first) && dtype_is_half(second))
        return DTYPE_F32;
    if (dtype_class(first) == dtype_class(second))
        return dtype_bytes(first) > dtype_bytes(second) ? first : second;
    DType with_sign = dtype_class(first) == CLASS_SIGNED ? first : second,
          without = with_sign == first ? second : first;
    if (without == DTYPE_U64)
        reject(self, span, "convert one of them with astype", "no integer dtype holds both u64 and %s",
               dtype_name(with_sign));
    DType wider = without == DTYPE_U8 ? DTYPE_I16 : without == DTYPE_U16 ? DTYPE_I32 : DTYPE_I64;
    return dtype_bytes(with_sign) > dtype_bytes(wider) ? with_sign : wider;
}

static Strength strongest(const Value *operands, int count) {
    Strength strength = STRENGTH_NUMBER;
    for (int n = 0; n < count; n++)
        strength = operands[n].strength > strength ? operands[n].strength : strength;
    return strength;
}

/* An integer too large for I64 has the dtype U64 only so that it can be told apart. */
static DType number_dtype(DType dtype, bool is_alone) {
    return dtype == DTYPE_U64 ? DTYPE_I64 : dtype == DTYPE_F64 && !is_alone ? DTYPE_F32 : dtype;
}

DType promote(Elaborator *self, Span span, const Value *operands, int count) {
    DType dtypes[STRENGTH_COUNT] = {DTYPE_BOOL, DTYPE_BOOL, DTYPE_BOOL}, result = DTYPE_BOOL;
    bool are_numbers = strongest(operands, count) == STRENGTH_NUMBER;
    for (const Value *operand = operands; operand < operands + count; operand++) {
        DType dtype = operand->strength == STRENGTH_NUMBER ? number_dtype(operand->dtype, are_numbers) : operand->dtype;
        dtypes[operand->strength] = promote_pair(self, span, dtypes[operand->strength], dtype);
    }
    for (int strength = STRENGTH_COUNT - 1; strength >= 0; strength--)
        result = is_same_kind_or_lower(dtypes[strength], result) ? result : dtypes[strength];
    return result;
}

DType settled_dtype(Value value) {
    return value.strength == STRENGTH_NUMBER ? number_dtype(value.dtype, false) : value.dtype;
}

static DType float_dtype(DType dtype, Strength strength) {
    return dtype_is_float(dtype) ? dtype : strength == STRENGTH_NUMBER ? DTYPE_F64 : DTYPE_F32;
}

/* Integers as indices. */

static int64_t largest_coefficient(const Expr *x) {
    Linear sum = index_linear(x);
    int64_t largest = llabs(sum.constant);
    for (int n = 0; n < sum.count; n++)
        largest = llabs(sum.coefficients[n]) > largest ? llabs(sum.coefficients[n]) : largest;
    return largest;
}

static double magnitude(const Expr *x) {
    return (double)(x->max > -x->min ? x->max : -x->min);
}

/* Integers wrap and indices may not, so arithmetic that looks like hashing stays i64. Returns NULL for that. */
static const Expr *index_operation(Elaborator *self, Op op, const Expr *left, const Expr *right) {
    const double modest = 0x1p40, first = (double)largest_coefficient(left),
                 second = (double)largest_coefficient(right);
    bool is_safe = first < modest && second < modest;
    if (op == OP_MULTIPLY && is_safe && is_made_of_sizes(self, left) && is_made_of_sizes(self, right))
        limit_product(self, (Exprs){(const Expr *[]){left, right}, 2, 2});
    if (op == OP_MULTIPLY)
        is_safe = first * second < modest && (expr_is_constant(left) || expr_is_constant(right) ||
                                              magnitude(left) * magnitude(right) < (double)INDEX_UNBOUNDED);
    bool is_index_op = op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_FLOOR_DIVIDE ||
                       op == OP_MODULO || op == OP_MINIMUM || op == OP_MAXIMUM || op_info[op].flags & OP_COMPARES;
    return is_safe && is_index_op ? expr_binary(self->builder, op, left, right) : NULL;
}

static const Expr *index_to_depth(Elaborator *self, const Expr *x, int depth) {
    const int64_t far = INDEX_UNBOUNDED / 4;
    const Expr **operands = x->operands.items;
    if (expr_is_constant(x)) {
        int64_t value = x->dtype == DTYPE_U64 && x->value.integer < 0 ? far : x->value.integer;
        return index_constant(self->builder, value > far ? far : value < -far ? -far : value);
    }
    Op op = x->dtype == DTYPE_I64 && depth > 0 ? x->op : OP_NONE;
    if (op == OP_SELECT && operands[0]->op == OP_LESS) { /* What clip gives. */
        const Expr **compared = operands[0]->operands.items;
        op = compared[0] == operands[1] && compared[1] == operands[2]   ? OP_MINIMUM
             : compared[1] == operands[1] && compared[0] == operands[2] ? OP_MAXIMUM
                                                                        : OP_NONE;
        operands++;
    }
    const Expr *index = NULL;
    if (op_info[op].arity == 2)
        index = index_operation(self, op, index_to_depth(self, operands[0], depth - 1),
                                index_to_depth(self, operands[1], depth - 1));
    return index ? index : expr_cast(self->builder, x, DTYPE_INDEX);
}

const Expr *as_index(Elaborator *self, const Expr *integer) {
    enum { DEPTH = 6 };
    return index_to_depth(self, integer, DEPTH);
}

/* Whether it may be any i64, as a run-time integer may. Indices and counters stay far from the ends. */
static bool may_be_any_integer(const Expr *x) {
    FOR_EACH (variable, x->variables)
        if ((*variable)->extent)
            return false;
    return magnitude(x) >= (double)INDEX_UNBOUNDED;
}

/* Indices are ordered by the sign of their difference, which overflows in `i - 3 < n` if n is the largest i64. Such an
 * n is first limited to a range that no index leaves. Returns NULL for two of them, which are ordered as i64. */
static const Expr *index_ordering(Elaborator *self, Op op, const Expr *left, const Expr *right) {
    Builder *builder = self->builder;
    const Expr *ordering = index_operation(self, op, left, right), *open = NULL;
    if (!ordering || expr_is_constant(ordering))
        return ordering;
    const Expr *difference = index_subtract(builder, right, left);
    Linear sum = index_linear(difference);
    int open_terms = 0;
    int64_t coefficient = 0;
    for (int n = 0; n < sum.count; n++)
        if (may_be_any_integer(sum.terms[n])) {
            open_terms++;
            open = sum.terms[n];
            coefficient = sum.coefficients[n];
        }
    if (open_terms != 1)
        return open_terms > 1 && may_be_any_integer(difference) ? NULL : ordering;
    const Expr *rest = index_subtract(builder, difference, index_scale(builder, open, coefficient));
    int64_t limit = INDEX_UNBOUNDED / 2 / llabs(coefficient);
    if (magnitude(rest) >= (double)INDEX_UNBOUNDED / 4)
        return ordering;
    open =
        index_max(builder, index_min(builder, open, index_constant(builder, limit)), index_constant(builder, -limit));
    return expr_binary(builder, op, index_constant(builder, 0),
                       index_add(builder, rest, index_scale(builder, open, coefficient)));
}

static bool is_index_in_disguise(const Expr *x) {
    return x->dtype == DTYPE_I64 &&
           (expr_is_constant(x) || (x->op == OP_CAST && x->operands.items[0]->dtype == DTYPE_INDEX));
}

/* Conversions. */

static void require_fit(Elaborator *self, Span span, Value number, DType dtype) {
    int bits = 8 * dtype_bytes(dtype) - (dtype_class(dtype) == CLASS_SIGNED);
    int64_t highest = bits < 63 ? ((int64_t)1 << bits) - 1 : INT64_MAX;
    int64_t lowest = dtype_class(dtype) == CLASS_SIGNED ? -highest - 1 : 0;
    if (expr_is_constant(number.expr)) {
        int64_t integer = number.expr->value.integer;
        if (number.dtype == DTYPE_U64 || integer < lowest || integer > highest)
            reject(self, span, "widen the tensor with astype", "%s does not fit in %s", describe(self, number),
                   dtype_name(dtype));
        return;
    }
    const Expr *index = expr_cast(self->builder, number.expr, DTYPE_INDEX);
    if (index->min < lowest || index->max > highest)
        require_that(self, span, is_between(self, number.expr, lowest, highest), number.expr,
                     format_string(self->arena, "the integer {} does not fit in %s", dtype_name(dtype)));
}

/* A choice among constants is made in the new dtype. */
static const Expr *cast_choices(Builder *builder, const Expr *x, DType dtype) {
    const Expr **operands = x->operands.items;
    if (x->op != OP_SELECT || !(expr_is_constant(operands[1]) || expr_is_constant(operands[2])))
        return expr_cast(builder, x, dtype);
    return expr_select(builder, operands[0], cast_choices(builder, operands[1], dtype),
                       cast_choices(builder, operands[2], dtype));
}

const Expr *arithmetic_operand(Elaborator *self, Span span, Value scalar, DType dtype) {
    if (scalar.strength != STRENGTH_NUMBER)
        return expr_cast(self->builder, scalar.expr, dtype_for_arithmetic(dtype));
    if (is_integer(scalar) && kind_of(dtype) == kind_of(DTYPE_I64) && dtype != scalar.dtype)
        require_fit(self, span, scalar, dtype);
    return cast_choices(self->builder, scalar.expr, dtype_for_arithmetic(dtype));
}

const Expr *stored(Elaborator *self, Span span, Value scalar, DType dtype) {
    return expr_cast(self->builder, dtype_is_half(dtype) ? scalar.expr : arithmetic_operand(self, span, scalar, dtype),
                     dtype);
}

const Expr *is_nonzero(Elaborator *self, Value scalar) {
    if (scalar.dtype == DTYPE_BOOL)
        return scalar.expr;
    const Expr *x = is_index_in_disguise(scalar.expr) ? as_index(self, scalar.expr) : scalar.expr;
    return expr_binary(self->builder, OP_NOT_EQUAL, x, expr_integer(self->builder, x->dtype, 0));
}

/* Lifting. */

typedef Value ScalarFunction(Elaborator *self, Span span, const Value *scalars, int parameter);

static Value apply_to_scalars(Elaborator *self, Span span, const Value *scalars, int count, ScalarFunction *function,
                              int parameter) {
    Value result = function(self, span, scalars, parameter);
    result.kind = result.strength == STRENGTH_NUMBER ? VALUE_NUMBER : VALUE_ELEMENT;
    for (int n = 0; n < count; n++) {
        result.kind = scalars[n].kind == VALUE_ELEMENT ? VALUE_ELEMENT : result.kind;
        if (scalars[n].height >= result.height && !expr_is_constant(result.expr))
            result.height = scalars[n].height + 1;
    }
    if (result.height > MAX_SCALAR_HEIGHT)
        reject(self, span, "use a `for` statement over a range", "this scalar is a chain of more than %d operations",
               MAX_SCALAR_HEIGHT);
    return result;
}

/* Applies the function to scalars, or defines a tensor by applying it to the elements of broadcast tensors. */
static Value map_elements(Elaborator *self, Span span, const Value *operands, int count, ScalarFunction *function,
                          int parameter) {
    bool has_tensor = false, has_element = false;
    for (int n = 0; n < count; n++) {
        if (!is_numeric(operands[n]))
            reject(self, span, NULL, "expected a tensor or a number, but one operand is %s",
                   describe(self, operands[n]));
        has_tensor |= operands[n].kind == VALUE_TENSOR;
        has_element |= operands[n].kind == VALUE_ELEMENT;
    }
    Value scalars[MAX_OPERANDS];
    if (!has_tensor || has_element || reads_elements(self)) {
        for (int n = 0; n < count; n++)
            scalars[n] = as_scalar(self, span, operands[n]);
        Value result = apply_to_scalars(self, span, scalars, count, function, parameter);
        bool needs_tensor = result.kind == VALUE_ELEMENT && !has_element && !self->at.notation;
        return needs_tensor ? define_elements(self, span, (Exprs){0}, result) : result;
    }

    Notation *notation = self->at.notation;
    self->at.notation = NULL;
    Exprs axes = axes_for(self->builder, broadcast_shapes(self, span, operands, count));
    for (int n = 0; n < count; n++)
        scalars[n] = broadcast_element(self, operands[n], axes);
    const Expr *guard = self->at.guard;
    FOR_EACH (axis, axes)
        if ((*axis)->extent->max <= 0)
            self->at.guard = expr_bool(self->builder, false); /* With no elements, nothing can fail. */
    Value element = apply_to_scalars(self, span, scalars, count, function, parameter);
    self->at.guard = guard;
    Value result = define_elements(self, span, axes, element);
    self->at.notation = notation;
    return result;
}

/* Operations on scalars. `map_elements` sets each result's kind. */

static Value scalar(DType dtype, Strength strength, const Expr *x) {
    return (Value){.kind = VALUE_ELEMENT, .dtype = dtype, .strength = strength, .expr = x};
}

static _Noreturn void reject_dtype(Elaborator *self, Span span, DType dtype) {
    reject(self, span, dtype == DTYPE_BOOL ? "use ~, &, | or ^, or convert with astype" : "convert with astype",
           "`%s` is not defined on %s", quote(self, span), dtype_name(dtype));
}

/* Python numbers are computed now, even by operations that the graph would not fold. */
static const Expr *operate(Elaborator *self, Op op, Strength strength, const Expr *left, const Expr *right) {
    Builder *builder = self->builder;
    if (strength == STRENGTH_NUMBER && op_info[op].flags & OP_APPROXIMATE && expr_is_constant(left) &&
        expr_is_constant(right))
        return expr_constant(builder, left->dtype, scalar_apply(op, left->dtype, left->value, right->value));
    if (op_info[op].arity == 1)
        return expr_unary(builder, op, left);
    const Expr *index = NULL;
    if (is_index_in_disguise(left) && is_index_in_disguise(right)) {
        const Expr *first = as_index(self, left), *second = as_index(self, right);
        if (op == OP_LESS || op == OP_LESS_EQUAL)
            index = index_ordering(self, op, first, second);
        else
            index = index_operation(self, op, first, second);
    }
    if (!index)
        return expr_binary(builder, op, left, right);
    return index->dtype == DTYPE_INDEX ? expr_cast(builder, index, DTYPE_I64) : index;
}

static Value scalar_unary(Elaborator *self, Span span, const Value *x, int parameter) {
    Op op = (Op)parameter;
    if (op == OP_NEGATE && x->strength == STRENGTH_NUMBER && x->dtype == DTYPE_U64 &&
        x->expr->value.integer == INT64_MIN)
        return integer_value(self, INT64_MIN);
    DType dtype = promote(self, span, x, 1);
    if (dtype == DTYPE_BOOL && x->strength == STRENGTH_NUMBER && op != OP_NOT && op != OP_DETACH && op != OP_NONE)
        dtype = DTYPE_I64;
    bool rounds = op == OP_FLOOR || op == OP_CEIL || op == OP_ROUND;
    if (op == OP_NONE || (rounds && !dtype_is_float(dtype)) || (dtype == DTYPE_BOOL && (op == OP_ABS || op == OP_SIGN)))
        return *x;
    if ((op == OP_NEGATE && dtype == DTYPE_BOOL) || (op == OP_NOT && dtype_is_float(dtype)))
        reject_dtype(self, span, dtype);
    if (op_info[op].flags & OP_FLOAT_ONLY)
        dtype = float_dtype(dtype, x->strength);
    const Expr *operand = arithmetic_operand(self, span, *x, dtype);
    if ((op == OP_NEGATE || op == OP_ABS) && is_index_in_disguise(operand) && !expr_is_constant(operand))
        return scalar(dtype, x->strength,
                      size_value(self, expr_unary(self->builder, op, as_index(self, operand))).expr);
    return scalar(dtype, x->strength, operate(self, op, x->strength, operand, operand));
}

static const Expr *small_power(Builder *builder, const Expr *x, const Expr *exponent) {
    bool is_float = dtype_is_float(x->dtype);
    double power = is_float ? exponent->value.real : (double)exponent->value.integer;
    if (!expr_is_constant(exponent) || expr_is_constant(x))
        return NULL;
    if (power == 1 || power == 2 || power == 3) {
        const Expr *product = x;
        for (int n = 1; n < (int)power; n++)
            product = expr_binary(builder, OP_MULTIPLY, product, x);
        return product;
    }
    if (is_float && power == 0.5)
        return expr_unary(builder, OP_SQRT, x);
    if (is_float && (power == -0.5 || power == -1 || power == -2))
        return expr_binary(builder, OP_DIVIDE, expr_real(builder, x->dtype, 1),
                           small_power(builder, x, expr_real(builder, x->dtype, -power)));
    return NULL;
}

static const Expr *bool_operation(Elaborator *self, Span span, Op op, const Expr *left, const Expr *right) {
    Builder *builder = self->builder;
    if (op == OP_ADD || op == OP_MAXIMUM || op == OP_LESS_EQUAL)
        return expr_or(builder, op == OP_LESS_EQUAL ? expr_not(builder, left) : left, right);
    if (op == OP_MULTIPLY || op == OP_MINIMUM || op == OP_LESS)
        return expr_and(builder, op == OP_LESS ? expr_not(builder, left) : left, right);
    if (op != OP_AND && op != OP_OR && op != OP_XOR && op != OP_EQUAL && op != OP_NOT_EQUAL)
        reject_dtype(self, span, DTYPE_BOOL);
    return expr_binary(builder, op, left, right);
}

static DType binary_dtype(Elaborator *self, Span span, Op op, const Value *operands) {
    DType dtype = promote(self, span, operands, 2);
    Strength strength = strongest(operands, 2);
    bool is_logical = op == OP_AND || op == OP_OR || op == OP_XOR || op_info[op].flags & OP_COMPARES;
    if (dtype == DTYPE_BOOL && strength == STRENGTH_NUMBER && !is_logical)
        dtype = DTYPE_I64;
    if (dtype_is_float(dtype) && op_info[op].flags & OP_INTEGER_ONLY)
        reject_dtype(self, span, dtype);
    bool is_fraction = op == OP_POWER && strength == STRENGTH_NUMBER && dtype == DTYPE_I64 &&
                       as_index(self, operands[1].expr)->max < 0;
    return op_info[op].flags & OP_FLOAT_ONLY || is_fraction ? float_dtype(dtype, strength) : dtype;
}

/* f16 and bf16 are compared as they would be stored, so that an element equals the number that it was filled with. */
static const Expr *binary_operand(Elaborator *self, Span span, Op op, Value operand, DType dtype) {
    const Expr *x = arithmetic_operand(self, span, operand, dtype);
    if (!(op_info[op].flags & OP_COMPARES) || !dtype_is_half(dtype))
        return x;
    return expr_cast(self->builder, stored(self, span, operand, dtype), x->dtype);
}

static Value scalar_binary(Elaborator *self, Span span, const Value *operands, int parameter) {
    Op op = (Op)parameter;
    DType dtype = binary_dtype(self, span, op, operands);
    Strength strength = strongest(operands, 2);
    const Expr *left = binary_operand(self, span, op, operands[0], dtype),
               *right = binary_operand(self, span, op, operands[1], dtype);
    const Expr *result = NULL;
    if (dtype == DTYPE_BOOL)
        result = bool_operation(self, span, op, left, right);
    else if (op == OP_POWER)
        result = small_power(self->builder, left, right);
    else if ((op == OP_FLOOR_DIVIDE || op == OP_MODULO) && !dtype_is_float(dtype))
        require_that(self, span, is_nonzero(self, scalar(dtype, strength, right)), NULL, "integer division by zero");
    result = result ? result : operate(self, op, strength, left, right);
    return scalar(op_info[op].flags & OP_COMPARES ? DTYPE_BOOL : dtype, strength, result);
}

static Value scalar_reciprocal_root(Elaborator *self, Span span, const Value *x, int unused) {
    (void)unused;
    return scalar_binary(self, span, (Value[]){integer_value(self, 1), scalar_unary(self, span, x, OP_SQRT)},
                         OP_DIVIDE);
}

static Value scalar_select(Elaborator *self, Span span, const Value *operands, int keeps_numbers) {
    Value choices[] = {operands[1], operands[2]};
    DType dtype = promote(self, span, choices, 2);
    Strength strength = strongest(choices, 2);
    if (!keeps_numbers && strength == STRENGTH_NUMBER && operands[0].strength != STRENGTH_NUMBER) {
        dtype = number_dtype(dtype, false);
        strength = operands[0].strength;
    }
    const Expr *chosen = arithmetic_operand(self, span, choices[0], dtype),
               *otherwise = arithmetic_operand(self, span, choices[1], dtype);
    return scalar(dtype, strength, expr_select(self->builder, is_nonzero(self, operands[0]), chosen, otherwise));
}

static Strength strength_once_typed(Value x) {
    return x.strength == STRENGTH_NUMBER ? STRENGTH_RANK_ZERO : x.strength;
}

/* An f16 or bf16 scalar may hold more precision than its dtype has bits for. */
static const Expr *rounded(Elaborator *self, Value x) {
    return expr_cast(self->builder, x.expr, x.dtype);
}

static Value scalar_astype(Elaborator *self, Span span, const Value *x, int dtype) {
    (void)span;
    const Expr *result = dtype == DTYPE_BOOL ? is_nonzero(self, *x) : expr_cast(self->builder, x->expr, (DType)dtype);
    return element_value(self, result, strength_once_typed(*x));
}

static Value scalar_reinterpret(Elaborator *self, Span span, const Value *x, int dtype) {
    if (dtype_bytes(x->dtype) != dtype_bytes((DType)dtype) || (dtype == DTYPE_BOOL) != (x->dtype == DTYPE_BOOL))
        reject(self, span, "bitcast needs two dtypes of one width, other than bool", "cannot bitcast %s to %s",
               dtype_name(x->dtype), dtype_name((DType)dtype));
    return element_value(self, expr_bitcast(self->builder, rounded(self, *x), (DType)dtype), strength_once_typed(*x));
}

/* Operations on any values. */

Value unary(Elaborator *self, Span span, Op op, Value x) {
    return map_elements(self, span, &x, 1, scalar_unary, (int)op);
}

Value binary(Elaborator *self, Span span, Op op, Value left, Value right) {
    return map_elements(self, span, (Value[]){left, right}, 2, scalar_binary, (int)op);
}

Value reciprocal_square_root(Elaborator *self, Span span, Value x) {
    return map_elements(self, span, &x, 1, scalar_reciprocal_root, 0);
}

Value where(Elaborator *self, Span span, Value condition, Value chosen, Value otherwise) {
    return map_elements(self, span, (Value[]){condition, chosen, otherwise}, 3, scalar_select, false);
}

Value choose(Elaborator *self, Span span, Value condition, Value chosen, Value otherwise) {
    return map_elements(self, span, (Value[]){condition, chosen, otherwise}, 3, scalar_select, true);
}

Value cast(Elaborator *self, Span span, Value x, DType dtype) {
    return map_elements(self, span, &x, 1, scalar_astype, (int)dtype);
}

Value bitcast(Elaborator *self, Span span, Value x, DType dtype) {
    return map_elements(self, span, &x, 1, scalar_reinterpret, (int)dtype);
}
