#include "base/os/executable_memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *map_for_code(size_t length) {
    void *mapping = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

bool make_executable(void *mapping, size_t length) {
    return mprotect(mapping, length, PROT_READ | PROT_EXEC) == 0;
}

void unmap_code(void *mapping, size_t length) {
    munmap(mapping, length);
}

bool is_naming_for_perf(void) {
    const char *setting = getenv("EINLOOM_PERF_MAP");
    return setting && *setting && strcmp(setting, "0") != 0;
}

/* perf fixes the path. Anyone can put a link there, so none is followed. */
void name_for_perf(const void *code, size_t length, const char *name) {
    char path[64];
    (void)snprintf(path, sizeof path, "/tmp/perf-%ld.map", (long)getpid());
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return;
    (void)dprintf(file, "%" PRIxPTR " %zx %s\n", (uintptr_t)code, length, name);
    close(file);
}
