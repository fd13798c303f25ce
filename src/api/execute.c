#include "api/execute.h"

#include "api/build.h"
#include "api/error.h"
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

static bool run_executable(const EinloomCall *call, Phase phase, Frame *frame, double *seconds, Context *errors) {
    /* Passes may have added loop counters since the call was laid out. */
    int64_t slots[call->build->program->graph->builder->slot_count + 1];
    memset(slots, 0, sizeof slots);
    memcpy(slots, frame->slots, sizeof *slots * (size_t)call->specialization->slot_count);
    Frame widened = *frame;
    widened.slots = slots;
    bool succeeded = executable_run(call->build->executable, phase, &widened, seconds, errors);
    frame->saved = widened.saved;
    return succeeded;
}

bool execute(const EinloomCall *call, Phase phase, Frame *frame, double *seconds, EinloomError **error) {
    Context context = {0};
    bool succeeded =
        call->build ? run_executable(call, phase, frame, seconds, &context)
                    : attempt(&context, run_interpreter, &(Interpretation){call->specialization->graph, phase, frame});
    if (!succeeded)
        report_context(error, &context);
    arena_free(&context.arena);
    return succeeded;
}

static void compile(Specialization *specialization, EinloomError **error) {
    specialization->build = build_new(specialization, &specialization->graph_context, specialization->graph, error);
    specialization->graph = NULL;
    arena_free(&specialization->graph_context.arena);
    specialization->graph_context = (Context){0};
}

static void take_latest_build(EinloomCall *call, EinloomError **error) {
    Specialization *specialization = call->specialization;
    build_release(call->build);
    free(call->seconds);
    call->seconds = NULL;
    call->knows_backward_reads = false;
    pthread_mutex_lock(&specialization->compiling);
    if (!specialization->build)
        compile(specialization, error);
    Build *build = call->build = specialization->build;
    if (build && !build->is_prepared)
        build->is_prepared = execute(call, PHASE_PREPARE, &call->frame, NULL, error);
    call->build = build && build->is_prepared ? build_retain(build) : NULL;
    pthread_mutex_unlock(&specialization->compiling);
}

bool make_ready(EinloomCall *call, EinloomError **error) {
    enum { NAP_MICROSECONDS = 2000 };
    Specialization *specialization = call->specialization;
    while (specialization->paused_until > 0 && monotonic_seconds() < specialization->paused_until) {
        specialization->has_paused = true;
        usleep(NAP_MICROSECONDS);
    }
    if (!specialization->function->target)
        return true;
    if (!call->build || call->build != specialization->build)
        take_latest_build(call, error);
    return call->build;
}

bool backward_reads(const EinloomCall *call, const Port *port) {
    const Specialization *specialization = call->specialization;
    const Program *program = call->build ? call->build->program : NULL;
    if (!program || port->view_of >= 0)
        return false;
    if (port->result)
        return program->backward_reads_output[port->result->output];
    int input = port->argument->input;
    for (int n = 0; n < specialization->output_count && port->argument->is_written; n++)
        if (program->graph->outputs.items[n].input == input && program->backward_reads_output[n])
            return true;
    return input >= 0 && program->backward_reads_input[input];
}

bool require_kernels(const Specialization *specialization, EinloomError **error) {
    return specialization->function->target ||
           report_error(error, "error: the target `reference` is an interpreter, and has no kernels\n"
                               "help: choose another target");
}
