/* Runs a phase: finds its memory and its buffers' addresses, has its steps walked, and reports what went wrong. */
#include "ir/index.h"
#include "runtime/executable.h"

/* Kernels may load from a tensor that has no elements, and ignore the value. The widest load is 64 bytes. */
enum { EMPTY_TENSOR_BYTES = 256 };

typedef struct {
    char *starts[AREA_WORKSPACE + 1]; /* Of the areas that the runtime owns. */
    char *empty_tensor;
} Areas;

static int64_t value_of(const Expr *x, const int64_t *slots) {
    return x->op == OP_CONSTANT ? x->value.integer : index_evaluate(x, slots);
}

/* With its slack. A size that has overflowed stays beyond what any allocation can get. */
static size_t area_bytes(const Expr *size, const int64_t *slots) {
    uint64_t bytes = size ? (uint64_t)value_of(size, slots) : 0, beyond = (uint64_t)1 << 50;
    return round_up_to_alignment(bytes < beyond ? bytes : beyond) + BUFFER_ALIGNMENT;
}

static size_t scratch_bytes(const Routine *routine, const int64_t *slots) {
    size_t most = round_up_to_alignment((size_t)routine->fixed_scratch) + BUFFER_ALIGNMENT;
    FOR_EACH (size, routine->varying_scratch) {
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

static void report_failure(Context *context, void *data) {
    const Call *call = data;
    const Node *check = call->failed_check;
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
    const EinloomDevice *device = executable->kernels.device;
    const Program *program = executable->program;
    if (phase == PHASE_PREPARE && !executable->prepared) {
        size_t bytes = area_bytes(program->prepared_bytes, frame->slots);
        executable->prepared = device->allocate(device, bytes, NULL);
        return executable->prepared || lacks_memory(errors, bytes);
    }
    if (phase != PHASE_FORWARD)
        return true;
    size_t bytes = area_bytes(program->saved_bytes, frame->slots);
    bool saves = bytes > BUFFER_ALIGNMENT;
    frame->saved = saves ? pool_take(&executable->saved_blocks, device, bytes) : NULL;
    return !saves || frame->saved || lacks_memory(errors, bytes);
}

/* The calling thread's memory is laid out as: an empty tensor, the addresses, an area for each thread, the workspace.
 */
static bool run_steps(const Executable *executable, Phase phase, const Frame *frame, double *seconds, Context *errors) {
    const Program *program = executable->program;
    const Routine *routine = &executable->routines[phase];
    int threads = routine->is_threaded ? openmp_threads(&executable->openmp, executable->threads) : 1;
    size_t thread_bytes = walk_table_bytes(executable) + scratch_bytes(routine, frame->slots);
    size_t threads_at = EMPTY_TENSOR_BYTES + round_up_to_alignment(sizeof(void *) * (size_t)program->buffers.count);
    size_t workspace_at = threads_at + (size_t)threads * thread_bytes;
    size_t bytes = workspace_at + area_bytes(program->workspace_bytes[phase], frame->slots);
    char *memory = workspace_take(executable->kernels.device, bytes);
    if (!memory)
        return lacks_memory(errors, bytes);

    Call call; /* Not zeroed: most of it is room for a message. */
    call.executable = executable;
    call.routine = routine;
    call.slots = frame->slots;
    call.addresses = (void **)(memory + EMPTY_TENSOR_BYTES);
    call.seconds = seconds;
    call.thread_areas = memory + threads_at;
    call.thread_area_bytes = thread_bytes;
    Areas areas = {.empty_tensor = memory};
    areas.starts[AREA_PREPARED] = executable->prepared;
    areas.starts[AREA_SAVED] = phase != PHASE_PREPARE && frame->saved ? block_contents(frame->saved) : NULL;
    areas.starts[AREA_WORKSPACE] = memory + workspace_at;
    FOR_EACH (binding, routine->bindings)
        call.addresses[binding->buffer] = address_of(binding, frame, &areas);
    return walk_call(&call, threads) || attempt(errors, report_failure, &call);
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
    if (saved)
        pool_give(&executable->saved_blocks, executable->kernels.device, saved);
}
