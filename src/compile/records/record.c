#include "compile/records/record.h"

#include "compile/choose_target.h"
#include "cost/knobs.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

const char *target_key(Arena *arena, const Target *target) {
    const char *model = gpu_model(target);
    return format_string(arena, "%s/%d/%08" PRIx32 "%s%s", target->name, target->threads,
                         target->is_built_in ? 0 : XXH32(target->text, strlen(target->text), 0), model ? "/" : "",
                         model ? model : "");
}

bool is_schedule_site(const KnobSite *site) {
    return strncmp(site->pass, "schedule", strlen("schedule")) == 0;
}

bool same_site(const KnobSite *first, const KnobSite *second) {
    return first->identity == second->identity && first->structure == second->structure &&
           strcmp(first->pass, second->pass) == 0;
}

double site_distance(const KnobSite *first, const KnobSite *second) {
    if (first->structure != second->structure || first->extents.count != second->extents.count ||
        strcmp(first->pass, second->pass) != 0)
        return INFINITY;
    double distance = 0;
    for (int n = 0; n < first->extents.count; n++)
        distance += fabs(log2(fmax(1, (double)first->extents.items[n]) / fmax(1, (double)second->extents.items[n])));
    return distance;
}

const char *settings_text(Arena *arena, Settings settings) {
    Text text = {.arena = arena};
    FOR_EACH (setting, settings)
        text_format(&text, "%s%s=%" PRId64, text.length ? " " : "", setting->name, setting->value);
    return text_string(&text);
}

/* Reads an integer that the text's end or `separator` follows, and moves past both. */
static bool take_integer(const char **text, char separator, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(*text, &end, 10);
    if (errno || end == *text || (*end && *end != separator))
        return false;
    *text = *end ? end + 1 : end;
    return true;
}

bool settings_parse(Arena *arena, const char *text, Settings *settings) {
    *settings = (Settings){0};
    while (*text) {
        size_t length = knob_name_length(text);
        if (!length || text[length] != '=')
            return false;
        Setting setting = {.name = arena_string(arena, text, length)};
        text += length + 1;
        if (!take_integer(&text, ' ', &setting.value))
            return false;
        PUSH(arena, settings, setting);
    }
    return true;
}

const Setting *settings_find(Settings settings, const char *name) {
    FOR_EACH (setting, settings)
        if (strcmp(setting->name, name) == 0)
            return setting;
    return NULL;
}

Settings settings_with(Arena *arena, Settings settings, Setting setting) {
    Settings changed = {0};
    FOR_EACH (other, settings)
        if (strcmp(other->name, setting.name) != 0)
            PUSH(arena, &changed, *other);
    PUSH(arena, &changed, setting);
    return changed;
}

int settings_shared(Settings first, Settings second) {
    int count = 0;
    FOR_EACH (setting, first) {
        const Setting *other = settings_find(second, setting->name);
        count += other && other->value == setting->value;
    }
    return count;
}

bool settings_equal(Settings first, Settings second) {
    return first.count == second.count && settings_shared(first, second) == first.count;
}

const char *extents_text(Arena *arena, Integers extents) {
    Text text = {.arena = arena};
    FOR_EACH (extent, extents)
        text_format(&text, "%s%" PRId64, text.length ? "x" : "", *extent);
    return text_string(&text);
}

bool extents_parse(Arena *arena, const char *text, Integers *extents) {
    *extents = (Integers){0};
    while (*text) {
        int64_t extent;
        if (!take_integer(&text, 'x', &extent))
            return false;
        PUSH(arena, extents, extent);
    }
    return true;
}
