/* Reads the inputs on a command line. */
#include "cli/values.h"

#include "formats/npy.h"
#include "formats/safetensors.h"
#include "scalar/scalar.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { DEEPEST_NESTING = 32 };

typedef LIST(EinloomValue) Values;

typedef struct {
    Session *session;
    Arena *arena;
    const char *word;
    uint64_t seed, draws;
} Reader;

bool ends_with(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) && strcasecmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

bool is_identifier(const char *text) {
    const char *end = text;
    while (isalnum((unsigned char)*end) || *end == '_' || *end & 0x80)
        end++;
    return end > text && !*end && !isdigit((unsigned char)*text);
}

static _Noreturn void refuse_input(const Reader *reader, const char *why) {
    refuse_call(reader->session, "cannot read the input `%s`: %s", reader->word, why);
}

static char *trimmed(Arena *arena, const char *start, const char *end) {
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return arena_string(arena, start, (size_t)(end - start));
}

/* Splits what lies between brackets at the commas that are inside no further brackets or quotes. */
static Words split_items(const Reader *reader, const char *start, const char *end) {
    Words items = {0};
    int depth = 0;
    char quote = 0;
    for (const char *at = start; at < end; at++) {
        if (quote ? *at == quote : *at == '\'' || *at == '"')
            quote = quote ? 0 : *at;
        depth += quote ? 0 : (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
        if (*at == ',' && !quote && !depth) {
            PUSH(reader->arena, &items, trimmed(reader->arena, start, at));
            start = at + 1;
        }
    }
    if (depth || quote)
        refuse_input(reader, "its brackets or quotes do not match");
    const char *last = trimmed(reader->arena, start, end);
    if (*last)
        PUSH(reader->arena, &items, last);
    return items;
}

static bool read_number(const Reader *reader, const char *text, EinloomValue *number) {
    char *end;
    errno = 0;
    *number = einloom_integer(strtoll(text, &end, 10));
    if (end > text && !*end && errno)
        refuse_input(reader, "an integer does not fit in 64 bits");
    if (*end)
        *number = einloom_real(strtod(text, &end));
    return end > text && !*end;
}

static bool read_dtype(const char *text, EinloomDType *dtype) {
    for (*dtype = 0; einloom_dtype_name(*dtype); ++*dtype)
        if (strcmp(text, einloom_dtype_name(*dtype)) == 0)
            return true;
    return false;
}

static EinloomValue tensor_value(Arena *arena, const Array *array) {
    const Array *kept = arena_copy(arena, array, sizeof *array);
    EinloomValue value = einloom_tensor(kept->data, (EinloomDType)kept->dtype, kept->rank, kept->shape);
    value.tensor.strides = kept->strides;
    return value;
}

/* Random tensors. */

static uint64_t random_bits(Reader *reader) {
    reader->draws++;
    return XXH3_64bits_withSeed(&reader->draws, sizeof reader->draws, reader->seed);
}

/* In [0, 1). */
static double random_fraction(Reader *reader) {
    return (double)(random_bits(reader) >> 11) * 0x1p-53;
}

static void fill_normal(Reader *reader, const Array *array) {
    for (int64_t n = 0, size = array_size(array); n < size; n++) {
        double radius = sqrt(-2 * log(1 - random_fraction(reader)));
        Scalar value = {.real = radius * cos(2 * M_PI * random_fraction(reader))};
        scalar_write(array->data, n, array->dtype, scalar_cast(value, DTYPE_F64, array->dtype));
    }
}

static void fill_reals(Reader *reader, const Array *array, double low, double high) {
    if (!(low < high) || !isfinite(high - low))
        refuse_input(reader, "its range is empty or infinite");
    for (int64_t n = 0, size = array_size(array); n < size; n++) {
        Scalar value = {.real = low + (high - low) * random_fraction(reader)};
        scalar_write(array->data, n, array->dtype, scalar_cast(value, DTYPE_F64, array->dtype));
    }
}

static bool fits(int64_t integer, DType dtype) {
    bool lacks_sign = integer < 0 && dtype_class(dtype) != CLASS_SIGNED;
    return !lacks_sign && scalar_cast((Scalar){.integer = integer}, DTYPE_I64, dtype).integer == integer;
}

static void fill_integers(Reader *reader, const Array *array, int64_t low, int64_t high) {
    if (low >= high || !fits(low, array->dtype) || !fits(high - 1, array->dtype))
        refuse_input(reader, "its range is empty, or does not fit its dtype");
    for (int64_t n = 0, size = array_size(array); n < size; n++) {
        uint64_t offset = random_bits(reader) % ((uint64_t)high - (uint64_t)low);
        scalar_write(array->data, n, array->dtype, (Scalar){.integer = (int64_t)((uint64_t)low + offset)});
    }
}

static double real_of(EinloomValue number) {
    return number.kind == EINLOOM_REAL ? number.real : (double)number.integer;
}

/* `range` is "" or ":low..high". */
static void fill_randomly(Reader *reader, const Array *array, const char *range) {
    EinloomValue low = einloom_integer(0), high = einloom_integer(array->dtype == DTYPE_BOOL ? 2 : 10);
    const char *dots = strstr(range, "..");
    if (*range && (*range != ':' || !dots || !read_number(reader, trimmed(reader->arena, range + 1, dots), &low) ||
                   !read_number(reader, dots + 2, &high)))
        refuse_input(reader, "expected a range after the shape, as in i64[8]:0..100");
    if (dtype_is_float(array->dtype) && !*range)
        fill_normal(reader, array);
    else if (dtype_is_float(array->dtype))
        fill_reals(reader, array, real_of(low), real_of(high));
    else if (low.kind == EINLOOM_INTEGER && high.kind == EINLOOM_INTEGER)
        fill_integers(reader, array, low.integer, high.integer);
    else
        refuse_input(reader, "a range of integers has whole numbers at its ends");
}

static EinloomValue read_random_tensor(Reader *reader, const char *text) {
    const char *open = strchr(text, '['), *close = strchr(open, ']');
    EinloomDType dtype;
    if (!read_dtype(trimmed(reader->arena, text, open), &dtype))
        refuse_input(reader, "the dtypes are bool, i8 to i64, u8 to u64, f16, bf16, f32 and f64");
    if (!close)
        refuse_input(reader, "its shape has no `]`; in a shell, quote an input that has spaces");
    Array array = {.dtype = (DType)dtype};
    Words sizes = split_items(reader, open + 1, close);
    FOR_EACH (size, sizes) {
        EinloomValue number;
        if (array.rank == MAX_RANK)
            refuse_input(reader, "it has too many axes");
        if (!read_number(reader, *size, &number) || number.kind != EINLOOM_INTEGER || number.integer < 0)
            refuse_input(reader, "a shape is whole numbers with commas between them, as in f32[8,64]");
        array.shape[array.rank++] = number.integer;
    }
    Context *context = &reader->session->context;
    array.data = allocate_elements(reader->arena, array_lay_out(context, &array, ROW_MAJOR, reader->word));
    fill_randomly(reader, &array, close + 1);
    return tensor_value(reader->arena, &array);
}

/* Files and collections. */

static EinloomValue read_safetensors(const Reader *reader, const char *path, const char *name) {
    Arrays arrays = safetensors_read(&reader->session->context, path, name);
    if (name)
        return tensor_value(reader->arena, &arrays.items[0]);
    Values items = {0};
    FOR_EACH (array, arrays)
        PUSH(reader->arena, &items, einloom_named(array->name, tensor_value(reader->arena, array)));
    return (EinloomValue){.kind = EINLOOM_DICT, .collection = {items.items, items.count}};
}

static EinloomValue read_value(Reader *reader, const char *text, int depth);

static EinloomValue read_collection(Reader *reader, const char *text, EinloomKind kind, int depth) {
    if (depth == DEEPEST_NESTING)
        refuse_input(reader, "it is nested too deeply");
    Values items = {0};
    Words parts = split_items(reader, text + 1, text + strlen(text) - 1);
    FOR_EACH (part, parts) {
        const char *equals = kind == EINLOOM_DICT ? strchr(*part, '=') : NULL;
        if (kind == EINLOOM_DICT && !equals)
            refuse_input(reader, "a dict's items are written key=value");
        EinloomValue item = read_value(reader, equals ? equals + 1 : *part, depth + 1);
        PUSH(reader->arena, &items, einloom_named(equals ? trimmed(reader->arena, *part, equals) : NULL, item));
    }
    return (EinloomValue){.kind = kind, .collection = {items.items, items.count}};
}

static EinloomValue read_word(const Reader *reader, const char *text) {
    EinloomValue value = {.kind = EINLOOM_DTYPE};
    if (read_dtype(text, &value.dtype) || read_number(reader, text, &value))
        return value;
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return (EinloomValue){.kind = EINLOOM_BOOLEAN, .boolean = strcasecmp(text, "true") == 0};
    if (strcmp(text, "None") == 0)
        return (EinloomValue){.kind = EINLOOM_NONE};
    if (!is_identifier(text))
        refuse_input(reader, "expected a .npy or .safetensors file, a shape such as f32[8,64], a number such as 0.5, "
                             "a tuple such as (3,3), or a word");
    return (EinloomValue){.kind = EINLOOM_STRING, .string = text};
}

static bool is_enclosed(const char *text, const char *pair) {
    return strlen(text) >= 2 && text[0] == pair[0] && text[strlen(text) - 1] == pair[1];
}

static EinloomValue read_value(Reader *reader, const char *text, int depth) {
    Arena *arena = reader->arena;
    text = trimmed(arena, text, text + strlen(text));
    if (is_enclosed(text, "()"))
        return read_collection(reader, text, EINLOOM_TUPLE, depth);
    if (is_enclosed(text, "[]"))
        return read_collection(reader, text, EINLOOM_LIST, depth);
    if (is_enclosed(text, "{}"))
        return read_collection(reader, text, EINLOOM_DICT, depth);
    if (is_enclosed(text, "''") || is_enclosed(text, "\"\""))
        return (EinloomValue){.kind = EINLOOM_STRING, .string = arena_string(arena, text + 1, strlen(text) - 2)};
    const char *suffix = strcasestr(text, ".safetensors:"), *colon = suffix ? strchr(suffix, ':') : NULL;
    if (colon || ends_with(text, ".safetensors"))
        return read_safetensors(reader, colon ? trimmed(arena, text, colon) : text, colon ? colon + 1 : NULL);
    if (ends_with(text, ".npy")) {
        Array array = npy_read(&reader->session->context, text);
        return tensor_value(arena, &array);
    }
    return strchr(text, '[') ? read_random_tensor(reader, text) : read_word(reader, text);
}

EinloomValue read_input(Session *session, const char *word, int position) {
    Arena *arena = &session->context.arena;
    const char *equals = strchr(word, '='), *name = equals ? trimmed(arena, word, equals) : NULL;
    if (name && !is_identifier(name))
        name = NULL;
    Reader reader = {session, arena, word, XXH3_64bits_withSeed(word, strlen(word), name ? 0 : (uint64_t)position), 0};
    return einloom_named(name, read_value(&reader, name ? equals + 1 : word, 0));
}
