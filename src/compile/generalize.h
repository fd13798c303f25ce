/* Chooses which of a new specialisation's lengths, strides and integers are run-time sizes: those that the caller has
 * said will vary, and those that have varied while all else stayed the same. */
#pragma once

#include "compile/specialization.h"

void choose_runtime_sizes(Context *context, Specialization *specialization, Occasion occasion);
/* Whether any was chosen. */
bool asks_for_runtime_sizes(const Specialization *specialization);
/* Makes them all constants again. */
void drop_runtime_sizes(Specialization *specialization);
/* Lists the lengths and integers that elaboration has left as run-time sizes, each slot once. Those that
 * follow from others are left out. */
void list_runtime_sizes(Arena *arena, Specialization *specialization);
