/* Where the lanes of a vector access lie in memory. The tile model prices, and vector/from_nest translates, by the
 * same classification. */
#pragma once

#include "program/stage.h"

/* Up to this stride, whole vectors are moved and shuffled. */
enum { SHUFFLED_STRIDE = 4 };

typedef struct {
    bool is_regular; /* Each lane is at a constant distance from lane 0. The other fields need this. */
    bool is_strided; /* That distance is lane * stride. */
    int64_t stride;
    int64_t offsets[MAX_LANES];
} LanePattern;

/* `lane` counts the active lanes, of which there are at most MAX_LANES. */
LanePattern lane_pattern(Builder *builder, const Expr *address, const Expr *lane);

typedef enum {
    LANES_SAME,      /* x[0] */
    LANES_ADJACENT,  /* x[lane] */
    LANES_REVERSED,  /* x[n - lane] */
    LANES_COLUMN,    /* x[3 * lane], with a stride of at most SHUFFLED_STRIDE */
    LANES_APART,     /* x[9 * lane], or any other constant distances */
    LANES_SCATTERED, /* x[ids[lane]] */
} LaneKind;

LaneKind lane_kind(const LanePattern *pattern);
