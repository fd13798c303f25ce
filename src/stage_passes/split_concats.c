/* Cuts a stage that chooses by position into one stage for each piece. Then no piece tests anything, one can become
 * the epilogue of the reduction that it reads, and pieces of one length can merge again as siblings.
 *   before: y[i] = a[i] if i < 64 else b[i - 64]
 *   after:  y[i] = a[i];  y[64 + i] = b[i] */
#include "stage_passes/passes.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "program/command.h"

/* A shorter piece, with what lies inside it, would not fill a few vectors. */
enum { SHORTEST_PIECE = 32, MOST_PIECES = 64 };

/* The first position past where `condition` changes along `axis`, or 0 if it is not such a condition. */
static int64_t boundary(const Expr *condition, const Expr *axis) {
    Linear sum = condition->op == OP_NONNEGATIVE ? index_linear(condition->operands.items[0]) : (Linear){0};
    if (sum.count != 1 || sum.terms[0] != axis)
        return 0;
    return sum.coefficients[0] > 0 ? -sum.constant : sum.constant + 1;
}

static int64_t next_boundary(Exprs parts, const Expr *axis, int64_t after) {
    int64_t next = axis->extent->max;
    FOR_EACH (part, parts) {
        int64_t place = boundary(*part, axis);
        next = place > after && place < next ? place : next;
    }
    return next;
}

/* Padding has one such side. It is cheap as it is, and whole it can share a kernel with its reader. */
static int count_loading_sides(Exprs parts, const Expr *axis) {
    int sides = 0;
    FOR_EACH (part, parts) {
        const Expr **operands = (*part)->operands.items;
        if ((*part)->op == OP_SELECT && !operands[0]->has_load && expr_uses(operands[0], axis))
            sides += operands[1]->has_load + operands[2]->has_load;
    }
    return sides;
}

static bool is_worth_cutting(const Stage *stage, Exprs parts, int position) {
    const Expr *axis = stage->axes.items[position];
    if (!expr_is_constant(axis->extent) || count_loading_sides(parts, axis) < 2)
        return false;
    int inner = stage->axes.count - position - 1, pieces = 0;
    double inside = typical_points((Exprs){stage->axes.items + position + 1, inner, inner});
    for (int64_t start = 0, end; start < axis->extent->max; start = end, pieces++) {
        end = next_boundary(parts, axis, start);
        if ((double)(end - start) * inside < SHORTEST_PIECE)
            return false;
    }
    return pieces > 1 && pieces <= MOST_PIECES;
}

static void cut(Builder *builder, Commands *block, const Command *whole, Exprs parts, int position) {
    const Expr *axis = only_stage(whole)->axes.items[position];
    for (int64_t start = 0, end; start < axis->extent->max; start = end) {
        end = next_boundary(parts, axis, start);
        Stage *piece = stage_copy(builder->arena, only_stage(whole));
        piece->axes.items[position] = index_variable(builder, axis->name, index_constant(builder, end - start));
        stage_replace(builder, piece, axis, index_offset(builder, piece->axes.items[position], start));
        drop_unit_axes(builder, piece);
        PUSH(builder->arena, block, launch_for(builder->arena, piece, whole));
    }
}

static void cut_block(Builder *builder, Commands *block) {
    Commands commands = *block;
    *block = (Commands){0};
    FOR_EACH (command, commands) {
        cut_block(builder, &command->body);
        const Stage *stage = only_stage(command);
        bool is_map = stage && !stage->reductions.count && !stage->collides;
        Exprs parts = is_map ? stage_parts(builder->arena, stage) : (Exprs){0};
        int position = 0;
        while (is_map && position < stage->axes.count && !is_worth_cutting(stage, parts, position))
            position++;
        if (is_map && position < stage->axes.count)
            cut(builder, block, command, parts, position);
        else
            PUSH(builder->arena, block, *command);
    }
}

void split_concats(Plan *plan) {
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        cut_block(plan->builder, &plan->program->phases[phase]);
}
