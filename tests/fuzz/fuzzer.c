/* A libFuzzer entry for each parser. FUZZ names it, and tools/fuzz runs them all. */
#include "cli/values.h"
#include "compile/records/record.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "image/formula.h"
#include "onnx/onnx.h"
#include "target/target.h"

#include <einloom.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_PARAMETERS = 6, MOST_MAPPED_BYTES = 32 << 20 };

typedef struct {
    const char *text; /* The input, with a zero after it. */
    size_t length;
    Session session;
} Sample;

void *__real_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset);
void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset);

/* The linker sends mmap here. An arena maps its large blocks, where the cap that tools/fuzz puts on malloc misses. */
void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    return bytes > MOST_MAPPED_BYTES ? MAP_FAILED : __real_mmap(address, bytes, protection, flags, file, offset);
}

/* Plans the function on square matrices, which suit many programs. It compiles and runs nothing. */
static void plan(EinloomFunction *function) {
    static const int64_t shape[] = {12, 12};
    EinloomValue arguments[MOST_PARAMETERS];
    int count = 0;
    while (function && count < MOST_PARAMETERS && einloom_parameter_name(function, count))
        arguments[count++] = einloom_tensor(NULL, EINLOOM_F32, 2, shape);
    EinloomCall *call = einloom_bind(function, arguments, count, NULL);
    einloom_text_free(einloom_explain(call, EINLOOM_JSON, NULL));
    einloom_call_free(call);
}

static void plan_text(const char *program, const char *schedule) {
    EinloomModule *module = einloom_compile(program, NULL, NULL);
    EinloomFunction *function = einloom_function(module, module ? einloom_defined_name(module, 0) : NULL, "avx2", NULL);
    EinloomFunction *scheduled = schedule ? einloom_with_schedule(function, schedule, "fuzz", NULL) : NULL;
    plan(schedule ? scheduled : function);
    einloom_function_free(scheduled);
    einloom_function_free(function);
    einloom_module_free(module);
}

static const char *as_file(const Sample *input) {
    static char path[32];
    static int file;
    if (!file)
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file = memfd_create("input", 0));
    if (ftruncate(file, 0) != 0 || pwrite(file, input->text, input->length, 0) != (ssize_t)input->length)
        abort();
    return path;
}

static void parse_record(Arena *arena, const char *text) {
    settings_parse(arena, text, &(Settings){0});
    extents_parse(arena, text, &(Integers){0});
}

/* What the disk cache does with an entry whose checksum holds, and then what dispatch does first. */
static void open_image(Arena *arena, const Sample *input) {
    enum { MOST_SLOTS = 1 << 16 };
    Image image;
    if (!image_open((PackedImage){input->text, input->length}, &image) || image.header.slot_count > MOST_SLOTS)
        return;
    const int64_t *slots = NEW_ARRAY(arena, int64_t, image.header.slot_count);
    FOR_ROWS (guard, image.formulas, image.header.guards)
        (void)formula_value(&image, *guard, slots);
}

static void parse(Context *context, void *data) {
    Sample *input = data;
    const char *kind = getenv("FUZZ");
    if (strcmp(kind, "program") == 0)
        plan_text(input->text, NULL);
    else if (strcmp(kind, "schedule") == 0)
        plan_text("def f(a, b): return relu(a @ b)", input->text);
    else if (strcmp(kind, "target") == 0)
        target_parse(context, &(Source){.name = "fuzz", .text = input->text, .length = input->length});
    else if (strcmp(kind, "image") == 0)
        open_image(&context->arena, input);
    else if (strcmp(kind, "npy") == 0)
        npy_read(context, as_file(input));
    else if (strcmp(kind, "safetensors") == 0)
        safetensors_read(context, as_file(input), NULL);
    else if (strcmp(kind, "record") == 0)
        parse_record(&context->arena, input->text);
    else if (strcmp(kind, "input") == 0)
        read_input(&input->session, input->text, 0);
    else
        einloom_module_free(einloom_compile(
            onnx_import(context, as_file(input), (ImportOptions){.takes_parts = true}).text, NULL, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    char *text = calloc(length + 1, 1);
    memcpy(text, bytes, length);
    Sample input = {.text = text, .length = length};
    attempt(&input.session.context, parse, &input);
    arena_free(&input.session.context.arena);
    free(text);
    return 0;
}
