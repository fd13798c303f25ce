/* The elements that a call allocates for itself, which are on the host or on its function's device. */
#pragma once

#include "api/call.h"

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
