/* Cuts a definition that chooses by position into one write for each piece, so that a piece can become the epilogue
 * of the reduction that it reads, and no piece tests anything.
 *   before: y[i] = a[i] if i < 8 else b[i - 8]
 *   after:  y = undefined with [i] = a[i], with [8 + i] = b[i] */
#include "plan/plan.h"

#include "ir/index.h"
#include "plan/edit.h"
#include "target/cost.h"

/* A shorter piece, with what lies inside it, would not fill a few vectors. */
enum { SHORTEST_PIECE = 64, MOST_PIECES = 64 };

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

static bool is_worth_cutting(const Node *node, Exprs parts, int axis) {
    const Expr *variable = node->axes.items[axis];
    if (!expr_is_constant(variable->extent))
        return false;
    int inner = node->axes.count - axis - 1, pieces = 0;
    double inside = typical_points((Exprs){node->axes.items + axis + 1, inner, inner});
    for (int64_t start = 0, end; start < variable->extent->max; start = end, pieces++) {
        end = next_boundary(parts, variable, start);
        if ((double)(end - start) * inside < SHORTEST_PIECE)
            return false;
    }
    return pieces > 1 && pieces <= MOST_PIECES;
}

/* Padding chooses between a value and a constant. It is cheap as it is, and whole it can share a kernel. */
static bool joins_tensors(const Expr *value) {
    return value->op == OP_SELECT && value->operands.items[1]->has_load && value->operands.items[2]->has_load;
}

static void cut(Builder *builder, Nodes *block, const Node *node, Exprs parts, int axis) {
    const Expr *variable = node->axes.items[axis];
    Tensor *whole = node->result;
    Tensor *version =
        add_fill(builder, block, node->span, whole->name, whole->shape, expr_undefined(builder, whole->dtype));
    for (int64_t start = 0, end; start < variable->extent->max; start = end) {
        end = next_boundary(parts, variable, start);
        Node piece = {.span = node->span, .base = version};
        piece.axes = exprs_copy(builder->arena, node->axes);
        piece.subscripts = exprs_copy(builder->arena, node->axes);
        piece.axes.items[axis] = index_variable(builder, variable->name, index_constant(builder, end - start));
        piece.subscripts.items[axis] = index_offset(builder, piece.axes.items[axis], start);
        piece.value = expr_substitute_one(builder, node->value, variable, piece.subscripts.items[axis]);
        version = add_update(builder, block, piece);
    }
    whole->producer = version->producer;
    whole->producer->result = whole;
}

static void split_block(Builder *builder, Nodes *block) {
    Nodes old = *block;
    *block = (Nodes){0};
    FOR_EACH (item, old) {
        Node *node = *item;
        split_block(builder, &node->body);
        int axis = node->axes.count;
        Exprs parts = {0};
        if (is_pointwise(node) && joins_tensors(node->value)) {
            parts = expr_parts(builder->arena, node->value);
            for (axis = 0; axis < node->axes.count && !is_worth_cutting(node, parts, axis);)
                axis++;
        }
        if (axis < node->axes.count)
            cut(builder, block, node, parts, axis);
        else
            PUSH(builder->arena, block, node);
    }
}

void split_concatenations(Plan *plan) {
    split_block(plan->builder, &plan->graph->nodes);
}
