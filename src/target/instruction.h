/* A tensor instruction: a small sum of products, and the C that spells it. */
#pragma once

#include "base/context.h"
#include "scalar/dtype.h"

/* accumulator[rows, columns] += input[rows, depth] * weight[depth, columns] */
typedef enum { ROLE_INPUT, ROLE_WEIGHT, ROLE_ACCUMULATOR, ROLE_COUNT } Role;
typedef enum { DIMENSION_ROWS, DIMENSION_COLUMNS, DIMENSION_DEPTH, DIMENSION_COUNT } Dimension;

extern const char *const role_names[ROLE_COUNT], *const dimension_names[DIMENSION_COUNT];

/* A spelling is a statement of C, in which these follow each `$`. */
#define PLACEHOLDER_LETTERS "abcdefghijklmnopqrstuvwxyz_"

/* An axis of an operand, whose subscript is its dimension's position // step % size. */
typedef struct {
    Dimension dimension;
    int64_t size, step;
} Digit;

typedef LIST(Digit) Digits;

typedef struct {
    DType dtype;
    Digits layout;    /* Outermost first. */
    const char *type; /* Of a register that holds it, or NULL if the instruction takes its address. */
    const char *load; /* Fills that register from $address. */
    bool is_tile;     /* On a grid: the load reads a swizzled tile, oriented as the source is, and not a plain block. */
} InstructionOperand;

typedef struct Instruction {
    const char *name;
    Span meaning, shapes;
    int64_t sizes[DIMENSION_COUNT];
    InstructionOperand operands[ROLE_COUNT];
    int accumulators; /* How many fit in registers at once. */
    double cycles;    /* From the start of one to the start of the next. */
    const char *clear, *multiply, *store;
    Words
        x86; /* For machine code: a mnemonic that adds products to totals, or one that multiplies and one that adds. */

    /* On a grid. */
    Span totals;                     /* Which thread holds which total, if that is known: */
    Digits thread_bits, number_bits; /* what each bit of a thread's number, and of a total's, stands for. */
    const char *publish;             /* Shows a thread's stores to the instruction, before a barrier. */
    const char *open, *close, *wait; /* For an asynchronous instruction: before a run of them, after it, and to wait. */
} Instruction;

/* Sets the sizes, dtypes and layouts from the text of the meaning and the shapes. */
void read_meaning(Context *context, Instruction *instruction);
/* Sets the bits from the text of the totals. The sizes must be known. */
void read_totals(Context *context, Instruction *instruction);
