/* Finds the specialisation that serves a call's arguments. This is on the path of every call: when there is one, it
 * takes no lock and allocates nothing. Of those that fit, the one that was planned for the nearest sizes is chosen. A
 * deterministic function takes the oldest, so that a call always runs the same code. */
#include "compile/call/dispatch.h"

#include "compile/call/call.h"
#include "compile/error.h"
#include "compile/value.h"
#include "image/formula.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* Whether a value fits. Those that do are well formed, because the one that was described was. */

static bool is_in_range(const Size *size, int64_t value) {
    return value >= size->min && value <= size->max;
}

static bool fits_tensor(const Argument *argument, const EinloomTensor *tensor, int order) {
    if ((DType)tensor->dtype != argument->dtype || tensor->rank != argument->rank || (tensor->rank && !tensor->shape))
        return false;
    if (tensor->on_device != argument->on_device)
        return false;
    unsigned gradients = argument->differentiated | (unsigned)argument->wants_gradient << order;
    if ((tensor->gradients & ((2U << order) - 1)) != gradients || (tensor->read_only && argument->is_written))
        return false;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (argument->axes ? !is_in_range(&argument->axes[axis].length, tensor->shape[axis])
                           : tensor->shape[axis] != argument->shape[axis])
            return false;
    return true;
}

static bool fits(const Argument *argument, const EinloomValue *value, int order);

static bool fits_items(const Argument *argument, EinloomCollection collection, int order) {
    if (collection.count != argument->items.count || (collection.count && !collection.items))
        return false;
    for (int n = 0; n < collection.count; n++) {
        const Argument *item = &argument->items.items[n];
        const char *key = collection.items[n].name;
        if ((item->key && (!key || strcmp(item->key, key) != 0)) || !fits(item, &collection.items[n], order))
            return false;
    }
    return true;
}

static bool fits(const Argument *argument, const EinloomValue *value, int order) {
    if (!value)
        return argument->kind == DATUM_DEFAULT;
    if ((unsigned)value->kind > EINLOOM_DICT || datum_kind(value->kind) != argument->kind)
        return false;
    switch (value->kind) {
    case EINLOOM_NONE:
        return true;
    case EINLOOM_BOOLEAN:
        return argument->is_runtime || value->boolean == argument->value.integer;
    case EINLOOM_INTEGER:
        return argument->is_runtime || is_in_range(&argument->size, value->integer);
    case EINLOOM_REAL: /* By its bits, so that NaN fits itself and -0.0 does not fit 0.0. */
        return argument->is_runtime || value->integer == argument->value.integer;
    case EINLOOM_STRING:
        return value->string && strcmp(value->string, argument->string) == 0;
    case EINLOOM_DTYPE:
        return (DType)value->dtype == argument->dtype;
    case EINLOOM_TENSOR:
        return fits_tensor(argument, &value->tensor, order);
    default:
        return fits_items(argument, value->collection, order);
    }
}

/* Filling a call in with values that fit. It fails if strides do not fit, or sizes that share a slot differ. */

typedef struct {
    EinloomCall *call;
    int port;
} Filler;

static bool fill_slot(EinloomCall *call, const Size *size, int64_t value) {
    if (size->slot < 0)
        return true;
    int64_t *slot = &call->frame.slots[size->slot], earlier = *slot;
    *slot = value;
    return earlier < 0 || earlier == value;
}

static int64_t planned_stride(const Argument *argument, const int64_t *shape, const int64_t *given, int axis) {
    const Axis *varying = &argument->axes[axis];
    if (varying->inner >= 0)
        return (int64_t)((uint64_t)planned_stride(argument, shape, given, varying->inner) *
                         (uint64_t)shape[varying->inner]);
    return is_in_range(&varying->stride, given[axis]) ? given[axis] : argument->strides[axis];
}

static bool fill_axes(EinloomCall *call, const Argument *argument, EinloomTensor *tensor, const EinloomTensor *given) {
    int64_t *shape = (int64_t *)tensor->shape, *strides = (int64_t *)tensor->strides, normal[MAX_RANK];
    tensor_normal_strides(given, normal);
    for (int axis = 0; axis < tensor->rank; axis++) {
        shape[axis] = given->shape[axis];
        strides[axis] = planned_stride(argument, given->shape, normal, axis);
        if (!fill_slot(call, &argument->axes[axis].length, shape[axis]) ||
            !fill_slot(call, &argument->axes[axis].stride, strides[axis]))
            return false;
    }
    return !argument->is_written || has_distinct_elements(tensor->rank, shape, strides);
}

/* A stride does not matter on an axis of length 1, or if there is no element. */
static bool has_strides(const EinloomTensor *tensor, const int64_t *strides) {
    int64_t packed = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        int64_t stride = tensor->strides ? tensor->strides[axis] : packed;
        if (stride != strides[axis] && tensor->shape[axis] != 1)
            return tensor_is_empty(tensor);
        if (__builtin_mul_overflow(packed, tensor->shape[axis], &packed))
            return false;
    }
    return true;
}

static bool fill_tensor(Filler *filler, const Argument *argument, const EinloomTensor *given) {
    EinloomCall *call = filler->call;
    EinloomTensor *tensor = &call->arguments[filler->port++];
    tensor->data = given->data;
    tensor->read_only = given->read_only;
    tensor->gradients = given->gradients;
    tensor->owner = given->owner;
    return (!argument->axes || fill_axes(call, argument, tensor, given)) && has_strides(given, tensor->strides);
}

static bool fill(Filler *filler, const Argument *argument, const EinloomValue *value) {
    EinloomCall *call = filler->call;
    if (argument->kind == DATUM_TENSOR)
        return fill_tensor(filler, argument, &value->tensor);
    if (argument->kind == DATUM_INTEGER && !argument->is_runtime)
        return fill_slot(call, &argument->size, value->integer);
    if (argument->is_runtime && argument->slot >= 0)
        call->frame.slots[argument->slot] = value->kind == EINLOOM_BOOLEAN ? value->boolean : value->integer;
    if (argument->is_runtime && argument->input >= 0) {
        call->real_inputs[argument->input] = value->real;
        call->frame.inputs[argument->input] = &call->real_inputs[argument->input];
    }
    for (int n = 0; n < argument->items.count; n++)
        if (!fill(filler, &argument->items.items[n], &value->collection.items[n]))
            return false;
    return true;
}

static bool overlaps_as_described(EinloomCall *call) {
    const Specialization *specialization = call->specialization;
    int count = specialization->argument_count;
    if (!specialization->writes || count < 2)
        return true;
    group_overlaps(call->footprints, count);
    for (int n = 0; n < count; n++) {
        const Argument *argument = specialization->ports.items[call->footprints[n].port].argument;
        if (argument->overlap_group != call->footprints[n].group || argument->offset != call->footprints[n].offset)
            return false;
    }
    return true;
}

static bool passes_guards(const EinloomCall *call) {
    const Image *outline = &call->specialization->outline;
    FOR_ROWS (guard, outline->formulas, outline->header.guards)
        if (!formula_value(outline, *guard, call->frame.slots))
            return false;
    return true;
}

typedef enum { BOUND, UNFIT, NO_MEMORY } Outcome;

static Outcome bind_to(Specialization *specialization, const EinloomValue *const *ordered, EinloomCall **bound) {
    const EinloomFunction *function = specialization->function;
    FOR_EACH (parameter, function->open)
        if (!fits(&specialization->arguments[*parameter], ordered[*parameter], function->order))
            return UNFIT;
    EinloomCall *call = call_take(specialization);
    if (!call)
        return NO_MEMORY;
    memset(call->frame.slots, -1, sizeof(int64_t) * (size_t)specialization->outline.header.slot_count);
    Filler filler = {.call = call};
    bool is_filled = true;
    for (int n = 0; n < function->parameters.count && is_filled; n++)
        is_filled = fill(&filler, &specialization->arguments[n], ordered[n]);
    if (!is_filled || !passes_guards(call) || !overlaps_as_described(call)) {
        call_give(call);
        return UNFIT;
    }
    *bound = call;
    return BOUND;
}

bool specialization_serves(Specialization *specialization, const EinloomValue *const *ordered) {
    EinloomCall *call = NULL;
    if (bind_to(specialization, ordered, &call) == BOUND)
        call_give(call);
    return call;
}

static Outcome bind_to_any(EinloomFunction *function, const EinloomValue *const *ordered, EinloomCall **bound) {
    double least = INFINITY;
    for (Specialization *next = function->specializations; next && least > 0; next = next->next) {
        EinloomCall *call = NULL;
        if (bind_to(next, ordered, &call) == NO_MEMORY)
            return *bound ? BOUND : NO_MEMORY;
        if (!call)
            continue;
        double distance = function->deterministic ? 0 : distance_from_plan(next, call->frame.slots);
        EinloomCall *farther = distance < least ? *bound : call;
        if (farther)
            call_give(farther);
        *bound = distance < least ? call : *bound;
        least = fmin(least, distance);
    }
    return *bound ? BOUND : UNFIT;
}

/* With several specialisations, a call first tries the one that last served its signature. */
static Outcome bind_to_kept(EinloomFunction *function, const EinloomValue *const *ordered, EinloomCall **bound) {
    enum { FEWEST_FOR_HINTS = 3 };
    Kept *kept = &function->kept;
    if (kept->count < FEWEST_FOR_HINTS)
        return bind_to_any(function, ordered, bound);
    uint64_t signature = call_signature(function, ordered);
    Specialization *likely = hint_find(kept, signature);
    if (likely && bind_to(likely, ordered, bound) == BOUND)
        return BOUND;
    Outcome outcome = bind_to_any(function, ordered, bound);
    if (outcome == BOUND)
        hint_set(kept, signature, (*bound)->specialization);
    return outcome;
}

static Outcome bind_to_new(EinloomFunction *function, const EinloomValue *const *ordered, Occasion occasion,
                           EinloomCall **bound, EinloomError **error) {
    Specialization *specialization = specialize(function, ordered, occasion, error);
    if (!specialization)
        return UNFIT;
    Outcome outcome = bind_to(specialization, ordered, bound);
    assert(outcome != UNFIT && "a specialisation serves the call that it was made for");
    if (outcome == BOUND)
        (*bound)->warning = specialization->warning;
    return outcome;
}

/* The call is served already, so a failure to do better is no error. */
static void improve(EinloomFunction *function, const EinloomValue *const *ordered, EinloomCall **bound) {
    Occasion occasion;
    if (function->deterministic || !deserves_plan((*bound)->specialization, (*bound)->frame.slots, &occasion))
        return;
    EinloomCall *better = NULL;
    lock_take(&function->specializing);
    bind_to_new(function, ordered, occasion, &better, NULL);
    lock_release(&function->specializing);
    if (better) {
        call_give(*bound);
        *bound = better;
    }
}

EinloomCall *dispatch(EinloomFunction *function, const EinloomValue *const *ordered, EinloomError **error) {
    EinloomCall *call = NULL;
    search_begin(&function->kept);
    Outcome outcome = bind_to_kept(function, ordered, &call);
    search_end(&function->kept);
    if (outcome == BOUND)
        improve(function, ordered, &call);
    if (outcome == UNFIT) {
        lock_take(&function->specializing);
        outcome = bind_to_any(function, ordered, &call); /* Another thread may have just added it. */
        if (outcome == UNFIT)
            outcome = bind_to_new(function, ordered, OCCASION_UNSERVED, &call, error);
        lock_release(&function->specializing);
    }
    if (outcome == NO_MEMORY)
        report_no_memory(error);
    if (!call)
        return NULL;
    note_use(call->specialization);
    call_describe_results(call);
    return call;
}
