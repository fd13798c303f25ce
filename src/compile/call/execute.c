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
    const Graph *graph = call->build ? NULL : call->variant->draft->graph;
    int slot_count = graph ? graph->builder->slot_count : call->build->image.header.slot_count;
    /* Passes may have added loop counters since the call was laid out. */
    int64_t slots[call->specialization->outline.header.slot_count + slot_count + 1];
    memset(slots, 0, sizeof slots);
    memcpy(slots, frame->slots, sizeof *slots * (size_t)call->specialization->outline.header.slot_count);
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

static Build *build_for(const EinloomCall *call, EinloomError **error) {
    /* The draft is taken first, so that a child forked meanwhile never finds it half planned. */
    Draft *draft = atomic_exchange(&call->variant->draft, NULL);
    if (!draft && !(draft = draft_new(error)))
        return NULL;
    draft->context.progress = call->progress;
    Build *build = build_new(call->specialization, call->variant, draft, error);
    if (call->progress.report)
        call->progress.report(NULL, 0, 0, call->progress.data);
    return build;
}

static void take_latest_build(EinloomCall *call, EinloomError **error) {
    Variant *variant = call->variant;
    build_release(call->build);
    free(call->seconds);
    call->seconds = NULL;
    call->knows_backward_reads = false;
    lock_take(&variant->compiling);
    if (!variant->build)
        variant->build = build_for(call, error);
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
    const Image *image = call->build ? &call->build->image : NULL;
    if (!image || port->view_of >= 0)
        return false;
    if (port->result)
        return image->backward_reads.items[image->header.input_count + port->result->output];
    int reads = port->argument->input >= 0 ? image->backward_reads.items[port->argument->input] : 0;
    return reads & READS_TENSOR || (reads & READS_NEW_VALUE && port->argument->is_written);
}

bool require_kernels(const Specialization *specialization, EinloomError **error) {
    return specialization->function->target ||
           report_error(error, "error: the target `reference` is an interpreter, and has no kernels\n"
                               "help: choose another target");
}
