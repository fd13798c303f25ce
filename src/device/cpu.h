/* The CPU as a device: its memory is the host's, its compiler is $CC, and a module is a shared library. */
#pragma once

#include "einloom_device.h"

extern const EinloomDevice cpu_device;

/* What any build of kernels passes to the C compiler, before the target's flags. It ends in NULL. */
extern const char *const cpu_code_flags[];

/* The entries of its table that deal with the C compiler. */
bool cpu_identify(const EinloomDevice *device, EinloomDeviceBytes *identity, EinloomDeviceError *error);
bool cpu_compile(const EinloomDevice *device, const char *source, const char *const *flags, int flag_count,
                 EinloomDeviceBytes *binary, EinloomDeviceError *error);
