/* The disk cache of compiled kernels and of images. It only ever saves time: whatever goes wrong here is a miss.
 *
 * An entry is one file, with a hard link for each of its names: kernels are compiled several to a binary. Entries hold
 * code, so only those of the user and of root are read. */
#pragma once

#include "base/context.h"

typedef struct {
    const char *folder;
    const char *problem; /* Why the folder is not used, or NULL. */
    int64_t limit;       /* Bytes. */
    bool is_read_only;   /* It is root's, and the user is another. */
    bool is_public;      /* Others may read what is added, as far as the umask allows. */
} Cache;

/* What the names that CacheUsage counts start with. */
#define KERNEL_ENTRY "kernel_"
#define IMAGE_ENTRY "image_"

typedef struct {
    int64_t kernels, images, bytes;
} CacheUsage;

/* Reads EINLOOM_CACHE and EINLOOM_CACHE_LIMIT, and creates the folder. */
Cache cache_open(Context *context);
/* Returns the contents of the named entry, aligned to 8, or NULL. */
const void *cache_find(Context *context, const Cache *cache, const char *name, size_t *length);
void cache_store(Context *context, const Cache *cache, Words names, const void *binary, size_t length);
/* Removes the entries that were used longest ago until at most `bytes` are left, and returns what is left. */
CacheUsage cache_trim(Context *context, const Cache *cache, int64_t bytes);
