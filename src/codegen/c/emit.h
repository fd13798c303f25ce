/* Prints loop nests as C. */
#pragma once

#include "program/program.h"
#include "target/target.h"

/* What every file of kernels starts with. */
const char *emit_prelude(Arena *arena, const Target *target);
/* Sets each kernel's `code`. */
void emit_kernels(Program *program, const Target *target);
/* The prelude and every kernel, for people: with the user's names, each kernel headed by its statements. */
const char *emit_source(const Program *program, const Target *target);
