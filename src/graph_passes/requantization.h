/* Shortens the way from an integer product to the codes that the next one reads. The division by the next scale would
 * take longer than the rest of the epilogue, and joins the frozen scale and bias instead.
 *   before: y[i, j] = (f32(total[i, j]) * s[j] + b[j]) / t
 *   after:  y[i, j] = f32(total[i, j]) * (s[j] / t) + b[j] / t
 * That changes last digits, so it is only for totals that were written as sums of floats, whose last digits are free.
 */
#pragma once

#include "graph_passes/quantized.h"

typedef struct {
    Recognizer *recognizer;
    Map uses;   /* From count_uses. */
    Map totals; /* What each tensor that is affine in a total is made of. */
} Requantizer;

/* Says that the node, which was a sum, now defines total * scale. */
void note_scaled_total(Requantizer *requantizer, const Node *node, const Expr *total, const Expr *scale);
/* Takes the elementwise nodes in order. Appends to `nodes` what the node's new value reads. */
void fold_requantization(Requantizer *requantizer, Nodes *nodes, Node *node);
/* Has every tensor of codes that is made from floats stored. Quantising then ends the epilogue of the product before,
 * and only a byte for each element goes to memory. */
void keep_codes(const Graph *graph);
