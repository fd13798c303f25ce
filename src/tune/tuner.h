/* The worker's side of tuning. tuner.c shares out the time, schedules.c races one kernel's schedules, and paired_runs.c
 * decides, on the whole call, what becomes a winner. */
#pragma once

#include "cost/knobs.h"
#include "tune/protocol.h"
#include "tune/version.h"

/* A site of the call, and how its search stands. */
typedef struct {
    Record best;  /* The settings to beat: the incumbent's, or those that have won a race against them. */
    Record owned; /* The incumbent's settings. */
    bool is_pending, is_exhausted;
    Settings cursor;
    int trials;
    double spent;

    /* In the incumbent version. */
    const Knobs *knobs; /* NULL if the incumbent no longer has the site. */
    int kernel;         /* For a schedule's site: the first kernel that has the site. */
    double seconds, floor;
} Spot;

typedef struct {
    Context *context;
    Subject *subject;
    Order order;
    const char *database, *target_key;
    Records winners;
    Version *incumbent;
    LIST(Spot *) spots;
    double hertz;
    double paired_run_seconds; /* To plan, start and try a version. */
} Tuner;

/* Tunes until the order's deadline, and tells the supervisor how it goes. */
void run_tuner(Context *context, Subject *subject, Order order);

/* Replaces the incumbent with a version that has been profiled, and finds its spots. */
void take_incumbent(Tuner *tuner, Version *version);
/* Dates the records, and adds them to the database and the score. */
void keep_trials(Tuner *tuner, Context *context, Spot *spot, Records trials);
/* The database's trials at any site with the spot's structure. */
Records earlier_trials(const Tuner *tuner, Context *context, const Spot *spot);

/* One round of each kind of search. */
void race_schedules(Tuner *tuner, Spot *spot);
void compare_plans(Tuner *tuner, Spot *spot);
/* Tries the pending schedules in the whole call, and stores those that win there too. */
void compare_schedules(Tuner *tuner);
/* Plans and starts a version with those records. */
Version *start_version(Tuner *tuner, Records records);
