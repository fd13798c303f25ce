/* Zeroed memory straight from the system. Both kinds are NULL if there is none left. */
#pragma once

#include <stddef.h>

/* Private to the process, and in huge pages where the system allows. */
void *pages_map_large(size_t bytes);
/* Shared with the children that are forked later. */
void *pages_map_shared(size_t bytes);
void pages_unmap(void *pages, size_t bytes);
