#include "compile/generalize.h"

#include "compile/history.h"
#include "compile/value.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* What to plan for, if a size has only been 0 or 1: it is most likely a cache that is about to grow. */
enum { TYPICAL_OF_GROWING = 32 };

/* An argument that has sizes, and the same argument in each sibling. */
typedef LIST(const Argument *) Namesakes;

/* One length or integer, in this call and in each sibling's. */
typedef struct {
    Size *size;
    Integers values;  /* This call's is first. */
    const char *name; /* NULL unless the caller has said that it varies. */
    bool was_runtime;
} Candidate;

typedef struct {
    Context *context;
    Specialization *specialization;
    Occasion occasion;
    LIST(Candidate) chosen;
    int groups;
} Chooser;

static const char *declared_name(const Chooser *chooser, const Argument *argument, const char *name, int axis) {
    const EinloomFunction *function = chooser->specialization->function;
    FOR_EACH (declared, function->dynamic) {
        if (strcmp(declared->argument, name) != 0)
            continue;
        if (argument->kind != DATUM_TENSOR || axis == declared->axis + (declared->axis < 0 ? argument->rank : 0))
            return declared->name ? declared->name : "";
    }
    return NULL;
}

/* A model's annotations give the better error. */
static void require_declared_axes(const Chooser *chooser, const Argument *tensor, const char *name) {
    const EinloomFunction *function = chooser->specialization->function;
    FOR_EACH (declared, function->dynamic)
        if (strcmp(declared->argument, name) == 0 && !function->module->model_signature &&
            (declared->axis >= tensor->rank || declared->axis < -tensor->rank))
            fail(chooser->context, NOWHERE, "axis %d of `%s` is dynamic, but that argument has %d ax%ss",
                 declared->axis, name, tensor->rank, tensor->rank == 1 ? "i" : "e");
}

static void name_size(Size *size, const char *name) {
    size_t length = 0;
    for (; name && name[length] && length + 1 < sizeof size->name; length++)
        size->name[length] = isalpha((unsigned char)name[length]) || (length && isdigit((unsigned char)name[length]))
                                 ? name[length]
                                 : '_';
    size->name[strspn(size->name, "_") < length ? length : 0] = '\0';
}

static bool go_together(const Candidate *a, const Candidate *b) {
    if (!a->name != !b->name || (a->name && (!*a->name || strcmp(a->name, b->name) != 0)))
        return false;
    return memcmp(a->values.items, b->values.items, sizeof(int64_t) * (size_t)a->values.count) == 0;
}

/* A size that has always been 1 stays a constant, since one token or one image deserves a plan of its own. */
static void consider(Chooser *chooser, Candidate candidate) {
    int64_t value = candidate.values.items[0], largest = 0;
    bool has_varied = candidate.was_runtime;
    FOR_EACH (other, candidate.values) {
        has_varied |= *other != value;
        candidate.size->may_be_zero |= *other == 0;
        largest = *other > largest ? *other : largest;
    }
    if (!(has_varied || (candidate.name && value != 1)) || (value == 1 && chooser->occasion == OCCASION_DRIFT))
        return;
    Size *size = candidate.size;
    size->typical = value > 1 ? value : largest > 1 ? largest : TYPICAL_OF_GROWING;
    name_size(size, candidate.name);
    FOR_EACH (other, chooser->chosen)
        size->group = go_together(other, &candidate) ? other->size->group : size->group;
    if (size->group)
        return;
    size->group = ++chooser->groups;
    PUSH(&chooser->context->arena, &chooser->chosen, candidate);
}

/* The rows of x[:, 1:] are further apart than their length, by a distance that grows with it. A change in the least
 * stride changes how vectors are read, so that is compiled for. */
static bool is_runtime_stride(const Argument *tensor, Namesakes namesakes, int axis) {
    bool has_varied = false, is_outer = false;
    FOR_EACH (other, namesakes)
        has_varied |= (*other)->strides[axis] != tensor->strides[axis];
    for (int inner = 0; inner < tensor->rank; inner++)
        is_outer |= tensor->axes[inner].length.group && tensor->strides[inner] > 0 &&
                    tensor->strides[inner] < tensor->strides[axis];
    return has_varied && is_outer && dense_over(tensor, axis) < 0;
}

static void choose_for_tensor(Chooser *chooser, Argument *tensor, Namesakes namesakes, const char *name) {
    Arena *arena = &chooser->context->arena;
    require_declared_axes(chooser, tensor, name);
    Axis *axes = NEW_ARRAY(&chooser->specialization->context.arena, Axis, tensor->rank);
    bool varies = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        Candidate candidate = {&axes[axis].length, .name = declared_name(chooser, tensor, name, axis)};
        PUSH(arena, &candidate.values, tensor->shape[axis]);
        FOR_EACH (other, namesakes) {
            PUSH(arena, &candidate.values, (*other)->shape[axis]);
            candidate.was_runtime |= (*other)->axes && (*other)->axes[axis].length.slot >= 0;
        }
        consider(chooser, candidate);
        varies |= axes[axis].length.group > 0;
    }
    if (!varies)
        return;
    tensor->axes = axes;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (is_runtime_stride(tensor, namesakes, axis))
            tensor->axes[axis].stride.group = ++chooser->groups;
}

static void choose_for_integer(Chooser *chooser, Argument *integer, Namesakes namesakes, const char *name) {
    Arena *arena = &chooser->context->arena;
    Candidate candidate = {&integer->size, .name = declared_name(chooser, integer, name, 0)};
    PUSH(arena, &candidate.values, integer->value.integer);
    FOR_EACH (other, namesakes)
        PUSH(arena, &candidate.values, (*other)->value.integer);
    if (candidate.name && integer->value.integer >= 0)
        consider(chooser, candidate);
}

static void choose_for(Chooser *chooser, Argument *argument, Namesakes namesakes, const char *name) {
    Arena *arena = &chooser->context->arena;
    if (argument->kind == DATUM_TENSOR)
        choose_for_tensor(chooser, argument, namesakes, name);
    else if (argument->kind == DATUM_INTEGER && !argument->is_runtime)
        choose_for_integer(chooser, argument, namesakes, name);
    for (int n = 0; n < argument->items.count; n++) {
        Namesakes items = {0};
        FOR_EACH (other, namesakes)
            PUSH(arena, &items, &(*other)->items.items[n]);
        choose_for(chooser, &argument->items.items[n], items, item_name(arena, name, argument->items.items[n].key, n));
    }
}

void choose_runtime_sizes(Context *context, Specialization *specialization, Occasion occasion) {
    const EinloomFunction *function = specialization->function;
    if (occasion == OCCASION_FREQUENT || (!function->dynamic.count && !function->specializations))
        return;
    Specializations siblings = find_siblings(&context->arena, specialization);
    Chooser chooser = {context, specialization, occasion, {0}, 0};
    FOR_EACH (parameter, function->open) {
        Namesakes namesakes = {0};
        FOR_EACH (sibling, siblings)
            PUSH(&context->arena, &namesakes, &(*sibling)->arguments[*parameter]);
        choose_for(&chooser, &specialization->arguments[*parameter], namesakes,
                   function->parameters.items[*parameter].name);
    }
}

static void drop_from(Argument *argument) {
    argument->axes = NULL;
    argument->size.group = 0;
    FOR_EACH (item, argument->items)
        drop_from(item);
}

void drop_runtime_sizes(Specialization *specialization) {
    for (int n = 0; n < specialization->function->parameters.count; n++)
        drop_from(&specialization->arguments[n]);
}

static void list_size(Arena *arena, Specialization *specialization, Size size) {
    FOR_EACH (listed, specialization->sizes)
        if (listed->slot == size.slot)
            return;
    if (size.slot >= 0 && !size.is_derived)
        PUSH(arena, &specialization->sizes, size);
}

static void list_from(Arena *arena, Specialization *specialization, const Argument *argument) {
    list_size(arena, specialization, argument->size);
    for (int axis = 0; argument->axes && axis < argument->rank; axis++)
        list_size(arena, specialization, argument->axes[axis].length);
    FOR_EACH (item, argument->items)
        list_from(arena, specialization, item);
}

void list_runtime_sizes(Arena *arena, Specialization *specialization) {
    FOR_EACH (parameter, specialization->function->open)
        list_from(arena, specialization, &specialization->arguments[*parameter]);
}

static bool asks(const Argument *argument) {
    FOR_EACH (item, argument->items)
        if (asks(item))
            return true;
    return argument->axes || argument->size.group > 0;
}

bool asks_for_runtime_sizes(const Specialization *specialization) {
    FOR_EACH (parameter, specialization->function->open)
        if (asks(&specialization->arguments[*parameter]))
            return true;
    return false;
}
