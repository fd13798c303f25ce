/* Whole files. These leave errors to the caller, who knows what the file is for. */
#pragma once

#include "base/context.h"

/* Returns the file's bytes, followed by a zero byte that `length` does not count; or NULL, with errno set.
 * `length` may be NULL. */
char *file_read(Context *context, const char *path, size_t *length);
/* Replaces the file's contents. Returns false, with errno set, if it could not. */
bool file_write(const char *path, const void *bytes, size_t length);
