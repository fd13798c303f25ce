/* Turns each kernel's loop nest into code, by way of the vector IR. */
#pragma once

#include "program/program.h"
#include "target/target.h"

/* Sets each kernel's `code`. */
void emit_kernels(Program *program, const Target *target);
/* The prelude and every kernel, for people: with the user's names, each kernel headed by its statements. */
const char *emit_source(const Program *program, const Target *target);
