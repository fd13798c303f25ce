/* Lowers a prefetch: a pointer that starts where the loop's part of an operand ends, and that each step of the
 * reduction moves a little. The next part then arrives in the second cache behind the arithmetic, instead of stalling
 * its start. */
#include "schedule/lowering.h"

#include "ir/estimate.h"
#include "ir/index.h"

#include <math.h>

enum { LINE_BYTES = 64, MOST_LINES = 4 };

void start_prefetch(Lowering *lowering, int position, Statements *statements) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    const Expr *operand = schedule->loops.items[position].prefetched;
    double bytes = dtype_bytes(operand->dtype), steps = 1;
    for (int n = position; n < schedule->loops.count; n++) {
        const Loop *loop = &schedule->loops.items[n];
        double extent = fmax(1, typical_value(loop->index->extent));
        double trips = ceil((loop->reach ? fmin(extent, (double)loop->reach) : extent) / (double)loop->step);
        bytes *= expr_uses(operand, loop->index) ? trips : 1;
        steps *= loop->kind == LOOP_SERIAL ? trips : 1;
    }
    Tensor *pointer = tensor_new(builder, "ahead", DTYPE_U8, (Exprs){0});
    pointer->scope = SCOPE_REGISTER;
    lowering->ahead = expr_load(builder, pointer, NULL);
    lowering->ahead_bytes = (int64_t)fmin(ceil(bytes / steps), MOST_LINES * LINE_BYTES);
    ADD_SPELT(builder->arena, statements, "const char *$pointer = (const char *)$address + $bytes;",
              {"pointer", lowering->ahead, false}, {"address", lower_scalar(lowering, operand), true},
              {"bytes", index_constant(builder, (int64_t)fmin(bytes, INT32_MAX)), false});
}

void step_prefetch(const Lowering *lowering, Statements *statements) {
    for (int64_t left = lowering->ahead_bytes; left > 0; left -= LINE_BYTES)
        ADD_SPELT(lowering->builder->arena, statements, "__builtin_prefetch($pointer += $bytes, 0, 2);",
                  {"pointer", lowering->ahead, false},
                  {"bytes", index_constant(lowering->builder, left < LINE_BYTES ? left : LINE_BYTES), false});
}
