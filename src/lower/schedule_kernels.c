#include "lower/schedule_kernels.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "ir/index.h"
#include "lower/nest.h"
#include "lower/sharing.h"
#include "schedule/script.h"
#include "syntax/syntax.h"

#include <inttypes.h>
#include <xxhash.h>

static void measure(Arena *arena, Kernel *kernel) {
    double tiles = typical_points(kernel->shared), bytes = 0, most_bytes = 0, most_operations = -1;
    kernel->operations = 0;
    for (int n = 0; n < kernel->stages.count; n++) {
        double operations = stage_operations(arena, kernel->stages.items[n]);
        if (operations > most_operations) {
            most_operations = operations;
            kernel->busiest = n;
        }
        kernel->operations += tiles * operations;
        bytes += tiles * stage_bytes(arena, kernel->stages.items[n]);
    }
    FOR_EACH (parameter, kernel->parameters)
        most_bytes += typical_bytes(*parameter);
    kernel->bytes = bytes < most_bytes ? bytes : most_bytes;
}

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

static void schedule_kernel(const Program *program, const Target *target, Kernel *kernel) {
    Builder *builder = program->graph->builder;
    if (kernel->phase == PHASE_PREPARE && target_missing_feature(target)) {
        /* An export runs this phase here, without the other machine's instructions. */
        Target *portable = arena_copy(builder->arena, target, sizeof *target);
        portable->instructions.count = 0;
        target = portable;
    }
    Nest *nest = nest_new(builder, target);
    FOR_EACH (parameter, kernel->parameters)
        nest_array(builder, nest, *parameter)->has_slack =
            program->buffers.items[(*parameter)->buffer].area >= AREA_PREPARED;
    measure(builder->arena, kernel);

    double cycles = plain_cycles(target, kernel->operations, kernel->bytes);
    Statements *body = add_task_loop(builder, nest, &nest->body, kernel->shared, is_worth_threads(target, cycles));
    bool is_alone = kernel->stages.count == 1 && !kernel->shared.count;
    Text text = {.arena = builder->arena};
    kernel->schedules = (__typeof__(kernel->schedules)){0};
    kernel->instructions = (__typeof__(kernel->instructions)){0};
    for (int n = 0; n < kernel->stages.count; n++) {
        kernel->stages.items[n]->knobs = kernel->knobs;
        kernel->stages.items[n]->must_repeat = program->graph->deterministic;
        if (kernel->knobs)
            kernel->knobs->scope = kernel->stages.count > 1 ? format_string(builder->arena, "%d", n + 1) : NULL;
        if (n)
            add_barrier(builder->arena, nest, body);
        ScheduleContext schedule_context = {builder, target, kernel->stages.items[n], kernel->number, n, is_alone};
        const Schedule *schedule = run_schedules(&schedule_context, program->schedule_files);
        if (!schedule)
            schedule =
                default_schedule(builder, target, schedule_context.stage, is_alone ? planned_threads(target) : 1);
        kernel->origin = n && kernel->origin ? kernel->origin : schedule->origin;
        PUSH(builder->arena, &kernel->schedules, schedule);
        PUSH(builder->arena, &kernel->instructions, schedule->factors.instruction);
        print_schedule(&text, &schedule_context, schedule);
        lower_schedule(schedule, n == kernel->busiest ? find_streams(builder, target, kernel) : (Streams){0}, nest,
                       body);
    }
    kernel->nest = nest;
    kernel->schedule = text_string(&text);
    kernel->threaded = nest->is_threaded;
    if (is_grid(target))
        size_grid(builder, target, kernel);
    else
        kernel->scratch_bytes = nest->scratch_bytes;
    if (kernel->threaded && !is_grid(target))
        kernel->sharing = choose_sharing(builder, target, kernel);
}

typedef struct {
    const Program *program;
    const Target *target;
    Kernel *kernel;
} Scheduling;

static void try_settings(Context *context, void *data) {
    const Scheduling *scheduling = data;
    (void)context;
    schedule_kernel(scheduling->program, scheduling->target, scheduling->kernel);
}

/* Settings that lead to an illegal step are ignored. */
void schedule_kernels(Program *program, const Target *target) {
    Context *context = program->graph->builder->context;
    /* Each set of files has records of its own, since its knobs are its own. */
    uint64_t digest = 0;
    FOR_EACH (file, program->schedule_files)
        digest = XXH3_64bits_withSeed((*file)->source->text, (*file)->source->length, digest);
    const char *pass = digest ? format_string(&context->arena, "schedule %08x", (unsigned)digest) : "schedule";
    for (int n = 0; n < program->kernels.count; n++) {
        Kernel *kernel = program->kernels.items[n];
        int errors = context->errors.count;
        kernel->knobs = knobs_at(program->advisor, &context->arena, pass, kernel->stages.items, kernel->stages.count);
        if (kernel->knobs && attempt(context, try_settings, &(Scheduling){program, target, kernel}))
            continue;
        context->errors.count = errors;
        kernel->knobs = NULL;
        schedule_kernel(program, target, kernel);
    }
}
