/* Selects a shuffle: one instruction with an immediate if there is one, and otherwise those that take a table.
 * Every shuffle is seen as one of 4-byte words. A group is the four words in 16 bytes. */
#include "codegen/x86/selector.h"

typedef struct {
    Operand sources[2];
    int count;
    int picks[MOST_LANES];
} Shuffle;

/* vpermpd with this swaps the middle two of its four lanes. */
enum { SWAP_MIDDLE = 0xD8 };

static int source_of(const Shuffle *shuffle, int word) {
    return shuffle->picks[word] / shuffle->count;
}

static int word_of(const Shuffle *shuffle, int word) {
    return shuffle->picks[word] % shuffle->count;
}

/* Each function below that returns an operation gives one without a mnemonic if it cannot do the shuffle. */

static Operation of_sources(const Shuffle *shuffle, ZydisMnemonic mnemonic, int first_word, int second_word,
                            Operand last) {
    return (Operation){OPERATION(mnemonic, shuffle->sources[source_of(shuffle, first_word)],
                                 or_memory(shuffle->sources[source_of(shuffle, second_word)]), last)};
}

/* Every group is shuffled within itself, and in the same way. */
static Operation within_groups(const Shuffle *shuffle) {
    int places = 0;
    for (int n = 0; n < shuffle->count; n++) {
        if (word_of(shuffle, n % 4) >= 4 || shuffle->picks[n] != shuffle->picks[n % 4] + n / 4 * 4)
            return (Operation){0};
        places |= word_of(shuffle, n % 4) << n % 4 * 2;
    }
    if (source_of(shuffle, 0) == source_of(shuffle, 1) && source_of(shuffle, 2) == source_of(shuffle, 3))
        return of_sources(shuffle, M(VSHUFPS), 0, 2, immediate(places));
    bool alternates = source_of(shuffle, 0) == source_of(shuffle, 2) && source_of(shuffle, 1) == source_of(shuffle, 3);
    if (alternates && (places == 0x50 || places == 0xFA))
        return of_sources(shuffle, places == 0x50 ? M(VUNPCKLPS) : M(VUNPCKHPS), 0, 1, (Operand){0});
    return (Operation){0};
}

static bool moves_whole_runs(const Shuffle *shuffle, int length) {
    for (int n = 0; n < shuffle->count; n++)
        if (shuffle->picks[n] != shuffle->picks[n - n % length] / length * length + n % length)
            return false;
    return true;
}

static Operation of_whole_groups(const Selector *selector, const Shuffle *shuffle) {
    int groups = shuffle->count / 4, places = 0;
    if (groups == 1 || !moves_whole_runs(shuffle, 4))
        return (Operation){0};
    if (!selector->has_avx512)
        return of_sources(shuffle, M(VPERM2F128), 0, 4,
                          immediate(word_of(shuffle, 0) / 4 | (word_of(shuffle, 4) / 4 + 2) << 4));
    for (int group = 0; group < groups; group++) {
        if (source_of(shuffle, 4 * group) != source_of(shuffle, 2 * group < groups ? 0 : shuffle->count / 2))
            return (Operation){0};
        places |= word_of(shuffle, 4 * group) / 4 << group * groups / 2;
    }
    return of_sources(shuffle, M(VSHUFF32X4), 0, shuffle->count / 2, immediate(places));
}

static Operand table_of(Selector *selector, const Shuffle *shuffle) {
    uint8_t bytes[4 * MOST_LANES] = {0};
    for (int n = 0; n < shuffle->count; n++)
        bytes[4 * n] = (uint8_t)shuffle->picks[n];
    return constant_bytes(selector, vector_shape(4 * shuffle->count), bytes);
}

static Operand of_one_source(Selector *selector, const Shuffle *shuffle) {
    Operand source = shuffle->sources[0];
    if (shuffle->count != 8 || !moves_whole_runs(shuffle, 2))
        return DEFINE(selector, shape_like(source), M(VPERMPS), table_of(selector, shuffle), or_memory(source));
    int places = 0;
    for (int n = 0; n < 4; n++)
        places |= shuffle->picks[2 * n] / 2 << 2 * n;
    return DEFINE(selector, shape_like(source), M(VPERMPD), or_memory(source), immediate(places));
}

static Operand select_words(Selector *selector, const Shuffle *shuffle);

/* AVX2 has no general shuffle of two sources. */

static int with_middle_swapped(int word) {
    return (word & ~6) | (word & 2) << 1 | (word & 4) >> 1;
}

/* Moves each source's words to their places, and blends the two. */
static Operand by_blending(Selector *selector, const Shuffle *shuffle) {
    Operand moved[2];
    int bits = 0;
    for (int side = 0; side < 2; side++) {
        Shuffle own = {{shuffle->sources[side], shuffle->sources[side]}, shuffle->count, {0}};
        bool moves = false;
        for (int n = 0; n < shuffle->count; n++) {
            own.picks[n] = source_of(shuffle, n) == side ? word_of(shuffle, n) : n;
            moves |= own.picks[n] != n;
            bits |= source_of(shuffle, n) << n;
        }
        moved[side] = moves ? select_words(selector, &own) : own.sources[0];
    }
    return DEFINE(selector, shape_like(moved[0]), M(VBLENDPS), moved[0], or_memory(moved[1]), immediate(bits));
}

/* Taking every other word is a shuffle within groups and then a swap. Zipping is the same in the other order. */
static Operand of_two_sources(Selector *selector, const Shuffle *shuffle) {
    if (shuffle->count < 8)
        return by_blending(selector, shuffle);
    Shape shape = shape_like(shuffle->sources[0]);
    Shuffle before = *shuffle, after = *shuffle;
    for (int n = 0; n < shuffle->count; n++) {
        before.picks[n] = shuffle->picks[with_middle_swapped(n)];
        after.picks[n] = with_middle_swapped(shuffle->picks[n]);
    }
    if (within_groups(&before).mnemonic)
        return DEFINE(selector, shape, M(VPERMPD), define(selector, shape, within_groups(&before)),
                      immediate(SWAP_MIDDLE));
    if (!within_groups(&after).mnemonic)
        return by_blending(selector, shuffle);
    for (int side = 0; side < 2; side++)
        after.sources[side] = DEFINE_ONCE(selector, shape, M(VPERMPD), shuffle->sources[side], immediate(SWAP_MIDDLE));
    return define(selector, shape, within_groups(&after));
}

static Operand select_words(Selector *selector, const Shuffle *shuffle) {
    Operation single = within_groups(shuffle);
    if (!single.mnemonic)
        single = of_whole_groups(selector, shuffle);
    if (single.mnemonic)
        return define(selector, shape_like(shuffle->sources[0]), single);
    bool uses_second = false;
    for (int n = 0; n < shuffle->count; n++)
        uses_second |= source_of(shuffle, n);
    if (!uses_second)
        return of_one_source(selector, shuffle);
    if (!selector->has_avx512)
        return of_two_sources(selector, shuffle);
    return UPDATE(selector, table_of(selector, shuffle), M(VPERMI2PS), shuffle->sources[0],
                  or_memory(shuffle->sources[1]));
}

Operand select_shuffle(Selector *selector, const Value *value) {
    int words = dtype_bytes(value->type.dtype) / 4;
    Shuffle shuffle = {.count = value->type.lanes * words};
    for (int side = 0; side < 2; side++)
        shuffle.sources[side] = register_for(selector, value->operands.items[side]);
    for (int n = 0; n < shuffle.count; n++)
        shuffle.picks[n] = (int)value->numbers[n / words] * words + n % words;
    return select_words(selector, &shuffle);
}

Operand select_lookup(Selector *selector, const Value *lookup) {
    Operand table = register_for(selector, lookup->operands.items[0]);
    Operand indices = register_for(selector, lookup->operands.items[1]);
    return DEFINE(selector, shape_like(table), M(VPERMPS), indices, or_memory(table));
}
