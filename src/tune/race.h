/* Races forms of one kernel against one another, apart from the rest of their program. */
#pragma once

#include "compile/records/record.h"
#include "program/program.h"

typedef struct {
    Kernel *kernel;       /* Scheduled, but it need not have code. */
    const Record *record; /* To blame if it crashes or hangs. */
    double seconds;       /* The result: the time of one launch, or 0 if the kernel fails or is wrong. */
} Runner;

typedef struct {
    const Program *program; /* The program that the kernel belongs to. */
    const Target *target;
    const int64_t *slots;
    double expected; /* The seconds of one launch in the program. */
    bool is_cold;    /* In the program, tensors that outlast a call have left the caches before this kernel starts. */
    LIST(Runner) runners; /* The first runner's results are the reference for the others. */
} Race;

/* Sets each runner's time. Allocates in the context of the program's builder. */
void run_race(Race *race);

/* A copy of the program whose only kernel is a copy of that one, for the passes and the runtime to work on. */
Program *program_of_one(const Program *program, const Kernel *kernel);
