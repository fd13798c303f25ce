/* Knobs: the choices that change only speed, and that the tuner may therefore make. A pass or a schedule asks for a
 * named choice among listed integers, of which the first is its own. Every listed value must give the same results,
 * up to rounding, or else fail. A record can only pick from the list, so it can never bring code of its own.
 *
 *     int64_t depth = KNOB(stage->knobs, "depth", 384, 128, 256, 1024);
 *
 * Every function here takes NULL for knobs, which is what an untuned compile has, and then gives the default. */
#pragma once

#include "program/program.h"

/* A place where a pass has choices, as records know it. No name is part of it. */
typedef struct KnobSite {
    const char *pass;
    uint64_t structure; /* A hash of what is reduced and how memory is read, without sizes and epilogues. */
    uint64_t identity;  /* A hash of everything. */
    Integers extents;   /* Sites of one structure have equally many. */

    /* These two are not stored. */
    bool has_runtime_sizes;
    LIST(struct KnobSite) parts; /* Of a kernel of several stages: each stage as a site of its own. */
} KnobSite;

typedef struct {
    const char *name;
    int64_t value;
} Setting;

typedef LIST(Setting) Settings;

typedef struct {
    const char *name;
    Integers values; /* Distinct, the default first. */
    int64_t chosen;
} Knob;

struct Knobs {
    Arena *arena;
    KnobSite site;
    Settings settings;   /* A setting whose value is not listed has no effect. */
    bool is_borrowed;    /* The settings were recorded for another shape. */
    unsigned short *rng; /* If not NULL, the state of nrand48, which turns the knobs that have no setting. */
    /* NULL unless many Knobs are tried in turn. The tuner then adds the stages that stay the same throughout, with
     * map_add, and cost/tile.c keeps each one's priced tiles here. */
    Map *priced_tiles;

    const char *scope; /* If not NULL, it and a dot come before each name that is asked for. */
    LIST(Knob) asked;  /* In order. What a knob lists may depend on the earlier ones. */
    double work;       /* The operations and bytes of the site. */
    double cycles;     /* What the pass expects its choices to cost, if it has a model. */
};

/* A name that is asked for twice gets the same value, if that is still listed. */
int64_t knob_choose(Knobs *knobs, const char *name, const int64_t *values, int count);
#define KNOB(knobs, name, ...)                                                                                         \
    knob_choose(knobs, name, (const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__})))
bool knob_flag(Knobs *knobs, const char *name, bool usual);
/* From a quarter of `usual` to four times it. The knob is a percentage, so that it carries over to other shapes. */
double knob_scale(Knobs *knobs, const char *name, double usual);

/* How many of the text's first bytes a knob's name may have. */
size_t knob_name_length(const char *text);

/* The choices so far that are not the default. */
Settings knobs_turned(Arena *arena, const Knobs *knobs);

/* Whoever has settings: the database, or a search. */
struct Advisor {
    /* Returns NULL if the advisor has no settings for the site, and need not see its knobs. */
    Knobs *(*advise)(Advisor *advisor, Arena *arena, const KnobSite *site);
};

KnobSite site_of(Arena *arena, const char *pass, Stage *const *stages, int count);
/* What comes before the names of the knobs of a kernel's stage, if it has several. */
const char *stage_scope(Arena *arena, int stage);
/* The knobs for a pass's choices about these stages. `advisor` may be NULL. */
Knobs *knobs_at(Advisor *advisor, Arena *arena, const char *pass, Stage *const *stages, int count);
/* The same for the schedules of a whole kernel. */
Knobs *knobs_for_kernel(Advisor *advisor, Arena *arena, const char *pass, const Kernel *kernel);
/* That stage of the kernel, with the extents that it has over all the kernel's tiles. */
KnobSite site_of_part(Arena *arena, const char *pass, const Kernel *kernel, int stage);
