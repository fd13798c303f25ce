#include "compile/history.h"

#include "compile/value.h"

#include <string.h>

enum { SPECIALIZATIONS_BEFORE_WARNING = 8 };

typedef enum {
    CHANGED_NOTHING,
    CHANGED_STRUCTURE,
    CHANGED_CONSTANT,
    CHANGED_DTYPE,
    CHANGED_SHAPE,
    CHANGED_STRIDES,
    CHANGED_GRADIENT,
    CHANGED_OVERLAP,
    CHANGED_LEADING_SIZE,
} Aspect;

static const struct {
    const char *name, *help;
} aspects[] = {
    [CHANGED_STRUCTURE] = {"the type or structure of", "pass the same kind of value each time"},
    [CHANGED_CONSTANT] = {"the constant", "a number whose parameter has no annotation never recompiles"},
    [CHANGED_DTYPE] = {"the dtype of", "convert it before the call"},
    [CHANGED_SHAPE] = {"the shape of", "only a leading axis can change for free: move the axis first, or pad it"},
    [CHANGED_STRIDES] = {"the strides of", "pass a contiguous copy"},
    [CHANGED_GRADIENT] = {"the need for a gradient of", "ask for the same gradients each time"},
    [CHANGED_OVERLAP] = {"the overlap with other arguments of", "pass the whole tensor once, and slice it inside"},
    [CHANGED_LEADING_SIZE] = {"the leading size of", "the function needs it to be a constant: pad it to a few sizes"},
};

typedef struct {
    Aspect aspect;
    const char *name;
} Change;

typedef LIST(Change) Changes;

static bool has_elements(const Argument *tensor) {
    return !tensor_is_empty(&(EinloomTensor){.rank = tensor->rank, .shape = tensor->shape});
}

static Aspect compare_tensors(const Argument *a, const Argument *b) {
    if (a->dtype != b->dtype)
        return CHANGED_DTYPE;
    if (a->rank != b->rank)
        return CHANGED_SHAPE;
    for (int axis = 1; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis])
            return CHANGED_SHAPE;
    for (int axis = 0; axis < a->rank && has_elements(a) && has_elements(b); axis++)
        if (a->strides[axis] != b->strides[axis] && a->shape[axis] > 1 && b->shape[axis] > 1)
            return CHANGED_STRIDES;
    if (a->wants_gradient != b->wants_gradient || a->differentiated != b->differentiated)
        return CHANGED_GRADIENT;
    if (a->overlap_group != b->overlap_group || a->offset != b->offset)
        return CHANGED_OVERLAP;
    return a->rank && a->shape[0] != b->shape[0] ? CHANGED_LEADING_SIZE : CHANGED_NOTHING;
}

/* Looks at the two values themselves, and not into their items. */
static Aspect compare_values(const Argument *a, const Argument *b) {
    if (a->kind != b->kind || a->items.count != b->items.count || (a->key && strcmp(a->key, b->key) != 0))
        return CHANGED_STRUCTURE;
    if (a->kind == DATUM_TENSOR)
        return compare_tensors(a, b);
    bool is_equal = a->kind == DATUM_STRING ? strcmp(a->string, b->string) == 0
                                            : a->dtype == b->dtype && a->value.integer == b->value.integer;
    return is_equal || a->is_runtime ? CHANGED_NOTHING : CHANGED_CONSTANT;
}

static void compare_nested(Arena *arena, const Argument *a, const Argument *b, const char *name, Changes *changes) {
    Aspect aspect = compare_values(a, b);
    if (aspect != CHANGED_NOTHING)
        PUSH(arena, changes, (Change){aspect, name});
    for (int n = 0; n < a->items.count && aspect == CHANGED_NOTHING; n++)
        compare_nested(arena, &a->items.items[n], &b->items.items[n], item_name(arena, name, a->items.items[n].key, n),
                       changes);
}

static void list_changes(Arena *arena, const Specialization *a, const Specialization *b, Changes *changes) {
    for (int n = 0; n < a->function->parameters.count; n++)
        compare_nested(arena, &a->arguments[n], &b->arguments[n], a->function->parameters.items[n].name, changes);
}

typedef LIST(const Specialization *) Specializations;

/* The earlier specialisations that differ from this one only in leading sizes. */
static Specializations find_siblings(Arena *arena, const Specialization *specialization) {
    Specializations siblings = {0};
    for (const Specialization *other = specialization->function->specializations; other; other = other->next) {
        Changes changes = {0};
        list_changes(arena, specialization, other, &changes);
        bool is_sibling = true;
        FOR_EACH (change, changes)
            is_sibling &= change->aspect == CHANGED_LEADING_SIZE;
        if (is_sibling)
            PUSH(arena, &siblings, other);
    }
    return siblings;
}

static int64_t leading_size(const Specialization *specialization, int port) {
    const Argument *tensor = specialization->ports.items[port].argument;
    return tensor->rank ? tensor->shape[0] : 0;
}

static bool has_varied(const Specialization *specialization, Specializations siblings, int port) {
    FOR_EACH (sibling, siblings)
        if (leading_size(*sibling, port) != leading_size(specialization, port))
            return true;
    return false;
}

static bool have_always_agreed(const Specialization *specialization, Specializations siblings, int a, int b) {
    FOR_EACH (sibling, siblings)
        if (leading_size(*sibling, a) != leading_size(*sibling, b))
            return false;
    return leading_size(specialization, a) == leading_size(specialization, b);
}

void choose_runtime_sizes(Context *context, Specialization *specialization) {
    Specializations siblings = find_siblings(&context->arena, specialization);
    for (int port = 0; port < specialization->argument_count; port++) {
        if (leading_size(specialization, port) < 2 || !has_varied(specialization, siblings, port))
            continue;
        int first = 0;
        while (!have_always_agreed(specialization, siblings, first, port))
            first++;
        specialization->ports.items[port].argument->size_group = first + 1;
    }
}

static int count_equal(Changes changes, Change change) {
    int count = 0;
    FOR_EACH (other, changes)
        count += other->aspect == change.aspect && strcmp(other->name, change.name) == 0;
    return count;
}

const char *churn_warning(Context *context, const Specialization *specialization) {
    const Specialization *first = specialization->function->specializations;
    int count = 1;
    for (const Specialization *other = first; other; other = other->next)
        count++;
    if (count != SPECIALIZATIONS_BEFORE_WARNING)
        return NULL;

    Changes changes = {0};
    for (const Specialization *other = first; other; other = other->next)
        list_changes(&context->arena, other, other->next ? other->next : specialization, &changes);
    Change commonest = {0};
    int most = 0;
    FOR_EACH (change, changes) {
        int times = count_equal(changes, *change);
        if (times > most) {
            most = times;
            commonest = *change;
        }
    }
    if (!most)
        return NULL;
    return format_string(&context->arena, "`%s` has been specialised %d times, mostly for %s `%s`\nhelp: %s",
                         einloom_function_name(specialization->function), count, aspects[commonest.aspect].name,
                         commonest.name, aspects[commonest.aspect].help);
}
