/* On a grid, moves the guards of a product into the factors that they pad, so that staging a factor decides them.
 *   before: y[p, k] = sum(x[p + r - 1] * w[k, r] if p + r >= 1 else 0)
 *   after:  y[p, k] = sum((x[p + r - 1] if p + r >= 1 else 0) * w[k, r]) */
#include "plan/plan.h"

#include "plan/command.h"
#include "plan/grid.h"

static void fold_guards(Builder *builder, Stage *stage) {
    const Expr *product = summed_product(builder, stage);
    Exprs guards = product ? reduction_guards(builder->arena, stage) : (Exprs){0};
    if (!guards.count)
        return;
    const Expr *pair[] = {product->operands.items[0], product->operands.items[1]};
    const Expr *zero = expr_integer(builder, product->dtype, 0), *rest = expr_bool(builder, true);
    FOR_EACH (guard, guards) {
        bool is_folded = false;
        for (int side = 0; side < 2; side++)
            if (is_padding_of(builder, *guard, product->operands.items[side])) {
                pair[side] = expr_select(builder, *guard, pair[side], zero);
                is_folded = true;
            }
        rest = is_folded ? rest : expr_and(builder, rest, *guard);
    }
    stage->reductions.items[0].value =
        expr_select(builder, rest, expr_binary(builder, OP_MULTIPLY, pair[0], pair[1]), zero);
}

void fold_padding(Plan *plan) {
    CommandList commands = is_grid(plan->target) ? all_commands(plan->builder->arena, plan->program) : (CommandList){0};
    FOR_EACH (command, commands) {
        Stage *stage = only_stage(*command);
        if (stage && find_grid_product(plan->builder, plan->target, stage, true, &(Factors){0}))
            fold_guards(plan->builder, stage);
    }
}
