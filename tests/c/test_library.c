/* The library's functions are found by their first lines and parsed one at a time. That must miss nothing. */
#include "base/embedded.h"
#include "elaborate/elaborate.h"
#include "elaborate/library.h"

#include <string.h>

#include <cmocka.h>

static void compare_file(Context *context, const EmbeddedFile *file, const Module *library) {
    Source source = {file->path, file->text, file->length, true};
    Module whole = {0};
    parse_source(context, &source, &whole);
    assert_int_equal(whole.imports.count, 0);
    FOR_EACH (item, whole.functions) {
        const Function *wanted = *item, *found = module_find(context, library, wanted->signature.name);
        assert_non_null(found);
        assert_ptr_equal(found->module, library);
        /* A name that is defined twice leads to only one of its places. */
        assert_string_equal(found->signature.span.source->name, file->path);
        assert_int_equal(found->signature.span.start, wanted->signature.span.start);
        assert_int_equal(found->body->parts.count, wanted->body->parts.count);
        if (wanted->gradient_of)
            assert_string_equal(module_find(context, library, wanted->gradient_of->text)->gradient->signature.name,
                                wanted->signature.name);
    }
}

static void compare_library(Context *context, void *data) {
    (void)data;
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        const char *name = strrchr(file->path, '/') + 1;
        if (strcmp(file->path, format_string(&context->arena, "library/%s", name)) == 0)
            compare_file(context, file, standard_library(context));
        if (strcmp(file->path, format_string(&context->arena, "library/onnx/%s", name)) == 0)
            compare_file(context, file, onnx_operators(context));
    }
}

static void finds_what_a_whole_parse_finds(void **state) {
    (void)state;
    Context context = {0};
    assert_true(attempt(&context, compare_library, NULL));
    arena_free(&context.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(finds_what_a_whole_parse_finds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
