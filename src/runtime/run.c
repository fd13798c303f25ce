/* Runs a phase: finds its sizes, its memory and its buffers' addresses, has its steps walked, and reports what went
 * wrong. */
#include "device/cpu.h"
#include "runtime/executable.h"
#include "scalar/scalar.h"

size_t area_bytes(const Image *image, Formula size, const int64_t *slots) {
    uint64_t bytes = (uint64_t)formula_value(image, size, slots), beyond = (uint64_t)1 << 50;
    return round_up_to_alignment(bytes < beyond ? bytes : beyond) + BUFFER_ALIGNMENT;
}

size_t scratch_bytes(const PhaseRun *run, Side side) {
    size_t most = BUFFER_ALIGNMENT;
    FOR_ROWS (size, run->image->formulas, routine_of(run)->scratch_bytes[side]) {
        size_t bytes = area_bytes(run->image, *size, run->slots);
        most = bytes > most ? bytes : most;
    }
    return most;
}

static void *buffer_address(const PhaseRun *run, int number, const Areas *areas) {
    const Image *image = run->image;
    const ImageBuffer *buffer = &image->buffers.items[number];
    FOR_ROWS (extent, image->formulas, buffer->doubtful_extents)
        if (formula_value(image, *extent, run->slots) <= 0)
            return areas->empty_tensor;
    if (buffer->area == AREA_INPUT)
        return run->frame->inputs[buffer->index];
    if (buffer->area == AREA_OUTPUT)
        return run->frame->outputs[buffer->index];
    if (buffer->area == AREA_LITERAL)
        return buffer->bytes ? image->bytes.items + buffer->index : areas->empty_tensor;
    if (buffer->area == AREA_PREPARED)
        return run->executable->prepared.addresses[number];
    char *start = buffer->area == AREA_SAVED ? areas->saved : areas->workspace;
    return start ? start + formula_value(image, buffer->offset, run->slots) : areas->empty_tensor;
}

static void find_addresses(PhaseRun *run, Side side, const Areas *areas) {
    FOR_ROWS (buffer, run->image->indices, routine_of(run)->buffers)
        if (run->image->buffers.items[*buffer].side == side)
            run->addresses[*buffer] = buffer_address(run, *buffer, areas);
}

bool run_should_stop(PhaseRun *run) {
    const Frame *frame = run->frame;
    if (!is_time_to_ask(frame, &run->asked_at))
        return false;
    run->was_stopped = call_without_workspace(frame->should_stop, frame->should_stop_data);
    return run->was_stopped;
}

/* Errors. */

static void report_failure(Context *context, void *data) {
    PhaseRun *run = data;
    if (run->was_stopped)
        fail(context, NOWHERE, "the call was interrupted");
    const LoadedCheck *check = run->failed_check;
    if (!check && run->executable->device)
        fail(context, NOWHERE, "the device `%s` failed: %s", run->executable->device->table->name,
             error_message(&run->error));
    fail_with_help(context, check ? check->span : NOWHERE, check ? check->help : NULL, "%s", run->error.message);
}

static void report_shortage(Context *context, void *bytes) {
    fail_with_help(context, NOWHERE, "use smaller tensors, such as a smaller batch",
                   "out of memory: cannot allocate %zu bytes for intermediate tensors", *(size_t *)bytes);
}

static bool lacks_memory(Context *errors, size_t bytes) {
    return attempt(errors, report_shortage, &bytes);
}

/* Steps. */

/* `room` is for the launches and their arguments. */
static bool run_with_device(PhaseRun *run, int threads, char *room) {
    Lease lease;
    bool succeeded = lease_begin(&lease, run, &run->error);
    find_addresses(run, SIDE_DEVICE, &lease.areas);
    lease.drive.launches = (const EinloomLaunch **)room;
    lease.drive.threads = threads;
    succeeded = succeeded && drive_routine(run, &lease.drive);
    return lease_end(&lease, run, succeeded ? &run->error : NULL) && succeeded;
}

static int count_threads(const PhaseRun *run) {
    int threads = routine_of(run)->is_threaded ? openmp_threads(&run->executable->openmp, run->executable->threads) : 1;
    int most = run->frame->most_threads;
    return most && most < threads ? most : threads;
}

/* The calling thread's memory is laid out as: an empty tensor, the addresses, a device's launches, an area for each
 * thread, the workspace. */
static bool run_steps(PhaseRun *run, Context *errors) {
    const ImageRoutine *routine = routine_of(run);
    if (!routine->steps.count)
        return true;
    LaunchRoom room = run->executable->rooms[run->phase];
    int threads = count_threads(run);
    run->thread_area_bytes = walk_table_bytes(run->executable) + scratch_bytes(run, SIDE_HOST);
    size_t launches_at = EMPTY_TENSOR_BYTES + round_up_to_alignment(sizeof(void *) * (size_t)run->image->buffers.count);
    size_t threads_at =
        launches_at + round_up_to_alignment(sizeof(void *) * (size_t)room.launches + room.argument_bytes);
    size_t workspace_at = threads_at + (size_t)threads * run->thread_area_bytes;
    size_t bytes = workspace_at + area_bytes(run->image, routine->workspace_bytes[SIDE_HOST], run->slots);
    char *memory = workspace_take(&cpu_device, bytes);
    if (!memory)
        return lacks_memory(errors, bytes);

    run->addresses = (void **)(memory + EMPTY_TENSOR_BYTES);
    run->thread_areas = memory + threads_at;
    void *saved = run->phase == PHASE_PREPARE ? NULL : run->frame->saved;
    find_addresses(run, SIDE_HOST, &(Areas){saved ? block_contents(saved) : NULL, memory + workspace_at, memory});
    bool succeeded = routine->uses_device ? run_with_device(run, threads, memory + launches_at)
                                          : walk_block(run, routine->steps, threads);
    return succeeded || attempt(errors, report_failure, run);
}

/* Phases. */

static bool run_prepare(Executable *executable, PhaseRun *run, Context *errors) {
    Prepared *prepared = &executable->prepared;
    size_t lacking = 0;
    run->is_skipped = prepared->is_skipped;
    bool succeeded = prepared_place(prepared, &lacking, &run->error);
    if (succeeded)
        succeeded = !prepared_has_work(prepared) || run_steps(run, errors);
    else if (lacking)
        lacks_memory(errors, lacking);
    else
        attempt(errors, report_failure, run);
    if (succeeded)
        prepared_publish(prepared);
    else
        prepared_release(prepared);
    return succeeded;
}

static bool run_forward(Executable *executable, PhaseRun *run, Frame *frame, Context *errors) {
    const Formula *sizes = run->image->header.saved_bytes;
    size_t bytes = area_bytes(run->image, sizes[SIDE_HOST], run->slots);
    bool saves = bytes > BUFFER_ALIGNMENT || area_bytes(run->image, sizes[SIDE_DEVICE], run->slots) > BUFFER_ALIGNMENT;
    frame->saved = saves ? pool_take(&executable->shared->saved_blocks, &cpu_device, bytes) : NULL;
    if (saves && !frame->saved)
        return lacks_memory(errors, bytes);
    if (run_steps(run, errors))
        return true;
    executable_recycle(executable, frame->saved);
    frame->saved = NULL;
    return false;
}

static void fill_slots(const PhaseRun *run) {
    const Image *image = run->image;
    for (int n = 0; n < image->header.slot_count; n++)
        run->slots[n] = run->frame->slots[n];
    FOR_ROWS (scalar, image->scalars, routine_of(run)->scalars)
        run->slots[scalar->slot] = scalar_read(run->frame->inputs[scalar->input], 0, scalar->dtype).integer;
    evaluate_sizes(image, run->slots);
}

bool executable_run(Executable *executable, Phase phase, Frame *frame, double *seconds, Context *errors) {
    int64_t slots[executable->slot_count + 1];
    PhaseRun run; /* Not zeroed: most of it is room for a message. */
    run.executable = executable;
    run.image = &executable->image;
    run.phase = phase;
    run.is_skipped = NULL;
    run.slots = slots;
    run.seconds = seconds;
    run.timeline = frame->timeline;
    run.frame = frame;
    run.asked_at = 0;
    run.was_stopped = false;
    run.failed_check = NULL;
    fill_slots(&run);
    if (phase == PHASE_PREPARE)
        return run_prepare(executable, &run, errors);
    return phase == PHASE_FORWARD ? run_forward(executable, &run, frame, errors) : run_steps(&run, errors);
}

void executable_recycle(Executable *executable, void *saved) {
    if (!saved)
        return;
    device_block_give(executable->device, *block_companion(saved));
    *block_companion(saved) = NULL;
    pool_give(&executable->shared->saved_blocks, &cpu_device, saved);
}
