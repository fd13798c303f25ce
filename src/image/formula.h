/* Evaluates an image's formulas. Nothing here allocates, and threads may share it. */
#pragma once

#include "image/image.h"

/* How many earlier terms it takes. */
int term_arity(const ImageTerm *term);

/* `addresses` has one for each buffer, and may be NULL if the formula loads nothing. */
Scalar formula_evaluate(const Image *image, Formula formula, const int64_t *slots, void *const *addresses);
/* Fills in the slots after the image's `slot_count`, from the symbols among those. */
void evaluate_sizes(const Image *image, int64_t *slots);

/* An integer or a bool that loads nothing. Most are a constant or a slot, which this makes quick. */
static inline int64_t formula_value(const Image *image, Formula formula, const int64_t *slots) {
    if (formula.count != 1)
        return formula.count ? formula_evaluate(image, formula, slots, NULL).integer : 0;
    const ImageTerm *term = &image->terms.items[formula.first];
    return term->op == OP_CONSTANT ? term->value.integer : slots[term->value.integer];
}

/* Evaluates rows of `formulas` into an array. */
static inline void formula_values(const Image *image, Rows rows, const int64_t *slots, int64_t *values) {
    FOR_ROWS (formula, image->formulas, rows)
        *values++ = formula_value(image, *formula, slots);
}

static inline bool formula_is_constant(const Image *image, Formula formula) {
    return !formula.count || (formula.count == 1 && image->terms.items[formula.first].op == OP_CONSTANT);
}

/* Writes a check's message with a value in place of each "{}", as snprintf would. `size` is not 0. */
void fill_message(char *to, size_t size, const char *message, const int64_t *values, int count);
