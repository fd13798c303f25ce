/* Lowers a prefetch: a pointer that each step of the register tile moves a little. What is needed next then arrives
 * behind the arithmetic, instead of stalling its start. */
#include "lower/lowering.h"

#include "ir/index.h"

#include <math.h>

enum { LINE_BYTES = 64, MOST_LINES = 4 };

void start_stream(Lowering *lowering, int position, Stream stream, int64_t skipped, Statements *statements) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    double steps = 1;
    for (int n = position; n < schedule->loops.count; n++)
        steps *= schedule->loops.items[n].kind == LOOP_SERIAL ? typical_trips(&schedule->loops.items[n]) : 1;
    Tensor *pointer = tensor_new(builder, "ahead", DTYPE_U8, (Exprs){0});
    pointer->scope = SCOPE_REGISTER;
    Prefetcher prefetcher = {expr_load(builder, pointer, NULL),
                             (int64_t)fmin(ceil((double)stream.bytes / steps), MOST_LINES * LINE_BYTES)};
    lowering->prefetchers.capacity = 0; /* Other branches share the list. */
    PUSH(builder->arena, &lowering->prefetchers, prefetcher);
    ADD_INTRINSIC(builder->arena, statements, "const char *$pointer = (const char *)$address + $bytes;",
                  {"pointer", prefetcher.pointer, false}, {"address", lower_scalar(lowering, stream.first), true},
                  {"bytes", index_constant(builder, skipped), false});
}

/* It starts where the loop's part of the operand ends. */
void start_prefetch(Lowering *lowering, int position, Statements *statements) {
    const Schedule *schedule = lowering->schedule;
    const Expr *operand = schedule->loops.items[position].prefetched;
    double bytes = dtype_bytes(operand->dtype);
    for (int n = position; n < schedule->loops.count; n++)
        bytes *= expr_uses(operand, schedule->loops.items[n].index) ? typical_trips(&schedule->loops.items[n]) : 1;
    Stream stream = {operand, (int64_t)fmin(bytes, INT32_MAX)};
    start_stream(lowering, position, stream, stream.bytes, statements);
}

void step_prefetch(const Lowering *lowering, Statements *statements) {
    FOR_EACH (prefetcher, lowering->prefetchers)
        for (int64_t left = prefetcher->step_bytes; left > 0; left -= LINE_BYTES)
            ADD_INTRINSIC(lowering->builder->arena, statements, "__builtin_prefetch($pointer += $bytes, 0, 2);",
                          {"pointer", prefetcher->pointer, false},
                          {"bytes", index_constant(lowering->builder, left < LINE_BYTES ? left : LINE_BYTES), false});
}
