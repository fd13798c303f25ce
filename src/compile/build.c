#include "compile/build.h"

#include "compile/error.h"
#include "compile/executable.h"
#include "compile/image/writer.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Specialization *specialization;
    const Variant *variant;
    Graph *graph;
    Advice *advice;
    Image written;
    Build *build;
} Building;

/* For each input, its place among the function's frozen tensors, or -1. */
static const int *number_frozen_inputs(Arena *arena, const Specialization *specialization, const Graph *graph) {
    int *numbers = memset(NEW_ARRAY(arena, int, graph->inputs.count), -1, sizeof(int) * (size_t)graph->inputs.count);
    for (int n = 0, frozen = 0; n < specialization->argument_count; n++) {
        const Argument *argument = specialization->ports.items[n].argument;
        if (argument->is_frozen && argument->input >= 0 && graph->inputs.items[argument->input].phase == PHASE_PREPARE)
            numbers[argument->input] = frozen;
        frozen += argument->is_frozen;
    }
    return numbers;
}

static void plan(Context *context, void *data) {
    Building *building = data;
    const Specialization *specialization = building->specialization;
    Graph *graph = building->graph ? building->graph : variant_elaborate(context, specialization, building->variant);
    building->advice = advice_from_database(context, specialization->function->target);
    Program *program = specialization_plan(specialization, graph, building->advice);
    ImageWriter writer = image_writer(&context->arena);
    write_program(&writer, program, specialization->function->target, specialization->sources);
    write_recipes(&context->arena, &writer.image, number_frozen_inputs(&context->arena, specialization, graph));
    building->written = writer.image;
}

static void compile(Context *context, void *data) {
    const Building *building = data;
    Build *build = building->build;
    build->records = records_copy(&context->arena, building->advice->used);
    build->image = *image_finish(&context->arena, &building->written);
    EinloomFunction *function = building->specialization->function;
    Surroundings surroundings = surroundings_for(context, function->target);
    surroundings.sources = building->specialization->sources;
    surroundings.shared = &function->shared;
    build->executable = executable_load(context, &build->image, surroundings);
}

Build *build_new(const Specialization *specialization, const Variant *variant, Draft *draft, EinloomError **error) {
    if (!draft && !(draft = draft_new(error)))
        return NULL;
    Build *build = build_retain(calloc(1, sizeof *build));
    Building building = {.specialization = specialization, .variant = variant, .graph = draft->graph, .build = build};
    bool succeeded = (build || report_no_memory(error)) && attempt_or_report(&draft->context, plan, &building, error) &&
                     attempt_or_report(&build->context, compile, &building, error);
    draft_free(draft);
    if (succeeded)
        return build;
    build_release(build);
    return NULL;
}

Build *build_retain(Build *build) {
    if (build)
        build->references++;
    return build;
}

void build_release(Build *build) {
    if (!build || --build->references > 0)
        return;
    if (build->executable)
        executable_free(build->executable);
    arena_free(&build->context.arena);
    free(build);
}

Build *build_current(Variant *variant) {
    lock_take(&variant->compiling);
    Build *build = build_retain(variant->build);
    lock_release(&variant->compiling);
    return build;
}

bool build_again(Specialization *specialization, EinloomError **error) {
    for (Variant *variant = specialization->variants; variant; variant = variant->next) {
        Build *old = build_current(variant);
        if (!old)
            continue;
        build_release(old);
        Build *build = build_new(specialization, variant, NULL, error);
        if (!build)
            return false;
        lock_take(&variant->compiling);
        old = atomic_exchange(&variant->build, build);
        lock_release(&variant->compiling);
        build_release(old);
    }
    return true;
}
