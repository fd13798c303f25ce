#include "device/adapter.h"

#include "base/os/installation.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHIPPED_FOLDER "einloom-adapters"

/* Those in EINLOOM_ADAPTERS, and then those where the adapters that come with Einloom are. */
static Words adapter_folders(Arena *arena) {
    Words folders = {0};
    const char *setting = getenv("EINLOOM_ADAPTERS");
    for (char *rest = setting ? arena_string(arena, setting, strlen(setting)) : NULL; rest;) {
        const char *folder = strsep(&rest, ":");
        if (*folder)
            PUSH(arena, &folders, folder);
    }
    const char *own = own_folder(arena);
    if (own) {
        PUSH(arena, &folders, format_string(arena, "%s/" SHIPPED_FOLDER, own));
        PUSH(arena, &folders, format_string(arena, "%s/" EINLOOM_LIBRARIES_FROM_COMMAND "/" SHIPPED_FOLDER, own));
    }
    return folders;
}

typedef struct {
    glob_t found;
    Words names;
} Listing;

static void name_files(Context *context, void *data) {
    Listing *listing = data;
    for (size_t n = 0; n < listing->found.gl_pathc; n++) {
        const char *file = strrchr(listing->found.gl_pathv[n], '/') + 1;
        const char *name = arena_string(&context->arena, file, strlen(file) - strlen(ADAPTER_SUFFIX));
        bool is_new = true;
        FOR_EACH (known, listing->names)
            is_new &= strcmp(*known, name) != 0;
        if (is_new)
            PUSH(&context->arena, &listing->names, name);
    }
}

Words adapter_names(Context *context) {
    Words folders = adapter_folders(&context->arena);
    Listing listing = {0};
    FOR_EACH (folder, folders) {
        Text pattern = {.arena = &context->arena};
        for (const char *letter = *folder; *letter; letter++)
            text_format(&pattern, "%s%c", strchr("*?[\\", *letter) ? "\\" : "", *letter);
        text_add(&pattern, "/*" ADAPTER_SUFFIX);
        if (glob(pattern.bytes, 0, NULL, &listing.found) != 0)
            continue;
        bool had_memory = attempt(context, name_files, &listing);
        globfree(&listing.found);
        if (!had_memory)
            fail_again(context);
    }
    return listing.names;
}

const char *adapter_path(Arena *arena, const char *name) {
    Words folders = adapter_folders(arena);
    FOR_EACH (folder, folders) {
        const char *path = format_string(arena, "%s/%s" ADAPTER_SUFFIX, *folder, name);
        if (!strchr(name, '/') && access(path, F_OK) == 0)
            return path;
    }
    return NULL;
}

Device *adapter_open(Context *context, const char *path, int index) {
    char real[PATH_MAX];
    if (!realpath(path, real))
        fail(context, NOWHERE, "cannot read the adapter %s: %s", path, strerror(errno));
    void *library = dlopen(real, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail(context, NOWHERE, "cannot load the adapter %s: %s", path, dlerror());
    DeviceOpener *opener = (DeviceOpener *)dlsym(library, "einloom_device_open");
    if (!opener)
        fail_with_help(context, NOWHERE, "define it as einloom_device.h declares it",
                       "%s is not an adapter: it does not export the function `einloom_device_open`", path);
    Device *device = device_open(context, real, opener, index);
    if (!device->table->target != !device->table->launch)
        fail(context, NOWHERE, "cannot open the device %s: its table must have both `target` and `launch`, or neither",
             real);
    return device;
}
