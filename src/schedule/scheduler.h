/* What the parts of the default scheduler share. default.c picks one of the five parts at the end of this file. Loops
 * go by their names, as they do in steps. */
#pragma once

#include "schedule/tile_advice.h"

/* Steps that one accumulator takes before it is added to a total, for precision. */
enum { LONGEST_SUM = 1024 };

typedef struct {
    Schedule *schedule;
    Arena *arena;
    const TensorSteps *asked;
    int threads;
    Words outer, inner, unrolled; /* The loops around the reduced ones; the reduced ones; and the tile's own. */

    /* For a core's vectors. */
    Tile tile;                /* Its axes are the merged ones. */
    double cycles;            /* Of the whole stage. */
    const char *vector, *row; /* The loops that step from tile to tile, or NULL. */
    const char *unit;         /* The loop along which stores are contiguous, or NULL if they follow the vectors. */
} Scheduler;

/* Steps. */

/* `second` may be NULL. */
void take_step(Scheduler *scheduler, StepKind kind, const char *first, const char *second, int64_t number);
/* Takes a STEP_COMPUTE or a STEP_ACCUMULATE, into the memory that the target has for that role. */
void keep_by_role(Scheduler *scheduler, Role role, const char *loop, int64_t operand);
/* Returns the merged loop, or NULL if there are no indices. */
const char *merge_indices(Scheduler *scheduler, Exprs indices);
/* Returns a new outermost loop of one trip. */
const char *add_one_trip(Scheduler *scheduler, const char *name);
/* Returns the new inner loop, which is named for its role. */
const char *split_loop(Scheduler *scheduler, const char *loop, const char *role, int64_t factor);
/* Splits off an unrolled loop, and returns it. */
const char *unroll_loop(Scheduler *scheduler, const char *loop, int64_t copies);
/* Unrolls the innermost reduced loops, while together they take at most that many steps. */
void unroll_short_reduction(Scheduler *scheduler, int64_t most_steps);
/* Puts these loops outside the inner and unrolled ones. */
void nest_loops(Scheduler *scheduler, Words outer);
/* Leaves a block of at most `most` trips in `loops`, and returns the loops that it moves out of them. The block holds
 * the innermost loops that fit whole, and an even part of the next, whose new loop is named for `role`. */
Words block_loops(Scheduler *scheduler, Words *loops, const char *role, double most);
/* The same for the inner loops, where `most` is only a wish: run-time sizes count as typical ones. */
Words block_reduction(Scheduler *scheduler, double most);

/* Products by an instruction, or by a block of threads. */

typedef struct {
    const char *sides[DIMENSION_COUNT]; /* The merged rows, columns and depth. */
    Words batch, outer, steps;          /* As in TileAdvice. */
    Integers staged[2], cold;           /* The same operands as in TileAdvice, by number. */
    Words innermost;                    /* The instruction's three loops, or none. */
    Words copies;                       /* The register tile's two. */
} ProductLoops;

/* Merges each dimension into one loop, and splits off the instruction and the register tile. */
ProductLoops make_product_tile(Scheduler *scheduler, const TileAdvice *advice);
/* Stages, before that loop, the operands that are worth it and that the schedule keeps. */
void keep_operands(Scheduler *scheduler, const ProductLoops *loops, const char *before);

/* Questions. */

/* The index's outermost loop, or NULL. */
const char *loop_of(const Scheduler *scheduler, const Expr *index);
Words loops_of(const Scheduler *scheduler, Exprs indices);
const Expr *loop_index(const Scheduler *scheduler, const char *loop);
bool is_tiled(const Scheduler *scheduler, const char *loop);
bool is_bounded(const Scheduler *scheduler, const char *loop);
/* At typical sizes. */
double trips_of(const Scheduler *scheduler, const char *name);
double all_trips(const Scheduler *scheduler, Words loops);
/* `size`, or the schedule's limit on that dimension of the tile in memory, if that is less. */
double within_memory_limit(const Scheduler *scheduler, Dimension dimension, double size);

Words words_join(Arena *arena, Words first, Words second);
void words_insert(Arena *arena, Words *words, int position, const char *word);

/* The five parts. The first two need the register tile's loops to be made already. */

void schedule_streaming(Scheduler *scheduler);
void schedule_vector_product(Scheduler *scheduler);
void schedule_instruction_product(Scheduler *scheduler, const TileAdvice *advice);
void schedule_block_streaming(Scheduler *scheduler);
void schedule_block_product(Scheduler *scheduler, const TileAdvice *advice);
