/* The host program as C. */
#pragma once

#include "codegen/c/printer.h"
#include "export/exporter.h"

/* Prints the forward phase as every thread runs it. Buffer n is at `buffers[n]`. */
void print_commands(const Exporter *exporter, Printer *printer);
/* These print what scalars need, and return a C operand: for one, which may load tensors of rank 0, or for an array. */
const char *print_host_value(Printer *printer, const Expr *x);
const char *print_integers(Printer *printer, Exprs integers);
