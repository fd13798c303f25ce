/* Copies a tensor between its two buffers, which have the same strides. A copy that Einloom owns is filled in one
 * piece, gaps and all. The gaps in a caller's tensor are someone else's, so that is written run by run. */
#include "runtime/executable.h"

#include <stdlib.h>

typedef struct {
    int64_t extent, stride; /* The stride is in bytes, and is not negative. */
} Axis;

typedef struct {
    PhaseRun *phase_run;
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
        Device *device = transfer->phase_run->executable->device;
        device->tallies[transfer->to_device ? TALLY_BYTES_TO_DEVICE : TALLY_BYTES_TO_HOST] += transfer->run;
        return device->table->copy(device->table, transfer->to + offset, transfer->from + offset, (size_t)transfer->run,
                                   transfer->to_device ? EINLOOM_COPY_TO_DEVICE : EINLOOM_COPY_TO_HOST,
                                   transfer->stream, &transfer->phase_run->error);
    }
    for (int64_t n = 0; n < axes[count - 1].extent; n++)
        if (!copy_runs(transfer, axes, count - 1, offset + n * axes[count - 1].stride))
            return false;
    return true;
}

bool transfer_tensor(PhaseRun *run, const ImageKernel *transfer, void *stream) {
    const Image *image = run->image;
    const int32_t *buffers = image->indices.items + transfer->buffers.first;
    const ImageView *view = &image->views.items[transfer->views.first];
    Transfer copy = {.phase_run = run,
                     .stream = stream,
                     .to = run->addresses[buffers[0]],
                     .from = run->addresses[buffers[1]],
                     .to_device = transfer->side == SIDE_DEVICE,
                     .run = dtype_bytes(view->dtype)};
    Axis axes[MAX_RANK];
    int count = view->shape.count, joined = 0;
    int64_t lowest = 0;
    for (int n = 0; n < count; n++) {
        int64_t extent = formula_value(image, image->formulas.items[view->shape.first + n], run->slots);
        int64_t stride = formula_value(image, image->formulas.items[view->strides.first + n], run->slots) * copy.run;
        if (extent <= 0)
            return true;
        lowest += stride < 0 ? (extent - 1) * stride : 0;
        axes[n] = (Axis){extent, extent > 1 ? llabs(stride) : 0};
    }
    qsort(axes, (size_t)count, sizeof *axes, by_rising_stride);
    bool keeps_gaps = image->buffers.items[buffers[0]].area == AREA_INPUT;
    for (; joined < count && (!keeps_gaps || axes[joined].stride <= copy.run); joined++)
        copy.run += (axes[joined].extent - 1) * axes[joined].stride;
    return copy_runs(&copy, axes + joined, count - joined, lowest);
}
