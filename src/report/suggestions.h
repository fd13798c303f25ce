/* The few changes that would make a call fastest. docs/tuning.md says how each gain is estimated. */
#pragma once

#include "report/facts.h"

#define CAUSES(X)                                                                                                      \
    X(INSTRUCTION, "unused_instruction", "An unused instruction")                                                      \
    X(SCALAR, "scalar_code", "Scalar code")                                                                            \
    X(STORED, "stored_tensor", "A large stored tensor")                                                                \
    X(REPACKING, "repacking", "Repacking in each call")                                                                \
    X(SERIAL, "little_parallel_work", "Too little parallel work")                                                      \
    X(RECOMPILING, "recompiling", "Compiling again and again")                                                         \
    X(TRANSFER, "transfer", "Transfers in each call")                                                                  \
    X(SCHEDULE, "schedule", "A schedule far from its floor")

#define X(NAME, name, title) CAUSE_##NAME,
typedef enum { CAUSES(X) CAUSE_COUNT } Cause;
#undef X

extern const char *const cause_names[CAUSE_COUNT], *const cause_titles[CAUSE_COUNT];

typedef struct {
    Cause cause;
    double seconds; /* What the change would likely save in one call. */
    const char *why, *change;

    /* Several kernels may have one cause. The texts are those of the first, which has the most to gain. */
    LIST(int) kernels;
    const char *subject; /* That kernel's label, or the function's name if there is no kernel. */
    Place statement;
} Suggestion;

typedef LIST(Suggestion) Suggestions;

/* At most three, the largest gain first. */
Suggestions find_suggestions(Facts *all);

/* The gain's share of the call's time, which includes compiling only where that is the cause. */
double saved_share(const Facts *all, const Suggestion *suggestion);
/* Phrases, such as "saves about 2 ms (40%)" and "kernel 3 (f32 product) and 2 more". */
const char *describe_gain(Arena *arena, const Facts *all, const Suggestion *suggestion);
const char *describe_subject(Arena *arena, const Facts *all, const Suggestion *suggestion);
