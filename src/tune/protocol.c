#include "tune/protocol.h"

#include <unistd.h>

void wire_message(Wire *wire, Message *message) {
    WIRE(wire, *message);
    wire_string(wire, &message->error);
    WIRE_ITEMS(wire, message->suspects);
    FOR_EACH (record, message->suspects) {
        wire_string(wire, &record->target);
        wire_string(wire, &record->site.pass);
        wire_string(wire, &record->summary);
        WIRE_ITEMS(wire, record->site.extents);
        WIRE_ITEMS(wire, record->settings);
        FOR_EACH (setting, record->settings)
            wire_string(wire, &setting->name);
    }
    WIRE_ITEMS(wire, message->findings);
    FOR_EACH (finding, message->findings) {
        wire_string(wire, &finding->pass);
        wire_string(wire, &finding->summary);
        wire_string(wire, &finding->extents);
        wire_string(wire, &finding->settings);
    }
}

static void require_supervisor(Context *context, bool is_there) {
    if (!is_there)
        fail(context, NOWHERE, "the process that started this tuning worker has gone");
}

void tell_supervisor(Context *context, Message message) {
    Wire wire = wire_for_writing(context);
    wire_message(&wire, &message);
    require_supervisor(context, wire_send(&wire, STDIN_FILENO));
}

void warn_supervisor(Context *context, const Record *suspect, double expected) {
    /* A busy machine must not pass for a hang. */
    enum { LEAST_PATIENCE = 5, SLOWEST = 30 };
    Record sent = suspect ? *suspect : (Record){0};
    sent.site.parts = (__typeof__(sent.site.parts)){0}; /* The supervisor has no use for them, so they are not wired. */
    tell_supervisor(context, (Message){.kind = MESSAGE_WATCH,
                                       .suspects = {&sent, suspect != NULL, 0},
                                       .patience = LEAST_PATIENCE + SLOWEST * expected});
}

void ask_for_quiet(Context *context) {
    tell_supervisor(context, (Message){.kind = MESSAGE_QUIET});
    require_supervisor(context, wire_receive(context, STDIN_FILENO, &(Wire){0}));
}
