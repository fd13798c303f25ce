/* What this machine has. */
#pragma once

#include "base/context.h"

#include <spawn.h>

enum { MAX_THREADS = 4096 };

/* An architecture or an extension, named as in /proc/cpuinfo, that both the processor and the system support. */
bool host_has_feature(const char *name);
/* One core's share of the data cache at a level, or 0 if the system does not say. */
int64_t host_cache_bytes(Context *context, int level);
/* How many processors this process can keep busy, given its affinity and its container's quota. */
int host_processors(Context *context);
/* OMP_NUM_THREADS, or else host_processors. */
int host_threads(Context *context);
/* posix_spawnp, but the child may use all of those processors, even if OpenMP has pinned the calling thread to one. */
int host_spawn(pid_t *process, const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
               char *const *words);

/* The CPU quota, in processors and rounded up, of the control groups that `membership` lists in the form of
 * /proc/self/cgroup, in a hierarchy mounted at `root`. MAX_THREADS if there is none. */
int control_group_quota(Context *context, const char *root, const char *membership);
/* Reads a number of bytes such as 4096, 32K, 2M or 1G. Returns -1 for anything else. */
int64_t parse_size(const char *text);
