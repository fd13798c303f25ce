/* Binding a call, and what can be asked of it or set on it before it runs. */
#include "compile/call/call.h"

#include "compile/call/dispatch.h"
#include "compile/error.h"
#include "compile/model.h"

EinloomCall *einloom_bind(EinloomFunction *function, const EinloomValue *arguments, int count, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    const EinloomValue *ordered[function->parameters.count + 1];
    if (!order_arguments(function, arguments, count, ordered, error))
        return NULL;
    if (!function->module->model_signature)
        return dispatch(function, ordered, error);
    Context values = {0};
    EinloomCall *call =
        model_take_by_value(&values, function, ordered, error) ? dispatch(function, ordered, error) : NULL;
    arena_free(&values.arena);
    return call;
}

void einloom_set_stop(EinloomCall *call, bool (*should_stop)(void *data), void *data) {
    if (!call)
        return;
    call->frame.should_stop = should_stop;
    call->frame.should_stop_data = data;
}

void einloom_set_print(EinloomCall *call, void (*print)(const char *text, void *data), void *data) {
    if (!call)
        return;
    call->frame.print = print;
    call->frame.print_data = data;
}

void einloom_set_progress(EinloomCall *call, void (*report)(const char *step, int done, int total, void *data),
                          void *data) {
    if (call)
        call->progress = (Progress){report, data};
}

void einloom_set_threads(EinloomCall *call, int most) {
    if (call)
        call->frame.most_threads = most > 0 ? most : 0;
}

EinloomValue *einloom_result(EinloomCall *call) {
    return call ? call->results : NULL;
}

const char *einloom_warning(const EinloomCall *call) {
    return call ? call->warning : NULL;
}

EinloomOperands einloom_operands(const EinloomCall *call) {
    if (!call)
        return (EinloomOperands){0};
    return (EinloomOperands){call->operands, call->specialization->ports.count, call->specialization->argument_count};
}

bool einloom_expect_seeds(EinloomCall *call, const bool *seeded, EinloomError **error) {
    if (!require(call, "call", error) || !require(seeded, "array of flags", error))
        return false;
    Variant *variant = variant_for_seeds(call->specialization, seeded, error);
    if (variant)
        call_choose_variant(call, variant);
    return variant;
}

bool einloom_gradients_depend_on(const EinloomCall *call, int operand) {
    return call && operand >= 0 && operand < call->specialization->argument_count &&
           call->variant->roles[operand].is_source;
}

void einloom_call_free(EinloomCall *call) {
    if (call)
        call_give(call);
}
