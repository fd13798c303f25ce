#include "elaborate/notation/scan.h"

#include "elaborate/builtins/builtins.h"
#include "elaborate/evaluate.h"
#include "elaborate/notation/notation.h"

#include <string.h>

static bool is_comprehension(const Syntax *syntax) {
    return syntax->kind == SYNTAX_GENERATOR || syntax->kind == SYNTAX_LIST_BUILDER ||
           syntax->kind == SYNTAX_DICT_BUILDER;
}

static void hide_target(Elaborator *self, const Syntax *target, Hidden *hidden) {
    FOR_EACH (item, target->parts)
        hide_target(self, *item, hidden);
    if (target->kind != SYNTAX_NAME)
        return;
    PUSH(self->arena, &hidden->slots, target->slot);
    PUSH(self->arena, &hidden->variables, *variable_of(self, target));
    *variable_of(self, target) = (Variable){.value = NONE_VALUE};
}

Hidden hide_clause_variables(Elaborator *self, const Syntax *comprehension) {
    Hidden hidden = {0};
    for (int n = 1; is_comprehension(comprehension) && n < comprehension->parts.count; n++)
        if (part(comprehension, n)->kind == SYNTAX_FOR_CLAUSE)
            hide_target(self, part(part(comprehension, n), 0), &hidden);
    return hidden;
}

void restore_variables(Elaborator *self, Hidden hidden) {
    for (int n = hidden.slots.count - 1; n >= 0; n--)
        self->at.activation->variables[hidden.slots.items[n]] = hidden.variables.items[n];
}

ReductionKind reduction_called(Elaborator *self, const Syntax *syntax) {
    if (syntax->kind != SYNTAX_CALL || syntax->parts.count != 2 || part(syntax, 1)->kind == SYNTAX_KEYWORD ||
        part(syntax, 1)->kind == SYNTAX_STARRED)
        return REDUCTION_NONE;
    const Builtin *builtin = builtin_called(self, syntax);
    return builtin && builtin->flags & BUILTIN_REDUCES ? (ReductionKind)builtin->variant : REDUCTION_NONE;
}

bool is_over_ranges(Elaborator *self, const Syntax *syntax) {
    for (int n = 1; syntax->kind == SYNTAX_GENERATOR && n < syntax->parts.count; n++) {
        if (part(syntax, n)->kind != SYNTAX_FOR_CLAUSE)
            continue;
        const Builtin *builtin = builtin_called(self, part(part(syntax, n), 1));
        if (!builtin || strcmp(builtin->name, "range") != 0)
            return false;
    }
    return syntax->kind == SYNTAX_GENERATOR;
}

bool may_name_index(const char *name) {
    return (name[0] >= 'a' && name[0] <= 'z') || (unsigned char)name[0] >= 0x80;
}

bool is_named_object(const Syntax *syntax, int n) {
    bool has_object =
        syntax->kind == SYNTAX_SUBSCRIPT || syntax->kind == SYNTAX_CALL || syntax->kind == SYNTAX_ATTRIBUTE;
    return has_object && n == 0 && part(syntax, 0)->kind == SYNTAX_NAME;
}

typedef enum { OUTSIDE_SUBSCRIPT, IN_SUBSCRIPT, WHOLE_SUBSCRIPT } Setting;

/* A built-in constant keeps its meaning, as in x[y[i].astype(i64)], unless it is all of a subscript. */
static bool is_new_index(Elaborator *self, const Syntax *name, Setting setting) {
    const Variable *variable = variable_of(self, name);
    if (setting == OUTSIDE_SUBSCRIPT || variable->value.kind != VALUE_ABSENT || variable->is_index ||
        variable->conflict)
        return false;
    return may_name_index(name->text) && !names_constant(self, name) &&
           (setting == WHOLE_SUBSCRIPT || builtin_constant(self, name->text).kind == VALUE_ABSENT);
}

static bool scan(Elaborator *self, const Syntax *syntax, Setting setting, Syntaxes *names) {
    if (syntax->kind == SYNTAX_NAME) {
        if (!is_new_index(self, syntax, setting))
            return false;
        variable_of(self, syntax)->is_index = true;
        PUSH(self->arena, names, syntax);
        return true;
    }
    bool found = reduction_called(self, syntax) != REDUCTION_NONE && is_over_ranges(self, part(syntax, 1));
    Hidden hidden = hide_clause_variables(self, syntax);
    for (int n = 0; n < syntax->parts.count; n++) {
        const Syntax *inner = part(syntax, n);
        if (!inner || is_named_object(syntax, n))
            continue;
        Setting inherited = setting == OUTSIDE_SUBSCRIPT ? OUTSIDE_SUBSCRIPT : IN_SUBSCRIPT;
        found |= scan(self, inner, syntax->kind == SYNTAX_SUBSCRIPT && n > 0 ? WHOLE_SUBSCRIPT : inherited, names);
    }
    restore_variables(self, hidden);
    return found;
}

bool find_indices(Elaborator *self, const Syntax *syntax, Syntaxes *names) {
    return scan(self, syntax, OUTSIDE_SUBSCRIPT, names);
}

static bool is_free(Elaborator *self, const Syntax *mention, Syntaxes earlier) {
    FOR_EACH (other, earlier)
        if ((*other)->kind == mention->kind && (*other)->slot == mention->slot)
            return false;
    if (mention->kind == SYNTAX_ELLIPSIS)
        return !self->at.notation->ellipsis;
    return variable_of(self, mention)->is_index && variable_of(self, mention)->value.kind == VALUE_ABSENT;
}

void find_free_indices(Elaborator *self, const Syntax *syntax, Syntaxes *mentions) {
    if ((syntax->kind == SYNTAX_NAME || syntax->kind == SYNTAX_ELLIPSIS) && is_free(self, syntax, *mentions))
        PUSH(self->arena, mentions, syntax);
    if (reduction_called(self, syntax) != REDUCTION_NONE)
        return;
    Hidden hidden = hide_clause_variables(self, syntax);
    for (int n = 0; n < syntax->parts.count; n++) {
        const Syntax *inner = part(syntax, n);
        bool is_callee = n == 0 && syntax->kind == SYNTAX_CALL && inner->kind == SYNTAX_NAME;
        bool is_whole_tensor = n == 0 && syntax->kind == SYNTAX_SUBSCRIPT && !mentions_element(self, inner);
        if (inner && !is_callee && !is_whole_tensor)
            find_free_indices(self, inner, mentions);
    }
    restore_variables(self, hidden);
}

bool mentions_element(Elaborator *self, const Syntax *syntax) {
    if (syntax->kind == SYNTAX_NAME)
        return variable_of(self, syntax)->is_index || variable_of(self, syntax)->value.kind == VALUE_ELEMENT;
    FOR_EACH (inner, syntax->parts)
        if (*inner && mentions_element(self, *inner))
            return true;
    return false;
}
