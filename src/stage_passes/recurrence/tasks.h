/* Decides how a recurrence's free axes are cut into tasks, and whether that beats sharing out every trip. */
#pragma once

#include "stage_passes/recurrence/recurrence.h"

/* Sets each axis's `tile`. Returns false if the loop is better left to the host. */
bool choose_tasks(const Target *target, Recurrence *recurrence);
