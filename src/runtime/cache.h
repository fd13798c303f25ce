/* The disk cache of compiled kernels. It only ever saves time: whatever goes wrong here is a miss.
 *
 * Kernels are compiled several to a binary. A binary is one file, with a hard link named for each of its kernels. */
#pragma once

#include "target/target.h"

typedef struct {
    const char *folder;
    const char *problem; /* Why the folder is not used, or NULL. */
    int64_t limit;       /* Bytes. */
} Cache;

typedef struct {
    int64_t kernels, bytes;
} CacheUsage;

/* Reads EINLOOM_CACHE and EINLOOM_CACHE_LIMIT, and creates the folder. */
Cache cache_open(Context *context);
/* Returns a binary that holds the named kernel, or NULL. */
const void *cache_find(Context *context, const Cache *cache, const char *name, size_t *length);
void cache_store(Context *context, const Cache *cache, Words names, const void *binary, size_t length);
/* Removes the kernels that were used longest ago until at most `bytes` are left, and returns what is left. */
CacheUsage cache_trim(Context *context, const Cache *cache, int64_t bytes);
