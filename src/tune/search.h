/* The strategies, which say what to measure next at one site. They know knobs and records, and nothing of kernels. */
#pragma once

#include "compile/records/record.h"
#include "cost/knobs.h"

#define STRATEGIES(X)                                                                                                  \
    X(EVOLUTIONARY, "evolutionary") /* Breeds from the best so far, and measures what the learned model favours. */    \
    X(KNOB, "knob")                 /* Turns one knob of the incumbent at a time. */                                   \
    X(EXHAUSTIVE, "exhaustive")                                                                                        \
    X(RANDOM, "random")

#define X(NAME, name) STRATEGY_##NAME,
typedef enum { STRATEGIES(X) STRATEGY_COUNT } Strategy;
#undef X

extern const char *const strategy_names[STRATEGY_COUNT];

typedef struct {
    Record record;      /* Complete but for its time. */
    const Knobs *knobs; /* The knobs that making it asked for. */
    void *made;         /* Whatever `expand` made of it, or NULL if it is not legal. */
} Candidate;

typedef LIST(Candidate *) Candidates;

typedef struct Proposer Proposer;
struct Proposer {
    Arena *arena;
    /* Follows the settings, and turns the other knobs at random unless `rng` is NULL. */
    Candidate *(*expand)(Proposer *proposer, Settings settings, unsigned short *rng);
    /* Does the rest of the work for a candidate that is about to be proposed. False if it proves illegal after all. */
    bool (*complete)(Proposer *proposer, Candidate *candidate);
    Strategy strategy;
    const KnobSite *site;
    const Candidate *incumbent; /* NULL to start from nothing. */
    Records trials;             /* Earlier trials at any site of the same structure. */
    unsigned short rng[3];
    Settings *cursor; /* Where an exhaustive search has got to. It starts empty. */
};

/* Up to that many candidates that differ from one another and from the site's trials. None ends the search. */
Candidates propose(Proposer *proposer, int count);

/* The settings that differ in one knob from those that `knobs` were given, the likeliest changes first. */
typedef LIST(Settings) Neighbours;
Neighbours neighbours_of(Arena *arena, const Knobs *knobs);
