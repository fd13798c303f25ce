#include "base/diagnostic.h"

#include <ctype.h>
#include <string.h>

enum {
    EXCERPT_MARGIN = 120, /* Bytes shown on either side of an error's start, in a very long line. */
    MAX_CALLERS_SHOWN = 8,
    MAX_SPELLED_LENGTH = 64,
};

static bool starts_character(char byte) {
    return ((unsigned char)byte & 0xC0) != 0x80;
}

static bool is_line_break(char byte) {
    return byte == '\n' || byte == '\r';
}

static int line_start(Span span) {
    const char *text = span.source->text;
    int start = span.start;
    while (start > 0 && !is_line_break(text[start - 1]))
        start--;
    bool skips_byte_order_mark = start == 0 && span.start >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0;
    return skips_byte_order_mark ? 3 : start;
}

static int count_lines(const char *text, int from, int to) {
    int count = 0;
    for (int at = from; at < to; at++)
        count += text[at] == '\n' || (text[at] == '\r' && text[at + 1] != '\n');
    return count;
}

Position span_position_near(Span span, LineMark *mark) {
    const char *text = span.source->text;
    int start = line_start(span);
    if (mark->source != span.source)
        *mark = (LineMark){span.source, 0, 1};
    mark->line += count_lines(text, mark->start, start) - count_lines(text, start, mark->start);
    mark->start = start;
    Position position = {mark->line, 1};
    for (int at = start; at < span.start; at++)
        position.column += starts_character(text[at]);
    return position;
}

Position span_position(Span span) {
    return span_position_near(span, &(LineMark){0});
}

const char *span_text(Arena *arena, Span span) {
    Text text = {.arena = arena};
    for (int at = span.start; at < span.end; at++) {
        const char *byte = &span.source->text[at];
        if (!is_line_break(*byte)) {
            text_append(&text, byte, 1);
            continue;
        }
        while (at + 1 < span.end && isspace((unsigned char)span.source->text[at + 1]))
            at++;
        text_add(&text, " ");
    }
    return text_string(&text);
}

static void render_place(Text *text, Span span) {
    Position position = span_position(span);
    text_format(text, "%s:%d:%d", span.source->name, position.line, position.column);
}

static void render_excerpt(Text *text, Span span) {
    const char *source = span.source->text;
    int length = (int)span.source->length, start = line_start(span), end = span.start;
    while (start < span.start && (span.start - start > EXCERPT_MARGIN || !starts_character(source[start])))
        start++;
    while (end < length && !is_line_break(source[end]) &&
           (end - span.start < EXCERPT_MARGIN || !starts_character(source[end])))
        end++;

    text_add(text, "\n");
    for (int at = start; at < end; at++)
        text_append(text, iscntrl((unsigned char)source[at]) && source[at] != '\t' ? "?" : &source[at], 1);
    text_add(text, "\n");
    for (int at = start; at < span.start; at++)
        if (starts_character(source[at]))
            text_add(text, source[at] == '\t' ? "\t" : " ");
    text_add(text, "^");
    for (int at = span.start + 1; at < span.end && at < end; at++)
        if (starts_character(source[at]))
            text_add(text, "~");
}

/* Appends one error, without a final newline. */
static void render_diagnostic(Text *text, const Diagnostic *diagnostic) {
    if (diagnostic->span.source) {
        render_place(text, diagnostic->span);
        text_format(text, ": error: %s", diagnostic->message);
        render_excerpt(text, diagnostic->span);
    } else {
        text_format(text, "error: %s", diagnostic->message);
    }
    if (diagnostic->help)
        text_format(text, "\nhelp: %s", diagnostic->help);
    for (int n = 0; n < diagnostic->callers.count && n < MAX_CALLERS_SHOWN; n++) {
        text_add(text, "\nnote: called from ");
        render_place(text, diagnostic->callers.items[n]);
    }
}

static void render_all(Context *context, void *data) {
    Text *text = data;
    FOR_EACH (error, context->errors) {
        if (error != context->errors.items)
            text_add(text, "\n");
        render_diagnostic(text, error);
    }
}

const char *render_errors(Context *context) {
    Text text = {.arena = &context->arena};
    return !context->out_of_memory && attempt(context, render_all, &text) ? text_string(&text) : "out of memory";
}

static int least(int a, int b) {
    return a < b ? a : b;
}

/* Insertions, deletions, substitutions and swaps of neighbours cost 2. A change of case costs 1. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    int cost[MAX_SPELLED_LENGTH + 1][MAX_SPELLED_LENGTH + 1];
    for (int i = 0; i <= a_length; i++)
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = 2 * (i + j);
                continue;
            }
            bool same_letter = tolower((unsigned char)a[i - 1]) == tolower((unsigned char)b[j - 1]);
            int substitution = a[i - 1] == b[j - 1] ? 0 : same_letter ? 1 : 2;
            cost[i][j] = least(cost[i - 1][j - 1] + substitution, least(cost[i - 1][j], cost[i][j - 1]) + 2);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 2);
        }
    return cost[a_length][b_length];
}

void spelling_consider(Spelling *spelling, const char *candidate) {
    size_t length = strlen(spelling->name), candidate_length = strlen(candidate);
    if (length > MAX_SPELLED_LENGTH || candidate_length > MAX_SPELLED_LENGTH)
        return;
    int distance = edit_distance(spelling->name, (int)length, candidate, (int)candidate_length);
    /* A name is close if it has at most one wrong character in every three. */
    bool is_close = distance > 0 && (distance == 1 || distance <= 2 * (int)(length / 3));
    if (is_close && (!spelling->best || distance < spelling->distance)) {
        spelling->best = candidate;
        spelling->distance = distance;
    }
}

const char *spelling_help(Arena *arena, const Spelling *spelling) {
    return spelling->best ? format_string(arena, "did you mean `%s`?", spelling->best) : NULL;
}
