/* What an expression evaluates to during elaboration. Only tensors' elements and run-time numbers are unknown. */
#pragma once

#include "elaborate/elaborate.h"
#include "syntax/syntax.h"

typedef struct Elaborator Elaborator;
typedef struct Notation Notation;
typedef struct Builtin Builtin;
typedef struct Collection Collection;

/* The memory that a tensor and all its views share. A write replaces its version. */
typedef struct {
    Tensor *version;
    const Tensor *input; /* Its first version, if the memory is the caller's. */
    int loop_depth;      /* Where it was made. */
    bool is_named;
} Cell;

/* view[axes] is cell[subscripts]. */
typedef struct {
    Cell *cell;
    Exprs axes, shape, subscripts;
    Argument *argument; /* The one that it is a view of, or NULL. Overlapping arguments may share a cell. */
    bool may_overlap;   /* Two of its elements may be one in the cell. */
} View;

typedef enum {
    VALUE_ABSENT, /* An unbound name, or an argument that was left out. */
    VALUE_FAILED, /* Its statement had an error, so whatever uses it fails without another. */
    VALUE_NONE,
    VALUE_NUMBER,  /* A Python number, of dtype BOOL, I64 or F64: a constant, a size or a run-time number. */
    VALUE_ELEMENT, /* One element of a tensor, or an index. It never outlives its statement. */
    VALUE_TENSOR,
    VALUE_STRING,
    VALUE_DTYPE,
    VALUE_ELLIPSIS,
    VALUE_TUPLE,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_RANGE, /* Both have a start, a stop and a step as their items. */
    VALUE_SLICE,
    VALUE_FUNCTION,
    VALUE_BUILTIN,
} ValueKind;

/* As in PyTorch, a weaker operand decides a result's dtype only if it is of a higher kind: bool, integer, float. */
typedef enum { STRENGTH_NUMBER, STRENGTH_RANK_ZERO, STRENGTH_TENSOR, STRENGTH_COUNT } Strength;

typedef struct {
    ValueKind kind;
    DType dtype;       /* NUMBER, ELEMENT, TENSOR, DTYPE */
    Strength strength; /* NUMBER, ELEMENT, TENSOR */
    int height;        /* Of `expr`, in operations. */
    union {
        const Expr *expr; /* NUMBER, ELEMENT. Its own dtype is the one for arithmetic. */
        const View *view;
        const char *string;
        Collection *collection;
        const Function *function;
        const Builtin *builtin;
        const void *identity;
    };
} Value;

typedef LIST(Value) Values;

struct Collection {
    Values items;
    Names keys;
    int loop_depth; /* Where it was made, which is the only place where it may change. */
    const Notation *notation;
};

#define NONE_VALUE ((Value){.kind = VALUE_NONE})

Value number_value(const Expr *x);
Value integer_value(Elaborator *self, int64_t integer);
Value bool_value(Elaborator *self, bool truth);
Value size_value(Elaborator *self, const Expr *index);
Value element_value(Elaborator *self, const Expr *x, Strength strength);
Value string_value(const char *string);
Value dtype_value(DType dtype);
Value view_value(const View *view);
Value collection_value(Elaborator *self, ValueKind kind, Values items);
Value shape_value(Elaborator *self, Exprs shape);

/* Neither left out nor None. */
bool is_given(Value value);
bool is_scalar(Value value);
bool is_numeric(Value value);
bool is_integer(Value value);
bool is_sequence(Value value);
bool is_collection(Value value);
/* A number that is known now, or that is made of run-time sizes alone. */
bool is_constant(const Elaborator *self, Value value);

/* Each checks the value, and names it `what` in an error. */
int64_t constant_integer(Elaborator *self, Span span, Value value, const char *what);
/* An INDEX made of constants and sizes. */
const Expr *constant_size(Elaborator *self, Span span, Value value, const char *what);
/* An INDEX from any integer, or from an integer tensor of rank 0. */
const Expr *integer_index(Elaborator *self, Span span, Value value, const char *what);
DType constant_dtype(Elaborator *self, Span span, Value value, DType fallback);
/* From an integer that may count from the end. */
int constant_axis(Elaborator *self, Span span, Value value, int rank);
/* The same for one axis or a sequence of distinct ones, as bits. No value means all. */
uint64_t constant_axes(Elaborator *self, Span span, Value value, int rank);
/* A sequence's items, or any other value alone. */
Values items_or_itself(Elaborator *self, Value value);

/* What iterating over it gives. */
Values unrolled(Elaborator *self, Span span, Value value);
/* The position of a key, or -1. */
int find_key(Value dict, const char *key);
void put_key(Elaborator *self, Span span, Value dict, Value key, Value item);
void require_changeable(Elaborator *self, Span span, Value collection);
/* Appends what nested collections hold, depth first. Any other value is its own leaf. */
void collect_leaves(Elaborator *self, Value value, Values *leaves);
/* New collections of the same structure, which take their leaves from `*leaves` and advance it. */
Value with_leaves(Elaborator *self, Value model, const Value **leaves);
bool same_structure(Elaborator *self, Value first, Value second);
/* `is`. */
bool is_identical(Value first, Value second);
/* `==`, for values that are not tensors. */
bool values_equal(Elaborator *self, Span span, Value first, Value second);

/* For messages: "a tuple of 3 items", "a tensor f32[2, 3]", and so on. */
const char *describe(Elaborator *self, Value value);
const char *describe_shape(Elaborator *self, Exprs shape);
const char *describe_size(Elaborator *self, const Expr *size);
/* As an f-string shows it. */
void show_value(Elaborator *self, Text *text, Value value);
