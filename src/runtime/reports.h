/* Failures of the checks that a GPU makes while nothing waits for it. Its kernels write them to the host's memory,
 * where a later call finds them. A caller's graph may run a kernel after its function has been freed, so a check's
 * record lasts until the process ends, and equal checks share one. */
#pragma once

#include "device/device.h"

/* An image's check, as its failure is shown. */
typedef struct {
    Span span;
    const char *message, *help;
    int shown_count;
    struct Report *_Atomic registered; /* Once a GPU has made it on a caller's stream. */
} LoadedCheck;

/* Gives the addresses for the check's two tensors. */
bool reports_locate(Device *device, LoadedCheck *check, void **alarm, void **report, EinloomDeviceError *error);
/* Whether a failure has arrived. This only reads a word of memory. */
bool reports_alarm(const Device *device);
/* Waits for all the device's work. If a check has failed, it returns false with that check and its message, and forgets
 * every failure so far. If the device has, `failed` is NULL. */
bool reports_collect(Device *device, const LoadedCheck **failed, EinloomDeviceError *error);
