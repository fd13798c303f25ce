#include "runtime/cache.h"

#include "base/os/file.h"
#include "base/os/host.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

/* Entries have a folder of their own, so that trimming meets nobody else's files. Its name holds their version. */
#define ENTRIES "/kernels-1"
#define DEFAULT_LIMIT "512M"

/* An entry is this and then its contents. */
typedef uint64_t Checksum;

static const char *chosen_folder(Arena *arena) {
    static const PathChoice choices[] = {
        {"EINLOOM_CACHE", ""}, {"XDG_CACHE_HOME", "/einloom"}, {"HOME", "/.cache/einloom"}};
    return path_from_environment(arena, choices, COUNT_OF(choices));
}

static bool is_trusted(const struct stat *status) {
    return (status->st_uid == geteuid() || status->st_uid == 0) && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

/* Returns why the folder cannot be trusted with code, or NULL. */
static const char *open_folder(Arena *arena, Cache *cache, const char *path) {
    mode_t mode = cache->is_public ? 0755 : 0700;
    struct stat status;
    if (stat(path, &status) != 0) {
        make_folders_above(arena, path, mode);
        if ((mkdir(path, mode) != 0 && errno != EEXIST) || stat(path, &status) != 0)
            return format_string(arena, "cannot create %s: %s", path, strerror(errno));
    }
    if (!S_ISDIR(status.st_mode))
        return format_string(arena, "%s is not a folder", path);
    if (status.st_uid != geteuid() && status.st_uid != 0)
        return format_string(arena, "%s belongs to another user", path);
    if (!is_trusted(&status))
        return format_string(arena, "others can write to %s", path);
    cache->is_read_only = status.st_uid != geteuid();
    return access(path, R_OK | X_OK) == 0 ? NULL : format_string(arena, "cannot read %s: %s", path, strerror(errno));
}

Cache cache_open(Context *context) {
    Arena *arena = &context->arena;
    const char *limit = getenv("EINLOOM_CACHE_LIMIT");
    Cache cache = {.folder = chosen_folder(arena), .limit = parse_size(limit && *limit ? limit : DEFAULT_LIMIT)};
    if (cache.limit < 0)
        fail_with_help(context, NOWHERE, "give a number of bytes, such as 200M or 2G",
                       "EINLOOM_CACHE_LIMIT is `%s`, which is not a size", limit);
    if (!cache.folder)
        return (Cache){"", "none of EINLOOM_CACHE, XDG_CACHE_HOME and HOME is set", .limit = cache.limit};
    /* A cache that root builds in a place of its choice, as for a container, is meant for other users. */
    const char *choice = getenv("EINLOOM_CACHE");
    cache.is_public = geteuid() == 0 && choice && *choice;
    cache.problem = open_folder(arena, &cache, cache.folder);
    if (!cache.problem)
        cache.problem = open_folder(arena, &cache, format_string(arena, "%s" ENTRIES, cache.folder));
    return cache;
}

static const char *entry_path(Arena *arena, const Cache *cache, const char *name) {
    return format_string(arena, "%s" ENTRIES "/%s", cache->folder, name);
}

/* The open file is what is checked, since a folder further up may have been swapped after ours was. */
static const char *read_trusted_file(Arena *arena, const char *path, size_t *length) {
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    *length = (size_t)status.st_size;
    char *bytes = arena_allocate(arena, *length);
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return NULL;
    bool is_whole = fstat(file, &status) == 0 && is_trusted(&status) && read(file, bytes, *length) == (ssize_t)*length;
    (void)futimens(file, NULL); /* Marks it as recently used. */
    close(file);
    return is_whole ? bytes : NULL;
}

const void *cache_find(Context *context, const Cache *cache, const char *name, size_t *length) {
    Arena *arena = &context->arena;
    const char *entry = cache->problem ? NULL : read_trusted_file(arena, entry_path(arena, cache, name), length);
    if (!entry || *length <= sizeof(Checksum))
        return NULL;
    *length -= sizeof(Checksum);
    const char *binary = entry + sizeof(Checksum);
    return *(const Checksum *)entry == XXH3_64bits(binary, *length) ? binary : NULL;
}

void cache_store(Context *context, const Cache *cache, Words names, const void *binary, size_t length) {
    if (cache->problem || cache->is_read_only)
        return;
    Arena *arena = &context->arena;
    Checksum checksum = XXH3_64bits(binary, length);
    struct iovec parts[] = {{&checksum, sizeof checksum}, {(void *)binary, length}};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now); /* Processes in two containers can have one number. */
    const char *unfinished =
        entry_path(arena, cache, format_string(arena, "unfinished-%ld-%ld", syscall(SYS_gettid), now.tv_nsec));
    int file = open(unfinished, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, cache->is_public ? 0644 : 0600);
    if (file < 0)
        return;
    bool is_whole = writev(file, parts, COUNT_OF(parts)) == (ssize_t)(sizeof checksum + length);
    if (close(file) == 0 && is_whole) {
        FOR_EACH (name, names) {
            const char *path = entry_path(arena, cache, *name);
            (void)unlink(path);
            (void)link(unfinished, path);
        }
    }
    (void)unlink(unfinished);
    /* Trimming reads the whole folder, so it is done about once for each sixteenth of the limit that is stored. The
     * checksum serves as the random number. */
    if (checksum % (uint64_t)(cache->limit / 16 + 1) < length)
        cache_trim(context, cache, cache->limit - cache->limit / 8);
}

typedef struct {
    const char *path;
    int64_t bytes;   /* Its share of its binary. */
    int64_t used_at; /* Nanoseconds. */
} Entry;

typedef struct {
    const Cache *cache;
    DIR *folder;
    LIST(Entry) entries;
} Listing;

static void list_entries(Context *context, void *data) {
    Listing *listing = data;
    for (struct dirent *file; (file = readdir(listing->folder));) {
        Entry entry = {.path = entry_path(&context->arena, listing->cache, file->d_name)};
        struct stat status;
        if (lstat(entry.path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_nlink)
            continue;
        entry.bytes = status.st_size / (int64_t)status.st_nlink;
        entry.used_at = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
        PUSH(&context->arena, &listing->entries, entry);
    }
}

static int oldest_first(const void *left, const void *right) {
    int64_t a = ((const Entry *)left)->used_at, b = ((const Entry *)right)->used_at;
    return (a > b) - (a < b);
}

static void count_entry(CacheUsage *usage, const Entry *entry, int64_t sign) {
    const char *name = strrchr(entry->path, '/') + 1;
    usage->kernels += sign * (strncmp(name, KERNEL_ENTRY, strlen(KERNEL_ENTRY)) == 0);
    usage->images += sign * (strncmp(name, IMAGE_ENTRY, strlen(IMAGE_ENTRY)) == 0);
    usage->bytes += sign * entry->bytes;
}

CacheUsage cache_trim(Context *context, const Cache *cache, int64_t bytes) {
    CacheUsage usage = {0};
    Listing listing = {.cache = cache};
    if (cache->problem || !(listing.folder = opendir(entry_path(&context->arena, cache, ""))))
        return usage;
    bool had_memory = attempt(context, list_entries, &listing);
    closedir(listing.folder);
    if (!had_memory)
        fail_again(context);
    if (listing.entries.count)
        qsort(listing.entries.items, (size_t)listing.entries.count, sizeof(Entry), oldest_first);
    FOR_EACH (entry, listing.entries)
        count_entry(&usage, entry, 1);
    int64_t last_removed = -1; /* The names of one binary have one time, and free nothing until all are gone. */
    FOR_EACH (entry, listing.entries) {
        if ((usage.bytes > bytes || !bytes || entry->used_at == last_removed) && unlink(entry->path) == 0) {
            count_entry(&usage, entry, -1);
            last_removed = entry->used_at;
        }
    }
    return usage;
}
