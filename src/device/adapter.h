/* Adapters: shared libraries that give a device. One named NAME is the file NAME.so in a folder of the search path. */
#pragma once

#include "device/device.h"

#define ADAPTER_SUFFIX ".so"

/* The names of the adapters in EINLOOM_ADAPTERS and of those that come with Einloom, each once. */
Words adapter_names(Context *context);
/* NULL if there is no adapter of that name. */
const char *adapter_path(Arena *arena, const char *name);
Device *adapter_open(Context *context, const char *path, int index);
