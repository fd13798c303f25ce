/* The work of a program's kernels at one call's sizes, and their floor: the time that the target's description
 * allows for the arithmetic or for the memory traffic, whichever is longer. */
#pragma once

#include "program/program.h"
#include "target/target.h"

typedef struct {
    const Kernel *kernel;
    Phase phase;
    int loop_depth;
    double launches; /* In one call. A loop whose length is read from data counts as a typical one. */

    /* Of one launch. */
    double operations, bytes;
    double arithmetic_cycles, memory_cycles;
} Work;

/* Returns the work of each of the program's kernels, in their order. */
Work *program_work(Arena *arena, const Program *program, const Target *target, const int64_t *slots);
/* The floor of all the kernel's launches together. */
double floor_cycles(const Work *work);

/* The value of a size, or a typical one if it depends on more than run-time sizes. */
double size_at(const Expr *size, const int64_t *slots);
/* The operations that all the target's threads can do in a cycle, with vectors of that dtype. */
double peak_operations(const Target *target, DType dtype);
/* The same with a tensor instruction. */
double peak_with(const Target *target, const Instruction *instruction);
