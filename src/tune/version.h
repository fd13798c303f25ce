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
    Context context; /* The version's builder allocates here too. */
    Subject *subject;
    Advice *advice;
    Program *program;
    Work *works;

    /* From version_start. */
    Executable *executable;
    Frame frame;
    Sample *outputs;
    double *seconds;     /* For each kernel, in one call. */
    double call_seconds; /* The elapsed time of one call. */
} Version;

/* Errors and the subject's data go to `lasting`. The records are copied. */
Version *version_plan(Context *lasting, Subject *subject, Records records);
/* Compiles the version and runs it once. */
void version_start(Context *lasting, Version *version);
/* The version may be NULL. */
void version_free(Version *version);

/* Sets `seconds`. */
void version_profile(Context *lasting, Version *version);
/* The time of all the version's kernels. */
double version_seconds(const Version *version);
bool versions_agree(Version *expected, Version *actual);

enum { MOST_PAIRS = 101 };
/* A version repeats a short call for this long in each turn. The medians over all pairs absorb the noise of one. */
#define LEAST_TURN_SECONDS 2.5e-4

typedef struct {
    Version *versions[2]; /* The incumbent and the challenger. */
    int pairs;
    double *seconds[2]; /* For each pair, a row of the kernels' times. */
} PairedRun;

/* Profiles both versions, in `effort` times the usual number of pairs. The result is in the challenger's arena. */
PairedRun run_pair(Context *lasting, Version *incumbent, Version *challenger, double effort);

typedef struct {
    double gain;    /* The median of the incumbent's time over the challenger's. */
    double seconds; /* The challenger's. */
    bool is_faster; /* Beyond chance, and without making the whole call slower. */
} Outcome;

/* Compares only the flagged kernels. Each version has its own array of flags. */
Outcome paired_run_outcome(const PairedRun *paired_run, bool *const counted[2]);
