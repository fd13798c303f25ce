/* A device for tests, with memory and streams that are as unforgiving as real ones: the host cannot read its
 * addresses, new memory holds rubbish, and queued work is not done until an event is waited for.
 *
 * TOY_KERNELS makes it compile kernels. TOY_MEANING gives it a matrix product. TOY_FAULT names a fault to have.
 * TOY_MAPS adds elementwise operators, of which the gradient of a ReLU has that expression. TOY_SECONDS offers the
 * product twice, and lists the time that it states for each. */
#include <einloom_device.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef TOY_NAME
#define TOY_NAME "toy"
#endif
#ifndef TOY_FAULT
#define TOY_FAULT ""
#endif
#define HAS(fault) (strcmp(TOY_FAULT, fault) == 0)

static const EinloomHost *host;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int64_t bytes_held, products;

/* Memory. An address is a real one with a bit set that no processor accepts. */

#define TAG ((uintptr_t)1 << 62)
enum { CAPACITY = 1 << 30, HEADER = 64 };

static void *real(const void *address) {
    if (!((uintptr_t)address & TAG))
        abort();
    return (void *)((uintptr_t)address ^ TAG);
}

static void *allocate(const EinloomDevice *device, size_t length, EinloomDeviceError *error) {
    if (length > (size_t)(CAPACITY - bytes_held)) {
        host->fail(error, "the toy is full");
        return NULL;
    }
    char *block = aligned_alloc(64, (length + 2 * HEADER + 63) / 64 * 64);
    memset(block, 0xFF, length + HEADER);
    bytes_held += *(int64_t *)block = (int64_t)length;
    return (void *)(((uintptr_t)block + HEADER + (HAS("misaligned") ? 8 : 0)) | TAG);
}

static void release(const EinloomDevice *device, void *address) {
    int64_t *block = (int64_t *)(((uintptr_t)real(address) - HEADER) & ~(uintptr_t)63);
    bytes_held -= *block;
    free(block);
}

/* Streams. */

typedef struct Task Task;
struct Task {
    Task *next;
    bool (*run)(Task *task, EinloomDeviceError *error);
    void *pointers[64];
    int64_t numbers[64];
    EinloomLaunch launch;
};

typedef struct {
    Task *first, **last;
} Stream;

typedef struct {
    Stream *stream;
    int holders;
    bool has_happened;
    double seconds;
} Event;

static void *create_stream(const EinloomDevice *device, EinloomDeviceError *error) {
    Stream *stream = calloc(1, sizeof *stream);
    stream->last = &stream->first;
    return stream;
}

static bool enqueue(Stream *stream, Task task) {
    Task *queued = memcpy(malloc(sizeof task), &task, sizeof task);
    pthread_mutex_lock(&lock);
    *stream->last = queued;
    stream->last = &queued->next;
    pthread_mutex_unlock(&lock);
    return true;
}

static bool happen(Task *task, EinloomDeviceError *error) {
    Event *event = task->pointers[0];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    event->has_happened = true;
    if (!--event->holders)
        free(event);
    return true;
}

static void *record(const EinloomDevice *device, void *stream, EinloomDeviceError *error) {
    Event *event = malloc(sizeof *event);
    *event = (Event){.stream = stream, .holders = 2};
    enqueue(stream, (Task){.run = happen, .pointers = {event}});
    return event;
}

static bool wait(const EinloomDevice *device, void *handle, EinloomDeviceError *error) {
    Event *event = handle;
    Stream *stream = event->stream;
    bool succeeded = true;
    pthread_mutex_lock(&lock);
    while (!event->has_happened && !HAS("hasty")) {
        Task *task = stream->first;
        if (!(stream->first = task->next))
            stream->last = &stream->first;
        succeeded &= task->run(task, error);
        free(task);
    }
    pthread_mutex_unlock(&lock);
    return succeeded;
}

static double seconds_between(const EinloomDevice *device, void *earlier, void *later) {
    double seconds = ((Event *)later)->seconds - ((Event *)earlier)->seconds;
    return HAS("milliseconds") ? 1e3 * seconds : seconds;
}

static void release_event(const EinloomDevice *device, void *handle) {
    Event *event = handle;
    pthread_mutex_lock(&lock);
    if (!--event->holders)
        free(event);
    pthread_mutex_unlock(&lock);
}

static bool move_bytes(Task *task, EinloomDeviceError *error) {
    memcpy(task->pointers[0], task->pointers[1], (size_t)task->numbers[0]);
    return true;
}

static bool copy(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 void *stream, EinloomDeviceError *error) {
    bool sends = direction == EINLOOM_COPY_TO_DEVICE;
    return enqueue(stream, (Task){.run = move_bytes,
                                  .pointers = {sends ? real(to) : to, sends ? (void *)from : real(from)},
                                  .numbers = {(int64_t)(HAS("whole_words") ? length / 4 * 4 : length)}});
}

/* Kernels. */

static bool run_kernel(Task *task, EinloomDeviceError *error) {
    task->launch.buffers = task->pointers;
    task->launch.integers = task->numbers;
    return host->cpu->launch(host->cpu, &task->launch, NULL, error);
}

static bool launch(const EinloomDevice *device, const EinloomLaunch *given, void *stream, EinloomDeviceError *error) {
    if (HAS("refuses") || given->buffer_count > 64 || given->integer_count > 64)
        return host->fail(error, "the toy is jammed");
    Task task = {.run = run_kernel, .launch = *given};
    task.launch.scratch = real(given->scratch);
    for (int n = 0; n < given->buffer_count; n++)
        task.pointers[n] = real(given->buffers[n]);
    for (int n = 0; n < given->integer_count && !HAS("no_integers"); n++)
        task.numbers[n] = given->integers[n];
    return enqueue(stream, task);
}

static const char target[] = "version = 1\nname = " TOY_NAME "\ndevice = " TOY_NAME "\n"
                             "[vector]\nbytes = 16\nregisters = 16\narithmetic_per_cycle = 2\n"
                             "arithmetic_latency = 4\nloads_per_cycle = 2\nfused_multiply_add = false\n"
                             "[parallel unit]\ncount = 1\nlaunch_cycles = 4000\n"
                             "[memory near]\nbytes = 32K\nbytes_per_cycle = 32\n"
                             "[memory far]\nbytes = 512K\nbytes_per_cycle = 16\n"
                             "[memory main]\nbytes_per_cycle = 8\n";

/* The matrix product. `numbers` holds its three sizes, and then the strides of c, a and b. */

static void *prepare(const EinloomDevice *device, const EinloomOperation *operation, EinloomDeviceError *error) {
    const EinloomTensor *operands = operation->operands;
    if (operands[1].shape[1] > 4096) {
        host->fail(error, "its depth is at most 4096");
        return NULL;
    }
    Task *task = calloc(1, sizeof *task);
    memcpy(task->numbers, operands[0].shape, 2 * sizeof(int64_t));
    task->numbers[2] = operands[1].shape[1] - HAS("short_sum");
    for (int n = 0; n < 3; n++)
        memcpy(task->numbers + 3 + 2 * n,
               HAS("no_strides") ? (int64_t[]){operands[n].shape[1], 1} : operands[n].strides, 2 * sizeof(int64_t));
    return task;
}

static bool multiply(Task *task, EinloomDeviceError *error) {
    const int64_t *sizes = task->numbers, *strides = sizes + 3;
    float *c = task->pointers[0], *a = task->pointers[1], *b = task->pointers[2];
    for (int64_t i = 0; i < sizes[0]; i++)
        for (int64_t j = 0; j < sizes[1]; j++) {
            float sum = HAS("accumulates") ? c[i * strides[0] + j * strides[1]] : 0;
            for (int64_t k = 0; k < sizes[2]; k++)
                sum += a[i * strides[2] + k * strides[3]] * b[k * strides[4] + j * strides[5]];
            c[i * strides[0] + j * strides[1]] = sum;
        }
    if (HAS("overruns"))
        c[(sizes[0] - 1) * strides[0] + (sizes[1] - 1) * strides[1] + 1] = 0;
    if (HAS("spoils_input"))
        a[0] = 0;
    if (HAS("crashes"))
        abort();
    products++;
    return !HAS("overheats") || host->fail(error, "the toy overheated");
}

static bool run(const EinloomDevice *device, void *prepared, void *const *operands, void *stream,
                EinloomDeviceError *error) {
    Task task = *(Task *)prepared;
    task.run = multiply;
    for (int n = 0; n < 3; n++)
        task.pointers[n] = real(operands[n]);
    return !HAS("silent") && enqueue(stream, task);
}

#ifdef TOY_SECONDS
static double operator_seconds(const EinloomDevice *device, int number, const EinloomOperation *operation) {
    return (double[]){TOY_SECONDS}[number];
}
#endif

/* Elementwise operators. `numbers` holds the count of elements, the first letter of the name, and the operands' count.
 */

static void *prepare_map(const EinloomDevice *device, const EinloomOperation *operation, EinloomDeviceError *error) {
    const EinloomTensor *result = operation->operands;
    Task *task = calloc(1, sizeof *task);
    task->numbers[0] = result->shape[0] * (result->rank > 1 ? result->shape[1] : 1);
    task->numbers[1] = operation->name[0];
    task->numbers[2] = operation->operand_count;
    task->numbers[3] = result->shape[result->rank - 1];
    return task;
}

static bool map(Task *task, EinloomDeviceError *error) {
    float *y = task->pointers[0], *a = task->pointers[1], *b = task->pointers[2];
    for (int64_t i = 0; i < task->numbers[0]; i++)
        switch (task->numbers[1]) {
        case 'c':
            y[i] = a[i];
            break;
        case 'r':
            y[i] = a[i] < 0 ? 0 : a[i];
            break;
        case 'g':
            y[i] = a[i] <= 0 ? 0 : b[i];
            break;
        case 's':
            y[i] = a[i] - b[i];
            break;
        default:
            y[i] = a[i] * b[i % task->numbers[3]];
        }
    return true;
}

static bool run_map(const EinloomDevice *device, void *prepared, void *const *operands, void *stream,
                    EinloomDeviceError *error) {
    Task task = *(Task *)prepared;
    task.run = map;
    for (int n = 0; n < task.numbers[2]; n++)
        task.pointers[n] = real(operands[n]);
    return enqueue(stream, task);
}

static void discard(const EinloomDevice *device, void *prepared) {
    free(prepared);
}

static void read_counters(const EinloomDevice *device, int64_t *values) {
    values[0] = products;
}

const EinloomDevice *einloom_device_open(const EinloomHost *given, int index, EinloomDeviceError *error) {
    static const char *const counter_names[] = {"products", NULL};
    static EinloomDevice toy;
    host = given;
    if (index > 0) {
        host->fail(error, "there is only one toy");
        return NULL;
    }
    toy = (EinloomDevice){.version = EINLOOM_DEVICE_VERSION + HAS("future"),
                          .name = TOY_NAME,
                          .allocate = allocate,
                          .release = HAS("no_release") ? NULL : release,
                          .copy = copy,
                          .create_stream = create_stream,
                          .record = record,
                          .wait = wait,
                          .seconds_between = seconds_between,
                          .release_event = release_event,
                          .counter_names = counter_names,
                          .read_counters = read_counters};
#ifdef TOY_KERNELS
    toy.target = target;
    toy.identify = host->cpu->identify;
    toy.compile = host->cpu->compile;
    toy.load = host->cpu->load;
    toy.unload = host->cpu->unload;
    toy.find = host->cpu->find;
    toy.launch = launch;
#endif
#ifdef TOY_MEANING
    static const EinloomOperator operators[] = {
        {TOY_MEANING, "f32", TOY_STRIDES, prepare, run, discard},
#ifdef TOY_SECONDS
        {"def second(c, a, b):\n    c[i, j] = sum(a[i, k] * b[k, j])\n", "f32", 0, prepare, run, discard},
#endif
#ifdef TOY_MAPS
        {"def copy(y, a):\n    y[i] = a[i]\n", "f32", 0, prepare_map, run_map, discard},
        {"def rectify(y, a):\n    y[i] = maximum(a[i], 0)\n", "f32", 0, prepare_map, run_map, discard},
        {"def gate(y, a, b):\n    y[i] = " TOY_MAPS "\n", "f32", 0, prepare_map, run_map, discard},
        {"def subtract(y, a, b):\n    y[i] = a[i] - b[i]\n", "f32", 0, prepare_map, run_map, discard},
        {"def times(y, a, b):\n    y[i, j] = a[i, j] * b[j]\n", "f32", 0, prepare_map, run_map, discard},
#endif
    };
    toy.operators = operators;
    toy.operator_count = sizeof operators / sizeof *operators;
#endif
#ifdef TOY_SECONDS
    toy.operator_seconds = operator_seconds;
#endif
    return &toy;
}
