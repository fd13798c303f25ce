#include "compile/cache/keys.h"

#include "base/embedded.h"
#include "compile/cache/sources.h"
#include "target/offload.h"

#include <assert.h>

/* A new field that `elaborate` reads belongs in the key, and one that it sets in the outline. */
static_assert(sizeof(void *) != 8 || (sizeof(Argument) == 248 && sizeof(Axis) == 152),
              "see digest_argument here, and compile/cache/outline.c");

/* Functions. */

/* No plan for the CPU depends on the number of threads. */
static void digest_target(Digester *digester, const Target *target) {
    digest_string(digester, target->name);
    digest_string(digester, target->device);
    digest_string(digester, target->text);
    DIGEST(digester, (int[]){target->is_elastic ? 0 : target->threads, target->code});
    FOR_EACH (memory, target->memories)
        DIGEST(digester, memory->bytes);
    FOR_EACH (instruction, target->instructions)
        DIGEST(digester, instruction->x86.count);
    const Offload *offload = target->offload;
    DIGEST(digester, (bool[]){offload, offload && offload->has_memory, offload && offload->has_kernels,
                              offload && offload->device});
    if (offload)
        digest_target(digester, offload->host);
}

Digest function_key(Arena *arena, const EinloomFunction *function, Sources *sources) {
    Digester digester = {.arena = arena};
    digest_string(&digester, build_id);
    *sources = digest_sources(&digester, function->module->parsed);
    /* The planner asks an adapter which uses of its operators it accepts, and no key could hold the reasons. */
    if (!function->target || (function->target->offload && function->target->offload->operator_count))
        return (Digest){0};
    digest_string(&digester, function->name);
    DIGEST(&digester, (int[]){function->order, function->fast_math, function->deterministic, function->checks_finite,
                              function->schedules.count});
    digest_target(&digester, function->target);
    FOR_EACH (file, function->schedules)
        digest_sources(&digester, *file);
    return digest_finish(&digester);
}

/* Calls. */

static void digest_size(Digester *digester, const Size *size, int64_t example, Likeness likeness) {
    DIGEST(digester, size->group);
    if (size->group <= 0) {
        DIGEST(digester, example);
        return;
    }
    DIGEST(digester, size->may_be_zero);
    digest_string(digester, size->name);
    if (likeness == LIKENESS_EXACT)
        DIGEST(digester, (int64_t[]){example, size->typical});
    if (likeness == LIKENESS_NEAR)
        DIGEST(digester, (int){__builtin_clzll((uint64_t)(size->typical > 0 ? size->typical : example) | 1)});
}

static void digest_axes(Digester *digester, const Argument *tensor, Likeness likeness) {
    if (!tensor->axes) {
        digest_bytes(digester, tensor->shape, sizeof(int64_t) * (size_t)tensor->rank);
        digest_bytes(digester, tensor->strides, sizeof(int64_t) * (size_t)tensor->rank);
        return;
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        digest_size(digester, &tensor->axes[axis].length, tensor->shape[axis], likeness);
        int inner = likeness == LIKENESS_EXACT ? -1 : dense_over(tensor, axis);
        DIGEST(digester, inner);
        digest_size(digester, &tensor->axes[axis].stride, inner < 0 ? tensor->strides[axis] : 0, likeness);
    }
}

static void digest_argument(Digester *digester, const Argument *argument, Likeness likeness) {
    DIGEST(digester,
           (int64_t[]){argument->kind, argument->items.count, argument->is_runtime, argument->dtype, argument->rank,
                       argument->axes != NULL, argument->is_read_only, argument->is_frozen, argument->wants_gradient,
                       argument->on_device, argument->overlap_group, argument->offset, argument->differentiated});
    digest_string(digester, argument->key);
    digest_string(digester, argument->string);
    digest_size(digester, &argument->size, argument->is_runtime ? 0 : argument->value.integer, likeness);
    digest_axes(digester, argument, likeness);
    FOR_EACH (item, argument->items)
        digest_argument(digester, item, likeness);
}

static Digest call_key(Arena *arena, const Specialization *specialization, Likeness likeness) {
    Digester digester = {.arena = arena};
    DIGEST(&digester, specialization->function_key);
    DIGEST(&digester, likeness);
    for (int n = 0; n < specialization->function->parameters.count; n++)
        digest_argument(&digester, &specialization->arguments[n], likeness);
    return digest_finish(&digester);
}

Digest variant_key(Arena *arena, const Specialization *specialization, Likeness likeness, const BackwardRole *roles) {
    Digester digester = {.arena = arena};
    Digest call = call_key(arena, specialization, likeness);
    DIGEST(&digester, call);
    for (int n = 0; roles && n < specialization->ports.count; n++)
        if (roles[n].takes_seed && !roles[n].is_seeded)
            DIGEST(&digester, n);
    return digest_finish(&digester);
}

/* Plans. */

/* Any record may be borrowed by a site of another shape, so all of them count. */
Digest plan_key(Arena *arena, Digest variant, Records records) {
    Digester digester = {.arena = arena};
    DIGEST(&digester, variant);
    DIGEST(&digester, records.count);
    FOR_EACH (record, records) {
        const KnobSite *site = &record->site;
        digest_string(&digester, site->pass);
        DIGEST(&digester, (uint64_t[]){site->structure, site->identity, record->seconds > 0});
        digest_bytes(&digester, site->extents.items, sizeof(int64_t) * (size_t)site->extents.count);
        digest_string(&digester, settings_text(arena, record->settings));
    }
    return digest_finish(&digester);
}

Digest values_key(Arena *arena, Digest plan, const Specialization *specialization) {
    Digester digester = {.arena = arena};
    DIGEST(&digester, plan);
    for (int n = 0; n < specialization->argument_count; n++) {
        Magnitudes known = specialization->ports.items[n].argument->magnitudes;
        DIGEST(&digester, (double[]){known.are_finite, known.has_zero, known.has_negative, known.least, known.most});
    }
    return digest_finish(&digester);
}
