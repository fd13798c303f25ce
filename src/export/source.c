/* Prints the exported source: the kernels, the literals, and the two public functions around the steps. */
#include "export/exporter.h"

#include "base/embedded.h"

#include <assert.h>
#include <inttypes.h>

static void print_kernels(const Exporter *exporter, Text *text) {
    for (int n = 0; n < exporter->kernel_count; n++)
        text_format(text, "static void kernel%d(void *const *, const int64_t *, char *, int, int);\n", n);
    text_format(text, "\n%s", exporter->kernels);
    if (exporter->export->target->flags.count)
        text_format(text,
                    "\n#if VECTOR_BYTES > 16 && !defined(X86_REGISTER)\n"
                    "#pragma message \"this will be slow without the flags in %s.h\"\n#endif\n",
                    exporter->export->name);
}

static void print_literal(const Image *image, Text *text, int number) {
    enum { BYTES_ON_A_LINE = 24 };
    const ImageBuffer *buffer = &image->buffers.items[number];
    const unsigned char *bytes = (const unsigned char *)image->bytes.items + buffer->index;
    text_format(text, "\nstatic const __attribute__((aligned(8))) uint8_t literal%d[%" PRId64 "] = {", number,
                buffer->bytes + BUFFER_ALIGNMENT);
    for (int64_t n = 0; n < buffer->bytes; n++)
        text_format(text, "%s%d,", n % BYTES_ON_A_LINE ? " " : "\n    ", bytes[n]);
    text_add(text, buffer->bytes ? "\n};\n" : "0};\n");
}

/* The workspace. */

static const char *print_shared_bytes(HostPrinter *printer) {
    return HOST_FORMAT(printer, "%d + padded(%s)", WORKSPACE_STAND_IN_BYTES,
                       print_formula(printer, printer->exporter->forward->workspace_bytes[SIDE_HOST]));
}

static const char *print_scratch_bytes(HostPrinter *printer) {
    Rows sizes = printer->exporter->forward->scratch_bytes[SIDE_HOST];
    return HOST_FORMAT(printer, "largest_padded(%s, %d)", print_formulas(printer, sizes), sizes.count);
}

static void print_workspace_bytes(HostPrinter *printer) {
    host_line(printer, "\nsize_t %s_workspace_bytes(const Call *call) {", printer->exporter->export->name);
    print_sizes(printer);
    const char *shared = print_shared_bytes(printer);
    host_line(printer, "uint64_t bytes = %d + %s + (uint64_t)threads_of(call) * %s;", BUFFER_ALIGNMENT, shared,
              print_scratch_bytes(printer));
    host_line(printer, "return bytes < SIZE_MAX ? (size_t)bytes : SIZE_MAX;");
    host_line(printer, "}");
}

/* Addresses. */

static const char *input_address(const Exporter *exporter, int input) {
    FOR_EACH (field, exporter->fields)
        if (field->argument && field->argument->input == input)
            return format_string(exporter->arena, "%scall->%s", field->kind == FIELD_NUMBER ? "&" : "", field->name);
    FOR_EACH (stored, exporter->stored)
        if (stored->exported->argument->input == input)
            return format_string(exporter->arena, "(weights + %" PRId64 ")", stored->offset);
    assert(!"every input that is used comes from an argument");
}

static const char *output_address(const Exporter *exporter, int output) {
    FOR_EACH (field, exporter->fields)
        if (field->result && field->result->output == output)
            return format_string(exporter->arena, "call->%s", field->name);
    assert(!"every output that is not stored in an input is a result");
}

static const char *buffer_address(HostPrinter *printer, int number) {
    const Exporter *exporter = printer->exporter;
    const ImageBuffer *buffer = &exporter->image->buffers.items[number];
    switch (buffer->area) {
    case AREA_INPUT:
        return input_address(exporter, buffer->index);
    case AREA_OUTPUT:
        return output_address(exporter, buffer->index);
    case AREA_LITERAL:
        return HOST_FORMAT(printer, "literal%d", number);
    case AREA_PREPARED:
        return HOST_FORMAT(printer, "(weights + %" PRId64 ")", exporter->prepared_at[number]);
    default:
        assert(buffer->area == AREA_WORKSPACE && "nothing is saved without a backward phase");
        return HOST_FORMAT(printer, "(shared + %s)", print_formula(printer, buffer->offset));
    }
}

/* Such as "size0 > 0 && ", or "" if the extents are all positive constants. */
static const char *print_has_elements(HostPrinter *printer, Rows extents) {
    const Image *image = printer->exporter->image;
    Text conditions = {.arena = printer->exporter->arena};
    FOR_ROWS (extent, image->formulas, extents)
        if (!formula_is_constant(image, *extent) || formula_value(image, *extent, NULL) <= 0)
            text_format(&conditions, "%s > 0 && ", print_formula(printer, *extent));
    return text_string(&conditions);
}

/* Kernels may load from an empty tensor, whose own address may be anything. */
static void print_address(HostPrinter *printer, int number) {
    const char *conditions =
        print_has_elements(printer, printer->exporter->image->buffers.items[number].doubtful_extents);
    const char *address = buffer_address(printer, number);
    if (*conditions)
        host_line(printer, "buffers[%d] = %strue ? (char *)%s : start;", number, conditions, address);
    else
        host_line(printer, "buffers[%d] = (char *)%s;", number, address);
}

static void print_share(HostPrinter *printer) {
    const Exporter *exporter = printer->exporter;
    host_line(printer, "\nstatic void run_share(Call *call, Team *team, int thread, int threads) {");
    print_sizes(printer);
    host_line(printer, "const char *weights = (const char *)call->weights;");
    host_line(printer, "char *start = (char *)call->workspace + -(uintptr_t)call->workspace %% %d;", BUFFER_ALIGNMENT);
    const char *shared = print_shared_bytes(printer);
    host_line(printer, "char *shared = start + %d, *scratch = start + %s + (uint64_t)thread * %s;",
              WORKSPACE_STAND_IN_BYTES, shared, print_scratch_bytes(printer));
    host_line(printer, "char *buffers[%d];", exporter->image->buffers.count + 1);
    FOR_ROWS (buffer, exporter->image->indices, exporter->forward->buffers)
        print_address(printer, *buffer);
    host_line(printer, "Member member[1];");
    host_line(printer, "team_join(member, team, thread, threads, scratch);");
    print_steps(printer, exporter->forward->steps, exporter->forward->is_threaded);
    host_line(printer, "team_leave(member);");
    host_line(printer, "}");
}

/* The function that users call. */

static void print_refusal(HostPrinter *printer, const char *condition, const char *name, const char *fault) {
    host_line(printer, "if (%s)", condition);
    host_line(printer, "    return say(call, \"`%s` %s\");", name, fault);
}

static void print_size_checks(HostPrinter *printer) {
    const Exporter *exporter = printer->exporter;
    FOR_EACH (field, exporter->fields) {
        if (field->kind != FIELD_SIZE)
            continue;
        long long min = field->size->min, max = field->size->max;
        print_refusal(printer,
                      HOST_FORMAT(printer, "call->%s < %lld || call->%s > %lld", field->name, min, field->name, max),
                      field->name, HOST_FORMAT(printer, "must be from %lld to %lld", min, max));
    }
    FOR_ROWS (guard, exporter->image->formulas, exporter->image->header.guards) {
        host_line(printer, "if (!%s)", print_formula(printer, *guard));
        host_line(printer, "    return say(call, \"the sizes must satisfy %s\");", describe_formula(exporter, *guard));
    }
}

/* As print_has_elements, for an argument. */
static const char *argument_has_elements(HostPrinter *printer, const Argument *tensor) {
    Text conditions = {.arena = printer->exporter->arena};
    for (int axis = 0; axis < tensor->rank; axis++) {
        const Field *length = length_field(printer->exporter, tensor, axis);
        if (length && length->size->min == 0)
            text_format(&conditions, "call->%s > 0 && ", length->name);
        else if (!length && tensor->shape[axis] == 0)
            return "false && ";
    }
    return text_string(&conditions);
}

static void print_address_check(HostPrinter *printer, const Field *field) {
    if (field->kind != FIELD_RESULT && field->kind != FIELD_TENSOR)
        return;
    const char *conditions = field->result ? print_has_elements(printer, field->result->shape)
                                           : argument_has_elements(printer, field->argument);
    print_refusal(printer, HOST_FORMAT(printer, "%s!call->%s", conditions, field->name), field->name, "is NULL");
}

static const char *view_base(const Exporter *exporter, const Argument *argument) {
    FOR_EACH (field, exporter->fields)
        if (field->kind == FIELD_TENSOR && field->argument == argument)
            return format_string(exporter->arena, "call->%s", field->name);
    return input_address(exporter, argument->input);
}

/* No kernel stores a view of an argument, or a number that sizes alone decide. */
static void print_late_result(HostPrinter *printer, const Field *field) {
    const ImageResult *result = field->result;
    if (result->view_of >= 0) {
        int bytes = dtype_bytes(result->dtype);
        const char *base = view_base(printer->exporter, printer->exporter->tensors.items[result->view_of]);
        const char *offset = print_formula(printer, result->offset), *shape = print_formulas(printer, result->shape);
        host_line(printer, "gather((char *)call->%s, (const char *)%s + %s * %d, %d, %d, %s, %s);", field->name, base,
                  offset, bytes, bytes, result->shape.count, shape, print_formulas(printer, result->strides));
    } else if (result->output < 0) {
        host_line(printer, "*call->%s = %s;", field->name, print_formula(printer, result->number));
    }
}

static void print_run(HostPrinter *printer) {
    const Exporter *exporter = printer->exporter;
    const char *name = exporter->export->name;
    host_line(printer, "\nbool %s_run(Call *call) {", name);
    host_line(printer, "const char *weights = (const char *)call->weights;");
    host_line(printer, "call->error[0] = 0;");
    print_size_checks(printer);
    FOR_EACH (field, exporter->fields)
        print_address_check(printer, field);
    const char *weights_check = HOST_FORMAT(printer, "!weights_fit(call, %s_WEIGHTS_BYTES) || ", exporter->capitals);
    host_line(printer, "if (%s!workspace_fits(call, %s_workspace_bytes(call)))",
              exporter->has_weights ? weights_check : "", name);
    host_line(printer, "    return false;");
    host_line(printer, "run_in_team(call);");
    host_line(printer, "if (call->error[0])");
    host_line(printer, "    return false;");
    FOR_EACH (field, exporter->fields)
        if (field->kind == FIELD_RESULT)
            print_late_result(printer, field);
    host_line(printer, "return true;");
    host_line(printer, "}");
}

const char *print_source(const Exporter *exporter) {
    const Export *export = exporter->export;
    Text text = {.arena = exporter->arena};
    if (exporter->forward->is_threaded)
        text_add(&text, "#ifdef _OPENMP\n#define HAS_TEAM\n#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif\n#endif\n");
    text_format(&text, "#define WEIGHTS_MAGIC \"" WEIGHTS_MAGIC "\"\n#define WEIGHTS_VERSION %d\n\n", WEIGHTS_VERSION);
    text_format(&text, "#include \"%s.h\"\n\ntypedef %s_call Call;\n\n%s\n", export->name, export->name,
                embedded_file("src/export/prelude/options.h")->text);
    print_kernels(exporter, &text);
    if (exporter->forward->is_threaded)
        text_format(&text, "\n#ifdef HAS_TEAM\n%s\n%s#endif\n", embedded_file("src/runtime/prelude/system.h")->text,
                    embedded_file("src/runtime/prelude/team.h")->text);
    text_format(&text, "\n%s\n%s", embedded_file("src/export/prelude/scalars.h")->text,
                embedded_file("src/export/prelude/host.h")->text);
    FOR_ROWS (buffer, exporter->image->indices, exporter->forward->buffers)
        if (exporter->image->buffers.items[*buffer].area == AREA_LITERAL)
            print_literal(exporter->image, &text, *buffer);
    HostPrinter printer = {.exporter = exporter, .text = &text};
    print_workspace_bytes(&printer);
    print_share(&printer);
    print_run(&printer);
    return text.bytes;
}
