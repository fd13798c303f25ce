#include "device/device.h"

#include "device/cpu.h"

#include <stdio.h>
#include <string.h>

const EinloomDevice *device_for_target(Context *context, const Target *target) {
    if (strcmp(target->device, cpu_device.name) != 0)
        fail_with_help(context, NOWHERE, "the only device is `cpu`",
                       "the target `%s` names the device `%s`, which is unknown", target->name, target->device);
    const char *missing = target_missing_feature(target);
    if (missing)
        fail_with_help(context, NOWHERE, "use the default target; `einloom targets` lists those that run here",
                       "this machine cannot run the target `%s`: its processor lacks %s", target->name, missing);
    return &cpu_device;
}

bool device_failure(EinloomDeviceError *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return false;
}

void device_failure_of(EinloomDeviceError *error, const Context *context) {
    Diagnostic why = context->errors.count ? context->errors.items[0] : (Diagnostic){.message = "out of memory"};
    device_failure(error, "%s%s%s", why.message, why.help ? "\nhelp: " : "", why.help ? why.help : "");
}
