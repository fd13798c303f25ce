/* Keeps gradient rules right when their nodes are renamed or cloned. The renaming must live in the arena, since a rule
 * may be applied much later. */
#pragma once

#include "ir/rename.h"

/* Makes the rules of nodes that have been renamed speak of the new tensors and counters. */
void move_rules(Renaming *renaming, Nodes nodes);
/* A clone of a loop, with its rules moved. */
Node *clone_with_rules(Renaming *renaming, const Node *node);
