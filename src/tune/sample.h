/* The tuner's own data. Nothing of the caller's is read, so a candidate can do it no harm. */
#pragma once

#include "ir/graph.h"

/* Memory for one tensor, with the slack that kernels may read. */
typedef struct {
    DType dtype;
    char *start;
    size_t bytes;
    size_t origin; /* Where element [0, 0, ...] is, in bytes from the start. */
    double scale;  /* The size of its random elements. */
    bool is_vector;
} Sample;

/* A new sample holds zeros. A tensor without strides is row-major. */
Sample sample_new(Arena *arena, const Tensor *tensor, const int64_t *slots);
Sample sample_copy(Arena *arena, const Sample *sample);
void *sample_address(const Sample *sample);

/* Floats are few-bit fractions, whose short sums are exact in any order, and are scaled as weights are, so that a deep
 * network stays finite. A vector may be a variance, so it is positive. Integers may be subscripts, so they are 0 or 1.
 */
void sample_fill(const Sample *sample, unsigned seed, bool is_positive);
bool sample_is_finite(const Sample *sample);
/* Whether two samples differ by no more than rounding in another order would explain. */
bool samples_agree(const Sample *expected, const Sample *actual);
