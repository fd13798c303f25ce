/* The built-ins of the schedule language that take steps on tensors. Each only notes what is asked for, so their order
 * does not matter. The loops are made when the schedule's function ends. */
#include "schedule/scripting.h"

#include "base/diagnostic.h"
#include "cost/cycles.h"
#include "elaborate/evaluate.h"

#include <string.h>

static TensorSteps *steps_of(Elaborator *self, const BuiltinCall *call) {
    TensorSteps *steps = &script_of(self)->tensor_steps;
    if (!steps->span.source)
        steps->span = call->span;
    return steps;
}

/* The position of the call's first argument among `words`, which `listed` spells out for the error. */
static int word_argument(Elaborator *self, const BuiltinCall *call, const char *const *words, int count,
                         const char *listed) {
    const char *word = string_argument(script_of(self), call, call->arguments[0], listed);
    for (int n = 0; n < count; n++)
        if (strcmp(words[n], word) == 0)
            return n;
    reject(self, call->span, NULL, "`%s` needs %s, but it is given \"%s\"", call->builtin->name, listed, word);
}

InstructionWish wish_argument(Elaborator *self, const BuiltinCall *call, Value value) {
    if (!is_given(value))
        return WISH_NONE;
    return constant_flag(self, call->span, value) ? WISH_INSTRUCTION : WISH_NO_INSTRUCTION;
}

static Value run_innermost(Elaborator *self, const BuiltinCall *call) {
    TensorSteps *steps = steps_of(self, call);
    steps->has_innermost = true;
    steps->wish = wish_argument(self, call, call->arguments[0]);
    return NONE_VALUE;
}

static Value run_tile_for(Elaborator *self, const BuiltinCall *call) {
    static const char *const levels[TILE_LEVEL_COUNT] = {"registers", "threads", "memory", "cores"};
    TensorSteps *steps = steps_of(self, call);
    int level =
        word_argument(self, call, levels, TILE_LEVEL_COUNT, "\"registers\", \"threads\", \"memory\" or \"cores\"");
    steps->tiles[level] = true;
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        if (!is_given(call->arguments[1 + dimension]))
            continue;
        int64_t most = constant_integer(self, call->span, call->arguments[1 + dimension], "a size");
        if (most < 1)
            reject(self, call->span, "leave a size out to have the target choose it", "a tile's sizes are at least 1");
        int limit = most < INT32_MAX ? (int)most : INT32_MAX;
        if (level == TILE_MEMORY)
            steps->in_memory[dimension] = limit;
        else if (level == TILE_REGISTERS && dimension != DIMENSION_DEPTH)
            steps->in_registers[dimension] = limit;
        else
            reject(self, call->span, "\"registers\" takes rows and columns, and \"memory\" takes all three",
                   "the tile for \"%s\" has no %s to set", levels[level], dimension_names[dimension]);
    }
    return NONE_VALUE;
}

static Value run_keep(Elaborator *self, const BuiltinCall *call) {
    int role = word_argument(self, call, role_names, ROLE_COUNT, "\"input\", \"weight\" or \"accumulator\"");
    steps_of(self, call)->keeps[role] = true;
    return NONE_VALUE;
}

static Value run_overlap(Elaborator *self, const BuiltinCall *call) {
    steps_of(self, call)->overlaps = true;
    return NONE_VALUE;
}

void finish_tensor_steps(Script *script) {
    Elaborator *self = &script->elaborator;
    const TensorSteps *steps = &script->tensor_steps;
    if (!steps->span.source)
        return;
    const Step *on_loops = first_step_on_loops(script);
    if (on_loops)
        reject(self, on_loops->span.source ? on_loops->span : steps->span,
               "print the schedule to get the steps on loops that the steps on tensors become",
               "a schedule takes steps on tensors or steps on loops, but not both");
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (steps->keeps[role] && !steps->tiles[TILE_MEMORY])
            reject(self, steps->span, "add tile_for(\"memory\")",
                   "the %s is kept, so it needs a tile that fits its memory", role_names[role]);
    const ScheduleContext *given = script->schedule_context;
    script->schedule = schedule_product(given->builder, given->target, given->stage,
                                        given->is_alone ? planned_threads(given->target) : 1, steps);
    if (!script->schedule)
        decline(script);
}

const Builtin tensor_builtins[] = {
    {"innermost", "instruction=", run_innermost, 0, 0},
    {"tile_for", "level rows= columns= depth=", run_tile_for, 0, 0},
    {"keep", "role", run_keep, 0, 0},
    {"overlap", "", run_overlap, 0, 0},
    {0},
};
