#include "runtime/reports.h"

#include "base/diagnostic.h"
#include "device/gpus.h"
#include "image/formula.h"

#include <stdlib.h>
#include <string.h>

enum { WORDS_IN_A_PAGE = 8192 };

typedef struct Report {
    LoadedCheck check;
    Source source;
    int64_t *words;
} Report;

typedef struct Reports {
    Context context;
    LIST(Report *) all; /* Oldest first, which in one program is the order of its checks. */
    volatile int64_t *alarm;
    int64_t *free_words;
    int free_count;
} Reports;

static const char late_help[] = "the GPU found this after its call had returned, so that call's results and writes, "
                                "and what was computed from them, are wrong";

/* Registering. */

typedef struct {
    Device *device;
    const LoadedCheck *check;
    Report *report;
    EinloomDeviceError *error;
} Registration;

static int64_t *take_words(Registration *registration, Reports *reports, int count) {
    if (reports->free_count < count) {
        int64_t *page =
            cuda_allocate_mapped(registration->device->table, sizeof *page * WORDS_IN_A_PAGE, registration->error);
        if (!page)
            return NULL;
        reports->free_words = memset(page, 0, sizeof *page * WORDS_IN_A_PAGE);
        reports->free_count = WORDS_IN_A_PAGE;
    }
    reports->free_count -= count;
    reports->free_words += count;
    return reports->free_words - count;
}

/* A copy of the check that refers to nothing else. Its source is the one line, after as many empty ones as precede it.
 */
static void copy_check(Arena *arena, Report *copy, const LoadedCheck *check) {
    copy->check = (LoadedCheck){.message = format_string(arena, "%s", check->message), .help = late_help};
    copy->check.shown_count = check->shown_count;
    copy->source = (Source){.name = "", .text = ""};
    Span span = check->span;
    if (!span.source)
        return;
    const char *text = span.source->text;
    int start = span.start, end = span.start, empty_lines = span_position(span).line - 1;
    while (start > 0 && text[start - 1] != '\n' && text[start - 1] != '\r')
        start--;
    while (end < (int)span.source->length && text[end] != '\n' && text[end] != '\r')
        end++;
    size_t length = (size_t)empty_lines + (size_t)(end - start);
    char *line = memset(arena_allocate(arena, length + 1), '\n', (size_t)empty_lines);
    memcpy(line + empty_lines, text + start, (size_t)(end - start));
    line[length] = '\0';
    copy->source = (Source){.name = format_string(arena, "%s", span.source->name), .text = line, .length = length};
    int shift = empty_lines - start;
    copy->check.span = (Span){&copy->source, span.start + shift, (span.end < end ? span.end : end) + shift};
}

static bool is_same(const Report *a, const Report *b) {
    return a->check.span.start == b->check.span.start && a->check.span.end == b->check.span.end &&
           a->check.shown_count == b->check.shown_count && strcmp(a->check.message, b->check.message) == 0 &&
           strcmp(a->source.name, b->source.name) == 0 && strcmp(a->source.text, b->source.text) == 0;
}

static void find_equal(Context *brief, void *data) {
    Registration *registration = data;
    Report wanted;
    copy_check(&brief->arena, &wanted, registration->check);
    FOR_EACH (report, registration->device->reports->all)
        if (is_same(*report, &wanted))
            registration->report = *report;
}

static void add_report(Context *context, void *data) {
    Registration *registration = data;
    Reports *reports = registration->device->reports;
    Report *report = NEW(&context->arena, Report);
    copy_check(&context->arena, report, registration->check);
    if (!(report->words = take_words(registration, reports, 1 + report->check.shown_count)))
        return;
    PUSH(&context->arena, &reports->all, report);
    registration->report = report;
}

static bool start_reports(Registration *registration) {
    Reports *reports = calloc(1, sizeof *reports);
    if (reports && (reports->alarm = take_words(registration, reports, 1)))
        registration->device->reports = reports;
    else
        free(reports);
    return registration->device->reports;
}

static Report *register_check(Device *device, const LoadedCheck *check, EinloomDeviceError *error) {
    Registration registration = {.device = device, .check = check, .error = error};
    Context brief = {0};
    device_failure(error, "out of memory"); /* Unless the device gives another reason. */
    pthread_mutex_lock(&device->lock);
    if ((device->reports || start_reports(&registration)) && attempt(&brief, find_equal, &registration) &&
        !registration.report)
        attempt(&device->reports->context, add_report, &registration);
    pthread_mutex_unlock(&device->lock);
    arena_free(&brief.arena);
    return registration.report;
}

bool reports_locate(Device *device, LoadedCheck *check, void **alarm, void **report, EinloomDeviceError *error) {
    Report *registered = check->registered;
    if (!registered && !(registered = register_check(device, check, error)))
        return false;
    if (!check->registered)
        check->registered = registered;
    *alarm = (void *)device->reports->alarm;
    *report = registered->words;
    return true;
}

/* Collecting. */

bool reports_alarm(const Device *device) {
    const Reports *reports = device->reports;
    return reports && *reports->alarm;
}

bool reports_collect(Device *device, const LoadedCheck **failed, EinloomDeviceError *error) {
    *failed = NULL;
    if (!cuda_drain(device->table, error))
        return false;
    if (!reports_alarm(device))
        return true;
    pthread_mutex_lock(&device->lock);
    *device->reports->alarm = 0;
    FOR_EACH (report, device->reports->all) {
        if (!(*report)->words[0])
            continue;
        (*report)->words[0] = 0;
        if (!*failed) {
            *failed = &(*report)->check;
            fill_message(error->message, sizeof error->message, (*failed)->message, (*report)->words + 1,
                         (*failed)->shown_count);
        }
    }
    pthread_mutex_unlock(&device->lock);
    return !*failed;
}
