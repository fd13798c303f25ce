/* What the parts of the default scheduler share. Loops go by their names, as they do in steps. */
#pragma once

#include "cost/tile.h"
#include "schedule/schedule.h"

/* Steps that one accumulator takes before it is added to a total, for precision. */
enum { LONGEST_SUM = 1024 };

typedef struct {
    Schedule *schedule;
    Arena *arena;
    Tile tile; /* Its axes are the merged ones. */
    int threads;
    double cycles;
    const char *vector, *row;     /* The loops that step from tile to tile, or NULL. */
    const char *unit;             /* The loop along which stores are contiguous, unless that is the vectors'. */
    Words outer, inner, unrolled; /* The loops around the reduced ones; the reduced ones; and the tile's own. */
} Scheduler;

/* `second` may be NULL. */
void take_step(Scheduler *scheduler, StepKind kind, const char *first, const char *second, int64_t number);
/* Returns the new inner loop, which is named for its role. */
const char *split_loop(Scheduler *scheduler, const char *loop, const char *role, int64_t factor);
/* Splits off an unrolled loop, and returns it. */
const char *unroll_loop(Scheduler *scheduler, const char *loop, int64_t copies);
/* Unrolls the innermost reduced loops, while together they take at most that many steps. */
void unroll_window(Scheduler *scheduler, int64_t most_steps);
/* Puts these loops outside the inner and unrolled ones. */
void nest_loops(Scheduler *scheduler, Words outer);
/* Leaves at most about `depth` steps in the inner loops, and returns the loops that it moves out of them. */
Words block_reduction(Scheduler *scheduler, double depth);

/* The index's outermost loop, or NULL. */
const char *loop_of(const Scheduler *scheduler, const Expr *index);
const Expr *loop_index(const Scheduler *scheduler, const char *loop);
bool is_tiled(const Scheduler *scheduler, const char *loop);
bool is_bounded(const Scheduler *scheduler, const char *loop);
/* Typical numbers. */
double trips_of(const Scheduler *scheduler, const char *name);
double all_trips(const Scheduler *scheduler, Words loops);

Words words_join(Arena *arena, Words first, Words second);
void words_insert(Arena *arena, Words *words, int position, const char *word);
/* A block size near `wanted` that cuts `count` into nearly equal parts. */
int64_t even_block(double count, double wanted);

/* The axes, outermost first, as memory would have them. `vector_axis` may be NULL. */
Exprs axis_order(Arena *arena, const Stage *stage, const Expr *vector_axis);

/* Whether each row of the tile reads its own values from this load, and uses them in every lane. */
bool is_row_operand(const Stage *stage, const Tile *tile, const Expr *load);
/* Whether those are worth staging: they are far apart or need arithmetic, and serve several panels. */
bool packs_rows(Arena *arena, const Stage *stage, const Tile *tile, const Expr *innermost);
void schedule_contraction(Scheduler *scheduler);
void schedule_on_grid(Scheduler *scheduler);
