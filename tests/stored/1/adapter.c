#include <einloom_device.h>
#include <stdlib.h>

static void *prepare(const EinloomDevice *device, const EinloomOperation *use, EinloomDeviceError *error) {
    int64_t *sizes = malloc(3 * sizeof *sizes);
    if (sizes)
        sizes[0] = use->operands[0].shape[0], sizes[1] = use->operands[0].shape[1],
        sizes[2] = use->operands[1].shape[1];
    return sizes;
}

static bool run(const EinloomDevice *device, void *prepared, void *const *operands, void *stream,
                EinloomDeviceError *error) {
    const int64_t *sizes = prepared;
    float *c = operands[0], *a = operands[1], *b = operands[2];
    for (int64_t i = 0; i < sizes[0]; i++)
        for (int64_t j = 0; j < sizes[1]; j++, c++) {
            *c = 0;
            for (int64_t k = 0; k < sizes[2]; k++)
                *c += a[i * sizes[2] + k] * b[k * sizes[1] + j];
        }
    return true;
}

static void discard(const EinloomDevice *device, void *prepared) {
    free(prepared);
}

const EinloomDevice *einloom_device_open(const EinloomHost *host, int index, EinloomDeviceError *error) {
    static const EinloomOperator product = {
        "def product(c, a, b):\n    c[i, j] = sum(a[i, k] * b[k, j])\n", "f32", 0, prepare, run, discard};
    static const EinloomDevice tiny = {EINLOOM_DEVICE_VERSION, "tiny", .operators = &product, .operator_count = 1};
    return &tiny;
}
