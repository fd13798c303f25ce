/* An adapter for oneDNN 2: five operators, and no generated kernel. It computes in the host's memory. */
#include <dnnl.h>
#include <einloom_device.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { RESULT, FIRST, SECOND, OPERAND_COUNT };

static const EinloomHost *host;
static dnnl_engine_t engine;

/* Meanings. Images have their channels last, and weights are [filter, channel, row, column] with any strides. */

#define WINDOW "down: int, across: int, top: int, bottom: int, left: int, right: int):\n"
#define PADDED(x) "    padded = pad(" #x ", (top, bottom), (left, right), (0, 0))\n"

static const char gemm[] = "def gemm(c, a, b):\n"
                           "    c[i, j] = sum(a[i, k] * b[k, j])\n";

static const char product[] = "def product(c, a, b):\n"
                              "    c[n, i, j] = sum(a[n, i, k] * b[n, k, j])\n";

static const char convolution[] = "def convolution(y, x, w, " WINDOW PADDED(
    x) "    y[n, p, q, k] = sum(padded[n, down * p + r, across * q + s, c] * w[k, c, r, s])\n";

static const char image_gradient[] =
    "def image_gradient(dx, dy, w: [K, C, R, S], top: int, bottom: int, left: int, right: int):\n"
    "    assert top < R and bottom < R and left < S and right < S\n" PADDED(
        dy) "    dx[n, p, q, c] = sum(padded[n, p + r, q + s, k] * w[k, c, R - 1 - r, S - 1 - s])\n";

static const char weight_gradient[] = "def weight_gradient(dw, x, dy, " WINDOW PADDED(
    x) "    dw[k, c, r, s] = sum(padded[n, down * p + r, across * q + s, c] * dy[n, p, q, k])\n";

/* A prepared primitive. An operand that it wants in a layout of its own passes through a reorder. */

typedef struct {
    int role;
    dnnl_memory_t given, inner; /* The same, unless there is a reorder. */
    dnnl_primitive_t reorder;
    bool is_constant, is_reordered;
} Operand;

typedef struct {
    pthread_mutex_t lock; /* Its memories serve one run at a time. */
    dnnl_stream_t stream;
    dnnl_primitive_t primitive;
    Operand operands[OPERAND_COUNT];
} Prepared;

static bool check(dnnl_status_t status, EinloomDeviceError *error) {
    return status == dnnl_success ||
           host->fail(error,
                      status == dnnl_unimplemented ? "oneDNN has no code for it on this processor"
                                                   : "oneDNN gave status %d",
                      (int)status);
}

static void discard(const EinloomDevice *device, void *handle) {
    (void)device;
    Prepared *prepared = handle;
    for (Operand *operand = prepared->operands; operand < prepared->operands + OPERAND_COUNT; operand++) {
        if (operand->inner != operand->given)
            dnnl_memory_destroy(operand->inner);
        dnnl_memory_destroy(operand->given);
        dnnl_primitive_destroy(operand->reorder);
    }
    dnnl_primitive_destroy(prepared->primitive);
    dnnl_stream_destroy(prepared->stream);
    pthread_mutex_destroy(&prepared->lock);
    free(prepared);
}

/* oneDNN lists an image's axes as [batch, channel, row, column], whatever their order in memory. */
static dnnl_memory_desc_t describe(const EinloomTensor *tensor, bool is_image) {
    static const int image_axes[] = {0, 3, 1, 2};
    dnnl_dims_t shape, strides;
    for (int n = 0; n < tensor->rank; n++) {
        shape[n] = tensor->shape[is_image ? image_axes[n] : n];
        strides[n] = tensor->strides[is_image ? image_axes[n] : n];
    }
    dnnl_memory_desc_t memory = {0};
    dnnl_data_type_t type = tensor->dtype == EINLOOM_BF16 ? dnnl_bf16 : dnnl_f32;
    if (is_image)
        dnnl_memory_desc_init_by_tag(&memory, tensor->rank, shape, type, dnnl_nhwc);
    else
        dnnl_memory_desc_init_by_strides(&memory, tensor->rank, shape, type, strides);
    return memory;
}

static dnnl_memory_desc_t in_any_layout(dnnl_memory_desc_t memory) {
    dnnl_memory_desc_t any = {0};
    dnnl_memory_desc_init_by_tag(&any, memory.ndims, memory.dims, memory.data_type, dnnl_format_tag_any);
    return any;
}

static bool create_primitive(dnnl_primitive_t *primitive, dnnl_primitive_desc_t description,
                             EinloomDeviceError *error) {
    dnnl_status_t status = dnnl_primitive_create(primitive, description);
    dnnl_primitive_desc_destroy(description);
    return check(status, error);
}

static bool connect(Operand *operand, bool is_result, const dnnl_memory_desc_t *given, const dnnl_memory_desc_t *inner,
                    EinloomDeviceError *error) {
    if (!check(dnnl_memory_create(&operand->given, given, engine, DNNL_MEMORY_NONE), error))
        return false;
    if (dnnl_memory_desc_equal(given, inner)) {
        operand->inner = operand->given;
        return true;
    }
    dnnl_primitive_desc_t reorder;
    return check(dnnl_memory_create(&operand->inner, inner, engine, DNNL_MEMORY_ALLOCATE), error) &&
           check(dnnl_reorder_primitive_desc_create(&reorder, is_result ? inner : given, engine,
                                                    is_result ? given : inner, engine, NULL),
                 error) &&
           create_primitive(&operand->reorder, reorder, error);
}

/* `hint` describes the forward pass of a gradient, and is otherwise NULL. */
static void *prepare_described(const EinloomOperation *operation, const void *described, const void *hint,
                               const int *roles, const dnnl_memory_desc_t *memories, EinloomDeviceError *error) {
    dnnl_primitive_desc_t forward = NULL, description = NULL;
    const char *implementation = "";
    Prepared *prepared = calloc(1, sizeof *prepared);
    if (!prepared) {
        host->fail(error, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&prepared->lock, NULL);
    bool succeeded =
        (!hint || check(dnnl_primitive_desc_create(&forward, hint, NULL, engine, NULL), error)) &&
        check(dnnl_primitive_desc_create(&description, described, NULL, engine, forward), error) &&
        check(dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &implementation), error) &&
        (!strstr(implementation, "ref") || host->fail(error, "oneDNN has only its slow reference code for it")) &&
        check(dnnl_stream_create(&prepared->stream, engine, dnnl_stream_default_flags), error);
    for (int n = 0; n < OPERAND_COUNT && succeeded; n++) {
        prepared->operands[n] = (Operand){.role = roles[n], .is_constant = operation->operands[n].read_only};
        succeeded = connect(&prepared->operands[n], n == RESULT, &memories[n],
                            dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, roles[n]), error);
    }
    dnnl_primitive_desc_destroy(forward);
    if (succeeded && create_primitive(&prepared->primitive, description, error))
        return prepared;
    if (!succeeded)
        dnnl_primitive_desc_destroy(description);
    discard(NULL, prepared);
    return NULL;
}

static bool reorder(const Prepared *prepared, const Operand *operand, bool is_result, EinloomDeviceError *error) {
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, is_result ? operand->inner : operand->given},
                                   {DNNL_ARG_TO, is_result ? operand->given : operand->inner}};
    return !operand->reorder || check(dnnl_primitive_execute(operand->reorder, prepared->stream, 2, arguments), error);
}

static bool run(const EinloomDevice *device, void *handle, void *const *addresses, void *stream,
                EinloomDeviceError *error) {
    (void)device, (void)stream;
    Prepared *prepared = handle;
    dnnl_exec_arg_t arguments[OPERAND_COUNT];
    bool succeeded = true;
    pthread_mutex_lock(&prepared->lock);
    for (int n = 0; n < OPERAND_COUNT && succeeded; n++) {
        Operand *operand = &prepared->operands[n];
        arguments[n] = (dnnl_exec_arg_t){operand->role, operand->inner};
        succeeded = check(dnnl_memory_set_data_handle(operand->given, addresses[n]), error) &&
                    (n == RESULT || operand->is_reordered || reorder(prepared, operand, false, error));
        operand->is_reordered = succeeded && operand->is_constant;
    }
    succeeded = succeeded &&
                check(dnnl_primitive_execute(prepared->primitive, prepared->stream, OPERAND_COUNT, arguments), error) &&
                reorder(prepared, &prepared->operands[RESULT], true, error) &&
                check(dnnl_stream_wait(prepared->stream), error);
    pthread_mutex_unlock(&prepared->lock);
    return succeeded;
}

/* The operators. */

/* One large product of f32 matrices that change is quicker through oneDNN's BLAS call than through a primitive. */

typedef struct {
    int64_t rows, columns, depth, leading[2];
    char transposes[2];
} Gemm;

static void *prepare_gemm(const EinloomDevice *device, const EinloomOperation *operation, EinloomDeviceError *error) {
    (void)device;
    const EinloomTensor *operands = operation->operands;
    Gemm gemm = {
        .rows = operands[RESULT].shape[0], .columns = operands[RESULT].shape[1], .depth = operands[FIRST].shape[1]};
    for (int n = 0; n < 2; n++) {
        const int64_t *shape = operands[FIRST + n].shape, *strides = operands[FIRST + n].strides;
        bool is_transposed = strides[1] != 1 || strides[0] < shape[1];
        gemm.transposes[n] = is_transposed ? 'T' : 'N';
        gemm.leading[n] = strides[is_transposed];
        if (strides[!is_transposed] != 1 || gemm.leading[n] < shape[!is_transposed] || operands[FIRST + n].read_only) {
            host->fail(error, "an operand is frozen, or has neither rows nor columns contiguous");
            return NULL;
        }
    }
    Gemm *prepared = malloc(sizeof gemm);
    if (!prepared)
        host->fail(error, "out of memory");
    return prepared ? memcpy(prepared, &gemm, sizeof gemm) : NULL;
}

static bool run_gemm(const EinloomDevice *device, void *handle, void *const *addresses, void *stream,
                     EinloomDeviceError *error) {
    (void)device, (void)stream;
    const Gemm *gemm = handle;
    return check(dnnl_sgemm(gemm->transposes[0], gemm->transposes[1], gemm->rows, gemm->columns, gemm->depth, 1,
                            addresses[FIRST], gemm->leading[0], addresses[SECOND], gemm->leading[1], 0,
                            addresses[RESULT], gemm->columns),
                 error);
}

static void discard_gemm(const EinloomDevice *device, void *handle) {
    (void)device;
    free(handle);
}

static void *prepare_product(const EinloomDevice *device, const EinloomOperation *operation,
                             EinloomDeviceError *error) {
    (void)device;
    const EinloomTensor *operands = operation->operands;
    dnnl_memory_desc_t memories[] = {describe(&operands[RESULT], false), describe(&operands[FIRST], false),
                                     describe(&operands[SECOND], false)};
    dnnl_memory_desc_t weights = operands[SECOND].read_only ? in_any_layout(memories[SECOND]) : memories[SECOND];
    dnnl_matmul_desc_t matmul;
    if (!check(dnnl_matmul_desc_init(&matmul, &memories[FIRST], &weights, NULL, &memories[RESULT]), error))
        return NULL;
    return prepare_described(operation, &matmul, NULL, (int[]){DNNL_ARG_DST, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS}, memories,
                             error);
}

/* One convolution, of which an operator gives one of the three tensors. */
typedef struct {
    dnnl_memory_desc_t image, weights, result;
    dnnl_dims_t strides, before, after;
    dnnl_convolution_desc_t forward;
} Convolution;

static bool describe_forward(Convolution *c, const EinloomOperation *operation, EinloomDeviceError *error) {
    /* The forward pass reads its image in the operands' type, and a gradient's hint must too. */
    dnnl_memory_desc_t image = c->image, weights = c->weights = in_any_layout(c->weights);
    image.data_type = weights.data_type = operation->operands[FIRST].dtype == EINLOOM_BF16 ? dnnl_bf16 : dnnl_f32;
    return check(dnnl_convolution_forward_desc_init(&c->forward, dnnl_forward_training, dnnl_convolution_direct, &image,
                                                    &weights, NULL, &c->result, c->strides, c->before, c->after),
                 error);
}

static Convolution with_window(const int64_t *attributes) {
    return (Convolution){.strides = {attributes[0], attributes[1]},
                         .before = {attributes[2], attributes[4]},
                         .after = {attributes[3], attributes[5]}};
}

static void *prepare_convolution(const EinloomDevice *device, const EinloomOperation *operation,
                                 EinloomDeviceError *error) {
    (void)device;
    Convolution c = with_window(operation->attributes);
    dnnl_memory_desc_t memories[] = {c.result = describe(&operation->operands[RESULT], true),
                                     c.image = describe(&operation->operands[FIRST], true),
                                     c.weights = describe(&operation->operands[SECOND], false)};
    if (!describe_forward(&c, operation, error))
        return NULL;
    return prepare_described(operation, &c.forward, NULL, (int[]){DNNL_ARG_DST, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS},
                             memories, error);
}

static void *prepare_image_gradient(const EinloomDevice *device, const EinloomOperation *operation,
                                    EinloomDeviceError *error) {
    (void)device;
    const int64_t *padding = operation->attributes, *taps = operation->operands[SECOND].shape + 2;
    Convolution c = with_window((int64_t[]){1, 1, taps[0] - 1 - padding[0], taps[0] - 1 - padding[1],
                                            taps[1] - 1 - padding[2], taps[1] - 1 - padding[3]});
    dnnl_memory_desc_t memories[] = {c.image = describe(&operation->operands[RESULT], true),
                                     c.result = describe(&operation->operands[FIRST], true),
                                     c.weights = describe(&operation->operands[SECOND], false)};
    dnnl_convolution_desc_t backward;
    if (!describe_forward(&c, operation, error) ||
        !check(dnnl_convolution_backward_data_desc_init(&backward, dnnl_convolution_direct, &c.image, &c.weights,
                                                        &c.result, c.strides, c.before, c.after),
               error))
        return NULL;
    return prepare_described(operation, &backward, &c.forward,
                             (int[]){DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS}, memories, error);
}

static void *prepare_weight_gradient(const EinloomDevice *device, const EinloomOperation *operation,
                                     EinloomDeviceError *error) {
    (void)device;
    Convolution c = with_window(operation->attributes);
    dnnl_memory_desc_t memories[] = {c.weights = describe(&operation->operands[RESULT], false),
                                     c.image = describe(&operation->operands[FIRST], true),
                                     c.result = describe(&operation->operands[SECOND], true)};
    dnnl_convolution_desc_t backward;
    if (!describe_forward(&c, operation, error) ||
        !check(dnnl_convolution_backward_weights_desc_init(&backward, dnnl_convolution_direct, &c.image, &c.weights,
                                                           NULL, &c.result, c.strides, c.before, c.after),
               error))
        return NULL;
    return prepare_described(operation, &backward, &c.forward,
                             (int[]){DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_SRC, DNNL_ARG_DIFF_DST}, memories, error);
}

#define OPERATORS(dtypes)                                                                                              \
    {product, dtypes, 1 << FIRST | 1 << SECOND, prepare_product, run, discard},                                        \
        {convolution, dtypes, 1 << SECOND, prepare_convolution, run, discard},                                         \
        {image_gradient, dtypes, 1 << SECOND, prepare_image_gradient, run, discard}, {                                 \
        weight_gradient, dtypes, 1 << RESULT, prepare_weight_gradient, run, discard                                    \
    }

const EinloomDevice *einloom_device_open(const EinloomHost *given, int index, EinloomDeviceError *error) {
    static const EinloomOperator operators[] = {
        {gemm, "f32", 1 << FIRST | 1 << SECOND, prepare_gemm, run_gemm, discard_gemm},
        OPERATORS("f32"),
        OPERATORS("f32 bf16 bf16")};
    static const EinloomDevice onednn = {.version = EINLOOM_DEVICE_VERSION,
                                         .name = "onednn",
                                         .operators = operators,
                                         .operator_count = sizeof operators / sizeof *operators};
    host = given;
    if (index) {
        host->fail(error, "oneDNN has only one device here, the CPU");
        return NULL;
    }
    return check(dnnl_engine_create(&engine, dnnl_cpu, 0), error) ? &onednn : NULL;
}
