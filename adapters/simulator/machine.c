/* The control core runs on while the matrix unit does one instruction, but starts no other and no transfer before that
 * ends. Transfers go on beside both: loads in their order, and stores when no load waits. A transfer moves its bytes
 * only as it ends, so code that does not wait for it cannot be right by luck. */
#include "machine.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TRANSFERS = 4096 };

static const char *const memory_names[SCRATCHPAD_COUNT] = {"input", "weight", "accumulator"};

typedef struct {
    int64_t memory, start, end;
} Range;

typedef struct {
    bool is_store;
    Range range;
    char *address;
    int64_t local_stride, row_stride, column_stride, rows, columns, element_bytes;
    int64_t cycles_left;
} Transfer;

typedef struct {
    const EinloomHost *host;
    EinloomDeviceError *error;
    jmp_buf fault;
    const int64_t *sizes;
    int64_t *counts;
    char *scratchpads[SCRATCHPAD_COUNT];
    int64_t matrix_cycles_left;
    int pending_count;
    Transfer pending[MOST_TRANSFERS];
} Machine;

static _Thread_local Machine *machine;

#define FAULT(...) (machine->host->fail(machine->error, __VA_ARGS__), longjmp(machine->fault, 1))

static int64_t cycles_for(int64_t work, int64_t per_cycle) {
    return (work + per_cycle - 1) / per_cycle;
}

/* Scratchpads. */

static bool is_in_transfer(Range range) {
    for (const Transfer *transfer = machine->pending; transfer < machine->pending + machine->pending_count; transfer++)
        if (transfer->range.memory == range.memory && transfer->range.start < range.end &&
            range.start < transfer->range.end)
            return true;
    return false;
}

static Range rectangle(int64_t memory, int64_t start, int64_t stride, int64_t rows, int64_t row_bytes) {
    return (Range){memory, start, start + (rows - 1) * stride + row_bytes};
}

static char *claim(Range range) {
    if (range.memory < 0 || range.memory >= SCRATCHPAD_COUNT)
        FAULT("there is no scratchpad %" PRId64, range.memory);
    const char *name = memory_names[range.memory];
    if (range.start < 0 || range.end < range.start || range.end > machine->sizes[range.memory])
        FAULT("the %s scratchpad overflowed: it has %" PRId64 " bytes, and an access ends at %" PRId64, name,
              machine->sizes[range.memory], range.end);
    if (is_in_transfer(range))
        FAULT("the %s scratchpad was used at %" PRId64 " before its transfer ended", name, range.start);
    return machine->scratchpads[range.memory] + range.start;
}

/* The DMA channel. */

static Transfer *next_transfer(void) {
    for (int n = 0; n < machine->pending_count; n++)
        if (!machine->pending[n].is_store)
            return &machine->pending[n];
    return machine->pending;
}

static void finish(Transfer *transfer) {
    char *first = machine->scratchpads[transfer->range.memory] + transfer->range.start;
    for (int64_t row = 0; row < transfer->rows; row++)
        for (int64_t column = 0; column < transfer->columns; column++) {
            char *local = first + row * transfer->local_stride + column * transfer->element_bytes;
            char *remote = transfer->address + row * transfer->row_stride + column * transfer->column_stride;
            memcpy(transfer->is_store ? remote : local, transfer->is_store ? local : remote,
                   (size_t)transfer->element_bytes);
        }
    memmove(transfer, transfer + 1,
            (size_t)(&machine->pending[--machine->pending_count] - transfer) * sizeof *transfer);
}

static void pass_time(int64_t cycles) {
    machine->counts[COUNT_CYCLES] += cycles;
    machine->matrix_cycles_left = machine->matrix_cycles_left > cycles ? machine->matrix_cycles_left - cycles : 0;
    while (cycles > 0 && machine->pending_count) {
        Transfer *transfer = next_transfer();
        int64_t spent = cycles < transfer->cycles_left ? cycles : transfer->cycles_left;
        cycles -= spent;
        if (!(transfer->cycles_left -= spent))
            finish(transfer);
    }
}

static void await_matrix_unit(void) {
    pass_time(machine->matrix_cycles_left);
}

static void start(Transfer transfer, int64_t memory, int64_t local) {
    int64_t row_bytes = transfer.columns * transfer.element_bytes;
    if (transfer.rows < 1 || row_bytes < 1)
        return;
    await_matrix_unit();
    claim(transfer.range = rectangle(memory, local, transfer.local_stride, transfer.rows, row_bytes));
    while (machine->pending_count == MOST_TRANSFERS)
        pass_time(next_transfer()->cycles_left);
    transfer.cycles_left = cycles_for(transfer.rows * row_bytes, DMA_BYTES_PER_CYCLE);
    machine->counts[COUNT_DMA_BYTES] += transfer.rows * row_bytes;
    machine->pending[machine->pending_count++] = transfer;
}

void start_load(int64_t memory, int64_t local, int64_t local_stride, const void *address, int64_t row_stride,
                int64_t column_stride, int64_t rows, int64_t columns, int64_t element_bytes) {
    start(
        (Transfer){
            false, {0}, (char *)address, local_stride, row_stride, column_stride, rows, columns, element_bytes, 0},
        memory, local);
}

void start_store(int64_t memory, int64_t local, int64_t local_stride, void *address, int64_t row_stride,
                 int64_t column_stride, int64_t rows, int64_t columns, int64_t element_bytes) {
    start((Transfer){true, {0}, address, local_stride, row_stride, column_stride, rows, columns, element_bytes, 0},
          memory, local);
}

void await_transfers(int64_t memory, int64_t local, int64_t bytes) {
    while (is_in_transfer((Range){memory, local, local + bytes}))
        pass_time(next_transfer()->cycles_left);
}

/* The control core. */

void run_instructions(int64_t count) {
    machine->counts[COUNT_CONTROL_CYCLES] += count;
    pass_time(count);
}

/* The matrix unit. */

static void occupy_matrix_unit(int64_t cycles) {
    await_matrix_unit();
    machine->matrix_cycles_left = cycles;
}

static char *claim_totals(int64_t totals, int64_t stride, int64_t rows, int64_t columns) {
    if (totals % 4 || stride % 4)
        FAULT("totals at %" PRId64 " with a stride of %" PRId64 " are not aligned", totals, stride);
    return claim(rectangle(TOTALS, totals, stride, rows, 4 * columns));
}

void clear_totals(int64_t totals, int64_t stride, int64_t rows, int64_t columns) {
    char *first = claim_totals(totals, stride, rows, columns);
    for (int64_t row = 0; row < rows; row++)
        memset(first + row * stride, 0, 4 * (size_t)columns);
    occupy_matrix_unit(rows);
}

void multiply_blocks(int64_t totals, int64_t stride, int64_t input, int64_t weight, int64_t rows, int64_t columns,
                     int64_t depth) {
    const int8_t *a = (int8_t *)claim(rectangle(INPUTS, input, depth, rows, depth));
    const int8_t *b = (int8_t *)claim(rectangle(WEIGHTS, weight, columns, depth, columns));
    char *first = claim_totals(totals, stride, rows, columns);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < columns; j++)
                ((uint32_t *)(first + i * stride))[j] += (uint32_t)(a[i * depth + k] * b[k * columns + j]);
    int64_t cycles = cycles_for(rows * columns * depth, MULTIPLY_ADDS_PER_CYCLE);
    machine->counts[COUNT_MATRIX_CYCLES] += cycles;
    occupy_matrix_unit(cycles);
}

/* A run. */

static bool run_to_end(const EinloomLaunch *launch) {
    if (setjmp(machine->fault))
        return false;
    for (int memory = 0; memory < SCRATCHPAD_COUNT; memory++) {
        if (!(machine->scratchpads[memory] = malloc((size_t)machine->sizes[memory])))
            FAULT("out of memory");
        memset(machine->scratchpads[memory], 0x5A, (size_t)machine->sizes[memory]); /* Rubbish, as at power-on. */
    }
    const EinloomDevice *cpu = machine->host->cpu;
    bool succeeded = cpu->launch(cpu, launch, NULL, machine->error);
    if (machine->pending_count)
        FAULT("a kernel returned before its transfer ended");
    await_matrix_unit();
    return succeeded;
}

bool machine_run(const EinloomHost *host, const EinloomLaunch *launch, const int64_t *scratchpad_bytes, int64_t *counts,
                 EinloomDeviceError *error) {
    if (!(machine = calloc(1, sizeof *machine)))
        return host->fail(error, "out of memory");
    machine->host = host;
    machine->error = error;
    machine->sizes = scratchpad_bytes;
    machine->counts = counts;
    bool succeeded = run_to_end(launch);
    for (int memory = 0; memory < SCRATCHPAD_COUNT; memory++)
        free(machine->scratchpads[memory]);
    free(machine);
    return succeeded;
}
