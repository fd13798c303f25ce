#include "report/largest.h"

#include "ir/index.h"
#include "program/command.h"

static const Buffer *buffer_on(const Program *program, const Kernel *kernel, const Tensor *tensor) {
    bool is_on_device = kernel->on_device && program->has_device_memory;
    return &program->buffers.items[is_on_device ? tensor->device_buffer : tensor->buffer];
}

/* How the program's kernels use one tensor. */
typedef struct {
    const Tensor *tensor;
    const Kernel *writer, *reader;
    int writers, readers;
    bool is_written_in_loop, is_read_in_loop; /* In one that it outlasts. */
    bool is_transferred;
} Uses;

static void find_uses(Arena *arena, Commands commands, int depth, Uses *uses) {
    FOR_EACH (command, commands) {
        find_uses(arena, command->body, depth + 1, uses);
        if (!command->kernel || tensors_find(command->kernel->parameters, uses->tensor) < 0)
            continue;
        bool is_in_loop = depth > uses->tensor->depth || command->kernel->loops.count;
        uses->is_transferred |= command->kernel->kind == KERNEL_TRANSFER;
        if (tensors_find(command_effects(arena, command).writes, uses->tensor) >= 0) {
            uses->writer = uses->writer ? uses->writer : command->kernel;
            uses->writers++;
            uses->is_written_in_loop |= is_in_loop;
        } else {
            uses->reader = command->kernel;
            uses->readers++;
            uses->is_read_in_loop |= is_in_loop;
        }
    }
}

/* Whether the kernel makes the tensor by a reduction. */
static bool reduces_into(const Kernel *kernel, const Tensor *tensor) {
    FOR_EACH (stage, kernel->stages)
        if (stage_writes(*stage, tensor) && (*stage)->reductions.count)
            return true;
    return kernel->kind == KERNEL_OPERATOR;
}

static const char *reason_for(Arena *arena, Area area, const Uses *uses) {
    if (area == AREA_PREPARED)
        return "it is computed once from frozen tensors";
    if (area == AREA_SAVED)
        return uses->is_written_in_loop ? "the backward pass reads what each iteration of a loop left in it"
                                        : "the backward pass reads it";
    if (uses->is_transferred)
        return "it passes between the CPU and the device";
    if (uses->is_written_in_loop)
        return "a loop writes it, and it outlasts each iteration";
    if (uses->is_read_in_loop)
        return "it is computed once for all the iterations of a loop";
    if (uses->writers > 1)
        return format_string(arena, "%d kernels write it", uses->writers);
    if (uses->readers > 1)
        return format_string(arena, "%d kernels read it", uses->readers);
    if (uses->writer && reduces_into(uses->writer, uses->tensor))
        return "it is the result of a reduction, and its reader could not share that kernel's tiles";
    return "storing it was planned to cost less than computing it where it is read";
}

LargestTensor find_largest_tensor(Arena *arena, const Program *program, const int64_t *slots, bool counts_prepared) {
    LargestTensor largest = {0};
    Area area = AREA_WORKSPACE;
    FOR_EACH (kernel, program->kernels)
        FOR_EACH (tensor, (*kernel)->parameters) {
            const Buffer *buffer = buffer_on(program, *kernel, *tensor);
            if (buffer->area != AREA_SAVED && buffer->area != AREA_WORKSPACE &&
                !(counts_prepared && buffer->area == AREA_PREPARED))
                continue;
            int64_t bytes = index_evaluate(buffer->bytes, slots);
            if (bytes > largest.bytes) {
                largest = (LargestTensor){.tensor = *tensor, .bytes = bytes};
                area = buffer->area;
            }
        }
    if (!largest.tensor)
        return largest;
    Uses uses = {.tensor = largest.tensor};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        find_uses(arena, program->phases[phase], 0, &uses);
    return (LargestTensor){largest.tensor,
                           largest.bytes,
                           reason_for(arena, area, &uses),
                           uses.writer,
                           uses.reader,
                           uses.writers + uses.readers,
                           area};
}
