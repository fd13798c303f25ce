#include "elaborate/branch.h"

#include "elaborate/bounds.h"
#include "elaborate/view.h"
#include "grad/move_rules.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rewrite.h"

#include <math.h>

/* A loop costs a few launches, and storing results that would otherwise fuse. Both are in the units of op.h. */
enum { COST_OF_A_LOOP = 1 << 15, COST_OF_A_STORED_ELEMENT = 16 };

static void open_scope(Elaborator *self, Branch *branch, const Expr *holds) {
    Builder *builder = self->builder;
    Node *node = NEW(self->arena, Node);
    *node = (Node){.kind = NODE_LOOP, .span = self->at.statement};
    *branch = (Branch){.outside = self->at,
                       .holds = holds,
                       .first_write = self->writes.count,
                       .first_length = self->sizes.lengths.count,
                       .locals = {.arena = self->arena},
                       .exports = renaming_new(builder)};
    branch->scope = (RangeLoop){.outer = self->at.loop,
                                .depth = loop_depth(self) + 1,
                                .activation = self->at.activation,
                                .node = node,
                                .around = self->at.nodes,
                                .first_tensor = builder->tensor_count,
                                .is_branch = true};
    if (self->at.notation)
        branch->notation_guard = self->at.notation->guard;
    self->at.loop = &branch->scope;
    self->at.nodes = &node->body;
}

void enter_branch(Elaborator *self, Branch *branch, Condition condition, bool truth) {
    condition.holds = truth ? condition.holds : expr_not(self->builder, condition.holds);
    open_scope(self, branch, condition.holds);
    branch->scope.is_guarded = true;
    enter_guard(self, condition);
}

bool is_in_branch(const Elaborator *self) {
    for (const RangeLoop *loop = self->at.loop; loop && loop->activation == self->at.activation; loop = loop->outer)
        if (loop->is_branch)
            return true;
    return false;
}

static bool is_worth_a_loop(Elaborator *self, Nodes nodes) {
    double work = 0, largest = 0;
    FOR_EACH (item, nodes) {
        const Node *node = *item;
        if (node->kind == NODE_LOOP)
            return true;
        work += typical_points(node->axes) * typical_points(node->reduced) * typical_cost(self->arena, node->value);
        if (node->kind == NODE_DEFINE)
            largest = fmax(largest, typical_points(node->axes));
    }
    return work > COST_OF_A_LOOP + COST_OF_A_STORED_ELEMENT * largest;
}

void leave_branch(Elaborator *self, Branch *branch) {
    self->at = branch->outside;
    if (self->at.notation)
        self->at.notation->guard = branch->notation_guard;
    Map seen = {.arena = self->arena};
    for (int n = branch->first_write; n < self->writes.count; n++) {
        Write write = self->writes.items[n];
        if (write.cell->loop_depth >= branch->scope.depth || !map_add(&seen, write.cell))
            continue;
        PUSH(self->arena, &branch->written, write);
        PUSH(self->arena, &branch->versions, write.cell->version);
        write.cell->version = write.before;
    }
    branch->is_loop |= !self->at.notation && branch->first_length == self->sizes.lengths.count &&
                       is_worth_a_loop(self, branch->scope.node->body);
}

/* Each cell's writes now follow those of the side before, so that both can be made in place. A tensor of rank 0 is left
 * out of that, since a guard may be reading its old value. */
static void chain_writes(Elaborator *self, Branch *branch, const Branch *earlier) {
    Builder *builder = self->builder;
    Node *loop = branch->scope.node;
    Renaming *renaming = NEW(self->arena, Renaming);
    *renaming = renaming_new(builder);
    for (int n = 0; earlier && n < earlier->written.count; n++) {
        const Write *write = &earlier->written.items[n];
        if (write->before->shape.count)
            map_put(&renaming->tensors, write->before, write->cell->version);
    }
    for (int n = 0; branch->is_loop && n < branch->written.count; n++) {
        const Write *write = &branch->written.items[n];
        Tensor *current = tensor_like(builder, write->before);
        branch->versions.items[n] =
            loop_add_carry(builder, loop, write->cell->version, current, branch->versions.items[n]);
        if (current->shape.count)
            map_put(&renaming->tensors, write->before, current);
    }
    if (!renaming->tensors.count)
        return;
    FOR_EACH (node, loop->body)
        rename_node(renaming, *node);
    move_rules(renaming, loop->body);
}

static void close_branch(Elaborator *self, Branch *branch, const Branch *earlier) {
    Builder *builder = self->builder;
    Node *loop = branch->scope.node;
    const Expr *runs = expr_and(builder, self->at.guard, branch->holds);
    if (branch->is_loop) {
        loop->counter = index_counter(builder, "taken", expr_cast(builder, runs, DTYPE_INDEX));
        loop_assume_taken(builder, loop);
        Tensors locals = loop_locals(self->arena, loop);
        FOR_EACH (local, locals)
            map_add(&branch->locals, *local);
    }
    chain_writes(self, branch, earlier);
    if (branch->is_loop)
        PUSH(self->arena, self->at.nodes, loop);
    else
        FOR_EACH (node, loop->body)
            PUSH(self->arena, self->at.nodes, *node);

    for (int n = 0; n < branch->written.count; n++) {
        const Write *write = &branch->written.items[n];
        Tensor *version = branch->versions.items[n], *other = write->cell->version;
        if (!branch->is_loop && !version->shape.count && other != write->before)
            version = add_define(
                builder, self->at.nodes, self->at.statement, version->name, (Exprs){0},
                expr_select(builder, runs, expr_load(builder, version, NULL), expr_load(builder, other, NULL)));
        set_version(self, write->cell, version, write->span);
    }
}

void close_branches(Elaborator *self, Branch *first, Branch *second) {
    close_branch(self, first, NULL);
    if (second)
        close_branch(self, second, first);
}

/* Values. */

static Tensor *export_tensor(Elaborator *self, Branch *branch, Tensor *tensor) {
    Builder *builder = self->builder;
    if (map_get(&branch->locals, tensor) && !map_get(&branch->exports.tensors, tensor)) {
        Node *loop = branch->scope.node;
        Nodes start = {0};
        const Expr *anything =
            tensor->shape.count ? expr_undefined(builder, tensor->dtype) : expr_integer(builder, tensor->dtype, 0);
        Tensor *initial = add_fill(builder, &start, loop->span, tensor->name, tensor->shape, anything);
        nodes_insert(self->arena, self->at.nodes, nodes_position(*self->at.nodes, loop), start);
        map_put(&branch->exports.tensors, tensor,
                loop_add_carry(builder, loop, initial, tensor_like(builder, tensor), tensor));
    }
    return rename_tensor(&branch->exports, tensor);
}

static const Expr *export_expr(Elaborator *self, Branch *branch, const Expr *x) {
    if (!branch->is_loop || !x->has_load)
        return x;
    Exprs loads = {0};
    expr_collect_loads(self->arena, x, &loads);
    FOR_EACH (load, loads)
        export_tensor(self, branch, (*load)->tensor);
    return rename_expr(&branch->exports, x);
}

static const View *export_view(Elaborator *self, Branch *branch, const View *view) {
    Cell *cell = view->cell;
    if (cell->loop_depth >= branch->scope.depth) {
        cell->version = export_tensor(self, branch, cell->version);
        cell->loop_depth = loop_depth(self);
    }
    View exported = *view;
    exported.subscripts = exprs_copy(self->arena, view->subscripts);
    FOR_EACH (subscript, exported.subscripts)
        *subscript = export_expr(self, branch, *subscript);
    return exprs_equal(exported.subscripts, view->subscripts) ? view
                                                              : arena_copy(self->arena, &exported, sizeof exported);
}

Value export_value(Elaborator *self, Branch *branch, Value value) {
    bool has_items = is_collection(value) || value.kind == VALUE_RANGE || value.kind == VALUE_SLICE;
    if (is_scalar(value)) {
        value.expr = export_expr(self, branch, value.expr);
    } else if (value.kind == VALUE_TENSOR) {
        value.view = export_view(self, branch, value.view);
    } else if (has_items && value.collection->loop_depth >= branch->scope.depth) {
        value.collection->loop_depth = loop_depth(self);
        descend(self);
        FOR_EACH (item, value.collection->items)
            *item = export_value(self, branch, *item);
        ascend(self);
    }
    return value;
}

/* Calls that may not compile. */

typedef struct {
    Elaborator *self;
    Span span;
    const Function *function;
    Value *arguments;
    Value result;
} Attempt;

static void run_attempt(Context *context, void *data) {
    (void)context;
    Attempt *call = data;
    call->result = inline_call(call->self, call->span, call->function, call->arguments);
}

static Value *padded_arguments(Elaborator *self, Span span, const Function *function, Values arguments) {
    if (arguments.count > function->parameters.count)
        reject(self, span, NULL, "`%s` is given too many arguments", function->signature.name);
    Value *padded = NEW_ARRAY(self->arena, Value, function->parameters.count);
    for (int n = 0; n < arguments.count; n++)
        padded[n] = arguments.items[n];
    return padded;
}

/* Takes back the errors from `first` on, and leaves a check that raises the first of them. */
static void defer_errors(Elaborator *self, int first, const Expr *holds) {
    Context *context = self->context;
    if (self->must_stop || context->out_of_memory || context->errors.count == first)
        fail_again(context);
    Diagnostic error = context->errors.items[first];
    if (self->sizes.symbols.count) /* Other sizes might not have this error, or not this message. */
        fix_sizes(self, index_product(self->builder, self->sizes.symbols));
    context->errors.count = first;
    require_that(self, error.span, expr_not(self->builder, holds), NULL, error.message);
}

Value call_if(Elaborator *self, Span span, Value condition, const Function *function, Values arguments) {
    Attempt call = {self, span, function, .arguments = padded_arguments(self, span, function, arguments)};
    int first_error = self->context->errors.count;
    Branch branch;
    open_scope(self, &branch, condition_of(self, span, condition).holds);
    branch.is_loop = true;
    self->at.guard = expr_bool(self->builder, true);
    bool compiles = attempt(self->context, run_attempt, &call);
    leave_branch(self, &branch);
    if (!compiles) {
        self->writes.count = branch.first_write;
        defer_errors(self, first_error, branch.holds);
        return NONE_VALUE;
    }
    close_branches(self, &branch, NULL);
    return export_value(self, &branch, call.result);
}
