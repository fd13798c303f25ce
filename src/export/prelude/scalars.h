/* What sizes, loop counts and checks need beyond C's operators. Every operation is total, as it is in the kernels. */

#define HELPER static __attribute__((unused))

#define SAME_BITS(From, To, value)                                                                                     \
    (((union {                                                                                                         \
         From from;                                                                                                    \
         To to;                                                                                                        \
     }){(From)(value)})                                                                                                \
         .to)

HELPER uint64_t bits_at(const void *address, size_t bytes) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, address, bytes);
    return bits;
}

HELPER int64_t integer_quotient(int64_t x, int64_t y) {
    if (y == 0 || y == -1)
        return y ? (int64_t)(0 - (uint64_t)x) : 0;
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

HELPER int64_t integer_remainder(int64_t x, int64_t y) {
    return y ? (int64_t)((uint64_t)x - (uint64_t)y * (uint64_t)integer_quotient(x, y)) : 0;
}

HELPER uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_signed) {
    uint64_t power = !is_signed || (int64_t)exponent >= 0 || base == 1 || base == UINT64_MAX;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

HELPER int64_t saturated(double x, int64_t least, int64_t most) {
    if (x != x)
        return 0;
    return x >= (double)most ? most : x <= (double)least ? least : (int64_t)x;
}

HELPER double real_remainder(double x, double y) {
    double rest = __builtin_fmod(x, y);
    if (rest == 0)
        return __builtin_copysign(0, y);
    return (rest < 0) != (y < 0) ? rest + y : rest;
}

HELPER double real_quotient(double x, double y) {
    if (y == 0)
        return x / y;
    double rest = __builtin_fmod(x, y), whole = __builtin_round((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
    return whole == 0 ? __builtin_copysign(0, x / y) : whole;
}

HELPER uint16_t half_to_bits(double x, int fraction_bits, int bias) {
    unsigned sign = __builtin_signbit(x) ? 0x8000 : 0, infinity = (2u * bias + 1) << fraction_bits;
    double size = __builtin_fabs(x);
    if (!(size < __builtin_ldexp(1, bias + 1)))
        return sign | infinity | (x != x) << (fraction_bits - 1);
    int exponent = size < __builtin_ldexp(1, 1 - bias) ? 1 - bias : __builtin_ilogb(size);
    unsigned significand = (unsigned)__builtin_nearbyint(__builtin_ldexp(size, fraction_bits - exponent));
    return sign | (((unsigned)(exponent - 1 + bias) << fraction_bits) + significand);
}

HELPER double half_of_bits(uint16_t bits, int fraction_bits, int bias) {
    int one = 1 << fraction_bits, fraction = bits & (one - 1), field = (bits & 0x7fff) >> fraction_bits;
    double size = __builtin_ldexp(field ? one + fraction : 2 * fraction, field - bias - fraction_bits);
    if (field == 2 * bias + 1)
        size = fraction ? __builtin_nan("") : __builtin_inf();
    return bits & 0x8000 ? -size : size;
}
