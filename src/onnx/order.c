/* Sorts a graph's nodes. ONNX asks for them in order, but tools that add nodes often append them, and ONNX Runtime
 * takes any order. */
#include "onnx/model.h"
#include "onnx/names.h"

typedef struct {
    const Onnx__NodeProto *proto;
    Names unvisited; /* What it reads, itself or in its subgraphs. */
    bool is_reached;
} Vertex;

static void add_outer_names(Arena *arena, Names *names, const Onnx__GraphProto *graph);

static void add_read_names(Arena *arena, Names *names, const Onnx__NodeProto *node) {
    for (size_t n = 0; n < node->n_input; n++)
        PUSH(arena, names, node->input[n]);
    for (size_t n = 0; n < node->n_attribute; n++)
        if (node->attribute[n]->g)
            add_outer_names(arena, names, node->attribute[n]->g);
}

static void note_name(Map *table, const char *name, void *value) {
    if (name && *name)
        *name_slot(table, name) = value;
}

/* Adds the names that a subgraph reads and does not define. */
static void add_outer_names(Arena *arena, Names *names, const Onnx__GraphProto *graph) {
    Map defined = {.arena = arena};
    Names read = {0};
    for (size_t n = 0; n < graph->n_input; n++)
        note_name(&defined, graph->input[n]->name, &defined);
    for (size_t n = 0; n < graph->n_initializer; n++)
        note_name(&defined, graph->initializer[n]->name, &defined);
    for (size_t n = 0; n < graph->n_node; n++) {
        add_read_names(arena, &read, graph->node[n]);
        for (size_t output = 0; output < graph->node[n]->n_output; output++)
            note_name(&defined, graph->node[n]->output[output], &defined);
    }
    for (size_t n = 0; n < graph->n_output; n++)
        PUSH(arena, &read, graph->output[n]->name);
    FOR_EACH (name, read)
        if (*name && !*name_slot(&defined, *name))
            PUSH(arena, names, *name);
}

/* A depth-first search, whose stack is a list because a chain may be as long as the model. An edge that closes a cycle
 * is ignored here, and the reader then finds a name that is not defined. */
const Onnx__NodeProto **onnx_sorted_nodes(Arena *arena, Onnx__NodeProto *const *nodes, size_t count) {
    Vertex *vertices = NEW_ARRAY(arena, Vertex, count);
    Map producers = {.arena = arena};
    for (size_t n = 0; n < count; n++) {
        vertices[n].proto = nodes[n];
        add_read_names(arena, &vertices[n].unvisited, nodes[n]);
        for (size_t output = 0; output < nodes[n]->n_output; output++)
            note_name(&producers, nodes[n]->output[output], &vertices[n]);
    }
    LIST(const Onnx__NodeProto *) sorted = {0};
    LIST(Vertex *) path = {0};
    for (size_t n = 0; n < count; n++) {
        if (!vertices[n].is_reached)
            PUSH(arena, &path, &vertices[n]);
        while (path.count > 0) {
            Vertex *last = path.items[path.count - 1];
            last->is_reached = true;
            if (last->unvisited.count == 0) {
                PUSH(arena, &sorted, last->proto);
                path.count--;
                continue;
            }
            Vertex *producer = *name_slot(&producers, last->unvisited.items[--last->unvisited.count]);
            if (producer && !producer->is_reached)
                PUSH(arena, &path, producer);
        }
    }
    return sorted.items;
}
