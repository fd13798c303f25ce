#include "schedule/schedule.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "plan/tile.h"
#include "target/cost.h"

#include <string.h>

/* Past this, unrolling only makes the C compiler slow. */
enum { MOST_UNROLLED_COPIES = 1024 };

#define REFUSE(schedule, span, ...) fail((schedule)->builder->context, span, __VA_ARGS__)

Loop *schedule_find(const Schedule *schedule, const char *name) {
    FOR_EACH (loop, schedule->loops)
        if (strcmp(loop->name, name) == 0)
            return loop;
    return NULL;
}

bool loop_is_reduced(const Schedule *schedule, const Loop *loop) {
    return exprs_find(schedule->stage->reduced, loop->index) >= 0;
}

Schedule *schedule_new(Builder *builder, const Target *target, const Stage *stage) {
    Schedule *schedule = NEW(builder->arena, Schedule);
    *schedule = (Schedule){builder, target, stage_copy(builder->arena, stage), {0}, {0}};
    Exprs indices = stage_indices(builder->arena, stage);
    FOR_EACH (index, indices) {
        const char *name = (*index)->name;
        for (int n = 2; schedule_find(schedule, name); n++)
            name = format_string(builder->arena, "%s%d", (*index)->name, n);
        PUSH(builder->arena, &schedule->loops, (Loop){.name = name, .index = *index, .step = 1, .kind = LOOP_SERIAL});
    }
    return schedule;
}

static Loop *named_loop(const Schedule *schedule, const Step *step, int position) {
    Loop *loop = schedule_find(schedule, step->loops.items[position]);
    if (!loop)
        REFUSE(schedule, step->span, "there is no loop named %s", step->loops.items[position]);
    return loop;
}

static Loop *serial_loop(const Schedule *schedule, const Step *step, int position) {
    Loop *loop = named_loop(schedule, step, position);
    if (loop->kind != LOOP_SERIAL)
        REFUSE(schedule, step->span, "%s is already parallel, unrolled or vectorised", loop->name);
    return loop;
}

static void merge(Schedule *schedule, const Step *step) {
    Builder *builder = schedule->builder;
    Stage *stage = schedule->stage;
    Loop *outer = serial_loop(schedule, step, 0), *inner = serial_loop(schedule, step, 1);
    FOR_EACH (loop, schedule->loops)
        if (loop->reach || loop->packed.count || loop->accumulates)
            REFUSE(schedule, step->span, "merges come before splits, packing and accumulating");
    if (outer == inner || loop_is_reduced(schedule, outer) != loop_is_reduced(schedule, inner))
        REFUSE(schedule, step->span, "only two reduced loops, or two that are not reduced, can merge");
    Exprs pair = {(const Expr *[]){outer->index, inner->index}, 2, 2};
    if (!expr_is_constant(inner->index->extent) || bounds_another(stage, outer->index) ||
        bounds_another(stage, inner->index) || stage->collides)
        REFUSE(schedule, step->span, "%s and %s do not form a rectangle of independent points", outer->name,
               inner->name);

    const Expr *merged =
        index_variable(builder, outer->name, index_multiply(builder, outer->index->extent, inner->index->extent));
    stage_substitute(builder, stage, pair, unflatten(builder, merged, pair).items);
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
    if (schedule_find(schedule, step->loops.items[1]))
        REFUSE(schedule, step->span, "there is already a loop named %s", step->loops.items[1]);
    if (step->number < 1 || step->number > INDEX_UNBOUNDED / outer->step || outer->reach % (outer->step * step->number))
        REFUSE(schedule, step->span,
               "the factor must be positive, and divide the trips of a loop that came from a split");
    Loop inner = {step->loops.items[1], outer->index, outer->step, outer->step * step->number, LOOP_SERIAL, {0}, false};
    outer->step = inner.reach;
    int position = (int)(outer - schedule->loops.items) + 1;
    PUSH(schedule->builder->arena, &schedule->loops, inner);
    Loop *loops = schedule->loops.items;
    memmove(&loops[position + 1], &loops[position], (size_t)(schedule->loops.count - 1 - position) * sizeof inner);
    loops[position] = inner;
}

static void reorder(Schedule *schedule, const Step *step) {
    if (step->loops.count != schedule->loops.count)
        REFUSE(schedule, step->span, "reorder takes all %d loops", schedule->loops.count);
    const Stage *stage = schedule->stage;
    Loop *loops = NEW_ARRAY(schedule->builder->arena, Loop, step->loops.count);
    for (int n = 0; n < step->loops.count; n++) {
        const Loop *loop = named_loop(schedule, step, n);
        loops[n] = *loop;
        for (int m = 0; m < n; m++) {
            const Loop *outer = named_loop(schedule, step, m);
            if (outer == loop)
                REFUSE(schedule, step->span, "%s is named twice", loop->name);
            bool are_ordered = !separates_points(stage, outer->index) && !separates_points(stage, loop->index);
            if (outer > loop &&
                (outer->index == loop->index || expr_uses(outer->index->extent, loop->index) || are_ordered))
                REFUSE(schedule, step->span, "%s depends on %s, so it must stay inside it", outer->name, loop->name);
        }
    }
    schedule->loops.items = loops;
    schedule->loops.capacity = schedule->loops.count;
}

static void parallel(Schedule *schedule, const Step *step) {
    Loop *loop = serial_loop(schedule, step, 0);
    if (loop_is_reduced(schedule, loop) || !separates_points(schedule->stage, loop->index))
        REFUSE(schedule, step->span, "the trips of %s write the same elements", loop->name);
    if (loop->reach || expr_uses_any(loop->index->extent, schedule->stage->axes))
        REFUSE(schedule, step->span, "the trips of %s depend on an outer loop", loop->name);
    loop->kind = LOOP_PARALLEL;
}

static Loop *tile_loop(Schedule *schedule, const Step *step) {
    Loop *loop = serial_loop(schedule, step, 0);
    if (!loop->reach)
        REFUSE(schedule, step->span, "only the inner loop of a split has a fixed number of trips; split %s first",
               loop->name);
    if (bounds_another(schedule->stage, loop->index) || !separates_points(schedule->stage, loop->index))
        REFUSE(schedule, step->span, "the trips of %s must run one at a time", loop->name);
    return loop;
}

static void unroll(Schedule *schedule, const Step *step) {
    tile_loop(schedule, step)->kind = LOOP_UNROLLED;
}

static void vectorize(Schedule *schedule, const Step *step) {
    Loop *loop = tile_loop(schedule, step);
    int narrow = vector_lanes(schedule->target, DTYPE_F32), wide = vector_lanes(schedule->target, DTYPE_F64);
    if (loop->step != 1 || loop->reach < 2 || (loop->reach != narrow && loop->reach != wide))
        REFUSE(schedule, step->span, "a vector takes %d or %d consecutive values on this target", narrow, wide);
    loop->kind = LOOP_VECTOR;
}

static void pack(Schedule *schedule, const Step *step) {
    Arena *arena = schedule->builder->arena;
    Loop *loop = named_loop(schedule, step, 0);
    Exprs loads = reduction_loads(arena, schedule->stage);
    if (step->number < 0 || step->number >= loads.count)
        REFUSE(schedule, step->span, "the reduction has %d loads, numbered from 0", loads.count);
    if (!is_rectangular(arena, schedule->stage))
        REFUSE(schedule, step->span, "nothing can be packed where extents depend on indices or data");
    const Expr *operand = operand_around(arena, schedule->stage, loads.items[step->number]);
    if (exprs_find(loop->packed, operand) < 0)
        PUSH(arena, &loop->packed, operand);
}

static void accumulate(Schedule *schedule, const Step *step) {
    FOR_EACH (loop, schedule->loops)
        if (loop->accumulates)
            REFUSE(schedule, step->span, "the totals are already kept at %s", loop->name);
    if (!schedule->stage->reductions.count)
        REFUSE(schedule, step->span, "there is no reduction to accumulate");
    named_loop(schedule, step, 0)->accumulates = true;
}

void schedule_apply(Schedule *schedule, Step step) {
    static void (*const apply[STEP_KIND_COUNT])(Schedule *, const Step *) = {
        [STEP_MERGE] = merge,   [STEP_SPLIT] = split,         [STEP_REORDER] = reorder, [STEP_PARALLEL] = parallel,
        [STEP_UNROLL] = unroll, [STEP_VECTORIZE] = vectorize, [STEP_PACK] = pack,       [STEP_ACCUMULATE] = accumulate,
    };
    apply[step.kind](schedule, &step);
    PUSH(schedule->builder->arena, &schedule->steps, step);
}

int register_position(const Schedule *schedule) {
    const Loop *loops = schedule->loops.items;
    int position = schedule->loops.count;
    while (position > 0 && loops[position - 1].kind > LOOP_SERIAL)
        position--;
    while (position > 0 && loop_is_reduced(schedule, &loops[position - 1]) && !loops[position - 1].accumulates)
        position--;
    return position;
}

static const Loop *next_of_index(const Schedule *schedule, const Loop *loop) {
    for (const Loop *inner = loop + 1; inner < schedule->loops.items + schedule->loops.count; inner++)
        if (inner->index == loop->index)
            return inner;
    return NULL;
}

static void check_loop(const Schedule *schedule, const Loop *loop, Span span) {
    const Loop *inner = next_of_index(schedule, loop);
    if (loop > schedule->loops.items && (loop[-1].kind > loop->kind || loop[-1].kind == LOOP_VECTOR))
        REFUSE(schedule, span, "%s is inside %s: parallel loops come first, then serial, unrolled and one vector loop",
               loop->name, loop[-1].name);
    if (loop->kind != LOOP_SERIAL && (loop->packed.count || loop->accumulates))
        REFUSE(schedule, span, "%s must be serial to pack or accumulate at it", loop->name);
    if (inner && inner->kind > LOOP_SERIAL && loop->kind != LOOP_SERIAL && inner->kind != loop->kind + 1)
        REFUSE(schedule, span, "%s must be serial, since its last trip may hold less than %s", loop->name, inner->name);
}

void schedule_check(const Schedule *schedule) {
    Span span = schedule->steps.count ? schedule->steps.items[schedule->steps.count - 1].span : NOWHERE;
    int registers = register_position(schedule);
    int64_t copies = 1;
    bool accumulating = false;
    FOR_EACH (loop, schedule->loops) {
        check_loop(schedule, loop, span);
        accumulating |= loop->accumulates;
        if (loop_is_reduced(schedule, loop) && loop < schedule->loops.items + registers && !accumulating)
            REFUSE(schedule, span, "the reduced loop %s is outside others, so accumulate at it or further out",
                   loop->name);
        copies *= loop->kind == LOOP_UNROLLED ? loop->reach / loop->step : 1;
        if (copies > MOST_UNROLLED_COPIES)
            REFUSE(schedule, span, "unrolling makes more than %d copies", MOST_UNROLLED_COPIES);
    }
}
