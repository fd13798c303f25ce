#include "base/text.h"

#include <stdio.h>
#include <string.h>

static char *extend(Text *text, size_t length) {
    if (!text->bytes || text->length + length >= text->capacity) {
        text->capacity = 2 * text->length + length + 1;
        char *larger = arena_allocate(text->arena, text->capacity);
        text->bytes = text->bytes ? memcpy(larger, text->bytes, text->length) : larger;
    }
    text->length += length;
    text->bytes[text->length] = '\0';
    return text->bytes + text->length - length;
}

void text_append(Text *text, const char *bytes, size_t length) {
    memcpy(extend(text, length), bytes, length);
}

void text_add(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_format_list(Text *text, const char *format, va_list arguments) {
    char usual[256]; /* Most text fits here, and is then formatted only once. */
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(usual, sizeof usual, format, again);
    va_end(again);
    if (length >= (int)sizeof usual)
        (void)vsnprintf(extend(text, (size_t)length), (size_t)length + 1, format, arguments);
    else if (length > 0)
        text_append(text, usual, (size_t)length);
}

void text_format(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_format_list(text, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) {
    return text->bytes ? text->bytes : "";
}

const char *format_string(Arena *arena, const char *format, ...) {
    Text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    text_format_list(&text, format, arguments);
    va_end(arguments);
    return text_string(&text);
}

size_t whole_characters(const char *string, size_t most) {
    size_t length = strnlen(string, most);
    while (length && (string[length] & 0xC0) == 0x80)
        length--;
    return length;
}
