/* Recognises quantised values in a graph, however their formula is spread over elementwise nodes. */
#pragma once

#include "program/plan.h"

/* value = scale * (code - zero) */
typedef struct {
    const Expr *code;  /* Of 8 bits. NULL if the value has no such form. */
    const Expr *zero;  /* Of i32: a constant, or a widened load of 8 bits. */
    const Expr *scale; /* Of the value's dtype, or NULL for 1. */
} Quantized;

typedef struct {
    const Plan *plan;
    Map frozen;     /* From frozen_tensors. */
    Map formless;   /* The tensors that are known to have no such form. */
    Map magnitudes; /* For frozen_magnitudes. */
    Nodes added;    /* Definitions of padded codes, which the forms that were found read. */
} Recognizer;

/* Whether any input or result of a node is of i8 or u8. */
bool has_codes(const Graph *graph);
Quantized find_quantized(Recognizer *recognizer, const Expr *x);
/* The largest size of code - zero. */
double largest_steps(Quantized form);
/* Whether frozen values show a scale to be far from overflow and underflow, or fast_math says to assume so. */
bool is_moderate(Recognizer *recognizer, const Expr *scale);

/* The tensors that are the same in every call. */
Map frozen_tensors(const Graph *graph);
/* Whether those are all that `x` reads. */
bool reads_only(Arena *arena, const Expr *x, const Map *tensors);
