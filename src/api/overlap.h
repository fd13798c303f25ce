/* Finds the arguments that may share memory with one that is written. */
#pragma once

#include "einloom.h"

typedef struct {
    int port;
    bool is_written;
    uintptr_t start, origin, end; /* Its lowest address, that of element [0, 0, ...], and one past its highest. */

    int group;      /* Set by group_overlaps: 0, or one more than the first port of its group. */
    int64_t offset; /* In a group: bytes from the group's lowest address to `origin`. */
} Footprint;

/* Sets the three addresses. The tensor's strides must not be NULL. */
void measure_footprint(Footprint *footprint, const EinloomTensor *tensor);
/* Groups the footprints whose ranges chain together, where one of them is written, and returns whether there is any
 * group. It sorts them by address, which is quick if they were nearly so. */
bool group_overlaps(Footprint *footprints, int count);
