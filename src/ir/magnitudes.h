/* What is known of the sizes of some numbers, such as the elements of a frozen tensor. */
#pragma once

#include "scalar/dtype.h"
#include "scalar/op.h"

/* A zeroed one knows nothing. */
typedef struct {
    bool are_finite; /* The rest holds only if so. */
    bool has_zero, has_negative;
    double least, most; /* Bounds on the absolute values that are not zero. */
} Magnitudes;

Magnitudes magnitudes_of_number(double value);
/* Reads the elements, unless they are very many. `data` is the element [0, 0, ...]; strides are in elements. */
Magnitudes measure_magnitudes(const void *data, DType dtype, int rank, const int64_t *shape, const int64_t *strides);
/* Those of the numbers of both. */
Magnitudes magnitudes_join(Magnitudes first, Magnitudes second);
/* Those of an operation's results in a float `dtype`, but for rounding. A unary one ignores `right`. Nothing is known
 * of results that may overflow, or fall below the normal numbers. */
Magnitudes magnitudes_after(Op op, DType dtype, Magnitudes left, Magnitudes right);
