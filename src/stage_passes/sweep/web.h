/* A web: a product whose result is large, the other large tensors around it, and the reductions that lead out of them.
 * Each axis of the product's result has one index, its point, that stands for it in every stage of the web. */
#pragma once

#include "stage_passes/stream/chain.h"

/* A reduction that leads out of the large tensors. */
typedef struct {
    int position; /* Of its command. */
    Op reducer;
    const Expr *term; /* The only large tensors that it reads are those of products. */
    const Expr *target;
    Exprs kept, extras; /* Its axes: those that are points, in their order, and the others. */
} Outlet;

typedef struct {
    const Block *block;
    Exprs points;
    Map elements;    /* From a large tensor to the access of its element at the points. */
    Exprs sides;     /* The two points that are the product's rows and columns. */
    Stage **members; /* For each command: its stage in terms of the points, or NULL if it is no member. */
    int first, last;
    LIST(Stage *) products;
    LIST(Outlet) outlets;
} Web;

/* Returns false unless the command is such a product, and every large tensor can be computed one tile at a time. */
bool find_web(const Block *block, int position, Web *web);
/* The product whose result `x` loads, or NULL. */
const Stage *product_behind(const Web *web, const Expr *x);
bool reads_a_product(const Web *web, const Expr *x);
/* The tensors outside the web that `x` needs, itself or for its products. */
Tensors tensors_behind(const Web *web, const Expr *x);
