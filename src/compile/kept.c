#include "compile/kept.h"

#include "compile/specialization.h"
#include "compile/value.h"

#include <sched.h>

void search_begin(Kept *kept) {
    kept->searches++;
}

void search_end(Kept *kept) {
    kept->searches--;
}

/* Hints. A wrong one only costs time, since a call is still checked against the specialisation. */

typedef struct {
    uint64_t hash;
    int room; /* For more values. It ends the walk through a collection that contains itself. */
} Signing;

static void mix(Signing *signing, uint64_t word) {
    signing->hash = ((signing->hash << 23 | signing->hash >> 41) + word) * 0x9E3779B97F4A7C15U;
}

static void mix_string(Signing *signing, const char *string) {
    for (; string && *string; string++)
        mix(signing, (unsigned char)*string);
}

static void mix_tensor(Signing *signing, const EinloomTensor *tensor) {
    mix(signing, (uint64_t)tensor->gradients << 32 | tensor->dtype << 1 | tensor->on_device);
    for (int axis = 0; tensor->shape && tensor->rank <= MAX_RANK && axis < tensor->rank; axis++)
        mix(signing, (uint64_t)tensor->shape[axis] + ((uint64_t)(tensor->strides ? tensor->strides[axis] : 0) << 32));
}

static void mix_value(Signing *signing, const EinloomValue *value, bool is_constant) {
    mix(signing, value->kind);
    if (value->kind == EINLOOM_TENSOR)
        mix_tensor(signing, &value->tensor);
    else if (value->kind == EINLOOM_STRING)
        mix_string(signing, value->string);
    else if (value->kind == EINLOOM_DTYPE)
        mix(signing, value->dtype);
    else if (is_constant && value->kind == EINLOOM_BOOLEAN)
        mix(signing, value->boolean);
    else if (is_constant && (value->kind == EINLOOM_INTEGER || value->kind == EINLOOM_REAL))
        mix(signing, (uint64_t)value->integer);
    if (!is_collection(value->kind) || !value->collection.items)
        return;
    for (int n = 0; n < value->collection.count && signing->room-- > 0; n++)
        mix_value(signing, &value->collection.items[n], is_constant);
}

uint64_t call_signature(const EinloomFunction *function, const EinloomValue *const *ordered) {
    enum { MOST_VALUES = 1024 };
    Signing signing = {function->kept.changes, MOST_VALUES};
    FOR_EACH (parameter, function->open) {
        mix(&signing, ordered[*parameter] != NULL);
        if (ordered[*parameter])
            mix_value(&signing, ordered[*parameter], function->parameters.items[*parameter].is_constant);
    }
    return signing.hash;
}

static int hint_place(uint64_t signature) {
    return (int)((signature >> 32) * HINTS >> 32);
}

Specialization *hint_find(const Kept *kept, uint64_t signature) {
    const Hint *hint = &kept->hints[hint_place(signature)];
    Specialization *specialization = hint->specialization;
    return (hint->check ^ (uintptr_t)specialization) == signature ? specialization : NULL;
}

void hint_set(Kept *kept, uint64_t signature, Specialization *specialization) {
    Hint *hint = &kept->hints[hint_place(signature)];
    atomic_store_explicit(&hint->specialization, specialization, memory_order_release);
    atomic_store_explicit(&hint->check, signature ^ (uintptr_t)specialization, memory_order_release);
}

/* The list. */

void note_use(Specialization *specialization) {
    Kept *kept = &specialization->function->kept;
    if (specialization->used_at != kept->clock)
        atomic_store_explicit(&specialization->used_at, ++kept->clock, memory_order_relaxed);
}

/* A search that has reached it still finds the rest of the list, through its own `next`. */
static void retire_stalest(EinloomFunction *function) {
    Specialization *_Atomic *stalest = &function->specializations;
    for (Specialization *_Atomic *link = stalest; *link; link = &(*link)->next)
        stalest = (*link)->used_at < (*stalest)->used_at ? link : stalest;
    Specialization *retired = *stalest;
    *stalest = retired->next;
    retired->next_retired = function->kept.retired;
    function->kept.retired = retired;
    function->kept.count--;
}

/* A search takes microseconds. If they never pause, a later change to the list tries again. */
static void free_retired(Kept *kept) {
    enum { MOST_TRIES = 100 };
    for (int tries = 0; kept->searches; tries++) {
        if (tries == MOST_TRIES)
            return;
        sched_yield();
    }
    for (int n = 0; n < HINTS; n++)
        atomic_store_explicit(&kept->hints[n].specialization, NULL, memory_order_relaxed);
    for (Specialization **link = &kept->retired, *retired; (retired = *link);) {
        if (retired->holders) {
            link = &retired->next_retired;
            continue;
        }
        *link = retired->next_retired;
        specialization_free(retired);
    }
}

void keep_specialization(Specialization *specialization) {
    EinloomFunction *function = specialization->function;
    Kept *kept = &function->kept;
    if (kept->count >= MOST_SPECIALIZATIONS)
        retire_stalest(function);
    Specialization *_Atomic *end = &function->specializations;
    while (*end)
        end = &(*end)->next;
    specialization->used_at = ++kept->clock;
    *end = specialization;
    kept->count++;
    kept->changes++;
    if (kept->retired)
        free_retired(kept);
}

void free_specializations(EinloomFunction *function) {
    for (Specialization *next, *specialization = function->specializations; specialization; specialization = next) {
        next = specialization->next;
        specialization_free(specialization);
    }
    for (Specialization *next, *retired = function->kept.retired; retired; retired = next) {
        next = retired->next_retired;
        specialization_free(retired);
    }
}
