#include "cost/knobs.h"

#include "cost/cycles.h"
#include "program/stage.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool is_listed(Integers values, int64_t value) {
    FOR_EACH (listed, values)
        if (*listed == value)
            return true;
    return false;
}

int64_t knob_choose(Knobs *knobs, const char *name, const int64_t *values, int count) {
    if (!knobs)
        return values[0];
    Knob knob = {.name = knobs->scope ? format_string(knobs->arena, "%s.%s", knobs->scope, name)
                                      : format_string(knobs->arena, "%s", name),
                 .chosen = values[0]};
    for (int n = 0; n < count; n++)
        if (!is_listed(knob.values, values[n]))
            PUSH(knobs->arena, &knob.values, values[n]);
    if (knob.values.count < 2)
        return knob.chosen;
    FOR_EACH (earlier, knobs->asked)
        if (strcmp(earlier->name, knob.name) == 0)
            return is_listed(knob.values, earlier->chosen) ? earlier->chosen : knob.chosen;
    if (knobs->rng)
        knob.chosen = knob.values.items[nrand48(knobs->rng) % knob.values.count];
    FOR_EACH (setting, knobs->settings)
        if (strcmp(setting->name, knob.name) == 0 && is_listed(knob.values, setting->value))
            knob.chosen = setting->value;
    PUSH(knobs->arena, &knobs->asked, knob);
    return knob.chosen;
}

bool knob_flag(Knobs *knobs, const char *name, bool usual) {
    return KNOB(knobs, name, usual, !usual);
}

double knob_scale(Knobs *knobs, const char *name, double usual) {
    int64_t percent = KNOB(knobs, name, 100, 50, 200, 25, 400, 70, 140);
    return percent == 100 ? usual : usual * (double)percent / 100;
}

size_t knob_name_length(const char *text) {
    const char *end = text;
    while (isalnum((unsigned char)*end) || *end == '_' || *end == '.' || *end & 0x80)
        end++;
    return (size_t)(end - text);
}

Settings knobs_turned(Arena *arena, const Knobs *knobs) {
    Settings turned = {0};
    for (int n = 0; knobs && n < knobs->asked.count; n++) {
        const Knob *knob = &knobs->asked.items[n];
        if (knob->chosen != knob->values.items[0])
            PUSH(arena, &turned, (Setting){knob->name, knob->chosen});
    }
    return turned;
}

const char *stage_scope(Arena *arena, int stage) {
    return format_string(arena, "%d", stage + 1);
}

static Knobs *ask(Advisor *advisor, Arena *arena, const KnobSite *site, Stage *const *stages, int count) {
    Knobs *knobs = advisor->advise(advisor, arena, site);
    for (int n = 0; knobs && n < count; n++)
        knobs->work += stage_operations(arena, stages[n]) + stage_bytes(arena, stages[n]);
    return knobs;
}

Knobs *knobs_at(Advisor *advisor, Arena *arena, const char *pass, Stage *const *stages, int count) {
    if (!advisor)
        return NULL;
    KnobSite site = site_of(arena, pass, stages, count);
    return ask(advisor, arena, &site, stages, count);
}

Knobs *knobs_for_kernel(Advisor *advisor, Arena *arena, const char *pass, const Kernel *kernel) {
    if (!advisor)
        return NULL;
    KnobSite site = site_of(arena, pass, kernel->stages.items, kernel->stages.count);
    for (int n = 0; n < kernel->stages.count && kernel->stages.count > 1; n++)
        PUSH(arena, &site.parts, site_of_part(arena, pass, kernel, n));
    return ask(advisor, arena, &site, kernel->stages.items, kernel->stages.count);
}
