#include "tune/sample.h"

#include "cost/work.h"
#include "program/program.h"
#include "scalar/scalar.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SLACK_BYTES = 256 };

/* Samples use huge pages, as the runtime's own memory does, since small pages land in the caches unevenly. */
static char *allocate(Arena *arena, size_t bytes) {
    arena_expect_much(arena);
    char *block = arena_allocate(arena, bytes + SLACK_BYTES + BUFFER_ALIGNMENT);
    return block + (-(uintptr_t)block & (BUFFER_ALIGNMENT - 1));
}

Sample sample_new(Arena *arena, const Tensor *tensor, const int64_t *slots) {
    double below = 0, above = 1, elements = 1, row = 1;
    for (int axis = tensor->shape.count - 1; axis >= 0; axis--) {
        const Expr *stride = tensor->strides.count ? tensor->strides.items[axis] : NULL;
        double extent = size_at(tensor->shape.items[axis], slots), last = fmax(0, extent - 1);
        if (stride && stride->max < 0)
            below -= last * (double)stride->max;
        else
            above += last * (stride ? size_at(stride, slots) : elements);
        row = fmax(1, elements);
        elements *= extent;
    }
    size_t width = (size_t)dtype_bytes(tensor->dtype), bytes = (size_t)(below + above) * width;
    return (Sample){.dtype = tensor->dtype,
                    .start = allocate(arena, bytes),
                    .bytes = bytes,
                    .origin = (size_t)below * width,
                    .scale = exp2(-round(log2(row) / 2)),
                    .is_vector = row == 1};
}

Sample sample_copy(Arena *arena, const Sample *sample) {
    Sample copy = *sample;
    copy.start = memcpy(allocate(arena, sample->bytes), sample->start, sample->bytes);
    return copy;
}

void *sample_address(const Sample *sample) {
    return sample->start + sample->origin;
}

static int64_t element_count(const Sample *sample) {
    return (int64_t)sample->bytes / dtype_bytes(sample->dtype);
}

void sample_fill(const Sample *sample, unsigned seed, bool is_positive) {
    enum { PERIOD = 4099 }; /* A prime, so that no row repeats another. */
    unsigned short rng[3] = {(unsigned short)seed, (unsigned short)(seed >> 16), 1};
    for (int64_t n = 0; n < PERIOD && n < element_count(sample); n++) {
        long roll = nrand48(rng);
        Scalar value = {.integer = roll >> 8 & 1};
        if (dtype_is_float(sample->dtype))
            value.real = (double)(1 + roll % 8) / 8 * sample->scale *
                         (is_positive || sample->is_vector || value.integer ? 1 : -1);
        scalar_write(sample->start, n, sample->dtype, value);
    }
    size_t period = PERIOD * (size_t)dtype_bytes(sample->dtype);
    for (size_t done = period; done < sample->bytes; done += period)
        memcpy(sample->start + done, sample->start, sample->bytes - done < period ? sample->bytes - done : period);
}

static double real_at(const Sample *sample, int64_t position) {
    return scalar_read(sample->start, position, sample->dtype).real;
}

bool sample_is_finite(const Sample *sample) {
    for (int64_t n = 0; dtype_is_float(sample->dtype) && n < element_count(sample); n++)
        if (!isfinite(real_at(sample, n)))
            return false;
    return true;
}

bool samples_agree(const Sample *expected, const Sample *actual) {
    if (memcmp(expected->start, actual->start, expected->bytes) == 0)
        return true;
    if (!dtype_is_float(expected->dtype))
        return false;
    double largest = 0, worst = 0;
    for (int64_t n = 0, count = element_count(expected); n < count; n++) {
        double wanted = real_at(expected, n), got = real_at(actual, n);
        if (isfinite(wanted) && isfinite(got)) {
            largest = fmax(largest, fabs(wanted));
            worst = fmax(worst, fabs(wanted - got));
        } else if (wanted != got && !(isnan(wanted) && isnan(got))) {
            return false;
        }
    }
    /* Allow a few thousand roundings of the largest element. A half type is rounded only once, so it gets two. */
    return worst <= largest * (dtype_is_half(expected->dtype) ? 0x1p-6 : expected->dtype == DTYPE_F32 ? 2e-4 : 1e-12);
}
