/* Writes in place. Each gives a cell its next version. */
#pragma once

#include "elaborate/subscript.h"

/* Both write `value`, or with an `op` other than NONE, op(old element, value). They return what was written. */

/* The value is a scalar that may use the selection's axes. */
const View *write_elements(Elaborator *self, Span span, Selection selection, Op op, Value value);
/* The value is a number, or a tensor that broadcasts to the selection. */
const View *write_tensor(Elaborator *self, Span span, Selection selection, Op op, Value value);

bool views_may_overlap(Elaborator *self, const View *first, const View *second);
