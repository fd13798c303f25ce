#include "device/gpus.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

bool import_functions(const char *const *files, const LibraryFunction *imports, int count, const char *help,
                      EinloomDeviceError *error) {
    void *library = NULL;
    for (const char *const *file = files; *file && !library; file++)
        library = dlopen(*file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return device_failure(error, "cannot load %s\nhelp: %s", files[0], help);
    for (const LibraryFunction *import = imports; import < imports + count; import++) {
        void *function = dlsym(library, import->name);
        if (!function)
            return device_failure(error, "%s is too old: it lacks %s\nhelp: %s", files[0], import->name, help);
        memcpy(import->pointer, &function, sizeof function);
    }
    return true;
}

bool give_bytes(EinloomDeviceBytes *to, const void *bytes, size_t length, EinloomDeviceError *error) {
    *to = (EinloomDeviceBytes){malloc(length), length};
    if (to->bytes)
        memcpy(to->bytes, bytes, length);
    return to->bytes || device_failure(error, "out of memory");
}
