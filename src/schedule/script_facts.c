/* The built-ins of the schedule language that tell about the kernel, the target and the tile that suits both. */
#include "schedule/scripting.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "plan/grid.h"
#include "schedule/scheduler.h"
#include "target/cost.h"

#include <math.h>
#include <string.h>

/* The trips of a loop whose extent has no bound. It is larger than any block, so such a loop is always split. */
enum { MANY_TRIPS = 1 << 30 };
/* On a grid, for one element of each staged operand. */
enum { MOST_STAGED_BYTES = 24 };

static Value new_record(Elaborator *self) {
    return collection_value(self, VALUE_DICT, (Values){0});
}

static void put(Elaborator *self, Value record, const char *field, Value value) {
    put_key(self, NOWHERE, record, string_value(field), value);
}

static Value integers_value(Elaborator *self, const int64_t *integers, int count) {
    Values values = {0};
    for (int n = 0; n < count; n++)
        PUSH(self->arena, &values, integer_value(self, integers[n]));
    return collection_value(self, VALUE_LIST, values);
}

/* The target. */

static int64_t room_for(const Target *target, Role role) {
    const Memory *scratchpad = target_scratchpad(target, role_names[role]);
    if (!scratchpad)
        return target->memories.items[1].bytes;
    int sharers = __builtin_popcount(scratchpad->roles);
    return scratchpad->bytes / (sharers ? sharers : 1);
}

static Value run_target(Elaborator *self, const BuiltinCall *call) {
    (void)call;
    const Target *target = script_of(self)->schedule->target;
    Value record = new_record(self), bytes = new_record(self);
    Integers levels = {0}, caches = {0};
    bool has_dma = false;
    FOR_EACH (level, target->levels)
        PUSH(self->arena, &levels, level->count);
    for (int n = 0; n < target->memories.count - 1; n++)
        PUSH(self->arena, &caches, target->memories.items[n].bytes);
    FOR_EACH (memory, target->scratchpads) {
        put(self, bytes, memory->name, integer_value(self, memory->bytes));
        has_dma |= memory->copies == COPIES_DMA;
    }
    for (Role role = 0; role < ROLE_COUNT; role++)
        put(self, bytes, role_names[role], integer_value(self, room_for(target, role)));
    put(self, record, "lanes", integer_value(self, vector_lanes(target, DTYPE_F32)));
    put(self, record, "registers", integer_value(self, target->vector_registers));
    put(self, record, "levels", integers_value(self, levels.items, levels.count));
    put(self, record, "caches", integers_value(self, caches.items, caches.count));
    put(self, record, "bytes", bytes);
    put(self, record, "is_grid", bool_value(self, is_grid(target)));
    put(self, record, "has_dma", bool_value(self, has_dma));
    return record;
}

/* The kernel. */

static Value run_kernel(Elaborator *self, const BuiltinCall *call) {
    (void)call;
    Script *script = script_of(self);
    const Occasion *occasion = script->occasion;
    const Target *target = occasion->target;
    double cycles =
        plain_cycles(target, stage_operations(self->arena, occasion->stage), stage_bytes(self->arena, occasion->stage));
    bool is_threaded = occasion->is_alone && is_worth_threads(target, cycles);
    Value record = new_record(self);
    put(self, record, "number", integer_value(self, occasion->kernel));
    put(self, record, "stage", integer_value(self, occasion->position));
    put(self, record, "threads", integer_value(self, is_threaded ? target->threads : 1));
    put(self, record, "operands", integer_value(self, script->operands.count));
    put(self, record, "is_regular",
        bool_value(self, !occasion->stage->collides && is_rectangular(self->arena, occasion->stage)));
    return record;
}

static Value run_loops(Elaborator *self, const BuiltinCall *call) {
    (void)call;
    Script *script = script_of(self);
    const Stage *stage = script->schedule->stage;
    Values both = {0};
    PUSH(self->arena, &both, loop_values(script, axis_order(self->arena, stage, NULL)));
    PUSH(self->arena, &both, loop_values(script, reduction_order(self->arena, stage, &(Tile){0})));
    return collection_value(self, VALUE_TUPLE, both);
}

static Value run_trips(Elaborator *self, const BuiltinCall *call) {
    int64_t product = 1;
    FOR_EACH (value, call->rest) {
        const Loop *loop = loop_argument(script_of(self), call, *value);
        const Expr *extent = loop->index->extent;
        int64_t most = has_close_bound(extent) ? extent->max : MANY_TRIPS * loop->step;
        int64_t trips = divide_up(loop->reach && loop->reach < most ? loop->reach : most, loop->step);
        product = (int64_t)fmin(MANY_TRIPS, (double)product * fmax(1, (double)trips));
    }
    return integer_value(self, product);
}

static Value run_stride(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    const Expr *access = is_given(call->arguments[1])
                             ? script->schedule->operands.items[operand_argument(script, call, call->arguments[1])]
                             : script->schedule->stage->stores.items[0].target;
    const Loop *loop = loop_argument(script, call, call->arguments[0]);
    double stride = expr_uses(access, loop->index) ? fmax(1, stride_along(access, loop->index)) : 0;
    return integer_value(self, (int64_t)fmin(MANY_TRIPS, stride * (double)loop->step));
}

/* The tile. */

/* Either kind of tile, in the terms of a product. */
typedef struct {
    const char *instruction;
    bool is_product;
    Exprs dimensions[DIMENSION_COUNT], steps;
    int64_t shape[DIMENSION_COUNT], height, width, bytes[ROLE_COUNT];
    int64_t units[2]; /* On a grid: the threads, or an instruction's warps, side by side in the rows and the columns. */
    Exprs staged[2];  /* The loads that are worth staging, as inputs and as weights. */
} Advice;

static int widest_bytes(Arena *arena, const Stage *stage, Exprs loads) {
    int bytes = 1;
    FOR_EACH (load, loads)
        bytes = (int)fmax(bytes, dtype_bytes(operand_around(arena, stage, *load)->dtype));
    return bytes;
}

static Advice advise_vectors(const Schedule *schedule, const Tile *tile) {
    Arena *arena = schedule->builder->arena;
    const Stage *stage = schedule->stage;
    Advice advice = {.dimensions = {tile->row_axes, tile->vector_axes},
                     .steps = reduction_order(arena, stage, tile),
                     .shape = {1, tile->lanes, 1},
                     .height = tile->rows,
                     .width = tile->vectors};
    FOR_EACH (load, schedule->operands) {
        if (tile->packs && is_vector_operand(stage, tile, *load))
            PUSH(arena, &advice.staged[ROLE_WEIGHT], *load);
        if (advice.steps.count && is_row_operand(stage, tile, *load) &&
            packs_rows(arena, stage, tile, advice.steps.items[advice.steps.count - 1]))
            PUSH(arena, &advice.staged[ROLE_INPUT], *load);
    }
    advice.bytes[ROLE_INPUT] = advice.bytes[ROLE_WEIGHT] = widest_bytes(arena, stage, schedule->operands);
    FOR_EACH (reduction, stage->reductions)
        advice.bytes[ROLE_ACCUMULATOR] += dtype_bytes(reduction->total->dtype);
    return advice;
}

static Advice advise_instruction(const Schedule *schedule, const Factors *factors) {
    Builder *builder = schedule->builder;
    const Instruction *instruction = factors->instruction;
    Advice advice = {.instruction = instruction->name};
    double blocks[DIMENSION_COUNT];
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        advice.dimensions[dimension] = factors->dimensions[dimension];
        advice.shape[dimension] = instruction->sizes[dimension];
        blocks[dimension] = ceil(typical_points(advice.dimensions[dimension]) / (double)advice.shape[dimension]);
    }
    /* Rows outnumber columns by about half, which leaves registers for a row of weights. */
    int accumulators = instruction->accumulators;
    advice.width = even_block(blocks[DIMENSION_COLUMNS], sqrt(accumulators / 1.5));
    advice.height = even_block(blocks[DIMENSION_ROWS], floor(accumulators / (double)advice.width));
    advice.steps = exprs_without(builder->arena, schedule->stage->reduced, advice.dimensions[DIMENSION_DEPTH]);
    for (Role role = 0; role < ROLE_COUNT; role++)
        advice.bytes[role] = dtype_bytes(instruction->operands[role].dtype);
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
        FOR_EACH (load, schedule->operands)
            if (!advice.staged[role].count && has_operand(builder->arena, factors->values[role], *load) &&
                (target_scratchpad(schedule->target, role_names[role]) || !is_laid_out_for(builder, factors, role)))
                PUSH(builder->arena, &advice.staged[role], *load);
    return advice;
}

/* A block's tile grows along whichever side is shorter, while that has more of the product to cover. */
static void share_among_units(Advice *advice, int64_t units, int64_t most_copies) {
    int64_t copies[2] = {1, 1};
    double left[2];
    for (int side = 0; side < 2; side++)
        left[side] = typical_points(advice->dimensions[side]) / (double)advice->shape[side];
    for (int64_t size = 1; size < units * most_copies; size *= 2) {
        int side = advice->units[1] * copies[1] <= advice->units[0] * copies[0];
        side = left[side] > 1 ? side : !side;
        if (size >= units && (left[side] <= 1 || copies[side] * copies[side] >= most_copies))
            side = !side;
        if (left[side] <= 1 || copies[side] * copies[side] >= most_copies)
            break;
        (size < units ? advice->units : copies)[side] *= 2;
        left[side] /= 2;
    }
    advice->height = copies[0];
    advice->width = copies[1];
}

static Advice advise_grid(const Schedule *schedule, const Factors *factors) {
    Arena *arena = schedule->builder->arena;
    const Target *target = schedule->target;
    const Stage *stage = schedule->stage;
    Advice advice = factors->instruction ? advise_instruction(schedule, factors)
                                         : advise_vectors(schedule, &(Tile){.lanes = 1, .vectors = 1, .rows = 1});
    advice.units[0] = advice.units[1] = 1;
    if (!factors->dimensions[DIMENSION_DEPTH].count)
        return advice;
    memcpy(advice.dimensions, factors->dimensions, sizeof advice.dimensions);
    advice.steps = exprs_without(arena, stage->reduced, advice.dimensions[DIMENSION_DEPTH]);
    int64_t staged_bytes = 0;
    FOR_EACH (load, schedule->operands) {
        bool by_row = expr_uses_any(*load, advice.dimensions[DIMENSION_ROWS]);
        if (!factors->instruction && expr_uses_any(*load, advice.dimensions[DIMENSION_DEPTH]) &&
            by_row != expr_uses_any(*load, advice.dimensions[DIMENSION_COLUMNS]) && staged_bytes < MOST_STAGED_BYTES) {
            PUSH(arena, &advice.staged[by_row ? ROLE_INPUT : ROLE_WEIGHT], *load);
            staged_bytes += advice.bytes[ROLE_INPUT];
        }
    }
    int64_t units = factors->instruction ? target->levels.items[LEVEL_WARP].count : target->block_threads;
    /* A thread's totals take a quarter of its registers, and fewer if the operands need arithmetic. */
    int64_t most = factors->instruction ? factors->instruction->accumulators
                                        : target->vector_registers / advice.bytes[ROLE_ACCUMULATOR];
    most /= factors->instruction || summed_product(schedule->builder, stage) ? 1 : 4;
    /* Smaller tiles give every unit of the machine a block. */
    double tiles = typical_points(stage->axes) / (double)(units * advice.shape[0] * advice.shape[1]);
    while (most > 4 && tiles / (double)most < target->threads)
        most /= 2;
    share_among_units(&advice, units, knob_flag(stage->knobs, "small_tiles", false) ? most / 2 : most);
    return advice;
}

static Value operand_numbers(Script *script, Exprs loads) {
    Integers numbers = {0};
    for (int n = 0; n < script->operands.count; n++)
        if (exprs_find(loads, script->schedule->operands.items[script->operands.items[n]]) >= 0)
            PUSH(script->elaborator.arena, &numbers, n);
    return integers_value(&script->elaborator, numbers.items, numbers.count);
}

/* The other axes: `outer` are those along which the columns' operands stay the same. */
static void put_other_axes(Script *script, Value record, const Advice *advice) {
    Arena *arena = script->elaborator.arena;
    const Schedule *schedule = script->schedule;
    Exprs rows = advice->dimensions[DIMENSION_ROWS], columns = advice->dimensions[DIMENSION_COLUMNS];
    Exprs others = exprs_without(arena, axis_order(arena, schedule->stage, NULL), exprs_join(arena, rows, columns));
    Exprs batch = {0};
    FOR_EACH (axis, others) {
        bool moves = !schedule->operands.count;
        FOR_EACH (load, schedule->operands)
            moves |= expr_uses(*load, *axis) && expr_uses_any(*load, columns) &&
                     expr_uses_any(*load, schedule->stage->reduced);
        if (moves)
            PUSH(arena, &batch, *axis);
    }
    put(&script->elaborator, record, "batch", loop_values(script, batch));
    put(&script->elaborator, record, "outer", loop_values(script, exprs_without(arena, others, batch)));
}

/* `instruction` is the schedule's wish: True, False or none. */
static Advice advise(Elaborator *self, Span span, Value instruction) {
    const Schedule *schedule = script_of(self)->schedule;
    const Stage *stage = schedule->stage;
    bool may_use_instruction = !is_given(instruction) || constant_flag(self, span, instruction);
    Factors factors = {0};
    if (is_grid(schedule->target)) {
        bool is_product = find_grid_product(schedule->builder, schedule->target, stage, may_use_instruction, &factors);
        Advice advice = advise_grid(schedule, &factors);
        advice.is_product = is_product;
        return advice;
    }
    Tile tile = choose_tile(schedule->builder, schedule->target, stage, NULL);
    if (!is_given(instruction))
        factors = better_factors(schedule->builder, schedule->target, stage, NULL, &tile);
    else if (may_use_instruction)
        factors = find_factors(schedule->builder, schedule->target, stage, NULL, &(double){0});
    Advice advice = factors.instruction ? advise_instruction(schedule, &factors) : advise_vectors(schedule, &tile);
    bool sums_vectors = tile.vector_axes.count && exprs_find(stage->reduced, tile.vector_axes.items[0]) >= 0;
    advice.units[0] = advice.units[1] = 1;
    advice.is_product =
        factors.instruction || (!sums_vectors && !stage->collides && is_rectangular(self->arena, stage) &&
                                (tile.packs || is_contraction(self->arena, stage)));
    return advice;
}

static Value run_tile(Elaborator *self, const BuiltinCall *call) {
    static const char *const dimension_names[DIMENSION_COUNT] = {"rows", "columns", "depth"};
    Script *script = script_of(self);
    const Schedule *schedule = script->schedule;
    const Stage *stage = schedule->stage;
    Advice advice = advise(self, call->span, call->arguments[0]);
    Exprs columns = advice.dimensions[DIMENSION_COLUMNS];
    bool sums_columns = columns.count && exprs_find(stage->reduced, columns.items[0]) >= 0;

    Value record = new_record(self), bytes = new_record(self);
    put(self, record, "instruction", advice.instruction ? string_value(advice.instruction) : NONE_VALUE);
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        put(self, record, dimension_names[dimension], loop_values(script, advice.dimensions[dimension]));
    put_other_axes(script, record, &advice);
    put(self, record, "steps", loop_values(script, exprs_without(self->arena, advice.steps, columns)));
    put(self, record, "shape", integers_value(self, advice.shape, DIMENSION_COUNT));
    put(self, record, "height", integer_value(self, advice.height));
    put(self, record, "width", integer_value(self, advice.width));
    put(self, record, "inputs", operand_numbers(script, advice.staged[ROLE_INPUT]));
    put(self, record, "weights", operand_numbers(script, advice.staged[ROLE_WEIGHT]));
    Exprs cold = {0};
    FOR_EACH (load, schedule->operands)
        if ((*load)->tensor->is_cold && expr_uses_any(*load, columns) &&
            exprs_find(advice.staged[ROLE_WEIGHT], *load) < 0)
            PUSH(self->arena, &cold, *load);
    put(self, record, "cold", operand_numbers(script, cold));
    for (Role role = 0; role < ROLE_COUNT; role++)
        put(self, bytes, role_names[role], integer_value(self, advice.bytes[role]));
    put(self, record, "bytes", bytes);
    put(self, record, "sums_columns", bool_value(self, sums_columns));
    put(self, record, "units", integers_value(self, advice.units, 2));
    put(self, record, "is_product", bool_value(self, advice.is_product));
    return record;
}

const Builtin fact_builtins[] = {
    {"target", "", run_target, 0, BUILTIN_VALUE},
    {"kernel", "", run_kernel, 0, BUILTIN_VALUE},
    {"loops", "", run_loops, 0, 0},
    {"trips", "*", run_trips, 0, 0},
    {"stride", "loop operand=", run_stride, 0, 0},
    {"tile", "instruction=", run_tile, 0, 0},
    {0},
};
