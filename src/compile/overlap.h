/* Finds the arguments that may share memory with one that is written. */
#pragma once

#include "einloom.h"

typedef struct {
    const EinloomTensor *tensor; /* Its strides are not NULL. */
    int port;
    bool is_written;

    /* Set by group_overlaps. */
    uintptr_t start, end; /* Its lowest address, and one past its highest. */
    int group;            /* 0, or one more than the first port of its group. */
    int64_t offset;       /* In a group: bytes from the group's lowest address to its element [0, 0, ...]. */
} Footprint;

/* Groups the footprints whose ranges chain together, if one that is written may share an element with another, and
 * returns whether there is any group. It sorts them by address, which is quick if they were nearly so. */
bool group_overlaps(Footprint *footprints, int count);
