#include "compile/model.h"

#include "compile/error.h"
#include "compile/value.h"
#include "onnx/onnx.h"
#include "scalar/scalar.h"

#include <string.h>

/* Each new value compiles again, so a large tensor here is data and not a shape. */
enum { MOST_ELEMENTS_BY_VALUE = 4096 };

const char *model_load(Context *context, EinloomModule *module, const char *path, const Names *fed) {
    ImportedModel model = onnx_import(context, path, fed ? (ImportOptions){*fed, true} : (ImportOptions){0});
    EinloomValue *items = NEW_ARRAY(&context->arena, EinloomValue, model.weights.count);
    for (int n = 0; n < model.weights.count; n++) {
        const Array *array = &model.weights.items[n];
        items[n] = einloom_named(array->name,
                                 einloom_tensor(array->data, (EinloomDType)array->dtype, array->rank, array->shape));
    }
    module->weights = (EinloomValue){.kind = EINLOOM_DICT, .collection = {items, model.weights.count}};
    module->model_signature = model.signature;
    FOR_EACH (open, model.open_dimensions)
        PUSH(&context->arena, &module->dynamic, (EinloomDynamic){open->parameter, open->axis, open->name});
    return model.text;
}

const EinloomValue *model_frozen_value(const EinloomModule *module, const Parameter *parameter) {
    return module->model_signature && strcmp(parameter->name, ONNX_WEIGHTS) == 0 ? &module->weights : NULL;
}

static EinloomValue elements_from(Arena *arena, const EinloomTensor *tensor, const int64_t *strides, int axis,
                                  int64_t position) {
    DType dtype = (DType)tensor->dtype;
    if (axis == tensor->rank) {
        Scalar element = scalar_read(tensor->data, position, dtype);
        if (dtype == DTYPE_BOOL)
            return (EinloomValue){.kind = EINLOOM_BOOLEAN, .boolean = element.integer};
        return dtype_is_float(dtype) ? einloom_real(element.real) : einloom_integer(element.integer);
    }
    EinloomCollection items = {NEW_ARRAY(arena, EinloomValue, tensor->shape[axis]), (int)tensor->shape[axis]};
    for (int n = 0; n < items.count; n++)
        items.items[n] = elements_from(arena, tensor, strides, axis + 1, position + n * strides[axis]);
    return (EinloomValue){.kind = EINLOOM_TUPLE, .collection = items};
}

static bool is_small(const EinloomTensor *tensor) {
    int64_t room = MOST_ELEMENTS_BY_VALUE;
    for (int axis = 0; axis < tensor->rank; axis++)
        room /= tensor->shape[axis] ? tensor->shape[axis] : 1;
    return room > 0;
}

typedef struct {
    const EinloomFunction *function;
    const EinloomValue **ordered;
} Taking;

static void take_by_value(Context *context, void *data) {
    const Taking *taking = data;
    for (int n = 0; n < taking->function->parameters.count; n++) {
        const Parameter *parameter = &taking->function->parameters.items[n];
        const EinloomValue *given = taking->ordered[n];
        if (!parameter->is_constant || !given || given->kind != EINLOOM_TENSOR)
            continue;
        value_check(context, given, parameter->name);
        if (!is_small(&given->tensor))
            fail(context, parameter->span, "the elements of `%s` decide a shape, so it may have at most %d",
                 parameter->name, MOST_ELEMENTS_BY_VALUE);
        int64_t strides[EINLOOM_MAX_RANK];
        tensor_normal_strides(&given->tensor, strides);
        EinloomValue elements = elements_from(&context->arena, &given->tensor, strides, 0, 0);
        taking->ordered[n] = arena_copy(&context->arena, &elements, sizeof elements);
    }
}

bool model_take_by_value(Context *context, const EinloomFunction *function, const EinloomValue **ordered,
                         EinloomError **error) {
    return attempt_or_report(context, take_by_value, &(Taking){function, ordered}, error);
}
