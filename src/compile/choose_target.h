/* Finds the target that a user names, with the device behind it. */
#pragma once

#include "device/device.h"
#include "target/offload.h"

/* Takes what target_load does, or an adapter's name or path. Any of them may end in ":N", for one of several like
 * devices. It opens an adapter, but no built-in device, so code can be planned for one that this machine lacks. */
Target *target_choose(Context *context, const char *choice);
/* Whether the choice ends in ":N". */
bool names_device_number(Arena *arena, const char *choice);
/* Opens the target's device. Returns NULL for the CPU. Fails if this machine cannot run the target's code. */
Device *device_for_target(Context *context, const Target *target);
/* The model of the GPU that the target runs on, which this opens. NULL if it is no CUDA target, or cannot run here. */
const char *gpu_model(const Target *target);
