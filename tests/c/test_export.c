/* Exported code evaluates every operation of a formula as the runtime does. */
#include "base/diagnostic.h"
#include "base/embedded.h"
#include "device/cpu.h"
#include "export/exporter.h"
#include "scalar/scalar.h"

#include <math.h>
#include <stdlib.h>

#include <cmocka.h>

static const double reals[] = {0, -0.0, 1, -1, 2, -2.5, 0.3, 7, -7, 64, 200, 70000, 3e9, -1e19, 1e-7, INFINITY, NAN};

/* op(load 0, load 1), or a cast of load 0 to `to`. */
static void add_formula(Arena *arena, Image *image, Op op, DType from, DType to) {
    PUSH(arena, &image->formulas, (Formula){image->terms.count, 3});
    for (int n = 0; n < 2; n++)
        PUSH(arena, &image->terms, (ImageTerm){OP_LOAD, from, .value.integer = n});
    PUSH(arena, &image->terms, (ImageTerm){op, to, from, {0, 1, 0}, {0}});
}

static bool applies(Op op, DType dtype) {
    if (dtype == DTYPE_BOOL)
        return op == OP_NOT || op == OP_AND || op == OP_OR || op == OP_XOR || op == OP_EQUAL || op == OP_NOT_EQUAL;
    return !dtype_is_half(dtype) && !(op_info[op].flags & (dtype_is_float(dtype) ? OP_INTEGER_ONLY : OP_FLOAT_ONLY));
}

static void list_formulas(Arena *arena, Image *image) {
    for (DType from = 0; from < DTYPE_INDEX; from++) {
        for (Op op = OP_NEGATE; op < OP_COUNT; op++)
            if (applies(op, from))
                add_formula(arena, image, op, from, op_info[op].flags & OP_COMPARES ? DTYPE_BOOL : from);
        for (DType to = 0; to < DTYPE_INDEX; to++) {
            add_formula(arena, image, OP_CAST, from, to);
            if (dtype_bytes(from) == dtype_bytes(to))
                add_formula(arena, image, OP_BITCAST, from, to);
        }
    }
}

static const char *print_evaluator(Arena *arena, const Image *image) {
    Text text = {.arena = arena};
    text_format(&text, "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n%s",
                embedded_file("src/export/prelude/scalars.h")->text);
    HostPrinter printer = {.exporter = &(Exporter){.arena = arena, .image = image}, .text = &text};
    host_line(&printer, "void evaluate(int formula, void *const *buffers, void *result) { switch (formula) {");
    for (int n = 0; n < image->formulas.count; n++) {
        host_line(&printer, "case %d: {", n);
        host_line(&printer, "__builtin_memcpy(result, &%s, 8); return;",
                  print_formula(&printer, image->formulas.items[n]));
        host_line(&printer, "}");
    }
    text_add(&text, "}}\n");
    return text.bytes;
}

static void compare_all(Context *context, void *unused) {
    (void)unused;
    Image image = {0};
    list_formulas(&context->arena, &image);
    EinloomDeviceBytes binary;
    EinloomDeviceError error;
    if (!cpu_device.compile(&cpu_device, print_evaluator(&context->arena, &image), (const char *[]){"-O0"}, 1, &binary,
                            &error))
        fail_msg("%s", error.message);
    void *module = cpu_device.load(&cpu_device, binary.bytes, binary.length, &error);
    void (*evaluate)(int, void *const *, Scalar *) = cpu_device.find(&cpu_device, module, "evaluate");
    for (int n = 0; n < image.formulas.count; n++) {
        const ImageTerm *term = &image.terms.items[image.formulas.items[n].first + 2];
        DType from = term->operand_dtype, source = dtype_is_float(from) ? DTYPE_F64 : DTYPE_I64;
        for (int pair = 0; pair < COUNT_OF(reals) * COUNT_OF(reals); pair++) {
            int64_t elements[2];
            for (int side = 0; side < 2; side++) {
                Scalar value = {.real = reals[side ? pair / COUNT_OF(reals) : pair % COUNT_OF(reals)]};
                scalar_write(&elements[side], 0, from,
                             scalar_cast(scalar_cast(value, DTYPE_F64, source), source, from));
            }
            void *buffers[] = {&elements[0], &elements[1]};
            Scalar got, wanted = formula_evaluate(&image, image.formulas.items[n], NULL, buffers);
            evaluate(n, buffers, &got);
            if (got.integer != wanted.integer &&
                !(dtype_is_float(term->dtype) && isnan(got.real) && isnan(wanted.real)))
                fail_msg("%s from %s to %s differs on pair %d", op_info[term->op].name, dtype_name(from),
                         dtype_name(term->dtype), pair);
        }
    }
    cpu_device.unload(&cpu_device, module);
    free(binary.bytes);
}

static void printed_formulas_agree_with_the_runtime(void **state) {
    (void)state;
    Context context = {0};
    if (!attempt(&context, compare_all, NULL))
        fail_msg("%s", render_errors(&context));
    arena_free(&context.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(printed_formulas_agree_with_the_runtime)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
