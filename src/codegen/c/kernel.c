/* Prints what surrounds a kernel's statements: its function's heading, and the prelude. */
#include "codegen/c/print_c.h"

#include "base/embedded.h"
#include "codegen/c/printer.h"

#include <inttypes.h>

static void open_grid_kernel(Printer *printer) {
    const VectorKernel *kernel = printer->kernel;
    Text parameters = {.arena = printer->arena};
    FOR_EACH (item, kernel->parameters) {
        const Value *parameter = *item;
        text_add(&parameters, parameters.length ? ", " : "");
        if (parameter->op == V_INTEGER)
            text_format(&parameters, "i64 %s", c_name(printer, parameter));
        else
            text_format(&parameters, "%sBUFFER(%s, %s)", parameter->is_written ? "" : "CONSTANT_",
                        dtype_name(parameter->type.dtype), c_name(printer, parameter));
    }
    OPEN(printer, "ENTRY(%d, %d) KERNEL(%s) {", kernel->block_threads, kernel->blocks_per_unit,
         parameters.length ? parameters.bytes : "void");
    if (kernel->shared_bytes)
        print_line(printer, "SHARED_MEMORY(%d);", kernel->shared_bytes);
}

void print_c_kernel(Text *text, Arena *arena, const VectorKernel *kernel, bool keeps_names) {
    Printer printer = {arena, kernel, text, .keeps_names = keeps_names};
    printer.wordings = NEW_ARRAY(arena, Wording, kernel->value_count);
    printer.needs_own_line = NEW_ARRAY(arena, bool, kernel->value_count);
    if (kernel->block_threads)
        open_grid_kernel(&printer);
    else
        OPEN(&printer, "void KERNEL(void *const *buffers, const i64 *integers, char *scratch, int part, int parts) {");
    print_block(&printer, kernel->body);
    close_brace(&printer);
}

static void add_prelude_file(Text *text, const char *name) {
    text_add(text, embedded_file(format_string(text->arena, "src/codegen/c/prelude/%s", name))->text);
}

static void add_vector_types(Text *text, int vector_bytes) {
    for (int lanes = vector_bytes < 8 ? 1 : vector_bytes / 8; lanes <= vector_bytes / 4; lanes *= 2)
        for (DType dtype = DTYPE_I8; dtype < DTYPE_INDEX; dtype++)
            text_format(text, "typedef %s %sx%d __attribute__((vector_size(%d)));\n", dtype_name(dtype),
                        dtype_name(dtype), lanes, lanes * dtype_bytes(dtype));
}

const char *emit_prelude(Arena *arena, const Target *target) {
    static const char *const files[][3] = {[DIALECT_C] = {"c.h", "vectors.h", "masks.h"},
                                           [DIALECT_CUDA] = {"cuda.h", "ptx.h", "tensor_cores.h"},
                                           [DIALECT_OPENCL] = {"opencl.h"}};
    Text text = {.arena = arena};
    text_format(&text, "#define VECTOR_BYTES %d\n", target->vector_bytes);
    for (int n = 0; n < COUNT_OF(*files) && files[target->dialect][n]; n++)
        if (n == 0 || target->dialect != DIALECT_C || target->vector_bytes > 4)
            add_prelude_file(&text, files[target->dialect][n]);
    if (target->dialect == DIALECT_C)
        add_vector_types(&text, target->vector_bytes);
    if (target->scratchpads.count) {
        text_add(&text, "#define SCRATCHPAD_BYTES");
        FOR_EACH (memory, target->scratchpads)
            text_format(&text, "%s %" PRId64, memory > target->scratchpads.items ? "," : "", memory->bytes);
        text_add(&text, "\n");
    }
    FOR_EACH (line, target->prelude)
        text_format(&text, "%s\n", *line);
    return text.bytes;
}
