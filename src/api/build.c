#include "api/build.h"

#include "api/detach.h"
#include "api/error.h"

#include <stdlib.h>

typedef struct {
    const Specialization *specialization;
    Graph *graph;
    Advice *advice;
    Program *program;
    Build *build;
} Building;

static void plan(Context *context, void *data) {
    Building *building = data;
    const Specialization *specialization = building->specialization;
    Graph *graph = building->graph ? building->graph : specialization_elaborate(context, specialization);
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

Build *build_new(const Specialization *specialization, Context *planning, Graph *graph, EinloomError **error) {
    Build *build = build_retain(calloc(1, sizeof *build));
    if (!build) {
        report_no_memory(error);
        return NULL;
    }
    Building building = {.specialization = specialization, .graph = graph, .build = build};
    if (attempt_or_report(planning, plan, &building, error) &&
        attempt_or_report(&build->context, compile, &building, error))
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

Build *build_current(Specialization *specialization) {
    pthread_mutex_lock(&specialization->compiling);
    Build *build = build_retain(specialization->build);
    pthread_mutex_unlock(&specialization->compiling);
    return build;
}

bool build_again(Specialization *specialization, EinloomError **error) {
    Build *old = build_current(specialization);
    if (!old)
        return true;
    build_release(old);
    Context planning = {0};
    Build *build = build_new(specialization, &planning, NULL, error);
    arena_free(&planning.arena);
    if (!build)
        return false;
    pthread_mutex_lock(&specialization->compiling);
    old = atomic_exchange(&specialization->build, build);
    pthread_mutex_unlock(&specialization->compiling);
    build_release(old);
    return true;
}
