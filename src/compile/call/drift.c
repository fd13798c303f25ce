#include "compile/call/drift.h"

#include "compile/specialization.h"

#include <math.h>

enum {
    FAR_RATIO = 8,
    FAR_CALLS = 16,       /* Before a function's first plan for drift. Each later one waits 8 times as long. */
    FREQUENT_CALLS = 256, /* A plan for one shape gains a few percent, so it takes many calls to pay for one. */
};

static const int most_plans[OCCASION_COUNT] = {[OCCASION_DRIFT] = 3, [OCCASION_FREQUENT] = 8};

/* One row shares no operand with others, so a size of 1 is far from every other. A size of 0 leaves no work
 * to plan for, so it is near any. */
double distance_from_plan(const Specialization *specialization, const int64_t *slots) {
    double distance = 0;
    FOR_EACH (size, specialization->sizes) {
        double ratio = slots[size->slot] ? (double)slots[size->slot] / (double)size->typical : 1;
        distance = fmax(distance, fmax(slots[size->slot] == 1 ? FAR_RATIO : ratio, 1 / ratio));
    }
    return distance;
}

/* Misra and Gries's count of frequent items: only a shape that is over a fifth of the calls keeps gaining. */
static int *count_shape(Drift *drift, uint64_t hash) {
    int place = -1;
    for (int n = 0; n < WATCHED_SHAPES; n++)
        place = drift->shapes[n].hash == hash || (place < 0 && !drift->shapes[n].lead) ? n : place;
    if (place < 0) {
        for (int n = 0; n < WATCHED_SHAPES; n++)
            drift->shapes[n].lead--;
        return NULL;
    }
    drift->shapes[place].hash = hash;
    drift->shapes[place].lead += drift->shapes[place].lead < FREQUENT_CALLS;
    return &drift->shapes[place].lead;
}

static bool count_call(Specialization *specialization, const int64_t *slots, Occasion *occasion) {
    Drift *drift = &specialization->drift;
    _Atomic int *plans = specialization->function->plans_made;
    uint64_t hash = 1;
    FOR_EACH (size, specialization->sizes)
        hash = (hash + (uint64_t)slots[size->slot]) * 0x9E3779B97F4A7C15U;
    int *lead = count_shape(drift, hash), replans = plans[OCCASION_DRIFT];
    if (replans < most_plans[OCCASION_DRIFT])
        drift->far_calls += distance_from_plan(specialization, slots) >= FAR_RATIO ? 1 : -(drift->far_calls > 0);

    if (lead && *lead == FREQUENT_CALLS && plans[OCCASION_FREQUENT] < most_plans[OCCASION_FREQUENT]) {
        *lead = 0;
        *occasion = OCCASION_FREQUENT;
    } else if (replans < most_plans[OCCASION_DRIFT] && drift->far_calls >= FAR_CALLS << 3 * replans) {
        drift->far_calls = 0;
        *occasion = OCCASION_DRIFT;
    } else {
        return false;
    }
    plans[*occasion]++;
    return true;
}

/* A call that meets another here goes uncounted, and does not wait. */
bool deserves_plan(Specialization *specialization, const int64_t *slots, Occasion *occasion) {
    if (!specialization->sizes.count || atomic_exchange(&specialization->drift.is_busy, true))
        return false;
    bool deserves = count_call(specialization, slots, occasion);
    specialization->drift.is_busy = false;
    return deserves;
}
