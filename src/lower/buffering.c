/* On a grid, overlaps the copies of later slices with the work on this one. A trip waits for its own slices and meets
 * the block's other threads, who have then all left the oldest buffer. It starts to refill that one, and does its work.
 */
#include "lower/slices.h"

#include "ir/index.h"

static void append(Arena *arena, Statements *statements, Statements more) {
    FOR_EACH (statement, more)
        if (statements)
            PUSH(arena, statements, *statement);
}

static SliceCopies copies_at(const Lowering *lowering, int position) {
    SliceCopies copies = {0};
    FOR_EACH (staging, lowering->schedule->loops.items[position].staged)
        if (has_slice(lowering, position, staging))
            add_copies(lowering, position, staging, &copies);
        else
            fill_window(lowering, position, staging, &copies.start);
    return copies;
}

static void append_whole(Arena *arena, Statements *statements, SliceCopies copies) {
    append(arena, statements, copies.registers);
    append(arena, statements, copies.start);
    append(arena, statements, copies.finish);
}

static void close_copies(const Lowering *lowering, Statements *statements) {
    add_intrinsic(lowering->builder->arena, statements, "CLOSE_COPIES();", NULL, 0);
}

/* Afterwards the block can read all that it has started to copy, but for the last so many closed sets. */
static void await_copies(const Lowering *lowering, int64_t pending, Statements *statements) {
    Arena *arena = lowering->builder->arena;
    const Instruction *instruction = lowering->schedule->factors.instruction;
    ADD_INTRINSIC(arena, statements, "AWAIT_COPIES($pending);",
                  {"pending", index_constant(lowering->builder, pending), false});
    add_intrinsic(arena, statements, instruction ? instruction->publish : NULL, NULL, 0);
    add_barrier(arena, lowering->nest, statements);
}

void fill_slices(const Lowering *lowering, int position, Statements *statements) {
    add_barrier(lowering->builder->arena, lowering->nest, statements);
    append_whole(lowering->builder->arena, statements, copies_at(lowering, position));
    close_copies(lowering, statements);
    await_copies(lowering, 0, statements);
}

/* Opens a branch in which `variable` is the trip, if there is such a trip. The variable's range then proves loads. */
static Statements *if_trip_exists(Builder *builder, Statements *statements, const Expr *variable, const Expr *trip) {
    statements = add_branch(builder->arena, statements, index_less(builder, trip, variable->extent));
    if (statements)
        PUSH(builder->arena, statements, (Statement){.kind = STATEMENT_LET, .variable = variable, .value = trip});
    return statements;
}

void lower_buffered(const Lowering *lowering, int position, const Expr *trips, Statements *statements) {
    Builder *builder = lowering->builder;
    Arena *arena = builder->arena;
    const Loop *loop = &lowering->schedule->loops.items[position];
    const Instruction *instruction = lowering->schedule->factors.instruction;
    /* An instruction that runs behind the threads may still be reading the last trip's buffer. */
    int behind = instruction && instruction->wait && loop[1].buffers > 2, ahead = loop[1].buffers - 1 - behind;
    const Expr *later = index_variable(builder, "ahead", trips);
    Lowering filling = at_trip(lowering, position, later);

    add_barrier(arena, lowering->nest, statements);
    const Expr *early = index_variable(builder, "early", index_constant(builder, ahead));
    Statements *body = add_rolled_loop(arena, statements, early);
    append_whole(arena, if_trip_exists(builder, body, later, early), copies_at(&filling, position + 1));
    close_copies(lowering, body);

    const Expr *trip = index_variable(builder, loop->name, trips), *next = index_offset(builder, trip, ahead);
    SliceCopies copies = copies_at(&filling, position + 1);
    body = add_rolled_loop(arena, statements, trip);
    await_copies(lowering, ahead - 1, body);
    append(arena, body, copies.registers);
    append(arena, if_trip_exists(builder, body, later, next), copies.start);
    close_copies(lowering, body);
    lower_from(at_trip(lowering, position, trip), position + 1, body);
    if (copies.finish.count)
        append(arena, if_trip_exists(builder, body, later, next), copies.finish);
    await_products(lowering, behind, body);
    if (behind)
        await_products(lowering, 0, statements);
}
