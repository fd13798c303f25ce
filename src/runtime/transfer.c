/* Copies a tensor between its two buffers, which have the same strides. A copy that Einloom owns is filled in one
 * piece, gaps and all. The gaps in a caller's tensor are someone else's, so that is written run by run. */
#include "ir/index.h"
#include "runtime/executable.h"

#include <stdlib.h>

typedef struct {
    int64_t extent, stride; /* The stride is in bytes, and is not negative. */
} Axis;

typedef struct {
    PhaseRun *call;
    void *stream;
    char *to;
    const char *from;
    bool to_device;
    int64_t run; /* Bytes. */
} Transfer;

static int by_rising_stride(const void *left, const void *right) {
    int64_t a = ((const Axis *)left)->stride, b = ((const Axis *)right)->stride;
    return (a > b) - (a < b);
}

static bool copy_runs(const Transfer *transfer, const Axis *axes, int count, int64_t offset) {
    if (!count) {
        Device *device = transfer->call->executable->device;
        device->tallies[transfer->to_device ? TALLY_BYTES_TO_DEVICE : TALLY_BYTES_TO_HOST] += transfer->run;
        return device->table->copy(device->table, transfer->to + offset, transfer->from + offset, (size_t)transfer->run,
                                   transfer->to_device ? EINLOOM_COPY_TO_DEVICE : EINLOOM_COPY_TO_HOST,
                                   transfer->stream, &transfer->call->error);
    }
    for (int64_t n = 0; n < axes[count - 1].extent; n++)
        if (!copy_runs(transfer, axes, count - 1, offset + n * axes[count - 1].stride))
            return false;
    return true;
}

bool transfer_tensor(PhaseRun *call, const Step *step, void *stream) {
    const Program *program = call->executable->program;
    const Kernel *kernel = program->kernels.items[step->kernel];
    const Tensor *tensor = kernel->parameters.items[0];
    Transfer transfer = {.call = call,
                         .stream = stream,
                         .to = call->addresses[step->buffers[0]],
                         .from = call->addresses[step->buffers[1]],
                         .to_device = kernel->on_device,
                         .run = dtype_bytes(tensor->dtype)};
    Axis axes[MAX_RANK];
    int count = tensor->shape.count, joined = 0;
    int64_t lowest = 0;
    for (int n = 0; n < count; n++) {
        int64_t extent = index_evaluate(tensor->shape.items[n], call->slots);
        int64_t stride = index_evaluate(tensor->strides.items[n], call->slots) * transfer.run;
        if (extent <= 0)
            return true;
        lowest += stride < 0 ? (extent - 1) * stride : 0;
        axes[n] = (Axis){extent, extent > 1 ? llabs(stride) : 0};
    }
    qsort(axes, (size_t)count, sizeof *axes, by_rising_stride);
    bool keeps_gaps = program->buffers.items[step->buffers[0]].area == AREA_INPUT;
    for (; joined < count && (!keeps_gaps || axes[joined].stride <= transfer.run); joined++)
        transfer.run += (axes[joined].extent - 1) * axes[joined].stride;
    return copy_runs(&transfer, axes + joined, count - joined, lowest);
}
