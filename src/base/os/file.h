/* Whole files, and their folders. */
#pragma once

#include "base/context.h"

#include <stdio.h>
#include <sys/types.h>

/* Returns the file's bytes, followed by a zero byte that `length` does not count; or NULL, with errno set.
 * `length` may be NULL. */
char *file_read(Context *context, const char *path, size_t *length);

/* Both replace a file, or leave it as it was. After a failure file_write returns false with errno set, and file_save
 * unwinds with an error. */
bool file_write(const char *path, const void *bytes, size_t length);
void file_save(Context *context, const char *path, const void *bytes, size_t length);
void file_save_with(Context *context, const char *path, void (*write)(FILE *file, const void *data), const void *data);

/* Makes the folders that lead to `path`. A failure is ignored here, since opening the file will report it. */
void make_folders_above(Arena *arena, const char *path, mode_t mode);

/* A place that the environment may name: the value of `variable`, and then `below`. */
typedef struct {
    const char *variable, *below;
} PathChoice;

/* The path of the first choice whose variable is set, or NULL if none is. */
const char *path_from_environment(Arena *arena, const PathChoice *choices, int count);
