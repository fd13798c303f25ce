/* The language: text is parsed into a module, and one call of one of its functions is elaborated into a graph.
 * Everything here reports errors through the Context, so call it inside `attempt`. */
#pragma once

#include "syntax/signature.h"

/* Modules. One lives in the arena that parsed it. Elaboration only reads it, from any thread and any Context. */

/* The source must outlive the module. Imports are read from the folder in `source->name`, or else the current one.
 * All the text may be indented alike, and a decorator whose last name is `jit` is ignored. */
Module *parse_module(Context *context, const Source *source);
/* The same for the first source. The others stand in for the files of their names. */
Module *parse_sources(Context *context, Sources sources);
/* The module's own source, and then those that it imports. */
Sources module_sources(const Module *module);
/* The same as parse_module for a file, which is also the source's name. */
Module *load_module(Context *context, const char *path);
/* Reports the names that are undefined whatever a function is called with. Elaboration finds only those it meets. */
void check_names(Context *context, const Module *module);
/* The functions that the module's own text defines, in order. */
Functions module_functions(const Module *module);
/* The function of that name, defined or imported, or NULL. */
const Function *module_find(Context *context, const Module *module, const char *name);
/* The distinct names that its functions use and it does not define: calls, but also built-ins and indices. */
Names module_called_names(Context *context, const Module *module);
/* Lets `module` call another module's function, as an import would. `context` is the one that parsed `module`. */
void module_link(Context *context, Module *module, const char *name, const Function *function);

const Signature *function_signature(const Function *function);

/* Calls. */

/* The kinds of argument and of result. */
typedef enum {
    DATUM_DEFAULT, /* An argument that was left out. */
    DATUM_NONE,
    DATUM_BOOL,
    DATUM_INTEGER,
    DATUM_REAL,
    DATUM_STRING,
    DATUM_DTYPE,
    DATUM_TENSOR,
    DATUM_VIEW, /* A result that shares an argument's memory. */
    DATUM_TUPLE,
    DATUM_LIST,
    DATUM_DICT,
} DatumKind;

/* A length, a stride or an integer that the graph should take at run time, if its `group` is positive. */
typedef struct {
    int group;       /* Those of one group are equal in every call. */
    int64_t typical; /* What to plan for, or 0 for the example's own value. */
    bool may_be_zero;
    char name[32]; /* An identifier, or empty. */

    /* Set by `elaborate`. */
    bool is_derived; /* Other sizes decide it. */
    int slot;        /* Or -1, if the graph is for the example's value only. */
    int64_t min, max;
} Size;

typedef struct {
    Size length, stride;
    int inner; /* Set by `elaborate`: its stride is that axis's stride times that axis's length. Or -1. */
} Axis;

typedef struct Argument Argument;
struct Argument {
    DatumKind kind;
    const char *key;      /* In a dict. */
    LIST(Argument) items; /* TUPLE, LIST, DICT */
    const char *string;   /* STRING */
    Scalar value;         /* BOOL, INTEGER, REAL. Read only if it is a constant. */
    bool is_runtime;      /* BOOL, INTEGER, REAL: the graph must serve any value. */
    Size size;            /* An INTEGER that is not. */

    DType dtype; /* TENSOR, DTYPE */
    int rank;
    const int64_t *shape, *strides; /* The example's. Strides are in elements. */
    Axis *axes;                     /* For each axis, or NULL if all are constants. */
    bool is_read_only, is_frozen, wants_gradient, on_device;
    Magnitudes magnitudes; /* Of its elements, if it is frozen. */
    int overlap_group;     /* Positive if its memory may overlap that of the others in the group. */
    int64_t offset;        /* In an overlap group: bytes from the group's lowest address to its element [0, 0, ...]. */
    unsigned differentiated; /* Bit k: derivative k + 1 of the function gives this tensor's gradient. See Call. */

    /* Set by `elaborate`. Each is -1 where it does not apply. */
    int slot;  /* Takes a run-time BOOL or INTEGER. */
    int input; /* Takes a TENSOR, or the address of a double for a run-time REAL. Overlapping ones may share one. */
    int64_t input_offset; /* That input starts this many bytes before the argument's element [0, 0, ...]. */
    int gradient;         /* The PHASE_BACKWARD output that is its gradient. -1 if no result depends on it. */
    int seed;             /* For a written tensor whose new value has a gradient: that gradient's input. */
    bool is_written;
};

typedef struct Result Result;
struct Result {
    DatumKind kind;
    const char *key;
    LIST(Result) items;
    const char *string;
    DType dtype;

    /* A BOOL, INTEGER or REAL is the one element of `output`, of `dtype`; or if that is -1, `number`: a constant
     * for a REAL, and otherwise for index_evaluate. */
    const Expr *number;
    int output;  /* TENSOR */
    int lengths; /* TENSOR: if `shape` is only room for lengths from data, the first of an i64 output for each axis; or
                    -1. */
    int seed;    /* TENSOR: the row-major PHASE_BACKWARD input that takes its gradient, or -1 if it has none. */

    /* TENSOR has a shape. VIEW has all, in elements from the argument's [0, 0, ...]. All are for index_evaluate. */
    const Argument *argument;
    Exprs shape, strides;
    const Expr *offset;
};

/* With an `order` of 0, `arguments` has one entry for each parameter.
 *
 * Order k + 1 is the backward function of order k, and takes one more entry: a TUPLE of seeds, with a TENSOR or NONE
 * for each TENSOR of that function's result, depth first, and then for each argument that it writes. It returns a flat
 * TUPLE with a gradient for each tensor among that function's arguments, seeds included, that has bit k of
 * `differentiated`; the gradient is NONE if no seed reaches it. It writes no argument.
 *
 * If that entry is a DICT whose item "tangents" is such a TUPLE, the derivative is in forward mode: it takes a tangent
 * for each tensor that it would give a gradient, and returns one for each that would have a seed. */
typedef struct {
    const Function *function;
    Argument *arguments;
    int order;
    /* If positive: guards keep each f32 sum within this many terms, or within a few times those that it is planned for.
     * A plan adds up a much longer sum in chains that lose precision. */
    int64_t safe_terms;
} Call;

typedef struct {
    Graph *graph; /* With a Builder of its own. Both are in the Context's arena. */
    Result result;
} Elaboration;

/* The graph serves the sizes that are in range and pass its guards, as those of the example do. See sizes.h. */
Elaboration elaborate(Context *context, Call call);

/* The axis whose stride times its length is this axis's stride, or -1. No chain of such axes is a circle. */
int dense_over(const Argument *tensor, int axis);
/* Whether strides, taken from the smallest, each step over all that the smaller ones reach. */
bool has_distinct_elements(int rank, const int64_t *shape, const int64_t *strides);
