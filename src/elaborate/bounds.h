/* Conditions that a program must meet. Each is proved, or is an error now, or becomes a check in the graph. */
#pragma once

#include "elaborate/elaborator.h"

/* The subscripts of one read or write. */
typedef struct {
    const Syntax *syntax;
    Exprs subscripts, shape; /* A subscript is NULL for a slice that needs no proof. */
    bool is_write;
    uint64_t wrapping_axes; /* As bits: those on which a negative value counts from the end. */
} Access;

/* Both hold wherever the current guards do, and for every value of the indices that they use. */
void require_in_bounds(Elaborator *self, Access access);
/* `shown`, an integer or NULL, stands for the "{}" in the message. */
void require_that(Elaborator *self, Span span, const Expr *condition, const Expr *shown, const char *message);
/* The user's text, without anything that a check would take for a place to show a value. */
const char *without_placeholders(Elaborator *self, const char *text);

/* lowest <= x <= highest, for an I64. */
const Expr *is_between(Elaborator *self, const Expr *x, int64_t lowest, int64_t highest);
/* Appends the indices that `x` and their own extents use, each after those that its extent needs. */
void collect_indices(Arena *arena, const Expr *x, Exprs *indices);
