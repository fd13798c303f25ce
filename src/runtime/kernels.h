/* Turns a program's generated code into loaded kernels, through the disk cache. */
#pragma once

#include "einloom_device.h"
#include "program/program.h"
#include "target/target.h"

typedef struct {
    const EinloomDevice *device;
    void **modules;
    int module_count;
    void **entries; /* What to launch for each of the program's kernels. */
} KernelTable;

/* `table` comes with its device set. If this fails, nothing stays loaded. */
void kernels_load(Context *context, KernelTable *table, const Program *program, const Target *target);
void kernels_unload(KernelTable *table);
