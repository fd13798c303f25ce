/* Cuts a stage that chooses by position into one stage for each piece. Then no piece tests anything, one can become
 * the epilogue of the reduction that it reads, and pieces of one length can merge again as siblings.
 *   before: y[i] = a[i] if i < 64 else b[i - 64]
 *   after:  y[i] = a[i];  y[64 + i] = b[i] */
#include "stage_passes/passes.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/product.h"
#include "ir/rewrite.h"
#include "program/command.h"

/* A piece must have SHORTEST_PIECE elements, counting the axes inside it, to fill a few vectors. */
enum { SHORTEST_PIECE = 32, MOST_PIECES = 64 };

/* The first position past where `condition` changes along `axis`, or NULL if it is not such a condition. */
static const Expr *boundary(Builder *builder, const Expr *condition, const Expr *axis) {
    int64_t sign = condition->op == OP_NONNEGATIVE ? index_coefficient(condition->operands.items[0], axis) : 0;
    if (sign != 1 && sign != -1)
        return NULL;
    const Expr *rest = index_subtract(builder, condition->operands.items[0], index_scale(builder, axis, sign));
    return !index_is_size(rest) ? NULL : sign > 0 ? index_scale(builder, rest, -1) : index_offset(builder, rest, 1);
}

static bool comes_before(Builder *builder, const Expr *first, const Expr *second) {
    return typical_value(first) < typical_value(second) &&
           index_is_nonnegative(builder, index_subtract(builder, second, first));
}

/* Where each piece starts, and then where the last one ends. */
static Exprs find_edges(Builder *builder, Exprs parts, const Expr *axis) {
    Exprs places = {0}, edges = {0};
    FOR_EACH (part, parts) {
        const Expr *place = boundary(builder, *part, axis);
        if (place)
            PUSH(builder->arena, &places, place);
    }
    for (const Expr *edge = index_constant(builder, 0), *next;; edge = next) {
        PUSH(builder->arena, &edges, edge);
        if (edge == axis->extent || edges.count > MOST_PIECES + 1)
            return edges;
        next = axis->extent;
        FOR_EACH (place, places)
            next = comes_before(builder, edge, *place) && comes_before(builder, *place, next) ? *place : next;
    }
}

/* Counts the branches along `axis` that load something. Padding has only one, and is not cut: it is cheap as it is, and
 * can share a kernel with its reader only if it stays whole. */
static int count_loading_sides(Exprs parts, const Expr *axis) {
    int sides = 0;
    FOR_EACH (part, parts) {
        const Expr **operands = (*part)->operands.items;
        if ((*part)->op == OP_SELECT && !operands[0]->has_load && expr_uses(operands[0], axis))
            sides += operands[1]->has_load + operands[2]->has_load;
    }
    return sides;
}

static bool is_worth_cutting(Builder *builder, const Stage *stage, Exprs parts, int position) {
    const Expr *axis = stage->axes.items[position];
    if (!index_is_size(axis->extent) || count_loading_sides(parts, axis) < 2)
        return false;
    int inner = stage->axes.count - position - 1;
    double inside = typical_points((Exprs){stage->axes.items + position + 1, inner, inner});
    Exprs edges = find_edges(builder, parts, axis);
    for (int n = 1; n < edges.count; n++)
        if ((typical_value(edges.items[n]) - typical_value(edges.items[n - 1])) * inside < SHORTEST_PIECE)
            return false;
    return edges.count > 2 && edges.count <= MOST_PIECES + 1;
}

static void cut(Builder *builder, Commands *block, const Command *whole, Exprs parts, int position) {
    const Expr *axis = only_stage(whole)->axes.items[position];
    Exprs edges = find_edges(builder, parts, axis);
    for (int n = 1; n < edges.count; n++) {
        const Expr *start = edges.items[n - 1];
        Stage *piece = stage_copy(builder->arena, only_stage(whole));
        piece->axes.items[position] =
            index_variable(builder, axis->name, index_subtract(builder, edges.items[n], start));
        stage_replace(builder, piece, axis, index_add(builder, piece->axes.items[position], start));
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
        while (is_map && position < stage->axes.count && !is_worth_cutting(builder, stage, parts, position))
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
