/* The cache of a device's prepared operators. Equal operations share one, across programs too. */
#pragma once

#include "device/device.h"

typedef struct Preparation Preparation;

struct Preparation {
    Preparation *next;
    const EinloomOperator *offer;
    void *prepared;
    int users;
    bool is_private; /* It may hold work on a read-only operand's elements. */
    size_t key_length;
    int64_t key[];
};

/* NULL if the device refuses. */
Preparation *operator_take(Device *device, int number, const EinloomOperation *operation, EinloomDeviceError *error);
/* It stays in the cache until the next sweep. */
void operator_give(Device *device, Preparation *preparation);
/* Discards those that nothing uses. */
void operators_sweep(Device *device);
bool operator_accepts(Device *device, int number, const EinloomOperation *operation, EinloomDeviceError *error);
/* Whether the device has `operator_seconds`; and then the time that it states for one run, or 0. */
bool states_times(const Device *device);
double operator_seconds(Device *device, int number, const EinloomOperation *operation);
