/* Decides which commands must wait for earlier ones, gives every tensor a buffer, and lists each kernel's arguments.
 * Tensors whose lives do not meet share workspace. One that is both on the host and on a device has a life on each. */
#include "stage_passes/passes.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "program/command.h"
#include "stage_passes/assign_devices.h"
#include "stage_passes/occupancy.h"

#include <stdlib.h>

/* When a tensor needs memory. Time advances at each command that waits, so commands with the same time may run at
 * once. */
typedef struct {
    Tensor *tensor;
    Side side;
    int buffer;
    Phase first_phase, last_phase;
    int start, end;
    const Expr *bytes, *offset;
    double typical_bytes;
} Life;

typedef LIST(Life *) Lives;

typedef struct {
    Plan *plan;
    Builder *builder;
    Map by_tensor[SIDE_COUNT];
    Lives lives;
    Phase phase;
    int time;
} Storage;

static Life *life_of(Storage *storage, Tensor *tensor, Side side) {
    Life *life = map_get(&storage->by_tensor[side], tensor);
    if (!life) {
        life = NEW(storage->builder->arena, Life);
        *life = (Life){.tensor = tensor, .side = side, .first_phase = storage->phase, .start = storage->time};
        map_put(&storage->by_tensor[side], tensor, life);
        PUSH(storage->builder->arena, &storage->lives, life);
    }
    life->last_phase = storage->phase;
    life->end = storage->time;
    return life;
}

static void touch(Storage *storage, const Command *command, int depth) {
    LOCAL_ARENA(scratch, storage->builder->arena);
    const Kernel *kernel = command->kernel;
    Effects own = command_effects(scratch, &(Command){.kernel = command->kernel, .node = command->node});
    Tensors tensors = effects_tensors(scratch, own);
    for (Side side = 0; side < SIDE_COUNT; side++) {
        bool uses_side =
            side == memory_side(storage->plan->program, kernel) || (kernel && kernel->kind == KERNEL_TRANSFER);
        FOR_EACH (tensor, tensors)
            if (uses_side && (*tensor)->depth <= depth)
                life_of(storage, *tensor, side);
    }
    FOR_EACH (inner, command->body)
        touch(storage, inner, depth);
}

static void add_integers(Arena *arena, Kernel *kernel, Exprs expressions) {
    FOR_EACH (x, expressions)
        FOR_EACH (variable, (*x)->variables)
            if ((*variable)->slot >= 0 && exprs_find(kernel->integers, *variable) < 0) {
                PUSH(arena, &kernel->integers, *variable);
                if ((*variable)->extent && !(*variable)->extent->has_load)
                    add_integers(arena, kernel, (Exprs){(const Expr *[]){(*variable)->extent}, 1, 1});
            }
}

static void list_arguments(Storage *storage, Kernel *kernel, Tensors parameters) {
    Arena *arena = storage->builder->arena;
    LOCAL_ARENA(scratch, arena);
    kernel->parameters = parameters;
    add_integers(arena, kernel, extents_of(scratch, kernel->shared));
    FOR_EACH (loop, kernel->loops)
        add_integers(arena, kernel, (Exprs){(const Expr *[]){loop->index->extent}, 1, 1});
    FOR_EACH (stage, kernel->stages) {
        add_integers(arena, kernel, stage_expressions(scratch, *stage));
        Exprs accesses = stage_accesses(scratch, *stage);
        FOR_EACH (access, accesses)
            add_integers(arena, kernel, exprs_join(scratch, (*access)->tensor->shape, (*access)->tensor->strides));
    }
    kernel->phase = storage->phase;
    kernel->number = storage->plan->program->kernels.count;
    PUSH(arena, &storage->plan->program->kernels, kernel);
}

static void survey(Storage *storage, Commands block, int depth) {
    /* A longer run without a wait would save little, and keep more tensors alive at once. */
    enum { LONGEST_RUN = 4 };
    Arena *arena = storage->builder->arena;
    Effects running[LONGEST_RUN];
    int run = LONGEST_RUN;
    FOR_EACH (command, block) {
        Effects effects = command_effects(arena, command);
        command->waits = run == LONGEST_RUN || command->kind != COMMAND_LAUNCH;
        for (int n = 0; n < run && !command->waits; n++)
            command->waits = effects_conflict(running[n], effects);
        storage->time += command->waits;
        run = command->waits ? 0 : run;
        running[run++] = effects;
        touch(storage, command, depth);
        if (command->kind == COMMAND_LAUNCH) {
            list_arguments(storage, command->kernel, effects_tensors(arena, effects));
            continue;
        }
        survey(storage, command->body, depth + 1);
        touch(storage, command, depth);
        run = LONGEST_RUN;
    }
}

/* Packing. */

static bool lives_meet(const Life *a, const Life *b) {
    return a->start <= b->end && b->start <= a->end;
}

static int by_falling_size(const void *left, const void *right) {
    const Life *a = *(Life *const *)left, *b = *(Life *const *)right;
    if (expr_is_constant(a->bytes) != expr_is_constant(b->bytes))
        return expr_is_constant(a->bytes) ? -1 : 1;
    if (a->typical_bytes != b->typical_bytes)
        return a->typical_bytes > b->typical_bytes ? -1 : 1;
    return a->tensor->id - b->tensor->id;
}

/* Tensors of run-time size take turns in places, each of which is as large as its largest tensor. */
typedef struct {
    Lives lives;
    Exprs sizes; /* Those that none of the others is known to cover. */
    int end;     /* The latest of the lives'. */
} Place;

typedef LIST(Place) Places;

static bool is_free(const Place *place, const Life *life) {
    for (int n = place->lives.count - 1; n >= 0 && life->start <= place->end; n--)
        if (lives_meet(place->lives.items[n], life))
            return false;
    return true;
}

static bool covers(Builder *builder, const Place *place, const Expr *bytes) {
    FOR_EACH (size, place->sizes)
        if (*size == bytes || index_is_nonnegative(builder, index_subtract(builder, *size, bytes)))
            return true;
    return false;
}

/* A place that is large enough at every size is best. The later ones are the smaller. */
static void take_place(Builder *builder, Places *places, Life *life) {
    enum { MOST_SIZES = 8 }; /* Each is evaluated in every call. */
    Place *chosen = NULL;
    bool is_covered = false;
    for (int n = places->count - 1; n >= 0 && !is_covered; n--) {
        Place *place = &places->items[n];
        if (!is_free(place, life))
            continue;
        is_covered = covers(builder, place, life->bytes);
        chosen = is_covered || (!chosen && place->sizes.count < MOST_SIZES) ? place : chosen;
    }
    if (!chosen) {
        PUSH(builder->arena, places, (Place){0});
        chosen = &places->items[places->count - 1];
    }
    PUSH(builder->arena, &chosen->lives, life);
    chosen->end = life->end > chosen->end ? life->end : chosen->end;
    if (!is_covered)
        PUSH(builder->arena, &chosen->sizes, life->bytes);
}

/* Sets the offsets, and returns the size of the area. */
static const Expr *pack(Storage *storage, Lives lives) {
    Builder *builder = storage->builder;
    const Expr *size = index_constant(builder, 0);
    if (!lives.count)
        return size;
    qsort(lives.items, (size_t)lives.count, sizeof(Life *), by_falling_size);
    LOCAL_ARENA(scratch, builder->arena);
    Occupancy *occupancy = occupancy_new(scratch, storage->time);
    Places places = {0};
    for (int n = 0; n < lives.count; n++) {
        Life *life = lives.items[n];
        if (expr_is_constant(life->bytes)) {
            life->offset = index_constant(builder, occupancy_take(occupancy, life->start, life->end, life->bytes->min));
            size = index_max(builder, size, index_add(builder, life->offset, life->bytes));
        } else {
            take_place(builder, &places, life);
        }
    }
    FOR_EACH (place, places) {
        const Expr *bytes = place->sizes.items[0];
        FOR_EACH (other, place->sizes)
            bytes = index_max(builder, bytes, *other);
        FOR_EACH (life, place->lives)
            (*life)->offset = size;
        size = index_add(builder, size, bytes);
    }
    FOR_EACH (life, lives) {
        Buffer *buffer = &storage->plan->program->buffers.items[(*life)->buffer];
        buffer->offset = buffer->offset ? index_add(builder, buffer->offset, (*life)->offset) : (*life)->offset;
    }
    return size;
}

static int input_of(const Graph *graph, const Tensor *tensor) {
    for (int n = 0; !tensor->producer && n < graph->inputs.count; n++)
        if (graph->inputs.items[n].tensor == tensor)
            return n;
    return -1;
}

static Buffer buffer_for(const Plan *plan, const Life *life) {
    const Graph *graph = plan->graph;
    int input = input_of(graph, life->tensor), output = input < 0 ? tensors_find(plan->results, life->tensor) : -1;
    if (input >= 0 && input_side(graph, input) == life->side) {
        plan->program->backward_reads_input[input] = life->last_phase == PHASE_BACKWARD;
        return (Buffer){.area = AREA_INPUT, .index = input};
    }
    if (output >= 0 && output_side(graph, output) == life->side) {
        plan->program->backward_reads_output[output] = life->last_phase > graph->outputs.items[output].phase;
        return (Buffer){.area = AREA_OUTPUT, .index = output};
    }
    if (life->tensor->data && life->side == SIDE_HOST)
        return (Buffer){.area = AREA_LITERAL, .data = life->tensor->data};
    if (life->first_phase == life->last_phase)
        return (Buffer){.area = AREA_WORKSPACE};
    return (Buffer){.area = life->first_phase == PHASE_PREPARE ? AREA_PREPARED : AREA_SAVED};
}

static AreaSizes fill_areas(Storage *storage, Side side) {
    Builder *builder = storage->builder;
    Program *program = storage->plan->program;
    Lives prepared = {0}, saved = {0}, workspace[PHASE_COUNT] = {0};
    FOR_EACH (item, storage->lives) {
        Life *life = *item;
        if (life->side != side)
            continue;
        Buffer buffer = buffer_for(storage->plan, life);
        buffer.side = side;
        bool is_mirror = buffer.area != AREA_INPUT && input_of(program->graph, life->tensor) >= 0;
        life->bytes =
            is_mirror ? mirror_bytes(builder, life->tensor, &buffer.offset) : aligned_bytes(builder, life->tensor);
        buffer.bytes = life->bytes;
        buffer.origin = buffer.offset;
        life->typical_bytes = typical_value(life->bytes);
        life->buffer = program->buffers.count;
        *(side == SIDE_HOST ? &life->tensor->buffer : &life->tensor->device_buffer) = life->buffer;
        PUSH(builder->arena, &program->buffers, buffer);
        if (buffer.area == AREA_WORKSPACE) {
            PUSH(builder->arena, &workspace[life->first_phase], life);
        } else if (buffer.area == AREA_PREPARED || buffer.area == AREA_SAVED) {
            life->end = storage->time;
            PUSH(builder->arena, buffer.area == AREA_SAVED ? &saved : &prepared, life);
        }
    }
    AreaSizes sizes = {0};
    sizes.prepared = pack(storage, prepared);
    sizes.saved = pack(storage, saved);
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        sizes.workspace[phase] = pack(storage, workspace[phase]);
    return sizes;
}

void plan_storage(Plan *plan) {
    Arena *arena = plan->builder->arena;
    Program *program = plan->program;
    Storage storage = {.plan = plan, .builder = plan->builder, .by_tensor = {{.arena = arena}, {.arena = arena}}};
    for (; storage.phase < PHASE_COUNT; storage.phase++)
        survey(&storage, program->phases[storage.phase], 0);

    program->backward_reads_input = NEW_ARRAY(arena, bool, plan->graph->inputs.count);
    program->backward_reads_output = NEW_ARRAY(arena, bool, plan->graph->outputs.count);
    AreaSizes sizes = fill_areas(&storage, SIDE_HOST);
    program->prepared_bytes = sizes.prepared;
    program->saved_bytes = sizes.saved;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        program->workspace_bytes[phase] = sizes.workspace[phase];
    program->device_bytes = fill_areas(&storage, SIDE_DEVICE);
}
