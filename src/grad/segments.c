#include "grad/segments.h"

#include "grad/activity.h"
#include "grad/move_rules.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/loop.h"

#include <math.h>

/* Time is linear in the trips up to a segment's length times the number of checkpoints. Each of those two takes about
 * this many elements, within limits that make the product at least 256 and at most a million. */
enum { KEPT_ELEMENTS = 1 << 22, FEWEST_ROWS = 16, MOST_ROWS = 1024 };

bool needs_segments(Builder *builder, const Node *loop) {
    return !loop_trip_bound(builder, loop);
}

static double carried_elements(const Node *loop) {
    double elements = 0;
    FOR_EACH (carry, loop->carries)
        elements += typical_volume(carry->current->shape);
    return elements;
}

/* About the most that the gradient could keep of one iteration. */
static double computed_elements(Builder *builder, const Node *loop) {
    double elements = 0;
    FOR_EACH (item, loop->body) {
        const Node *node = *item;
        const Expr *bound = node->kind == NODE_LOOP ? loop_trip_bound(builder, node) : NULL;
        if (bound)
            elements += typical_value(bound) * computed_elements(builder, node);
        else
            elements += node->kind == NODE_LOOP ? carried_elements(node) : typical_points(node->axes);
    }
    return elements;
}

static int64_t affordable_rows(double row, int64_t needed) {
    double rows = fmin(fmax(KEPT_ELEMENTS / fmax(row, 1), FEWEST_ROWS), MOST_ROWS);
    return (int64_t)fmax(fmin(rows, (double)needed), 1);
}

/* Makes a loop that may stop early count its trips. */
static const Expr *count_trips(Builder *builder, Nodes *nodes, Node *loop) {
    Nodes start = {0};
    Tensor *none = add_fill(builder, &start, loop->span, "trips", (Exprs){0}, expr_integer(builder, DTYPE_I64, 0));
    nodes_insert(builder->arena, nodes, nodes_position(*nodes, loop), start);
    Tensor *next = add_fill(builder, &loop->body, loop->span, "trips", (Exprs){0},
                            expr_cast(builder, index_offset(builder, loop->counter, 1), DTYPE_I64));
    Tensor *trips = loop_add_carry(builder, loop, none, tensor_like(builder, none), next);
    return expr_cast(builder, expr_load(builder, trips, NULL), DTYPE_INDEX);
}

const Expr *keep_trips_taken(Builder *builder, Nodes *nodes, Node *loop) {
    enum { RESERVED_ELEMENTS = 1 << 24 };
    const Expr *most = loop->counter->extent;
    if (!loop->proceeds || !expr_is_constant(most) || (double)most->max * carried_elements(loop) > RESERVED_ELEMENTS ||
        (double)most->max * computed_elements(builder, loop) > 8.0 * RESERVED_ELEMENTS)
        return most;
    loop->capacity = most;
    return count_trips(builder, nodes, loop);
}

/* A loop that repeats `count` iterations of the original, from the one numbered `first` and from those carries. */
static Node *replay(Builder *builder, const Node *original, const Expr *first, const Expr *count, Tensors carries) {
    Renaming *renaming = NEW(builder->arena, Renaming);
    *renaming = renaming_new(builder);
    Node *loop = loop_new(builder, original->span, index_counter(builder, original->counter->name, count));
    map_put(&renaming->variables, original->counter, index_add(builder, first, loop->counter));
    FOR_EACH (carry, original->carries)
        map_put(&renaming->tensors, carry->current, tensor_like(builder, carry->current));
    FOR_EACH (node, original->body)
        PUSH(builder->arena, &loop->body, clone_node(renaming, *node));
    move_rules(renaming, loop->body);
    for (int n = 0; n < carries.count; n++) {
        Carry carry = original->carries.items[n];
        loop_add_carry(builder, loop, carries.items[n], rename_tensor(renaming, carry.current),
                       rename_tensor(renaming, carry.next));
    }
    return loop;
}

/* A loop whose whole body is a replay, which carries the original's values from one of its iterations to the next. */
static Node *loop_of_replays(Builder *builder, const Node *original, const Expr *counter, const Expr *first,
                             const Expr *count) {
    Node *outer = loop_new(builder, original->span, counter);
    Tensors currents = {0};
    FOR_EACH (carry, original->carries)
        PUSH(builder->arena, &currents, tensor_like(builder, carry->current));
    Node *inner = replay(builder, original, first, count, currents);
    PUSH(builder->arena, &outer->body, inner);
    for (int n = 0; n < currents.count; n++)
        loop_add_carry(builder, outer, original->carries.items[n].initial, currents.items[n],
                       inner->carries.items[n].result);
    return outer;
}

/* The loop over segments of `length` iterations. It has the original's results. */
static Node *loop_of_segments(Builder *builder, const Node *original, const Expr *trips, int64_t length) {
    const Expr *counter = index_counter(builder, "segment", index_divide_up(builder, trips, length));
    const Expr *first = index_scale(builder, counter, length), *capacity = index_constant(builder, length);
    Node *outer = loop_of_replays(builder, original, counter, first,
                                  index_min(builder, capacity, index_subtract(builder, trips, first)));
    outer->body.items[0]->capacity = capacity;
    for (int n = 0; n < original->carries.count; n++)
        outer->carries.items[n].result = original->carries.items[n].result;
    return outer;
}

static void mark_active(Sweep *sweep, Node *loop) {
    Arena *arena = sweep->builder->arena;
    Map sources = {.arena = arena};
    FOR_EACH (carry, loop->carries)
        if (map_get(sweep->active, carry->result))
            map_add(&sources, carry->result);
    mark_sources(arena, (Nodes){&loop, 1, 1}, &sources);
    mark_dependents(arena, (Nodes){&loop, 1, 1}, &sources, sweep->active);
}

Segments cut_into_segments(Sweep *sweep, Nodes *nodes, Node *loop) {
    Builder *builder = sweep->builder;
    Segments segments = {.original = loop};
    const Expr *trips = loop->proceeds ? count_trips(builder, nodes, loop) : loop->counter->extent;
    int64_t most = loop->counter->extent->max;
    segments.length = affordable_rows(computed_elements(builder, loop), most);
    segments.checkpoints = affordable_rows(carried_elements(loop), divide_up(most, segments.length));
    segments.outer = loop_of_segments(builder, loop, trips, segments.length);
    nodes_remove_checks(&segments.outer->body);
    mark_active(sweep, segments.outer);
    return segments;
}

/* Appends a loop that keeps the carries at the start of every `spacing` segments. Returns their stacks. */
static Tensors make_checkpoints(Builder *builder, const Segments *segments, const Expr *spacing, Nodes *nodes) {
    const Expr *last_segment = index_offset(builder, segments->outer->counter->extent, -1);
    const Expr *last = expr_binary(builder, OP_FLOOR_DIVIDE, last_segment, spacing);
    const Expr *counter = index_counter(builder, "checkpoint", index_offset(builder, last, 1));
    const Expr *between = index_scale(builder, spacing, segments->length);
    Node *loop =
        loop_of_replays(builder, segments->original, counter, index_multiply(builder, counter, between),
                        expr_select(builder, index_less(builder, counter, last), between, index_constant(builder, 0)));
    loop->capacity = index_constant(builder, segments->checkpoints);
    nodes_remove_checks(&loop->body);
    PUSH(builder->arena, nodes, loop);
    Tensors stacks = {0};
    for (int n = 0; n < segments->original->carries.count; n++)
        PUSH(builder->arena, &stacks, loop_stack(builder, nodes, loop, loop->carries.items[n].current, counter));
    return stacks;
}

Tensors segment_start(Builder *builder, const Segments *segments, const Expr *segment, Nodes *before,
                      Nodes *restoring) {
    Arena *arena = builder->arena;
    const Node *original = segments->original;
    Tensors carries = {0};
    if (segments->checkpoints == 1) { /* There is room for more, so there is only one segment. */
        FOR_EACH (carry, original->carries)
            PUSH(arena, &carries, carry->initial);
        return carries;
    }
    const Expr *spacing = index_max(builder, index_constant(builder, 1),
                                    index_divide_up(builder, segments->outer->counter->extent, segments->checkpoints));
    const Expr *row = expr_binary(builder, OP_FLOOR_DIVIDE, segment, spacing);
    Tensors stacks = make_checkpoints(builder, segments, spacing, before);
    for (int n = 0; n < stacks.count; n++) {
        const Tensor *model = original->carries.items[n].current;
        Exprs axes = axes_for(builder, model->shape);
        const Expr *kept = expr_load(builder, stacks.items[n], exprs_prepend(arena, row, axes).items);
        PUSH(arena, &carries, add_define(builder, restoring, original->span, model->name, axes, kept));
    }
    if (expr_is(spacing, 1))
        return carries;
    const Expr *skipped = expr_binary(builder, OP_MODULO, segment, spacing);
    Node *loop =
        replay(builder, original, index_scale(builder, index_subtract(builder, segment, skipped), segments->length),
               index_scale(builder, skipped, segments->length), carries);
    nodes_remove_checks(&loop->body);
    PUSH(arena, restoring, loop);
    return node_results(arena, loop);
}

/* Loops with a large state. */

/* Stacks of the state are kept if they have at most this many elements, or this many times those of the largest tensor
 * that the loop uses. A recurrent layer, whose iterations are costly to repeat, is usually within the second. */
enum { AFFORDABLE_ELEMENTS = 1 << 23, AFFORDABLE_FACTOR = 16 };

/* The elements of the carries that every iteration replaces. It is 0 if the body also reads a carry that it changes
 * only in part, since every checkpoint would hold all of that. */
static double state_elements(Builder *builder, const Node *loop) {
    Map readers = loop_readers(builder->arena, loop);
    double elements = 0;
    FOR_EACH (carry, loop->carries) {
        const Node *writer = carry->next->producer;
        double size = typical_volume(carry->current->shape);
        if (!writer || writer->kind == NODE_DEFINE ||
            (writer->kind == NODE_UPDATE && 2 * typical_points(writer->axes) > size))
            elements += size;
        else if (!loop_collecting_write(builder, loop, &readers, *carry))
            return 0;
    }
    return elements;
}

/* The gradient keeps several rows for each iteration of a segment, and one for each segment. A length that divides the
 * trips gives the inner loop a constant count, which lets work be batched around it. */
static int64_t segment_length(const Expr *trips) {
    int64_t best = (int64_t)ceil(sqrt(typical_value(trips)) / 2);
    for (int64_t length = best; expr_is_constant(trips) && length <= 2 * best; length++)
        if (trips->max % length == 0)
            return length;
    return best;
}

void checkpoint_if_large(Sweep *sweep, Node *loop) {
    enum { FEWEST_TRIPS = 32 };
    Builder *builder = sweep->builder;
    const Expr *trips = loop->counter->extent;
    if (loop->proceeds || loop->capacity || loop->keeps_only_carries || !is_fixed_extent(trips) ||
        typical_value(trips) < FEWEST_TRIPS || typical_value(trips) * carried_elements(loop) <= AFFORDABLE_ELEMENTS)
        return;
    double largest = 0;
    Tensors operands = node_operands(builder->arena, loop);
    FOR_EACH (operand, operands)
        largest = fmax(largest, typical_volume((*operand)->shape));
    if (typical_value(trips) * state_elements(builder, loop) <= fmax(AFFORDABLE_ELEMENTS, AFFORDABLE_FACTOR * largest))
        return;
    *loop = *loop_of_segments(builder, loop, trips, segment_length(trips));
    loop->keeps_only_carries = true;
    FOR_EACH (carry, loop->carries)
        carry->current->producer = loop;
    mark_active(sweep, loop);
}
