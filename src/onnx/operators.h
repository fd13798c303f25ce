/* The table of ONNX's operators. What each one computes is a function in library/onnx/. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { NEWEST_OPSET = 27 };

typedef struct {
    const char *name;
    int since; /* The row holds from this opset until that of the operator's next row. */
    /* A letter for each input. Those beyond the end are `t`.
     *   t  a tensor
     *   c  its elements decide a shape, and must be known when compiling
     *   k  the same, and its dtype matters too, so it is never passed as plain numbers
     *   i  it is known when compiling if it is an input of the model or the node holds a finder, and otherwise need not
     * be s  only its shape and dtype are read
     *   *  it and all that follow are passed as one list */
    const char *inputs;
    const char *function; /* If it is not `name`, because the meaning changed later. */
} OnnxOperator;

/* For the standard domain. NULL if there is no row. */
const OnnxOperator *onnx_operator(const char *name, int64_t opset);
/* For the domain com.microsoft, which ONNX Runtime's optimiser and quantiser write. It has one opset. */
const OnnxOperator *microsoft_operator(const char *name);
/* An operator such as NonZero, whose result's size depends on the data, is two nodes. The finder takes its inputs, and
 * gives what it has found and how many. The operator takes those two and then its inputs. NULL for any other row. */
const OnnxOperator *finder_for(const OnnxOperator *row);
bool is_finder(const OnnxOperator *row);
/* The letter for an input. */
char input_role(const OnnxOperator *row, int position);
bool is_random_operator(const char *name);
/* Whether a standard operator's integer attribute of this name is a type. */
bool is_type_attribute(const char *name);
