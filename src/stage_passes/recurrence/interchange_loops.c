/* Moves the axes that a loop's body never mixes outside the loop, which becomes one kernel. Each thread then runs whole
 * recurrences with their state in its own cache, and meets no barrier. A tensor that lasts for one trip shrinks to
 * scratch memory. A running sum over such an axis gets a part for each task, and the parts are added afterwards.
 *   before: for t:  h[b, j] = f(h[b, j], x[t, b, j]);  g[t] += sum(h[b, j])
 *   after:  p = 0;  for each task b:  for t:  h[b, j] = f(h[b, j], x[t, b, j]);  p[b, t] += sum(h[b, j])
 *           g[t] += sum(p[b, t]) */
#include "stage_passes/passes.h"

#include "cost/knobs.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "stage_passes/recurrence/tasks.h"

typedef struct {
    const Recurrence *recurrence;
    Exprs tasks;    /* For each axis: the index of the kernel's loop over its tiles, or NULL if it is not cut. */
    Map parts;      /* From a running sum to the tensor of its parts. */
    Commands after; /* What adds those up. */
} Interchange;

/* The kernel's loops over the axes that the tensor is summed over. */
static Exprs tasks_summed_in(const Interchange *interchange, const Tensor *tensor) {
    const Recurrence *recurrence = interchange->recurrence;
    Exprs tasks = {0};
    for (int n = 0; n < interchange->tasks.count; n++)
        if (interchange->tasks.items[n] && place_along(&recurrence->axes.items[n], tensor) == PLACE_SUMMED)
            PUSH(recurrence->builder->arena, &tasks, interchange->tasks.items[n]);
    return tasks;
}

static void give_parts(Interchange *interchange, Tensor *tensor, Commands *before) {
    Builder *builder = interchange->recurrence->builder;
    Arena *arena = builder->arena;
    Exprs counts = extents_of(arena, tasks_summed_in(interchange, tensor));
    if (!counts.count)
        return;
    Tensor *parts = tensor_new(builder, "parts", tensor->dtype, exprs_join(arena, counts, tensor->shape));
    parts->strides = row_major_strides(builder, parts->shape);
    parts->depth = interchange->recurrence->depth;
    map_put(&interchange->parts, tensor, parts);
    Command origin = {.kernel = interchange->recurrence->kernel};
    Exprs all = axes_for(builder, parts->shape);
    Stage *clearing =
        stage_map(builder, all, expr_load(builder, parts, all.items), expr_real(builder, parts->dtype, 0));
    drop_unit_axes(builder, clearing);
    PUSH(arena, before, launch_for(arena, clearing, &origin));

    Exprs axes = axes_for(builder, tensor->shape), reduced = axes_for(builder, counts);
    Reduction sum = reduction_new(builder, OP_ADD, expr_load(builder, parts, exprs_join(arena, reduced, axes).items));
    const Expr *target = expr_load(builder, tensor, axes.items);
    Stage *adding = stage_map(builder, axes, target, expr_binary(builder, OP_ADD, target, sum.total));
    adding->reduced = reduced;
    PUSH(arena, &adding->reductions, sum);
    drop_unit_axes(builder, adding);
    PUSH(arena, &interchange->after, launch_for(arena, adding, &origin));
}

static void shrink_to_task(const Recurrence *recurrence, Tensor *tensor) {
    Exprs shape = exprs_copy(recurrence->builder->arena, tensor->shape);
    FOR_EACH (axis, recurrence->axes)
        if (axis->tile && place_along(axis, tensor) >= 0)
            shape.items[place_along(axis, tensor)] = index_constant(recurrence->builder, axis->tile);
    make_scratch(recurrence->builder, tensor, shape);
}

static const Expr *start_of_task(const Interchange *interchange, int axis) {
    const Recurrence *recurrence = interchange->recurrence;
    return index_scale(recurrence->builder, interchange->tasks.items[axis], recurrence->axes.items[axis].tile);
}

static const Expr *within_task(Builder *builder, const Expr *x, void *data) {
    const Interchange *interchange = data;
    if (x->op != OP_LOAD)
        return x;
    Tensor *parts = map_get(&interchange->parts, x->tensor);
    if (parts)
        return expr_load(builder, parts,
                         exprs_join(builder->arena, tasks_summed_in(interchange, x->tensor), x->operands).items);
    if (x->tensor->scope != SCOPE_THREAD)
        return x;
    Exprs subscripts = exprs_copy(builder->arena, x->operands);
    for (int n = 0; n < interchange->tasks.count; n++) {
        int place = place_along(&interchange->recurrence->axes.items[n], x->tensor);
        if (interchange->tasks.items[n] && place >= 0)
            subscripts.items[place] = index_subtract(builder, subscripts.items[place], start_of_task(interchange, n));
    }
    return expr_load(builder, x->tensor, subscripts.items);
}

static const Expr *rewrite_within_task(Builder *builder, const Expr *x, void *interchange) {
    return expr_rewrite(builder, x, within_task, interchange);
}

static void narrow_to_task(Interchange *interchange, int position) {
    const Recurrence *recurrence = interchange->recurrence;
    Builder *builder = recurrence->builder;
    Stage *stage = recurrence->kernel->stages.items[position];
    for (int n = 0; n < recurrence->axes.count; n++) {
        const FreeAxis *axis = &recurrence->axes.items[n];
        if (!axis->tile || !axis->indices[position])
            continue;
        const Expr *start = start_of_task(interchange, n), *length = index_constant(builder, axis->tile);
        if (axis->tile > 1)
            length = index_min(builder, length, index_subtract(builder, axis->extent, start));
        stage_narrow(builder, stage, axis->indices[position], start, length);
    }
    drop_unit_axes(builder, stage);
    stage_change(builder, stage, rewrite_within_task, interchange);
}

/* The host no longer passes the counters, so they become plain indices. */
static void own_counters(Builder *builder, Kernel *kernel) {
    Exprs counters = {0}, indices = {0};
    FOR_EACH (loop, kernel->loops) {
        const Expr *trips = expr_substitute(builder, loop->index->extent, counters, indices.items);
        PUSH(builder->arena, &counters, loop->index);
        loop->index = index_variable(builder, loop->index->name, trips);
        PUSH(builder->arena, &indices, loop->index);
    }
    FOR_EACH (stage, kernel->stages)
        stage_substitute(builder, *stage, counters, indices.items);
}

static void add_kernel(const Recurrence *recurrence, Commands *commands) {
    Builder *builder = recurrence->builder;
    Kernel *kernel = recurrence->kernel;
    Interchange interchange = {recurrence, .parts.arena = builder->arena};
    FOR_EACH (axis, recurrence->axes) {
        const Expr *task =
            axis->tile ? index_variable(builder, "task", index_divide_up(builder, axis->extent, axis->tile)) : NULL;
        PUSH(builder->arena, &interchange.tasks, task);
        if (task)
            PUSH(builder->arena, &kernel->shared, task);
    }
    Map seen = {.arena = builder->arena};
    for (int n = 0; n < kernel->stages.count; n++)
        FOR_EACH (access, recurrence->accesses[n]) {
            if (!map_add(&seen, (*access)->tensor))
                continue;
            if ((*access)->tensor->depth > recurrence->depth)
                shrink_to_task(recurrence, (*access)->tensor);
            else
                give_parts(&interchange, (*access)->tensor, commands);
        }
    for (int n = 0; n < kernel->stages.count; n++)
        narrow_to_task(&interchange, n);
    own_counters(builder, kernel);
    PUSH(builder->arena, commands, (Command){.kind = COMMAND_LAUNCH, .kernel = kernel});
    FOR_EACH (command, interchange.after)
        PUSH(builder->arena, commands, *command);
}

static bool is_wanted(const Plan *plan, const Kernel *kernel) {
    Knobs *knobs = knobs_at(plan->program->advisor, plan->builder->arena, "interchange", kernel->stages.items,
                            kernel->stages.count);
    return knob_flag(knobs, "interchanges", true);
}

static void interchange_within(const Plan *plan, Commands *block, int depth) {
    Commands commands = *block;
    *block = (Commands){0};
    FOR_EACH (command, commands) {
        Recurrence recurrence;
        if (command->kind == COMMAND_LOOP && find_recurrence(plan->builder, command, depth, &recurrence) &&
            choose_tasks(plan->target, &recurrence) && is_wanted(plan, recurrence.kernel)) {
            add_kernel(&recurrence, block);
            continue;
        }
        interchange_within(plan, &command->body, depth + 1);
        PUSH(plan->builder->arena, block, *command);
    }
}

/* A device's kernels are launched for each trip. */
void interchange_loops(Plan *plan) {
    for (Phase phase = 0; phase < PHASE_COUNT && !plan->target->offload && !plan->target->scratchpads.count; phase++)
        interchange_within(plan, &plan->program->phases[phase], 0);
}
