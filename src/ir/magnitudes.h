/* What is known of the sizes of some numbers, such as the elements of a frozen tensor. */
#pragma once

#include "scalar/dtype.h"
#include "scalar/op.h"

/* A zeroed Magnitudes says that nothing is known. */
typedef struct {
    bool are_finite; /* The other fields mean something only if this is true. */
    bool has_zero, has_negative;
    double least, most; /* Bounds on the absolute values that are not zero. */
} Magnitudes;

Magnitudes magnitudes_of_number(double value);
/* Reads the elements, unless they are very many. `data` is the element [0, 0, ...]; strides are in elements. */
Magnitudes measure_magnitudes(const void *data, DType dtype, int rank, const int64_t *shape, const int64_t *strides);
/* The magnitudes of the two sets of numbers together. */
Magnitudes magnitudes_join(Magnitudes first, Magnitudes second);
/* The magnitudes of an operation's results in the float `dtype`, ignoring rounding. A unary operation ignores `right`.
 * Nothing is known of results that may overflow, or fall below the normal numbers. */
Magnitudes magnitudes_after(Op op, DType dtype, Magnitudes left, Magnitudes right);
