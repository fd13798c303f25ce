/* Each question becomes "is this set empty?". The set has one dimension for each variable and each opaque term. */
#include "ir/prove.h"

#include "ir/counterexample.h"
#include "ir/index.h"
#include "ir/intern.h"
#include "ir/rewrite.h"

#include <isl/aff.h>
#include <isl/ctx.h>
#include <isl/local_space.h>
#include <isl/options.h>
#include <isl/point.h>
#include <isl/set.h>
#include <isl/space.h>
#include <isl/val.h>
#include <stdlib.h>

/* isl gives up after this many steps. Questions about subscripts take a few thousand. */
enum { ISL_BUDGET = 500000 };

typedef struct {
    Arena *arena;
    Map seen;
    Exprs unknowns; /* By id. */
    isl_ctx *isl;
} Question;

static bool is_whole_number(DType dtype) {
    return !dtype_is_float(dtype) && dtype != DTYPE_BOOL && dtype != DTYPE_U64;
}

static bool has_positive_divisor(const Expr *x) {
    return expr_is_constant(x->operands.items[1]) && x->operands.items[1]->value.integer > 0;
}

/* Whether isl can express `x` in terms of its operands. Integer data may wrap, which isl does not model, so a sum
 * qualifies only if it is of indices. */
static bool is_transparent(const Expr *x) {
    DType operand = x->operands.count ? x->operands.items[0]->dtype : x->dtype;
    switch (x->op) {
    case OP_CONSTANT:
    case OP_AFFINE:
    case OP_NONNEGATIVE:
    case OP_SELECT:
    case OP_MINIMUM:
    case OP_MAXIMUM:
        return true;
    case OP_CAST:
        return is_whole_number(operand) && (x->dtype == DTYPE_INDEX || x->dtype == DTYPE_I64);
    case OP_FLOOR_DIVIDE:
    case OP_MODULO:
        return has_positive_divisor(x);
    case OP_EQUAL:
    case OP_NOT_EQUAL:
    case OP_LESS:
    case OP_LESS_EQUAL:
        return is_whole_number(operand);
    case OP_NOT:
    case OP_AND:
    case OP_OR:
        return x->dtype == DTYPE_BOOL;
    default:
        return false;
    }
}

static void collect_unknowns(Question *question, const Expr *x) {
    if (!map_add(&question->seen, x))
        return;
    if (is_transparent(x)) {
        FOR_EACH (operand, x->operands)
            collect_unknowns(question, *operand);
        return;
    }
    PUSH(question->arena, &question->unknowns, x);
    if (x->extent)
        collect_unknowns(question, x->extent);
    if (x->op == OP_MODULO)
        collect_unknowns(question, x->operands.items[1]);
}

static int compare_ids(const void *left, const void *right) {
    return (*(const Expr *const *)left)->id - (*(const Expr *const *)right)->id;
}

/* Translation. An isl function that is handed NULL returns NULL, so a failure surfaces at the end. */

static isl_space *space_of(const Question *question) {
    return isl_space_set_alloc(question->isl, 0, (unsigned)question->unknowns.count);
}

static isl_val *value_of(const Question *question, int64_t value) {
    return isl_val_int_from_si(question->isl, value);
}

static isl_pw_aff *constant(const Question *question, int64_t value) {
    return isl_pw_aff_val_on_domain(isl_set_universe(space_of(question)), value_of(question, value));
}

static isl_pw_aff *unknown(const Question *question, const Expr *x) {
    return isl_pw_aff_var_on_domain(isl_local_space_from_space(space_of(question)), isl_dim_set,
                                    (unsigned)exprs_find(question->unknowns, x));
}

static isl_set *translate_condition(const Question *question, const Expr *x, bool wanted);

static isl_pw_aff *translate(const Question *question, const Expr *x) {
    const Expr *const *operands = x->operands.items;
    if (!is_transparent(x))
        return unknown(question, x);
    switch (x->op) {
    case OP_CAST:
        return translate(question, operands[0]);
    case OP_SELECT:
        return isl_pw_aff_cond(isl_set_indicator_function(translate_condition(question, operands[0], true)),
                               translate(question, operands[1]), translate(question, operands[2]));
    case OP_MINIMUM:
        return isl_pw_aff_min(translate(question, operands[0]), translate(question, operands[1]));
    case OP_MAXIMUM:
        return isl_pw_aff_max(translate(question, operands[0]), translate(question, operands[1]));
    case OP_FLOOR_DIVIDE:
        return isl_pw_aff_floor(isl_pw_aff_scale_down_val(translate(question, operands[0]),
                                                          value_of(question, operands[1]->value.integer)));
    case OP_MODULO:
        return isl_pw_aff_mod_val(translate(question, operands[0]), value_of(question, operands[1]->value.integer));
    default: {
        isl_pw_aff *sum = constant(question, x->value.integer);
        for (int n = 0; n < x->operands.count; n++)
            sum = isl_pw_aff_add(
                sum, isl_pw_aff_scale_val(translate(question, operands[n]), value_of(question, x->coefficients[n])));
        return sum;
    }
    }
}

/* The points where `x` is `wanted`. */
static isl_set *translate_condition(const Question *question, const Expr *x, bool wanted) {
    static isl_set *(*const comparisons[OP_COUNT][2])(isl_pw_aff *, isl_pw_aff *) = {
        [OP_NONNEGATIVE] = {isl_pw_aff_lt_set, isl_pw_aff_ge_set}, [OP_EQUAL] = {isl_pw_aff_ne_set, isl_pw_aff_eq_set},
        [OP_NOT_EQUAL] = {isl_pw_aff_eq_set, isl_pw_aff_ne_set},   [OP_LESS] = {isl_pw_aff_ge_set, isl_pw_aff_lt_set},
        [OP_LESS_EQUAL] = {isl_pw_aff_gt_set, isl_pw_aff_le_set},
    };
    const Expr *const *operands = x->operands.items;
    if (!is_transparent(x))
        return comparisons[OP_NOT_EQUAL][wanted](unknown(question, x), constant(question, 0));
    switch (x->op) {
    case OP_CONSTANT:
        return (x->value.integer == wanted ? isl_set_universe : isl_set_empty)(space_of(question));
    case OP_NOT:
        return translate_condition(question, operands[0], !wanted);
    case OP_AND:
    case OP_OR:
        return ((x->op == OP_AND) == wanted ? isl_set_intersect : isl_set_union)(
            translate_condition(question, operands[0], wanted), translate_condition(question, operands[1], wanted));
    default:
        return comparisons[x->op][wanted](translate(question, operands[0]), x->operands.count > 1
                                                                                ? translate(question, operands[1])
                                                                                : constant(question, 0));
    }
}

static isl_set *range_of(const Question *question, const Expr *x) {
    isl_set *range = isl_set_universe(space_of(question));
    if (dtype_class(x->dtype) == CLASS_UNSIGNED)
        range = isl_pw_aff_nonneg_set(unknown(question, x));
    if (x->dtype == DTYPE_INDEX && x->min > -INDEX_UNBOUNDED)
        range = isl_set_intersect(range, isl_pw_aff_ge_set(unknown(question, x), constant(question, x->min)));
    if (x->dtype == DTYPE_INDEX && x->max < INDEX_UNBOUNDED)
        range = isl_set_intersect(range, isl_pw_aff_le_set(unknown(question, x), constant(question, x->max)));
    if (x->extent)
        range = isl_set_intersect(range, isl_pw_aff_lt_set(unknown(question, x), translate(question, x->extent)));
    if (x->op == OP_MODULO) {
        const Expr *divisor = x->operands.items[1];
        isl_set *remainders = isl_set_intersect(isl_pw_aff_nonneg_set(unknown(question, x)),
                                                isl_pw_aff_lt_set(unknown(question, x), translate(question, divisor)));
        isl_set *otherwise = isl_pw_aff_le_set(translate(question, divisor), constant(question, 0));
        range = isl_set_intersect(range, isl_set_union(remainders, otherwise));
    }
    return range;
}

/* Solving. */

/* Finds a point of the set, and frees the set. For a readable error, the first point with no negative coordinate is
 * preferred. */
static bool find_point(const Question *question, isl_set *set, int64_t *coordinates) {
    isl_set *first = isl_set_lexmin(isl_set_intersect(isl_set_copy(set), isl_set_nat_universe(space_of(question))));
    bool has_first = isl_set_is_empty(first) == isl_bool_false;
    isl_set_free(has_first ? set : first);
    isl_point *point = isl_set_sample_point(has_first ? first : set);
    bool found = isl_point_is_void(point) == isl_bool_false;
    for (int n = 0; found && n < question->unknowns.count; n++) {
        isl_val *coordinate = isl_point_get_coordinate_val(point, isl_dim_set, n);
        coordinates[n] = isl_val_get_num_si(coordinate);
        isl_val_free(coordinate);
    }
    isl_point_free(point);
    return found;
}

/* Returns VERDICT_REFUTED only if it has filled `coordinates`, which may be NULL. Nothing here may unwind past isl's
 * memory, so no arena is used. */
static Verdict ask_isl(Question *question, const Expr *assumption, const Expr *claim, int64_t *coordinates) {
    question->isl = isl_ctx_alloc();
    if (!question->isl)
        return VERDICT_UNKNOWN;
    isl_options_set_on_error(question->isl, ISL_ON_ERROR_CONTINUE);
    isl_ctx_set_max_operations(question->isl, ISL_BUDGET);
    isl_set *failures = translate_condition(question, assumption, true);
    FOR_EACH (x, question->unknowns)
        failures = isl_set_intersect(failures, range_of(question, *x));
    failures = isl_set_intersect(failures, translate_condition(question, claim, false));
    isl_bool empty = isl_set_is_empty(failures);
    Verdict verdict = empty == isl_bool_true ? VERDICT_PROVED : VERDICT_UNKNOWN;
    if (empty == isl_bool_false && coordinates && find_point(question, isl_set_copy(failures), coordinates))
        verdict = VERDICT_REFUTED;
    isl_set_free(failures);
    isl_ctx_free(question->isl);
    return verdict;
}

static bool is_obvious(Arena *arena, const Expr *assumption, const Expr *claim) {
    LOCAL_ARENA(scratch, arena);
    Exprs given = {0}, parts = {0};
    expr_flatten(scratch, assumption, OP_AND, &given);
    expr_flatten(scratch, claim, OP_AND, &parts);
    FOR_EACH (part, parts)
        if (!expr_is(*part, true) && exprs_find(given, *part) < 0)
            return expr_is(assumption, false);
    return true;
}

static Proof decide(Builder *builder, const Expr *assumption, const Expr *claim, bool wants_values) {
    Arena *arena = builder->arena;
    assumption = assumption ? assumption : expr_bool(builder, true);
    if (is_obvious(arena, assumption, claim))
        return (Proof){.verdict = VERDICT_PROVED};
    if (!wants_values && has_counterexample(arena, assumption, claim))
        return (Proof){.verdict = VERDICT_UNKNOWN};

    FOR_EACH (fact, builder->facts)
        assumption = expr_and(builder, assumption, intern_operation(builder, OP_NONNEGATIVE, DTYPE_BOOL, 1, fact));
    Question question = {.arena = arena, .seen = {.arena = arena}};
    collect_unknowns(&question, claim);
    int claim_unknowns = question.unknowns.count;
    collect_unknowns(&question, assumption);
    for (int n = 0; n < question.unknowns.count; n++) {
        const Expr *x = question.unknowns.items[n];
        wants_values &= x->op == OP_VARIABLE || (x->has_load && n >= claim_unknowns);
    }
    if (question.unknowns.count)
        qsort(question.unknowns.items, (size_t)question.unknowns.count, sizeof(const Expr *), compare_ids);

    int64_t *coordinates = wants_values ? NEW_ARRAY(arena, int64_t, question.unknowns.count) : NULL;
    Proof proof = {.verdict = ask_isl(&question, assumption, claim, coordinates)};
    for (int n = 0; coordinates && proof.verdict == VERDICT_REFUTED && n < question.unknowns.count; n++) {
        if (question.unknowns.items[n]->op == OP_VARIABLE) {
            PUSH(arena, &proof.variables, question.unknowns.items[n]);
            PUSH(arena, &proof.values, coordinates[n]);
        }
    }
    return proof;
}

Proof prove(Builder *builder, const Expr *assumption, const Expr *claim) {
    return decide(builder, assumption, claim, true);
}

bool is_provable(Builder *builder, const Expr *assumption, const Expr *claim) {
    return decide(builder, assumption, claim, false).verdict == VERDICT_PROVED;
}

/* Regions. */

/* The condition that a point of `first` meets one of `second`, whose variables become the fresh `others`. */
static const Expr *meeting(Builder *builder, Region first, Region second, Exprs *others) {
    Exprs old = second.variables;
    for (old.count = 0; old.count < second.variables.count; old.count++) {
        const Expr *variable = old.items[old.count];
        const Expr *extent = expr_substitute(builder, variable->extent, old, others->items);
        PUSH(builder->arena, others, index_variable(builder, variable->name, extent));
    }
    const Expr *meets = first.guard ? first.guard : expr_bool(builder, true);
    if (second.guard)
        meets = expr_and(builder, meets, expr_substitute(builder, second.guard, old, others->items));
    for (int axis = 0; axis < first.subscripts.count; axis++) {
        const Expr *other = expr_substitute(builder, second.subscripts.items[axis], old, others->items);
        meets = expr_and(builder, meets, index_equal(builder, first.subscripts.items[axis], other));
    }
    return meets;
}

/* Whether each variable is the only one in some subscript, which is linear in it. */
static bool is_plainly_injective(Region region) {
    FOR_EACH (variable, region.variables) {
        bool determined = (*variable)->max == 0;
        FOR_EACH (subscript, region.subscripts) {
            int used = 0;
            FOR_EACH (other, region.variables)
                used += expr_uses(*subscript, *other);
            determined |=
                used == 1 && index_coefficient(*subscript, *variable) && index_is_linear_in(*subscript, *variable);
        }
        if (!determined)
            return false;
    }
    return true;
}

static const Expr *without_load(Builder *builder, const Expr *x, void *data) {
    (void)data;
    return x->op == OP_LOAD ? expr_integer(builder, x->dtype, 0) : x;
}

/* Whether some variable moves the subscripts only through data, as in y[rows[i], columns[i]]. Nothing can be proved
 * then, and isl would take long to find that out, since each subscript from data is a choice between cases. */
static bool is_left_to_data(Builder *builder, Region region) {
    FOR_EACH (variable, region.variables) {
        bool is_used = false, is_known = (*variable)->max == 0 || (region.guard && expr_uses(region.guard, *variable));
        FOR_EACH (subscript, region.subscripts) {
            is_used |= expr_uses(*subscript, *variable);
            is_known |= expr_uses(expr_rewrite(builder, *subscript, without_load, NULL), *variable);
        }
        if (is_used && !is_known)
            return true;
    }
    return false;
}

bool region_is_injective(Builder *builder, Region region) {
    if (is_plainly_injective(region))
        return true;
    if (is_left_to_data(builder, region))
        return false;
    Exprs others = {0};
    const Expr *meets = meeting(builder, region, region, &others), *same = expr_bool(builder, true);
    for (int n = 0; n < others.count; n++)
        same = expr_and(builder, same, index_equal(builder, region.variables.items[n], others.items[n]));
    return is_provable(builder, meets, same);
}

static bool are_apart_by_bounds(Region first, Region second) {
    for (int axis = 0; axis < first.subscripts.count; axis++) {
        const Expr *a = first.subscripts.items[axis], *b = second.subscripts.items[axis];
        if (a->max < b->min || b->max < a->min)
            return true;
    }
    return false;
}

/* Whether the region has every element within its subscripts' bounds, as x[3, 4 + i] does for a constant range of i. */
static bool is_box(Region region) {
    if (region.guard && !expr_is(region.guard, true))
        return false;
    for (int axis = 0; axis < region.subscripts.count; axis++) {
        Linear sum = index_linear(region.subscripts.items[axis]);
        if (!sum.count)
            continue;
        const Expr *variable = sum.terms[0];
        if (sum.count > 1 || llabs(sum.coefficients[0]) != 1 || exprs_find(region.variables, variable) < 0 ||
            !expr_is_constant(variable->extent) || variable->extent->max < 1)
            return false;
        for (int earlier = 0; earlier < axis; earlier++)
            if (expr_uses(region.subscripts.items[earlier], variable))
                return false;
    }
    return true;
}

bool regions_may_overlap(Builder *builder, Region first, Region second) {
    if (are_apart_by_bounds(first, second))
        return false;
    if (is_box(first) && is_box(second))
        return true;
    return !is_provable(builder, meeting(builder, first, second, &(Exprs){0}), expr_bool(builder, false));
}
