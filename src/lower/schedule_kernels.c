#include "lower/schedule_kernels.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "cost/tile.h"
#include "ir/verify.h"
#include "lower/lower_kernel.h"
#include "lower/streams.h"
#include "program/command.h"
#include "program/fingerprint.h"
#include "schedule/script.h"
#include "syntax/syntax.h"

#include <string.h>
#include <xxhash.h>

static void measure(Arena *arena, Kernel *kernel) {
    double bytes = 0, most_bytes = 0, most_operations = -1;
    kernel->operations = 0;
    for (int n = 0; n < kernel->stages.count; n++) {
        double runs = typical_points(indices_around(arena, kernel, n));
        double operations = runs * stage_operations(arena, kernel->stages.items[n]);
        if (operations > most_operations) {
            most_operations = operations;
            kernel->busiest = n;
        }
        kernel->operations += operations;
        bytes += runs * stage_bytes(arena, kernel->stages.items[n]);
    }
    FOR_EACH (parameter, kernel->parameters)
        most_bytes += typical_bytes(*parameter);
    kernel->bytes = bytes < most_bytes ? bytes : most_bytes;
}

static bool is_one_stage(const Kernel *kernel) {
    return kernel->stages.count == 1 && !kernel->shared.count && !kernel->loops.count;
}

static int64_t bytes_of_tiles(Builder *builder, const Kernel *kernel) {
    Tensors tiles = scratch_tensors(builder->arena, kernel);
    int64_t bytes = 0;
    FOR_EACH (tile, tiles)
        bytes += aligned_bytes(builder, *tile)->max;
    return bytes;
}

static void print_kernel_schedules(Builder *builder, const Target *target, Kernel *kernel) {
    LOCAL_ARENA(scratch, builder->arena);
    Text text = {.arena = scratch};
    for (int n = 0; n < kernel->stages.count; n++) {
        ScheduleContext context = {builder, target, kernel->stages.items[n], kernel->number, n, is_one_stage(kernel)};
        print_schedule(&text, &context, kernel->schedules.items[n]);
    }
    kernel->schedule = arena_string(builder->arena, text.bytes, text.length);
}

static void schedule_kernel(const Program *program, const Target *target, Kernel *kernel) {
    Builder *builder = program->graph->builder;
    if (kernel->phase == PHASE_PREPARE && target_missing_feature(target)) {
        /* An export runs this phase here, without the other machine's instructions. */
        Target *portable = arena_copy(builder->arena, target, sizeof *target);
        portable->instructions.count = 0;
        target = portable;
    }
    measure(builder->arena, kernel);
    kernel->nest = NULL;
    bool is_alone = is_one_stage(kernel);
    int64_t tile_bytes = is_grid(target) ? bytes_of_tiles(builder, kernel) : 0;
    kernel->schedules = (__typeof__(kernel->schedules)){0};
    kernel->instructions = (__typeof__(kernel->instructions)){0};
    for (int n = 0; n < kernel->stages.count; n++) {
        kernel->stages.items[n]->knobs = kernel->knobs;
        kernel->stages.items[n]->must_repeat = program->graph->deterministic;
        kernel->stages.items[n]->is_in_block = !is_alone;
        kernel->stages.items[n]->tile_bytes = tile_bytes;
        if (kernel->knobs)
            kernel->knobs->scope = kernel->stages.count > 1 ? stage_scope(builder->arena, n) : NULL;
        ScheduleContext schedule_context = {builder, target, kernel->stages.items[n], kernel->number, n, is_alone};
        const Schedule *schedule = run_schedules(&schedule_context, program->schedule_files);
        if (!schedule)
            schedule =
                default_schedule(builder, target, schedule_context.stage, is_alone ? planned_threads(target) : 1);
        kernel->origin = n && kernel->origin ? kernel->origin : schedule->origin;
        PUSH(builder->arena, &kernel->schedules, schedule);
        PUSH(builder->arena, &kernel->instructions, schedule->factors.instruction);
        if (n == kernel->busiest)
            kernel->has_streams =
                find_streams(builder, target, kernel).count && knob_flag(kernel->knobs, "streams", true);
    }
    print_kernel_schedules(builder, target, kernel);
}

/* Knobs. */

typedef struct {
    const Program *program;
    const Target *target;
    Kernel *kernel;
} Scheduling;

static void run_scheduling(Context *context, void *data) {
    const Scheduling *scheduling = data;
    (void)context;
    schedule_kernel(scheduling->program, scheduling->target, scheduling->kernel);
}

static void run_lowering(Context *context, void *data) {
    const Scheduling *scheduling = data;
    (void)context;
    lower_kernel(scheduling->program, scheduling->kernel);
}

static bool attempt_quietly(void (*work)(Context *context, void *data), Scheduling scheduling) {
    Context *context = scheduling.program->graph->builder->context;
    int errors = context->errors.count;
    bool succeeded = attempt(context, work, &scheduling);
    context->errors.count = errors;
    return succeeded;
}

bool try_to_schedule(const Program *program, const Target *target, Kernel *kernel, Knobs *knobs) {
    kernel->original = NULL;
    kernel->knobs = knobs;
    return attempt_quietly(run_scheduling, (Scheduling){program, target, kernel});
}

bool try_to_lower(const Program *program, Kernel *kernel) {
    return kernel->nest || attempt_quietly(run_lowering, (Scheduling){.program = program, .kernel = kernel});
}

/* Settings that lead to an illegal step, or to a memory that overflows, are ignored. */
static void schedule_with_advice(const Program *program, const Target *target, Kernel *kernel, const char *pass) {
    Arena *arena = program->graph->builder->arena;
    Knobs *knobs = knobs_for_kernel(program->advisor, arena, pass, kernel);
    if (knobs && try_to_schedule(program, target, kernel, knobs) && try_to_lower(program, kernel))
        return;
    kernel->knobs = NULL;
    schedule_kernel(program, target, kernel);
}

/* Equal kernels. */

static void fingerprint_tile(Fingerprint *fingerprint, const Tile *tile) {
    fingerprint_integer(fingerprint, tile ? (int64_t)(intptr_t)tile->target : 0);
    if (!tile)
        return;
    fingerprint_exprs(fingerprint, tile->vector_axes);
    fingerprint_exprs(fingerprint, tile->row_axes);
    const int traits[] = {tile->lanes, tile->vectors, tile->rows, tile->packs, tile->is_packing_free};
    for (int n = 0; n < COUNT_OF(traits); n++)
        fingerprint_integer(fingerprint, traits[n]);
}

/* Returns an earlier kernel with all the same inputs to scheduling, lowering and emitting, or remembers this one. */
static Kernel *find_original(const Program *program, Kernel *kernel, Map *originals) {
    LOCAL_ARENA(scratch, originals->arena);
    Fingerprint fingerprint = fingerprint_new(scratch);
    fingerprint_integer(&fingerprint, kernel->phase == PHASE_PREPARE);
    fingerprint_integer(&fingerprint, kernel->parameters.count);
    FOR_EACH (parameter, kernel->parameters) {
        fingerprint_tensor(&fingerprint, *parameter);
        fingerprint_integer(&fingerprint, parameter_has_slack(program, kernel, *parameter));
    }
    fingerprint_exprs(&fingerprint, kernel->integers);
    fingerprint_exprs(&fingerprint, kernel->shared);
    FOR_EACH (loop, kernel->loops) {
        fingerprint_exprs(&fingerprint, loop->index->variables);
        fingerprint_integer(&fingerprint, loop->first);
        fingerprint_integer(&fingerprint, loop->end);
    }
    FOR_EACH (stage, kernel->stages) {
        fingerprint_stage(&fingerprint, *stage);
        fingerprint_tile(&fingerprint, (*stage)->tile);
    }
    void **original = fingerprint_look_up(&fingerprint, originals);
    if (*original)
        return *original;
    *original = kernel;
    return NULL;
}

static void repeat_original(Builder *builder, const Target *target, Kernel *kernel) {
    const Kernel *original = kernel->original;
    kernel->operations = original->operations;
    kernel->bytes = original->bytes;
    kernel->schedules = original->schedules;
    kernel->instructions = original->instructions;
    kernel->busiest = original->busiest;
    kernel->origin = original->origin;
    kernel->knobs = original->knobs;
    kernel->nest = NULL;
    kernel->has_streams = original->has_streams;
    print_kernel_schedules(builder, target, kernel);
}

/* Schedules a copy of the kernel for itself, which shows whether the fingerprint has left something out. */
static void verify_repeat(const Program *program, const Target *target, const Kernel *kernel) {
    Kernel own = *kernel;
    schedule_kernel(program, target, &own);
    if (strcmp(own.schedule, kernel->schedule) != 0 || own.has_streams != kernel->has_streams ||
        own.bytes != kernel->bytes)
        fail(program->graph->builder->context, NOWHERE, "internal error: kernel %d differs from kernel %d",
             kernel->number, kernel->original->number);
}

void schedule_kernels(Program *program, const Target *target) {
    Builder *builder = program->graph->builder;
    /* Each set of files has records of its own, since its knobs are its own. */
    uint64_t digest = 0;
    FOR_EACH (file, program->schedule_files)
        digest = XXH3_64bits_withSeed((*file)->source->text, (*file)->source->length, digest);
    const char *pass = digest ? format_string(builder->arena, "schedule %08x", (unsigned)digest) : "schedule";
    /* A user's schedule can ask for a kernel's number, and so tell equal kernels apart. */
    bool may_repeat = !program->schedule_files.count && program->kernels.count > 1, verifies = is_verifying();
    Map originals = {.arena = builder->arena};
    FOR_EACH (item, program->kernels) {
        Kernel *kernel = *item;
        kernel->original = may_repeat ? find_original(program, kernel, &originals) : NULL;
        if (kernel->original)
            repeat_original(builder, target, kernel);
        else
            schedule_with_advice(program, target, kernel, pass);
        if (kernel->original && verifies)
            verify_repeat(program, target, kernel);
    }
}

void lower_all_kernels(const Program *program, const Target *target) {
    FOR_EACH (kernel, program->kernels) {
        if ((*kernel)->nest)
            continue;
        if ((*kernel)->original)
            schedule_kernel(program, target, *kernel);
        lower_kernel(program, *kernel);
    }
}
