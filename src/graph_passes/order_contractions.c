#include "graph_passes/order_contractions.h"

#include "cost/knobs.h"
#include "ir/estimate.h"
#include "ir/loop.h"
#include "ir/rename.h"
#include "program/stage.h"

#include <math.h>

/* The search takes 3^factors steps, and holds a set of indices in one word. */
enum { MOST_FACTORS = 8, MOST_INDICES = 64 };
/* Storing an element of a partial sum and reading it back, in multiply-adds. */
enum { COST_PER_STORED_ELEMENT = 8 };
/* A tensor that only turns a product of three operands into products of two may have this many elements. */
enum { LARGEST_PAIRING = 1 << 24 };

typedef uint64_t IndexSet;
typedef unsigned FactorSet;

typedef struct {
    double cost;
    FactorSet left; /* The part that is contracted apart from the rest; 0 for a single factor. */
    IndexSet kept;  /* The indices that its value has. */
    IndexSet summed;
    bool is_stored;
} Grouping;

/* What may cross a sum. */
typedef enum {
    LIBERTY_NONE,
    LIBERTY_SIGNS,
    LIBERTY_TO_SAVE_WORK, /* Factors, but only in a product whose time goes to arithmetic. */
    LIBERTY_ALL,
} Liberty;

typedef struct {
    Builder *builder;
    Advisor *advisor;
    Nodes *before;
    const Node *node;
    const Expr *guard;
    Exprs indices, factors;
    Liberty liberty;
    bool wants_pairs;  /* Every product is to have two operands, so an outer product is stored too. */
    const Expr *scale; /* The product of the factors that have moved out. */
    Grouping groupings[1 << MOST_FACTORS];
} Contraction;

/* Factors. */

static bool may_move_out(const Contraction *contraction, const Expr *factor) {
    if (contraction->liberty == LIBERTY_SIGNS)
        return false;
    if (expr_is_constant(factor))
        return !dtype_is_float(factor->dtype) || isfinite(factor->value.real);
    FOR_EACH (index, contraction->node->reduced)
        if (expr_uses(factor, *index) || (*index)->extent->min < 1)
            return false;
    return expr_is(contraction->guard, true);
}

static bool is_reused(const Contraction *contraction, const Expr *factor) {
    FOR_EACH (index, contraction->indices)
        if (!expr_uses(factor, *index) && !expr_is((*index)->extent, 1))
            return true;
    return false;
}

/* In sum(a[i, k] / s[i] * b[k, j]) the quotient is one factor, which s may keep in range. */
static bool may_take_divisor(const Contraction *contraction, const Expr *quotient) {
    const Expr *divisor = quotient->operands.items[1];
    return !expr_is(divisor, 0) && may_move_out(contraction, divisor) &&
           (contraction->liberty == LIBERTY_ALL || !is_reused(contraction, quotient));
}

/* Returns `x` without the factors that have moved out, and lists those that stay. */
static const Expr *take_apart(Contraction *contraction, const Expr *x) {
    Builder *builder = contraction->builder;
    const Expr *const *operands = x->operands.items;
    if (may_move_out(contraction, x)) {
        contraction->scale = expr_binary(builder, OP_MULTIPLY, contraction->scale, x);
        return expr_integer(builder, x->dtype, 1);
    }
    if (x->op == OP_NEGATE) {
        contraction->scale = expr_unary(builder, OP_NEGATE, contraction->scale);
        return take_apart(contraction, operands[0]);
    }
    if (x->op == OP_DIVIDE && may_take_divisor(contraction, x)) {
        contraction->scale = expr_binary(builder, OP_DIVIDE, contraction->scale, operands[1]);
        return take_apart(contraction, operands[0]);
    }
    if (x->op != OP_MULTIPLY || operands[0] == operands[1] || contraction->factors.count > MOST_FACTORS) {
        PUSH(builder->arena, &contraction->factors, x);
        return x;
    }
    const Expr *left = take_apart(contraction, operands[0]);
    return expr_binary(builder, OP_MULTIPLY, left, take_apart(contraction, operands[1]));
}

/* The order. */

static IndexSet indices_in(const Contraction *contraction, const Expr *x) {
    IndexSet set = 0;
    for (int n = 0; n < contraction->indices.count; n++)
        set |= (IndexSet)expr_uses(x, contraction->indices.items[n]) << n;
    return set;
}

static IndexSet indices_of(const Contraction *contraction, FactorSet factors) {
    IndexSet set = 0;
    for (int n = 0; n < contraction->factors.count; n++)
        if (factors >> n & 1)
            set |= indices_in(contraction, contraction->factors.items[n]);
    return set;
}

static Exprs list_of(const Contraction *contraction, IndexSet set) {
    Exprs list = {0};
    for (int n = 0; n < contraction->indices.count; n++)
        if (set >> n & 1)
            PUSH(contraction->builder->arena, &list, contraction->indices.items[n]);
    return list;
}

static double points_of(const Contraction *contraction, IndexSet set) {
    double points = 1;
    for (int n = 0; n < contraction->indices.count; n++)
        if (set >> n & 1)
            points *= typical_value(contraction->indices.items[n]->extent);
    return points;
}

/* These two functions need the groupings of the set's subsets to be known. `needed` holds the indices that something
 * outside the product uses. */
static Grouping grouping_at(const Contraction *contraction, FactorSet set, FactorSet left, IndexSet kept) {
    Grouping first = contraction->groupings[left], second = contraction->groupings[set & ~left];
    IndexSet both = first.kept | second.kept;
    bool is_stored = both != kept || (contraction->wants_pairs && both != first.kept && both != second.kept);
    double storing = is_stored ? COST_PER_STORED_ELEMENT * points_of(contraction, kept) : 0;
    double cost = first.cost + second.cost + points_of(contraction, both) + storing;
    return (Grouping){cost, left, kept, both & ~kept, is_stored};
}

static Grouping best_grouping(const Contraction *contraction, FactorSet set, IndexSet needed) {
    IndexSet own = indices_of(contraction, set), kept = own & (needed | indices_of(contraction, ~set));
    double storing = COST_PER_STORED_ELEMENT * points_of(contraction, kept);
    if (!(set & (set - 1)))
        return (Grouping){own == kept ? 0 : points_of(contraction, own) + storing, 0, kept, own & ~kept, own != kept};
    Grouping best = {.cost = INFINITY};
    for (FactorSet left = (set - 1) & set; left; left = (left - 1) & set) {
        Grouping grouping = grouping_at(contraction, set, left, kept);
        if (!best.left || grouping.cost < best.cost)
            best = grouping;
    }
    return best;
}

/* Counting multiplications misses how well each product suits the machine, so the tuner may choose among the splits of
 * the last product that are nearly as cheap. The knob's value is the set of factors on one side. */
static Grouping choose_last_product(const Contraction *contraction, FactorSet whole) {
    Builder *builder = contraction->builder;
    const Node *node = contraction->node;
    Grouping best = contraction->groupings[whole];
    if (!contraction->advisor)
        return best;
    Integers sides = {0};
    PUSH(builder->arena, &sides, best.left);
    for (FactorSet left = whole - 1; left > (whole & ~left); left--)
        if (grouping_at(contraction, whole, left, best.kept).cost <= 3 * best.cost)
            PUSH(builder->arena, &sides, left);
    Stage *stage = stage_map(builder, node->axes, expr_load(builder, node->result, node->axes.items), node->value);
    stage->reduced = node->reduced;
    Knobs *knobs = knobs_at(contraction->advisor, builder->arena, "contract", &stage, 1);
    return grouping_at(contraction, whole, (FactorSet)knob_choose(knobs, "last", sides.items, sides.count), best.kept);
}

/* The product of a set, after its subsets are contracted. Takes what they sum over out of `remaining`. */
static const Expr *multiply(Contraction *contraction, FactorSet set, IndexSet *remaining);

static const Expr *contract(Contraction *contraction, FactorSet set, IndexSet *remaining) {
    Builder *builder = contraction->builder;
    Grouping grouping = contraction->groupings[set];
    const Expr *product = multiply(contraction, set, remaining);
    if (!grouping.is_stored)
        return product;
    *remaining &= ~grouping.summed;
    Exprs axes = list_of(contraction, grouping.kept);
    Tensor *sum =
        add_reduction(builder, contraction->before, contraction->node->span, contraction->node->result->name, axes,
                      grouping.summed ? OP_ADD : OP_NONE, list_of(contraction, grouping.summed), product);
    renew_indices(builder, sum->producer);
    return expr_load(builder, sum, axes.items);
}

static const Expr *multiply(Contraction *contraction, FactorSet set, IndexSet *remaining) {
    FactorSet left = contraction->groupings[set].left;
    if (!left)
        return contraction->factors.items[__builtin_ctz(set)];
    const Expr *first = contract(contraction, left, remaining);
    return expr_binary(contraction->builder, OP_MULTIPLY, first, contract(contraction, set & ~left, remaining));
}

static double search_groupings(Contraction *contraction, FactorSet whole, IndexSet needed) {
    for (FactorSet set = 1; set <= whole; set++)
        contraction->groupings[set] = best_grouping(contraction, set, needed);
    return contraction->groupings[whole].cost;
}

/* The factors that are not just a scale of another, which has all their indices. */
static int count_operands(const Contraction *contraction) {
    int count = 0;
    for (int n = 0; n < contraction->factors.count; n++) {
        IndexSet own = indices_of(contraction, 1U << n);
        bool is_scale = false;
        for (int m = 0; m < contraction->factors.count; m++) {
            IndexSet other = indices_of(contraction, 1U << m);
            is_scale |= !(own & ~other) && (own != other || m < n);
        }
        count += !is_scale;
    }
    return count;
}

static double largest_stored(const Contraction *contraction, FactorSet set) {
    Grouping grouping = contraction->groupings[set];
    double own = grouping.is_stored ? points_of(contraction, grouping.kept) : 0;
    if (!grouping.left)
        return own;
    return fmax(own,
                fmax(largest_stored(contraction, grouping.left), largest_stored(contraction, set & ~grouping.left)));
}

/* Each term of sum(x[b, i] * w[o, i, j] * z[b, j]) takes two instructions, and no tensor instruction fits it. Products
 * of two operands take one, so they may do a little more work. */
static bool gains_by_pairs(Contraction *contraction, FactorSet whole, IndexSet needed, double terms) {
    const double most_work = 1.4;
    contraction->wants_pairs = count_operands(contraction) >= 3 && dtype_is_float(contraction->node->value->dtype);
    return contraction->wants_pairs && search_groupings(contraction, whole, needed) < most_work * terms &&
           largest_stored(contraction, whole) <= LARGEST_PAIRING;
}

/* Changes the product and the reduced indices if some order does less than half of the work, or gains by pairs. */
static void reorder(Contraction *contraction, const Expr **product, Exprs *reduced) {
    int count = contraction->factors.count;
    if (count < 2 || count > MOST_FACTORS || contraction->indices.count >= MOST_INDICES ||
        !have_fixed_extents(contraction->indices))
        return;
    IndexSet axes = ((IndexSet)1 << contraction->node->axes.count) - 1,
             all = ((IndexSet)1 << contraction->indices.count) - 1;
    IndexSet needed = axes | indices_in(contraction, contraction->guard), remaining = all & ~axes;

    FactorSet whole = (1U << count) - 1;
    double terms = points_of(contraction, all);
    if (2 * search_groupings(contraction, whole, needed) >= terms && !gains_by_pairs(contraction, whole, needed, terms))
        return;
    contraction->groupings[whole] = choose_last_product(contraction, whole);
    *product = multiply(contraction, whole, &remaining);
    *reduced = list_of(contraction, remaining);
}

/* Whether each factor is the same along some index, as in a matrix product. Otherwise one factor has an element for
 * every term, and the time goes to reading that. */
static bool reuses_every_factor(const Contraction *contraction) {
    FOR_EACH (factor, contraction->factors)
        if (!is_reused(contraction, *factor))
            return false;
    return true;
}

/* Takes off the outermost factors and divisors that use no reduced index, and counts them. */
static const Expr *without_outer_factors(Contraction *contraction, const Expr *x, int *count) {
    const Expr *const *operands = x->operands.items;
    if (x->op == OP_NEGATE) {
        contraction->scale = expr_unary(contraction->builder, OP_NEGATE, contraction->scale);
        return without_outer_factors(contraction, operands[0], count);
    }
    for (int side = 1; side >= (x->op == OP_DIVIDE) && (x->op == OP_MULTIPLY || x->op == OP_DIVIDE); side--)
        if (!expr_uses_any(operands[side], contraction->node->reduced)) {
            contraction->scale = expr_binary(contraction->builder, x->op, contraction->scale, operands[side]);
            ++*count;
            return without_outer_factors(contraction, operands[!side], count);
        }
    return x;
}

/* The chain rule leaves terms such as t[i, k] * a[i] * 0.5 / b[i]. As t[i, k] * (a[i] * 0.5 / b[i]), each costs one
 * multiplication, and nothing has crossed the sum. */
static const Expr *with_outer_factors_joined(Contraction *contraction, const Expr *term) {
    int count = 0;
    contraction->scale = expr_integer(contraction->builder, term->dtype, 1);
    const Expr *rest = without_outer_factors(contraction, term, &count);
    return count > 1 ? expr_binary(contraction->builder, OP_MULTIPLY, rest, contraction->scale) : term;
}

static void contract_node(const Plan *plan, Liberty liberty, Node *node, Nodes *before) {
    Builder *builder = plan->builder;
    Contraction contraction = {builder, plan->program->advisor, before, node, .guard = expr_bool(builder, true)};
    contraction.liberty = liberty;
    contraction.indices = exprs_join(builder->arena, node->axes, node->reduced);
    contraction.scale = expr_integer(builder, node->value->dtype, 1);
    const Expr *product = node->value, *zero = expr_integer(builder, product->dtype, 0);
    if (product->op == OP_SELECT && expr_is(product->operands.items[2], 0)) {
        contraction.guard = product->operands.items[0];
        product = product->operands.items[1];
    }
    const Expr *term = product;
    product = take_apart(&contraction, term);
    if (!contraction.factors.count)
        return;
    if (liberty == LIBERTY_TO_SAVE_WORK && !reuses_every_factor(&contraction)) {
        node->value = expr_select(builder, contraction.guard, with_outer_factors_joined(&contraction, term), zero);
        return;
    }
    if (liberty != LIBERTY_SIGNS)
        reorder(&contraction, &product, &node->reduced);
    node->value = expr_select(builder, contraction.guard, product, zero);
    if (!expr_is(contraction.scale, 1)) {
        Tensor *sum = add_reduction(builder, before, node->span, node->result->name, node->axes, OP_ADD, node->reduced,
                                    node->value);
        renew_indices(builder, sum->producer);
        node->value = expr_binary(builder, OP_MULTIPLY, expr_load(builder, sum, node->axes.items), contraction.scale);
        node->reduced = (Exprs){0};
    }
    node->reducer = node->reduced.count ? OP_ADD : OP_NONE;
}

static void contract_within(const Plan *plan, Liberty floats, Liberty integers, Nodes *nodes) {
    Nodes extended = {0};
    FOR_EACH (item, *nodes) {
        Node *node = *item;
        contract_within(plan, floats, integers, &node->body);
        if (node->reduced.count && node->reducer == OP_ADD && node->value->dtype != DTYPE_BOOL) {
            Liberty liberty = dtype_is_float(node->value->dtype) ? floats : integers;
            if (liberty != LIBERTY_NONE)
                contract_node(plan, liberty, node, &extended);
        }
        PUSH(plan->builder->arena, &extended, node);
    }
    *nodes = extended;
}

void order_contractions(Plan *plan) {
    if (!plan->graph->fast_math)
        contract_within(plan, LIBERTY_TO_SAVE_WORK, LIBERTY_NONE, &plan->graph->nodes);
}

void order_inlined_contractions(Plan *plan) {
    contract_within(plan, plan->graph->fast_math ? LIBERTY_ALL : LIBERTY_SIGNS, LIBERTY_ALL, &plan->graph->nodes);
}
