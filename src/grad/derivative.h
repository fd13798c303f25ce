/* The chain rule within one scalar expression. Both directions use one table of derivatives. */
#pragma once

#include "ir/graph.h"

/* `value` where `condition` holds, and elsewhere exactly zero, even if `value` is NaN there. For an f16 or bf16
 * expression it is an f32. */
typedef struct {
    const Expr *condition, *value;
} Adjoint;

typedef struct {
    const Expr *load;
    Adjoint adjoint;
} LoadAdjoint;

typedef LIST(LoadAdjoint) LoadAdjoints;

/* Whether a gradient flows from `x` to a load of a tensor in the set. */
bool has_derivative(Arena *arena, const Expr *x, const Map *tensors);
/* Given the adjoint of `x`, returns that of each distinct load of a tensor in the set. `stored` is `x`, or a load that
 * gives its value. */
LoadAdjoints derive(Builder *builder, const Expr *x, const Expr *stored, Adjoint adjoint, const Map *tensors);
/* The other way: given the tangents of some loads in `x`, returns that of `x`. */
Adjoint derive_forward(Builder *builder, const Expr *x, const Expr *stored, LoadAdjoints tangents);
Adjoint adjoint_sum(Builder *builder, Adjoint first, Adjoint second);
/* The adjoint as one expression. */
const Expr *adjoint_expr(Builder *builder, Adjoint adjoint);
