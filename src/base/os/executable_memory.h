/* Memory for machine code. It is never writable and executable at once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Returns writable memory, or NULL with errno set. */
void *map_for_code(size_t length);
/* Makes it executable and no longer writable. Returns false with errno set if the system refuses. */
bool make_executable(void *mapping, size_t length);
void unmap_code(void *mapping, size_t length);

/* Whether EINLOOM_PERF_MAP asks for the file in which Linux's perf looks up the names of generated code. */
bool is_naming_for_perf(void);
void name_for_perf(const void *code, size_t length, const char *name);
