#include "cli/worker.h"

#include "base/diagnostic.h"
#include "compile/error.h"
#include "device/gpus.h"
#include "tune/request.h"
#include "tune/tuner.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static EinloomFunction *make_function(Context *context, const Request *request) {
    EinloomError *error = NULL;
    EinloomModule **modules = NEW_ARRAY(&context->arena, EinloomModule *, request->modules.count);
    for (int n = 0; n < request->modules.count; n++)
        modules[n] = einloom_compile(request->modules.items[n].text, request->modules.items[n].path, &error);
    FOR_EACH (link, request->links)
        einloom_link(modules[link->caller], link->name,
                     einloom_function(modules[link->callee], link->function, "reference", &error), &error);
    EinloomFunction *function = einloom_function(modules[0], request->function, request->target, &error);
    for (int n = request->schedules.count - 1; n >= 0; n--)
        function =
            einloom_with_schedule(function, request->schedules.items[n].text, request->schedules.items[n].path, &error);
    function = einloom_with_fast_math(function, request->fast_math, &error);
    function = einloom_with_determinism(function, request->deterministic, &error);
    for (int n = 0; n < request->order; n++)
        function = einloom_derivative(function, &error);
    if (error)
        fail(context, NOWHERE, "%s", einloom_error_message(error));
    return function;
}

static Program *plan(const Subject *subject, Context *context, Advice *advice) {
    return specialization_plan(subject->data, specialization_elaborate(context, subject->data), advice);
}

static Wire receive(Context *context) {
    Wire wire;
    if (!wire_receive(context, STDIN_FILENO, &wire))
        fail(context, NOWHERE, "no order arrived");
    return wire;
}

static void work(Context *context, void *unused) {
    (void)unused;
    Order order;
    Request request;
    Wire wire = receive(context);
    WIRE(&wire, order.version);
    if (strncmp(order.version, EINLOOM_VERSION, sizeof order.version) != 0)
        fail(context, NOWHERE, "the `einloom` command beside the library is of another version, " EINLOOM_VERSION);
    wire.next -= sizeof order.version;
    WIRE(&wire, order);
    wire = receive(context);
    wire_request(&wire, &request);
    setenv("OMP_NUM_THREADS", format_string(&context->arena, "%d", request.threads), true);
    unsetenv("EINLOOM_DUMP");
    nvrtc_prefer(request.nvrtc);
    Specialization call = {.function = make_function(context, &request), .arguments = request.arguments.items};
    run_tuner(context, &(Subject){plan, &call, call.function->target, request.slots, NULL}, order);
    tell_supervisor(context, (Message){.kind = MESSAGE_DONE});
}

static void tell_failure(Context *context, void *message) {
    tell_supervisor(context, (Message){.kind = MESSAGE_FAILED, .error = message});
}

bool serve_as_worker(void) {
    Context context = {0};
    if (attempt(&context, work, NULL))
        return true;
    attempt(&context, tell_failure, (void *)(context.errors.count ? context.errors.items[0].message : "out of memory"));
    return false;
}
