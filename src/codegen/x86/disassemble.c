/* Prints machine code in Intel's syntax. Addresses are offsets from the start of the kernel. */
#include "codegen/x86/x86.h"

#include <Zydis/Zydis.h>

void disassemble_x86(Text *text, const MachineCode *code) {
    ZydisDecoder decoder;
    ZydisFormatter formatter;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, 4);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    int note = 0;
    for (size_t offset = code->instructions_start; ZYAN_SUCCESS(
             ZydisDecoderDecodeFull(&decoder, code->bytes + offset, code->length - offset, &instruction, operands));
         offset += instruction.length) {
        char line[128];
        ZydisFormatterFormatInstruction(&formatter, &instruction, operands, instruction.operand_count_visible, line,
                                        sizeof line, offset, NULL);
        bool has_note = note < code->notes.count && code->notes.items[note].offset == offset;
        text_format(text, "    %04zx  %-*s", offset, has_note ? 56 : 0, line);
        for (; note < code->notes.count && code->notes.items[note].offset == offset; note++)
            text_format(text, " ; %s", code->notes.items[note].text);
        text_add(text, "\n");
    }
}
