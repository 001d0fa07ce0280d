/* Elements in registers: how they are loaded from any address, widened and narrowed. Every index
 * into an array is a constant once loops are unrolled, or the array would lie in local memory. */
#ifndef SHC_CUDA_PACK_CUH
#define SHC_CUDA_PACK_CUH

#include <string.h>
#include <type_traits>

#include "parameters.h"

struct alignas(SHC_VECTOR_BYTES) vector {
    uint32_t words[4];
};

template <typename To, typename From> DEVICE To bit_cast(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

DEVICE constexpr unsigned bytes_of(int dtype)
{
    return dtype == SHC_I8 || dtype == SHC_U8      ? 1
           : dtype == SHC_BF16 || dtype == SHC_F16 ? 2
           : dtype == SHC_F32 || dtype == SHC_I32  ? 4
                                                   : 8;
}

/* The widest of a set of dtypes. */
DEVICE constexpr unsigned most_bytes_of(unsigned dtypes)
{
    unsigned most = 0;
    for (int dtype = SHC_F32; dtype <= SHC_I64; dtype++) {
        most = (dtypes & SHC_ONLY(dtype)) != 0 && bytes_of(dtype) > most ? bytes_of(dtype) : most;
    }
    return most;
}

/* Calls work() with `dtype`, which is in the set, as a constant. */
template <unsigned DTYPES, int DTYPE = SHC_F32, typename Work>
DEVICE void with_dtype(int dtype, Work work)
{
    constexpr unsigned others = DTYPES & ~SHC_ONLY(DTYPE);
    if constexpr (others == 0) {
        work(std::integral_constant<int, DTYPE>());
    } else if constexpr (others == DTYPES) {
        with_dtype<others, DTYPE + 1>(dtype, work);
    } else if (dtype == DTYPE) {
        work(std::integral_constant<int, DTYPE>());
    } else {
        with_dtype<others, DTYPE + 1>(dtype, work);
    }
}

/* How far an address lies past the start of its vector. */
DEVICE unsigned shift_of(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % SHC_VECTOR_BYTES;
}

template <int VECTORS> struct pack {
    static constexpr int WORDS = 4 * VECTORS;
    uint32_t words[WORDS];

    DEVICE vector get_vector(int at) const
    {
        return {{words[4 * at], words[4 * at + 1], words[4 * at + 2], words[4 * at + 3]}};
    }

    DEVICE void set_vector(int at, vector value)
    {
        UNROLLED
        for (int i = 0; i < 4; i++) {
            words[4 * at + i] = value.words[i];
        }
    }

    /* Drops the first `bytes`, which are fewer than a vector. The last vector is then void. This is
     * how aligned loads serve an address that is not. */
    DEVICE void shift_down(unsigned bytes)
    {
        if (bytes == 0) {
            return;
        }
        UNROLLED
        for (int i = 0; i < WORDS - 2; i++) {
            words[i] = (bytes & 8) != 0 ? words[i + 2] : words[i];
        }
        UNROLLED
        for (int i = 0; i < WORDS - 3; i++) {
            words[i] = (bytes & 4) != 0 ? words[i + 1] : words[i];
        }
        UNROLLED
        for (int i = 0; i < WORDS - 4; i++) {
            words[i] = funnel_shift(words[i], words[i + 1], bytes % 4 * 8);
        }
    }

    /* An element, in the type that its family is computed in. */
    template <int DTYPE> DEVICE auto get(int at) const
    {
        if constexpr (DTYPE == SHC_F32) {
            return bit_cast<float>(words[at]);
        } else if constexpr (DTYPE == SHC_BF16) {
            return bit_cast<float>(at % 2 == 0 ? words[at / 2] << 16 : words[at / 2] & 0xffff0000);
        } else if constexpr (DTYPE == SHC_F16) {
            return from_f16(uint16_t(words[at / 2] >> at % 2 * 16));
        } else if constexpr (DTYPE == SHC_I8) {
            return int64_t(int8_t(words[at / 4] >> at % 4 * 8));
        } else if constexpr (DTYPE == SHC_U8) {
            return int64_t(uint8_t(words[at / 4] >> at % 4 * 8));
        } else if constexpr (DTYPE == SHC_I32) {
            return int64_t(int32_t(words[at]));
        } else {
            using wide = std::conditional_t<DTYPE == SHC_F64, double, int64_t>;
            return bit_cast<wide>(uint64_t(words[2 * at + 1]) << 32 | words[2 * at]);
        }
    }

    /* The element's place must hold zeros. */
    template <int DTYPE> DEVICE void put(int at, uint64_t bits)
    {
        constexpr int bytes = bytes_of(DTYPE);
        words[at * bytes / 4] |= uint32_t(bits) << at * bytes % 4 * 8;
        if constexpr (bytes == 8) {
            words[2 * at + 1] = uint32_t(bits >> 32);
        }
    }
};

/* An aligned vector of a kernel's only input, and the next if it is to be shifted. */
template <bool SHIFTS> DEVICE pack<1 + SHIFTS> load_pack(thread_block &block, const char *from)
{
    pack<1 + SHIFTS> loaded;
    loaded.set_vector(0, block.load<vector>(0, from));
    if constexpr (SHIFTS) {
        loaded.set_vector(1, block.load<vector>(0, from + SHC_VECTOR_BYTES));
    }
    return loaded;
}

/* The bits of a result in a dtype, with the one NaN that kernel.h allows. */
template <int DTYPE> DEVICE uint32_t narrow(float value)
{
    uint32_t bits = value != value ? 0x7fc00000 : bit_cast<uint32_t>(value);
    if constexpr (DTYPE == SHC_BF16) {
        return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    } else if constexpr (DTYPE == SHC_F16) {
        uint32_t half = to_f16(value);
        return value != value ? 0x7e00 : half;
    } else {
        return bits;
    }
}

template <int DTYPE> DEVICE uint64_t narrow(double value)
{
    return value != value ? 0x7ff8000000000000 : bit_cast<uint64_t>(value);
}

template <int DTYPE> DEVICE uint64_t narrow(int64_t value)
{
    return uint64_t(value) & UINT64_MAX >> (64 - 8 * bytes_of(DTYPE));
}

#endif
