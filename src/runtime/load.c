/* Loads an image: its kernels, its device's operators, and the places of its checks. */
#include "device/cpu.h"
#include "device/operators.h"
#include "runtime/executable.h"

static LoadedCheck *load_checks(Arena *arena, const Image *image, Sources sources) {
    LoadedCheck *checks = NEW_ARRAY(arena, LoadedCheck, image->checks.count), *next = checks;
    FOR_EACH (check, image->checks) {
        const Source *source =
            check->source >= 0 && check->source < sources.count ? sources.items[check->source] : NULL;
        if (source && check->start >= 0 && check->start <= check->end && (size_t)check->end <= source->length)
            next->span = (Span){source, check->start, check->end};
        next->message = image_string(image, check->message);
        next->help = image_string(image, check->help);
        next++->shown_count = check->shown.count;
    }
    return checks;
}

static void measure_launches(Executable *executable) {
    FOR_EACH (kernel, executable->image.kernels) {
        int arguments = kernel->buffers.count + kernel->integers.count;
        executable->most_arguments = arguments > executable->most_arguments ? arguments : executable->most_arguments;
        if (kernel->side != SIDE_DEVICE)
            continue;
        executable->rooms[kernel->phase].launches++;
        executable->rooms[kernel->phase].argument_bytes += launch_argument_bytes(kernel);
    }
}

/* An operator is prepared for fixed sizes. */
static const int64_t *constants_of(Arena *arena, const Executable *executable, Rows formulas) {
    int64_t *values = NEW_ARRAY(arena, int64_t, formulas.count);
    formula_values(&executable->image, formulas, NEW_ARRAY(arena, int64_t, executable->slot_count), values);
    return values;
}

static Preparation *prepare_operator(Context *context, const Executable *executable, const ImageKernel *kernel) {
    const Image *image = &executable->image;
    const EinloomDevice *table = executable->device ? executable->device->table : &cpu_device;
    EinloomTensor *operands = NEW_ARRAY(&context->arena, EinloomTensor, kernel->views.count), *next = operands;
    FOR_ROWS (view, image->views, kernel->views)
        *next++ = (EinloomTensor){.dtype = (EinloomDType)view->dtype,
                                  .rank = view->shape.count,
                                  .shape = constants_of(&context->arena, executable, view->shape),
                                  .strides = constants_of(&context->arena, executable, view->strides),
                                  .read_only = view->is_fixed};
    EinloomOperation operation = {image_string(image, kernel->name), operands,
                                  image->integers.items + kernel->attributes.first, kernel->views.count,
                                  kernel->attributes.count};
    if (kernel->operator_number < 0 || kernel->operator_number >= table->operator_count)
        fail(context, NOWHERE, "the device `%s` has no operator `%s`", table->name, operation.name);
    EinloomDeviceError error;
    Preparation *preparation = operator_take(executable->device, kernel->operator_number, &operation, &error);
    if (!preparation)
        fail(context, NOWHERE, "the device `%s` accepted `%s`, and then failed to prepare it: %s", table->name,
             operation.name, error_message(&error));
    return preparation;
}

static void load_code(Context *context, void *data) {
    Executable *executable = data;
    const Image *image = &executable->image;
    kernels_load(context, &executable->kernels, image, executable->device ? executable->device->table : NULL);
    executable->preparations = NEW_ARRAY(&context->arena, Preparation *, image->kernels.count);
    for (int n = 0; n < image->kernels.count; n++)
        if (image->kernels.items[n].kind == KERNEL_OPERATOR)
            executable->preparations[n] = prepare_operator(context, executable, &image->kernels.items[n]);
}

Executable *executable_load(Context *context, const Image *image, Surroundings surroundings) {
    Arena *arena = &context->arena;
    Executable *executable = NEW(arena, Executable);
    executable->image = *image;
    executable->checks = load_checks(arena, image, surroundings.sources);
    executable->slot_count = image->header.slot_count + image->sizes.count;
    executable->threads = surroundings.threads;
    executable->device = surroundings.device;
    executable->shared = surroundings.shared ? surroundings.shared : &executable->unshared;
    executable->prepared = prepared_new(arena, &executable->image, executable->device, executable->shared);
    measure_launches(executable);
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const ImageRoutine *routine = &image->header.routines[phase];
        if (routine->uses_device && !executable->device)
            fail(context, NOWHERE, "the compiled code needs a device, and its target has none");
        if (routine->is_threaded && executable->threads > 1)
            executable->openmp = openmp_find();
    }
    if (attempt(context, load_code, executable))
        return executable;
    executable_free(executable);
    fail_again(context);
}

/* Work that is still queued on a caller's stream has marked a block of the pool, so emptying that waits for it. */
static void leave_device(Executable *executable) {
    Device *device = executable->device;
    device_pool_empty(device);
    prepared_release(&executable->prepared);
    device_pool_empty(device);
    for (int n = 0; executable->preparations && n < executable->image.kernels.count; n++)
        if (executable->preparations[n])
            operator_give(device, executable->preparations[n]);
    operators_sweep(device);
}

void executable_free(Executable *executable) {
    if (executable->device)
        leave_device(executable);
    else
        prepared_release(&executable->prepared);
    kernels_unload(&executable->kernels);
    shared_areas_free(&executable->unshared);
    workspace_release();
}

const void *executable_prepared(const Executable *executable, int buffer) {
    return executable->prepared.addresses[buffer];
}
