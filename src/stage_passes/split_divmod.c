/* Splits an index that is divided by a size into its quotient and remainder, so that subscripts become sums.
 *   before: y[i] = x[i // 2, i % 2] for i < 8
 *   after:  y[2 * i + j] = x[i, j] for i < 4, j < 2
 * This is also what lets the gradient of a strided convolution treat each residue as a dense convolution. */
#include "stage_passes/passes.h"

#include "ir/index.h"
#include "ir/product.h"
#include "program/command.h"

/* If `part` is a quotient or a remainder that uses `index`: the number of steps of `index` after which the remainder
 * repeats. Otherwise 0. */
static int64_t period_in(const Expr *part, const Expr *index) {
    if (part->dtype != DTYPE_INDEX || (part->op != OP_FLOOR_DIVIDE && part->op != OP_MODULO) ||
        !expr_is_constant(part->operands.items[1]))
        return 0;
    int64_t divisor = part->operands.items[1]->value.integer;
    int64_t coefficient = index_coefficient(part->operands.items[0], index);
    return coefficient ? divisor / greatest_common_divisor(divisor, coefficient) : 0;
}

/* The run-time size that `part` divides `index` by, or NULL. */
static const Expr *size_dividing(const Expr *part, const Expr *index) {
    bool is_division = part->dtype == DTYPE_INDEX && (part->op == OP_FLOOR_DIVIDE || part->op == OP_MODULO);
    const Expr *divisor = is_division ? part->operands.items[1] : NULL;
    bool is_by_size = divisor && !expr_is_constant(divisor) && index_is_size(divisor);
    return is_by_size && index_coefficient(part->operands.items[0], index) ? divisor : NULL;
}

static bool divides(Builder *builder, const Expr *period, const Expr *index) {
    return index_is_multiple(builder, index->extent, period);
}

/* The longest constant period, or else a run-time size; or NULL. */
static const Expr *choose_period(Builder *builder, const Stage *stage, Exprs parts, const Expr *index) {
    bool may_overhang = exprs_find(stage->axes, index) >= 0 && stage->reductions.count;
    int64_t chosen = 0;
    const Expr *size = NULL;
    FOR_EACH (part, parts) {
        int64_t period = period_in(*part, index);
        if (period > 1 && period < index->extent->max && period > chosen &&
            (divides(builder, index_constant(builder, period), index) || (may_overhang && period <= UNROLLED_EXTENT)))
            chosen = period;
        const Expr *divisor = size_dividing(*part, index);
        if (!size && divisor && divides(builder, divisor, index))
            size = divisor;
    }
    return chosen ? index_constant(builder, chosen) : size;
}

static void split(Builder *builder, Stage *stage, Exprs *indices, int position, const Expr *period) {
    const Expr *index = indices->items[position];
    bool is_even = divides(builder, period, index);
    const Expr *count = is_even ? expr_binary(builder, OP_FLOOR_DIVIDE, index->extent, period)
                                : index_divide_up(builder, index->extent, period->max);
    const Expr *quotient = index_variable(builder, index->name, count);
    const Expr *remainder = index_variable(builder, index->name, period);
    const Expr *whole = index_add(builder, index_multiply(builder, quotient, period), remainder);
    stage_replace(builder, stage, index, whole);
    if (!is_even)
        FOR_EACH (store, stage->stores)
            store->guard = expr_and(builder, store->guard, index_less(builder, whole, index->extent));
    PUSH(builder->arena, indices, remainder);
    for (int n = indices->count - 1; n > position; n--)
        indices->items[n] = indices->items[n - 1];
    indices->items[position] = quotient;
    indices->items[position + 1] = remainder;
}

static bool split_one(Builder *builder, Stage *stage) {
    Exprs parts = stage_parts(builder->arena, stage);
    Exprs *lists[] = {&stage->axes, &stage->reduced};
    for (int list = 0; list < COUNT_OF(lists); list++)
        for (int n = 0; n < lists[list]->count; n++) {
            const Expr *period = choose_period(builder, stage, parts, lists[list]->items[n]);
            if (period) {
                split(builder, stage, lists[list], n, period);
                return true;
            }
        }
    return false;
}

void split_stage_divmod(Builder *builder, Stage *stage) {
    enum { MOST_SPLITS = 8 };
    for (int splits = 0; splits < MOST_SPLITS && split_one(builder, stage);)
        splits++;
}

void split_divmod(Plan *plan) {
    CommandList commands = all_commands(plan->builder->arena, plan->program);
    FOR_EACH (command, commands)
        if (only_stage(*command) && is_rectangular(plan->builder->arena, only_stage(*command)))
            split_stage_divmod(plan->builder, only_stage(*command));
}
