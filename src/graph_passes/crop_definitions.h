/* Shrinks a definition to the box that its readers reach. The gradient of a padded tensor needs no border.
 *   before: t[p] = sum(...) for p < 34;  dx[i] = t[i + 3] for i < 28
 *   after:  dx[p] = sum(... at p + 3 ...) for p < 28 */
#pragma once

#include "ir/graph.h"

void crop_definitions(Graph *graph);
