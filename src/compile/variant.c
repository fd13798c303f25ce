#include "compile/variant.h"

#include "compile/build.h"
#include "compile/cache/outline.h"
#include "compile/error.h"
#include "compile/seeds.h"

#include <stdlib.h>
#include <string.h>

Draft *draft_new(EinloomError **error) {
    Draft *draft = calloc(1, sizeof *draft);
    if (!draft)
        report_no_memory(error);
    return draft;
}

void draft_free(Draft *draft) {
    if (draft)
        arena_free(&draft->context.arena);
    free(draft);
}

typedef struct {
    const Specialization *specialization;
    Variant *variant;
} Drafting;

static void complete_draft(Context *context, void *data) {
    const Drafting *drafting = data;
    Variant *variant = drafting->variant;
    Draft *draft = variant->draft;
    variant->is_cached = !draft->graph && outline_find_roles(context, drafting->specialization, variant->roles);
    if (variant->is_cached)
        return;
    if (!draft->graph)
        draft->graph = specialization_elaborate(context, drafting->specialization);
    fit_backward_phase(drafting->specialization, draft->graph, variant->roles);
}

static Variant *variant_new(const Specialization *specialization, EinloomError **error) {
    Variant *variant = calloc(1, sizeof *variant + sizeof(BackwardRole) * (size_t)specialization->ports.count);
    if (!variant)
        report_no_memory(error);
    return variant;
}

static Variant *append_variant(Specialization *specialization, Variant *variant) {
    Variant *_Atomic *end = &specialization->variants;
    while (*end)
        end = &(*end)->next;
    *end = variant;
    return variant;
}

Variant *variant_add(Specialization *specialization, Draft *draft, const bool *seeded, EinloomError **error) {
    Variant *variant = variant_new(specialization, error);
    if (!variant) {
        draft_free(draft);
        return NULL;
    }
    variant->draft = draft;
    for (int n = 0; n < specialization->ports.count; n++) {
        variant->roles[n].takes_seed = specialization->ports.items[n].takes_seed;
        variant->roles[n].is_seeded = variant->roles[n].takes_seed && (!seeded || seeded[n]);
    }
    if (attempt_or_report(&draft->context, complete_draft, &(Drafting){specialization, variant}, error))
        return append_variant(specialization, variant);
    variants_free(variant);
    return NULL;
}

Variant *variant_add_cached(Specialization *specialization, const BackwardRole *roles, EinloomError **error) {
    Variant *variant = variant_new(specialization, error);
    if (!variant)
        return NULL;
    memcpy(variant->roles, roles, sizeof *roles * (size_t)specialization->ports.count);
    variant->is_cached = true;
    return append_variant(specialization, variant);
}

void variants_free(Variant *variant) {
    for (Variant *next; variant; variant = next) {
        next = variant->next;
        build_release(variant->build);
        draft_free(variant->draft);
        free(variant);
    }
}

Graph *variant_elaborate(Context *context, const Specialization *specialization, const Variant *variant) {
    Graph *graph = specialization_elaborate(context, specialization);
    BackwardRole *roles =
        arena_copy(&context->arena, variant->roles, sizeof(BackwardRole) * (size_t)specialization->ports.count);
    fit_backward_phase(specialization, graph, roles);
    return graph;
}

static Variant *find_variant(const Specialization *specialization, const bool *seeded) {
    for (Variant *variant = specialization->variants; variant; variant = variant->next) {
        bool fits = true;
        for (int n = 0; n < specialization->ports.count && fits; n++)
            fits = variant->roles[n].is_seeded == (specialization->ports.items[n].takes_seed && seeded[n]);
        if (fits)
            return variant;
    }
    return NULL;
}

Variant *variant_for_seeds(Specialization *specialization, const bool *seeded, EinloomError **error) {
    Variant *variant = find_variant(specialization, seeded);
    if (!variant) {
        lock_take(&specialization->function->specializing);
        variant = find_variant(specialization, seeded); /* Another thread may have just added it. */
        Draft *draft = variant ? NULL : draft_new(error);
        if (draft)
            variant = variant_add(specialization, draft, seeded, error);
        lock_release(&specialization->function->specializing);
    }
    return variant;
}
