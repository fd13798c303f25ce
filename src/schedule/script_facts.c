/* The built-ins of the schedule language that tell about the kernel, the target and the tile that suits both. */
#include "schedule/scripting.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "schedule/tile_advice.h"

#include <math.h>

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

static Value run_target(Elaborator *self, const BuiltinCall *call) {
    (void)call;
    const Target *target = script_of(self)->schedule->target;
    Value record = new_record(self), bytes = new_record(self);
    Integers levels = {0}, caches = {0};
    FOR_EACH (level, target->levels)
        PUSH(self->arena, &levels,
             level == target->levels.items && target->is_elastic ? planned_threads(target) : level->count);
    for (int n = 0; n < target->memories.count - 1; n++)
        PUSH(self->arena, &caches, target->memories.items[n].bytes);
    FOR_EACH (memory, target->scratchpads)
        put(self, bytes, memory->name, integer_value(self, memory->bytes));
    for (Role role = 0; role < ROLE_COUNT; role++)
        put(self, bytes, role_names[role], integer_value(self, target_bytes_for(target, role)));
    put(self, record, "lanes", integer_value(self, vector_lanes(target, DTYPE_F32)));
    put(self, record, "registers", integer_value(self, target->vector_registers));
    put(self, record, "levels", integers_value(self, levels.items, levels.count));
    put(self, record, "caches", integers_value(self, caches.items, caches.count));
    put(self, record, "bytes", bytes);
    put(self, record, "is_grid", bool_value(self, target->block_threads));
    put(self, record, "has_dma", bool_value(self, target->has_dma));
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
        int64_t trips = most_trips(loop_argument(script_of(self), call, *value));
        product = (int64_t)fmin(UNBOUNDED_TRIPS, (double)product * (double)trips);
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
    return integer_value(self, (int64_t)fmin(UNBOUNDED_TRIPS, stride * (double)loop->step));
}

/* The tile. */

static Value operand_numbers(Script *script, Exprs loads) {
    Integers numbers = {0};
    for (int n = 0; n < script->operands.count; n++)
        if (exprs_find(loads, script->schedule->operands.items[script->operands.items[n]]) >= 0)
            PUSH(script->elaborator.arena, &numbers, n);
    return integers_value(&script->elaborator, numbers.items, numbers.count);
}

static Value run_tile(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    const Schedule *schedule = script->schedule;
    const Stage *stage = schedule->stage;
    TensorSteps asked = {
        .has_innermost = true, .wish = wish_argument(self, call, call->arguments[0]), .tiles[TILE_REGISTERS] = true};
    TileAdvice advice = advise_tile(schedule, &asked);
    Exprs columns = advice.dimensions[DIMENSION_COLUMNS];
    bool sums_columns = columns.count && exprs_find(stage->reduced, columns.items[0]) >= 0;

    Value record = new_record(self), bytes = new_record(self);
    put(self, record, "instruction", advice.instruction ? string_value(advice.instruction) : NONE_VALUE);
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        put(self, record, dimension_names[dimension], loop_values(script, advice.dimensions[dimension]));
    put(self, record, "batch", loop_values(script, advice.batch));
    put(self, record, "outer", loop_values(script, advice.outer));
    put(self, record, "steps", loop_values(script, exprs_without(self->arena, advice.steps, columns)));
    put(self, record, "shape", integers_value(self, advice.shape, DIMENSION_COUNT));
    put(self, record, "height", integer_value(self, advice.height));
    put(self, record, "width", integer_value(self, advice.width));
    put(self, record, "inputs", operand_numbers(script, advice.staged[ROLE_INPUT]));
    put(self, record, "weights", operand_numbers(script, advice.staged[ROLE_WEIGHT]));
    put(self, record, "cold", operand_numbers(script, advice.cold));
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
