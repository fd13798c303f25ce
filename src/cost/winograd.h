/* The cycles of a convolution, computed directly or by Winograd's minimal filtering. */
#pragma once

#include "program/convolution.h"
#include "target/target.h"

/* The elements of a batch of matrix products, and the depth of each. */
typedef struct {
    double images, filters, results, depth;
} ProductVolume;

typedef struct {
    const Target *target;
    const Convolution *convolution;
    ProductVolume volume; /* For one value of every index that slides. */
    bool is_filter_frozen;
} ConvolutionCost;

/* The model knows vectors and caches, but not blocks of threads. */
bool can_price_winograd(const Target *target);
ConvolutionCost convolution_cost(Arena *arena, const Target *target, const Stage *stage, const Convolution *convolution,
                                 bool is_filter_frozen);
/* With tiles of outputs[n] results and chunks of taps[n] taps along slide n. All ones is the direct method. */
double convolution_cycles(const ConvolutionCost *cost, const int *outputs, const int *taps);
