#include "elaborate/vmap.h"

#include "elaborate/batch.h"
#include "elaborate/evaluate.h"
#include "elaborate/view.h"

typedef struct {
    Elaborator *self;
    Span span;
    Batch *batch; /* NULL until an axis has given its size. */
    const Expr *size;
    Values leaves; /* Those of the arguments, for one example. */
} Mapping;

static Tensor *example_of(Mapping *mapping, const View *view, Value in_axis) {
    Elaborator *self = mapping->self;
    int axis = constant_axis(self, mapping->span, in_axis, view->shape.count), order[MAX_RANK] = {axis};
    for (int n = 1; n < view->shape.count; n++)
        order[n] = n <= axis ? n - 1 : n;
    const Expr *size = view->shape.items[axis];
    if (!mapping->batch) {
        mapping->batch = batch_new(self->builder, size);
        mapping->size = size;
    }
    if (!same_size(self, size, mapping->size))
        reject(self, mapping->span, NULL, "vmap's axes must have one length, but they have %s and %s",
               describe_size(self, mapping->size), describe_size(self, size));
    return batch_example(mapping->batch, materialize(self, permute_view(self, view, order)));
}

/* `in_axes` is one axis or None for all that the value holds, or has an item for each of the value's. */
static void add_leaves(Mapping *mapping, Value value, Value in_axes) {
    Elaborator *self = mapping->self;
    if (is_sequence(in_axes) &&
        (!is_sequence(value) || value.collection->items.count != in_axes.collection->items.count))
        reject(self, mapping->span, "give an axis or None for each", "in_axes has %s for %s", describe(self, in_axes),
               describe(self, value));
    if (is_collection(value)) {
        descend(self);
        for (int n = 0; n < value.collection->items.count; n++)
            add_leaves(mapping, value.collection->items.items[n],
                       is_sequence(in_axes) ? in_axes.collection->items.items[n] : in_axes);
        ascend(self);
        return;
    }
    /* A shared tensor is copied, since `grad` tells values apart by their tensors. */
    if (value.kind == VALUE_TENSOR)
        value = tensor_value(self,
                             is_given(in_axes) ? example_of(mapping, value.view, in_axes) : copy_of(self, value.view));
    PUSH(self->arena, &mapping->leaves, value);
}

static Value *example_arguments(Mapping *mapping, const BuiltinCall *call, const Function *function) {
    Elaborator *self = mapping->self;
    if (call->rest.count > function->parameters.count)
        reject(self, call->span, NULL, "`%s` is given too many arguments", function->signature.name);
    Value given = collection_value(self, VALUE_TUPLE, call->rest), in_axes = call->arguments[1];
    add_leaves(mapping, given, in_axes.kind == VALUE_ABSENT ? integer_value(self, 0) : in_axes);
    if (!mapping->batch)
        reject(self, call->span, NULL, "vmap needs a tensor with an axis to map over");
    const Value *next = mapping->leaves.items;
    Value *arguments = NEW_ARRAY(self->arena, Value, function->parameters.count);
    for (int n = 0; n < call->rest.count; n++)
        arguments[n] = with_leaves(self, call->rest.items[n], &next);
    return arguments;
}

Value call_on_batch(Elaborator *self, const BuiltinCall *call) {
    if (call->arguments[0].kind != VALUE_FUNCTION)
        reject(self, call->span, "write vmap(f, x), where f has a `def`", "vmap needs a function, but it is given %s",
               describe(self, call->arguments[0]));
    const Function *function = call->arguments[0].function;
    Mapping mapping = {.self = self, .span = call->span};
    Value *arguments = example_arguments(&mapping, call, function);

    Nodes example = {0}, *nodes = self->at.nodes;
    int first_write = self->writes.count, first_tensor = self->builder->tensor_count;
    self->at.nodes = &example;
    Value result = inline_call(self, call->span, function, arguments);
    Values leaves = {0};
    collect_leaves(self, result, &leaves);
    FOR_EACH (leaf, leaves)
        if (is_numeric(*leaf))
            *leaf = tensor_value(self, copy_of(self, as_view(self, call->span, *leaf)));
    self->at.nodes = nodes;
    for (int n = first_write; n < self->writes.count; n++)
        if (self->writes.items[n].before->id < first_tensor)
            reject(self, self->writes.items[n].span, "write a copy, and return it",
                   "under vmap, `%s` cannot write to an argument", function->signature.name);
    if (self->context->errors.count > 0) /* The nodes so far may be incomplete. */
        fail_again(self->context);

    batch_nodes(mapping.batch, example, nodes);
    FOR_EACH (leaf, leaves)
        if (leaf->kind == VALUE_TENSOR)
            *leaf = tensor_value(self, batch_rows(mapping.batch, nodes, self->at.statement, leaf->view->cell->version));
    const Value *next = leaves.items;
    return with_leaves(self, result, &next);
}
