/* An explanation for a terminal: a row for each distinct kernel. */
#include "report/facts.h"
#include "report/format.h"
#include "report/labels.h"
#include "report/suggestions.h"

#include <string.h>

enum { STATEMENTS_SHOWN = 4, STATEMENT_WIDTH = 72 };

static void add_place(Text *text, Place place) {
    if (!place.file) {
        text_add(text, "(no statement)");
        return;
    }
    const char *slash = strrchr(place.file, '/');
    text_format(text, "%s:%d: %s", slash ? slash + 1 : place.file, place.position.line,
                shortened_statement(text->arena, place.text, STATEMENT_WIDTH));
}

static void add_details(Text *text, const Facts *all, const KernelFacts *facts) {
    static const char indent[] = "\n        ";
    for (int n = 0; n < facts->statements.count && n <= STATEMENTS_SHOWN; n++) {
        text_add(text, indent);
        if (n == STATEMENTS_SHOWN && facts->statements.count > n + 1)
            text_format(text, "and %d more", facts->statements.count - n);
        else
            add_place(text, facts->statements.items[n]);
    }
    if (facts->title || all->explanation->target->offload)
        text_format(text, "%s%s%son %s%s%s", indent, facts->title ? facts->title : "", facts->title ? ", " : "",
                    facts->where, facts->kernel->reason ? ": " : "",
                    facts->kernel->reason ? facts->kernel->reason : "");
}

static void add_row(Text *text, const Facts *all, const KernelFacts *facts) {
    Arena *arena = text->arena;
    const Totals *totals = &facts->alike;
    bool counts = facts->work.phase != PHASE_PREPARE;
    text_format(text, "\n%6d  %-8s  %5.0f  %-8s  %10s  %8s  %5s  ", facts->kernel->number,
                phase_names[facts->work.phase], totals->launches, facts->kernel->threaded ? "yes" : "no",
                with_prefix(arena, totals->operations, ""), with_prefix(arena, totals->bytes, "B"),
                counts ? format_string(arena, "%.0f%%", 100 * share_of(totals->seconds, all->totals.seconds)) : "");
    if (all->is_measured)
        text_format(text, "%8s  %5s  ", counts ? with_prefix(arena, totals->seconds, "s") : "",
                    counts ? format_string(arena, "%.0f%%", 100 * share_of(totals->floor, totals->seconds)) : "");
    text_format(text, "%5s  %-8s  %s%s%s", facts->group < 0 ? "" : format_string(arena, "%d", facts->group),
                schedule_origin(arena, facts), facts->label, *facts->loops ? "; " : "", facts->loops);
    add_details(text, all, facts);
}

static void add_write(Text *text, const WriteFacts *facts) {
    text_format(text, "\nwrite to %s, %s: ", facts->write->name, facts->write->in_place ? "in place" : "not in place");
    add_place(text, facts->statement);
    if (facts->reader.file) {
        text_add(text, "\n    the old values are read by ");
        add_place(text, facts->reader);
    }
}

static void add_suggestion(Text *text, const Facts *all, const Suggestion *suggestion, int rank) {
    text_format(text, "\n%d. %s, in %s: %s.", rank, cause_titles[suggestion->cause],
                describe_subject(text->arena, all, suggestion), describe_gain(text->arena, all, suggestion));
    if (suggestion->statement.file) {
        text_add(text, "\n   at:     ");
        add_place(text, suggestion->statement);
    }
    text_format(text, "\n   cause:  %s\n   change: %s", suggestion->why, suggestion->change);
}

const char *explain_as_table(const Explanation *explanation) {
    Arena *arena = &explanation->context->arena;
    Facts all = gather_facts(explanation);
    Text text = {.arena = arena};
    text_add(&text, describe_call(arena, &all));
    text_format(&text, "\n%s", describe_time(arena, &all));
    Suggestions suggestions = find_suggestions(&all);
    FOR_EACH (suggestion, suggestions)
        add_suggestion(&text, &all, suggestion, (int)(suggestion - suggestions.items) + 1);
    if (all.kernels.count)
        text_format(&text,
                    "\n\nkernel  phase     count  threaded  operations   traffic  share  %sgroup  schedule  work",
                    all.is_measured ? "    time  floor  " : "");
    FOR_EACH (number, all.by_time)
        add_row(&text, &all, &all.kernels.items[*number]);
    FOR_EACH (write, all.writes)
        add_write(&text, write);
    FOR_EACH (size, all.sizes) {
        text_format(&text, "\n%s %s%s", size->kind, size->text, size->statement.file ? ", for " : "");
        if (size->statement.file)
            add_place(&text, size->statement);
    }
    const char *sentences[] = {describe_largest(arena, &all), describe_device(arena, &all)};
    for (int n = 0; n < COUNT_OF(sentences); n++)
        if (sentences[n])
            text_format(&text, "\n%s", sentences[n]);
    return text.bytes;
}
