#include "api/resident.h"

#include "api/error.h"
#include "api/value.h"
#include "device/choose.h"
#include "device/cpu.h"
#include "device/gpus.h"
#include "device/pool.h"
#include "stage_passes/assign_devices.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *choice;
    const Target *target;
    Device *device;
} Opening;

static void open_device(Context *context, void *data) {
    Opening *opening = data;
    opening->device =
        device_for_target(context, opening->target ? opening->target : target_choose(context, opening->choice));
}

static bool open_or_report(Opening *opening, EinloomError **error) {
    Context context = {0};
    bool succeeded = attempt_or_report(&context, open_device, opening, error);
    arena_free(&context.arena);
    return succeeded;
}

static bool report_device(const EinloomDevice *table, EinloomDeviceError *reason, EinloomError **error) {
    return report_error(error, "error: the device `%s` failed: %s", table->name, error_message(reason));
}

static const EinloomDevice *table_with_memory(Opening opening, EinloomError **error) {
    if (!open_or_report(&opening, error))
        return NULL;
    return opening.device && opening.device->table->allocate ? opening.device->table : &cpu_device;
}

const EinloomDevice *einloom_device(const char *target, EinloomError **error) {
    return table_with_memory((Opening){.choice = target}, error);
}

const EinloomDevice *einloom_device_of(const EinloomFunction *function, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    return function->target && function->target->offload
               ? table_with_memory((Opening){.target = function->target}, error)
               : &cpu_device;
}

typedef struct {
    const EinloomFunction *function;
    const char *choice; /* That of the tensors, and then that which the function needs for them. */
} Moving;

static void choose_beside(Context *context, void *data) {
    Moving *moving = data;
    const Target *own = moving->function->target, *theirs = target_choose(context, moving->choice);
    const char *name = moving->function->target_name;
    if (!own || !own->offload || !own->offload->has_memory)
        return;
    if (runs_on_cuda(own) && runs_on_cuda(theirs) && !names_device_number(&context->arena, name))
        name = format_string(&context->arena, "%s:%d", name, theirs->offload->index);
    else if (device_for_target(context, own) != device_for_target(context, theirs))
        fail(context, NOWHERE, "an argument is on `%s`, but the function is for another device", moving->choice);
    moving->choice = name;
}

EinloomFunction *einloom_beside(const EinloomFunction *function, const char *target, EinloomError **error) {
    if (!require(function, "function", error) || !require(target, "target", error))
        return NULL;
    Context context = {0};
    Moving moving = {function, target};
    EinloomFunction *moved =
        attempt_or_report(&context, choose_beside, &moving, error) ? einloom_on(function, moving.choice, error) : NULL;
    arena_free(&context.arena);
    return moved;
}

bool einloom_copy(const EinloomDevice *device, void *to, const void *from, size_t length,
                  EinloomCopyDirection direction, EinloomError **error) {
    if (!require(device, "device", error))
        return false;
    if (!length)
        return true;
    if (!require(to, "destination", error) || !require(from, "source", error))
        return false;
    Device *opened = opened_devices();
    while (opened && opened->table != device)
        opened = opened->next;
    EinloomDeviceError reason;
    blank_error(&reason);
    bool succeeded = opened ? device_copy(opened, to, from, length, direction, &reason)
                            : device->copy(device, to, from, length, direction, NULL, &reason);
    return succeeded || report_device(device, &reason, error);
}

static bool allocate_on_device(Elements *elements, const EinloomCall *call, size_t bytes, bool zeroed,
                               EinloomError **error) {
    Opening opening = {.target = call->specialization->function->target};
    if (!open_or_report(&opening, error))
        return false;
    const EinloomDevice *table = opening.device->table;
    EinloomDeviceError reason;
    const Frame *frame = &call->frame;
    bool is_queued = frame->has_stream && opening.device->is_cuda;
    DeviceBlock *block = is_queued && frame->allocator
                             ? device_block_borrow(frame->allocator, bytes, &reason)
                             : device_block_take(opening.device, bytes, frame->stream, &reason);
    if (!block)
        return report_device(table, &reason, error);
    *elements = (Elements){block->address, opening.device, block};
    if (!zeroed)
        return true;
    if (is_queued)
        return cuda_clear(table, block->address, bytes, frame->stream, &reason) || report_device(table, &reason, error);
    device_block_settle(opening.device, block);
    void *zeros = calloc(1, bytes);
    bool succeeded = zeros ? einloom_copy(table, block->address, zeros, bytes, EINLOOM_COPY_TO_DEVICE, error)
                           : report_no_memory(error);
    free(zeros);
    return succeeded;
}

bool elements_allocate(Elements *elements, const EinloomCall *call, const EinloomTensor *tensor, bool zeroed,
                       EinloomError **error) {
    *elements = (Elements){0};
    size_t bytes = tensor_packed_bytes(tensor);
    if (bytes == SIZE_MAX)
        return report_no_memory(error);
    size_t room = (bytes / BUFFER_ALIGNMENT + 1) * BUFFER_ALIGNMENT; /* Never none, so that NULL means failure. */
    if (tensor->on_device)
        return allocate_on_device(elements, call, room, zeroed, error);
    elements->address = aligned_alloc(BUFFER_ALIGNMENT, room);
    if (elements->address && zeroed)
        memset(elements->address, 0, bytes);
    return elements->address || report_no_memory(error);
}

void elements_free(Elements *elements, const EinloomCall *call) {
    EinloomDeviceError ignored;
    if (elements->block && call->frame.has_stream && elements->device->table->record)
        device_block_mark(elements->device, elements->block, call->frame.stream, &ignored);
    if (elements->block)
        device_block_give(elements->device, elements->block);
    else
        free(elements->address);
    *elements = (Elements){0};
}
