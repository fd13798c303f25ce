#include "compile/build.h"

#include "compile/detach.h"
#include "compile/error.h"

#include <stdlib.h>

typedef struct {
    const Specialization *specialization;
    const Variant *variant;
    Graph *graph;
    Advice *advice;
    Program *program;
    Build *build;
} Building;

static void plan(Context *context, void *data) {
    Building *building = data;
    const Specialization *specialization = building->specialization;
    Graph *graph = building->graph ? building->graph : variant_elaborate(context, specialization, building->variant);
    building->advice = advice_from_database(context, specialization->function->target);
    building->program = specialization_plan(specialization, graph, building->advice);
}

static void compile(Context *context, void *data) {
    const Building *building = data;
    Build *build = building->build;
    build->records = records_copy(&context->arena, building->advice->used);
    build->program = detach_program(&context->arena, building->program);
    build->executable = executable_build(context, build->program, building->specialization->function->target);
    FOR_EACH (kernel, build->program->kernels)
        (*kernel)->code = NULL;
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
