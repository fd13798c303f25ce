/* Scalar operations: one row each. Operands share one dtype, which is also the result's unless the row COMPARES.
 * Every operation is total: x // 0 and x % 0 are 0 on integers, and a shift by a count outside the width
 * shifts everything out. A front end that wants an error there adds a check to the graph. */
#pragma once

typedef enum {
    OP_COMMUTES = 1,
    OP_FLOAT_ONLY = 2,
    OP_INTEGER_ONLY = 4, /* Bool too. */
    OP_COMPARES = 8,     /* The result is bool. */
    OP_APPROXIMATE = 16, /* Not correctly rounded, so never folded: a value must not depend on what was inlined. */
} OpFlag;

/* The last column is the cost in simple vector instructions, counted from its vector IR in f32.
 * A new row goes last, because the hashes in tuning databases depend on each row's position. */
#define OPS(X)                                                                                                         \
    X(NONE, "none", 0, 0, 0)                                                                                           \
    X(CONSTANT, "constant", 0, 0, 0)                                                                                   \
    X(UNDEFINED, "undefined", 0, 0, 0) /* Any value will do: nobody looks at it. */                                    \
    X(VARIABLE, "variable", 0, 0, 0)                                                                                   \
    X(LOAD, "load", -1, 0, 1)                        /* The operands are its subscripts. */                            \
    X(AFFINE, "affine", -1, 0, 0)                    /* An INDEX: value + sum of coefficients[n] * operands[n]. */     \
    X(NONNEGATIVE, "nonnegative", 1, OP_COMPARES, 1) /* Every ordering of two INDEX values takes this form. */         \
    X(CAST, "cast", 1, 0, 1) /* Rounds to nearest; float to integer truncates and saturates. */                        \
    X(BITCAST, "bitcast", 1, 0, 0)                                                                                     \
    X(SELECT, "where", 3, 0, 1) /* No gradient, not even NaN, comes from the side not chosen. */                       \
    X(DETACH, "stop_gradient", 1, 0, 0)                                                                                \
    X(NEGATE, "negate", 1, 0, 1)                                                                                       \
    X(NOT, "not", 1, OP_INTEGER_ONLY, 1)                                                                               \
    X(ABS, "abs", 1, 0, 1)                                                                                             \
    X(SIGN, "sign", 1, 0, 3) /* NaN for NaN. */                                                                        \
    X(FLOOR, "floor", 1, OP_FLOAT_ONLY, 1)                                                                             \
    X(CEIL, "ceil", 1, OP_FLOAT_ONLY, 1)                                                                               \
    X(ROUND, "round", 1, OP_FLOAT_ONLY, 1) /* Halves go to the even neighbour. */                                      \
    X(SQRT, "sqrt", 1, OP_FLOAT_ONLY, 10)                                                                              \
    X(EXP, "exp", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 16)                                                               \
    X(EXPM1, "expm1", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 20)                                                           \
    X(LOG, "log", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 24)                                                               \
    X(LOG1P, "log1p", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 32)                                                           \
    X(SIN, "sin", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 24)                                                               \
    X(COS, "cos", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 24)                                                               \
    X(TAN, "tan", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 32)                                                               \
    X(ASIN, "asin", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 32)                                                             \
    X(ACOS, "acos", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 34)                                                             \
    X(ATAN, "atan", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 34)                                                             \
    X(TANH, "tanh", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 24)                                                             \
    X(ERF, "erf", 1, OP_FLOAT_ONLY | OP_APPROXIMATE, 28)                                                               \
    X(ADD, "add", 2, OP_COMMUTES, 1)                                                                                   \
    X(SUBTRACT, "subtract", 2, 0, 1)                                                                                   \
    X(MULTIPLY, "multiply", 2, OP_COMMUTES, 1)                                                                         \
    X(DIVIDE, "divide", 2, OP_FLOAT_ONLY, 8)                                                                           \
    X(FLOOR_DIVIDE, "floor_divide", 2, 0, 40)                                                                          \
    X(MODULO, "modulo", 2, 0, 40) /* Takes the divisor's sign. */                                                      \
    X(POWER, "power", 2, OP_APPROXIMATE,                                                                               \
      130) /* On integers, a negative exponent gives 0 unless the base is 1 or -1. */                                  \
    X(ATAN2, "atan2", 2, OP_FLOAT_ONLY | OP_APPROXIMATE, 40)                                                           \
    X(MINIMUM, "minimum", 2, OP_COMMUTES, 2) /* Both propagate NaN. */                                                 \
    X(MAXIMUM, "maximum", 2, OP_COMMUTES, 2)                                                                           \
    X(EQUAL, "equal", 2, OP_COMMUTES | OP_COMPARES, 1)                                                                 \
    X(NOT_EQUAL, "not_equal", 2, OP_COMMUTES | OP_COMPARES, 1)                                                         \
    X(LESS, "less", 2, OP_COMPARES, 1)                                                                                 \
    X(LESS_EQUAL, "less_equal", 2, OP_COMPARES, 1)                                                                     \
    X(AND, "and", 2, OP_COMMUTES | OP_INTEGER_ONLY, 1)                                                                 \
    X(OR, "or", 2, OP_COMMUTES | OP_INTEGER_ONLY, 1)                                                                   \
    X(XOR, "xor", 2, OP_COMMUTES | OP_INTEGER_ONLY, 1)                                                                 \
    X(SHIFT_LEFT, "shift_left", 2, OP_INTEGER_ONLY, 1)                                                                 \
    X(SHIFT_RIGHT, "shift_right", 2, OP_INTEGER_ONLY, 1)                                                               \
    X(ABS_SLOPE, "abs_slope", 1, OP_FLOAT_ONLY, 3) /* The sign, but 0 for NaN, as in PyTorch. */

#define X(NAME, name, arity, flags, cost) OP_##NAME,
typedef enum { OPS(X) OP_COUNT } Op;
#undef X

typedef struct {
    const char *name;
    int arity; /* -1 for any number. */
    unsigned flags;
    int cost;
} OpInfo;

extern const OpInfo op_info[OP_COUNT];
