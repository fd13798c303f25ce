/* What the passes over the host program share. */
#pragma once

#include "program/plan.h"
#include "program/stage.h"

Command launch_of(Arena *arena, Stage *stage, Span span);
/* The same, for a stage that does part of the work of `origin`. */
Command launch_for(Arena *arena, Stage *stage, const Command *origin);
/* The stage of a launch that has just one, and no loop around it; or else NULL. */
Stage *only_stage(const Command *command);
/* The kernel's shared indices, and then those of its loops around one stage. */
Exprs indices_around(Arena *arena, const Kernel *kernel, int stage);
/* Those that pass between its stages in scratch memory. */
Tensors scratch_tensors(Arena *arena, const Kernel *kernel);
void kernel_add_spans(Arena *arena, Kernel *kernel, const Kernel *other);

typedef struct {
    Tensors reads, writes;
} Effects;

Effects command_effects(Arena *arena, const Command *command);
/* What is read or written, each tensor once. */
Tensors effects_tensors(Arena *arena, Effects effects);
/* Whether the order of two commands matters. */
bool effects_conflict(Effects first, Effects second);
bool conflicts_with(Arena *arena, Effects effects, const Command *command);
/* Adds the command just after the last one that it depends on, so that the tensors between the two are soon dead. */
void insert_early(Arena *arena, Commands *block, Command command);
/* Every command of the program, each loop before its body. */
typedef LIST(Command *) CommandList;
CommandList all_commands(Arena *arena, const Program *program);
/* For each tensor: how many commands and results use it. Read the map with `map_tally`. */
Map count_users(const Plan *plan);
void print_command(Text *text, const Command *command);
/* A copy whose builder allocates in another context, and so can be freed sooner. See builder_within. */
Program *program_within(Context *context, const Program *program);
void print_program(Text *text, const Program *program);
