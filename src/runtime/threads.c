#include "runtime/threads.h"

#include <dlfcn.h>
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

static bool take_entries(OpenMP *openmp, void *library) {
    OpenMP found = {
        .parallel = dlsym(library, "GOMP_parallel"),
        .most_threads = dlsym(library, "omp_get_max_threads"),
        .thread_number = dlsym(library, "omp_get_thread_num"),
        .team_size = dlsym(library, "omp_get_num_threads"),
    };
    if (!found.parallel || !found.most_threads || !found.thread_number || !found.team_size)
        return false;
    *openmp = found;
    return true;
}

/* A library that is loaded here stays loaded, and a PyTorch imported later finds it by its name. */
OpenMP openmp_find(void) {
    static const char *const names[] = {"libgomp.so.1", "libomp.so.5", "libomp.so"};
    OpenMP openmp = {0};
    if (take_entries(&openmp, RTLD_DEFAULT))
        return openmp;
    for (size_t n = 0; n < sizeof names / sizeof *names; n++) {
        void *library = dlopen(names[n], RTLD_NOW | RTLD_LOCAL);
        if (library && take_entries(&openmp, library))
            break;
    }
    return openmp;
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
