/* Adds checks that stop a call at the first statement that gives a NaN or an infinity.
 *   before: y[i] = log(x[i])
 *   after:  y[i] = log(x[i]);  check no y[i] is NaN;  check no y[i] is infinite, or some x[i] is -inf
 * Only what leaves a statement is checked, so an operator may overflow inside and still give a number. An infinity may
 * be meant, as in a mask: it passes if the statement writes `inf`, or reads one that has passed or an argument's -inf.
 */
#pragma once

#include "ir/graph.h"

void check_finite(Graph *graph);
