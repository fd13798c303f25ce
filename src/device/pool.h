/* A device's memory and streams, kept from call to call so that a repeated call allocates nothing. */
#pragma once

#include "device/device.h"

#include <stdatomic.h>

typedef struct DeviceBlock DeviceBlock;

struct DeviceBlock {
    DeviceBlock *next;
    char *address;
    size_t bytes;
    void *stream, *event; /* Work on the stream may still use the block, until the event. Or else that is NULL. */
    atomic_int graphs;    /* A caller's graphs that use it. */
    bool is_private;      /* Work that no event marks may use it, so it is released and never used again. */

    const EinloomAllocator *lender; /* The caller's, if it did not come from the pool. */
    void *handle;
};

typedef struct DeviceStream {
    struct DeviceStream *next;
    void *handle; /* NULL on a device without streams. */
} DeviceStream;

/* A block that work on `stream` may use at once, or NULL. It is the host's memory if the device has none. */
DeviceBlock *device_block_take(Device *device, size_t bytes, void *stream, EinloomDeviceError *error);
/* A block of the caller's memory, which device_block_give hands back. */
DeviceBlock *device_block_borrow(const EinloomAllocator *lender, size_t bytes, EinloomDeviceError *error);
/* Keeps other streams off the block until `stream` has done what it holds now, or, if it is capturing, for as long
 * as the graph lasts. */
bool device_block_mark(Device *device, DeviceBlock *block, void *stream, EinloomDeviceError *error);
/* Returns once no marked work uses the block. */
void device_block_settle(Device *device, DeviceBlock *block);
/* Takes NULL too. */
void device_block_give(Device *device, DeviceBlock *block);
/* Releases the blocks that were kept only for graphs which have since gone. */
void device_pool_tidy(Device *device);
/* Releases all the blocks that nothing holds. */
void device_pool_empty(Device *device);
/* An address that kernels may load `bytes` from in place of a tensor without elements. It is allocated once. */
char *device_empty_tensor(Device *device, size_t bytes, EinloomDeviceError *error);

DeviceStream *device_stream_take(Device *device, EinloomDeviceError *error);
void device_stream_give(Device *device, DeviceStream *stream);
/* Returns when the bytes have arrived. */
bool device_copy(Device *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 EinloomDeviceError *error);
/* Returns when the stream has done all that it holds. */
bool device_finish(const EinloomDevice *table, void *stream, EinloomDeviceError *error);
