/* One call, from the outside: arguments become inputs and symbols, and results and written arguments become outputs.
 * The call is elaborated again, from nothing, whenever it has learned something about its run-time sizes or finds that
 * overlapping arguments are written. */
#include "elaborate/evaluate.h"
#include "elaborate/lengths.h"
#include "elaborate/view.h"
#include "grad/activity.h"
#include "grad/grad.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <stdlib.h>

typedef struct {
    Argument *argument;
    const char *name;
    Value value;
} TensorArgument;

/* A differentiable result, or the new value of a written argument. */
typedef struct {
    Tensor *tensor;
    int *seed;
} Outcome;

typedef LIST(Outcome) Outcomes;

typedef struct {
    Call call;
    Builder *builder;
    Integers joined_groups; /* Of overlap. It outlasts a try. */
    Elaborator self;
    LIST(TensorArgument) tensors;
    Outcomes outcomes;
    Result result;
} Job;

static bool holds(Integers list, int64_t value) {
    FOR_EACH (item, list)
        if (*item == value)
            return true;
    return false;
}

/* Arguments. */

static int add_input(Elaborator *self, Tensor *tensor, Phase phase) {
    tensor->strides = tensor->strides.count ? tensor->strides : row_major_strides(self->builder, tensor->shape);
    PUSH(self->arena, &self->graph->inputs, (Input){tensor, phase});
    return self->graph->inputs.count - 1;
}

static const Expr *add_symbol(Elaborator *self, const char *name, int64_t lowest, int64_t highest) {
    const Expr *symbol = index_symbol(self->builder, name, lowest, highest);
    PUSH(self->arena, &self->graph->symbols, symbol);
    return symbol;
}

/* Whether the first axis lies inside the second in memory. Of two with one stride, the later does. */
static bool lies_inside(const Argument *tensor, int first, int second) {
    int64_t near = llabs(tensor->strides[first]), far = llabs(tensor->strides[second]);
    return near < far || (near == far && first > second);
}

int dense_over(const Argument *tensor, int axis) {
    int found = -1;
    for (int other = 0; other < tensor->rank; other++) {
        if (tensor->shape[other] == 0)
            return axis + 1 < tensor->rank ? axis + 1 : -1;
        int64_t span;
        if (!__builtin_mul_overflow(tensor->strides[other], tensor->shape[other], &span) && span &&
            span == tensor->strides[axis] && lies_inside(tensor, other, axis) &&
            (found < 0 || lies_inside(tensor, found, other)))
            found = other;
    }
    return found;
}

static const Expr *stride_of(Elaborator *self, const Argument *argument, Exprs shape, int axis) {
    Axis *varying = argument->axes ? &argument->axes[axis] : NULL;
    if (!varying)
        return index_constant(self->builder, argument->strides[axis]);
    const Expr *own = argument_size_expression(self, &varying->stride, argument->strides[axis]);
    int inner = varying->inner = expr_is_constant(own) ? dense_over(argument, axis) : -1;
    return inner < 0 ? own : index_multiply(self->builder, stride_of(self, argument, shape, inner), shape.items[inner]);
}

static const char *item_symbol_name(Arena *arena, const char *name, const Argument *collection, int n) {
    return collection->kind == DATUM_DICT ? format_string(arena, "%s_%s", name, collection->items.items[n].key)
                                          : format_string(arena, "%s_%d", name, n);
}

static void declare_sizes(Arena *arena, Sizes *sizes, const Argument *argument, const char *name) {
    if (argument->kind == DATUM_INTEGER)
        declare_size(arena, sizes, &argument->size, argument->value.integer, name);
    for (int axis = 0; argument->axes && axis < argument->rank; axis++) {
        declare_size(arena, sizes, &argument->axes[axis].length, argument->shape[axis],
                     format_string(arena, "%.20s_size%d", name, axis));
        declare_size(arena, sizes, &argument->axes[axis].stride, argument->strides[axis],
                     format_string(arena, "%.20s_stride%d", name, axis));
    }
    for (int n = 0; n < argument->items.count; n++)
        declare_sizes(arena, sizes, &argument->items.items[n], item_symbol_name(arena, name, argument, n));
}

bool has_distinct_elements(int rank, const int64_t *shape, const int64_t *strides) {
    int64_t reach = 0;
    uint64_t taken = 0;
    for (int round = 0; round < rank; round++) {
        int next = -1;
        for (int axis = 0; axis < rank; axis++)
            if (!(taken >> axis & 1) && (next < 0 || llabs(strides[axis]) < llabs(strides[next])))
                next = axis;
        taken |= (uint64_t)1 << next;
        if (shape[next] == 0)
            return true;
        if (shape[next] > 1 && llabs(strides[next]) <= reach)
            return false;
        reach += llabs(strides[next]) * (shape[next] - 1);
    }
    return true;
}

static Cell *input_cell(Job *job, Argument *argument, Tensor *tensor, bool is_frozen) {
    Cell *cell = new_cell(&job->self, tensor);
    argument->input = add_input(&job->self, tensor, is_frozen ? PHASE_PREPARE : PHASE_FORWARD);
    if (is_frozen)
        tensor->magnitudes = argument->magnitudes;
    cell->input = tensor;
    cell->is_named = true;
    return cell;
}

typedef LIST(Argument *) Arguments;

static void collect_group(Arena *arena, Argument *argument, int group, Arguments *members) {
    if (argument->kind == DATUM_TENSOR && argument->overlap_group == group)
        PUSH(arena, members, argument);
    FOR_EACH (item, argument->items)
        collect_group(arena, item, group, members);
}

/* The one flat input that all of a group's arguments are views of. */
static Cell *joined_cell(Job *job, Argument *argument, const char *name) {
    Elaborator *self = &job->self;
    FOR_EACH (earlier, job->tensors)
        if (earlier->argument->overlap_group == argument->overlap_group) {
            argument->input = earlier->argument->input;
            return earlier->value.view->cell;
        }
    Arguments members = {0};
    for (int n = 0; n < job->call.function->parameters.count + job->call.order; n++)
        collect_group(self->arena, &job->call.arguments[n], argument->overlap_group, &members);
    int64_t bytes = dtype_bytes(argument->dtype), length = 0;
    FOR_EACH (item, members) {
        const Argument *member = *item;
        if (member->dtype != argument->dtype || member->offset % bytes != 0 || member->wants_gradient ||
            member->differentiated)
            reject(self, job->call.function->signature.span, "pass a copy of one of them",
                   "`%s` overlaps another argument and one of them is written, so they must have one dtype and "
                   "alignment, and no gradients",
                   name);
        int64_t last = member->offset / bytes;
        for (int axis = 0; axis < member->rank; axis++)
            last += member->strides[axis] > 0 ? member->strides[axis] * (member->shape[axis] - 1) : 0;
        length = last >= length ? last + 1 : length;
    }
    const Expr *extent = index_constant(self->builder, length);
    return input_cell(job, argument, tensor_new(self->builder, name, argument->dtype, (Exprs){&extent, 1, 1}), false);
}

static Value joined_argument(Job *job, Argument *argument, const char *name) {
    Elaborator *self = &job->self;
    Cell *cell = joined_cell(job, argument, name);
    argument->input_offset = argument->offset;
    const Expr *address = index_constant(self->builder, argument->offset / dtype_bytes(argument->dtype));
    Exprs shape = {0};
    for (int axis = 0; axis < argument->rank; axis++)
        PUSH(self->arena, &shape, index_constant(self->builder, argument->shape[axis]));
    Exprs axes = axes_for(self->builder, shape);
    for (int axis = 0; axis < argument->rank; axis++)
        address =
            index_add(self->builder, address, index_scale(self->builder, axes.items[axis], argument->strides[axis]));
    View *view = derive_view(self, whole_view(self, cell), axes, (Exprs){&address, 1, 1});
    view->may_overlap = !has_distinct_elements(argument->rank, argument->shape, argument->strides);
    view->argument = argument;
    return view_value(view);
}

static Value tensor_argument(Job *job, Argument *argument, const char *name) {
    Elaborator *self = &job->self;
    if (argument->rank > MAX_RANK)
        reject(self, job->call.function->signature.span, NULL, "`%s` has %d axes, and the limit is %d", name,
               argument->rank, MAX_RANK);
    if (holds(job->joined_groups, argument->overlap_group))
        return joined_argument(job, argument, name);
    Exprs shape = {0}, strides = {0};
    bool is_frozen = argument->is_frozen;
    for (int axis = 0; axis < argument->rank; axis++) {
        Size *length = argument->axes ? &argument->axes[axis].length : NULL;
        PUSH(self->arena, &shape, argument_size_expression(self, length, argument->shape[axis]));
        is_frozen &= expr_is_constant(shape.items[axis]);
    }
    require_shape_within_limits(self, job->call.function->signature.span, shape);
    for (int axis = 0; axis < argument->rank; axis++) {
        PUSH(self->arena, &strides, stride_of(self, argument, shape, axis));
        if (!expr_is_constant(strides.items[axis]))
            limit_product(self, (Exprs){(const Expr *[]){strides.items[axis], shape.items[axis]}, 2, 2});
    }
    Tensor *tensor = tensor_new(self->builder, name, argument->dtype, shape);
    tensor->strides = strides;
    Cell *cell = input_cell(job, argument, tensor, is_frozen);
    View *view = arena_copy(self->arena, whole_view(self, cell), sizeof *view);
    view->argument = argument;
    return view_value(view);
}

static Value number_argument(Elaborator *self, Argument *argument, const char *name) {
    Builder *builder = self->builder;
    DType dtype = argument->kind == DATUM_BOOL ? DTYPE_BOOL : argument->kind == DATUM_INTEGER ? DTYPE_I64 : DTYPE_F64;
    const Expr *size = argument_size_expression(self, &argument->size, argument->value.integer);
    if (!argument->is_runtime && dtype == DTYPE_I64)
        return size_value(self, size);
    if (!argument->is_runtime)
        return number_value(expr_constant(builder, dtype, argument->value));
    if (dtype == DTYPE_F64) {
        Tensor *tensor = tensor_new(builder, name, dtype, (Exprs){0});
        argument->input = add_input(self, tensor, PHASE_FORWARD);
        return number_value(expr_load(builder, tensor, NULL));
    }
    const Expr *symbol =
        dtype == DTYPE_BOOL ? add_symbol(self, name, 0, 1) : add_symbol(self, name, -INDEX_UNBOUNDED, INDEX_UNBOUNDED);
    argument->slot = symbol->slot;
    return dtype == DTYPE_BOOL ? number_value(index_less(builder, index_constant(builder, 0), symbol))
                               : size_value(self, symbol);
}

static const ValueKind collection_kinds[] = {
    [DATUM_TUPLE] = VALUE_TUPLE, [DATUM_LIST] = VALUE_LIST, [DATUM_DICT] = VALUE_DICT};

static Value argument_value(Job *job, Argument *argument, const char *name) {
    Elaborator *self = &job->self;
    argument->slot = argument->input = argument->gradient = argument->seed = -1;
    argument->input_offset = 0;
    argument->size.slot = -1;
    argument->is_written = false;
    if (argument->kind == DATUM_DEFAULT || argument->kind == DATUM_NONE)
        return argument->kind == DATUM_NONE ? NONE_VALUE : (Value){0};
    if (argument->kind == DATUM_STRING || argument->kind == DATUM_DTYPE)
        return argument->kind == DATUM_STRING ? string_value(argument->string) : dtype_value(argument->dtype);
    if (argument->kind == DATUM_TENSOR) {
        Value value = tensor_argument(job, argument, name);
        PUSH(self->arena, &job->tensors, (TensorArgument){argument, name, value});
        return value;
    }
    if (argument->kind < DATUM_TUPLE)
        return number_argument(self, argument, name);
    Value collection = collection_value(self, collection_kinds[argument->kind], (Values){0});
    descend(self);
    for (int n = 0; n < argument->items.count; n++) {
        Argument *item = &argument->items.items[n];
        Value value = argument_value(job, item, item_symbol_name(self->arena, name, argument, n));
        PUSH(self->arena, &collection.collection->items, value);
        if (argument->kind == DATUM_DICT)
            PUSH(self->arena, &collection.collection->keys, item->key);
    }
    ascend(self);
    return collection;
}

/* Results. */

static int add_output(Elaborator *self, Tensor *tensor, Phase phase, int input) {
    PUSH(self->arena, &self->graph->outputs, (Output){tensor, phase, input});
    return self->graph->outputs.count - 1;
}

static bool may_share_with_argument(const Elaborator *self, const Cell *cell) {
    FOR_EACH (doubt, self->doubtful_copies)
        if (doubt->copy == cell)
            return doubt->source->input || may_share_with_argument(self, doubt->source);
    return false;
}

static bool describe_view(Elaborator *self, const View *view, Result *result) {
    if (may_share_with_argument(self, view->cell))
        settle_sharing(self, view->cell);
    if (!view->argument || view->argument->is_frozen || shape_depends_on_data(self, view->shape))
        return false;
    Placement placement = view_placement(self, view);
    bool has_load = placement.offset->has_load || depends_on_data(self, placement.offset);
    FOR_EACH (stride, placement.strides)
        has_load |= (*stride)->has_load;
    result->argument = view->argument;
    result->strides = placement.strides;
    result->offset = index_offset(self->builder, placement.offset,
                                  -view->argument->input_offset / dtype_bytes(view->argument->dtype));
    return !has_load;
}

static void describe_number(Elaborator *self, Value value, Result *result) {
    result->kind = value.dtype == DTYPE_BOOL ? DATUM_BOOL : value.dtype == DTYPE_F64 ? DATUM_REAL : DATUM_INTEGER;
    bool is_simple = !value.expr->has_load && !depends_on_data(self, value.expr) &&
                     (result->kind != DATUM_REAL || expr_is_constant(value.expr));
    Exprs parts = expr_parts(self->arena, value.expr);
    FOR_EACH (x, parts)
        is_simple &= expr_is_constant(value.expr) || !dtype_is_float((*x)->dtype);
    if (is_simple && value.dtype != DTYPE_U64)
        result->number = value.expr;
    else
        result->output = add_output(self, emit_define(self, (Exprs){0}, value.expr), PHASE_FORWARD, -1);
}

/* A derivative's results fill their room, as its seeds do. */
static void describe_lengths(Elaborator *self, Result *result) {
    if (!self->is_derivative) {
        result->lengths = self->graph->outputs.count;
        FOR_EACH (extent, result->shape)
            add_output(self, emit_define(self, (Exprs){0}, expr_cast(self->builder, *extent, DTYPE_I64)), PHASE_FORWARD,
                       -1);
    }
    result->shape = room_for_shape(self, result->shape);
}

static void describe_result(Job *job, Value value, Result *result) {
    Elaborator *self = &job->self;
    *result = (Result){
        .kind = DATUM_NONE, .dtype = value.dtype, .shape = shape_of(value), .output = -1, .lengths = -1, .seed = -1};
    if (value.kind == VALUE_NUMBER) {
        describe_number(self, value, result);
    } else if (value.kind == VALUE_STRING || value.kind == VALUE_DTYPE) {
        result->kind = value.kind == VALUE_STRING ? DATUM_STRING : DATUM_DTYPE;
        result->string = value.string;
    } else if (value.kind == VALUE_TENSOR && describe_view(self, value.view, result)) {
        result->kind = DATUM_VIEW;
    } else if (value.kind == VALUE_TENSOR) {
        Tensor *tensor = materialize(self, value.view);
        result->kind = DATUM_TENSOR;
        result->output = add_output(self, tensor, PHASE_FORWARD, -1);
        PUSH(self->arena, &job->outcomes, (Outcome){tensor, &result->seed});
        if (shape_depends_on_data(self, result->shape))
            describe_lengths(self, result);
    } else if (is_collection(value)) {
        int count = value.collection->items.count;
        result->kind = value.kind == VALUE_TUPLE ? DATUM_TUPLE : value.kind == VALUE_LIST ? DATUM_LIST : DATUM_DICT;
        result->items.items = NEW_ARRAY(self->arena, Result, count);
        result->items.count = result->items.capacity = count;
        descend(self);
        for (int n = 0; n < count; n++) {
            describe_result(job, value.collection->items.items[n], &result->items.items[n]);
            result->items.items[n].key = value.kind == VALUE_DICT ? value.collection->keys.items[n] : NULL;
        }
        ascend(self);
    } else if (value.kind != VALUE_NONE) {
        reject(self, job->call.function->signature.span, NULL, "`%s` cannot return %s to its caller",
               job->call.function->signature.name, describe(self, value));
    }
}

static Tensor *input_of(const Job *job, const Argument *argument) {
    return job->self.graph->inputs.items[argument->input].tensor;
}

static void describe_writes(Job *job) {
    Elaborator *self = &job->self;
    Map stored_cells = {.arena = self->arena};
    FOR_EACH (tensor, job->tensors) {
        Argument *argument = tensor->argument;
        const Cell *cell = tensor->value.view->cell;
        argument->is_written &= cell->version != cell->input;
        if (!argument->is_written)
            continue;
        if (argument->overlap_group > 0 && !holds(job->joined_groups, argument->overlap_group)) {
            PUSH(self->arena, &job->joined_groups, argument->overlap_group);
            fail_again(self->context);
        }
        if (!has_distinct_elements(argument->rank, argument->shape, argument->strides) &&
            !tensor->value.view->may_overlap)
            reject(self, cell->version->producer->span, "pass a copy",
                   "cannot write to `%s`: some of the argument's elements are the same element", tensor->name);
        if (map_add(&stored_cells, cell))
            add_output(self, cell->version, PHASE_FORWARD, argument->input);
        PUSH(self->arena, &job->outcomes, (Outcome){cell->version, &argument->seed});
    }
}

/* Gradients. */

/* Keeps the tensors that are floats and have a seed, and adds those seeds to the request. */
static Tensors keep_seeded(Job *job, Tensors tensors, Value seeds, GradientRequest *request) {
    Elaborator *self = &job->self;
    if (seeds.kind != VALUE_TUPLE || seeds.collection->items.count != tensors.count)
        reject(self, request->span, NULL, "this derivative needs %d seeds, but is given %s", tensors.count,
               describe(self, seeds));
    Tensors kept = {0};
    for (int n = 0; n < tensors.count; n++) {
        Tensor *tensor = tensors.items[n];
        Value seed = seeds.collection->items.items[n];
        if (!is_given(seed) || !dtype_is_float(tensor->dtype))
            continue;
        if (seed.kind != VALUE_TENSOR || !same_shape(self, seed.view->shape, room_for_shape(self, tensor->shape)))
            reject(self, request->span, NULL, "seed %d must have shape %s, but it is %s", n,
                   describe_shape(self, tensor->shape), describe(self, seed));
        for (int axis = 0; axis < tensor->shape.count; axis++)
            if (depends_on_data(self, tensor->shape.items[axis]))
                seed.view =
                    narrow_view(self, seed.view, axis, index_constant(self->builder, 0), tensor->shape.items[axis]);
        PUSH(self->arena, &kept, tensor);
        PUSH(self->arena, &request->seeds, emit_cast(self, materialize(self, seed.view), tensor->dtype));
    }
    return kept;
}

/* Turns the function so far into its derivative. See Call. */
static Value take_derivative(Job *job, int order, Value seeds, int argument_count) {
    Elaborator *self = &job->self;
    GradientRequest request = {.span = job->call.function->signature.span};
    FOR_EACH (outcome, job->outcomes) {
        *outcome->seed = -1;
        PUSH(self->arena, &request.outputs, outcome->tensor);
    }
    for (int n = 0; n < argument_count; n++)
        if (job->tensors.items[n].argument->differentiated >> order & 1)
            PUSH(self->arena, &request.wanted, input_of(job, job->tensors.items[n].argument));
    Tensors derivatives;
    int tangents = seeds.kind == VALUE_DICT ? find_key(seeds, "tangents") : -1;
    if (tangents >= 0) {
        request.wanted = keep_seeded(job, request.wanted, seeds.collection->items.items[tangents], &request);
        derivatives = differentiate_forward(self->builder, self->at.nodes, request);
    } else {
        request.outputs = keep_seeded(job, request.outputs, seeds, &request);
        derivatives = differentiate(self->builder, self->at.nodes, request);
    }
    Values results = {0};
    FOR_EACH (derivative, derivatives)
        PUSH(self->arena, &results, *derivative ? tensor_value(self, *derivative) : NONE_VALUE);
    return collection_value(self, VALUE_TUPLE, results);
}

static bool wants_gradient(const Argument *argument) {
    return argument->wants_gradient && dtype_is_float(argument->dtype);
}

static void add_backward_phase(Job *job) {
    Elaborator *self = &job->self;
    GradientRequest request = {.span = job->call.function->signature.span};
    Map sources = {.arena = self->arena}, dependents = {.arena = self->arena};
    FOR_EACH (tensor, job->tensors)
        if (wants_gradient(tensor->argument)) {
            PUSH(self->arena, &request.wanted, input_of(job, tensor->argument));
            map_add(&dependents, input_of(job, tensor->argument));
        }
    if (request.wanted.count == 0)
        return;
    FOR_EACH (outcome, job->outcomes)
        map_add(&sources, outcome->tensor);
    mark_sources(self->arena, self->graph->nodes, &sources);
    mark_dependents(self->arena, self->graph->nodes, &sources, &dependents);
    FOR_EACH (outcome, job->outcomes) {
        if (!map_get(&dependents, outcome->tensor))
            continue;
        Tensor *seed = tensor_like(self->builder, outcome->tensor);
        seed->name = format_string(self->arena, "d_%s", seed->name);
        *outcome->seed = add_input(self, seed, PHASE_BACKWARD);
        PUSH(self->arena, &request.outputs, outcome->tensor);
        PUSH(self->arena, &request.seeds, seed);
    }
    if (request.outputs.count == 0)
        return;
    Tensor **gradient = differentiate(self->builder, self->at.nodes, request).items;
    FOR_EACH (tensor, job->tensors)
        if (wants_gradient(tensor->argument) && *gradient++)
            tensor->argument->gradient = add_output(self, gradient[-1], PHASE_BACKWARD, -1);
}

/* Trying. */

static void try_call(Context *context, void *data) {
    Job *job = data;
    Elaborator *self = &job->self;
    const Signature *signature = &job->call.function->signature;
    Builder *builder = job->builder;
    Graph *graph = NEW(&context->arena, Graph);
    builder->slot_count = builder->tensor_count = 0;
    *graph = (Graph){.builder = builder, .name = signature->name};
    *self = (Elaborator){context, &context->arena,      builder,
                         graph,   .sizes = self->sizes, .is_derivative = job->call.order > 0};
    self->at = (Place){.statement = signature->span, .nodes = &graph->nodes, .guard = expr_bool(builder, true)};
    job->tensors.count = job->outcomes.count = 0;
    begin_sizes(self);

    int count = signature->parameters.count;
    Value *arguments = NEW_ARRAY(self->arena, Value, count + job->call.order);
    int *tensors_before = NEW_ARRAY(self->arena, int, count + job->call.order);
    for (int n = 0; n < count + job->call.order; n++) {
        const Parameter *parameter = n < count ? &signature->parameters.items[n] : NULL;
        tensors_before[n] = job->tensors.count;
        arguments[n] = argument_value(job, &job->call.arguments[n], parameter ? parameter->name : "seed");
    }
    describe_result(job, inline_call(self, NOWHERE, job->call.function, arguments), &job->result);
    describe_writes(job);
    if (self->sizes.has_learned)
        return;
    for (int order = 0; order < job->call.order; order++) {
        Value gradients = take_derivative(job, order, arguments[count + order], tensors_before[count + order]);
        graph->outputs.count = job->outcomes.count = 0;
        FOR_EACH (tensor, job->tensors)
            tensor->argument->is_written = false;
        describe_result(job, gradients, &job->result);
    }
    add_backward_phase(job);
    replace_lengths(self);
    if (job->call.safe_terms > 0 && self->sizes.symbols.count)
        limit_sums(self, graph->nodes, index_constant(builder, 1), job->call.safe_terms);
    finish_sizes(self);
}

Elaboration elaborate(Context *context, Call call) {
    enum { MOST_TRIES = 100 };
    Job *job = NEW(&context->arena, Job);
    job->call = call;
    job->builder = NEW(&context->arena, Builder);
    *job->builder = (Builder){.context = context, .arena = &context->arena};
    const Signature *signature = &call.function->signature;
    Sizes *sizes = &job->self.sizes;
    for (int n = 0; n < signature->parameters.count + call.order; n++)
        declare_sizes(&context->arena, sizes, &call.arguments[n],
                      n < signature->parameters.count ? signature->parameters.items[n].name : "seed");

    for (int earlier_errors = context->errors.count, tries = 1;; context->errors.count = earlier_errors, tries++) {
        int joined = job->joined_groups.count;
        if (attempt(context, try_call, job) && !sizes->has_learned)
            return (Elaboration){job->self.graph, job->result};
        if (context->out_of_memory)
            fail_again(context);
        if (joined < job->joined_groups.count || (sizes->has_learned && tries < MOST_TRIES))
            continue;
        /* An error is reported for constant sizes. It is clearer, and may even go away. */
        bool has_error = context->errors.count > earlier_errors;
        Span span = has_error ? context->errors.items[earlier_errors].span : signature->span;
        if (!fix_all_sizes(job->builder, sizes, span) && !sizes->has_learned)
            fail_again(context);
    }
}
