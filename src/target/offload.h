/* What a target whose device is not the CPU needs besides its description. compile/choose_target.h fills it in. */
#pragma once

#include "einloom_device.h"
#include "target/target.h"

typedef struct Device Device;

typedef struct Offload {
    const Target *host; /* For the work that the device lacks. */
    bool has_memory, has_kernels;
    int index;      /* Among like devices. */
    Device *device; /* NULL for a built-in device, which is not opened until something runs. */

    const EinloomOperator *operators;
    int operator_count;
    /* Whether the device can prepare that use of that operator. */
    bool (*accepts)(Device *device, int number, const EinloomOperation *operation, EinloomDeviceError *error);
    /* What the device says that the use takes, or 0. NULL if the device never says. */
    double (*seconds_for)(Device *device, int number, const EinloomOperation *operation);
} Offload;
