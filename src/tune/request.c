#include "tune/request.h"

#include "compile/choose_target.h"
#include "device/gpus.h"
#include "stage_passes/assign_devices.h"
#include "syntax/syntax.h"

static void wire_argument(Wire *wire, Argument *argument) {
    wire_string(wire, &argument->key);
    wire_string(wire, &argument->string);
    wire_block(wire, &argument->shape, sizeof(int64_t) * (size_t)argument->rank);
    wire_block(wire, &argument->strides, sizeof(int64_t) * (size_t)argument->rank);
    wire_block(wire, &argument->axes, sizeof(Axis) * (size_t)argument->rank);
    WIRE_ITEMS(wire, argument->items);
    FOR_EACH (item, argument->items)
        wire_argument(wire, item);
}

static void wire_file(Wire *wire, File *file) {
    wire_string(wire, &file->text);
    wire_string(wire, &file->path);
}

void wire_request(Wire *wire, Request *request) {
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
    specialization_measure(context, specialization);
    Request request = {.function = function->name,
                       .target = function->target_name ? function->target_name : function->target->name,
                       .order = function->order,
                       .fast_math = function->fast_math,
                       .deterministic = function->deterministic,
                       .nvrtc = gpu_model(function->target) ? nvrtc_path() : NULL,
                       .threads = side_target(function->target, SIDE_HOST)->threads,
                       .arguments = {specialization->arguments, function->parameters.count, 0},
                       .slots = {call->frame.slots, specialization->outline.header.slot_count, 0}};
    add_module(&request, &(Map){.arena = &context->arena}, function->module);
    FOR_EACH (file, function->schedules)
        PUSH(&context->arena, &request.schedules, file_of(*file));
    Wire wire = wire_for_writing(context);
    wire_request(&wire, &request);
    return wire;
}
