#include "compile/cache/outline.h"

#include "compile/cache/images.h"

#include <string.h>

/* Storing. */

static void add_size(Arena *arena, Image *outline, const Size *size, int64_t example, int inner) {
    PUSH(arena, &outline->argument_sizes,
         (ImageSize){example, size->typical, size->min, size->max, size->slot, inner, size->is_derived});
}

static void add_argument(Arena *arena, Image *outline, const Argument *argument) {
    int first = outline->argument_sizes.count;
    if (argument->kind == DATUM_INTEGER && !argument->is_runtime)
        add_size(arena, outline, &argument->size, argument->value.integer, -1);
    for (int axis = 0; argument->axes && axis < argument->rank; axis++) {
        add_size(arena, outline, &argument->axes[axis].length, argument->shape[axis], -1);
        add_size(arena, outline, &argument->axes[axis].stride, argument->strides[axis], argument->axes[axis].inner);
    }
    PUSH(arena, &outline->arguments,
         (ImageArgument){argument->slot, argument->input, argument->gradient, argument->seed, argument->input_offset,
                         .sizes = {first, outline->argument_sizes.count - first}, .is_written = argument->is_written});
    FOR_EACH (item, argument->items)
        add_argument(arena, outline, item);
}

static bool has_overlaps(const Specialization *specialization) {
    for (int n = 0; n < specialization->argument_count; n++)
        if (specialization->ports.items[n].argument->overlap_group)
            return true;
    return false;
}

/* Overlaps are known only after elaborating, so no call would look for an outline that has them. */
static void store_variant(Context *context, const Specialization *specialization, Variant *variant) {
    bool is_first = variant == specialization->variants;
    if (atomic_exchange(&variant->is_cached, true) || (is_first && has_overlaps(specialization)))
        return;
    Image outline = specialization->outline;
    outline.arguments = (__typeof__(outline.arguments)){0};
    outline.argument_sizes = (__typeof__(outline.argument_sizes)){0};
    for (int n = 0; n < specialization->function->parameters.count; n++)
        add_argument(&context->arena, &outline, &specialization->arguments[n]);
    outline.roles = (__typeof__(outline.roles)){variant->roles, specialization->ports.count, 0};
    Likeness end = is_first && specialization->sizes.count ? LIKENESS_COUNT : LIKENESS_EXACT + 1;
    for (Likeness likeness = 0; likeness < end; likeness++)
        image_store(context, variant_key(&context->arena, specialization, likeness, variant->roles), outline);
}

void outlines_store(Context *context, const Specialization *specialization, Variant *variant) {
    store_variant(context, specialization, specialization->variants);
    store_variant(context, specialization, variant);
}

/* Restoring. */

static int64_t restore_size(Size *size, const ImageSize *stored) {
    size->typical = stored->typical;
    size->is_derived = stored->is_derived;
    size->min = stored->min;
    size->max = stored->max;
    size->slot = stored->slot;
    return stored->example;
}

static bool restore_axes(Argument *tensor, const ImageSize *stored) {
    int64_t *shape = (int64_t *)tensor->shape, *strides = (int64_t *)tensor->strides;
    for (int axis = 0; axis < tensor->rank; axis++, stored += 2) {
        shape[axis] = restore_size(&tensor->axes[axis].length, &stored[0]);
        strides[axis] = restore_size(&tensor->axes[axis].stride, &stored[1]);
        tensor->axes[axis].inner = stored[1].inner;
    }
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->axes[axis].inner != -1 && tensor->axes[axis].inner != dense_over(tensor, axis))
            return false;
    return true;
}

static bool restore_argument(const Image *outline, int *next, Argument *argument) {
    if (*next == outline->arguments.count)
        return false;
    const ImageArgument *stored = &outline->arguments.items[(*next)++];
    const ImageSize *sizes = outline->argument_sizes.items + stored->sizes.first;
    bool is_size = argument->kind == DATUM_INTEGER && !argument->is_runtime;
    if (stored->sizes.count != (argument->axes ? 2 * argument->rank : is_size))
        return false;
    argument->slot = stored->slot;
    argument->input = stored->input;
    argument->gradient = stored->gradient;
    argument->seed = stored->seed;
    argument->input_offset = stored->input_offset;
    argument->is_written = stored->is_written;
    argument->size.slot = -1;
    if (is_size)
        argument->value.integer = restore_size(&argument->size, sizes);
    FOR_EACH (item, argument->items)
        if (!restore_argument(outline, next, item))
            return false;
    return !argument->axes || restore_axes(argument, sizes);
}

static int count_tensors(const Image *outline, const ImageResult *result) {
    int count = result->kind == EINLOOM_TENSOR;
    FOR_ROWS (item, outline->results, result->items)
        count += count_tensors(outline, item);
    return count;
}

bool outline_restore_arguments(const Image *outline, Specialization *specialization) {
    int next = 0;
    for (int n = 0; n < specialization->function->parameters.count; n++)
        if (!restore_argument(outline, &next, &specialization->arguments[n]))
            return false;
    FOR_EACH (result, outline->results)
        if (result->view_of >= specialization->argument_count)
            return false;
    return next == outline->arguments.count && outline->results.count &&
           outline->roles.count == specialization->argument_count + count_tensors(outline, outline->results.items);
}

bool outline_find_roles(Context *context, const Specialization *specialization, BackwardRole *roles) {
    const ImageHeader *own = &specialization->outline.header;
    Image outline;
    if (digest_is_zero(specialization->function_key) ||
        !image_find(context, variant_key(&context->arena, specialization, LIKENESS_EXACT, roles), &outline) ||
        outline.roles.count != specialization->ports.count || outline.header.input_count != own->input_count ||
        outline.header.output_count != own->output_count)
        return false;
    memcpy(roles, outline.roles.items, sizeof *roles * (size_t)outline.roles.count);
    return true;
}
