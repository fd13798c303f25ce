/* A 128-bit hash of stages, which is the same for stages that differ only in which tensors and indices they use.
 * Work that depends on nothing else can then be done once, as for the equal layers of a network.
 *   y[i] = sum(a[i, k] * b[k])  and  z[i] = sum(c[i, k] * d[k])  agree, if their dtypes, shapes and strides do.
 * Symbols and loop counters count by identity. An index counts by its name, extent and age among the others. */
#pragma once

#include "program/stage.h"

/* Start one with `Fingerprint fingerprint = fingerprint_new(arena)`. */
typedef struct {
    Map numbers;    /* From each expression and tensor, to its place in the order of meeting them. */
    Exprs parts;    /* Equal fingerprints have corresponding expressions at each position. */
    Integers words; /* What is hashed. */
} Fingerprint;

Fingerprint fingerprint_new(Arena *arena);
void fingerprint_integer(Fingerprint *fingerprint, int64_t value);
void fingerprint_exprs(Fingerprint *fingerprint, Exprs list);
void fingerprint_tensor(Fingerprint *fingerprint, const Tensor *tensor);
void fingerprint_stage(Fingerprint *fingerprint, const Stage *stage);

/* Returns the place in `table` for what is known about this fingerprint. It holds NULL the first time. */
void **fingerprint_look_up(Fingerprint *fingerprint, Map *table);
