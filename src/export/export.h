/* Export: one kind of call, as files that need only a C compiler. docs/export.md describes them. */
#pragma once

#include "elaborate/elaborate.h"
#include "program/program.h"
#include "target/target.h"

/* A tensor or a run-time number among the arguments. */
typedef struct {
    const char *name; /* Such as `x` or `weights['bias']`. */
    const Argument *argument;
    bool is_stored; /* It is a tensor, and goes in the weights file. */
    void *elements; /* If so. They are dense, in any order of the axes. */
} ExportedArgument;

typedef LIST(ExportedArgument) ExportedArguments;

typedef struct {
    const char *name; /* A C identifier, which the files and their public names start with. */
    const Program *program;
    const Target *target;
    ExportedArguments arguments;
    const Result *result;
} Export;

typedef struct {
    const char *header, *source;
    const char *flags; /* For the C compiler. */
    const void *weights;
    size_t weights_bytes;
} ExportedFiles;

/* Runs the program's prepare phase on this machine, whatever the target is. */
ExportedFiles export_program(Context *context, const Export *export);
