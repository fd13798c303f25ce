/* Memory that is kept from call to call, so that a repeated call allocates nothing and meets no page faults. */
#pragma once

#include "einloom_device.h"
#include "image/kinds.h"

#include <stdatomic.h>

/* The calling thread's workspace, which every executable shares: that keeps it in the caches, and a model cut into many
 * programs needs only the largest one's. It lasts until the thread's next request. NULL if there is no room. */
char *workspace_take(const EinloomDevice *device, size_t bytes);
/* Returns the calling thread's workspace to the system, as happens anyway when the thread ends. */
void workspace_release(void);
/* Keeps the workspace out of reach of a user's code, such as a signal's handler, which may call or free functions. */
bool call_without_workspace(bool (*function)(void *data), void *data);

/* Enough for a function that is called at several places in one model. */
enum { POOL_BLOCKS = 32 };

/* Blocks for the saved area, which outlasts its call. A zeroed Pool is empty. It takes no lock, so it survives a fork.
 */
typedef struct {
    _Atomic(void *) blocks[POOL_BLOCKS];
    /* For each place: the capacity of its block, and the count of gifts when that came. A race can make both wrong. */
    _Atomic size_t capacities[POOL_BLOCKS];
    _Atomic uint64_t given_at[POOL_BLOCKS], gifts;
} Pool;

/* Returns a block whose contents have room for `bytes`, or NULL. The device can release it at any time. */
void *pool_take(Pool *pool, const EinloomDevice *device, size_t bytes);
char *block_contents(void *block);
/* Where a block keeps the device's part of the same area, or NULL. */
struct DeviceBlock **block_companion(void *block);
/* A full pool releases the block that has waited longest. */
void pool_give(Pool *pool, const EinloomDevice *device, void *block);
void pool_empty(Pool *pool, const EinloomDevice *device);
