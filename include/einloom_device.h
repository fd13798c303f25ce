/* A device: the table of functions through which Einloom holds memory, and compiles and runs kernels.
 *
 * Structures here grow only at their end, and `version` says which fields a table has. Every function may be called
 * from several threads at once, and receives the table itself, which an implementation may embed in its own state. */
#ifndef EINLOOM_DEVICE_H
#define EINLOOM_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EINLOOM_DEVICE_VERSION 1

/* A function that fails writes why, as a string, and returns false or NULL. */
typedef struct {
    char message[2048];
} EinloomDeviceError;

/* Memory from malloc, which passes to Einloom. */
typedef struct {
    void *bytes;
    size_t length;
} EinloomDeviceBytes;

typedef enum { EINLOOM_COPY_TO_DEVICE, EINLOOM_COPY_TO_HOST } EinloomCopyDirection;

/* One host thread's share of a kernel. */
typedef struct {
    void *const *buffers; /* Addresses in the device's memory. */
    const int64_t *integers;
    void *scratch; /* Device memory for this thread alone. */
    int thread, threads;
} EinloomLaunch;

typedef struct EinloomDevice EinloomDevice;

struct EinloomDevice {
    uint32_t version; /* EINLOOM_DEVICE_VERSION */
    const char *name; /* What a target gives as its `device`. */

    /* Returns an address that is a multiple of 64, or NULL if there is no room. */
    void *(*allocate)(const EinloomDevice *device, size_t length);
    void (*release)(const EinloomDevice *device, void *buffer);
    bool (*copy)(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 EinloomDeviceError *error);

    /* Gives bytes that change whenever `compile` might give other code for the same source and flags. They are part of
     * the key of the kernel cache. */
    bool (*identify)(const EinloomDevice *device, EinloomDeviceBytes *identity, EinloomDeviceError *error);
    /* Compiles source into a binary that any process on this machine can load. `flags` are the target's. */
    bool (*compile)(const EinloomDevice *device, const char *source, const char *const *flags, int flag_count,
                    EinloomDeviceBytes *binary, EinloomDeviceError *error);

    /* Returns a module, which does not refer to `binary`. */
    void *(*load)(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error);
    void (*unload)(const EinloomDevice *device, void *module);
    /* Returns a kernel that lasts as long as its module, or NULL if the module has none of that name. */
    void *(*find)(const EinloomDevice *device, void *module, const char *name);
    bool (*launch)(const EinloomDevice *device, void *kernel, const EinloomLaunch *launch, EinloomDeviceError *error);
};

#ifdef __cplusplus
}
#endif

#endif
