/* Translates a block's stores, whose loads all see what was there before. Vectors whose lanes are apart in memory are
 * interleaved or transposed into whole vectors, if the block stores their neighbours too. */
#include "vector/from_nest/translator.h"

#include "ir/index.h"
#include "ir/rewrite.h"

typedef struct {
    Access access;
    Value *value, *guard;
    bool is_atomic;
} Pending;

/* One store. */

/* Stores each aligned run of adjacent lanes at once. */
static void write_runs(Translator *translator, const Pending *store) {
    const Access *access = &store->access;
    const int64_t *offsets = access->pattern.offsets;
    for (int start = 0, count; start <= access->lane->max; start += count) {
        for (count = translator->lanes; count > 1; count /= 2) {
            bool is_run = start % count == 0 && start + count <= access->lane->max + 1;
            for (int n = 0; n < count && is_run; n++)
                is_run = offsets[start + n] == offsets[start] + n;
            if (is_run)
                break;
        }
        Address place =
            locate_element(translator, access->array, index_offset(translator->builder, access->first, offsets[start]));
        build_partial_store(translator->code, place, store->value, start, count);
    }
}

static void write_lanes(Translator *translator, const Pending *store, Value *guard) {
    VectorBuilder *code = translator->code;
    const Access *access = &store->access;
    LaneKind kind = lane_kind(&access->pattern);
    Value *mask = build_both(code, lanes_between(translator, 0, access->lane->extent), guard), *value = store->value;
    if (kind == LANES_ADJACENT) {
        build_store(code, locate_element(translator, access->array, access->first), value, mask);
    } else if (kind == LANES_REVERSED && is_constant_of(mask, true)) {
        int picks[MOST_LANES];
        for (int n = 0; n < translator->lanes; n++)
            picks[n] = translator->lanes - 1 - n;
        const Expr *last = index_offset(translator->builder, access->first, 1 - translator->lanes);
        Address place = locate_element(translator, access->array, last);
        build_store(code, place, build_shuffle(code, value, value, picks), NULL);
    } else if (kind != LANES_SCATTERED && !guard && expr_is_constant(access->lane->extent)) {
        write_runs(translator, store);
    } else {
        Address place = locate_element(translator, access->array, access->element->operands.items[0]);
        if (!place.index || place.index->type.lanes == 1) { /* Every lane has one address. */
            place.pointer = build_offset(code, place.pointer, place.index);
            place.index = build_integer(code, with_dtype(value->type, DTYPE_I32), 0);
        }
        build_store(code, place, value, mask);
    }
}

static void write_alone(Translator *translator, const Pending *store) {
    VectorBuilder *code = translator->code;
    const Access *access = &store->access;
    Value *branch = store->guard && store->guard->type.lanes == 1 ? open_if(code, store->guard, false) : NULL;
    if (access->lane)
        write_lanes(translator, store, branch ? NULL : store->guard);
    else if (store->is_atomic)
        build_access(code, V_ATOMIC_ADD, locate_element(translator, access->array, access->first), store->value);
    else
        build_store(code, locate_element(translator, access->array, access->first), store->value, NULL);
    if (branch)
        close_if(code, branch);
}

/* Several together. */

/* Takes the `count` adjacent stores that start with `first` out of `waiting`, if they are all there. */
static bool take_neighbours(const Pending *stores, Exprs waiting, int first, int count, Value **values) {
    int members[MOST_LANES];
    for (int n = 0; n < count; n++) {
        members[n] = find_at_distance(&stores[first].access, waiting, n);
        if (members[n] < 0 || stores[members[n]].access.lane != stores[first].access.lane)
            return false;
    }
    for (int n = 0; n < count; n++) {
        values[n] = stores[members[n]].value;
        waiting.items[members[n]] = NULL;
    }
    return true;
}

static void write_interleaved(Translator *translator, const Access *access, Value *const *columns, int stride) {
    Builder *builder = translator->builder;
    const Expr *count = index_scale(builder, access->lane->extent, stride);
    for (int part = 0; part < stride; part++) {
        int start = part * translator->lanes;
        Address place = locate_element(translator, access->array, index_offset(builder, access->first, start));
        Value *mask = lanes_between(translator, 0, index_offset(builder, count, -start));
        build_store(translator->code, place, interleave(translator->code, columns, stride, part), mask);
    }
}

static void write_transposed(Translator *translator, const Access *access, Value **rows) {
    VectorBuilder *code = translator->code;
    transpose_vectors(code, rows);
    for (int n = 0; n <= access->lane->max; n++) {
        const Expr *lane = index_constant(translator->builder, n);
        const Expr *is_active = index_less(translator->builder, lane, access->lane->extent);
        Value *branch = n && !expr_is(is_active, true) ? open_if(code, translate(translator, is_active), false) : NULL;
        build_store(code, locate_element(translator, access->array, address_at_lane(translator, access, lane)), rows[n],
                    NULL);
        if (branch)
            close_if(code, branch);
    }
}

static void write_with_neighbours(Translator *translator, const Pending *stores, Exprs waiting, int first) {
    const Access *access = &stores[first].access;
    int64_t stride = access->pattern.is_strided ? access->pattern.stride : 0;
    Value *values[MOST_LANES];
    if (lane_kind(&access->pattern) == LANES_COLUMN && take_neighbours(stores, waiting, first, (int)stride, values))
        write_interleaved(translator, access, values, (int)stride);
    else if (take_neighbours(stores, waiting, first, translator->lanes, values))
        write_transposed(translator, access, values);
}

/* The block. */

static const Expr *stored_value(Translator *translator, const Assignment *assignment) {
    const Expr *target = assignment->target;
    if (assignment->reducer == OP_NONE || assignment->is_atomic)
        return assignment->value;
    const NestArray *array = map_get(&translator->nest->array_of, target->tensor);
    const Expr *old =
        assignment->guard ? expr_load(translator->builder, array->unproven, target->operands.items) : target;
    return expr_binary(translator->builder, assignment->reducer, old, assignment->value);
}

static Pending prepare_store(Translator *translator, const Assignment *assignment) {
    Pending store = {describe_access(translator, assignment->target, assignment->lane),
                     .is_atomic = assignment->is_atomic};
    store.value =
        translate_lanes(translator, stored_value(translator, assignment), assignment->lane ? translator->lanes : 1);
    if (assignment->value->dtype == DTYPE_BOOL)
        store.value = apply_cast(translator->code, store.value, DTYPE_BOOL, DTYPE_U8);
    if (assignment->guard)
        store.guard = translate(translator, assignment->guard);
    if (assignment->target->operands.items[0]->has_load)
        translate(translator, assignment->target->operands.items[0]);
    return store;
}

static bool may_join_others(const Translator *translator, const Pending *store) {
    const Access *access = &store->access;
    if (store->guard || store->is_atomic)
        return false;
    if (!access->lane)
        return translator->code->can.is_grid;
    bool is_adjacent = lane_kind(&access->pattern) == LANES_ADJACENT;
    return !is_adjacent && !access->element->operands.items[0]->has_load;
}

/* Whether no store changes what the block reads, so that each can go as soon as its value is there. That frees its
 * register. */
static bool are_independent(const Translator *translator, Assignments assignments) {
    const Map *array_of = &translator->nest->array_of;
    const Tensor *checked = NULL;
    FOR_EACH (assignment, assignments) {
        if (assignment->reducer != OP_NONE || assignment->target->operands.items[0]->has_load)
            return false;
        for (int n = 0; n < translator->loads.count && assignment->target->tensor != checked; n++)
            if (map_get(array_of, translator->loads.items[n]->tensor) == map_get(array_of, assignment->target->tensor))
                return false;
        checked = assignment->target->tensor;
    }
    return !translator->code->can.is_grid;
}

void translate_stores(Translator *translator, Assignments assignments) {
    int count = assignments.count;
    Pending *stores = NEW_ARRAY(translator->arena, Pending, count);
    Value **values = NEW_ARRAY(translator->arena, Value *, count);
    Exprs waiting = {NEW_ARRAY(translator->arena, const Expr *, count), count, count};
    bool goes_at_once = are_independent(translator, assignments);
    int written = 0;
    for (int n = 0; n < count; n++) {
        stores[n] = prepare_store(translator, &assignments.items[n]);
        values[n] = stores[n].value;
        waiting.items[n] = may_join_others(translator, &stores[n]) ? stores[n].access.element : NULL;
        if (goes_at_once && written == n && !waiting.items[n])
            write_alone(translator, &stores[written++]);
    }
    Exprs joining = exprs_copy(translator->arena, waiting);
    if (translator->code->can.is_grid)
        write_in_runs(translator, waiting, values);
    for (int n = written; n < count; n++)
        if (waiting.items[n] && stores[n].access.lane)
            write_with_neighbours(translator, stores, waiting, n);
    for (int n = written; n < count; n++)
        if (waiting.items[n] == joining.items[n])
            write_alone(translator, &stores[n]);
}
