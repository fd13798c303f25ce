/* The adapter of the simulator. It has memory of its own, and its kernels are C for the host that drives machine.c. */
#include "machine.h"

#include <stdlib.h>
#include <string.h>

static const char target[] = {
#include "simulator.target.inc"
};

static const EinloomHost *host;
static _Atomic int64_t counts[COUNTER_COUNT];

typedef struct Kernel {
    struct Kernel *next;
    void *code;
    const int64_t *scratchpad_bytes;
} Kernel;

typedef struct {
    void *library;
    const int64_t *scratchpad_bytes;
    Kernel *kernels;
} Module;

static void unload(const EinloomDevice *device, void *handle) {
    (void)device;
    Module *module = handle;
    for (Kernel *next, *kernel = module->kernels; kernel; kernel = next) {
        next = kernel->next;
        free(kernel);
    }
    if (module->library)
        host->cpu->unload(host->cpu, module->library);
    free(module);
}

static bool connect(Module *module, EinloomDeviceError *error) {
    static const struct {
        const char *name;
        void (*function)(void);
    } wires[] = {
        {"start_load", (void (*)(void))start_load},           {"start_store", (void (*)(void))start_store},
        {"await_transfers", (void (*)(void))await_transfers}, {"clear_totals", (void (*)(void))clear_totals},
        {"multiply_blocks", (void (*)(void))multiply_blocks}, {"run_instructions", (void (*)(void))run_instructions},
    };
    for (size_t n = 0; n < sizeof wires / sizeof *wires; n++) {
        void (**variable)(void) = host->cpu->find(host->cpu, module->library, wires[n].name);
        if (variable)
            *variable = wires[n].function;
    }
    const int64_t *sizes = module->scratchpad_bytes = host->cpu->find(host->cpu, module->library, "scratchpad_bytes");
    return (sizes && sizes[INPUTS] && sizes[WEIGHTS] && sizes[TOTALS]) ||
           host->fail(error, "a target for the simulator needs three scratchpads and the `prelude` lines that "
                             "`einloom targets simulator` shows");
}

static void *load(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error) {
    Module *module = calloc(1, sizeof *module);
    if (!module) {
        host->fail(error, "out of memory");
        return NULL;
    }
    module->library = host->cpu->load(host->cpu, binary, length, error);
    if (module->library && connect(module, error))
        return module;
    unload(device, module);
    return NULL;
}

static void *find(const EinloomDevice *device, void *handle, const char *name) {
    (void)device;
    Module *module = handle;
    void *code = host->cpu->find(host->cpu, module->library, name);
    Kernel *kernel = code ? malloc(sizeof *kernel) : NULL;
    if (!kernel)
        return NULL;
    *kernel = (Kernel){module->kernels, code, module->scratchpad_bytes};
    return module->kernels = kernel;
}

static bool launch(const EinloomDevice *device, const EinloomLaunch *given, void *stream, EinloomDeviceError *error) {
    (void)device;
    const Kernel *kernel = given->kernel;
    EinloomLaunch on_host = *given;
    on_host.kernel = kernel->code;
    int64_t counted[COUNTER_COUNT] = {0};
    bool succeeded = machine_run(host, &on_host, kernel->scratchpad_bytes, counted, error);
    for (int n = 0; n < COUNTER_COUNT; n++)
        counts[n] += counted[n];
    *(int64_t *)stream += counted[COUNT_CYCLES];
    return succeeded;
}

/* Work is done at once, so an event is only a reading of the machine's own clock. */

static bool copy(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 void *stream, EinloomDeviceError *error) {
    (void)device, (void)direction, (void)error;
    memcpy(to, from, length);
    *(int64_t *)stream += (int64_t)length / DMA_BYTES_PER_CYCLE;
    return true;
}

static void *new_clock(int64_t cycles, EinloomDeviceError *error) {
    int64_t *clock = malloc(sizeof *clock);
    if (clock)
        *clock = cycles;
    else
        host->fail(error, "out of memory");
    return clock;
}

static void *create_stream(const EinloomDevice *device, EinloomDeviceError *error) {
    (void)device;
    return new_clock(0, error);
}

static void *record(const EinloomDevice *device, void *stream, EinloomDeviceError *error) {
    (void)device;
    return new_clock(*(int64_t *)stream, error);
}

static bool wait(const EinloomDevice *device, void *event, EinloomDeviceError *error) {
    (void)device, (void)event, (void)error;
    return true;
}

static double seconds_between(const EinloomDevice *device, void *earlier, void *later) {
    (void)device;
    return (double)(*(int64_t *)later - *(int64_t *)earlier) / HERTZ;
}

static void read_counters(const EinloomDevice *device, int64_t *values) {
    (void)device;
    for (int n = 0; n < COUNTER_COUNT; n++)
        values[n] = counts[n];
}

const EinloomDevice *einloom_device_open(const EinloomHost *given, int index, EinloomDeviceError *error) {
    static const char *const counter_names[COUNTER_COUNT + 1] = {"cycles", "matrix_cycles", "dma_bytes",
                                                                 "control_cycles"};
    static EinloomDevice simulator;
    if (index) {
        given->fail(error, "there is only one simulator");
        return NULL;
    }
    host = given;
    simulator = (EinloomDevice){.version = EINLOOM_DEVICE_VERSION,
                                .name = "simulator",
                                .allocate = host->cpu->allocate,
                                .release = host->cpu->release,
                                .copy = copy,
                                .create_stream = create_stream,
                                .record = record,
                                .wait = wait,
                                .seconds_between = seconds_between,
                                .release_event = host->cpu->release,
                                .target = target,
                                .identify = host->cpu->identify,
                                .compile = host->cpu->compile,
                                .load = load,
                                .unload = unload,
                                .find = find,
                                .launch = launch,
                                .counter_names = counter_names,
                                .read_counters = read_counters};
    return &simulator;
}
