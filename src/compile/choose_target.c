#include "compile/choose_target.h"

#include "base/embedded.h"
#include "device/adapter.h"
#include "device/cpu.h"
#include "device/gpus.h"
#include "device/operators.h"
#include "stage_passes/assign_devices.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

/* Takes ":N" off the end. */
static int take_index(Arena *arena, const char **choice) {
    enum { MOST_DIGITS = 4 };
    const char *colon = strrchr(*choice, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    if (!digits || digits > MOST_DIGITS || colon[1 + digits] || is_file(*choice))
        return 0;
    *choice = arena_string(arena, *choice, (size_t)(colon - *choice));
    return (int)strtol(colon + 1, NULL, 10);
}

bool names_device_number(Arena *arena, const char *choice) {
    const char *rest = choice;
    take_index(arena, &rest);
    return rest != choice;
}

/* The adapter that the name stands for, or NULL. */
static const char *find_adapter(Arena *arena, const char *name) {
    size_t length = strlen(name), suffix = strlen(ADAPTER_SUFFIX);
    if (length > suffix && strcmp(name + length - suffix, ADAPTER_SUFFIX) == 0)
        return name;
    bool is_taken = embedded_file(format_string(arena, "library/targets/%s.target", name)) || is_file(name);
    return is_taken ? NULL : adapter_path(arena, name);
}

/* A device that has only operators is planned for as the host is, where the rest of its work runs. */
static Target *described_by(Context *context, const EinloomDevice *table) {
    if (!table->target) {
        Target *target = target_load(context, NULL);
        target->name = target->device = table->name;
        return target;
    }
    Source *source = NEW(&context->arena, Source);
    *source = (Source){.name = table->name, .text = table->target, .length = strlen(table->target)};
    Target *target = target_parse(context, source);
    if (strcmp(target->device, table->name) != 0)
        fail(context, NOWHERE, "the adapter `%s` describes a target for another device, `%s`", table->name,
             target->device);
    target->threads = target->threads ? target->threads : 1;
    return target;
}

static const char *adapters_help(Context *context) {
    Text help = {.arena = &context->arena};
    text_add(&help, "an adapter is NAME" ADAPTER_SUFFIX " in a folder of EINLOOM_ADAPTERS");
    Words names = adapter_names(context);
    FOR_EACH (name, names)
        text_format(&help, "%s%s", name == names.items ? "; those found are: " : ", ", *name);
    return help.bytes;
}

static Device *adapter_for(Context *context, const Target *target, int index) {
    const char *path = adapter_path(&context->arena, target->device);
    if (!path)
        fail_with_help(context, NOWHERE, adapters_help(context),
                       "the target `%s` names the device `%s`, which is unknown", target->name, target->device);
    return adapter_open(context, path, index);
}

typedef struct {
    const char *name;
    Target *target;
} Loading;

static void load(Context *context, void *data) {
    Loading *loading = data;
    loading->target = target_load(context, loading->name);
}

/* The same as target_load, but a name that is not found might have been meant for an adapter. */
static Target *load_file(Context *context, const char *name) {
    Loading loading = {.name = name};
    if (attempt(context, load, &loading))
        return loading.target;
    Diagnostic *error = context->out_of_memory ? NULL : &context->errors.items[context->errors.count - 1];
    if (error && error->help && !is_file(name))
        error->help = format_string(&context->arena, "%s\nhelp: %s", error->help, adapters_help(context));
    fail_again(context);
}

Target *target_choose(Context *context, const char *choice) {
    if (!choice)
        return target_load(context, NULL);
    int index = take_index(&context->arena, &choice);
    const char *path = find_adapter(&context->arena, choice);
    Device *device = path ? adapter_open(context, path, index) : NULL;
    Target *target = device ? described_by(context, device->table) : load_file(context, choice);
    if (strcmp(target->device, cpu_device.name) == 0) {
        if (index)
            fail(context, NOWHERE, "the target `%s` runs on the CPU, so it takes no device number", target->name);
        return target;
    }
    if (!device && !built_in_device(target->device))
        device = adapter_for(context, target, index);
    Offload *offload = NEW(&context->arena, Offload);
    *offload = (Offload){.host = target_load(context, NULL),
                         .has_memory = !device || device->table->allocate,
                         .has_kernels = !device || device->table->launch,
                         .index = index,
                         .device = device,
                         .operators = device ? device->table->operators : NULL,
                         .operator_count = device ? device->table->operator_count : 0,
                         .accepts = operator_accepts,
                         .seconds_for = device && states_times(device) ? operator_seconds : NULL};
    target->offload = offload;
    return target;
}

Device *device_for_target(Context *context, const Target *target) {
    const char *missing = target_missing_feature(target);
    if (missing)
        fail_with_help(context, NOWHERE, "use the default target; `einloom targets` lists those that run here",
                       "this machine cannot run the target `%s`: its processor lacks %s", target->name, missing);
    const Offload *offload = target->offload;
    if (!offload)
        return NULL;
    return offload->device ? offload->device
                           : device_open(context, target->device, built_in_device(target->device), offload->index);
}

typedef struct {
    const Target *target;
    const char *model;
} Asking;

static void ask_for_model(Context *context, void *data) {
    Asking *asking = data;
    asking->model = cuda_model(device_for_target(context, asking->target)->table);
}

const char *gpu_model(const Target *target) {
    Asking asking = {.target = target};
    Context context = {0};
    if (runs_on_cuda(target))
        attempt(&context, ask_for_model, &asking);
    arena_free(&context.arena);
    return asking.model;
}
