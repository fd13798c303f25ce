/* The handle of a call. It is one block of memory, laid out for its specialisation, and is used again once freed. */
#pragma once

#include "compile/overlap.h"
#include "compile/specialization.h"

struct EinloomCall {
    Specialization *specialization;
    Variant *variant;
    Build *build; /* What it last ran with, or NULL. */
    const char *warning;
    bool has_run;
    bool knows_backward_reads;
    double *seconds;   /* From einloom_profile: each kernel's mean time, */
    Timeline timeline; /* and the launches of its last run. Both are in one block. */

    Progress progress;
    Frame frame;
    EinloomOperand *operands;
    EinloomTensor *arguments; /* For each argument port. */
    Footprint *footprints;    /* Likewise, but in any order. */
    EinloomValue *results;    /* For each of the specialisation's. */
    /* For each port. A result whose length comes from data is a view of its room, which is the operand. */
    struct Room {
        EinloomTensor tensor;
        void *shown; /* The result's `data` after the last run. */
    } * rooms;
    struct Elements *allocated; /* For each port: elements that the call owns. */
    double *real_inputs;        /* For each input. Only run-time floats use theirs. */
    Scalar *number_outputs;     /* For each output. Only numbers use theirs. */
};

/* A call whose arguments are not filled in yet, or NULL if memory ran out. */
EinloomCall *call_take(Specialization *specialization);
/* Empties a call, and keeps it for the next call_take. */
void call_give(EinloomCall *call);
/* Frees a call that call_give has emptied. Takes NULL too. */
void call_destroy(EinloomCall *call);
/* Completes the description of the results, once the arguments are filled in. */
void call_describe_results(EinloomCall *call);
/* For results whose lengths come from data. Before a run, their rooms take any memory that the caller gave them. */
void call_prepare_rooms(EinloomCall *call);
/* After it, each becomes the part of its room that was filled. */
void call_trim_results(EinloomCall *call);
/* Forgets the last run too, unless the variant is the same. */
void call_choose_variant(EinloomCall *call, Variant *variant);
/* Forgets the last run, and what it kept for the backward pass. */
void call_drop_saved(EinloomCall *call);
