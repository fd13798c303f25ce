/* Decides how a recurrence's free axes are cut into tasks, and whether that beats sharing out every trip. */
#pragma once

#include "stage_passes/recurrence/recurrence.h"

enum { LONGEST_TASK = 1 << 30 }; /* Cycles. Only the host's loops can be interrupted, so a longer loop stays there. */

/* Both set each axis's `tile` and fill `in_scratch`, and return false if the loop is better left to the host. The first
 * is for a CPU's threads, and the second for a grid's blocks. */
bool choose_core_tasks(const Target *target, Recurrence *recurrence);
bool choose_block_tasks(const Target *target, Recurrence *recurrence);

/* What the two share. */

double tiles_along(const FreeAxis *axis);
double count_tasks(const Recurrence *recurrence);
/* The share of a stage's points that one task has; or with an access, the share of that access's elements. */
double share_of_task(const Recurrence *recurrence, int position, const Expr *access);
/* About half of the present tile: a divisor of the axis if one is near, and in whole vectors if it is long. */
int64_t smaller_tile(const FreeAxis *axis);
bool has_small_parts(const Recurrence *recurrence, int position);
bool has_foreseeable_trips(const Recurrence *recurrence);
Exprs shape_in_task(const Recurrence *recurrence, const Tensor *tensor);
