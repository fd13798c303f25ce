/* The specialisations that a function keeps. There is a limit, beyond which the one that was used longest ago goes.
 * Calls search the list without a lock, so one that has left it is freed only once no search is under way and nothing
 * holds it. */
#pragma once

#include "einloom.h"

#include <stdatomic.h>

typedef struct Specialization Specialization;

enum { MOST_SPECIALIZATIONS = 64, HINTS = 256 };

/* The specialisation that last served a signature. The words are written apart, so `check` shows if they agree. */
typedef struct {
    Specialization *_Atomic specialization;
    _Atomic uint64_t check; /* The signature, exclusive-or the address. */
} Hint;

/* A zeroed one is empty. The list itself is the function's `specializations`. */
typedef struct {
    atomic_int count;
    atomic_int searches;
    _Atomic uint64_t changes; /* To the list. A signature includes it, so no hint outlasts a change. */
    _Atomic uint64_t clock;   /* It advances whenever a call uses another specialisation than the last call did. */
    Specialization *retired;  /* Under the function's lock. */
    Hint hints[HINTS];
} Kept;

/* Whoever reads the list or a hint without the function's lock does so between these. */
void search_begin(Kept *kept);
void search_end(Kept *kept);

/* A hash of all in the arguments that decides which specialisation serves them. They need not be well formed. */
uint64_t call_signature(const EinloomFunction *function, const EinloomValue *const *ordered);
/* NULL if there is none. */
Specialization *hint_find(const Kept *kept, uint64_t signature);
void hint_set(Kept *kept, uint64_t signature, Specialization *specialization);

void note_use(Specialization *specialization);
/* Adds it at the end of its function's list. The caller holds the function's lock. */
void keep_specialization(Specialization *specialization);
/* Frees them all, when the function is freed. */
void free_specializations(EinloomFunction *function);
