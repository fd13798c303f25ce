/* What is known of a parsed function outside the parser. */
#pragma once

#include "ir/graph.h"

typedef struct Module Module;
typedef struct Function Function;
typedef LIST(const Function *) Functions;
typedef LIST(const char *) Names;

typedef struct {
    const char *name;
    Span span;
    bool has_default;
    bool is_constant; /* Numbers in this argument are constants. In any other they are run-time numbers. */
} Parameter;

typedef struct {
    const char *name;
    const char *docstring; /* NULL if there is none. */
    Span span;             /* Its name, in the `def`. */
    LIST(Parameter) parameters;
    bool is_constant; /* It is no function, but a `name = value` at the top level. Its body is that value. */
} Signature;

/* Whether the word is one of Python's, and so cannot be a name. */
bool is_keyword(const char *word);
