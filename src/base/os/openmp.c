#include "base/os/openmp.h"

#include "base/context.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static const char *const library_names[] = {"libgomp.so.1", "libomp.so.5", "libomp.so"};

void *openmp_entry(const char *name) {
    if (dlsym(RTLD_DEFAULT, "GOMP_parallel"))
        return dlsym(RTLD_DEFAULT, name);
    for (int n = 0; n < COUNT_OF(library_names); n++) {
        void *library = dlopen(library_names[n], RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
        if (library)
            return dlsym(library, name);
    }
    return NULL;
}

void openmp_load(void) {
    for (int n = 0; n < COUNT_OF(library_names); n++)
        if (dlopen(library_names[n], RTLD_NOW | RTLD_LOCAL))
            return;
}

/* A word of a line, counted from 0, as a decimal number. */
static uint64_t number_in(const char *line, int word) {
    while (line && word--)
        line = strchr(line + 1, ' ');
    return line ? strtoull(line, NULL, 10) : 0;
}

/* The inode of the file that a process has mapped at an address, or 0. */
static uint64_t file_mapped_at(pid_t process, uintptr_t address) {
    enum { INODE = 4 };
    char path[32], *line = NULL;
    (void)snprintf(path, sizeof path, "/proc/%d/maps", process);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return 0;
    uint64_t inode = 0;
    for (size_t capacity = 0; !inode && getline(&line, &capacity, maps) > 0;) {
        char *dash;
        if (strtoull(line, &dash, 16) <= address && address < strtoull(dash + 1, NULL, 16))
            inode = number_in(line, INODE);
    }
    free(line);
    (void)fclose(maps);
    return inode;
}

static bool parent_has_same_file_at(uintptr_t address) {
    return file_mapped_at(getppid(), address) == file_mapped_at(getpid(), address);
}

/* Linux flags a process that has run no program since its fork. Sandboxes that imitate Linux leave the flags and the
 * count of page faults at 0, and there a parent with the same layout of memory is the evidence. */
static bool was_forked(bool resembles_parent) {
    enum { FLAGS = 7, PAGE_FAULTS = 8, FORKED_WITHOUT_EXEC = 0x40 }; /* The words are counted from the name. */
    char line[1024] = "";
    FILE *status = fopen("/proc/self/stat", "re");
    if (!status)
        return false;
    const char *name_end = fread(line, 1, sizeof line - 1, status) ? strrchr(line, ')') : NULL;
    (void)fclose(status);
    return number_in(name_end, PAGE_FAULTS) ? number_in(name_end, FLAGS) & FORKED_WITHOUT_EXEC : resembles_parent;
}

/* Compares this process with its parent: if the child loaded OpenMP itself, the parent does not have the library at the
 * same address. If the parent is gone, as a daemon's is, there is nothing to compare with. */
bool openmp_is_inherited(void) {
    uintptr_t entry = (uintptr_t)openmp_entry("GOMP_parallel");
    if (!entry)
        return false;
    bool resembles_parent = parent_has_same_file_at(getauxval(AT_BASE));
    return was_forked(resembles_parent) && (!resembles_parent || parent_has_same_file_at(entry));
}
