#pragma once

/* It sorts the values, of which there must be some. */
double median_of(double *values, int count);
