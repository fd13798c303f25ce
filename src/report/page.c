/* An explanation as one HTML page that needs no other file and runs no script. Numbers that a browser reads are whole,
 * so that no locale can change them. */
#include "report/facts.h"

#include "base/embedded.h"
#include "report/format.h"
#include "report/labels.h"
#include "report/roofs.h"
#include "report/suggestions.h"

#include <math.h>
#include <string.h>

enum { LEFT = 70, TOP = 20, WIDTH = 700, HEIGHT = 360 };

static void add_escaped(Text *text, const char *string) {
    for (; *string; string++)
        if (*string == '<' || *string == '>' || *string == '&' || *string == '"')
            text_format(text, "&#%d;", *string);
        else
            text_append(text, string, 1);
}

static void add_element(Text *text, const char *tag, const char *content) {
    if (!content)
        return;
    text_format(text, "<%s>", tag);
    add_escaped(text, content);
    text_format(text, "</%s>\n", tag);
}

/* What stands between two backquotes is code. */
static void add_prose(Text *text, const char *prose) {
    for (bool is_code = false; *prose; is_code = !is_code) {
        size_t length = strcspn(prose, "`");
        text_add(text, is_code ? "<code>" : "");
        add_escaped(text, arena_string(text->arena, prose, length));
        text_add(text, is_code ? "</code>" : "");
        prose += length + (prose[length] != 0);
    }
}

static const char *colour_of(int group) {
    static const char *const colours[] = {"#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};
    return group >= 0 && group < COUNT_OF(colours) ? colours[group] : "#999";
}

static const char *place_text(Arena *arena, Place place) {
    enum { STATEMENT_WIDTH = 110 };
    const char *slash = strrchr(place.file, '/');
    return format_string(arena, "%s:%d: %s", slash ? slash + 1 : place.file, place.position.line,
                         shortened_statement(arena, place.text, STATEMENT_WIDTH));
}

static void add_suggestions(Text *text, Facts *all) {
    Arena *arena = text->arena;
    Suggestions suggestions = find_suggestions(all);
    if (!suggestions.count)
        return;
    text_add(text, "<h2>What to do first</h2>\n<ol>\n");
    FOR_EACH (suggestion, suggestions) {
        text_add(text, "<li>");
        add_element(
            text, "h3",
            format_string(arena, "%s: %s", cause_titles[suggestion->cause], describe_gain(arena, all, suggestion)));
        text_add(text, "<dl><dt>Where<dd>");
        if (suggestion->kernels.count)
            text_format(text, "<a href=#k%d>", all->kernels.items[suggestion->kernels.items[0]].first_alike);
        add_escaped(text, describe_subject(arena, all, suggestion));
        text_add(text, suggestion->kernels.count ? "</a><br>" : "<br>");
        add_element(text, "code", suggestion->statement.file ? place_text(arena, suggestion->statement) : NULL);
        text_add(text, "<dt>Cause<dd>");
        add_prose(text, suggestion->why);
        text_add(text, "<dt>Change<dd>");
        add_prose(text, suggestion->change);
        text_add(text, "</dl>\n");
    }
    text_add(text, "</ol>\n");
}

/* The roofline. Both axes are powers of ten. */

typedef struct {
    int low[2], high[2];
} Axes;

static int x_of(const Axes *axes, double intensity) {
    return LEFT + (int)lround(WIDTH * (log10(intensity) - axes->low[0]) / (axes->high[0] - axes->low[0]));
}

static int y_of(const Axes *axes, double rate) {
    return TOP + (int)lround(HEIGHT * (axes->high[1] - log10(rate)) / (axes->high[1] - axes->low[1]));
}

static bool is_plotted(const KernelFacts *facts) {
    return facts->work.phase != PHASE_PREPARE && facts->alike.operations > 0 && facts->alike.bytes > 0 &&
           facts->alike.seconds > 0;
}

static void include_point(Axes *axes, double intensity, double rate) {
    for (int axis = 0; axis < 2; axis++) {
        axes->low[axis] = (int)fmin(axes->low[axis], floor(log10(axis ? rate : intensity) - 0.1));
        axes->high[axis] = (int)fmax(axes->high[axis], ceil(log10(axis ? rate : intensity) + 0.1));
    }
}

static void add_grid(Text *text, const Axes *axes) {
    for (int power = axes->low[0]; power <= axes->high[0]; power++) {
        int x = x_of(axes, pow(10, power));
        text_format(text, "<path class=grid d='M%d %dv%d'/><text x=%d y=%d text-anchor=middle>%g</text>\n", x, TOP,
                    HEIGHT, x, TOP + HEIGHT + 16, pow(10, power));
    }
    for (int power = axes->low[1]; power <= axes->high[1]; power++) {
        int y = y_of(axes, pow(10, power));
        text_format(text, "<path class=grid d='M%d %dh%d'/><text x=%d y=%d text-anchor=end>%s</text>\n", LEFT, y, WIDTH,
                    LEFT - 6, y + 4, with_prefix(text->arena, pow(10, power), ""));
    }
    text_format(text, "<text x=%d y=%d text-anchor=middle>Operations for each byte</text>\n", LEFT + WIDTH / 2,
                TOP + HEIGHT + 36);
    text_format(text, "<text transform='translate(14 %d) rotate(-90)' text-anchor=middle>Operations a second</text>\n",
                TOP + HEIGHT / 2);
}

static void add_roofs(Text *text, const Facts *all, const Axes *axes, Roofs roofs) {
    const Target *target = all->explanation->target;
    double peak = roofs.items[0].operations * all->hertz, widest = 0;
    FOR_EACH (memory, target->memories) {
        double bandwidth = memory->bytes_per_cycle * target->threads * all->hertz;
        widest = fmax(widest, bandwidth);
        double start = fmax(pow(10, axes->low[0]), pow(10, axes->low[1]) / bandwidth), ridge = peak / bandwidth;
        if (start >= ridge)
            continue;
        int x = x_of(axes, start), y = y_of(axes, start * bandwidth);
        text_format(text, "<path class=roof d='M%d %dL%d %d'/><text x=%d y=%d>", x, y, x_of(axes, ridge),
                    y_of(axes, peak), x + 8, y + (y > TOP + HEIGHT - 12 ? -2 : 10));
        add_escaped(text, memory->name);
        text_add(text, "</text>\n");
    }
    FOR_EACH (roof, roofs) {
        double rate = roof->operations * all->hertz;
        int y = y_of(axes, rate);
        text_format(text, "<path class='roof%s' d='M%d %dH%d'/><text x=%d y=%d text-anchor=end>",
                    roof->is_used ? "" : " unused", x_of(axes, fmax(pow(10, axes->low[0]), rate / widest)), y,
                    LEFT + WIDTH, LEFT + WIDTH - 4, y - 4);
        add_escaped(text, format_string(text->arena, "%s peak%s", roof->name, roof->is_used ? "" : ", unused"));
        text_add(text, "</text>\n");
    }
}

static void add_roofline(Text *text, const Facts *all) {
    Roofs roofs = find_roofs(all);
    Axes axes = {{-1, (int)log10(roofs.items[0].operations * all->hertz) - 1}, {2, 0}};
    FOR_EACH (roof, roofs)
        include_point(&axes, 1, roof->operations * all->hertz);
    FOR_EACH (facts, all->kernels)
        if (is_plotted(facts))
            include_point(&axes, facts->alike.operations / facts->alike.bytes,
                          facts->alike.operations / facts->alike.seconds);
    text_format(text, "<h2>Roofline</h2>\n<p>A circle is a kernel, and its area is its share of the time. %s</p>\n",
                all->is_measured ? "The roofs come from the target's description."
                                 : "Nothing was measured, so each is drawn at its estimate.");
    text_format(text, "<svg viewBox='0 0 %d %d' role=img aria-label=Roofline>\n", LEFT + WIDTH + 20, TOP + HEIGHT + 44);
    add_grid(text, &axes);
    add_roofs(text, all, &axes, roofs);
    FOR_EACH (facts, all->kernels) {
        const Totals *totals = &facts->alike;
        if (!is_plotted(facts))
            continue;
        text_format(text, "<a href=#k%d><circle cx=%d cy=%d r=%d fill='%s'>", facts->kernel->number,
                    x_of(&axes, totals->operations / totals->bytes), y_of(&axes, totals->operations / totals->seconds),
                    3 + (int)(22 * sqrt(share_of(totals->seconds, all->totals.seconds))), colour_of(facts->group));
        add_element(text, "title", facts->label);
        text_add(text, "</circle></a>\n");
    }
    text_add(text, "</svg>\n");
}

/* The tables. */

static void add_group_cell(Text *text, int group) {
    text_add(text, "<td>");
    if (group >= 0)
        text_format(text, "<span class=swatch style='background:%s'></span>%d", colour_of(group), group);
}

static void add_time_cells(Text *text, const Facts *all, const Totals *totals) {
    text_format(text, "<td>%.1f%%", 100 * share_of(totals->seconds, all->totals.seconds));
    if (all->is_measured)
        text_format(text, "<td>%s<td>%.0f%%", with_prefix(text->arena, totals->seconds, "s"),
                    100 * share_of(totals->floor, totals->seconds));
}

static void add_groups(Text *text, const Facts *all) {
    text_format(text,
                "<h2>Groups that one schedule would serve</h2>\n<table><tr><th>Group<th>Kernels<th>Share%s"
                "<th>Limit<th>Name, and a starting schedule\n",
                all->is_measured ? "<th>Time<th>Floor" : "");
    FOR_EACH (group, all->groups) {
        text_add(text, "<tr>");
        add_group_cell(text, (int)(group - all->groups.items));
        text_format(text, "<td>%d", group->kernels.count);
        add_time_cells(text, all, &group->totals);
        text_format(text, "<td>%s<td><details><summary>", group->limit);
        add_element(text, "b", group->name);
        add_element(text, "code", all->kernels.items[group->heaviest].loops);
        text_add(text, "</summary>");
        add_element(text, "pre", group->schedule);
        text_add(text, "</details>\n");
    }
    text_add(text, "</table>\n");
}

static void add_kernel(Text *text, const Facts *all, const KernelFacts *facts) {
    Arena *arena = text->arena;
    text_format(text, "<tr id=k%d><td>%d", facts->kernel->number, facts->kernel->number);
    add_group_cell(text, facts->group);
    text_format(text, "<td>%s<td>%.0f<td>%s<td>%s", phase_names[facts->work.phase], facts->alike.launches,
                with_prefix(arena, facts->alike.operations, ""), with_prefix(arena, facts->alike.bytes, "B"));
    add_time_cells(text, all, &facts->alike);
    add_element(text, "td", schedule_origin(arena, facts));
    text_add(text, "<td><details><summary>");
    add_element(text, "b", facts->label);
    add_element(text, "code", facts->loops);
    text_add(text, "</summary>");
    const char *reason = facts->kernel->reason;
    add_element(text, "p", format_string(arena, "On %s%s%s.", facts->where, reason ? ": " : "", reason ? reason : ""));
    FOR_EACH (place, facts->statements)
        add_element(text, "pre", format_string(arena, "%s:%d: %s", place->file, place->position.line, place->text));
    add_element(text, "pre", *facts->expression ? facts->expression : NULL);
    add_element(text, "pre", facts->kernel->schedule);
    text_add(text, "</details>\n");
}

const char *explain_as_page(const Explanation *explanation) {
    Arena *arena = &explanation->context->arena;
    Facts all = gather_facts(explanation);
    Text text = {.arena = arena};
    text_add(&text, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
                    "<meta name=viewport content='width=device-width, initial-scale=1'>\n");
    add_element(&text, "title", explanation->program->graph->name);
    text_format(&text, "<style>\n%s</style>\n", embedded_file("src/report/prelude/page.css")->text);
    add_element(&text, "h1", describe_call(arena, &all));
    add_element(&text, "p", describe_time(arena, &all));
    add_suggestions(&text, &all);
    add_element(&text, "p", describe_largest(arena, &all));
    add_element(&text, "p", describe_device(arena, &all));
    add_roofline(&text, &all);
    add_groups(&text, &all);
    text_format(
        &text,
        "<h2>Kernels, the slowest first</h2>\n<table><tr><th>Kernel<th>Group<th>Phase<th>Count<th>Operations<th>Traffic"
        "<th>Share%s<th>Schedule<th>Computes\n",
        all.is_measured ? "<th>Time<th>Floor" : "");
    FOR_EACH (number, all.by_time)
        if (all.kernels.items[*number].work.phase != PHASE_PREPARE)
            add_kernel(&text, &all, &all.kernels.items[*number]);
    text_add(&text, "</table>\n</html>");
    return text.bytes;
}
