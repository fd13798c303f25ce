/* The database of tuning records: one SQLite file, which any number of processes may use at once. Each function here
 * opens it, does one transaction and closes it, so nothing is held across a fork, and a kill loses nothing written. */
#pragma once

#include "compile/records/record.h"
#include "cost/knobs.h"

typedef enum {
    TABLE_WINNERS, /* For each site, the settings that compiles use. */
    TABLE_TRIALS,  /* Every measurement, which later searches learn from. */
} Table;

/* EINLOOM_DB, or a file under XDG_DATA_HOME or HOME. NULL if none of those is set. */
const char *database_path(Arena *arena);
/* The same, but it fails instead. */
const char *database_required_path(Context *context);

/* Which records. A zeroed Selection takes all. */
typedef struct {
    const char *target;      /* A key, or a target's name for all its keys. */
    const KnobSite *related; /* Only those of its structure. */
    int64_t before;          /* Only those older than this date. */
} Selection;

/* A file that does not exist has no records, and is not created. Rows that are not well formed are left out. */
Records database_read(Context *context, const char *path, Table table, Selection selection);
/* The same, but a file that cannot be read, or not within a second, has no records either. */
Records database_glance(Context *context, const char *path, Table table, Selection selection);

typedef enum { WRITE_ALWAYS, WRITE_IF_FASTER } Overwriting;

/* Creates the file if need be. Returns how many records were added or replaced. */
int database_write(Context *context, const char *path, Table table, Records records, Overwriting overwriting);
/* Returns how many it removed. */
int database_remove(Context *context, const char *path, Table table, Selection selection);
