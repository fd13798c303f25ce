/* The cost model behind choose_tile. */
#pragma once

#include "cost/tile.h"

enum { MOST_ROWS = 16 };

typedef struct {
    Builder *builder;
    const Target *target;
    const Stage *stage;
    const LayoutOptions *options;
    Exprs body, finish; /* The parts of the reductions, and of the stores. */
    Exprs guards, forced_rows;
    double *guard_shares; /* How often each guard holds. */
    bool is_contraction, is_multiply_add;
    Map patterns; /* What is known of each access along the vector axes in hand. */
    Tile best;
    LIST(Tile) candidates; /* All of them, if the stage has knobs. */
} Search;

/* Prices each shape of a tile with these axes and lanes, and keeps any that beats the best so far. */
void try_tile(Search *search, Tile tile);
