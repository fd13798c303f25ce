/* What a phase borrows from its device: a stream, a workspace, and the areas that outlast the phase. */
#include "runtime/executable.h"

static bool take_lasting_area(Executable *executable, Phase phase, const Frame *frame, void *stream,
                              EinloomDeviceError *error) {
    const AreaSizes *sizes = &executable->program->device_bytes;
    size_t bytes = area_bytes(phase == PHASE_PREPARE ? sizes->prepared : sizes->saved, frame->slots);
    if (phase == PHASE_BACKWARD || bytes <= BUFFER_ALIGNMENT)
        return true;
    DeviceBlock **block = phase == PHASE_PREPARE ? &executable->device_prepared : block_companion(frame->saved);
    return *block || (*block = device_block_take(executable->device, bytes, stream, error));
}

static DeviceBlock *saved_block(Phase phase, const Frame *frame) {
    return phase != PHASE_PREPARE && frame->saved ? *block_companion(frame->saved) : NULL;
}

/* The workspace is laid out as: an empty tensor, the kernels' scratch memory, the tensors. */
bool lease_begin(Lease *lease, Executable *executable, Phase phase, const Frame *frame, EinloomDeviceError *error) {
    Device *device = executable->device;
    *lease = (Lease){.drive.stream = frame->stream};
    if (!frame->has_stream || !device->table->record) {
        if (!(lease->own_stream = device_stream_take(device, blank_error(error))))
            return false;
        lease->drive.stream = lease->own_stream->handle;
    }
    void *stream = lease->drive.stream;
    size_t tensors_at =
        EMPTY_TENSOR_BYTES + scratch_bytes(&executable->routines[phase].scratch[SIDE_DEVICE], frame->slots);
    size_t bytes = tensors_at + area_bytes(executable->program->device_bytes.workspace[phase], frame->slots);
    if (!take_lasting_area(executable, phase, frame, stream, error) ||
        !(lease->workspace = device_block_take(device, bytes, stream, error)))
        return false;
    DeviceBlock *saved = saved_block(phase, frame);
    if (saved && phase == PHASE_BACKWARD && saved->stream != stream)
        device_block_settle(device, saved);
    lease->drive.scratch = lease->workspace->address + EMPTY_TENSOR_BYTES;
    lease->areas.empty_tensor = lease->workspace->address;
    lease->areas.starts[AREA_PREPARED] = executable->device_prepared ? executable->device_prepared->address : NULL;
    lease->areas.starts[AREA_SAVED] = saved ? saved->address : NULL;
    lease->areas.starts[AREA_WORKSPACE] = lease->workspace->address + tensors_at;
    return true;
}

bool lease_end(Lease *lease, Executable *executable, Phase phase, const Frame *frame, EinloomDeviceError *error) {
    Device *device = executable->device;
    DeviceBlock *saved = saved_block(phase, frame);
    void *stream = lease->drive.stream;
    EinloomDeviceError ignored;
    bool succeeded = true, goes_on = error && !lease->own_stream && phase != PHASE_PREPARE;
    if (goes_on)
        succeeded = device_block_mark(device, lease->workspace, stream, error) &&
                    (!saved || device_block_mark(device, saved, stream, error));
    if (lease->workspace && (!goes_on || !succeeded))
        succeeded &= device_finish(device->table, stream, error && succeeded ? error : &ignored);
    device_block_give(device, lease->workspace);
    if (lease->own_stream)
        device_stream_give(device, lease->own_stream);
    return succeeded;
}
