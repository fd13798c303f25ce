#include "device/device.h"

#include "base/os/lock.h"
#include "device/cpu.h"
#include "device/gpus.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    DeviceOpener *open;
} built_in_devices[] = {
    {"cuda", open_cuda},
    {"opencl", open_opencl},
    {NULL, NULL},
};

static const EinloomHost host = {.version = EINLOOM_DEVICE_VERSION, .cpu = &cpu_device, .fail = device_failure};

static Lock opening;
static Device *_Atomic devices;

DeviceOpener *built_in_device(const char *name) {
    int n = 0;
    while (built_in_devices[n].name && strcmp(built_in_devices[n].name, name) != 0)
        n++;
    return built_in_devices[n].open;
}

/* Checking a table. */

typedef struct {
    const char *name;
    bool is_given;
} Member;

#define MEMBER(record, field) ((Member){#field, (record)->field})
#define CHECK_GROUP(error, what, ...)                                                                                  \
    check_group(error, what, (Member[]){__VA_ARGS__}, COUNT_OF(((Member[]){__VA_ARGS__})))

static bool check_group(EinloomDeviceError *error, const char *what, const Member *members, int count) {
    const Member *given = NULL, *missing = NULL;
    for (int n = count - 1; n >= 0; n--)
        *(members[n].is_given ? &given : &missing) = &members[n];
    return !given || !missing ||
           device_failure(error, "%s has `%s` but lacks `%s`, which goes with it", what, given->name, missing->name);
}

static bool check_operators(const EinloomDevice *table, EinloomDeviceError *error) {
    for (int n = 0; n < table->operator_count; n++) {
        const EinloomOperator *offer = &table->operators[n];
        char what[32];
        (void)snprintf(what, sizeof what, "operator %d", n);
        if (!offer->meaning)
            return device_failure(error, "%s has no `meaning`", what);
        if (!CHECK_GROUP(error, what, MEMBER(offer, meaning), MEMBER(offer, dtypes), MEMBER(offer, prepare),
                         MEMBER(offer, run), MEMBER(offer, discard)))
            return false;
    }
    return true;
}

static bool check_table(const EinloomDevice *table, EinloomDeviceError *error) {
    if (table->version < 1 || table->version > EINLOOM_DEVICE_VERSION)
        return device_failure(error,
                              "its table has version %u, and the newest that this Einloom knows is %d\n"
                              "help: set `version` to EINLOOM_DEVICE_VERSION and build the adapter against this "
                              "release's einloom_device.h, or upgrade Einloom",
                              table->version, EINLOOM_DEVICE_VERSION);
    const char *name = table->name, *what = "its table";
    if (!name || !*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-")] ||
        !strcmp(name, cpu_device.name))
        return device_failure(error, "its table needs a `name` of its own, made of a-z, 0-9, `_` and `-`");
    if (!table->launch && !table->compile && table->operator_count < 1)
        return device_failure(error, "its table has neither `launch` nor `operators`, so it cannot compute");
    return CHECK_GROUP(error, what, MEMBER(table, allocate), MEMBER(table, release), MEMBER(table, copy)) &&
           CHECK_GROUP(error, what, MEMBER(table, create_stream), MEMBER(table, record), MEMBER(table, wait),
                       MEMBER(table, seconds_between), MEMBER(table, release_event)) &&
           CHECK_GROUP(error, what, MEMBER(table, identify), MEMBER(table, compile), MEMBER(table, load),
                       MEMBER(table, unload), MEMBER(table, find), MEMBER(table, launch)) &&
           CHECK_GROUP(error, what, MEMBER(table, counter_names), MEMBER(table, read_counters)) &&
           CHECK_GROUP(error, what, MEMBER(table, operators), MEMBER(table, operator_count)) &&
           check_operators(table, error);
}

/* Opening. */

static Device *add_device(const char *origin, DeviceOpener *opener, int index, EinloomDeviceError *error) {
    const EinloomDevice *table = opener(&host, index, blank_error(error));
    if (!table || !check_table(table, error))
        return NULL;
    Device *device = calloc(1, sizeof *device + strlen(origin) + 1);
    if (!device) {
        device_failure(error, "out of memory");
        return NULL;
    }
    device->table = table;
    device->origin = memcpy(device + 1, origin, strlen(origin) + 1);
    device->index = index;
    device->is_cuda = opener == open_cuda;
    pthread_mutex_init(&device->lock, NULL);
    device->next = devices;
    devices = device;
    return device;
}

Device *device_open(Context *context, const char *origin, DeviceOpener *opener, int index) {
    EinloomDeviceError error;
    lock_take(&opening);
    Device *device = devices;
    while (device && (device->index != index || strcmp(device->origin, origin) != 0))
        device = device->next;
    device = device ? device : add_device(origin, opener, index, &error);
    lock_release(&opening);
    if (!device)
        fail(context, NOWHERE, "cannot open the device %s: %s", origin, error_message(&error));
    return device;
}

void device_lock(Device *device) {
    forks_postpone();
    pthread_mutex_lock(&device->lock);
}

void device_unlock(Device *device) {
    pthread_mutex_unlock(&device->lock);
    forks_resume();
}

Device *opened_devices(void) {
    return devices;
}

Counters device_counters(Arena *arena, Device *device) {
#define X(NAME, name) name,
    static const char *const names[TALLY_COUNT] = {TALLIES(X)};
#undef X
    Counters counters = {0};
    for (Tally tally = 0; tally < TALLY_COUNT; tally++)
        PUSH(arena, &counters, (Counter){names[tally], device->tallies[tally]});
    const EinloomDevice *table = device->table;
    int count = 0;
    while (table->counter_names && table->counter_names[count])
        count++;
    int64_t *values = NEW_ARRAY(arena, int64_t, count);
    if (count)
        table->read_counters(table, values);
    for (int n = 0; n < count; n++)
        PUSH(arena, &counters, (Counter){table->counter_names[n], values[n]});
    return counters;
}

/* Errors. */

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

EinloomDeviceError *blank_error(EinloomDeviceError *error) {
    error->message[0] = '\0';
    return error;
}

const char *error_message(EinloomDeviceError *error) {
    error->message[sizeof error->message - 1] = '\0';
    return *error->message ? error->message : "it gave no reason";
}
