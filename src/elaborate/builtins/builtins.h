/* The built-ins that cannot be written in the language. Each file has a table that ends in a row without a name. */
#pragma once

#include "base/diagnostic.h"
#include "elaborate/elaborator.h"

typedef struct {
    const Builtin *builtin;
    const Syntax *syntax;
    Span span;
    const Value *arguments; /* One for each parameter. An optional one may be ABSENT. */
    Values rest;
} BuiltinCall;

typedef enum {
    BUILTIN_METHOD = 1,  /* Also a method of tensors. */
    BUILTIN_WHOLE = 2,   /* It works on whole tensors, even when index notation calls it. */
    BUILTIN_REDUCES = 4, /* The variant is a ReductionKind. */
    BUILTIN_TYPE = 8,    /* For isinstance and annotations. The variant is a ValueKind, or a number's DType. */
    BUILTIN_VALUE = 16,  /* Its name alone runs it. */
} BuiltinFlag;

struct Builtin {
    const char *name;
    /* Names, apart by spaces. "name=" is optional. "*" takes further arguments, and what follows it is by name only. */
    const char *parameters;
    Value (*run)(Elaborator *self, const BuiltinCall *call);
    int variant; /* Tells apart the rows that share a function. */
    unsigned flags;
};

extern const Builtin math_builtins[], view_builtins[], making_builtins[], python_builtins[], private_builtins[],
    dict_methods[];
/* What calling `bool`, which is also a dtype, does. */
extern const Builtin bool_conversion;

/* These return NULL, or ABSENT, if there is none. */
const Builtin *find_builtin(const char *name);
const Builtin *find_in_dialect(const Builtin *const *dialect, const char *name);
const Builtin *find_method(Value object, const char *name);
/* A dtype, inf, nan or pi. */
Value builtin_constant(Elaborator *self, const char *name);
/* The built-in that the syntax calls by its name, unless the user has hidden it. */
const Builtin *builtin_called(Elaborator *self, const Syntax *syntax);
/* Offers the names of those that have all the flags. */
void consider_builtins(Spelling *spelling, unsigned flags);

/* MAXIMUM or MINIMUM, for a built-in that is one when given two arguments. Otherwise NONE. */
Op extreme_of(const Builtin *builtin);
/* An optional argument that is False unless given. */
bool constant_flag(Elaborator *self, Span span, Value value);
/* A constant that is not negative. */
const Expr *checked_size(Elaborator *self, Span span, Value value);
/* From one size or a sequence of them. */
Exprs checked_shape(Elaborator *self, Span span, Value value);

const View *reverse_axes(Elaborator *self, const View *view);
/* tensor([...]). The dtype may be ABSENT. */
Value tensor_from_items(Elaborator *self, Span span, Value items, Value dtype);
/* Whether it can stand in a union of types. */
bool is_type(Value value);
bool is_instance(Elaborator *self, Span span, Value value, Value types);
