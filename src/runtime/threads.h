/* Threads, borrowed from the process's own OpenMP. */
#pragma once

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
