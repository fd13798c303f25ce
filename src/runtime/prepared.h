/* What the prepare phase makes, such as packed weights, belongs to the function. An executable takes each such buffer
 * from an earlier one that has the same recipe, and makes only the rest, side by side in a slab of its own. A slab
 * lasts as long as an executable uses some of it. */
#pragma once

#include "base/os/lock.h"
#include "device/pool.h"
#include "image/image.h"
#include "runtime/memory.h"

typedef struct Slab Slab;

/* The memory that a function's executables share. A zeroed one is empty. */
typedef struct {
    Lock lock; /* For the list, and for each slab's count of users. */
    Slab *_Atomic slabs;
    Pool saved_blocks;
} SharedAreas;

/* After its last executable has been freed. */
void shared_areas_free(SharedAreas *shared);

/* One executable's prepared buffers. */
typedef struct {
    const Image *image;
    Device *device;
    SharedAreas *shared;
    char **addresses; /* For each buffer: its element [0, 0, ...]. */
    bool *is_skipped; /* For each kernel: all that it makes is there already. */
    Slab **slabs;     /* Those that it uses. */
    int slab_count;
    Slab *own[SIDE_COUNT]; /* Those that it fills, or NULL. */
    uint8_t *marks;        /* For each buffer, while it is decided what to make. */
} Prepared;

Prepared prepared_new(Arena *arena, const Image *image, Device *device, SharedAreas *shared);
/* Finds or allocates each buffer. If it fails, `lacking` is the bytes that the host lacks, or else 0 and the device
 * has written the error. */
bool prepared_place(Prepared *prepared, size_t *lacking, EinloomDeviceError *error);
/* Whether the prepare phase has any kernel left to run. */
bool prepared_has_work(const Prepared *prepared);
/* Offers other executables the buffers that this one has now filled. */
void prepared_publish(Prepared *prepared);
/* Keeps a caller's graph from losing the device's slabs: see device_block_mark. */
bool prepared_mark(const Prepared *prepared, void *stream, EinloomDeviceError *error);
/* Lets go of every buffer. They may then be placed again. */
void prepared_release(Prepared *prepared);

/* The bytes in all slabs of the process. */
int64_t prepared_bytes_held(void);
