#include "scalar/scalar.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static Scalar real(double value) {
    return (Scalar){.real = value};
}

static Scalar integer(int64_t value) {
    return (Scalar){.integer = value};
}

static int bit_width(DType dtype) {
    return dtype == DTYPE_BOOL ? 1 : 8 * dtype_bytes(dtype);
}

static bool is_signed(DType dtype) {
    return dtype_class(dtype) == CLASS_SIGNED;
}

/* Sixteen-bit floats. */

typedef struct {
    int fraction_bits, bias;
} HalfFormat;

static HalfFormat half_format(DType dtype) {
    return dtype == DTYPE_F16 ? (HalfFormat){10, 15} : (HalfFormat){7, 127};
}

static uint16_t encode_half(double value, HalfFormat format) {
    unsigned sign = signbit(value) ? 0x8000 : 0;
    unsigned infinity = (2u * format.bias + 1) << format.fraction_bits;
    if (isnan(value))
        return sign | infinity | 1u << (format.fraction_bits - 1);
    double magnitude = fabs(value);
    if (magnitude >= ldexp(1, format.bias + 1))
        return sign | infinity;
    int lowest = 1 - format.bias;
    int exponent = magnitude < ldexp(1, lowest) ? lowest : ilogb(magnitude);
    /* The significand's leading bit adds one to the exponent field, and rounding up carries into it. */
    unsigned significand = (unsigned)nearbyint(ldexp(magnitude, format.fraction_bits - exponent));
    return sign | (((unsigned)(exponent - lowest) << format.fraction_bits) + significand);
}

static double decode_half(uint16_t bits, HalfFormat format) {
    int one = 1 << format.fraction_bits;
    int fraction = bits & (one - 1), field = (bits & 0x7fff) >> format.fraction_bits;
    double magnitude;
    if (field == 2 * format.bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    else
        magnitude = ldexp(field ? one + fraction : 2 * fraction, field - format.bias - format.fraction_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* Conversions. */

static Scalar round_to(double value, DType dtype) {
    if (dtype_is_half(dtype))
        return real(decode_half(encode_half(value, half_format(dtype)), half_format(dtype)));
    return real(dtype == DTYPE_F32 ? (float)value : value);
}

static Scalar wrap_to(uint64_t bits, DType dtype) {
    int unused = 64 - bit_width(dtype);
    return integer(is_signed(dtype) ? (int64_t)(bits << unused) >> unused : (int64_t)(bits << unused >> unused));
}

static Scalar largest(DType dtype) {
    return integer((int64_t)(UINT64_MAX >> (64 - bit_width(dtype)) >> is_signed(dtype)));
}

static Scalar smallest(DType dtype) {
    return integer(is_signed(dtype) ? -largest(dtype).integer - 1 : 0);
}

static Scalar saturate_to(double value, DType dtype) {
    if (isnan(value))
        return integer(0);
    if (value >= ldexp(1, bit_width(dtype) - is_signed(dtype)))
        return largest(dtype);
    if (value <= (double)smallest(dtype).integer)
        return smallest(dtype);
    return integer(is_signed(dtype) ? (int64_t)value : (int64_t)(uint64_t)value);
}

static Scalar integer_to_float(int64_t value, DType from, DType to) {
    bool negative = is_signed(from) && value < 0;
    uint64_t magnitude = negative ? -(uint64_t)value : (uint64_t)value;
    /* Keep the bits that a double cannot hold as one sticky bit, so that the value is rounded only once. */
    const uint64_t lost = (1 << 11) - 1;
    if (to != DTYPE_F64 && magnitude >> 53 && magnitude & lost)
        magnitude = (magnitude & ~lost) | (lost + 1);
    return round_to(negative ? -(double)magnitude : (double)magnitude, to);
}

Scalar scalar_cast(Scalar value, DType from, DType to) {
    if (to == DTYPE_BOOL)
        return integer(dtype_is_float(from) ? value.real != 0 : value.integer != 0);
    if (dtype_is_float(from))
        return dtype_is_float(to) ? round_to(value.real, to) : saturate_to(value.real, to);
    return dtype_is_float(to) ? integer_to_float(value.integer, from, to) : wrap_to((uint64_t)value.integer, to);
}

Scalar scalar_bitcast(Scalar value, DType from, DType to) {
    char bytes[sizeof value] = {0};
    scalar_write(bytes, 0, from, value);
    return scalar_read(bytes, 0, to);
}

/* Arithmetic. */

static double real_modulo(double x, double y) {
    double remainder = fmod(x, y);
    if (remainder == 0)
        return copysign(0, y);
    return (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

/* Agrees with real_modulo, which floor(x / y) does not: 1 // 0.1 is 9. */
static double real_floor_divide(double x, double y) {
    if (y == 0)
        return x / y;
    double remainder = fmod(x, y);
    double quotient = round((x - remainder) / y) - (remainder != 0 && (remainder < 0) != (y < 0));
    return quotient == 0 ? copysign(0, x / y) : quotient;
}

static double (*const real_functions[OP_COUNT])(double) = {
    [OP_ABS] = fabs,  [OP_FLOOR] = floor, [OP_CEIL] = ceil, [OP_ROUND] = nearbyint, [OP_SQRT] = sqrt,
    [OP_EXP] = exp,   [OP_EXPM1] = expm1, [OP_LOG] = log,   [OP_LOG1P] = log1p,     [OP_SIN] = sin,
    [OP_COS] = cos,   [OP_TAN] = tan,     [OP_ASIN] = asin, [OP_ACOS] = acos,       [OP_ATAN] = atan,
    [OP_TANH] = tanh, [OP_ERF] = erf,
};

/* A double has over twice a float's digits, so rounding its sum, product, quotient or root gives the float's. */
static double apply_real(Op op, double x, double y) {
    switch (op) {
    case OP_NEGATE:
        return -x;
    case OP_SIGN:
        return isnan(x) ? x : (x > 0) - (x < 0);
    case OP_ABS_SLOPE:
        return (x > 0) - (x < 0);
    case OP_ADD:
        return x + y;
    case OP_SUBTRACT:
        return x - y;
    case OP_MULTIPLY:
        return x * y;
    case OP_DIVIDE:
        return x / y;
    case OP_FLOOR_DIVIDE:
        return real_floor_divide(x, y);
    case OP_MODULO:
        return real_modulo(x, y);
    case OP_POWER:
        return pow(x, y);
    case OP_ATAN2:
        return atan2(x, y);
    case OP_MINIMUM:
        return x < y || isnan(x) ? x : y;
    case OP_MAXIMUM:
        return x > y || isnan(x) ? x : y;
    default:
        assert(real_functions[op]);
        return real_functions[op](x);
    }
}

static bool is_less(DType dtype, Scalar left, Scalar right) {
    if (dtype_is_float(dtype))
        return left.real < right.real;
    return is_signed(dtype) ? left.integer < right.integer : (uint64_t)left.integer < (uint64_t)right.integer;
}

static bool compare(Op op, DType dtype, Scalar left, Scalar right) {
    if (op == OP_NONNEGATIVE)
        return left.integer >= 0;
    bool equal = dtype_is_float(dtype) ? left.real == right.real : left.integer == right.integer;
    if (op == OP_EQUAL || op == OP_NOT_EQUAL)
        return equal == (op == OP_EQUAL);
    return is_less(dtype, left, right) || (equal && op == OP_LESS_EQUAL);
}

static uint64_t integer_floor_divide(DType dtype, int64_t x, int64_t y) {
    if (y == 0)
        return 0;
    if (!is_signed(dtype))
        return (uint64_t)x / (uint64_t)y;
    if (y == -1)
        return -(uint64_t)x;
    return (uint64_t)(x / y - (x % y != 0 && (x < 0) != (y < 0)));
}

static uint64_t integer_power(DType dtype, uint64_t base, uint64_t exponent) {
    if (is_signed(dtype) && (int64_t)exponent < 0 && base != 1 && base != UINT64_MAX)
        return 0;
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            power *= base;
    return power;
}

/* Works on unsigned bits, where overflow wraps. */
static uint64_t apply_integer(Op op, DType dtype, Scalar left, Scalar right) {
    uint64_t x = (uint64_t)left.integer, y = (uint64_t)right.integer;
    bool negative = is_signed(dtype) && left.integer < 0;
    switch (op) {
    case OP_NEGATE:
        return -x;
    case OP_NOT:
        return ~x;
    case OP_ABS:
        return negative ? -x : x;
    case OP_SIGN:
        return negative ? UINT64_MAX : x != 0;
    case OP_ADD:
        return x + y;
    case OP_SUBTRACT:
        return x - y;
    case OP_MULTIPLY:
        return x * y;
    case OP_FLOOR_DIVIDE:
        return integer_floor_divide(dtype, left.integer, right.integer);
    case OP_MODULO:
        return y ? x - y * integer_floor_divide(dtype, left.integer, right.integer) : 0;
    case OP_POWER:
        return integer_power(dtype, x, y);
    case OP_MINIMUM:
        return is_less(dtype, left, right) ? x : y;
    case OP_MAXIMUM:
        return is_less(dtype, left, right) ? y : x;
    case OP_AND:
        return x & y;
    case OP_OR:
        return x | y;
    case OP_XOR:
        return x ^ y;
    case OP_SHIFT_LEFT:
        return y < 64 ? x << y : 0;
    default:
        assert(op == OP_SHIFT_RIGHT);
        if (negative)
            return y < 64 ? ~(~x >> y) : UINT64_MAX;
        return y < 64 ? x >> y : 0;
    }
}

Scalar scalar_apply(Op op, DType dtype, Scalar left, Scalar right) {
    if (op == OP_DETACH)
        return left;
    if (op_info[op].flags & OP_COMPARES)
        return integer(compare(op, dtype, left, right));
    if (dtype_is_float(dtype))
        return round_to(apply_real(op, left.real, right.real), dtype);
    return wrap_to(apply_integer(op, dtype, left, right), dtype);
}

Scalar scalar_identity(Op reducer, DType dtype) {
    switch (reducer) {
    case OP_MULTIPLY:
        return scalar_cast(integer(1), DTYPE_I64, dtype);
    case OP_MINIMUM:
        return dtype_is_float(dtype) ? real(INFINITY) : largest(dtype);
    case OP_MAXIMUM:
        return dtype_is_float(dtype) ? real(-INFINITY) : smallest(dtype);
    case OP_AND:
        return wrap_to(UINT64_MAX, dtype);
    default:
        return scalar_cast(integer(0), DTYPE_I64, dtype);
    }
}

/* Memory. Elements need not be aligned. */

typedef union {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} Element;

Scalar scalar_read(const void *elements, int64_t position, DType dtype) {
    int bytes = dtype_bytes(dtype);
    Element element = {.u64 = 0};
    memcpy(&element, (const char *)elements + position * bytes, (size_t)bytes);
    if (dtype == DTYPE_BOOL)
        return integer(element.u8 != 0);
    if (dtype_is_half(dtype))
        return real(decode_half(element.u16, half_format(dtype)));
    if (dtype_is_float(dtype))
        return real(dtype == DTYPE_F32 ? element.f32 : element.f64);
    return wrap_to(bytes == 1 ? element.u8 : bytes == 2 ? element.u16 : bytes == 4 ? element.u32 : element.u64, dtype);
}

static Element encode(Scalar value, DType dtype) {
    if (dtype_is_half(dtype))
        return (Element){.u16 = encode_half(value.real, half_format(dtype))};
    if (dtype_is_float(dtype))
        return dtype == DTYPE_F32 ? (Element){.f32 = (float)value.real} : (Element){.f64 = value.real};
    switch (dtype_bytes(dtype)) {
    case 1:
        return (Element){.u8 = (uint8_t)value.integer};
    case 2:
        return (Element){.u16 = (uint16_t)value.integer};
    case 4:
        return (Element){.u32 = (uint32_t)value.integer};
    default:
        return (Element){.u64 = (uint64_t)value.integer};
    }
}

void scalar_write(void *elements, int64_t position, DType dtype, Scalar value) {
    int bytes = dtype_bytes(dtype);
    Element element = encode(value, dtype);
    memcpy((char *)elements + position * bytes, &element, (size_t)bytes);
}
