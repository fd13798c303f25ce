/* The built-ins of the schedule language that tell about the kernel, the target and the tile that suits both. */
#include "schedule/scripting.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "schedule/scheduler.h"
#include "schedule/tile_advice.h"

#include <math.h>

/* The trips of a loop whose extent has no bound. It is larger than any block, so such a loop is always split. */
enum { MANY_TRIPS = 1 << 30 };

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
        PUSH(self->arena, &levels,
             level == target->levels.items && target->is_elastic ? planned_threads(target) : level->count);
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
    put(self, record, "is_grid", bool_value(self, target->block_threads));
    put(self, record, "has_dma", bool_value(self, has_dma));
    return record;
}

/* The kernel. */

static Value run_kernel(Elaborator *self, const BuiltinCall *call) {
    (void)call;
    Script *script = script_of(self);
    const ScheduleContext *schedule_context = script->schedule_context;
    const Target *target = schedule_context->target;
    double cycles = plain_cycles(target, stage_operations(self->arena, schedule_context->stage),
                                 stage_bytes(self->arena, schedule_context->stage));
    Value record = new_record(self);
    put(self, record, "number", integer_value(self, schedule_context->kernel));
    put(self, record, "stage", integer_value(self, schedule_context->position));
    put(self, record, "threads", integer_value(self, schedule_context->is_alone ? threads_worth(target, cycles) : 1));
    put(self, record, "operands", integer_value(self, script->operands.count));
    put(self, record, "is_regular",
        bool_value(self, !schedule_context->stage->collides && is_rectangular(self->arena, schedule_context->stage)));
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

static Value operand_numbers(Script *script, Exprs loads) {
    Integers numbers = {0};
    for (int n = 0; n < script->operands.count; n++)
        if (exprs_find(loads, script->schedule->operands.items[script->operands.items[n]]) >= 0)
            PUSH(script->elaborator.arena, &numbers, n);
    return integers_value(&script->elaborator, numbers.items, numbers.count);
}

/* The other axes: `outer` are those along which the columns' operands stay the same. */
static void put_other_axes(Script *script, Value record, const TileAdvice *advice) {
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

static Value run_tile(Elaborator *self, const BuiltinCall *call) {
    static const char *const dimension_names[DIMENSION_COUNT] = {"rows", "columns", "depth"};
    Script *script = script_of(self);
    const Schedule *schedule = script->schedule;
    const Stage *stage = schedule->stage;
    Wish wish = !is_given(call->arguments[0])                         ? WISH_NONE
                : constant_flag(self, call->span, call->arguments[0]) ? WISH_INSTRUCTION
                                                                      : WISH_NO_INSTRUCTION;
    TileAdvice advice = advise_tile(schedule, wish);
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
    put(self, record, "slice", integer_value(self, advice.slice));
    put(self, record, "buffers", integer_value(self, advice.buffers));
    put(self, record, "holds_totals", bool_value(self, advice.holds_totals));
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
