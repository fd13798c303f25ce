#include "cost/factors.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

/* Values. */

static bool holds_all_of(DType wide, DType narrow) {
    if (narrow == DTYPE_BOOL || wide == narrow)
        return true;
    if (dtype_is_float(wide) != dtype_is_float(narrow) || dtype_bytes(wide) <= dtype_bytes(narrow))
        return false;
    return dtype_class(wide) != CLASS_UNSIGNED || dtype_class(narrow) == CLASS_UNSIGNED;
}

const Expr *narrowed_value(Builder *builder, const Expr *x, DType dtype) {
    const Expr **operands = x->operands.items;
    if (x->dtype == dtype)
        return x;
    if (expr_is(x, 0))
        return expr_integer(builder, dtype, 0);
    if (x->op == OP_CAST && holds_all_of(x->dtype, operands[0]->dtype))
        return holds_all_of(dtype, operands[0]->dtype) ? expr_cast(builder, operands[0], dtype)
                                                       : narrowed_value(builder, operands[0], dtype);
    if (x->op != OP_SELECT)
        return NULL;
    const Expr *chosen = narrowed_value(builder, operands[1], dtype),
               *otherwise = narrowed_value(builder, operands[2], dtype);
    return chosen && otherwise ? expr_select(builder, operands[0], chosen, otherwise) : NULL;
}

static Dimension unused_by(Role role) {
    return role == ROLE_INPUT ? DIMENSION_COLUMNS : DIMENSION_ROWS;
}

static bool varies_within(const Factors *factors, const Expr *guard) {
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        if (factors->instruction->sizes[dimension] > 1 && expr_uses_any(guard, factors->dimensions[dimension]))
            return true;
    return false;
}

static const Expr *zero_unless(Builder *builder, const Expr *guard, const Expr *value) {
    return expr_select(builder, guard, value, expr_integer(builder, value->dtype, 0));
}

/* A skipped term becomes a product with zero. Returns false if the guard needs both rows and columns. */
static bool fold_guard(Builder *builder, Factors *factors, const Expr *guard) {
    int count = 0;
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++) {
        const Expr **value = &factors->values[role];
        if (expr_uses_any(guard, factors->dimensions[unused_by(role)]) || (count && !dtype_is_float((*value)->dtype)))
            continue;
        *value = zero_unless(builder, guard, *value);
        count++;
    }
    factors->may_make_nan |= count == 1 && dtype_is_float(factors->values[ROLE_INPUT]->dtype);
    return count;
}

static bool take_factors(Builder *builder, Factors *factors, const Expr *input, const Expr *weight) {
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++) {
        const Expr *value = role == ROLE_INPUT ? input : weight;
        factors->values[role] = narrowed_value(builder, value, factors->instruction->operands[role].dtype);
        if (!factors->values[role] || expr_uses_any(value, factors->dimensions[unused_by(role)]))
            return false;
    }
    return true;
}

const Expr *with_zeros_for_guards(Builder *builder, const Stage *stage, bool *may_make_nan) {
    Arena *arena = builder->arena;
    const Expr *product = product_of(builder->arena, stage).only_term;
    Exprs guards = product ? reduction_guards(arena, stage) : (Exprs){0};
    if (!guards.count)
        return NULL;
    const Expr *pair[] = {product->operands.items[0], product->operands.items[1]}, *rest = expr_bool(builder, true);
    FOR_EACH (guard, guards) {
        int count = 0;
        for (int side = 0; side < 2; side++)
            if (!expr_uses_any(*guard, exprs_without(arena, stage_indices(arena, stage), pair[side]->variables))) {
                pair[side] = zero_unless(builder, *guard, pair[side]);
                count++;
            }
        *may_make_nan |= count == 1 && dtype_is_float(product->dtype);
        rest = count ? rest : expr_and(builder, rest, *guard);
    }
    return zero_unless(builder, rest, expr_binary(builder, OP_MULTIPLY, pair[0], pair[1]));
}

const char *split_factors(Builder *builder, const Stage *stage, Factors *factors) {
    const InstructionOperand *operands = factors->instruction->operands;
    const Expr *product = product_of(builder->arena, stage).only_term;
    if (!product)
        return "the kernel is not one sum of products over a rectangle";
    const Expr **pair = product->operands.items;
    if (product->dtype != operands[ROLE_ACCUMULATOR].dtype ||
        (!take_factors(builder, factors, pair[0], pair[1]) && !take_factors(builder, factors, pair[1], pair[0])))
        return format_string(builder->arena,
                             "it sums in %s the products of %s values that are the same in every column and %s values "
                             "that are the same in every row",
                             dtype_name(operands[ROLE_ACCUMULATOR].dtype), dtype_name(operands[ROLE_INPUT].dtype),
                             dtype_name(operands[ROLE_WEIGHT].dtype));
    Exprs guards = reduction_guards(builder->arena, stage);
    factors->guards = (Exprs){0};
    factors->may_make_nan = false;
    FOR_EACH (guard, guards)
        if (!varies_within(factors, *guard))
            PUSH(builder->arena, &factors->guards, *guard);
        else if (!fold_guard(builder, factors, *guard))
            return "a condition skips only some of the terms of one instruction";
    return NULL;
}

bool has_operand(Arena *arena, const Expr *factor, const Expr *load) {
    return exprs_find(expr_parts(arena, factor), load) >= 0;
}

/* Layouts. */

bool may_overhang(const Factors *factors, Dimension dimension) {
    return factors->dimensions[dimension].count == 1 && !dtype_is_float(factors->values[ROLE_WEIGHT]->dtype);
}

bool is_laid_out_for(Builder *builder, const Factors *factors, Role role) {
    const Expr *load = factors->values[role];
    if (load->op != OP_LOAD || !has_layout(load->tensor) ||
        !expr_is(bounds_condition(builder, load, factors->guards), true))
        return false;
    const Expr *address = address_of(builder, load), *offset = index_constant(builder, 0);
    const Expr *within[DIMENSION_COUNT];
    Exprs digits = {0}, zeros = {0};
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        within[dimension] = offset;
    FOR_EACH (digit, factors->instruction->operands[role].layout) {
        const Expr *variable = index_variable(builder, "digit", index_constant(builder, digit->size));
        PUSH(builder->arena, &digits, variable);
        PUSH(builder->arena, &zeros, index_constant(builder, 0));
        within[digit->dimension] =
            index_add(builder, within[digit->dimension], index_scale(builder, variable, digit->step));
    }
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        int64_t size = factors->instruction->sizes[dimension];
        Exprs indices = factors->dimensions[dimension];
        const Expr *count = index_product(builder, extents_of(builder->arena, indices));
        if (size == 1 || dimension == unused_by(role))
            continue;
        bool is_whole = expr_is(index_modulo(builder, count, size), 0);
        if (!is_whole && !(role == ROLE_WEIGHT && may_overhang(factors, dimension)))
            return false;
        const Expr *block = index_variable(builder, "block", index_divide_up(builder, count, size));
        const Expr *flat = index_add(builder, index_scale(builder, block, size), within[dimension]);
        Exprs values = unflatten(builder, flat, indices);
        address = expr_substitute(builder, address, indices, values.items);
        if (!is_whole &&
            !expr_is(bounds_condition(builder, expr_substitute(builder, load, indices, values.items), factors->guards),
                     true))
            return false;
    }
    const Expr *first = expr_substitute(builder, address, digits, zeros.items);
    return index_subtract(builder, address, first) == flatten(builder, digits);
}

/* The search. */

/* The indices, ordered as they lie in the factor's memory. */
static Exprs in_memory_order(Arena *arena, Exprs indices, const Expr *factor) {
    Exprs loads = {0};
    expr_collect_loads(arena, factor, &loads);
    return loads.count ? sort_by_stride(arena, indices, loads.items[loads.count - 1]) : indices;
}

static double padded(Exprs indices, int64_t size) {
    return ceil(typical_points(indices) / (double)size) * (double)size;
}

/* Picks the indices that fill one dimension of an instruction. The longest index alone needs no division to address.
 * But a merge of the last few wins if it pads much less, as p * q of a 7 x 7 image does for 16 rows. */
static Exprs fill_dimension(Exprs indices, int64_t size) {
    Exprs longest = {0}, merged = {indices.items + indices.count, 0, 0};
    FOR_EACH (index, indices)
        if (!longest.count || typical_value((*index)->extent) >= typical_points(longest))
            longest = (Exprs){index, 1, 0};
    while (merged.count < indices.count && (!merged.count || can_merge_inside(merged.items[0])))
        merged = (Exprs){merged.items - 1, merged.count + 1, 0};
    double waste = padded(longest, size) / typical_points(longest);
    return waste > 1.25 * padded(merged, size) / typical_points(merged) ? merged : longest;
}

static double staging_cycles(Builder *builder, const Costs *costs, const Stage *stage, const Factors *factors,
                             Role role) {
    if (is_laid_out_for(builder, factors, role))
        return 0;
    bool is_merged = false;
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        is_merged |= dimension != unused_by(role) && factors->dimensions[dimension].count > 1;
    return points_used(builder->arena, stage, factors->values[role]) *
           (is_merged ? costs->gathered_staging_cycles : costs->staging_cycles);
}

static bool is_settled(Arena *arena, const LayoutOptions *options, const Expr *factor) {
    Exprs loads = {0};
    expr_collect_loads(arena, factor, &loads);
    FOR_EACH (load, loads)
        if (options && tensors_find(options->settled, (*load)->tensor) < 0)
            return false;
    return options;
}

static double price(Builder *builder, const Costs *costs, const Stage *stage, const LayoutOptions *options,
                    const Factors *factors) {
    const Instruction *instruction = factors->instruction;
    double count = typical_points(stage_indices(builder->arena, stage));
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        int64_t size = instruction->sizes[dimension];
        Exprs indices = factors->dimensions[dimension];
        count *= padded(indices, size) / typical_points(indices) / (double)size;
    }
    FOR_EACH (guard, factors->guards)
        count *= typical_share(*guard);
    bool transposes = unit_axis(stage) && exprs_find(factors->dimensions[DIMENSION_COLUMNS], unit_axis(stage)) < 0;
    bool packs_once = is_settled(builder->arena, options, factors->values[ROLE_WEIGHT]);
    return count * instruction->cycles +
           typical_points(stage->axes) * (transposes ? costs->transposed_total_cycles : costs->total_cycles) +
           staging_cycles(builder, costs, stage, factors, ROLE_INPUT) +
           (packs_once ? 0 : staging_cycles(builder, costs, stage, factors, ROLE_WEIGHT));
}

Factors find_factors(Builder *builder, const Target *target, const Stage *stage, const LayoutOptions *options,
                     double *cycles) {
    Arena *arena = builder->arena;
    Factors best = {0};
    *cycles = INFINITY;
    const Expr *product = target->instructions.count ? product_of(builder->arena, stage).only_term : NULL;
    for (int side = 0; product && side < 2; side++) {
        const Expr *input = product->operands.items[side], *weight = product->operands.items[1 - side];
        Exprs all[DIMENSION_COUNT];
        for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
            all[dimension] = in_memory_order(arena, product_dimension(arena, stage, input, weight, dimension),
                                             dimension == DIMENSION_COLUMNS ? weight : input);
        FOR_EACH (instruction, target->instructions) {
            Factors factors = {.instruction = instruction};
            if (!all[DIMENSION_DEPTH].count || !take_factors(builder, &factors, input, weight))
                continue;
            for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
                factors.dimensions[dimension] = fill_dimension(all[dimension], instruction->sizes[dimension]);
            /* Zeros for a guard could make NaN of an infinite factor. A core has other ways to run the stage. */
            if (split_factors(builder, stage, &factors) || factors.may_make_nan)
                continue;
            double cost = price(builder, &target->costs, stage, options, &factors);
            if (cost < *cycles) {
                *cycles = cost;
                best = factors;
            }
        }
    }
    return best;
}

Factors better_factors(Builder *builder, const Target *target, const Stage *stage, const LayoutOptions *options,
                       const Tile *tile) {
    double cycles;
    if (target->block_threads)
        return (Factors){0};
    Factors factors = find_factors(builder, target, stage, options, &cycles);
    /* The core that drives a matrix unit never beats the unit, so the tuner need not try it. */
    Knobs *knobs = target->transfers.load ? NULL : stage->knobs;
    return factors.instruction && knob_flag(knobs, "instruction", cycles < tile->cycles) ? factors : (Factors){0};
}
