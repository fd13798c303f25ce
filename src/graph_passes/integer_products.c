/* Turns a sum of products of quantised values into one of their bare codes, in the dtypes that the target's dot
 * instruction takes. Zero points and scales move to an epilogue. The integer sums are exact.
 *   before: y[i, j] = sum(((a[i, k] - u) * s) * ((b[k, j] - v[j]) * t[j]))
 *   after:  y[i, j] = (sum(a[i, k] * b[k, j]) - u * sum(b[k, j]) - v[j] * sum(a[i, k] - u)) * (s * t[j])
 * A code of the wrong signedness has its top bit flipped, which moves it and its zero point by 128. */
#include "graph_passes/passes.h"

#include "graph_passes/edit.h"
#include "graph_passes/quantized.h"
#include "graph_passes/requantization.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/loop.h"

/* With fewer, most of an instruction would be padding. */
enum { FEWEST_COLUMNS = 4, FEWEST_TERMS = 4 };

typedef struct {
    Builder *builder;
    const Instruction *instruction;
    Recognizer *recognizer;
    Requantizer requantizer;
    bool has_rewritten;
} Rewriting;

/* sum(scale * input * weight if guard) */
typedef struct {
    Quantized sides[2]; /* By role. */
    const Expr *guard, *scale;
} Term;

/* The instruction with the narrowest operands that sums products of codes exactly, or NULL. */
static const Instruction *dot_instruction(const Target *target) {
    const Instruction *best = NULL;
    FOR_EACH (instruction, target->instructions)
        if (instruction->operands[ROLE_ACCUMULATOR].dtype == DTYPE_I32 &&
            (!best ||
             dtype_bytes(instruction->operands[ROLE_WEIGHT].dtype) < dtype_bytes(best->operands[ROLE_WEIGHT].dtype)))
            best = instruction;
    return best;
}

/* Matching. */

static bool take_factors(Rewriting *rewriting, const Node *node, const Expr *product, Term *term) {
    Builder *builder = rewriting->builder;
    Exprs factors = {0};
    expr_flatten(builder->arena, product, OP_MULTIPLY, &factors);
    int count = 0;
    FOR_EACH (factor, factors) {
        const Expr *scale = *factor;
        if (expr_uses_any(*factor, node->reduced)) {
            Quantized form = count < 2 ? find_quantized(rewriting->recognizer, *factor) : (Quantized){0};
            /* An infinite scale makes NaN of some terms, so it must not leave the sum. */
            if (!form.code || expr_uses_any(form.zero, node->reduced) ||
                (form.scale && !is_moderate(rewriting->recognizer, form.scale)))
                return false;
            term->sides[count++] = form;
            scale = form.scale;
        }
        if (scale)
            term->scale = expr_binary(builder, OP_MULTIPLY, term->scale, scale);
    }
    return count == 2 && !expr_uses_any(term->scale, node->reduced);
}

/* The points of those indices that move `first`, and that do or do not move `second`. */
static double points_of(Exprs indices, const Expr *first, const Expr *second, bool is_shared) {
    double points = 1;
    FOR_EACH (index, indices)
        if (expr_uses(first, *index) && expr_uses(second, *index) == is_shared)
            points *= typical_value((*index)->extent);
    return points;
}

/* How well a side would serve as the instruction's weight. A frozen one is packed once. */
static int merit_as_weight(const Rewriting *rewriting, const Node *node, const Expr *code, const Expr *other) {
    if (reads_only(rewriting->builder->arena, code, &rewriting->recognizer->frozen))
        return 4;
    if (points_of(node->axes, code, other, false) < FEWEST_COLUMNS)
        return 0;
    return 1 + (code->dtype == rewriting->instruction->operands[ROLE_WEIGHT].dtype) +
           expr_uses(code, node->axes.items[node->axes.count - 1]);
}

/* Returns false unless it is a product of matrices. A depthwise convolution, for one, is quicker in floats. */
static bool assign_roles(const Rewriting *rewriting, const Node *node, Term *term) {
    Quantized first = term->sides[0], second = term->sides[1];
    bool is_first_weight = merit_as_weight(rewriting, node, first.code, second.code) >
                           merit_as_weight(rewriting, node, second.code, first.code);
    term->sides[ROLE_WEIGHT] = is_first_weight ? first : second;
    term->sides[ROLE_INPUT] = is_first_weight ? second : first;
    const Expr *weight = term->sides[ROLE_WEIGHT].code, *input = term->sides[ROLE_INPUT].code;
    return points_of(node->axes, weight, input, false) >= FEWEST_COLUMNS &&
           points_of(node->reduced, weight, input, true) >= FEWEST_TERMS;
}

/* A sum in i32 wraps round in the same way before and after. Any other must be known to fit. */
static bool fits_totals(const Node *node, const Term *term) {
    double most = largest_steps(term->sides[0]) * largest_steps(term->sides[1]);
    FOR_EACH (index, node->reduced)
        most *= (double)(*index)->extent->max;
    return node->value->dtype == DTYPE_I32 || most <= INT32_MAX;
}

static bool match_term(Rewriting *rewriting, const Node *node, Term *term) {
    Builder *builder = rewriting->builder;
    const Expr *product = node->value;
    if (node->kind != NODE_DEFINE || node->reducer != OP_ADD || dtype_bytes(product->dtype) < 4 ||
        !have_fixed_extents(node->reduced))
        return false;
    *term = (Term){.guard = expr_bool(builder, true), .scale = expr_integer(builder, product->dtype, 1)};
    if (product->op == OP_SELECT && expr_is(product->operands.items[2], 0)) {
        term->guard = product->operands.items[0];
        product = product->operands.items[1];
    }
    if (product->op != OP_MULTIPLY || !take_factors(rewriting, node, product, term))
        return false;
    /* Where a guard excludes every term the total is 0, and the scale could be infinite or read from out of bounds. */
    bool is_finite =
        !dtype_is_float(product->dtype) || (!term->scale->has_load && is_moderate(rewriting->recognizer, term->scale));
    return (expr_is(term->guard, true) || is_finite) && assign_roles(rewriting, node, term) && fits_totals(node, term);
}

/* Rewriting. */

static void flip_sign(Builder *builder, Nodes *nodes, const Node *node, Quantized *form, DType dtype) {
    const Expr *code = form->code, *top_bit = expr_integer(builder, dtype, 128);
    if (code->op == OP_LOAD) {
        Exprs axes = axes_for(builder, code->tensor->shape);
        const Expr *same_bits = expr_cast(builder, expr_load(builder, code->tensor, axes.items), dtype);
        Tensor *flipped = add_define(builder, nodes, node->span, code->tensor->name, axes,
                                     expr_binary(builder, OP_XOR, same_bits, top_bit));
        form->code = expr_load(builder, flipped, code->operands.items);
    } else {
        form->code = expr_binary(builder, OP_XOR, expr_cast(builder, code, dtype), top_bit);
    }
    form->zero =
        expr_binary(builder, OP_ADD, form->zero, expr_integer(builder, DTYPE_I32, dtype == DTYPE_U8 ? 128 : -128));
}

/* The sum of `x` over the node's reduced indices, where the term's guard holds. */
static const Expr *summed(Builder *builder, Nodes *nodes, const Node *node, const Term *term, const Expr *x) {
    x = expr_select(builder, term->guard, x, expr_integer(builder, DTYPE_I32, 0));
    return define_beside(builder, nodes, node, "sums", node->reduced, x);
}

static const Expr *product_of_codes(Builder *builder, const Expr *input, const Expr *weight) {
    return expr_binary(builder, OP_MULTIPLY, expr_cast(builder, input, DTYPE_I32),
                       expr_cast(builder, weight, DTYPE_I32));
}

/* A convolution of an image with 3 channels has no run of 4 terms. If its filters get zeros that make their rows whole
 * runs, the instruction reads the image where it is. Returns the index along those rows, or NULL. */
static const Expr *ragged_window(const Rewriting *rewriting, const Node *node, const Term *term) {
    const Expr *input = term->sides[ROLE_INPUT].code, *window = NULL;
    int64_t depth = rewriting->instruction->sizes[DIMENSION_DEPTH], longest = 0;
    if (input->op != OP_LOAD || !expr_is(term->guard, true) || rewriting->recognizer->plan->target->scratchpads.count)
        return NULL;
    const Expr *last = input->operands.items[input->operands.count - 1];
    FOR_EACH (index, node->reduced) {
        if (!expr_is_constant((*index)->extent) || (*index)->extent->max % depth == 0)
            return NULL;
        longest = (*index)->extent->max > longest ? (*index)->extent->max : longest;
        if (index_coefficient(last, *index) == 1 && expr_uses_any(last, node->axes))
            window = *index;
    }
    return window && divide_up(window->extent->max, depth) * depth > longest ? window : NULL;
}

static const Expr *total_of_whole_runs(const Rewriting *rewriting, Nodes *nodes, const Node *node, const Term *term,
                                       const Expr *window) {
    Builder *builder = rewriting->builder;
    const Expr *input = term->sides[ROLE_INPUT].code, *weight = term->sides[ROLE_WEIGHT].code;
    int64_t depth = rewriting->instruction->sizes[DIMENSION_DEPTH], extra = depth - window->extent->max % depth;
    Exprs shape = exprs_copy(builder->arena, input->tensor->shape);
    const Expr *width = shape.items[shape.count - 1];
    shape.items[shape.count - 1] = index_offset(builder, width, extra);
    Exprs axes = axes_for(builder, shape);
    const Expr *copy =
        expr_select(builder, index_less(builder, axes.items[axes.count - 1], width),
                    expr_load(builder, input->tensor, axes.items), expr_integer(builder, input->dtype, 0));
    Tensor *wider = add_define(builder, nodes, node->span, input->tensor->name, axes, copy);
    wider->is_kept = true;

    const Expr *longer = index_variable(builder, window->name, index_offset(builder, window->extent, extra));
    input = expr_substitute_one(builder, expr_load(builder, wider, input->operands.items), window, longer);
    weight = expr_select(builder, index_less(builder, longer, window->extent),
                         expr_substitute_one(builder, weight, window, longer), expr_integer(builder, weight->dtype, 0));
    Exprs reduced = exprs_copy(builder->arena, node->reduced);
    reduced.items[exprs_find(reduced, window)] = longer;
    return define_beside(builder, nodes, node, node->result->name, reduced, product_of_codes(builder, input, weight));
}

/* What the zero points add to the sum of the bare codes' products. */
static const Expr *excess_of(Builder *builder, Nodes *nodes, const Node *node, const Term *term) {
    Quantized input = term->sides[ROLE_INPUT], weight = term->sides[ROLE_WEIGHT];
    const Expr *excess = expr_integer(builder, DTYPE_I32, 0);
    if (!expr_is(input.zero, 0)) {
        const Expr *sums = summed(builder, nodes, node, term, expr_cast(builder, weight.code, DTYPE_I32));
        excess = define_beside(builder, nodes, node, "excess", (Exprs){0},
                               expr_binary(builder, OP_MULTIPLY, input.zero, sums));
    }
    if (expr_is(weight.zero, 0))
        return excess;
    const Expr *steps = expr_binary(builder, OP_SUBTRACT, expr_cast(builder, input.code, DTYPE_I32), input.zero);
    return expr_binary(builder, OP_ADD, excess,
                       expr_binary(builder, OP_MULTIPLY, weight.zero, summed(builder, nodes, node, term, steps)));
}

/* All else is defined before the product, so that its epilogue can read it. */
static void rewrite(Rewriting *rewriting, Nodes *nodes, Node *node, const Term *term) {
    Builder *builder = rewriting->builder;
    const Expr *excess = excess_of(builder, nodes, node, term), *window = ragged_window(rewriting, node, term);
    const Expr *scale = define_beside(builder, nodes, node, "scale", (Exprs){0}, term->scale);
    const Expr *product = product_of_codes(builder, term->sides[ROLE_INPUT].code, term->sides[ROLE_WEIGHT].code);
    const Expr *total = window ? total_of_whole_runs(rewriting, nodes, node, term, window)
                               : summed(builder, nodes, node, term, product);
    total = expr_cast(builder, expr_binary(builder, OP_SUBTRACT, total, excess), node->value->dtype);
    node->value = expr_binary(builder, OP_MULTIPLY, total, scale);
    node->reduced = (Exprs){0};
    node->reducer = OP_NONE;
    note_scaled_total(&rewriting->requantizer, node, total, term->scale);
}

/* Appends to `nodes` what the new form of the node reads. */
static void consider(Rewriting *rewriting, Nodes *nodes, Node *node) {
    Builder *builder = rewriting->builder;
    Term term;
    rewriting->recognizer->added = (Nodes){0};
    if (!match_term(rewriting, node, &term))
        return;
    Nodes added = rewriting->recognizer->added;
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++) {
        DType wanted = rewriting->instruction->operands[role].dtype;
        if (dtype_is_byte(wanted) && wanted != term.sides[role].code->dtype)
            flip_sign(builder, &added, node, &term.sides[role], wanted);
    }
    if (!added.count && node->value->dtype == DTYPE_I32 && expr_is(term.scale, 1) && expr_is(term.sides[0].zero, 0) &&
        expr_is(term.sides[1].zero, 0))
        return;
    FOR_EACH (definition, added)
        PUSH(builder->arena, nodes, *definition);
    rewrite(rewriting, nodes, node, &term);
    rewriting->has_rewritten = true;
}

static void rewrite_block(Rewriting *rewriting, Nodes *block) {
    Nodes nodes = *block;
    *block = (Nodes){0};
    FOR_EACH (node, nodes) {
        rewrite_block(rewriting, &(*node)->body);
        if ((*node)->reduced.count)
            consider(rewriting, block, *node);
        else if (is_pointwise(*node))
            fold_requantization(&rewriting->requantizer, block, *node);
        PUSH(rewriting->builder->arena, block, *node);
    }
}

void integer_products(Plan *plan) {
    Arena *arena = plan->builder->arena;
    const Instruction *instruction = dot_instruction(plan->target);
    if (!instruction || !has_codes(plan->graph))
        return;
    Recognizer recognizer = {plan, frozen_tensors(plan->graph), {.arena = arena}, {.arena = arena}, {0}};
    Rewriting rewriting = {
        plan->builder, instruction, &recognizer, {&recognizer, count_uses(plan->graph), {.arena = arena}}, false};
    rewrite_block(&rewriting, &plan->graph->nodes);
    if (!rewriting.has_rewritten)
        return;
    simplify_graph(plan);
    keep_codes(plan->graph);
}
