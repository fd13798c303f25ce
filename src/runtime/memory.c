#include "runtime/memory.h"

#include <pthread.h>

/* One huge page. Small pages land in a physically indexed cache unevenly, and packed panels then evict themselves. */
enum { LEAST_WORKSPACE = 2 << 20 };

typedef struct {
    const EinloomDevice *device;
    char *bytes;
    size_t capacity;
} Workspace;

static _Thread_local Workspace workspace;

/* A thread that has a value for this key releases its workspace when it ends. */
static pthread_key_t thread_end;

static void release_at_thread_end(void *unused) {
    (void)unused;
    workspace_release();
}

__attribute__((constructor)) static void watch_for_thread_ends(void) {
    pthread_key_create(&thread_end, release_at_thread_end);
}

__attribute__((destructor)) static void stop_watching(void) {
    pthread_key_delete(thread_end);
}

void workspace_release(void) {
    if (workspace.bytes)
        workspace.device->release(workspace.device, workspace.bytes);
    workspace = (Workspace){0};
}

char *workspace_take(const EinloomDevice *device, size_t bytes) {
    Workspace current = workspace;
    if (current.device == device && current.capacity >= bytes)
        return current.bytes;
    workspace_release();
    size_t capacity = bytes < LEAST_WORKSPACE ? LEAST_WORKSPACE : bytes;
    char *larger = device->allocate(device, capacity, NULL);
    if (larger) {
        workspace = (Workspace){device, larger, capacity};
        pthread_setspecific(thread_end, larger);
    }
    return larger;
}

bool call_without_workspace(bool (*function)(void *data), void *data) {
    Workspace in_use = workspace;
    workspace = (Workspace){0};
    bool result = function(data);
    workspace_release();
    workspace = in_use;
    return result;
}

/* A block starts with the capacity of its contents, and then its companion. */
char *block_contents(void *block) {
    return (char *)block + BUFFER_ALIGNMENT;
}

struct DeviceBlock **block_companion(void *block) {
    return (struct DeviceBlock **)((size_t *)block + 1);
}

/* The place of the smallest block that serves, or else of the largest, which a new one then replaces; or -1. */
static int nearest_place(const Pool *pool, size_t bytes) {
    int nearest = -1;
    size_t nearest_capacity = 0;
    for (int n = 0; n < POOL_BLOCKS; n++) {
        size_t capacity = pool->blocks[n] ? pool->capacities[n] : 0;
        if (nearest_capacity >= bytes ? capacity >= bytes && capacity < nearest_capacity
                                      : capacity > nearest_capacity) {
            nearest = n;
            nearest_capacity = capacity;
        }
    }
    return nearest;
}

void *pool_take(Pool *pool, const EinloomDevice *device, size_t bytes) {
    size_t *block = NULL;
    for (int place; !block && (place = nearest_place(pool, bytes)) >= 0;)
        block = atomic_exchange(&pool->blocks[place], NULL);
    if (block && *block >= bytes)
        return block;
    if (block)
        device->release(device, block);
    block = device->allocate(device, BUFFER_ALIGNMENT + bytes, NULL);
    if (block) {
        *block = bytes;
        *block_companion(block) = NULL;
    }
    return block;
}

void pool_give(Pool *pool, const EinloomDevice *device, void *block) {
    int place = 0;
    for (int n = 1; n < POOL_BLOCKS && pool->blocks[place]; n++)
        if (!pool->blocks[n] || pool->given_at[n] < pool->given_at[place])
            place = n;
    atomic_store_explicit(&pool->capacities[place], *(size_t *)block, memory_order_relaxed);
    atomic_store_explicit(&pool->given_at[place], ++pool->gifts, memory_order_relaxed);
    void *replaced = atomic_exchange(&pool->blocks[place], block);
    if (replaced)
        device->release(device, replaced);
}

void pool_empty(Pool *pool, const EinloomDevice *device) {
    for (int n = 0; n < POOL_BLOCKS; n++) {
        void *block = atomic_exchange(&pool->blocks[n], NULL);
        if (block)
            device->release(device, block);
    }
}
