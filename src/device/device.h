/* The built-in devices. */
#pragma once

#include "einloom_device.h"
#include "target/target.h"

/* Fails if the target names no known device, or if this machine cannot run its code. */
const EinloomDevice *device_for_target(Context *context, const Target *target);
/* Writes a device's error, and returns false. */
bool device_failure(EinloomDeviceError *error, const char *format, ...) PRINTF_LIKE(2);
/* Writes the first error of a context that failed, so that it outlasts the context. */
void device_failure_of(EinloomDeviceError *error, const Context *context);
