/* The tile that suits a kernel and its target, as the schedule language shows it. */
#pragma once

#include "schedule/schedule.h"

/* Either kind of tile, in the terms of a product. */
typedef struct {
    const char *instruction;
    bool is_product;
    bool holds_totals; /* The threads know which of the instruction's totals they hold. */
    Exprs dimensions[DIMENSION_COUNT], steps;
    int64_t shape[DIMENSION_COUNT], height, width, bytes[ROLE_COUNT];
    int64_t units[2]; /* On a grid: the threads, or an instruction's warps, side by side in the rows and the columns. */
    int64_t slice, buffers; /* On a grid: the steps to stage at once, and how many such slices to hold. */
    Exprs staged[2];        /* The loads that are worth staging, as inputs and as weights. */
} TileAdvice;

typedef enum { WISH_NONE, WISH_INSTRUCTION, WISH_NO_INSTRUCTION } Wish;

TileAdvice advise_tile(const Schedule *schedule, Wish wish);
