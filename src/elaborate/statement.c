/* Statements. After an error in the user's code the next statement still runs, so one run reports several. */
#include "elaborate/evaluate.h"

#include <string.h>

static bool has_returned(const Elaborator *self) {
    return self->at.activation->result.kind != VALUE_ABSENT;
}

static bool is_append(const Syntax *syntax) {
    return syntax->kind == SYNTAX_CALL && syntax->parts.count == 2 && part(syntax, 0)->kind == SYNTAX_ATTRIBUTE &&
           strcmp(part(syntax, 0)->text, "append") == 0;
}

/* `list.append(item)` is a statement of its own, whose item may have indices. */
static void execute_effect(Elaborator *self, const Syntax *statement) {
    const Syntax *expression = part(statement, 0);
    if (!is_append(expression)) {
        evaluate_with_indices(self, expression);
        return;
    }
    Value list = evaluate_syntax(self, part(part(expression, 0), 0));
    if (list.kind != VALUE_LIST)
        reject(self, part(expression, 0)->span, NULL, "%s has no method `append`", describe(self, list));
    require_changeable(self, expression->span, list);
    Value item = evaluate_with_indices(self, part(expression, 1));
    PUSH(self->arena, &list.collection->items, item);
}

static void execute_declaration(Elaborator *self, const Syntax *statement) {
    variable_of(self, part(statement, 0))->declaration = part(statement, 1);
}

static void execute_if(Elaborator *self, const Syntax *statement) {
    const Syntax *block = part(statement, evaluate_constant_condition(self, part(statement, 0), "if") ? 1 : 2);
    if (block)
        execute_block(self, block);
}

/* A function that index notation calls works on scalars, which no loop node can carry. */
static void execute_for(Elaborator *self, const Syntax *statement) {
    Value collection = evaluate_syntax(self, part(statement, 1));
    if (collection.kind == VALUE_RANGE && !self->at.notation && !self->dialect) {
        execute_range_loop(self, statement, collection);
        return;
    }
    Values items = unrolled(self, part(statement, 1)->span, collection);
    for (int n = 0; n < items.count && !has_returned(self); n++) {
        assign(self, part(statement, 0), items.items[n]);
        execute_block(self, part(statement, 2));
    }
}

static void execute_assert(Elaborator *self, const Syntax *statement) {
    if (evaluate_constant_condition(self, part(statement, 0), "assert"))
        return;
    Text message = {.arena = self->arena};
    if (part(statement, 1))
        show_value(self, &message, evaluate_syntax(self, part(statement, 1)));
    else
        text_format(&message, "the assertion `%s` is false", quote(self, part(statement, 0)->span));
    reject(self, part(statement, 0)->span, NULL, "%s", text_string(&message));
}

static void execute_return(Elaborator *self, const Syntax *statement) {
    if (self->at.loop && self->at.loop->activation == self->at.activation)
        reject(self, statement->span, "bind a name before the loop, rebind it in the body, and return it afterwards",
               "cannot return from inside a `range` loop");
    self->at.activation->result = part(statement, 0) ? evaluate_with_indices(self, part(statement, 0)) : NONE_VALUE;
}

static void execute(Elaborator *self, const Syntax *statement) {
    static void (*const executors[])(Elaborator *, const Syntax *) = {
        [SYNTAX_EFFECT] = execute_effect, [SYNTAX_ASSIGN] = execute_assignment, [SYNTAX_DECLARE] = execute_declaration,
        [SYNTAX_IF] = execute_if,         [SYNTAX_FOR] = execute_for,           [SYNTAX_ASSERT] = execute_assert,
        [SYNTAX_RETURN] = execute_return,
    };
    if (!statement->span.source->is_library && !self->at.notation)
        self->at.statement = statement->span;
    descend(self);
    executors[statement->kind](self, statement);
    ascend(self);
}

/* Recovery. */

static void mark_target_failed(Elaborator *self, const Syntax *target) {
    const Syntax *name = target->kind == SYNTAX_SUBSCRIPT ? part(target, 0) : target;
    if (name->kind == SYNTAX_NAME) {
        Variable *variable = variable_of(self, name);
        if (name == target || variable->value.kind == VALUE_ABSENT || variable->declaration)
            *variable = (Variable){.value.kind = VALUE_FAILED};
    } else if (target->kind == SYNTAX_TUPLE || target->kind == SYNTAX_LIST || target->kind == SYNTAX_STARRED) {
        FOR_EACH (item, target->parts)
            mark_target_failed(self, *item);
    }
}

/* What the statement would have bound becomes FAILED. If it might have returned or asserted, nothing more runs. */
static void mark_failed(Elaborator *self, const Syntax *statement) {
    if (statement->kind == SYNTAX_RETURN || statement->kind == SYNTAX_ASSERT)
        self->at.activation->result.kind = VALUE_FAILED;
    if (statement->kind == SYNTAX_ASSIGN && !statement->operator_used)
        mark_target_failed(self, part(statement, 0));
    if (statement->kind == SYNTAX_EFFECT && is_append(part(statement, 0)))
        mark_target_failed(self, part(part(part(statement, 0), 0), 0));
    FOR_EACH (inner, statement->parts)
        if (*inner && (*inner)->kind >= SYNTAX_BLOCK)
            mark_failed(self, *inner);
}

typedef struct {
    Elaborator *self;
    const Syntax *statement;
} Execution;

static void run_execution(Context *context, void *data) {
    (void)context;
    const Execution *execution = data;
    execute(execution->self, execution->statement);
}

static void execute_or_recover(Elaborator *self, const Syntax *statement) {
    Place place = self->at;
    if (attempt(self->context, run_execution, &(Execution){self, statement}))
        return;
    if (self->must_stop || self->context->out_of_memory || self->context->errors.count >= MAX_ERRORS)
        fail_again(self->context);
    self->at = place;
    Activation *activation = place.activation;
    activation->has_failed = true;
    spend(self, activation->function->names.count);
    for (int slot = 0; slot < activation->function->names.count; slot++)
        if (activation->variables[slot].is_index || activation->variables[slot].value.kind == VALUE_ELEMENT)
            activation->variables[slot] = (Variable){0};
    mark_failed(self, statement);
}

void execute_block(Elaborator *self, const Syntax *block) {
    bool recovers = !block->span.source->is_library && !self->at.notation;
    for (int n = 0; n < block->parts.count && !has_returned(self); n++)
        (recovers ? execute_or_recover : execute)(self, part(block, n));
}
