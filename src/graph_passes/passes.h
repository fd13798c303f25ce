/* The passes that rewrite the graph, in the order of compile/pipeline.c. Each file states its pass's contract. */
#pragma once

#include "program/plan.h"

void list_writes(Plan *plan);
void simplify_graph(Plan *plan);
void integer_products(Plan *plan);
void keep_weights_packed(Plan *plan);
void inline_producers(Plan *plan);
void unroll_short_reductions(Plan *plan);
void writes_to_definitions(Plan *plan);
void write_back_results(Plan *plan);
void delay_writes(Plan *plan);
void assign_phases(Plan *plan);
void reuse_results(Plan *plan);
void recompute_large(Plan *plan);
void insert_copies(Plan *plan);
