/* What a pass of the planner works on. */
#pragma once

#include "program/program.h"
#include "target/target.h"

/* What holds at some point of the pipeline. Each pass states the facts that it needs, gives and ends. */
enum {
    HAS_GRAPH = 1 << 0,       /* The graph is the IR. */
    HAS_WRITE_BACKS = 1 << 1, /* A written argument, or a carried value, descends by writes from its first version. */
    HAS_PHASES = 1 << 2,      /* Each node is in the prepare, the forward or the backward phase. */
    HAS_SAFE_WRITES = 1 << 3, /* Nothing reads a version after a write to it, so all versions can share a buffer. */
    HAS_STAGES = 1 << 4,      /* The host program is the IR. */
    HAS_LONE_STAGES = 1 << 5, /* Each generated kernel is one stage. */
    HAS_STRIDES = 1 << 6,     /* Every tensor that a stage touches is laid out. */
    HAS_DEVICES = 1 << 7,     /* Each kernel has its side, and transfers bring it its tensors. */
    HAS_BUFFERS = 1 << 8,     /* Tensors have memory, kernels have arguments, and commands know when to wait. */
    HAS_SCHEDULES = 1 << 9,   /* Each generated kernel has its loops. */
};
typedef unsigned PlanFacts;

typedef struct {
    Builder *builder;
    const Target *target;
    Graph *graph;
    Program *program;
    /* From graph_to_stages on: the tensor whose memory holds each of the graph's outputs. */
    Tensors results;
} Plan;
