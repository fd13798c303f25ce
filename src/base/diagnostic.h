/* Errors as a person reads them:
 *
 *   conv.ein:3:20: error: x[p + r - 1] is out of bounds: it reads x[-1] at p = 0, r = 0
 *       y[p] = sum(w[r] * x[p + r - 1])
 *                         ^~~~~~~~~~~~
 *   help: read from pad(x, (1, 1)), or guard the read with `if` */
#pragma once

#include "base/context.h"

/* Both count from 1. Columns count characters, not bytes. */
typedef struct {
    int line, column;
} Position;

/* Where a span starts. The span must have a source. */
Position span_position(Span span);

/* A mark lets span_position_near count lines from the previous span, and not from the top of the file each time. A mark
 * starts zeroed. */
typedef struct {
    const Source *source;
    int start, line;
} LineMark;
Position span_position_near(Span span, LineMark *mark);
/* The span's own text, with each line break and the indentation after it made one space. */
const char *span_text(Arena *arena, Span span);

/* All the context's errors, without a final newline. It allocates in the context's arena, under its own `attempt`, and
 * gives "out of memory" if the work or the rendering ran out. */
const char *render_errors(Context *context);

/* Keeps the candidate that is the likeliest spelling of `name`. Start one with `Spelling spelling = {.name = name}`. */
typedef struct {
    const char *name;
    const char *best; /* NULL while no candidate is close. */
    int distance;
} Spelling;

void spelling_consider(Spelling *spelling, const char *candidate);
/* "did you mean `best`?", or NULL. */
const char *spelling_help(Arena *arena, const Spelling *spelling);
