/* Two rewrites that let a grid run a call unattended: the host neither sends it numbers nor waits for its checks. */
#pragma once

#include "stage_passes/passes.h"

void check_on_device(Plan *plan);
void pass_scalars(Plan *plan);

/* The integer dtype, or bool, in which a passed scalar of this dtype is read. */
DType dtype_of_bits(DType dtype);
