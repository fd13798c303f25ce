/* What the parts of lowering share. loops.c makes the loops, windows.c what is staged at them, and body.c what runs
 * inside them. For a tensor instruction, blocks.c and multiply.c take the place of the last two. On a grid, most
 * windows are slices: see slices.h. */
#pragma once

#include "lower/nest.h"

/* The part of an index's range that the loops so far have left: [start, start + count). */
typedef struct {
    const Expr *start, *count;
    bool is_fixed; /* Only the tile's loops are left, or none. */
} Range;

typedef struct {
    Tensor *array;       /* By one of its flat names. */
    const Expr *address; /* A register, */
    int64_t step;        /* and how many elements each of the tile's steps moves it. */
} Prefetcher;

/* A copy is cheap, and each branch of the nest changes its own. */
typedef struct {
    Builder *builder;
    const Schedule *schedule;
    Nest *nest;
    const Stage *stage;           /* With staged operands replaced. */
    const Expr *factors[2];       /* The same, for an instruction's. */
    const struct Slice *tiles[2]; /* Theirs, if it takes tiles. */
    Exprs indices;
    /* On a grid, a twin for each of those that takes the same value but has no bounds. Addresses in slices use these,
     * since padding lies past an index's extent, where what its bounds have simplified does not hold. */
    Exprs twins;
    Range *ranges;    /* For each of `indices`. */
    const Expr *trip; /* Of the serial loop that was opened last. */
    Exprs guards;     /* The reduction's guards that no vector depends on, which become branches. */
    Exprs tested;     /* Those that the statements so far have tested. */
    Exprs totals;     /* If totals are kept in scratch memory: an access to each. */
    bool adds_totals; /* They hold the sums of earlier blocks. */
    Tensors accumulators;
    LIST(Prefetcher) prefetchers;
    Map *made;         /* Lane variables and windows, which the branches share. */
    int64_t *occupied; /* Bytes, in each of the target's scratchpads. */
} Lowering;

/* Loops (loops.c). */

Range *range_of(const Lowering *lowering, const Expr *index);
/* Inside that trip of the loop at `position`. */
Lowering at_trip(const Lowering *lowering, int position, const Expr *trip);
/* Appends the loop at `position` and all inside it. */
void lower_from(Lowering lowering, int position, Statements *statements);
/* Whether the value is below the index's extent, in a form that the neighbours in an aligned run share. */
const Expr *is_within_extent(Builder *builder, const Expr *value, const Expr *index);
/* The extent, rounded up to whole instructions, and to all the threads that cooperate along it. */
const Expr *padded_extent(const Schedule *schedule, const Expr *index);
Exprs padded_axes(const Lowering *lowering);
/* Whether these values of the stage's indices are within those axes' own extents. */
const Expr *is_not_padding(const Lowering *lowering, Exprs values);
const Expr *count_of(const Lowering *lowering, const Expr *index);

/* Windows (windows.c): scratch memory with an element for each point that the loops from one position inwards visit. */

typedef struct {
    Exprs axes, values;      /* A stage over its points, and the outer stage's indices there. */
    Exprs shape, subscripts; /* Of the window, and of its element for the outer stage's indices. */
    const Expr
        *is_needed;     /* On a grid, its axes cover all of it, so that they merge. This holds at the points in use. */
    const Expr *buffer; /* Which of its buffers is meant, or NULL if there is one. */
    int buffers;
} Window;

/* The most values of the loop's index that it covers. It is made of symbols. */
const Expr *loop_capacity(const Schedule *schedule, const Loop *loop);
Window start_window(const Lowering *lowering, int position);
/* One step along the axis moves the loop's index by `step`. */
void add_window_axis(const Lowering *lowering, Window *window, const Loop *loop, int64_t step, const Expr *count,
                     const Expr *size, const Expr *subscript);
/* An element of the window's tensor for `key`, which every branch of the nest shares. */
const Expr *window_element(const Lowering *lowering, const Window *window, const void *key, const Staging *staging,
                           DType dtype, Exprs subscripts);
void lower_map(const Lowering *lowering, Stage *stage, Statements *statements);

/* The first copies what is staged before the loop at `position`, and the second makes the nest read those copies. */
void fill_window(const Lowering *lowering, int position, const Staging *staging, Statements *statements);
void read_windows(Lowering *lowering, int position, Statements *statements);
/* These go before and after the loop at which totals accumulate. */
Window open_totals(Lowering *lowering, int position, Statements *statements);
void close_totals(const Lowering *lowering, Window window, Statements *statements);

/* Blocks (blocks.c): the windows of a tensor instruction. */

/* `value` is the factor, and becomes what to put at each point of the window: zero where it is padding. */
Window open_blocks(const Lowering *lowering, int position, Role role, const Expr **value);
Window open_total_blocks(const Lowering *lowering, int position);

/* Transfers (transfers.c). Each takes a window's element at its axes, in a memory that only DMA reaches. */

bool is_behind_dma(const Lowering *lowering, const Tensor *tensor);
/* In bytes from the start of its memory. */
const Expr *scratchpad_address(const Lowering *lowering, const Expr *element);
void transfer_in(const Lowering *lowering, const Window *window, const Expr *element, const Staging *staging,
                 const Expr *value, Statements *statements);
/* Starts the stage's stores if transfers can do them, and returns NULL. Otherwise returns a copy in main memory. */
const Expr *transfer_out(const Lowering *lowering, const Window *window, const Expr *element, const Stage *stores,
                         Statements *statements);
/* Waits for the transfers that touch the window. */
void await_window(const Lowering *lowering, const Window *window, const Expr *element, Statements *statements);
void await_transfers(const Lowering *lowering, Statements *statements);

/* A block's threads (threads.c). */

/* The first so many take part. */
int64_t threads_used(const Schedule *schedule);
/* Which trip of the loop this thread takes. */
const Expr *thread_trip(const Lowering *lowering, const Loop *loop);
/* Whether this thread takes part; and whether it is also the first of those that share its reduction. */
const Expr *is_thread_used(const Lowering *lowering);
const Expr *is_thread_leader(const Lowering *lowering);
/* Makes the register hold the total of all the threads that share the reduction. */
void combine_threads(const Lowering *lowering, const Expr *total, Op reducer, Statements *statements);

/* Buffering (buffering.c), on a grid. */

/* Copies what is staged before the loop at `position`, and waits for it. */
void fill_slices(const Lowering *lowering, int position, Statements *statements);
/* Appends the loop at `position`, whose trips take turns with the buffers of the next loop. */
void lower_buffered(const Lowering *lowering, int position, const Expr *trips, Statements *statements);

/* Prefetching (prefetch.c). The first two go before the loop at `position`, and the last before each tile's step. */

void start_stream(Lowering *lowering, int position, Stream stream, int64_t skipped, Statements *statements);
void start_prefetch(Lowering *lowering, int position, Statements *statements);
void step_prefetch(const Lowering *lowering, Statements *statements);

/* The register tile (body.c and multiply.c). */

/* One copy of the tile's work. */
typedef struct {
    Exprs values;     /* Of the stage's indices. */
    const Expr *lane; /* Or NULL. */
    int result;       /* Its number among the tile's results. */
    int vector;       /* If the vector loop is reduced: which of the result's accumulators it adds to. */
} Point;

typedef LIST(Point) Points;

Point first_point(const Lowering *lowering);
/* Opens loops over all the results that a thread has in the tile, and returns the point inside them. */
Point any_point(const Lowering *lowering, Statements **statements);
/* Moves the point from an instruction's first total to the thread's own total of that number. */
Point own_total_point(const Lowering *lowering, Point point, const Expr *number);
const Expr *is_real_point(const Lowering *lowering, const Point *point);
Points tile_points(const Lowering *lowering, bool with_reduced);
const Expr *at_point(const Lowering *lowering, const Expr *x, const Point *point);
/* Gives each load a flat address. `facts` are known to hold. */
const Expr *flattened(const Lowering *lowering, const Expr *x, Exprs facts);
/* The value of an expression of the stage's indices, all of which are fixed and have a single value, in the nest. */
const Expr *lower_scalar(const Lowering *lowering, const Expr *x);
/* The same for a guard of the reduction. At a point of padding it is tested where the loads that it proves are made. */
const Expr *lower_guard(const Lowering *lowering, const Expr *guard);
/* Whether a guard can be tested here, once for the whole tile. */
bool is_decided(const Lowering *lowering, const Expr *guard);
/* The guards that are still untested, as one condition, and the indices by which that differs within the tile. */
const Expr *remaining_guard(const Lowering *lowering, Exprs *branching);
Exprs branch_guards(const Schedule *schedule, const Stage *stage);
/* The variable for all the lanes of a vector, or NULL if the tile has none. */
const Expr *whole_lane(const Lowering *lowering);

/* Appends the assignments, with the tile's lanes. */
void add_block(const Lowering *lowering, Statements *statements, Assignments assignments);
/* Waits until at most so many closed runs of an instruction are still behind the threads. */
void await_products(const Lowering *lowering, int pending, Statements *statements);

/* Each appends the statements for one tile. */
typedef struct {
    void (*start)(Lowering *lowering, Statements *statements);
    void (*add)(const Lowering *lowering, Statements *statements);
    void (*store)(const Lowering *lowering, Statements *statements);
} TileLowering;

extern const TileLowering vector_tile, instruction_tile;

/* Results (results.c). */

typedef struct {
    Point point;
    Exprs totals; /* Of each reduction, in registers. */
} Result;

typedef LIST(Result) Results;

void store_results(const Lowering *lowering, Results results, Statements *statements);

/* Totals that are NaN, where zeros have taken the place of guards (recount.c). */

/* For a core's tile whose reduction is padded: opens a branch for when a total is NaN, clears the totals there, and
 * puts the guards back for the loops that the caller then appends. */
Statements *start_recount(Lowering *lowering, Statements *statements);
/* Returns the register that has the point's true total. */
const Expr *recount_total(const Lowering *lowering, const Point *point, Statements *statements);
/* `element` is the total at the window's axes. */
void recount_window(const Lowering *lowering, const Window *window, const Expr *element, Statements *statements);
