/* Makes x86-64 machine code from the vector IR, for AVX2 and AVX-512: select.c chooses instructions, allocate.c their
 * registers, and encode.c their bytes. There is no optimiser, since a tile has been sized to fit the registers. */
#pragma once

#include "vector/vector.h"

typedef struct {
    size_t offset;
    const char *text;
} CodeNote;

/* A KernelFunction that starts at its first byte. It runs at any multiple of 64, once the loader has filled in the
 * address of call_on_lanes. */
typedef struct {
    const uint8_t *bytes;
    size_t length;
    size_t instructions_start; /* Constants come before it. */
    LIST(CodeNote) notes;      /* The arrays and loops that instructions belong to, in order. */
} MachineCode;

/* The kernel was made for machine code. A mnemonic in the target that suits no instruction is an error. */
MachineCode compile_for_x86(Context *context, Arena *arena, const Target *target, const VectorKernel *kernel);
void disassemble_x86(Text *text, const MachineCode *code);
