/* A version: one call, planned with certain records, compiled, and given data. Two versions are compared in a paired
 * run, in which they take turns to run whole, so that each kernel is timed among its neighbours. */
#pragma once

#include "compile/executable.h"
#include "compile/records/advice.h"
#include "cost/work.h"
#include "tune/sample.h"

/* A call to tune. */
typedef struct Subject Subject;
struct Subject {
    Program *(*plan)(const Subject *subject, Context *context, Advice *advice);
    const void *data;
    const Target *target;
    Integers slots;
    Sample *inputs; /* Made by its first version, for all of them. */
};

typedef struct {
    Context context; /* Its builder's too. */
    Subject *subject;
    Advice *advice;
    Program *program;
    Work *works;

    /* From version_start. */
    Executable *executable;
    Frame frame;
    Sample *outputs;
    double *seconds;     /* For each kernel, in one call. */
    double call_seconds; /* On the wall, for one call. */
} Version;

/* Errors and the subject's data go to `lasting`. It copies the records. */
Version *version_plan(Context *lasting, Subject *subject, Records records);
/* Compiles it and runs it once. */
void version_start(Context *lasting, Version *version);
/* Takes NULL too. */
void version_free(Version *version);

/* Sets `seconds`. */
void version_profile(Context *lasting, Version *version);
/* Of all its kernels. */
double version_seconds(const Version *version);
bool versions_agree(Version *expected, Version *actual);

enum { MOST_PAIRS = 101 };

typedef struct {
    Version *versions[2]; /* The incumbent and the challenger. */
    int pairs;
    double *seconds[2]; /* For each pair, a row of the kernels' times. */
} PairedRun;

/* It makes `effort` times as many pairs as most verdicts need, and profiles both. It is in the challenger's arena. */
PairedRun run_pair(Context *lasting, Version *incumbent, Version *challenger, double effort);

typedef struct {
    double gain;    /* The median of the incumbent's time over the challenger's. */
    double seconds; /* The challenger's. */
    bool is_faster; /* Beyond chance, and without making the whole call slower. */
} Outcome;

/* On some of the kernels: each version has a flag for each of its own. */
Outcome paired_run_outcome(const PairedRun *paired_run, bool *const counted[2]);
