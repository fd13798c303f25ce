/* Where this copy of Einloom is, in a build folder, a prefix or a wheel. */
#pragma once

#include "base/text.h"

/* The folder of the file that holds this code, which is the shared library or else the command. NULL if unknown. */
const char *own_folder(Arena *arena);
/* The path of the `einloom` command, or NULL. */
const char *command_path(Arena *arena);
