/* Names, displays, comprehensions, attributes and operators. */
#include "elaborate/evaluate.h"

#include "base/diagnostic.h"
#include "elaborate/arithmetic.h"
#include "elaborate/builtins/builtins.h"
#include "elaborate/notation/notation.h"
#include "elaborate/notation/scan.h"
#include "elaborate/subscript.h"
#include "elaborate/view.h"

#include <string.h>

/* Names. */

Variable *variable_of(const Elaborator *self, const Syntax *name) {
    return &self->at.activation->variables[name->slot];
}

static bool is_private(const char *name) {
    return name[0] == '_';
}

bool names_constant(const Elaborator *self, const Syntax *name) {
    const Module *module = self->at.activation->function->module;
    const Function *found = module->source->is_library ? NULL : module_find(self->context, module, name->text);
    return found && found->signature.is_constant;
}

static Value evaluate_constant(Elaborator *self, const Function *constant) {
    Place place = self->at;
    Activation *activation = self->at.activation = NEW(self->arena, Activation);
    *activation = (Activation){.function = constant, .caller = place.activation, .depth = place.activation->depth};
    activation->variables = NEW_ARRAY(self->arena, Variable, constant->names.count);
    self->at.notation = NULL;
    Value value = evaluate_syntax(self, constant->body);
    self->at = place;
    return value;
}

/* A binding passes the tensors that its language's closures hold in a variable `_captured` of some outer call.
 * Constants may read that, as in `w = _captured[0]`. */
static Value find_captured(const Elaborator *self) {
    for (const Activation *activation = self->at.activation; activation; activation = activation->caller)
        for (int slot = 0; slot < activation->function->names.count; slot++)
            if (is_collection(activation->variables[slot].value) &&
                strcmp(activation->function->names.items[slot].text, "_captured") == 0)
                return activation->variables[slot].value;
    return (Value){0};
}

Value find_global(Elaborator *self, const char *name) {
    const Function *current = self->at.activation->function;
    const Module *module = current->module;
    const Function *function = module_find(self->context, module, name);
    if (function == current && current->signature.is_constant) /* In `pi = 2 * pi`, the second is the built-in. */
        function = NULL;
    if (function && function->signature.is_constant)
        return evaluate_constant(self, function);
    if (current->signature.is_constant && strcmp(name, "_captured") == 0)
        return find_captured(self);
    if (!function && is_private(name) && !module->source->is_library)
        return (Value){0};
    const Builtin *builtin = function ? NULL : find_in_dialect(self->dialect, name);
    if (builtin && builtin->flags & BUILTIN_VALUE)
        return builtin->run(self, NULL);
    builtin = function || builtin ? builtin : find_builtin(name);
    if (builtin)
        return (Value){.kind = VALUE_BUILTIN, .builtin = builtin};
    if (!function && module->library)
        function = module_find(self->context, module->library, name);
    return function ? (Value){.kind = VALUE_FUNCTION, .function = function} : builtin_constant(self, name);
}

const char *suggest_name(Elaborator *self, const char *name) {
    const Activation *activation = self->at.activation;
    Spelling spelling = {.name = name};
    for (int slot = 0; slot < activation->function->names.count; slot++)
        if (activation->variables[slot].value.kind != VALUE_ABSENT)
            spelling_consider(&spelling, activation->function->names.items[slot].text);
    for (const Module *module = activation->function->module; module; module = module->library)
        FOR_EACH (global, module->globals)
            if (module->library || !is_private((*global)->name))
                spelling_consider(&spelling, (*global)->name);
    consider_builtins(&spelling, 0);
    for (const Builtin *const *table = self->dialect; table && *table; table++)
        for (const Builtin *builtin = *table; builtin->name; builtin++)
            spelling_consider(&spelling, builtin->name);
    return spelling_help(self->arena, &spelling);
}

void reject_undefined(Elaborator *self, const Syntax *name) {
    const Variable *variable = variable_of(self, name);
    const char *suggestion = suggest_name(self, name->text);
    if (variable->conflict)
        reject(self, name->span, "after a run-time condition, a name must have one structure, shape and dtype",
               "`%s` has no value here: it is %s", name->text, variable->conflict);
    if (variable->has_ended)
        reject(self, name->span, "to keep a value, bind its name before the loop",
               "`%s` is not defined here: it ended with the loop that bound it", name->text);
    if (variable->is_index)
        reject(self, name->span,
               suggestion ? suggestion : "add it to the subscripts on the left, or reduce over it, as in sum(...)",
               "the index `%s` is neither on the left nor reduced", name->text);
    reject(self, name->span, suggestion, "`%s` is not defined", name->text);
}

static Value evaluate_name(Elaborator *self, const Syntax *name) {
    const Variable *variable = variable_of(self, name);
    Value value = variable->value;
    if (value.kind == VALUE_FAILED)
        fail_again(self->context);
    if (value.kind == VALUE_ABSENT && !variable->is_index)
        value = find_global(self, name->text);
    if (value.kind == VALUE_ABSENT)
        reject_undefined(self, name);
    return value;
}

/* Literals and displays. */

static Value evaluate_literal(Elaborator *self, const Syntax *syntax) {
    if (syntax->kind == SYNTAX_NUMBER)
        return number_value(expr_constant(self->builder, syntax->dtype, syntax->value));
    if (syntax->kind == SYNTAX_STRING)
        return string_value(syntax->text);
    return (Value){.kind = syntax->kind == SYNTAX_NONE ? VALUE_NONE : VALUE_ELLIPSIS};
}

static Value evaluate_format(Elaborator *self, const Syntax *syntax) {
    Text text = {.arena = self->arena};
    FOR_EACH (piece, syntax->parts)
        show_value(self, &text, evaluate_syntax(self, *piece));
    spend(self, (int64_t)text.length);
    return string_value(text_string(&text));
}

Values evaluate_items(Elaborator *self, const Syntax *syntax, int first) {
    Values items = {0};
    for (int n = first; n < syntax->parts.count; n++) {
        const Syntax *item = part(syntax, n);
        if (item && item->kind == SYNTAX_KEYWORD)
            break;
        if (!item || item->kind != SYNTAX_STARRED) {
            Value value = item ? evaluate_syntax(self, item) : NONE_VALUE;
            PUSH(self->arena, &items, value);
            continue;
        }
        Values unpacked = unrolled(self, item->span, evaluate_syntax(self, part(item, 0)));
        FOR_EACH (value, unpacked)
            PUSH(self->arena, &items, *value);
    }
    return items;
}

static Value evaluate_display(Elaborator *self, const Syntax *syntax) {
    ValueKind kind = syntax->kind == SYNTAX_TUPLE  ? VALUE_TUPLE
                     : syntax->kind == SYNTAX_LIST ? VALUE_LIST
                                                   : VALUE_SLICE;
    return collection_value(self, kind, evaluate_items(self, syntax, 0));
}

static void add_element(Elaborator *self, Value collection, const Syntax *element) {
    if (collection.kind == VALUE_DICT) {
        Value key = evaluate_syntax(self, part(element, 0));
        put_key(self, part(element, 0)->span, collection, key, evaluate_syntax(self, part(element, 1)));
    } else {
        Value item = evaluate_syntax(self, element);
        PUSH(self->arena, &collection.collection->items, item);
    }
}

static Value evaluate_dict(Elaborator *self, const Syntax *syntax) {
    Value dict = collection_value(self, VALUE_DICT, (Values){0});
    FOR_EACH (pair, syntax->parts)
        add_element(self, dict, *pair);
    return dict;
}

static void run_clauses(Elaborator *self, const Syntax *comprehension, int n, Value first_items, Value result) {
    if (n == comprehension->parts.count) {
        add_element(self, result, part(comprehension, 0));
        return;
    }
    const Syntax *clause = part(comprehension, n);
    if (clause->kind == SYNTAX_FILTER_CLAUSE) {
        if (evaluate_constant_condition(self, part(clause, 0), "a comprehension's `if`"))
            run_clauses(self, comprehension, n + 1, first_items, result);
        return;
    }
    Values items = unrolled(self, part(clause, 1)->span, n == 1 ? first_items : evaluate_whole(self, part(clause, 1)));
    descend(self);
    FOR_EACH (item, items) {
        assign(self, part(clause, 0), *item);
        run_clauses(self, comprehension, n + 1, first_items, result);
    }
    ascend(self);
}

static Value evaluate_comprehension(Elaborator *self, const Syntax *syntax) {
    Value result = collection_value(self, syntax->kind == SYNTAX_DICT_BUILDER ? VALUE_DICT : VALUE_LIST, (Values){0});
    Value first_items = evaluate_whole(self, part(part(syntax, 1), 1));
    Hidden hidden = hide_clause_variables(self, syntax);
    run_clauses(self, syntax, 1, first_items, result);
    restore_variables(self, hidden);
    return result;
}

/* Attributes and subscripts. */

static Value evaluate_attribute(Elaborator *self, const Syntax *syntax) {
    static const char *const attributes[] = {"shape", "ndim", "dtype", "T"};
    Value object = evaluate_whole(self, part(syntax, 0));
    const char *name = syntax->text;
    if (object.kind == VALUE_TENSOR || object.kind == VALUE_ELEMENT) {
        if (strcmp(name, "shape") == 0)
            return shape_value(self, shape_of(object));
        if (strcmp(name, "ndim") == 0)
            return integer_value(self, shape_of(object).count);
        if (strcmp(name, "dtype") == 0)
            return dtype_value(object.dtype);
        if (strcmp(name, "T") == 0)
            return view_value(reverse_axes(self, as_view(self, syntax->span, object)));
    }
    Spelling spelling = {.name = name};
    if (self->dialect && object.kind == VALUE_DICT) {
        if (find_key(object, name) >= 0)
            return object.collection->items.items[find_key(object, name)];
        FOR_EACH (key, object.collection->keys)
            spelling_consider(&spelling, *key);
    }
    for (int n = 0; n < COUNT_OF(attributes); n++)
        spelling_consider(&spelling, attributes[n]);
    reject(self, syntax->span, spelling_help(self->arena, &spelling), "%s has no attribute `%s`",
           describe(self, object), name);
}

static Value evaluate_subscript(Elaborator *self, const Syntax *syntax) {
    Value object = evaluate_whole(self, part(syntax, 0));
    return read_subscript(self, syntax, object, evaluate_subscript_items(self, syntax));
}

/* Operators. */

static Value repeat_items(Elaborator *self, Span span, Value sequence, Value times) {
    Values items = {0}, once = sequence.collection->items;
    int64_t count = constant_integer(self, span, times, "the number of repetitions");
    for (int64_t n = 0; once.count > 0 && n < count; n++) {
        spend(self, once.count);
        FOR_EACH (item, once)
            PUSH(self->arena, &items, *item);
    }
    return collection_value(self, sequence.kind, items);
}

static Value join_items(Elaborator *self, ValueKind kind, Values first, Values second) {
    Value joined = collection_value(self, kind, first);
    spend(self, second.count);
    FOR_EACH (item, second)
        PUSH(self->arena, &joined.collection->items, *item);
    return joined;
}

Value apply_operator(Elaborator *self, Span span, const Operator *operator_used, Value left, Value right) {
    Op op = operator_used->op;
    if (operator_used->kind == OPERATOR_MATMUL) {
        if (reads_elements(self))
            reject(self, span, "write the sum out, as in sum(a[i, k] * b[k, j])",
                   "`@` needs whole tensors, but this statement has an index");
        return matmul(self, span, left, right, (Value){0});
    }
    if (is_numeric(left) && is_numeric(right))
        return binary(self, span, op, left, right);
    if (op == OP_ADD && is_sequence(left) && left.kind == right.kind)
        return join_items(self, left.kind, left.collection->items, right.collection->items);
    if (op == OP_ADD && left.kind == VALUE_STRING && right.kind == VALUE_STRING) {
        spend(self, (int64_t)(strlen(left.string) + strlen(right.string)));
        return string_value(format_string(self->arena, "%s%s", left.string, right.string));
    }
    if (op == OP_MULTIPLY && (is_sequence(left) ? right : left).kind == VALUE_NUMBER &&
        (is_sequence(left) || is_sequence(right)))
        return is_sequence(left) ? repeat_items(self, span, left, right) : repeat_items(self, span, right, left);
    if (op == OP_OR && is_type(left) && is_type(right))
        return join_items(self, VALUE_TUPLE, items_or_itself(self, left), items_or_itself(self, right));
    reject(self, span, NULL, "`%s` cannot combine %s with %s", operator_used->text, describe(self, left),
           describe(self, right));
}

static Value evaluate_binary(Elaborator *self, const Syntax *syntax) {
    Value left = evaluate_syntax(self, part(syntax, 0)), right = evaluate_syntax(self, part(syntax, 1));
    return apply_operator(self, syntax->span, syntax->operator_used, left, right);
}

static Value evaluate_unary(Elaborator *self, const Syntax *syntax) {
    return unary(self, syntax->span, syntax->operator_used->op, evaluate_syntax(self, part(syntax, 0)));
}

Value evaluate_syntax(Elaborator *self, const Syntax *syntax) {
    static Value (*const evaluators[SYNTAX_BLOCK])(Elaborator *, const Syntax *) = {
        [SYNTAX_NAME] = evaluate_name,
        [SYNTAX_NUMBER] = evaluate_literal,
        [SYNTAX_STRING] = evaluate_literal,
        [SYNTAX_NONE] = evaluate_literal,
        [SYNTAX_ELLIPSIS] = evaluate_literal,
        [SYNTAX_FORMAT] = evaluate_format,
        [SYNTAX_TUPLE] = evaluate_display,
        [SYNTAX_LIST] = evaluate_display,
        [SYNTAX_SLICE] = evaluate_display,
        [SYNTAX_DICT] = evaluate_dict,
        [SYNTAX_UNARY] = evaluate_unary,
        [SYNTAX_BINARY] = evaluate_binary,
        [SYNTAX_COMPARISON] = evaluate_comparison,
        [SYNTAX_NOT] = evaluate_not,
        [SYNTAX_AND] = evaluate_logic,
        [SYNTAX_OR] = evaluate_logic,
        [SYNTAX_CONDITIONAL] = evaluate_conditional,
        [SYNTAX_CALL] = evaluate_call,
        [SYNTAX_SUBSCRIPT] = evaluate_subscript,
        [SYNTAX_ATTRIBUTE] = evaluate_attribute,
        [SYNTAX_GENERATOR] = evaluate_comprehension,
        [SYNTAX_LIST_BUILDER] = evaluate_comprehension,
        [SYNTAX_DICT_BUILDER] = evaluate_comprehension,
    };
    if (!evaluators[syntax->kind])
        reject(self, syntax->span, NULL, "`*` unpacks only into a call, a tuple, a list or a subscript");
    descend(self);
    Value value = evaluators[syntax->kind](self, syntax);
    ascend(self);
    return value;
}
