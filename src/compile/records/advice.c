#include "compile/records/advice.h"

#include "compile/records/database.h"
#include "cost/knobs.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

/* A schedule carries over to the next layer of a network, whose sides halve while its channels double. A planner's
 * choice depends on its neighbours too, so it carries over only to the same extents. */
static double farthest_loan(const KnobSite *site) {
    return is_schedule_site(site) ? 4.01 : 0;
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

static Knobs *advise(Advisor *advisor, Arena *arena, const KnobSite *site) {
    Advice *advice = (Advice *)advisor;
    const Record *nearest = nearest_record(advice, site);
    if (!nearest && !advice->is_curious)
        return NULL;
    Knobs *knobs = NEW(arena, Knobs);
    *knobs = (Knobs){.arena = arena, .site = *site};
    PUSH(arena, &advice->given, knobs);
    if (!nearest)
        return knobs;
    knobs->is_borrowed = nearest->is_borrowed || !same_site(&nearest->site, site);
    knobs->settings = nearest->settings;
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

Records records_copy(Arena *arena, Records records) {
    Records copies = {0};
    FOR_EACH (record, records) {
        Record copy = *record;
        copy.target = record->target ? format_string(arena, "%s", record->target) : NULL;
        copy.summary = record->summary ? format_string(arena, "%s", record->summary) : NULL;
        copy.site.pass = format_string(arena, "%s", record->site.pass);
        copy.site.extents = (Integers){0};
        copy.settings = (Settings){0};
        FOR_EACH (extent, record->site.extents)
            PUSH(arena, &copy.site.extents, *extent);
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
