#include "target/costs.h"

#include <stddef.h>

#define NAME(name) #name,
#define OFFSET(name) offsetof(Costs, name),

const char *const cost_names[COST_COUNT] = {COST_WEIGHTS(NAME)};
static const size_t offsets[COST_COUNT] = {COST_WEIGHTS(OFFSET)};

double cost_weight(const Costs *costs, int number) {
    return *(const double *)((const char *)costs + offsets[number]);
}

void set_cost_weight(Costs *costs, int number, double value) {
    *(double *)((char *)costs + offsets[number]) = value;
}
