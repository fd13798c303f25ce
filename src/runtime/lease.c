/* What a phase borrows from its device: a stream, a workspace, and the area that it saves. */
#include "device/gpus.h"
#include "runtime/executable.h"

/* A GPU reads whole lines of its caches from here on. */
enum { WORKSPACE_ALIGNMENT = 256 };

static const EinloomAllocator *lender_for(const Lease *lease, const PhaseRun *run) {
    bool may_borrow = run->executable->device->is_cuda && !lease->own_stream && run->phase != PHASE_PREPARE;
    return may_borrow ? run->frame->allocator : NULL;
}

static DeviceBlock *take_block(const Lease *lease, const PhaseRun *run, size_t bytes, EinloomDeviceError *error) {
    const EinloomAllocator *lender = lender_for(lease, run);
    return lender ? device_block_borrow(lender, bytes, error)
                  : device_block_take(run->executable->device, bytes, lease->drive.stream, error);
}

static bool take_saved_area(const Lease *lease, const PhaseRun *run, EinloomDeviceError *error) {
    size_t bytes = area_bytes(run->image, run->image->header.saved_bytes[SIDE_DEVICE], run->slots);
    if (run->phase != PHASE_FORWARD || bytes <= BUFFER_ALIGNMENT)
        return true;
    return (*block_companion(run->frame->saved) = take_block(lease, run, bytes, error));
}

/* The workspace is laid out as: an empty tensor, the kernels' scratch memory, the tensors. */
static bool take_workspace(Lease *lease, const PhaseRun *run, EinloomDeviceError *error) {
    Device *device = run->executable->device;
    size_t scratch = scratch_bytes(run, SIDE_DEVICE);
    size_t tensors = area_bytes(run->image, routine_of(run)->workspace_bytes[SIDE_DEVICE], run->slots);
    if (device->is_cuda && scratch <= BUFFER_ALIGNMENT && tensors <= BUFFER_ALIGNMENT)
        return (lease->areas.empty_tensor = device_empty_tensor(device, EMPTY_TENSOR_BYTES, error));
    size_t tensors_at = (EMPTY_TENSOR_BYTES + scratch + WORKSPACE_ALIGNMENT - 1) & ~(size_t)(WORKSPACE_ALIGNMENT - 1);
    lease->workspace = take_block(lease, run, tensors_at + tensors, error);
    if (!lease->workspace)
        return false;
    lease->areas.empty_tensor = lease->workspace->address;
    lease->drive.scratch = lease->workspace->address + EMPTY_TENSOR_BYTES;
    lease->areas.workspace = lease->workspace->address + tensors_at;
    return true;
}

static DeviceBlock *saved_block(const PhaseRun *run) {
    return run->phase != PHASE_PREPARE && run->frame->saved ? *block_companion(run->frame->saved) : NULL;
}

static bool is_capturing(const Device *device, void *stream) {
    return device->is_cuda && cuda_is_capturing(device->table, stream);
}

/* The prepare phase must run now and once, so it stays out of a caller's graph. */
bool lease_begin(Lease *lease, const PhaseRun *run, EinloomDeviceError *error) {
    Device *device = run->executable->device;
    const Frame *frame = run->frame;
    *lease = (Lease){.drive.stream = frame->stream};
    if (device->is_cuda)
        cuda_sweep(device->table, frame->stream);
    if (!frame->has_stream || !device->table->record ||
        (run->phase == PHASE_PREPARE && is_capturing(device, frame->stream))) {
        if (!(lease->own_stream = device_stream_take(device, blank_error(error))))
            return false;
        lease->drive.stream = lease->own_stream->handle;
    }
    if (!take_saved_area(lease, run, error) || !take_workspace(lease, run, error))
        return false;
    DeviceBlock *saved = saved_block(run);
    if (saved && run->phase == PHASE_BACKWARD && saved->stream != lease->drive.stream)
        device_block_settle(device, saved);
    lease->areas.saved = saved ? saved->address : NULL;
    return true;
}

static bool mark_blocks(const Lease *lease, const PhaseRun *run, EinloomDeviceError *error) {
    Device *device = run->executable->device;
    DeviceBlock *blocks[] = {lease->workspace, saved_block(run)};
    for (int n = 0; n < COUNT_OF(blocks); n++)
        if (blocks[n] && !device_block_mark(device, blocks[n], lease->drive.stream, error))
            return false;
    return !device->is_cuda || prepared_mark(&run->executable->prepared, lease->drive.stream, error);
}

bool lease_end(Lease *lease, const PhaseRun *run, EinloomDeviceError *error) {
    Device *device = run->executable->device;
    void *stream = lease->drive.stream;
    EinloomDeviceError ignored;
    bool goes_on = !lease->own_stream && run->phase != PHASE_PREPARE && (error || is_capturing(device, stream));
    bool succeeded = !goes_on || mark_blocks(lease, run, error ? error : &ignored);
    if (lease->areas.empty_tensor && (!goes_on || !succeeded))
        succeeded &= device_finish(device->table, stream, error && succeeded ? error : &ignored);
    device_block_give(device, lease->workspace);
    if (lease->own_stream)
        device_stream_give(device, lease->own_stream);
    return succeeded;
}
