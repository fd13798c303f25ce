#include "cost/winograd.h"

#include "cost/cycles.h"
#include "ir/estimate.h"
#include "ir/index.h"

#include <math.h>

bool can_price_winograd(const Target *target) {
    return !target->block_threads;
}

static double points_moving(const Expr *x, Exprs indices) {
    double points = 1;
    FOR_EACH (index, indices)
        points *= expr_uses(x, *index) ? fmax(0, typical_value((*index)->extent)) : 1;
    return points;
}

ConvolutionCost convolution_cost(Arena *arena, const Target *target, const Stage *stage, const Convolution *convolution,
                                 bool is_filter_frozen) {
    Exprs others = without_slides(arena, convolution, stage_indices(arena, stage));
    ProductVolume volume = {.images = points_moving(convolution->terms.items[0].image, others),
                            .filters = points_moving(convolution->terms.items[0].filter, others),
                            .results = typical_points(without_slides(arena, convolution, stage->axes)),
                            .depth = typical_points(without_slides(arena, convolution, stage->reduced))};
    return (ConvolutionCost){target, convolution, volume, is_filter_frozen};
}

static double product_cycles(const ConvolutionCost *cost, ProductVolume volume) {
    const Target *target = cost->target;
    double lanes = vector_lanes(target, DTYPE_F32), columns = (double)cost->convolution->filter_channel->max + 1;
    double rows = volume.results * volume.depth / volume.filters;
    double steps =
        volume.results * ceil(columns / lanes) / columns * (volume.depth + target->costs.winograd_tile_steps);
    /* A whole model's weights outgrow the caches, and fetching them overlaps the arithmetic only in part. */
    double fetching =
        sizeof(float) * volume.filters / target->memories.items[target->memories.count - 1].bytes_per_cycle;
    return steps * (1 + 1 / rows) / target->arithmetic_per_cycle + fetching;
}

double convolution_cycles(const ConvolutionCost *cost, const int *outputs, const int *taps) {
    enum { TRANSFORM_LAUNCHES = 8 }; /* What the three further kernels take to start, and to pass their data on. */
    const Target *target = cost->target;
    ProductVolume volume = cost->volume;
    double all_points = 1;
    for (int n = 0; n < cost->convolution->slide_count; n++) {
        Slide slide = cost->convolution->slides[n];
        double tiles = ceil(typical_value(slide.axis->extent) / outputs[n]);
        double chunks = ceil(typical_value(slide.tap->extent) / taps[n]), points = outputs[n] + taps[n] - 1;
        volume = (ProductVolume){volume.images * tiles * chunks * points, volume.filters * chunks * points,
                                 volume.results * tiles * points, volume.depth * chunks};
        all_points *= points;
    }
    if (all_points == 1)
        return product_cycles(cost, volume);
    double transformed = volume.images + volume.results + (cost->is_filter_frozen ? 0 : 2 * volume.filters);
    return product_cycles(cost, volume) +
           target->costs.winograd_vector_cycles * transformed / vector_lanes(target, DTYPE_F32) +
           TRANSFORM_LAUNCHES * target->launch_cycles;
}
