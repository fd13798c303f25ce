#include "compile/records/advice.h"

#include "compile/records/database.h"
#include "cost/knobs.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

/* A schedule carries over to the next layer of a network, whose sides halve while its channels double. A planner's
 * choice depends on its neighbours too, so it carries over only to the same extents, or to near ones where they vary
 * anyway. */
static double farthest_loan(const KnobSite *site) {
    return is_schedule_site(site) ? 4.01 : site->has_runtime_sizes ? 2.01 : 0;
}

const Record *records_find(Records records, const KnobSite *site) {
    FOR_EACH (record, records)
        if (same_site(&record->site, site))
            return record;
    return NULL;
}

/* The site's own record, or else the nearest that was measured. */
static const Record *nearest_record(const Advice *advice, const KnobSite *site) {
    const Record *nearest = records_find(advice->records, site);
    if (nearest)
        return nearest;
    double least = farthest_loan(site);
    FOR_EACH (record, advice->records) {
        double distance = record->seconds > 0 ? site_distance(&record->site, site) : INFINITY;
        /* A tie must not be decided by the order of the list. */
        if (distance < least || (distance == least && (!nearest || record->site.identity < nearest->site.identity))) {
            nearest = record;
            least = distance;
        }
    }
    return nearest;
}

/* For a kernel that no record describes as a whole: the settings of the nearest record for each of its stages. */
static Settings settings_by_stage(const Advice *advice, Arena *arena, const KnobSite *site) {
    Settings settings = {0};
    for (int n = 0; n < site->parts.count; n++) {
        const Record *nearest = nearest_record(advice, &site->parts.items[n]);
        for (int k = 0; nearest && k < nearest->settings.count; k++) {
            Setting setting = nearest->settings.items[k];
            setting.name = format_string(arena, "%s.%s", stage_scope(arena, n), setting.name);
            PUSH(arena, &settings, setting);
        }
    }
    return settings;
}

static Knobs *advise(Advisor *advisor, Arena *arena, const KnobSite *site) {
    Advice *advice = (Advice *)advisor;
    const Record *nearest = nearest_record(advice, site);
    Settings settings = nearest ? nearest->settings : settings_by_stage(advice, arena, site);
    if (!nearest && !settings.count && !advice->is_curious)
        return NULL;
    Knobs *knobs = NEW(arena, Knobs);
    *knobs = (Knobs){.arena = arena, .site = *site};
    PUSH(arena, &advice->given, knobs);
    if (!nearest && !settings.count)
        return knobs;
    knobs->is_borrowed = !nearest || nearest->is_borrowed || !same_site(&nearest->site, site);
    knobs->settings = settings;
    advice->has_served = true;
    return knobs;
}

Advice *advice_new(Arena *arena, Records records) {
    Advice *advice = NEW(arena, Advice);
    *advice = (Advice){{advise}, .records = records};
    return advice;
}

Advice *advice_from_database(Context *context, const Target *target) {
    const char *path = database_path(&context->arena);
    Records records = {0};
    if (path && access(path, F_OK) == 0) /* Without records, planning has no reason to open a GPU. */
        records =
            database_glance(context, path, TABLE_WINNERS, (Selection){.target = target_key(&context->arena, target)});
    return advice_new(&context->arena, records);
}

Advisor *advisor_of(Advice *advice) {
    return advice->records.count || advice->is_curious ? &advice->advisor : NULL;
}

static KnobSite site_copy(Arena *arena, const KnobSite *site) {
    KnobSite copy = {format_string(arena, "%s", site->pass), site->structure, site->identity,
                     .has_runtime_sizes = site->has_runtime_sizes};
    FOR_EACH (extent, site->extents)
        PUSH(arena, &copy.extents, *extent);
    FOR_EACH (part, site->parts)
        PUSH(arena, &copy.parts, site_copy(arena, part));
    return copy;
}

Records records_of_stages(Arena *arena, const Record *record) {
    Records records = {0};
    for (int n = 0; n < record->site.parts.count; n++) {
        const char *scope = format_string(arena, "%s.", stage_scope(arena, n));
        Record part = *record;
        part.site = record->site.parts.items[n];
        part.settings = (Settings){0};
        FOR_EACH (setting, record->settings)
            if (strncmp(setting->name, scope, strlen(scope)) == 0)
                PUSH(arena, &part.settings, (Setting){setting->name + strlen(scope), setting->value});
        if (part.settings.count)
            PUSH(arena, &records, part);
    }
    return records;
}

Records records_copy(Arena *arena, Records records) {
    Records copies = {0};
    FOR_EACH (record, records) {
        Record copy = *record;
        copy.target = record->target ? format_string(arena, "%s", record->target) : NULL;
        copy.summary = record->summary ? format_string(arena, "%s", record->summary) : NULL;
        copy.site = site_copy(arena, &record->site);
        copy.settings = (Settings){0};
        FOR_EACH (setting, record->settings)
            PUSH(arena, &copy.settings, (Setting){format_string(arena, "%s", setting->name), setting->value});
        PUSH(arena, &copies, copy);
    }
    return copies;
}

Records records_with(Arena *arena, Records records, Record record) {
    Records changed = {0};
    const Record *replaced = records_find(records, &record.site);
    FOR_EACH (other, records)
        if (other != replaced)
            PUSH(arena, &changed, *other);
    PUSH(arena, &changed, record);
    return changed;
}
