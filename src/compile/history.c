#include "compile/history.h"

#include "compile/value.h"

#include <string.h>

enum { SPECIALIZATIONS_BEFORE_WARNING = 8 };

typedef enum {
    CHANGED_NOTHING,
    CHANGED_STRUCTURE,
    CHANGED_CONSTANT,
    CHANGED_DTYPE,
    CHANGED_RANK,
    CHANGED_STRIDES,
    CHANGED_GRADIENT,
    CHANGED_OVERLAP,
    CHANGED_SIZE,
} Aspect;

static const struct {
    const char *name, *help;
} aspects[] = {
    [CHANGED_STRUCTURE] = {"the type or structure of", "pass the same kind of value each time"},
    [CHANGED_CONSTANT] = {"the constant", "a number whose parameter has no annotation never recompiles"},
    [CHANGED_DTYPE] = {"the dtype of", "convert it before the call"},
    [CHANGED_RANK] = {"the number of axes of", "reshape it before the call"},
    [CHANGED_STRIDES] = {"the strides of", "pass a contiguous copy"},
    [CHANGED_GRADIENT] = {"the need for a gradient of", "ask for the same gradients each time"},
    [CHANGED_OVERLAP] = {"the overlap with other arguments of", "pass the whole tensor once, and slice it inside"},
    [CHANGED_SIZE] = {"the size of", "`explain` shows the statement that needs it to be a constant"},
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
        return CHANGED_RANK;
    if (a->wants_gradient != b->wants_gradient || a->differentiated != b->differentiated)
        return CHANGED_GRADIENT;
    if (a->overlap_group != b->overlap_group || a->offset != b->offset)
        return CHANGED_OVERLAP;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis])
            return CHANGED_SIZE;
    for (int axis = 0; axis < a->rank && has_elements(a); axis++)
        if (a->strides[axis] != b->strides[axis] && a->shape[axis] > 1)
            return CHANGED_STRIDES;
    return CHANGED_NOTHING;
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
    FOR_EACH (n, a->function->open)
        compare_nested(arena, &a->arguments[*n], &b->arguments[*n], a->function->parameters.items[*n].name, changes);
}

static bool is_dynamic_integer(const EinloomFunction *function, Change change) {
    FOR_EACH (declared, function->dynamic)
        if (change.aspect == CHANGED_CONSTANT && strcmp(declared->argument, change.name) == 0)
            return true;
    return false;
}

Specializations find_siblings(Arena *arena, const Specialization *specialization) {
    Specializations siblings = {0};
    for (const Specialization *other = specialization->function->specializations; other; other = other->next) {
        Changes changes = {0};
        list_changes(arena, specialization, other, &changes);
        bool is_sibling = true;
        FOR_EACH (change, changes)
            is_sibling &= change->aspect == CHANGED_SIZE || change->aspect == CHANGED_STRIDES ||
                          is_dynamic_integer(specialization->function, *change);
        if (is_sibling)
            PUSH(arena, &siblings, other);
    }
    return siblings;
}

static int count_equal(Changes changes, Change change) {
    int count = 0;
    FOR_EACH (other, changes)
        count += other->aspect == change.aspect && strcmp(other->name, change.name) == 0;
    return count;
}

static int count_specializations(const EinloomFunction *function) {
    int count = -function->plans_made[OCCASION_DRIFT] - function->plans_made[OCCASION_FREQUENT];
    for (const Specialization *other = function->specializations; other; other = other->next)
        count++;
    return count;
}

/* `newest` is not yet in the function's list, and may be NULL. */
static Churn find_churn(Arena *arena, const EinloomFunction *function, const Specialization *newest) {
    Changes changes = {0};
    for (const Specialization *other = function->specializations; other; other = other->next) {
        const Specialization *next = other->next;
        if (next || newest)
            list_changes(arena, other, next ? next : newest, &changes);
    }
    Churn churn = {.count = count_specializations(function) + (newest != NULL)};
    int most = 0;
    FOR_EACH (change, changes) {
        int times = count_equal(changes, *change);
        if (times <= most)
            continue;
        most = times;
        churn.what = format_string(arena, "%s `%s`", aspects[change->aspect].name, change->name);
        churn.help = aspects[change->aspect].help;
        churn.is_of_size = change->aspect == CHANGED_SIZE;
    }
    uint64_t switches = function->kept.clock;
    churn.miss_share = switches > (uint64_t)churn.count ? churn.count / (double)switches : 1;
    return churn;
}

const char *churn_warning(Context *context, const Specialization *specialization) {
    const EinloomFunction *function = specialization->function;
    if (count_specializations(function) + 1 != SPECIALIZATIONS_BEFORE_WARNING)
        return NULL;
    Churn churn = find_churn(&context->arena, function, specialization);
    if (!churn.what)
        return NULL;
    return format_string(&context->arena, "`%s` has been specialised %d times, mostly for %s\nhelp: %s",
                         einloom_function_name(function), churn.count, churn.what, churn.help);
}

typedef struct {
    const EinloomFunction *function;
    Churn churn;
} Inquiry;

static void inquire(Context *context, void *data) {
    Inquiry *inquiry = data;
    inquiry->churn = find_churn(&context->arena, inquiry->function, NULL);
}

Churn function_churn(Context *context, EinloomFunction *function) {
    Inquiry inquiry = {.function = function};
    search_begin(&function->kept);
    bool had_memory = attempt(context, inquire, &inquiry);
    search_end(&function->kept);
    if (!had_memory)
        fail_again(context);
    return inquiry.churn;
}
