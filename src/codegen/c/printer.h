/* What the emitter's files share. kernel.c prints statements, value.c expressions, and the others accesses. */
#pragma once

#include "lower/nest.h"

typedef struct {
    const char *code, *name;
} Temporary;

typedef struct {
    Builder *builder;
    const Target *target;
    const Nest *nest;
    Text *text;
    int indent;
    bool keeps_names;
    Map names; /* Of variables, arrays and registers. */
    int temporary_count;

    /* The statement in hand. */
    int lanes;
    Exprs lane_variables;
    Exprs loads;
    Map uses;    /* How many parents and assignments each of its expressions has. */
    Map values;  /* The C operand that holds each expression so far, */
    Exprs known; /* and those expressions in order, so that a branch can forget its own. */
    LIST(Temporary) temporaries;
} Printer;

#define FORMAT(printer, ...) format_string((printer)->builder->arena, __VA_ARGS__)

void print_line(Printer *printer, const char *format, ...) PRINTF_LIKE(2);
/* Prints a line that ends in "{", or the "}" that closes it. */
#define OPEN(printer, ...) (print_line(printer, __VA_ARGS__), (void)(printer)->indent++)
void close_brace(Printer *printer);
/* An identifier that nothing else has. It starts with what of `wanted` is harmless. */
const char *c_name(Printer *printer, const void *thing, const char *wanted);
/* Declares a constant, unless one in scope has the same code already, and returns its name. */
const char *declare_constant(Printer *printer, const char *type, const char *code);
/* Declares a variable, and returns its name. */
const char *declare_variable(Printer *printer, const char *type, const char *initial);

/* Makes `operand` stand for `x` in the rest of the scope, unless something does already. */
void remember_value(Printer *printer, const Expr *x, const char *operand);

/* What is computed between these two is forgotten afterwards. */
typedef struct {
    int known, temporaries;
} Mark;
Mark mark_scope(const Printer *printer);
void leave_scope(Printer *printer, Mark mark);

/* The C type of a value, and of an element in memory. They differ for bool, whose vectors are masks. */
const char *value_type(Printer *printer, DType dtype, bool is_vector);
const char *memory_type(Printer *printer, DType dtype, bool is_vector);
/* The C type of a scalar index. On a grid, where 64 bits take several instructions, it has 32 if those are enough. */
const char *index_type(const Printer *printer, const Expr *x);
bool fits_i32(const Expr *x);

/* The lane variable that `x` uses, or NULL if it is a scalar. */
const Expr *lane_in(const Printer *printer, const Expr *x);
/* These print what is needed to compute `x`, and return a C operand for it. */
const char *print_value(Printer *printer, const Expr *x);
const char *print_vector(Printer *printer, const Expr *x);
/* Converts between dtypes. */
const char *convert_operand(Printer *printer, const char *operand, DType from, DType to, bool is_vector);
/* Calls the prelude's function, such as "fma", on floats. */
const char *print_call(Printer *printer, const char *name, DType dtype, bool is_vector, int count,
                       const char *const *operands);
/* Takes lane picks[n] of the two vectors side by side, for each of `count` lanes. */
const char *print_shuffle(Printer *printer, const char *type, const char *first, const char *second, int count,
                          const int *picks);

const char *print_load(Printer *printer, const Expr *load);
/* Prints all the block's stores to memory. */
void print_stores(Printer *printer, Assignments assignments);

/* On a grid, a thread moves adjacent elements with one access. The first returns NULL if the load is in no such run.
 * The second skips NULL targets, and returns which of the others it has stored. */
const char *read_in_run(Printer *printer, const Expr *load);
const bool *write_in_runs(Printer *printer, Exprs targets, Words values);
