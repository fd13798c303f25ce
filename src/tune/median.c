#include "tune/median.h"

#include <stdlib.h>

static int smallest_first(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

double median_of(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, smallest_first);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
