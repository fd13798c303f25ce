/* Parses a target file: lines of `key = value` under headings, `[kind]` or `[kind name]`. */
#include "base/diagnostic.h"
#include "base/embedded.h"
#include "base/os/host.h"
#include "target/target.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1, LONGEST_FILE = 1 << 20, MOST_KEYS = 64 };

typedef enum {
    SECTION_TOP,
    SECTION_VECTOR,
    SECTION_PARALLEL,
    SECTION_MEMORY,
    SECTION_INSTRUCTION,
    SECTION_TRANSFER,
    SECTION_COST,
    SECTION_COUNT,
} Section;

static const char *const section_names[SECTION_COUNT] = {"",         "vector", "parallel", "memory", "instruction",
                                                         "transfer", "cost"};

typedef struct {
    Context *context;
    Target *target;
    Section section;
    Span heading;
    void *record;           /* What the section's keys set. */
    bool is_inherited;      /* The target that this one extends has the section, so no key is required. */
    unsigned sections_seen; /* Bits. */
    unsigned inherited;     /* The same, in the target that this one extends. */
    uint64_t keys_seen;     /* Bits, in the current section. */
    Words headings;
} Parser;

static void parse_lines(Parser *parser, const Source *source);

static Span trimmed(Span span) {
    while (span.start < span.end && isspace((unsigned char)span.source->text[span.start]))
        span.start++;
    while (span.start < span.end && isspace((unsigned char)span.source->text[span.end - 1]))
        span.end--;
    return span;
}

/* Takes what comes before the first of `separators` off the front of `rest`, and that separator too. */
static Span take_until(Span *rest, const char *separators) {
    Span front = {rest->source, rest->start, rest->start};
    while (front.end < rest->end && !strchr(separators, rest->source->text[front.end]))
        front.end++;
    rest->start = front.end < rest->end ? front.end + 1 : front.end;
    return trimmed(front);
}

static bool is_empty(Span span) {
    return span.start == span.end;
}

static const char *string_of(const Parser *parser, Span span) {
    return arena_string(&parser->context->arena, span.source->text + span.start, (size_t)(span.end - span.start));
}

/* Values. Each reader stores one in a field of its own type. */

typedef void ValueReader(Parser *parser, Span value, void *field);

static _Noreturn void expected(const Parser *parser, Span value, const char *what) {
    fail(parser->context, value, "expected %s, not `%s`", what, string_of(parser, value));
}

static void read_name(Parser *parser, Span value, void *field) {
    const char *name = string_of(parser, value), *end = name;
    while (isalnum((unsigned char)*end) || *end == '_' || *end == '-')
        end++;
    if (*end || end == name)
        expected(parser, value, "a name of letters, digits, `_` and `-`");
    *(const char **)field = name;
}

static void read_words(Parser *parser, Span value, void *field) {
    while (!is_empty(value = trimmed(value)))
        PUSH(&parser->context->arena, (Words *)field, string_of(parser, take_until(&value, " \t")));
}

static void read_count(Parser *parser, Span value, void *field) {
    char *end;
    long count = strtol(string_of(parser, value), &end, 10);
    if (*end || count < 1 || count > MAX_THREADS)
        expected(parser, value, format_string(&parser->context->arena, "a whole number from 1 to %d", MAX_THREADS));
    *(int *)field = (int)count;
}

static void read_threads(Parser *parser, Span value, void *field) {
    *(int *)field = 0;
    if (strcmp(string_of(parser, value), "host") != 0)
        read_count(parser, value, field);
}

static void read_vector_bytes(Parser *parser, Span value, void *field) {
    read_count(parser, value, field);
    int bytes = *(int *)field;
    if (bytes != 4 && bytes != 16 && bytes != 32 && bytes != 64)
        expected(parser, value, "16, 32 or 64, or 4 for no vectors");
}

static void read_version(Parser *parser, Span value, void *field) {
    (void)field;
    int version;
    read_count(parser, value, &version);
    if (version > FORMAT_VERSION)
        fail_with_help(parser->context, value, "upgrade Einloom",
                       "this target file has version %d, and the newest known is %d", version, FORMAT_VERSION);
}

static void read_size(Parser *parser, Span value, void *field) {
    if ((*(int64_t *)field = parse_size(string_of(parser, value))) < 1024)
        expected(parser, value, "a size of at least 1K, such as 32K, 2M or 1G");
}

/* strtod would take its decimal point from the locale. One division at the end rounds as strtod does. */
static void read_real(Parser *parser, Span value, void *field) {
    const char *digit = string_of(parser, value);
    double real = 0, scale = 1;
    for (; isdigit((unsigned char)*digit); digit++)
        real = 10 * real + (*digit - '0');
    if (*digit == '.')
        while (isdigit((unsigned char)*++digit))
            if (scale < 1e18) {
                real = 10 * real + (*digit - '0');
                scale *= 10;
            }
    real /= scale;
    if (*digit || real <= 0 || real > INT_MAX)
        expected(parser, value, "a positive number");
    *(double *)field = real;
}

static void read_bool(Parser *parser, Span value, void *field) {
    const char *word = string_of(parser, value);
    if (strcmp(word, "true") != 0 && strcmp(word, "false") != 0)
        expected(parser, value, "`true` or `false`");
    *(bool *)field = strcmp(word, "true") == 0;
}

static int position_of(const Parser *parser, Span value, const char *const words[3]) {
    for (int n = 0; n < 3; n++)
        if (strcmp(words[n], string_of(parser, value)) == 0)
            return n;
    expected(parser, value, format_string(&parser->context->arena, "`%s`, `%s` or `%s`", words[0], words[1], words[2]));
}

static void read_copies(Parser *parser, Span value, void *field) {
    *(Copies *)field = (Copies)position_of(parser, value, (const char *[]){"implicit", "explicit", "dma"});
}

static void read_dialect(Parser *parser, Span value, void *field) {
    *(Dialect *)field = (Dialect)position_of(parser, value, (const char *[]){"c", "cuda", "opencl"});
}

static void read_code(Parser *parser, Span value, void *field) {
    const char *word = string_of(parser, value);
    if (strcmp(word, "c") != 0 && strcmp(word, "x86") != 0)
        expected(parser, value, "`c` or `x86`");
    *(CodeKind *)field = strcmp(word, "c") == 0 ? CODE_C : CODE_X86;
}

static void read_mnemonics(Parser *parser, Span value, void *field) {
    Words *mnemonics = field;
    *mnemonics = (Words){0};
    read_words(parser, value, mnemonics);
    if (mnemonics->count < 1 || mnemonics->count > 2)
        expected(parser, value, "one mnemonic or two");
}

static void read_roles(Parser *parser, Span value, void *field) {
    while (!is_empty(value = trimmed(value))) {
        Span word = take_until(&value, " \t");
        Role role = 0;
        while (strcmp(role_names[role], string_of(parser, word)) != 0)
            if (++role == ROLE_COUNT)
                expected(parser, word, "`input`, `weight` or `accumulator`");
        *(unsigned *)field |= 1U << role;
    }
}

static void read_span(Parser *parser, Span value, void *field) {
    (void)parser;
    *(Span *)field = value;
}

static void read_text(Parser *parser, Span value, void *field) {
    *(const char **)field = string_of(parser, value);
}

static void read_line(Parser *parser, Span value, void *field) {
    PUSH(&parser->context->arena, (Words *)field, string_of(parser, value));
}

static void read_base(Parser *parser, Span value, void *field) {
    (void)field;
    const char *name = parser->target->name;
    do {
        Span word = take_until(&value, " \t");
        const Source *source = target_built_in(&parser->context->arena, string_of(parser, word));
        if (!source)
            expected(parser, word, "the name of a built-in target");
        Parser base = {.context = parser->context, .target = parser->target};
        parser->target->device = NULL;
        parse_lines(&base, source);
        parser->inherited |= base.sections_seen | base.inherited;
    } while (!is_empty(value = trimmed(value)));
    parser->target->name = name;
}

/* Keys. */

typedef struct {
    Section section;
    const char *name;
    ValueReader *read;
    size_t offset; /* In the section's record. */
    enum { REQUIRED, INHERITED, OPTIONAL, REPEATED } presence;
    const char *placeholders; /* Of a spelling: the words that may follow a `$` in it. */
} Key;

#define OPERAND(role, field) offsetof(Instruction, operands[role].field)
#define TILE_PLACEHOLDERS " transposed row_bytes panel_bytes "
#define TRANSFER_PLACEHOLDERS " memory local local_stride address rows columns row_stride column_stride bytes "

static const Key keys[] = {
    {SECTION_TOP, "version", read_version, 0, REQUIRED, NULL},
    {SECTION_TOP, "extends", read_base, 0, OPTIONAL, NULL},
    {SECTION_TOP, "name", read_name, offsetof(Target, name), REQUIRED, NULL},
    {SECTION_TOP, "device", read_name, offsetof(Target, device), INHERITED, NULL},
    {SECTION_TOP, "dialect", read_dialect, offsetof(Target, dialect), OPTIONAL, NULL},
    {SECTION_TOP, "code", read_code, offsetof(Target, code), OPTIONAL, NULL},
    {SECTION_TOP, "features", read_words, offsetof(Target, features), OPTIONAL, NULL},
    {SECTION_TOP, "flags", read_words, offsetof(Target, flags), OPTIONAL, NULL},
    {SECTION_TOP, "clock_megahertz", read_real, offsetof(Target, clock_megahertz), OPTIONAL, NULL},
    {SECTION_TOP, "prelude", read_line, offsetof(Target, prelude), REPEATED, NULL},

    {SECTION_VECTOR, "bytes", read_vector_bytes, offsetof(Target, vector_bytes), INHERITED, NULL},
    {SECTION_VECTOR, "registers", read_count, offsetof(Target, vector_registers), INHERITED, NULL},
    {SECTION_VECTOR, "arithmetic_per_cycle", read_count, offsetof(Target, arithmetic_per_cycle), INHERITED, NULL},
    {SECTION_VECTOR, "arithmetic_latency", read_count, offsetof(Target, arithmetic_latency), INHERITED, NULL},
    {SECTION_VECTOR, "loads_per_cycle", read_count, offsetof(Target, loads_per_cycle), INHERITED, NULL},
    {SECTION_VECTOR, "fused_multiply_add", read_bool, offsetof(Target, fused_multiply_add), INHERITED, NULL},
    {SECTION_VECTOR, "count", read_text, offsetof(Target, count_spelling), OPTIONAL, " instructions "},

    {SECTION_PARALLEL, "count", read_threads, offsetof(ParallelLevel, count), INHERITED, NULL},
    {SECTION_PARALLEL, "launch_cycles", read_real, offsetof(ParallelLevel, launch_cycles), OPTIONAL, NULL},
    {SECTION_PARALLEL, "exchange", read_text, offsetof(ParallelLevel, exchange), OPTIONAL, " value distance "},

    {SECTION_MEMORY, "bytes", read_size, offsetof(Memory, bytes), OPTIONAL, NULL},
    {SECTION_MEMORY, "host_cache", read_count, offsetof(Memory, host_cache), OPTIONAL, NULL},
    {SECTION_MEMORY, "bytes_per_cycle", read_real, offsetof(Memory, bytes_per_cycle), INHERITED, NULL},
    {SECTION_MEMORY, "alignment", read_count, offsetof(Memory, alignment), OPTIONAL, NULL},
    {SECTION_MEMORY, "copies", read_copies, offsetof(Memory, copies), OPTIONAL, NULL},
    {SECTION_MEMORY, "holds", read_roles, offsetof(Memory, roles), OPTIONAL, NULL},

    {SECTION_INSTRUCTION, "meaning", read_span, offsetof(Instruction, meaning), INHERITED, NULL},
    {SECTION_INSTRUCTION, "operands", read_span, offsetof(Instruction, shapes), INHERITED, NULL},
    {SECTION_INSTRUCTION, "cycles", read_real, offsetof(Instruction, cycles), INHERITED, NULL},
    {SECTION_INSTRUCTION, "accumulators", read_count, offsetof(Instruction, accumulators), OPTIONAL, NULL},
    {SECTION_INSTRUCTION, "input_type", read_text, OPERAND(ROLE_INPUT, type), OPTIONAL, TILE_PLACEHOLDERS},
    {SECTION_INSTRUCTION, "weight_type", read_text, OPERAND(ROLE_WEIGHT, type), OPTIONAL, TILE_PLACEHOLDERS},
    {SECTION_INSTRUCTION, "accumulator_type", read_text, OPERAND(ROLE_ACCUMULATOR, type), OPTIONAL, NULL},
    {SECTION_INSTRUCTION, "load_input", read_text, OPERAND(ROLE_INPUT, load), OPTIONAL,
     " input address" TILE_PLACEHOLDERS},
    {SECTION_INSTRUCTION, "load_weight", read_text, OPERAND(ROLE_WEIGHT, load), OPTIONAL,
     " weight address" TILE_PLACEHOLDERS},
    {SECTION_INSTRUCTION, "load_accumulator", read_text, OPERAND(ROLE_ACCUMULATOR, load), OPTIONAL,
     " accumulator address stride "},
    {SECTION_INSTRUCTION, "store_accumulator", read_text, offsetof(Instruction, store), OPTIONAL,
     " accumulator address stride "},
    {SECTION_INSTRUCTION, "clear", read_text, offsetof(Instruction, clear), INHERITED, " accumulator stride "},
    {SECTION_INSTRUCTION, "multiply", read_text, offsetof(Instruction, multiply), INHERITED,
     " input weight accumulator stride "},
    {SECTION_INSTRUCTION, "x86", read_mnemonics, offsetof(Instruction, x86), OPTIONAL, NULL},
    {SECTION_INSTRUCTION, "totals", read_span, offsetof(Instruction, totals), OPTIONAL, NULL},
    {SECTION_INSTRUCTION, "publish", read_text, offsetof(Instruction, publish), OPTIONAL, " "},
    {SECTION_INSTRUCTION, "open", read_text, offsetof(Instruction, open), OPTIONAL, " "},
    {SECTION_INSTRUCTION, "close", read_text, offsetof(Instruction, close), OPTIONAL, " "},
    {SECTION_INSTRUCTION, "wait", read_text, offsetof(Instruction, wait), OPTIONAL, " accumulator pending "},

    {SECTION_TRANSFER, "load", read_text, offsetof(Target, transfers.load), INHERITED, TRANSFER_PLACEHOLDERS},
    {SECTION_TRANSFER, "store", read_text, offsetof(Target, transfers.store), INHERITED, TRANSFER_PLACEHOLDERS},
    {SECTION_TRANSFER, "wait", read_text, offsetof(Target, transfers.wait), INHERITED, " memory local bytes "},
};

_Static_assert(COUNT_OF(keys) <= MOST_KEYS && (int)COST_COUNT <= MOST_KEYS, "Parser.keys_seen has a bit for each key");

/* The name of the current section's key of that number, or NULL. The weights are the keys of [cost]. */
static const char *key_name(const Parser *parser, int number) {
    if (parser->section == SECTION_COST)
        return number < COST_COUNT ? cost_names[number] : NULL;
    return number < COUNT_OF(keys) && keys[number].section == parser->section ? keys[number].name : NULL;
}

static int find_key(const Parser *parser, Span span) {
    Spelling spelling = {.name = string_of(parser, span)};
    for (int n = 0; n < MOST_KEYS; n++)
        if (key_name(parser, n) && strcmp(key_name(parser, n), spelling.name) == 0)
            return n;
    for (int n = 0; n < MOST_KEYS; n++)
        if (key_name(parser, n))
            spelling_consider(&spelling, key_name(parser, n));
    fail_with_help(parser->context, span, spelling_help(&parser->context->arena, &spelling),
                   "there is no key `%s` in this section", spelling.name);
}

static void check_placeholders(const Parser *parser, const Key *key, Span value) {
    Arena *arena = &parser->context->arena;
    for (take_until(&value, "$"); !is_empty(value); take_until(&value, "$")) {
        Span word = value;
        word.end = word.start + (int)strspn(value.source->text + value.start, PLACEHOLDER_LETTERS);
        if (!strstr(key->placeholders, format_string(arena, " %s ", string_of(parser, word))))
            fail_with_help(parser->context, word, format_string(arena, "it may use:%s", key->placeholders),
                           "`%s` has no $%s", key->name, string_of(parser, word));
    }
}

static void parse_setting(Parser *parser, Span line) {
    Span value = line, name = take_until(&value, "=");
    if (name.end == line.end)
        expected(parser, line, "`key = value` or a [heading]");
    int n = find_key(parser, name);
    bool is_weight = parser->section == SECTION_COST;
    if (parser->keys_seen >> n & 1 && (is_weight || keys[n].presence != REPEATED))
        fail(parser->context, name, "`%s` is given twice", key_name(parser, n));
    parser->keys_seen |= (uint64_t)1 << n;
    if (is_weight) {
        double weight;
        read_real(parser, trimmed(value), &weight);
        set_cost_weight(&parser->target->costs, n, weight);
        return;
    }
    if (keys[n].read == read_base && parser->target->device)
        fail(parser->context, name, "`extends` comes before the keys that it would replace");
    if (keys[n].placeholders)
        check_placeholders(parser, &keys[n], value);
    keys[n].read(parser, trimmed(value), (char *)parser->record + keys[n].offset);
}

/* Sections. */

static void check_grid_instruction(const Parser *parser, Instruction *instruction) {
    enum { TILE_ALIGNMENT = 32, TILE_ROWS = 8 }; /* The narrowest row that can be swizzled, and the pattern's period. */
    if (parser->target->dialect == DIALECT_C)
        fail(parser->context, parser->heading, "$row_bytes, `totals` and `wait` are for the instructions of a grid");
    if (instruction->totals.source)
        read_totals(parser->context, instruction);
    if (instruction->totals.source && !instruction->operands[ROLE_ACCUMULATOR].type)
        fail(parser->context, parser->heading, "`totals` needs an `accumulator_type`");
    if (instruction->wait && (!instruction->totals.source || instruction->accumulators > 1))
        fail(parser->context, parser->heading, "an instruction with `wait` has `totals`, and one accumulator");
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++) {
        const InstructionOperand *operand = &instruction->operands[role];
        bool fits =
            operand->layout.count == 2 && operand->layout.items[0].dimension != operand->layout.items[1].dimension;
        FOR_EACH (digit, operand->layout)
            fits &= digit->size * dtype_bytes(operand->dtype) % TILE_ALIGNMENT == 0 && digit->size % TILE_ROWS == 0;
        if (operand->is_tile && !fits)
            fail(parser->context, parser->heading,
                 "the %s is a tile, so it needs two axes that are multiples of %d elements and of %d bytes",
                 role_names[role], TILE_ROWS, TILE_ALIGNMENT);
    }
}

static bool has_key(const Parser *parser, const char *name) {
    for (int n = 0; n < COUNT_OF(keys); n++)
        if (parser->keys_seen >> n & 1 && strcmp(keys[n].name, name) == 0)
            return true;
    return false;
}

/* A section that changes the C or the meaning of what it extends does not inherit the machine code for it. */
static bool replaces_inherited_code(const Parser *parser) {
    if (parser->section == SECTION_TOP)
        return !has_key(parser, "code") && (has_key(parser, "flags") || has_key(parser, "prelude"));
    bool spells = has_key(parser, "meaning") || has_key(parser, "operands");
    for (int n = 0; n < COUNT_OF(keys); n++)
        spells |= parser->keys_seen >> n & 1 && keys[n].placeholders;
    return spells && !has_key(parser, "x86");
}

static void check_mnemonics(const Parser *parser, const Instruction *instruction) {
    const InstructionOperand *operands = instruction->operands;
    const int64_t *sizes = instruction->sizes;
    bool is_dot = sizes[DIMENSION_ROWS] == 1 && 4 * sizes[DIMENSION_COLUMNS] == parser->target->vector_bytes &&
                  dtype_bytes(operands[ROLE_ACCUMULATOR].dtype) == 4;
    for (Role role = 0; role < ROLE_COUNT; role++)
        is_dot &= operands[role].type &&
                  (role == ROLE_ACCUMULATOR || sizes[DIMENSION_DEPTH] * dtype_bytes(operands[role].dtype) == 4);
    if (!is_dot)
        fail_with_help(parser->context, parser->heading,
                       "give it the shape and the keys of dot_i16 in `einloom targets avx2`",
                       "`x86` is for a dot product of four bytes in each lane of a vector");
}

static void check_instruction(const Parser *parser, Instruction *instruction) {
    read_meaning(parser->context, instruction);
    if (replaces_inherited_code(parser))
        instruction->x86 = (Words){0};
    if (has_key(parser, "x86"))
        check_mnemonics(parser, instruction);
    InstructionOperand *operands = instruction->operands;
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
        operands[role].is_tile = operands[role].load && strstr(operands[role].load, "$row_bytes");
    /* A target that spells its own store does not inherit `totals` from the target that it extends. */
    if (instruction->store)
        instruction->totals = (Span){0};
    if (operands[ROLE_INPUT].is_tile || operands[ROLE_WEIGHT].is_tile || instruction->totals.source ||
        instruction->wait)
        check_grid_instruction(parser, instruction);
    for (Role role = 0; role < (instruction->totals.source ? ROLE_ACCUMULATOR : ROLE_COUNT); role++)
        if (!instruction->operands[role].type != !instruction->operands[role].load)
            fail(parser->context, parser->heading, "`%s_type` and `load_%s` go together", role_names[role],
                 role_names[role]);
    if (!instruction->totals.source && !instruction->operands[ROLE_ACCUMULATOR].type != !instruction->store)
        fail(parser->context, parser->heading, "`accumulator_type` and `store_accumulator` go together");
}

static void finish_section(Parser *parser) {
    bool is_inherited = parser->section == SECTION_TOP ? parser->inherited : parser->is_inherited;
    for (int n = 0; n < COUNT_OF(keys); n++)
        if (keys[n].section == parser->section && keys[n].presence <= (is_inherited ? REQUIRED : INHERITED) &&
            !(parser->keys_seen >> n & 1))
            fail(parser->context, parser->heading, "this section has no `%s`", keys[n].name);
    if (parser->section == SECTION_TOP && replaces_inherited_code(parser))
        parser->target->code = CODE_C;
    if (parser->section == SECTION_INSTRUCTION)
        check_instruction(parser, parser->record);
    parser->sections_seen |= 1U << parser->section;
    parser->keys_seen = 0;
}

/* Makes the list's record with the same name as `fresh` the current one, adding `fresh` if there is none. */
#define OPEN_RECORD(parser, list, ...)                                                                                 \
    do {                                                                                                               \
        int position = 0;                                                                                              \
        while (position < (list).count && strcmp((list).items[position].name, (__VA_ARGS__).name) != 0)                \
            position++;                                                                                                \
        if (!((parser)->is_inherited = position < (list).count))                                                       \
            PUSH(&(parser)->context->arena, &(list), __VA_ARGS__);                                                     \
        (parser)->record = &(list).items[position];                                                                    \
    } while (0)

static void parse_heading(Parser *parser, Span line) {
    finish_section(parser);
    Arena *arena = &parser->context->arena;
    Target *target = parser->target;
    Span rest = trimmed((Span){line.source, line.start + 1, line.end - 1});
    const char *kind = line.source->text[line.end - 1] == ']' ? string_of(parser, take_until(&rest, " \t")) : "";
    Section section = SECTION_VECTOR;
    while (strcmp(section_names[section], kind) != 0)
        if (++section == SECTION_COUNT)
            expected(parser, line,
                     "[vector], [parallel NAME], [memory NAME], [instruction NAME], [transfer] or [cost]");
    const char *name = NULL;
    if (section == SECTION_PARALLEL || section == SECTION_MEMORY || section == SECTION_INSTRUCTION)
        read_name(parser, trimmed(rest), &name);
    const char *heading = name ? format_string(arena, "%s %s", kind, name) : kind;
    FOR_EACH (earlier, parser->headings)
        if (strcmp(*earlier, heading) == 0)
            fail(parser->context, line, "a target has only one [%s] section", heading);
    PUSH(arena, &parser->headings, heading);

    parser->section = section;
    parser->heading = line;
    parser->record = target;
    parser->is_inherited = parser->inherited >> section & 1;
    if (section == SECTION_PARALLEL)
        OPEN_RECORD(parser, target->levels, (ParallelLevel){.name = name});
    else if (section == SECTION_MEMORY)
        OPEN_RECORD(parser, target->memories, (Memory){.name = name, .bytes = INT64_MAX, .alignment = 1});
    else if (section == SECTION_INSTRUCTION)
        OPEN_RECORD(parser, target->instructions, (Instruction){.name = name, .accumulators = 1});
}

static Span start_of(const Source *source) {
    int start = strncmp(source->text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    return (Span){source, start, start};
}

static void parse_lines(Parser *parser, const Source *source) {
    parser->record = parser->target;
    parser->heading = start_of(source);
    for (Span rest = {source, parser->heading.start, (int)source->length}; !is_empty(rest);) {
        Span whole_line = take_until(&rest, "\r\n"), line = take_until(&whole_line, "#");
        if (is_empty(line))
            continue;
        if (source->text[line.start] == '[')
            parse_heading(parser, line);
        else
            parse_setting(parser, line);
    }
    finish_section(parser);
}

/* The whole. */

static void separate_scratchpads(Context *context, Target *target, Span start) {
    int kept = 0;
    FOR_EACH (memory, target->memories) {
        if (memory->copies == COPIES_IMPLICIT) {
            target->memories.items[kept++] = *memory;
            continue;
        }
        if (memory->bytes == INT64_MAX)
            fail(context, start, "[memory %s] has no size", memory->name);
        if (memory->copies == COPIES_DMA && !target->transfers.load)
            fail(context, start, "[memory %s] is filled by DMA, so the target needs a [transfer] section",
                 memory->name);
        target->has_dma |= memory->copies == COPIES_DMA;
        PUSH(&context->arena, &target->scratchpads, *memory);
    }
    target->memories.count = kept;
}

static void check_whole(const Parser *parser, Span start) {
    for (Section section = SECTION_VECTOR; section <= SECTION_MEMORY; section++)
        if (!((parser->sections_seen | parser->inherited) >> section & 1))
            fail(parser->context, start, "the target has no [%s] section", section_names[section]);
    const Target *target = parser->target;
    const char *help = "list at least two caches, nearest first and each with its `bytes`, and then main memory";
    if (target->memories.count < 3)
        fail_with_help(parser->context, start, help, "the target has too few memories");
    for (int n = 0; n < target->memories.count - 1; n++)
        if (target->memories.items[n].bytes == INT64_MAX)
            fail_with_help(parser->context, start, help, "[memory %s] has no size", target->memories.items[n].name);
    for (int n = 1; n < target->levels.count; n++)
        if (!target->levels.items[n].count)
            fail(parser->context, start, "only the outermost parallel level can take its count from the host");
}

static void check_grid(Context *context, const Target *target, Span start) {
    enum { LEAST_THREADS = 32, MOST_THREADS = 1024 };
    const ParallelLevel *levels = target->levels.items;
    if (target->levels.count != GRID_LEVELS || levels[LEVEL_BLOCK].count < 2)
        fail(context, start, "a grid has three parallel levels: at least two blocks, their warps, and their threads");
    int threads = levels[LEVEL_WARP].count * levels[LEVEL_THREAD].count;
    if (threads < LEAST_THREADS || threads > MOST_THREADS || threads & (threads - 1))
        fail(context, start, "a block's threads must be a power of two from %d to %d", LEAST_THREADS, MOST_THREADS);
    if (target->scratchpads.count != 1 || target->scratchpads.items[0].copies != COPIES_EXPLICIT)
        fail(context, start, "a grid has one memory with `copies = explicit`, which a block's threads share");
    if (target->vector_bytes != 4)
        fail(context, start, "a grid's threads have no vectors, so [vector] needs `bytes = 4`");
    FOR_EACH (instruction, target->instructions) {
        int sharers = instruction_threads(target, instruction);
        if (sharers < levels[LEVEL_THREAD].count || sharers > threads)
            fail(context, instruction->totals,
                 "the threads of an instruction are at least a warp, and at most a block");
    }
}

static bool suits_machine_code(const Target *target) {
    int registers = has_avx512_vectors(target) ? 32 : has_avx2_vectors(target) ? 16 : 0;
    bool suits = target->dialect == DIALECT_C && target->vector_registers <= registers &&
                 target_has_feature(target, "fma") && target_has_feature(target, "f16c");
    FOR_EACH (instruction, target->instructions)
        suits &= !instruction->x86.count || 4 * instruction->sizes[DIMENSION_COLUMNS] == target->vector_bytes;
    return suits;
}

/* The one place that knows what follows from a dialect. */
static void describe_abilities(Target *target) {
    if (!suits_machine_code(target))
        target->code = CODE_C;
    if (target->dialect == DIALECT_C) {
        target->is_elastic = strcmp(target->device, "cpu") == 0;
        target->can_spread = target->can_prefetch = true;
        target->most_buffers = 2;
        target->most_tensors = INT_MAX;
        return;
    }
    target->block_threads = target->levels.items[LEVEL_WARP].count * target->levels.items[LEVEL_THREAD].count;
    target->shared_memory = target->scratchpads.items;
    target->adds_atomically = target->passes_scalars = true;
    target->most_buffers = MOST_BUFFERS;
    /* OpenCL promises 1024 bytes of parameters, and each tensor takes 16. CUDA has 4096, and each takes 8. */
    target->most_tensors = strcmp(target->device, "cuda") == 0 ? 448 : 56;
}

Target *target_parse_without_costs(Context *context, const Source *source) {
    if (source->length > LONGEST_FILE || strlen(source->text) != source->length)
        fail(context, NOWHERE, "%s is not a target file, which is short UTF-8 text", source->name);
    Target *target = NEW(&context->arena, Target);
    Parser parser = {.context = context, .target = target};
    parse_lines(&parser, source);
    separate_scratchpads(context, target, start_of(source));
    check_whole(&parser, start_of(source));
    if (target->dialect != DIALECT_C)
        check_grid(context, target, start_of(source));
    describe_abilities(target);
    target->text = source->text;
    target->is_built_in = source->is_library;
    target->threads = target->levels.items[0].count;
    target->launch_cycles = target->levels.items[0].launch_cycles;
    return target;
}

Target *target_parse(Context *context, const Source *source) {
    Target *target = target_parse_without_costs(context, source), defaults = {0};
    const EmbeddedFile *file = embedded_file("library/targets/default.costs");
    Source *costs = NEW(&context->arena, Source);
    *costs = (Source){file->path, file->text, file->length, .is_library = true};
    Parser parser = {.context = context, .target = &defaults, .section = SECTION_COST};
    parse_lines(&parser, costs);
    for (int n = 0; n < COST_COUNT; n++)
        if (!cost_weight(&target->costs, n))
            set_cost_weight(&target->costs, n, cost_weight(&defaults.costs, n));
    return target;
}
