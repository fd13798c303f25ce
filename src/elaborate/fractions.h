/* Sizes that are computed with floats, as a resize's are. Where no float is rounded, they are integer arithmetic:
 *   int(floor(n * 1.5))    is    3 * n // 2 */
#pragma once

#include "elaborate/elaborator.h"

/* `x`, which is made of sizes, without floats. The sizes in it become constants if there is no other way. */
const Expr *without_floats(Elaborator *self, const Expr *x);
