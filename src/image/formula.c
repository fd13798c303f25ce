#include "image/formula.h"

#include "scalar/scalar.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int term_arity(const ImageTerm *term) {
    if (term->op == OP_LOAD)
        return 0;
    return term->op == OP_AFFINE ? 2 : op_info[term->op].arity;
}

/* A value is held as its bits, so that the values of `sizes` can be slots. */
static Scalar apply(const ImageTerm *term, const int64_t *values) {
    Scalar first = {.integer = values[term->operands[0]]};
    Scalar second = {.integer = term_arity(term) > 1 ? values[term->operands[1]] : 0};
    if (term->op == OP_SELECT)
        return (Scalar){.integer = first.integer ? second.integer : values[term->operands[2]]};
    if (term->op == OP_CAST)
        return scalar_cast(first, term->operand_dtype, term->dtype);
    if (term->op == OP_BITCAST)
        return scalar_bitcast(first, term->operand_dtype, term->dtype);
    return scalar_apply(term->op, term->operand_dtype, first, second);
}

static Scalar load(const ImageTerm *term, void *const *addresses) {
    assert(addresses && "only checks and loops load");
    return scalar_read(addresses[term->value.integer], 0, term->dtype);
}

static void run_terms(const ImageTerm *terms, int count, const int64_t *slots, void *const *addresses,
                      int64_t *values) {
    for (int n = 0; n < count; n++) {
        const ImageTerm *term = &terms[n];
        if (term->op == OP_AFFINE)
            values[n] = (int64_t)((uint64_t)values[term->operands[0]] +
                                  (uint64_t)term->value.integer * (uint64_t)values[term->operands[1]]);
        else if (term->op == OP_CONSTANT)
            values[n] = term->value.integer;
        else if (term->op == OP_VARIABLE)
            values[n] = slots[term->value.integer];
        else if (term->op == OP_LOAD)
            values[n] = load(term, addresses).integer;
        else
            values[n] = apply(term, values).integer;
    }
}

Scalar formula_evaluate(const Image *image, Formula formula, const int64_t *slots, void *const *addresses) {
    if (formula.count < 1)
        return (Scalar){.integer = 0};
    int64_t values[formula.count];
    run_terms(image->terms.items + formula.first, formula.count, slots, addresses, values);
    return (Scalar){.integer = values[formula.count - 1]};
}

void evaluate_sizes(const Image *image, int64_t *slots) {
    run_terms(image->sizes.items, image->sizes.count, slots, NULL, slots + image->header.slot_count);
}

void fill_message(char *to, size_t size, const char *message, const int64_t *values, int count) {
    for (int n = 0; n < count; n++) {
        const char *hole = strstr(message, "{}");
        if (!hole)
            break;
        size_t length = (size_t)snprintf(to, size, "%.*s%" PRId64, (int)(hole - message), message, values[n]);
        if (length >= size)
            return;
        to += length;
        size -= length;
        message = hole + 2;
    }
    (void)snprintf(to, size, "%s", message);
}
