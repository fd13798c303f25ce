#include "codegen/emit.h"

#include "codegen/c/print_c.h"
#include "codegen/x86/x86.h"
#include "ir/verify.h"
#include "lower/lower_kernel.h"
#include "lower/nest.h"
#include "program/command.h"
#include "vector/from_nest/from_nest.h"

#include <assert.h>
#include <string.h>
#include <xxhash.h>

static bool needs_c(Statements statements) {
    FOR_EACH (statement, statements) {
        bool has_machine_code = statement->instruction && statement->instruction->x86.count;
        if ((statement->kind == STATEMENT_INTRINSIC && !has_machine_code) || needs_c(statement->body))
            return true;
    }
    return false;
}

static VectorUse use_for(const Target *target, const Kernel *kernel) {
    bool is_machine_code = target->code == CODE_X86 && !kernel->on_device && !is_prepared_elsewhere(target, kernel) &&
                           !needs_c(kernel->nest->body);
    return is_machine_code ? FOR_MACHINE_CODE : FOR_SOURCE;
}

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
    Builder *builder = program->graph->builder;
    LOCAL_ARENA(arena, builder->arena);
    VectorUse use = use_for(target, kernel);
    const VectorKernel *vectors = vectors_of(arena, program, target, kernel, use);
    Text code = {.arena = arena};
    if (use == FOR_MACHINE_CODE) {
        MachineCode made = compile_for_x86(builder->context, arena, target, vectors);
        text_append(&code, (const char *)made.bytes, made.length);
    } else {
        print_c_kernel(&code, arena, vectors, false);
    }
    kernel->code =
        (KernelCode){arena_string(builder->arena, code.bytes, code.length), code.length, use == FOR_MACHINE_CODE};
    kernel->hash = XXH3_64bits(code.bytes, code.length);
}

/* Nests. One is tens of times as large as its code, so each is made in an arena that the next kernel reuses. */

typedef struct {
    const Program *program;
    const Target *target;
    Kernel kernel;
} Emitting;

static void lower_and_emit(Context *context, void *data) {
    Emitting *emitting = data;
    const Program *program = program_within(context, emitting->program);
    lower_kernel(program, &emitting->kernel);
    emit_kernel(program, emitting->target, &emitting->kernel);
}

/* Copies a size out of a builder within this one. Expressions from `first_id` on are that builder's. */
static const Expr *keep_size(Builder *builder, const Expr *x, int first_id) {
    if (!x || x->id < first_id)
        return x;
    assert(x->op != OP_VARIABLE && x->op != OP_LOAD);
    if (expr_is_constant(x))
        return expr_constant(builder, x->dtype, x->value);
    const Expr *operands[x->operands.count + 1];
    for (int n = 0; n < x->operands.count; n++)
        operands[n] = keep_size(builder, x->operands.items[n], first_id);
    return expr_rebuild(builder, x, operands);
}

static void copy_code(Kernel *kernel, const Kernel *from) {
    kernel->threaded = from->threaded;
    kernel->sharing = from->sharing;
    kernel->scratch_bytes = from->scratch_bytes;
    kernel->blocks = from->blocks;
    kernel->block_threads = from->block_threads;
    kernel->shared_bytes = from->shared_bytes;
    kernel->code = from->code;
    kernel->hash = from->hash;
}

static bool emit_without_keeping_nest(const Program *program, const Target *target, Kernel *kernel) {
    Builder *builder = program->graph->builder;
    Context brief = {.arena.lender = builder->arena};
    Emitting emitting = {program, target, *kernel};
    int first_id = builder->expr_count;
    bool succeeded = attempt(&brief, lower_and_emit, &emitting);
    if (succeeded) {
        copy_code(kernel, &emitting.kernel);
        kernel->sharing.tasks = keep_size(builder, kernel->sharing.tasks, first_id);
        kernel->scratch_bytes = keep_size(builder, kernel->scratch_bytes, first_id);
        kernel->blocks = keep_size(builder, kernel->blocks, first_id);
        kernel->code.bytes = arena_string(builder->arena, kernel->code.bytes, kernel->code.length);
    }
    arena_repay(&brief.arena);
    return succeeded;
}

void emit_kernels(Program *program, const Target *target) {
    FOR_EACH (item, program->kernels) {
        Kernel *kernel = *item;
        if (kernel->original) {
            copy_code(kernel, kernel->original);
        } else if (kernel->nest) {
            emit_kernel(program, target, kernel);
        } else if (!emit_without_keeping_nest(program, target, kernel)) {
            /* The error was freed with the nest, so this repeats the work to raise it again. */
            lower_kernel(program, kernel);
            emit_kernel(program, target, kernel);
        }
    }
}

Census census_of_kernel(const Program *program, const Target *target, const Kernel *kernel) {
    Arena *lasting = program->graph->builder->arena;
    LOCAL_ARENA(arena, lasting);
    Kernel *first = kernel->original ? kernel->original : program->kernels.items[kernel->number];
    if (!first->nest)
        lower_kernel(program, first);
    kernel = first;
    return take_census(lasting, vectors_of(arena, program, target, kernel, use_for(target, kernel)));
}

/* Listings. */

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

static void list_kernel(Text *text, const Program *program, const Target *target, int number, Listing listing) {
    LOCAL_ARENA(arena, text->arena);
    const Kernel *kernel = program->kernels.items[number];
    VectorUse use = listing == LISTING_SOURCE ? FOR_SOURCE : use_for(target, kernel);
    const VectorKernel *vectors = vectors_of(arena, program, target, kernel, use);
    if (listing == LISTING_SOURCE) {
        text_format(text, "#define KERNEL kernel%d\n", number);
        print_c_kernel(text, arena, vectors, true);
        text_add(text, "#undef KERNEL\n");
        return;
    }
    text_format(text, "kernel %d:\n", kernel->number);
    if (listing == LISTING_NESTS) {
        print_nest(text, kernel->nest);
    } else if (listing == LISTING_VECTOR_IR) {
        print_vector_kernel(text, vectors);
    } else if (use == FOR_MACHINE_CODE) {
        MachineCode code = compile_for_x86(program->graph->builder->context, arena, target, vectors);
        disassemble_x86(text, &code);
    } else {
        text_add(text, "    ; A compiler makes this kernel from its source.\n");
    }
}

const char *list_kernels(const Program *program, const Target *target, Listing listing) {
    Text text = {.arena = program->graph->builder->arena};
    if (listing == LISTING_SOURCE)
        text_add(&text, emit_prelude(text.arena, target));
    for (int n = 0; n < program->kernels.count; n++) {
        text_add(&text, text.length ? "\n" : "");
        FOR_EACH (span, program->kernels.items[n]->spans)
            print_quotation(&text, *span);
        list_kernel(&text, program, target, n, listing);
    }
    return text_string(&text);
}
