#include "tune/wire.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

Wire wire_for_writing(Context *context) {
    return (Wire){.context = context, .written.arena = &context->arena};
}

static Wire wire_for_reading(Context *context, const void *bytes, size_t length) {
    return (Wire){.context = context, .next = bytes, .end = (const char *)bytes + length};
}

static const char *take(Wire *wire, size_t length) {
    if (length > (size_t)(wire->end - wire->next))
        fail(wire->context, NOWHERE, "a message between Einloom and its tuning worker is cut short");
    wire->next += length;
    return wire->next - length;
}

void wire_bytes(Wire *wire, void *bytes, size_t length) {
    if (wire->next)
        memcpy(bytes, take(wire, length), length);
    else
        text_append(&wire->written, bytes, length);
}

void wire_block(Wire *wire, void *pointer, size_t length) {
    void *block;
    memcpy(&block, pointer, sizeof block);
    if (block && wire->next) {
        block = arena_copy(&wire->context->arena, take(wire, length), length);
        memcpy(pointer, &block, sizeof block);
    } else if (block) {
        wire_bytes(wire, block, length);
    }
}

void wire_string(Wire *wire, const char **string) {
    size_t length = *string && !wire->next ? strlen(*string) + 1 : 0;
    WIRE(wire, length);
    wire_block(wire, string, length);
}

static bool pass_all(int socket, void *bytes, size_t length, bool sends) {
    for (size_t done = 0; done < length;) {
        char *rest = (char *)bytes + done;
        ssize_t count = sends ? send(socket, rest, length - done, MSG_NOSIGNAL) : recv(socket, rest, length - done, 0);
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool wire_send(const Wire *wire, int socket) {
    size_t length = wire->written.length;
    return pass_all(socket, &length, sizeof length, true) && pass_all(socket, wire->written.bytes, length, true);
}

bool wire_receive(Context *context, int socket, Wire *wire) {
    size_t length;
    if (!pass_all(socket, &length, sizeof length, false))
        return false;
    char *bytes = arena_allocate(&context->arena, length);
    *wire = wire_for_reading(context, bytes, length);
    return pass_all(socket, bytes, length, false);
}
