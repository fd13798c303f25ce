/* The built-in devices for GPUs. Each opens its vendor's libraries at run time, so nothing is needed to build it. */
#pragma once

#include "device/device.h"

DeviceOpener open_cuda, open_opencl;

typedef struct {
    const char *name;
    void *pointer; /* To the variable that gets the function's address. */
} Import;

/* Opens the first of `files`, which end in NULL, and finds all the functions. `help` says where to get it. */
bool import_functions(const char *const *files, const Import *imports, int count, const char *help,
                      EinloomDeviceError *error);
/* A copy for the caller of a device's function to free. */
bool give_bytes(EinloomDeviceBytes *to, const void *bytes, size_t length, EinloomDeviceError *error);
