#include "codegen/c/printer.h"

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

/* The number at the end keeps it apart from keywords, the prelude's names, temporaries and every other name. */
const char *c_name(Printer *printer, const void *thing, const char *wanted) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const char *name = map_get(&printer->names, thing);
    if (name)
        return name;
    Text text = {.arena = printer->builder->arena};
    for (const char *next = printer->keeps_names && wanted ? wanted : ""; *next; next++)
        if (strchr(letters, *next) || (text.length && strchr("0123456789_", *next)))
            text_append(&text, next, 1);
    text_format(&text, "%s_%zu", text.length ? "" : "v", printer->names.count);
    map_put(&printer->names, thing, text.bytes);
    return text.bytes;
}

const char *declare_variable(Printer *printer, const char *type, const char *initial) {
    const char *name = FORMAT(printer, "t%d", printer->temporary_count++);
    print_line(printer, "%s %s%s%s;", type, name, initial ? " = " : "", initial ? initial : "");
    return name;
}

const char *declare_constant(Printer *printer, const char *type, const char *code) {
    const char *key = FORMAT(printer, "%s %s", code, type);
    FOR_EACH (known, printer->temporaries)
        if (strcmp(known->code, key) == 0)
            return known->name;
    const char *name = declare_variable(printer, type, code);
    PUSH(printer->builder->arena, &printer->temporaries, (Temporary){key, name});
    return name;
}

void remember_value(Printer *printer, const Expr *x, const char *operand) {
    if (map_get(&printer->values, x))
        return;
    map_put(&printer->values, x, operand);
    PUSH(printer->builder->arena, &printer->known, x);
}

Mark mark_scope(const Printer *printer) {
    return (Mark){printer->known.count, printer->temporaries.count};
}

void leave_scope(Printer *printer, Mark mark) {
    while (printer->known.count > mark.known)
        map_put(&printer->values, printer->known.items[--printer->known.count], NULL);
    printer->temporaries.count = mark.temporaries;
}

const char *memory_type(Printer *printer, DType dtype, bool is_vector) {
    const char *name = dtype_name(dtype == DTYPE_BOOL ? DTYPE_U8 : dtype == DTYPE_INDEX ? DTYPE_I64 : dtype);
    return is_vector ? FORMAT(printer, "%sx%d", name, printer->lanes) : name;
}

const char *value_type(Printer *printer, DType dtype, bool is_vector) {
    if (dtype != DTYPE_BOOL)
        return memory_type(printer, dtype, is_vector);
    return is_vector
               ? memory_type(printer, 4 * printer->lanes == printer->target->vector_bytes ? DTYPE_I32 : DTYPE_I64, true)
               : "int";
}

bool fits_i32(const Expr *x) {
    return x->min > INT32_MIN && x->max < INT32_MAX;
}

const char *index_type(const Printer *printer, const Expr *x) {
    return is_grid(printer->target) && fits_i32(x) ? "i32" : "i64";
}

const Expr *lane_in(const Printer *printer, const Expr *x) {
    FOR_EACH (lane, printer->lane_variables)
        if (expr_uses(x, *lane))
            return *lane;
    return NULL;
}

const char *print_shuffle(Printer *printer, const char *type, const char *first, const char *second, int count,
                          const int *picks) {
    char list[sizeof ", 00" * MAX_LANES], *end = list; /* There are so many picks that printf's time would show. */
    for (int n = 0; n < count; n++) {
        end = stpcpy(end, ", ");
        if (picks[n] >= 10)
            *end++ = (char)('0' + picks[n] / 10);
        *end++ = (char)('0' + picks[n] % 10);
    }
    const char *code = FORMAT(printer, "__builtin_shufflevector(%s, %s%.*s)", first, second, (int)(end - list), list);
    return declare_constant(printer, type, code);
}
