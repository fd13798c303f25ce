#include "plan/frozen.h"

#include "ir/rewrite.h"
#include "plan/command.h"

Map changing_tensors(const Plan *plan) {
    Map changing = {.arena = plan->builder->arena};
    FOR_EACH (input, plan->graph->inputs)
        if (input->phase != PHASE_PREPARE)
            map_add(&changing, input->tensor);
    for (Phase phase = PHASE_FORWARD; phase < PHASE_COUNT; phase++) {
        Tensors written = command_effects(changing.arena, &(Command){.body = plan->program->phases[phase]}).writes;
        FOR_EACH (tensor, written)
            map_add(&changing, *tensor);
    }
    return changing;
}

bool is_frozen(Arena *arena, const Map *changing, const Expr *x) {
    Exprs loads = {0};
    expr_collect_loads(arena, x, &loads);
    FOR_EACH (load, loads)
        if (map_get(changing, (*load)->tensor) || (*load)->tensor->scope != SCOPE_GLOBAL)
            return false;
    FOR_EACH (variable, x->variables)
        if ((*variable)->slot >= 0 || !expr_is_constant((*variable)->extent))
            return false;
    return true;
}
