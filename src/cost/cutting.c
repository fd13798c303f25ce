/* Threads that part a product's rows each pack the same panels, and threads that part its panels each read all the
 * rows. So a few threads do best to part one side, and many to part both. This tries each pair of sides with each
 * grain, and follows each thread through its rectangles as the kernel will. */
#include "cost/cutting.h"

#include <math.h>

/* The share of a side that some grains cover. */
static double share_covered(const ProductSide *side, int64_t first, int64_t count) {
    return fmin((double)(count * side->grain), side->trips - (double)(first * side->grain)) / side->trips;
}

static int64_t count_grains(const ProductSide *side) {
    return (int64_t)ceil(side->trips / (double)side->grain);
}

static double rectangle_time(const CuttingProblem *product, const ProductSide *const *sides, const double *shares) {
    const ProductSide *columns = &product->sides.items[product->sides.count - 1];
    double rows = product->rows, panels = columns->trips;
    for (int n = 0; n < MOST_SPREADS; n++) {
        if (sides[n]->loop == columns->loop)
            panels *= shares[n];
        else
            rows *= shares[n];
    }
    return (rows + product->panel_price) * panels + product->pass_price * rows * ceil(panels / product->fitting - 1e-6);
}

/* The slowest thread's time, over its share of the arithmetic. */
static double time_on(const CuttingProblem *product, const Cutting *cutting, int threads) {
    enum { MOST_BATCHES = 256 }; /* With more, every cutting is as good as any other. */
    const ProductSide whole = {.trips = 1, .grain = 1};
    const ProductSide *sides[] = {cutting->count > 1 ? &cutting->sides[0] : &whole,
                                  &cutting->sides[cutting->count - 1]};
    int64_t batches = (int64_t)fmin(product->batches, MOST_BATCHES), height = count_grains(sides[0]);
    int64_t width = count_grains(sides[1]), tasks = batches * height * width;
    double slowest = 0;
    for (int thread = 0; thread < threads; thread++) {
        double time = 0;
        for (int64_t task = tasks * thread / threads, end = tasks * (thread + 1) / threads; task < end;) {
            int64_t top = task / width % height, first = task % width;
            int64_t along = end - task < width - first ? end - task : width - first;
            int64_t across = along < width ? 1 : (end - task) / width;
            across = across < height - top ? across : height - top;
            time +=
                rectangle_time(product, sides,
                               (double[]){share_covered(sides[0], top, across), share_covered(sides[1], first, along)});
            task += across * along;
        }
        slowest = fmax(slowest, time);
    }
    return slowest * threads / ((double)batches * product->rows * product->sides.items[product->sides.count - 1].trips);
}

/* Machines with few cores are the most common, so 1% on two is worth 8% on the planned threads. Of two cuttings that
 * are about as good, the earlier is simpler. */
static void consider(const CuttingProblem *product, Cutting cutting, int planned_threads, Cutting *best) {
    cutting.cost = time_on(product, &cutting, 2) + time_on(product, &cutting, planned_threads) / 8;
    if (!best->count || cutting.cost < best->cost)
        cutting.cost += time_on(product, &cutting, 4 * planned_threads) / 128;
    if (!best->count || cutting.cost < best->cost - 0.001)
        *best = cutting;
}

static void consider_pairs(const CuttingProblem *product, const ProductSide *first, int planned_threads,
                           Cutting *best) {
    enum { LARGEST_SIDE = 1 << 24 }; /* Tasks are counted in 64 bits, and one such side has enough. */
    int64_t grains = count_grains(first), last_grain = 0;
    for (int64_t parts = 2; parts <= planned_threads && parts <= grains && grains < LARGEST_SIDE; parts++) {
        ProductSide coarse = *first;
        coarse.grain *= (grains + parts - 1) / parts;
        FOR_EACH (second, product->sides)
            if (second != first && coarse.grain != last_grain && second->trips > 1 && second->trips < LARGEST_SIDE)
                consider(product, (Cutting){.sides = {coarse, *second}, .count = 2}, planned_threads, best);
        last_grain = coarse.grain;
    }
}

Cutting best_cutting(const CuttingProblem *product, bool parts_panels, int planned_threads) {
    const ProductSide *columns = &product->sides.items[product->sides.count - 1];
    Cutting best = {0};
    FOR_EACH (side, product->sides)
        if ((side == columns) == parts_panels)
            consider(product, (Cutting){.sides = {*side}, .count = 1}, planned_threads, &best);
    FOR_EACH (side, product->sides)
        if ((side == columns) == parts_panels)
            consider_pairs(product, side, planned_threads, &best);
    return best;
}
