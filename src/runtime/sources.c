/* Loads kernels that are source code. A kernel's name is a hash of its code, its prelude and its flags, so equal
 * kernels are compiled once. Those that the cache lacks are dealt out to a few files, which are compiled at the same
 * time.
 *
 * The cache knows a kernel by its name and its compiler. It also knows one for the CPU by its name alone, which gives
 * a machine without a C compiler whichever binary was made last. */
#include "base/os/host.h"
#include "base/os/lock.h"
#include "device/device.h"
#include "runtime/cache.h"
#include "runtime/kernels.h"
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
    void **entry; /* Its place among the loaded kernels, which holds NULL until it is loaded. */
} NamedKernel;

typedef struct {
    Context *context; /* For what is needed only while loading. */
    LoadedKernels *loaded;
    LoadedModules *modules;
    const Image *image;
    Side side;
    const char *prelude;
    Words flags;
    Cache cache;
    const char *compiler;           /* A hash of its identity, or NULL if there is none, */
    EinloomDeviceError no_compiler; /* and then why. */
    LIST(NamedKernel) kernels;
    LIST(struct SourceFile *) files;
} Loader;

typedef struct SourceFile {
    const Loader *loader;
    Text source;
    int kernel_count;
    Words entries; /* Its names in the cache. */
    pthread_t thread;
    bool has_thread, compiled;
    EinloomDeviceBytes binary;
    EinloomDeviceError error;
} SourceFile;

void runtime_count_compiled(int kernels) {
    kernels_compiled += kernels;
}

int64_t runtime_kernels_compiled(void) {
    return kernels_compiled;
}

/* Names. */

static void identify_compiler(Loader *loader) {
    const EinloomDevice *device = loader->modules->device;
    EinloomDeviceBytes identity;
    if (!device->identify(device, &identity, blank_error(&loader->no_compiler)))
        return;
    uint64_t hash = XXH3_64bits(identity.bytes, identity.length);
    free(identity.bytes);
    loader->compiler = format_string(&loader->context->arena, "%016" PRIx64, hash);
}

static void name_kernels(Loader *loader) {
    Arena *arena = &loader->context->arena;
    const Image *image = loader->image;
    Text common = {.arena = arena};
    text_format(&common, "%s\n", loader->modules->device->name);
    FOR_EACH (flag, loader->flags)
        text_format(&common, "%s\n", *flag);
    text_add(&common, loader->prelude);
    XXH128_hash_t setting = XXH3_128bits(common.bytes, common.length);
    for (int n = 0; n < image->codes.count; n++) {
        const ImageCode *code = &image->codes.items[n];
        if (code->form != (loader->side == SIDE_HOST ? FORM_C_SOURCE : FORM_DEVICE_SOURCE))
            continue;
        NamedKernel kernel = {NULL, image->bytes.items + code->bytes.first, (size_t)code->bytes.count,
                              &loader->loaded->entries[n]};
        XXH128_hash_t hash = XXH3_128bits_withSeed(kernel.code, kernel.code_length, setting.low64);
        kernel.name =
            format_string(arena, KERNEL_ENTRY "%016" PRIx64 "%016" PRIx64, hash.high64 ^ setting.high64, hash.low64);
        PUSH(arena, &loader->kernels, kernel);
    }
}

/* With NULL for `compiler`, the entry of any. */
static const char *entry_name(const Loader *loader, const NamedKernel *kernel, const char *compiler) {
    Arena *arena = &loader->context->arena;
    return compiler ? format_string(arena, "%s_%s", kernel->name, compiler)
                    : format_string(arena, "any_%s", kernel->name);
}

/* Loading. */

/* Loads a binary, and takes from it every kernel that is still missing. */
static bool load_binary(Loader *loader, const void *binary, size_t length, EinloomDeviceError *error) {
    const EinloomDevice *device = loader->modules->device;
    forks_postpone();
    void *module = device->load(device, binary, length, error);
    forks_resume();
    if (!module)
        return false;
    loader->modules->items[loader->modules->count++] = module;
    FOR_EACH (kernel, loader->kernels)
        if (!*kernel->entry)
            *kernel->entry = device->find(device, module, kernel->name);
    return true;
}

/* Returns whether that was all of them. */
static bool load_cached(Loader *loader) {
    FOR_EACH (kernel, loader->kernels) {
        if (*kernel->entry)
            continue;
        size_t length;
        EinloomDeviceError ignored;
        const char *name = entry_name(loader, kernel, loader->compiler);
        const void *binary = cache_find(loader->context, &loader->cache, name, &length);
        if (binary)
            load_binary(loader, binary, length, &ignored);
    }
    FOR_EACH (kernel, loader->kernels)
        if (!*kernel->entry)
            return false;
    return true;
}

/* Compiling. */

static int longest_first(const void *left, const void *right) {
    const NamedKernel *a = left, *b = right;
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
    Arena *arena = &loader->context->arena;
    qsort(loader->kernels.items, (size_t)loader->kernels.count, sizeof(NamedKernel), longest_first);
    int processors = host_processors(loader->context);
    FOR_EACH (kernel, loader->kernels) {
        if (*kernel->entry)
            continue;
        SourceFile *file = file_for_next_kernel(loader, processors < MOST_FILES ? processors : MOST_FILES);
        text_format(&file->source, "\n#define KERNEL %s\n%s\n#undef KERNEL\n", kernel->name, kernel->code);
        file->kernel_count++;
        PUSH(arena, &file->entries, entry_name(loader, kernel, loader->compiler));
        if (loader->side == SIDE_HOST)
            PUSH(arena, &file->entries, entry_name(loader, kernel, NULL));
    }
}

static void *compile_file(void *data) {
    SourceFile *file = data;
    const EinloomDevice *device = file->loader->modules->device;
    Words flags = file->loader->flags;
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
    kernels_compiled += file->kernel_count;
    cache_store(loader->context, &loader->cache, file->entries, file->binary.bytes, file->binary.length);
}

static void load_all(Context *context, void *data) {
    Loader *loader = data;
    const ImageToolchain *toolchain = &loader->image->header.toolchains[loader->side];
    loader->prelude = loader->image->bytes.items + toolchain->prelude;
    FOR_ROWS (flag, loader->image->indices, toolchain->flags)
        PUSH(&context->arena, &loader->flags, loader->image->bytes.items + *flag);
    loader->cache = cache_open(context);
    identify_compiler(loader);
    name_kernels(loader);
    if (load_cached(loader))
        return;
    if (!loader->compiler)
        fail(context, NOWHERE, "%s", error_message(&loader->no_compiler));
    write_missing(loader);
    compile_files(loader);
    FOR_EACH (file, loader->files)
        load_compiled(loader, *file);
    FOR_EACH (kernel, loader->kernels)
        if (!*kernel->entry)
            fail(context, NOWHERE, "the compiler's output lacks the function %s", kernel->name);
}

void sources_load(Context *context, LoadedKernels *kernels, const Image *image, Side side) {
    LoadedModules *modules = &kernels->modules[side];
    if (!modules->device || !modules->device->launch)
        fail(context, NOWHERE, "the compiled code needs a device that runs kernels, and its target has none");
    modules->items = NEW_ARRAY(&context->arena, void *, image->codes.count + MOST_FILES);
    Context scratch = {0};
    Loader loader = {.context = &scratch, .loaded = kernels, .modules = modules, .image = image, .side = side};
    bool succeeded = attempt(&scratch, load_all, &loader);
    FOR_EACH (file, loader.files)
        free((*file)->binary.bytes);
    EinloomDeviceError error;
    if (!succeeded)
        device_failure_of(&error, &scratch);
    arena_free(&scratch.arena);
    if (!succeeded)
        fail(context, NOWHERE, "%s", error.message);
}
