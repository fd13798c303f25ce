#include "compile/records/database.h"

#include "base/os/file.h"
#include "base/os/lock.h"

#include <ctype.h>
#include <math.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    APPLICATION_ID = 0x45494E4C, /* "EINL" */
    FORMAT_VERSION = 1,
};

/* How long to wait for another process's lock. A commit holds it for some milliseconds. A compile loses only speed
 * without the records, and a writer loses its measurements. */
enum { GLANCE_MILLISECONDS = 1000, READ_MILLISECONDS = 5000, WRITE_MILLISECONDS = 30000 };

#define COLUMNS                                                                                                        \
    "target, structure, pass, identity, settings, extents, seconds, speedup, estimate, digest, summary, date"
#define WINNERS_KEY "target, structure, pass, identity"

static const struct {
    const char *name, *key;
} tables[] = {[TABLE_WINNERS] = {"winners", WINNERS_KEY}, [TABLE_TRIALS] = {"trials", WINNERS_KEY ", settings"}};

typedef struct Transaction Transaction;
struct Transaction {
    Context *context;
    const char *path;
    bool creates;
    void (*work)(Transaction *transaction);
    int patience; /* In milliseconds. */
    sqlite3 *handle;
    bool was_locked;

    Table table;
    Selection selection;
    Overwriting overwriting;
    Records records;
    int changes;
};

const char *database_path(Arena *arena) {
    static const PathChoice choices[] = {
        {"EINLOOM_DB", ""}, {"XDG_DATA_HOME", "/einloom/tuning.db"}, {"HOME", "/.local/share/einloom/tuning.db"}};
    return path_from_environment(arena, choices, COUNT_OF(choices));
}

const char *database_required_path(Context *context) {
    const char *path = database_path(&context->arena);
    if (!path)
        fail_with_help(context, NOWHERE, "set EINLOOM_DB to the path of a file",
                       "tuning records have no home: none of EINLOOM_DB, XDG_DATA_HOME and HOME is set");
    return path;
}

/* Statements. They are all finalised when the transaction ends. */

static int check(Transaction *transaction, int status) {
    transaction->was_locked = status == SQLITE_BUSY;
    if (transaction->was_locked)
        fail_with_help(transaction->context, NOWHERE, "close what has it open, or set EINLOOM_DB to another file",
                       "cannot use %s for tuning records: another process keeps it locked", transaction->path);
    if (status != SQLITE_OK && status != SQLITE_ROW && status != SQLITE_DONE)
        fail(transaction->context, NOWHERE, "cannot use %s for tuning records: %s", transaction->path,
             sqlite3_errmsg(transaction->handle));
    return status;
}

static void perform(Transaction *transaction, const char *statements) {
    check(transaction, sqlite3_exec(transaction->handle, statements, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(Transaction *transaction, const char *text) {
    sqlite3_stmt *statement;
    check(transaction, sqlite3_prepare_v2(transaction->handle, text, -1, &statement, NULL));
    return statement;
}

static int ask(Transaction *transaction, const char *question) {
    sqlite3_stmt *statement = prepare(transaction, question);
    check(transaction, sqlite3_step(statement));
    int answer = sqlite3_column_int(statement, 0);
    sqlite3_reset(statement);
    return answer;
}

/* Completes a statement with the transaction's table and selection. */
static sqlite3_stmt *prepare_selected(Transaction *transaction, const char *verb) {
    Selection selection = transaction->selection;
    const char *by_target = !selection.target               ? "1"
                            : strchr(selection.target, '/') ? "target = :target"
                                                            : "substr(target, 1, length(:target) + 1) = :target || '/'";
    sqlite3_stmt *statement =
        prepare(transaction, format_string(&transaction->context->arena, "%s FROM %s WHERE %s%s%s", verb,
                                           tables[transaction->table].name, by_target,
                                           selection.related ? " AND structure = :structure" : "",
                                           selection.before ? " AND date < :before" : ""));
    /* Binding a name that the statement lacks does nothing. */
    sqlite3_bind_text(statement, sqlite3_bind_parameter_index(statement, ":target"), selection.target, -1, NULL);
    sqlite3_bind_int64(statement, sqlite3_bind_parameter_index(statement, ":structure"),
                       selection.related ? (int64_t)selection.related->structure : 0);
    sqlite3_bind_int64(statement, sqlite3_bind_parameter_index(statement, ":before"), selection.before);
    return statement;
}

/* Opening. */

static void create_tables(Transaction *transaction) {
    Arena *arena = &transaction->context->arena;
    for (int n = 0; n < COUNT_OF(tables); n++)
        perform(transaction, format_string(arena, "CREATE TABLE %s (" COLUMNS ", PRIMARY KEY (%s)) WITHOUT ROWID",
                                           tables[n].name, tables[n].key));
    perform(transaction, format_string(arena, "PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
                                       FORMAT_VERSION));
}

/* Returns false if the file is empty. */
static bool check_format(Transaction *transaction) {
    int application = ask(transaction, "PRAGMA application_id"), version = ask(transaction, "PRAGMA user_version");
    if (!application && !ask(transaction, "SELECT count(*) FROM sqlite_master"))
        return false;
    if (application != APPLICATION_ID)
        fail(transaction->context, NOWHERE, "%s is a database, but not one of Einloom's", transaction->path);
    if (version != FORMAT_VERSION)
        fail_with_help(transaction->context, NOWHERE,
                       "use the Einloom that wrote it, or set EINLOOM_DB to another file",
                       "%s has records of version %d, and this Einloom reads version %d", transaction->path, version,
                       FORMAT_VERSION);
    return true;
}

static void open_and_work(Context *context, void *data) {
    Transaction *transaction = data;
    const char *path = transaction->path;
    if (transaction->creates)
        make_folders_above(&context->arena, path, 0777);
    /* SQLite gives names such as ":memory:" and "file:x" a meaning of its own. Even a reader opens for writing where it
     * may, so that it can undo what a killed writer left half done. */
    check(transaction,
          sqlite3_open_v2(*path == '/' ? path : format_string(&context->arena, "./%s", path), &transaction->handle,
                          SQLITE_OPEN_READWRITE | (transaction->creates ? SQLITE_OPEN_CREATE : 0), NULL));
    sqlite3_busy_timeout(transaction->handle, transaction->patience);
    /* A file may come from anyone, so nothing in its schema gets to run. */
    sqlite3_db_config(transaction->handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(transaction->handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(transaction->handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    if (transaction->creates)
        perform(transaction, "BEGIN IMMEDIATE");
    if (!check_format(transaction)) {
        if (!transaction->creates)
            return;
        create_tables(transaction);
    }
    transaction->work(transaction);
    if (transaction->creates)
        perform(transaction, "COMMIT");
}

static bool try_to_transact(Transaction *transaction) {
    if (!transaction->creates && access(transaction->path, F_OK) != 0)
        return true;
    forks_postpone();
    bool succeeded = attempt(transaction->context, open_and_work, transaction);
    for (sqlite3_stmt *statement; transaction->handle && (statement = sqlite3_next_stmt(transaction->handle, NULL));)
        sqlite3_finalize(statement);
    sqlite3_close(transaction->handle);
    forks_resume();
    return succeeded;
}

static void transact(Transaction *transaction) {
    transaction->patience = transaction->creates ? WRITE_MILLISECONDS : READ_MILLISECONDS;
    if (!try_to_transact(transaction))
        fail_again(transaction->context);
}

/* Reading and writing. */

/* Without control characters, since it may be shown on a terminal. */
static const char *text_at(Arena *arena, sqlite3_stmt *row, int column) {
    const char *stored = (const char *)sqlite3_column_text(row, column);
    char *text = arena_string(arena, stored ? stored : "", stored ? strlen(stored) : 0);
    for (char *byte = text; *byte; byte++)
        *byte = iscntrl((unsigned char)*byte) ? '?' : *byte;
    return text;
}

static bool is_measure(double x) {
    return isfinite(x) && x >= 0;
}

static void read_rows(Transaction *transaction) {
    Arena *arena = &transaction->context->arena;
    sqlite3_stmt *row = prepare_selected(transaction, "SELECT " COLUMNS);
    while (check(transaction, sqlite3_step(row)) == SQLITE_ROW) {
        Record record = {.target = text_at(arena, row, 0),
                         .site = {.structure = (uint64_t)sqlite3_column_int64(row, 1),
                                  .pass = text_at(arena, row, 2),
                                  .identity = (uint64_t)sqlite3_column_int64(row, 3)},
                         .seconds = sqlite3_column_double(row, 6),
                         .speedup = sqlite3_column_double(row, 7),
                         .estimate = sqlite3_column_double(row, 8),
                         .digest = (uint64_t)sqlite3_column_int64(row, 9),
                         .summary = text_at(arena, row, 10),
                         .date = sqlite3_column_int64(row, 11)};
        if (settings_parse(arena, text_at(arena, row, 4), &record.settings) &&
            extents_parse(arena, text_at(arena, row, 5), &record.site.extents) && is_measure(record.seconds) &&
            is_measure(record.speedup) && is_measure(record.estimate))
            PUSH(arena, &transaction->records, record);
    }
}

static void write_rows(Transaction *transaction) {
    Arena *arena = &transaction->context->arena;
    const char *table = tables[transaction->table].name;
    sqlite3_stmt *row = prepare(
        transaction,
        format_string(arena,
                      "INSERT INTO %s VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (%s) DO UPDATE SET "
                      "(settings, seconds, speedup, estimate, digest, date) = (?5, ?7, ?8, ?9, ?10, ?12) WHERE %s",
                      table, tables[transaction->table].key,
                      transaction->overwriting == WRITE_ALWAYS ? "1" : "(?8, ?7 > 0) > (speedup, seconds > 0)"));
    FOR_EACH (record, transaction->records) {
        sqlite3_bind_text(row, 1, record->target, -1, NULL);
        sqlite3_bind_int64(row, 2, (int64_t)record->site.structure);
        sqlite3_bind_text(row, 3, record->site.pass, -1, NULL);
        sqlite3_bind_int64(row, 4, (int64_t)record->site.identity);
        sqlite3_bind_text(row, 5, settings_text(arena, record->settings), -1, NULL);
        sqlite3_bind_text(row, 6, extents_text(arena, record->site.extents), -1, NULL);
        sqlite3_bind_double(row, 7, record->seconds);
        sqlite3_bind_double(row, 8, record->speedup);
        sqlite3_bind_double(row, 9, record->estimate);
        sqlite3_bind_int64(row, 10, (int64_t)record->digest);
        sqlite3_bind_text(row, 11, record->summary, -1, NULL);
        sqlite3_bind_int64(row, 12, record->date);
        check(transaction, sqlite3_step(row));
        transaction->changes += sqlite3_changes(transaction->handle);
        sqlite3_reset(row);
    }
}

static void remove_rows(Transaction *transaction) {
    check(transaction, sqlite3_step(prepare_selected(transaction, "DELETE")));
    transaction->changes = sqlite3_changes(transaction->handle);
    if (transaction->changes)
        perform(transaction, "VACUUM");
}

Records database_read(Context *context, const char *path, Table table, Selection selection) {
    Transaction transaction = {context, path, .work = read_rows, .table = table, .selection = selection};
    transact(&transaction);
    return transaction.records;
}

Records database_glance(Context *context, const char *path, Table table, Selection selection) {
    static atomic_bool was_locked; /* A model compiles many functions, and only the first waits for one lock. */
    Transaction transaction = {context,           path,
                               .work = read_rows, .patience = was_locked ? 0 : GLANCE_MILLISECONDS,
                               .table = table,    .selection = selection};
    int errors = context->errors.count;
    bool succeeded = try_to_transact(&transaction);
    context->errors.count = errors;
    was_locked = transaction.was_locked;
    return succeeded ? transaction.records : (Records){0};
}

int database_write(Context *context, const char *path, Table table, Records records, Overwriting overwriting) {
    Transaction transaction = {context,           path, true, write_rows, .table = table, .overwriting = overwriting,
                               .records = records};
    transact(&transaction);
    return transaction.changes;
}

int database_remove(Context *context, const char *path, Table table, Selection selection) {
    Transaction transaction = {context, path, .work = remove_rows, .table = table, .selection = selection};
    transact(&transaction);
    return transaction.changes;
}
