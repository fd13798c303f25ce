/* Prints the exported source: the kernels, the literals, and the two public functions around the commands. */
#include "export/commands.h"

#include "base/embedded.h"
#include "codegen/c/emit.h"
#include "ir/index.h"
#include "program/stage.h"

#include <assert.h>
#include <inttypes.h>

static void print_kernels(const Exporter *exporter, Text *text) {
    for (int n = 0; n < exporter->forward.kernels.count; n++)
        text_format(text, "static void kernel%d(void *const *, const int64_t *, char *, int, int);\n", n);
    text_format(text, "\n%s", emit_source(&exporter->forward, exporter->export->target));
    if (exporter->export->target->flags.count)
        text_format(text,
                    "\n#if VECTOR_BYTES > 16 && !defined(X86_REGISTER)\n"
                    "#pragma message \"this will be slow without the flags in %s.h\"\n#endif\n",
                    exporter->export->name);
}

static void print_literal(Printer *printer, int buffer, const Tensor *tensor) {
    enum { BYTES_ON_A_LINE = 24 };
    const unsigned char *bytes = tensor->data;
    int64_t count = tensor_size(printer->builder, tensor)->max * dtype_bytes(tensor->dtype);
    text_format(printer->text, "\nstatic const __attribute__((aligned(8))) u8 literal%d[%" PRId64 "] = {", buffer,
                count + BUFFER_ALIGNMENT);
    for (int64_t n = 0; n < count; n++)
        text_format(printer->text, "%s%d,", n % BYTES_ON_A_LINE ? " " : "\n    ", bytes[n]);
    text_add(printer->text, count ? "\n};\n" : "0};\n");
}

/* Opens a function, in which the symbols have their values. */
static void open_function(const Exporter *exporter, Printer *printer, const char *signature) {
    print_line(printer, "%s", "");
    OPEN(printer, "%s {", signature);
    FOR_EACH (symbol, exporter->export->program->graph->symbols)
        print_line(printer, "const i64 %s = call->%s;", c_name(printer, *symbol, (*symbol)->name),
                   field_of_symbol(exporter, *symbol)->name);
}

static const char *print_shared_bytes(const Exporter *exporter, Printer *printer) {
    return FORMAT(printer, "%d + padded(%s)", WORKSPACE_STAND_IN_BYTES,
                  print_host_value(printer, exporter->export->program->workspace_bytes[PHASE_FORWARD]));
}

static void print_workspace_bytes(const Exporter *exporter, Printer *printer) {
    open_function(exporter, printer,
                  FORMAT(printer, "size_t %s_workspace_bytes(const Call *call)", exporter->export->name));
    const char *shared = print_shared_bytes(exporter, printer);
    print_line(printer, "u64 bytes = %d + %s + (u64)threads_of(call) * padded(%s);", BUFFER_ALIGNMENT, shared,
               print_host_value(printer, exporter->scratch_bytes));
    print_line(printer, "return bytes < SIZE_MAX ? (size_t)bytes : SIZE_MAX;");
    close_brace(printer);
}

/* Addresses. */

static const char *input_address(const Exporter *exporter, int input) {
    FOR_EACH (field, exporter->fields)
        if (field->kind != FIELD_SIZE && field->argument && field->argument->input == input)
            return format_string(exporter->arena, "%scall->%s", field->kind == FIELD_NUMBER ? "&" : "", field->name);
    FOR_EACH (stored, exporter->stored)
        if (stored->exported->argument->input == input)
            return format_string(exporter->arena, "(weights + %" PRId64 ")", stored->offset);
    assert(!"every input that is used comes from an argument");
}

static const char *output_address(const Exporter *exporter, int output) {
    int input = exporter->export->program->graph->outputs.items[output].input;
    FOR_EACH (field, exporter->fields)
        if (input < 0 && field->result && field->result->kind != DATUM_VIEW && field->result->output == output)
            return format_string(exporter->arena, "call->%s", field->name);
    return input_address(exporter, input);
}

static const char *buffer_address(const Exporter *exporter, Printer *printer, int number) {
    const Buffer *buffer = &exporter->export->program->buffers.items[number];
    switch (buffer->area) {
    case AREA_INPUT:
        return input_address(exporter, buffer->index);
    case AREA_OUTPUT:
        return output_address(exporter, buffer->index);
    case AREA_LITERAL:
        return FORMAT(printer, "literal%d", number);
    case AREA_PREPARED:
        return FORMAT(printer, "(weights + %" PRId64 ")", exporter->prepared_at + buffer->offset->max);
    default:
        assert(buffer->area == AREA_WORKSPACE && "nothing is saved without a backward phase");
        return FORMAT(printer, "(shared + %s)", print_host_value(printer, buffer->offset));
    }
}

static const Expr *has_elements(Builder *builder, Exprs shape) {
    const Expr *condition = expr_bool(builder, true);
    FOR_EACH (extent, shape)
        condition = expr_and(builder, condition, index_less(builder, index_constant(builder, 0), *extent));
    return condition;
}

/* Kernels may load from an empty tensor, whose own address may be anything. */
static void print_address(const Exporter *exporter, Printer *printer, int number) {
    const Expr *condition = has_elements(printer->builder, exporter->tensor_in[number]->shape);
    const char *address = FORMAT(printer, "(char *)%s", buffer_address(exporter, printer, number));
    if (!expr_is(condition, true))
        address = FORMAT(printer, "%s ? %s : start", print_host_value(printer, condition), address);
    print_line(printer, "buffers[%d] = %s;", number, address);
}

static void print_share(const Exporter *exporter, Printer *printer) {
    const Program *program = exporter->export->program;
    open_function(exporter, printer, "static void run_share(Call *call, Team *team, int thread, int threads)");
    print_line(printer, "const char *weights = (const char *)call->weights;");
    print_line(printer, "char *start = (char *)call->workspace + -(uintptr_t)call->workspace %% %d;", BUFFER_ALIGNMENT);
    const char *shared = print_shared_bytes(exporter, printer);
    print_line(printer, "char *shared = start + %d, *scratch = start + %s + (u64)thread * padded(%s);",
               WORKSPACE_STAND_IN_BYTES, shared, print_host_value(printer, exporter->scratch_bytes));
    print_line(printer, "char *buffers[%d];", program->buffers.count + 1);
    for (int n = 0; n < program->buffers.count; n++)
        if (exporter->tensor_in[n])
            print_address(exporter, printer, n);
    print_line(printer, "Member member[1];");
    print_line(printer, "team_join(member, team, thread, threads, scratch);");
    print_commands(exporter, printer);
    print_line(printer, "team_leave(member);");
    close_brace(printer);
}

/* The function that users call. */

static void print_refusal(Printer *printer, const char *condition, const char *name, const char *fault) {
    print_line(printer, "if (%s)", condition);
    print_line(printer, "    return say(call, \"`%s` %s\");", name, fault);
}

static void print_field_check(Printer *printer, const Field *field) {
    if (field->kind == FIELD_SIZE) {
        print_refusal(printer, FORMAT(printer, "call->%s < 2 || call->%s > INT32_MAX", field->name, field->name),
                      field->name, "must be from 2 to 2147483647");
    } else if (field->kind == FIELD_RESULT) {
        const Expr *is_needed = has_elements(printer->builder, field->result->shape);
        const char *also =
            expr_is(is_needed, true) ? "" : FORMAT(printer, " && %s", print_host_value(printer, is_needed));
        print_refusal(printer, FORMAT(printer, "!call->%s%s", field->name, also), field->name, "is NULL");
    } else if (field->kind == FIELD_TENSOR && argument_size(field->argument)) {
        print_refusal(printer, FORMAT(printer, "!call->%s", field->name), field->name, "is NULL");
    }
}

static const char *view_base(const Exporter *exporter, const Argument *argument) {
    FOR_EACH (field, exporter->fields)
        if (field->kind == FIELD_TENSOR && field->argument == argument)
            return format_string(exporter->arena, "call->%s", field->name);
    return input_address(exporter, argument->input);
}

/* No kernel stores a view of an argument, or a number that sizes alone decide. */
static void print_late_result(const Exporter *exporter, Printer *printer, const Field *field) {
    const Result *result = field->result;
    if (result->kind == DATUM_VIEW) {
        int bytes = dtype_bytes(result->argument->dtype);
        const char *offset = print_host_value(printer, result->offset), *shape = print_integers(printer, result->shape);
        print_line(printer, "gather((char *)call->%s, (const char *)%s + (i64)%s * %d, %d, %d, %s, %s);", field->name,
                   view_base(exporter, result->argument), offset, bytes, bytes, result->shape.count, shape,
                   print_integers(printer, result->strides));
    } else if (result->output < 0) {
        print_line(printer, "*call->%s = %s;", field->name, print_host_value(printer, result->number));
    }
}

static void print_run(const Exporter *exporter, Printer *printer) {
    const char *name = exporter->export->name;
    open_function(exporter, printer, FORMAT(printer, "bool %s_run(Call *call)", name));
    print_line(printer, "const char *weights = (const char *)call->weights;");
    print_line(printer, "call->error[0] = 0;");
    FOR_EACH (field, exporter->fields)
        print_field_check(printer, field);
    bool has_weights = exporter->stored.count || exporter->export->program->prepared_bytes->max;
    print_line(printer, "if (%s!workspace_fits(call, %s_workspace_bytes(call)))",
               has_weights ? FORMAT(printer, "!weights_fit(call, %s_WEIGHTS_BYTES) || ", exporter->capitals) : "",
               name);
    print_line(printer, "    return false;");
    print_line(printer, "run_in_team(call);");
    print_line(printer, "if (call->error[0])");
    print_line(printer, "    return false;");
    FOR_EACH (field, exporter->fields)
        if (field->kind == FIELD_RESULT)
            print_late_result(exporter, printer, field);
    print_line(printer, "return true;");
    close_brace(printer);
}

const char *print_source(const Exporter *exporter) {
    const Export *export = exporter->export;
    Text text = {.arena = exporter->arena};
    if (exporter->is_threaded)
        text_add(&text, "#ifdef _OPENMP\n#define HAS_TEAM\n#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif\n#endif\n");
    text_format(&text, "#define WEIGHTS_MAGIC \"" WEIGHTS_MAGIC "\"\n#define WEIGHTS_VERSION %d\n\n", WEIGHTS_VERSION);
    text_format(&text, "#include \"%s.h\"\n\ntypedef %s_call Call;\n\n%s\n", export->name, export->name,
                embedded_file("src/export/prelude/options.h")->text);
    print_kernels(exporter, &text);
    if (exporter->is_threaded)
        text_format(&text, "\n#ifdef HAS_TEAM\n%s\n%s#endif\n", embedded_file("src/runtime/prelude/system.h")->text,
                    embedded_file("src/runtime/prelude/team.h")->text);
    text_format(&text, "\n%s", embedded_file("src/export/prelude/host.h")->text);
    Printer printer = {.builder = export->program->graph->builder,
                       .target = export->target,
                       .text = &text,
                       .keeps_names = true,
                       .names.arena = exporter->arena,
                       .uses.arena = exporter->arena,
                       .values.arena = exporter->arena};
    for (int n = 0; n < export->program->buffers.count; n++)
        if (exporter->tensor_in[n] && export->program->buffers.items[n].area == AREA_LITERAL)
            print_literal(&printer, n, exporter->tensor_in[n]);
    print_workspace_bytes(exporter, &printer);
    print_share(exporter, &printer);
    print_run(exporter, &printer);
    return text.bytes;
}
