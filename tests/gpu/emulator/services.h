/* What the driver and a compiled kernel know of each other. It is read as both C and C++. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* A module exports this for each kernel, as NAME_emulated. Every parameter is an address or a 64-bit integer. */
typedef struct {
    void (*start)(const unsigned long long *parameters);
    int parameter_count;
    const char *module_begin, *module_end;
} EmulatedKernel;

typedef struct {
    unsigned x;
} EmulatedPlace;

extern EmulatedPlace threadIdx, blockIdx, blockDim, gridDim;
extern char shared[] __asm__("emulator_shared");

/* Returns when the caller's group of `threads` has arrived: a warp of 32, a warp group of 128, or, for 0, the block.
 * All must come from the same `site`. The result is each one's value, in order, and lasts until the caller next meets
 * that group. */
const void *emulator_meet(unsigned threads, const void *value, unsigned bytes, const void *site);
/* Fails the launch. */
void emulator_fault(const char *message);

float emulator_widen_half(unsigned short bits);
unsigned short emulator_round_to_half(float value);

#ifdef __cplusplus
}
#endif
