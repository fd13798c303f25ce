#include "report/labels.h"

#include "base/diagnostic.h"
#include "program/product.h"
#include "report/usage.h"

#include <ctype.h>
#include <string.h>

static const char *kind_of_work(Arena *arena, const Stage *stage) {
    Product product = product_of(arena, stage);
    const Expr **factors = product.terms.count ? product.terms.items[0]->operands.items : NULL;
    if (product.is_contraction || (factors && factors[0] != factors[1] && factors[0]->has_load && factors[1]->has_load))
        return product.slides ? "convolution" : "product";
    if (stage->reductions.count)
        return product.slides ? "pooling" : "reduction";
    if (stage->collides)
        return "scatter";
    return stage->stores.count == 1 && stage->stores.items[0].value->op == OP_LOAD ? "copy" : "map";
}

/* The dtype that the stage reads most of, which for a quantised product is narrower than that of its sums. */
static DType dtype_read(Arena *arena, const Stage *stage) {
    const Expr *load = stage->reductions.count ? main_load(arena, stage->reductions.items[0].value) : NULL;
    return load ? load->dtype : stage->stores.items[0].target->dtype;
}

static const char *right_side(const char *statement) {
    const char *equals = strstr(statement, "= ");
    bool assigns = equals && equals > statement && !strchr("=!<>", equals[-1]) &&
                   !memchr(statement, '(', (size_t)(equals - statement));
    return assigns ? equals + 2 : statement;
}

static bool is_name_letter(char letter) {
    return isalnum((unsigned char)letter) || letter == '_' || letter & 0x80;
}

/* A product, or the first function that the statement calls, or NULL. Methods, such as `astype`, say little. */
static const char *operator_in(Arena *arena, const char *statement) {
    const char *start = right_side(statement);
    if (strstr(start, " @ "))
        return "@";
    for (const char *end = strchr(start, '('); end; end = strchr(end + 1, '(')) {
        const char *name = end;
        while (name > start && is_name_letter(name[-1]))
            name--;
        if (name < end && (name == start || name[-1] != '.'))
            return arena_string(arena, name, (size_t)(end - name));
    }
    return NULL;
}

const char *kernel_label(Arena *arena, const Kernel *kernel) {
    enum { MOST_OPERATORS = 4 };
    const Stage *stage = kernel->stages.items[kernel->busiest];
    Text label = {.arena = arena};
    text_format(&label, "%s %s", dtype_name(dtype_read(arena, stage)), kind_of_work(arena, stage));
    Words named = {0};
    FOR_EACH (span, kernel->spans) {
        const char *name = span->source ? operator_in(arena, span_text(arena, *span)) : NULL;
        bool is_new = name;
        FOR_EACH (known, named)
            is_new = is_new && strcmp(*known, name) != 0;
        if (!is_new || named.count > MOST_OPERATORS)
            continue;
        text_format(&label, "%s%s", named.count ? ", " : ": ", named.count < MOST_OPERATORS ? name : "...");
        PUSH(arena, &named, name);
    }
    return label.bytes;
}

const char *shortened_statement(Arena *arena, const char *statement, size_t width) {
    const char *right = right_side(statement), *start = statement;
    if (strlen(statement) > width && (size_t)(right - statement) > width / 2)
        start += whole_characters(statement, (size_t)(right - statement) - width / 2);
    size_t shown = whole_characters(start, width);
    return format_string(arena, "%s%.*s%s", start > statement ? "..." : "", (int)shown, start,
                         start[shown] ? "..." : "");
}
