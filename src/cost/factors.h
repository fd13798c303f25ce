/* Finds a tensor instruction's uses: sums of products of two factors that its operands can hold exactly. */
#pragma once

#include "cost/tile.h"

/* A stage as an instruction sees it. */
typedef struct {
    const Instruction *instruction;
    Exprs dimensions[DIMENSION_COUNT]; /* The indices that merge into each, outermost first. Any may have none. */
    const Expr *values[2];             /* The input and the weight, in the instruction's dtypes. */
    Exprs guards;                      /* Conditions on whole instructions, outside which they are skipped. */
    bool may_make_nan;                 /* A zero stands for a guard, beside a float that may be infinite. */
} Factors;

/* The value of `x` in `dtype`, or NULL if that dtype might not hold it exactly. */
const Expr *narrowed_value(Builder *builder, const Expr *x, DType dtype);

/* Moves the guards of a product's only term into its factors: `a[i + k] * b[k] if i + k < n` becomes
 * `(a[i + k] if i + k < n else 0) * b[k]`. Returns NULL if there are no guards. Sets `may_make_nan` as Factors does. */
const Expr *with_zeros_for_guards(Builder *builder, const Stage *stage, bool *may_make_nan);

/* Fills in the values and the guards. Returns NULL, or else why the instruction cannot compute the stage. */
const char *split_factors(Builder *builder, const Stage *stage, Factors *factors);

/* The best use of any of the target's instructions, and its cycles. Its `instruction` is NULL if there is none. */
Factors find_factors(Builder *builder, const Target *target, const Stage *stage, const LayoutOptions *options,
                     double *cycles);

/* The same for a core, if that is cheaper than the register tile. For a block of threads, choose_block_tile decides. */
Factors better_factors(Builder *builder, const Target *target, const Stage *stage, const LayoutOptions *options,
                       const Tile *tile);

/* Whether a factor reads through this load. */
bool has_operand(Arena *arena, const Expr *factor, const Expr *load);
/* Whether the weight's last block in that dimension may hold anything past the end. Extra columns are never stored, and
 * extra depth meets zeros in the input, which gives 0 unless the weight is a float. */
bool may_overhang(const Factors *factors, Dimension dimension);
/* Whether the instruction can read the factor where it is, as whole blocks in its own layout. */
bool is_laid_out_for(Builder *builder, const Factors *factors, Role role);
