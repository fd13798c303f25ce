#include "elaborate/sizes.h"

#include "elaborate/elaborator.h"
#include "elaborate/lengths.h"
#include "ir/estimate.h"
#include "ir/product.h"
#include "ir/prove.h"
#include "ir/rewrite.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* No product of sizes reaches 2 to this power, which leaves room to count bytes and to add up an area's tensors. */
enum { PRODUCT_BITS = 54 };

/* Symbols. */

static RuntimeSize *size_in_group(const Sizes *sizes, int group) {
    FOR_EACH (size, sizes->list)
        if (size->request.group == group)
            return size;
    return NULL;
}

static RuntimeSize *size_of_symbol(const Elaborator *self, const Expr *symbol) {
    FOR_EACH (size, self->sizes.list)
        if (size->symbol == symbol && !size->definition)
            return size;
    return NULL;
}

void declare_size(Arena *arena, Sizes *sizes, const Size *size, int64_t value, const char *name) {
    if (size->group <= 0 || value < 0 || value > INT32_MAX)
        return;
    RuntimeSize *known = size_in_group(sizes, size->group);
    if (!known) {
        PUSH(arena, &sizes->list, (RuntimeSize){*size, value, .min = value > 0, .max = INT32_MAX, .divisor = 1});
        known = &sizes->list.items[sizes->list.count - 1];
        if (!size->name[0])
            snprintf(known->request.name, sizeof known->request.name, "%s", name);
    }
    known->min &= !size->may_be_zero;
}

static const Expr *new_symbol(Elaborator *self, const RuntimeSize *size) {
    int64_t typical = size->request.typical > 0 ? size->request.typical : size->value;
    typical = size->definition ? (int64_t)typical_value(size->size) : typical;
    typical = typical < size->min ? size->min : typical > size->max ? size->max : typical;
    const Expr *symbol =
        index_size(self->builder, format_string(self->arena, "%s", size->request.name), size->min, size->max, typical);
    PUSH(self->arena, &self->graph->symbols, symbol);
    return symbol;
}

static void add_guard(Elaborator *self, const Expr *condition, Span span) {
    Builder *builder = self->builder;
    FOR_EACH (guard, self->sizes.guards)
        if (guard->condition == condition)
            return;
    if (expr_is_constant(condition))
        return;
    PUSH(self->arena, &self->sizes.guards, (SizeGuard){condition, span});
    bool is_equation = condition->op == OP_EQUAL && condition->operands.items[0]->dtype == DTYPE_INDEX;
    if (is_equation || condition->op == OP_NONNEGATIVE)
        PUSH(self->arena, &builder->facts, index_expand(builder, condition->operands.items[0]));
    if (is_equation)
        PUSH(self->arena, &builder->facts, index_scale(builder, builder->facts.items[builder->facts.count - 1], -1));
}

/* Gives a size that has no definition its symbol. The maps lead from its last one to that, and to the size. */
static void begin_free_size(Elaborator *self, RuntimeSize *size, Map *to_symbols, Map *to_sizes) {
    Builder *builder = self->builder;
    const Expr *old = size->symbol;
    size->min = divide_up(size->min, size->divisor) * size->divisor;
    size->max -= size->max % size->divisor;
    if (size->min == size->max) {
        size->size = size->definition = index_constant(builder, size->value);
        size->symbol = NULL;
    } else {
        size->symbol = new_symbol(self, size);
        size->size = index_scale(builder, index_divide(builder, size->symbol, size->divisor), size->divisor);
        PUSH(self->arena, &self->sizes.symbols, size->symbol);
        PUSH(self->arena, &self->sizes.values, index_constant(builder, size->value));
    }
    if (old) {
        map_put(to_symbols, old, size->symbol ? size->symbol : size->size);
        map_put(to_sizes, old, size->size);
    }
}

static void begin_defined_size(Elaborator *self, RuntimeSize *size, Map *to_symbols, Map *to_sizes) {
    Builder *builder = self->builder;
    size->size = expr_replace(builder, size->definition, to_sizes);
    size->definition = expr_replace(builder, size->definition, to_symbols);
    if (size->definition->op == OP_VARIABLE)
        size->symbol = size->definition;
    else
        size->symbol = expr_is_constant(size->size) ? NULL : new_symbol(self, size);
}

void begin_sizes(Elaborator *self) {
    Sizes *sizes = &self->sizes;
    SizeGuards earlier = sizes->guards;
    *sizes = (Sizes){.list = sizes->list};
    self->builder->facts.count = 0;
    Map to_symbols = {.arena = self->arena}, to_sizes = {.arena = self->arena};
    FOR_EACH (size, sizes->list)
        if (!size->definition)
            begin_free_size(self, size, &to_symbols, &to_sizes);
    FOR_EACH (size, sizes->list)
        if (size->definition)
            begin_defined_size(self, size, &to_symbols, &to_sizes);
    FOR_EACH (guard, earlier)
        add_guard(self, expr_replace(self->builder, guard->condition, &to_sizes), guard->span);
}

void finish_sizes(Elaborator *self) {
    Builder *builder = self->builder;
    Graph *graph = self->graph;
    FOR_EACH (size, self->sizes.list) {
        if (!size->symbol) {
            const char *name = format_string(self->arena, "%s", size->request.name);
            PUSH(self->arena, &graph->fixed_sizes, (FixedSize){name, size->value, size->span});
        } else if (size->definition && size->definition != size->symbol) {
            PUSH(self->arena, &graph->guards, (SizeGuard){index_equal(builder, size->symbol, size->size), size->span});
        } else if (!size->definition && size->divisor > 1) {
            const Expr *rest = index_modulo(builder, size->symbol, size->divisor);
            PUSH(self->arena, &graph->guards,
                 (SizeGuard){index_equal(builder, rest, index_constant(builder, 0)), size->span});
        }
    }
    FOR_EACH (guard, self->sizes.guards)
        PUSH(self->arena, &graph->guards, *guard);
}

const Expr *argument_size_expression(Elaborator *self, Size *size, int64_t value) {
    if (!size)
        return index_constant(self->builder, value);
    const RuntimeSize *known = size->group > 0 ? size_in_group(&self->sizes, size->group) : NULL;
    const Expr *symbol = known && known->value == value ? known->symbol : NULL;
    size->slot = symbol ? symbol->slot : -1;
    size->is_derived = symbol && known->definition;
    size->min = symbol ? symbol->min : value;
    size->max = symbol ? symbol->max : value;
    return symbol ? known->size : index_constant(self->builder, value);
}

/* Questions that need no decision. */

bool is_made_of_sizes(const Elaborator *self, const Expr *x) {
    FOR_EACH (variable, x->variables)
        if (exprs_find(self->sizes.symbols, *variable) < 0 && !depends_on_data(self, *variable))
            return false;
    return !x->has_load;
}

bool is_integer_size(Elaborator *self, const Expr *x) {
    if (expr_is_constant(x) || !is_made_of_sizes(self, x))
        return expr_is_constant(x);
    Exprs parts = expr_parts(self->arena, x);
    FOR_EACH (part, parts)
        if ((*part)->dtype != DTYPE_INDEX && (*part)->dtype != DTYPE_I64 && (*part)->dtype != DTYPE_BOOL)
            return false;
    return true;
}

bool is_plain_size(Elaborator *self, const Expr *x) {
    return is_integer_size(self, x) && !depends_on_data(self, x);
}

int64_t size_now(Elaborator *self, const Expr *x) {
    x = room_for(self, x);
    return expr_substitute(self->builder, x, self->sizes.symbols, self->sizes.values.items)->value.integer;
}

/* Definitions. */

static _Noreturn void try_again(Elaborator *self) {
    self->sizes.has_learned = self->must_stop = true;
    fail_again(self->context);
}

static void define(Builder *builder, Sizes *sizes, RuntimeSize *size, const Expr *definition, Span span) {
    FOR_EACH (other, sizes->list)
        if (other->definition)
            other->definition = expr_substitute_one(builder, other->definition, size->symbol, definition);
    builder->facts.count = 0; /* No guard may be simplified by the fact that it stands for. */
    FOR_EACH (guard, sizes->guards)
        guard->condition = expr_substitute_one(builder, guard->condition, size->symbol, definition);
    size->definition = definition;
    size->span = span;
}

/* A try that already does not count may only seem to need a constant, so it fixes nothing. */
void fix_sizes(Elaborator *self, const Expr *x) {
    if (depends_on_data(self, x))
        reject(self, self->at.statement, "use where(mask, x, other), or return the tensor and pass it to another call",
               "this needs to know a length that comes from data, such as that of x[mask]");
    FOR_EACH (size, self->sizes.list)
        if (!self->sizes.has_learned && !size->definition && expr_uses(x, size->symbol))
            define(self->builder, &self->sizes, size, index_constant(self->builder, size->value), self->at.statement);
    try_again(self);
}

bool fix_all_sizes(Builder *builder, Sizes *sizes, Span span) {
    bool has_changed = false;
    FOR_EACH (size, sizes->list)
        if (!size->definition) {
            define(builder, sizes, size, index_constant(builder, size->value), span);
            has_changed = true;
        }
    return has_changed;
}

const Expr *fixed(Elaborator *self, const Expr *x) {
    if (!expr_is_constant(x))
        fix_sizes(self, x);
    return x;
}

/* Learning what holds in the example. */

static void learn(Elaborator *self, const Expr *condition);

static void narrow(Elaborator *self, RuntimeSize *size, int64_t min, int64_t max) {
    self->sizes.has_learned |= min > size->min || max < size->max;
    size->min = min > size->min ? min : size->min;
    size->max = max < size->max ? max : size->max;
    size->span = size->min == size->max ? self->at.statement : size->span;
}

static const Expr *with_side(Builder *builder, const Expr *x, const Expr *extreme, int side) {
    LOCAL_MAP(chosen, builder->arena);
    map_put(&chosen, extreme, extreme->operands.items[side]);
    return expr_replace(builder, x, &chosen);
}

static bool is_extreme(const Expr *x) {
    return x->dtype == DTYPE_INDEX && (x->op == OP_MINIMUM || x->op == OP_MAXIMUM);
}

static void learn_nonnegative(Elaborator *self, const Expr *condition) {
    Builder *builder = self->builder;
    const Expr *x = condition->operands.items[0];
    Linear sum = index_linear(x);
    const Expr *term = sum.terms[0];
    bool is_alone = sum.count == 1 && llabs(sum.coefficients[0]) == 1, rises = sum.coefficients[0] > 0;
    if (is_alone && term->op == OP_VARIABLE) {
        narrow(self, size_of_symbol(self, term), rises ? -sum.constant : 0, rises ? INT32_MAX : sum.constant);
    } else if (is_alone && is_extreme(term)) {
        const Expr *first = index_nonnegative(builder, with_side(builder, x, term, 0));
        const Expr *second = index_nonnegative(builder, with_side(builder, x, term, 1));
        learn(self,
              (term->op == OP_MINIMUM) == rises ? expr_and(builder, first, second) : expr_or(builder, first, second));
    } else if (is_alone && term->op == OP_MULTIPLY && rises && sum.constant == -1 &&
               term->operands.items[0]->min >= 0) {
        FOR_EACH (factor, term->operands)
            learn(self, index_less(builder, index_constant(builder, 0), *factor));
    }
    add_guard(self, condition, self->at.statement);
}

/* Solves x == 0 for the last size that is one of its terms, and in no other. */
static void try_definition(Elaborator *self, const Expr *x) {
    Builder *builder = self->builder;
    for (int n = self->sizes.list.count - 1; n >= 0; n--) {
        RuntimeSize *size = &self->sizes.list.items[n];
        const Expr *unit = size->definition ? NULL : index_divide(builder, size->symbol, size->divisor);
        int64_t coefficient = unit ? index_coefficient(x, unit) : 0;
        if (llabs(coefficient) != 1)
            continue;
        const Expr *solution = index_subtract(builder, unit, index_scale(builder, x, coefficient));
        if (expr_uses(solution, size->symbol) || solution->min < 0)
            continue;
        define(builder, &self->sizes, size, index_scale(builder, solution, size->divisor), self->at.statement);
        try_again(self);
    }
}

/* x == 0 may hold for every multiple of all that `x` divides its one size by. */
static void try_divisor(Elaborator *self, const Expr *x) {
    Builder *builder = self->builder;
    RuntimeSize *size = size_of_symbol(self, x->variables.items[0]);
    int64_t divisor = size->divisor;
    Exprs parts = expr_parts(self->arena, x);
    FOR_EACH (part, parts) {
        const Expr *by = (*part)->op == OP_FLOOR_DIVIDE || (*part)->op == OP_MODULO ? (*part)->operands.items[1] : NULL;
        if (!by || !expr_is_constant(by) || by->min < 1 || by->min > INT32_MAX || divisor > INT32_MAX)
            continue;
        int64_t period = by->min * ((*part)->operands.items[0]->op == OP_FLOOR_DIVIDE ? size->divisor : 1);
        divisor *= period > INT32_MAX ? 1 : period / greatest_common_divisor(divisor, period);
    }
    const Expr *multiple = index_scale(builder, index_divide(builder, size->symbol, divisor), divisor);
    if (divisor == size->divisor || divisor > INT32_MAX || size->value % divisor ||
        !expr_is(index_expand(builder, expr_substitute_one(builder, x, size->symbol, multiple)), 0))
        return;
    size->divisor = divisor;
    size->span = self->at.statement;
    try_again(self);
}

/* min(n, 512) == n says which side the minimum takes. Of two sides that tie, one that settles x == 0 is better. */
static void try_extremes(Elaborator *self, const Expr *x) {
    Builder *builder = self->builder;
    int guards = self->sizes.guards.count;
    Exprs parts = expr_parts(self->arena, x);
    FOR_EACH (part, parts) {
        if (!is_extreme(*part))
            continue;
        const Expr *const *sides = (*part)->operands.items;
        int64_t value = size_now(self, *part);
        int side = size_now(self, sides[0]) != value ||
                   (size_now(self, sides[1]) == value && expr_is(with_side(builder, x, *part, 1), 0));
        const Expr *margin = index_subtract(builder, sides[side], sides[!side]);
        learn(self, index_nonnegative(builder, index_scale(builder, margin, (*part)->op == OP_MAXIMUM ? 1 : -1)));
    }
    if (self->sizes.guards.count > guards)
        try_again(self);
}

/* B * S == B * T is S == T. */
static const Expr *without_common_factors(Builder *builder, const Expr *x) {
    Monomial first = index_monomial(builder, index_linear(x).terms[0]);
    for (int n = 0; n < first.count; n++)
        if (first.factors[n] != x && index_is_multiple(builder, x, first.factors[n]))
            x = expr_binary(builder, OP_FLOOR_DIVIDE, x, first.factors[n]);
    return x;
}

static void learn_zero(Elaborator *self, const Expr *condition) {
    Builder *builder = self->builder;
    if (self->sizes.has_learned)
        try_again(self);
    const Expr *x = without_common_factors(builder, condition->operands.items[0]);
    try_definition(self, x);
    if (x->variables.count == 1)
        try_divisor(self, x);
    try_extremes(self, x);
    if (index_linear(x).count == 1) {
        learn(self, index_nonnegative(builder, x));
        learn(self, index_nonnegative(builder, index_scale(builder, x, -1)));
    }
    if (self->sizes.has_learned)
        try_again(self);
    add_guard(self, condition, self->at.statement);
}

static bool is_index_equation(const Expr *x) {
    return x->op == OP_EQUAL && x->operands.items[0]->dtype == DTYPE_INDEX;
}

static void learn(Elaborator *self, const Expr *condition) {
    Builder *builder = self->builder;
    const Expr *const *operands = condition->operands.items;
    const Expr *nonzero =
        condition->op == OP_NOT && is_index_equation(operands[0]) ? operands[0]->operands.items[0] : NULL;
    if (condition->op == OP_AND) {
        learn(self, operands[0]);
        learn(self, operands[1]);
    } else if (condition->op == OP_NONNEGATIVE) {
        learn_nonnegative(self, condition);
    } else if (is_index_equation(condition)) {
        learn_zero(self, condition);
    } else if (nonzero && nonzero->min == 0) {
        learn(self, index_less(builder, index_constant(builder, 0), nonzero));
    } else {
        add_guard(self, condition, self->at.statement);
    }
}

/* Decisions. */

bool decide_on_sizes(Elaborator *self, const Expr *condition) {
    if (depends_on_data(self, condition) && is_provable(self->builder, NULL, condition))
        return true;
    if (depends_on_data(self, condition) && is_provable(self->builder, NULL, expr_not(self->builder, condition)))
        return false;
    if (!is_plain_size(self, condition))
        fix_sizes(self, condition);
    bool holds = size_now(self, condition);
    learn(self, holds ? condition : expr_not(self->builder, condition));
    return holds;
}

bool is_positive_size(Elaborator *self, const Expr *size) {
    return decide_on_sizes(self, index_less(self->builder, index_constant(self->builder, 0), size));
}

bool same_size(Elaborator *self, const Expr *first, const Expr *second) {
    return first == second || decide_on_sizes(self, index_equal(self->builder, first, second));
}

bool same_shape(Elaborator *self, Exprs first, Exprs second) {
    for (int axis = 0; first.count == second.count && axis < first.count; axis++) {
        if (!same_size(self, first.items[axis], second.items[axis]))
            return false;
        if (first.items[axis] != second.items[axis])
            fix_sizes(self, index_multiply(self->builder, first.items[axis], second.items[axis]));
    }
    return first.count == second.count;
}

bool turns_out_one(Elaborator *self, const Expr *size) {
    return !depends_on_data(self, size) && size_now(self, size) == 1 &&
           same_size(self, size, index_constant(self->builder, 1)) && fixed(self, size);
}

void limit_product(Elaborator *self, Exprs factors) {
    double bits = 0;
    int degree = 0;
    FOR_EACH (factor, factors) {
        bits += log2(fmax(1, fmax((double)(*factor)->max, -(double)(*factor)->min)));
        degree += index_monomial(self->builder, *factor).count;
    }
    if (bits <= PRODUCT_BITS || !degree)
        return;
    int shift = (int)fmin(ceil((bits - PRODUCT_BITS) / degree), 16);
    FOR_EACH (size, self->sizes.list)
        FOR_EACH (factor, factors)
            if (!size->definition && expr_uses(*factor, size->symbol))
                narrow(self, size, 0,
                       size->symbol->max >> shift > size->value ? size->symbol->max >> shift : size->value);
    if (!self->sizes.has_learned)
        FOR_EACH (factor, factors)
            fixed(self, *factor);
}

/* The product could overflow, so it stops growing far past any limit. */
static const Expr *times_extent(Elaborator *self, const Expr *count, const Expr *extent) {
    Builder *builder = self->builder;
    if (!is_plain_size(self, extent))
        return count;
    const Expr *far = index_constant(builder, INT32_MAX), *product = index_multiply(builder, count, extent);
    return product->max < INDEX_UNBOUNDED
               ? product
               : index_multiply(builder, index_min(builder, count, far), index_min(builder, extent, far));
}

void limit_sums(Elaborator *self, Nodes nodes, const Expr *repeats, int64_t safe_terms) {
    Builder *builder = self->builder;
    FOR_EACH (item, nodes) {
        const Node *node = *item;
        if (node->kind == NODE_LOOP)
            limit_sums(self, node->body, times_extent(self, repeats, node->counter->extent), safe_terms);
        if (node->kind != NODE_DEFINE || node->reducer != OP_ADD || node->value->dtype != DTYPE_F32)
            continue;
        const Expr *terms = repeats;
        FOR_EACH (index, node->reduced)
            terms = times_extent(self, terms, (*index)->extent);
        if (expr_is_constant(terms))
            continue;
        double limit =
            fmax((double)safe_terms, ROOM_TO_GROW * fmax(typical_value(terms), (double)size_now(self, terms)));
        if (limit >= (double)INDEX_UNBOUNDED / 2)
            continue;
        /* This is no fact for the builder, so that the plan is the same with and without it. */
        SizeGuard guard = {index_less(builder, terms, index_constant(builder, (int64_t)limit + 1)), node->span};
        bool is_known = expr_is_constant(guard.condition);
        FOR_EACH (other, self->graph->guards)
            is_known |= other->condition == guard.condition;
        if (!is_known)
            PUSH(self->arena, &self->graph->guards, guard);
    }
}
