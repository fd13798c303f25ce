/* Assignments: binding names, defining tensors by their elements, and writing in place. */
#include "elaborate/evaluate.h"

#include "elaborate/arithmetic.h"
#include "elaborate/builtins/builtins.h"
#include "elaborate/notation/notation.h"
#include "elaborate/notation/scan.h"
#include "elaborate/view.h"
#include "elaborate/write.h"

#include <string.h>

/* One target, after tuples have been taken apart. */
typedef struct {
    const Syntax *target;
    Value value;
} Pair;

typedef LIST(Pair) Pairs;

static bool is_unpacking(const Syntax *target) {
    return target->kind == SYNTAX_TUPLE || target->kind == SYNTAX_LIST;
}

/* A tensor is unpacked along its first axis. */
static Values unpacked(Elaborator *self, const Syntax *target, Value value) {
    if (shape_of(value).count == 0)
        return unrolled(self, target->span, value);
    Values rows = {0};
    for (int64_t n = 0, count = fixed(self, value.view->shape.items[0])->value.integer; n < count; n++) {
        Value position = integer_value(self, n);
        spend(self, STEPS_FOR_A_NODE);
        PUSH(self->arena, &rows, read_subscript(self, target, value, (Values){&position, 1, 1}));
    }
    return rows;
}

static void pair_up(Elaborator *self, const Syntax *target, Value value, Pairs *pairs) {
    if (!is_unpacking(target)) {
        PUSH(self->arena, pairs, (Pair){target, value});
        return;
    }
    Values items = unpacked(self, target, value);
    bool has_rest = false;
    FOR_EACH (item, target->parts)
        has_rest |= (*item)->kind == SYNTAX_STARRED;
    int needed = target->parts.count - has_rest, spare = items.count - needed;
    if (spare < 0 || (spare > 0 && !has_rest))
        reject(self, target->span, NULL, "cannot unpack %s into %d target%s", describe(self, value), needed,
               needed == 1 ? "" : "s");
    for (int n = 0, next = 0; n < target->parts.count; n++) {
        if (part(target, n)->kind != SYNTAX_STARRED) {
            pair_up(self, part(target, n), items.items[next++], pairs);
            continue;
        }
        Values rest = {spare > 0 ? items.items + next : NULL, spare, spare};
        pair_up(self, part(part(target, n), 0), collection_value(self, VALUE_LIST, rest), pairs);
        next += spare;
    }
}

/* A tensor keeps the first name that the user gives it, and until then the library's. */
static void bind_name(Elaborator *self, const Syntax *name, Value value) {
    const Syntax *declaration = variable_of(self, name)->declaration;
    value = declaration ? match_declaration(self, name, declaration, value) : value;
    *variable_of(self, name) = (Variable){.value = value};
    if (value.kind == VALUE_TENSOR && !value.view->cell->is_named && value.view->cell->version->producer) {
        value.view->cell->version->name = name->text;
        value.view->cell->is_named = !name->span.source->is_library;
    }
}

/* Statements without indices. */

/* Returns what was written, if it was a tensor. */
static const View *assign_subscript(Elaborator *self, const Syntax *target, Op op, Value value) {
    Value object = evaluate_syntax(self, part(target, 0));
    Values items = evaluate_subscript_items(self, target);
    if (object.kind == VALUE_TENSOR) {
        Notation *notation = self->at.notation;
        self->at.notation = NULL;
        Selection selection = select_elements(self, target, object.view, items, true);
        const View *written = write_tensor(self, target->span, selection, op, value);
        self->at.notation = notation;
        return written;
    }
    if (!is_collection(object))
        reject(self, target->span, NULL, "cannot write to %s: it is %s", quote(self, part(target, 0)->span),
               describe(self, object));
    require_changeable(self, target->span, object);
    if (object.kind == VALUE_DICT && items.count == 1)
        put_key(self, target->span, object, items.items[0], value);
    else
        *find_item(self, target, object, items) = value;
    return NULL;
}

static void require_not_overwritten(Elaborator *self, const Pair *earlier, const View *written, const Pair *later) {
    Values leaves = {0};
    collect_leaves(self, later->value, &leaves);
    FOR_EACH (leaf, leaves)
        if (leaf->kind == VALUE_TENSOR && views_may_overlap(self, written, leaf->view))
            reject(self, later->target->span, "put copy(...) round that right side",
                   "the right side for %s is a view of what %s writes before it", quote(self, later->target->span),
                   quote(self, earlier->target->span));
}

void assign(Elaborator *self, const Syntax *target, Value value) {
    Pairs pairs = {0};
    pair_up(self, target, value, &pairs);
    FOR_EACH (pair, pairs) {
        if (pair->target->kind == SYNTAX_NAME) {
            bind_name(self, pair->target, pair->value);
            continue;
        }
        const View *written = assign_subscript(self, pair->target, OP_NONE, pair->value);
        for (const Pair *later = pair + 1; written && later < pairs.items + pairs.count; later++)
            require_not_overwritten(self, pair, written, later);
    }
}

static bool is_tensor_subscript(Elaborator *self, const Syntax *target) {
    return target->kind == SYNTAX_SUBSCRIPT && evaluate_whole(self, part(target, 0)).kind == VALUE_TENSOR;
}

/* A tensor or a list changes in place. Anything else is bound anew. */
static void assign_augmented(Elaborator *self, const Syntax *assignment, Value value) {
    const Syntax *target = part(assignment, 0);
    const Operator *operator_used = assignment->operator_used;
    if (operator_used->kind == OPERATOR_ELEMENTWISE && is_tensor_subscript(self, target)) {
        assign_subscript(self, target, operator_used->op, value);
        return;
    }
    Value old = evaluate_syntax(self, target);
    if (old.kind == VALUE_TENSOR && value.kind != VALUE_ELEMENT) {
        value = operator_used->kind == OPERATOR_MATMUL
                    ? apply_operator(self, assignment->span, operator_used, old, value)
                    : value;
        write_tensor(self, target->span, select_all(old.view), operator_used->op, value);
    } else if (old.kind == VALUE_LIST && operator_used->op == OP_ADD) {
        require_changeable(self, target->span, old);
        Values added = unrolled(self, part(assignment, 1)->span, value);
        FOR_EACH (item, added)
            PUSH(self->arena, &old.collection->items, *item);
    } else {
        assign(self, target, apply_operator(self, assignment->span, operator_used, old, value));
    }
}

static bool same_syntax(const Syntax *first, const Syntax *second) {
    if (!first || !second)
        return first == second;
    bool same = first->kind == second->kind && first->parts.count == second->parts.count &&
                first->dtype == second->dtype && first->value.integer == second->value.integer &&
                first->operator_used == second->operator_used &&
                (!first->text || (second->text && strcmp(first->text, second->text) == 0));
    for (int n = 0; same && n < first->parts.count; n++)
        same = same_syntax(part(first, n), part(second, n));
    return same;
}

/* How a write combines with what is there: by its operator, or as `h[s] = max(h[s], e)` does. */
typedef struct {
    Op op;
    const Syntax *operand;
} Combination;

static Combination combination_of(Elaborator *self, const Syntax *assignment) {
    const Syntax *target = part(assignment, 0), *value = part(assignment, 1);
    if (assignment->operator_used)
        return (Combination){assignment->operator_used->op, value};
    const Builtin *builtin =
        target->kind == SYNTAX_SUBSCRIPT && value->parts.count == 3 ? builtin_called(self, value) : NULL;
    Op op = builtin ? extreme_of(builtin) : OP_NONE;
    for (int side = 1; op != OP_NONE && side <= 2; side++) {
        const Syntax *other = part(value, 3 - side);
        if (other->kind != SYNTAX_KEYWORD && other->kind != SYNTAX_STARRED && same_syntax(target, part(value, side)) &&
            is_tensor_subscript(self, target))
            return (Combination){op, other};
    }
    return (Combination){OP_NONE, value};
}

/* Statements with indices. */

static void forget_indices(Elaborator *self, Syntaxes names) {
    FOR_EACH (name, names)
        variable_of(self, *name)->is_index = false;
}

/* In a function that index notation calls, the statement's reductions join the caller's. */
static Value evaluate_for_caller(Elaborator *self, const Syntax *syntax) {
    Notation *notation = self->at.notation, outer = *notation;
    notation->activation = self->at.activation;
    notation->ellipsis = NULL;
    notation->ellipsis_rank = -1;
    Value value = evaluate_syntax(self, syntax);
    notation->activation = outer.activation;
    notation->ellipsis = outer.ellipsis;
    notation->ellipsis_rank = outer.ellipsis_rank;
    return value;
}

static Value evaluate_to_rank_zero(Elaborator *self, const Syntax *syntax) {
    begin_notation(self);
    Value value = evaluate_syntax(self, syntax);
    Values leaves = {0};
    collect_leaves(self, value, &leaves);
    /* A whole tensor may be passed along beside the results, as in `return sum(x[i]), y`. */
    FOR_EACH (leaf, leaves) {
        Exprs subscripts = leaf->kind == VALUE_TENSOR ? leaf->view->subscripts : (Exprs){0};
        FOR_EACH (subscript, subscripts)
            FOR_EACH (variable, (*subscript)->variables)
                if (index_of(self->at.notation, *variable))
                    as_scalar(self, syntax->span, *leaf);
    }
    const Notation *notation = finish_notation(self);
    FOR_EACH (leaf, leaves)
        if (leaf->kind == VALUE_ELEMENT)
            *leaf = tensor_value(self, resolve_definition(self, notation, (Exprs){0}, *leaf, settled_dtype(*leaf)));
    const Value *next = leaves.items;
    return with_leaves(self, value, &next);
}

Value evaluate_with_indices(Elaborator *self, const Syntax *syntax) {
    Syntaxes names = {0};
    if (!find_indices(self, syntax, &names))
        return evaluate_syntax(self, syntax);
    Value value = self->at.notation ? evaluate_for_caller(self, syntax) : evaluate_to_rank_zero(self, syntax);
    forget_indices(self, names);
    return value;
}

static bool is_definition(Elaborator *self, const Syntax *target) {
    if (target->kind != SYNTAX_SUBSCRIPT || part(target, 0)->kind != SYNTAX_NAME)
        return false;
    const Variable *variable = variable_of(self, part(target, 0));
    return variable->value.kind == VALUE_ABSENT || variable->declaration;
}

/* A target of a statement with indices, with placeholders. */
typedef struct {
    const Syntax *syntax;
    bool is_definition;
    Syntaxes mentions;
    Exprs axes, positions;
    const View *view;
} IndexedTarget;

static void require_plain_definition(Elaborator *self, const IndexedTarget *target) {
    const Syntax *name = part(target->syntax, 0);
    for (int n = 1; n < target->syntax->parts.count; n++) {
        const Syntax *item = part(target->syntax, n);
        if (n <= target->mentions.count && target->mentions.items[n - 1] == item)
            continue;
        if (target->mentions.count == 0 && item->kind != SYNTAX_NAME && !variable_of(self, name)->declaration)
            reject_undefined(self, name);
        bool is_local = item->kind == SYNTAX_NAME && !variable_of(self, item)->is_index;
        reject(self, item->span,
               is_local ? "an index starts in lower case, and is not the name of a parameter, a size or a local"
                        : format_string(self->arena, "to write a part, first make the tensor: %s = zeros(shape)",
                                        name->text),
               "this defines `%s`, so its subscripts must be distinct indices", name->text);
    }
    if (self->at.activation->function->names.items[name->slot].mentions < 2)
        reject(self, name->span, suggest_name(self, name->text), "`%s` is defined here but never used", name->text);
}

static Exprs placeholders_of(Elaborator *self, Syntaxes mentions) {
    Exprs placeholders = {0};
    FOR_EACH (mention, mentions)
        for (const Binding *binding = self->at.notation->scope; binding; binding = binding->outer)
            if (binding->mention->kind == (*mention)->kind && binding->mention->slot == (*mention)->slot)
                placeholders = exprs_join(self->arena, placeholders, binding->placeholders);
    return placeholders;
}

/* A declared shape is matched from its end, so that a leading `...` can take the rest. */
static void state_extents(Elaborator *self, const IndexedTarget *target, const Syntax *declaration) {
    Pattern pattern = read_pattern(self, declaration);
    int named = 0, after_ellipsis = 0;
    FOR_EACH (mention, target->mentions) {
        named += (*mention)->kind == SYNTAX_NAME;
        after_ellipsis = (*mention)->kind == SYNTAX_NAME ? after_ellipsis + 1 : 0;
    }
    bool has_ellipsis = named < target->mentions.count, states_rank = pattern.has_shape && !pattern.has_ellipsis;
    if (states_rank && (has_ellipsis ? pattern.axes.count < named : pattern.axes.count != named))
        reject(self, target->syntax->span, NULL, "%s has %d %s, but its stated shape is %s",
               quote(self, target->syntax->span), named, named == 1 ? "index" : "indices",
               quote(self, declaration->span));
    if (states_rank && has_ellipsis)
        ellipsis_placeholders(self, declaration->span, pattern.axes.count - named);
    Exprs axes = placeholders_of(self, target->mentions);
    int matched = states_rank ? axes.count : after_ellipsis;
    for (int back = 1; back <= matched && back <= pattern.axes.count; back++) {
        Index *index = index_of(self->at.notation, axes.items[axes.count - back]);
        const Expr *size = stated_size(self, pattern.axes.items[pattern.axes.count - back]);
        index->extent = size ? size : index->extent;
        index->is_stated |= size != NULL;
    }
}

static void begin_target(Elaborator *self, IndexedTarget *target) {
    const Syntax *syntax = target->syntax, *object = part(syntax, 0);
    if (target->is_definition) {
        require_plain_definition(self, target);
        if (variable_of(self, object)->declaration)
            state_extents(self, target, variable_of(self, object)->declaration);
        return;
    }
    Value tensor = evaluate_whole(self, object);
    if (tensor.kind != VALUE_TENSOR)
        reject(self, syntax->span, NULL, "cannot write elements of %s: it is %s", quote(self, object->span),
               describe(self, tensor));
    target->view = tensor.view;
    target->positions = element_positions(self, syntax, tensor.view, evaluate_subscript_items(self, syntax), true);
    if (target->positions.count < tensor.view->shape.count)
        reject(self, syntax->span, "give it a subscript for each axis, or add `...`",
               "in a statement with an index every tensor is written one element at a time, but %s has shape %s",
               quote(self, object->span), describe_shape(self, tensor.view->shape));
}

static void require_own_indices(Elaborator *self, IndexedTarget *target, Value value) {
    FOR_EACH (mention, target->mentions)
        if ((*mention)->kind == SYNTAX_ELLIPSIS && self->at.notation->ellipsis_rank < 0)
            reject(self, (*mention)->span, "use `...` on the right too, or state the shape on the line before",
                   "cannot tell how many indices `...` stands for");
    target->axes = placeholders_of(self, target->mentions);
    Exprs used = placeholders_used(self, (Exprs){&value.expr, 1, 1});
    FOR_EACH (placeholder, used)
        if (exprs_find(target->axes, *placeholder) < 0)
            reject(self, target->syntax->span, NULL, "the index `%s` is neither on the left nor reduced",
                   (*placeholder)->name);
}

static void finish_target(Elaborator *self, const Notation *notation, const IndexedTarget *target, Op op, Value value) {
    if (target->is_definition) {
        const Syntax *name = part(target->syntax, 0), *declaration = variable_of(self, name)->declaration;
        const Syntax *stated = declaration ? read_pattern(self, declaration).dtype : NULL;
        DType dtype = settled_dtype(value);
        DType wanted = stated ? constant_dtype(self, stated->span, evaluate_syntax(self, stated), dtype) : dtype;
        dtype = value.strength == STRENGTH_NUMBER && is_same_kind_or_lower(dtype, wanted) ? wanted : dtype;
        bind_name(self, name, tensor_value(self, resolve_definition(self, notation, target->axes, value, dtype)));
        return;
    }
    Resolver resolver = new_resolver(self, notation);
    Selection selection = {.view = target->view, .axes = resolve_all(&resolver, target->axes)};
    selection.positions = resolve_all(&resolver, target->positions);
    value.expr = resolve(&resolver, value.expr);
    write_elements(self, target->syntax->span, selection, op, value);
}

static void assign_elements(Elaborator *self, const Syntax *assignment, Syntaxes targets) {
    Combination combination = combination_of(self, assignment);
    if (assignment->operator_used && assignment->operator_used->kind == OPERATOR_MATMUL)
        reject(self, assignment->span, NULL, "`@=` needs whole tensors, but this statement has an index");
    begin_notation(self);
    IndexedTarget *indexed = NEW_ARRAY(self->arena, IndexedTarget, targets.count);
    for (int n = 0; n < targets.count; n++) {
        const Syntax *target = targets.items[n];
        if (target->kind != SYNTAX_SUBSCRIPT)
            reject(self, target->span, "give it a statement of its own",
                   "beside a target with indices, every target needs subscripts");
        if (mentions_element(self, part(target, 0)))
            reject(self, target->span, "write x[i, j], not x[i][j]",
                   "a target's indices must all be in its last subscript");
        indexed[n] = (IndexedTarget){.syntax = target, .is_definition = is_definition(self, target)};
        if (indexed[n].is_definition && assignment->operator_used)
            reject_undefined(self, part(target, 0));
        find_free_indices(self, target, &indexed[n].mentions);
    }
    Syntaxes left = {0};
    find_free_indices(self, part(assignment, 0), &left);
    FOR_EACH (mention, left)
        bind_index(self, *mention, NULL);
    for (int n = 0; n < targets.count; n++)
        begin_target(self, &indexed[n]);

    Pairs pairs = {0};
    pair_up(self, part(assignment, 0), evaluate_syntax(self, combination.operand), &pairs);
    for (int n = 0; n < targets.count; n++) {
        pairs.items[n].value = as_scalar(self, combination.operand->span, pairs.items[n].value);
        require_own_indices(self, &indexed[n], pairs.items[n].value);
    }
    const Notation *notation = finish_notation(self);
    for (int n = 0; n < targets.count; n++)
        finish_target(self, notation, &indexed[n], combination.op, pairs.items[n].value);
}

/* In a function that index notation calls, `y[...] = e` has no further indices to run over. */
static void define_scalar(Elaborator *self, const Syntax *assignment) {
    const Syntax *target = part(assignment, 0);
    if (!is_definition(self, target) || target->parts.count != 2 || part(target, 1)->kind != SYNTAX_ELLIPSIS)
        reject(self, target->span, "call this function in a statement without an index",
               "a function that receives scalars from a statement with an index cannot define or write elements");
    bind_name(self, part(target, 0), evaluate_for_caller(self, part(assignment, 1)));
}

static bool has_ellipsis(const Syntax *syntax) {
    FOR_EACH (inner, syntax->parts)
        if (*inner && has_ellipsis(*inner))
            return true;
    return syntax->kind == SYNTAX_ELLIPSIS;
}

void execute_assignment(Elaborator *self, const Syntax *assignment) {
    const Syntax *target = part(assignment, 0);
    Syntaxes targets = is_unpacking(target) ? target->parts : (Syntaxes){assignment->parts.items, 1, 1}, names = {0};
    bool is_indexed = find_indices(self, target, &names);
    FOR_EACH (each, targets)
        is_indexed |= is_definition(self, *each);
    /* An `...` on the left is an index if the right has any. */
    if (is_indexed || (target->kind == SYNTAX_SUBSCRIPT && has_ellipsis(target))) {
        is_indexed |= find_indices(self, part(assignment, 1), &names);
        if (is_indexed && self->at.notation)
            define_scalar(self, assignment);
        else if (is_indexed)
            assign_elements(self, assignment, targets);
        forget_indices(self, names);
    }
    if (is_indexed)
        return;
    Combination combination = combination_of(self, assignment);
    Value value = evaluate_with_indices(self, combination.operand);
    if (assignment->operator_used)
        assign_augmented(self, assignment, value);
    else if (combination.op != OP_NONE)
        assign_subscript(self, target, combination.op, value);
    else
        assign(self, target, value);
}
