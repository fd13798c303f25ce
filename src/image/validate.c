/* Checks an image's indices, so that nothing which reads one needs to. What a kernel does with its buffers is not
 * checked: the cache loads only files that it would trust with code. */
#include "image/formula.h"

#include "base/math_calls.h"

#define IS_ROW(index, table) ((index) >= 0 && (index) < (table).count)
#define ARE_ROWS(rows, table) are_within(rows, (table).count)

static bool are_within(Rows rows, int count) {
    return rows.first >= 0 && rows.count >= 0 && rows.first <= count - rows.count;
}

static bool is_below(int64_t index, int64_t count) {
    return index >= 0 && index < count;
}

static bool is_absent_or_below(int64_t index, int64_t count) {
    return index >= -1 && index < count;
}

static bool is_string(const Image *image, ImageString string) {
    return !string || IS_ROW(string, image->bytes);
}

/* Formulas. */

/* What a formula may read. */
typedef struct {
    int64_t slots;
    bool loads;
} Reach;

static Reach of_symbols(const Image *image) {
    return (Reach){image->header.slot_count, false};
}

static Reach of_steps(const Image *image, bool loads) {
    return (Reach){(int64_t)image->header.slot_count + image->sizes.count, loads};
}

static bool is_term(const Image *image, const ImageTerm *term, int place, Reach reach) {
    if (!is_below(term->op, OP_COUNT) || term->op == OP_NONE || term->op == OP_UNDEFINED ||
        !is_below(term->dtype, DTYPE_COUNT) || !is_below(term->operand_dtype, DTYPE_COUNT))
        return false;
    if (term->op == OP_VARIABLE)
        return is_below(term->value.integer, reach.slots);
    if (term->op == OP_LOAD)
        return reach.loads && IS_ROW(term->value.integer, image->buffers);
    for (int n = 0; n < term_arity(term); n++)
        if (!is_below(term->operands[n], place))
            return false;
    return !(op_info[term->op].flags & (dtype_is_float(term->operand_dtype) ? OP_INTEGER_ONLY : OP_FLOAT_ONLY));
}

static bool are_terms(const Image *image, const ImageTerm *terms, int count, Reach reach) {
    for (int n = 0; n < count; n++)
        if (!is_term(image, &terms[n], n, reach))
            return false;
    return true;
}

static bool is_formula(const Image *image, Formula formula, Reach reach) {
    return ARE_ROWS(formula, image->terms) &&
           are_terms(image, image->terms.items + formula.first, formula.count, reach);
}

static bool are_formulas(const Image *image, Rows rows, Reach reach) {
    if (!ARE_ROWS(rows, image->formulas))
        return false;
    FOR_ROWS (formula, image->formulas, rows)
        if (!is_formula(image, *formula, reach))
            return false;
    return true;
}

static bool are_indices(const Image *image, Rows rows, int count) {
    if (!ARE_ROWS(rows, image->indices))
        return false;
    FOR_ROWS (index, image->indices, rows)
        if (!is_below(*index, count))
            return false;
    return true;
}

/* Rows. */

static bool is_buffer(const Image *image, const ImageBuffer *buffer) {
    if (!is_below(buffer->area, AREA_WORKSPACE + 1) || !is_below(buffer->side, SIDE_COUNT) ||
        !are_formulas(image, buffer->doubtful_extents, of_steps(image, false)) ||
        !is_formula(image, buffer->offset, of_steps(image, false)) || !is_below(buffer->bytes, (int64_t)1 << 50) ||
        !is_below(buffer->origin, buffer->bytes + 1))
        return false;
    if (buffer->area == AREA_LITERAL)
        return is_below(buffer->index, image->bytes.count - buffer->bytes);
    if (buffer->area == AREA_INPUT || buffer->area == AREA_OUTPUT)
        return is_below(buffer->index,
                        buffer->area == AREA_INPUT ? image->header.input_count : image->header.output_count);
    return true;
}

static bool is_view(const Image *image, const ImageView *view) {
    Reach reach = of_steps(image, false);
    return is_below(view->dtype, DTYPE_INDEX) && is_formula(image, view->offset, reach) &&
           are_formulas(image, view->shape, reach) && are_formulas(image, view->strides, reach) &&
           view->shape.count == view->strides.count && view->shape.count <= MAX_RANK;
}

static bool is_scalar(const Image *image, const ImageScalar *scalar) {
    return is_below(scalar->input, image->header.input_count) && is_below(scalar->slot, image->header.slot_count) &&
           is_below(scalar->dtype, DTYPE_INDEX);
}

static bool is_code(const Image *image, const ImageCode *code) {
    return is_below(code->form, FORM_COUNT) &&
           (code->form != FORM_MACHINE_CODE || code->bytes.count > CALL_ON_LANES_OFFSET + (int)sizeof(uint64_t)) &&
           are_within(code->bytes, image->bytes.count - 1) &&
           !image->bytes.items[code->bytes.first + code->bytes.count];
}

static bool is_check(const Image *image, const ImageCheck *check) {
    return is_formula(image, check->condition, of_steps(image, true)) &&
           are_formulas(image, check->shown, of_steps(image, true)) && check->message &&
           is_string(image, check->message) && is_string(image, check->help);
}

static bool is_generated_kernel(const Image *image, const ImageKernel *kernel) {
    return IS_ROW(kernel->code, image->codes) &&
           (image->codes.items[kernel->code].form == FORM_DEVICE_SOURCE) == (kernel->side == SIDE_DEVICE) &&
           is_formula(image, kernel->tasks, of_steps(image, false)) &&
           is_formula(image, kernel->grid, of_steps(image, false)) &&
           (kernel->check == -1 || (IS_ROW(kernel->check, image->checks) && IS_ROW(kernel->alarm, image->buffers) &&
                                    IS_ROW(kernel->report, image->buffers)));
}

static bool is_kernel(const Image *image, const ImageKernel *kernel) {
    if (!is_below(kernel->phase, PHASE_COUNT) || !is_below(kernel->side, SIDE_COUNT) ||
        !are_indices(image, kernel->buffers, image->buffers.count) ||
        !are_indices(image, kernel->written, image->buffers.count) ||
        !are_formulas(image, kernel->integers, of_steps(image, false)) || !is_string(image, kernel->name) ||
        !ARE_ROWS(kernel->views, image->views) || !ARE_ROWS(kernel->attributes, image->integers))
        return false;
    if (kernel->kind == KERNEL_GENERATED)
        return is_generated_kernel(image, kernel);
    if (kernel->kind == KERNEL_TRANSFER)
        return kernel->name && kernel->buffers.count == 2 && kernel->views.count == 1;
    return kernel->kind == KERNEL_OPERATOR && kernel->name && kernel->side == SIDE_DEVICE &&
           kernel->views.count == kernel->buffers.count && kernel->views.count <= MOST_VENDOR_OPERANDS;
}

static bool is_result(const Image *image, const ImageResult *result) {
    Reach reach = of_symbols(image);
    bool is_stored = result->kind == EINLOOM_TENSOR && result->view_of < 0;
    return is_below(result->kind, EINLOOM_DICT + 1) && is_below(result->dtype, DTYPE_COUNT) &&
           is_string(image, result->key) && is_string(image, result->string) &&
           ARE_ROWS(result->items, image->results) &&
           (!result->items.count || result->items.first > result - image->results.items) &&
           is_absent_or_below(result->output, image->header.output_count) && (!is_stored || result->output >= 0) &&
           is_absent_or_below(result->seed, image->header.input_count) && is_formula(image, result->number, reach) &&
           are_formulas(image, result->shape, reach) && result->shape.count <= MAX_RANK &&
           (result->lengths == -1 ||
            (is_stored && is_below(result->lengths, image->header.output_count - result->shape.count + 1))) &&
           result->view_of >= -1 && are_formulas(image, result->strides, reach) &&
           is_formula(image, result->offset, reach) &&
           (result->view_of < 0 || result->strides.count == result->shape.count);
}

static bool is_argument(const Image *image, const ImageArgument *argument) {
    const ImageHeader *header = &image->header;
    return ARE_ROWS(argument->sizes, image->argument_sizes) && is_absent_or_below(argument->slot, header->slot_count) &&
           is_absent_or_below(argument->input, header->input_count) &&
           is_absent_or_below(argument->seed, header->input_count) &&
           is_absent_or_below(argument->gradient, header->output_count);
}

static bool is_argument_size(const Image *image, const ImageSize *size) {
    return is_absent_or_below(size->slot, image->header.slot_count);
}

static bool is_role(const Image *image, const BackwardRole *role) {
    return is_absent_or_below(role->seed, image->header.input_count) &&
           is_absent_or_below(role->gradient, image->header.output_count);
}

/* Steps. */

typedef enum { BY_ONE_THREAD, BY_TEAM, BY_DRIVER } Runner;

static bool is_block(const Image *image, Phase phase, Rows block, int end, Runner runner);

static bool is_launch(const Image *image, Phase phase, const ImageStep *step, Runner runner) {
    if (!IS_ROW(step->item, image->kernels))
        return false;
    const ImageKernel *kernel = &image->kernels.items[step->item];
    bool is_on_host = kernel->kind == KERNEL_GENERATED && kernel->side == SIDE_HOST;
    return kernel->phase == phase && is_on_host == (runner != BY_DRIVER) && (runner != BY_TEAM || kernel->width > 0);
}

static bool is_loop(const Image *image, Phase phase, const ImageStep *step, Runner runner) {
    return image->header.routines[phase].has_loops && is_below(step->item, image->header.slot_count) &&
           is_formula(image, step->trips, of_steps(image, true)) &&
           is_formula(image, step->proceeds, of_steps(image, true)) &&
           is_block(image, phase, step->body, (int)(step - image->steps.items), runner) &&
           (runner != BY_TEAM ||
            (step->body.count && image->steps.items[step->body.first + step->body.count - 1].kind == STEP_WAIT));
}

static bool is_step(const Image *image, Phase phase, const ImageStep *step, Runner runner) {
    int place = (int)(step - image->steps.items);
    switch (step->kind) {
    case STEP_LAUNCH:
        return is_launch(image, phase, step, runner);
    case STEP_CHECK:
        return runner == BY_ONE_THREAD && IS_ROW(step->item, image->checks);
    case STEP_LOOP:
        return is_loop(image, phase, step, runner);
    case STEP_WAIT:
        return runner != BY_ONE_THREAD;
    case STEP_ALONE:
        return runner == BY_TEAM && is_block(image, phase, step->body, place, BY_ONE_THREAD);
    case STEP_HOST:
        return runner == BY_DRIVER &&
               is_block(image, phase, step->body, place, step->is_shared ? BY_TEAM : BY_ONE_THREAD);
    default:
        return false;
    }
}

/* A block lies before `end`, which is the step that holds it, so none holds itself. */
static bool is_block(const Image *image, Phase phase, Rows block, int end, Runner runner) {
    if (!are_within(block, end))
        return false;
    int open = 0;
    FOR_ROWS (step, image->steps, block) {
        if (!is_step(image, phase, step, runner) || (runner == BY_TEAM && step->kind == STEP_LOOP && open))
            return false;
        open = step->kind == STEP_LAUNCH || step->kind == STEP_ALONE ? open + 1 : 0;
        if (runner == BY_TEAM && open > MOST_STEPS_BETWEEN_WAITS)
            return false;
    }
    return true;
}

static bool is_routine(const Image *image, Phase phase) {
    const ImageRoutine *routine = &image->header.routines[phase];
    for (Side side = 0; side < SIDE_COUNT; side++)
        if (!is_formula(image, routine->workspace_bytes[side], of_steps(image, false)) ||
            !are_formulas(image, routine->scratch_bytes[side], of_steps(image, false)))
            return false;
    Runner on_host = routine->is_threaded ? BY_TEAM : BY_ONE_THREAD;
    return are_indices(image, routine->buffers, image->buffers.count) && ARE_ROWS(routine->scalars, image->scalars) &&
           is_block(image, phase, routine->steps, image->steps.count, routine->uses_device ? BY_DRIVER : on_host);
}

/* The whole. */

static bool is_header(const Image *image) {
    enum { MOST_OF_A_KIND = 1 << 24 };
    const ImageHeader *header = &image->header;
    if (!is_below(header->input_count, MOST_OF_A_KIND) || !is_below(header->output_count, MOST_OF_A_KIND) ||
        !is_below(header->slot_count, MOST_OF_A_KIND) || !image->bytes.count ||
        image->bytes.items[image->bytes.count - 1] || !are_formulas(image, header->guards, of_symbols(image)))
        return false;
    for (Side side = 0; side < SIDE_COUNT; side++)
        if (!is_formula(image, header->saved_bytes[side], of_steps(image, false)) ||
            !is_string(image, header->toolchains[side].prelude) ||
            !are_indices(image, header->toolchains[side].flags, image->bytes.count))
            return false;
    return !image->backward_reads.count || image->backward_reads.count == header->input_count + header->output_count;
}

bool image_is_valid(const Image *image) {
    bool is_valid = is_header(image) && are_terms(image, image->sizes.items, image->sizes.count, of_symbols(image));
#define CHECK_ROWS(table, is_row)                                                                                      \
    FOR_EACH (row, image->table)                                                                                       \
    is_valid = is_valid && is_row(image, row)
    CHECK_ROWS(buffers, is_buffer);
    CHECK_ROWS(views, is_view);
    CHECK_ROWS(scalars, is_scalar);
    CHECK_ROWS(codes, is_code);
    CHECK_ROWS(checks, is_check);
    CHECK_ROWS(kernels, is_kernel);
    CHECK_ROWS(results, is_result);
    CHECK_ROWS(arguments, is_argument);
    CHECK_ROWS(argument_sizes, is_argument_size);
    CHECK_ROWS(roles, is_role);
#undef CHECK_ROWS
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        is_valid = is_valid && is_routine(image, phase);
    return is_valid;
}
