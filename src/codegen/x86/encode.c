/* Turns operations on real registers into bytes with Zydis.
 * The code is a jump, the constants, the function with its frame, and then what rarely runs. */
#include "codegen/x86/machine.h"

enum { PAGE_BYTES = 4096 };

static const int callee_saved[] = {RBX, RBP, R12, R13, R14, R15};

typedef struct {
    size_t end; /* Its last four bytes are its distance. */
    int64_t label;
} LongJump;

typedef struct {
    Machine *machine;
    Text bytes;
    MachineCode code;
    size_t *labels; /* Their offsets, or 0 until they are placed. */
    LIST(LongJump) long_jumps;
} Encoder;

/* Operands. */

static ZydisRegister register_of(const Virtual *real, int bytes) {
    if (real->bank == BANK_MASK)
        return ZYDIS_REGISTER_K0 + real->number;
    if (real->bank == BANK_VECTOR)
        return (bytes == 64   ? ZYDIS_REGISTER_ZMM0
                : bytes == 32 ? ZYDIS_REGISTER_YMM0
                              : ZYDIS_REGISTER_XMM0) +
               real->number;
    if (bytes == 1) /* AH to BH come between BL and SPL. */
        return ZYDIS_REGISTER_AL + real->number + (real->number < RSP ? 0 : 4);
    return (bytes == 8 ? ZYDIS_REGISTER_RAX : bytes == 4 ? ZYDIS_REGISTER_EAX : ZYDIS_REGISTER_AX) + real->number;
}

static void add_register(ZydisEncoderRequest *request, ZydisRegister name) {
    request->operands[request->operand_count++] = (ZydisEncoderOperand){ZYDIS_OPERAND_TYPE_REGISTER, .reg.value = name};
}

static void add_operand(ZydisEncoderRequest *request, const Operand *operand) {
    static const ZydisBroadcastMode broadcasts[] = {[2] = ZYDIS_BROADCAST_MODE_1_TO_2,
                                                    [4] = ZYDIS_BROADCAST_MODE_1_TO_4,
                                                    [8] = ZYDIS_BROADCAST_MODE_1_TO_8,
                                                    [16] = ZYDIS_BROADCAST_MODE_1_TO_16};
    if (operand->kind == OPERAND_REGISTER) {
        add_register(request, register_of(operand->base, operand->bytes));
        return;
    }
    ZydisEncoderOperand *added = &request->operands[request->operand_count++];
    if (operand->kind == OPERAND_IMMEDIATE) {
        *added = (ZydisEncoderOperand){ZYDIS_OPERAND_TYPE_IMMEDIATE, .imm.s = operand->number};
        return;
    }
    *added = (ZydisEncoderOperand){ZYDIS_OPERAND_TYPE_MEMORY, .mem.displacement = operand->number};
    added->mem.size = (ZyanU16)operand->bytes;
    added->mem.base = operand->kind == OPERAND_POOL ? ZYDIS_REGISTER_RIP : register_of(operand->base, 8);
    if (operand->index) {
        added->mem.index = register_of(operand->index, operand->index_bytes);
        added->mem.scale = operand->scale;
    }
    if (operand->broadcast_lanes)
        request->evex.broadcast = broadcasts[operand->broadcast_lanes];
}

/* Instructions. */

static bool try_request(Encoder *encoder, ZydisEncoderRequest *request) {
    char bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    ZyanUSize length = sizeof bytes;
    request->machine_mode = ZYDIS_MACHINE_MODE_LONG_64;
    if (ZYAN_FAILED(ZydisEncoderEncodeInstruction(request, bytes, &length)))
        return false;
    for (int n = 0; n < request->operand_count; n++)
        if (request->operands[n].type == ZYDIS_OPERAND_TYPE_MEMORY &&
            request->operands[n].mem.base == ZYDIS_REGISTER_RIP) {
            request->operands[n].mem.displacement -= (int64_t)(encoder->bytes.length + length);
            if (ZYAN_FAILED(ZydisEncoderEncodeInstruction(request, bytes, &length)))
                return false;
        }
    text_append(&encoder->bytes, bytes, length);
    return true;
}

/* Zydis wants a mask operand for each AVX-512 form that can have one, and k0 stands for none. */
static bool try_operation(Encoder *encoder, const Operation *operation, bool with_mask) {
    ZydisEncoderRequest request = {.mnemonic = operation->mnemonic, .evex.zeroing_mask = operation->zeroes};
    request.allowed_encodings = ZYDIS_ENCODABLE_ENCODING_LEGACY | ZYDIS_ENCODABLE_ENCODING_VEX;
    if (encoder->machine->has_avx512)
        request.allowed_encodings |= ZYDIS_ENCODABLE_ENCODING_EVEX;
    for (int n = 0; n < MOST_OPERANDS && operation->operands[n].kind; n++) {
        add_operand(&request, &operation->operands[n]);
        if (n == 0 && with_mask)
            add_register(&request, ZYDIS_REGISTER_K0 + (operation->mask ? operation->mask->number : 0));
    }
    if (operation->mnemonic == M(VBLENDVPS))
        request.operands[3].reg.is4 = true;
    return try_request(encoder, &request);
}

static bool needs_avx512(const Operation *operation) {
    for (const Operand *operand = operation->operands; operand < operation->operands + MOST_OPERANDS; operand++)
        if (operand->broadcast_lanes ||
            (operand->kind == OPERAND_REGISTER && (operand->bytes == 64 || operand->base->number >= 16)))
            return true;
    return operation->mask;
}

static void encode_plain(Encoder *encoder, const Operation *operation) {
    bool with_mask = needs_avx512(operation);
    if (try_operation(encoder, operation, with_mask) ||
        (encoder->machine->has_avx512 && !operation->mask && try_operation(encoder, operation, !with_mask)))
        return;
    fail(encoder->machine->context, NOWHERE, "x86's `%s` does not take the operands that this target needs of it",
         ZydisMnemonicGetString(operation->mnemonic));
}

#define ENCODE(encoder, name, ...) encode_plain(encoder, &(Operation){OPERATION(name, __VA_ARGS__)})

/* Jumps. */

static void encode_jump(Encoder *encoder, ZydisMnemonic mnemonic, int64_t label) {
    enum { SHORT_JUMP_BYTES = 2 };
    int64_t back = (int64_t)encoder->labels[label] - (int64_t)(encoder->bytes.length + SHORT_JUMP_BYTES);
    bool is_short = encoder->labels[label] && back >= INT8_MIN && back < 0;
    ZydisEncoderRequest request = {.mnemonic = mnemonic,
                                   .branch_type = is_short ? ZYDIS_BRANCH_TYPE_SHORT : ZYDIS_BRANCH_TYPE_NEAR,
                                   .branch_width = is_short ? ZYDIS_BRANCH_WIDTH_8 : ZYDIS_BRANCH_WIDTH_32};
    add_operand(&request, &(Operand){OPERAND_IMMEDIATE, .number = is_short ? back : 0});
    try_request(encoder, &request);
    if (!is_short)
        PUSH(encoder->machine->arena, &encoder->long_jumps, (LongJump){encoder->bytes.length, label});
}

static void place_label(Encoder *encoder, const Operation *label) {
    char padding[64];
    size_t length = -encoder->bytes.length % (size_t)label->operands[1].number;
    ZydisEncoderNopFill(padding, length);
    text_append(&encoder->bytes, padding, length);
    encoder->labels[label->operands[0].number] = encoder->bytes.length;
}

static void patch_jumps(Encoder *encoder) {
    FOR_EACH (jump, encoder->long_jumps)
        for (size_t n = 0; n < 4; n++)
            encoder->bytes.bytes[jump->end - 4 + n] = (char)((encoder->labels[jump->label] - jump->end) >> 8 * n);
}

/* The function. */

static void encode_all(Encoder *encoder, Operations operations) {
    FOR_EACH (operation, operations) {
        if (operation->kind == OPERATION_LABEL)
            place_label(encoder, operation);
        if (operation->note)
            PUSH(encoder->machine->arena, &encoder->code.notes, (CodeNote){encoder->bytes.length, operation->note});
        if (operation->kind == OPERATION_LABEL)
            continue;
        if (operation->operands[0].kind == OPERAND_LABEL)
            encode_jump(encoder, operation->mnemonic, operation->operands[0].number);
        else
            encode_plain(encoder, operation);
    }
}

static Operand general(const Encoder *encoder, int number) {
    return real_register(encoder->machine, BANK_GENERAL, number, 8);
}

/* A large frame is touched page by page, so that it cannot step over the guard of a thread's stack. */
static void open_frame(Encoder *encoder) {
    Machine *machine = encoder->machine;
    for (int n = 0; n < COUNT_OF(callee_saved); n++)
        ENCODE(encoder, M(PUSH), general(encoder, callee_saved[n]));
    ENCODE(encoder, M(MOV), general(encoder, RAX), general(encoder, RSP));
    ENCODE(encoder, M(AND), general(encoder, RSP), immediate(-64));
    for (int left = (machine->frame_bytes + 63) / 64 * 64; left > 0; left -= PAGE_BYTES) {
        ENCODE(encoder, M(SUB), general(encoder, RSP), immediate(left < PAGE_BYTES ? left : PAGE_BYTES));
        ENCODE(encoder, M(MOV), in_frame(machine, left <= PAGE_BYTES ? FRAME_CALLERS_STACK : 0, 8),
               general(encoder, RAX));
    }
}

static void close_frame(Encoder *encoder) {
    ENCODE(encoder, M(VZEROUPPER), {0});
    ENCODE(encoder, M(MOV), general(encoder, RSP), in_frame(encoder->machine, FRAME_CALLERS_STACK, 8));
    for (int n = COUNT_OF(callee_saved); n--;)
        ENCODE(encoder, M(POP), general(encoder, callee_saved[n]));
    ENCODE(encoder, M(RET), {0});
}

MachineCode encode_operations(Machine *machine) {
    int start = machine->label_count++;
    Encoder encoder = {machine, .bytes.arena = machine->arena,
                       .labels = NEW_ARRAY(machine->arena, size_t, machine->label_count)};
    encode_jump(&encoder, M(JMP), start);
    text_append(&encoder.bytes, machine->pool.bytes + encoder.bytes.length,
                machine->pool.length - encoder.bytes.length);
    encoder.code.instructions_start = encoder.labels[start] = encoder.bytes.length;
    open_frame(&encoder);
    encode_all(&encoder, machine->operations);
    close_frame(&encoder);
    encode_all(&encoder, machine->rare_operations);
    patch_jumps(&encoder);
    encoder.code.bytes = (const uint8_t *)encoder.bytes.bytes;
    encoder.code.length = encoder.bytes.length;
    return encoder.code;
}
