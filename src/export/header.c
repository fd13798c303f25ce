/* Prints the exported header. */
#include "export/exporter.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* Nothing in the text can end the comment. */
static void print_commentary(Text *text, const char *commentary) {
    for (const char *at = commentary; *at; at++)
        text_format(text,
                    at > commentary && (at[0] == '/' ? at[-1] == '*' : at[0] == '*' && at[-1] == '/') ? " %c" : "%c",
                    *at);
}

static void describe_result(const Exporter *exporter, Text *text, const ImageResult *result) {
    if (result->kind != EINLOOM_TENSOR) {
        text_add(text, "One number");
        return;
    }
    text_format(text, "%s[", dtype_name(result->dtype));
    for (int axis = 0; axis < result->shape.count; axis++)
        text_format(text, "%s%s", axis ? ", " : "",
                    describe_formula(exporter, exporter->image->formulas.items[result->shape.first + axis]));
    text_add(text, "]");
}

static const char *describe_length(const Exporter *exporter, const Argument *tensor, int axis) {
    const Field *field = length_field(exporter, tensor, axis);
    return field ? field->name : format_string(exporter->arena, "%" PRId64, tensor->shape[axis]);
}

static const char *describe_stride(const Exporter *exporter, const Argument *tensor, int axis) {
    int inner = tensor->axes ? tensor->axes[axis].inner : -1;
    if (inner < 0)
        return format_string(exporter->arena, "%" PRId64, tensor->strides[axis]);
    const char *stride = describe_stride(exporter, tensor, inner), *length = describe_length(exporter, tensor, inner);
    return strcmp(stride, "1") == 0 ? length : format_string(exporter->arena, "%s * %s", stride, length);
}

static void describe_argument(const Exporter *exporter, Text *text, const Argument *argument) {
    bool is_row_major = true;
    int64_t packed = 1;
    for (int axis = argument->rank - 1; axis >= 0; packed *= argument->shape[axis--])
        is_row_major &= argument->strides[axis] == packed || !argument_size(argument);
    text_format(text, "%s[", dtype_name(argument->dtype));
    for (int axis = 0; axis < argument->rank; axis++)
        text_format(text, "%s%s", axis ? ", " : "", describe_length(exporter, argument, axis));
    text_add(text, "]");
    for (int axis = 0; axis < argument->rank && !is_row_major; axis++)
        text_format(text, "%s %s", axis ? "," : ", with strides", describe_stride(exporter, argument, axis));
}

static void print_field(const Exporter *exporter, Text *text, const Field *field) {
    text_format(text, "    %s%s;%s", field->type, field->name, field->kind == FIELD_NUMBER ? "\n" : " /* ");
    if (field->kind == FIELD_TENSOR)
        describe_argument(exporter, text, field->argument);
    else if (field->kind == FIELD_RESULT)
        describe_result(exporter, text, field->result);
    else if (field->kind == FIELD_SIZE)
        text_format(text, "From %" PRId64 " to %" PRId64, field->size->min, field->size->max);
    text_add(text, field->kind == FIELD_NUMBER ? "" : " */\n");
}

/* With its slack, or -1 if it varies. */
static int64_t padded(const Image *image, Formula size) {
    if (!formula_is_constant(image, size))
        return -1;
    return (int64_t)round_up_to_alignment((size_t)formula_value(image, size, NULL)) + BUFFER_ALIGNMENT;
}

static void print_workspace_macro(const Exporter *exporter, Text *text) {
    const Image *image = exporter->image;
    Rows sizes = exporter->forward->scratch_bytes[SIDE_HOST];
    int64_t shared = padded(image, exporter->forward->workspace_bytes[SIDE_HOST]);
    int64_t scratch = padded(image, sizes.count ? image->formulas.items[sizes.first] : (Formula){0});
    if (shared >= 0 && scratch >= 0 && sizes.count <= 1)
        text_format(text, "#define %s_WORKSPACE_BYTES(threads) (%" PRId64 " + (size_t)(threads) * %" PRId64 ")\n",
                    exporter->capitals, BUFFER_ALIGNMENT + WORKSPACE_STAND_IN_BYTES + shared, scratch);
}

static void print_macros(const Exporter *exporter, Text *text) {
    text_format(text, "#define %s_WEIGHTS_BYTES %" PRId64 "\n", exporter->capitals, exporter->weights_bytes);
    print_workspace_macro(exporter, text);
    if (exporter->writes_weights)
        text_add(text, "\n/* Where the tensors that a call writes lie in the weights, in bytes. */\n");
    FOR_EACH (stored, exporter->stored) {
        if (!stored->exported->argument->is_written)
            continue;
        text_format(text, "#define %s_", exporter->capitals);
        for (const char *at = stored->name; *at; at++)
            text_format(text, "%c", toupper((unsigned char)*at));
        text_format(text, " %" PRId64 " /* ", stored->offset);
        describe_argument(exporter, text, stored->exported->argument);
        text_add(text, " */\n");
    }
}

const char *print_header(const Exporter *exporter) {
    const char *name = exporter->export->name;
    Text text = {.arena = exporter->arena};
    text_add(&text, "/* Written by Einloom. Build it with gcc or clang, and add -fopenmp for threads:\n *\n");
    print_commentary(&text, format_string(text.arena, " *     cc %s %s.c ... -lm", exporter->flags, name));
    text_format(&text,
                "\n */\n#ifndef %s_EINLOOM_H\n#define %s_EINLOOM_H\n\n"
                "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n"
                "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n",
                exporter->capitals, exporter->capitals);
    print_macros(exporter, &text);
    text_format(&text,
                "\n/* Tensors are row-major unless strides are given. Memory that is written overlaps no other. */\n"
                "typedef struct {\n"
                "    %svoid *weights; /* The contents of %s.weights, at a multiple of 8. One of 64 is faster. */\n"
                "    size_t weights_bytes;\n"
                "    void *workspace; /* For one call at a time. It holds nothing between calls. */\n"
                "    size_t workspace_bytes;\n"
                "    int threads; /* The most to use. 0 means 1. */\n\n",
                exporter->writes_weights ? "" : "const ", name);
    FOR_EACH (field, exporter->fields)
        print_field(exporter, &text, field);
    FOR_ROWS (guard, exporter->image->formulas, exporter->image->header.guards)
        text_format(&text, "    /* The sizes must satisfy %s. */\n", describe_formula(exporter, *guard));
    text_format(&text,
                "\n    char error[256];\n} %s_call;\n\n"
                "/* What the call needs, given its threads, sizes and integers. */\n"
                "size_t %s_workspace_bytes(const %s_call *call);\n"
                "/* If it fails, it returns false and says why in `error`. */\n"
                "bool %s_run(%s_call *call);\n\n"
                "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
                name, name, name, name, name);
    return text.bytes;
}
