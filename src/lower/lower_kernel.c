#include "lower/lower_kernel.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "lower/count_instructions.h"
#include "lower/nest.h"
#include "lower/sharing.h"
#include "program/command.h"

#include <inttypes.h>
#include <string.h>

static void size_grid(Builder *builder, const Target *target, Kernel *kernel) {
    const Memory *shared = target->shared_memory;
    const Expr *bytes = kernel->nest->scratch_bytes;
    if (bytes->max > shared->bytes)
        fail_with_help(builder->context, kernel->spans.count ? kernel->spans.items[0] : NOWHERE,
                       "split the loops inside what is staged, or stage it further in",
                       "the memory %s could overflow: it has %" PRId64 " bytes", shared->name, shared->bytes);
    kernel->blocks = kernel->nest->block ? kernel->nest->block->extent : index_constant(builder, 1);
    kernel->block_threads = target->block_threads;
    kernel->shared_bytes = (int)bytes->max;
}

/* The caller's memory has no slack and no known alignment, and a copy of it on the other side keeps its layout. */
bool parameter_has_slack(const Program *program, const Kernel *kernel, const Tensor *parameter) {
    const Buffer *buffers = program->buffers.items;
    if (kernel->on_device && program->has_device_memory && buffers[parameter->device_buffer].area < AREA_PREPARED)
        return false;
    return parameter->buffer < 0 || buffers[parameter->buffer].area >= AREA_PREPARED;
}

/* Opens the loops that start at a stage, and returns where the stage goes. `bodies` has an item for each loop. */
static Statements *enter_loops(Arena *arena, const Kernel *kernel, int stage, Statements *body, Statements **bodies) {
    for (int n = 0; n < kernel->loops.count; n++) {
        const KernelLoop *loop = &kernel->loops.items[n];
        if (loop->first == stage)
            bodies[n] = add_rolled_loop(arena, body, loop->index);
        if (loop->first <= stage && stage < loop->end)
            body = bodies[n];
    }
    return body;
}

/* Shared memory starts with the tensors that pass between stages. Returns where they end. */
static const Expr *place_tiles(Builder *builder, const Kernel *kernel, Nest *nest) {
    Tensors tiles = scratch_tensors(builder->arena, kernel);
    FOR_EACH (tile, tiles)
        nest_array(builder, nest, *tile);
    return nest->scratch_bytes;
}

/* A barrier parts a grid's stages, so each has the rest of shared memory to itself. Returns where the last one ended.
 */
static const Expr *free_windows(Nest *nest, const Expr *tiles_end) {
    const Expr *end = nest->scratch_bytes;
    nest->scratch_bytes = tiles_end;
    memset((void *)nest->exchange_arrays, 0, sizeof nest->exchange_arrays);
    return end;
}

void lower_kernel(const Program *program, Kernel *kernel) {
    Builder *builder = program->graph->builder;
    const Target *target = kernel->schedules.items[0]->target;
    Nest *nest = nest_new(builder, target);
    FOR_EACH (parameter, kernel->parameters)
        nest_array(builder, nest, *parameter)->has_slack = parameter_has_slack(program, kernel, *parameter);
    double cycles = with_room_to_grow(kernel->stages.items[kernel->busiest],
                                      plain_cycles(target, kernel->operations, kernel->bytes));
    Statements *body = add_task_loop(builder, nest, &nest->body, kernel->shared, is_worth_threads(target, cycles));
    Statements **loop_bodies = NEW_ARRAY(builder->arena, Statements *, kernel->loops.count);
    const Expr *tiles_end = is_grid(target) ? place_tiles(builder, kernel, nest) : NULL, *most_bytes = tiles_end;
    for (int n = 0; n < kernel->stages.count; n++) {
        Statements *place = enter_loops(builder->arena, kernel, n, body, loop_bodies);
        if (n || place != body)
            add_barrier(builder->arena, nest, place);
        Schedule *schedule = arena_copy(builder->arena, kernel->schedules.items[n], sizeof *schedule);
        schedule->builder = builder; /* It may be a shorter-lived one than the schedule was made with. */
        bool prefetches = n == kernel->busiest && kernel->has_streams;
        lower_schedule(schedule, prefetches ? find_streams(builder, target, kernel) : (Streams){0}, nest, place);
        if (tiles_end)
            most_bytes = index_max(builder, most_bytes, free_windows(nest, tiles_end));
    }
    nest->scratch_bytes = tiles_end ? most_bytes : nest->scratch_bytes;
    count_instructions(builder, target, &nest->body);
    kernel->nest = nest;
    kernel->threaded = nest->is_threaded;
    if (is_grid(target))
        size_grid(builder, target, kernel);
    else
        kernel->scratch_bytes = nest->scratch_bytes;
    if (kernel->threaded && !is_grid(target))
        kernel->sharing = choose_sharing(builder, target, kernel);
}
