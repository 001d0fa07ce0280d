/* The sum of squares, in the order of squares_order.h. A block takes a span, and a thread keeps the
 * lanes of one vector in each row. */
#ifndef SHC_CUDA_SQUARES_CUH
#define SHC_CUDA_SQUARES_CUH

#include "kernel/squares_order.h"
#include "pack.cuh"

/* See SHC_SUM_KERNELS. */
template <int DTYPE, bool SQUARES> struct summer {
    static constexpr int ELEMENTS = SHC_VECTOR_BYTES / bytes_of(DTYPE);
    static constexpr int THREADS = SHC_SQUARES_LANES / ELEMENTS;
    static constexpr size_t ROW_BYTES = THREADS * SHC_VECTOR_BYTES;
    static constexpr int LOADS = 4; /* that are made before any is used */

    template <typename Pack> static DEVICE void add(double (&sums)[ELEMENTS], const Pack &terms)
    {
        UNROLLED
        for (int i = 0; i < ELEMENTS; i++) {
            double term = terms.template get<DTYPE>(i);
            sums[i] += SQUARES ? term * term : term;
        }
    }

    /* For the ends of the data. Past it come zeros, which change no sum. */
    static DEVICE pack<1> load_bytes(thread_block &block, const shc_sum_parameter &p, size_t at)
    {
        pack<1> loaded = {};
        UNROLLED
        for (int i = 0; i < SHC_VECTOR_BYTES; i++) {
            if (at + i < p.bytes) {
                loaded.put<SHC_U8>(i, block.load<uint8_t>(0, p.data + at + i));
            }
        }
        return loaded;
    }

    /* The vectors that hold each row's 16 bytes must lie within the data. */
    template <int ROWS, bool SHIFTS>
    static DEVICE void add_rows(thread_block &block, const shc_sum_parameter &p, size_t at,
                                double (&sums)[ELEMENTS])
    {
        unsigned shift = SHIFTS ? shift_of(p.data) : 0;
        pack<1 + SHIFTS> rows[ROWS];
        UNROLLED
        for (int row = 0; row < ROWS; row++) {
            rows[row] = load_pack<SHIFTS>(block, p.data + at + row * ROW_BYTES - shift);
        }
        UNROLLED
        for (int row = 0; row < ROWS; row++) {
            rows[row].shift_down(shift);
            add(sums, rows[row]);
        }
    }

    template <bool SHIFTS>
    static DEVICE void add_column(thread_block &block, const shc_sum_parameter &p, unsigned thread,
                                  double (&sums)[ELEMENTS])
    {
        constexpr int batch_rows = SHIFTS ? LOADS / 2 : LOADS;
        size_t at = block.index * p.span_bytes;
        size_t end = p.bytes - at < p.span_bytes ? p.bytes : at + p.span_bytes;
        unsigned shift = SHIFTS ? shift_of(p.data) : 0;
        size_t reach = (1 + SHIFTS) * SHC_VECTOR_BYTES - shift;
        at += thread * SHC_VECTOR_BYTES;
        ROLLED
        while (at < end) {
            size_t last = at + (batch_rows - 1) * ROW_BYTES;
            if (at >= shift && last < end && last + reach <= p.bytes) {
                add_rows<batch_rows, SHIFTS>(block, p, at, sums);
                at = last;
            } else if (at >= shift && at + reach <= p.bytes) {
                add_rows<1, SHIFTS>(block, p, at, sums);
            } else {
                add(sums, load_bytes(block, p, at));
            }
            at += ROW_BYTES;
        }
    }

    static DEVICE void run(thread_block &block, const shc_sum_parameter &p)
    {
        SHARED double lanes[SHC_SQUARES_LANES];
        block.step([&](unsigned thread) {
            double sums[ELEMENTS] = {};
            if (shift_of(p.data) == 0) {
                add_column<false>(block, p, thread, sums);
            } else {
                add_column<true>(block, p, thread, sums);
            }
            UNROLLED
            for (int i = 0; i < ELEMENTS; i++) {
                lanes[thread * ELEMENTS + i] = sums[i];
            }
        });
        ROLLED
        for (unsigned half = SHC_SQUARES_LANES / 2; half > 1; half /= 2) {
            block.step([&](unsigned thread) {
                ROLLED
                for (unsigned lane = thread; lane < half; lane += THREADS) {
                    lanes[lane] += lanes[half + lane];
                }
            });
        }
        block.step([&](unsigned thread) {
            if (thread == 0) {
                double sum = lanes[0] + lanes[1];
                sum += p.adds ? block.load<double>(1, p.sums + block.index) : 0;
                block.store(p.sums + block.index, narrow<SHC_F64>(sum));
            }
        });
    }
};

#endif
