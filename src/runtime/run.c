/* Runs a phase: finds its memory and its buffers' addresses, has its steps walked, and reports what went wrong. */
#include "device/cpu.h"
#include "ir/index.h"
#include "runtime/executable.h"

#include <time.h>

static int64_t value_of(const Expr *x, const int64_t *slots) {
    return x->op == OP_CONSTANT ? x->value.integer : index_evaluate(x, slots);
}

size_t area_bytes(const Expr *size, const int64_t *slots) {
    uint64_t bytes = size ? (uint64_t)value_of(size, slots) : 0, beyond = (uint64_t)1 << 50;
    return round_up_to_alignment(bytes < beyond ? bytes : beyond) + BUFFER_ALIGNMENT;
}

size_t scratch_bytes(const Scratch *scratch, const int64_t *slots) {
    size_t most = round_up_to_alignment((size_t)scratch->fixed) + BUFFER_ALIGNMENT;
    FOR_EACH (size, scratch->varying) {
        size_t bytes = area_bytes(*size, slots);
        most = bytes > most ? bytes : most;
    }
    return most;
}

static void *address_of(const Binding *binding, const Frame *frame, const Areas *areas) {
    FOR_EACH (extent, binding->doubtful_extents)
        if (value_of(*extent, frame->slots) <= 0)
            return areas->empty_tensor;
    const Buffer *place = &binding->place;
    if (place->area == AREA_INPUT)
        return frame->inputs[place->index];
    if (place->area == AREA_OUTPUT)
        return frame->outputs[place->index];
    if (place->area == AREA_LITERAL)
        return place->data ? (void *)place->data : areas->empty_tensor;
    char *start = areas->starts[place->area];
    return start ? start + value_of(place->offset, frame->slots) : areas->empty_tensor;
}

bool call_should_stop(PhaseRun *call) {
    const Frame *frame = call->frame;
    if (!is_time_to_ask(frame, &call->asked_at))
        return false;
    call->was_stopped = call_without_workspace(frame->should_stop, frame->should_stop_data);
    return call->was_stopped;
}

static void report_failure(Context *context, void *data) {
    PhaseRun *call = data;
    if (call->was_stopped)
        fail(context, NOWHERE, "the call was interrupted");
    const Node *check = call->failed_check;
    if (!check && call->executable->device)
        fail(context, NOWHERE, "the device `%s` failed: %s", call->executable->device->table->name,
             error_message(&call->error));
    fail_with_help(context, check ? check->span : NOWHERE, check ? check->help : NULL, "%s", call->error.message);
}

static void report_shortage(Context *context, void *bytes) {
    fail_with_help(context, NOWHERE, "use smaller tensors, such as a smaller batch",
                   "out of memory: cannot allocate %zu bytes for intermediate tensors", *(size_t *)bytes);
}

static bool lacks_memory(Context *errors, size_t bytes) {
    return attempt(errors, report_shortage, &bytes);
}

/* Allocates the area that the phase writes for later ones. */
static bool allocate_lasting_area(Executable *executable, Phase phase, Frame *frame, Context *errors) {
    const EinloomDevice *device = &cpu_device;
    const Program *program = executable->program;
    if (phase == PHASE_PREPARE && !executable->prepared) {
        size_t bytes = area_bytes(program->prepared_bytes, frame->slots);
        executable->prepared = device->allocate(device, bytes, NULL);
        return executable->prepared || lacks_memory(errors, bytes);
    }
    if (phase != PHASE_FORWARD)
        return true;
    size_t bytes = area_bytes(program->saved_bytes, frame->slots);
    bool saves = bytes > BUFFER_ALIGNMENT || area_bytes(program->device_bytes.saved, frame->slots) > BUFFER_ALIGNMENT;
    frame->saved = saves ? pool_take(&executable->saved_blocks, device, bytes) : NULL;
    return !saves || frame->saved || lacks_memory(errors, bytes);
}

/* `room` is for the launches and their arguments. */
static bool run_with_device(Executable *executable, Phase phase, const Frame *frame, PhaseRun *call, int threads,
                            char *room) {
    Lease lease;
    call->failed_check = NULL;
    bool succeeded = lease_begin(&lease, executable, phase, frame, &call->error);
    FOR_EACH (binding, call->routine->bindings)
        if (binding->place.side == SIDE_DEVICE)
            call->addresses[binding->buffer] = address_of(binding, frame, &lease.areas);
    int64_t slots[executable->slot_count + 1]; /* The frame's are only read. */
    for (int n = 0; n < executable->slot_count; n++)
        slots[n] = frame->slots[n];
    call->slots = slots;
    lease.drive.launches = (const EinloomLaunch **)room;
    lease.drive.arguments = (char *)(lease.drive.launches + call->routine->device_launches);
    lease.drive.threads = threads;
    succeeded = succeeded && drive_call(call, &lease.drive);
    call->slots = frame->slots;
    return lease_end(&lease, executable, phase, frame, succeeded ? &call->error : NULL) && succeeded;
}

/* The calling thread's memory is laid out as: an empty tensor, the addresses, a device's launches, an area for each
 * thread, the workspace. */
static bool run_steps(Executable *executable, Phase phase, const Frame *frame, double *seconds, Context *errors) {
    const Program *program = executable->program;
    const Routine *routine = &executable->routines[phase];
    int threads = routine->is_threaded ? openmp_threads(&executable->openmp, executable->threads) : 1;
    if (frame->most_threads && frame->most_threads < threads)
        threads = frame->most_threads;
    size_t thread_bytes = walk_table_bytes(executable) + scratch_bytes(&routine->scratch[SIDE_HOST], frame->slots);
    size_t launches_at = EMPTY_TENSOR_BYTES + round_up_to_alignment(sizeof(void *) * (size_t)program->buffers.count);
    size_t threads_at = launches_at + round_up_to_alignment(sizeof(void *) * (size_t)routine->device_launches +
                                                            routine->argument_bytes);
    size_t workspace_at = threads_at + (size_t)threads * thread_bytes;
    size_t bytes = workspace_at + area_bytes(program->workspace_bytes[phase], frame->slots);
    char *memory = workspace_take(&cpu_device, bytes);
    if (!memory)
        return lacks_memory(errors, bytes);

    PhaseRun call; /* Not zeroed: most of it is room for a message. */
    call.executable = executable;
    call.routine = routine;
    call.slots = frame->slots;
    call.addresses = (void **)(memory + EMPTY_TENSOR_BYTES);
    call.seconds = seconds;
    call.timeline = frame->timeline;
    call.thread_areas = memory + threads_at;
    call.thread_area_bytes = thread_bytes;
    call.frame = frame;
    call.asked_at = 0;
    call.was_stopped = false;
    Areas areas = {.empty_tensor = memory};
    areas.starts[AREA_PREPARED] = executable->prepared;
    areas.starts[AREA_SAVED] = phase != PHASE_PREPARE && frame->saved ? block_contents(frame->saved) : NULL;
    areas.starts[AREA_WORKSPACE] = memory + workspace_at;
    FOR_EACH (binding, routine->bindings)
        call.addresses[binding->buffer] = address_of(binding, frame, &areas);
    bool succeeded = routine->uses_device
                         ? run_with_device(executable, phase, frame, &call, threads, memory + launches_at)
                         : walk_call(&call, routine->steps, threads);
    return succeeded || attempt(errors, report_failure, &call);
}

bool executable_run(Executable *executable, Phase phase, Frame *frame, double *seconds, Context *errors) {
    if (!allocate_lasting_area(executable, phase, frame, errors))
        return false;
    if (!executable->routines[phase].steps.count || run_steps(executable, phase, frame, seconds, errors))
        return true;
    if (phase == PHASE_FORWARD) {
        executable_recycle(executable, frame->saved);
        frame->saved = NULL;
    }
    return false;
}

void executable_recycle(Executable *executable, void *saved) {
    if (!saved)
        return;
    device_block_give(executable->device, *block_companion(saved));
    *block_companion(saved) = NULL;
    pool_give(&executable->saved_blocks, &cpu_device, saved);
}
