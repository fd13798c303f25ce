/* What the reports' forms share. */
#pragma once

#include "base/context.h"

#include <jansson.h>

/* Three digits and a decimal prefix, such as "1.25 MB". */
const char *with_prefix(Arena *arena, double value, const char *unit);
/* The text of what `make` returns. That must take no arena memory, so that no error unwinds past a json_t. */
const char *json_in_arena(Context *context, json_t *(*make)(const void *data), const void *data);
