#include "runtime/kernels.h"

#include "base/os/executable_memory.h"
#include "base/os/lock.h"
#include "device/cpu.h"

void kernels_load(Context *context, LoadedKernels *kernels, const Image *image, const EinloomDevice *device) {
    kernels->entries = NEW_ARRAY(&context->arena, void *, image->codes.count);
    kernels->modules[SIDE_HOST].device = &cpu_device;
    kernels->modules[SIDE_DEVICE].device = device;
    bool has_form[FORM_COUNT] = {0};
    FOR_EACH (code, image->codes)
        has_form[code->form] = true;
    if (has_form[FORM_MACHINE_CODE])
        machine_code_load(context, kernels, image);
    if (has_form[FORM_C_SOURCE])
        sources_load(context, kernels, image, SIDE_HOST);
    if (has_form[FORM_DEVICE_SOURCE])
        sources_load(context, kernels, image, SIDE_DEVICE);
}

void kernels_unload(LoadedKernels *kernels) {
    if (kernels->mapping)
        unmap_code(kernels->mapping, kernels->mapping_length);
    kernels->mapping = NULL;
    forks_postpone();
    for (LoadedModules *modules = kernels->modules; modules < kernels->modules + SIDE_COUNT; modules++)
        while (modules->count)
            modules->device->unload(modules->device, modules->items[--modules->count]);
    forks_resume();
}
