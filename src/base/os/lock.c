#include "base/os/lock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* A lock is held either for a microsecond or for a whole compile, so a waiter starts with short sleeps and lengthens
 * them. */
void lock_take(Lock *lock) {
    enum { LONGEST_NAP_MICROSECONDS = 2000 };
    pid_t process = getpid();
    for (useconds_t nap = 1; atomic_exchange(&lock->holder, process) == process;) {
        (void)usleep(nap);
        if (nap < LONGEST_NAP_MICROSECONDS)
            nap *= 2;
    }
}

void lock_release(Lock *lock) {
    lock->holder = 0;
}

static pthread_rwlock_t forking = PTHREAD_RWLOCK_INITIALIZER;

void forks_postpone(void) {
    pthread_rwlock_rdlock(&forking);
}

void forks_resume(void) {
    pthread_rwlock_unlock(&forking);
}

static void before_fork(void) {
    pthread_rwlock_wrlock(&forking);
}

/* The thread in a forked child has a new identity, and so cannot unlock what the parent's thread locked. */
static void in_child(void) {
    pthread_rwlock_init(&forking, NULL);
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(before_fork, forks_resume, in_child);
}
