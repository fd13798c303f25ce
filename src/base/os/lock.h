/* Locks that survive a fork, which copies only the thread that asks for it. */
#pragma once

#include <sys/types.h>

/* A zeroed Lock is free. A child that is forked while the lock is held also finds it free, so the data that a lock
 * guards must be consistent after every single store. A list that only gains finished items at its end is an
 * example. */
typedef struct {
    _Atomic pid_t holder;
} Lock;

void lock_take(Lock *lock);
void lock_release(Lock *lock);

/* A fork in another thread waits until each postponement has ended. This is for short work inside libraries whose own
 * locks a child would inherit, such as SQLite and the dynamic loader. A thread may nest them. */
void forks_postpone(void);
void forks_resume(void);
