#include "cost/lanes.h"

#include "ir/index.h"
#include "ir/rewrite.h"

static const Expr *at_lane(Builder *builder, const Expr *address, const Expr *lane, int64_t n) {
    return expr_substitute_one(builder, address, lane, index_constant(builder, n));
}

LanePattern lane_pattern(Builder *builder, const Expr *address, const Expr *lane) {
    LanePattern pattern = {.is_regular = true, .is_strided = true, .stride = index_coefficient(address, lane)};
    bool is_linear = index_is_linear_in(address, lane);
    const Expr *first = is_linear ? NULL : at_lane(builder, address, lane, 0);
    for (int64_t n = 1; n <= lane->max; n++) {
        if (is_linear) {
            pattern.offsets[n] = n * pattern.stride;
            continue;
        }
        const Expr *distance = index_subtract(builder, at_lane(builder, address, lane, n), first);
        if (!expr_is_constant(distance))
            return (LanePattern){0};
        pattern.offsets[n] = distance->value.integer;
        pattern.stride = pattern.offsets[1];
        pattern.is_strided &= pattern.offsets[n] == n * pattern.stride;
    }
    return pattern;
}

LaneKind lane_kind(const LanePattern *pattern) {
    if (!pattern->is_regular)
        return LANES_SCATTERED;
    if (!pattern->is_strided || pattern->stride < -1 || pattern->stride > SHUFFLED_STRIDE)
        return LANES_APART;
    if (pattern->stride == -1)
        return LANES_REVERSED;
    if (pattern->stride == 0)
        return LANES_SAME;
    return pattern->stride == 1 ? LANES_ADJACENT : LANES_COLUMN;
}
