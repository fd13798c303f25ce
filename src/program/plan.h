/* What a pass of the planner works on. */
#pragma once

#include "program/program.h"
#include "target/target.h"

typedef struct {
    Builder *builder;
    const Target *target;
    Graph *graph;
    Program *program;
    /* From graph_to_stages on: the tensor whose memory holds each of the graph's outputs. */
    Tensors results;
} Plan;
