/* What cuda/block.cuh gives the kernels, for the host. A block's threads run in turn through each
 * step, and every access to memory is checked and translated. */
#ifndef SHC_TEST_SIM_BLOCK_HPP
#define SHC_TEST_SIM_BLOCK_HPP

#include <stdint.h>
#include <string.h>

#include "cuda/parameters.h"
#include "cuda/sim/kernels.h"

#define DEVICE inline __attribute__((always_inline))
#define OUT_OF_LINE inline
#define SHARED
#define UNROLLED _Pragma("GCC unroll 64")
#define ROLLED

class thread_block
{
  public:
    unsigned index = 0;
    unsigned threads;
    sim_outcome outcome = SIM_KERNEL_DONE; /* the first fault */

    thread_block(unsigned thread_count, const sim_bus *memory) : threads(thread_count), bus(memory)
    {
    }

    template <typename Work> DEVICE void step(Work work)
    {
        for (unsigned thread = 0; thread < threads; thread++) {
            work(thread);
        }
    }

    template <typename T> DEVICE T load(int operand, const void *address)
    {
        T value;
        memcpy(&value, translate<T>(readable[operand], address, false), sizeof value);
        return value;
    }

    template <typename T> DEVICE void store(void *address, T value)
    {
        memcpy(translate<T>(writable, address, true), &value, sizeof value);
    }

  private:
    /* What an operand last touched. */
    struct range {
        uintptr_t address;
        uintptr_t end;
        uintptr_t to_host; /* is added to an address */
    };

    const sim_bus *bus;
    range writable = {};
    range readable[SHC_LAUNCH_INPUTS] = {};
    char nowhere[SHC_VECTOR_BYTES] = {}; /* where an access that faults goes */

    template <typename T> DEVICE char *translate(range &known, const void *pointer, bool writes)
    {
        uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
        uintptr_t last = address + (sizeof(T) - 1);
        if (__builtin_expect(
                address % sizeof(T) == 0 && address >= known.address && last < known.end, 1)) {
            return reinterpret_cast<char *>(address + known.to_host);
        }
        return look_up(known, pointer, sizeof(T), writes);
    }

    __attribute__((noinline, cold)) char *look_up(range &known, const void *pointer, size_t bytes,
                                                  bool writes)
    {
        const char *first;
        size_t range_bytes;
        char *host;
        if (outcome != SIM_KERNEL_DONE) {
            return nowhere;
        }
        if (reinterpret_cast<uintptr_t>(pointer) % bytes != 0) {
            outcome = SIM_KERNEL_MISALIGNED_ADDRESS;
            return nowhere;
        }
        if (!bus->find(bus->context, pointer, bytes, writes, &first, &range_bytes, &host)) {
            outcome = SIM_KERNEL_ILLEGAL_ADDRESS;
            return nowhere;
        }
        known.address = reinterpret_cast<uintptr_t>(first);
        known.end = known.address + range_bytes;
        known.to_host = reinterpret_cast<uintptr_t>(host) - known.address;
        return host + (static_cast<const char *>(pointer) - first);
    }
};

DEVICE uint32_t funnel_shift(uint32_t low, uint32_t high, unsigned count)
{
    return uint32_t((uint64_t(high) << 32 | low) >> count);
}

DEVICE float float_of(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

DEVICE uint32_t bits_of(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

DEVICE float from_f16(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    uint32_t wide = (magnitude << 13) + (magnitude < 0x7c00 ? (127 - 15) << 23 : (255 - 31) << 23);
    wide = magnitude < 0x0400 ? bits_of(float(int(magnitude)) * 0x1p-24F) : wide;
    return float_of(wide | (half & 0x8000U) << 16);
}

/* A NaN gives 0x7fff, as it does on a GPU. */
DEVICE uint16_t to_f16(float value)
{
    uint32_t magnitude = bits_of(value) & 0x7fffffff;
    uint32_t half = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    if (magnitude < bits_of(0x1p-14F)) {
        half = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    } else if (magnitude >= bits_of(0x1p16F)) {
        half = 0x7c00;
    }
    return value != value ? 0x7fff : uint16_t(half | (bits_of(value) >> 16 & 0x8000));
}

#endif
