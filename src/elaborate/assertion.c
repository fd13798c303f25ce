/* `assert`: an error now if its condition is a constant, and otherwise a check in the graph. */
#include "elaborate/evaluate.h"

#include "elaborate/bounds.h"
#include "elaborate/branch.h"
#include "elaborate/lengths.h"
#include "elaborate/view.h"

static const char *plain_message(Elaborator *self, const Syntax *statement) {
    Text message = {.arena = self->arena};
    if (part(statement, 1))
        show_value(self, &message, evaluate_syntax(self, part(statement, 1)));
    else
        text_format(&message, "the assertion `%s` is false", quote(self, part(statement, 0)->span));
    return text_string(&message);
}

/* The message of a check. One field of an f-string may be a run-time integer, which becomes `*shown`. */
static const char *run_time_message(Elaborator *self, const Syntax *statement, const Expr **shown) {
    const Syntax *format = part(statement, 1);
    if (!format || format->kind != SYNTAX_FORMAT)
        return without_placeholders(self, plain_message(self, statement));
    Text before = {.arena = self->arena}, after = {.arena = self->arena};
    FOR_EACH (piece, format->parts) {
        Value value = evaluate_syntax(self, *piece);
        if (!is_numeric(value) || (is_constant(self, value) && !depends_on_data(self, value.expr)))
            show_value(self, *shown ? &after : &before, value);
        else if (is_integer(value) && !shape_of(value).count && !*shown)
            *shown = expr_cast(self->builder, as_scalar(self, (*piece)->span, value).expr, DTYPE_I64);
        else
            reject(self, (*piece)->span, "a message can show constants, and one run-time integer",
                   "this message cannot show %s", describe(self, value));
    }
    return format_string(self->arena, "%s%s%s", without_placeholders(self, text_string(&before)), *shown ? "{}" : "",
                         without_placeholders(self, text_string(&after)));
}

void execute_assert(Elaborator *self, const Syntax *statement) {
    Span span = part(statement, 0)->span;
    Condition condition = evaluate_statement_condition(self, part(statement, 0));
    if (condition.is_known && expr_is(condition.holds, true))
        return;
    if (condition.is_known && !is_in_branch(self))
        reject(self, span, NULL, "%s", plain_message(self, statement));
    const Expr *shown = NULL;
    const char *message = run_time_message(self, statement, &shown);
    require_that(self, span, condition.holds, shown, message);
    self->at.activation->jumps.is_certain = condition.is_known;
}
