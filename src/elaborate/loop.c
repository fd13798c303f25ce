/* `for t in range(...)` and `while` as a loop node. What the loop carries is found by running the body: each run notes
 * the cells that it wrote and the names that it rebound, and is discarded if any of those had no carry yet. */
#include "elaborate/evaluate.h"

#include "elaborate/arithmetic.h"
#include "elaborate/gradient.h"
#include "elaborate/paths.h"
#include "elaborate/settling.h"
#include "elaborate/subscript.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "ir/loop.h"

#include <string.h>

/* A number may adopt one shape and then, through another name, a larger one. More than this many do not settle. */
enum { MAX_ADOPTIONS = 4 };

/* One leaf of the value of a rebound name. */
typedef struct {
    Value initial;
    Value model; /* It has the kind, dtype and shape that are carried. ABSENT if the leaf never changes. */
    int adoptions;
    Value current, next; /* At the start and the end of the body. */
    int carry;
} Leaf;

typedef struct {
    int slot;
    LIST(Leaf) leaves;
} ReboundName;

typedef struct {
    Elaborator *self;
    const Syntax *syntax;
    int counter_slot; /* -1 for a `while`. */
    RangeLoop loop;
    Variable *before, *at_start;
    int first_write;
    LIST(ReboundName) names;
    LIST(Write) cells; /* With each one's version before the loop, and its first write. Their carries come first. */
} Carrying;

static size_t variable_bytes(const Elaborator *self) {
    return (size_t)self->at.activation->function->names.count * sizeof(Variable);
}

static const char *name_of(const Carrying *carrying, const ReboundName *name) {
    return carrying->self->at.activation->function->names.items[name->slot].text;
}

/* Starting a run. */

static Tensor *add_carry(Carrying *carrying, const char *name, DType dtype, Exprs shape) {
    Node *node = carrying->loop.node;
    Carry carry = {.current = tensor_new(carrying->self->builder, name, dtype, shape)};
    carry.result = tensor_like(carrying->self->builder, carry.current);
    carry.current->producer = carry.result->producer = node;
    PUSH(carrying->self->arena, &node->carries, carry);
    return carry.current;
}

static Value carried_value(Elaborator *self, const Leaf *leaf, Tensor *tensor) {
    if (leaf->model.kind == VALUE_NUMBER)
        return number_value(expr_load(self->builder, tensor, NULL));
    Value value = tensor_value(self, tensor);
    value.view->cell->is_named = true;
    return value;
}

/* Binds the name to its value before the loop, with each leaf's `current` in place of that leaf. */
static void rebind(Carrying *carrying, const ReboundName *name) {
    Values leaves = {0};
    FOR_EACH (leaf, name->leaves)
        PUSH(carrying->self->arena, &leaves, leaf->current);
    const Value *next = leaves.items;
    carrying->self->at.activation->variables[name->slot].value =
        with_leaves(carrying->self, carrying->before[name->slot].value, &next);
}

static void start_run(Carrying *carrying, Progression progression) {
    Elaborator *self = carrying->self;
    Node *node = carrying->loop.node;
    *node = (Node){.kind = NODE_LOOP, .span = node->span, .counter = node->counter};
    carrying->loop.gradients.count = 0;
    memcpy(self->at.activation->variables, carrying->before, variable_bytes(self));
    FOR_EACH (written, carrying->cells)
        written->cell->version =
            add_carry(carrying, written->before->name, written->before->dtype, written->before->shape);
    FOR_EACH (name, carrying->names) {
        FOR_EACH (leaf, name->leaves) {
            leaf->carry = node->carries.count;
            leaf->current = leaf->initial;
            if (leaf->model.kind != VALUE_ABSENT)
                leaf->current = carried_value(
                    self, leaf, add_carry(carrying, name_of(carrying, name), leaf->model.dtype, shape_of(leaf->model)));
        }
        rebind(carrying, name);
    }
    const Expr *position =
        index_add(self->builder, progression.start, index_scale(self->builder, node->counter, progression.step));
    if (carrying->counter_slot >= 0)
        self->at.activation->variables[carrying->counter_slot] = (Variable){.value = size_value(self, position)};
    memcpy(carrying->at_start, self->at.activation->variables, variable_bytes(self));
}

/* Learning from a run. Each function returns whether the run has to be repeated. */

static bool find_written_cells(Carrying *carrying) {
    Elaborator *self = carrying->self;
    int known = carrying->cells.count;
    for (int n = carrying->first_write; n < self->writes.count; n++) {
        bool is_new = self->writes.items[n].cell->loop_depth < carrying->loop.depth;
        FOR_EACH (written, carrying->cells)
            is_new &= written->cell != self->writes.items[n].cell;
        if (is_new)
            PUSH(self->arena, &carrying->cells, self->writes.items[n]);
    }
    return carrying->cells.count > known;
}

static _Noreturn void reject_change(Carrying *carrying, const ReboundName *name, Value before, Value after) {
    Elaborator *self = carrying->self;
    reject(self, carrying->syntax->span, "a loop carries tensors and numbers, each of a fixed shape and dtype",
           "`%s` is %s before an iteration of this loop, and %s after it", name_of(carrying, name),
           describe(self, before), describe(self, after));
}

static bool adopt_type(Carrying *carrying, const ReboundName *name, Leaf *leaf) {
    Elaborator *self = carrying->self;
    bool is_new = leaf->model.kind == VALUE_ABSENT;
    Value model = is_new ? leaf->initial : leaf->model, next = leaf->next;
    if (!is_numeric(model) || !is_numeric(next))
        reject_change(carrying, name, model, next);
    bool fits = next.kind == VALUE_NUMBER ? is_same_kind_or_lower(next.dtype, model.dtype)
                                          : model.kind == VALUE_TENSOR && model.dtype == next.dtype &&
                                                same_shape(self, shape_of(model), shape_of(next));
    bool may_adopt = leaf->initial.kind == VALUE_NUMBER && is_same_kind_or_lower(model.dtype, next.dtype) &&
                     (model.kind == VALUE_NUMBER || next.kind == VALUE_TENSOR) && leaf->adoptions < MAX_ADOPTIONS;
    if (!fits && !may_adopt)
        reject_change(carrying, name, model, next);
    leaf->adoptions += !fits;
    leaf->model = fits ? model : next;
    return is_new || !fits;
}

static ReboundName *rebound_name(Carrying *carrying, int slot) {
    FOR_EACH (name, carrying->names)
        if (name->slot == slot)
            return name;
    ReboundName name = {.slot = slot};
    Values leaves = {0};
    collect_leaves(carrying->self, carrying->before[slot].value, &leaves);
    FOR_EACH (leaf, leaves)
        PUSH(carrying->self->arena, &name.leaves, (Leaf){.initial = *leaf, .current = *leaf});
    PUSH(carrying->self->arena, &carrying->names, name);
    return &carrying->names.items[carrying->names.count - 1];
}

static bool find_rebound_names(Carrying *carrying) {
    Elaborator *self = carrying->self;
    const Activation *activation = self->at.activation;
    for (int slot = 0; slot < activation->function->names.count; slot++)
        if (carrying->before[slot].value.kind > VALUE_FAILED && slot != carrying->counter_slot &&
            !activation->variables[slot].has_ended &&
            !is_identical(carrying->at_start[slot].value, activation->variables[slot].value))
            rebound_name(carrying, slot);

    bool has_changed = false;
    FOR_EACH (name, carrying->names) {
        Value before = carrying->before[name->slot].value, after = activation->variables[name->slot].value;
        if (activation->variables[name->slot].conflict)
            reject(self, carrying->syntax->span, "a loop carries tensors and numbers, each of a fixed shape and dtype",
                   "after an iteration of this loop, `%s` is %s", name_of(carrying, name),
                   activation->variables[name->slot].conflict);
        if (!same_structure(self, before, after))
            reject_change(carrying, name, before, after);
        Values leaves = {0};
        collect_leaves(self, after, &leaves);
        for (int n = 0; n < leaves.count; n++) {
            Leaf *leaf = &name->leaves.items[n];
            leaf->next = leaves.items[n];
            bool is_same = is_numeric(leaf->next)
                               ? is_identical(leaf->current, leaf->next)
                               : values_equal(self, carrying->syntax->span, leaf->current, leaf->next);
            has_changed |= !is_same && adopt_type(carrying, name, leaf);
        }
    }
    return has_changed;
}

static void undo_writes(Carrying *carrying) {
    Elaborator *self = carrying->self;
    self->writes.count = carrying->first_write;
    FOR_EACH (written, carrying->cells)
        written->cell->version = written->before;
}

/* Finishing. */

static int count_references(Elaborator *self, const Variable *variables, int count, const Cell *cell) {
    Values leaves = {0};
    int references = 0;
    for (int slot = 0; slot < count; slot++)
        collect_leaves(self, variables[slot].value, &leaves);
    FOR_EACH (leaf, leaves)
        references += leaf->kind == VALUE_TENSOR && leaf->view->cell == cell;
    return references;
}

static bool is_alias(Carrying *carrying, const Leaf *leaf) {
    Elaborator *self = carrying->self;
    const Activation *activation = self->at.activation;
    int references = 0;
    if (leaf->initial.kind == VALUE_TENSOR) {
        const Cell *cell = leaf->initial.view->cell;
        references = count_references(self, carrying->before, activation->function->names.count, cell);
        for (const Activation *caller = activation->caller; caller; caller = caller->caller)
            references += count_references(self, caller->variables, caller->function->names.count, cell);
        if (cell->input || references > 1)
            return true;
    }
    if (leaf->next.kind != VALUE_TENSOR)
        return false;
    references = 0;
    FOR_EACH (name, carrying->names)
        FOR_EACH (other, name->leaves)
            references += other->next.kind == VALUE_TENSOR && other->next.view->cell == leaf->next.view->cell;
    return references > 1 || leaf->next.view->cell->loop_depth < carrying->loop.depth;
}

static Tensor *carried_tensor(Elaborator *self, Span span, Value value, const Tensor *model) {
    if (value.kind == VALUE_TENSOR)
        return materialize(self, value.view);
    return emit_define(self, axes_for(self->builder, model->shape), stored(self, span, value, model->dtype));
}

static void finish_body(Carrying *carrying) {
    Elaborator *self = carrying->self;
    Span span = carrying->syntax->span;
    Carry *carries = carrying->loop.node->carries.items;
    for (int n = 0; n < carrying->cells.count; n++) {
        carries[n].initial = carrying->cells.items[n].before;
        carries[n].next = carrying->cells.items[n].cell->version;
    }
    FOR_EACH (name, carrying->names)
        FOR_EACH (leaf, name->leaves) {
            if (leaf->model.kind == VALUE_ABSENT)
                continue;
            Carry *carry = &carries[leaf->carry];
            if (leaf->model.kind == VALUE_TENSOR && leaf->current.view->cell->version != carry->current &&
                is_alias(carrying, leaf))
                reject(
                    self, span, "bind it to copy(...), or only write through it, as in `h[...] = e`",
                    "this loop both rebinds `%s` and writes through it, so `%s` must not be an alias of another tensor",
                    name_of(carrying, name), name_of(carrying, name));
            carry->next = carried_tensor(self, span, leaf->next, carry->current);
        }
}

static void finish_loop(Carrying *carrying) {
    Elaborator *self = carrying->self;
    Node *node = carrying->loop.node;
    Variable *variables = self->at.activation->variables;
    for (int slot = 0; slot < self->at.activation->function->names.count; slot++) {
        bool was_bound_inside =
            variables[slot].value.kind != VALUE_ABSENT && carrying->before[slot].value.kind == VALUE_ABSENT;
        bool has_ended = variables[slot].has_ended || was_bound_inside || slot == carrying->counter_slot;
        variables[slot] = has_ended ? (Variable){.has_ended = true} : carrying->before[slot];
    }
    FOR_EACH (name, carrying->names) {
        FOR_EACH (leaf, name->leaves) {
            if (leaf->model.kind == VALUE_ABSENT)
                continue;
            Carry *carry = &node->carries.items[leaf->carry];
            carry->initial = carried_tensor(self, carrying->syntax->span, leaf->initial, carry->current);
            leaf->current = carried_value(self, leaf, carry->result);
        }
        rebind(carrying, name);
    }
    PUSH(self->arena, self->at.nodes, node);
    for (int n = 0; n < carrying->cells.count; n++)
        set_version(self, carrying->cells.items[n].cell, node->carries.items[n].result, carrying->cells.items[n].span);
    require_no_crossing(self, &carrying->loop);
}

static void break_unless(Elaborator *self, const void *condition) {
    jump_if(self, JUMP_BREAK, expr_not(self->builder, evaluate_statement_condition(self, condition).holds));
}

/* Returns the condition under which this iteration is the last, or NULL for never. */
static const Expr *run_body(Elaborator *self, const Syntax *syntax) {
    Span statement = self->at.statement;
    execute_block(self, part(syntax, syntax->parts.count - 1));
    self->at.statement = statement;
    if (self->at.activation->has_failed)
        fail_again(self->context);
    land_jump(self, JUMP_CONTINUE);
    if (syntax->kind == SYNTAX_WHILE)
        unless_jumped(self, syntax->span, (Task){break_unless, part(syntax, 0)});
    const Expr *is_last = land_jump(self, JUMP_BREAK);
    self->at.activation->jumps = (Jumps){0};
    return is_last;
}

/* `enters` is the condition for the first iteration. */
static void execute_loop(Elaborator *self, const Syntax *syntax, Progression progression, const Expr *enters) {
    Builder *builder = self->builder;
    int enclosing = 0;
    for (const RangeLoop *loop = self->at.loop; loop; loop = loop->outer)
        enclosing += !loop->is_branch;
    if (enclosing == MAX_LOOP_DEPTH)
        reject(self, syntax->span, NULL, "`range` and `while` loops are nested more than %d deep", MAX_LOOP_DEPTH);
    if (progression.count->max <= 0 || expr_is(enters, false))
        return;
    const Syntax *target = syntax->kind == SYNTAX_FOR ? part(syntax, 0) : NULL;
    Place outside = self->at;
    Node *node =
        loop_new(builder, outside.statement, index_counter(builder, target ? target->text : "trip", progression.count));
    Carrying carrying = {
        .self = self,
        .syntax = syntax,
        .counter_slot = target ? target->slot : -1,
        .loop =
            {outside.loop, loop_depth(self) + 1, outside.activation, node, outside.nodes, builder->tensor_count, {0}},
        .before = arena_copy(self->arena, outside.activation->variables, variable_bytes(self)),
        .at_start = arena_allocate(self->arena, variable_bytes(self)),
        .first_write = self->writes.count,
    };

    self->at.loop = &carrying.loop;
    self->at.nodes = &node->body;
    Tensor *goes_on = NULL;
    for (bool is_settled = false; !is_settled;) {
        spend(self, outside.activation->function->names.count);
        start_run(&carrying, progression);
        const Expr *is_last = run_body(self, syntax);
        bool found_cells = find_written_cells(&carrying), found_names = find_rebound_names(&carrying);
        is_settled = !found_cells && !found_names;
        if (is_settled)
            finish_body(&carrying);
        if (is_settled && target && !is_last)
            is_last = settling_condition(builder, node);
        if (is_settled && (is_last || !target))
            goes_on = emit_define(self, (Exprs){0}, is_last ? expr_not(builder, is_last) : expr_bool(builder, true));
        undo_writes(&carrying);
    }
    self->at = outside;
    if (goes_on) {
        Tensor *going = tensor_new(builder, "going", DTYPE_BOOL, (Exprs){0});
        loop_add_carry(builder, node, emit_define(self, (Exprs){0}, enters), going, goes_on);
        node->proceeds = expr_load(builder, going, NULL);
    }
    finish_loop(&carrying);
}

void execute_range_loop(Elaborator *self, const Syntax *syntax, Value range) {
    if (part(syntax, 0)->kind != SYNTAX_NAME)
        reject(self, part(syntax, 0)->span, NULL, "a range gives one integer at a time, so it needs one name");
    execute_loop(self, syntax, range_progression(self, part(syntax, 1)->span, range), expr_bool(self->builder, true));
}

void execute_while_loop(Elaborator *self, const Syntax *syntax) {
    Builder *builder = self->builder;
    Progression endless = {
        .start = index_constant(builder, 0), .count = index_constant(builder, MAX_ELEMENTS), .step = 1};
    execute_loop(self, syntax, endless, evaluate_statement_condition(self, part(syntax, 0)).holds);
}
