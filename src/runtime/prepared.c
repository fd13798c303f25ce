#include "runtime/prepared.h"

#include "device/cpu.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Digest recipe;
    int64_t offset; /* Of element [0, 0, ...]. */
} Resident;

struct Slab {
    Slab *_Atomic next;
    int users;
    char *start;
    size_t bytes;
    DeviceBlock *block; /* NULL on the host. */
    int count;
    Resident residents[]; /* Sorted by recipe. */
};

static _Atomic int64_t bytes_held;

int64_t prepared_bytes_held(void) {
    return bytes_held;
}

void shared_areas_free(SharedAreas *shared) {
    pool_empty(&shared->saved_blocks, &cpu_device);
}

Prepared prepared_new(Arena *arena, const Image *image, Device *device, SharedAreas *shared) {
    return (Prepared){.image = image,
                      .device = device,
                      .shared = shared,
                      .addresses = NEW_ARRAY(arena, char *, image->buffers.count),
                      .is_skipped = NEW_ARRAY(arena, bool, image->kernels.count),
                      .slabs = NEW_ARRAY(arena, Slab *, image->buffers.count),
                      .marks = NEW_ARRAY(arena, uint8_t, image->buffers.count)};
}

/* Finding what is there. The caller holds the lock. */

static int by_recipe(const void *left, const void *right) {
    return memcmp(&((const Resident *)left)->recipe, &((const Resident *)right)->recipe, sizeof(Digest));
}

static const Resident *find_resident(const SharedAreas *shared, Digest recipe, Slab **home) {
    for (*home = digest_is_zero(recipe) ? NULL : shared->slabs; *home; *home = (*home)->next) {
        const Resident *found =
            bsearch(&(Resident){recipe, 0}, (*home)->residents, (size_t)(*home)->count, sizeof *found, by_recipe);
        if (found)
            return found;
    }
    return NULL;
}

static void use_slab(Prepared *prepared, Slab *slab) {
    for (int n = 0; n < prepared->slab_count; n++)
        if (prepared->slabs[n] == slab)
            return;
    prepared->slabs[prepared->slab_count++] = slab;
    slab->users++;
}

/* Deciding what to make. */

enum { IS_MADE = 1, IS_WRITTEN = 2, IS_REWRITTEN = 4 };

static void mark_missing(Prepared *prepared) {
    const Image *image = prepared->image;
    for (int n = 0; n < image->buffers.count; n++) {
        const ImageBuffer *buffer = &image->buffers.items[n];
        Slab *home;
        bool is_needed = buffer->area == AREA_PREPARED
                             ? !find_resident(prepared->shared, buffer->recipe, &home)
                             : buffer->area != AREA_WORKSPACE || digest_is_zero(buffer->recipe);
        prepared->marks[n] = is_needed ? IS_MADE : 0;
    }
    FOR_EACH (kernel, image->kernels) {
        prepared->is_skipped[kernel - image->kernels.items] = kernel->phase == PHASE_PREPARE;
        FOR_ROWS (buffer, image->indices, kernel->written)
            prepared->marks[*buffer] |= prepared->marks[*buffer] & IS_WRITTEN ? IS_REWRITTEN : IS_WRITTEN;
    }
}

static bool must_run(const Prepared *prepared, const ImageKernel *kernel) {
    FOR_ROWS (buffer, prepared->image->indices, kernel->written)
        if (prepared->marks[*buffer] & IS_MADE)
            return true;
    return !kernel->written.count;
}

/* A kernel that runs gets fresh memory for all that it writes. It can read a shared buffer only if that has one
 * writer, since otherwise it may need what the buffer held before the last write. */
static void mark_operands(Prepared *prepared, const ImageKernel *kernel) {
    const Image *image = prepared->image;
    FOR_ROWS (buffer, image->indices, kernel->written)
        prepared->marks[*buffer] |= IS_MADE;
    FOR_ROWS (buffer, image->indices, kernel->buffers)
        if (image->buffers.items[*buffer].area != AREA_PREPARED || prepared->marks[*buffer] & IS_REWRITTEN)
            prepared->marks[*buffer] |= IS_MADE;
}

static void choose_kernels(Prepared *prepared) {
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (int n = prepared->image->kernels.count - 1; n >= 0; n--) {
            const ImageKernel *kernel = &prepared->image->kernels.items[n];
            if (!prepared->is_skipped[n] || !must_run(prepared, kernel))
                continue;
            prepared->is_skipped[n] = false;
            mark_operands(prepared, kernel);
            has_changed = true;
        }
    }
}

static void take_shared(Prepared *prepared) {
    lock_take(&prepared->shared->lock);
    mark_missing(prepared);
    choose_kernels(prepared);
    for (int n = 0; n < prepared->image->buffers.count; n++) {
        const ImageBuffer *buffer = &prepared->image->buffers.items[n];
        if (buffer->area != AREA_PREPARED || prepared->marks[n] & IS_MADE)
            continue;
        Slab *home;
        const Resident *resident = find_resident(prepared->shared, buffer->recipe, &home);
        assert(resident && "what is not there is made");
        prepared->addresses[n] = home->start + resident->offset;
        use_slab(prepared, home);
    }
    lock_release(&prepared->shared->lock);
}

/* Making the rest. */

static bool is_made_on(const Prepared *prepared, int buffer, Side side) {
    const ImageBuffer *row = &prepared->image->buffers.items[buffer];
    return row->area == AREA_PREPARED && row->side == side && prepared->marks[buffer] & IS_MADE;
}

static bool allocate_slab(Device *device, Slab *slab, EinloomDeviceError *error) {
    if (!device)
        return (slab->start = cpu_device.allocate(&cpu_device, slab->bytes, NULL));
    if (!(slab->block = device_block_take(device, slab->bytes, NULL, error)))
        return false;
    device_block_settle(device, slab->block);
    slab->block->is_private = device->is_cuda; /* Which spares every call an event. */
    slab->start = slab->block->address;
    return true;
}

static bool make_slab(Prepared *prepared, Side side, size_t *lacking, EinloomDeviceError *error) {
    const Image *image = prepared->image;
    size_t count = 0, bytes = BUFFER_ALIGNMENT;
    for (int n = 0; n < image->buffers.count; n++)
        if (is_made_on(prepared, n, side)) {
            count++;
            bytes += round_up_to_alignment((size_t)image->buffers.items[n].bytes);
        }
    if (!count)
        return true;
    Slab *slab = calloc(1, sizeof *slab + count * sizeof(Resident));
    *lacking = slab && side == SIDE_DEVICE ? 0 : bytes;
    if (slab)
        slab->bytes = bytes;
    if (!slab || !allocate_slab(side == SIDE_DEVICE ? prepared->device : NULL, slab, error)) {
        free(slab);
        return false;
    }
    int64_t offset = 0;
    for (int n = 0; n < image->buffers.count; n++) {
        const ImageBuffer *buffer = &image->buffers.items[n];
        if (!is_made_on(prepared, n, side))
            continue;
        slab->residents[slab->count++] = (Resident){buffer->recipe, offset + buffer->origin};
        prepared->addresses[n] = slab->start + offset + buffer->origin;
        offset += (int64_t)round_up_to_alignment((size_t)buffer->bytes);
    }
    qsort(slab->residents, count, sizeof(Resident), by_recipe);
    bytes_held += (int64_t)bytes;
    use_slab(prepared, prepared->own[side] = slab);
    return true;
}

bool prepared_place(Prepared *prepared, size_t *lacking, EinloomDeviceError *error) {
    take_shared(prepared);
    return make_slab(prepared, SIDE_HOST, lacking, error) && make_slab(prepared, SIDE_DEVICE, lacking, error);
}

bool prepared_has_work(const Prepared *prepared) {
    FOR_EACH (kernel, prepared->image->kernels)
        if (kernel->phase == PHASE_PREPARE && !prepared->is_skipped[kernel - prepared->image->kernels.items])
            return true;
    return false;
}

/* The oldest slab stays first, so that later executables agree on one copy of a buffer that two threads both made. */
void prepared_publish(Prepared *prepared) {
    lock_take(&prepared->shared->lock);
    for (Side side = 0; side < SIDE_COUNT; side++) {
        Slab *_Atomic *end = &prepared->shared->slabs;
        while (*end)
            end = &(*end)->next;
        *end = prepared->own[side];
    }
    lock_release(&prepared->shared->lock);
}

bool prepared_mark(const Prepared *prepared, void *stream, EinloomDeviceError *error) {
    for (int n = 0; n < prepared->slab_count; n++)
        if (prepared->slabs[n]->block && !device_block_mark(prepared->device, prepared->slabs[n]->block, stream, error))
            return false;
    return true;
}

/* Releasing. */

/* Returns whether that was its last user. */
static bool leave_slab(SharedAreas *shared, Slab *slab) {
    lock_take(&shared->lock);
    bool is_unused = --slab->users == 0;
    for (Slab *_Atomic *link = &shared->slabs; is_unused && *link; link = &(*link)->next)
        if (*link == slab) {
            *link = slab->next;
            break;
        }
    lock_release(&shared->lock);
    return is_unused;
}

void prepared_release(Prepared *prepared) {
    prepared->own[SIDE_HOST] = prepared->own[SIDE_DEVICE] = NULL;
    while (prepared->slab_count) {
        Slab *slab = prepared->slabs[--prepared->slab_count];
        if (!leave_slab(prepared->shared, slab))
            continue;
        if (slab->block)
            device_block_give(prepared->device, slab->block);
        else
            cpu_device.release(&cpu_device, slab->start);
        bytes_held -= (int64_t)slab->bytes;
        free(slab);
    }
}
