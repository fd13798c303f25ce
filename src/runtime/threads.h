/* Teams of threads, borrowed from the process's own OpenMP, and the barrier that they meet at. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

/* The entry points that GNU's, LLVM's and Intel's OpenMP libraries all have. */
typedef struct {
    void (*parallel)(void (*work)(void *data), void *data, unsigned threads, unsigned flags);
    int (*most_threads)(void);
    int (*thread_number)(void);
    int (*team_size)(void);
} OpenMP;

/* Takes the library that the process already uses, such as PyTorch's, or else loads the system's. Two pools of threads
 * would fight over the cores. Every entry is NULL if there is none. */
OpenMP openmp_find(void);
/* How many threads to ask for now, at most `wanted`. It is 1 without OpenMP and in a forked child. */
int openmp_threads(const OpenMP *openmp, int wanted);

/* It has its cache lines to itself. */
typedef struct {
    alignas(128) atomic_uint state; /* Twice the number of arrivals so far, plus 1 once it is cancelled. */
    atomic_uint sleepers;
} Barrier;

void barrier_start(Barrier *barrier);
/* Waits until every thread has arrived. `round` counts this thread's arrivals, from 1. Returns false if the barrier was
 * cancelled. */
bool barrier_wait(Barrier *barrier, unsigned round, int threads);
/* Releases the threads that wait, now and later. Returns true to the first caller. */
bool barrier_cancel(Barrier *barrier);
bool barrier_is_cancelled(const Barrier *barrier);
