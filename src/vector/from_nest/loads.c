/* Translates loads. A vector whose lanes are apart in memory still moves as whole vectors where it can: near lanes and
 * interleaved columns by shuffles, and a square of rows and lanes by a transposition in registers. */
#include "vector/from_nest/translator.h"

#include "ir/index.h"
#include "ir/rewrite.h"

const Expr *address_at_lane(Translator *translator, const Access *access, const Expr *lane) {
    if (access->pattern.is_regular && expr_is_constant(lane))
        return index_offset(translator->builder, access->first, access->pattern.offsets[lane->value.integer]);
    return expr_substitute_one(translator->builder, access->element->operands.items[0], access->lane, lane);
}

Access describe_access(Translator *translator, const Expr *element, const Expr *lane) {
    Access access = {map_get(&translator->nest->array_of, element->tensor), element, lane,
                     .first = element->operands.items[0]};
    access.is_proven = element->tensor == access.array->proven;
    if (lane) {
        access.first = address_at_lane(translator, &access, index_constant(translator->builder, 0));
        access.pattern = lane_pattern(translator->builder, element->operands.items[0], lane);
        access.pattern.stride += lane->max == 0 && !access.pattern.stride;
    }
    return access;
}

int find_at_distance(const Access *access, Exprs others, int64_t distance) {
    Linear own = index_linear(access->element->operands.items[0]);
    for (int n = 0; n < others.count; n++) {
        if (!others.items[n] || others.items[n]->tensor != access->element->tensor)
            continue;
        Linear other = index_linear(others.items[n]->operands.items[0]);
        bool matches =
            other.count == own.count && (uint64_t)other.constant == (uint64_t)own.constant + (uint64_t)distance;
        for (int term = 0; term < own.count && matches; term++)
            matches = other.terms[term] == own.terms[term] && other.coefficients[term] == own.coefficients[term];
        if (matches)
            return n;
    }
    return -1;
}

/* Bounds. */

/* On a flat address, a proof about run-time sizes takes long and seldom succeeds, so none is tried. */
static bool is_inside(Builder *builder, const NestArray *array, const Expr *address, int count) {
    return expr_is_constant(array->end) &&
           expr_is(index_nonnegative(builder, index_subtract(builder, address, array->begin)), true) &&
           expr_is(index_less(builder, index_offset(builder, address, count - 1), array->end), true);
}

static const Expr *length_of(Builder *builder, const NestArray *array) {
    return index_max(builder, index_subtract(builder, array->end, array->begin), index_constant(builder, 0));
}

/* Whether an address, or each lane's, is in the array. NULL means that it is. */
static Value *test_bounds(Translator *translator, const Access *access, const Expr *address) {
    Builder *builder = translator->builder;
    if (access->is_proven || is_inside(builder, access->array, address, 1))
        return NULL;
    return translate_within(translator, index_subtract(builder, address, access->array->begin),
                            length_of(builder, access->array));
}

static Value *read_element(Translator *translator, const Access *access, const Expr *address) {
    Value *is_in_array = test_bounds(translator, access, address);
    return build_load(translator->code, locate_element(translator, access->array, address), 1, is_in_array);
}

/* Adjacent elements. */

/* Nearly every vector lies wholly in its array, and a branch on that costs less than a mask. */
static Value *read_tested(Translator *translator, const NestArray *array, const Expr *address) {
    VectorBuilder *code = translator->code;
    Builder *builder = translator->builder;
    const Expr *key = expr_load(builder, array->unproven, &address), *length = length_of(builder, array);
    Value *known = recall(&translator->spans, key);
    if (known)
        return known;
    const Expr *distance = index_subtract(builder, address, array->begin);
    const Expr *places =
        index_max(builder, index_offset(builder, length, 1 - translator->lanes), index_constant(builder, 0));
    Address place = locate_element(translator, array, address);
    Value *branch = open_if(code, build_not(code, translate_within(translator, distance, places)), true);
    Type wide = {DTYPE_I64, translator->lanes, false};
    Value *distances =
        build_binary(code, V_ADD, translate_as(translator, distance, wide), build_lane_numbers(code, wide));
    Value *mask = build_binary(code, V_BELOW, distances, translate_as(translator, length, wide));
    Value *at_edge = build_load(code, place, translator->lanes, mask);
    open_otherwise(code, branch);
    Value *whole = build_load(code, place, translator->lanes, NULL);
    close_if(code, branch);
    map_put(&translator->spans, key, known = build_merge(code, branch, at_edge, whole));
    return known;
}

/* Reads the vector that starts at `address`. Only its lanes from `first` to before `end` are needed, and if the access
 * is proven then those are in the array. */
static Value *read_span(Translator *translator, const Access *access, const Expr *address, int first, const Expr *end) {
    VectorBuilder *code = translator->code;
    const NestArray *array = access->array;
    int lanes = translator->lanes;
    Address place = locate_element(translator, array, address);
    if (end->max <= first)
        return build_integer(code, (Type){register_dtype(place.pointer->type.dtype), lanes, false}, 0);
    bool starts_inside = access->is_proven && first == 0 && (end->min > 0 || end == access->lane->extent);
    bool may_overhang = array->has_slack && lanes * dtype_bytes(access->element->dtype) <= BUFFER_ALIGNMENT;
    if (starts_inside && (end->min >= lanes || (may_overhang && !code->can.has_cheap_masks)))
        return build_load(code, place, lanes, NULL);
    if (is_inside(translator->builder, array, address, lanes))
        return build_load(code, place, lanes, NULL);
    if (access->is_proven && can_mask(code, place.pointer))
        return build_load(code, place, lanes, lanes_between(translator, first, end));
    return read_tested(translator, array, address);
}

/* Lanes that are apart. */

static Value *read_reversed(Translator *translator, const Access *access) {
    Builder *builder = translator->builder;
    int lanes = translator->lanes, picks[MOST_LANES] = {0};
    const Expr *address = index_offset(builder, access->first, 1 - lanes), *count = access->lane->extent;
    Value *backwards = expr_is_constant(count) ? read_span(translator, access, address, lanes - (int)count->max,
                                                           index_constant(builder, lanes))
                                               : read_tested(translator, access->array, address);
    for (int n = 0; n < lanes; n++)
        picks[n] = lanes - 1 - n;
    return build_shuffle(translator->code, backwards, backwards, picks);
}

/* Neighbouring columns start from the same address, so that they share their loads and shuffles. */
static Value *read_column(Translator *translator, const Access *access) {
    Builder *builder = translator->builder;
    int stride = (int)access->pattern.stride, column = stride - 1, last = stride - 1;
    while (column > 0 && find_at_distance(access, translator->loads, -column) < 0)
        column--;
    while (last > column && find_at_distance(access, translator->loads, last - column) < 0)
        last--;
    const Expr *end = index_offset(builder, index_scale(builder, access->lane->extent, stride), last + 1 - stride);
    Value *vectors[SHUFFLED_STRIDE];
    for (int n = 0; n < stride; n++)
        vectors[n] = read_span(translator, access, index_offset(builder, access->first, n * translator->lanes - column),
                               0, index_offset(builder, end, -n * translator->lanes));
    return deinterleave(translator->code, vectors, stride, column);
}

/* The access's place in a run of as many adjacent ones as there are lanes, or -1. */
static int place_in_square(const Translator *translator, const Access *access) {
    int before = 0;
    while (find_at_distance(access, translator->loads, -before - 1) >= 0)
        before++;
    int place = before % translator->lanes;
    for (int n = place + 1; n < translator->lanes; n++)
        if (find_at_distance(access, translator->loads, n - place) < 0)
            return -1;
    return place;
}

/* Idle lanes repeat the last active one. */
static const Expr *nearest_active_address(Translator *translator, const Access *access, int lane) {
    Builder *builder = translator->builder;
    const Expr *last = index_offset(builder, access->lane->extent, -1), *number = index_constant(builder, lane);
    return address_at_lane(translator, access, lane ? index_min(builder, number, last) : number);
}

static Value *read_square(Translator *translator, const Access *access, int place) {
    Builder *builder = translator->builder;
    int lanes = translator->lanes;
    Value *vectors[MOST_LANES] = {0};
    for (int n = 0; n < lanes; n++)
        vectors[n] =
            read_span(translator, access, index_offset(builder, nearest_active_address(translator, access, n), -place),
                      0, index_constant(builder, lanes));
    transpose_vectors(translator->code, vectors);
    for (int n = 0; n < lanes && access->element->dtype != DTYPE_BOOL; n++)
        map_put(&translator->values, translator->loads.items[find_at_distance(access, translator->loads, n - place)],
                vectors[n]);
    return vectors[place];
}

/* Covers a constant number of lanes by vectors, each from the lowest offset that is left. Returns how many it takes. */
static int find_cover(const Translator *translator, const Access *access, int64_t *starts, int *cover_of) {
    const int64_t *offsets = access->pattern.offsets;
    int active = (int)access->lane->extent->max, count = 0;
    for (int n = 0; n < translator->lanes; n++)
        cover_of[n] = -1;
    for (int left = active; left; count++) {
        starts[count] = INT64_MAX;
        for (int n = 0; n < active; n++)
            if (cover_of[n] < 0 && offsets[n] < starts[count])
                starts[count] = offsets[n];
        for (int n = 0; n < active; n++)
            if (cover_of[n] < 0 && (uint64_t)offsets[n] - (uint64_t)starts[count] < (uint64_t)translator->lanes) {
                cover_of[n] = count;
                left--;
            }
    }
    return count;
}

/* Returns NULL if the lanes are so far apart that each is better loaded alone. */
static Value *read_near_lanes(Translator *translator, const Access *access) {
    enum { LANES_FOR_A_VECTOR = 4 };
    int64_t starts[MOST_LANES] = {0};
    int lanes = translator->lanes, cover_of[MOST_LANES] = {0}, count = find_cover(translator, access, starts, cover_of);
    if (count * LANES_FOR_A_VECTOR > access->lane->extent->max)
        return NULL;
    Value *result = NULL;
    for (int cover = 0; cover < count; cover++) {
        int picks[MOST_LANES] = {0}, end = 0;
        for (int n = 0; n < lanes; n++) {
            picks[n] = cover_of[n] == cover ? lanes + (int)(access->pattern.offsets[n] - starts[cover]) : n;
            end = picks[n] - lanes >= end ? picks[n] - lanes + 1 : end;
        }
        Value *vector = read_span(translator, access, index_offset(translator->builder, access->first, starts[cover]),
                                  0, index_constant(translator->builder, end));
        result = build_shuffle(translator->code, result ? result : vector, vector, picks);
    }
    return result;
}

static Value *read_each_lane(Translator *translator, const Access *access) {
    Value *scalars[MOST_LANES] = {0};
    for (int n = 0; n < translator->lanes; n++)
        scalars[n] = read_element(translator, access, nearest_active_address(translator, access, n));
    return build_pack(translator->code, translator->lanes, scalars);
}

static Value *gather(Translator *translator, const Access *access) {
    const Expr *address = access->element->operands.items[0];
    Value *mask = lanes_between(translator, 0, access->lane->extent);
    mask = build_both(translator->code, mask, test_bounds(translator, access, address));
    return build_load(translator->code, locate_element(translator, access->array, address), translator->lanes, mask);
}

static Value *read_lanes(Translator *translator, const Access *access) {
    LaneKind kind = lane_kind(&access->pattern);
    const Expr *count = access->lane->extent;
    if (kind == LANES_ADJACENT)
        return read_span(translator, access, access->first, 0, count);
    if (kind == LANES_REVERSED)
        return read_reversed(translator, access);
    if (kind == LANES_COLUMN && 2 * access->lane->max >= translator->lanes)
        return read_column(translator, access);
    int place = place_in_square(translator, access);
    if (place >= 0)
        return read_square(translator, access, place);
    if (kind == LANES_SCATTERED || !expr_is_constant(count))
        return gather(translator, access);
    Value *near = read_near_lanes(translator, access);
    return near ? near : read_each_lane(translator, access);
}

Value *translate_load(Translator *translator, const Expr *load) {
    Access access = describe_access(translator, load, lane_in(translator, load));
    Value *stored = access.lane ? read_lanes(translator, &access) : read_in_run(translator, &access);
    if (!stored)
        stored = read_element(translator, &access, access.first);
    return load->dtype == DTYPE_BOOL ? apply_cast(translator->code, stored, DTYPE_U8, DTYPE_BOOL) : stored;
}
