/* Finds a statement's indices from its syntax, before it is evaluated. */
#pragma once

#include "elaborate/elaborator.h"
#include "elaborate/reduce.h"

/* The variables that a comprehension's clauses bind, as they were before it. */
typedef struct {
    Integers slots;
    LIST(Variable) variables;
} Hidden;

/* Gives those variables a value that is no index, until they are restored. */
Hidden hide_clause_variables(Elaborator *self, const Syntax *comprehension);
void restore_variables(Elaborator *self, Hidden hidden);

/* For a call of a built-in reduction with one argument, which one it is. Otherwise REDUCTION_NONE. */
ReductionKind reduction_called(Elaborator *self, const Syntax *syntax);
/* Whether it is a generator all of whose `for` clauses call the built-in `range`. */
bool is_over_ranges(Elaborator *self, const Syntax *syntax);

/* Whether it starts in lower case. Letters outside ASCII count as that. */
bool may_name_index(const char *name);
/* Whether part n is the bare name of what is subscripted, called or asked for an attribute. That is never an index. */
bool is_named_object(const Syntax *syntax, int n);
/* Appends the first mention of each name that is an index, and marks its variable. Returns whether there is any
 * index, which a generator's also is. */
bool find_indices(Elaborator *self, const Syntax *syntax, Syntaxes *names);
/* Appends the first mention of each index, and of `...`, that is not yet bound and is outside any reduction. */
void find_free_indices(Elaborator *self, const Syntax *syntax, Syntaxes *mentions);
/* Whether it names an index, or a variable that holds an element. */
bool mentions_element(Elaborator *self, const Syntax *syntax);
