#include "compile/call/call.h"

#include "compile/build.h"
#include "compile/call/elements.h"
#include "compile/value.h"
#include "image/formula.h"

#include <stdlib.h>
#include <string.h>

/* Hands out pieces of one block, whose alignment serves them all. Without a block it only measures. */
typedef struct {
    char *block;
    size_t used;
} Layout;

static void *carve(Layout *layout, size_t item_bytes, int count) {
    size_t start = layout->used;
    layout->used += item_bytes * (size_t)count;
    return layout->block ? layout->block + start : NULL;
}

#define CARVE(layout, Type, count) ((Type *)carve(layout, sizeof(Type), count))

static int port_rank(const Port *port) {
    return port->result ? port->result->shape.count : port->argument->rank;
}

static bool has_room(const Port *port) {
    return port->result && port->result->lengths >= 0;
}

static int count_extents(const Port *port) {
    return (2 + has_room(port)) * port_rank(port);
}

static EinloomTensor *result_of(const EinloomCall *call, const Port *port) {
    return &call->results[port->result - call->specialization->outline.results.items].tensor;
}

/* Returns room for each port's shape and strides, and then for any lengths from data. */
static int64_t *lay_out(Layout *layout, EinloomCall *call, const Specialization *specialization) {
    call->frame.inputs = CARVE(layout, void *, specialization->outline.header.input_count);
    call->frame.outputs = CARVE(layout, void *, specialization->outline.header.output_count);
    call->frame.slots = CARVE(layout, int64_t, specialization->outline.header.slot_count);
    call->operands = CARVE(layout, EinloomOperand, specialization->ports.count);
    call->arguments = CARVE(layout, EinloomTensor, specialization->argument_count);
    call->footprints = CARVE(layout, Footprint, specialization->argument_count);
    call->results = CARVE(layout, EinloomValue, specialization->outline.results.count);
    call->rooms = CARVE(layout, struct Room, specialization->ports.count);
    call->allocated = CARVE(layout, Elements, specialization->ports.count);
    call->real_inputs = CARVE(layout, double, specialization->outline.header.input_count);
    call->number_outputs = CARVE(layout, Scalar, specialization->outline.header.output_count);
    int extents = 0;
    FOR_EACH (port, specialization->ports)
        extents += count_extents(port);
    return CARVE(layout, int64_t, extents);
}

static void set_up_result(EinloomCall *call, int position) {
    const Image *outline = &call->specialization->outline;
    const ImageResult *result = &outline->results.items[position];
    EinloomValue *value = &call->results[position];
    value->kind = result->kind;
    value->name = image_string(outline, result->key);
    if (is_collection(value->kind))
        value->collection = (EinloomCollection){call->results + result->items.first, result->items.count};
    else if (value->kind == EINLOOM_STRING)
        value->string = image_string(outline, result->string);
    else if (value->kind == EINLOOM_DTYPE)
        value->dtype = (EinloomDType)result->dtype;
    else if (value->kind != EINLOOM_TENSOR && value->kind != EINLOOM_NONE && result->output >= 0)
        call->frame.outputs[result->output] = &call->number_outputs[result->output];
}

static void set_up_operand(EinloomCall *call, int position, int64_t *extents) {
    const Port *port = &call->specialization->ports.items[position];
    const Argument *argument = port->argument;
    int rank = port_rank(port);
    EinloomOperand *operand = &call->operands[position];
    *operand = (EinloomOperand){.name = port->name, .view_of = port->view_of, .takes_seed = port->takes_seed};
    if (port->result) {
        operand->tensor = has_room(port) ? &call->rooms[position].tensor : result_of(call, port);
        for (int axis = 0; has_room(port) && axis < rank; axis++)
            call->frame.outputs[port->result->lengths + axis] = &extents[2 * rank + axis];
    } else {
        operand->tensor = &call->arguments[position];
        operand->is_written = argument->is_written;
        call->footprints[position] =
            (Footprint){.tensor = operand->tensor, .port = position, .is_written = argument->is_written};
        memcpy(extents, argument->shape, sizeof *extents * (size_t)rank);
        memcpy(extents + rank, argument->strides, sizeof *extents * (size_t)rank);
    }
    *operand->tensor =
        (EinloomTensor){.dtype = (EinloomDType)(argument ? argument->dtype : port->result->dtype),
                        .rank = rank,
                        .shape = extents,
                        .strides = extents + rank,
                        .on_device = argument ? argument->on_device : call->specialization->results_on_device};
}

static EinloomCall *call_new(Specialization *specialization) {
    Layout measuring = {.used = sizeof(EinloomCall)};
    lay_out(&measuring, &(EinloomCall){0}, specialization);
    EinloomCall *call = calloc(1, measuring.used);
    if (!call)
        return NULL;
    call->specialization = specialization;
    int64_t *extents = lay_out(&(Layout){(char *)call, sizeof *call}, call, specialization);
    for (int n = 0; n < specialization->outline.results.count; n++)
        set_up_result(call, n);
    for (int n = 0; n < specialization->ports.count; n++) {
        set_up_operand(call, n, extents);
        extents += count_extents(&specialization->ports.items[n]);
    }
    call_choose_variant(call, specialization->variants);
    return call;
}

EinloomCall *call_take(Specialization *specialization) {
    EinloomCall *call = atomic_exchange(&specialization->spare, NULL);
    call = call ? call : call_new(specialization);
    if (call)
        specialization->holders++;
    return call;
}

void call_choose_variant(EinloomCall *call, Variant *variant) {
    if (call->variant == variant)
        return;
    call_drop_saved(call);
    free(call->seconds);
    call->seconds = NULL;
    call->variant = variant;
    for (int n = 0; n < call->specialization->argument_count; n++)
        call->operands[n].has_gradient = variant->roles[n].gradient >= 0;
}

void call_describe_results(EinloomCall *call) {
    const Specialization *specialization = call->specialization;
    const int64_t *slots = call->frame.slots;
    for (int n = specialization->argument_count; n < specialization->ports.count; n++) {
        const Port *port = &specialization->ports.items[n];
        EinloomTensor *tensor = call->operands[n].tensor;
        int64_t *shape = (int64_t *)tensor->shape, *strides = (int64_t *)tensor->strides;
        formula_values(&specialization->outline, port->result->shape, slots, shape);
        if (port->view_of < 0) {
            tensor->data = tensor->owner = NULL;
            tensor_normal_strides(&(EinloomTensor){.rank = tensor->rank, .shape = shape}, strides);
            call->rooms[n].shown = NULL;
            if (has_room(port))
                *result_of(call, port) = *tensor;
            continue;
        }
        const EinloomTensor *base = &call->arguments[port->view_of];
        formula_values(&specialization->outline, port->result->strides, slots, strides);
        int64_t offset =
            tensor_is_empty(tensor) ? 0 : formula_value(&specialization->outline, port->result->offset, slots);
        tensor->data = base->data ? (char *)base->data + offset * einloom_dtype_bytes(base->dtype) : NULL;
        tensor->read_only = base->read_only;
        tensor->owner = base->owner;
    }
}

void call_prepare_rooms(EinloomCall *call) {
    for (int n = call->specialization->argument_count; n < call->specialization->ports.count; n++) {
        const Port *port = &call->specialization->ports.items[n];
        if (has_room(port) && result_of(call, port)->data != call->rooms[n].shown)
            call->rooms[n].tensor.data = result_of(call, port)->data;
    }
}

void call_trim_results(EinloomCall *call) {
    for (int n = call->specialization->argument_count; n < call->specialization->ports.count; n++) {
        const Port *port = &call->specialization->ports.items[n];
        if (!has_room(port))
            continue;
        result_of(call, port)->shape = call->frame.outputs[port->result->lengths];
        result_of(call, port)->data = call->rooms[n].shown = call->rooms[n].tensor.data;
    }
}

void call_give(EinloomCall *call) {
    Specialization *specialization = call->specialization;
    for (int n = specialization->argument_count; n < specialization->ports.count; n++)
        if (call->allocated[n].address)
            elements_free(&call->allocated[n], call);
    call->frame.stream = NULL;
    call->frame.has_stream = false;
    call->frame.allocator = NULL;
    call->frame.should_stop = NULL;
    call->frame.print = NULL;
    call->progress = (Progress){0};
    call->frame.most_threads = 0;
    call_drop_saved(call);
    call_choose_variant(call, specialization->variants);
    free(call->seconds);
    call->seconds = NULL;
    call->warning = NULL;
    call_destroy(atomic_exchange(&specialization->spare, call));
    specialization->holders--; /* Last, since another thread may then free it. */
}

void call_destroy(EinloomCall *call) {
    if (call)
        build_release(call->build);
    free(call);
}

void call_drop_saved(EinloomCall *call) {
    if (call->frame.saved && call->build)
        executable_recycle(call->build->executable, call->frame.saved);
    else
        free(call->frame.saved);
    call->frame.saved = NULL;
    call->has_run = false;
}
