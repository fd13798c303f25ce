/* Watches the sizes that a general specialisation serves, and says when they deserve another plan. It counts calls and
 * never reads a clock, so the same calls always lead to the same plans. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Specialization Specialization;

/* Why a specialisation is made. */
typedef enum {
    OCCASION_UNSERVED, /* No other serves the call. */
    OCCASION_DRIFT,    /* One does, but calls keep coming that are far from the sizes it was planned for. */
    OCCASION_FREQUENT, /* One does, but these very sizes keep coming. */
    OCCASION_COUNT,
} Occasion;

enum { WATCHED_SHAPES = 4 };

/* A zeroed one is ready. */
typedef struct {
    atomic_bool is_busy;
    int far_calls; /* Less the near ones since. */
    struct {
        uint64_t hash;
        int lead;
    } shapes[WATCHED_SHAPES];
} Drift;

/* The greatest ratio between one of a call's sizes and what was planned for. It is 0 with no run-time size. */
double distance_from_plan(const Specialization *specialization, const int64_t *slots);
/* Counts a call. Returns whether it should get a specialisation of its own, and then sets the occasion. */
bool deserves_plan(Specialization *specialization, const int64_t *slots, Occasion *occasion);
