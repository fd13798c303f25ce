/* What a team of threads needs of the processor and the system. The runtime includes this, and exported code has a
 * copy. */
#ifndef EINLOOM_SYSTEM_H
#define EINLOOM_SYSTEM_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#if defined(__linux__) && defined(CPU_SET)
#define HAS_LINUX_THREADS
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline int64_t nanoseconds_on(clockid_t clock) {
    struct timespec reading = {0, 0};
    clock_gettime(clock, &reading);
    return (int64_t)reading.tv_sec * 1000000000 + reading.tv_nsec;
}

typedef enum { PACE_UNKNOWN, PACE_RUNNING, PACE_STALLED } Pace;

#ifdef HAS_LINUX_THREADS

/* It may return early, and does after a millisecond. */
static inline void sleep_while_equal(unsigned *word, unsigned value) {
    struct timespec longest = {0, 1000000};
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &longest, 0, 0);
}

static inline void wake_all_at(unsigned *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX, 0, 0, 0);
}

static inline int current_processor(void) {
    return sched_getcpu();
}

/* Whether the thread gets any time while this one watches it. Clocks that only count ticks do not tell. */
static inline Pace watch_thread(pthread_t thread) {
    enum { WATCHES = 64, LONGEST_WATCH = 500000 };
    clockid_t its_clock;
    if (pthread_getcpuclockid(thread, &its_clock) != 0)
        return PACE_UNKNOWN;
    int64_t its_time = nanoseconds_on(its_clock), own_time = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
    for (int n = 0; n < WATCHES; n++)
        relax();
    own_time = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID) - own_time;
    if (own_time <= 0 || own_time > LONGEST_WATCH)
        return PACE_UNKNOWN;
    return nanoseconds_on(its_clock) == its_time ? PACE_STALLED : PACE_RUNNING;
}

/* Moves the thread to a processor, if it is allowed there, and leaves it as free to move on as it was. */
static inline bool move_thread(pthread_t thread, int processor) {
    cpu_set_t allowed, only;
    if (processor < 0 || processor >= CPU_SETSIZE || pthread_getaffinity_np(thread, sizeof allowed, &allowed) != 0 ||
        !CPU_ISSET(processor, &allowed))
        return false;
    CPU_ZERO(&only);
    CPU_SET(processor, &only);
    return pthread_setaffinity_np(thread, sizeof only, &only) == 0 &&
           pthread_setaffinity_np(thread, sizeof allowed, &allowed) == 0;
}

#else

#define sleep_while_equal(word, value) ((void)(value), sched_yield())
#define wake_all_at(word) ((void)0)
#define current_processor() (-1)
#define watch_thread(thread) PACE_UNKNOWN
#define move_thread(thread, processor) false

#endif
#endif
