/* What taking a stack must know of the CPU: its registers, and how its code calls a function. */
#ifndef SHC_DIAG_CPU_H
#define SHC_DIAG_CPU_H

#include <stdint.h>

#include "base/util.h"

/* Registers go by their DWARF numbers. */
enum {
#if defined(__x86_64__)
    SHC_CPU_IS_KNOWN = 1,
    SHC_FRAME_POINTER = 6,
    SHC_STACK_POINTER = 7,
    SHC_REGISTERS = 17,
#elif defined(__aarch64__)
    SHC_CPU_IS_KNOWN = 1,
    SHC_FRAME_POINTER = 29,
    SHC_STACK_POINTER = 31,
    SHC_REGISTERS = 32,
#else
    SHC_CPU_IS_KNOWN = 0,
    SHC_FRAME_POINTER = 0,
    SHC_STACK_POINTER = 1,
    SHC_REGISTERS = 2,
#endif
    SHC_RED_ZONE_BYTES = 128, /* below the stack pointer, and still the thread's */
    SHC_CALL_BYTES = 8,       /* enough for any call instruction */
    SHC_SNAPSHOT_BYTES = 256 * 1024
};

typedef struct shc_registers {
    uint64_t pc;    /* inside the current instruction */
    uint64_t known; /* a bit for each value */
    uint64_t values[SHC_REGISTERS];
} shc_registers;

/* A thread at one moment: its registers, and the top of its stack. */
typedef struct shc_snapshot {
    shc_registers registers;
    uint64_t stack_address;
    size_t stack_bytes;
    unsigned char stack[SHC_SNAPSHOT_BYTES];
} shc_snapshot;

static inline bool shc_register_is_known(const shc_registers *registers, uint64_t number)
{
    return number < SHC_REGISTERS && (registers->known >> number & 1) != 0;
}

static inline void shc_register_set(shc_registers *registers, int number, uint64_t value)
{
    registers->values[number] = value;
    registers->known |= UINT64_C(1) << number;
}

shc_registers shc_cpu_registers_at(uint64_t pc, uint64_t stack_pointer);

/* From the third argument of a signal handler, in which it is safe to call. */
shc_registers shc_cpu_registers_of(const void *context);

/* A saved return address, less the signature that the CPU may have put in its top bits. */
uint64_t shc_cpu_plain_address(uint64_t address);

/* Whether `code`, which ends at the address `end`, ends with a call. *target is where the call
 * goes, or 0 if the instruction does not say. */
bool shc_cpu_ends_with_call(const unsigned char code[SHC_CALL_BYTES], uint64_t end,
                            uint64_t *target);

/* How many bytes the function that begins with `code` seems to take for its variables, once it has
 * set its frame pointer and saved its registers. It is a guess, for the caller to check. */
uint64_t shc_cpu_local_bytes(const unsigned char *code, size_t bytes);

/* Whether that code may take more than so many, as alloca() and over-aligned variables do. */
bool shc_cpu_frame_may_grow(const unsigned char *code, size_t bytes);

#endif
