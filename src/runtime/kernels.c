/* A kernel's name is a hash of everything that decides its machine code, so equal kernels have one name and are
 * compiled once. Those that the cache lacks are dealt out to a few source files, which are compiled at the same time.
 */
#include "runtime/kernels.h"

#include "base/os/host.h"
#include "base/os/lock.h"
#include "codegen/c/emit.h"
#include "device/device.h"
#include "runtime/cache.h"
#include "runtime/runtime.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* About as much code as gcc compiles in the time that it takes to start and to link. */
enum { LEAST_CODE_FOR_A_FILE = 2000, MOST_FILES = 16 };

static _Atomic int64_t kernels_compiled;

typedef struct {
    const char *name, *code;
    size_t code_length;
    void *entry; /* NULL until it is loaded. */
} NamedKernel;

typedef struct {
    Context *context; /* For what is needed only while loading. */
    KernelTable *table;
    const Program *program;
    const Target *target;
    const char *prelude;
    Cache cache;
    LIST(NamedKernel *) distinct;
    LIST(struct SourceFile *) files;
} Loader;

typedef struct SourceFile {
    const Loader *loader;
    Text source;
    Words names;
    pthread_t thread;
    bool has_thread, compiled;
    EinloomDeviceBytes binary;
    EinloomDeviceError error;
} SourceFile;

int64_t runtime_kernels_compiled(void) {
    return kernels_compiled;
}

/* A hash of what all the kernels have in common. */
static XXH128_hash_t hash_setting(const Loader *loader) {
    const EinloomDevice *device = loader->table->device;
    EinloomDeviceBytes identity;
    EinloomDeviceError error;
    if (!device->identify(device, &identity, blank_error(&error)))
        fail(loader->context, NOWHERE, "%s", error_message(&error));
    uint64_t seed = XXH3_64bits(identity.bytes, identity.length);
    free(identity.bytes);
    Text setting = {.arena = &loader->context->arena};
    text_format(&setting, "%s\n", device->name);
    FOR_EACH (flag, loader->target->flags)
        text_format(&setting, "%s\n", *flag);
    text_add(&setting, loader->prelude);
    return XXH3_128bits_withSeed(setting.bytes, setting.length, seed);
}

/* Returns the distinct kernel that stands for each of the program's. */
static NamedKernel **name_kernels(Loader *loader) {
    Arena *arena = &loader->context->arena;
    XXH128_hash_t setting = hash_setting(loader);
    NamedKernel **named = NEW_ARRAY(arena, NamedKernel *, loader->program->kernels.count);
    Map by_hash = {.arena = arena};
    for (int n = 0; n < loader->program->kernels.count; n++) {
        const char *code = loader->program->kernels.items[n]->code;
        XXH128_hash_t hash = XXH3_128bits_withSeed(code, strlen(code), setting.low64);
        const char *name =
            format_string(arena, "kernel_%016" PRIx64 "%016" PRIx64, hash.high64 ^ setting.high64, hash.low64);
        const void *key = (const void *)(uintptr_t)(hash.low64 | 1);
        named[n] = map_get(&by_hash, key);
        if (named[n] && strcmp(named[n]->name, name) == 0)
            continue;
        named[n] = arena_copy(arena, &(NamedKernel){name, code, strlen(code), NULL}, sizeof(NamedKernel));
        map_put(&by_hash, key, named[n]);
        PUSH(arena, &loader->distinct, named[n]);
    }
    return named;
}

/* Loads a binary, and takes from it every kernel that is still missing. */
static bool load_binary(Loader *loader, const void *binary, size_t length, EinloomDeviceError *error) {
    KernelTable *table = loader->table;
    forks_postpone();
    void *module = table->device->load(table->device, binary, length, error);
    forks_resume();
    if (!module)
        return false;
    table->modules[table->module_count++] = module;
    FOR_EACH (kernel, loader->distinct)
        if (!(*kernel)->entry)
            (*kernel)->entry = table->device->find(table->device, module, (*kernel)->name);
    return true;
}

static void load_cached(Loader *loader) {
    FOR_EACH (kernel, loader->distinct) {
        size_t length;
        EinloomDeviceError ignored;
        const void *binary =
            (*kernel)->entry ? NULL : cache_find(loader->context, &loader->cache, (*kernel)->name, &length);
        if (binary)
            load_binary(loader, binary, length, &ignored);
    }
}

static int longest_first(const void *left, const void *right) {
    const NamedKernel *a = *(NamedKernel *const *)left, *b = *(NamedKernel *const *)right;
    return a->code_length != b->code_length ? (a->code_length < b->code_length ? 1 : -1) : strcmp(a->name, b->name);
}

static SourceFile *file_for_next_kernel(Loader *loader, int most_files) {
    SourceFile *shortest = NULL;
    FOR_EACH (file, loader->files)
        if (!shortest || (*file)->source.length < shortest->source.length)
            shortest = *file;
    if (shortest && (loader->files.count == most_files ||
                     shortest->source.length < strlen(loader->prelude) + LEAST_CODE_FOR_A_FILE))
        return shortest;
    Arena *arena = &loader->context->arena;
    SourceFile *file = NEW(arena, SourceFile);
    file->loader = loader;
    file->source.arena = arena;
    text_add(&file->source, loader->prelude);
    PUSH(arena, &loader->files, file);
    return file;
}

static void write_missing(Loader *loader) {
    qsort(loader->distinct.items, (size_t)loader->distinct.count, sizeof(NamedKernel *), longest_first);
    int processors = host_processors(loader->context);
    FOR_EACH (kernel, loader->distinct) {
        if ((*kernel)->entry)
            continue;
        SourceFile *file = file_for_next_kernel(loader, processors < MOST_FILES ? processors : MOST_FILES);
        text_format(&file->source, "\n#define KERNEL %s\n%s\n#undef KERNEL\n", (*kernel)->name, (*kernel)->code);
        PUSH(&loader->context->arena, &file->names, (*kernel)->name);
    }
}

static void *compile_file(void *data) {
    SourceFile *file = data;
    const EinloomDevice *device = file->loader->table->device;
    Words flags = file->loader->target->flags;
    file->compiled = device->compile(device, file->source.bytes, flags.items, flags.count, &file->binary, &file->error);
    return NULL;
}

/* The first file, and any for which no thread can be had, is compiled by this thread. */
static void compile_files(Loader *loader) {
    for (int n = 1; n < loader->files.count; n++) {
        SourceFile *file = loader->files.items[n];
        file->has_thread = pthread_create(&file->thread, NULL, compile_file, file) == 0;
    }
    FOR_EACH (file, loader->files) {
        if ((*file)->has_thread)
            pthread_join((*file)->thread, NULL);
        else
            compile_file(*file);
    }
}

static void load_compiled(Loader *loader, SourceFile *file) {
    if (!file->compiled || !load_binary(loader, file->binary.bytes, file->binary.length, &file->error))
        fail(loader->context, NOWHERE, "%s", error_message(&file->error));
    kernels_compiled += file->names.count;
    cache_store(loader->context, &loader->cache, file->names, file->binary.bytes, file->binary.length);
}

static void load_all(Context *context, void *data) {
    Loader *loader = data;
    loader->prelude = emit_prelude(&context->arena, loader->target);
    loader->cache = cache_open(context);
    NamedKernel **named = name_kernels(loader);
    load_cached(loader);
    write_missing(loader);
    compile_files(loader);
    FOR_EACH (file, loader->files)
        load_compiled(loader, *file);
    for (int n = 0; n < loader->program->kernels.count; n++)
        if (!(loader->table->entries[n] = named[n]->entry))
            fail(context, NOWHERE, "the compiler's output lacks the function %s", named[n]->name);
}

void kernels_load(Context *context, KernelTable *table, const Program *program, const Target *target) {
    int count = program->kernels.count;
    if (!count)
        return;
    table->entries = NEW_ARRAY(&context->arena, void *, count);
    table->modules = NEW_ARRAY(&context->arena, void *, count + MOST_FILES);
    Context scratch = {0};
    Loader loader = {.context = &scratch, .table = table, .program = program, .target = target};
    bool loaded = attempt(&scratch, load_all, &loader);
    FOR_EACH (file, loader.files)
        free((*file)->binary.bytes);
    EinloomDeviceError error;
    if (!loaded) {
        kernels_unload(table);
        device_failure_of(&error, &scratch);
    }
    arena_free(&scratch.arena);
    if (!loaded)
        fail(context, NOWHERE, "%s", error.message);
}

void kernels_unload(KernelTable *table) {
    forks_postpone();
    while (table->module_count)
        table->device->unload(table->device, table->modules[--table->module_count]);
    forks_resume();
}
