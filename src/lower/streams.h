/* A kernel of several stages waits for memory in some and computes in others. So while its busiest stage runs, it
 * prefetches what the later stages touch in this tile, and what the earlier ones will read in the next. */
#pragma once

#include "program/stage.h"
#include "target/target.h"

/* Consecutive bytes, from the element that `first` loads. */
typedef struct {
    const Expr *first;
    int64_t bytes;
} Stream;

typedef LIST(Stream) Streams;

Streams find_streams(Builder *builder, const Target *target, const Kernel *kernel);
