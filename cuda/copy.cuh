/* The copy of strided rows, each of which may have its own alignment. */
#ifndef SHC_CUDA_COPY_CUH
#define SHC_CUDA_COPY_CUH

#include "pack.cuh"

template <int VECTORS> struct copier {
    /* A head, a body of vectors that are aligned where they land, and a tail. */
    struct row {
        char *to;
        const char *from;
        size_t head_bytes;
        size_t vectors;
        unsigned shift; /* of the body's source */
    };

    static DEVICE row cut_row(const shc_copy_parameter &p, size_t index)
    {
        row cut = {p.to + index * p.to_stride, p.from + index * p.from_stride, 0, 0, 0};
        cut.shift = (shift_of(cut.from) - shift_of(cut.to)) % SHC_VECTOR_BYTES;
        /* A shifted load takes in bytes on both sides, and those must be the row's own. */
        size_t margin = cut.shift != 0 ? SHC_VECTOR_BYTES : 0;
        cut.head_bytes = -shift_of(cut.to) % SHC_VECTOR_BYTES + margin;
        if (p.bytes > cut.head_bytes + margin) {
            cut.vectors = (p.bytes - cut.head_bytes - margin) / SHC_VECTOR_BYTES;
        }
        return cut;
    }

    template <bool SHIFTS>
    static DEVICE void copy_vectors(thread_block &block, const row &cut, size_t first)
    {
        pack<1 + SHIFTS> loaded[VECTORS];
        UNROLLED
        for (int k = 0; k < VECTORS; k++) {
            size_t index = first + k * block.threads;
            const char *from = cut.from + cut.head_bytes - cut.shift + index * SHC_VECTOR_BYTES;
            loaded[k] = index < cut.vectors ? load_pack<SHIFTS>(block, from) : pack<1 + SHIFTS>{};
        }
        UNROLLED
        for (int k = 0; k < VECTORS; k++) {
            size_t index = first + k * block.threads;
            if constexpr (SHIFTS) {
                loaded[k].shift_down(cut.shift);
            }
            if (index < cut.vectors) {
                block.store(cut.to + cut.head_bytes + index * SHC_VECTOR_BYTES,
                            loaded[k].get_vector(0));
            }
        }
    }

    static DEVICE void run(thread_block &block, const shc_copy_parameter &p)
    {
        static_assert(SHC_LEAST_THREADS >= 4 * SHC_VECTOR_BYTES, "one for each byte of the ends");
        row cut = cut_row(p, block.index / p.row_blocks);
        size_t part = block.index % p.row_blocks;
        block.step([&](unsigned thread) {
            size_t first = part * block.threads * VECTORS + thread;
            if (first < cut.vectors && cut.shift == 0) {
                copy_vectors<false>(block, cut, first);
            } else if (first < cut.vectors) {
                copy_vectors<true>(block, cut, first);
            }
            size_t at = thread + (thread < cut.head_bytes ? 0 : cut.vectors * SHC_VECTOR_BYTES);
            if (part == 0 && at < p.bytes) {
                block.store(cut.to + at, block.load<uint8_t>(0, cut.from + at));
            }
        });
    }
};

#endif
