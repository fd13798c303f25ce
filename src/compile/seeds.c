#include "compile/seeds.h"

#include "grad/activity.h"
#include "grad/grad.h"
#include "graph_passes/check_finite.h"
#include "ir/rewrite.h"

typedef struct {
    const Tensor *source, *result;
} GradientLink;

typedef LIST(GradientLink) GradientLinks;

static void add_link(Arena *arena, GradientLinks *links, const Tensor *source, const Tensor *result) {
    if (source && dtype_is_float(source->dtype) && dtype_is_float(result->dtype))
        PUSH(arena, links, (GradientLink){source, result});
}

static void link_loads(Arena *arena, GradientLinks *links, const Node *node) {
    Exprs parts = expr_parts(arena, node->value);
    Map reached = {.arena = arena};
    map_add(&reached, node->value);
    for (int n = parts.count - 1; n >= 0; n--) {
        const Expr *x = parts.items[n];
        if (!map_get(&reached, x) || !dtype_is_float(x->dtype) || x->op == OP_DETACH || x->op == OP_BITCAST)
            continue;
        if (x->op == OP_LOAD)
            add_link(arena, links, x->tensor, node->result);
        FOR_EACH (operand, x->operands)
            map_add(&reached, *operand);
    }
}

static void collect_links(Arena *arena, GradientLinks *links, Nodes nodes) {
    FOR_EACH (item, nodes) {
        const Node *node = *item;
        if (node->rule) {
            FOR_EACH (operand, node->rule->operands)
                add_link(arena, links, *operand, node->result);
        } else if (node->result) {
            add_link(arena, links, node->base, node->result);
            link_loads(arena, links, node);
        }
        FOR_EACH (carry, node->carries)
            add_link(arena, links, carry->initial, carry->current);
        collect_links(arena, links, node->body);
        FOR_EACH (carry, node->carries) {
            add_link(arena, links, carry->next, carry->current);
            add_link(arena, links, carry->current, carry->result);
        }
    }
}

typedef enum { TO_RESULTS, TO_SOURCES } Direction;

/* Adds to the set all that is linked to it. One round is enough, but for what loops carry. */
static void follow_links(const Graph *graph, Direction direction, Map *set) {
    GradientLinks links = {0};
    if (set->count)
        collect_links(set->arena, &links, graph->nodes);
    for (size_t known = 0; known != set->count;) {
        known = set->count;
        for (int n = 0; n < links.count; n++) {
            GradientLink link = links.items[direction == TO_RESULTS ? n : links.count - 1 - n];
            if (map_get(set, direction == TO_RESULTS ? link.source : link.result))
                map_add(set, direction == TO_RESULTS ? link.result : link.source);
        }
    }
}

/* A result, or a written argument's new value. NULL for any other port. */
static Tensor *outcome_of(const Graph *graph, const Port *port) {
    if (port->result)
        return port->view_of < 0 ? graph->outputs.items[port->result->output].tensor : NULL;
    FOR_EACH (output, graph->outputs)
        if (port->argument->is_written && output->input == port->argument->input)
            return output->tensor;
    return NULL;
}

static Tensor *input_of(const Graph *graph, const Port *port) {
    return port->result || port->argument->input < 0 ? NULL : graph->inputs.items[port->argument->input].tensor;
}

static bool wants_gradient(const Port *port) {
    return !port->result && port->argument->wants_gradient;
}

static int elaborated_seed(const Port *port) {
    if (port->view_of >= 0)
        return -1;
    return port->result ? port->result->seed : port->argument->seed;
}

void find_seeded_ports(Specialization *specialization, const Graph *graph) {
    Map linked = {.arena = graph->builder->arena};
    FOR_EACH (port, specialization->ports)
        if (wants_gradient(port))
            map_add(&linked, input_of(graph, port));
    follow_links(graph, TO_RESULTS, &linked);
    FOR_EACH (port, specialization->ports) {
        const Tensor *outcome = outcome_of(graph, port);
        port->takes_seed = outcome && map_get(&linked, outcome);
    }
}

/* Even an unused node would stay if it held a check. */
static void remove_readers_of_seeds(Graph *graph) {
    Arena *arena = graph->builder->arena;
    Map late = {.arena = arena};
    FOR_EACH (input, graph->inputs)
        if (input->phase == PHASE_BACKWARD)
            map_add(&late, input->tensor);
    Nodes kept = {0};
    FOR_EACH (node, graph->nodes) {
        Tensors operands = node_operands(arena, *node), results = node_results(arena, *node);
        bool is_late = false;
        FOR_EACH (operand, operands)
            is_late |= map_get(&late, *operand) != NULL;
        for (int n = 0; is_late && n < results.count; n++)
            map_add(&late, results.items[n]);
        if (!is_late)
            PUSH(arena, &kept, *node);
    }
    graph->nodes = kept;
}

/* Returns a gradient or NULL for each argument port. */
static Tensor **find_gradients(const Specialization *specialization, Graph *graph, const BackwardRole *roles) {
    Arena *arena = graph->builder->arena;
    Tensor **gradients = NEW_ARRAY(arena, Tensor *, specialization->argument_count);
    GradientRequest request = {.span = function_signature(specialization->function->definition)->span};
    bool lacks_seeds = false;
    for (int n = 0; n < specialization->ports.count; n++) {
        const Port *port = &specialization->ports.items[n];
        if (wants_gradient(port))
            PUSH(arena, &request.wanted, input_of(graph, port));
        if (wants_gradient(port) && port->argument->gradient >= 0)
            gradients[n] = graph->outputs.items[port->argument->gradient].tensor;
        if (elaborated_seed(port) < 0)
            continue;
        lacks_seeds |= !roles[n].is_seeded;
        if (roles[n].is_seeded) {
            PUSH(arena, &request.outputs, outcome_of(graph, port));
            PUSH(arena, &request.seeds, graph->inputs.items[elaborated_seed(port)].tensor);
        }
    }
    if (!lacks_seeds)
        return gradients;
    remove_readers_of_seeds(graph);
    Tensor **next = differentiate(graph->builder, &graph->nodes, request).items;
    for (int n = 0; n < specialization->argument_count; n++)
        if (wants_gradient(&specialization->ports.items[n]))
            gradients[n] = *next++;
    return gradients;
}

/* Seeds are the last inputs. */
static void list_seeds(const Specialization *specialization, Graph *graph, BackwardRole *roles) {
    Arena *arena = graph->builder->arena;
    const Input *elaborated = arena_copy(arena, graph->inputs.items, sizeof(Input) * (size_t)graph->inputs.count);
    while (graph->inputs.count && graph->inputs.items[graph->inputs.count - 1].phase == PHASE_BACKWARD)
        graph->inputs.count--;
    for (int n = 0; n < specialization->ports.count; n++) {
        int seed = roles[n].is_seeded ? elaborated_seed(&specialization->ports.items[n]) : -1;
        roles[n].seed = seed < 0 ? -1 : graph->inputs.count;
        if (seed >= 0)
            PUSH(arena, &graph->inputs, elaborated[seed]);
    }
}

/* Gradients are the last outputs. */
static void list_gradients(const Specialization *specialization, Graph *graph, BackwardRole *roles,
                           Tensor **gradients) {
    Builder *builder = graph->builder;
    Map linked = {.arena = builder->arena}, sources = {.arena = builder->arena};
    for (int n = 0; n < specialization->ports.count; n++)
        if (roles[n].is_seeded)
            map_add(&linked, outcome_of(graph, &specialization->ports.items[n]));
    follow_links(graph, TO_SOURCES, &linked);
    while (graph->outputs.count && graph->outputs.items[graph->outputs.count - 1].phase == PHASE_BACKWARD)
        graph->outputs.count--;
    for (int n = 0; n < specialization->ports.count; n++) {
        const Port *port = &specialization->ports.items[n];
        const Tensor *input = input_of(graph, port);
        roles[n].gradient = -1;
        if (!wants_gradient(port))
            continue;
        /* Nothing reads an empty cache that is joined to the new keys, but it has a gradient as a longer one does. */
        if (!map_get(&linked, input) && !(linked.count && expr_is(tensor_size(builder, input), 0)))
            continue;
        if (!gradients[n])
            gradients[n] = add_fill(
                builder, &graph->nodes, function_signature(specialization->function->definition)->span,
                format_string(builder->arena, "d_%s", input->name), input->shape, expr_real(builder, input->dtype, 0));
        roles[n].gradient = graph->outputs.count;
        PUSH(builder->arena, &graph->outputs, (Output){gradients[n], PHASE_BACKWARD, -1});
        map_add(&sources, gradients[n]);
    }
    if (sources.count)
        mark_sources(builder->arena, graph->nodes, &sources);
    for (int n = 0; n < specialization->argument_count; n++) {
        const Tensor *input = input_of(graph, &specialization->ports.items[n]);
        roles[n].is_source = input && map_get(&sources, input);
    }
}

static void mark_tensors_on_device(const Specialization *specialization, Graph *graph, const BackwardRole *roles) {
    bool *inputs = NEW_ARRAY(graph->builder->arena, bool, graph->inputs.count);
    bool *outputs = NEW_ARRAY(graph->builder->arena, bool, graph->outputs.count);
    for (int n = 0; n < specialization->ports.count; n++) {
        const Port *port = &specialization->ports.items[n];
        if (port->view_of >= 0 || !(port->result || port->argument->on_device))
            continue;
        int output = port->result ? port->result->output : roles[n].gradient;
        if (roles[n].seed >= 0)
            inputs[roles[n].seed] = true;
        if (output >= 0)
            outputs[output] = true;
        if (!port->result && port->argument->input >= 0)
            inputs[port->argument->input] = true;
    }
    graph->inputs_on_device = inputs;
    graph->outputs_on_device = outputs;
}

void fit_backward_phase(const Specialization *specialization, Graph *graph, BackwardRole *roles) {
    Tensor **gradients = find_gradients(specialization, graph, roles);
    list_seeds(specialization, graph, roles);
    list_gradients(specialization, graph, roles, gradients);
    if (specialization->results_on_device)
        mark_tensors_on_device(specialization, graph, roles);
    if (specialization->function->checks_finite) /* Only now is the backward phase final. */
        check_finite(graph);
}
