/* Tensors that stay in a device's memory. */
#include "compile/call/elements.h"
#include "compile/choose_target.h"
#include "compile/error.h"
#include "device/cpu.h"
#include "device/pool.h"
#include "stage_passes/assign_devices.h"

static const EinloomDevice *table_with_memory(const Target *target, const char *choice, EinloomError **error) {
    Device *device;
    if (!open_or_report(target, choice, &device, error))
        return NULL;
    return device && device->table->allocate ? device->table : &cpu_device;
}

const EinloomDevice *einloom_device(const char *target, EinloomError **error) {
    return table_with_memory(NULL, target, error);
}

const EinloomDevice *einloom_device_of(const EinloomFunction *function, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    return function->target && function->target->offload ? table_with_memory(function->target, NULL, error)
                                                         : &cpu_device;
}

typedef struct {
    const EinloomFunction *function;
    const char *choice; /* That of the tensors, and then that which the function needs for them. */
} Moving;

static void choose_beside(Context *context, void *data) {
    Moving *moving = data;
    const Target *own = moving->function->target, *theirs = target_choose(context, moving->choice);
    const char *name = moving->function->target_name;
    if (!own || !own->offload || !own->offload->has_memory)
        return;
    if (runs_on_cuda(own) && runs_on_cuda(theirs) && !names_device_number(&context->arena, name))
        name = format_string(&context->arena, "%s:%d", name, theirs->offload->index);
    else if (device_for_target(context, own) != device_for_target(context, theirs))
        fail(context, NOWHERE, "an argument is on `%s`, but the function is for another device", moving->choice);
    moving->choice = name;
}

EinloomFunction *einloom_beside(const EinloomFunction *function, const char *target, EinloomError **error) {
    if (!require(function, "function", error) || !require(target, "target", error))
        return NULL;
    Context context = {0};
    Moving moving = {function, target};
    EinloomFunction *moved =
        attempt_or_report(&context, choose_beside, &moving, error) ? einloom_on(function, moving.choice, error) : NULL;
    arena_free(&context.arena);
    return moved;
}

bool einloom_copy(const EinloomDevice *device, void *to, const void *from, size_t length,
                  EinloomCopyDirection direction, EinloomError **error) {
    if (!require(device, "device", error))
        return false;
    if (!length)
        return true;
    if (!require(to, "destination", error) || !require(from, "source", error))
        return false;
    Device *opened = opened_devices();
    while (opened && opened->table != device)
        opened = opened->next;
    EinloomDeviceError reason;
    blank_error(&reason);
    bool succeeded = opened ? device_copy(opened, to, from, length, direction, &reason)
                            : device->copy(device, to, from, length, direction, NULL, &reason);
    return succeeded || report_device(device, &reason, error);
}
