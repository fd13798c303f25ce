/* The process's OpenMP library. Einloom borrows its threads, because two pools would fight over the cores. */
#pragma once

#include <stdbool.h>

/* A function of the library that the process has already loaded, such as PyTorch's, or NULL if there is none. */
void *openmp_entry(const char *name);
/* Loads the system's library. It stays loaded, and a PyTorch imported later finds it by its name. */
void openmp_load(void);
/* Whether this process was forked from one that had the library loaded, even before Einloom was. */
bool openmp_is_inherited(void);
