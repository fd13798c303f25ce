#include "codegen/emit.h"

#include "codegen/c/print_c.h"
#include "ir/verify.h"
#include "vector/from_nest/from_nest.h"

#include <string.h>
#include <xxhash.h>

static const VectorKernel *vectors_of(Arena *arena, const Program *program, const Target *target, const Kernel *kernel,
                                      VectorUse use) {
    Builder *builder = program->graph->builder;
    const VectorKernel *vectors = nest_to_vectors(arena, builder, target, kernel, use);
    const char *fault = is_verifying() ? verify_vector_kernel(arena, vectors) : NULL;
    if (fault)
        fail(builder->context, NOWHERE, "internal error: in the vector IR of kernel %d, %s", kernel->number, fault);
    return vectors;
}

static void emit_kernel(const Program *program, const Target *target, Kernel *kernel) {
    Arena *lasting = program->graph->builder->arena;
    LOCAL_ARENA(arena, lasting);
    Text text = {.arena = arena};
    print_c_kernel(&text, arena, vectors_of(arena, program, target, kernel, FOR_SOURCE), false);
    kernel->code = arena_string(lasting, text.bytes, text.length);
    kernel->hash = XXH3_64bits(text.bytes, text.length);
}

void emit_kernels(Program *program, const Target *target) {
    FOR_EACH (item, program->kernels) {
        Kernel *kernel = *item;
        if (!kernel->original) {
            emit_kernel(program, target, kernel);
            continue;
        }
        kernel->code = kernel->original->code;
        kernel->hash = kernel->original->hash;
    }
}

/* Quotes the line that a span starts on. Nothing in it can end the comment or join the next line to it. */
static void print_quotation(Text *text, Span span) {
    const char *start = span.source->text + span.start;
    while (start > span.source->text && start[-1] != '\n' && start[-1] != '\r')
        start--;
    text_add(text, "/* ");
    for (const char *next = start + strspn(start, " \t");
         next < span.source->text + span.source->length && *next != '\n' && *next != '\r'; next++) {
        bool is_half_of_mark = next > start && ((*next == '/' && next[-1] == '*') || (*next == '*' && next[-1] == '/'));
        text_format(text, "%s%c", is_half_of_mark ? " " : "", *next ? *next : ' ');
    }
    text_add(text, " */\n");
}

const char *emit_source(const Program *program, const Target *target) {
    Text text = {.arena = program->graph->builder->arena};
    text_add(&text, emit_prelude(text.arena, target));
    for (int n = 0; n < program->kernels.count; n++) {
        LOCAL_ARENA(arena, text.arena);
        text_add(&text, "\n");
        FOR_EACH (span, program->kernels.items[n]->spans)
            print_quotation(&text, *span);
        text_format(&text, "#define KERNEL kernel%d\n", n);
        print_c_kernel(&text, arena, vectors_of(arena, program, target, program->kernels.items[n], FOR_SOURCE), true);
        text_add(&text, "#undef KERNEL\n");
    }
    return text.bytes;
}
