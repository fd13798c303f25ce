/* Pads an operand of a convolution with zeros, where guards only keep the reads inside it. Transposed convolutions and
 * the gradients of convolutions have such guards, and without them any axis can be a vector or a row of the tile.
 *   before: y[c, p] = sum(x[k, p - r] * w[k, c, r] if 0 <= p - r < 30)
 *   after:  z[k, j] = x[k, j - 2] if 2 <= j < 32 else 0;  y[c, p] = sum(z[k, p - r + 2] * w[k, c, r])
 * The reduction remembers the guards, and a tile whose total is NaN runs again with them. See Reduction.is_real. */
#include "stage_passes/passes.h"

#include "cost/cycles.h"
#include "ir/product.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "program/product.h"

/* How one axis of the operand is padded. */
typedef struct {
    const Expr *first, *extent; /* Of the positions that the copy holds. */
    Exprs guards;
} Padding;

/* Whether the guard compares the subscript with a size. */
static bool is_bound_on(Builder *builder, const Expr *guard, const Expr *subscript) {
    return guard->op == OP_NONNEGATIVE &&
           (index_is_size(index_subtract(builder, guard->operands.items[0], subscript)) ||
            index_is_size(index_add(builder, guard->operands.items[0], subscript)));
}

static Padding padding_of(Builder *builder, const Stage *stage, const Expr *load, int axis, Exprs guards) {
    const Expr *subscript = load->operands.items[axis], *zero = index_constant(builder, 0);
    Padding none = {zero, load->tensor->shape.items[axis], {0}};
    if (subscript->has_load || !expr_uses_any(subscript, stage->axes) || !expr_uses_any(subscript, stage->reduced))
        return none;
    Exprs indices = stage_indices(builder->arena, stage), bounds = {0};
    FOR_EACH (guard, guards)
        if (is_bound_on(builder, *guard, subscript))
            PUSH(builder->arena, &bounds, *guard);
    const Expr *first = index_bound(builder, subscript, indices, false);
    const Expr *last = index_bound(builder, subscript, indices, true);
    if (!bounds.count || !first || !last || !index_is_size(first) || !index_is_size(last))
        return none;
    return (Padding){first, index_max(builder, index_offset(builder, index_subtract(builder, last, first), 1), zero),
                     bounds};
}

/* The same guard, on a position instead of the subscript. */
static const Expr *guard_at(Builder *builder, const Expr *guard, const Expr *subscript, const Expr *position) {
    const Expr *tested = guard->operands.items[0], *move = index_subtract(builder, position, subscript);
    bool rises = index_is_size(index_subtract(builder, tested, subscript));
    return index_nonnegative(builder, rises ? index_add(builder, tested, move) : index_subtract(builder, tested, move));
}

static double share_within(Exprs guards) {
    double share = 1;
    FOR_EACH (guard, guards)
        share *= typical_share(*guard);
    return share;
}

/* Makes the stage read a padded copy, and returns the stage that fills it. Returns NULL if that would not pay. */
static Stage *pad_operand(const Plan *plan, Stage *stage, const Expr *load, Exprs guards, int depth) {
    Builder *builder = plan->builder;
    Arena *arena = builder->arena;
    const Costs *costs = &plan->target->costs;
    Padding *paddings = NEW_ARRAY(arena, Padding, load->operands.count);
    Exprs dropped = {0}, shape = {0};
    /* A guard on an outer axis can still skip whole tiles, so it stays unless it skips little. */
    for (int n = load->operands.count - 1; n >= 0; n--) {
        paddings[n] = padding_of(builder, stage, load, n, exprs_without(arena, guards, dropped));
        if (share_within(paddings[n].guards) < (dropped.count ? costs->outer_real_share : costs->least_real_share))
            paddings[n] = padding_of(builder, stage, load, n, (Exprs){0});
        dropped = exprs_join(arena, dropped, paddings[n].guards);
        shape = exprs_prepend(arena, paddings[n].extent, shape);
    }
    double reuse = typical_points(stage_indices(arena, stage)) / typical_elements(load->tensor);
    if (!dropped.count || reuse < costs->padding_reuse)
        return NULL;

    Exprs axes = axes_for(builder, shape), positions = {0}, subscripts = {0}, inside = {0};
    for (int n = 0; n < axes.count; n++) {
        PUSH(arena, &positions, index_add(builder, axes.items[n], paddings[n].first));
        PUSH(arena, &subscripts, index_subtract(builder, load->operands.items[n], paddings[n].first));
        FOR_EACH (guard, paddings[n].guards)
            PUSH(arena, &inside, guard_at(builder, *guard, load->operands.items[n], positions.items[n]));
    }
    Tensor *padded = tensor_new(builder, "padded", load->dtype, shape);
    padded->depth = depth;
    const Expr *zero = expr_integer(builder, load->dtype, 0);
    Reduction *sum = stage->reductions.items;
    sum->value = expr_select(builder, expr_all(builder, exprs_without(arena, guards, dropped)),
                             value_under(builder, sum, guards), zero);
    stage_replace(builder, stage, load, expr_load(builder, padded, subscripts.items));
    sum->is_real = expr_all(builder, dropped);
    const Expr *value =
        expr_select(builder, expr_all(builder, inside), expr_load(builder, load->tensor, positions.items), zero);
    Stage *copy = stage_map(builder, axes, expr_load(builder, padded, axes.items), value);
    drop_unit_axes(builder, copy);
    return copy;
}

/* A tensor instruction folds guards into its own staging. */
static bool has_instruction_for(const Target *target, DType dtype) {
    FOR_EACH (instruction, target->instructions)
        if (instruction->operands[ROLE_INPUT].dtype == dtype)
            return true;
    return false;
}

static Stage *pad_a_factor(const Plan *plan, Stage *stage, int depth) {
    Product product = product_of(plan->builder->arena, stage);
    const Expr *term = product.only_term;
    if (!term || !product.is_contraction || !product.guards.count || !dtype_is_float(term->dtype) ||
        has_instruction_for(plan->target, term->dtype))
        return NULL;
    Stage *copy = NULL;
    FOR_EACH (factor, term->operands)
        if (!copy && (*factor)->op == OP_LOAD && !stage_writes(stage, (*factor)->tensor))
            copy = pad_operand(plan, stage, *factor, product.guards, depth);
    return copy;
}

static void pad_within(const Plan *plan, Commands *block, int depth) {
    Arena *arena = plan->builder->arena;
    Commands commands = *block;
    *block = (Commands){0};
    FOR_EACH (command, commands) {
        pad_within(plan, &command->body, depth + 1);
        Stage *copy = only_stage(command) ? pad_a_factor(plan, only_stage(command), depth) : NULL;
        if (copy)
            PUSH(arena, block, launch_for(arena, copy, command));
        PUSH(arena, block, *command);
    }
}

/* Other devices put the zeros in as they stage the operand. */
void guards_to_zeros(Plan *plan) {
    for (Phase phase = 0; phase < PHASE_COUNT && !plan->target->offload && !plan->target->scratchpads.count; phase++)
        pad_within(plan, &plan->program->phases[phase], 0);
}
