/* Text that grows in an arena. */
#pragma once

#include "base/arena.h"

#include <stdarg.h>

#define PRINTF_LIKE(format_position) __attribute__((format(printf, format_position, (format_position) + 1)))

typedef LIST(const char *) Words;

/* Start one with `Text text = {.arena = arena}`. */
typedef struct {
    Arena *arena;
    char *bytes;
    size_t length, capacity;
} Text;

void text_append(Text *text, const char *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_format(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_format_list(Text *text, const char *format, va_list arguments);
const char *text_string(const Text *text);

/* The length of the longest start of UTF-8 text that has at most that many bytes and cuts no character. */
size_t whole_characters(const char *string, size_t most);
const char *format_string(Arena *arena, const char *format, ...) PRINTF_LIKE(2);
