/* Decodes frozen weights of 8 bits and fewer where they are read. Left alone, they would be decoded once and kept wide,
 * and a product with few rows takes as long as reading its weights does.
 *   before: w[j, k] = (q[j, k // 2] >> 4 * (k % 2) & 15) * s[j, k // 32];  y[j] = sum(x[k] * w[j, k])
 *   after:  y[j] = sum(x[k] * ((q[j, k // 2] >> 4 * (k % 2) & 15) * s[j, k // 32])) */
#include "graph_passes/passes.h"

#include "cost/cycles.h"
#include "graph_passes/edit.h"
#include "graph_passes/prune.h"
#include "graph_passes/quantized.h"

/* Small tensors, such as biases and depthwise filters, are decoded once while they add no more than this share. */
static const double spare_share = 0.1;
/* A formula with more operations than this is no decoding. That of an 8-bit float has about 40. */
enum { LONGEST_DECODING = 100 };

typedef struct {
    Builder *builder;
    Map frozen;
    Map formulas; /* For an elementwise frozen tensor: its value, with those of any others that it reads put in. */
    double spare_bytes, small_bytes;
} Decoder;

static const Expr *formula_at(Builder *builder, const Expr *load, void *data) {
    const Decoder *decoder = data;
    const Expr *formula = load->op == OP_LOAD ? map_get(&decoder->formulas, load->tensor) : NULL;
    return formula ? expr_substitute(builder, formula, load->tensor->producer->axes, load->operands.items) : load;
}

/* Whether the formula reads mostly codes, and all that it reads is well below the size of its result. */
static bool widens_codes(Arena *arena, const Expr *formula, const Tensor *result) {
    Exprs loads = {0};
    expr_collect_loads(arena, formula, &loads);
    Map seen = {.arena = arena};
    double bytes = 0, code_bytes = 0;
    FOR_EACH (load, loads)
        if (map_add(&seen, (*load)->tensor)) {
            bytes += typical_bytes((*load)->tensor);
            code_bytes += dtype_is_byte((*load)->dtype) ? typical_bytes((*load)->tensor) : 0;
        }
    return code_bytes >= bytes / 4 && code_bytes > 0 && typical_bytes(result) > 1.2 * bytes;
}

static const Expr *decode_load(Builder *builder, const Expr *load, void *data) {
    Decoder *decoder = data;
    Tensor *tensor = load->tensor;
    const Expr *formula = map_get(&decoder->formulas, tensor);
    if (!formula || !formula->has_load || tensor->is_kept)
        return load;
    double bytes = typical_bytes(tensor);
    if (bytes <= decoder->small_bytes && bytes <= decoder->spare_bytes) {
        decoder->spare_bytes -= bytes;
        tensor->is_kept = true;
        return load;
    }
    return widens_codes(builder->arena, formula, tensor) ? formula_at(builder, load, decoder) : load;
}

void keep_weights_packed(Plan *plan) {
    Builder *builder = plan->builder;
    Arena *arena = builder->arena;
    double frozen_bytes = 0;
    bool has_frozen_codes = false;
    FOR_EACH (input, plan->graph->inputs)
        if (input->phase == PHASE_PREPARE) {
            frozen_bytes += typical_bytes(input->tensor);
            has_frozen_codes |= dtype_is_byte(input->tensor->dtype);
        }
    if (!has_frozen_codes)
        return;
    Decoder decoder = {builder,
                       frozen_tensors(plan->graph),
                       {.arena = arena},
                       spare_share * frozen_bytes,
                       (double)plan->target->memories.items[0].bytes};
    Nodes all = {0};
    collect_nodes(arena, plan->graph->nodes, &all);
    FOR_EACH (item, all) {
        Node *node = *item;
        if (node->kind == NODE_LOOP || node->kind == NODE_CHECK)
            continue;
        if (!map_get(&decoder.frozen, node->result)) {
            rewrite_loads(builder, node, decode_load, &decoder);
        } else if (is_pointwise(node)) {
            const Expr *formula = expr_rewrite(builder, node->value, formula_at, &decoder);
            if (expr_parts(arena, formula).count <= LONGEST_DECODING)
                map_put(&decoder.formulas, node->result, formula);
        }
    }
    prune_graph(plan->graph);
}
