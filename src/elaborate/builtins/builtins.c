/* Looking built-ins up, and the mathematical ones. */
#include "elaborate/builtins/builtins.h"

#include "elaborate/arithmetic.h"
#include "elaborate/evaluate.h"
#include "elaborate/gradient.h"
#include "elaborate/notation/notation.h"
#include "elaborate/view.h"
#include "elaborate/vmap.h"
#include "ir/index.h"

#include <math.h>
#include <string.h>

/* Lookup. */

static const Builtin *const tables[] = {math_builtins, view_builtins, making_builtins, python_builtins};

static const struct {
    const char *name;
    double value;
} constants[] = {{"inf", INFINITY}, {"nan", NAN}, {"pi", M_PI}};

static const Builtin *find_in(const Builtin *table, const char *name) {
    for (; table->name; table++)
        if (table->name[0] == name[0] && strcmp(table->name, name) == 0)
            return table;
    return NULL;
}

const Builtin *find_builtin(const char *name) {
    const Builtin *found = find_in(private_builtins, name);
    for (int n = 0; !found && n < COUNT_OF(tables); n++)
        found = find_in(tables[n], name);
    return found;
}

const Builtin *find_in_dialect(const Builtin *const *dialect, const char *name) {
    const Builtin *found = NULL;
    for (; dialect && *dialect && !found; dialect++)
        found = find_in(*dialect, name);
    return found;
}

const Builtin *find_method(Value object, const char *name) {
    if (object.kind == VALUE_DICT)
        return find_in(dict_methods, name);
    const Builtin *found = is_numeric(object) ? find_builtin(name) : NULL;
    return found && found->flags & BUILTIN_METHOD ? found : NULL;
}

Value builtin_constant(Elaborator *self, const char *name) {
    for (DType dtype = 0; dtype < DTYPE_INDEX; dtype++)
        if (strcmp(dtype_name(dtype), name) == 0)
            return dtype_value(dtype);
    for (int n = 0; n < COUNT_OF(constants); n++)
        if (strcmp(constants[n].name, name) == 0)
            return number_value(expr_real(self->builder, DTYPE_F64, constants[n].value));
    return (Value){0};
}

const Builtin *builtin_called(Elaborator *self, const Syntax *syntax) {
    const Syntax *name = syntax->kind == SYNTAX_CALL ? part(syntax, 0) : NULL;
    if (!name || name->kind != SYNTAX_NAME)
        return NULL;
    const Variable *variable = variable_of(self, name);
    Value callee =
        variable->value.kind == VALUE_ABSENT || variable->is_index ? find_global(self, name->text) : variable->value;
    return callee.kind == VALUE_BUILTIN ? callee.builtin : NULL;
}

void consider_builtins(Spelling *spelling, unsigned flags) {
    for (int n = 0; n < COUNT_OF(tables); n++)
        for (const Builtin *builtin = tables[n]; builtin->name; builtin++)
            if ((builtin->flags & flags) == flags)
                spelling_consider(spelling, builtin->name);
    for (DType dtype = 0; !flags && dtype < DTYPE_INDEX; dtype++)
        spelling_consider(spelling, dtype_name(dtype));
}

/* Arguments. */

bool constant_flag(Elaborator *self, Span span, Value value) {
    if (is_given(value) && !is_constant(self, value))
        reject(self, span, NULL, "expected the constant True or False, but this is given %s", describe(self, value));
    return is_given(value) && expr_is(condition_of(self, span, value).holds, true);
}

const Expr *checked_size(Elaborator *self, Span span, Value value) {
    const Expr *size = constant_size(self, span, value, "a size");
    if (!decide_on_sizes(self, index_nonnegative(self->builder, size)))
        reject(self, span, NULL, "a size cannot be negative, but this one is %s", describe_size(self, size));
    return size;
}

Exprs checked_shape(Elaborator *self, Span span, Value value) {
    Exprs shape = {0};
    Values sizes = items_or_itself(self, value);
    FOR_EACH (size, sizes)
        PUSH(self->arena, &shape, checked_size(self, span, *size));
    require_shape_within_limits(self, span, shape);
    return shape;
}

/* Elementwise. */

static Value run_unary(Elaborator *self, const BuiltinCall *call) {
    return unary(self, call->span, (Op)call->builtin->variant, call->arguments[0]);
}

static Value run_binary(Elaborator *self, const BuiltinCall *call) {
    return binary(self, call->span, (Op)call->builtin->variant, call->arguments[0], call->arguments[1]);
}

static Value run_rsqrt(Elaborator *self, const BuiltinCall *call) {
    return reciprocal_square_root(self, call->span, call->arguments[0]);
}

static Value run_where(Elaborator *self, const BuiltinCall *call) {
    return where(self, call->span, call->arguments[0], call->arguments[1], call->arguments[2]);
}

static Value run_conversion(Elaborator *self, const BuiltinCall *call) {
    if (!is_given(call->arguments[1]))
        reject(self, call->span, NULL, "`%s` needs a dtype, such as f32 or x.dtype", call->builtin->name);
    DType dtype = constant_dtype(self, call->span, call->arguments[1], DTYPE_F32);
    return (call->builtin->variant == OP_CAST ? cast : bitcast)(self, call->span, call->arguments[0], dtype);
}

static Value run_stop_gradient(Elaborator *self, const BuiltinCall *call) {
    Values leaves = {0};
    collect_leaves(self, call->arguments[0], &leaves);
    FOR_EACH (leaf, leaves)
        *leaf = is_numeric(*leaf) ? unary(self, call->span, OP_DETACH, *leaf) : *leaf;
    const Value *next = leaves.items;
    return with_leaves(self, call->arguments[0], &next);
}

/* Reductions and products. */

Op extreme_of(const Builtin *builtin) {
    if (builtin->flags & BUILTIN_REDUCES)
        return builtin->variant == REDUCTION_MAXIMUM   ? OP_MAXIMUM
               : builtin->variant == REDUCTION_MINIMUM ? OP_MINIMUM
                                                       : OP_NONE;
    bool is_extreme = builtin->run == run_binary && (builtin->variant == OP_MAXIMUM || builtin->variant == OP_MINIMUM);
    return is_extreme ? (Op)builtin->variant : OP_NONE;
}

static Value run_reduction(Elaborator *self, const BuiltinCall *call) {
    ReductionKind kind = (ReductionKind)call->builtin->variant;
    const char *name = call->builtin->name;
    Value x = call->arguments[0], options[] = {call->arguments[1], call->arguments[2]};
    bool is_method = part(call->syntax, 0)->kind == SYNTAX_ATTRIBUTE,
         has_options = is_given(options[0]) || is_given(options[1]);
    if (!is_method && call->rest.count > 0 && extreme_of(call->builtin) != OP_NONE && !has_options) {
        FOR_EACH (other, call->rest)
            x = binary(self, call->span, extreme_of(call->builtin), x, *other);
        return x;
    }
    for (int n = 0; n < call->rest.count; n++) {
        if (!is_method || n >= COUNT_OF(options) || options[n].kind != VALUE_ABSENT)
            reject(self, call->span, format_string(self->arena, "write %s(x, axis=1), or x.%s(1)", name, name),
                   "`%s` takes `axis` and `keepdims` by name, and once", name);
        options[n] = call->rest.items[n];
    }
    if (!is_numeric(x) && !has_options)
        return reduce_items(self, call->span, kind, unrolled(self, call->span, x));
    if (x.kind == VALUE_ELEMENT || (x.kind == VALUE_TENSOR && reads_elements(self)))
        reject(self, call->span, "in a statement with an index, write a reduction as in sum(x[i, k])",
               "`%s` reduces over no index", quote(self, call->span));
    const View *view = as_view(self, call->span, x);
    uint64_t axes = constant_axes(self, call->span, options[0], view->shape.count);
    return reduce_tensor(self, call->span, kind, view, axes, constant_flag(self, call->span, options[1]));
}

static Value run_matmul(Elaborator *self, const BuiltinCall *call) {
    return matmul(self, call->span, call->arguments[0], call->arguments[1], call->arguments[2]);
}

#define UNARY(name, op)                                                                                                \
    { name, "x", run_unary, op, 0 }
#define REDUCTION(name, kind)                                                                                          \
    { name, "x * axis= keepdims=", run_reduction, kind, BUILTIN_METHOD | BUILTIN_REDUCES }

const Builtin math_builtins[] = {
    UNARY("abs", OP_ABS),
    UNARY("sign", OP_SIGN),
    UNARY("floor", OP_FLOOR),
    UNARY("ceil", OP_CEIL),
    UNARY("round", OP_ROUND),
    UNARY("sqrt", OP_SQRT),
    UNARY("exp", OP_EXP),
    UNARY("expm1", OP_EXPM1),
    UNARY("log", OP_LOG),
    UNARY("log1p", OP_LOG1P),
    UNARY("sin", OP_SIN),
    UNARY("cos", OP_COS),
    UNARY("tan", OP_TAN),
    UNARY("asin", OP_ASIN),
    UNARY("acos", OP_ACOS),
    UNARY("atan", OP_ATAN),
    UNARY("tanh", OP_TANH),
    UNARY("erf", OP_ERF),
    {"rsqrt", "x", run_rsqrt, 0, 0},
    {"atan2", "y x", run_binary, OP_ATAN2, 0},
    {"maximum", "a b", run_binary, OP_MAXIMUM, 0},
    {"minimum", "a b", run_binary, OP_MINIMUM, 0},
    {"where", "condition a b", run_where, 0, 0},
    {"astype", "x dtype", run_conversion, OP_CAST, BUILTIN_METHOD},
    {"bitcast", "x dtype", run_conversion, OP_BITCAST, 0},
    REDUCTION("sum", REDUCTION_SUM),
    REDUCTION("prod", REDUCTION_PRODUCT),
    REDUCTION("mean", REDUCTION_MEAN),
    REDUCTION("max", REDUCTION_MAXIMUM),
    REDUCTION("min", REDUCTION_MINIMUM),
    REDUCTION("any", REDUCTION_ANY),
    REDUCTION("all", REDUCTION_ALL),
    REDUCTION("argmax", REDUCTION_ARGMAX),
    REDUCTION("argmin", REDUCTION_ARGMIN),
    {"matmul", "a b dtype=", run_matmul, 0, BUILTIN_WHOLE},
    {"stop_gradient", "x", run_stop_gradient, 0, 0},
    {"grad", "y * seed= allow_unused=", take_gradient, 0, BUILTIN_WHOLE},
    {"jvp", "y x tangent allow_unused=", take_tangent, 0, BUILTIN_WHOLE},
    {"vmap", "function * in_axes=", call_on_batch, 0, BUILTIN_WHOLE},
    {0},
};
