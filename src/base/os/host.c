#include "base/os/host.h"

#include "base/os/file.h"
#include "base/os/openmp.h"

#include <ctype.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
/* The registers that the system must save for a feature to be usable, as bits of XCR0. */
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };

static const struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, saved;
} features[] = {
    {"ssse3", 1, 0, ECX, 9, 0},
    {"sse4_1", 1, 0, ECX, 19, 0},
    {"sse4_2", 1, 0, ECX, 20, 0},
    {"fma", 1, 0, ECX, 12, SAVES_YMM},
    {"avx", 1, 0, ECX, 28, SAVES_YMM},
    {"f16c", 1, 0, ECX, 29, SAVES_YMM},
    {"avx2", 7, 0, EBX, 5, SAVES_YMM},
    {"avx_vnni", 7, 1, EAX, 4, SAVES_YMM},
    {"avx512f", 7, 0, EBX, 16, SAVES_ZMM},
    {"avx512dq", 7, 0, EBX, 17, SAVES_ZMM},
    {"avx512bw", 7, 0, EBX, 30, SAVES_ZMM},
    {"avx512vl", 7, 0, EBX, 31, SAVES_ZMM},
    {"avx512_vnni", 7, 0, ECX, 11, SAVES_ZMM},
    {"avx512_bf16", 7, 1, EAX, 5, SAVES_ZMM},
};

static unsigned saved_registers(void) {
    unsigned words[4] = {0};
    __cpuid(1, words[EAX], words[EBX], words[ECX], words[EDX]);
    if (!(words[ECX] & bit_OSXSAVE))
        return 0;
    __asm__("xgetbv" : "=a"(words[EAX]), "=d"(words[EDX]) : "c"(0));
    return words[EAX];
}

/* A bit for each row of the table. In a virtual machine, each CPUID traps to the host and takes microseconds. */
static uint64_t usable_features(void) {
    static _Atomic uint64_t known;
    if (known)
        return known;
    uint64_t usable = (uint64_t)1 << COUNT_OF(features); /* A spare bit tells "no features" from "not asked yet". */
    unsigned saved = saved_registers(), words[4] = {0};
    for (int n = 0; n < COUNT_OF(features); n++) {
        bool is_new_leaf =
            !n || features[n].leaf != features[n - 1].leaf || features[n].subleaf != features[n - 1].subleaf;
        if (is_new_leaf && !__get_cpuid_count(features[n].leaf, features[n].subleaf, &words[EAX], &words[EBX],
                                              &words[ECX], &words[EDX]))
            memset(words, 0, sizeof words);
        if (words[features[n].word] >> features[n].bit & 1 && !(features[n].saved & ~saved))
            usable |= (uint64_t)1 << n;
    }
    known = usable;
    return usable;
}

bool host_has_feature(const char *name) {
    for (int n = 0; n < COUNT_OF(features); n++)
        if (strcmp(features[n].name, name) == 0)
            return usable_features() >> n & 1;
    return strcmp(name, "x86_64") == 0;
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

bool host_has_feature(const char *name) {
    unsigned long bit = strcmp(name, "asimd") == 0 ? HWCAP_ASIMD : strcmp(name, "asimddp") == 0 ? HWCAP_ASIMDDP : 0;
    return strcmp(name, "aarch64") == 0 || getauxval(AT_HWCAP) & bit;
}

#else

bool host_has_feature(const char *name) {
    (void)name;
    return false;
}

#endif

int64_t parse_size(const char *text) {
    static const char units[] = "KMG";
    char *end;
    int64_t count = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (!isdigit((unsigned char)*text) || end[unit ? 1 : 0] || count >= INT64_MAX >> shift)
        return -1;
    return count << shift;
}

/* The first line of one of the kernel's files, or "" if there is no such file. */
static const char *system_line(Context *context, const char *folder, const char *name) {
    char *text = file_read(context, format_string(&context->arena, "%s/%s", folder, name), NULL);
    if (!text)
        return "";
    text[strcspn(text, "\n")] = '\0';
    return text;
}

static int processors_sharing(Context *context, const char *cache) {
    int count = 0;
    for (const char *digit = system_line(context, cache, "shared_cpu_map"); *digit; digit++)
        count += __builtin_popcountl(strtoul((char[]){*digit, '\0'}, NULL, 16));
    return count ? count : 1;
}

static int64_t read_cache_bytes(Context *context, int level) {
    int processors_in_core = 1;
    for (int index = 0;; index++) {
        const char *cache = format_string(&context->arena, "/sys/devices/system/cpu/cpu0/cache/index%d", index);
        int64_t found = parse_size(system_line(context, cache, "level"));
        if (found < 0)
            return 0;
        if (index == 0)
            processors_in_core = processors_sharing(context, cache);
        if (found == level && strcmp(system_line(context, cache, "type"), "Instruction") != 0)
            return parse_size(system_line(context, cache, "size")) * processors_in_core /
                   processors_sharing(context, cache);
    }
}

int64_t host_cache_bytes(Context *context, int level) {
    static _Atomic int64_t known[4];
    if (level < 0 || level >= COUNT_OF(known))
        return read_cache_bytes(context, level);
    if (!known[level])
        known[level] = read_cache_bytes(context, level);
    return known[level];
}

/* Control groups of version 2 keep the quota and its period in one file, and those of version 1 in two. */
static int own_quota(Context *context, const char *group) {
    const char *line = system_line(context, group, "cpu.max");
    if (!*line)
        line = format_string(&context->arena, "%s %s", system_line(context, group, "cpu.cfs_quota_us"),
                             system_line(context, group, "cpu.cfs_period_us"));
    char *rest;
    int64_t quota = strtoll(line, &rest, 10), period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 && quota / period < MAX_THREADS ? (int)((quota - 1) / period + 1) : MAX_THREADS;
}

/* The quotas of a group's ancestors limit it too. Inside a container, only the innermost ancestors may be visible, with
 * one of them mounted as the root. */
static int inherited_quota(Context *context, const char *mount, char *path) {
    for (int least = MAX_THREADS;;) {
        int quota = own_quota(context, format_string(&context->arena, "%s%s", mount, path));
        least = quota < least ? quota : least;
        char *last_slash = strrchr(path, '/');
        if (!last_slash)
            return least;
        *last_slash = '\0';
    }
}

int control_group_quota(Context *context, const char *root, const char *membership) {
    Arena *arena = &context->arena;
    int least = MAX_THREADS;
    for (char *rest = arena_string(arena, membership, strlen(membership)); rest;) {
        char *path = strsep(&rest, "\n"); /* The line is number:controllers:path. */
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (!path || (*controllers && !strstr(format_string(arena, ",%s,", controllers), ",cpu,")))
            continue;
        int quota = inherited_quota(context, *controllers ? format_string(arena, "%s/cpu", root) : root, path);
        least = quota < least ? quota : least;
    }
    return least;
}

/* Under OMP_PROC_BIND or OMP_PLACES, OpenMP pins the first thread to one place, and only it knows the others. */
static int allowed_processors(void) {
    int (*count_places)(void) = openmp_entry("omp_get_num_places");
    int (*count_processors)(void) = openmp_entry("omp_get_num_procs");
    if (count_places && count_processors && count_places() > 1)
        return count_processors();
    cpu_set_t allowed[MAX_THREADS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed) : 1;
}

int host_processors(Context *context) {
    int count = allowed_processors();
    const char *membership = file_read(context, "/proc/self/cgroup", NULL);
    int quota = control_group_quota(context, "/sys/fs/cgroup", membership ? membership : "");
    return quota < count ? quota : count;
}

int host_threads(Context *context) {
    const char *setting = getenv("OMP_NUM_THREADS");
    long asked = setting ? strtol(setting, NULL, 10) : 0;
    if (asked <= 0)
        return host_processors(context);
    return asked < MAX_THREADS ? (int)asked : MAX_THREADS;
}

/* Returns false if OpenMP has no places, and so pins nothing. */
static bool add_places(cpu_set_t *set, size_t bytes) {
    int (*count_places)(void) = openmp_entry("omp_get_num_places");
    int (*count_in_place)(int) = openmp_entry("omp_get_place_num_procs");
    void (*list_place)(int, int *) = openmp_entry("omp_get_place_proc_ids");
    int places = count_places && count_in_place && list_place ? count_places() : 0, processors[MAX_THREADS];
    for (int place = 0; place < places && count_in_place(place) <= MAX_THREADS; place++) {
        list_place(place, processors);
        for (int n = 0; n < count_in_place(place); n++)
            CPU_SET_S((size_t)processors[n], bytes, set);
    }
    return places > 1;
}

int host_spawn(pid_t *process, const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
               char *const *words) {
    cpu_set_t own[MAX_THREADS / CPU_SETSIZE], all[MAX_THREADS / CPU_SETSIZE] = {0};
    bool is_widened = !openmp_is_inherited() && add_places(all, sizeof all) &&
                      sched_getaffinity(0, sizeof own, own) == 0 && sched_setaffinity(0, sizeof all, all) == 0;
    int error = posix_spawnp(process, words[0], actions, attributes, words, environ);
    if (is_widened)
        sched_setaffinity(0, sizeof own, own);
    return error;
}
