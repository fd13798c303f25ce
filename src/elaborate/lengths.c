#include "elaborate/lengths.h"

#include "elaborate/bounds.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

const Expr *length_from_data(Elaborator *self, Span span, Tensor *count, const Expr *capacity) {
    Builder *builder = self->builder;
    Sizes *sizes = &self->sizes;
    for (const RangeLoop *loop = self->at.loop; loop; loop = loop->outer)
        if (!loop->is_guarded)
            reject(self, span, "compute it before the loop, or use where(mask, x, other)",
                   "a length cannot come from data inside a loop or a subgraph that runs at run time");
    capacity = room_for(self, capacity);
    if (capacity->max <= 0)
        return capacity;
    const Expr *length = index_size(builder, "length", 0, capacity->max, (int64_t)fmax(1, typical_value(capacity)));
    const Expr *stored = expr_cast(builder, expr_load(builder, count, NULL), DTYPE_INDEX);
    PUSH(self->arena, &sizes->lengths, length);
    PUSH(self->arena, &sizes->counts,
         index_min(builder, index_max(builder, stored, index_constant(builder, 0)), capacity));
    PUSH(self->arena, &sizes->possible_lengths, index_variable(builder, "length", index_offset(builder, capacity, 1)));
    if (!expr_is_constant(capacity))
        PUSH(self->arena, &builder->facts, index_subtract(builder, capacity, length));
    return length;
}

bool depends_on_data(const Elaborator *self, const Expr *size) {
    return expr_uses_any(size, self->sizes.lengths);
}

bool shape_depends_on_data(const Elaborator *self, Exprs shape) {
    FOR_EACH (extent, shape)
        if (depends_on_data(self, *extent))
            return true;
    return false;
}

const Expr *room_for(Elaborator *self, const Expr *size) {
    if (!depends_on_data(self, size))
        return size;
    Exprs possible = self->sizes.possible_lengths;
    const Expr *any = expr_substitute(self->builder, size, self->sizes.lengths, possible.items);
    const Expr *most = index_bound(self->builder, any, possible, true);
    if (!most)
        reject(self, self->at.statement, NULL,
               "a size here depends on a length that comes from data, and has no limit");
    return most;
}

Exprs room_for_shape(Elaborator *self, Exprs shape) {
    Exprs room = exprs_copy(self->arena, shape);
    FOR_EACH (extent, room)
        *extent = room_for(self, *extent);
    return room;
}

bool sizes_agree(Elaborator *self, const Expr *first, const Expr *second) {
    const Expr *are_equal = index_equal(self->builder, first, second);
    if (!depends_on_data(self, are_equal))
        return same_size(self, first, second);
    const Expr *shown = expr_cast(self->builder, depends_on_data(self, first) ? first : second, DTYPE_I64);
    require_that(self, self->at.statement, are_equal, shown,
                 "the shapes do not agree: a length that comes from data is {}, and the other axis has another");
    return true;
}

/* Replacing. */

/* Widens the indices whose extents depend on data. Returns the condition under which they are within those. */
static const Expr *widen_indices(Elaborator *self, Node *node) {
    Builder *builder = self->builder;
    Exprs old = exprs_join(self->arena, node->axes, node->reduced), wide = {0};
    const Expr *is_inside = expr_bool(builder, true);
    for (int n = 0; n < old.count; n++) {
        const Expr *index = old.items[n];
        const Expr *extent = expr_substitute(builder, index->extent, (Exprs){old.items, n, n}, wide.items);
        if (room_for(self, extent) != index->extent)
            index = index_variable(builder, index->name, room_for(self, extent));
        if (depends_on_data(self, extent))
            is_inside = expr_and(builder, is_inside, index_less(builder, index, extent));
        PUSH(self->arena, &wide, index);
    }
    if (exprs_equal(old, wide))
        return is_inside;
    int count = node->axes.count;
    node->axes = exprs_copy(self->arena, (Exprs){wide.items, count, count});
    node->reduced = exprs_without(self->arena, wide, node->axes);
    node->subscripts = exprs_copy(self->arena, node->subscripts);
    FOR_EACH (subscript, node->subscripts)
        *subscript = expr_substitute(builder, *subscript, old, wide.items);
    node->value = expr_substitute(builder, node->value, old, wide.items);
    if (node->guard)
        node->guard = expr_substitute(builder, node->guard, old, wide.items);
    return is_inside;
}

static void give_room(Elaborator *self, Nodes nodes) {
    FOR_EACH (item, nodes) {
        Node *node = *item;
        self->at.statement = node->span;
        if (node->result)
            node->result->shape = room_for_shape(self, node->result->shape);
        FOR_EACH (carry, node->carries)
            carry->current->shape = carry->result->shape = room_for_shape(self, carry->result->shape);
        give_room(self, node->body);
    }
}

static void guard_nodes(Elaborator *self, Nodes nodes, Map *counts) {
    Builder *builder = self->builder;
    FOR_EACH (item, nodes) {
        Node *node = *item;
        self->at.statement = node->span;
        const Expr *is_inside = widen_indices(self, node);
        if (node->kind == NODE_DEFINE)
            node->value =
                expr_select(builder, is_inside, node->value, expr_identity(builder, node->reducer, node->value->dtype));
        else if (node->kind == NODE_UPDATE)
            node->guard = node->guard ? expr_and(builder, is_inside, node->guard) : is_inside;
        guard_nodes(self, node->body, counts);
        node_replace(builder, node, counts);
    }
}

void replace_lengths(Elaborator *self) {
    Builder *builder = self->builder;
    const Sizes *sizes = &self->sizes;
    if (!sizes->lengths.count)
        return;
    FOR_EACH (input, self->graph->inputs)
        if (shape_depends_on_data(self, input->tensor->shape)) { /* A seed. */
            input->tensor->shape = room_for_shape(self, input->tensor->shape);
            input->tensor->strides = row_major_strides(builder, input->tensor->shape);
        }
    give_room(self, self->graph->nodes);
    Map counts = {.arena = self->arena};
    for (int n = 0; n < sizes->lengths.count; n++)
        map_put(&counts, sizes->lengths.items[n], sizes->counts.items[n]);
    guard_nodes(self, self->graph->nodes, &counts);
    Exprs facts = builder->facts;
    builder->facts = (Exprs){0};
    FOR_EACH (fact, facts)
        if (!depends_on_data(self, *fact))
            PUSH(self->arena, &builder->facts, *fact);
}
