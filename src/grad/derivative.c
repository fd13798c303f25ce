#include "grad/derivative.h"

#include "ir/rewrite.h"

#include <math.h>

/* One operation y = op(a, b), and the gradient dy that has reached it. */
typedef struct {
    Builder *builder;
    const Expr *a, *b, *y, *dy;
} Site;

static const Expr *number(Site s, double value) {
    return expr_real(s.builder, s.dy->dtype, value);
}

static const Expr *call(Site s, Op op, const Expr *x) {
    return expr_unary(s.builder, op, x);
}

static const Expr *times(Site s, const Expr *left, const Expr *right) {
    return expr_binary(s.builder, OP_MULTIPLY, left, right);
}

static const Expr *over(Site s, const Expr *left, const Expr *right) {
    return expr_binary(s.builder, OP_DIVIDE, left, right);
}

static const Expr *plus(Site s, const Expr *left, const Expr *right) {
    return expr_binary(s.builder, OP_ADD, left, right);
}

static const Expr *negated(Site s, const Expr *x) {
    return call(s, OP_NEGATE, x);
}

static const Expr *one_minus(Site s, const Expr *x) {
    return expr_binary(s.builder, OP_SUBTRACT, number(s, 1), x);
}

static const Expr *squared(Site s, const Expr *x) {
    return times(s, x, x);
}

static const Expr *is_zero(Site s, const Expr *x) {
    return expr_binary(s.builder, OP_EQUAL, x, number(s, 0));
}

static const Expr *power(Site s, const Expr *base, const Expr *exponent) {
    if (expr_is(exponent, 0))
        return number(s, 1);
    if (expr_is(exponent, 1) || expr_is(exponent, 2))
        return expr_is(exponent, 1) ? base : squared(s, base);
    return expr_binary(s.builder, OP_POWER, base, exponent);
}

static const Expr *squared_radius(Site s) {
    return plus(s, squared(s, s.a), squared(s, s.b));
}

static const Expr *halved_if_tied(Site s) {
    return expr_select(s.builder, expr_binary(s.builder, OP_EQUAL, s.a, s.b), times(s, s.dy, number(s, 0.5)), s.dy);
}

/* The gradient for the first operand, or for the second. These are PyTorch's conventions. */
static const Expr *partial(Site s, Op op, bool first) {
    const Expr *a = s.a, *b = s.b, *y = s.y, *dy = s.dy;
    /* clang-format off */
    switch (op) {
    case OP_NEGATE:   return negated(s, dy);
    case OP_ABS:      return times(s, dy, call(s, OP_ABS_SLOPE, a));
    case OP_SQRT:     return over(s, times(s, dy, number(s, 0.5)), y);
    case OP_EXP:      return times(s, dy, y);
    case OP_EXPM1:    return times(s, dy, plus(s, y, number(s, 1)));
    case OP_LOG:      return over(s, dy, a);
    case OP_LOG1P:    return over(s, dy, plus(s, a, number(s, 1)));
    case OP_SIN:      return times(s, dy, call(s, OP_COS, a));
    case OP_COS:      return negated(s, times(s, dy, call(s, OP_SIN, a)));
    case OP_TAN:      return times(s, dy, plus(s, squared(s, y), number(s, 1)));
    case OP_ASIN:     return over(s, dy, call(s, OP_SQRT, one_minus(s, squared(s, a))));
    case OP_ACOS:     return negated(s, partial(s, OP_ASIN, first));
    case OP_ATAN:     return over(s, dy, plus(s, squared(s, a), number(s, 1)));
    case OP_TANH:     return times(s, dy, one_minus(s, squared(s, y)));
    case OP_ERF:      return times(s, dy, times(s, call(s, OP_EXP, negated(s, squared(s, a))), number(s, M_2_SQRTPI)));
    case OP_SUBTRACT: return first ? dy : negated(s, dy);
    case OP_MULTIPLY: return times(s, dy, first ? b : a);
    case OP_DIVIDE:   return first ? over(s, dy, b) : negated(s, times(s, dy, expr_is(a, 1) ? squared(s, y) : over(s, y, b)));
    case OP_MODULO:   return first ? dy : negated(s, times(s, dy, expr_binary(s.builder, OP_FLOOR_DIVIDE, a, b)));
    case OP_POWER:    return times(s, dy, first ? times(s, b, power(s, a, plus(s, b, number(s, -1))))
                                                : times(s, y, call(s, OP_LOG, a)));
    case OP_ATAN2:    return times(s, over(s, dy, squared_radius(s)), first ? b : negated(s, a));
    case OP_MINIMUM:
    case OP_MAXIMUM:  return halved_if_tied(s);
    default:          return dy;
    }
    /* clang-format on */
}

/* Where that operand gets nothing, whatever its formula gives. */
static const Expr *blocked(Site s, Op op, bool first) {
    const Expr *own = first ? s.a : s.b, *other = first ? s.b : s.a;
    switch (op) {
    case OP_MINIMUM:
        return expr_binary(s.builder, OP_LESS, other, own);
    case OP_MAXIMUM:
        return expr_binary(s.builder, OP_LESS, own, other);
    case OP_ATAN2:
        return is_zero(s, squared_radius(s));
    case OP_POWER:
        return first ? is_zero(s, s.b)
                     : expr_and(s.builder, is_zero(s, s.a), expr_binary(s.builder, OP_LESS_EQUAL, number(s, 0), s.b));
    default:
        return expr_bool(s.builder, false);
    }
}

static const bool is_flat[OP_COUNT] = {
    [OP_BITCAST] = true, [OP_DETACH] = true, [OP_SIGN] = true,         [OP_FLOOR] = true,
    [OP_CEIL] = true,    [OP_ROUND] = true,  [OP_FLOOR_DIVIDE] = true, [OP_ABS_SLOPE] = true,
};

/* The set of parts that a gradient flows through, on its way to one of the tensors. */
static Map find_paths(Arena *arena, Exprs parts, const Map *tensors) {
    Map paths = {.arena = arena};
    FOR_EACH (part, parts) {
        const Expr *x = *part;
        bool flows = x->op == OP_LOAD && map_get(tensors, x->tensor);
        FOR_EACH (operand, x->operands)
            flows |= map_get(&paths, *operand) != NULL;
        if (flows && dtype_is_float(x->dtype) && !is_flat[x->op])
            map_add(&paths, x);
    }
    return paths;
}

bool has_derivative(Arena *arena, const Expr *x, const Map *tensors) {
    LOCAL_ARENA(scratch, arena);
    Map paths = find_paths(scratch, expr_parts(scratch, x), tensors);
    return map_get(&paths, x) != NULL;
}

const Expr *adjoint_expr(Builder *builder, Adjoint adjoint) {
    return expr_select(builder, adjoint.condition, adjoint.value, expr_real(builder, adjoint.value->dtype, 0));
}

typedef struct {
    Builder *builder;
    Map paths, adjoints;
} Chain;

Adjoint adjoint_sum(Builder *builder, Adjoint first, Adjoint second) {
    if (first.condition == second.condition)
        return (Adjoint){first.condition, expr_binary(builder, OP_ADD, first.value, second.value)};
    if (first.condition == expr_not(builder, second.condition))
        return (Adjoint){expr_bool(builder, true), expr_select(builder, first.condition, first.value, second.value)};
    return (Adjoint){expr_or(builder, first.condition, second.condition),
                     expr_binary(builder, OP_ADD, adjoint_expr(builder, first), adjoint_expr(builder, second))};
}

static void send(Chain *chain, const Expr *to, Adjoint adjoint) {
    if (!map_get(&chain->paths, to))
        return;
    adjoint.value = expr_cast(chain->builder, adjoint.value, dtype_for_arithmetic(to->dtype));
    const Adjoint *earlier = map_get(&chain->adjoints, to);
    if (earlier)
        adjoint = adjoint_sum(chain->builder, *earlier, adjoint);
    map_put(&chain->adjoints, to, arena_copy(chain->builder->arena, &adjoint, sizeof adjoint));
}

static const Expr *through_definition(Builder *builder, const Expr *x) {
    const Node *node = x->op == OP_LOAD ? x->tensor->producer : NULL;
    if (!node || node->kind != NODE_DEFINE || node->reducer != OP_NONE)
        return x;
    return expr_substitute(builder, node->value, node->axes, x->operands.items);
}

/* The condition of a select such as relu, `k if a <= k else a`, asked of its result: then nobody has to keep `a`. */
static const Expr *condition_from_result(Builder *builder, const Expr *select, const Expr *y) {
    const Expr *const *operands = select->operands.items, *condition = through_definition(builder, operands[0]);
    bool constant_first = expr_is_constant(operands[1]);
    const Expr *constant = operands[constant_first ? 1 : 2], *a = operands[constant_first ? 2 : 1];
    if (y == select || !expr_is_constant(constant) || (condition->op != OP_LESS && condition->op != OP_LESS_EQUAL))
        return operands[0];
    int side = exprs_find(condition->operands, a);
    if (side < 0)
        return operands[0];
    const Expr *compared[] = {condition->operands.items[0], condition->operands.items[1]};
    compared[side] = constant;
    if (!expr_is(expr_rebuild(builder, condition, compared), constant_first))
        return operands[0];
    compared[side] = y;
    return expr_rebuild(builder, condition, compared);
}

/* The u of 1 / (exp(u) + 1), or NULL. The chain rule would give inf * 0 for it wherever exp overflows. */
static const Expr *logistic_exponent(const Expr *x) {
    if (x->op != OP_DIVIDE || !expr_is(x->operands.items[0], 1) || x->operands.items[1]->op != OP_ADD)
        return NULL;
    const Expr *const *terms = x->operands.items[1]->operands.items;
    return terms[0]->op == OP_EXP && expr_is(terms[1], 1) ? terms[0]->operands.items[0] : NULL;
}

/* The parts of an operation that it has a derivative for. */
static Exprs inputs_of(const Expr *x) {
    const Expr **operands = x->operands.items;
    if (x->op == OP_SELECT)
        return (Exprs){operands + 1, 2, 2};
    if (logistic_exponent(x))
        return operands[1]->operands.items[0]->operands;
    return x->op == OP_MULTIPLY && operands[0] == operands[1] ? (Exprs){operands, 1, 1} : x->operands;
}

/* Multiplies a change by the derivative of `x`, whose value is `y`, for one of its inputs. That takes a gradient from
 * the result to the input, and a tangent the other way. */
static Adjoint times_derivative(Builder *builder, const Expr *x, const Expr *y, int input, Adjoint change) {
    const Expr *const *operands = x->operands.items, *reached = change.condition;
    Site s = {builder, operands[0], operands[x->operands.count - 1], y, change.value};
    if (x->op == OP_SELECT) {
        const Expr *condition = condition_from_result(builder, x, y);
        return (Adjoint){expr_and(builder, reached, input == 0 ? condition : expr_not(builder, condition)), s.dy};
    }
    if (logistic_exponent(x))
        return (Adjoint){reached, negated(s, times(s, s.dy, times(s, y, one_minus(s, y))))};
    if (x->op == OP_MULTIPLY && s.a == s.b)
        return (Adjoint){reached, times(s, times(s, s.dy, number(s, 2)), s.a)};
    return (Adjoint){expr_and(builder, reached, expr_not(builder, blocked(s, x->op, input == 0))),
                     partial(s, x->op, input == 0)};
}

static void pass_to_operands(Chain *chain, const Expr *x, const Expr *y, Adjoint adjoint) {
    Exprs inputs = inputs_of(x);
    for (int n = 0; n < inputs.count; n++)
        if (map_get(&chain->paths, inputs.items[n]))
            send(chain, inputs.items[n], times_derivative(chain->builder, x, y, n, adjoint));
}

LoadAdjoints derive(Builder *builder, const Expr *x, const Expr *stored, Adjoint adjoint, const Map *tensors) {
    LOCAL_ARENA(arena, builder->arena);
    Exprs parts = expr_parts(arena, x);
    Chain chain = {.builder = builder, .paths = find_paths(arena, parts, tensors), .adjoints = {.arena = arena}};
    send(&chain, x, adjoint);
    for (int n = parts.count - 1; n >= 0; n--) {
        const Expr *part = parts.items[n];
        const Adjoint *reached = map_get(&chain.adjoints, part);
        if (reached && part->op != OP_LOAD)
            pass_to_operands(&chain, part, part == x ? stored : part, *reached);
    }
    LoadAdjoints loads = {0};
    FOR_EACH (part, parts) {
        const Adjoint *reached = map_get(&chain.adjoints, *part);
        if (reached && (*part)->op == OP_LOAD)
            PUSH(builder->arena, &loads, (LoadAdjoint){*part, *reached});
    }
    return loads;
}

Adjoint derive_forward(Builder *builder, const Expr *x, const Expr *stored, LoadAdjoints tangents) {
    Arena *arena = builder->arena;
    Map tensors = {.arena = arena};
    FOR_EACH (tangent, tangents)
        map_add(&tensors, tangent->load->tensor);
    Exprs parts = expr_parts(arena, x);
    Chain chain = {.builder = builder, .paths = find_paths(arena, parts, &tensors), .adjoints = {.arena = arena}};
    FOR_EACH (tangent, tangents)
        send(&chain, tangent->load, tangent->adjoint);
    FOR_EACH (part, parts) {
        Exprs inputs = map_get(&chain.paths, *part) ? inputs_of(*part) : (Exprs){0};
        for (int n = 0; n < inputs.count; n++) {
            const Adjoint *arrived = map_get(&chain.adjoints, inputs.items[n]);
            if (arrived)
                send(&chain, *part, times_derivative(builder, *part, *part == x ? stored : *part, n, *arrived));
        }
    }
    const Adjoint *tangent = map_get(&chain.adjoints, x);
    return tangent ? *tangent
                   : (Adjoint){expr_bool(builder, false), expr_real(builder, dtype_for_arithmetic(x->dtype), 0)};
}
