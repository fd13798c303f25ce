#include "base/os/installation.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *own_folder(Arena *arena) {
    static const char marker = 0;
    Dl_info info;
    struct link_map *object;
    bool is_library = dladdr1(&marker, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    char path[PATH_MAX];
    if (!realpath(is_library ? object->l_name : "/proc/self/exe", path))
        return NULL;
    return arena_string(arena, path, (size_t)(strrchr(path, '/') - path));
}

const char *command_path(Arena *arena) {
    static const char *const places[] = {".", EINLOOM_COMMAND_FROM_LIBRARIES};
    const char *folder = own_folder(arena);
    for (int n = 0; folder && n < COUNT_OF(places); n++) {
        const char *path = format_string(arena, "%s/%s/einloom", folder, places[n]);
        if (access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}
