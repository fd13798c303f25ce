/* What the C printer's files share. kernel.c prints a kernel's frame, statements.c its control flow and accesses, and
 * expressions.c the rest. The three dialects differ only in their preludes. */
#pragma once

#include "vector/vector.h"

/* How a value is written where it is used. */
typedef struct {
    const char *text;
    bool needs_parentheses;
} Wording;

typedef struct {
    Arena *arena;
    const VectorKernel *kernel;
    Text *text;
    int indent;
    bool keeps_names;
    Wording *wordings;    /* By id. */
    bool *needs_own_line; /* By id. */
} Printer;

#define FORMAT(printer, ...) format_string((printer)->arena, __VA_ARGS__)

void print_line(Printer *printer, const char *format, ...) PRINTF_LIKE(2);
/* Prints a line that ends in "{", or the "}" that closes it. */
#define OPEN(printer, ...) (print_line(printer, __VA_ARGS__), (void)(printer)->indent++)
void close_brace(Printer *printer);

/* Gives the value an identifier that nothing else has. It starts with what is harmless of the value's name. */
const char *c_name(Printer *printer, const Value *value);
/* A mask is a whole register of integers, each 0 or -1. */
const char *c_type(const Printer *printer, Type type);
/* The C type of so many elements in memory. */
const char *stored_type(const Printer *printer, DType dtype, int lanes);

/* A value's text where it stands alone, and where it is an operand of an operator. */
const char *c_value(Printer *printer, const Value *value);
const char *c_operand(Printer *printer, const Value *value);
/* The same, where C will convert it, so that an integer constant needs no cast. */
const char *c_number(Printer *printer, const Value *value);
/* A mask whose lanes are as wide as those of `type`. */
const char *c_mask(Printer *printer, const Value *mask, Type type);
/* An i32 vector, cut to a narrow dtype. */
const char *c_narrowed(Printer *printer, const Value *value, DType dtype);
/* Declares a vector of a narrow dtype for c_narrowed to find. It is widened where it is used. */
void declare_narrow(Printer *printer, const Value *value, const char *code);

/* Takes any value that only computes. */
Wording word_expression(Printer *printer, const Value *value);
void print_block(Printer *printer, const Block *block);
