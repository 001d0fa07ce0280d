/* The reduction of kernel.h. Memory bounds it, so the operator and the dtypes are left to branches
 * that all threads take alike, and a few kernels serve every case. */
#ifndef SHC_CUDA_REDUCE_CUH
#define SHC_CUDA_REDUCE_CUH

#include <math.h>

#include "pack.cuh"

/* MIN or MAX. */
template <bool IS_MIN, typename T> DEVICE T pick(T a, T b)
{
    T chosen = (IS_MIN ? a < b : a > b) ? a : b;
    if constexpr (std::is_floating_point_v<T>) {
        /* Equal numbers differ at most in the sign of zero. If `b` is NaN, it has been chosen. */
        using bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
        bits either = bit_cast<bits>(a) | bit_cast<bits>(b);
        bits both = bit_cast<bits>(a) & bit_cast<bits>(b);
        chosen = a == b ? bit_cast<T>(IS_MIN ? either : both) : chosen;
        chosen = a != a ? a : chosen;
    }
    return chosen;
}

/* A division is a long sequence of instructions, and the only place for fused multiply-adds. */
template <typename T> OUT_OF_LINE T divide(T value, T divisor)
{
    return value / divisor;
}

/* The running results of a thread's elements. */
template <typename T, int COUNT> struct totals {
    static constexpr bool IS_FLOAT = std::is_floating_point_v<T>;
    using wrapping = std::conditional_t<IS_FLOAT, T, uint64_t>;
    T values[COUNT];

    /* With the operator's identity, which for a sum of floats is -0. */
    DEVICE void start(shc_op op)
    {
        T identity = op == SHC_PROD ? T(1) : -T(0);
        if (op == SHC_MIN || op == SHC_MAX) {
            if constexpr (IS_FLOAT) {
                identity = op == SHC_MIN ? INFINITY : -INFINITY;
            } else {
                identity = op == SHC_MIN ? INT64_MAX : INT64_MIN;
            }
        }
        each([&](T, int) { return identity; });
    }

    template <typename Change> DEVICE void each(Change change)
    {
        UNROLLED
        for (int i = 0; i < COUNT; i++) {
            values[i] = change(values[i], i);
        }
    }

    template <unsigned DTYPES, typename Pack>
    DEVICE void combine(shc_op op, int dtype, const Pack &input)
    {
        totals next;
        with_dtype<DTYPES>(dtype, [&](auto known) {
            next.each([&](T, int i) { return input.template get<decltype(known)::value>(i); });
        });
        if (op == SHC_SUM || op == SHC_AVG) {
            each([&](T value, int i) { return T(wrapping(value) + wrapping(next.values[i])); });
        } else if (op == SHC_PROD) {
            each([&](T value, int i) { return T(wrapping(value) * wrapping(next.values[i])); });
        } else if (op == SHC_MIN) {
            each([&](T value, int i) { return pick<true>(value, next.values[i]); });
        } else {
            each([&](T value, int i) { return pick<false>(value, next.values[i]); });
        }
    }

    DEVICE void finish(const shc_reduce_parameter &p)
    {
        if constexpr (IS_FLOAT) {
            T scale = T(p.scale);
            T reciprocal = T(p.reciprocal);
            each([&](T value, int) { return value * scale; });
            if (reciprocal != 0) {
                each([&](T value, int) { return value * reciprocal; });
                return;
            }
        }
        if (p.divisor != 1) {
            each([&](T value, int) { return divide(value, T(p.divisor)); });
        }
    }

    template <int DTYPE> DEVICE auto narrowed() const
    {
        pack<(COUNT * bytes_of(DTYPE) + SHC_VECTOR_BYTES - 1) / SHC_VECTOR_BYTES> output = {};
        UNROLLED
        for (int i = 0; i < COUNT; i++) {
            output.template put<DTYPE>(i, narrow<DTYPE>(values[i]));
        }
        return output;
    }
};

/* See SHC_REDUCE_KERNELS. */
template <unsigned DTYPES, int ELEMENTS, int PACKS, bool SHIFTS> struct reducer {
    static constexpr unsigned FAMILY = (DTYPES & SHC_FLOATS) != 0     ? SHC_FLOATS
                                       : (DTYPES & SHC_INTEGERS) != 0 ? SHC_INTEGERS
                                                                      : DTYPES;
    using T = std::conditional_t<FAMILY == SHC_FLOATS, float,
                                 std::conditional_t<FAMILY == SHC_INTEGERS, int64_t, double>>;

    /* Those of which a pack fills a vector. */
    static constexpr unsigned OUTPUT_DTYPES = ELEMENTS * 2 < SHC_VECTOR_BYTES ? DTYPES : FAMILY;
    static constexpr unsigned MOST_BYTES = most_bytes_of(DTYPES);
    static constexpr int VECTORS = ELEMENTS * MOST_BYTES / SHC_VECTOR_BYTES + SHIFTS;

    /* The inputs that are loaded before any is used. Bandwidth takes several loads in flight. */
    static constexpr int BATCH = VECTORS * PACKS <= 4 ? 2 : 1;

    /* One input's part of a thread's work. */
    struct share {
        pack<VECTORS> packs[PACKS];
        int dtype;
        unsigned shift;
    };

    static DEVICE void load(thread_block &block, const shc_reduce_parameter &p, int input,
                            const size_t (&firsts)[PACKS], share &loaded)
    {
        unsigned bytes = 0;
        loaded.dtype = p.dtypes[input];
        with_dtype<DTYPES>(loaded.dtype,
                           [&](auto known) { bytes = bytes_of(decltype(known)::value); });
        loaded.shift = SHIFTS ? shift_of(p.inputs[input] + p.head_elements * bytes) : 0;
        int vectors = ELEMENTS * bytes / SHC_VECTOR_BYTES + (loaded.shift != 0);
        UNROLLED
        for (int k = 0; k < PACKS; k++) {
            const char *from = p.inputs[input] + firsts[k] * bytes - loaded.shift;
            UNROLLED
            for (int v = 0; v < VECTORS; v++) {
                loaded.packs[k].set_vector(
                    v, v < vectors ? block.load<vector>(input, from + v * SHC_VECTOR_BYTES)
                                   : vector{});
            }
        }
    }

    static DEVICE void combine(shc_op op, totals<T, ELEMENTS> (&results)[PACKS], share &loaded)
    {
        UNROLLED
        for (int k = 0; k < PACKS; k++) {
            if constexpr (SHIFTS) {
                loaded.packs[k].shift_down(loaded.shift);
            }
            results[k].template combine<DTYPES>(op, loaded.dtype, loaded.packs[k]);
        }
    }

    static DEVICE void store(thread_block &block, const shc_reduce_parameter &p, size_t first,
                             totals<T, ELEMENTS> &result)
    {
        result.finish(p);
        with_dtype<OUTPUT_DTYPES>(p.output_dtype, [&](auto known) {
            constexpr int dtype = decltype(known)::value;
            auto output = result.template narrowed<dtype>();
            char *to = p.output + first * bytes_of(dtype);
            UNROLLED
            for (int v = 0; v < output.WORDS / 4; v++) {
                block.store(to + v * SHC_VECTOR_BYTES, output.get_vector(v));
            }
        });
    }

    /* Takes the packs at `index` and whole blocks after it, so that a warp's accesses adjoin. */
    static DEVICE void reduce_packs(thread_block &block, const shc_reduce_parameter &p,
                                    size_t index)
    {
        size_t firsts[PACKS];
        totals<T, ELEMENTS> results[PACKS];
        UNROLLED
        for (int k = 0; k < PACKS; k++) {
            /* Loading the first again, in place of one past the end, saves a branch. */
            size_t wanted = index + k * block.threads;
            firsts[k] = p.head_elements + (wanted < p.packs ? wanted : index) * ELEMENTS;
            results[k].start(p.op);
        }
        ROLLED
        for (int input = 0; input < p.input_count; input += BATCH) {
            share one;
            load(block, p, input, firsts, one);
            if (BATCH == 2 && input + 1 < p.input_count) {
                share other;
                load(block, p, input + 1, firsts, other);
                combine(p.op, results, one);
                combine(p.op, results, other);
            } else {
                combine(p.op, results, one);
            }
        }
        UNROLLED
        for (int k = 0; k < PACKS; k++) {
            if (k == 0 || firsts[k] != firsts[0]) {
                store(block, p, firsts[k], results[k]);
            }
        }
    }

    /* A byte at a time, since an element may lie anywhere. */
    static DEVICE void reduce_element(thread_block &block, const shc_reduce_parameter &p,
                                      size_t index)
    {
        totals<T, 1> result;
        result.start(p.op);
        ROLLED
        for (int input = 0; input < p.input_count; input++) {
            unsigned bytes = bytes_of(p.dtypes[input]);
            pack<1> element = {};
            UNROLLED
            for (unsigned i = 0; i < MOST_BYTES; i++) {
                if (i < bytes) {
                    const char *from = p.inputs[input] + index * bytes + i;
                    element.put<SHC_U8>(i, block.load<uint8_t>(input, from));
                }
            }
            result.template combine<DTYPES>(p.op, p.dtypes[input], element);
        }
        result.finish(p);
        with_dtype<OUTPUT_DTYPES>(p.output_dtype, [&](auto known) {
            constexpr int dtype = decltype(known)::value;
            constexpr unsigned bytes = bytes_of(dtype);
            uint64_t bits = narrow<dtype>(result.values[0]);
            UNROLLED
            for (unsigned i = 0; i < bytes; i++) {
                block.store(p.output + index * bytes + i, uint8_t(bits >> 8 * i));
            }
        });
    }

    static DEVICE void run(thread_block &block, const shc_reduce_parameter &p)
    {
        block.step([&](unsigned thread) {
            if (block.index < p.body_blocks) {
                size_t index = size_t(block.index) * block.threads * PACKS + thread;
                if (index < p.packs) {
                    reduce_packs(block, p, index);
                }
            } else {
                size_t index = size_t(block.index - p.body_blocks) * block.threads + thread;
                index += index < p.head_elements ? 0 : p.packs * ELEMENTS;
                if (index < p.elements) {
                    reduce_element(block, p, index);
                }
            }
        });
    }
};

#endif
