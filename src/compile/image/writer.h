/* Writes an image's tables. writer.c has the formulas and strings, results.c the results' tree, program.c the buffers
 * and kernels, steps.c the steps with their waits, and recipes.c the names of what the prepare phase makes. */
#pragma once

#include "elaborate/elaborate.h"
#include "image/image.h"
#include "program/program.h"
#include "target/target.h"

/* It reads expressions and makes none, so they may come from any builders. */
typedef struct {
    Arena *arena;
    Image image;
    Map formulas[2]; /* From an expression to its formula: without the help of `sizes`, and with it. */
    Map sizes;       /* From an expression to its term in `sizes`. */

    /* While a program is written. */
    const Program *program;
    Sources sources;
    Map kernel_numbers, code_numbers;
    ImageRoutine *routine;
    LIST(int32_t) used; /* The buffers of that routine. */
    int *used_in;       /* For each buffer: one more than the last phase that used it, or 0. */
} ImageWriter;

ImageWriter image_writer(Arena *arena);
/* Packs the image into the arena, and opens it there. */
const Image *image_finish(Arena *arena, const Image *written);

/* Appends values to a table, and gives their Rows. */
#define APPEND_ROWS(writer, table, values, length)                                                                     \
    append_rows((writer)->arena, &(writer)->image.table.items, &(writer)->image.table.count,                           \
                &(writer)->image.table.capacity, sizeof *(writer)->image.table.items, values, length)
Rows append_rows(Arena *arena, void *items, int *count, int *capacity, size_t row_bytes, const void *values,
                 int length);

/* For binding a call, which has only the symbols' slots. NULL gives a formula without terms. */
Formula write_formula(ImageWriter *writer, const Expr *x);
Rows write_formulas(ImageWriter *writer, Exprs list);
/* For a phase, which takes whatever is made of symbols alone from `sizes`. */
Formula write_phase_formula(ImageWriter *writer, const Expr *x);
Rows write_phase_formulas(ImageWriter *writer, Exprs list);
/* They start at a multiple of 8, and a zero byte follows them. */
Rows write_bytes(ImageWriter *writer, const void *bytes, size_t length);
/* Takes NULL too. */
ImageString write_string(ImageWriter *writer, const char *string);

/* `tensors` lists the arguments that are tensors, in order. */
typedef LIST(const Argument *) TensorArguments;
void write_results(ImageWriter *writer, const Result *root, TensorArguments tensors);
void write_guards(ImageWriter *writer, const Graph *graph);

/* A failed check is shown in its place if that is in one of the sources. */
void write_program(ImageWriter *writer, const Program *program, const Target *target, Sources sources);
/* `frozen` has a number for each input of the prepare phase, which is the same in all the function's images. */
void write_recipes(Arena *arena, Image *image, const int *frozen);

/* Between program.c and steps.c. The first two also note the buffers that they use in the routine. */
int write_kernel(ImageWriter *writer, const Command *launch);
Formula write_loaded_formula(ImageWriter *writer, const Expr *x);
int write_check(ImageWriter *writer, const Node *check);
void write_steps(ImageWriter *writer, Commands commands);
