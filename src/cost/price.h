/* The cost model behind choose_tile. */
#pragma once

#include "cost/tile.h"

enum { MOST_ROWS = 16 };

typedef struct {
    Builder *builder;
    const Target *target;
    const Stage *stage;
    const LayoutOptions *options; /* NULL once layouts are fixed. */
    TileLimits limits;
    Exprs body, finish; /* The parts of the reductions, and of the stores. */
    Exprs guards, forced_rows;
    double *guard_shares; /* How often each guard holds. */
    bool is_contraction, is_multiply_add;
    Map patterns; /* What is known of each access along the vector axes in hand. */
    Tile best;
    LIST(Tile) candidates; /* Every tile so far, but only if the stage has knobs. */
} TileSearch;

bool is_within_limits(const Tile *tile, TileLimits limits);
/* The same tile, with the cycles and the packing that it has in this search. */
Tile price_tile(TileSearch *search, Tile tile);
/* Prices each shape of a tile with these axes and lanes, and keeps any that beats the best so far. */
void try_tile(TileSearch *search, Tile tile);
