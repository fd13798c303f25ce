/* Lowers what a block's threads do together. A thread's number has one digit for each bound loop, the innermost loop's
 * lowest, so neighbouring threads take neighbouring trips of it. Digits for warps start above those within a warp. */
#include "lower/lowering.h"

#include "ir/index.h"

/* The threads whose totals meet in one pass through shared memory. */
enum { MOST_PARTNERS = 16 };

static int64_t warp_threads(const Schedule *schedule) {
    return schedule->target->levels.items[LEVEL_THREAD].count;
}

/* The threads that take the same trips of every loop. */
static int64_t sharers(const Schedule *schedule) {
    return schedule->factors.instruction ? instruction_threads(schedule->target, schedule->factors.instruction) : 1;
}

/* The place value of the loop's digit; or, for NULL, that of the digit after the last. */
static int64_t place_value(const Schedule *schedule, const Loop *wanted) {
    int64_t value = is_grid(schedule->target) ? sharers(schedule) : 1;
    for (int level = LEVEL_THREAD; level >= LEVEL_WARP; level--)
        for (int n = schedule->loops.count - 1; n >= 0; n--) {
            const Loop *loop = &schedule->loops.items[n];
            if (!is_thread_loop(loop) || loop->level != level)
                continue;
            if (level == LEVEL_WARP && value < warp_threads(schedule))
                value = warp_threads(schedule);
            if (loop == wanted || __builtin_mul_overflow(value, thread_loop_trips(loop), &value))
                return loop == wanted ? value : INT64_MAX;
        }
    return value;
}

int64_t threads_used(const Schedule *schedule) {
    return place_value(schedule, NULL);
}

static const Expr *digit(const Lowering *lowering, int64_t value, int64_t count) {
    return index_modulo(lowering->builder, index_divide(lowering->builder, lowering->nest->thread, value), count);
}

const Expr *thread_trip(const Lowering *lowering, const Loop *loop) {
    return digit(lowering, place_value(lowering->schedule, loop), thread_loop_trips(loop));
}

/* Whether the thread's number has no bit but those of the digits that count. */
static const Expr *has_only_digits(const Lowering *lowering, bool counts_reduced) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    const Expr *condition = expr_bool(builder, true);
    if (!lowering->nest->thread)
        return condition;
    int64_t bits = sharers(schedule) - 1;
    FOR_EACH (loop, schedule->loops)
        if (is_thread_loop(loop) && (counts_reduced || !loop_is_reduced(schedule, loop)))
            bits |= place_value(schedule, loop) * (thread_loop_trips(loop) - 1);
    for (int64_t low = 1, high; low < schedule->target->block_threads; low = 2 * high) {
        for (high = low; high < schedule->target->block_threads && !(bits & high);)
            high *= 2;
        condition = expr_and(builder, condition,
                             index_less(builder, digit(lowering, low, high / low), index_constant(builder, 1)));
    }
    return condition;
}

const Expr *is_thread_used(const Lowering *lowering) {
    return has_only_digits(lowering, true);
}

const Expr *is_thread_leader(const Lowering *lowering) {
    return has_only_digits(lowering, false);
}

/* Reductions. */

static void exchange_in_warp(const Lowering *lowering, const Expr *total, Op reducer, int64_t distance,
                             Statements *statements) {
    Builder *builder = lowering->builder;
    const Expr *partner = scalar_register(builder, "partner", total->dtype);
    add_assignment(builder->arena, statements, partner, total);
    ADD_INTRINSIC(builder->arena, statements, lowering->schedule->target->levels.items[LEVEL_THREAD].exchange,
                  {"value", partner, false}, {"distance", index_constant(builder, distance), false});
    add_assignment(builder->arena, statements, total, expr_binary(builder, reducer, total, partner));
}

/* Shared memory with an element for each thread. The kernel has one such array for each dtype. */
static const Expr *exchange_array(const Lowering *lowering, DType dtype, const Expr *thread) {
    Builder *builder = lowering->builder;
    Tensor **tensor = &lowering->nest->exchange_arrays[dtype];
    if (!*tensor) {
        *tensor = tensor_new(builder, "partners", dtype, extents_of(builder->arena, lowering->nest->thread->variables));
        (*tensor)->scope = SCOPE_WINDOW;
        (*tensor)->strides = row_major_strides(builder, (*tensor)->shape);
    }
    return flattened(lowering, expr_load(builder, *tensor, &thread), (Exprs){0});
}

static void combine_in_memory(const Lowering *lowering, const Expr *total, Op reducer, int64_t distance, int64_t count,
                              Statements *statements) {
    Builder *builder = lowering->builder;
    const Expr *thread = lowering->nest->thread;
    add_barrier(builder->arena, lowering->nest, statements);
    add_assignment(builder->arena, statements, exchange_array(lowering, total->dtype, thread), total);
    add_barrier(builder->arena, lowering->nest, statements);
    const Expr *first =
        index_subtract(builder, thread, index_scale(builder, digit(lowering, distance, count), distance));
    const Expr *combined = exchange_array(lowering, total->dtype, first);
    for (int64_t n = 1; n < count; n++)
        combined = expr_binary(builder, reducer, combined,
                               exchange_array(lowering, total->dtype, index_offset(builder, first, n * distance)));
    add_assignment(builder->arena, statements, total, combined);
}

void combine_threads(const Lowering *lowering, const Expr *total, Op reducer, Statements *statements) {
    const Schedule *schedule = lowering->schedule;
    FOR_EACH (loop, schedule->loops) {
        if (!is_thread_loop(loop) || !loop_is_reduced(schedule, loop))
            continue;
        int64_t distance = place_value(schedule, loop), end = distance * thread_loop_trips(loop);
        if (schedule->target->levels.items[LEVEL_THREAD].exchange)
            for (; distance < end && distance < warp_threads(schedule); distance *= 2)
                exchange_in_warp(lowering, total, reducer, distance, statements);
        for (; distance < end; distance *= MOST_PARTNERS)
            combine_in_memory(lowering, total, reducer, distance,
                              end / distance < MOST_PARTNERS ? end / distance : MOST_PARTNERS, statements);
    }
}
