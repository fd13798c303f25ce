/* A record: settings of one site's knobs, and how they did. It holds names and integers, and never code. */
#pragma once

#include "cost/knobs.h"
#include "target/target.h"

typedef struct {
    const char *target; /* See target_key. */
    KnobSite site;
    Settings settings; /* Those that are not the default. */

    double seconds;  /* Of one launch, or of the kernels that a planner's choice changes. 0 if not measured. */
    double speedup;  /* Over the default, in the same run. 0 if it crashed, hung or was wrong. */
    double estimate; /* The speedup that the pass's own model expected. */
    uint64_t digest; /* Of the steps that the settings led to. */

    const char *summary; /* What the site computes, for people. */
    int64_t date;        /* Seconds since 1970. */
    bool is_borrowed;    /* It was made for another shape. This is never stored. */
} Record;

typedef LIST(Record) Records;

/* The target's name, its threads, and a hash of its description, such as "mine/8/1f0c22e9". A built-in target's hash
 * is 0, so that its records outlast changes to its text. On CUDA the GPU's model follows, so this opens it. */
const char *target_key(Arena *arena, const Target *target);

/* Whether its knobs are a schedule's, and so change one kernel only. The others are the planner's. */
bool is_schedule_site(const KnobSite *site);
bool same_site(const KnobSite *first, const KnobSite *second);
/* The doublings and halvings that turn one site's extents into the other's. Infinite unless the structure is one. */
double site_distance(const KnobSite *first, const KnobSite *second);

/* As in "rows=6 depth=128". */
const char *settings_text(Arena *arena, Settings settings);
/* Returns false if the text is not of that form. */
bool settings_parse(Arena *arena, const char *text, Settings *settings);
/* NULL if there is none of that name. */
const Setting *settings_find(Settings settings, const char *name);
/* A copy, in which that setting replaces any of its name. */
Settings settings_with(Arena *arena, Settings settings, Setting setting);
/* The number of settings that both have. */
int settings_shared(Settings first, Settings second);
bool settings_equal(Settings first, Settings second);

/* As in "64x56x56". */
const char *extents_text(Arena *arena, Integers extents);
bool extents_parse(Arena *arena, const char *text, Integers *extents);
