#include "schedule/schedule.h"

#include "base/diagnostic.h"
#include "cost/cycles.h"
#include "cost/tile.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "schedule/script.h"

#include <math.h>
#include <string.h>

enum { MOST_LOOPS = 256 };

#define REFUSE(schedule, span, ...) fail((schedule)->builder->context, span, __VA_ARGS__)

/* Questions. */

Loop *schedule_find(const Schedule *schedule, const char *name) {
    FOR_EACH (loop, schedule->loops)
        if (strcmp(loop->name, name) == 0)
            return loop;
    return NULL;
}

const Loop *inner_loop(const Schedule *schedule, int position, const Expr *index) {
    for (int n = position; n < schedule->loops.count; n++)
        if (schedule->loops.items[n].index == index)
            return &schedule->loops.items[n];
    return NULL;
}

const char *fresh_loop_name(const Schedule *schedule, const char *wanted) {
    const char *name = wanted;
    for (int n = 2; schedule_find(schedule, name) || is_script_word(name); n++)
        name = format_string(schedule->builder->arena, "%s%d", wanted, n);
    return name;
}

bool loop_is_reduced(const Schedule *schedule, const Loop *loop) {
    return exprs_find(schedule->stage->reduced, loop->index) >= 0;
}

bool is_thread_loop(const Loop *loop) {
    return loop->kind == LOOP_SERIAL && loop->level;
}

double typical_trips(const Loop *loop) {
    double extent = fmax(1, typical_value(loop->index->extent));
    return ceil((loop->reach ? fmin(extent, (double)loop->reach) : extent) / (double)loop->step);
}

int64_t most_trips(const Loop *loop) {
    const Expr *extent = loop->index->extent;
    if (!loop->reach && !has_close_bound(extent))
        return UNBOUNDED_TRIPS;
    int64_t reach = loop->reach && loop->reach < extent->max ? loop->reach : extent->max;
    return (int64_t)fmin(fmax(1, (double)divide_up(reach, loop->step)), UNBOUNDED_TRIPS);
}

int64_t thread_loop_trips(const Loop *loop) {
    return loop->reach / loop->step;
}

bool threads_cooperate(const Schedule *schedule) {
    FOR_EACH (loop, schedule->loops)
        if (loop->staged.count || loop->accumulates || (is_thread_loop(loop) && loop_is_reduced(schedule, loop)))
            return schedule->target->block_threads;
    return false;
}

int register_position(const Schedule *schedule) {
    const Loop *loops = schedule->loops.items;
    bool cooperates = threads_cooperate(schedule);
    int position = schedule->loops.count;
    while (position > 0 && loops[position - 1].kind > LOOP_SERIAL)
        position--;
    while (position > 0 && !loops[position - 1].accumulates &&
           (loop_is_reduced(schedule, &loops[position - 1]) || (cooperates && is_thread_loop(&loops[position - 1]))))
        position--;
    return position;
}

int64_t index_granule(const Schedule *schedule, const Expr *index) {
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        if (exprs_find(schedule->factors.dimensions[dimension], index) >= 0)
            return schedule->factors.instruction->sizes[dimension];
    return 1;
}

const Staging *staging_of(const Schedule *schedule, Role role) {
    FOR_EACH (loop, schedule->loops) {
        if (role == ROLE_ACCUMULATOR && loop->accumulates)
            return &schedule->totals;
        FOR_EACH (staging, loop->staged)
            if (staging->role == role)
                return staging;
    }
    return NULL;
}

/* Loops. */

static void insert_loop(Schedule *schedule, int position, Loop loop) {
    PUSH(schedule->builder->arena, &schedule->loops, loop);
    Loop *loops = schedule->loops.items;
    memmove(&loops[position + 1], &loops[position], (size_t)(schedule->loops.count - 1 - position) * sizeof loop);
    loops[position] = loop;
}

static bool may_add_atomically(const Stage *stage) {
    FOR_EACH (store, stage->stores)
        if (store->reducer != OP_ADD || dtype_bytes(store->value->dtype) != 4 ||
            store->target->tensor->scope != SCOPE_GLOBAL || (stage->must_repeat && dtype_is_float(store->value->dtype)))
            return false;
    return true;
}

Schedule *schedule_new(Builder *builder, const Target *target, const Stage *stage) {
    Schedule *schedule = NEW(builder->arena, Schedule);
    *schedule = (Schedule){builder, target, stage, stage_copy(builder->arena, stage),
                           .operands = reduction_loads(builder->arena, stage)};
    schedule->is_atomic = target->adds_atomically && stage->collides && may_add_atomically(stage);
    schedule->stage->collides &= !schedule->is_atomic;
    Exprs indices = stage_indices(builder->arena, stage);
    FOR_EACH (index, indices)
        insert_loop(schedule, schedule->loops.count,
                    (Loop){fresh_loop_name(schedule, (*index)->name), *index, .step = 1, .kind = LOOP_SERIAL});
    FOR_EACH (loop, schedule->loops)
        PUSH(builder->arena, &schedule->first_names, loop->name);
    return schedule;
}

static Loop *named_loop(const Schedule *schedule, const Step *step, int position) {
    Loop *loop = schedule_find(schedule, step->loops.items[position]);
    if (!loop)
        REFUSE(schedule, step->span, "there is no loop named %s", step->loops.items[position]);
    loop->span = step->span;
    return loop;
}

static Loop *serial_loop(const Schedule *schedule, const Step *step, int position) {
    Loop *loop = named_loop(schedule, step, position);
    if (loop->kind != LOOP_SERIAL || loop->level)
        REFUSE(schedule, step->span, "%s is already bound, unrolled, vectorised or part of an instruction", loop->name);
    return loop;
}

static void require_room(const Schedule *schedule, const Step *step) {
    if (schedule->loops.count >= MOST_LOOPS)
        REFUSE(schedule, step->span, "a schedule has at most %d loops", MOST_LOOPS);
}

static void add_unit_loop(Schedule *schedule, const Step *step) {
    Builder *builder = schedule->builder;
    require_room(schedule, step);
    const Expr *axis = index_variable(builder, step->loops.items[0], index_constant(builder, 1));
    if (step->number && !schedule->stage->reductions.count)
        REFUSE(schedule, step->span, "there is no reduction for this loop to be in");
    Exprs *indices = step->number ? &schedule->stage->reduced : &schedule->stage->axes;
    *indices = exprs_prepend(builder->arena, axis, *indices);
    int position = 0;
    while (step->number && position < schedule->loops.count &&
           !loop_is_reduced(schedule, &schedule->loops.items[position]))
        position++;
    insert_loop(schedule, position, (Loop){axis->name, axis, .step = 1, .kind = LOOP_SERIAL, .span = step->span});
}

static void merge(Schedule *schedule, const Step *step) {
    Builder *builder = schedule->builder;
    Stage *stage = schedule->stage;
    if (step->loops.count == 1) {
        add_unit_loop(schedule, step);
        return;
    }
    Loop *outer = serial_loop(schedule, step, 0), *inner = serial_loop(schedule, step, 1);
    FOR_EACH (loop, schedule->loops)
        if (loop->reach || loop->staged.count || loop->prefetched || loop->accumulates || loop->kind != LOOP_SERIAL ||
            schedule->spread_count)
            REFUSE(schedule, step->span, "merges come before every other step but reorder");
    if (outer == inner || loop_is_reduced(schedule, outer) != loop_is_reduced(schedule, inner))
        REFUSE(schedule, step->span, "only two reduced loops, or two that are not reduced, can merge");
    Exprs pair = {(const Expr *[]){outer->index, inner->index}, 2, 2};
    if (!can_merge_inside(inner->index) || bounds_another(stage, outer->index) || bounds_another(stage, inner->index) ||
        stage->collides)
        REFUSE(schedule, step->span, "%s and %s do not form a rectangle of independent points", outer->name,
               inner->name);

    const Expr *merged =
        index_variable(builder, outer->name, index_multiply(builder, outer->index->extent, inner->index->extent));
    Exprs values = unflatten(builder, merged, pair);
    stage_substitute(builder, stage, pair, values.items);
    FOR_EACH (operand, schedule->operands)
        *operand = expr_substitute(builder, *operand, pair, values.items);
    Exprs *indices = loop_is_reduced(schedule, outer) ? &stage->reduced : &stage->axes;
    /* The merged index takes the later place, after any index that its extent uses. */
    int first = exprs_find(*indices, outer->index), second = exprs_find(*indices, inner->index);
    indices->items[first > second ? first : second] = merged;
    *indices = exprs_without(builder->arena, *indices, pair);
    outer->index = merged;
    memmove(inner, inner + 1, (size_t)(&schedule->loops.items[--schedule->loops.count] - inner) * sizeof *inner);
}

static void split(Schedule *schedule, const Step *step) {
    Loop *outer = serial_loop(schedule, step, 0);
    require_room(schedule, step);
    if (step->number < 1 || step->number > INT32_MAX * (int64_t)INT32_MAX / outer->step ||
        outer->reach % (outer->step * step->number))
        REFUSE(schedule, step->span,
               "the factor must be positive, and divide the trips of a loop that came from a split");
    Loop inner = {step->loops.items[1],       outer->index, outer->step,
                  outer->step * step->number, LOOP_SERIAL,  .span = step->span};
    outer->step = inner.reach;
    insert_loop(schedule, (int)(outer - schedule->loops.items) + 1, inner);
}

static void reorder(Schedule *schedule, const Step *step) {
    Arena *arena = schedule->builder->arena;
    const Stage *stage = schedule->stage;
    const Loop *before = schedule->loops.items, **order = NEW_ARRAY(arena, const Loop *, schedule->loops.count);
    for (int n = 0; n < step->loops.count; n++) {
        const Loop *loop = named_loop(schedule, step, n);
        if (order[loop - before])
            REFUSE(schedule, step->span, "%s is named twice", loop->name);
        order[loop - before] = loop;
    }
    Loop *loops = NEW_ARRAY(arena, Loop, schedule->loops.count);
    for (int n = 0, named = 0; n < schedule->loops.count; n++) {
        const Loop *loop = order[n] = order[n] ? named_loop(schedule, step, named++) : &before[n];
        loops[n] = *loop;
        for (int m = 0; m < n; m++) {
            const Loop *outer = order[m];
            bool are_ordered = !separates_points(stage, outer->index) && !separates_points(stage, loop->index);
            if (outer > loop &&
                (outer->index == loop->index || expr_uses(outer->index->extent, loop->index) || are_ordered))
                REFUSE(schedule, step->span, "%s depends on %s, so it must stay inside it", outer->name, loop->name);
        }
    }
    schedule->loops.items = loops;
    schedule->loops.capacity = schedule->loops.count;
}

static void bind_threads(Schedule *schedule, const Step *step, Loop *loop) {
    int64_t trips = thread_loop_trips(loop);
    if (!trips || trips & (trips - 1))
        REFUSE(schedule, step->span, "warps and threads take the inner loop of a split by a power of two, unlike %s",
               loop->name);
    if (!loop_is_reduced(schedule, loop) && !separates_points(schedule->stage, loop->index))
        REFUSE(schedule, step->span, "the trips of %s write the same elements", loop->name);
    loop->level = (int)step->number;
}

static void bind(Schedule *schedule, const Step *step) {
    Loop *loop = serial_loop(schedule, step, 0);
    if (step->number < 0 || step->number >= schedule->target->levels.count)
        REFUSE(schedule, step->span, "the target's parallel levels are numbered from 0 to %d",
               schedule->target->levels.count - 1);
    if (schedule->target->block_threads && step->number != LEVEL_BLOCK) {
        bind_threads(schedule, step, loop);
        return;
    }
    if (schedule->target->block_threads && loop->index->extent->has_load)
        REFUSE(schedule, step->span, "the trips of %s depend on data, but blocks are counted before a launch",
               loop->name);
    if (loop_is_reduced(schedule, loop) || !separates_points(schedule->stage, loop->index))
        REFUSE(schedule, step->span, "the trips of %s write the same elements", loop->name);
    if (loop->reach || expr_uses_any(loop->index->extent, schedule->stage->axes))
        REFUSE(schedule, step->span, "the trips of %s depend on an outer loop", loop->name);
    loop->kind = LOOP_PARALLEL;
    loop->level = (int)step->number;
}

static void spread(Schedule *schedule, const Step *step) {
    const Loop *loop = serial_loop(schedule, step, 0);
    if (!schedule->target->can_spread)
        REFUSE(schedule, step->span, "a grid's blocks are alike, so its loops can only be bound");
    if (schedule->spread_count == MOST_SPREADS || (schedule->spread_count && schedule->spreads[0].index == loop->index))
        REFUSE(schedule, step->span, "at most two loops can be spread, and they must be of different indices");
    if (step->number < 1 || step->number > INT32_MAX * (int64_t)INT32_MAX / loop->step)
        REFUSE(schedule, step->span, "the grain must be positive");
    if (loop_is_reduced(schedule, loop) || !separates_points(schedule->stage, loop->index))
        REFUSE(schedule, step->span, "the trips of %s write the same elements", loop->name);
    if (expr_uses_any(loop->index->extent, schedule->stage->axes))
        REFUSE(schedule, step->span, "the trips of %s depend on an outer loop", loop->name);
    schedule->spreads[schedule->spread_count++] = (Spread){loop->index, loop->step * step->number};
}

/* The tile. */

static Loop *tile_loop(Schedule *schedule, const Step *step, int position) {
    Loop *loop = serial_loop(schedule, step, position);
    if (!loop->reach)
        REFUSE(schedule, step->span, "only the inner loop of a split has a fixed number of trips; split %s first",
               loop->name);
    if (bounds_another(schedule->stage, loop->index) || !separates_points(schedule->stage, loop->index))
        REFUSE(schedule, step->span, "the trips of %s must run one at a time", loop->name);
    return loop;
}

static void unroll(Schedule *schedule, const Step *step) {
    tile_loop(schedule, step, 0)->kind = LOOP_UNROLLED;
}

static void vectorize(Schedule *schedule, const Step *step) {
    Loop *loop = tile_loop(schedule, step, 0);
    int narrow = vector_lanes(schedule->target, DTYPE_F32), wide = vector_lanes(schedule->target, DTYPE_F64);
    if (narrow == 1 && (loop->step != 1 || loop->reach != 1))
        fail_with_help(schedule->builder->context, step->span, "split by `target.lanes`, which is 1 here",
                       "this target has no vectors");
    if (loop->step != 1 || (loop->reach != narrow && loop->reach != wide))
        REFUSE(schedule, step->span, "a vector takes %d or %d consecutive values on this target", narrow, wide);
    loop->kind = LOOP_VECTOR;
}

void drop_single_lane(Schedule *schedule) {
    const Loop *last = schedule->loops.count ? &schedule->loops.items[schedule->loops.count - 1] : NULL;
    if (last && last->kind == LOOP_VECTOR && last->reach == 1)
        schedule->loops.count--;
}

static const Instruction *named_instruction(const Schedule *schedule, const Step *step) {
    Spelling spelling = {.name = step->name};
    FOR_EACH (instruction, schedule->target->instructions) {
        if (strcmp(instruction->name, step->name) == 0)
            return instruction;
        spelling_consider(&spelling, instruction->name);
    }
    fail_with_help(schedule->builder->context, step->span, spelling_help(schedule->builder->arena, &spelling),
                   "the target %s has no instruction `%s`", schedule->target->name, step->name);
}

static void use(Schedule *schedule, const Step *step) {
    Factors factors = {.instruction = named_instruction(schedule, step)};
    FOR_EACH (loop, schedule->loops)
        if (loop->staged.count || loop->kind == LOOP_TENSOR)
            REFUSE(schedule, step->span, "a kernel uses one instruction, which comes before any staging");
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        Loop *loop = tile_loop(schedule, step, (int)dimension);
        int size = (int)factors.instruction->sizes[dimension];
        if (loop->step != 1 || loop->reach != size || loop_is_reduced(schedule, loop) != (dimension == DIMENSION_DEPTH))
            REFUSE(schedule, step->span, "%s takes %d consecutive values of %s in the place of %s", step->name, size,
                   dimension == DIMENSION_DEPTH ? "a reduced index" : "an axis", loop->name);
        loop->kind = LOOP_TENSOR;
        factors.dimensions[dimension] = loop->index->variables;
    }
    const char *obstacle = split_factors(schedule->builder, schedule->stage, &factors);
    if (obstacle)
        REFUSE(schedule, step->span, "%s does not apply: %s", step->name, obstacle);
    schedule->factors = factors;
    schedule->guarded_term = factors.may_make_nan ? schedule->stage->reductions.items[0].value : NULL;
}

/* Memories. */

static const Memory *named_memory(const Schedule *schedule, const Step *step) {
    const Memory *scratchpad = step->name ? target_scratchpad(schedule->target, step->name) : NULL;
    if (scratchpad || !step->name)
        return scratchpad;
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (strcmp(role_names[role], step->name) == 0)
            return NULL;
    fail_with_help(schedule->builder->context, step->span, "name a scratchpad or a role: input, weight or accumulator",
                   "the target %s has no scratchpad `%s`", schedule->target->name, step->name);
}

static const Expr *named_operand(const Schedule *schedule, const Step *step) {
    if (step->number < 0 || step->number >= schedule->operands.count)
        REFUSE(schedule, step->span, "the reduction has %d operands, numbered from 0", schedule->operands.count);
    return schedule->operands.items[step->number];
}

/* An instruction's operand is always staged whole. One load may be in both, and then the memory says which is meant. */
static Staging staging_for(const Schedule *schedule, const Step *step) {
    Arena *arena = schedule->builder->arena;
    const Expr *load = named_operand(schedule, step), *const *factors = schedule->factors.values;
    Staging staging = {load, named_memory(schedule, step), step->span, ROLE_INPUT};
    if (!schedule->factors.instruction) {
        staging.value = step->kind == STEP_COMPUTE ? operand_around(arena, schedule->stage, load) : load;
        return staging;
    }
    if (!has_operand(arena, factors[ROLE_INPUT], load) ||
        (step->name && strcmp(step->name, "weight") == 0 && has_operand(arena, factors[ROLE_WEIGHT], load)))
        staging.role = ROLE_WEIGHT;
    staging.value = factors[staging.role];
    return staging;
}

/* On a grid, the first operand to be computed moves the guards of a product into its factors, so that copying those
 * decides the guards, and every thread takes the same path through its tile. */
static void turn_guards_to_zeros(Schedule *schedule) {
    FOR_EACH (loop, schedule->loops)
        if (loop->staged.count)
            return;
    bool may_make_nan = false;
    const Expr *term = with_zeros_for_guards(schedule->builder, schedule->stage, &may_make_nan);
    if (!term)
        return;
    Reduction *reduction = schedule->stage->reductions.items;
    schedule->guarded_term = may_make_nan ? reduction->value : NULL;
    reduction->value = term;
}

static void stage(Schedule *schedule, const Step *step) {
    Loop *loop = named_loop(schedule, step, 0);
    if (step->kind == STEP_COMPUTE && schedule->target->block_threads && !schedule->factors.instruction)
        turn_guards_to_zeros(schedule);
    Staging staging = staging_for(schedule, step);
    if (!is_rectangular(schedule->builder->arena, schedule->stage))
        REFUSE(schedule, step->span, "nothing can be staged where extents depend on indices or data");
    FOR_EACH (other, schedule->loops)
        FOR_EACH (earlier, other->staged)
            if (earlier->value == staging.value && earlier->role == staging.role) {
                if (other != loop || earlier->memory != staging.memory)
                    REFUSE(schedule, step->span, "this operand is already staged before %s", other->name);
                return;
            }
    PUSH(schedule->builder->arena, &loop->staged, staging);
}

static void accumulate(Schedule *schedule, const Step *step) {
    FOR_EACH (loop, schedule->loops)
        if (loop->accumulates)
            REFUSE(schedule, step->span, "the totals are already kept at %s", loop->name);
    if (!schedule->stage->reductions.count)
        REFUSE(schedule, step->span, "there is no reduction to accumulate");
    named_loop(schedule, step, 0)->accumulates = true;
    schedule->totals = (Staging){NULL, named_memory(schedule, step), step->span, ROLE_ACCUMULATOR};
}

static void double_buffer(Schedule *schedule, const Step *step) {
    Loop *loop = named_loop(schedule, step, 0);
    if (!loop->staged.count && !loop->accumulates)
        REFUSE(schedule, step->span, "nothing is staged or accumulated at %s", loop->name);
    if (step->number < 2 || step->number > MOST_BUFFERS)
        REFUSE(schedule, step->span, "the count of buffers is from 2 to %d", MOST_BUFFERS);
    loop->buffers = (int)fmin((double)step->number, schedule->target->most_buffers);
}

static void prefetch(Schedule *schedule, const Step *step) {
    const Expr *operand = named_operand(schedule, step);
    named_loop(schedule, step, 0)->prefetched = schedule->target->can_prefetch ? operand : NULL;
}

void schedule_apply(Schedule *schedule, Step step) {
    static void (*const apply[STEP_KIND_COUNT])(Schedule *, const Step *) = {
        [STEP_MERGE] = merge,
        [STEP_SPLIT] = split,
        [STEP_REORDER] = reorder,
        [STEP_BIND] = bind,
        [STEP_UNROLL] = unroll,
        [STEP_VECTORIZE] = vectorize,
        [STEP_USE] = use,
        [STEP_STAGE] = stage,
        [STEP_COMPUTE] = stage,
        [STEP_ACCUMULATE] = accumulate,
        [STEP_DOUBLE_BUFFER] = double_buffer,
        [STEP_PREFETCH] = prefetch,
        [STEP_SPREAD] = spread,
    };
    apply[step.kind](schedule, &step);
    PUSH(schedule->builder->arena, &schedule->steps, step);
}
