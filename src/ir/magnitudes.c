#include "ir/magnitudes.h"

#include "scalar/scalar.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Larger weights are not measured. Their sums are so long that folding a scale into them saves less than reading them
 * costs. */
enum { MOST_MEASURED = 1 << 22 };
enum { FEWEST_TABULATED = 1 << 12 };

static const Magnitudes of_nothing = {.are_finite = true, .least = INFINITY};

static void include(Magnitudes *magnitudes, double value) {
    double size = fabs(value);
    magnitudes->are_finite &= size <= DBL_MAX;
    magnitudes->has_zero |= size == 0;
    magnitudes->has_negative |= value < 0;
    magnitudes->least = size > 0 && size < magnitudes->least ? size : magnitudes->least;
    magnitudes->most = size > magnitudes->most ? size : magnitudes->most;
}

Magnitudes magnitudes_of_number(double value) {
    Magnitudes magnitudes = of_nothing;
    include(&magnitudes, value);
    return magnitudes;
}

Magnitudes magnitudes_join(Magnitudes first, Magnitudes second) {
    return (Magnitudes){first.are_finite && second.are_finite, first.has_zero || second.has_zero,
                        first.has_negative || second.has_negative, fmin(first.least, second.least),
                        fmax(first.most, second.most)};
}

/* Measuring. */

/* The element need not be aligned. */
static double element_at(const char *address, DType dtype) {
    if (dtype == DTYPE_F32) {
        float value;
        memcpy(&value, address, sizeof value);
        return value;
    }
    int64_t aligned;
    memcpy(&aligned, address, (size_t)dtype_bytes(dtype));
    return scalar_cast(scalar_read(&aligned, 0, dtype), dtype, DTYPE_F64).real;
}

typedef int32_t Lanes __attribute__((vector_size(16)));
enum { LANES = sizeof(Lanes) / sizeof(int32_t) };

static Lanes greater(Lanes a, Lanes b) {
    Lanes is_first = a > b;
    return (a & is_first) | (b & ~is_first);
}

static double from_bits(int32_t bits) {
    return element_at((const char *)&bits, DTYPE_F32);
}

/* Takes a multiple of LANES floats. Without its sign, a float is ordered as its bits are. */
static Magnitudes measure_floats(const char *data, int64_t count) {
    Lanes most = {0}, least_negated = {0}, zeros = {0}, negatives = {0};
    for (int64_t n = 0; n < count; n += LANES) {
        Lanes bits;
        memcpy(&bits, data + n * (int64_t)sizeof(float), sizeof bits);
        Lanes size = bits & INT32_MAX, is_zero = size == 0;
        most = greater(most, size);
        least_negated = greater(least_negated, -size & INT32_MAX); /* Zero stays zero, and so never wins. */
        zeros |= is_zero;
        negatives |= bits & ~is_zero;
    }
    Magnitudes magnitudes = of_nothing;
    for (int lane = 0; lane < LANES; lane++) {
        if (most[lane]) {
            include(&magnitudes, from_bits(most[lane]));
            include(&magnitudes, from_bits(-least_negated[lane] & INT32_MAX));
        }
        magnitudes.has_zero |= zeros[lane] != 0;
        magnitudes.has_negative |= negatives[lane] < 0;
    }
    return magnitudes;
}

/* For a dtype of one byte or two: notes which values occur, and converts each once. */
static Magnitudes measure_narrow(const char *data, DType dtype, int64_t count) {
    bool occurs[UINT16_MAX + 1] = {0}, is_byte = dtype_bytes(dtype) == 1;
    for (int64_t n = 0; n < count && is_byte; n++)
        occurs[(uint8_t)data[n]] = true;
    for (int64_t n = 0; n < count && !is_byte; n++) {
        uint16_t bits;
        memcpy(&bits, data + 2 * n, sizeof bits);
        occurs[bits] = true;
    }
    Magnitudes magnitudes = of_nothing;
    for (int bits = 0; bits <= (is_byte ? UINT8_MAX : UINT16_MAX); bits++) {
        uint8_t byte = (uint8_t)bits;
        uint16_t pair = (uint16_t)bits;
        if (occurs[bits])
            include(&magnitudes,
                    scalar_cast(scalar_read(is_byte ? (void *)&byte : &pair, 0, dtype), dtype, DTYPE_F64).real);
    }
    return magnitudes;
}

static Magnitudes measure_axes(const char *data, DType dtype, int rank, const int64_t *shape, const int64_t *strides) {
    while (rank > 0 && shape[rank - 1] == 1)
        rank--;
    if (rank == 0)
        return magnitudes_of_number(element_at(data, dtype));
    int64_t length = shape[rank - 1], stride = strides[rank - 1], bytes = dtype_bytes(dtype);
    int outer = rank - 1;
    while (outer > 0 && strides[outer - 1] == length * stride)
        length *= shape[--outer];
    if (outer == 0 && stride == 1 && bytes <= 2 && length >= FEWEST_TABULATED)
        return measure_narrow(data, dtype, length);
    int64_t in_vectors = outer == 0 && stride == 1 && dtype == DTYPE_F32 ? length / LANES * LANES : 0;
    Magnitudes magnitudes = measure_floats(data, in_vectors);
    for (int64_t n = in_vectors; outer == 0 && n < length; n++)
        include(&magnitudes, element_at(data + n * stride * bytes, dtype));
    for (int64_t n = 0; outer > 0 && n < shape[0]; n++)
        magnitudes = magnitudes_join(
            magnitudes, measure_axes(data + n * strides[0] * bytes, dtype, rank - 1, shape + 1, strides + 1));
    return magnitudes;
}

Magnitudes measure_magnitudes(const void *data, DType dtype, int rank, const int64_t *shape, const int64_t *strides) {
    double count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= (double)shape[axis];
    return data && count > 0 && count <= MOST_MEASURED ? measure_axes(data, dtype, rank, shape, strides)
                                                       : (Magnitudes){0};
}

/* Arithmetic. */

static Magnitudes of_sum(Magnitudes left, Magnitudes right, double epsilon) {
    Magnitudes sum = magnitudes_join(left, right);
    sum.most = left.most + right.most;
    /* Terms of opposite signs may cancel to zero, or to as little as the last bit of the smaller term. */
    if (sum.has_negative) {
        sum.has_zero = true;
        sum.least *= epsilon / 2;
    } else if (!left.has_zero || !right.has_zero) {
        sum.has_zero = false;
        sum.least = (left.has_zero ? 0 : left.least) + (right.has_zero ? 0 : right.least);
    }
    return sum;
}

static Magnitudes of_product(Magnitudes left, Magnitudes right) {
    Magnitudes product = magnitudes_join(left, right);
    product.least = left.least * right.least;
    product.most = left.most * right.most;
    return product;
}

static Magnitudes negated(Magnitudes x) {
    x.has_negative = true;
    return x;
}

static Magnitudes exactly_after(Op op, Magnitudes left, Magnitudes right, double epsilon) {
    switch (op) {
    case OP_CAST:
        return left;
    case OP_NEGATE:
        return negated(left);
    case OP_SQRT:
        return (Magnitudes){left.are_finite && !left.has_negative, left.has_zero, false, sqrt(left.least),
                            sqrt(left.most)};
    case OP_ADD:
        return of_sum(left, right, epsilon);
    case OP_SUBTRACT:
        return of_sum(left, negated(right), epsilon);
    case OP_MULTIPLY:
        return of_product(left, right);
    case OP_DIVIDE:
        return of_product(left, (Magnitudes){right.are_finite && !right.has_zero, false, right.has_negative,
                                             1 / right.most, 1 / right.least});
    default:
        return (Magnitudes){0};
    }
}

Magnitudes magnitudes_after(Op op, DType dtype, Magnitudes left, Magnitudes right) {
    bool is_double = dtype == DTYPE_F64, is_narrow = dtype == DTYPE_F16;
    Magnitudes result = exactly_after(op, left, right, is_double ? DBL_EPSILON : FLT_EPSILON);
    double smallest = is_double ? DBL_MIN : is_narrow ? 0x1p-14 : FLT_MIN;
    /* Half of the largest number leaves room for rounding. */
    result.are_finite &= result.least >= smallest && result.most <= 2 / smallest;
    return result;
}
