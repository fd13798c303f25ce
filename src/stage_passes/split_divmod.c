/* Splits an index that is divided by a constant into its quotient and remainder, so that subscripts become sums.
 *   before: y[i] = x[i // 2, i % 2] for i < 8
 *   after:  y[2 * i + j] = x[i, j] for i < 4, j < 2
 * This is also what lets the gradient of a strided convolution treat each residue as a dense convolution. */
#include "stage_passes/passes.h"

#include "ir/index.h"
#include "program/command.h"

/* The period with which `part`, if it divides `index`, repeats; or else 0. */
static int64_t period_in(const Expr *part, const Expr *index) {
    if (part->dtype != DTYPE_INDEX || (part->op != OP_FLOOR_DIVIDE && part->op != OP_MODULO) ||
        !expr_is_constant(part->operands.items[1]))
        return 0;
    int64_t divisor = part->operands.items[1]->value.integer;
    int64_t coefficient = index_coefficient(part->operands.items[0], index);
    return coefficient ? divisor / greatest_common_divisor(divisor, coefficient) : 0;
}

static bool divides(Builder *builder, int64_t period, const Expr *index) {
    return expr_is(index_modulo(builder, index->extent, period), 0);
}

static int64_t choose_period(Builder *builder, const Stage *stage, Exprs parts, const Expr *index) {
    bool may_overhang = exprs_find(stage->axes, index) >= 0 && stage->reductions.count;
    int64_t chosen = 0;
    FOR_EACH (part, parts) {
        int64_t period = period_in(*part, index);
        if (period > 1 && period < index->extent->max && period > chosen &&
            (divides(builder, period, index) || (may_overhang && period <= UNROLLED_EXTENT)))
            chosen = period;
    }
    return chosen;
}

static void split(Builder *builder, Stage *stage, Exprs *indices, int position, int64_t period) {
    const Expr *index = indices->items[position];
    const Expr *quotient = index_variable(builder, index->name, index_divide_up(builder, index->extent, period));
    const Expr *remainder = index_variable(builder, index->name, index_constant(builder, period));
    const Expr *whole = index_add(builder, index_scale(builder, quotient, period), remainder);
    stage_replace(builder, stage, index, whole);
    if (!divides(builder, period, index))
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
            int64_t period = choose_period(builder, stage, parts, lists[list]->items[n]);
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
