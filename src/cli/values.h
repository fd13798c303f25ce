/* The values of a call, from the command line and back to the terminal or to files. */
#pragma once

#include "cli/session.h"
#include "formats/array.h"

/* Reads an input such as `x=data.npy`. Random values depend only on its text and, if it has no name, its position. */
EinloomValue read_input(Session *session, const char *word, int position);

/* The tensors and numbers of the session's result, depth first and named "0", "1", ... */
Arrays result_arrays(Session *session);
Arrays written_arrays(Session *session);
/* Prints and records each one's dtype and shape, and with `has_elements` prints its first elements. */
void describe_arrays(Session *session, const char *key, const char *label, Arrays arrays, bool has_elements);
/* Makes the folders above it too. */
void make_folder(Context *context, const char *path);
/* Saves into a folder of .npy files, or into one file if its name ends in ".safetensors". */
void save_arrays(Session *session, const char *destination, Arrays arrays);

bool ends_with(const char *text, const char *suffix);
/* Whether the text could name a function or a parameter. */
bool is_identifier(const char *text);
