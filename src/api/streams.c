/* Work that a GPU does while its caller goes on. */
#include "compile/call/call.h"
#include "compile/error.h"
#include "device/pool.h"
#include "runtime/reports.h"

void einloom_set_stream(EinloomCall *call, void *stream) {
    if (!call)
        return;
    call->frame.stream = stream;
    call->frame.has_stream = true;
}

void einloom_set_allocator(EinloomCall *call, const EinloomAllocator *allocator) {
    if (call)
        call->frame.allocator = allocator;
}

static void synchronize(Context *context, void *data) {
    Device *device = data;
    const LoadedCheck *check;
    EinloomDeviceError reason;
    if (reports_collect(device, &check, blank_error(&reason))) {
        device_pool_tidy(device);
        return;
    }
    if (check)
        fail_with_help(context, check->span, check->help, "%s", reason.message);
    fail(context, NOWHERE, "the device `%s` failed: %s", device->table->name, error_message(&reason));
}

static bool synchronize_devices(bool only_alarmed, EinloomError **error) {
    Context context = {0};
    bool succeeded = true;
    for (Device *device = opened_devices(); device && succeeded; device = device->next)
        if (only_alarmed ? reports_alarm(device) : device->is_cuda)
            succeeded = attempt_or_report(&context, synchronize, device, error);
    arena_free(&context.arena);
    return succeeded;
}

bool einloom_synchronize(EinloomError **error) {
    return synchronize_devices(false, error);
}

bool einloom_poll(EinloomError **error) {
    return synchronize_devices(true, error);
}
