/* Calls: matching arguments to parameters, and running a function's body in place of the call. */
#include "elaborate/evaluate.h"

#include "base/diagnostic.h"
#include "elaborate/builtins/builtins.h"
#include "elaborate/gradient.h"
#include "elaborate/notation/notation.h"
#include "elaborate/notation/scan.h"
#include "elaborate/view.h"

#include <string.h>

/* Running. */

Value run_function(Elaborator *self, Span span, const Function *function, Value *arguments) {
    Activation *caller = self->at.activation, *activation = NEW(self->arena, Activation);
    *activation =
        (Activation){.function = function, .caller = caller, .call = span, .depth = caller ? caller->depth + 1 : 0};
    if (activation->depth > MAX_CALL_DEPTH) {
        self->must_stop = true;
        reject(self, span, "every call is inlined, so recursion must end on a constant",
               "calls are nested more than %d deep", MAX_CALL_DEPTH);
    }
    spend(self, function->names.count);
    activation->variables = NEW_ARRAY(self->arena, Variable, function->names.count);
    Span statement = self->at.statement;
    self->at.activation = activation;
    for (int n = 0; n < function->parameters.count; n++) {
        const ParameterSyntax *parameter = &function->parameters.items[n];
        if (arguments[n].kind == VALUE_ABSENT && !parameter->fallback)
            reject(self, parameter->name->span, NULL, "`%s` needs a value for `%s`", function->signature.name,
                   parameter->name->text);
        Value value = arguments[n].kind == VALUE_ABSENT ? evaluate_syntax(self, parameter->fallback) : arguments[n];
        variable_of(self, parameter->name)->value = value;
    }
    match_parameters(self, function);
    for (int n = 0; n < function->parameters.count; n++)
        arguments[n] = variable_of(self, function->parameters.items[n].name)->value;
    execute_block(self, function->body);
    if (activation->has_failed)
        fail_again(self->context);
    if (!activation->jumps.is_certain && is_given(activation->result))
        reject(self, function->signature.span, "end it with a `return`",
               "`%s` returns %s on one path and None on another", function->signature.name,
               describe(self, activation->result));
    self->at.activation = caller;
    self->at.statement = statement;
    return activation->result.kind == VALUE_ABSENT ? NONE_VALUE : activation->result;
}

Value inline_call(Elaborator *self, Span span, const Function *function, const Value *arguments) {
    Value *bound = NEW_ARRAY(self->arena, Value, function->parameters.count);
    for (int n = 0; n < function->parameters.count; n++)
        bound[n] = arguments[n];
    return function->gradient ? call_with_gradient(self, span, function, bound)
                              : run_function(self, span, function, bound);
}

/* Arguments. */

/* Values from `rest_at` on go to a built-in's `*`; the parameters after that take only named arguments. */
typedef struct {
    const Signature *signature;
    int rest_at;
    Value *arguments;
    Values rest;
} Matching;

static void match_keyword(Elaborator *self, Matching *matching, const Syntax *keyword, Value value) {
    const Signature *signature = matching->signature;
    Spelling spelling = {.name = keyword->text};
    for (int n = 0; n < signature->parameters.count; n++) {
        const char *name = signature->parameters.items[n].name;
        spelling_consider(&spelling, name);
        if (strcmp(name, "axis") == 0 && strcmp(keyword->text, "dim") == 0)
            spelling = (Spelling){.name = keyword->text, .best = name};
        if (strcmp(name, keyword->text) != 0)
            continue;
        if (matching->arguments[n].kind != VALUE_ABSENT)
            reject(self, keyword->span, NULL, "`%s` is given two values for `%s`", signature->name, name);
        matching->arguments[n] = value;
        return;
    }
    reject(self, keyword->span, spelling_help(self->arena, &spelling), "`%s` has no parameter `%s`", signature->name,
           keyword->text);
}

static Matching match_arguments(Elaborator *self, const Syntax *call, const Signature *signature, int rest_at,
                                Values positional) {
    int count = signature->parameters.count;
    Matching matching = {signature, rest_at, NEW_ARRAY(self->arena, Value, count), {0}};
    if (rest_at < 0 && positional.count > count)
        reject(self, call->span, NULL, "`%s` takes at most %d argument%s, but is given %d", signature->name, count,
               count == 1 ? "" : "s", positional.count);
    for (int n = 0; n < positional.count; n++)
        if (rest_at >= 0 && n >= rest_at)
            PUSH(self->arena, &matching.rest, positional.items[n]);
        else
            matching.arguments[n] = positional.items[n];
    FOR_EACH (argument, call->parts)
        if ((*argument)->kind == SYNTAX_KEYWORD)
            match_keyword(self, &matching, *argument, evaluate_syntax(self, part(*argument, 0)));
    for (int n = 0; n < count; n++)
        if (matching.arguments[n].kind == VALUE_ABSENT && !signature->parameters.items[n].has_default)
            reject(self, call->span, NULL, "`%s` needs a value for `%s`", signature->name,
                   signature->parameters.items[n].name);
    return matching;
}

static void require_no_whole_tensors(Elaborator *self, Span span, const char *callee, const Value *arguments,
                                     int count) {
    for (int n = 0; reads_elements(self) && n < count; n++)
        if (shape_of(arguments[n]).count > 0)
            reject(self, span, "subscript the tensor down to one element, or make the call in a statement of its own",
                   "in a statement with an index calls receive scalars, but `%s` is given %s", callee,
                   describe(self, arguments[n]));
}

static Value call_user_function(Elaborator *self, const Syntax *call, const Function *function, Values positional) {
    const Signature *signature = &function->signature;
    Value *arguments = match_arguments(self, call, signature, -1, positional).arguments;
    require_no_whole_tensors(self, call->span, signature->name, arguments, signature->parameters.count);
    for (int n = 0; reads_elements(self) && n < signature->parameters.count; n++)
        arguments[n] = arguments[n].kind == VALUE_TENSOR ? as_scalar(self, call->span, arguments[n]) : arguments[n];
    return inline_call(self, call->span, function, arguments);
}

static Value call_builtin(Elaborator *self, const Syntax *call, const Builtin *builtin, Values positional) {
    Signature signature = {.name = builtin->name};
    int rest_at = -1;
    for (const char *word = builtin->parameters; *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        bool is_optional = word[length - 1] == '=';
        if (*word == '*')
            rest_at = signature.parameters.count;
        else
            PUSH(
                self->arena, &signature.parameters,
                (Parameter){.name = arena_string(self->arena, word, length - is_optional), .has_default = is_optional});
        word += length;
    }
    Matching matching = match_arguments(self, call, &signature, rest_at, positional);
    BuiltinCall request = {builtin, call, call->span, matching.arguments, matching.rest};
    Notation *notation = self->at.notation;
    if (builtin->flags & BUILTIN_WHOLE) {
        require_no_whole_tensors(self, call->span, builtin->name, matching.arguments, signature.parameters.count);
        self->at.notation = NULL;
    }
    Value result = builtin->run(self, &request);
    self->at.notation = notation;
    return result;
}

/* `sort` is not one: NumPy's method works in place, and PyTorch's does not. */
static const Function *find_library_method(const Elaborator *self, const char *name) {
    static const char *const methods[] = {"argsort", "clip", "cumprod", "cumsum", "topk"};
    const Module *module = self->at.activation->function->module;
    for (int n = 0; n < COUNT_OF(methods); n++)
        if (strcmp(methods[n], name) == 0)
            return module_find(self->context, module->library ? module->library : module, name);
    return NULL;
}

static Value call_method(Elaborator *self, const Syntax *call) {
    const Syntax *attribute = part(call, 0);
    Value object = evaluate_syntax(self, part(attribute, 0));
    const Builtin *method = find_method(object, attribute->text);
    const Function *library_method = is_numeric(object) ? find_library_method(self, attribute->text) : NULL;
    if (!method && !library_method) {
        Spelling spelling = {.name = attribute->text};
        consider_builtins(&spelling, BUILTIN_METHOD);
        bool is_function = is_numeric(object) && find_global(self, attribute->text).kind >= VALUE_FUNCTION;
        reject(self, attribute->span,
               is_function ? format_string(self->arena, "call it as a function: %s(x)", attribute->text)
                           : spelling_help(self->arena, &spelling),
               "%s has no method `%s`", describe(self, object), attribute->text);
    }
    Values positional = {0}, others = evaluate_items(self, call, 1);
    PUSH(self->arena, &positional, object);
    FOR_EACH (argument, others)
        PUSH(self->arena, &positional, *argument);
    return method ? call_builtin(self, call, method, positional)
                  : call_user_function(self, call, library_method, positional);
}

Value evaluate_call(Elaborator *self, const Syntax *call) {
    const Syntax *name = part(call, 0);
    if (name->kind == SYNTAX_ATTRIBUTE)
        return call_method(self, call);
    ReductionKind reduction = reads_elements(self) ? reduction_called(self, call) : REDUCTION_NONE;
    if (reduction != REDUCTION_NONE)
        return reduce_elements(self, call, reduction);

    /* An index may share its name with a function. */
    Value callee =
        name->kind == SYNTAX_NAME && variable_of(self, name)->is_index ? find_global(self, name->text) : (Value){0};
    callee = callee.kind == VALUE_ABSENT ? evaluate_syntax(self, name) : callee;
    if (callee.kind == VALUE_DTYPE && callee.dtype == DTYPE_BOOL)
        callee = (Value){.kind = VALUE_BUILTIN, .builtin = &bool_conversion};
    if (callee.kind == VALUE_FUNCTION)
        return call_user_function(self, call, callee.function, evaluate_items(self, call, 1));
    if (callee.kind == VALUE_BUILTIN)
        return call_builtin(self, call, callee.builtin, evaluate_items(self, call, 1));
    bool hides_function = name->kind == SYNTAX_NAME && find_global(self, name->text).kind >= VALUE_FUNCTION;
    reject(self, name->span,
           hides_function               ? "this name hides the function: rename it"
           : callee.kind == VALUE_DTYPE ? "convert with x.astype(dtype)"
                                        : NULL,
           "`%s` cannot be called: it is %s", quote(self, name->span), describe(self, callee));
}
