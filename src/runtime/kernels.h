/* Makes an image's codes callable, whatever their forms. */
#pragma once

#include "einloom_device.h"
#include "image/image.h"

/* The binaries that one device has loaded. */
typedef struct {
    const EinloomDevice *device;
    void **items;
    int count;
} LoadedModules;

typedef struct {
    void **entries; /* What to launch for each of the image's codes. */
    LoadedModules modules[SIDE_COUNT];
    void *mapping; /* Of the machine code, or NULL. */
    size_t mapping_length;
} LoadedKernels;

/* `device` is NULL on the CPU. Whether or not this fails, kernels_unload follows. */
void kernels_load(Context *context, LoadedKernels *kernels, const Image *image, const EinloomDevice *device);
void kernels_unload(LoadedKernels *kernels);

/* sources.c: loads the codes that are that side's source, from the disk cache or else through its compiler. */
void sources_load(Context *context, LoadedKernels *kernels, const Image *image, Side side);
/* machine_code.c */
void machine_code_load(Context *context, LoadedKernels *kernels, const Image *image);
