/* Adapters: shared libraries that give a device. One named NAME is the file NAME.so in a folder of the search path. */
#pragma once

#include "device/device.h"

#define ADAPTER_SUFFIX ".so"

/* Those in EINLOOM_ADAPTERS, and then those where the adapters that come with Einloom are. */
Words adapter_folders(Arena *arena);
/* The names of the adapters in those folders, each once. */
Words adapter_names(Context *context);
/* NULL if there is no adapter of that name. */
const char *adapter_path(Arena *arena, const char *name);
Device *adapter_open(Context *context, const char *path, int index);
