/* Annotations of parameters and declarations: they check a value, and bind the sizes that they name. */
#include "elaborate/evaluate.h"

#include "elaborate/arithmetic.h"
#include "elaborate/builtins/builtins.h"
#include "elaborate/view.h"

#include <string.h>

Pattern read_pattern(Elaborator *self, const Syntax *annotation) {
    if (annotation->kind == SYNTAX_BINARY && part(annotation, 1)->kind == SYNTAX_NONE)
        return read_pattern(self, part(annotation, 0));
    if (annotation->kind != SYNTAX_LIST && annotation->kind != SYNTAX_SUBSCRIPT)
        return (Pattern){.dtype = annotation};
    Pattern pattern = {.dtype = annotation->kind == SYNTAX_SUBSCRIPT ? part(annotation, 0) : NULL, .has_shape = true};
    for (int first = pattern.dtype != NULL, n = first; n < annotation->parts.count; n++) {
        const Syntax *axis = part(annotation, n);
        if (axis->kind == SYNTAX_ELLIPSIS && n > first)
            reject(self, axis->span, NULL, "in a shape, `...` can only come first");
        if (axis->kind == SYNTAX_ELLIPSIS)
            pattern.has_ellipsis = true;
        else
            PUSH(self->arena, &pattern.axes, axis);
    }
    return pattern;
}

static bool is_wildcard(const Syntax *axis) {
    return axis->kind == SYNTAX_NAME && strcmp(axis->text, "_") == 0;
}

static bool is_new_name(const Elaborator *self, const Syntax *axis) {
    return axis->kind == SYNTAX_NAME && !is_wildcard(axis) && variable_of(self, axis)->value.kind == VALUE_ABSENT &&
           !names_constant(self, axis);
}

const Expr *stated_size(Elaborator *self, const Syntax *axis) {
    if (is_wildcard(axis) || is_new_name(self, axis))
        return NULL;
    return checked_size(self, axis->span, evaluate_syntax(self, axis));
}

static Value match_constant(Elaborator *self, const Syntax *name, const Syntax *annotation, Value value) {
    Value types = evaluate_syntax(self, annotation);
    Span span = annotation->span;
    if (is_instance(self, span, value, types) && value.kind != VALUE_NUMBER && !is_collection(value))
        return value;
    if ((value.kind == VALUE_TENSOR || value.kind == VALUE_ELEMENT) && value.dtype == DTYPE_BOOL &&
        annotation->kind == SYNTAX_NAME && types.kind == VALUE_DTYPE)
        return value;
    if (value.kind == VALUE_NUMBER && !is_constant(self, value))
        reject(self, span, "annotate the caller's parameter in the same way, or leave this one without an annotation",
               "`%s` must be a constant, but it is %s", name->text, describe(self, value));
    if (is_instance(self, span, value, types))
        return value;
    Value converted_value = value;
    if (is_sequence(value))
        converted_value =
            collection_value(self, value.kind == VALUE_LIST ? VALUE_TUPLE : VALUE_LIST, value.collection->items);
    else if (value.kind == VALUE_NUMBER && is_integer(value))
        converted_value = number_value(expr_cast(self->builder, value.expr, DTYPE_F64));
    if (!is_instance(self, span, converted_value, types))
        reject(self, span, NULL, "`%s` must be %s, but it is %s", name->text, quote(self, span), describe(self, value));
    return converted_value;
}

/* A number takes the stated dtype. */
static Value match_dtype(Elaborator *self, const Syntax *name, const Syntax *annotation, Value value) {
    DType dtype = constant_dtype(self, annotation->span, evaluate_syntax(self, annotation), DTYPE_BOOL);
    if (value.kind == VALUE_NUMBER && is_same_kind_or_lower(value.dtype, dtype)) {
        Value element = element_value(self, stored(self, annotation->span, value, dtype), STRENGTH_RANK_ZERO);
        return self->at.notation ? element : define_elements(self, annotation->span, (Exprs){0}, element);
    }
    if (value.kind == VALUE_NUMBER || value.dtype != dtype)
        reject(self, annotation->span, "convert it with astype", "`%s` must have dtype %s, but it is %s", name->text,
               dtype_name(dtype), describe(self, value));
    return value;
}

static _Noreturn void reject_shape(Elaborator *self, Span span, const Syntax *name, const Syntax *annotation,
                                   Value value, const char *reason) {
    reject(self, span, NULL, "`%s` must have shape %s%s, but it is %s", name->text, quote(self, annotation->span),
           reason, describe(self, value));
}

static const Expr *axis_length(Value value, Pattern pattern, int n) {
    return shape_of(value).items[shape_of(value).count - pattern.axes.count + n];
}

static void bind_sizes(Elaborator *self, const Syntax *name, const Syntax *annotation, Value value) {
    Pattern pattern = read_pattern(self, annotation);
    int rank = shape_of(value).count;
    if (!is_numeric(value))
        reject(self, annotation->span, NULL, "`%s` must be a tensor, but it is %s", name->text, describe(self, value));
    if (pattern.has_shape && (pattern.has_ellipsis ? rank < pattern.axes.count : rank != pattern.axes.count))
        reject_shape(self, annotation->span, name, annotation, value, "");
    for (int n = 0; n < pattern.axes.count; n++)
        if (is_new_name(self, pattern.axes.items[n]))
            variable_of(self, pattern.axes.items[n])->value = size_value(self, axis_length(value, pattern, n));
}

static Value check_tensor(Elaborator *self, const Syntax *name, const Syntax *annotation, Value value) {
    Pattern pattern = read_pattern(self, annotation);
    for (int n = 0; n < pattern.axes.count; n++) {
        const Syntax *axis = pattern.axes.items[n];
        const Expr *size = stated_size(self, axis);
        if (!size || same_size(self, size, axis_length(value, pattern, n)))
            continue;
        const char *reason =
            format_string(self->arena, " with %s = %s", quote(self, axis->span), describe_size(self, size));
        reject_shape(self, axis->span, name, annotation, value, axis->kind == SYNTAX_NUMBER ? "" : reason);
    }
    return pattern.dtype ? match_dtype(self, name, pattern.dtype, value) : value;
}

/* All names are bound before any size is checked, so that an annotation may use a later one's. */
void match_parameters(Elaborator *self, const Function *function) {
    for (int pass = 0; pass < 2; pass++)
        for (int n = 0; n < function->parameters.count; n++) {
            const ParameterSyntax *parameter = &function->parameters.items[n];
            const Syntax *name = parameter->name, *annotation = parameter->annotation;
            Value *value = &variable_of(self, name)->value;
            if (!annotation)
                continue;
            bool may_be_none = (parameter->fallback && parameter->fallback->kind == SYNTAX_NONE) ||
                               (annotation->kind == SYNTAX_BINARY && part(annotation, 1)->kind == SYNTAX_NONE);
            bool is_constant_parameter = function->signature.parameters.items[n].is_constant;
            if (value->kind == VALUE_NONE && may_be_none)
                continue;
            if (pass == 0 && is_constant_parameter)
                *value = match_constant(self, name, annotation, *value);
            else if (pass == 0)
                bind_sizes(self, name, annotation, *value);
            else if (!is_constant_parameter)
                *value = check_tensor(self, name, annotation, *value);
        }
}

Value match_declaration(Elaborator *self, const Syntax *name, const Syntax *annotation, Value value) {
    if (annotation->kind == SYNTAX_NAME && find_global(self, annotation->text).kind == VALUE_BUILTIN)
        return match_constant(self, name, annotation, value);
    bind_sizes(self, name, annotation, value);
    return check_tensor(self, name, annotation, value);
}
