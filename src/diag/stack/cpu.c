/* The registers and instructions of x86-64 and AArch64. */
#include "diag/stack/cpu.h"

#include <string.h>
#include <ucontext.h>

shc_registers shc_cpu_registers_at(uint64_t pc, uint64_t stack_pointer)
{
    shc_registers registers = {.pc = pc};
    shc_register_set(&registers, SHC_STACK_POINTER, stack_pointer);
#if defined(__x86_64__)
    /* The unwind rules of a PLT entry read the pc as the last register. */
    shc_register_set(&registers, SHC_REGISTERS - 1, pc);
#endif
    return registers;
}

#if defined(__x86_64__)

shc_registers shc_cpu_registers_of(const void *context)
{
    static const int places[SHC_REGISTERS] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                              REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                              REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    const greg_t *saved = ((const ucontext_t *)context)->uc_mcontext.gregs;
    shc_registers registers = {.pc = (uint64_t)saved[REG_RIP]};
    for (int number = 0; number < SHC_REGISTERS; number++) {
        shc_register_set(&registers, number, (uint64_t)saved[places[number]]);
    }
    return registers;
}

uint64_t shc_cpu_plain_address(uint64_t address)
{
    return address;
}

static int64_t signed_32(const unsigned char *code)
{
    int32_t value;
    memcpy(&value, code, sizeof value);
    return value;
}

/* The length of the call through a register or memory that begins at `code`, or 0. */
static size_t indirect_call_bytes(const unsigned char *code)
{
    unsigned mode = code[1] >> 6;
    unsigned base = code[1] & 7;
    if (code[0] != 0xff || (code[1] >> 3 & 7) != 2) {
        return 0;
    }
    if (mode == 3) {
        return 2;
    }
    bool has_index = base == 4;
    bool is_absolute = mode == 0 && (has_index ? code[2] & 7 : base) == 5;
    return 2 + has_index + (mode == 2 || is_absolute ? 4 : mode);
}

bool shc_cpu_ends_with_call(const unsigned char code[SHC_CALL_BYTES], uint64_t end,
                            uint64_t *target)
{
    *target = 0;
    if (code[SHC_CALL_BYTES - 5] == 0xe8) {
        *target = end + (uint64_t)signed_32(code + SHC_CALL_BYTES - 4);
        return true;
    }
    unsigned char padded[SHC_CALL_BYTES + 1] = {0};
    memcpy(padded, code, SHC_CALL_BYTES);
    for (size_t bytes = 2; bytes <= SHC_CALL_BYTES; bytes++) {
        if (indirect_call_bytes(padded + SHC_CALL_BYTES - bytes) == bytes) {
            return true;
        }
    }
    return false;
}

/* By how much the instruction at `code` lowers the stack pointer, if it is a sub or an add. */
static int64_t lowering_bytes(const unsigned char *code, size_t bytes)
{
    if (bytes < 4 || code[0] != 0x48 || (code[2] != 0xec && code[2] != 0xc4)) {
        return 0;
    }
    int64_t sign = code[2] == 0xec ? 1 : -1;
    if (code[1] == 0x83) {
        return sign * (int8_t)code[3];
    }
    return code[1] == 0x81 && bytes >= 7 ? sign * signed_32(code + 3) : 0;
}

uint64_t shc_cpu_local_bytes(const unsigned char *code, size_t bytes)
{
    enum {
        PROLOGUE_BYTES = 96,
        PROBE_BYTES = 4096 /* -fstack-clash-protection takes a large frame in such steps */
    };
    const unsigned char *prologue = memmem(code, bytes, "\x48\x89\xe5", 3); /* mov %rsp,%rbp */
    size_t length =
        prologue != NULL ? shc_min(bytes - (size_t)(prologue - code), PROLOGUE_BYTES) : 0;
    uint64_t local_bytes = 0;
    for (size_t at = 0; at < length && local_bytes % PROBE_BYTES == 0; at++) {
        int64_t lowered = lowering_bytes(prologue + at, length - at);
        local_bytes += lowered > 0 ? (uint64_t)lowered : 0;
    }
    return local_bytes;
}

bool shc_cpu_frame_may_grow(const unsigned char *code, size_t bytes)
{
    for (const unsigned char *at = code; at + 3 <= code + bytes; at++) {
        /* sub or mov of a register to %rsp, or an and with a constant */
        bool from_register = (at[1] == 0x29 || at[1] == 0x89) && (at[2] & 0xc7) == 0xc4;
        bool aligns = (at[1] == 0x81 || at[1] == 0x83) && at[2] == 0xe4;
        if ((at[0] == 0x48 && aligns) || ((at[0] == 0x48 || at[0] == 0x4c) && from_register)) {
            return true;
        }
    }
    return false;
}

#else /* What follows is right for AArch64. On other CPUs no stack is unwound. */

shc_registers shc_cpu_registers_of(const void *context)
{
#if defined(__aarch64__)
    const mcontext_t *saved = &((const ucontext_t *)context)->uc_mcontext;
    shc_registers registers = shc_cpu_registers_at(saved->pc, saved->sp);
    for (int number = 0; number < SHC_STACK_POINTER; number++) {
        shc_register_set(&registers, number, saved->regs[number]);
    }
    return registers;
#else
    (void)context;
    return (shc_registers){0};
#endif
}

uint64_t shc_cpu_plain_address(uint64_t address)
{
    return address & ((UINT64_C(1) << 48) - 1);
}

bool shc_cpu_ends_with_call(const unsigned char code[SHC_CALL_BYTES], uint64_t end,
                            uint64_t *target)
{
    uint32_t instruction;
    memcpy(&instruction, code + SHC_CALL_BYTES - sizeof instruction, sizeof instruction);
    bool is_bl = instruction >> 26 == 0x25;
    bool is_blr = (instruction & 0xfffffc1f) == 0xd63f0000;
    int64_t distance = (int32_t)(instruction << 6) / 16;
    *target = is_bl ? end - sizeof instruction + (uint64_t)distance : 0;
    return is_bl || is_blr;
}

/* Here a function's variables mostly lie above its saved registers. */
uint64_t shc_cpu_local_bytes(const unsigned char *code, size_t bytes)
{
    (void)code;
    (void)bytes;
    return 0;
}

bool shc_cpu_frame_may_grow(const unsigned char *code, size_t bytes)
{
    (void)code;
    (void)bytes;
    return true;
}

#endif
