#include "cli/session.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void say(const Session *session, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!session->flags[FLAG_JSON])
        (void)vprintf(format, arguments);
    va_end(arguments);
}

json_t *record(json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 ? value : NULL;
}

json_t *json_text(const char *text) {
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *byte = ascii; *byte; byte++)
        *byte = *byte & 0x80 ? '?' : *byte;
    string = json_string(ascii);
    free(ascii);
    return string;
}

void require_success(Session *session, bool succeeded) {
    if (!succeeded)
        fail_again(&session->context);
}

void refuse_call(Session *session, const char *format, ...) {
    Text message = {.arena = &session->context.arena};
    va_list arguments;
    va_start(arguments, format);
    text_format_list(&message, format, arguments);
    va_end(arguments);
    session->is_wrong_call = true;
    fail_with_help(&session->context, NOWHERE, "`einloom --help` and `einloom COMMAND --help` show examples", "%s",
                   text_string(&message));
}

double positive_flag(Session *session, Flag flag, const char *name) {
    char *end;
    double number = strtod(session->flags[flag], &end);
    if (*end || !(number > 0) || isinf(number))
        refuse_call(session, "%s takes a positive number, not `%s`", name, session->flags[flag]);
    return number;
}

EinloomFormat format_of(const Session *session) {
    return session->flags[FLAG_JSON] ? EINLOOM_JSON : EINLOOM_TABLE;
}

void pass_on(Session *session, char *report) {
    require_success(session, report);
    if (session->flags[FLAG_JSON])
        json_object_update_new(session->report, json_loads(report, 0, NULL));
    say(session, "%s\n", report);
    einloom_text_free(report);
}
