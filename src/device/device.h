/* Devices other than the CPU. Each is opened once, and then lasts until the process ends. */
#pragma once

#include "base/context.h"
#include "einloom_device.h"

#include <pthread.h>

/* What the runtime counts for every device. */
#define TALLIES(X)                                                                                                     \
    X(LAUNCHES, "launches")                                                                                            \
    X(OPERATOR_CALLS, "operator_calls")                                                                                \
    X(OPERATORS_PREPARED, "operators_prepared")                                                                        \
    X(BYTES_TO_DEVICE, "bytes_to_device")                                                                              \
    X(BYTES_TO_HOST, "bytes_to_host")                                                                                  \
    X(ALLOCATIONS, "allocations")

#define X(NAME, name) TALLY_##NAME,
typedef enum { TALLIES(X) TALLY_COUNT } Tally;
#undef X

typedef struct Device Device;

struct Device {
    Device *next;
    const EinloomDevice *table;
    const char *origin; /* An adapter's real path, or a built-in device's name. */
    int index;
    bool is_cuda; /* See device/gpus.h. */
    _Atomic int64_t tallies[TALLY_COUNT];

    pthread_mutex_t lock; /* For all below. */
    struct DeviceBlock *free_blocks;
    struct DeviceBlock *held_blocks; /* Given back, and to be released once no graph of a caller uses them. */
    struct DeviceStream *free_streams;
    char *_Atomic empty_tensor;      /* Or NULL, until device_empty_tensor is called. */
    struct Reports *_Atomic reports; /* Or NULL. See runtime/reports.h. */
    struct Preparation *preparations;
};

typedef const EinloomDevice *DeviceOpener(const EinloomHost *host, int index, EinloomDeviceError *error);

/* NULL if no built-in device has that name. */
DeviceOpener *built_in_device(const char *name);
/* Fails if the device does not open, or if its table is of an unknown version or is incomplete. */
Device *device_open(Context *context, const char *origin, DeviceOpener *opener, int index);
/* No fork comes between these two, so a child never inherits the lock while it is held. */
void device_lock(Device *device);
void device_unlock(Device *device);
/* The first of those opened so far, or NULL. */
Device *opened_devices(void);

typedef struct {
    const char *name;
    int64_t value;
} Counter;

typedef LIST(Counter) Counters;

/* The runtime's tallies, and then the device's own counters. */
Counters device_counters(Arena *arena, Device *device);

/* Writes a device's error, and returns false. */
bool device_failure(EinloomDeviceError *error, const char *format, ...) PRINTF_LIKE(2);
/* Writes the first error of a context that failed, so that it outlasts the context. */
void device_failure_of(EinloomDeviceError *error, const Context *context);
/* Readies an error for an adapter, which may fail without writing one. */
EinloomDeviceError *blank_error(EinloomDeviceError *error);
/* What an adapter wrote there, which it may not have ended. */
const char *error_message(EinloomDeviceError *error);
