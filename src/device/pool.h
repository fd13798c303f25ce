/* A device's memory and streams, kept from call to call so that a repeated call allocates nothing. */
#pragma once

#include "device/device.h"

typedef struct DeviceBlock DeviceBlock;

struct DeviceBlock {
    DeviceBlock *next;
    char *address;
    size_t bytes;
    void *stream, *event; /* Work on the stream may still use the block, until the event. Or else that is NULL. */
};

typedef struct DeviceStream {
    struct DeviceStream *next;
    void *handle; /* NULL on a device without streams. */
} DeviceStream;

/* A block that work on `stream` may use at once, or NULL. It is the host's memory if the device has none. */
DeviceBlock *device_block_take(Device *device, size_t bytes, void *stream, EinloomDeviceError *error);
/* Keeps other streams off the block until `stream` has done what it holds now. */
bool device_block_mark(Device *device, DeviceBlock *block, void *stream, EinloomDeviceError *error);
/* Returns once no marked work uses the block. */
void device_block_settle(Device *device, DeviceBlock *block);
/* Takes NULL too. */
void device_block_give(Device *device, DeviceBlock *block);
/* Releases the blocks that nothing holds. */
void device_pool_empty(Device *device);

DeviceStream *device_stream_take(Device *device, EinloomDeviceError *error);
void device_stream_give(Device *device, DeviceStream *stream);
/* Returns when the bytes have arrived. */
bool device_copy(Device *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 EinloomDeviceError *error);
/* Returns when the stream has done all that it holds. */
bool device_finish(const EinloomDevice *table, void *stream, EinloomDeviceError *error);
