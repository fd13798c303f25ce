/* The elements that a call allocates for itself, which are on the host or on its function's device. */
#pragma once

#include "compile/call/call.h"
#include "device/device.h"

typedef struct Elements {
    void *address; /* NULL if there are none. */
    struct Device *device;
    struct DeviceBlock *block;
} Elements;

/* Room for the tensor, packed, on the side that it says. */
bool elements_allocate(Elements *elements, const EinloomCall *call, const EinloomTensor *tensor, bool zeroed,
                       EinloomError **error);
/* Work that the call has queued may still be using them. */
void elements_free(Elements *elements, const EinloomCall *call);

/* Opens the device of the target, or if that is NULL of the one that `choice` names. The CPU's is NULL. */
bool open_or_report(const Target *target, const char *choice, Device **device, EinloomError **error);
/* Returns false. */
bool report_device(const EinloomDevice *table, EinloomDeviceError *reason, EinloomError **error);
