/* Files built into the library: everything under library/, and the preludes of generated code. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *path; /* From the repository's root, such as "library/targets/avx2.target". */
    const char *text; /* Ends in a zero byte, which `length` does not count. */
    size_t length;
} EmbeddedFile;

/* Sorted by path. The last entry has a NULL path. */
extern const EmbeddedFile embedded_files[];

/* Returns NULL if there is no such file. */
const EmbeddedFile *embedded_file(const char *path);

/* A hash of all the source that this was built from. */
extern const char build_id[];
