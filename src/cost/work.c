#include "cost/work.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "program/command.h"
#include "program/sides.h"

#include <math.h>

double size_at(const Expr *size, const int64_t *slots) {
    bool is_known = !size->has_load;
    FOR_EACH (variable, size->variables)
        is_known &= !(*variable)->extent;
    return fmax(0, is_known ? (double)index_evaluate(size, slots) : typical_value(size));
}

/* How much larger these sizes are than the typical ones that the planner counted with. */
static double growth(Exprs sizes, const int64_t *slots) {
    double ratio = 1;
    FOR_EACH (size, sizes)
        ratio *= typical_value(*size) > 0 ? size_at(*size, slots) / typical_value(*size) : 1;
    return ratio;
}

double peak_operations(const Target *target, DType dtype) {
    return (target->fused_multiply_add ? 2.0 : 1.0) * vector_lanes(target, dtype) * target->arithmetic_per_cycle *
           target->threads;
}

double peak_with(const Target *target, const Instruction *instruction) {
    const int64_t *sizes = instruction->sizes;
    return 2.0 * (double)(sizes[0] * sizes[1] * sizes[2]) / instruction->cycles * target->threads;
}

static void count_work(Arena *arena, const Target *target, const int64_t *slots, Work *work) {
    const Kernel *kernel = work->kernel;
    double typical = 0, actual = 0;
    target = side_target(target, kernel->on_device || kernel->kind == KERNEL_TRANSFER);
    if (kernel->kind == KERNEL_OPERATOR) {
        work->operations = kernel->operations;
        work->arithmetic_cycles =
            kernel->vendor->cycles ? kernel->vendor->cycles : kernel->operations / peak_operations(target, DTYPE_F32);
    }
    for (int n = 0; n < kernel->stages.count; n++) {
        const Stage *stage = kernel->stages.items[n];
        const Instruction *instruction = kernel->instructions.items[n];
        const Expr *result = stage->reductions.count ? stage->reductions.items[0].value : stage->stores.items[0].value;
        Exprs indices = stage_indices(arena, stage);
        Exprs around = extents_of(arena, indices_around(arena, kernel, n));
        double scale = typical_volume(around) * growth(around, slots) * growth(extents_of(arena, indices), slots);
        double operations = scale * (instruction ? 2 * typical_points(indices) : stage_operations(arena, stage));
        work->operations += operations;
        work->arithmetic_cycles +=
            operations / (instruction ? peak_with(target, instruction) : peak_operations(target, result->dtype));
    }
    FOR_EACH (parameter, kernel->parameters) {
        typical += typical_bytes(*parameter);
        actual += typical_bytes(*parameter) * growth((*parameter)->shape, slots);
    }
    work->bytes = typical > 0 ? kernel->bytes * actual / typical : 0;
    work->memory_cycles = streaming_cycles(target, work->bytes / target->threads);
}

static void add_launches(Commands commands, const int64_t *slots, Work around, Work **next) {
    FOR_EACH (command, commands) {
        Work work = around;
        work.kernel = command->kernel;
        if (command->kind == COMMAND_LAUNCH) {
            FOR_EACH (loop, work.kernel->loops)
                work.loop_depth += loop->first <= work.kernel->busiest && work.kernel->busiest < loop->end;
            *(*next)++ = work;
        }
        if (command->kind != COMMAND_LOOP)
            continue;
        work.loop_depth++;
        double trips = size_at(command->node->counter->extent, slots);
        if (command->node->capacity)
            trips = fmin(trips, size_at(command->node->capacity, slots));
        work.launches *= command->node->proceeds ? fmin(trips, TYPICAL_UNKNOWN) : trips;
        add_launches(command->body, slots, work, next);
    }
}

Work *program_work(Arena *arena, const Program *program, const Target *target, const int64_t *slots) {
    Work *works = NEW_ARRAY(arena, Work, program->kernels.count), *next = works;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        add_launches(program->phases[phase], slots, (Work){.phase = phase, .launches = 1}, &next);
    for (Work *work = works; work < next; work++)
        count_work(arena, target, slots, work);
    return works;
}

double floor_cycles(const Work *work) {
    return work->launches * fmax(work->arithmetic_cycles, work->memory_cycles);
}
