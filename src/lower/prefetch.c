/* Lowers a prefetch: an address that each step of the register tile moves a little. What is needed next then arrives
 * behind the arithmetic, instead of stalling its start. */
#include "lower/lowering.h"

#include "ir/index.h"

#include <math.h>

enum {
    LINE_BYTES = 64,
    MOST_LINES = 4,
    LEAST_LEAD_BYTES =
        8192, /* Two Ice Lake cores read 4-bit weights at 22 GB/s with a lead of 2 KB, and 24 with this. */
};

void start_stream(Lowering *lowering, int position, Stream stream, int64_t skipped, Statements *statements) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    double steps = 1;
    for (int n = position; n < schedule->loops.count; n++)
        steps *= schedule->loops.items[n].kind == LOOP_SERIAL ? typical_trips(&schedule->loops.items[n]) : 1;
    const Expr *first = lower_scalar(lowering, stream.first);
    int element_bytes = dtype_bytes(first->dtype);
    int64_t step_bytes = (int64_t)fmin(ceil((double)stream.bytes / steps), MOST_LINES * LINE_BYTES);
    Prefetcher prefetcher = {first->tensor, scalar_register(builder, "ahead", DTYPE_I64),
                             divide_up(step_bytes, element_bytes)};
    lowering->prefetchers.capacity = 0; /* Other branches share the list. */
    PUSH(builder->arena, &lowering->prefetchers, prefetcher);
    const Expr *start = index_offset(builder, first->operands.items[0], skipped / element_bytes);
    add_assignment(builder->arena, statements, prefetcher.address, expr_cast(builder, start, DTYPE_I64));
}

/* It starts where the loop's part of the operand ends, or further on if that would be too late for main memory. */
void start_prefetch(Lowering *lowering, int position, Statements *statements) {
    const Schedule *schedule = lowering->schedule;
    const Expr *operand = schedule->loops.items[position].prefetched;
    double bytes = dtype_bytes(operand->dtype);
    for (int n = position; n < schedule->loops.count; n++)
        bytes *= expr_uses(operand, schedule->loops.items[n].index) ? typical_trips(&schedule->loops.items[n]) : 1;
    Stream stream = {operand, (int64_t)fmin(bytes, INT32_MAX)};
    start_stream(lowering, position, stream, (int64_t)fmax((double)stream.bytes, LEAST_LEAD_BYTES), statements);
}

void step_prefetch(const Lowering *lowering, Statements *statements) {
    Builder *builder = lowering->builder;
    FOR_EACH (prefetcher, lowering->prefetchers) {
        const Expr *step = expr_integer(builder, DTYPE_I64, prefetcher->step);
        add_assignment(builder->arena, statements, prefetcher->address,
                       expr_binary(builder, OP_ADD, prefetcher->address, step));
        for (int64_t back = 0; back < prefetcher->step; back += LINE_BYTES / dtype_bytes(prefetcher->array->dtype)) {
            const Expr *address = index_offset(builder, expr_cast(builder, prefetcher->address, DTYPE_INDEX), -back);
            PUSH(builder->arena, statements,
                 (Statement){.kind = STATEMENT_PREFETCH, .value = expr_load(builder, prefetcher->array, &address)});
        }
    }
}
