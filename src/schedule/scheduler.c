#include "schedule/scheduler.h"

#include "cost/cycles.h"
#include "ir/product.h"

#include <math.h>

void take_step(Scheduler *scheduler, StepKind kind, const char *first, const char *second, int64_t number) {
    Step step = {.kind = kind, .number = number, .span = scheduler->asked->span};
    PUSH(scheduler->arena, &step.loops, first);
    if (second)
        PUSH(scheduler->arena, &step.loops, second);
    schedule_apply(scheduler->schedule, step);
}

void keep_by_role(Scheduler *scheduler, Role role, const char *loop, int64_t operand) {
    Step step = {role == ROLE_ACCUMULATOR ? STEP_ACCUMULATE : STEP_COMPUTE,
                 {0},
                 operand,
                 role_names[role],
                 scheduler->asked->span};
    PUSH(scheduler->arena, &step.loops, loop);
    schedule_apply(scheduler->schedule, step);
}

const char *merge_indices(Scheduler *scheduler, Exprs indices) {
    Words loops = loops_of(scheduler, indices);
    for (int n = 1; n < loops.count; n++)
        take_step(scheduler, STEP_MERGE, loops.items[0], loops.items[n], 0);
    return loops.count ? loops.items[0] : NULL;
}

const char *add_one_trip(Scheduler *scheduler, const char *name) {
    name = fresh_loop_name(scheduler->schedule, name);
    take_step(scheduler, STEP_MERGE, name, NULL, 0);
    return name;
}

const char *split_loop(Scheduler *scheduler, const char *loop, const char *role, int64_t factor) {
    const char *name = fresh_loop_name(scheduler->schedule, format_string(scheduler->arena, "%s_%s", loop, role));
    take_step(scheduler, STEP_SPLIT, loop, name, factor);
    return name;
}

const char *loop_of(const Scheduler *scheduler, const Expr *index) {
    FOR_EACH (loop, scheduler->schedule->loops)
        if (loop->index == index)
            return loop->name;
    return NULL;
}

Words loops_of(const Scheduler *scheduler, Exprs indices) {
    Words loops = {0};
    FOR_EACH (index, indices)
        PUSH(scheduler->arena, &loops, loop_of(scheduler, *index));
    return loops;
}

const Expr *loop_index(const Scheduler *scheduler, const char *loop) {
    return schedule_find(scheduler->schedule, loop)->index;
}

double trips_of(const Scheduler *scheduler, const char *name) {
    return typical_trips(schedule_find(scheduler->schedule, name));
}

double all_trips(const Scheduler *scheduler, Words loops) {
    double product = 1;
    FOR_EACH (loop, loops)
        product *= trips_of(scheduler, *loop);
    return product;
}

double within_memory_limit(const Scheduler *scheduler, Dimension dimension, double size) {
    int limit = scheduler->asked->in_memory[dimension];
    return limit ? fmin(size, limit) : size;
}

Words words_join(Arena *arena, Words first, Words second) {
    Words both = {0};
    FOR_EACH (word, first)
        PUSH(arena, &both, *word);
    FOR_EACH (word, second)
        PUSH(arena, &both, *word);
    return both;
}

void words_insert(Arena *arena, Words *words, int position, const char *word) {
    PUSH(arena, words, word);
    for (int n = words->count - 1; n > position; n--)
        words->items[n] = words->items[n - 1];
    words->items[position] = word;
}

void nest_loops(Scheduler *scheduler, Words outer) {
    Words all =
        words_join(scheduler->arena, words_join(scheduler->arena, outer, scheduler->inner), scheduler->unrolled);
    if (all.count > 1)
        schedule_apply(scheduler->schedule, (Step){.kind = STEP_REORDER, .loops = all, .span = scheduler->asked->span});
}

bool is_tiled(const Scheduler *scheduler, const char *loop) {
    return loop == scheduler->vector || loop == scheduler->row;
}

bool is_bounded(const Scheduler *scheduler, const char *loop) {
    return has_close_bound(loop_index(scheduler, loop)->extent);
}

static double most_trips_of(const Scheduler *scheduler, const char *loop) {
    return (double)most_trips(schedule_find(scheduler->schedule, loop));
}

/* A short loop over a run-time size is cut at twice its typical length. It then seldom has a second piece, so the
 * loops around it can join its block. */
static bool is_usually_short(const Scheduler *scheduler, const char *name, double most) {
    enum { SHORTEST_PIECE = 16 }; /* If the loop turns out long, tiny pieces would make a long chain of additions. */
    const Loop *loop = schedule_find(scheduler->schedule, name);
    return most_trips(loop) == UNBOUNDED_TRIPS && index_is_size(loop->index->extent) &&
           typical_trips(loop) >= SHORTEST_PIECE && 2 * typical_trips(loop) <= most &&
           is_rectangular(scheduler->arena, scheduler->schedule->stage);
}

static Words block(Scheduler *scheduler, Words *loops, const char *role, double most, bool is_strict) {
    Words pieces = {0};
    int n = loops->count - 1;
    for (; n >= 0; n--) {
        const char *loop = loops->items[n];
        double trips = most_trips_of(scheduler, loop);
        if (n > 0 && !is_strict && is_usually_short(scheduler, loop, most)) {
            trips = trips_of(scheduler, loop);
            words_insert(scheduler->arena, &pieces, 0, loop);
            loops->items[n] = split_loop(scheduler, loop, role, 2 * (int64_t)trips);
        } else if (trips > most) {
            break;
        }
        most /= trips;
    }
    if (n < 0)
        return pieces;
    Words outside = words_join(scheduler->arena, (Words){loops->items, n + 1, 0}, pieces);
    const char *cut = loops->items[n];
    loops->items[n] = split_loop(scheduler, cut, role, even_block(most_trips_of(scheduler, cut), most));
    *loops = (Words){loops->items + n, loops->count - n, 0};
    return outside;
}

Words block_loops(Scheduler *scheduler, Words *loops, const char *role, double most) {
    return block(scheduler, loops, role, most, true);
}

Words block_reduction(Scheduler *scheduler, double most) {
    return block(scheduler, &scheduler->inner, "step", most, false);
}

const char *unroll_loop(Scheduler *scheduler, const char *loop, int64_t copies) {
    const char *inner = split_loop(scheduler, loop, "copy", copies);
    take_step(scheduler, STEP_UNROLL, inner, NULL, 0);
    return inner;
}

void unroll_short_reduction(Scheduler *scheduler, int64_t most_steps) {
    enum { MOST_OPERATIONS = 192 }; /* More code than this costs more to compile than it gains. */
    const Stage *stage = scheduler->schedule->stage;
    double body = (1 + arithmetic_count(scheduler->arena, stage->reductions.items[0].value)) * scheduler->tile.rows *
                  scheduler->tile.vectors;
    int64_t steps = 1;
    for (int n = scheduler->inner.count - 1; n >= 0; n--) {
        const Loop *loop = schedule_find(scheduler->schedule, scheduler->inner.items[n]);
        const Expr *extent = loop->index->extent;
        if (is_tiled(scheduler, loop->name) || loop->reach || !expr_is_constant(extent) || extent->max < 1 ||
            bounds_another(stage, loop->index))
            return;
        steps *= extent->max;
        if (steps > most_steps || body * (double)steps > MOST_OPERATIONS)
            return;
        words_insert(scheduler->arena, &scheduler->unrolled, 0, unroll_loop(scheduler, loop->name, extent->max));
    }
}

/* Products. */

static Integers numbers_of(const Scheduler *scheduler, Exprs loads) {
    Integers numbers = {0};
    for (int n = 0; n < scheduler->schedule->operands.count; n++)
        if (exprs_find(loads, scheduler->schedule->operands.items[n]) >= 0)
            PUSH(scheduler->arena, &numbers, n);
    return numbers;
}

static void require_kept(const Scheduler *scheduler, const TileAdvice *advice) {
    const Schedule *schedule = scheduler->schedule;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        bool is_needed = role == ROLE_ACCUMULATOR ? !advice->holds_totals : advice->staged[role].count;
        if (is_needed && !scheduler->asked->keeps[role])
            fail_with_help(schedule->builder->context, scheduler->asked->span,
                           format_string(scheduler->arena, "add keep(\"%s\")", role_names[role]),
                           "on the target %s, the instruction %s needs its %s kept in a memory", schedule->target->name,
                           advice->instruction, role_names[role]);
    }
}

ProductLoops make_product_tile(Scheduler *scheduler, const TileAdvice *advice) {
    Arena *arena = scheduler->arena;
    ProductLoops loops = {.batch = loops_of(scheduler, advice->batch),
                          .outer = loops_of(scheduler, advice->outer),
                          .steps = loops_of(scheduler, advice->steps),
                          .cold = numbers_of(scheduler, advice->cold)};
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
        loops.staged[role] = numbers_of(scheduler, advice->staged[role]);
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        Exprs indices = advice->dimensions[dimension];
        loops.sides[dimension] = indices.count ? merge_indices(scheduler, indices) : add_one_trip(scheduler, "unit");
    }
    if (advice->instruction) {
        require_kept(scheduler, advice);
        for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
            PUSH(arena, &loops.innermost,
                 split_loop(scheduler, loops.sides[dimension], "inner", advice->shape[dimension]));
        schedule_apply(scheduler->schedule,
                       (Step){STEP_USE, loops.innermost, 0, advice->instruction, scheduler->asked->span});
    }
    PUSH(arena, &loops.copies, unroll_loop(scheduler, loops.sides[DIMENSION_ROWS], advice->height));
    PUSH(arena, &loops.copies, unroll_loop(scheduler, loops.sides[DIMENSION_COLUMNS], advice->width));
    return loops;
}

void keep_operands(Scheduler *scheduler, const ProductLoops *loops, const char *before) {
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
        FOR_EACH (operand, loops->staged[role])
            if (scheduler->asked->keeps[role])
                keep_by_role(scheduler, role, before, *operand);
}
