/* Finds a target's description, and fits it to this machine. */
#include "target/target.h"

#include "base/embedded.h"
#include "base/os/file.h"
#include "base/os/host.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FOLDER "library/targets/"
#define SUFFIX ".target"

Words target_built_in_names(Arena *arena) {
    Words names = {0};
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        if (strncmp(file->path, FOLDER, strlen(FOLDER)) != 0 || !strstr(file->path, SUFFIX))
            continue;
        const char *name = file->path + strlen(FOLDER);
        PUSH(arena, &names, arena_string(arena, name, strlen(name) - strlen(SUFFIX)));
    }
    return names;
}

bool is_grid(const Target *target) {
    return target->dialect != DIALECT_C;
}

int instruction_threads(const Target *target, const Instruction *instruction) {
    return instruction->totals.source ? 1 << instruction->thread_bits.count : target->levels.items[LEVEL_THREAD].count;
}

bool target_has_feature(const Target *target, const char *name) {
    FOR_EACH (feature, target->features)
        if (strcmp(*feature, name) == 0)
            return true;
    return false;
}

bool has_avx2_vectors(const Target *target) {
    return target->vector_bytes == 32 && target_has_feature(target, "avx2");
}

bool has_avx512_vectors(const Target *target) {
    return target->vector_bytes == 64 && target_has_feature(target, "avx512f") &&
           target_has_feature(target, "avx512dq") && target_has_feature(target, "avx512bw") &&
           target_has_feature(target, "avx512vl");
}

const char *target_missing_feature(const Target *target) {
    FOR_EACH (feature, target->features)
        if (!host_has_feature(*feature))
            return *feature;
    return NULL;
}

static _Noreturn void fail_to_find(Context *context, const char *name_or_path, int error) {
    Text help = {.arena = &context->arena};
    text_add(&help, "give the path of a target file, or one of: cpu, reference");
    Words names = target_built_in_names(&context->arena);
    FOR_EACH (name, names)
        text_format(&help, ", %s", *name);
    if (error == ENOENT)
        fail_with_help(context, NOWHERE, text_string(&help), "there is no target `%s`", name_or_path);
    fail_with_help(context, NOWHERE, text_string(&help), "cannot read the target %s: %s", name_or_path,
                   strerror(error));
}

const Source *target_built_in(Arena *arena, const char *name) {
    const EmbeddedFile *file = embedded_file(format_string(arena, FOLDER "%s" SUFFIX, name));
    if (!file)
        return NULL;
    Source source = {format_string(arena, "%s", name), file->text, file->length, .is_library = true};
    return arena_copy(arena, &source, sizeof source);
}

const Memory *target_scratchpad(const Target *target, const char *name_or_role) {
    FOR_EACH (memory, target->scratchpads)
        if (strcmp(memory->name, name_or_role) == 0)
            return memory;
    for (Role role = 0; role < ROLE_COUNT; role++)
        FOR_EACH (memory, target->scratchpads)
            if (memory->roles >> role & 1 && strcmp(role_names[role], name_or_role) == 0)
                return memory;
    return NULL;
}

int64_t target_bytes_for(const Target *target, Role role) {
    const Memory *scratchpad = target_scratchpad(target, role_names[role]);
    if (!scratchpad)
        return target->memories.items[1].bytes;
    int sharers = __builtin_popcount(scratchpad->roles);
    return scratchpad->bytes / (sharers ? sharers : 1);
}

static Target *read_target(Context *context, const char *name_or_path) {
    const Source *built_in = target_built_in(&context->arena, name_or_path);
    if (built_in)
        return target_parse(context, built_in);
    Source *source = NEW(&context->arena, Source);
    source->name = format_string(&context->arena, "%s", name_or_path);
    source->text = file_read(context, name_or_path, &source->length);
    if (!source->text)
        fail_to_find(context, name_or_path, errno);
    return target_parse(context, source);
}

/* The name of the built-in target that uses most of this processor's features. */
static const char *richest_that_runs(Context *context) {
    static _Atomic int known; /* One more than its place among the names. */
    Words names = target_built_in_names(&context->arena);
    if (known)
        return names.items[known - 1];
    const char **best = NULL;
    int most_features = 0;
    FOR_EACH (name, names) {
        const Target *target = target_parse_without_costs(context, target_built_in(&context->arena, *name));
        if (!target_missing_feature(target) && target->features.count > most_features) {
            best = name;
            most_features = target->features.count;
        }
    }
    if (!best)
        return "plain";
    known = (int)(best - names.items) + 1;
    return *best;
}

Target *target_load(Context *context, const char *name_or_path) {
    bool is_default = !name_or_path || strcmp(name_or_path, "cpu") == 0;
    Target *target = read_target(context, is_default ? richest_that_runs(context) : name_or_path);
    const char *code = getenv("EINLOOM_CODE");
    if (code && *code && strcmp(code, "c") != 0)
        fail(context, NOWHERE, "EINLOOM_CODE must be `c` or empty, not `%s`", code);
    if (code && strcmp(code, "c") == 0)
        target->code = CODE_C;
    if (!target->threads)
        target->levels.items[0].count = target->threads = host_threads(context);
    if (target_missing_feature(target))
        return target; /* It describes another machine, whose caches are not ours. */
    FOR_EACH (memory, target->memories) {
        int64_t bytes = memory->host_cache ? host_cache_bytes(context, memory->host_cache) : 0;
        if (bytes > 0)
            memory->bytes = bytes;
    }
    return target;
}

static double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Each addition needs the one before, and takes one cycle on any processor. */
static double measure_hertz(void) {
    enum { TRIES = 10, ROUNDS = 2000, ADDITIONS = 32 };
    double least = INFINITY;
    for (int try = 0; try < TRIES; try++) {
        double start = seconds_now();
        uint64_t sum = 1;
        for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 32
            for (int n = 0; n < ADDITIONS; n++) {
                sum += sum;
                __asm__ volatile("" : "+r"(sum));
            }
        }
        least = fmin(least, seconds_now() - start);
    }
    return ROUNDS * ADDITIONS / least;
}

double clock_hertz(const Target *target) {
    static _Atomic double measured; /* Once, so that all of a process's reports agree. */
    if (target->clock_megahertz)
        return 1e6 * target->clock_megahertz;
    if (!measured)
        measured = measure_hertz();
    return measured;
}
