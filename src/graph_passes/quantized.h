/* Recognises quantised values in a graph, however their formula is spread over elementwise nodes. */
#pragma once

#include "program/plan.h"

/* value = scale * (code - zero) */
typedef struct {
    const Expr *code;  /* Of 8 bits. NULL if the value has no such form. */
    const Expr *zero;  /* Of i32: a constant, or a widened load of 8 bits. */
    const Expr *scale; /* Of the value's dtype, or NULL for 1. */
} Quantized;

/* Start one with the plan, and the plan's arena in each map. */
typedef struct {
    const Plan *plan;
    Map formless;   /* The tensors that are known to have no such form. */
    Map magnitudes; /* For frozen_magnitudes. */
    Nodes added;    /* Definitions of padded codes, which the forms that were found read. */
} Recognizer;

/* Whether any input or result of a node is of i8 or u8. */
bool has_codes(const Graph *graph);
Quantized find_quantized(Recognizer *recognizer, const Expr *x);
/* The largest size of code - zero. */
double largest_steps(Quantized form);
/* What the frozen values show of `x`, through the elementwise nodes that it reads. */
Magnitudes known_magnitudes(Recognizer *recognizer, const Expr *x);

/* The tensors that are the same in every call. */
Map frozen_tensors(const Graph *graph);
/* Whether those are all that `x` reads. */
bool reads_only(Arena *arena, const Expr *x, const Map *tensors);
