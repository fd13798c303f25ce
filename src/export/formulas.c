/* Prints formulas as C, with a constant for each term. As in the runtime, an integer is held in 64 bits and a float in
 * a double, each wrapped or rounded to its dtype. prelude/scalars.h has the functions that the patterns call. */
#include "export/exporter.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

void host_line(HostPrinter *printer, const char *format, ...) {
    printer->depth -= *format == '}';
    text_format(printer->text, "%*s", 4 * printer->depth, "");
    va_list arguments;
    va_start(arguments, format);
    text_format_list(printer->text, format, arguments);
    va_end(arguments);
    printer->depth += printer->text->bytes[printer->text->length - 1] == '{';
    text_add(printer->text, "\n");
}

/* Patterns. In each, $0 stands for the first operand. */

static const char *const any_patterns[OP_COUNT] = {
    [OP_NONNEGATIVE] = "$0 >= 0", [OP_SELECT] = "$0 ? $1 : $2", [OP_DETACH] = "$0",        [OP_NEGATE] = "-$0",
    [OP_ADD] = "$0 + $1",         [OP_SUBTRACT] = "$0 - $1",    [OP_MULTIPLY] = "$0 * $1", [OP_DIVIDE] = "$0 / $1",
    [OP_EQUAL] = "$0 == $1",      [OP_NOT_EQUAL] = "$0 != $1",  [OP_LESS] = "$0 < $1",     [OP_LESS_EQUAL] = "$0 <= $1",
    [OP_AND] = "$0 & $1",         [OP_OR] = "$0 | $1",          [OP_XOR] = "$0 ^ $1",
};

static const char *const integer_patterns[OP_COUNT] = {
    [OP_NOT] = "~$0",
    [OP_ABS] = "$0 > 0 ? $0 : -$0",
    [OP_SIGN] = "($0 > 0) - ($0 != 0 && $0 <= 0)",
    [OP_FLOOR_DIVIDE] = "integer_quotient($0, $1)",
    [OP_MODULO] = "integer_remainder($0, $1)",
    [OP_POWER] = "integer_power($0, $1, true)",
    [OP_MINIMUM] = "$0 < $1 ? $0 : $1",
    [OP_MAXIMUM] = "$0 < $1 ? $1 : $0",
    [OP_SHIFT_LEFT] = "(uint64_t)$1 < 64 ? (uint64_t)$0 << ($1 & 63) : 0",
    [OP_SHIFT_RIGHT] = "(uint64_t)$1 < 64 ? $0 >> ($1 & 63) : $0 >> 63 >> 1",
};

static const char *const u64_patterns[OP_COUNT] = {
    [OP_ABS] = "$0",
    [OP_FLOOR_DIVIDE] = "$1 ? $0 / $1 : 0",
    [OP_MODULO] = "$1 ? $0 % $1 : 0",
    [OP_POWER] = "integer_power($0, $1, false)",
};

/* The others are the C library's functions of their own names. */
static const char *const real_patterns[OP_COUNT] = {
    [OP_ABS] = "__builtin_fabs($0)",
    [OP_ROUND] = "__builtin_nearbyint($0)",
    [OP_POWER] = "__builtin_pow($0, $1)",
    [OP_ATAN2] = "__builtin_atan2($0, $1)",
    [OP_SIGN] = "$0 != $0 ? $0 : ($0 > 0) - ($0 < 0)",
    [OP_ABS_SLOPE] = "($0 > 0) - ($0 < 0)",
    [OP_FLOOR_DIVIDE] = "real_quotient($0, $1)",
    [OP_MODULO] = "real_remainder($0, $1)",
    [OP_MINIMUM] = "$0 < $1 || $0 != $0 ? $0 : $1",
    [OP_MAXIMUM] = "$0 > $1 || $0 != $0 ? $0 : $1",
};

/* The bits of a fraction, and the bias. */
static const char *half_format(DType dtype) {
    return dtype == DTYPE_F16 ? "10, 15" : "7, 127";
}

static const char *bits_of(HostPrinter *printer, const char *value, DType dtype) {
    if (dtype_is_half(dtype))
        return HOST_FORMAT(printer, "half_to_bits(%s, %s)", value, half_format(dtype));
    if (dtype_is_float(dtype))
        return HOST_FORMAT(printer, "SAME_BITS(%s, uint%d_t, %s)", c_type_name(dtype), 8 * dtype_bytes(dtype), value);
    return value;
}

static const char *value_of_bits(HostPrinter *printer, const char *bits, DType dtype) {
    if (dtype_is_half(dtype))
        return HOST_FORMAT(printer, "half_of_bits((uint16_t)%s, %s)", bits, half_format(dtype));
    if (dtype_is_float(dtype))
        return HOST_FORMAT(printer, "SAME_BITS(uint%d_t, %s, %s)", 8 * dtype_bytes(dtype), c_type_name(dtype), bits);
    return dtype == DTYPE_BOOL ? HOST_FORMAT(printer, "(uint8_t)%s != 0", bits) : bits;
}

static const char *cast_pattern(HostPrinter *printer, DType from, DType to) {
    if (to == DTYPE_BOOL)
        return "$0 != 0";
    if (dtype_is_half(to))
        return value_of_bits(printer, bits_of(printer, "$0", to), to);
    if (dtype_is_float(to) || !dtype_is_float(from))
        return "$0";
    if (to == DTYPE_U64)
        return "$0 >= 0x1p64 ? UINT64_MAX : $0 > 0 ? (uint64_t)$0 : 0";
    int bits = 8 * dtype_bytes(to);
    return dtype_class(to) == CLASS_SIGNED ? HOST_FORMAT(printer, "saturated($0, INT%d_MIN, INT%d_MAX)", bits, bits)
                                           : HOST_FORMAT(printer, "saturated($0, 0, UINT%d_MAX)", bits);
}

static const char *pattern_of(HostPrinter *printer, const ImageTerm *term) {
    DType from = term->operand_dtype;
    if (term->op == OP_AFFINE)
        return term->value.integer == 1 ? "$0 + $1" : "$0 + $3 * $1";
    if (term->op == OP_LOAD)
        return value_of_bits(
            printer,
            HOST_FORMAT(printer, "bits_at(buffers[%" PRId64 "], %d)", term->value.integer, dtype_bytes(term->dtype)),
            term->dtype);
    if (term->op == OP_CAST)
        return cast_pattern(printer, from, term->dtype);
    if (term->op == OP_BITCAST)
        return value_of_bits(printer, bits_of(printer, "$0", from), term->dtype);
    if (any_patterns[term->op])
        return any_patterns[term->op];
    if (dtype_is_float(from))
        return real_patterns[term->op] ? real_patterns[term->op]
                                       : HOST_FORMAT(printer, "__builtin_%s($0)", op_info[term->op].name);
    if (from == DTYPE_BOOL && term->op == OP_NOT)
        return "!$0";
    if (from == DTYPE_U64 && u64_patterns[term->op])
        return u64_patterns[term->op];
    return integer_patterns[term->op];
}

/* Terms. */

static const char *holding_type(DType dtype) {
    if (dtype_is_float(dtype))
        return "double";
    return dtype == DTYPE_U64 ? "uint64_t" : "int64_t";
}

static const char *constant_text(HostPrinter *printer, DType dtype, Scalar value) {
    if (dtype_is_float(dtype) && isfinite(value.real))
        return HOST_FORMAT(printer, signbit(value.real) ? "(%a)" : "%a", value.real);
    if (dtype_is_float(dtype))
        return HOST_FORMAT(printer, "SAME_BITS(uint64_t, double, 0x%" PRIx64 "u)", value.integer);
    if (dtype == DTYPE_U64)
        return HOST_FORMAT(printer, "UINT64_C(%" PRIu64 ")", value.integer);
    if (value.integer == INT64_MIN)
        return "INT64_MIN";
    return HOST_FORMAT(printer, value.integer < 0 ? "(%" PRId64 "LL)" : "%" PRId64 "LL", value.integer);
}

static const char *slot_text(HostPrinter *printer, int64_t slot) {
    int64_t size = slot - printer->exporter->image->header.slot_count;
    if (size >= 0)
        return HOST_FORMAT(printer, "size%" PRId64, size);
    const Field *field = field_at_slot(printer->exporter, slot);
    return field ? HOST_FORMAT(printer, "(int64_t)call->%s", field->name) : HOST_FORMAT(printer, "trip%" PRId64, slot);
}

/* `earlier` has an operand for each term before it. */
static const char *term_text(HostPrinter *printer, const ImageTerm *term, const char *const *earlier) {
    if (term->op == OP_CONSTANT)
        return constant_text(printer, term->dtype, term->value);
    if (term->op == OP_VARIABLE)
        return slot_text(printer, term->value.integer);
    Text text = {.arena = printer->exporter->arena};
    for (const char *at = pattern_of(printer, term); *at; at++) {
        if (*at != '$')
            text_append(&text, at, 1);
        else if (*++at == '3')
            text_add(&text, constant_text(printer, DTYPE_INDEX, term->value));
        else
            text_add(&text, earlier[term->operands[*at - '0']]);
    }
    bool is_narrow = dtype_bytes(term->dtype) < 8 && term->dtype != DTYPE_BOOL && !dtype_is_half(term->dtype);
    return is_narrow ? HOST_FORMAT(printer, "(%s)(%s)", c_type_name(term->dtype), text.bytes) : text.bytes;
}

void print_sizes(HostPrinter *printer) {
    const Image *image = printer->exporter->image;
    const char **names = NEW_ARRAY(printer->exporter->arena, const char *, image->sizes.count);
    for (int n = 0; n < image->sizes.count; n++) {
        const ImageTerm *term = &image->sizes.items[n];
        names[n] = term_text(printer, term, names);
        if (term->op == OP_CONSTANT)
            continue;
        host_line(printer, "const %s size%d = %s;", holding_type(term->dtype), n, names[n]);
        names[n] = HOST_FORMAT(printer, "size%d", n);
    }
}

const char *print_formula(HostPrinter *printer, Formula formula) {
    const char **operands = NEW_ARRAY(printer->exporter->arena, const char *, formula.count);
    for (int n = 0; n < formula.count; n++) {
        const ImageTerm *term = &printer->exporter->image->terms.items[formula.first + n];
        operands[n] = term_text(printer, term, operands);
        if (term->op == OP_CONSTANT || term->op == OP_VARIABLE)
            continue;
        host_line(printer, "const %s value%d = %s;", holding_type(term->dtype), printer->temporaries, operands[n]);
        operands[n] = HOST_FORMAT(printer, "value%d", printer->temporaries++);
    }
    return formula.count ? operands[formula.count - 1] : "0";
}

const char *print_formulas(HostPrinter *printer, Rows formulas) {
    Text array = {.arena = printer->exporter->arena};
    FOR_ROWS (formula, printer->exporter->image->formulas, formulas)
        text_format(&array, "%s%s", array.length ? ", " : "(int64_t[]){", print_formula(printer, *formula));
    text_add(&array, array.length ? "}" : "0");
    return array.bytes;
}

/* For people. */

static const char *bracketed(Arena *arena, const char *description) {
    return strchr(description, ' ') ? format_string(arena, "(%s)", description) : description;
}

static const char *describe_sum(Arena *arena, const char *start, int64_t factor, const char *operand) {
    uint64_t size = factor < 0 ? -(uint64_t)factor : (uint64_t)factor;
    operand = size == 1 && factor > 0 ? operand : bracketed(arena, operand);
    operand = size == 1 ? operand : format_string(arena, "%" PRIu64 " * %s", size, operand);
    if (strcmp(start, "0") == 0)
        return format_string(arena, "%s%s", factor < 0 ? "-" : "", operand);
    return format_string(arena, "%s %c %s", start, factor < 0 ? '-' : '+', operand);
}

static const char *describe_term(const Exporter *exporter, const ImageTerm *term, const char *const *earlier) {
    static const char *const signs[OP_COUNT] = {
        [OP_MULTIPLY] = "*",   [OP_FLOOR_DIVIDE] = "//", [OP_MODULO] = "%", [OP_EQUAL] = "==",
        [OP_NOT_EQUAL] = "!=", [OP_AND] = "and",         [OP_OR] = "or"};
    Arena *arena = exporter->arena;
    if (term->op == OP_CONSTANT)
        return format_string(arena, "%" PRId64, term->value.integer);
    if (term->op == OP_VARIABLE)
        return field_at_slot(exporter, term->value.integer)->name;
    const char *first = earlier[term->operands[0]];
    if (term->op == OP_AFFINE)
        return describe_sum(arena, first, term->value.integer, earlier[term->operands[1]]);
    if (term->op == OP_NONNEGATIVE)
        return format_string(arena, "%s >= 0", first);
    if (signs[term->op])
        return format_string(arena, "%s %s %s", bracketed(arena, first), signs[term->op],
                             bracketed(arena, earlier[term->operands[1]]));
    Text text = {.arena = arena};
    text_format(&text, "%s(%s", term->op == OP_CAST ? dtype_name(term->dtype) : op_info[term->op].name, first);
    for (int n = 1; n < term_arity(term); n++)
        text_format(&text, ", %s", earlier[term->operands[n]]);
    text_add(&text, ")");
    return text.bytes;
}

const char *describe_formula(const Exporter *exporter, Formula formula) {
    const char **descriptions = NEW_ARRAY(exporter->arena, const char *, formula.count);
    for (int n = 0; n < formula.count; n++)
        descriptions[n] = describe_term(exporter, &exporter->image->terms.items[formula.first + n], descriptions);
    return formula.count ? descriptions[formula.count - 1] : "0";
}
