/* A specialisation: a function elaborated, and later compiled, for one kind of call. */
#pragma once

#include "compile/function.h"
#include "compile/records/advice.h"
#include "compile/variant.h"
#include "runtime/runtime.h"

/* A tensor among the arguments or results. */
typedef struct {
    Argument *argument; /* A result's is the one that it is a view of, or NULL. */
    const ImageResult *result;
    const char *name;
    const void *frozen_elements; /* Of a frozen argument on the host, or NULL. */
    int view_of;
    bool takes_seed;
} Port;

struct Specialization {
    Specialization *_Atomic next;
    Specialization *next_retired;
    EinloomFunction *function;
    atomic_int holders;         /* The calls and tunings that keep it from being freed. */
    _Atomic uint64_t used_at;   /* By its function's clock. */
    EinloomCall *_Atomic spare; /* A freed call, kept so that the next one needs no memory. */

    /* The kind of call that it serves. None of this changes once it is in the function's list. */
    Context context;
    Argument *arguments;
    LIST(Port) ports; /* In the order of einloom_operands. */
    int argument_count;
    Image outline;       /* The results, and how many inputs, outputs and slots a call has. */
    LIST(Size) sizes;    /* Its run-time lengths and integers. */
    Sources sources;     /* Those that its checks can point into. */
    Digest function_key; /* Zero if it is not cached on disk. */
    bool writes, results_on_device;
    const char *warning; /* For the call that it was made for, or NULL. */

    bool is_measured; /* Its arguments have their magnitudes. Under the function's `measuring`. */
    Drift drift;
    Variant *_Atomic variants; /* A list that only grows, at its end. The first expects every seed. */

    /* So that a search in the background has the machine to itself while it measures. */
    _Atomic double paused_until; /* By monotonic_seconds, or 0. */
    _Atomic pid_t paused_by;     /* A forked child has no search to wait for. */
    atomic_bool has_paused;      /* A call is waiting for that. */
};

/* Adds a specialisation for these arguments, one for each parameter. The caller holds the function's lock. For a call
 * that is served already, it gives NULL without an error if the machine could not compile a new one. */
Specialization *specialize(EinloomFunction *function, const EinloomValue *const *ordered, Occasion occasion,
                           EinloomError **error);
void specialization_free(Specialization *specialization);

/* Gives the frozen arguments their magnitudes. That reads all the weights, so it waits until something is planned. */
void specialization_measure(Context *context, const Specialization *specialization);
/* The folder that EINLOOM_DUMP names, or NULL. */
const char *dump_folder(void);

/* A new graph for the specialisation, as the elaborator first gave it. */
Graph *specialization_elaborate(Context *context, const Specialization *specialization);
/* Plans a graph for the specialisation's target. */
Program *specialization_plan(const Specialization *specialization, Graph *graph, Advice *advice);
