#include "api/execute.h"

#include "api/detach.h"
#include "api/error.h"
#include "ir/interpret.h"

#include <string.h>

typedef struct {
    const Graph *graph;
    Phase phase;
    Frame *frame;
} Interpretation;

static void run_interpreter(Context *context, void *data) {
    const Interpretation *interpretation = data;
    interpret(context, interpretation->graph, interpretation->phase, interpretation->frame);
}

static bool run_executable(const Specialization *specialization, Phase phase, Frame *frame, double *seconds,
                           Context *errors) {
    /* Passes may have added loop counters since the call was laid out. */
    int64_t slots[specialization->program->graph->builder->slot_count + 1];
    memset(slots, 0, sizeof slots);
    memcpy(slots, frame->slots, sizeof *slots * (size_t)specialization->slot_count);
    Frame widened = {.inputs = frame->inputs, .outputs = frame->outputs, .slots = slots, .saved = frame->saved};
    bool succeeded = executable_run(specialization->executable, phase, &widened, seconds, errors);
    frame->saved = widened.saved;
    return succeeded;
}

bool execute(Specialization *specialization, Phase phase, Frame *frame, double *seconds, EinloomError **error) {
    Context context = {0};
    bool succeeded = specialization->executable
                         ? run_executable(specialization, phase, frame, seconds, &context)
                         : attempt(&context, run_interpreter, &(Interpretation){specialization->graph, phase, frame});
    if (!succeeded)
        report_context(error, &context);
    arena_free(&context.arena);
    return succeeded;
}

static void context_reset(Context *context) {
    arena_free(&context->arena);
    *context = (Context){0};
}

static void plan(Context *context, void *data) {
    Specialization *specialization = data;
    Graph *graph = specialization->graph ? specialization->graph : specialization_elaborate(context, specialization);
    specialization->program = specialization_plan(specialization, graph);
}

static void build(Context *context, void *data) {
    Specialization *specialization = data;
    specialization->program = detach_program(&context->arena, specialization->program);
    specialization->executable = executable_build(context, specialization->program, specialization->function->target);
    FOR_EACH (kernel, specialization->program->kernels)
        (*kernel)->code = NULL;
}

static bool compile(Specialization *specialization, EinloomError **error) {
    bool succeeded = attempt_or_report(&specialization->graph_context, plan, specialization, error) &&
                     attempt_or_report(&specialization->code_context, build, specialization, error);
    specialization->graph = NULL;
    context_reset(&specialization->graph_context);
    if (!succeeded)
        context_reset(&specialization->code_context);
    return succeeded;
}

bool make_ready(Specialization *specialization, Frame *frame, EinloomError **error) {
    if (specialization->is_ready || !specialization->function->target)
        return true;
    pthread_mutex_lock(&specialization->compiling);
    if (!specialization->is_ready && (specialization->executable || compile(specialization, error)))
        specialization->is_ready = execute(specialization, PHASE_PREPARE, frame, NULL, error);
    bool is_ready = specialization->is_ready;
    pthread_mutex_unlock(&specialization->compiling);
    return is_ready;
}

bool backward_reads(const Specialization *specialization, const Port *port) {
    const Program *program = specialization->program;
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
