/* Which kernels a device runs, and whose memory holds what. */
#pragma once

#include "program/sides.h"
#include "stage_passes/passes.h"

void assign_devices(Plan *plan);

bool runs_on_cuda(const Target *target);

/* Where the caller has an input, or wants an output. */
Side input_side(const Graph *graph, int input);
Side output_side(const Graph *graph, int output);

/* The same program, but its `kernels` list only the generated ones that this side runs. */
Program *generated_on(Arena *arena, const Program *program, Side side);

/* The memory for a copy of an input with the same strides, and where in it element [0, 0, ...] is. */
const Expr *mirror_bytes(Builder *builder, const Tensor *tensor, const Expr **origin);
