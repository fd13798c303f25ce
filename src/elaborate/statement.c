/* Statements. After an error in the user's code the next statement still runs, so one run reports several. */
#include "elaborate/evaluate.h"

#include "elaborate/builtins/builtins.h"
#include "elaborate/paths.h"

#include <string.h>

static bool is_append(const Syntax *syntax) {
    return syntax->kind == SYNTAX_CALL && syntax->parts.count == 2 && part(syntax, 0)->kind == SYNTAX_ATTRIBUTE &&
           strcmp(part(syntax, 0)->text, "append") == 0;
}

/* `list.append(item)` is a statement of its own, whose item may have indices. */
static void execute_effect(Elaborator *self, const Syntax *statement) {
    const Syntax *expression = part(statement, 0);
    const Builtin *builtin = builtin_called(self, expression);
    if (builtin && strcmp(builtin->name, "print") == 0) {
        execute_print(self, expression);
        return;
    }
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

static void run_block(Elaborator *self, const void *block) {
    if (block)
        execute_block(self, block);
}

static void execute_if(Elaborator *self, const Syntax *statement) {
    Condition condition = evaluate_statement_condition(self, part(statement, 0));
    if (condition.is_known)
        run_block(self, part(statement, expr_is(condition.holds, true) ? 1 : 2));
    else
        fork_paths(self, statement->span, condition, (Task){run_block, part(statement, 1)},
                   (Task){run_block, part(statement, 2)});
}

/* Loops that are unrolled. */

/* A function that index notation calls works on scalars, which no loop node can carry. */
static bool unrolls_every_loop(const Elaborator *self) {
    return self->at.notation || self->dialect;
}

typedef struct {
    const Syntax *loop;
    Value item; /* ABSENT for a `while`. */
} Iteration;

/* A name that a run-time jump may have left unbound ends with the iteration. */
static void run_iteration(Elaborator *self, const void *data) {
    const Iteration *iteration = data;
    Activation *activation = self->at.activation;
    int count = activation->function->names.count;
    bool was_bound[count + 1];
    for (int slot = 0; slot < count; slot++)
        was_bound[slot] = activation->variables[slot].value.kind != VALUE_ABSENT;
    if (iteration->item.kind != VALUE_ABSENT)
        assign(self, part(iteration->loop, 0), iteration->item);
    execute_block(self, part(iteration->loop, iteration->loop->parts.count - 1));
    const Expr *continued = land_jump(self, JUMP_CONTINUE), *broken = activation->jumps.taken[JUMP_BREAK];
    bool depends_on_data = (continued && !expr_is_constant(continued)) || (broken && !expr_is_constant(broken));
    for (int slot = 0; depends_on_data && slot < count; slot++)
        if (!was_bound[slot] && activation->variables[slot].value.kind != VALUE_ABSENT)
            activation->variables[slot] = (Variable){.has_ended = true};
}

static void execute_for(Elaborator *self, const Syntax *statement) {
    Value collection = evaluate_syntax(self, part(statement, 1));
    if (collection.kind == VALUE_RANGE && !unrolls_every_loop(self)) {
        execute_range_loop(self, statement, collection);
        return;
    }
    Values items = unrolled(self, part(statement, 1)->span, collection);
    FOR_EACH (item, items)
        unless_jumped(self, statement->span, (Task){run_iteration, &(Iteration){statement, *item}});
    land_jump(self, JUMP_BREAK);
}

static void execute_while(Elaborator *self, const Syntax *statement) {
    if (!unrolls_every_loop(self)) {
        execute_while_loop(self, statement);
        return;
    }
    while (!self->at.activation->jumps.is_certain &&
           evaluate_constant_condition(self, part(statement, 0), "a `while` that is unrolled"))
        unless_jumped(self, statement->span, (Task){run_iteration, &(Iteration){.loop = statement}});
    land_jump(self, JUMP_BREAK);
}

/* Jumps. */

static void execute_jump(Elaborator *self, const Syntax *statement) {
    jump_if(self, statement->kind == SYNTAX_BREAK ? JUMP_BREAK : JUMP_CONTINUE, expr_bool(self->builder, true));
}

static void execute_return(Elaborator *self, const Syntax *statement) {
    for (const RangeLoop *loop = self->at.loop; loop && loop->activation == self->at.activation; loop = loop->outer)
        if (!loop->is_branch)
            reject(self, statement->span, "bind a name before the loop, rebind it in the body, and `break`",
                   "cannot return from inside a `range` or `while` loop");
    self->at.activation->result = part(statement, 0) ? evaluate_with_indices(self, part(statement, 0)) : NONE_VALUE;
    jump_if(self, JUMP_RETURN, expr_bool(self->builder, true));
}

static void execute(Elaborator *self, const Syntax *statement) {
    static void (*const executors[])(Elaborator *, const Syntax *) = {
        [SYNTAX_EFFECT] = execute_effect, [SYNTAX_ASSIGN] = execute_assignment, [SYNTAX_DECLARE] = execute_declaration,
        [SYNTAX_IF] = execute_if,         [SYNTAX_FOR] = execute_for,           [SYNTAX_ASSERT] = execute_assert,
        [SYNTAX_RETURN] = execute_return, [SYNTAX_WHILE] = execute_while,       [SYNTAX_BREAK] = execute_jump,
        [SYNTAX_CONTINUE] = execute_jump,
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
        self->at.activation->jumps.is_certain = true;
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
    activation->jumps = (Jumps){0};
    spend(self, activation->function->names.count);
    for (int slot = 0; slot < activation->function->names.count; slot++)
        if (activation->variables[slot].is_index || activation->variables[slot].value.kind == VALUE_ELEMENT)
            activation->variables[slot] = (Variable){0};
    mark_failed(self, statement);
}

static void execute_statements(Elaborator *self, const void *data) {
    const Syntaxes *statements = data;
    for (int n = 0; n < statements->count; n++) {
        const Syntax *statement = statements->items[n];
        if (may_have_jumped(self)) {
            Syntaxes rest = {statements->items + n, statements->count - n, 0};
            descend(self);
            unless_jumped(self, statement->span, (Task){execute_statements, &rest});
            ascend(self);
            return;
        }
        bool recovers = !statement->span.source->is_library && !self->at.notation;
        (recovers ? execute_or_recover : execute)(self, statement);
    }
}

void execute_block(Elaborator *self, const Syntax *block) {
    execute_statements(self, &block->parts);
}
