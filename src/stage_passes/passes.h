/* The passes that rewrite stages, in the order of compile/pipeline.c. Each file states its pass's contract. */
#pragma once

#include "program/plan.h"

void graph_to_stages(Plan *plan);
void sweep_large(Plan *plan);
void stream_large(Plan *plan);
void fuse_stages(Plan *plan);
void split_concats(Plan *plan);
void split_divmod(Plan *plan);
void split_stage_divmod(Builder *builder, Stage *stage);
void sum_before_scatter(Plan *plan);
void fold_scales(Plan *plan);
void apply_winograd(Plan *plan);
void guards_to_zeros(Plan *plan);
void choose_layouts(Plan *plan);
void interchange_loops(Plan *plan);
void split_reductions(Plan *plan);
void tile_and_fuse(Plan *plan);
void plan_storage(Plan *plan);
