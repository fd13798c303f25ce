/* Gives every intermediate its strides, in the order of the program. A contraction puts its vector axes innermost,
 * and any other stage follows what it reads, so a convolutional network turns channels-last by itself. An operand
 * that stays the same through a loop, or from call to call, is packed into panels once.
 *   before: loop: y[b, j] = sum(h[b, k] * w[k, j])
 *   after:  p[n, k, l] = w[k, 16 * n + l];  loop: y[b, j] = sum(h[b, k] * p[j // 16, k, j % 16]) */
#include "stage_passes/passes.h"

#include "cost/cycles.h"
#include "cost/factors.h"
#include "cost/knobs.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "program/fingerprint.h"

/* A block of commands that is being rebuilt. The outermost level is the prepare phase: it runs once for many calls,
 * just as the code before a loop runs once for many iterations. */
typedef struct Level {
    struct Level *outer;
    Commands *done;
    Map written; /* The tensors written anywhere in the block. */
    int depth;
    bool is_finished; /* The level's own commands are all in `done` already. */
} Level;

typedef struct {
    Plan *plan;
    Builder *builder;
    Map changing; /* The tensors that differ from call to call. */
    Map tiles;    /* From the fingerprint of a stage to its ChosenTile. */
    int depth;    /* The loops around the command in hand. */
} Arranger;

static Exprs moved_last(Arena *arena, Exprs indices, Exprs last) {
    return exprs_join(arena, exprs_without(arena, indices, last), last);
}

static void lay_out_stores(Builder *builder, const Stage *stage, const Tile *tile) {
    Arena *arena = builder->arena;
    Exprs order = stage->axes;
    const Expr *main = main_access(arena, stage);
    bool follows_main = !tile;
    FOR_EACH (axis, stage->axes)
        follows_main &= expr_uses(main, *axis);
    if (follows_main)
        order = sort_by_stride(arena, order, main);
    else if (tile && tile->vector_axes.count && exprs_find(stage->axes, tile->vector_axes.items[0]) >= 0)
        order = moved_last(arena, order, tile->vector_axes);
    FOR_EACH (store, stage->stores)
        lay_out_along(builder, store->target, order);
}

static void lay_out_by_rows(Builder *builder, const Kernel *kernel) {
    FOR_EACH (stage, kernel->stages) {
        Exprs accesses = stage_accesses(builder->arena, *stage);
        FOR_EACH (access, accesses)
            lay_out_along(builder, *access, (Exprs){0});
    }
}

/* Copies. */

/* Whether packing the value for all calls would store weights of 8 bits or fewer wider than they came. */
static bool widens_codes(Arena *arena, const Level *level, const Expr *value) {
    Exprs loads = {0};
    expr_collect_loads(arena, value, &loads);
    double bytes = typical_points(value->variables) * dtype_bytes(value->dtype);
    FOR_EACH (load, loads)
        if (!level->outer && dtype_is_byte((*load)->dtype) && bytes > 1.5 * typical_points((*load)->variables))
            return true;
    return false;
}

/* Finds how far out `x` can be computed: the outermost level such that nothing inside it changes `x`. Returns NULL if
 * `x` cannot leave `level`. */
static Level *settling_level(const Arranger *arranger, Level *level, const Expr *x) {
    Exprs loads = {0};
    expr_collect_loads(arranger->builder->arena, x, &loads);
    bool is_fixed = true;
    FOR_EACH (variable, x->variables) {
        if ((*variable)->slot >= 0 || !is_fixed_extent((*variable)->extent))
            return NULL;
        is_fixed &= expr_is_constant((*variable)->extent);
    }
    Level *found = NULL;
    for (; level->outer; found = level = level->outer)
        FOR_EACH (load, loads)
            if (map_get(&level->written, (*load)->tensor) ||
                (level->depth == 0 && (!is_fixed || map_get(&arranger->changing, (*load)->tensor))))
                return found;
    return found;
}

static void add_copy_stage(Arranger *arranger, Level *level, const Command *reader, Stage *copy) {
    Arena *arena = arranger->builder->arena;
    Tensor *tensor = copy->stores.items[0].target->tensor;
    tensor->depth = level->depth;
    if (level->outer)
        map_add(&arranger->changing, tensor);
    map_add(&level->written, tensor);
    Exprs loads = level->is_finished ? stage_loads(arena, copy) : (Exprs){0};
    bool has_producer = false;
    FOR_EACH (load, loads)
        has_producer |= map_get(&level->written, (*load)->tensor) != NULL;
    if (has_producer)
        insert_early(arena, level->done, launch_for(arena, copy, reader));
    else
        PUSH(arena, level->done, launch_for(arena, copy, reader));
}

static void transpose(Arranger *arranger, Level *level, const Command *reader, const Tile *tile, const Expr *load) {
    Builder *builder = arranger->builder;
    Tensor *source = load->tensor, *copy = tensor_like(builder, source);
    Exprs axes = axes_for(builder, source->shape), last = {0}, longer = {0};
    FOR_EACH (axis, tile->vector_axes)
        PUSH(builder->arena, &last, axes.items[exprs_find(load->operands, *axis)]);
    FOR_EACH (axis, axes) {
        if (expr_is((*axis)->extent, 1))
            *axis = index_constant(builder, 0);
        else
            PUSH(builder->arena, &longer, *axis);
    }
    const Expr *value = expr_load(builder, source, axes.items), *target = expr_load(builder, copy, axes.items);
    lay_out_along(builder, target, moved_last(builder->arena, sort_by_stride(builder->arena, longer, value), last));
    Level *settled = settling_level(arranger, level, value);
    add_copy_stage(arranger, settled ? settled : level, reader, stage_map(builder, longer, target, value));
    FOR_EACH (other, tile->transposed)
        if ((*other)->tensor == source)
            stage_replace(builder, only_stage(reader), *other, expr_load(builder, copy, (*other)->operands.items));
}

static void pack(Arranger *arranger, Level *level, const Command *reader, const Tile *tile, const Expr *operand) {
    Builder *builder = arranger->builder;
    Arena *arena = builder->arena;
    Stage *stage = only_stage(reader);
    int64_t width = (int64_t)tile->lanes * tile->vectors;
    const Expr *flat = flatten(builder, tile->vector_axes);
    const Expr *count = index_product(builder, extents_of(arena, tile->vector_axes));
    const Expr *panel = index_variable(builder, "panel", index_divide_up(builder, count, width));
    const Expr *column = index_variable(builder, "column", index_constant(builder, width));

    Exprs axes = {0}, reduced = reduction_order(arena, stage, tile);
    FOR_EACH (axis, stage->axes)
        if (expr_uses(operand, *axis) && exprs_find(tile->vector_axes, *axis) < 0)
            PUSH(arena, &axes, *axis);
    PUSH(arena, &axes, panel);
    FOR_EACH (index, reduced)
        if (expr_uses(operand, *index))
            PUSH(arena, &axes, *index);
    PUSH(arena, &axes, column);

    Tensor *packed = tensor_new(builder, "packed", operand->dtype, extents_of(arena, axes));
    packed->strides = row_major_strides(builder, packed->shape);
    packed->is_cold = level->is_finished && !arranger->depth;
    const Expr *target = expr_load(builder, packed, axes.items);
    Exprs values =
        unflatten(builder, index_add(builder, index_scale(builder, panel, width), column), tile->vector_axes);
    const Expr *value = expr_substitute(builder, operand, tile->vector_axes, values.items);
    add_copy_stage(arranger, level, reader, stage_map(builder, axes, target, value));
    const Expr *digits[] = {index_divide(builder, flat, width), index_modulo(builder, flat, width)};
    stage_replace(builder, stage, operand,
                  expr_substitute(builder, target, (Exprs){(const Expr *[]){panel, column}, 2, 2}, digits));
}

/* Tensor instructions. */

/* Packs the weight as whole blocks in the instruction's layout, with a column's blocks side by side. */
static void pack_blocks(Arranger *arranger, Level *level, const Command *reader, const Factors *factors) {
    Builder *builder = arranger->builder;
    Arena *arena = builder->arena;
    Stage *stage = only_stage(reader);
    const Expr *weight = factors->values[ROLE_WEIGHT], *flat[DIMENSION_COUNT], *places[DIMENSION_COUNT];
    if (weight->op == OP_CAST && widens_codes(arena, level, weight))
        weight = weight->operands.items[0];
    if (widens_codes(arena, level, weight))
        return;
    Exprs axes = {0}, subscripts = {0};
    for (Dimension dimension = DIMENSION_COLUMNS; dimension <= DIMENSION_DEPTH; dimension++) {
        Exprs indices = factors->dimensions[dimension];
        Exprs others = exprs_without(arena, dimension == DIMENSION_DEPTH ? stage->reduced : stage->axes, indices);
        FOR_EACH (index, others)
            if (expr_uses(weight, *index)) {
                PUSH(arena, &axes, *index);
                PUSH(arena, &subscripts, *index);
            }
        int64_t size = factors->instruction->sizes[dimension];
        const Expr *count = index_product(builder, extents_of(arena, indices));
        bool may_pad = may_overhang(factors, dimension) && !arranger->plan->target->scratchpads.count;
        if (!expr_is(index_modulo(builder, count, size), 0) && !may_pad)
            return;
        PUSH(arena, &axes, index_variable(builder, "block", index_divide_up(builder, count, size)));
        places[dimension] = index_scale(builder, axes.items[axes.count - 1], size);
        flat[dimension] = flatten(builder, indices);
        PUSH(arena, &subscripts, index_divide(builder, flat[dimension], size));
    }
    FOR_EACH (digit, factors->instruction->operands[ROLE_WEIGHT].layout) {
        const Expr *axis = index_variable(builder, "digit", index_constant(builder, digit->size));
        PUSH(arena, &axes, axis);
        places[digit->dimension] =
            index_add(builder, places[digit->dimension], index_scale(builder, axis, digit->step));
        PUSH(arena, &subscripts,
             index_modulo(builder, index_divide(builder, flat[digit->dimension], digit->step), digit->size));
    }
    const Expr *value = weight;
    for (Dimension dimension = DIMENSION_COLUMNS; dimension <= DIMENSION_DEPTH; dimension++)
        value = expr_substitute(builder, value, factors->dimensions[dimension],
                                unflatten(builder, places[dimension], factors->dimensions[dimension]).items);
    Tensor *packed = tensor_new(builder, "packed", weight->dtype, extents_of(arena, axes));
    packed->strides = row_major_strides(builder, packed->shape);
    packed->is_cold = level->is_finished && !arranger->depth;
    Stage *copy = stage_map(builder, axes, expr_load(builder, packed, axes.items), value);
    drop_unit_axes(builder, copy);
    add_copy_stage(arranger, level, reader, copy);
    Reduction *sum = stage->reductions.items;
    const Expr *factor = expr_cast(builder, expr_load(builder, packed, subscripts.items), sum->value->dtype);
    sum->value =
        expr_binary(builder, OP_MULTIPLY, expr_cast(builder, factors->values[ROLE_INPUT], factor->dtype), factor);
    FOR_EACH (guard, factors->guards)
        sum->value = expr_select(builder, *guard, sum->value, expr_integer(builder, factor->dtype, 0));
}

/* Returns false if the tile is better. */
static bool arrange_for_instruction(Arranger *arranger, Level *level, const Command *command,
                                    const LayoutOptions *options, const Tile *tile) {
    Builder *builder = arranger->builder;
    Stage *stage = only_stage(command);
    Factors factors = better_factors(builder, arranger->plan->target, stage, options, tile);
    if (!factors.instruction)
        return false;
    lay_out_stores(builder, stage, &(Tile){.vector_axes = factors.dimensions[DIMENSION_COLUMNS]});
    Level *settled = settling_level(arranger, level, factors.values[ROLE_WEIGHT]);
    if (settled && !is_laid_out_for(builder, &factors, ROLE_WEIGHT))
        pack_blocks(arranger, settled, command, &factors);
    return true;
}

/* Equal stages. */

typedef struct {
    Tile tile;
    Exprs parts; /* The fingerprint's parts, for the stage that the tile was chosen for. */
} ChosenTile;

static Exprs corresponding(Arena *arena, Exprs list, Exprs from, Exprs to) {
    list = exprs_copy(arena, list);
    FOR_EACH (x, list)
        *x = to.items[exprs_find(from, *x)];
    return list;
}

static Tile choose_tile_once(Arranger *arranger, const Stage *stage, const LayoutOptions *options) {
    Builder *builder = arranger->builder;
    Arena *arena = builder->arena;
    if (stage->knobs)
        return choose_tile(builder, arranger->plan->target, stage, options);
    LOCAL_ARENA(scratch, arena);
    Fingerprint fingerprint = fingerprint_new(scratch);
    fingerprint_stage(&fingerprint, stage);
    FOR_EACH (tensor, options->settled)
        fingerprint_tensor(&fingerprint, *tensor);
    void **known = fingerprint_look_up(&fingerprint, &arranger->tiles);
    if (!*known) {
        ChosenTile first = {choose_tile(builder, arranger->plan->target, stage, options),
                            exprs_copy(arena, fingerprint.parts)};
        *known = arena_copy(arena, &first, sizeof first);
    }
    const ChosenTile *chosen = *known;
    Tile tile = chosen->tile;
    tile.vector_axes = corresponding(arena, tile.vector_axes, chosen->parts, fingerprint.parts);
    tile.row_axes = corresponding(arena, tile.row_axes, chosen->parts, fingerprint.parts);
    tile.transposed = corresponding(arena, tile.transposed, chosen->parts, fingerprint.parts);
    return tile;
}

/* The walk. */

static void arrange_reduction(Arranger *arranger, Level *level, const Command *command) {
    Builder *builder = arranger->builder;
    Stage *stage = only_stage(command);
    LayoutOptions options = {0};
    Product product = product_of(builder->arena, stage);
    FOR_EACH (load, product.operands)
        if (settling_level(arranger, level, *load))
            PUSH(builder->arena, &options.settled, (*load)->tensor);
    if (product.is_contraction)
        stage->knobs = knobs_at(arranger->plan->program->advisor, builder->arena, "layout", &stage, 1);
    else
        lay_out_stores(builder, stage, NULL);
    Tile tile = choose_tile_once(arranger, stage, &options);
    stage->knobs = NULL;
    if (arrange_for_instruction(arranger, level, command, &options, &tile))
        return;
    lay_out_stores(builder, stage, &tile);
    FOR_EACH (load, product.operands) {
        const Expr *operand = operand_around(builder->arena, stage, *load);
        bool is_packed = tile.packs && is_vector_operand(stage, &tile, *load) &&
                         exprs_find(stage->axes, tile.vector_axes.items[0]) >= 0;
        Level *settled = is_packed ? settling_level(arranger, level, operand) : NULL;
        /* Panels span every vector axis, even one that the operand lacks, and preparing knows no run-time size. */
        if (settled && !settled->outer &&
            !expr_is_constant(index_product(builder, extents_of(builder->arena, tile.vector_axes))))
            settled = NULL;
        if (settled)
            pack(arranger, settled, command, &tile, widens_codes(builder->arena, settled, operand) ? *load : operand);
        else if (exprs_find(tile.transposed, *load) >= 0 &&
                 exprs_find(reduction_loads(builder->arena, stage), *load) >= 0) /* Or it shares an earlier copy. */
            transpose(arranger, level, command, &tile, *load);
    }
    /* A transposed operand opens up tiles that could not be priced before, so the scheduler searches again. */
    if (!tile.transposed.count)
        stage->tile = arena_copy(builder->arena, &tile, sizeof tile);
}

static void arrange_block(Arranger *arranger, Level *outer, Commands *block, int depth) {
    Builder *builder = arranger->builder;
    Commands commands = *block;
    *block = (Commands){0};
    Level level = {outer, block, {.arena = builder->arena}, depth, false};
    Tensors written = command_effects(builder->arena, &(Command){.body = commands}).writes;
    FOR_EACH (tensor, written)
        map_add(&level.written, *tensor);
    FOR_EACH (command, commands) {
        arranger->depth = depth;
        Stage *stage = only_stage(command);
        Exprs loads = stage ? stage_loads(builder->arena, stage) : (Exprs){0};
        FOR_EACH (load, loads)
            lay_out_along(builder, *load, (Exprs){0});
        if (command->kind == COMMAND_LOOP)
            arrange_block(arranger, &level, &command->body, depth + 1);
        else if (stage && stage->reductions.count)
            arrange_reduction(arranger, &level, command);
        else if (stage)
            lay_out_stores(builder, stage, NULL);
        else if (command->kernel)
            lay_out_by_rows(builder, command->kernel);
        PUSH(builder->arena, block, *command);
    }
    FOR_EACH (tensor, written) /* add_copy_stage has noted the copies. */
        if (outer && depth == 0)
            map_add(&arranger->changing, *tensor);
}

void choose_layouts(Plan *plan) {
    Arranger arranger = {.plan = plan, .builder = plan->builder, .changing.arena = plan->builder->arena};
    arranger.tiles.arena = plan->builder->arena;
    Commands *phases = plan->program->phases;
    FOR_EACH (input, plan->graph->inputs)
        if (input->phase != PHASE_PREPARE)
            map_add(&arranger.changing, input->tensor);
    arrange_block(&arranger, NULL, &phases[PHASE_PREPARE], 0);
    Level prepare = {.done = &phases[PHASE_PREPARE], .written.arena = plan->builder->arena, .is_finished = true};
    Tensors prepared = command_effects(plan->builder->arena, &(Command){.body = phases[PHASE_PREPARE]}).writes;
    FOR_EACH (tensor, prepared)
        map_add(&prepare.written, *tensor);
    arrange_block(&arranger, &prepare, &phases[PHASE_FORWARD], 0);
    arrange_block(&arranger, &prepare, &phases[PHASE_BACKWARD], 0);
}
