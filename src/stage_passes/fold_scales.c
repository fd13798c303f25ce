/* Folds a frozen scale of a sum into its frozen factor, as for batch normalisation after a convolution.
 *   before: y[i, j] = relu((sum(x[i, k] * w[j, k]) - mean[j]) * scale[j] + bias[j])
 *   after:  once: v[j, k] = w[j, k] * scale[j];  shift[j] = bias[j] - mean[j] * scale[j]
 *           y[i, j] = relu(sum(x[i, k] * v[j, k]) + shift[j])
 *
 * Without fast_math, the frozen values must show that only rounding changes. Dividing the weights by 0, for one, would
 * make a sum of opposite infinities. */
#include "program/frozen.h"

#include "cost/factors.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "program/product.h"

/* Folding a scale of s makes the terms overflow s times sooner, and infinite terms of both signs sum to NaN. So the
 * scale is limited. That of batch normalisation is at most 317 times its weight, with an epsilon of 1e-5. */
static const double largest_scale = 0x1p16;

typedef struct {
    const Plan *plan;
    Builder *builder;
    Map changing, magnitudes;
    Commands *prepare;
} Folder;

/* whole = scale * total + shift */
typedef struct {
    const Expr *whole, *scale, *shift;
} Affine;

/* The one expression that uses `x`, or NULL. */
static const Expr *only_user(Arena *arena, const Stage *stage, const Expr *x) {
    const Expr *user = NULL;
    int uses = 0;
    Exprs parts = stage_parts(arena, stage);
    FOR_EACH (store, stage->stores)
        uses += 2 * (store->value == x);
    FOR_EACH (part, parts)
        FOR_EACH (operand, (*part)->operands)
            if (*operand == x) {
                user = *part;
                uses++;
            }
    return uses == 1 ? user : NULL;
}

/* Extends `affine` by the operation that uses it, such as `* scale[j]`. The other operand must be frozen, and use only
 * indices of the weight. */
static bool extend(const Folder *folder, const Stage *stage, const Expr *weight, Affine *affine) {
    Builder *builder = folder->builder;
    const Expr *user = only_user(builder->arena, stage, affine->whole);
    if (!user || user->operands.count != 2)
        return false;
    bool is_left = user->operands.items[0] == affine->whole;
    const Expr *other = user->operands.items[is_left];
    bool scales = user->op == OP_MULTIPLY || (user->op == OP_DIVIDE && is_left);
    if (!(scales || user->op == OP_ADD || (user->op == OP_SUBTRACT && is_left)) ||
        !is_frozen(builder->arena, &folder->changing, other) ||
        exprs_without(builder->arena, other->variables, weight->variables).count)
        return false;
    if (scales)
        affine->scale = expr_binary(builder, user->op, affine->scale, other);
    if (!scales || !expr_is(affine->shift, 0))
        affine->shift = expr_binary(builder, user->op, affine->shift, other);
    affine->whole = user;
    return true;
}

/* Returns a load of `value`, from a tensor that the prepare phase fills. */
static const Expr *prepared(Folder *folder, const Command *reader, const char *name, const Expr *value) {
    Builder *builder = folder->builder;
    Exprs loads = {0};
    expr_collect_loads(builder->arena, value, &loads);
    if (!loads.count || value->op == OP_LOAD)
        return value;
    Exprs axes = sort_by_stride(builder->arena, value->variables, loads.items[0]);
    const Expr *element =
        expr_load(builder, tensor_new(builder, name, value->dtype, extents_of(builder->arena, axes)), axes.items);
    insert_early(builder->arena, folder->prepare,
                 launch_for(builder->arena, stage_map(builder, axes, element, value), reader));
    return element;
}

static bool is_safe(Folder *folder, const Expr *scaled, Affine affine) {
    Magnitudes scale = frozen_magnitudes(folder->plan, &folder->magnitudes, affine.scale);
    return scale.are_finite && scale.most <= largest_scale &&
           frozen_magnitudes(folder->plan, &folder->magnitudes, scaled).are_finite &&
           frozen_magnitudes(folder->plan, &folder->magnitudes, affine.shift).are_finite;
}

static void fold_stage(Folder *folder, const Command *command, Stage *stage) {
    Builder *builder = folder->builder;
    const Expr *product = product_of(builder->arena, stage).only_term;
    for (int side = 0; product && dtype_is_float(product->dtype) && side < 2; side++) {
        const Expr *weight = product->operands.items[side], *total = stage->reductions.items[0].total;
        if (weight->op != OP_LOAD || !is_frozen(builder->arena, &folder->changing, weight))
            continue;
        Affine affine = {total, expr_integer(builder, total->dtype, 1), expr_integer(builder, total->dtype, 0)};
        while (extend(folder, stage, weight, &affine))
            continue;
        const Expr *scaled = expr_binary(builder, OP_MULTIPLY, weight, affine.scale);
        if (!affine.scale->has_load || !(folder->plan->graph->fast_math || is_safe(folder, scaled, affine)))
            return;
        scaled = prepared(folder, command, "scaled", scaled);
        const Expr *shift = prepared(folder, command, "shift", affine.shift);
        stage_replace(builder, stage, affine.whole, expr_binary(builder, OP_ADD, total, shift));
        stage_replace(builder, stage, product,
                      expr_binary(builder, OP_MULTIPLY, product->operands.items[!side], scaled));
        return;
    }
}

static void fold_block(Folder *folder, Commands block) {
    FOR_EACH (command, block) {
        fold_block(folder, command->body);
        if (only_stage(command))
            fold_stage(folder, command, only_stage(command));
    }
}

void fold_scales(Plan *plan) {
    Commands *phases = plan->program->phases;
    Folder folder = {
        plan, plan->builder, changing_tensors(plan), {.arena = plan->builder->arena}, &phases[PHASE_PREPARE]};
    fold_block(&folder, phases[PHASE_FORWARD]);
}
