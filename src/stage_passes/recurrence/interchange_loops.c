/* Moves the axes that a loop's body never mixes outside the loop, which becomes one kernel. Each thread, or each block
 * of a grid, then runs whole recurrences with their state in its own memory, and waits for no other. A tensor that
 * lasts for one trip shrinks to scratch memory. A running sum over such an axis gets a part for each task, and the
 * parts are added afterwards.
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
    Map twins;      /* From a state to its copy in scratch memory. */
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
    Tensor *twin = map_get(&interchange->twins, x->tensor);
    if (!twin && x->tensor->scope != SCOPE_THREAD)
        return x;
    Exprs subscripts = exprs_copy(builder->arena, x->operands);
    for (int n = 0; n < interchange->tasks.count; n++) {
        int place = place_along(&interchange->recurrence->axes.items[n], x->tensor);
        if (interchange->tasks.items[n] && place >= 0)
            subscripts.items[place] = index_subtract(builder, subscripts.items[place], start_of_task(interchange, n));
    }
    return expr_load(builder, twin ? twin : x->tensor, subscripts.items);
}

static const Expr *rewrite_within_task(Builder *builder, const Expr *x, void *interchange) {
    return expr_rewrite(builder, x, within_task, interchange);
}

static void narrow_to_task(const Interchange *interchange, int number, Stage *stage, const Expr *index) {
    Builder *builder = interchange->recurrence->builder;
    const FreeAxis *axis = &interchange->recurrence->axes.items[number];
    if (!axis->tile || !index)
        return;
    const Expr *start = start_of_task(interchange, number), *length = index_constant(builder, axis->tile);
    if (axis->tile > 1)
        length = index_min(builder, length, index_subtract(builder, axis->extent, start));
    stage_narrow(builder, stage, index, start, length);
}

/* Copies a task's part of a state to its twin, or back. */
static Stage *copy_state(Interchange *interchange, Tensor *state, bool goes_back) {
    const Recurrence *recurrence = interchange->recurrence;
    Builder *builder = recurrence->builder;
    Exprs axes = axes_for(builder, state->shape);
    const Expr *whole = expr_load(builder, state, axes.items), *own = within_task(builder, whole, interchange);
    Stage *stage = goes_back ? stage_map(builder, axes, whole, own) : stage_map(builder, axes, own, whole);
    for (int n = 0; n < recurrence->axes.count; n++)
        if (interchange->tasks.items[n])
            narrow_to_task(interchange, n, stage, axes.items[place_along(&recurrence->axes.items[n], state)]);
    drop_unit_axes(builder, stage);
    return stage;
}

static void add_copies_of_states(Interchange *interchange, Tensors states) {
    Kernel *kernel = interchange->recurrence->kernel;
    Arena *arena = interchange->recurrence->builder->arena;
    __typeof__(kernel->stages) stages = {0};
    FOR_EACH (state, states)
        PUSH(arena, &stages, copy_state(interchange, *state, false));
    FOR_EACH (stage, kernel->stages)
        PUSH(arena, &stages, *stage);
    FOR_EACH (state, states)
        PUSH(arena, &stages, copy_state(interchange, *state, true));
    kernel->stages = stages;
    FOR_EACH (loop, kernel->loops)
        *loop = (KernelLoop){loop->index, loop->first + states.count, loop->end + states.count};
}

/* Returns the states that have twins. */
static Tensors place_tensors(Interchange *interchange, Commands *before) {
    const Recurrence *recurrence = interchange->recurrence;
    Builder *builder = recurrence->builder;
    Map seen = {.arena = builder->arena};
    Tensors states = {0};
    for (int n = 0; n < recurrence->kernel->stages.count; n++)
        FOR_EACH (access, recurrence->accesses[n]) {
            Tensor *tensor = (*access)->tensor, *held = tensor;
            if (!map_add(&seen, tensor))
                continue;
            if (!map_get(&recurrence->in_scratch, tensor)) {
                tensor->depth = tensor->depth < recurrence->depth ? tensor->depth : recurrence->depth;
                give_parts(interchange, tensor, before);
                continue;
            }
            if (tensor->depth <= recurrence->depth) {
                map_put(&interchange->twins, tensor, held = tensor_like(builder, tensor));
                held->strides = tensor->strides;
                PUSH(builder->arena, &states, tensor);
            }
            make_scratch(builder, held, shape_in_task(recurrence, tensor));
        }
    return states;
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
    Interchange interchange = {recurrence, .parts.arena = builder->arena, .twins.arena = builder->arena};
    FOR_EACH (axis, recurrence->axes) {
        const Expr *task =
            axis->tile ? index_variable(builder, "task", index_divide_up(builder, axis->extent, axis->tile)) : NULL;
        PUSH(builder->arena, &interchange.tasks, task);
        if (task)
            PUSH(builder->arena, &kernel->shared, task);
    }
    Tensors states = place_tensors(&interchange, commands);
    for (int position = 0; position < kernel->stages.count; position++) {
        Stage *stage = kernel->stages.items[position];
        for (int n = 0; n < recurrence->axes.count; n++)
            narrow_to_task(&interchange, n, stage, recurrence->axes.items[n].indices[position]);
        drop_unit_axes(builder, stage);
        stage_change(builder, stage, rewrite_within_task, &interchange);
    }
    add_copies_of_states(&interchange, states);
    own_counters(builder, kernel);
    PUSH(builder->arena, commands, (Command){.kind = COMMAND_LAUNCH, .kernel = kernel});
    FOR_EACH (command, interchange.after)
        PUSH(builder->arena, commands, *command);
}

static bool choose_tasks(const Target *target, Recurrence *recurrence) {
    return is_grid(target) ? choose_block_tasks(target, recurrence) : choose_core_tasks(target, recurrence);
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

/* An accelerator's kernels are launched for each trip. */
void interchange_loops(Plan *plan) {
    const Target *target = plan->target;
    for (Phase phase = 0; phase < PHASE_COUNT && (is_grid(target) || !(target->offload || target->scratchpads.count));
         phase++)
        interchange_within(plan, &plan->program->phases[phase], 0);
}
