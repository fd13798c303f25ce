/* Lowers what runs in one register tile: unrolled loops become copies, and the vector loop a lane variable. */
#include "lower/lowering.h"

#include "ir/index.h"
#include "ir/rewrite.h"

static const Loop *find_loop(const Schedule *schedule, const Expr *index, LoopKind kind) {
    FOR_EACH (loop, schedule->loops)
        if (loop->kind == kind && (!index || loop->index == index))
            return loop;
    return NULL;
}

static int lanes_of(const Schedule *schedule) {
    const Loop *vector = find_loop(schedule, NULL, LOOP_VECTOR);
    return vector ? (int)vector->reach : 1;
}

static bool reduces_lanes(const Schedule *schedule) {
    const Loop *vector = find_loop(schedule, NULL, LOOP_VECTOR);
    return vector && loop_is_reduced(schedule, vector);
}

Exprs branch_guards(const Schedule *schedule, const Stage *stage) {
    if (schedule->factors.instruction)
        return schedule->factors.guards;
    const Loop *vector = find_loop(schedule, NULL, LOOP_VECTOR);
    Exprs guards = reduction_guards(schedule->builder->arena, stage), scalar = {0};
    FOR_EACH (guard, guards)
        if (!vector || !expr_uses(*guard, vector->index))
            PUSH(schedule->builder->arena, &scalar, *guard);
    return scalar;
}

bool is_decided(const Lowering *lowering, const Expr *guard) {
    for (int n = 0; n < lowering->indices.count; n++) {
        const Range *range = &lowering->ranges[n];
        if (expr_uses(guard, lowering->indices.items[n]) && !(range->is_fixed && expr_is(range->count, 1)))
            return false;
    }
    return true;
}

const Expr *remaining_guard(const Lowering *lowering, Exprs *branching) {
    Builder *builder = lowering->builder;
    const Expr *condition = expr_bool(builder, true);
    FOR_EACH (guard, lowering->guards)
        if (exprs_find(lowering->tested, *guard) < 0)
            condition = expr_and(builder, condition, *guard);
    FOR_EACH (index, lowering->indices)
        if (expr_uses(condition, *index) && !is_decided(lowering, *index))
            PUSH(builder->arena, branching, *index);
    return condition;
}

/* Addresses. */

typedef struct {
    const Lowering *lowering;
    Exprs facts;
} Flattening;

static const Expr *flatten_load(Builder *builder, const Expr *x, void *data) {
    const Flattening *flattening = data;
    if (x->op != OP_LOAD || x->tensor->scope == SCOPE_REGISTER)
        return x;
    const NestArray *array = nest_array(builder, flattening->lowering->nest, x->tensor);
    if (x->tensor != array->tensor) /* It is in a loop's bound, and was flattened when that was made. */
        return x;
    const Expr *address = address_of(builder, x);
    bool is_proven = x->tensor->scope == SCOPE_WINDOW || expr_is(bounds_condition(builder, x, flattening->facts), true);
    return expr_load(builder, is_proven ? array->proven : array->unproven, &address);
}

const Expr *flattened(const Lowering *lowering, const Expr *x, Exprs facts) {
    return x->has_load ? expr_rewrite(lowering->builder, x, flatten_load, &(Flattening){lowering, facts}) : x;
}

const Expr *is_real_point(const Lowering *lowering, const Point *point) {
    return at_point(lowering, flattened(lowering, is_not_padding(lowering, point->values), (Exprs){0}), point);
}

const Expr *at_point(const Lowering *lowering, const Expr *x, const Point *point) {
    x = expr_substitute(lowering->builder, x, lowering->indices, point->values.items);
    return lowering->twins.count ? expr_substitute(lowering->builder, x, lowering->twins, point->values.items) : x;
}

Point first_point(const Lowering *lowering) {
    Point point = {0};
    for (int n = 0; n < lowering->indices.count; n++)
        PUSH(lowering->builder->arena, &point.values, lowering->ranges[n].start);
    return point;
}

const Expr *lower_scalar(const Lowering *lowering, const Expr *x) {
    Point point = first_point(lowering);
    return at_point(lowering, flattened(lowering, x, (Exprs){0}), &point);
}

/* Points. */

static const Expr *lane_variable(const Lowering *lowering, const Expr *count) {
    const Expr *lane = map_get(lowering->made, count);
    if (!lane)
        map_put(lowering->made, count, lane = index_variable(lowering->builder, "lane", count));
    return lane;
}

const Expr *whole_lane(const Lowering *lowering) {
    int lanes = lanes_of(lowering->schedule);
    return lanes > 1 ? lane_variable(lowering, index_constant(lowering->builder, lanes)) : NULL;
}

/* Replaces each point by one for each copy of the loop's index. */
static Points expand(const Lowering *lowering, Points points, const Loop *loop) {
    Builder *builder = lowering->builder;
    int position = exprs_find(lowering->indices, loop->index);
    const Range *range = &lowering->ranges[position];
    bool is_vector = find_loop(lowering->schedule, loop->index, LOOP_VECTOR);
    int64_t step = is_vector ? lanes_of(lowering->schedule) : index_granule(lowering->schedule, loop->index);
    int64_t copies = divide_up(range->count->max, step);
    Points expanded = {0};
    FOR_EACH (point, points)
        for (int copy = 0; copy < copies; copy++) {
            Point next = *point;
            next.values = exprs_copy(builder->arena, point->values);
            const Expr **value = &next.values.items[position];
            *value = index_offset(builder, range->start, copy * step);
            if (is_vector) {
                const Expr *left = index_offset(builder, range->count, -copy * step);
                next.lane = lane_variable(lowering, index_min(builder, left, index_constant(builder, step)));
                *value = index_add(builder, *value, next.lane);
            }
            if (!loop_is_reduced(lowering->schedule, loop))
                next.result = point->result * (int)copies + copy;
            else if (is_vector)
                next.vector = copy;
            PUSH(builder->arena, &expanded, next);
        }
    return expanded;
}

Points tile_points(const Lowering *lowering, bool with_reduced) {
    const Schedule *schedule = lowering->schedule;
    Points points = {0};
    PUSH(lowering->builder->arena, &points, first_point(lowering));
    FOR_EACH (loop, schedule->loops) {
        bool is_first = loop->kind == LOOP_UNROLLED ||
                        (loop->kind == LOOP_VECTOR && !find_loop(schedule, loop->index, LOOP_UNROLLED));
        if (is_first && (with_reduced || !loop_is_reduced(schedule, loop)))
            points = expand(lowering, points, loop);
    }
    return points;
}

Point any_point(const Lowering *lowering, Statements **statements) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    Point point = first_point(lowering);
    FOR_EACH (loop, schedule->loops) {
        if (loop->kind != LOOP_UNROLLED || loop_is_reduced(schedule, loop))
            continue;
        const Expr *count = index_divide_up(builder, range_of(lowering, loop->index)->count, loop->step);
        const Expr *copy = index_variable(builder, loop->name, count);
        const Expr **value = &point.values.items[exprs_find(lowering->indices, loop->index)];
        *value = index_add(builder, *value, index_scale(builder, copy, loop->step));
        *statements = add_rolled_loop(builder->arena, *statements, copy);
    }
    if (!schedule->factors.instruction)
        return point;
    int64_t count = (int64_t)1 << schedule->factors.instruction->number_bits.count;
    const Expr *number = index_variable(builder, "number", index_constant(builder, count));
    *statements = add_rolled_loop(builder->arena, *statements, number);
    return own_total_point(lowering, point, number);
}

/* Registers. */

static int vectors_per_result(const Schedule *schedule) {
    const Loop *copies = reduces_lanes(schedule)
                             ? find_loop(schedule, find_loop(schedule, NULL, LOOP_VECTOR)->index, LOOP_UNROLLED)
                             : NULL;
    return copies ? (int)(copies->reach / copies->step) : 1;
}

static Tensor *new_register(const Lowering *lowering, const char *name, DType dtype, bool is_vector) {
    const Expr *lanes = index_constant(lowering->builder, lanes_of(lowering->schedule));
    Tensor *tensor = tensor_new(lowering->builder, name, dtype, (Exprs){&lanes, is_vector, is_vector});
    tensor->scope = SCOPE_REGISTER;
    return tensor;
}

static const Expr *accumulator(const Lowering *lowering, const Point *point, int reduction) {
    int number =
        (point->result * vectors_per_result(lowering->schedule) + point->vector) * lowering->stage->reductions.count +
        reduction;
    return expr_load(lowering->builder, lowering->accumulators.items[number], &point->lane);
}

void add_block(const Lowering *lowering, Statements *statements, Assignments assignments) {
    if (statements && assignments.count)
        PUSH(lowering->builder->arena, statements,
             (Statement){.kind = STATEMENT_BLOCK, .assignments = assignments, .lanes = lanes_of(lowering->schedule)});
}

static void start_totals(Lowering *lowering, Statements *statements) {
    Builder *builder = lowering->builder;
    const Expr *lane = whole_lane(lowering);
    int count = tile_points(lowering, false).count * vectors_per_result(lowering->schedule);
    Assignments assignments = {0};
    for (int n = 0; n < count; n++)
        FOR_EACH (reduction, lowering->stage->reductions) {
            Tensor *total = new_register(lowering, "total", reduction->total->dtype, lane);
            PUSH(builder->arena, &lowering->accumulators, total);
            PUSH(builder->arena, &assignments,
                 (Assignment){expr_load(builder, total, &lane),
                              expr_identity(builder, reduction->reducer, reduction->total->dtype), .lane = lane});
        }
    add_block(lowering, statements, assignments);
    int64_t bytes = 0;
    FOR_EACH (assignment, assignments)
        bytes += dtype_bytes(assignment->target->dtype);
    note_total_bytes(lowering->nest, bytes);
}

/* Loads that every branch of the tile would repeat are made once, before them. */
static void share_loads(const Lowering *lowering, Exprs values, Exprs branching, Points points, Map *shared,
                        Statements *statements) {
    Builder *builder = lowering->builder;
    Exprs loads = exprs_parts(builder->arena, values, true);
    Assignments assignments = {0};
    FOR_EACH (load, loads)
        FOR_EACH (point, points) {
            const Expr *element = expr_uses_any(*load, branching) ? NULL : at_point(lowering, *load, point);
            if (!element || !point->lane || !expr_uses(element, point->lane) || map_get(shared, element))
                continue;
            const Expr *held = expr_load(builder, new_register(lowering, "held", element->dtype, true), &point->lane);
            map_put(shared, element, held);
            PUSH(builder->arena, &assignments, (Assignment){held, element, .lane = point->lane});
        }
    add_block(lowering, statements, assignments);
}

/* Whether the reduction would read more than windows at a point that is only padding. */
static bool reads_past_windows(const Lowering *lowering) {
    Exprs padded = padded_axes(lowering);
    Exprs loads = padded.count ? reduction_loads(lowering->builder->arena, lowering->stage) : (Exprs){0};
    FOR_EACH (load, loads)
        if ((*load)->tensor->scope != SCOPE_WINDOW && expr_uses_any(*load, padded))
            return true;
    return false;
}

/* Moves a point of padding to the last real one. Its total is not stored, and it needs no branch, which would keep the
 * tile's points from sharing their work. */
static void clamp_to_extents(const Lowering *lowering, Point *point) {
    Builder *builder = lowering->builder;
    Exprs padded = padded_axes(lowering);
    point->values = exprs_copy(builder->arena, point->values);
    FOR_EACH (axis, padded) {
        const Expr **value = &point->values.items[exprs_find(lowering->indices, *axis)];
        *value = index_min(builder, *value, index_offset(builder, lower_scalar(lowering, (*axis)->extent), -1));
    }
}

const Expr *lower_guard(const Lowering *lowering, const Expr *guard) {
    Point point = first_point(lowering);
    if (reads_past_windows(lowering))
        clamp_to_extents(lowering, &point);
    return at_point(lowering, flattened(lowering, guard, (Exprs){0}), &point);
}

static void add_to_totals(const Lowering *lowering, Statements *statements) {
    Builder *builder = lowering->builder;
    Arena *arena = builder->arena;
    Exprs values = {0}, branching = {0};
    FOR_EACH (reduction, lowering->stage->reductions)
        PUSH(arena, &values, flattened(lowering, value_under(builder, reduction, lowering->guards), lowering->guards));
    const Expr *condition = remaining_guard(lowering, &branching);
    Points points = tile_points(lowering, true);
    if (reads_past_windows(lowering))
        FOR_EACH (point, points)
            clamp_to_extents(lowering, point);
    Map shared = {.arena = arena};
    if (branching.count)
        share_loads(lowering, values, branching, points, &shared, statements);
    Assignments assignments = {0};
    for (int p = 0; p < points.count; p++) {
        const Point *point = &points.items[p];
        for (int n = 0; n < values.count; n++) {
            const Reduction *reduction = &lowering->stage->reductions.items[n];
            const Expr *value = at_point(lowering, values.items[n], point);
            Assignment assignment = {accumulator(lowering, point, n),
                                     branching.count ? expr_replace(builder, value, &shared) : value,
                                     NULL,
                                     point->lane,
                                     reduction->reducer,
                                     .keeps_idle_lanes = reduces_lanes(lowering->schedule)};
            PUSH(arena, &assignments, assignment);
        }
        const Expr *here = at_point(lowering, condition, point);
        if (p + 1 == points.count || at_point(lowering, condition, point + 1) != here) {
            add_block(lowering, add_branch(arena, statements, here), assignments);
            assignments = (Assignments){0};
        }
    }
}

/* The total of one reduction at one point, in a register. */
static const Expr *finished_total(const Lowering *lowering, Point point, int reduction, Assignments *assignments) {
    if (!reduces_lanes(lowering->schedule))
        return accumulator(lowering, &point, reduction);
    Builder *builder = lowering->builder;
    const Reduction *which = &lowering->stage->reductions.items[reduction];
    point.lane = whole_lane(lowering);
    const Expr *vector = accumulator(lowering, &point, reduction);
    for (point.vector = 1; point.vector < vectors_per_result(lowering->schedule); point.vector++)
        vector = expr_binary(builder, which->reducer, vector, accumulator(lowering, &point, reduction));
    const Expr *total = expr_load(builder, new_register(lowering, "total", vector->dtype, false), NULL);
    PUSH(builder->arena, assignments, (Assignment){total, vector, NULL, point.lane, .reducer = which->reducer});
    return total;
}

static void store_totals(const Lowering *lowering, Statements *statements) {
    Arena *arena = lowering->builder->arena;
    Points points = tile_points(lowering, false);
    Results results = {0};
    FOR_EACH (point, points) {
        Result result = {.point = *point};
        Assignments folds = {0};
        for (int n = 0; n < lowering->stage->reductions.count; n++) {
            const Expr *total = finished_total(lowering, *point, n, &folds);
            combine_threads(lowering, total, lowering->stage->reductions.items[n].reducer, statements);
            PUSH(arena, &result.totals, total);
        }
        add_block(lowering, statements, folds);
        PUSH(arena, &results, result);
    }
    store_results(lowering, results, statements);
}

const TileLowering vector_tile = {start_totals, add_to_totals, store_totals};
