/* Turns each kernel's schedules into code, by way of a loop nest and the vector IR. */
#pragma once

#include "program/program.h"
#include "target/target.h"
#include "vector/census.h"

/* Sets each kernel's `code`: machine code where the target and the kernel allow that, and otherwise source. */
void emit_kernels(Program *program, const Target *target);

typedef enum { LISTING_NESTS, LISTING_VECTOR_IR, LISTING_SOURCE, LISTING_DISASSEMBLY } Listing;

/* Every kernel, for people: with the user's names, and headed by its statements. Source starts with the prelude.
 * Each kernel needs a nest, from lower_all_kernels. */
const char *list_kernels(const Program *program, const Target *target, Listing listing);
Census census_of_kernel(const Program *program, const Target *target, const Kernel *kernel);
