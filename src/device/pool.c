#include "device/pool.h"

#include "device/cpu.h"
#include "device/gpus.h"

#include <stdlib.h>

/* A block serves a request down to this fraction of its size, so that a small one does not tie up a large block. */
enum { MOST_WASTE = 4 };

static const EinloomDevice *owner_of_memory(const Device *device) {
    return device->table->allocate ? device->table : &cpu_device;
}

/* Returns the event that the block had. */
static void *exchange_event(Device *device, DeviceBlock *block, void *stream, void *event) {
    device_lock(device);
    void *earlier = block->event;
    block->stream = stream;
    block->event = event;
    device_unlock(device);
    return earlier;
}

void device_block_settle(Device *device, DeviceBlock *block) {
    void *event = exchange_event(device, block, NULL, NULL);
    if (!event)
        return;
    EinloomDeviceError ignored; /* A failure of that work is its caller's to find, on its own stream. */
    device->table->wait(device->table, event, &ignored);
    device->table->release_event(device->table, event);
}

bool device_block_mark(Device *device, DeviceBlock *block, void *stream, EinloomDeviceError *error) {
    if (block->lender)
        return true;
    if (device->is_cuda && cuda_is_capturing(device->table, stream))
        return cuda_hold_for_graph(device->table, stream, &block->graphs, error);
    if (block->is_private)
        return true;
    void *event = device->table->record(device->table, stream, error);
    void *earlier = event ? exchange_event(device, block, stream, event) : NULL;
    if (earlier)
        device->table->release_event(device->table, earlier);
    return event;
}

static void release_block(Device *device, DeviceBlock *block) {
    device_block_settle(device, block);
    owner_of_memory(device)->release(owner_of_memory(device), block->address);
    free(block);
}

static void release_blocks(Device *device, DeviceBlock *block) {
    for (DeviceBlock *next; block; block = next) {
        next = block->next;
        release_block(device, block);
    }
}

void device_pool_tidy(Device *device) {
    DeviceBlock *unheld = NULL;
    device_lock(device);
    for (DeviceBlock **link = &device->held_blocks, *block; (block = *link);) {
        if (block->graphs) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        block->next = unheld;
        unheld = block;
    }
    device_unlock(device);
    release_blocks(device, unheld);
}

/* Takes the smallest free block that serves, or else the largest that is too small, which a new one then replaces. */
static DeviceBlock *take_nearest(Device *device, size_t bytes) {
    device_lock(device);
    DeviceBlock **serving = NULL, **lacking = NULL;
    for (DeviceBlock **link = &device->free_blocks; *link; link = &(*link)->next) {
        size_t size = (*link)->bytes;
        if (size >= bytes && size / MOST_WASTE <= bytes && (!serving || size < (*serving)->bytes))
            serving = link;
        if (size < bytes && bytes / MOST_WASTE <= size && (!lacking || size > (*lacking)->bytes))
            lacking = link;
    }
    DeviceBlock **link = serving ? serving : lacking, *block = link ? *link : NULL;
    if (block)
        *link = block->next;
    device_unlock(device);
    return block;
}

DeviceBlock *device_block_take(Device *device, size_t bytes, void *stream, EinloomDeviceError *error) {
    DeviceBlock *block = take_nearest(device, bytes);
    if (block && block->bytes >= bytes) {
        if (block->stream != stream)
            device_block_settle(device, block);
        return block;
    }
    if (block)
        release_block(device, block);
    device_pool_tidy(device);
    const EinloomDevice *owner = owner_of_memory(device);
    char *address = owner->allocate(owner, bytes, blank_error(error));
    if (!address) {
        device_pool_empty(device);
        address = owner->allocate(owner, bytes, blank_error(error));
    }
    if (!address) {
        EinloomDeviceError reason = *error;
        device_failure(error, "cannot allocate %zu bytes: %.1900s", bytes, error_message(&reason));
        return NULL;
    }
    device->tallies[TALLY_ALLOCATIONS]++;
    if ((block = malloc(sizeof *block))) {
        *block = (DeviceBlock){.address = address, .bytes = bytes};
        return block;
    }
    owner->release(owner, address);
    device_failure(error, "out of memory");
    return NULL;
}

DeviceBlock *device_block_borrow(const EinloomAllocator *lender, size_t bytes, EinloomDeviceError *error) {
    DeviceBlock *block = malloc(sizeof *block);
    if (!block) {
        device_failure(error, "out of memory");
        return NULL;
    }
    *block = (DeviceBlock){.bytes = bytes, .lender = lender};
    if ((block->address = lender->allocate(lender, bytes, &block->handle, blank_error(error))))
        return block;
    free(block);
    return NULL;
}

void device_block_give(Device *device, DeviceBlock *block) {
    if (!block)
        return;
    if (block->lender) {
        block->lender->release(block->lender, block->handle);
        free(block);
        return;
    }
    device_lock(device);
    DeviceBlock **list = block->graphs || block->is_private ? &device->held_blocks : &device->free_blocks;
    block->next = *list;
    *list = block;
    device_unlock(device);
}

void device_pool_empty(Device *device) {
    device_lock(device);
    DeviceBlock *blocks = device->free_blocks;
    device->free_blocks = NULL;
    device_unlock(device);
    release_blocks(device, blocks);
    device_pool_tidy(device);
}

char *device_empty_tensor(Device *device, size_t bytes, EinloomDeviceError *error) {
    if (!device->empty_tensor) {
        device_lock(device);
        if (!device->empty_tensor)
            device->empty_tensor = device->table->allocate(device->table, bytes, blank_error(error));
        device_unlock(device);
    }
    return device->empty_tensor;
}

DeviceStream *device_stream_take(Device *device, EinloomDeviceError *error) {
    device_lock(device);
    DeviceStream *stream = device->free_streams;
    device->free_streams = stream ? stream->next : NULL;
    device_unlock(device);
    if (stream)
        return stream;
    const EinloomDevice *table = device->table;
    if (!(stream = calloc(1, sizeof *stream)))
        device_failure(error, "out of memory");
    else if (!table->create_stream || (stream->handle = table->create_stream(table, error)))
        return stream;
    free(stream);
    return NULL;
}

void device_stream_give(Device *device, DeviceStream *stream) {
    device_lock(device);
    stream->next = device->free_streams;
    device->free_streams = stream;
    device_unlock(device);
}

bool device_finish(const EinloomDevice *table, void *stream, EinloomDeviceError *error) {
    if (!table->record)
        return true;
    void *event = table->record(table, stream, error);
    bool has_happened = event && table->wait(table, event, error);
    if (event)
        table->release_event(table, event);
    return has_happened;
}

bool device_copy(Device *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 EinloomDeviceError *error) {
    DeviceStream *stream = device_stream_take(device, blank_error(error));
    if (!stream)
        return false;
    device->tallies[direction == EINLOOM_COPY_TO_DEVICE ? TALLY_BYTES_TO_DEVICE : TALLY_BYTES_TO_HOST] +=
        (int64_t)length;
    bool succeeded = device->table->copy(device->table, to, from, length, direction, stream->handle, error) &&
                     device_finish(device->table, stream->handle, error);
    device_stream_give(device, stream);
    return succeeded;
}
