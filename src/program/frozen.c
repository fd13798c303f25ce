#include "program/frozen.h"

#include "ir/rewrite.h"
#include "program/command.h"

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

static Magnitudes of_literal(const Tensor *tensor) {
    int64_t count = 1;
    FOR_EACH (extent, tensor->shape)
        count *= (*extent)->min;
    return measure_magnitudes(tensor->data, tensor->dtype, 1, &count, &(int64_t){1});
}

/* Nothing is known of a tensor that more than one store writes. */
static Magnitudes of_prepared(const Plan *plan, Map *known, const Tensor *tensor) {
    const Expr *value = NULL;
    int writers = 0;
    FOR_EACH (command, plan->program->phases[PHASE_PREPARE]) {
        const Stage *stage = only_stage(command);
        if (!stage) {
            writers += 2 * (tensors_find(command_effects(known->arena, command).writes, tensor) >= 0);
            continue;
        }
        FOR_EACH (store, stage->stores)
            if (store->target->tensor == tensor) {
                writers += store->reducer == OP_NONE ? 1 : 2;
                value = store->value;
            }
    }
    return writers == 1 ? frozen_magnitudes(plan, known, value) : (Magnitudes){0};
}

static Magnitudes of_tensor(const Plan *plan, Map *known, const Tensor *tensor) {
    plan->program->relies_on_values |= !tensor->data;
    if (tensor->magnitudes.are_finite)
        return tensor->magnitudes;
    return tensor->data ? of_literal(tensor) : of_prepared(plan, known, tensor);
}

static Magnitudes of_operation(const Plan *plan, Map *known, const Expr *x) {
    const Expr **operands = x->operands.items;
    if (expr_is_constant(x))
        return magnitudes_of_number(expr_cast(plan->builder, x, DTYPE_F64)->value.real);
    if (x->op == OP_LOAD)
        return of_tensor(plan, known, x->tensor);
    if (x->op == OP_SELECT)
        return magnitudes_join(frozen_magnitudes(plan, known, operands[1]),
                               frozen_magnitudes(plan, known, operands[2]));
    if (!dtype_is_float(x->dtype) || !x->operands.count)
        return (Magnitudes){0};
    return magnitudes_after(x->op, x->dtype, frozen_magnitudes(plan, known, operands[0]),
                            frozen_magnitudes(plan, known, operands[x->operands.count - 1]));
}

Magnitudes frozen_magnitudes(const Plan *plan, Map *known, const Expr *x) {
    Magnitudes *found = map_get(known, x);
    if (!found) {
        map_put(known, x, found = NEW(known->arena, Magnitudes));
        *found = of_operation(plan, known, x);
    }
    return *found;
}
