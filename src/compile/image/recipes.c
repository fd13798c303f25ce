/* Gives a recipe to each buffer that the prepare phase writes: a hash of the kernel that writes it, and of the recipes
 * of that kernel's buffers, back to the frozen tensors. The kernel's code fixes the layout, so two plans that pack a
 * weight alike get the same recipe, and can share the packed copy.
 *
 * What a loop or an operator touches gets none, and neither does what is made from that. */
#include "compile/image/writer.h"

#include "compile/digest.h"
#include "image/formula.h"

typedef struct {
    Arena *arena;
    Image *image;
    bool *is_unknown; /* For each buffer. */
} Namer;

static void start_recipe(Namer *namer, ImageBuffer *buffer, const int *frozen) {
    Digester digester = {.arena = namer->arena};
    DIGEST(&digester, buffer->area);
    DIGEST(&digester, buffer->side);
    DIGEST(&digester, buffer->bytes);
    DIGEST(&digester, buffer->origin);
    if (buffer->area == AREA_INPUT)
        DIGEST(&digester, frozen[buffer->index]);
    namer->is_unknown[buffer - namer->image->buffers.items] = buffer->area == AREA_INPUT && frozen[buffer->index] < 0;
    if (buffer->area == AREA_LITERAL)
        digest_bytes(&digester, namer->image->bytes.items + buffer->index, (size_t)buffer->bytes);
    buffer->recipe = digest_finish(&digester);
}

/* Returns false if some value is known only at run time. */
static bool add_constants(Digester *digester, const Image *image, Rows formulas) {
    DIGEST(digester, formulas.count);
    FOR_ROWS (formula, image->formulas, formulas) {
        if (!formula_is_constant(image, *formula))
            return false;
        DIGEST(digester, (int64_t){formula_value(image, *formula, NULL)});
    }
    return true;
}

/* Returns false if the kernel has no recipe. */
static bool add_kernel(const Namer *namer, Digester *digester, const ImageKernel *kernel) {
    const Image *image = namer->image;
    bool is_known = kernel->kind != KERNEL_OPERATOR && add_constants(digester, image, kernel->integers);
    if (kernel->kind == KERNEL_GENERATED) {
        Rows code = image->codes.items[kernel->code].bytes;
        digest_bytes(digester, image->bytes.items + code.first, (size_t)code.count);
        is_known &= formula_is_constant(image, kernel->grid);
        DIGEST(digester, (int64_t){is_known ? formula_value(image, kernel->grid, NULL) : 0});
    }
    FOR_ROWS (view, image->views, kernel->views)
        is_known &= add_constants(digester, image, view->shape) && add_constants(digester, image, view->strides);
    FOR_ROWS (buffer, image->indices, kernel->buffers) {
        DIGEST(digester, image->buffers.items[*buffer].recipe);
        is_known &= !namer->is_unknown[*buffer];
    }
    return is_known;
}

static void name_results(Namer *namer, const ImageKernel *kernel, bool is_in_loop) {
    Image *image = namer->image;
    Digester digester = {.arena = namer->arena};
    bool is_known = add_kernel(namer, &digester, kernel) && !is_in_loop;
    for (int n = 0; n < kernel->buffers.count; n++) {
        int32_t buffer = image->indices.items[kernel->buffers.first + n];
        FOR_ROWS (written, image->indices, kernel->written) {
            if (*written != buffer)
                continue;
            DIGEST(&digester, n);
            image->buffers.items[buffer].recipe = digest_finish(&digester);
            namer->is_unknown[buffer] |= !is_known;
        }
    }
}

static void forget_loads(Namer *namer, Formula formula) {
    FOR_ROWS (term, namer->image->terms, formula)
        if (term->op == OP_LOAD)
            namer->is_unknown[term->value.integer] = true;
}

static void name_block(Namer *namer, Rows block, bool is_in_loop) {
    FOR_ROWS (step, namer->image->steps, block) {
        if (step->kind == STEP_LAUNCH)
            name_results(namer, &namer->image->kernels.items[step->item], is_in_loop);
        forget_loads(namer, step->trips);
        forget_loads(namer, step->proceeds);
        name_block(namer, step->body, is_in_loop || step->kind == STEP_LOOP);
    }
}

void write_recipes(Arena *arena, Image *image, const int *frozen) {
    const ImageRoutine *routine = &image->header.routines[PHASE_PREPARE];
    Namer namer = {arena, image, NEW_ARRAY(arena, bool, image->buffers.count)};
    FOR_ROWS (buffer, image->indices, routine->buffers)
        start_recipe(&namer, &image->buffers.items[*buffer], frozen);
    name_block(&namer, routine->steps, false);
    FOR_ROWS (buffer, image->indices, routine->buffers)
        if (namer.is_unknown[*buffer])
            image->buffers.items[*buffer].recipe = (Digest){0};
}
