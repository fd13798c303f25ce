#include "schedule/scheduler.h"

#include "cost/cycles.h"

#include <math.h>

void take_step(Scheduler *scheduler, StepKind kind, const char *first, const char *second, int64_t number) {
    Step step = {.kind = kind, .number = number};
    PUSH(scheduler->arena, &step.loops, first);
    if (second)
        PUSH(scheduler->arena, &step.loops, second);
    schedule_apply(scheduler->schedule, step);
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

int64_t even_block(double count, double wanted) {
    return (int64_t)ceil(count / ceil(count / fmax(1, floor(wanted))));
}

void nest_loops(Scheduler *scheduler, Words outer) {
    Words all =
        words_join(scheduler->arena, words_join(scheduler->arena, outer, scheduler->inner), scheduler->unrolled);
    if (all.count > 1)
        schedule_apply(scheduler->schedule, (Step){.kind = STEP_REORDER, .loops = all});
}

bool is_tiled(const Scheduler *scheduler, const char *loop) {
    return loop == scheduler->vector || loop == scheduler->row;
}

bool is_bounded(const Scheduler *scheduler, const char *loop) {
    return has_close_bound(loop_index(scheduler, loop)->extent);
}

Words block_reduction(Scheduler *scheduler, double depth) {
    Words blocks = {0}, *inner = &scheduler->inner;
    int n = inner->count - 1;
    for (; n >= 0 && trips_of(scheduler, inner->items[n]) <= depth && is_bounded(scheduler, inner->items[n]); n--)
        depth /= trips_of(scheduler, inner->items[n]);
    if (n < 0)
        return blocks;
    for (int outer = 0; outer <= n; outer++)
        PUSH(scheduler->arena, &blocks, inner->items[outer]);
    const char *cut = inner->items[n];
    int64_t steps = is_bounded(scheduler, cut) ? even_block(trips_of(scheduler, cut), depth) : (int64_t)fmax(1, depth);
    inner->items[n] = split_loop(scheduler, cut, "step", steps);
    *inner = (Words){inner->items + n, inner->count - n, 0};
    return blocks;
}

const char *unroll_loop(Scheduler *scheduler, const char *loop, int64_t copies) {
    const char *inner = split_loop(scheduler, loop, "copy", copies);
    take_step(scheduler, STEP_UNROLL, inner, NULL, 0);
    return inner;
}

void unroll_window(Scheduler *scheduler, int64_t most_steps) {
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
