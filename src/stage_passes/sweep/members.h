/* Finds the stages that use a web's large tensors, and writes each in terms of the points. A stage may see the axes
 * reshaped, as `4 * group + head` or as `column // 64`. */
#pragma once

#include "stage_passes/sweep/web.h"

/* Sets the web's `members`, `elements`, `first` and `last`. Returns false if some stage mixes a large tensor's
 * elements, or if one must be stored anyway. A large tensor that the caller gave is read where it is. */
bool find_members(Web *web, const Stage *product);
