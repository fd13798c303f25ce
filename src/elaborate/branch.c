#include "elaborate/branch.h"

#include "elaborate/bounds.h"
#include "elaborate/evaluate.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "ir/loop.h"

typedef struct {
    Elaborator *self;
    Span span;
    const Function *function;
    Value *arguments;
    Value result;
    Values leaves; /* Of the result, with each tensor whole. */
} Branch;

static void elaborate_branch(Context *context, void *data) {
    (void)context;
    Branch *branch = data;
    Elaborator *self = branch->self;
    branch->result = inline_call(self, branch->span, branch->function, branch->arguments);
    collect_leaves(self, branch->result, &branch->leaves);
    FOR_EACH (leaf, branch->leaves)
        if (is_numeric(*leaf))
            *leaf = tensor_value(self, materialize(self, as_view(self, branch->span, *leaf)));
}

static Value *padded_arguments(Elaborator *self, Span span, const Function *function, Values arguments) {
    if (arguments.count > function->parameters.count)
        reject(self, span, NULL, "`%s` is given too many arguments", function->signature.name);
    Value *padded = NEW_ARRAY(self->arena, Value, function->parameters.count);
    for (int n = 0; n < arguments.count; n++)
        padded[n] = arguments.items[n];
    return padded;
}

static void require_no_outer_writes(Elaborator *self, int first_write) {
    for (int n = first_write; n < self->writes.count; n++)
        if (self->writes.items[n].cell->loop_depth <= loop_depth(self))
            reject(self, self->writes.items[n].span, "write to a copy",
                   "this writes a tensor from outside a subgraph that may not run");
}

/* Takes back the errors from `first` on, and leaves a check that raises the first of them. */
static void defer_errors(Elaborator *self, int first, const Expr *holds) {
    Context *context = self->context;
    if (self->must_stop || context->out_of_memory || context->errors.count == first)
        fail_again(context);
    Diagnostic error = context->errors.items[first];
    context->errors.count = first;
    require_that(self, error.span, expr_not(self->builder, holds), NULL, error.message);
}

static Value carry_results(Elaborator *self, Branch *branch, Node *loop) {
    Builder *builder = self->builder;
    bool may_run = loop->counter->extent->max > 0;
    FOR_EACH (leaf, branch->leaves) {
        if (leaf->kind != VALUE_TENSOR)
            continue;
        Tensor *next = leaf->view->cell->version;
        Tensor *zeros = emit_define(self, axes_for(builder, next->shape), expr_integer(builder, next->dtype, 0));
        *leaf = tensor_value(self,
                             may_run ? loop_add_carry(builder, loop, zeros, tensor_like(builder, next), next) : zeros);
    }
    if (may_run)
        PUSH(self->arena, self->at.nodes, loop);
    const Value *leaves = branch->leaves.items;
    return with_leaves(self, branch->result, &leaves);
}

Value call_if(Elaborator *self, Span span, Value condition, const Function *function, Values arguments) {
    Builder *builder = self->builder;
    const Expr *holds = condition_of(self, span, condition).holds;
    Place outside = self->at;
    Node *node =
        loop_new(builder, outside.statement, index_counter(builder, "taken", expr_cast(builder, holds, DTYPE_INDEX)));
    RangeLoop loop = {.outer = outside.loop,
                      .depth = loop_depth(self) + 1,
                      .activation = outside.activation,
                      .node = node,
                      .around = outside.nodes,
                      .first_tensor = builder->tensor_count,
                      .is_branch = true};
    Branch branch = {self, span, function, .arguments = padded_arguments(self, span, function, arguments)};
    int first_write = self->writes.count, first_error = self->context->errors.count;

    self->at.loop = &loop;
    self->at.nodes = &node->body;
    bool compiles = attempt(self->context, elaborate_branch, &branch);
    self->at = outside;
    if (!compiles)
        defer_errors(self, first_error, holds);
    require_no_outer_writes(self, first_write);
    return compiles ? carry_results(self, &branch, node) : NONE_VALUE;
}
