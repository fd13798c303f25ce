/* Selects loads and stores. */
#include "codegen/x86/selector.h"

/* Loads. */

static Operand load_scalar(Selector *selector, const Value *load, Operand memory) {
    ZydisMnemonic mnemonic = M(MOV);
    if (dtype_is_float(load->type.dtype))
        mnemonic = SCALAR_FORM(load->type, VMOV);
    else if (memory.bytes < 4)
        mnemonic = dtype_class(load->stored) == CLASS_SIGNED ? M(MOVSX) : M(MOVZX);
    return DEFINE(selector, register_shape(selector, load->type), mnemonic, memory);
}

static Operand load_scalar_if(Selector *selector, const Value *load, Operand memory) {
    Shape shape = register_shape(selector, load->type);
    Region *region = NEW(selector->arena, Region);
    region->condition = set_flags(selector, operand_of(load, ACCESS_MASK));
    Operations *outer = selector->operations;
    selector->operations = &region->body;
    Phi phi = {new_virtual(selector->machine, shape.bank, shape.bytes), load_scalar(selector, load, memory).base,
               constant_of(selector, shape, 8, 0).base, NULL};
    selector->operations = outer;
    PUSH(selector->arena, &region->phis, phi);
    append(selector, (Operation){OPERATION_IF, .region = region});
    return in_register(phi.result, shape.bytes);
}

static ZydisMnemonic vector_load_form(const Value *load) {
    bool is_signed = dtype_class(load->stored) == CLASS_SIGNED;
    if (dtype_bytes(load->stored) == 1)
        return is_signed ? M(VPMOVSXBD) : M(VPMOVZXBD);
    if (dtype_bytes(load->stored) == 2)
        return is_signed ? M(VPMOVSXWD) : M(VPMOVZXWD);
    return PACKED_FORM(load->type, VMOVU);
}

Operand select_load(Selector *selector, const Value *load) {
    const Value *mask = operand_of(load, ACCESS_MASK);
    Shape shape = register_shape(selector, load->type);
    Operand memory = memory_for(selector, load, load->type.lanes * dtype_bytes(load->stored));
    if (load->type.lanes == 1)
        return mask ? load_scalar_if(selector, load, memory) : load_scalar(selector, load, memory);
    if (!mask)
        return DEFINE(selector, shape, vector_load_form(load), memory);
    Operand lanes = mask_for(selector, mask, load->type);
    if (!selector->has_avx512)
        return DEFINE(selector, shape, PACKED_FORM(load->type, VMASKMOV), lanes, memory);
    return define(selector, shape,
                  (Operation){OPERATION(vector_load_form(load), memory), .mask = lanes.base, .zeroes = true});
}

/* A gather or a scatter clears its mask, and so gets a copy. */
static Operand spare_mask(Selector *selector, const Value *access, Type type) {
    Operand mask = or_memory(mask_for(selector, operand_of(access, ACCESS_MASK), type));
    return DEFINE(selector, shape_like(mask), selector->has_avx512 ? M(KMOVW) : M(VMOVUPS), mask);
}

Operand select_gather(Selector *selector, const Value *gather) {
    Shape shape = register_shape(selector, gather->type);
    Operand memory = memory_for(selector, gather, dtype_bytes(gather->stored)),
            mask = spare_mask(selector, gather, gather->type);
    bool has_long_indices = operand_of(gather, ACCESS_INDEX)->type.dtype == DTYPE_I64;
    Operation operation = {
        OPERATION(has_long_indices ? PACKED_FORM(gather->type, VGATHERQ) : PACKED_FORM(gather->type, VGATHERD), memory),
        .is_early = true};
    if (selector->has_avx512)
        operation.mask = mask.base;
    else
        operation.operands[1] = mask;
    return update(selector, constant_of(selector, shape, 4, 0), operation);
}

/* Stores. */

void select_scatter(Selector *selector, const Value *scatter) {
    const Value *value = operand_of(scatter, ACCESS_VALUE);
    Operand memory = memory_for(selector, scatter, dtype_bytes(scatter->stored)), lanes = register_for(selector, value);
    bool has_long_indices = operand_of(scatter, ACCESS_INDEX)->type.dtype == DTYPE_I64;
    append(selector, (Operation){OPERATION(has_long_indices ? PACKED_FORM(value->type, VSCATTERQ)
                                                            : PACKED_FORM(value->type, VSCATTERD),
                                           memory, lanes),
                                 .mask = spare_mask(selector, scatter, value->type).base});
}

/* Stores the bytes of a register from `first`, which is a multiple of how many there are. */
static void store_bytes(Selector *selector, Operand memory, Operand vector, int first) {
    static const ZydisMnemonic extracts[] = {[1] = M(VPEXTRB), [2] = M(VPEXTRW), [4] = M(VEXTRACTPS)};
    int bytes = memory.bytes, piece = bytes < 16 ? 16 : bytes;
    if (first >= piece && bytes >= 16) {
        ZydisMnemonic wide = bytes == 32 ? M(VEXTRACTF64X4) : M(VEXTRACTF32X4);
        APPEND(selector, selector->has_avx512 ? wide : M(VEXTRACTF128), memory, vector, immediate(first / bytes));
        return;
    }
    vector = piece_of(selector, vector, piece, first / piece);
    first %= piece;
    if (bytes >= 16)
        APPEND(selector, M(VMOVUPS), memory, vector);
    else if (bytes == 8)
        APPEND(selector, first ? M(VMOVHPS) : M(VMOVLPS), memory, vector);
    else if (bytes == 4 && !first)
        APPEND(selector, M(VMOVSS), memory, vector);
    else
        APPEND(selector, extracts[bytes], memory, vector, immediate(first / bytes));
}

static void store_scalar(Selector *selector, Operand memory, const Value *value) {
    APPEND(selector, dtype_is_float(value->type.dtype) ? SCALAR_FORM(value->type, VMOV) : M(MOV), memory,
           view(register_for(selector, value), memory.bytes));
}

/* Elements that are only copied need not be widened. */
static Operand narrow_lanes_to_store(Selector *selector, const Value *value, int size) {
    int bytes = value->type.lanes * size;
    if (!is_pending(selector, value, V_LOAD) || dtype_bytes(value->stored) != size)
        return narrowed_lanes(selector, value, size);
    return DEFINE(selector, vector_shape(bytes),
                  bytes == 4   ? M(VMOVD)
                  : bytes == 8 ? M(VMOVQ)
                               : M(VMOVUPS),
                  memory_for(selector, value, bytes));
}

void select_store(Selector *selector, const Value *store) {
    const Value *value = operand_of(store, ACCESS_VALUE), *mask = operand_of(store, ACCESS_MASK);
    int size = dtype_bytes(store->stored);
    Operand memory = memory_for(selector, store, store->lane_count * size);
    if (value->type.lanes == 1) {
        store_scalar(selector, memory, value);
    } else if (!mask) {
        Operand vector = size < 4 ? narrow_lanes_to_store(selector, value, size) : register_for(selector, value);
        store_bytes(selector, memory, vector, store->first_lane * size);
    } else if (selector->has_avx512) {
        ZydisMnemonic narrow = size == 1 ? M(VPMOVDB) : M(VPMOVDW);
        Operand vector = register_for(selector, value);
        append(selector, (Operation){OPERATION(size < 4 ? narrow : PACKED_FORM(value->type, VMOVU), memory, vector),
                                     .mask = mask_for(selector, mask, value->type).base});
    } else {
        Operand lanes = mask_for(selector, mask, value->type);
        APPEND(selector, PACKED_FORM(value->type, VMASKMOV), memory, lanes, register_for(selector, value));
    }
}
