#include "elaborate/paths.h"

#include "elaborate/arithmetic.h"
#include "elaborate/branch.h"
#include "elaborate/view.h"

#include <string.h>

/* Jumps. */

static int count_jumps(const Jumps *jumps) {
    int count = 0;
    for (Jump jump = 0; jump < JUMP_COUNT; jump++)
        count += jumps->taken[jump] != NULL;
    return count;
}

/* Where a jump is certain and only one is possible, its condition is true. */
static Jumps simplified(Builder *builder, Jumps jumps) {
    for (Jump jump = 0; jump < JUMP_COUNT; jump++) {
        if (jumps.taken[jump] && expr_is(jumps.taken[jump], false))
            jumps.taken[jump] = NULL;
        jumps.is_certain |= jumps.taken[jump] && expr_is(jumps.taken[jump], true);
    }
    for (Jump jump = 0; jump < JUMP_COUNT; jump++)
        if (jumps.is_certain && jumps.taken[jump] && count_jumps(&jumps) == 1)
            jumps.taken[jump] = expr_bool(builder, true);
    return jumps;
}

bool may_have_jumped(const Elaborator *self) {
    return self->at.activation->jumps.is_certain || count_jumps(&self->at.activation->jumps) > 0;
}

void jump_if(Elaborator *self, Jump jump, const Expr *condition) {
    Jumps jumps = {0};
    jumps.taken[jump] = condition;
    self->at.activation->jumps = simplified(self->builder, jumps);
}

const Expr *land_jump(Elaborator *self, Jump jump) {
    Jumps *jumps = &self->at.activation->jumps;
    const Expr *taken = jumps->taken[jump];
    jumps->taken[jump] = NULL;
    jumps->is_certain &= !taken;
    return taken;
}

/* Paths. */

typedef struct {
    Branch branch;
    Variable *variables; /* These three are as the path left them. */
    Value result;
    Jumps jumps;
} Path;

typedef struct {
    Elaborator *self;
    Span span;
    Condition condition;
    Path paths[2];
} Fork;

static void follow_path(Fork *fork, int side, Task task, const Variable *before) {
    Elaborator *self = fork->self;
    Activation *activation = self->at.activation;
    size_t bytes = (size_t)activation->function->names.count * sizeof(Variable);
    spend(self, activation->function->names.count);
    memcpy(activation->variables, before, bytes);
    Path *path = &fork->paths[side];
    enter_branch(self, &path->branch, fork->condition, side == 0);
    if (task.run)
        task.run(self, task.data);
    leave_branch(self, &path->branch);
    if (activation->has_failed)
        fail_again(self->context);
    path->variables = arena_copy(self->arena, activation->variables, bytes);
    path->result = activation->result;
    path->jumps = activation->jumps;
    activation->result = (Value){0};
    activation->jumps = (Jumps){0};
}

/* Whether no later statement of the function sees the path's names. */
static bool has_left_function(const Path *path) {
    return path->jumps.is_certain && !path->jumps.taken[JUMP_BREAK] && !path->jumps.taken[JUMP_CONTINUE];
}

static bool leaves_agree(Elaborator *self, Value first, Value second) {
    if (first.kind == VALUE_TENSOR && second.kind == VALUE_TENSOR)
        return (first.dtype == second.dtype || self->at.notation) &&
               same_shape(self, shape_of(first), shape_of(second));
    if (first.kind == VALUE_STRING && second.kind == VALUE_STRING)
        return strcmp(first.string, second.string) == 0;
    return (is_numeric(first) && is_numeric(second)) || is_identical(first, second);
}

/* The value that is `first` after the first path and `second` after the other. If there can be none, it is ABSENT, and
 * `*difference` says why. */
static Value merged(Fork *fork, Value first, Value second, const char **difference) {
    Elaborator *self = fork->self;
    if (is_identical(first, second))
        return first;
    Values ones = {0}, others = {0};
    bool is_alike = same_structure(self, first, second);
    collect_leaves(self, first, &ones);
    collect_leaves(self, second, &others);
    for (int n = 0; n < ones.count || !is_alike; n++) {
        if (is_alike && leaves_agree(self, ones.items[n], others.items[n]))
            continue;
        *difference = format_string(self->arena, "%s on one path and %s on another",
                                    describe(self, is_alike ? ones.items[n] : first),
                                    describe(self, is_alike ? others.items[n] : second));
        return (Value){0};
    }
    for (int n = 0; n < ones.count; n++)
        if (is_numeric(ones.items[n]) && !is_identical(ones.items[n], others.items[n]))
            ones.items[n] = choose(self, fork->span, condition_value(self, fork->condition),
                                   export_value(self, &fork->paths[0].branch, ones.items[n]),
                                   export_value(self, &fork->paths[1].branch, others.items[n]));
    const Value *leaves = ones.items;
    return with_leaves(self, first, &leaves);
}

static Variable merged_variable(Fork *fork, int slot) {
    Elaborator *self = fork->self;
    Variable first = fork->paths[0].variables[slot], second = fork->paths[1].variables[slot];
    for (int side = 0; side < 2; side++) {
        /* A path that has made a jump cannot reach a use of a name that only the other has bound. */
        const Path *other = &fork->paths[1 - side];
        Variable own = fork->paths[side].variables[slot];
        bool is_unbound = other->variables[slot].value.kind == VALUE_ABSENT && !other->variables[slot].conflict;
        if (has_left_function(other) || (other->jumps.is_certain && is_unbound)) {
            own.value = export_value(self, &fork->paths[side].branch, own.value);
            return own;
        }
    }
    if (first.has_ended || second.has_ended)
        return (Variable){.has_ended = true};
    Variable variable = {.declaration = first.declaration == second.declaration ? first.declaration : NULL,
                         .is_index = first.is_index,
                         .conflict = first.conflict ? first.conflict : second.conflict};
    if (!variable.conflict)
        variable.value = merged(fork, first.value, second.value, &variable.conflict);
    if (variable.value.kind == VALUE_TENSOR && !is_identical(variable.value, first.value)) {
        variable.value.view->cell->version->name = self->at.activation->function->names.items[slot].text;
        variable.value.view->cell->is_named = true;
    }
    return variable;
}

static Value merged_result(Fork *fork) {
    Elaborator *self = fork->self;
    for (int side = 0; side < 2; side++)
        if (fork->paths[1 - side].result.kind == VALUE_ABSENT)
            return export_value(self, &fork->paths[side].branch, fork->paths[side].result);
    const char *difference = NULL;
    Value result = merged(fork, fork->paths[0].result, fork->paths[1].result, &difference);
    if (difference)
        reject(self, fork->span, "a run-time condition cannot change the structure, shape or dtype of a result",
               "`%s` returns %s", self->at.activation->function->signature.name, difference);
    return result;
}

static const Expr *exported_jump(Fork *fork, int side, Jump jump) {
    const Expr *taken = fork->paths[side].jumps.taken[jump];
    return taken ? export_value(fork->self, &fork->paths[side].branch, number_value(taken)).expr
                 : expr_bool(fork->self->builder, false);
}

static Jumps merged_jumps(Fork *fork) {
    Builder *builder = fork->self->builder;
    Jumps jumps = {.is_certain = fork->paths[0].jumps.is_certain && fork->paths[1].jumps.is_certain};
    for (Jump jump = 0; jump < JUMP_COUNT; jump++)
        jumps.taken[jump] =
            expr_select(builder, fork->condition.holds, exported_jump(fork, 0, jump), exported_jump(fork, 1, jump));
    return simplified(builder, jumps);
}

void fork_paths(Elaborator *self, Span span, Condition condition, Task chosen, Task otherwise) {
    Activation *activation = self->at.activation;
    int count = activation->function->names.count;
    const Variable *before = arena_copy(self->arena, activation->variables, (size_t)count * sizeof(Variable));
    Fork *fork = NEW(self->arena, Fork);
    *fork = (Fork){.self = self, .span = span, .condition = condition};
    follow_path(fork, 0, chosen, before);
    follow_path(fork, 1, otherwise, before);
    close_branches(self, &fork->paths[0].branch, &fork->paths[1].branch);
    activation->jumps = merged_jumps(fork);
    activation->result = merged_result(fork);
    bool is_over = has_left_function(&fork->paths[0]) && has_left_function(&fork->paths[1]);
    for (int slot = 0; slot < count; slot++)
        activation->variables[slot] = is_over ? before[slot] : merged_variable(fork, slot);
}

/* The first path is the one that has jumped. It does nothing, and so keeps the jumps and the result so far. */
void unless_jumped(Elaborator *self, Span span, Task task) {
    Builder *builder = self->builder;
    Jumps *jumps = &self->at.activation->jumps;
    if (jumps->is_certain)
        return;
    if (!may_have_jumped(self)) {
        task.run(self, task.data);
        return;
    }
    const Expr *has_jumped = expr_bool(builder, false);
    for (Jump jump = 0; jump < JUMP_COUNT; jump++)
        has_jumped = jumps->taken[jump] ? expr_or(builder, has_jumped, jumps->taken[jump]) : has_jumped;
    jumps->is_certain = true;
    *jumps = simplified(builder, *jumps);
    fork_paths(self, span, (Condition){.holds = has_jumped, .is_element = self->at.notation != NULL}, (Task){0}, task);
}
