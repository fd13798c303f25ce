#include "runtime/threads.h"

#include "base/os/openmp.h"

#include <pthread.h>

/* OpenMP's threads do not survive a fork, and a child that asks for them waits for ever. */
static bool is_forked_child;

static void note_fork(void) {
    is_forked_child = true;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

static OpenMP entries;

static void find_entries(void) {
    is_forked_child |= openmp_is_inherited();
    if (!openmp_entry("GOMP_parallel"))
        openmp_load();
    OpenMP found = {
        .parallel = openmp_entry("GOMP_parallel"),
        .most_threads = openmp_entry("omp_get_max_threads"),
        .thread_number = openmp_entry("omp_get_thread_num"),
        .team_size = openmp_entry("omp_get_num_threads"),
    };
    if (found.parallel && found.most_threads && found.thread_number && found.team_size)
        entries = found;
}

OpenMP openmp_find(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_entries);
    return entries;
}

int openmp_threads(const OpenMP *openmp, int wanted) {
    if (!openmp->parallel || is_forked_child)
        return 1;
    int most = openmp->most_threads();
    return most < wanted ? most : wanted;
}
