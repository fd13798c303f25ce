/* The planner's passes, in the order of api/pipeline.c. Each file states its pass's contract. */
#pragma once

#include "plan/program.h"
#include "target/target.h"

typedef struct {
    Builder *builder;
    const Target *target;
    Graph *graph;
    Program *program;
    /* From form_stages on: the tensor whose memory holds each of the graph's outputs. */
    Tensors results;
} Plan;

/* On the graph. */
void list_writes(Plan *plan);
void simplify_graph(Plan *plan);
void inline_producers(Plan *plan);
void absorb_updates(Plan *plan);
void close_writes(Plan *plan);
void cut_phases(Plan *plan);
void recompute_large(Plan *plan);
void place_writes(Plan *plan);

/* On the host program. */
void form_stages(Plan *plan);
void merge_stages(Plan *plan);
void cut_pieces(Plan *plan);
void split_digits(Plan *plan);
void split_stage_digits(Builder *builder, Stage *stage);
void fold_scales(Plan *plan);
void apply_winograd(Plan *plan);
void choose_layouts(Plan *plan);
void split_reductions(Plan *plan);
void group_stages(Plan *plan);
void plan_storage(Plan *plan);
