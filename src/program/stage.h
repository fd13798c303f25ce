/* A stage: one loop nest's worth of work, before any choice of loops. Its tensors are buffers, and may be written
 * many times. At each point of `axes` it computes its reductions, then the values of all its stores, and then stores.
 * Unless the stage `collides`, no point writes what another reads or writes, so the points may run in any order. */
#pragma once

#include "program/program.h"

enum {
    UNROLLED_EXTENT = 4, /* An axis this short that conditions depend on is unrolled, which decides them. */
    MAX_LANES = 16,
    LARGEST_BODY = 800, /* Operations. Past this, the C compiler's time grows faster than the code. */
};

typedef struct {
    Op reducer;
    const Expr *value;
    const Expr *total; /* A load of a register, which stands for the result in the stores. */
    /* Or NULL. Where this condition fails, one factor of the value is a zero that pads it. Such a term may be added or
     * skipped, unless the other factor makes it NaN. */
    const Expr *is_real;
} Reduction;

typedef struct {
    const Expr *target; /* A load of the element to write. */
    const Expr *value, *guard;
    Op reducer;
} Store;

struct Stage {
    Exprs axes, reduced;
    LIST(Reduction) reductions;
    LIST(Store) stores;
    bool collides;
    bool must_repeat; /* Points that collide must add floats in the same order in every run. */
    /* On a grid, each block runs the whole stage, and the kernel's tiles take so much of its shared memory. */
    bool is_in_block;
    int64_t tile_bytes;
    /* The register tile that its operands were laid out for, or NULL. A change or a copy of the stage forgets it. */
    const struct Tile *tile;
    Knobs *knobs; /* For the pass that is at work on the stage, or NULL. */
};

Reduction reduction_new(Builder *builder, Op reducer, const Expr *value);
/* target[axes] = value */
Stage *stage_map(Builder *builder, Exprs axes, const Expr *target, const Expr *value);
Stage *stage_copy(Arena *arena, const Stage *stage);
void print_stage(Text *text, const Stage *stage);

/* Changes every expression of the stage. An index whose extent changes is replaced by a new one. */
typedef const Expr *StageChange(Builder *builder, const Expr *x, void *data);
void stage_change(Builder *builder, Stage *stage, StageChange *change, void *data);
void stage_replace(Builder *builder, Stage *stage, const Expr *old, const Expr *replacement);
/* The lists of indices are the caller's to update. */
void stage_substitute(Builder *builder, Stage *stage, Exprs variables, const Expr *const *values);

/* Limits an index, reduced or not, to `extent` of its values from `start`. */
void stage_narrow(Builder *builder, Stage *stage, const Expr *index, const Expr *start, const Expr *extent);
void drop_unit_axes(Builder *builder, Stage *stage);

/* Its axes, then its reduced indices. */
Exprs stage_indices(Arena *arena, const Stage *stage);
/* Its values, guards, targets and extents. */
Exprs stage_expressions(Arena *arena, const Stage *stage);
/* Their distinct subexpressions. */
Exprs stage_parts(Arena *arena, const Stage *stage);
/* The distinct loads from memory in the whole stage, and in its reductions alone. */
Exprs stage_loads(Arena *arena, const Stage *stage);
Exprs reduction_loads(Arena *arena, const Stage *stage);
/* Its loads, then its targets. */
Exprs stage_accesses(Arena *arena, const Stage *stage);
bool stage_writes(const Stage *stage, const Tensor *tensor);

/* Whether some index's extent depends on this one, whose values must then be taken one at a time. */
bool bounds_another(const Stage *stage, const Expr *index);
bool is_rectangular(Arena *arena, const Stage *stage);
/* Whether an index can be the inner part of a merged one, which is then divided by its extent. */
bool can_merge_inside(const Expr *index);
/* Whether points that differ in this axis write different elements. */
bool separates_points(const Stage *stage, const Expr *axis);
/* The conditions on indices outside which every reduction takes in nothing. */
Exprs reduction_guards(Arena *arena, const Stage *stage);
/* The reduction's value where some of those hold. */
const Expr *value_under(Builder *builder, const Reduction *reduction, Exprs guards);

/* Whether memory can be sized by the extent's `max`. The bound of a run-time size may be astronomical. */
bool has_close_bound(const Expr *extent);
bool has_layout(const Tensor *tensor);
/* If the access's tensor has no strides yet, orders its axes as `order` orders the indices in their subscripts. */
void lay_out_along(Builder *builder, const Expr *access, Exprs order);
/* Moves a tensor to a thread's scratch memory, with a smaller shape and its axes in the same order. */
void make_scratch(Builder *builder, Tensor *tensor, Exprs shape);
/* The conditions, beyond the facts, under which an access is in bounds. */
const Expr *bounds_condition(Builder *builder, const Expr *access, Exprs facts);
/* The distance in elements from the tensor's first element to the one that a load reads. */
const Expr *address_of(Builder *builder, const Expr *load);
/* The typical distance, without its sign, that one step of `index` moves a load by. */
double stride_along(const Expr *load, const Expr *index);
/* The indices by falling stride in `load`. Equal ones keep their order. */
Exprs sort_by_stride(Arena *arena, Exprs indices, const Expr *load);
/* The value of each of `indices` at position `flat` of their row-major order. */
Exprs unflatten(Builder *builder, const Expr *flat, Exprs indices);
const Expr *flatten(Builder *builder, Exprs indices);
/* Whether `position` counts through the points of the axes from 0. Sets `digits` to the axes, outermost first. */
bool as_digits(Builder *builder, const Expr *position, Exprs axes, Exprs *digits);
/* The memory that a dense tensor takes, rounded up to BUFFER_ALIGNMENT. */
const Expr *aligned_bytes(Builder *builder, const Tensor *tensor);
