/* Moves values between registers and memory, one at a time or as if all at once. */
#include "codegen/x86/allocator.h"

void add_real(Allocator *allocator, Operation operation) {
    PUSH(allocator->arena, allocator->out, operation);
}

void move_between(Allocator *allocator, Bank bank, Operand to, Operand from) {
    static const ZydisMnemonic forms[BANK_COUNT] = {
        [BANK_GENERAL] = M(MOV), [BANK_VECTOR] = M(VMOVAPS), [BANK_MASK] = M(KMOVW)};
    add_real(allocator, (Operation){OPERATION(forms[bank], to, from)});
}

static void make_constant(Allocator *allocator, int number, Virtual *constant, int bytes) {
    Machine *machine = allocator->machine;
    uint64_t bits = 0;
    bool is_zero = true;
    for (int n = constant->bytes; n--;) {
        bits = bits << 8 | constant->constant[n];
        is_zero &= !constant->constant[n];
    }
    if (constant->bank == BANK_GENERAL) {
        Operand to = real_register(machine, BANK_GENERAL, number, bits <= INT32_MAX ? 4 : 8);
        add_real(allocator, (Operation){OPERATION(M(MOV), to, immediate((int64_t)bits))});
    } else if (constant->bank == BANK_VECTOR && is_zero) {
        Operand to = real_register(machine, BANK_VECTOR, number, 16);
        add_real(allocator, (Operation){OPERATION(M(VXORPS), to, to, to)});
    } else {
        move_between(allocator, constant->bank, real_register(machine, constant->bank, number, bytes),
                     in_pool(machine, constant, bytes));
    }
}

void load_into(Allocator *allocator, int number, Virtual *virtual, int bytes) {
    if (virtual->constant && register_in(&allocator->now, virtual) < 0)
        make_constant(allocator, number, virtual, bytes);
    else
        move_between(allocator, virtual->bank, real_register(allocator->machine, virtual->bank, number, bytes),
                     place_of(allocator, virtual, bytes));
}

/* All at once. */

typedef struct {
    Bank bank;
    Operand to, from;
    Virtual *constant; /* If not NULL, it stands in place of `from`. */
} Move;

typedef LIST(Move) Moves;

static bool is_same_place(Operand first, Operand second) {
    return first.kind == second.kind && first.base == second.base && first.number == second.number;
}

static void plan_move(Allocator *allocator, Moves *moves, Operand to, Virtual *source) {
    Move move = {source->bank, to,
                 .constant = source->constant && register_in(&allocator->now, source) < 0 ? source : NULL};
    if (!move.constant)
        move.from = place_of(allocator, source, to.bytes);
    if (!is_same_place(move.to, move.from))
        PUSH(allocator->arena, moves, move);
}

static void make_move(Allocator *allocator, Move move) {
    Machine *machine = allocator->machine;
    if (move.to.kind == OPERAND_REGISTER && move.constant) {
        make_constant(allocator, move.to.base->number, move.constant, move.to.bytes);
        return;
    }
    if (move.to.kind == OPERAND_REGISTER || move.from.kind == OPERAND_REGISTER) {
        move_between(allocator, move.bank, move.to, move.from);
        return;
    }
    /* From memory to memory, by way of a register that is then put back. */
    int whole = move.bank == BANK_VECTOR ? (machine->has_avx512 ? 64 : 32) : move.to.bytes;
    int number = allocator->orders[move.bank][0];
    Operand borrowed = real_register(machine, move.bank, number, whole),
            kept = in_frame(machine, FRAME_BORROWED_REGISTER, whole);
    Operand carrier = real_register(machine, move.bank, number, move.to.bytes);
    move_between(allocator, move.bank, kept, borrowed);
    make_move(allocator, (Move){move.bank, carrier, move.from, move.constant});
    move_between(allocator, move.bank, move.to, carrier);
    move_between(allocator, move.bank, borrowed, kept);
}

static bool is_still_read(Moves moves, Operand place) {
    FOR_EACH (move, moves)
        if (is_same_place(move->from, place))
            return true;
    return false;
}

/* Only cycles are left. Saving what one move overwrites lets its whole cycle go. */
static void break_cycle(Allocator *allocator, Moves moves) {
    Move first = moves.items[0];
    FOR_EACH (move, moves)
        if (is_same_place(move->from, first.to)) {
            Operand temporary = in_frame(allocator->machine, FRAME_CYCLE_TEMPORARY, move->from.bytes);
            make_move(allocator, (Move){move->bank, temporary, move->from, NULL});
            move->from = temporary;
        }
}

static void make_moves(Allocator *allocator, Moves moves) {
    while (moves.count) {
        int ready = 0;
        while (ready < moves.count && is_still_read(moves, moves.items[ready].to))
            ready++;
        if (ready == moves.count) {
            break_cycle(allocator, moves);
            continue;
        }
        make_move(allocator, moves.items[ready]);
        moves.items[ready] = moves.items[--moves.count];
    }
}

void reconcile(Allocator *allocator, const Holdings *wanted, const Handover *handovers, int count, int region_start,
               int position) {
    Machine *machine = allocator->machine;
    uint32_t handed[BANK_COUNT] = {0};
    Moves moves = {0};
    for (const Handover *handover = handovers; handover < handovers + count; handover++) {
        Virtual *result = handover->result;
        int number = register_in(wanted, result);
        handed[result->bank] |= number < 0 ? 0 : 1u << number;
        plan_move(allocator, &moves,
                  number < 0 ? home_of(allocator, result, result->bytes)
                             : real_register(machine, result->bank, number, result->bytes),
                  handover->source);
    }
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        for (int number = 0; number < MOST_REGISTERS; number++) {
            Virtual *coming = wanted->holders[bank][number], *leaving = allocator->now.holders[bank][number];
            if (coming && !(handed[bank] >> number & 1))
                plan_move(allocator, &moves, real_register(machine, bank, number, coming->bytes), coming);
            if (!leaving || allocator->now.is_stored[bank] >> number & 1 || leaving->end <= position ||
                leaving->start >= region_start)
                continue;
            int destination = register_in(wanted, leaving);
            if (destination < 0 || wanted->is_stored[bank] >> destination & 1)
                plan_move(allocator, &moves, home_of(allocator, leaving, leaving->bytes), leaving);
        }
    make_moves(allocator, moves);
    allocator->now = *wanted;
}
