/* Finds the target that a user names, with the device behind it. */
#pragma once

#include "target/offload.h"

/* Takes what target_load does, or an adapter's name or path. Any of them may end in ":N", for one of several like
 * devices. It opens an adapter, but no built-in device, so code can be planned for one that this machine lacks. */
Target *target_choose(Context *context, const char *choice);
/* Whether the choice ends in ":N". */
bool names_device_number(Arena *arena, const char *choice);
