/* Drives a phase that uses a device. The calling thread queues the device's steps on one stream, and runs the host's
 * in between. It waits for the device only where the host would otherwise touch memory that the device is using. */
#include "device/gpus.h"
#include "device/operators.h"
#include "ir/evaluate.h"
#include "ir/index.h"
#include "runtime/executable.h"
#include "runtime/reports.h"
#include "scalar/scalar.h"
#include "stage_passes/unattended.h"

#include <stdlib.h>
#include <string.h>

/* So many are timed before the device is waited for, which would leave it idle. */
enum { MOST_TIMINGS = 256 };

/* Room for the launches of many trips of a loop, which a device can then replay as one. */
enum { LOOP_LAUNCHES = 256, LOOP_ARGUMENT_BYTES = 64 << 10 };

typedef struct {
    int kernel;
    void *start, *end;
} Timing;

typedef struct {
    PhaseRun *call;
    const Drive *drive;
    Device *device;
    const EinloomDevice *table;
    EinloomDeviceError *error;

    const EinloomLaunch **launches; /* Those that are not queued yet. Their arguments follow the room for them. */
    int gathered, most_launches;
    size_t argument_bytes, most_argument_bytes;
    bool uses_host; /* Work queued since the last event uses the host's memory. */
    void *event;    /* After it, no work from before it does. */

    void *origin; /* An event that happened at `origin_seconds`. */
    double origin_seconds;
    Timing timings[MOST_TIMINGS];
    int timing_count;
} Driver;

/* Waiting. */

static void replace_event(Driver *driver, void **event, void *next) {
    if (*event)
        driver->table->release_event(driver->table, *event);
    *event = next;
}

static void *record(Driver *driver) {
    return driver->table->record(driver->table, driver->drive->stream, driver->error);
}

static bool mark_use_of_host(Driver *driver) {
    if (!driver->uses_host || !driver->table->record)
        return true;
    driver->uses_host = false;
    replace_event(driver, &driver->event, record(driver));
    return driver->event;
}

static bool queue_gathered(Driver *driver) {
    const EinloomDevice *table = driver->table;
    void *stream = driver->drive->stream;
    int count = driver->gathered;
    if (!count)
        return true;
    driver->gathered = 0;
    driver->argument_bytes = 0;
    driver->device->tallies[TALLY_LAUNCHES] += count;
    driver->uses_host |= !table->allocate;
    if (table->launch_many)
        return table->launch_many(table, driver->launches, count, stream, driver->error);
    for (int n = 0; n < count; n++)
        if (!table->launch(table, driver->launches[n], stream, driver->error))
            return false;
    return true;
}

/* A call on a caller's stream fails if a check has, in any such call. */
static bool heed_alarm(Driver *driver) {
    if (!reports_alarm(driver->device) || !driver->call->frame->has_stream ||
        cuda_is_capturing(driver->table, driver->call->frame->stream))
        return true;
    return reports_collect(driver->device, &driver->call->failed_check, driver->error);
}

static bool hand_to_host(Driver *driver) {
    if (!queue_gathered(driver) || !mark_use_of_host(driver))
        return false;
    bool succeeded =
        !driver->event || (driver->table->wait(driver->table, driver->event, driver->error) && heed_alarm(driver));
    replace_event(driver, &driver->event, NULL);
    return succeeded;
}

/* The device's steps. */

size_t launch_argument_bytes(const Step *step) {
    return sizeof(EinloomLaunch) + sizeof(int64_t) * (size_t)(step->buffer_count + step->integer_count);
}

static bool gather_launch(Driver *driver, const Step *step, const Kernel *kernel) {
    const PhaseRun *call = driver->call;
    size_t bytes = launch_argument_bytes(step);
    bool is_full =
        driver->gathered == driver->most_launches || driver->argument_bytes + bytes > driver->most_argument_bytes;
    if (is_full && !queue_gathered(driver))
        return false;
    EinloomLaunch *launch =
        (EinloomLaunch *)((char *)(driver->launches + driver->most_launches) + driver->argument_bytes);
    void **buffers = (void **)(launch + 1);
    int64_t *integers = (int64_t *)buffers + step->buffer_count;
    for (int n = 0; n < step->buffer_count; n++)
        buffers[n] = call->addresses[step->buffers[n]];
    for (int n = 0; n < step->integer_count; n++)
        integers[n] = call->slots[step->slots[n]];
    *launch = (EinloomLaunch){.kernel = call->executable->kernels[SIDE_DEVICE].entries[step->entry],
                              .buffers = buffers,
                              .integers = integers,
                              .buffer_count = step->buffer_count,
                              .integer_count = step->integer_count,
                              .scratch = driver->drive->scratch,
                              .threads = 1,
                              .blocks = kernel->blocks ? index_evaluate(kernel->blocks, call->slots) : 0,
                              .block_threads = kernel->block_threads,
                              .shared_bytes = kernel->shared_bytes};
    if (!kernel->blocks || launch->blocks > 0) {
        driver->argument_bytes += bytes;
        driver->launches[driver->gathered++] = launch;
    }
    return true;
}

/* On a caller's stream, the kernel reports to the host's memory, and nothing waits for it. */
static bool check_later(Driver *driver, const Step *step, const Kernel *kernel) {
    DeviceCheck *check = kernel->check;
    void **addresses = driver->call->addresses;
    return reports_locate(driver->device, check, &addresses[check->alarm->device_buffer],
                          &addresses[check->report->device_buffer], driver->error) &&
           gather_launch(driver, step, kernel);
}

/* A call that waits for the device anyway stops at a failed check, before it writes anything more. */
static bool check_now(Driver *driver, const Step *step, const Kernel *kernel) {
    const EinloomDevice *table = driver->table;
    const Node *check = kernel->check->node;
    void *stream = driver->drive->stream, *report = driver->call->addresses[kernel->check->report->device_buffer];
    int64_t words[1 + check->shown.count];
    memset(words, 0, sizeof words);
    if (!queue_gathered(driver) ||
        !table->copy(table, report, words, sizeof words, EINLOOM_COPY_TO_DEVICE, stream, driver->error) ||
        !gather_launch(driver, step, kernel) || !queue_gathered(driver) ||
        !table->copy(table, words, report, sizeof words, EINLOOM_COPY_TO_HOST, stream, driver->error) ||
        !device_finish(table, stream, driver->error))
        return false;
    if (words[0]) {
        driver->call->failed_check = check;
        format_report(driver->error, check, words);
    }
    return !words[0];
}

static bool run_operator(Driver *driver, const Step *step, const VendorCall *vendor) {
    const Preparation *preparation = driver->call->executable->preparations[step->kernel];
    void *operands[MOST_VENDOR_OPERANDS];
    driver->uses_host |= !driver->table->allocate;
    for (int64_t repeat = 0; repeat < vendor->repeats; repeat++) {
        for (int n = 0; n < vendor->operands.count; n++) {
            const VendorOperand *operand = &vendor->operands.items[n];
            int64_t offset = index_evaluate(operand->offset, driver->call->slots) + repeat * operand->repeat_stride;
            operands[n] =
                (char *)driver->call->addresses[step->buffers[n]] + offset * dtype_bytes(operand->tensor->dtype);
        }
        driver->device->tallies[TALLY_OPERATOR_CALLS]++;
        if (!preparation->offer->run(driver->table, preparation->prepared, operands, driver->drive->stream,
                                     driver->error))
            return false;
    }
    return true;
}

static bool queue(Driver *driver, const Step *step) {
    const Kernel *kernel = driver->call->executable->program->kernels.items[step->kernel];
    if (kernel->kind == KERNEL_TRANSFER) {
        if (driver->device->is_cuda && cuda_is_capturing(driver->table, driver->drive->stream))
            return device_failure(driver->error,
                                  "a graph cannot capture this call, since it copies `%s` %s the host\n"
                                  "help: pass only tensors that are on the GPU, and keep loop counts and returned "
                                  "numbers independent of their elements",
                                  kernel->parameters.items[0]->name, kernel->on_device ? "from" : "to");
        if (!queue_gathered(driver))
            return false;
        driver->uses_host = true;
        return transfer_tensor(driver->call, step, driver->drive->stream);
    }
    if (driver->table->allocate && !mark_use_of_host(driver))
        return false;
    if (kernel->kind == KERNEL_OPERATOR)
        return queue_gathered(driver) && run_operator(driver, step, kernel->vendor);
    if (!kernel->check)
        return gather_launch(driver, step, kernel);
    return driver->call->frame->has_stream ? check_later(driver, step, kernel) : check_now(driver, step, kernel);
}

/* Timing. */

static bool read_timings(Driver *driver, bool succeeded) {
    const EinloomDevice *table = driver->table;
    for (Timing *timing = driver->timings; timing < driver->timings + driver->timing_count; timing++) {
        succeeded = succeeded && table->wait(table, timing->end, driver->error);
        if (succeeded)
            note_time(driver->call, timing->kernel,
                      driver->origin_seconds + table->seconds_between(table, driver->origin, timing->start),
                      table->seconds_between(table, timing->start, timing->end));
        replace_event(driver, &timing->start, NULL);
        replace_event(driver, &timing->end, NULL);
    }
    driver->timing_count = 0;
    return succeeded;
}

static bool queue_timed(Driver *driver, const Step *step) {
    if (!driver->table->record) {
        double start = monotonic_seconds();
        bool succeeded = queue(driver, step) && queue_gathered(driver);
        note_time(driver->call, step->kernel, start, monotonic_seconds() - start);
        return succeeded;
    }
    if (!driver->origin) {
        if (!(driver->origin = record(driver)) || !driver->table->wait(driver->table, driver->origin, driver->error))
            return false;
        driver->origin_seconds = monotonic_seconds();
    }
    Timing *timing = &driver->timings[driver->timing_count++];
    *timing = (Timing){.kernel = step->kernel, .start = record(driver)};
    return timing->start && queue(driver, step) && queue_gathered(driver) && (timing->end = record(driver)) &&
           (driver->timing_count < MOST_TIMINGS || read_timings(driver, true));
}

/* The walk. */

static bool drive_steps(Driver *driver, Steps steps);

static Scalar read_scalar(const Tensor *tensor, void *data) {
    const PhaseRun *call = data;
    return scalar_read(call->addresses[tensor->buffer], 0, tensor->dtype);
}

static bool drive_loop(Driver *driver, const Step *step) {
    const Expr *counter = step->node->counter;
    if (counter->extent->has_load && !hand_to_host(driver))
        return false;
    int64_t trips = evaluate(counter->extent, &(Environment){driver->call->slots, read_scalar, driver->call}).integer;
    for (int64_t trip = 0; trip < trips; trip++) {
        driver->call->slots[counter->slot] = trip;
        if ((trip && call_should_stop(driver->call)) || !drive_steps(driver, step->body))
            return false;
    }
    return true;
}

/* A check of integers alone need not wait for the device, nor interrupt a run of launches. */
static bool touches_memory(Steps steps) {
    FOR_EACH (step, steps) {
        if (step->kind != COMMAND_CHECK || step->node->value->has_load)
            return true;
        FOR_EACH (shown, step->node->shown)
            if ((*shown)->has_load)
                return true;
    }
    return false;
}

static bool run_on_host(Driver *driver, Steps steps) {
    bool is_threaded = false;
    FOR_EACH (step, steps)
        is_threaded |= step->is_shared;
    return (!touches_memory(steps) || hand_to_host(driver)) &&
           walk_call(driver->call, steps, is_threaded ? driver->drive->threads : 1);
}

static bool drive_steps(Driver *driver, Steps steps) {
    for (int n = 0, end; n < steps.count; n = end) {
        Step *step = &steps.items[n];
        for (end = n + 1; end < steps.count && !step->uses_device && !steps.items[end].uses_device;)
            end++;
        bool succeeded = !step->uses_device           ? run_on_host(driver, (Steps){step, end - n, 0})
                         : step->kind == COMMAND_LOOP ? drive_loop(driver, step)
                         : driver->call->seconds      ? queue_timed(driver, step)
                                                      : queue(driver, step);
        if (!succeeded)
            return false;
    }
    return true;
}

static void read_passed_scalars(PhaseRun *call) {
    const Program *program = call->executable->program;
    FOR_EACH (scalar, program->scalars) {
        if (!scalar->is_read_in[call->routine - call->executable->routines])
            continue;
        DType bits = dtype_of_bits(program->graph->inputs.items[scalar->input].tensor->dtype);
        call->slots[scalar->slot] = scalar_read(call->frame->inputs[scalar->input], 0, bits).integer;
    }
}

/* Without the memory for more, a loop's trips are queued about one at a time. */
static void *make_room(Driver *driver) {
    const Routine *routine = driver->call->routine;
    driver->most_launches = routine->device_launches + LOOP_LAUNCHES;
    driver->most_argument_bytes = routine->argument_bytes + LOOP_ARGUMENT_BYTES;
    size_t bytes = sizeof(void *) * (size_t)driver->most_launches + driver->most_argument_bytes;
    void *room = routine->has_loops && driver->table->launch_many ? malloc(bytes) : NULL;
    driver->launches = room ? room : driver->drive->launches;
    if (!room) {
        driver->most_launches = routine->device_launches;
        driver->most_argument_bytes = routine->argument_bytes;
    }
    return room;
}

bool drive_call(PhaseRun *call, const Drive *drive) {
    Driver driver; /* Not zeroed: most of it is room for timings. */
    driver.call = call;
    driver.drive = drive;
    driver.device = call->executable->device;
    driver.table = driver.device->table;
    driver.error = blank_error(&call->error);
    driver.gathered = driver.timing_count = 0;
    driver.argument_bytes = 0;
    driver.uses_host = false;
    driver.event = driver.origin = NULL;
    call->failed_check = NULL;
    void *room = make_room(&driver);
    read_passed_scalars(call);
    bool succeeded = heed_alarm(&driver) && drive_steps(&driver, call->routine->steps) && hand_to_host(&driver);
    succeeded = read_timings(&driver, succeeded);
    replace_event(&driver, &driver.event, NULL);
    replace_event(&driver, &driver.origin, NULL);
    free(room);
    return succeeded;
}
