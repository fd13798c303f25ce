/* The simulated machine: three scratchpads, a DMA channel and a matrix unit. A kernel's own code stands for the control
 * core. It calls the functions below, and reports its other instructions, which take a cycle each. */
#pragma once

#include <einloom_device.h>

enum { HERTZ = 1000000000, DMA_BYTES_PER_CYCLE = 8, MULTIPLY_ADDS_PER_CYCLE = 256 };
enum { INPUTS, WEIGHTS, TOTALS, SCRATCHPAD_COUNT };
enum { COUNT_CYCLES, COUNT_MATRIX_CYCLES, COUNT_DMA_BYTES, COUNT_CONTROL_CYCLES, COUNTER_COUNT };

/* Runs a kernel on a machine of its own, and adds to `counts`. Returns false if it faulted. */
bool machine_run(const EinloomHost *host, const EinloomLaunch *launch, const int64_t *scratchpad_bytes, int64_t *counts,
                 EinloomDeviceError *error);

void run_instructions(int64_t count);

/* Addresses in a scratchpad, and all strides, are in bytes. A transfer moves `rows` x `columns` elements. */
void start_load(int64_t memory, int64_t local, int64_t local_stride, const void *address, int64_t row_stride,
                int64_t column_stride, int64_t rows, int64_t columns, int64_t element_bytes);
void start_store(int64_t memory, int64_t local, int64_t local_stride, void *address, int64_t row_stride,
                 int64_t column_stride, int64_t rows, int64_t columns, int64_t element_bytes);
/* Returns when no transfer touches that range. */
void await_transfers(int64_t memory, int64_t local, int64_t bytes);
void clear_totals(int64_t totals, int64_t stride, int64_t rows, int64_t columns);
/* Both operands are row-major blocks of i8, and the totals are i32. */
void multiply_blocks(int64_t totals, int64_t stride, int64_t input, int64_t weight, int64_t rows, int64_t columns,
                     int64_t depth);
