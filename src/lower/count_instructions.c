#include "lower/count_instructions.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

/* Each load and store is one instruction, and arithmetic costs what the cost model says. Addresses are free. */
static double instructions_in(Arena *arena, Assignments assignments) {
    Exprs values = {0};
    double count = 0;
    FOR_EACH (assignment, assignments) {
        PUSH(arena, &values, assignment->value);
        count += assignment->target->tensor->scope != SCOPE_REGISTER;
        count += assignment->reducer == OP_NONE ? 0 : op_info[assignment->reducer].cost;
    }
    Exprs parts = exprs_parts(arena, values, false);
    FOR_EACH (part, parts)
        count += (*part)->op == OP_LOAD ? (*part)->tensor->scope != SCOPE_REGISTER : instruction_count(*part);
    return count;
}

/* `count` starts with the instruction that a loop takes for each trip. */
static void count_within(Builder *builder, const Target *target, Statements *statements, double count) {
    FOR_EACH (statement, *statements) {
        count += statement->kind == STATEMENT_IF || statement->kind == STATEMENT_INTRINSIC;
        count += instructions_in(builder->arena, statement->assignments);
        if (statement->body.count)
            count_within(builder, target, &statement->body,
                         statement->kind == STATEMENT_LOOP && !expr_is(statement->variable->extent, 1));
    }
    if (count > 0)
        ADD_INTRINSIC(builder->arena, statements, target->count_spelling,
                      {"instructions", index_constant(builder, (int64_t)ceil(count)), false});
}

void count_instructions(Builder *builder, const Target *target, Statements *statements) {
    if (target->count_spelling)
        count_within(builder, target, statements, 0);
}
