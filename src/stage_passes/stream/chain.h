/* Finds the stages around a large intermediate that can all run on one block of its rows at a time. */
#pragma once

#include "program/command.h"
#include "program/plan.h"

/* A list of commands that is being searched. */
typedef struct {
    Builder *builder;
    Commands commands;
    Effects *effects; /* Of each. */
    Map users;        /* For each tensor: how many of the program's commands and results use it. */
    int depth;
} Block;

/* One axis of a large tensor, followed through the stages that use it and through their other large tensors. */
typedef struct {
    const Expr *extent;
    Tensors large;
    Map places;           /* From a tensor to one more than the position of that axis in it. */
    const Expr **indices; /* For each command: the index that runs along the axis, or NULL if it is no member. */
} Axis;

typedef enum { TURN_BEFORE, TURN_MEMBER, TURN_AFTER } Turn;

typedef struct {
    Axis rows;
    int first, last;
    Turn *turns;      /* For each command from `first` to `last`. */
    bool accumulates; /* Some member reduces over the rows. */
} Chain;

void list_effects(Block *block, Commands commands);
bool uses_tensor(Effects effects, const Tensor *tensor);
/* Whether the tensor lives only among the block's commands, so that it may shrink to a part of itself. */
bool is_intermediate(const Block *block, const Tensor *tensor);
/* Whether the command is a stage that sets each element that it writes once, without reading it. */
bool is_definition(const Block *block, int position);
/* Both return false if some stage mixes the axis's positions, or needs a result that has been reduced over them. */
bool follow_axis(const Block *block, Tensor *tensor, int place, Axis *axis);
bool find_chain(const Block *block, Tensor *tensor, int place, Chain *chain);

/* The position of the axis in the tensor, or -1. */
int place_in(const Axis *axis, const Tensor *tensor);
Stage *stage_at(const Block *block, int position);
