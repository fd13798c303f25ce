/* A tensor instruction: a small sum of products, and the C that spells it. */
#pragma once

#include "base/context.h"
#include "ir/dtype.h"

typedef LIST(const char *) Words;

/* accumulator[rows, columns] += input[rows, depth] * weight[depth, columns] */
typedef enum { ROLE_INPUT, ROLE_WEIGHT, ROLE_ACCUMULATOR, ROLE_COUNT } Role;
typedef enum { DIMENSION_ROWS, DIMENSION_COLUMNS, DIMENSION_DEPTH, DIMENSION_COUNT } Dimension;

extern const char *const role_names[ROLE_COUNT];

/* A spelling is a statement of C, in which these follow each `$`. */
#define PLACEHOLDER_LETTERS "abcdefghijklmnopqrstuvwxyz_"

/* An axis of an operand, whose subscript is its dimension's position // step % size. */
typedef struct {
    Dimension dimension;
    int64_t size, step;
} Digit;

typedef struct {
    DType dtype;
    LIST(Digit) layout; /* Outermost first. */
    const char *type;   /* Of a register that holds it, or NULL if the instruction takes its address. */
    const char *load;   /* Fills that register from $address. */
} InstructionOperand;

typedef struct {
    const char *name;
    Span meaning, shapes;
    int64_t sizes[DIMENSION_COUNT];
    InstructionOperand operands[ROLE_COUNT];
    int accumulators; /* How many fit in registers at once. */
    double cycles;    /* From the start of one to the start of the next. */
    const char *clear, *multiply, *store;
} Instruction;

/* Sets the sizes, dtypes and layouts from the text of the meaning and the shapes. */
void read_meaning(Context *context, Instruction *instruction);
