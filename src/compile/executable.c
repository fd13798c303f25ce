#include "compile/executable.h"

#include "compile/choose_target.h"
#include "compile/image/writer.h"
#include "device/cpu.h"
#include "stage_passes/assign_devices.h"

#include <stdlib.h>

Surroundings surroundings_for(Context *context, const Target *target) {
    return (Surroundings){.device = device_for_target(context, target),
                          .threads = side_target(target, SIDE_HOST)->threads};
}

static bool has_c_compiler(void) {
    EinloomDeviceBytes identity;
    EinloomDeviceError error;
    if (!cpu_device.identify(&cpu_device, &identity, &error))
        return false;
    free(identity.bytes);
    return true;
}

bool can_make_code(const Target *target) {
    return !target || target->offload || target->code == CODE_X86 || has_c_compiler();
}

Executable *executable_build(Context *context, const Program *program, const Target *target) {
    ImageWriter writer = image_writer(&context->arena);
    write_program(&writer, program, target, (Sources){0});
    return executable_load(context, image_finish(&context->arena, &writer.image), surroundings_for(context, target));
}
