#include "compile/image/writer.h"

#include <assert.h>
#include <string.h>

ImageWriter image_writer(Arena *arena) {
    ImageWriter writer = {.arena = arena, .formulas = {{.arena = arena}, {.arena = arena}}, .sizes.arena = arena};
    writer.kernel_numbers.arena = writer.code_numbers.arena = arena;
    write_bytes(&writer, "", 0); /* So that no string starts at 0. */
    return writer;
}

const Image *image_finish(Arena *arena, const Image *written) {
    Image *image = NEW(arena, Image);
    bool is_valid = image_open(image_pack(arena, written), image);
    assert(is_valid && "the compiler writes valid images");
    return image;
}

Rows append_rows(Arena *arena, void *items, int *count, int *capacity, size_t row_bytes, const void *values,
                 int length) {
    char *table;
    memcpy(&table, items, sizeof table);
    if (length > INT32_MAX / 2 - *count)
        longjmp(*arena->escape, ESCAPE_NO_MEMORY);
    if (*count + length > *capacity) {
        *capacity = 2 * (*count + length);
        char *larger = arena_allocate(arena, row_bytes * (size_t)*capacity);
        table = *count ? memcpy(larger, table, row_bytes * (size_t)*count) : larger;
        memcpy(items, &table, sizeof table);
    }
    if (length)
        memcpy(table + row_bytes * (size_t)*count, values, row_bytes * (size_t)length);
    *count += length;
    return (Rows){*count - length, length};
}

Rows write_bytes(ImageWriter *writer, const void *bytes, size_t length) {
    static const char zeros[8];
    Rows rows = APPEND_ROWS(writer, bytes, bytes, length < INT32_MAX ? (int)length : INT32_MAX);
    APPEND_ROWS(writer, bytes, zeros, 8 - rows.count % 8);
    return rows;
}

ImageString write_string(ImageWriter *writer, const char *string) {
    return string ? write_bytes(writer, string, strlen(string)).first : 0;
}

/* Formulas. */

/* A formula, or `sizes`, as it grows. */
typedef struct {
    ImageWriter *writer;
    __typeof__(((Image *)NULL)->sizes) *terms;
    Map *places; /* From an expression to one more than the place of its term. */
    bool uses_sizes;
} Postfix;

static int add_term(Postfix *postfix, ImageTerm term) {
    PUSH(postfix->writer->arena, postfix->terms, term);
    return postfix->terms->count - 1;
}

static bool is_made_of_symbols(const Expr *x) {
    FOR_EACH (variable, x->variables)
        if ((*variable)->extent)
            return false;
    return x->operands.count && !x->has_load;
}

static int place_of(Postfix *postfix, const Expr *x);

static int add_sum(Postfix *postfix, const Expr *x) {
    bool starts_with_operand = x->value.integer == 0 && x->coefficients[0] == 1 && x->operands.count > 1;
    int sum = starts_with_operand ? place_of(postfix, x->operands.items[0])
                                  : add_term(postfix, (ImageTerm){OP_CONSTANT, DTYPE_INDEX, .value = x->value});
    for (int n = starts_with_operand; n < x->operands.count; n++) {
        int operand = place_of(postfix, x->operands.items[n]);
        sum = add_term(
            postfix, (ImageTerm){OP_AFFINE, DTYPE_INDEX, DTYPE_INDEX, {sum, operand}, {.integer = x->coefficients[n]}});
    }
    return sum;
}

static int add_expression(Postfix *postfix, const Expr *x) {
    ImageWriter *writer = postfix->writer;
    ImageTerm term = {.op = x->op, .dtype = x->dtype};
    if (postfix->uses_sizes && is_made_of_symbols(x)) {
        term.op = OP_VARIABLE;
        term.value.integer = writer->image.header.slot_count +
                             place_of(&(Postfix){writer, &writer->image.sizes, &writer->sizes, false}, x);
    } else if (x->op == OP_AFFINE) {
        return add_sum(postfix, x);
    } else if (x->op == OP_CONSTANT || x->op == OP_UNDEFINED) {
        term.op = OP_CONSTANT;
        term.value = x->value;
    } else if (x->op == OP_VARIABLE) {
        term.value.integer = x->slot;
    } else if (x->op == OP_LOAD) {
        assert(!x->operands.count && "the host loads only tensors of rank 0");
        term.value.integer = x->tensor->buffer;
    } else {
        term.operand_dtype = x->operands.items[0]->dtype;
        for (int n = 0; n < x->operands.count; n++)
            term.operands[n] = place_of(postfix, x->operands.items[n]);
    }
    return add_term(postfix, term);
}

static int place_of(Postfix *postfix, const Expr *x) {
    intptr_t known = (intptr_t)map_get(postfix->places, x);
    if (known)
        return (int)known - 1;
    int place = add_expression(postfix, x);
    map_put(postfix->places, x, (void *)(intptr_t)(place + 1));
    return place;
}

static Formula formula_for(ImageWriter *writer, const Expr *x, bool uses_sizes) {
    if (!x)
        return (Formula){0};
    Formula *formula = map_get(&writer->formulas[uses_sizes], x);
    if (formula)
        return *formula;
    LOCAL_MAP(places, writer->arena);
    __typeof__(writer->image.sizes) terms = {0};
    place_of(&(Postfix){writer, &terms, &places, uses_sizes}, x);
    map_put(&writer->formulas[uses_sizes], x, formula = NEW(writer->arena, Formula));
    *formula = APPEND_ROWS(writer, terms, terms.items, terms.count);
    return *formula;
}

static Rows formulas_for(ImageWriter *writer, Exprs list, bool uses_sizes) {
    Rows rows = {writer->image.formulas.count, list.count};
    FOR_EACH (x, list)
        PUSH(writer->arena, &writer->image.formulas, formula_for(writer, *x, uses_sizes));
    return rows;
}

Formula write_formula(ImageWriter *writer, const Expr *x) {
    return formula_for(writer, x, false);
}

Rows write_formulas(ImageWriter *writer, Exprs list) {
    return formulas_for(writer, list, false);
}

Formula write_phase_formula(ImageWriter *writer, const Expr *x) {
    return formula_for(writer, x, true);
}

Rows write_phase_formulas(ImageWriter *writer, Exprs list) {
    return formulas_for(writer, list, true);
}
