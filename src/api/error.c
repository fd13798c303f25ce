#include "compile/error.h"

#include <stdlib.h>

const char *einloom_error_message(const EinloomError *error) {
    return error ? error->message : "no error";
}

void einloom_error_free(EinloomError *error) {
    if (!error || error == &no_memory_error)
        return;
    free(error->message);
    free(error);
}

void einloom_text_free(char *text) {
    free(text);
}
