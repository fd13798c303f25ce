/* Chooses the loops of a product to spread among threads. */
#pragma once

#include "base/arena.h"

enum { MOST_SPREADS = 2 }; /* The loops that one launch can part among its threads. */

typedef struct {
    const char *loop;
    double trips;
    int64_t grain; /* The trips that stay together. */
} ProductSide;

/* Times are in units of one row by one panel. */
typedef struct {
    LIST(ProductSide) sides; /* The loops of the rows, and last that of the panels. Each has its finest grain. */
    double batches, rows;
    double fitting;     /* The panels that one pass over the rows takes. */
    double panel_price; /* To pack or fetch a panel. */
    double pass_price;  /* To pack or fetch a row. */
} CuttingProblem;

typedef struct {
    ProductSide sides[MOST_SPREADS]; /* In the order to spread them. */
    int count;
    double cost;
} Cutting;

/* The best cutting that parts the panels first if `parts_panels` holds, and otherwise the rows. */
Cutting best_cutting(const CuttingProblem *product, bool parts_panels, int planned_threads);
