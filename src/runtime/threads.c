#include "runtime/threads.h"

#include "target/openmp.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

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

/* A waiting thread spins for some tens of microseconds, which covers the skew of a well-balanced kernel. Then it offers
 * its core to others for about a millisecond, in case the latecomer needs it, and only then sleeps. */
enum { SPINS = 1000, YIELDS = 2000 };
enum { CANCELLED = 1, ARRIVAL = 2 };

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void wake_sleepers(Barrier *barrier) {
    if (barrier->sleepers)
        syscall(SYS_futex, &barrier->state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void sleep_while(Barrier *barrier, unsigned state) {
    barrier->sleepers++;
    syscall(SYS_futex, &barrier->state, FUTEX_WAIT_PRIVATE, state, NULL, NULL, 0);
    barrier->sleepers--;
}

void barrier_start(Barrier *barrier) {
    atomic_init(&barrier->state, 0);
    atomic_init(&barrier->sleepers, 0);
}

bool barrier_wait(Barrier *barrier, unsigned round, int threads) {
    unsigned goal = round * (unsigned)threads * ARRIVAL;
    unsigned state = atomic_fetch_add(&barrier->state, ARRIVAL) + ARRIVAL;
    if (state == goal)
        wake_sleepers(barrier);
    /* The difference, unlike a comparison, stays right when the count wraps round. */
    for (int tries = 0; !(state & CANCELLED) && (int)(state - goal) < 0; tries++) {
        if (tries < SPINS)
            relax();
        else if (tries < SPINS + YIELDS)
            sched_yield();
        else
            sleep_while(barrier, state);
        state = atomic_load_explicit(&barrier->state, memory_order_acquire);
    }
    return !(state & CANCELLED);
}

bool barrier_cancel(Barrier *barrier) {
    bool is_first = !(atomic_fetch_or(&barrier->state, CANCELLED) & CANCELLED);
    wake_sleepers(barrier);
    return is_first;
}

bool barrier_is_cancelled(const Barrier *barrier) {
    return barrier->state & CANCELLED;
}
