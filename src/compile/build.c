#include "compile/build.h"

#include "compile/cache/images.h"
#include "compile/cache/outline.h"
#include "compile/error.h"
#include "compile/executable.h"
#include "compile/image/writer.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Specialization *specialization;
    Variant *variant;
    Graph *graph;
    Advice *advice;
    Digest key; /* Zero if the image is not cached. */
    Image image;
    bool is_planned;
    Build *build;
} Building;

static _Atomic int64_t planned_count;

int64_t builds_planned(void) {
    return planned_count;
}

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

static void plan(Context *context, Building *building) {
    const Specialization *specialization = building->specialization;
    Graph *graph = building->graph ? building->graph : variant_elaborate(context, specialization, building->variant);
    Program *program = specialization_plan(specialization, graph, building->advice);
    ImageWriter writer = image_writer(&context->arena);
    write_program(&writer, program, specialization->function->target, specialization->sources);
    write_recipes(&context->arena, &writer.image, number_frozen_inputs(&context->arena, specialization, graph));
    writer.image.header.is_tuned = building->advice->has_served;
    building->image = writer.image;
    building->is_planned = true;
    planned_count++;
    if (program->relies_on_values && !digest_is_zero(building->key))
        building->key = values_key(&context->arena, building->key, specialization);
}

/* A call is laid out by its outline, and has room for no more than that says. */
static bool fits_outline(const Image *image, const Specialization *specialization) {
    const ImageHeader *header = &image->header, *room = &specialization->outline.header;
    FOR_EACH (port, specialization->ports)
        if (port->result ? port->result->output >= header->output_count : port->argument->input >= header->input_count)
            return false;
    return header->input_count <= room->input_count && header->output_count <= room->output_count &&
           image->backward_reads.count == header->input_count + header->output_count;
}

/* Most plans serve any values of the frozen tensors, and finding one of those reads none of the values. */
static bool find_image(Context *context, Building *building) {
    const Specialization *specialization = building->specialization;
    if (image_find(context, building->key, &building->image))
        return fits_outline(&building->image, specialization);
    specialization_measure(context, specialization);
    return image_find(context, values_key(&context->arena, building->key, specialization), &building->image) &&
           fits_outline(&building->image, specialization);
}

/* EINLOOM_DUMP shows the passes at work, so it always plans. */
static void find_or_plan(Context *context, void *data) {
    Building *building = data;
    const Specialization *specialization = building->specialization;
    building->advice = advice_from_database(context, specialization->function->target);
    if (!digest_is_zero(specialization->function_key)) {
        Digest variant = variant_key(&context->arena, specialization, LIKENESS_EXACT, building->variant->roles);
        building->key = plan_key(&context->arena, variant, building->advice->records);
    }
    if (digest_is_zero(building->key) || dump_folder() || !find_image(context, building))
        plan(context, building);
}

/* Only what has been loaded is stored, so the kernels of a cached image are in the cache too. */
static void store(Context *context, void *data) {
    const Building *building = data;
    if (building->is_planned)
        image_store(context, building->key, building->image);
    outlines_store(context, building->specialization, building->variant);
}

static void load(Context *context, void *data) {
    const Building *building = data;
    Build *build = building->build;
    build->image = *image_finish(&context->arena, &building->image);
    if (build->image.header.is_tuned)
        build->records = records_copy(&context->arena, building->advice->records);
    EinloomFunction *function = building->specialization->function;
    Surroundings surroundings = surroundings_for(context, function->target);
    surroundings.sources = building->specialization->sources;
    surroundings.shared = &function->shared;
    build->executable = executable_load(context, &build->image, surroundings);
}

Build *build_new(const Specialization *specialization, Variant *variant, Draft *draft, EinloomError **error) {
    if (!draft && !(draft = draft_new(error)))
        return NULL;
    Build *build = build_retain(calloc(1, sizeof *build));
    Building building = {.specialization = specialization, .variant = variant, .graph = draft->graph, .build = build};
    bool succeeded = (build || report_no_memory(error)) &&
                     attempt_or_report(&draft->context, find_or_plan, &building, error) &&
                     attempt_or_report(&build->context, load, &building, error);
    if (succeeded && !digest_is_zero(building.key))
        attempt(&draft->context, store, &building);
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
