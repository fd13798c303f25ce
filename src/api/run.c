/* The forward and backward passes of a bound call. */
#include "compile/build.h"
#include "compile/call/call.h"
#include "compile/call/elements.h"
#include "compile/call/execute.h"
#include "compile/error.h"
#include "compile/value.h"
#include "image/formula.h"
#include "scalar/scalar.h"

#include <stdlib.h>
#include <string.h>

/* x86-64 loads from any address, and weights in a mapped file often lie at an odd one. */
bool einloom_may_be_misaligned(const EinloomCall *call, int operand) {
    if (!call || operand < 0 || operand >= call->specialization->argument_count)
        return false;
    const Target *target = call->specialization->function->target;
    const Argument *argument = call->specialization->ports.items[operand].argument;
    return target && target->code == CODE_X86 && !target->offload && !argument->is_written && !argument->overlap_group;
}

static bool check_address(const void *address, const EinloomOperand *operand, bool may_be_misaligned,
                          EinloomError **error) {
    const EinloomTensor *tensor = operand->tensor;
    uintptr_t bytes = may_be_misaligned ? 1 : (uintptr_t)dtype_bytes((DType)tensor->dtype);
    if ((address && ((uintptr_t)address & (bytes - 1)) == 0) || tensor_is_empty(tensor))
        return true;
    const char *name = operand->name ? operand->name : "return";
    if (!address)
        return report_error(error, "error: the elements of `%s` are at NULL", name);
    return report_error(error, "error: the %s elements of `%s` are at %p, which is not a multiple of %d",
                        einloom_dtype_name(tensor->dtype), name, address, (int)bytes);
}

static void place(const Frame *frame, const Port *port, void *address) {
    if (port->result)
        frame->outputs[port->result->output] = address;
    else if (port->argument->input >= 0)
        frame->inputs[port->argument->input] = (void *)((uintptr_t)address - (uintptr_t)port->argument->input_offset);
}

static bool place_operands(EinloomCall *call, EinloomError **error) {
    const Specialization *specialization = call->specialization;
    for (int n = 0; n < specialization->ports.count; n++) {
        const Port *port = &specialization->ports.items[n];
        EinloomTensor *tensor = call->operands[n].tensor;
        if (port->view_of >= 0)
            continue;
        if (port->result && !tensor->data) {
            if (!call->allocated[n].address && !elements_allocate(&call->allocated[n], call, tensor, false, error))
                return false;
            tensor->data = call->allocated[n].address;
        }
        if (!check_address(tensor->data, &call->operands[n], einloom_may_be_misaligned(call, n), error))
            return false;
        place(&call->frame, port, tensor->data);
    }
    return true;
}

static void read_numbers(EinloomCall *call) {
    const Image *outline = &call->specialization->outline;
    for (int n = 0; n < outline->results.count; n++) {
        const ImageResult *result = &outline->results.items[n];
        if (result->kind < EINLOOM_BOOLEAN || result->kind > EINLOOM_REAL)
            continue;
        Scalar number = result->output >= 0 ? scalar_read(&call->number_outputs[result->output], 0, result->dtype)
                                            : formula_evaluate(outline, result->number, call->frame.slots, NULL);
        if (result->kind == EINLOOM_BOOLEAN)
            call->results[n].boolean = number.integer;
        else
            call->results[n].integer = number.integer; /* A real's bits too. */
    }
}

static bool prepare_to_run(EinloomCall *call, EinloomError **error) {
    call_drop_saved(call);
    call_prepare_rooms(call);
    return place_operands(call, error) && make_ready(call, error);
}

static bool run_forward(EinloomCall *call, double *seconds, EinloomError **error) {
    const Specialization *specialization = call->specialization;
    if (!execute(call, PHASE_FORWARD, &call->frame, seconds, error))
        return false;
    read_numbers(call);
    call_trim_results(call);
    for (int n = 0; n < specialization->ports.count && !call->knows_backward_reads; n++)
        call->operands[n].is_read_by_backward = backward_reads(call, &specialization->ports.items[n]);
    call->has_run = call->knows_backward_reads = true;
    return true;
}

bool einloom_run(EinloomCall *call, EinloomError **error) {
    return require(call, "call", error) && prepare_to_run(call, error) && run_forward(call, NULL, error);
}

EinloomCall *einloom_call(EinloomFunction *function, const EinloomValue *arguments, int count, EinloomError **error) {
    EinloomCall *call = einloom_bind(function, arguments, count, error);
    if (einloom_run(call, error))
        return call;
    einloom_call_free(call);
    return NULL;
}

/* One backward pass. It has a frame of its own, so that it leaves the call as it was. */
typedef struct {
    const EinloomCall *call;
    Frame frame;
    Elements *stand_ins; /* For the seeds and gradients that the caller left out. */
    int stand_in_count;
} Backward;

/* Puts the caller's seed or gradient in its place in the frame, or else zeros. */
static bool supply(Backward *backward, void **place, const void *given, const EinloomOperand *operand,
                   EinloomError **error) {
    *place = (void *)given;
    if (given)
        return check_address(given, operand, false, error);
    Elements *zeros = &backward->stand_ins[backward->stand_in_count++];
    bool succeeded = elements_allocate(zeros, backward->call, operand->tensor, true, error);
    *place = zeros->address;
    return succeeded;
}

static bool place_adjoint(Backward *backward, int position, EinloomAdjoint adjoint, EinloomError **error) {
    Frame *frame = &backward->frame;
    const EinloomCall *call = backward->call;
    const EinloomOperand *operand = &call->operands[position];
    BackwardRole role = call->variant->roles[position];
    if (operand->is_read_by_backward && adjoint.data) {
        if (!check_address(adjoint.data, operand, einloom_may_be_misaligned(call, position), error))
            return false;
        place(frame, &call->specialization->ports.items[position], adjoint.data);
    }
    if (operand->takes_seed && adjoint.seed && !role.is_seeded)
        return report_error(error, "error: operand %d is given a seed, but einloom_expect_seeds was told otherwise",
                            position);
    if (role.seed >= 0 && !supply(backward, &frame->inputs[role.seed], adjoint.seed, operand, error))
        return false;
    return role.gradient < 0 || supply(backward, &frame->outputs[role.gradient], adjoint.gradient, operand, error);
}

static bool has_gradients(const EinloomCall *call) {
    for (int n = 0; n < call->specialization->argument_count; n++)
        if (call->operands[n].has_gradient)
            return true;
    return false;
}

/* With no adjoints, every seed is zero and every gradient discarded. */
static bool run_backward(const EinloomCall *call, const EinloomAdjoint *adjoints, double *seconds,
                         EinloomError **error) {
    Specialization *specialization = call->specialization;
    if (!has_gradients(call))
        return true;
    void *inputs[specialization->outline.header.input_count + 1],
        *outputs[specialization->outline.header.output_count + 1];
    Elements stand_ins[2 * specialization->ports.count];
    memcpy(inputs, call->frame.inputs, sizeof *inputs * (size_t)specialization->outline.header.input_count);
    memcpy(outputs, call->frame.outputs, sizeof *outputs * (size_t)specialization->outline.header.output_count);
    Backward backward = {.call = call, .frame = call->frame, .stand_ins = stand_ins};
    backward.frame.inputs = inputs;
    backward.frame.outputs = outputs;

    bool succeeded = true;
    for (int n = 0; n < specialization->ports.count && succeeded; n++)
        succeeded = place_adjoint(&backward, n, adjoints ? adjoints[n] : (EinloomAdjoint){0}, error);
    succeeded = succeeded && execute(call, PHASE_BACKWARD, &backward.frame, seconds, error);
    for (int n = 0; n < backward.stand_in_count; n++)
        elements_free(&stand_ins[n], call);
    return succeeded;
}

bool einloom_backward(const EinloomCall *call, const EinloomAdjoint *adjoints, EinloomError **error) {
    if (!require(call, "call", error) || !require(adjoints, "array of adjoints", error))
        return false;
    if (!call->has_run)
        return report_error(error, "error: the call has not run, so it has no backward pass\nhelp: use einloom_run");
    return run_backward(call, adjoints, NULL, error);
}

bool einloom_profile(EinloomCall *call, int runs, EinloomError **error) {
    enum { MOST_INTERVALS = 1 << 16 };
    if (!require(call, "call", error) || !require_kernels(call->specialization, error))
        return false;
    if (runs < 1)
        return report_error(error, "error: a profile needs at least one run, not %d", runs);
    if (!prepare_to_run(call, error))
        return false;
    int count = call->build->image.kernels.count;
    free(call->seconds);
    call->seconds = calloc(1, (size_t)count * sizeof *call->seconds + MOST_INTERVALS * sizeof(Interval));
    if (!call->seconds)
        return report_no_memory(error);
    bool succeeded = true;
    call->frame.timeline = &call->timeline;
    for (int run = 0; run < runs && succeeded; run++) {
        call->timeline = (Timeline){(Interval *)(call->seconds + count), 0, MOST_INTERVALS};
        call_drop_saved(call);
        succeeded = run_forward(call, call->seconds, error) && run_backward(call, NULL, call->seconds, error);
    }
    call->frame.timeline = NULL;
    for (int n = 0; n < count; n++)
        call->seconds[n] /= runs;
    return succeeded;
}
