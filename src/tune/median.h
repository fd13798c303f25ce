#pragma once

/* Sorts the values in place. There must be at least one. */
double median_of(double *values, int count);
