/* Advises a compile from winning records: a site's own, or else those of the nearest shape with its structure.
 * A kernel of several stages that has neither takes the nearest record for each stage. */
#pragma once

#include "compile/records/record.h"
#include "cost/knobs.h"

typedef struct {
    Advisor advisor;
    Records records;
    bool is_curious; /* Every site gets knobs, so that the whole space is seen. */
    bool has_served; /* Some site has been given a record. */
    LIST(Knobs *) given;
} Advice;

Advice *advice_new(Arena *arena, Records records);
/* From the user's database. That only ever saves time, so if it cannot be read there are no records. */
Advice *advice_from_database(Context *context, const Target *target);
/* NULL if the advice can change nothing, which spares a compile from describing its sites. */
Advisor *advisor_of(Advice *advice);

/* What a kernel's record says about each of its stages, which then serves that stage in any other kernel. */
Records records_of_stages(Arena *arena, const Record *record);
/* A copy that outlives the records' arena. */
Records records_copy(Arena *arena, Records records);
/* A copy of the list, in which that record replaces any of its site. */
Records records_with(Arena *arena, Records records, Record record);
/* NULL if the site has none. */
const Record *records_find(Records records, const KnobSite *site);
