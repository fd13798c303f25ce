/* All the text that a function can reach: its own module's, and that of every module which is imported or linked. */
#pragma once

#include "compile/digest.h"
#include "syntax/signature.h"

/* Lists the sources in an order that depends only on their contents. Those contents, and what each name stands for, are
 * added to the digester. Paths are not, so a program that has moved keeps its images. */
Sources digest_sources(Digester *digester, const Module *module);
