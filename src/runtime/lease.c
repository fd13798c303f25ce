/* What a phase borrows from its device: a stream, a workspace, and the areas that outlast the phase. */
#include "device/gpus.h"
#include "runtime/executable.h"

/* A GPU reads whole lines of its caches from here on. */
enum { WORKSPACE_ALIGNMENT = 256 };

static const EinloomAllocator *lender_for(const Lease *lease, const Device *device, Phase phase, const Frame *frame) {
    return device->is_cuda && !lease->own_stream && phase != PHASE_PREPARE ? frame->allocator : NULL;
}

static DeviceBlock *take_block(Device *device, const EinloomAllocator *lender, size_t bytes, void *stream,
                               EinloomDeviceError *error) {
    return lender ? device_block_borrow(lender, bytes, error) : device_block_take(device, bytes, stream, error);
}

static bool take_lasting_area(const Lease *lease, Executable *executable, Phase phase, const Frame *frame,
                              EinloomDeviceError *error) {
    Device *device = executable->device;
    const AreaSizes *sizes = &executable->program->device_bytes;
    size_t bytes = area_bytes(phase == PHASE_PREPARE ? sizes->prepared : sizes->saved, frame->slots);
    if (phase == PHASE_BACKWARD || bytes <= BUFFER_ALIGNMENT)
        return true;
    DeviceBlock **block = phase == PHASE_PREPARE ? &executable->device_prepared : block_companion(frame->saved);
    if (!*block)
        *block = take_block(device, lender_for(lease, device, phase, frame), bytes, lease->drive.stream, error);
    if (*block && phase == PHASE_PREPARE)
        (*block)->is_private = device->is_cuda; /* Which spares every call an event. */
    return *block;
}

/* The workspace is laid out as: an empty tensor, the kernels' scratch memory, the tensors. */
static bool take_workspace(Lease *lease, Executable *executable, Phase phase, const Frame *frame,
                           EinloomDeviceError *error) {
    Device *device = executable->device;
    size_t scratch = scratch_bytes(&executable->routines[phase].scratch[SIDE_DEVICE], frame->slots);
    size_t tensors = area_bytes(executable->program->device_bytes.workspace[phase], frame->slots);
    if (device->is_cuda && scratch <= BUFFER_ALIGNMENT && tensors <= BUFFER_ALIGNMENT)
        return (lease->areas.empty_tensor = device_empty_tensor(device, EMPTY_TENSOR_BYTES, error));
    size_t tensors_at = (EMPTY_TENSOR_BYTES + scratch + WORKSPACE_ALIGNMENT - 1) & ~(size_t)(WORKSPACE_ALIGNMENT - 1);
    lease->workspace =
        take_block(device, lender_for(lease, device, phase, frame), tensors_at + tensors, lease->drive.stream, error);
    if (!lease->workspace)
        return false;
    lease->areas.empty_tensor = lease->workspace->address;
    lease->drive.scratch = lease->workspace->address + EMPTY_TENSOR_BYTES;
    lease->areas.starts[AREA_WORKSPACE] = lease->workspace->address + tensors_at;
    return true;
}

static DeviceBlock *saved_block(Phase phase, const Frame *frame) {
    return phase != PHASE_PREPARE && frame->saved ? *block_companion(frame->saved) : NULL;
}

static bool is_capturing(const Device *device, void *stream) {
    return device->is_cuda && cuda_is_capturing(device->table, stream);
}

/* The prepare phase must run now and once, so it stays out of a caller's graph. */
bool lease_begin(Lease *lease, Executable *executable, Phase phase, const Frame *frame, EinloomDeviceError *error) {
    Device *device = executable->device;
    *lease = (Lease){.drive.stream = frame->stream};
    if (device->is_cuda)
        cuda_sweep(device->table, frame->stream);
    if (!frame->has_stream || !device->table->record ||
        (phase == PHASE_PREPARE && is_capturing(device, frame->stream))) {
        if (!(lease->own_stream = device_stream_take(device, blank_error(error))))
            return false;
        lease->drive.stream = lease->own_stream->handle;
    }
    if (!take_lasting_area(lease, executable, phase, frame, error) ||
        !take_workspace(lease, executable, phase, frame, error))
        return false;
    DeviceBlock *saved = saved_block(phase, frame);
    if (saved && phase == PHASE_BACKWARD && saved->stream != lease->drive.stream)
        device_block_settle(device, saved);
    lease->areas.starts[AREA_PREPARED] = executable->device_prepared ? executable->device_prepared->address : NULL;
    lease->areas.starts[AREA_SAVED] = saved ? saved->address : NULL;
    return true;
}

static bool mark_blocks(const Lease *lease, Executable *executable, Phase phase, const Frame *frame,
                        EinloomDeviceError *error) {
    DeviceBlock *blocks[] = {lease->workspace, saved_block(phase, frame),
                             executable->device->is_cuda ? executable->device_prepared : NULL};
    for (int n = 0; n < COUNT_OF(blocks); n++)
        if (blocks[n] && !device_block_mark(executable->device, blocks[n], lease->drive.stream, error))
            return false;
    return true;
}

bool lease_end(Lease *lease, Executable *executable, Phase phase, const Frame *frame, EinloomDeviceError *error) {
    Device *device = executable->device;
    void *stream = lease->drive.stream;
    EinloomDeviceError ignored;
    bool goes_on = !lease->own_stream && phase != PHASE_PREPARE && (error || is_capturing(device, stream));
    bool succeeded = !goes_on || mark_blocks(lease, executable, phase, frame, error ? error : &ignored);
    if (lease->areas.empty_tensor && (!goes_on || !succeeded))
        succeeded &= device_finish(device->table, stream, error && succeeded ? error : &ignored);
    device_block_give(device, lease->workspace);
    if (lease->own_stream)
        device_stream_give(device, lease->own_stream);
    return succeeded;
}
