/* The checks of `einloom targets --test`. Each runs in a process of its own, and fails with what is wrong. */
#pragma once

#include "device/pool.h"
#include "target/offload.h"
#include "tune/sample.h"

typedef struct {
    const char *choice;
    const Target *target;
    Device *device;   /* NULL for the CPU. */
    int number;       /* Which program or operator. */
    const char *note; /* What a check that has passed wants to add, or NULL. */
} Trial;

void check_operator(Context *context, Trial *trial);

/* Fails with the device's message, unless it succeeded. */
void require_device(Context *context, bool succeeded, const char *function, EinloomDeviceError *error);
/* Fails with the error, if there is one. */
void require_no_error(Context *context, const EinloomError *error);
