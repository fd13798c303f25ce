/* From a graph to a host program whose kernels have code. */
#pragma once

#include "codegen/emit.h"

/* Rewrites the graph's nodes, but keeps its inputs, symbols and the order of its outputs. If `dump_folder` is not
 * NULL, the IR after each pass is written there. `advisor` may be NULL too. */
Program *pipeline_compile(Graph *graph, const Target *target, ScheduleFiles schedules, Advisor *advisor,
                          const char *dump_folder);
/* The generated code, for people: the CPU's, and then a device's. */
const char *pipeline_listing(const Program *program, const Target *target, Listing listing);
