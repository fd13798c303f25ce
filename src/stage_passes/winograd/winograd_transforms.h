/* Winograd's minimal filtering in one dimension. With outputs + taps - 1 points, which must be 4, 6 or 8,
 *     y[i] = sum(x[i + r] * w[r])   for i < outputs, r < taps
 * takes one product for each point:
 *     y = transform_products(transform_image(x) * transform_filter(w)) */
#pragma once

#include "ir/expr.h"

enum { FEWEST_POINTS = 4, MOST_POINTS = 8 };

typedef struct {
    int outputs, taps;
} Filtering;

int filtering_points(Filtering filtering);

/* The values are f32. */
typedef Exprs FilteringTransform(Builder *builder, Filtering filtering, Exprs values);
FilteringTransform transform_image, transform_filter, transform_products;
