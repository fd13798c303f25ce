/* Locks that survive a fork, which copies only the thread that asks for it. */
#pragma once

#include <sys/types.h>

/* A zeroed Lock is free. So is one that a child inherits while it is held: what it guards must therefore be whole after
 * every single store, as a list is that gains finished items at its end. */
typedef struct {
    _Atomic pid_t holder;
} Lock;

void lock_take(Lock *lock);
void lock_release(Lock *lock);

/* A fork in another thread waits until each postponement has ended. This is for short work inside libraries whose own
 * locks a child would inherit, such as SQLite and the dynamic loader. A thread may nest them. */
void forks_postpone(void);
void forks_resume(void);
