/* Words each operation that only computes, as a C operator or as a name from the prelude. */
#include "codegen/c/printer.h"

#include "base/math_calls.h"

#include <assert.h>
#include <inttypes.h>

static const struct {
    const char *symbol;
    bool is_unsigned;
    bool may_overflow;
    const char *library_name, *macro; /* For a scalar float, and for a vector of them. */
} spellings[VECTOR_OP_COUNT] = {
    [V_ADD] = {"+", .may_overflow = true},
    [V_SUBTRACT] = {"-", .may_overflow = true},
    [V_MULTIPLY] = {"*", .may_overflow = true},
    [V_SHIFT_LEFT] = {"<<", .may_overflow = true},
    [V_DIVIDE] = {.symbol = "/"},
    [V_QUOTIENT] = {.symbol = "/"},
    [V_QUOTIENT_UNSIGNED] = {"/", .is_unsigned = true},
    [V_AND] = {.symbol = "&"},
    [V_OR] = {.symbol = "|"},
    [V_XOR] = {.symbol = "^"},
    [V_SHIFT_RIGHT] = {.symbol = ">>"},
    [V_SHIFT_RIGHT_UNSIGNED] = {">>", .is_unsigned = true},
    [V_EQUAL] = {.symbol = "=="},
    [V_NOT_EQUAL] = {.symbol = "!="},
    [V_LESS] = {.symbol = "<"},
    [V_LESS_EQUAL] = {.symbol = "<="},
    [V_BELOW] = {"<", .is_unsigned = true},
    [V_FMA] = {.library_name = "fma", .macro = "FMA"},
    [V_ABS] = {.library_name = "fabs", .macro = "ABS"},
    [V_SQRT] = {.library_name = "sqrt", .macro = "SQRT"},
    [V_FLOOR] = {.library_name = "floor", .macro = "FLOOR"},
    [V_CEIL] = {.library_name = "ceil", .macro = "CEIL"},
    [V_ROUND] = {.library_name = "rint", .macro = "ROUND"},
    [V_LARGER] = {.macro = "LARGER"},
    [V_SMALLER] = {.macro = "SMALLER"},
};

#define PLAIN(printer, ...) ((Wording){FORMAT(printer, __VA_ARGS__), false})
#define COMPOUND(printer, ...) ((Wording){FORMAT(printer, __VA_ARGS__), true})

static const char *operand_list(Printer *printer, const Value *value, const char *subscript) {
    Text list = {.arena = printer->arena};
    FOR_EACH (operand, value->operands)
        text_format(&list, "%s%s%s", list.length ? ", " : "",
                    *subscript ? c_operand(printer, *operand) : c_value(printer, *operand), subscript);
    return list.bytes;
}

static Wording with_operator(Printer *printer, const Value *value) {
    const Value *left = value->operands.items[0], *right = value->operands.items[1];
    Type type = left->type;
    /* Only C's compilers have a flag that makes signed values wrap. */
    bool wraps = spellings[value->op].may_overflow && !value->never_wraps && !dtype_is_float(type.dtype) &&
                 printer->kernel->block_threads;
    const char *cast = "", *symbol = spellings[value->op].symbol;
    if (wraps || spellings[value->op].is_unsigned)
        cast =
            FORMAT(printer, "(%s)", stored_type(printer, type.dtype == DTYPE_I32 ? DTYPE_U32 : DTYPE_U64, type.lanes));
    Wording result =
        COMPOUND(printer, "%s%s %s %s%s", cast, c_operand(printer, left), symbol, cast, c_number(printer, right));
    if (!has_flag(value, V_COMPARES))
        return *cast ? PLAIN(printer, "(%s)(%s)", c_type(printer, type), result.text) : result;
    if (type.lanes == 1)
        return result;
    return PLAIN(printer, "CONVERT(%s, %s)", c_type(printer, value->type), result.text);
}

static const char *library_function(Printer *printer, const Value *value, const char *name) {
    return FORMAT(printer, "LIBM_%s(%s)", value->type.dtype == DTYPE_F32 ? "F32" : "F64", name);
}

static Wording blend(Printer *printer, const char *mask, const Value *chosen, const Value *otherwise) {
    return PLAIN(printer, "BLEND(%s, %s, %s)", mask, c_value(printer, chosen), c_value(printer, otherwise));
}

static Wording extreme(Printer *printer, const Value *value) {
    const Value *left = value->operands.items[0], *right = value->operands.items[1];
    const char *first = c_operand(printer, left), *second = c_operand(printer, right);
    const char *is_first = FORMAT(printer, "%s %s %s", first, value->op == V_LARGER ? ">" : "<", second);
    if (value->type.lanes == 1)
        return COMPOUND(printer, "%s ? %s : %s", is_first, first, second);
    return blend(printer, is_first, left, right);
}

static Wording with_function(Printer *printer, const Value *value) {
    const char *name = spellings[value->op].library_name;
    if (value->type.lanes > 1 && dtype_is_float(value->type.dtype))
        return PLAIN(printer, "%s(%s, %s)", spellings[value->op].macro, dtype_name(value->type.dtype),
                     operand_list(printer, value, ""));
    if (!name)
        return extreme(printer, value);
    return PLAIN(printer, "%s(%s)", library_function(printer, value, name), operand_list(printer, value, ""));
}

static Wording call(Printer *printer, const Value *value) {
    const char *function = library_function(printer, value, math_call_names[value->number]);
    if (value->type.lanes == 1)
        return PLAIN(printer, "%s(%s)", function, operand_list(printer, value, ""));
    return PLAIN(printer, "FOR_LANES(%s, %s(%s))", c_type(printer, value->type), function,
                 operand_list(printer, value, "[lane]"));
}

static Wording convert_half(Printer *printer, const Value *value) {
    const Value *operand = value->operands.items[0];
    const char *half = dtype_name(value->stored);
    if (value->type.lanes == 1 && value->op == V_FROM_HALF)
        return PLAIN(printer, "f32_from_%s((%s)%s)", half, half, c_operand(printer, operand));
    if (value->type.lanes == 1)
        return PLAIN(printer, "(i32)%s_from_f32(%s)", half, c_value(printer, operand));
    if (value->op == V_FROM_HALF)
        return PLAIN(printer, "FROM_F16(%s, %s)", c_type(printer, value->type),
                     c_narrowed(printer, operand, DTYPE_F16));
    return PLAIN(printer, "TO_F16(%s, %s)", stored_type(printer, DTYPE_F16, value->type.lanes),
                 c_value(printer, operand));
}

/* Takes `count` lanes of two vectors side by side: those that are picked, or else those from `first` on. */
static const char *shuffle(Printer *printer, const char *left, const char *right, int count, const int64_t *picks,
                           int first) {
    Text text = {.arena = printer->arena};
    text_format(&text, "__builtin_shufflevector(%s, %s", left, right);
    for (int n = 0; n < count; n++)
        text_format(&text, ", %d", picks ? (int)picks[n] : first + n);
    text_add(&text, ")");
    return text.bytes;
}

static Wording across_lanes(Printer *printer, const Value *value) {
    const Value *first = value->operands.items[0], *last = value->operands.items[value->operands.count - 1];
    const char *type = c_type(printer, value->type), *left = c_operand(printer, first),
               *right = c_operand(printer, last);
    int lanes = value->type.lanes;
    bool is_mask = value->type.dtype == DTYPE_BOOL;
    switch (value->op) {
    case V_SPLAT:
        return PLAIN(printer, "SPLAT(%s, %s%s)", type, is_mask ? "-" : "", left);
    case V_PACK:
        return PLAIN(printer, "((%s){%s})", type, operand_list(printer, value, ""));
    case V_EXTRACT:
        return PLAIN(printer, printer->kernel->block_threads ? "(%s)PART(%s, %d)" : "(%s)%s[%d]", type, left,
                     (int)value->number);
    case V_SHUFFLE:
        if (value->type.dtype != DTYPE_F64 || lanes != 8)
            return (Wording){shuffle(printer, left, right, lanes, value->numbers, 0), false};
        /* gcc 12.2 gets some shuffles of eight doubles wrong, such as 0, 1, 7, 3, 4, 5, 7, 6. */
        return COMPOUND(printer, "(f64x8)%s",
                        shuffle(printer, FORMAT(printer, "(i64x8)%s", left), FORMAT(printer, "(i64x8)%s", right), lanes,
                                value->numbers, 0));
    case V_LOOKUP:
        return PLAIN(printer, "LOOKUP(%s, %s)", left, right);
    case V_HALF: {
        const char *half = shuffle(printer, left, left, lanes, NULL, (int)value->number * lanes);
        return is_mask ? PLAIN(printer, "CONVERT(%s, %s)", type, half) : (Wording){half, false};
    }
    case V_JOIN:
        if (is_mask) {
            left = c_mask(printer, first, with_dtype(first->type, DTYPE_I32));
            right = c_mask(printer, last, with_dtype(first->type, DTYPE_I32));
        }
        return (Wording){shuffle(printer, left, right, lanes, NULL, 0), false};
    default:
        assert(value->op == V_MASK_BITS);
        return PLAIN(printer, "MASK_BITS(%s)", left);
    }
}

Wording word_expression(Printer *printer, const Value *value) {
    if (spellings[value->op].symbol)
        return with_operator(printer, value);
    if (spellings[value->op].macro)
        return with_function(printer, value);
    Value *const *operands = value->operands.items;
    const char *type = c_type(printer, value->type);
    bool is_vector = value->type.lanes > 1;
    switch (value->op) {
    case V_OFFSET:
        return COMPOUND(printer, "%s + %s", c_value(printer, operands[0]), c_number(printer, operands[1]));
    case V_NEGATE:
        return COMPOUND(printer, "-%s", c_operand(printer, operands[0]));
    case V_MAXIMUM:
    case V_MINIMUM:
        return PLAIN(printer, "%s_f32(%s)", vector_op_info[value->op].name, operand_list(printer, value, ""));
    case V_SELECT:
        if (is_vector)
            return blend(printer, c_mask(printer, operands[0], value->type), operands[1], operands[2]);
        return COMPOUND(printer, "%s ? %s : %s", c_operand(printer, operands[0]), c_operand(printer, operands[1]),
                        c_operand(printer, operands[2]));
    case V_CONVERT:
        return PLAIN(printer, is_vector ? "CONVERT(%s, %s)" : "(%s)%s", type, c_operand(printer, operands[0]));
    case V_BITCAST:
        if (is_vector)
            return COMPOUND(printer, "(%s)%s", type, c_operand(printer, operands[0]));
        return PLAIN(printer, "BITS(%s, %s, %s)", type, c_type(printer, operands[0]->type),
                     c_value(printer, operands[0]));
    case V_FROM_HALF:
    case V_TO_HALF:
        return convert_half(printer, value);
    case V_CALL:
        return call(printer, value);
    default:
        return across_lanes(printer, value);
    }
}
