/* Carries structures between a process and its tuning worker, which is the same version of Einloom. One function
 * describes a structure for both directions: it carries the whole of it, and then what each pointer leads to. */
#pragma once

#include "base/context.h"

typedef struct {
    Context *context;
    Text written;
    const char *next, *end; /* What is left to read. NULL while writing. */
} Wire;

Wire wire_for_writing(Context *context);

void wire_bytes(Wire *wire, void *bytes, size_t length);
#define WIRE(wire, place) wire_bytes(wire, &(place), sizeof(place))

/* These carry what a pointer leads to. The pointer itself has been carried already, so both sides know if it is NULL.
 */
void wire_block(Wire *wire, void *pointer, size_t length);
void wire_string(Wire *wire, const char **string);
/* A list that is read this way must not grow. */
#define WIRE_ITEMS(wire, list) wire_block(wire, &(list).items, sizeof *(list).items *(size_t)(list).count)

/* Both return false if the other end of the socket has gone. */
bool wire_send(const Wire *wire, int socket);
bool wire_receive(Context *context, int socket, Wire *wire);
