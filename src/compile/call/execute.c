#include "compile/call/execute.h"

#include "compile/build.h"
#include "compile/error.h"
#include "ir/interpret.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const Graph *graph;
    Phase phase;
    Frame *frame;
} Interpretation;

static void run_interpreter(Context *context, void *data) {
    const Interpretation *interpretation = data;
    interpret(context, interpretation->graph, interpretation->phase, interpretation->frame);
}

bool execute(const EinloomCall *call, Phase phase, Frame *frame, double *seconds, EinloomError **error) {
    const Graph *graph = call->build ? call->build->program->graph : call->variant->draft->graph;
    /* Passes may have added loop counters since the call was laid out. */
    int64_t slots[call->specialization->slot_count + graph->builder->slot_count + 1];
    memset(slots, 0, sizeof slots);
    memcpy(slots, frame->slots, sizeof *slots * (size_t)call->specialization->slot_count);
    Frame widened = *frame;
    widened.slots = slots;
    Context context = {0};
    bool succeeded = call->build ? executable_run(call->build->executable, phase, &widened, seconds, &context)
                                 : attempt(&context, run_interpreter, &(Interpretation){graph, phase, &widened});
    frame->saved = widened.saved;
    if (!succeeded)
        report_context(error, &context);
    arena_free(&context.arena);
    return succeeded;
}

static void take_latest_build(EinloomCall *call, EinloomError **error) {
    Variant *variant = call->variant;
    build_release(call->build);
    free(call->seconds);
    call->seconds = NULL;
    call->knows_backward_reads = false;
    lock_take(&variant->compiling);
    if (!variant->build) /* The draft is taken first, so that a child forked meanwhile never finds it half planned. */
        variant->build = build_new(call->specialization, variant, atomic_exchange(&variant->draft, NULL), error);
    Build *build = call->build = variant->build;
    if (build && !build->is_prepared)
        build->is_prepared = execute(call, PHASE_PREPARE, &call->frame, NULL, error);
    call->build = build && build->is_prepared ? build_retain(build) : NULL;
    lock_release(&variant->compiling);
}

bool make_ready(EinloomCall *call, EinloomError **error) {
    enum { NAP_MICROSECONDS = 2000 };
    Specialization *specialization = call->specialization;
    while (specialization->paused_until > 0 && specialization->paused_by == getpid() &&
           monotonic_seconds() < specialization->paused_until) {
        specialization->has_paused = true;
        if (call->frame.should_stop && call->frame.should_stop(call->frame.should_stop_data))
            return report_error(error, "error: the call was interrupted");
        usleep(NAP_MICROSECONDS);
    }
    if (!specialization->function->target)
        return true;
    if (!call->build || call->build != call->variant->build)
        take_latest_build(call, error);
    return call->build;
}

bool backward_reads(const EinloomCall *call, const Port *port) {
    const Program *program = call->build ? call->build->program : NULL;
    if (!program || port->view_of >= 0)
        return false;
    if (port->result)
        return program->backward_reads_output[port->result->output];
    int input = port->argument->input;
    for (int n = 0; n < program->graph->outputs.count && port->argument->is_written; n++)
        if (program->graph->outputs.items[n].input == input && program->backward_reads_output[n])
            return true;
    FOR_EACH (scalar, program->scalars)
        if (scalar->input == input && scalar->is_read_in[PHASE_BACKWARD])
            return true;
    return input >= 0 && program->backward_reads_input[input];
}

bool require_kernels(const Specialization *specialization, EinloomError **error) {
    return specialization->function->target ||
           report_error(error, "error: the target `reference` is an interpreter, and has no kernels\n"
                               "help: choose another target");
}
