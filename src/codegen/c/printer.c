/* Lines, names, types and constants. */
#include "codegen/c/printer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

void print_line(Printer *printer, const char *format, ...) {
    text_format(printer->text, "%*s", 4 * printer->indent, "");
    va_list arguments;
    va_start(arguments, format);
    text_format_list(printer->text, format, arguments);
    va_end(arguments);
    text_add(printer->text, "\n");
}

void close_brace(Printer *printer) {
    printer->indent--;
    print_line(printer, "}");
}

/* The number at the end keeps it apart from keywords, the prelude's names and every other name. */
const char *c_name(Printer *printer, const Value *value) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    Text text = {.arena = printer->arena};
    for (const char *next = printer->keeps_names && value->name ? value->name : ""; *next; next++)
        if (strchr(letters, *next) || (text.length && strchr("0123456789_", *next)))
            text_append(&text, next, 1);
    text_format(&text, text.length ? "_%d" : "t%d", value->id);
    printer->wordings[value->id] = (Wording){text.bytes, false};
    return text.bytes;
}

/* Types. */

const char *stored_type(const Printer *printer, DType dtype, int lanes) {
    return lanes > 1 ? FORMAT(printer, "%sx%d", dtype_name(dtype), lanes) : dtype_name(dtype);
}

static DType mask_dtype(const Printer *printer, int lanes) {
    return 4 * lanes == printer->kernel->register_bytes ? DTYPE_I32 : DTYPE_I64;
}

const char *c_type(const Printer *printer, Type type) {
    if (type.is_pointer)
        return FORMAT(printer, "%s *", dtype_name(type.dtype));
    if (type.dtype != DTYPE_BOOL)
        return stored_type(printer, type.dtype, type.lanes);
    return type.lanes == 1 ? "int" : stored_type(printer, mask_dtype(printer, type.lanes), type.lanes);
}

/* Constants. */

static const char *real_literal(const Printer *printer, const Value *constant, int lane) {
    double value = constant_real(constant, lane);
    bool is_f32 = constant->type.dtype == DTYPE_F32;
    if (!isfinite(value) && is_f32)
        return FORMAT(printer, "BITS(f32, u32, 0x%" PRIX32 "u)", (uint32_t)constant->numbers[lane]);
    if (!isfinite(value))
        return FORMAT(printer, "BITS(f64, u64, 0x%" PRIX64 "u)", (uint64_t)constant->numbers[lane]);
    char *digits = (char *)FORMAT(printer, "%.*g", is_f32 ? 9 : 17, value);
    char *point = digits + strspn(digits, "-0123456789");
    if (*point && *point != 'e')
        *point = '.'; /* Whatever the locale. */
    return FORMAT(printer, signbit(value) ? "(%s%s%s)" : "%s%s%s", digits, *point ? "" : ".0", is_f32 ? "f" : "");
}

static const char *literal(const Printer *printer, const Value *constant, int lane) {
    int64_t number = constant->numbers[lane];
    if (dtype_is_float(constant->type.dtype))
        return real_literal(printer, constant, lane);
    if (constant->type.dtype == DTYPE_BOOL && constant->type.lanes > 1)
        number = -number;
    if (number == INT64_MIN || number == INT32_MIN)
        return FORMAT(printer, "(%" PRId64 " - 1)", number + 1);
    return FORMAT(printer, number < 0 ? "(%" PRId64 ")" : "%" PRId64, number);
}

static const char *constant_text(const Printer *printer, const Value *constant) {
    const char *type = c_type(printer, constant->type);
    if (constant->type.lanes == 1)
        return FORMAT(printer, "%s%s", constant->type.dtype == DTYPE_I64 ? "(i64)" : "", literal(printer, constant, 0));
    if (is_uniform_constant(constant))
        return FORMAT(printer, "SPLAT(%s, %s)", type, literal(printer, constant, 0));
    Text text = {.arena = printer->arena};
    text_format(&text, "((%s){", type);
    for (int lane = 0; lane < constant->type.lanes; lane++)
        text_format(&text, "%s%s", lane ? ", " : "", literal(printer, constant, lane));
    text_add(&text, "})");
    return text.bytes;
}

/* Operands. */

const char *c_value(Printer *printer, const Value *value) {
    Wording *wording = &printer->wordings[value->id];
    if (!wording->text)
        wording->text = value->op == V_CONSTANT ? constant_text(printer, value) : c_name(printer, value);
    return wording->text;
}

const char *c_operand(Printer *printer, const Value *value) {
    const char *text = c_value(printer, value);
    return printer->wordings[value->id].needs_parentheses ? FORMAT(printer, "(%s)", text) : text;
}

const char *c_number(Printer *printer, const Value *value) {
    return value->op == V_CONSTANT && value->type.lanes == 1 ? literal(printer, value, 0) : c_operand(printer, value);
}

const char *c_mask(Printer *printer, const Value *mask, Type type) {
    DType wanted = dtype_bytes(type.dtype) == 8 ? DTYPE_I64 : DTYPE_I32;
    const char *lanes = stored_type(printer, wanted, type.lanes);
    if (!mask)
        return FORMAT(printer, "SPLAT(%s, -1)", lanes);
    if (wanted == mask_dtype(printer, type.lanes))
        return c_operand(printer, mask);
    return FORMAT(printer, "CONVERT(%s, %s)", lanes, c_value(printer, mask));
}

/* Narrow vectors. A C compiler does not see that narrowing undoes widening. */

const char *c_narrowed(Printer *printer, const Value *value, DType dtype) {
    const char *type = stored_type(printer, dtype, value->type.lanes);
    bool was_narrow = value->op == V_TO_HALF || (value->op == V_LOAD && !operand_of(value, ACCESS_MASK));
    if (was_narrow && dtype_bytes(value->stored) == dtype_bytes(dtype))
        return FORMAT(printer, "(%s)narrow%d", type, value->id);
    return FORMAT(printer, "CONVERT(%s, %s)", type, c_value(printer, value));
}

/* gcc 12 makes one instruction of a literal that widens each lane, and dozens of __builtin_convertvector. */
void declare_narrow(Printer *printer, const Value *value, const char *code) {
    print_line(printer, "%s narrow%d = %s;", stored_type(printer, value->stored, value->type.lanes), value->id, code);
    printer->wordings[value->id].text =
        FORMAT(printer, "((%s){LANES_%d(narrow%d)})", c_type(printer, value->type), value->type.lanes, value->id);
}
