#include "api/worker.h"

#include "api/error.h"
#include "base/diagnostic.h"
#include "device/gpus.h"
#include "stage_passes/assign_devices.h"
#include "syntax/syntax.h"
#include "tune/tuner.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *text, *path;
} File;

typedef struct {
    int caller, callee; /* Among the modules. */
    const char *name, *function;
} LinkRequest;

typedef struct {
    LIST(File) modules, schedules; /* The function is in the first module. */
    LIST(LinkRequest) links;
    const char *function, *target, *nvrtc;
    int order, threads;
    bool fast_math, deterministic;
    LIST(Argument) arguments;
    Integers slots;
} Request;

static void wire_argument(Wire *wire, Argument *argument) {
    wire_string(wire, &argument->key);
    wire_string(wire, &argument->string);
    wire_block(wire, &argument->shape, sizeof(int64_t) * (size_t)argument->rank);
    wire_block(wire, &argument->strides, sizeof(int64_t) * (size_t)argument->rank);
    WIRE_ITEMS(wire, argument->items);
    FOR_EACH (item, argument->items)
        wire_argument(wire, item);
}

static void wire_file(Wire *wire, File *file) {
    wire_string(wire, &file->text);
    wire_string(wire, &file->path);
}

static void wire_request(Wire *wire, Request *request) {
    WIRE(wire, *request);
    WIRE_ITEMS(wire, request->modules);
    FOR_EACH (file, request->modules)
        wire_file(wire, file);
    WIRE_ITEMS(wire, request->schedules);
    FOR_EACH (file, request->schedules)
        wire_file(wire, file);
    WIRE_ITEMS(wire, request->links);
    FOR_EACH (link, request->links) {
        wire_string(wire, &link->name);
        wire_string(wire, &link->function);
    }
    wire_string(wire, &request->function);
    wire_string(wire, &request->target);
    wire_string(wire, &request->nvrtc);
    WIRE_ITEMS(wire, request->arguments);
    FOR_EACH (argument, request->arguments)
        wire_argument(wire, argument);
    WIRE_ITEMS(wire, request->slots);
}

/* The caller's side. */

static File file_of(const Module *module) {
    return (File){module->source->text, module->source->name};
}

static int add_module(Request *request, Map *numbers, const EinloomModule *module) {
    if (map_get(numbers, module))
        return *(int *)map_get(numbers, module);
    int number = request->modules.count;
    map_put(numbers, module, arena_copy(numbers->arena, &number, sizeof number));
    PUSH(numbers->arena, &request->modules, file_of(module->parsed));
    FOR_EACH (link, module->links) {
        int callee = add_module(request, numbers, link->module);
        PUSH(numbers->arena, &request->links, (LinkRequest){number, callee, link->name, link->function});
    }
    return number;
}

Wire describe_for_worker(Context *context, const EinloomCall *call) {
    const Specialization *specialization = call->specialization;
    const EinloomFunction *function = specialization->function;
    Request request = {.function = function->name,
                       .target = function->target_name ? function->target_name : function->target->name,
                       .order = function->order,
                       .fast_math = function->fast_math,
                       .deterministic = function->deterministic,
                       .nvrtc = gpu_model(function->target) ? nvrtc_path() : NULL,
                       .threads = side_target(function->target, SIDE_HOST)->threads,
                       .arguments = {specialization->arguments, function->parameters.count, 0},
                       .slots = {call->frame.slots, specialization->slot_count, 0}};
    add_module(&request, &(Map){.arena = &context->arena}, function->module);
    FOR_EACH (file, function->schedules)
        PUSH(&context->arena, &request.schedules, file_of(*file));
    Wire wire = wire_for_writing(context);
    wire_request(&wire, &request);
    return wire;
}

/* The worker's side. What it makes lasts until the process ends. */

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
