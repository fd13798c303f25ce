/* What a supervisor and its worker tell one another. The supervisor sends an Order and then the call to tune; the
 * worker sends Messages. Records do not pass this way: both sides use the database. */
#pragma once

#include "tune/search.h"
#include "tune/wire.h"

/* The hidden command that makes `einloom` a worker. Its standard input is the socket. */
#define WORKER_COMMAND "--tuning-worker"

typedef struct {
    double seconds;
    int trials; /* The most trials to make. */
    Strategy strategy;
    double share;    /* The share of the time that the search may work. Below 1, the caller pauses for measurements. */
    int part, parts; /* Tune only that part of the kernels, counting from 0. */
    int seed;
    bool from_random; /* Search only schedules, and start each from a random one. */
} TuningOptions;

typedef struct {
    int trials, dropped, winners;
    double saved; /* The share of the kernels' time at the start that they no longer take. */
} Score;

typedef struct {
    char version[32];
    TuningOptions options;
    double deadline; /* By monotonic_seconds. */
    Score score;     /* What earlier workers achieved before a candidate killed them. */
} Order;

/* One site that was searched. */
typedef struct {
    const char *pass, *summary, *extents, *settings;
    int trials;
    double share;   /* The site's share of the call's time. */
    double speedup; /* The default's time over that of the settings in use. */
} Finding;

typedef enum {
    MESSAGE_WATCH,    /* If the worker now dies, or is silent for longer than `patience`, the suspects are to blame. */
    MESSAGE_QUIET,    /* The worker wants the machine to itself, and waits for a reply. */
    MESSAGE_RESUME,   /* The worker has finished measuring. */
    MESSAGE_PROGRESS, /* Carries a score and findings. */
    MESSAGE_FAILED,   /* Carries an error, after which the worker ends. */
    MESSAGE_DONE,
} MessageKind;

typedef struct {
    MessageKind kind;
    Records suspects;
    double patience; /* Seconds. */
    Score score;
    LIST(Finding) findings;
    const char *error;
} Message;

void wire_message(Wire *wire, Message *message);

/* For the worker. If the supervisor has gone, these fail. */
void tell_supervisor(Context *context, Message message);
/* `suspect` may be NULL. `expected` is the seconds that the work would take if all went well. */
void warn_supervisor(Context *context, const Record *suspect, double expected);
/* Returns once the caller has paused, if it is going to. */
void ask_for_quiet(Context *context);
