/* What the reports' forms share. */
#pragma once

#include "base/context.h"

#include <jansson.h>

/* Three digits and a decimal prefix, such as "1.25 MB". */
const char *with_prefix(Arena *arena, double value, const char *unit);
/* Returns the JSON that `make` builds, as text in the arena. `make` must not use the arena, since running out of memory
 * would unwind past its json_t and leak it. */
const char *json_in_arena(Context *context, json_t *(*make)(const void *data), const void *data);
