/* Patterns such as "*b i k, *b k j -> *b i j". An index is known by which operands use it and whether it is reduced.
 * Indices that are alike in that go to the pattern's names in order, and a starred name takes those that are left. */
#include "schedule/scripting.h"

#include <ctype.h>
#include <string.h>

enum { MOST_PERMUTED = 4 };

typedef struct {
    const char *text;
    bool is_group, is_axis;
    uint64_t operands; /* Bits. */
    Exprs indices;     /* What it matched. */
} PatternName;

typedef LIST(PatternName) PatternNames;

typedef struct {
    Script *script;
    Span span;
    PatternNames names; /* The result's, then those after a `;`, then the others as they come. */
    int operand_count;
} IndexPattern;

static uint64_t bit_of(int operand) {
    return (uint64_t)1 << operand % 64;
}

/* Reading. */

static _Noreturn void refuse_pattern(const IndexPattern *pattern, const char *why) {
    reject(&pattern->script->elaborator, pattern->span, "write it as in \"i k, k j -> i j\"", "%s", why);
}

static void read_names(IndexPattern *pattern, const char *text, size_t length, uint64_t operands, bool is_axis) {
    Arena *arena = pattern->script->elaborator.arena;
    char *rest = NULL;
    for (char *word = strtok_r(arena_string(arena, text, length), " ()", &rest); word;
         word = strtok_r(NULL, " ()", &rest)) {
        PatternName name = {word + (*word == '*'), *word == '*', is_axis, 0, {0}}, *known = NULL;
        bool is_name = *name.text && !strchr("0123456789", *name.text);
        for (const char *next = name.text; *next; next++)
            is_name &= *next == '_' || (unsigned char)*next > 127 || isalnum((unsigned char)*next);
        if (!is_name)
            refuse_pattern(pattern, format_string(arena, "`%s` is not the name of an index", word));
        FOR_EACH (earlier, pattern->names)
            known = strcmp(earlier->text, name.text) == 0 ? earlier : known;
        if (known && (!operands || known->is_group != name.is_group))
            refuse_pattern(pattern, format_string(arena, "`%s` is %s", name.text,
                                                  operands ? "starred in only some places" : "listed twice"));
        if (!known)
            PUSH(arena, &pattern->names, name);
        (known ? known : &pattern->names.items[pattern->names.count - 1])->operands |= operands;
    }
}

static void read_index_pattern(IndexPattern *pattern, const char *text) {
    const char *arrow = strstr(text, "->");
    if (!arrow)
        refuse_pattern(pattern, "a pattern needs `->` before the result's indices");
    const char *result = arrow + 2, *reduced = result + strcspn(result, ";");
    read_names(pattern, result, (size_t)(reduced - result), 0, true);
    if (*reduced)
        read_names(pattern, reduced + 1, strlen(reduced + 1), 0, false);
    for (text += strspn(text, " "); text < arrow; text++) {
        size_t length = strcspn(text, ",");
        length = text + length > arrow ? (size_t)(arrow - text) : length;
        read_names(pattern, text, length, bit_of(pattern->operand_count++), false);
        text += length;
    }
}

/* Matching. `order` has the schedule's number for each of the pattern's operands. */

static Exprs indices_like(const Schedule *schedule, const int64_t *order, const PatternName *name) {
    Exprs alike = {0}, all = name->is_axis ? schedule->stage->axes : schedule->stage->reduced;
    FOR_EACH (index, all) {
        uint64_t operands = 0;
        for (int n = 0; n < schedule->operands.count; n++)
            operands |= expr_uses(schedule->operands.items[order[n]], *index) ? bit_of(n) : 0;
        if (operands == name->operands)
            PUSH(schedule->builder->arena, &alike, *index);
    }
    return alike;
}

/* Returns 0 if they do not match, 2 if the axes also come in the kernel's order, and otherwise 1. */
static int assign_indices(IndexPattern *pattern, const int64_t *order) {
    const Schedule *schedule = pattern->script->schedule;
    Arena *arena = schedule->builder->arena;
    Exprs taken = {0}, axes = {0};
    FOR_EACH (name, pattern->names) {
        Exprs left = exprs_without(arena, indices_like(schedule, order, name), taken);
        for (const PatternName *later = name + 1; later < pattern->names.items + pattern->names.count; later++)
            left.count -=
                left.count && !later->is_group && later->is_axis == name->is_axis && later->operands == name->operands;
        if (!name->is_group && !left.count && !pattern->script->is_lenient)
            return 0;
        name->indices = (Exprs){left.items, name->is_group || !left.count ? left.count : 1, 0};
        taken = exprs_join(arena, taken, name->indices);
        axes = name->is_axis ? taken : axes;
    }
    if (taken.count < schedule->stage->axes.count + schedule->stage->reduced.count)
        return 0;
    return 1 + exprs_equal(axes, schedule->stage->axes);
}

typedef struct {
    IndexPattern *pattern;
    int64_t *order, *best;
    int quality;
} Permuting;

static void try_orders(Permuting *search, int fixed_count) {
    int count = search->pattern->operand_count;
    int64_t *order = search->order;
    if (fixed_count == count || count > MOST_PERMUTED) {
        int quality = assign_indices(search->pattern, order);
        if (quality > search->quality) {
            search->quality = quality;
            memcpy(search->best, order, (size_t)count * sizeof *order);
        }
        return;
    }
    for (int n = fixed_count; n < count; n++) {
        int64_t first = order[fixed_count], other = order[n];
        order[fixed_count] = other;
        order[n] = first;
        try_orders(search, fixed_count + 1);
        order[fixed_count] = first;
        order[n] = other;
    }
}

/* Until the schedule holds a loop, loops can take the pattern's names. */
static void rename_loops(const IndexPattern *pattern) {
    Schedule *schedule = pattern->script->schedule;
    if (pattern->script->has_shown_loops || schedule->steps.count)
        return;
    FOR_EACH (loop, schedule->loops)
        loop->name = "";
    FOR_EACH (name, pattern->names)
        FOR_EACH (index, name->indices) {
            int position = (int)(inner_loop(schedule, 0, *index) - schedule->loops.items);
            schedule->first_names.items[position] = schedule->loops.items[position].name =
                fresh_loop_name(schedule, name->text);
        }
}

Value run_match(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    IndexPattern pattern = {.script = script, .span = call->span};
    read_index_pattern(&pattern, string_argument(script, call, call->arguments[0], "a pattern"));
    int count = script->operands.count;
    if (pattern.operand_count != count)
        decline(script);
    Permuting search = {&pattern, NEW_ARRAY(self->arena, int64_t, count), NEW_ARRAY(self->arena, int64_t, count), 0};
    for (int n = 0; n < count; n++)
        search.order[n] = n;
    try_orders(&search, 0);
    if (!search.quality)
        decline(script);
    assign_indices(&pattern, script->operands.items = search.best);
    rename_loops(&pattern);
    Values loops = {0};
    FOR_EACH (name, pattern.names)
        PUSH(self->arena, &loops,
             name->is_group        ? loop_values(script, name->indices)
             : name->indices.count ? loop_value(script, name->indices.items[0])
                                   : unit_loop(script, call->span, name->text, !name->is_axis));
    return collection_value(self, VALUE_TUPLE, loops);
}

/* Printing. */

static void print_names(Text *text, const Words *names, int first, int end, const char *separator) {
    for (int n = first; n < end; n++)
        text_format(text, "%s%s", n > first ? separator : "", names->items[n]);
}

void print_match(Text *text, const Schedule *schedule) {
    const Words *names = &schedule->first_names;
    Exprs indices = stage_indices(text->arena, schedule->given),
          operands = reduction_loads(text->arena, schedule->given);
    Exprs mentioned = schedule->given->axes;
    print_names(text, names, 0, names->count, ", ");
    text_format(text, "%smatch(\"", names->count > 1 ? " = " : names->count ? ", = " : "");
    FOR_EACH (operand, operands) {
        Words used = {0};
        for (int n = 0; n < indices.count; n++)
            if (expr_uses(*operand, indices.items[n])) {
                PUSH(text->arena, &used, names->items[n]);
                if (exprs_find(mentioned, indices.items[n]) < 0)
                    mentioned = exprs_join(text->arena, mentioned, (Exprs){&indices.items[n], 1, 1});
            }
        print_names(text, &used, 0, used.count, " ");
        text_format(text, "%s%s ", used.count ? "" : "()", operand + 1 < operands.items + operands.count ? "," : "");
    }
    text_add(text, "-> ");
    print_names(text, names, 0, schedule->given->axes.count, " ");
    if (!exprs_equal(mentioned, indices)) {
        text_add(text, "; ");
        print_names(text, names, schedule->given->axes.count, names->count, " ");
    }
    text_add(text, "\")\n");
}
