/* Drives a phase that uses a device. The calling thread queues the device's steps on one stream, and runs the host's
 * in between. */
#include "device/gpus.h"
#include "device/operators.h"
#include "runtime/executable.h"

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
    PhaseRun *run;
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
    if (!reports_alarm(driver->device) || !driver->run->frame->has_stream ||
        cuda_is_capturing(driver->table, driver->run->frame->stream))
        return true;
    return reports_collect(driver->device, &driver->run->failed_check, driver->error);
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

size_t launch_argument_bytes(const ImageKernel *kernel) {
    return sizeof(EinloomLaunch) + sizeof(int64_t) * (size_t)(kernel->buffers.count + kernel->integers.count);
}

static bool gather_launch(Driver *driver, const ImageKernel *kernel) {
    const PhaseRun *run = driver->run;
    size_t bytes = launch_argument_bytes(kernel);
    bool is_full =
        driver->gathered == driver->most_launches || driver->argument_bytes + bytes > driver->most_argument_bytes;
    if (is_full && !queue_gathered(driver))
        return false;
    EinloomLaunch *launch =
        (EinloomLaunch *)((char *)(driver->launches + driver->most_launches) + driver->argument_bytes);
    gather_arguments(run, kernel, run->slots, launch + 1);
    *launch = (EinloomLaunch){.kernel = run->executable->kernels.entries[kernel->code],
                              .buffers = (void **)(launch + 1),
                              .integers = (int64_t *)(launch + 1) + kernel->buffers.count,
                              .buffer_count = kernel->buffers.count,
                              .integer_count = kernel->integers.count,
                              .scratch = driver->drive->scratch,
                              .threads = 1,
                              .blocks = formula_value(run->image, kernel->grid, run->slots),
                              .block_threads = kernel->block_threads,
                              .shared_bytes = kernel->shared_bytes};
    if (!kernel->grid.count || launch->blocks > 0) {
        driver->argument_bytes += bytes;
        driver->launches[driver->gathered++] = launch;
    }
    return true;
}

/* On a caller's stream, the kernel reports to the host's memory, and nothing waits for it. */
static bool check_later(Driver *driver, const ImageKernel *kernel) {
    void **addresses = driver->run->addresses;
    return reports_locate(driver->device, &driver->run->executable->checks[kernel->check], &addresses[kernel->alarm],
                          &addresses[kernel->report], driver->error) &&
           gather_launch(driver, kernel);
}

/* A call that waits for the device anyway stops at a failed check, before it writes anything more. */
static bool check_now(Driver *driver, const ImageKernel *kernel) {
    const EinloomDevice *table = driver->table;
    const LoadedCheck *check = &driver->run->executable->checks[kernel->check];
    void *stream = driver->drive->stream, *report = driver->run->addresses[kernel->report];
    int64_t words[1 + check->shown_count];
    memset(words, 0, sizeof words);
    if (!queue_gathered(driver) ||
        !table->copy(table, report, words, sizeof words, EINLOOM_COPY_TO_DEVICE, stream, driver->error) ||
        !gather_launch(driver, kernel) || !queue_gathered(driver) ||
        !table->copy(table, words, report, sizeof words, EINLOOM_COPY_TO_HOST, stream, driver->error) ||
        !device_finish(table, stream, driver->error))
        return false;
    if (words[0]) {
        driver->run->failed_check = check;
        fill_message(driver->error->message, sizeof driver->error->message, check->message, words + 1,
                     check->shown_count);
    }
    return !words[0];
}

static bool run_operator(Driver *driver, int number) {
    const PhaseRun *run = driver->run;
    const ImageKernel *kernel = &run->image->kernels.items[number];
    const Preparation *preparation = run->executable->preparations[number];
    void *operands[MOST_VENDOR_OPERANDS];
    driver->uses_host |= !driver->table->allocate;
    for (int64_t repeat = 0; repeat < kernel->repeats; repeat++) {
        for (int n = 0; n < kernel->views.count; n++) {
            const ImageView *view = &run->image->views.items[kernel->views.first + n];
            int64_t offset = formula_value(run->image, view->offset, run->slots) + repeat * view->repeat_stride;
            char *start = run->addresses[run->image->indices.items[kernel->buffers.first + n]];
            operands[n] = start + offset * dtype_bytes(view->dtype);
        }
        driver->device->tallies[TALLY_OPERATOR_CALLS]++;
        if (!preparation->offer->run(driver->table, preparation->prepared, operands, driver->drive->stream,
                                     driver->error))
            return false;
    }
    return true;
}

static bool queue_transfer(Driver *driver, const ImageKernel *transfer) {
    if (driver->device->is_cuda && cuda_is_capturing(driver->table, driver->drive->stream))
        return device_failure(driver->error,
                              "a graph cannot capture this call, since it copies `%s` %s the host\n"
                              "help: pass only tensors that are on the GPU, and keep loop counts and returned "
                              "numbers independent of their elements",
                              image_string(driver->run->image, transfer->name),
                              transfer->side == SIDE_DEVICE ? "from" : "to");
    if (!queue_gathered(driver))
        return false;
    driver->uses_host = true;
    return transfer_tensor(driver->run, transfer, driver->drive->stream);
}

static bool queue(Driver *driver, int number) {
    const ImageKernel *kernel = &driver->run->image->kernels.items[number];
    if (kernel->kind == KERNEL_TRANSFER)
        return queue_transfer(driver, kernel);
    if (driver->table->allocate && !mark_use_of_host(driver))
        return false;
    if (kernel->kind == KERNEL_OPERATOR)
        return queue_gathered(driver) && run_operator(driver, number);
    if (kernel->check < 0)
        return gather_launch(driver, kernel);
    return driver->run->frame->has_stream ? check_later(driver, kernel) : check_now(driver, kernel);
}

/* Timing. */

static bool read_timings(Driver *driver, bool succeeded) {
    const EinloomDevice *table = driver->table;
    for (Timing *timing = driver->timings; timing < driver->timings + driver->timing_count; timing++) {
        succeeded = succeeded && table->wait(table, timing->end, driver->error);
        if (succeeded)
            note_time(driver->run, timing->kernel,
                      driver->origin_seconds + table->seconds_between(table, driver->origin, timing->start),
                      table->seconds_between(table, timing->start, timing->end));
        replace_event(driver, &timing->start, NULL);
        replace_event(driver, &timing->end, NULL);
    }
    driver->timing_count = 0;
    return succeeded;
}

static bool queue_timed(Driver *driver, int kernel) {
    if (!driver->table->record) {
        double start = monotonic_seconds();
        bool succeeded = queue(driver, kernel) && queue_gathered(driver);
        note_time(driver->run, kernel, start, monotonic_seconds() - start);
        return succeeded;
    }
    if (!driver->origin) {
        if (!(driver->origin = record(driver)) || !driver->table->wait(driver->table, driver->origin, driver->error))
            return false;
        driver->origin_seconds = monotonic_seconds();
    }
    Timing *timing = &driver->timings[driver->timing_count++];
    *timing = (Timing){.kernel = kernel, .start = record(driver)};
    return timing->start && queue(driver, kernel) && queue_gathered(driver) && (timing->end = record(driver)) &&
           (driver->timing_count < MOST_TIMINGS || read_timings(driver, true));
}

/* The walk. */

static bool drive_block(Driver *driver, Rows block);

static bool drive_loop(Driver *driver, const ImageStep *loop) {
    PhaseRun *run = driver->run;
    int64_t trips = formula_evaluate(run->image, loop->trips, run->slots, run->addresses).integer;
    for (int64_t trip = 0; trip < trips; trip++) {
        if (loop->proceeds.count && !formula_evaluate(run->image, loop->proceeds, run->slots, run->addresses).integer)
            break;
        run->slots[loop->item] = trip;
        if ((trip && run_should_stop(run)) || !drive_block(driver, loop->body))
            return false;
    }
    return true;
}

static bool drive_step(Driver *driver, const ImageStep *step) {
    PhaseRun *run = driver->run;
    if (step->kind == STEP_WAIT)
        return hand_to_host(driver);
    if (step->kind == STEP_HOST)
        return walk_block(run, step->body, step->is_shared ? driver->drive->threads : 1);
    if (step->kind == STEP_LOOP)
        return drive_loop(driver, step);
    if (is_skipped(run, step))
        return true;
    return run->seconds ? queue_timed(driver, step->item) : queue(driver, step->item);
}

static bool drive_block(Driver *driver, Rows block) {
    FOR_ROWS (step, driver->run->image->steps, block)
        if (!drive_step(driver, step))
            return false;
    return true;
}

/* Without the memory for more, a loop's trips are queued about one at a time. */
static void *make_room(Driver *driver) {
    LaunchRoom least = driver->run->executable->rooms[driver->run->phase];
    driver->most_launches = least.launches + LOOP_LAUNCHES;
    driver->most_argument_bytes = least.argument_bytes + LOOP_ARGUMENT_BYTES;
    size_t bytes = sizeof(void *) * (size_t)driver->most_launches + driver->most_argument_bytes;
    void *room = routine_of(driver->run)->has_loops && driver->table->launch_many ? malloc(bytes) : NULL;
    driver->launches = room ? room : driver->drive->launches;
    if (!room) {
        driver->most_launches = least.launches;
        driver->most_argument_bytes = least.argument_bytes;
    }
    return room;
}

bool drive_routine(PhaseRun *run, const Drive *drive) {
    Driver driver; /* Not zeroed: most of it is room for timings. */
    driver.run = run;
    driver.drive = drive;
    driver.device = run->executable->device;
    driver.table = driver.device->table;
    driver.error = blank_error(&run->error);
    driver.gathered = driver.timing_count = 0;
    driver.argument_bytes = 0;
    driver.uses_host = false;
    driver.event = driver.origin = NULL;
    void *room = make_room(&driver);
    bool succeeded = heed_alarm(&driver) && drive_block(&driver, routine_of(run)->steps) && hand_to_host(&driver);
    succeeded = read_timings(&driver, succeeded);
    replace_event(&driver, &driver.event, NULL);
    replace_event(&driver, &driver.origin, NULL);
    free(room);
    return succeeded;
}
