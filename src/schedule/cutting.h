/* Chooses the loops of a product to spread among threads. */
#pragma once

#include "schedule/schedule.h"

typedef struct {
    const char *loop;
    double trips;
    int64_t grain; /* Trips. */
} ProductSide;

/* Times are in units of one row by one panel. */
typedef struct {
    LIST(ProductSide) sides; /* The loops of the rows, and last that of the panels. Each has its finest grain. */
    double batches, rows;
    double fitting;     /* The panels that one pass over the rows takes. */
    double panel_price; /* To pack or fetch a panel. */
    double pass_price;  /* To pack or fetch a row. */
} Product;

typedef struct {
    ProductSide sides[MOST_SPREADS]; /* In the order to spread them. */
    int count;
    double cost;
} Cutting;

/* The best of those that part the panels first, or else of those that part the rows first. */
Cutting best_cutting(const Product *product, bool parts_panels, int planned_threads);
