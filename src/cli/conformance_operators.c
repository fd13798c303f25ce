/* Calls a vendor's operator directly, on several shapes and strides, beside the interpreter running its meaning. */
#include "cli/conformance.h"

#include "device/operators.h"
#include "stage_passes/vendor/use_operators.h"
#include "stage_passes/vendor/vendor_pattern.h"

#include <string.h>

enum { MARGIN = 256 }; /* Bytes after each operand that nothing may change. */

typedef struct {
    int first_size, size_step; /* The indices' extents are an arithmetic sequence. */
    int window, factor, padding;
    bool is_transposed; /* Where an operand may have any strides. */
} Variant;

static const Variant variants[] = {
    {5, 2, 3, 1, 1, false},   {4, 1, 2, 2, 0, true},  {16, 0, 3, 1, 1, true},
    {16, 16, 1, 1, 0, false}, {1, 0, 1, 1, 0, false},
};

static int64_t *extents_in(Arena *arena, const Meaning *meaning, const Variant *variant) {
    int64_t *extents = NEW_ARRAY(arena, int64_t, meaning->signatures.count);
    for (int n = 0; n < meaning->signatures.count; n++)
        extents[n] = variant->first_size + n % 3 * variant->size_step;
    FOR_EACH (operand, meaning->operands)
        FOR_EACH (axis, operand->axes)
            if (axis->count == 2) {
                extents[axis->indices[0]] = extents[axis->indices[0]] % 5 + 3;
                extents[axis->indices[1]] = variant->window;
            }
    return extents;
}

static int64_t size_of(const MeaningAxis *axis, const int64_t *extents, const Variant *variant, int64_t *attributes) {
    int64_t size = 1;
    for (int side = 0; side < axis->count; side++) {
        int factor = axis->factors[side], padding = axis->padding[side];
        size +=
            (extents[axis->indices[side]] - 1) * (factor == NO_ATTRIBUTE ? 1 : (attributes[factor] = variant->factor));
        size -= padding == NO_ATTRIBUTE ? 0 : (attributes[padding] = variant->padding);
    }
    return size;
}

static VendorCall make_call(Arena *arena, const Meaning *meaning, const Variant *variant) {
    const int64_t *extents = extents_in(arena, meaning, variant);
    VendorCall call = {
        .name = function_signature(meaning->function)->name,
        .repeats = 1,
        .attributes = {NEW_ARRAY(arena, int64_t, meaning->attribute_count), meaning->attribute_count, 0}};
    FOR_EACH (operand, meaning->operands) {
        VendorOperand view = {.tensor = arena_copy(arena, &(Tensor){.dtype = operand->dtype}, sizeof(Tensor))};
        FOR_EACH (axis, operand->axes) {
            PUSH(arena, &view.shape, size_of(axis, extents, variant, call.attributes.items));
            PUSH(arena, &view.strides, 0);
        }
        bool swaps =
            variant->is_transposed && meaning->offer->any_strides >> call.operands.count & 1 && view.shape.count > 1;
        int64_t elements = 1;
        for (int n = view.shape.count - 1; n >= 0; n--) {
            int axis = swaps && n >= view.shape.count - 2 ? 2 * view.shape.count - 3 - n : n;
            view.strides.items[axis] = elements;
            elements *= view.shape.items[axis];
        }
        PUSH(arena, &call.operands, view);
    }
    return call;
}

static Sample random_operand(Arena *arena, const VendorOperand *operand, unsigned seed) {
    Sample sample = {.dtype = operand->tensor->dtype, .bytes = (size_t)dtype_bytes(operand->tensor->dtype), .scale = 1};
    FOR_EACH (size, operand->shape)
        sample.bytes *= (size_t)*size;
    sample.bytes += MARGIN;
    sample.start = arena_allocate(arena, sample.bytes);
    sample_fill(&sample, seed, false);
    return sample;
}

static void interpret_meaning(Context *context, const Meaning *meaning, EinloomOperation operation,
                              const Sample *samples) {
    EinloomValue *arguments =
        NEW_ARRAY(&context->arena, EinloomValue, operation.operand_count + operation.attribute_count);
    for (int n = 0; n < operation.operand_count; n++) {
        arguments[n] = (EinloomValue){.kind = EINLOOM_TENSOR, .tensor = operation.operands[n]};
        arguments[n].tensor.data = samples[n].start;
    }
    for (int n = 0; n < operation.attribute_count; n++)
        arguments[operation.operand_count + n] = einloom_integer(operation.attributes[n]);
    EinloomError *error = NULL;
    EinloomModule *module = einloom_compile(meaning->offer->meaning, "<meaning>", &error);
    einloom_call(einloom_function(module, operation.name, "reference", &error), arguments,
                 operation.operand_count + operation.attribute_count, &error);
    require_no_error(context, error);
}

static void run_on_device(Context *context, Device *device, const Preparation *preparation, const Sample *samples,
                          int count) {
    const EinloomDevice *table = device->table;
    EinloomDeviceError error;
    void *addresses[MOST_VENDOR_OPERANDS];
    for (int n = 0; n < count; n++) {
        addresses[n] =
            table->allocate ? table->allocate(table, samples[n].bytes, blank_error(&error)) : samples[n].start;
        require_device(context, addresses[n], "allocate", &error);
        require_device(context,
                       !table->allocate || device_copy(device, addresses[n], samples[n].start, samples[n].bytes,
                                                       EINLOOM_COPY_TO_DEVICE, &error),
                       "copy", &error);
    }
    DeviceStream *stream = device_stream_take(device, blank_error(&error));
    require_device(context,
                   stream && preparation->offer->run(table, preparation->prepared, addresses, stream->handle, &error) &&
                       device_finish(table, stream->handle, &error),
                   "run", &error);
    for (int n = 0; n < count && table->allocate; n++) {
        require_device(
            context,
            device_copy(device, samples[n].start, addresses[n], samples[n].bytes, EINLOOM_COPY_TO_HOST, &error), "copy",
            &error);
        table->release(table, addresses[n]);
    }
}

static const char *describe(Arena *arena, const VendorCall *call) {
    Text text = {.arena = arena};
    text_format(&text, "`%s` on", call->name);
    FOR_EACH (operand, call->operands) {
        text_format(&text, " %s[", dtype_name(operand->tensor->dtype));
        for (int n = 0; n < operand->shape.count; n++)
            text_format(&text, "%s%lld:%lld", n ? ", " : "", (long long)operand->shape.items[n],
                        (long long)operand->strides.items[n]);
        text_add(&text, "]");
    }
    text_add(&text, ", given as size:stride,");
    return text.bytes;
}

/* Returns false if the meaning or the device refuses that variant. */
static bool try_variant(Context *context, const Trial *trial, const Meaning *meaning, const Variant *variant,
                        EinloomDeviceError *error) {
    Arena *arena = &context->arena;
    VendorCall call = make_call(arena, meaning, variant);
    EinloomOperation operation = operation_of(arena, &call);
    const char *objection = meaning_objection(context, meaning, &call);
    if (objection)
        return device_failure(error, "%s", objection);
    Preparation *preparation = operator_take(trial->device, trial->number, &operation, error);
    if (!preparation)
        return false;
    Sample expected[MOST_VENDOR_OPERANDS] = {0}, found[MOST_VENDOR_OPERANDS];
    for (int n = 0; n < call.operands.count; n++) {
        expected[n] = random_operand(arena, &call.operands.items[n], (unsigned)n);
        found[n] = sample_copy(arena, &expected[n]);
    }
    interpret_meaning(context, meaning, operation, expected);
    run_on_device(context, trial->device, preparation, found, call.operands.count);
    for (int n = 0; n < call.operands.count; n++) {
        size_t kept = n ? 0 : found[n].bytes - MARGIN;
        if (memcmp(expected[n].start + kept, found[n].start + kept, found[n].bytes - kept) != 0)
            fail(context, NOWHERE, "%s %s", describe(arena, &call),
                 n ? "changed an input" : "wrote past the end of its result");
        if (!samples_agree(&expected[n], &found[n]))
            fail_with_help(context, NOWHERE, "it must overwrite the result, and heed the strides that it accepts",
                           "%s differs from its meaning", describe(arena, &call));
    }
    operator_give(trial->device, preparation);
    operators_sweep(trial->device);
    return true;
}

void check_operator(Context *context, Trial *trial) {
    const Meaning *meaning = read_operator(context, &trial->device->table->operators[trial->number]);
    EinloomDeviceError error;
    bool has_run = false;
    for (int n = 0; n < COUNT_OF(variants); n++)
        has_run |= try_variant(context, trial, meaning, &variants[n], &error);
    if (!has_run)
        trial->note =
            format_string(&context->arena, "not run, since every size was refused: %s", error_message(&error));
}
