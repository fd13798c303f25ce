#include "elaborate/gradient.h"

#include "base/diagnostic.h"
#include "elaborate/arithmetic.h"
#include "elaborate/evaluate.h"
#include "elaborate/notation/notation.h"
#include "elaborate/view.h"
#include "grad/activity.h"
#include "grad/grad.h"

#include <assert.h>

/* grad(y, a, b, ...) */

/* The unfinished lists of nodes, outermost first, joined. */
static Nodes nodes_so_far(Elaborator *self, const RangeLoop *loop, const Nodes *innermost) {
    Nodes nodes = loop ? nodes_so_far(self, loop->outer, loop->around) : (Nodes){0};
    FOR_EACH (node, *innermost)
        PUSH(self->arena, &nodes, *node);
    return nodes;
}

static Map set_of(Elaborator *self, const Tensor *tensor) {
    Map set = {.arena = self->arena};
    map_add(&set, tensor);
    return set;
}

static Map sources_of(Elaborator *self, const Tensor *tensor) {
    Map sources = set_of(self, tensor);
    mark_sources(self->arena, nodes_so_far(self, self->at.loop, self->at.nodes), &sources);
    return sources;
}

static _Noreturn void reject_crossing(Elaborator *self, Span span, const Tensor *carried) {
    reject(self, span, "take the gradient after the loop, or cut the carried value with stop_gradient",
           "this gradient would cross the iterations of its loop, through `%s`", carried->name);
}

void require_no_crossing(Elaborator *self, const RangeLoop *loop) {
    FOR_EACH (gradient, loop->gradients) {
        Map sources = sources_of(self, gradient->output), dependents = set_of(self, gradient->wanted);
        mark_dependents(self->arena, nodes_so_far(self, self->at.loop, self->at.nodes), &sources, &dependents);
        FOR_EACH (carry, loop->node->carries) {
            if (!map_get(&dependents, carry->current))
                continue;
            Map onward = set_of(self, carry->current);
            mark_dependents(self->arena, loop->node->body, &sources, &onward);
            if (map_get(&onward, gradient->output))
                reject_crossing(self, gradient->span, carry->current);
        }
    }
}

static _Noreturn void reject_unused(Elaborator *self, const BuiltinCall *call, Span span, Map sources,
                                    const Cell *cell) {
    const char *result = call->syntax->parts.count > 1 ? quote(self, part(call->syntax, 1)->span) : "y";
    for (const RangeLoop *loop = self->at.loop; loop; loop = loop->outer)
        FOR_EACH (carry, loop->node->carries)
            if (cell->version->id < loop->first_tensor && map_get(&sources, carry->current))
                reject_crossing(self, call->span, carry->current);
    for (int n = self->writes.count - 1; n >= 0; n--) {
        const Write *write = &self->writes.items[n];
        if (write->cell == cell && map_get(&sources, write->before))
            reject(self, span, "take the gradient before the write, or keep the old value under another name",
                   "`%s` was computed from an earlier value of `%s`: `%s`, on line %d, has written it since", result,
                   quote(self, span), quote(self, write->span), span_position(write->span).line);
    }
    reject(self, span, "pass allow_unused=True to get zeros", "`%s` was not computed from `%s`", result,
           quote(self, span));
}

static Tensor *zeros_for(Elaborator *self, const Tensor *model) {
    return emit_define(self, axes_for(self->builder, model->shape), expr_integer(self->builder, model->dtype, 0));
}

/* A value, broadcast to the model's shape and converted to its dtype. */
static Tensor *shaped_like(Elaborator *self, Span span, Value value, const Tensor *model, const char *what) {
    if (!is_numeric(value) || shape_of(value).count > model->shape.count ||
        !broadcasts_to(self, shape_of(value), model->shape))
        reject(self, span, NULL, "%s must have shape %s, but it is %s", what, describe_shape(self, model->shape),
               describe(self, value));
    if (value.kind == VALUE_TENSOR && value.dtype == model->dtype && exprs_equal(shape_of(value), model->shape))
        return materialize(self, value.view);
    Exprs axes = axes_for(self->builder, model->shape);
    return emit_define(self, axes, stored(self, span, broadcast_element(self, value, axes), model->dtype));
}

static void add_enclosing(Elaborator *self, const RangeLoop *loop, GradientRequest *request) {
    if (!loop)
        return;
    add_enclosing(self, loop->outer, request);
    PUSH(self->arena, &request->enclosing, loop->around);
}

static GradientRequest start_request(Elaborator *self, const BuiltinCall *call) {
    Value y = call->arguments[0], seed = call->arguments[1];
    if (y.kind != VALUE_TENSOR || !dtype_is_float(y.dtype))
        reject(self, call->span, NULL, "grad needs a float tensor to differentiate, but it is given %s",
               describe(self, y));
    if (!is_given(seed) && y.view->shape.count > 0)
        reject(self, call->span,
               "reduce it with sum, or weight it with seed=", "grad needs a scalar, but it is given %s",
               describe(self, y));
    if (call->rest.count == 0)
        reject(self, call->span, NULL, "grad needs a tensor to differentiate with respect to, as in grad(y, w)");
    GradientRequest request = {.span = self->at.statement};
    Tensor *output = materialize(self, y.view);
    PUSH(self->arena, &request.outputs, output);
    PUSH(self->arena, &request.seeds,
         shaped_like(self, call->span, is_given(seed) ? seed : integer_value(self, 1), output, "the seed"));
    add_enclosing(self, self->at.loop, &request);
    return request;
}

static void add_wanted(Elaborator *self, const BuiltinCall *call, GradientRequest *request, Tensor *wanted) {
    PUSH(self->arena, &request->wanted, wanted);
    for (RangeLoop *loop = self->at.loop; loop && wanted->id < loop->first_tensor; loop = loop->outer)
        FOR_EACH (output, request->outputs)
            PUSH(self->arena, &loop->gradients, (InnerGradient){call->span, *output, wanted});
}

Value take_gradient(Elaborator *self, const BuiltinCall *call) {
    GradientRequest request = start_request(self, call);
    Tensor *output = request.outputs.items[0];
    Values leaves = {0};
    LIST(Span) spans = {0};
    for (int n = 0; n < call->rest.count; n++) {
        collect_leaves(self, call->rest.items[n], &leaves);
        while (spans.count < leaves.count)
            PUSH(self->arena, &spans, n + 2 < call->syntax->parts.count ? part(call->syntax, n + 2)->span : call->span);
    }
    for (int n = 0; n < leaves.count; n++) {
        Value leaf = leaves.items[n];
        if (leaf.kind == VALUE_NONE)
            continue;
        if (leaf.kind != VALUE_TENSOR || !dtype_is_float(leaf.dtype))
            reject(self, spans.items[n], NULL, "only a float tensor has a gradient, but this is %s",
                   describe(self, leaf));
        add_wanted(self, call, &request, leaf.view->cell->version);
    }
    if (self->context->errors.count > 0) /* The nodes so far may be incomplete. */
        fail_again(self->context);

    Map taken = {.arena = self->arena};
    int first_new_tensor = self->builder->tensor_count;
    Tensors gradients = differentiate(self->builder, self->at.nodes, request);
    for (int n = 0, next = 0; n < leaves.count; n++) {
        if (leaves.items[n].kind == VALUE_NONE)
            continue;
        View *view = arena_copy(self->arena, leaves.items[n].view, sizeof *view);
        Tensor *gradient = gradients.items[next++];
        if (!gradient && !constant_flag(self, call->span, call->arguments[2]))
            reject_unused(self, call, spans.items[n], sources_of(self, output), view->cell);
        /* A later grad tells values apart by their tensors, so a seed or a repeated gradient is copied. */
        if (gradient && (gradient->id < first_new_tensor || !map_add(&taken, gradient)))
            gradient = copy_of(self, tensor_value(self, gradient).view);
        view->argument = NULL;
        view->cell = new_cell(self, gradient ? gradient : zeros_for(self, view->cell->version));
        leaves.items[n] = view_value(view);
    }
    const Value *next = leaves.items;
    return with_leaves(
        self, call->rest.count == 1 ? call->rest.items[0] : collection_value(self, VALUE_TUPLE, call->rest), &next);
}

/* jvp(y, x, tangent) */

static Span argument_span(const BuiltinCall *call, int position) {
    return position + 1 < call->syntax->parts.count ? part(call->syntax, position + 1)->span : call->span;
}

static Values float_leaves(Elaborator *self, const BuiltinCall *call, int position) {
    Values leaves = {0};
    collect_leaves(self, call->arguments[position], &leaves);
    FOR_EACH (leaf, leaves)
        if (leaf->kind != VALUE_NONE && (leaf->kind != VALUE_TENSOR || !dtype_is_float(leaf->dtype)))
            reject(self, argument_span(call, position),
                   leaf->kind == VALUE_FUNCTION ? "call it first, as in jvp(f(x), x, tangent)" : NULL,
                   "only a float tensor has a tangent, but this is %s", describe(self, *leaf));
    return leaves;
}

/* The tangent of all the memory that the view is part of: zeros, with the view's own tangent added in its place. */
static Tensor *tangent_of_cell(Elaborator *self, Span span, const View *view, Value given) {
    Builder *builder = self->builder;
    const Tensor *whole = view->cell->version;
    Tensor *tangent =
        shaped_like(self, span, given, &(Tensor){.dtype = whole->dtype, .shape = view->shape}, "a tangent");
    if (is_whole(view))
        return tangent;
    DType dtype = dtype_for_arithmetic(whole->dtype);
    return emit_update(self, (Node){.base = emit_cast(self, zeros_for(self, whole), dtype),
                                    .axes = view->axes,
                                    .subscripts = view->subscripts,
                                    .reducer = OP_ADD,
                                    .value = expr_cast(builder, expr_load(builder, tangent, view->axes.items), dtype),
                                    .may_collide = view->may_overlap});
}

static void add_tangents(Elaborator *self, const BuiltinCall *call, GradientRequest *request) {
    if (!same_structure(self, call->arguments[1], call->arguments[2]))
        reject(self, argument_span(call, 2), "give a tangent or None for each tensor", "the tangent of %s cannot be %s",
               describe(self, call->arguments[1]), describe(self, call->arguments[2]));
    Values varied = float_leaves(self, call, 1), tangents = {0};
    collect_leaves(self, call->arguments[2], &tangents);
    Map sources = {.arena = self->arena};
    FOR_EACH (output, request->outputs)
        map_add(&sources, *output);
    mark_sources(self->arena, nodes_so_far(self, self->at.loop, self->at.nodes), &sources);
    for (int n = 0; n < varied.count; n++) {
        if (varied.items[n].kind == VALUE_NONE || tangents.items[n].kind == VALUE_NONE)
            continue;
        const View *view = varied.items[n].view;
        if (!map_get(&sources, view->cell->version) && !constant_flag(self, call->span, call->arguments[3]))
            reject_unused(self, call, argument_span(call, 1), sources, view->cell);
        add_wanted(self, call, request, view->cell->version);
        PUSH(self->arena, &request->seeds, tangent_of_cell(self, argument_span(call, 2), view, tangents.items[n]));
    }
}

Value take_tangent(Elaborator *self, const BuiltinCall *call) {
    GradientRequest request = {.span = self->at.statement};
    Values leaves = float_leaves(self, call, 0);
    FOR_EACH (leaf, leaves)
        if (leaf->kind == VALUE_TENSOR)
            PUSH(self->arena, &request.outputs, materialize(self, leaf->view));
    add_enclosing(self, self->at.loop, &request);
    add_tangents(self, call, &request);
    if (self->context->errors.count > 0) /* The nodes so far may be incomplete. */
        fail_again(self->context);

    Tensors tangents = differentiate_forward(self->builder, self->at.nodes, request);
    int next = 0;
    FOR_EACH (leaf, leaves) {
        if (leaf->kind == VALUE_NONE)
            continue;
        /* A later derivative tells values apart by their tensors, and this tangent may be a seed or another's too. */
        Tensor *tangent = tangents.items[next] ? copy_of(self, tensor_value(self, tangents.items[next]).view)
                                               : zeros_for(self, request.outputs.items[next]);
        *leaf = tensor_value(self, tangent);
        next++;
    }
    const Value *first = leaves.items;
    return with_leaves(self, call->arguments[0], &first);
}

/* @gradient */

/* A call, kept so that the rule can be run on other tensors. In index notation, where the function received
 * elements, those were stored for each value of the indices, and the rule receives elements too. */
typedef struct {
    Elaborator *self;
    const Function *function;
    Place place;
    Span span;
    Value arguments, result;
    bool is_elementwise;
} RuledCall;

static bool is_held(Value value) {
    return value.kind == VALUE_TENSOR || value.kind == VALUE_ELEMENT;
}

static bool is_differentiable(Value value) {
    return is_held(value) && dtype_is_float(value.dtype);
}

/* The model, with each tensor or element in it read from the next of `tensors`. */
static Value with_tensors(Elaborator *self, Value model, Tensors tensors, const Exprs *axes) {
    Values leaves = {0};
    collect_leaves(self, model, &leaves);
    int next = 0;
    FOR_EACH (leaf, leaves) {
        if (!is_held(*leaf))
            continue;
        assert(next < tensors.count);
        Tensor *tensor = tensors.items[next++];
        Strength strength = leaf->strength == STRENGTH_NUMBER ? STRENGTH_RANK_ZERO : leaf->strength;
        *leaf = axes ? element_value(self, expr_load(self->builder, tensor, axes->items), strength)
                     : tensor_value(self, tensor);
    }
    const Value *first = leaves.items;
    return with_leaves(self, model, &first);
}

static int count_held(Elaborator *self, Value value) {
    Values leaves = {0};
    collect_leaves(self, value, &leaves);
    int count = 0;
    FOR_EACH (leaf, leaves)
        count += is_held(*leaf);
    return count;
}

/* Appends a gradient, or None, for each tensor in one argument. */
static void match_gradients(Elaborator *self, const RuledCall *call, Value argument, Value gradient,
                            Values *gradients) {
    Values leaves = {0}, given = {0};
    collect_leaves(self, argument, &leaves);
    collect_leaves(self, gradient, &given);
    const Signature *rule = &call->function->gradient->signature;
    if (gradient.kind != VALUE_NONE && !same_structure(self, argument, gradient))
        reject(self, rule->span, NULL, "`%s` returns %s as the gradient of %s", rule->name, describe(self, gradient),
               describe(self, argument));
    for (int n = 0; n < leaves.count; n++)
        if (is_held(leaves.items[n]))
            PUSH(self->arena, gradients,
                 gradient.kind != VALUE_NONE && is_differentiable(leaves.items[n]) ? given.items[n] : NONE_VALUE);
}

/* The rule gives one value for each argument that holds a tensor. One for every argument, or for the first few, is
 * accepted too: the same rule then serves calls that pass a number in place of a tensor. */
static Values gradients_returned(Elaborator *self, const RuledCall *call, Value returned) {
    Values arguments = call->arguments.collection->items, gradients = {0};
    int holders = 0, last_holder = 0;
    for (int n = 0; n < arguments.count; n++)
        if (count_held(self, arguments.items[n]) > 0) {
            holders++;
            last_holder = n;
        }
    bool is_alone =
        returned.kind != VALUE_TUPLE || (holders == 1 && same_structure(self, arguments.items[last_holder], returned));
    Values given = is_alone ? (Values){&returned, 1, 1} : returned.collection->items;
    bool is_by_position = given.count != holders && given.count > last_holder && given.count <= arguments.count;
    const Signature *rule = &call->function->gradient->signature;
    if (given.count != holders && !is_by_position)
        reject(self, rule->span, "return a gradient or None for each tensor",
               "`%s` returns %d value%s, but `%s` was given %d tensor%s", rule->name, given.count,
               given.count == 1 ? "" : "s", call->function->signature.name, holders, holders == 1 ? "" : "s");
    for (int n = 0, next = 0; n < arguments.count; n++)
        if (count_held(self, arguments.items[n]) > 0)
            match_gradients(self, call, arguments.items[n], given.items[is_by_position ? n : next++], &gradients);
    return gradients;
}

static Tensors apply_rule(const GradientRule *rule, Nodes *nodes, Tensors seeds) {
    const RuledCall *call = rule->data;
    Elaborator *self = call->self;
    const Function *function = call->function->gradient;
    Place place = self->at;
    self->at = (Place){.activation = call->place.activation,
                       .statement = call->place.statement,
                       .nodes = nodes,
                       .guard = call->place.guard,
                       .depth = place.depth};
    Exprs axes = {0};
    if (call->is_elementwise) {
        begin_notation(self);
        axes = bind_axes(self, call->span, rule->results.items[0]->shape);
    }
    const Exprs *at = call->is_elementwise ? &axes : NULL;
    Values arguments = {0}, original = with_tensors(self, call->arguments, rule->operands, at).collection->items;
    PUSH(self->arena, &arguments, with_tensors(self, call->result, seeds, at));
    PUSH(self->arena, &arguments, with_tensors(self, call->result, rule->results, at));
    FOR_EACH (argument, original)
        PUSH(self->arena, &arguments, *argument);
    Values given = gradients_returned(self, call, inline_call(self, call->span, function, arguments.items));

    Span span = function->signature.span.source->is_library ? call->place.statement : function->signature.span;
    FOR_EACH (gradient, given)
        *gradient = at && is_given(*gradient) ? as_scalar(self, span, *gradient) : *gradient;
    const Notation *notation = at ? finish_notation(self) : NULL;
    const char *what = format_string(self->arena, "the gradient that `%s` returns", function->signature.name);
    Tensors gradients = {0};
    for (int n = 0; n < given.count; n++) {
        const Tensor *operand = rule->operands.items[n];
        Tensor *gradient = !is_given(given.items[n]) ? NULL
                           : at ? resolve_definition(self, notation, axes, given.items[n], operand->dtype)
                                : shaped_like(self, span, given.items[n], operand, what);
        PUSH(self->arena, &gradients, gradient);
    }
    self->at = place;
    return gradients;
}

/* A tensor that holds the leaf: for an element, a stand-in. */
static Tensor *hold(Elaborator *self, const RuledCall *call, Value leaf, Exprs axes) {
    if (!call->is_elementwise)
        return copy_of(self, leaf.view);
    return defer_definition(self, call->span, axes,
                            stored(self, call->span, as_scalar(self, call->span, leaf), settled_dtype(leaf)));
}

static Exprs indices_of_call(Elaborator *self, Values leaves) {
    Exprs elements = {0};
    FOR_EACH (leaf, leaves)
        if (leaf->kind == VALUE_ELEMENT)
            PUSH(self->arena, &elements, leaf->expr);
    return placeholders_used(self, elements);
}

Value call_with_gradient(Elaborator *self, Span span, const Function *function, Value *arguments) {
    int count = function->parameters.count;
    Values leaves = {0}, results = {0};
    RuledCall *call = NEW(self->arena, RuledCall);
    *call = (RuledCall){.self = self, .function = function, .place = self->at, .span = span};
    bool has_gradient = false;
    for (int n = 0; n < count; n++)
        collect_leaves(self, arguments[n], &leaves);
    FOR_EACH (leaf, leaves) {
        has_gradient |= is_differentiable(*leaf);
        call->is_elementwise |= leaf->kind == VALUE_ELEMENT;
    }
    if (!has_gradient)
        return run_function(self, span, function, arguments);

    /* The operands are taken first, since the function may write them. A guard needs them to be nodes of its own. */
    GradientRule *rule = NEW(self->arena, GradientRule);
    *rule = (GradientRule){.apply = apply_rule, .data = call};
    Exprs axes = call->is_elementwise ? indices_of_call(self, leaves) : (Exprs){0};
    bool may_share = !call->is_elementwise && expr_is(self->at.guard, true);
    FOR_EACH (leaf, leaves)
        if (is_held(*leaf))
            PUSH(self->arena, &rule->operands,
                 may_share ? materialize(self, leaf->view) : hold(self, call, *leaf, axes));
    Value given = collection_value(self, VALUE_TUPLE, (Values){arguments, count, count});
    if (call->is_elementwise)
        given = with_tensors(self, given, rule->operands, &axes);
    Value *bound = collection_value(self, VALUE_TUPLE, given.collection->items).collection->items.items;
    call->result = run_function(self, span, function, bound);
    for (int n = 0; n < count; n++)
        if (arguments[n].kind == VALUE_ABSENT && count_held(self, bound[n]) == 0)
            given.collection->items.items[n] = bound[n];
    call->arguments = given;

    collect_leaves(self, call->result, &results);
    FOR_EACH (leaf, results)
        if (is_held(*leaf))
            PUSH(self->arena, &rule->results, hold(self, call, *leaf, axes));
    if (call->is_elementwise)
        defer(self, (Deferred){.kind = DEFERRED_RULE, .span = span, .rule = rule});
    else
        FOR_EACH (result, rule->results)
            (*result)->producer->rule = rule;
    return with_tensors(self, call->result, rule->results, call->is_elementwise ? &axes : NULL);
}
