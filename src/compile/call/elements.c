#include "compile/call/elements.h"

#include "compile/choose_target.h"
#include "compile/error.h"
#include "compile/value.h"
#include "device/gpus.h"
#include "device/pool.h"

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

bool open_or_report(const Target *target, const char *choice, Device **device, EinloomError **error) {
    Context context = {0};
    Opening opening = {choice, target, NULL};
    bool succeeded = attempt_or_report(&context, open_device, &opening, error);
    arena_free(&context.arena);
    *device = opening.device;
    return succeeded;
}

bool report_device(const EinloomDevice *table, EinloomDeviceError *reason, EinloomError **error) {
    return report_error(error, "error: the device `%s` failed: %s", table->name, error_message(reason));
}

static bool allocate_on_device(Elements *elements, const EinloomCall *call, size_t bytes, bool zeroed,
                               EinloomError **error) {
    Device *device;
    if (!open_or_report(call->specialization->function->target, NULL, &device, error))
        return false;
    const EinloomDevice *table = device->table;
    EinloomDeviceError reason;
    const Frame *frame = &call->frame;
    bool is_queued = frame->has_stream && device->is_cuda;
    DeviceBlock *block = is_queued && frame->allocator ? device_block_borrow(frame->allocator, bytes, &reason)
                                                       : device_block_take(device, bytes, frame->stream, &reason);
    if (!block)
        return report_device(table, &reason, error);
    *elements = (Elements){block->address, device, block};
    if (!zeroed)
        return true;
    if (is_queued)
        return cuda_clear(table, block->address, bytes, frame->stream, &reason) || report_device(table, &reason, error);
    device_block_settle(device, block);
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
