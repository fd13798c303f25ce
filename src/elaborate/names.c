/* Finds the names that no call could define, so that a file can be checked without inputs. */
#include "elaborate/evaluate.h"
#include "elaborate/notation/scan.h"

/* A name in a subscript may be an index. */
static void bind_possible_indices(Elaborator *self, const Syntax *syntax, bool is_in_subscript) {
    if (syntax->kind == SYNTAX_NAME && is_in_subscript && may_name_index(syntax->text))
        variable_of(self, syntax)->value = NONE_VALUE;
    for (int n = 0; n < syntax->parts.count; n++) {
        const Syntax *inner = part(syntax, n);
        if (inner && !is_named_object(syntax, n))
            bind_possible_indices(self, inner, is_in_subscript || (syntax->kind == SYNTAX_SUBSCRIPT && n > 0));
    }
}

typedef struct {
    Elaborator *self;
    const Syntax *name;
} Mention;

static void look_up(Context *context, void *data) {
    (void)context;
    const Mention *mention = data;
    evaluate_syntax(mention->self, mention->name);
}

static void look_up_all(Elaborator *self, const Syntax *syntax) {
    if (!syntax || self->context->errors.count >= MAX_ERRORS)
        return;
    self->steps = self->at.depth = 0;
    Place place = self->at;
    if (syntax->kind == SYNTAX_NAME && !attempt(self->context, look_up, &(Mention){self, syntax})) {
        self->at = place;
        variable_of(self, syntax)->value.kind = VALUE_FAILED;
    }
    FOR_EACH (inner, syntax->parts)
        look_up_all(self, *inner);
}

void check_names(Context *context, const Module *module) {
    Builder builder = {.context = context, .arena = &context->arena};
    int earlier_errors = context->errors.count;
    FOR_EACH (item, module->functions) {
        const Function *function = *item;
        Activation activation = {.function = function};
        activation.variables = NEW_ARRAY(&context->arena, Variable, function->names.count);
        Elaborator self = {
            .context = context, .arena = &context->arena, .builder = &builder, .at.activation = &activation};
        for (int slot = 0; slot < function->names.count; slot++)
            activation.variables[slot].value.kind = function->names.items[slot].is_assigned ? VALUE_NONE : VALUE_ABSENT;
        bind_possible_indices(&self, function->body, false);
        FOR_EACH (parameter, function->parameters) {
            look_up_all(&self, parameter->annotation);
            look_up_all(&self, parameter->fallback);
        }
        look_up_all(&self, function->body);
    }
    if (context->errors.count > earlier_errors || context->out_of_memory)
        fail_again(context);
}
