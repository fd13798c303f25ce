/* What no single step can see: whether the loops, as all the steps have left them, nest in a way that can run. */
#include "lower/lowering.h"

/* Past this, unrolling only makes the C compiler slow. */
enum { MOST_UNROLLED_COPIES = 1024 };

#define REFUSE(schedule, span, ...) fail((schedule)->builder->context, span, __VA_ARGS__)

static const Loop *next_of_index(const Schedule *schedule, const Loop *loop) {
    return inner_loop(schedule, (int)(loop - schedule->loops.items) + 1, loop->index);
}

bool holds_tiles(const Schedule *schedule, const Loop *loop) {
    const Loop *inner = next_of_index(schedule, loop);
    return inner && (inner->kind == LOOP_UNROLLED || inner->kind == LOOP_VECTOR);
}

static void check_loop(const Schedule *schedule, const Loop *loop) {
    const Loop *outer = loop > schedule->loops.items ? loop - 1 : NULL;
    if (outer && (outer->kind > loop->kind || outer->kind == LOOP_VECTOR))
        REFUSE(schedule, outer->kind > LOOP_SERIAL ? outer->span : loop->span,
               "%s is inside %s: parallel loops come first, then serial and unrolled ones, and last a vector or an "
               "instruction",
               loop->name, outer->name);
    if (loop->kind != LOOP_SERIAL && (loop->staged.count || loop->accumulates || loop->prefetched))
        REFUSE(schedule, loop->span, "%s must be serial to stage, prefetch or accumulate at it", loop->name);
    if (holds_tiles(schedule, loop) && loop->kind != LOOP_SERIAL &&
        next_of_index(schedule, loop)->kind != loop->kind + 1)
        REFUSE(schedule, loop->span, "%s must be serial, since its last trip may hold less than %s", loop->name,
               next_of_index(schedule, loop)->name);
    if (loop->buffers && (!outer || outer->kind != LOOP_SERIAL || outer->level || holds_tiles(schedule, outer)))
        REFUSE(schedule, loop->span,
               "the buffers of %s alternate along the loop around it, which must be a serial "
               "loop over blocks",
               loop->name);
}

static void check_spreads(const Schedule *schedule, const Loop *loop) {
    for (const Spread *spread = schedule->spreads; spread < schedule->spreads + schedule->spread_count; spread++) {
        if (loop->index == spread->index && loop->kind == LOOP_PARALLEL)
            REFUSE(schedule, loop->span, "%s is bound, so no loop of its index can be spread", loop->name);
        if (loop->index == spread->index && loop->kind > LOOP_SERIAL && spread->grain % loop->reach)
            REFUSE(schedule, loop->span, "a spread loop's grain must hold all the trips of %s", loop->name);
    }
}

static bool is_reached_by_dma(const Memory *memory) {
    return memory && memory->copies == COPIES_DMA;
}

static void check_operand(const Schedule *schedule, Role role, Span span) {
    const char *instruction = schedule->factors.instruction->name, *name = role_names[role];
    const Staging *staging = staging_of(schedule, role);
    const Memory *memory = staging ? staging->memory : NULL, *own = target_scratchpad(schedule->target, name);
    if (memory && memory->roles && !(memory->roles >> role & 1))
        REFUSE(schedule, staging->span, "the memory %s does not hold the %s of %s", memory->name, name, instruction);
    if (is_reached_by_dma(own) != is_reached_by_dma(memory))
        REFUSE(schedule, staging ? staging->span : span, "%s takes its %s from %s", instruction, name,
               is_reached_by_dma(own) ? format_string(schedule->builder->arena, "the memory %s", own->name)
                                      : "ordinary memory");
    if (!staging && role == ROLE_ACCUMULATOR && schedule->factors.instruction->totals.source)
        return;
    if (!staging && role == ROLE_ACCUMULATOR)
        REFUSE(schedule, span, "%s gives whole blocks of totals, so accumulate them at some loop", instruction);
    if (!staging && is_grid(schedule->target))
        REFUSE(schedule, span, "%s takes its %s from shared memory, so stage it", instruction, name);
    if (!staging && !is_laid_out_for(schedule->builder, &schedule->factors, role))
        REFUSE(schedule, span, "the %s of %s is not laid out as whole blocks, so stage it", name, instruction);
}

static void check_instruction(const Schedule *schedule) {
    const Instruction *instruction = schedule->factors.instruction;
    Span span = schedule->loops.items[schedule->loops.count - 1].span;
    for (Role role = 0; role < ROLE_COUNT; role++)
        check_operand(schedule, role, span);
    if (instruction->wait && schedule->loops.items[register_position(schedule)].kind != LOOP_SERIAL)
        REFUSE(schedule, span, "%s runs behind the threads, so it needs a serial reduced loop around it",
               instruction->name);
    int64_t totals = 1;
    FOR_EACH (loop, schedule->loops) {
        totals *= loop->kind == LOOP_UNROLLED && !loop_is_reduced(schedule, loop) ? loop->reach / loop->step : 1;
        if (instruction->operands[ROLE_ACCUMULATOR].type && totals > instruction->accumulators)
            REFUSE(schedule, loop->span, "the registers would overflow: they hold %d totals of %s",
                   instruction->accumulators, instruction->name);
    }
}

static void check_staging(const Schedule *schedule, const Staging *staging) {
    if (!schedule->factors.instruction && is_reached_by_dma(staging->memory))
        REFUSE(schedule, staging->span, "only a tensor instruction reaches the memory %s", staging->memory->name);
}

static void check_threads(const Schedule *schedule) {
    const Loop *first = NULL;
    FOR_EACH (loop, schedule->loops) {
        first = first || !is_thread_loop(loop) ? first : loop;
        if (first && (loop->staged.count || loop->accumulates))
            REFUSE(schedule, loop->span, "a whole block stages or accumulates at %s, so it must be outside %s",
                   loop->name, first->name);
        if (!is_thread_loop(loop))
            continue;
        bool is_reduced = loop_is_reduced(schedule, loop);
        if (schedule->factors.instruction && (loop->level != LEVEL_WARP || is_reduced))
            REFUSE(schedule, loop->span, "a whole warp does each instruction, so only axes can be bound, and to warps");
        if (is_reduced && loop < schedule->loops.items + register_position(schedule))
            REFUSE(schedule, loop->span, "threads share the reduced loop %s, so no serial axis can be inside it",
                   loop->name);
        if (!is_reduced && threads_cooperate(schedule) && bounds_another(schedule->stage, loop->index))
            REFUSE(schedule, loop->span, "another loop's trips depend on %s, so its threads cannot cooperate",
                   loop->name);
        if (threads_used(schedule) > schedule->target->block_threads)
            REFUSE(schedule, loop->span, "the bound loops need more than the %d threads of a block",
                   schedule->target->block_threads);
    }
}

void schedule_check(const Schedule *schedule) {
    int registers = register_position(schedule);
    int64_t copies = 1;
    bool accumulating = false;
    check_staging(schedule, &schedule->totals);
    check_threads(schedule);
    FOR_EACH (loop, schedule->loops) {
        check_loop(schedule, loop);
        check_spreads(schedule, loop);
        FOR_EACH (staging, loop->staged)
            check_staging(schedule, staging);
        accumulating |= loop->accumulates;
        if (loop_is_reduced(schedule, loop) && loop < schedule->loops.items + registers && !accumulating)
            REFUSE(schedule, loop->span, "the reduced loop %s is outside others, so accumulate at it or further out",
                   loop->name);
        copies *= loop->kind == LOOP_UNROLLED ? loop->reach / loop->step : 1;
        if (copies > MOST_UNROLLED_COPIES)
            REFUSE(schedule, loop->span, "unrolling makes more than %d copies", MOST_UNROLLED_COPIES);
    }
    if (schedule->factors.instruction)
        check_instruction(schedule);
}
