/* Prints expressions, as scalars or as vectors. Both give the same bits. */
#include "codegen/c/printer.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "scalar/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const symbols[OP_COUNT] = {
    [OP_ADD] = "+",  [OP_SUBTRACT] = "-",    [OP_MULTIPLY] = "*",     [OP_DIVIDE] = "/",     [OP_EQUAL] = "==",
    [OP_LESS] = "<", [OP_LESS_EQUAL] = "<=", [OP_AND] = "&",          [OP_NOT_EQUAL] = "!=", [OP_OR] = "|",
    [OP_XOR] = "^",  [OP_SHIFT_LEFT] = "<<", [OP_SHIFT_RIGHT] = ">>",
};

/* The functions that the prelude has for vectors. The others go lane by lane. */
static const char f32_functions[] = " exp expm1 log log1p sin cos tanh erf sign abs_slope ";
static const char float_functions[] = " floor ceil round sqrt minimum maximum fma ";

/* Constants. */

static const char *real_literal(Printer *printer, double value, DType dtype) {
    const char *suffix = dtype == DTYPE_F32 ? "f" : "";
    if (!isfinite(value))
        return FORMAT(printer,
                      isnan(value) ? "nan_%s()"
                      : value > 0  ? "infinity_%s()"
                                   : "(-infinity_%s())",
                      dtype_name(dtype));
    char *digits = (char *)FORMAT(printer, "%.*g", dtype == DTYPE_F32 ? 9 : 17, value);
    char *point = digits + strspn(digits, "-0123456789");
    if (*point && *point != 'e')
        *point = '.'; /* Whatever the locale. */
    return FORMAT(printer, signbit(value) ? "(%s%s%s)" : "%s%s%s", digits, *point ? "" : ".0", suffix);
}

static const char *literal(Printer *printer, Scalar value, DType dtype) {
    if (dtype_is_half(dtype))
        return literal(printer, scalar_bitcast(value, dtype, DTYPE_U16), DTYPE_U16);
    if (dtype_is_float(dtype))
        return real_literal(printer, value.real, dtype);
    if ((dtype == DTYPE_INDEX || dtype == DTYPE_BOOL) && value.integer >= -INT32_MAX && value.integer <= INT32_MAX)
        return FORMAT(printer, value.integer < 0 ? "(%" PRId64 ")" : "%" PRId64, value.integer);
    const char *type = memory_type(printer, dtype, false);
    if (value.integer == INT64_MIN)
        return FORMAT(printer, "(%s)0x8000000000000000u", type);
    return FORMAT(printer, "(%s)%" PRId64, type, value.integer);
}

/* Vectors. */

/* The dtype of the lanes that hold `x`. Indices take 32 bits where they can. */
static DType lane_dtype(const Expr *x) {
    if (x->dtype != DTYPE_INDEX)
        return x->dtype;
    bool fits = fits_i32(x);
    FOR_EACH (operand, x->operands)
        fits &= x->op == OP_AFFINE || (*operand)->dtype != DTYPE_INDEX || fits_i32(*operand);
    return fits ? DTYPE_I32 : DTYPE_I64;
}

static DType signed_like(DType dtype) {
    static const DType by_bytes[] = {[1] = DTYPE_I8, [2] = DTYPE_I16, [4] = DTYPE_I32, [8] = DTYPE_I64};
    return by_bytes[dtype_bytes(dtype)];
}

static const char *splat(Printer *printer, const char *scalar, DType dtype) {
    const char *type = value_type(printer, dtype, true);
    if (dtype == DTYPE_BOOL)
        return declare_constant(printer, type, FORMAT(printer, "SPLAT(%s, -%s)", type, scalar));
    return declare_constant(printer, type,
                            FORMAT(printer, "SPLAT(%s, (%s)%s)", type, value_type(printer, dtype, false), scalar));
}

/* `x` as a vector of `dtype`, which differs from its own only if it is an index. */
static const char *vector_as(Printer *printer, const Expr *x, DType dtype) {
    const char *operand = print_value(printer, x);
    return lane_in(printer, x) ? convert_operand(printer, operand, lane_dtype(x), dtype, true)
                               : splat(printer, operand, dtype);
}

const char *print_vector(Printer *printer, const Expr *x) {
    return vector_as(printer, x, lane_dtype(x));
}

static const char *convert_lanes(Printer *printer, const char *code, const char *type) {
    return declare_constant(printer, type, FORMAT(printer, "__builtin_convertvector(%s, %s)", code, type));
}

/* `code` computes one lane from operands that are subscripted by [lane]. */
static const char *lane_by_lane(Printer *printer, DType dtype, const char *code) {
    const char *result = declare_variable(printer, value_type(printer, dtype, true), NULL);
    print_line(printer, "for (int lane = 0; lane < %d; lane++) %s[lane] = %s;", printer->lanes, result, code);
    return result;
}

static const char *call_code(Printer *printer, const char *function, const char *subscript, int count,
                             const char *const *operands) {
    Text code = {.arena = printer->builder->arena};
    for (int n = 0; n < count; n++)
        text_format(&code, "%s%s%s%s", n ? "" : function, n ? ", " : "(", operands[n], subscript);
    text_add(&code, ")");
    return code.bytes;
}

/* Calls a function of native vectors, which may have more lanes than the statement's. */
static const char *call_native(Printer *printer, const char *function, DType from, DType to, int count,
                               const char *const *operands) {
    int lanes = printer->lanes, native = vector_lanes(printer->target, from), picks[MAX_LANES];
    const char *widened[3], *type = value_type(printer, to, true);
    if (lanes == native)
        return declare_constant(printer, type, call_code(printer, function, "", count, operands));
    for (int n = 0; n < native; n++)
        picks[n] = n;
    for (int n = 0; n < count; n++)
        widened[n] = print_shuffle(printer, FORMAT(printer, "%sx%d", dtype_name(from), native), operands[n],
                                   operands[n], native, picks);
    const char *wide = declare_constant(printer, FORMAT(printer, "%sx%d", dtype_name(to), native),
                                        call_code(printer, function, "", count, widened));
    return print_shuffle(printer, type, wide, wide, lanes, picks);
}

const char *print_call(Printer *printer, const char *name, DType dtype, bool is_vector, int count,
                       const char *const *operands) {
    const char *word = FORMAT(printer, " %s ", name);
    bool has_vector_form =
        (dtype_is_float(dtype) && strstr(float_functions, word)) || (dtype == DTYPE_F32 && strstr(f32_functions, word));
    if (is_vector && has_vector_form && printer->lanes <= vector_lanes(printer->target, dtype))
        return call_native(printer, FORMAT(printer, "%s_v%s", name, dtype_name(dtype)), dtype, dtype, count, operands);
    const char *family = dtype_is_float(dtype)                  ? dtype_name(dtype)
                         : dtype_class(dtype) == CLASS_UNSIGNED ? "u64"
                                                                : "i64";
    const char *code =
        call_code(printer, FORMAT(printer, "%s_%s", name, family), is_vector ? "[lane]" : "", count, operands);
    return is_vector ? lane_by_lane(printer, dtype, code)
                     : declare_constant(printer, value_type(printer, dtype, false), code);
}

/* Casts. */

/* Cuts an f64 to 13 bits, of which the last is set if any later one was. f32 holds that, so on the way to f16 or bf16
 * it is rounded only once. Otherwise a number just past a midpoint would become the midpoint, and could go back. */
static const char *rounded_to_odd(Printer *printer, const char *operand, bool is_vector) {
    const char *bits = value_type(printer, DTYPE_U64, is_vector), *type = value_type(printer, DTYPE_F64, is_vector);
    const char *cut = "(u64)0xFFFFFFFFFF";
    const char *x = declare_constant(printer, bits,
                                     is_vector ? FORMAT(printer, "(%s)%s", bits, operand)
                                               : FORMAT(printer, "BITS(u64, f64, %s)", operand));
    x = declare_constant(printer, bits, FORMAT(printer, "(%s | ((%s & %s) + %s)) & ~%s", x, x, cut, cut, cut));
    return declare_constant(printer, type,
                            is_vector ? FORMAT(printer, "(%s)%s", type, x) : FORMAT(printer, "BITS(f64, u64, %s)", x));
}

static const char *convert_half(Printer *printer, const char *operand, DType from, DType to, bool is_vector) {
    bool is_large_integer = to == DTYPE_BF16 && !dtype_is_float(from) && dtype_bytes(from) >= 4;
    if (from == DTYPE_F64 || is_large_integer) {
        operand = rounded_to_odd(printer, convert_operand(printer, operand, from, DTYPE_F64, is_vector), is_vector);
        from = DTYPE_F64;
    }
    if (from != DTYPE_F32 && to != DTYPE_F32)
        return convert_operand(printer, convert_operand(printer, operand, from, DTYPE_F32, is_vector), DTYPE_F32, to,
                               is_vector);
    const char *function = FORMAT(printer, "%s%s_from_%s", is_vector ? "v" : "", dtype_name(to), dtype_name(from));
    if (is_vector)
        return call_native(printer, function, from, to, 1, &operand);
    return declare_constant(printer, dtype_name(to), call_code(printer, function, "", 1, &operand));
}

static const char *saturated(Printer *printer, const char *operand, DType to, bool is_vector) {
    DType exact = to == DTYPE_INDEX ? DTYPE_I64 : to;
    const char *code = FORMAT(printer, "saturate_%s(%s%s, %s, %s)", to == DTYPE_U64 ? "u64" : "i64", operand,
                              is_vector ? "[lane]" : "", literal(printer, scalar_identity(OP_MAXIMUM, exact), exact),
                              literal(printer, scalar_identity(OP_MINIMUM, exact), exact));
    return is_vector ? lane_by_lane(printer, to, code)
                     : declare_constant(printer, value_type(printer, to, false), code);
}

/* For integers that f32 holds exactly. NaN fails every comparison, and so gives 0. */
static const char *saturated_lanes(Printer *printer, const char *x, DType to) {
    const char *words = value_type(printer, DTYPE_I32, true);
    int low = (int)scalar_identity(OP_MAXIMUM, to).integer, high = (int)scalar_identity(OP_MINIMUM, to).integer;
    const char *inside = convert_lanes(printer,
                                       FORMAT(printer, "(%s)((%s)%s & (%s > %d.0f) & (%s < %d.0f))",
                                              value_type(printer, DTYPE_F32, true), words, x, x, low, x, high),
                                       words);
    const char *code =
        FORMAT(printer, "%s | ((%s <= %d.0f) & %d) | ((%s >= %d.0f) & %d)", inside, x, low, low, x, high, high);
    return convert_lanes(printer, code, value_type(printer, to, true));
}

/* gcc 12 makes one instruction of a literal that widens each lane, and dozens of __builtin_convertvector. */
static const char *widen_lanes(Printer *printer, const char *operand, DType to) {
    Text code = {.arena = printer->builder->arena};
    for (int n = 0; n < printer->lanes; n++)
        text_format(&code, "%s%s[%d]", n ? ", " : "{", operand, n);
    return declare_constant(printer, value_type(printer, to, true), FORMAT(printer, "%s}", code.bytes));
}

const char *convert_operand(Printer *printer, const char *operand, DType from, DType to, bool is_vector) {
    const char *type = value_type(printer, to, is_vector);
    if (from == to)
        return operand;
    if (dtype_is_half(from) || dtype_is_half(to))
        return convert_half(printer, operand, from, to, is_vector);
    if (is_vector && from == DTYPE_F32 && to != DTYPE_BOOL && dtype_bytes(to) <= 2)
        return saturated_lanes(printer, operand, to);
    if (dtype_is_float(from) && !dtype_is_float(to) && to != DTYPE_BOOL)
        return saturated(printer, operand, to, is_vector);
    if (is_vector && from != DTYPE_BOOL && to != DTYPE_BOOL && dtype_bytes(from) <= 2 &&
        dtype_bytes(from) < dtype_bytes(to))
        return dtype_is_float(to) ? convert_lanes(printer, widen_lanes(printer, operand, DTYPE_I32), type)
                                  : widen_lanes(printer, operand, to);
    const char *code = to == DTYPE_BOOL                  ? FORMAT(printer, "%s != 0", operand)
                       : from == DTYPE_BOOL && is_vector ? FORMAT(printer, "-%s", operand)
                                                         : operand;
    return is_vector ? convert_lanes(printer, code, type) : declare_constant(printer, type, code);
}

/* Choices. */

static const char *blend(Printer *printer, const char *mask, DType dtype, const char *chosen, const char *otherwise) {
    const char *type = value_type(printer, dtype, true);
    const char *bits = dtype == DTYPE_BOOL ? type : value_type(printer, signed_like(dtype), true);
    if (strcmp(bits, value_type(printer, DTYPE_BOOL, true)) != 0)
        mask = convert_lanes(printer, mask, bits);
    return declare_constant(
        printer, type,
        FORMAT(printer, "(%s)((%s & (%s)%s) | (~%s & (%s)%s))", type, mask, bits, chosen, mask, bits, otherwise));
}

/* Counts the uses that a side of a choice makes, and returns the cost of what it alone needs. */
static double cost_alone(Printer *printer, const Expr *x, Map *uses, Exprs *met) {
    if (map_get(&printer->values, x) || !x->has_load)
        return 0;
    map_count(uses, x);
    PUSH(printer->builder->arena, met, x);
    if (map_tally(uses, x) != map_tally(&printer->uses, x))
        return 0;
    double cost = x->op == OP_LOAD ? 2 : instruction_count(x);
    FOR_EACH (operand, x->operands)
        cost += cost_alone(printer, *operand, uses, met);
    return cost;
}

/* A condition that all lanes share becomes a branch, if that skips enough. Returns NULL if it would not. */
static const char *branch(Printer *printer, const Expr *x, bool is_vector) {
    enum { WORTH_A_BRANCH = 2 };
    Arena *arena = printer->builder->arena;
    Map uses[2] = {{.arena = arena}, {.arena = arena}};
    Exprs met[2] = {{0}, {0}};
    double cost = 0;
    for (int side = 0; side < 2; side++)
        cost = fmax(cost, cost_alone(printer, x->operands.items[side + 1], &uses[side], &met[side]));
    /* A branch on data is often mispredicted. */
    if (cost < (x->operands.items[0]->has_load && !is_vector ? 40 : WORTH_A_BRANCH))
        return NULL;
    for (int side = 0; side < 2; side++)
        FOR_EACH (part, met[side])
            if (map_tally(&uses[side], *part) != map_tally(&printer->uses, *part))
                print_value(printer, *part);

    const char *condition = print_value(printer, x->operands.items[0]);
    DType dtype = is_vector ? lane_dtype(x) : x->dtype;
    const char *result = declare_variable(printer, value_type(printer, dtype, is_vector), NULL);
    for (int side = 0; side < 2; side++) {
        const Expr *chosen = x->operands.items[side + 1];
        Mark mark = mark_scope(printer);
        OPEN(printer, side ? "} else {" : "if (%s) {", condition);
        print_line(printer, "%s = %s;", result,
                   is_vector ? vector_as(printer, chosen, dtype) : print_value(printer, chosen));
        leave_scope(printer, mark);
        printer->indent--;
    }
    print_line(printer, "}");
    return result;
}

static const char *choose(Printer *printer, const Expr *x, bool is_vector) {
    const Expr **operands = x->operands.items;
    bool is_uniform = !lane_in(printer, operands[0]);
    const char *branched = is_uniform ? branch(printer, x, is_vector) : NULL;
    if (branched)
        return branched;
    DType dtype = is_vector ? lane_dtype(x) : x->dtype;
    const char *condition = print_value(printer, operands[0]), *sides[2];
    for (int side = 0; side < 2; side++)
        sides[side] =
            is_vector ? vector_as(printer, operands[side + 1], dtype) : print_value(printer, operands[side + 1]);
    if (!is_uniform)
        return blend(printer, condition, dtype, sides[0], sides[1]);
    return declare_constant(printer, value_type(printer, dtype, is_vector),
                            FORMAT(printer, "%s ? %s : %s", condition, sides[0], sides[1]));
}

/* Indices. */

/* What makes an operand take 64 bits, if on a grid it may have only 32 and `magnitude` needs more. */
static const char *widening(const Printer *printer, double magnitude) {
    return is_grid(printer->target) && magnitude >= INT32_MAX ? "(i64)" : "";
}

static double magnitude_of(const Expr *x) {
    return fmax(1, fmax(fabs((double)x->min), fabs((double)x->max)));
}

static const char *scalar_sum(Printer *printer, const Expr *x) {
    Text code = {.arena = printer->builder->arena};
    double magnitude = fabs((double)x->value.integer);
    for (int n = 0; n < x->operands.count; n++)
        magnitude += fabs((double)x->coefficients[n]) * magnitude_of(x->operands.items[n]);
    for (int n = 0; n < x->operands.count; n++) {
        int64_t coefficient = x->coefficients[n];
        text_add(&code, n ? coefficient < 0 ? " - " : " + " : coefficient < 0 ? "(-" : "(");
        if (coefficient != 1 && coefficient != -1)
            text_format(&code, "%" PRIu64 " * ", coefficient < 0 ? -(uint64_t)coefficient : (uint64_t)coefficient);
        text_format(&code, "%s%s", widening(printer, magnitude), print_value(printer, x->operands.items[n]));
    }
    if (x->value.integer)
        text_format(&code, " + %s", literal(printer, x->value, DTYPE_INDEX));
    text_add(&code, ")");
    return code.bytes;
}

static const Expr *uniform_part(Printer *printer, const Expr *x) {
    Linear sum = index_linear(x);
    const Expr *part = index_constant(printer->builder, sum.constant);
    for (int n = 0; n < sum.count; n++)
        if (!lane_in(printer, sum.terms[n]))
            part = index_add(printer->builder, part, index_scale(printer->builder, sum.terms[n], sum.coefficients[n]));
    return part;
}

static const char *vector_sum(Printer *printer, const Expr *x) {
    DType dtype = lane_dtype(x);
    const char *sum = vector_as(printer, uniform_part(printer, x), dtype);
    for (int n = 0; n < x->operands.count; n++)
        if (lane_in(printer, x->operands.items[n])) {
            const char *coefficient = literal(printer, (Scalar){.integer = x->coefficients[n]}, dtype);
            sum = FORMAT(printer, "%s + %s * %s", sum, vector_as(printer, x->operands.items[n], dtype), coefficient);
        }
    return declare_constant(printer, value_type(printer, dtype, true), sum);
}

/* A vector whose lanes depend on their number alone is a literal. */
static const char *lane_literal(Printer *printer, const Expr *x, const Expr *lane) {
    Text code = {.arena = printer->builder->arena};
    for (int64_t n = 0; n <= lane->max; n++) {
        const Expr *value = expr_substitute_one(printer->builder, x, lane, index_constant(printer->builder, n));
        Scalar number = {.integer = x->dtype == DTYPE_BOOL ? -value->value.integer : value->value.integer};
        if (!expr_is_constant(value))
            return NULL;
        text_format(&code, "%s%s", n ? ", " : "{", literal(printer, number, DTYPE_INDEX));
    }
    return declare_constant(printer, value_type(printer, lane_dtype(x), true),
                            FORMAT(printer, "%s}", text_string(&code)));
}

static const char *test_nonnegative(Printer *printer, const Expr *x, bool is_vector) {
    Builder *builder = printer->builder;
    if (!is_vector)
        return FORMAT(printer, "(%s >= 0)", print_value(printer, x));
    /* The part that all lanes share may need 64 bits, but it can be clamped before it is compared. */
    const Expr *shared = uniform_part(printer, x), *varying = index_subtract(builder, x, shared);
    const Expr *least = index_scale(builder, shared, -1);
    DType dtype = lane_dtype(varying);
    if (dtype == DTYPE_I32)
        least = index_max(builder, index_min(builder, least, index_constant(builder, INT32_MAX)),
                          index_constant(builder, INT32_MIN));
    const char *left = vector_as(printer, varying, dtype);
    return convert_lanes(printer, FORMAT(printer, "%s >= %s", left, vector_as(printer, least, dtype)),
                         value_type(printer, DTYPE_BOOL, true));
}

/* Operations. */

/* The same value from simpler operations, for those that C or the prelude lack; or NULL. */
static const Expr *expansion(Builder *builder, const Expr *x, bool is_vector) {
    const Expr *a = x->operands.items[0], *b = x->operands.items[x->operands.count - 1];
    bool is_float = dtype_is_float(x->dtype), is_signed = dtype_class(x->dtype) == CLASS_SIGNED;
    bool is_sign = x->op == OP_SIGN || x->op == OP_ABS_SLOPE;
    if (x->dtype == DTYPE_INDEX || (is_float && (!is_sign || (is_vector && x->dtype == DTYPE_F32))))
        return NULL;
    const Expr *zero = expr_integer(builder, x->dtype, 0),
               *last_bit = expr_integer(builder, x->dtype, 8 * dtype_bytes(x->dtype) - 1);
    switch (x->op) {
    case OP_ABS:
        return is_signed
                   ? expr_select(builder, expr_binary(builder, OP_LESS, a, zero), expr_unary(builder, OP_NEGATE, a), a)
                   : a;
    case OP_SIGN:
    case OP_ABS_SLOPE:
        return expr_select(builder, expr_binary(builder, OP_LESS, zero, a), expr_integer(builder, x->dtype, 1),
                           expr_select(builder, expr_binary(builder, OP_LESS, a, zero),
                                       expr_integer(builder, x->dtype, -1), x->op == OP_SIGN ? a : zero));
    case OP_MINIMUM:
    case OP_MAXIMUM:
        return expr_select(builder, expr_binary(builder, OP_LESS, a, b), x->op == OP_MINIMUM ? a : b,
                           x->op == OP_MINIMUM ? b : a);
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT: {
        const Expr *count = expr_and(builder, b, last_bit);
        if (count == b || (b->op == OP_AND && b->operands.items[1] == last_bit))
            return NULL;
        const Expr *emptied = x->op == OP_SHIFT_RIGHT && is_signed ? expr_binary(builder, x->op, a, last_bit) : zero;
        return expr_select(builder, expr_binary(builder, OP_EQUAL, count, b), expr_binary(builder, x->op, a, count),
                           emptied);
    }
    default:
        return NULL;
    }
}

/* On a grid, computes an index in 32 bits. Returns NULL if those are not enough. */
static const char *narrow_index_operation(Printer *printer, const Expr *x, const char *const *operands) {
    const Expr *left = x->operands.items[0], *right = x->operands.items[1];
    if (!is_grid(printer->target) || lane_dtype(x) != DTYPE_I32)
        return NULL;
    if (x->op == OP_MINIMUM || x->op == OP_MAXIMUM)
        return declare_constant(printer, "i32",
                                FORMAT(printer, "%s %s %s ? %s : %s", operands[0], x->op == OP_MINIMUM ? "<" : ">",
                                       operands[1], operands[0], operands[1]));
    if (right->min <= 0 || (left->min < 0 && !expr_is_constant(right)))
        return NULL;
    /* Whole multiples of the divisor lift the dividend above zero, where C rounds down too. */
    int64_t lifts = left->min < 0 ? divide_up(-left->min, right->min) : 0;
    if (left->max + lifts * right->min >= INT32_MAX)
        return NULL;
    const char *code = FORMAT(printer, lifts ? "(u32)(%s + %" PRId64 ")" : "(u32)%s", operands[0], lifts * right->min);
    code = FORMAT(printer, "%s %s (u32)%s", code, x->op == OP_MODULO ? "%" : "/", operands[1]);
    if (lifts && x->op != OP_MODULO)
        code = FORMAT(printer, "(i32)(%s) - %" PRId64, code, lifts);
    return declare_constant(printer, "i32", code);
}

static const char *index_operation(Printer *printer, const Expr *x, bool is_vector, const char *const *operands) {
    DType dtype = lane_dtype(x);
    const char *narrow = narrow_index_operation(printer, x, operands);
    if (narrow)
        return narrow;
    if (x->op == OP_MINIMUM || x->op == OP_MAXIMUM) {
        if (!is_vector)
            return FORMAT(printer, "%s_index(%s, %s)", op_info[x->op].name, operands[0], operands[1]);
        const char *order = FORMAT(printer, "%s %s %s", operands[0], x->op == OP_MINIMUM ? "<" : ">", operands[1]);
        return blend(printer, convert_lanes(printer, order, value_type(printer, DTYPE_BOOL, true)), dtype, operands[0],
                     operands[1]);
    }
    if (x->operands.items[0]->min < 0 || x->operands.items[1]->min <= 0)
        return print_call(printer, op_info[x->op].name, is_vector ? dtype : DTYPE_I64, is_vector, 2, operands);
    const char *symbol = x->op == OP_MODULO ? "%" : "/";
    if (is_vector && !expr_is_constant(x->operands.items[1])) /* An idle lane may hold 0. */
        return print_call(printer, op_info[x->op].name, dtype, true, 2, operands);
    if (is_vector)
        return declare_constant(printer, value_type(printer, dtype, true),
                                FORMAT(printer, "%s %s %s", operands[0], symbol, operands[1]));
    return FORMAT(printer, "(i64)((u64)%s %s %s)", operands[0], symbol, operands[1]);
}

static bool may_overflow(const Expr *x) {
    return !dtype_is_float(x->dtype) && x->dtype != DTYPE_INDEX &&
           (x->op == OP_ADD || x->op == OP_SUBTRACT || x->op == OP_MULTIPLY || x->op == OP_NEGATE ||
            x->op == OP_SHIFT_LEFT);
}

static const char *operation(Printer *printer, const Expr *x, bool is_vector) {
    const Expr *expanded = expansion(printer->builder, x, is_vector);
    if (expanded)
        return is_vector ? print_vector(printer, expanded) : print_value(printer, expanded);
    const Expr *first = x->operands.items[0];
    DType dtype = !is_vector ? first->dtype : lane_dtype(x->dtype == DTYPE_INDEX ? x : first);
    const char *operands[2] = {0}, *type = value_type(printer, is_vector ? lane_dtype(x) : x->dtype, is_vector);
    for (int n = 0; n < x->operands.count; n++)
        operands[n] =
            is_vector ? vector_as(printer, x->operands.items[n], dtype) : print_value(printer, x->operands.items[n]);

    if (is_grid(printer->target) && may_overflow(x)) /* Only C's compilers have a flag that makes signed values wrap. */
        operands[0] = FORMAT(printer, "(%s)%s", dtype_bytes(dtype) == 8 ? "u64" : "u32", operands[0]);
    if (x->dtype == DTYPE_INDEX && !is_vector) {
        type = index_type(printer, x);
        operands[0] =
            FORMAT(printer, "%s%s", widening(printer, x->op == OP_MULTIPLY ? magnitude_of(x) : 0), operands[0]);
    }
    if (symbols[x->op]) {
        const char *code = FORMAT(printer, "%s %s %s", operands[0], symbols[x->op], operands[1]);
        return is_vector && op_info[x->op].flags & OP_COMPARES ? convert_lanes(printer, code, type)
                                                               : declare_constant(printer, type, code);
    }
    if (x->op == OP_NEGATE || x->op == OP_NOT)
        return declare_constant(printer, type,
                                FORMAT(printer, "%s%s",
                                       x->op == OP_NEGATE                  ? "-"
                                       : dtype == DTYPE_BOOL && !is_vector ? "!"
                                                                           : "~",
                                       operands[0]));
    if (x->op == OP_ABS && is_vector) {
        DType bits = signed_like(dtype);
        return declare_constant(printer, type,
                                FORMAT(printer, "(%s)((%s)%s & %s)", type, value_type(printer, bits, true), operands[0],
                                       literal(printer, scalar_identity(OP_MINIMUM, bits), bits)));
    }
    if (x->dtype == DTYPE_INDEX)
        return index_operation(printer, x, is_vector, operands);
    return print_call(printer, op_info[x->op].name, dtype, is_vector, x->operands.count, operands);
}

static const char *reinterpret(Printer *printer, const Expr *x, bool is_vector) {
    const Expr *operand = x->operands.items[0];
    const char *type = memory_type(printer, x->dtype, is_vector),
               *from = memory_type(printer, operand->dtype, is_vector);
    DType held = operand->dtype == DTYPE_BOOL ? DTYPE_U8 : operand->dtype;
    const char *bits = convert_operand(printer, print_value(printer, operand), operand->dtype, held, is_vector);
    const char *result = declare_constant(printer, type, FORMAT(printer, "BITS(%s, %s, %s)", type, from, bits));
    return x->dtype == DTYPE_BOOL ? convert_operand(printer, result, DTYPE_U8, DTYPE_BOOL, is_vector) : result;
}

static const char *compute(Printer *printer, const Expr *x) {
    const Expr *lane = lane_in(printer, x), **operands = x->operands.items;
    bool is_lane_pattern =
        lane && x->variables.count == 1 && !x->has_load && (x->dtype == DTYPE_INDEX || x->dtype == DTYPE_BOOL);
    const char *pattern = is_lane_pattern ? lane_literal(printer, x, lane) : NULL;
    if (pattern)
        return pattern;
    switch (x->op) {
    case OP_CONSTANT:
    case OP_UNDEFINED:
        return literal(printer, x->value, x->dtype);
    case OP_VARIABLE:
        return c_name(printer, x, x->name);
    case OP_LOAD:
        return print_load(printer, x);
    case OP_AFFINE:
        return lane ? vector_sum(printer, x) : scalar_sum(printer, x);
    case OP_NONNEGATIVE:
        return test_nonnegative(printer, operands[0], lane);
    case OP_CAST:
        return convert_operand(printer, print_value(printer, operands[0]),
                               lane ? lane_dtype(operands[0]) : operands[0]->dtype, lane ? lane_dtype(x) : x->dtype,
                               lane);
    case OP_BITCAST:
        return reinterpret(printer, x, lane);
    case OP_SELECT:
        return choose(printer, x, lane);
    case OP_DETACH:
        return print_value(printer, operands[0]);
    default:
        return operation(printer, x, lane);
    }
}

const char *print_value(Printer *printer, const Expr *x) {
    if (!map_get(&printer->values, x))
        remember_value(printer, x, compute(printer, x));
    return map_get(&printer->values, x);
}
