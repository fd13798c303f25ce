#include "elaborate/elaborator.h"

#include "base/diagnostic.h"
#include "elaborate/lengths.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <string.h>

/* Errors. */

Diagnostic locate(Elaborator *self, Span span, const char *message) {
    const Activation *activation = self->at.activation;
    const char *library_function = NULL;
    for (; activation && span.source && span.source->is_library; activation = activation->caller) {
        library_function = activation->function->signature.name;
        span = activation->call;
    }
    Diagnostic located = {.span = span, .message = message};
    if (library_function && strncmp(message, library_function, strlen(library_function)) != 0)
        located.message = format_string(self->arena, "%s: %s", library_function, message);
    for (; activation; activation = activation->caller)
        if (activation->call.source && !activation->call.source->is_library)
            PUSH(self->arena, &located.callers, activation->call);
    return located;
}

void reject(Elaborator *self, Span span, const char *help, const char *format, ...) {
    Text message = {.arena = self->arena};
    va_list arguments;
    va_start(arguments, format);
    text_format_list(&message, format, arguments);
    va_end(arguments);
    Diagnostic error = locate(self, span, text_string(&message));
    error.help = help;
    /* A function that is called twice would report its mistake twice. */
    FOR_EACH (earlier, self->context->errors)
        if (earlier->span.source == error.span.source && earlier->span.start == error.span.start)
            fail_again(self->context);
    PUSH(self->arena, &self->context->errors, error);
    fail_again(self->context);
}

const char *quote(Elaborator *self, Span span) {
    enum { LONGEST = 100 };
    if (span.end - span.start <= LONGEST)
        return span_text(self->arena, span);
    span.end = span.start + LONGEST;
    while (((unsigned char)span.source->text[span.end] & 0xC0) == 0x80)
        span.end--;
    return format_string(self->arena, "%s...", span_text(self->arena, span));
}

/* Limits. */

void spend(Elaborator *self, int64_t steps) {
    self->steps += steps < MAX_STEPS ? steps : MAX_STEPS;
    if (self->steps < MAX_STEPS)
        return;
    self->must_stop = true;
    reject(self, self->at.statement, "a `for` statement over a range is not unrolled: use one for long repetitions",
           "the program is too large once calls are inlined and collections unrolled: the limit is %d steps",
           MAX_STEPS);
}

void descend(Elaborator *self) {
    spend(self, 1);
    if (++self->at.depth <= MAX_EVALUATION_DEPTH)
        return;
    self->must_stop = true;
    reject(self, self->at.statement, NULL, "expressions, calls and collections are nested more than %d deep here",
           MAX_EVALUATION_DEPTH);
}

void ascend(Elaborator *self) {
    self->at.depth--;
}

int loop_depth(const Elaborator *self) {
    return self->at.loop ? self->at.loop->depth : 0;
}

void require_shape_within_limits(Elaborator *self, Span span, Exprs shape) {
    if (shape.count > MAX_RANK)
        reject(self, span, NULL, "this tensor would have %d axes, and the limit is %d", shape.count, MAX_RANK);
    int64_t elements = 1;
    FOR_EACH (extent, shape) {
        int64_t length = size_now(self, *extent);
        if (length > MAX_ELEMENTS / elements)
            reject(self, span, NULL, "a tensor of shape %s is too large: the limit is 2**48 elements",
                   describe_shape(self, shape));
        elements *= length > 0 ? length : 1;
    }
    if (self->sizes.symbols.count)
        limit_product(self, room_for_shape(self, shape));
}

/* Nodes. */

static void renew_indices(Elaborator *self, Node *node) {
    Builder *builder = self->builder;
    Exprs old = exprs_join(self->arena, node->axes, node->reduced), fresh = {0};
    for (int n = 0; n < old.count; n++) {
        const Expr *extent = expr_substitute(builder, old.items[n]->extent, (Exprs){old.items, n, n}, fresh.items);
        PUSH(self->arena, &fresh, index_variable(builder, old.items[n]->name, extent));
        *(n < node->axes.count ? &node->axes.items[n] : &node->reduced.items[n - node->axes.count]) = fresh.items[n];
    }
    FOR_EACH (subscript, node->subscripts)
        *subscript = expr_substitute(builder, *subscript, old, fresh.items);
    node->value = expr_substitute(builder, node->value, old, fresh.items);
    if (node->guard)
        node->guard = expr_substitute(builder, node->guard, old, fresh.items);
}

Tensor *emit_reduce(Elaborator *self, Exprs axes, Op reducer, Exprs reduced, const Expr *value) {
    Builder *builder = self->builder;
    spend(self, STEPS_FOR_A_NODE);
    require_shape_within_limits(self, self->at.statement, extents_of(self->arena, axes));
    value = expr_select(builder, self->at.guard, value, expr_identity(builder, reducer, value->dtype));
    Tensor *result = add_reduction(builder, self->at.nodes, self->at.statement, "value", axes, reducer, reduced, value);
    renew_indices(self, result->producer);
    return result;
}

Tensor *emit_define(Elaborator *self, Exprs axes, const Expr *value) {
    return emit_reduce(self, axes, OP_NONE, (Exprs){0}, value);
}

Tensor *emit_update(Elaborator *self, Node update) {
    spend(self, STEPS_FOR_A_NODE);
    update.span = self->at.statement;
    update.guard = self->at.guard;
    Tensor *result = add_update(self->builder, self->at.nodes, update);
    renew_indices(self, result->producer);
    return result;
}

Tensor *emit_cast(Elaborator *self, Tensor *tensor, DType dtype) {
    if (tensor->dtype == dtype)
        return tensor;
    Exprs axes = axes_for(self->builder, tensor->shape);
    const Expr *value = expr_cast(self->builder, expr_load(self->builder, tensor, axes.items), dtype);
    return add_define(self->builder, self->at.nodes, self->at.statement, tensor->name, axes, value);
}

Cell *new_cell(Elaborator *self, Tensor *tensor) {
    Cell *cell = NEW(self->arena, Cell);
    cell->version = tensor;
    cell->loop_depth = loop_depth(self);
    return cell;
}

void settle_sharing(Elaborator *self, const Cell *cell) {
    FOR_EACH (doubt, self->doubtful_copies)
        if ((doubt->copy == cell || doubt->source == cell) && decide_on_sizes(self, doubt->is_view))
            fix_sizes(self, doubt->is_view);
}

void set_version(Elaborator *self, Cell *cell, Tensor *version, Span span) {
    settle_sharing(self, cell);
    PUSH(self->arena, &self->writes, (Write){cell, cell->version, span});
    version->name = cell->version->name;
    cell->version = version;
}
