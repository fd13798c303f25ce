/* The register tile of a stage: which axes become vectors, and which are unrolled beside them. */
#pragma once

#include "program/product.h"
#include "target/target.h"

typedef struct Tile {
    const Target *target; /* The machine that the tile was priced for. */
    /* Each list is merged into one index, outermost first. Either may be empty. Only vector axes may be reduced. */
    Exprs vector_axes, row_axes;
    int lanes, vectors, rows;
    bool packs;           /* The loads for which `is_vector_operand` holds are copied into panels first. */
    bool is_packing_free; /* The panels are packed once, for many runs of the stage. */
    Exprs transposed;     /* Loads whose tensors are first copied with the vector axes innermost. */
    double cycles;        /* For the whole stage. */
} Tile;

/* What choose_layouts may still change, and the scheduler may not. With these options a tile may also have an
 * operand transposed, and decide the order of a result that has no strides yet. */
typedef struct {
    Tensors settled; /* Packing these is free, since it happens once for many runs of the stage. */
} LayoutOptions;

/* What a schedule allows a tile. Zero is no limit. */
typedef struct {
    int rows, vectors;
    bool is_scalar;
} TileLimits;

/* Prices every candidate from the stage's access patterns, and returns the cheapest. */
Tile choose_tile(Builder *builder, const Target *target, const Stage *stage, const LayoutOptions *options);
/* The tile that is kept on the stage. There is a search only if the stage has none within the limits, or if the tuner
 * needs the other candidates. */
Tile tile_to_schedule(Builder *builder, const Target *target, const Stage *stage, TileLimits limits);

/* Whether a load of a reduction is read as vectors that every row shares. */
bool is_vector_operand(const Stage *stage, const Tile *tile, const Expr *load);
/* Whether each row of the tile reads its own values from this load, and uses them in every lane. */
bool is_row_operand(const Stage *stage, const Tile *tile, const Expr *load);
/* Whether the row operands are worth staging: they are far apart or need arithmetic, and serve several panels. */
bool packs_rows(Arena *arena, const Stage *stage, const Tile *tile, const Expr *innermost);
/* Whether the stage, with this tile, is a product whose operands are worth keeping in a cache. */
bool reuses_vectors(Arena *arena, const Stage *stage, const Tile *tile);
/* The axes, outermost first, as memory would have them. `vector_axis` may be NULL. */
Exprs axis_order(Arena *arena, const Stage *stage, const Expr *vector_axis);
/* The largest part of the stage's reductions that holds this load and depends on no further index. */
const Expr *operand_around(Arena *arena, const Stage *stage, const Expr *load);
/* The reduced indices, outermost first: those that guards test, then as an operand lies in memory. */
Exprs reduction_order(Arena *arena, const Stage *stage, const Tile *tile);
/* The axis along which the first store is contiguous, or NULL. */
const Expr *unit_axis(const Stage *stage);
/* The access that moves the most memory: the one that loops should follow. */
const Expr *main_access(Arena *arena, const Stage *stage);
