/* The names in a model, which may hold anything, and the identifiers that stand for them in text. */
#pragma once

#include "base/map.h"

/* Where a table keeps the value for a name. It starts as NULL. Use the map for nothing else. */
void **name_slot(Map *table, const char *name);

/* Whether the name can stand in text as it is. */
bool is_plain_name(const char *name);
/* The name with `?` for each byte that is not printable ASCII, for a message or a comment. */
const char *printable_name(Arena *arena, const char *name);

/* A table that holds the words that the text itself needs. */
Map reserved_identifiers(Arena *arena);
void reserve_identifier(Map *taken, const char *identifier);
/* An identifier like the name, which was not taken and now is. */
const char *new_identifier(Map *taken, const char *name);
