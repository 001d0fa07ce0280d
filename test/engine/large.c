/* Calls whose offsets and counts do not fit in 32 bits. Inputs are zeros with a few marks, and so
 * take almost no memory; only one output is large at a time. */
#include "engine/cases.h"

#include <string.h>
#include <sys/mman.h>

#include "support/census.h"

#define MARK_STRIDE (64 * MIB - 4093)

static const char *memory_obstacle(void)
{
    /* A sanitizer keeps a shadow of every byte, which for TSan is several times as large. */
    if (SANITIZED && census_available_bytes() < 48 * GIB) {
        return "there is enough free memory only without a sanitizer";
    }
    return census_available_bytes() < 6 * GIB ? "there is not enough free memory" : NULL;
}

static unsigned char *map_zeros(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    expect(memory != MAP_FAILED, "cannot map %zu bytes", bytes);
    madvise(memory, bytes, MADV_HUGEPAGE); /* only to save time */
    return memory;
}

/* Marks are counted back from the end, so that the last byte is one. No two are equal. */
static void add_marks(unsigned char *data, size_t bytes, int factor)
{
    for (size_t mark = 0; mark * MARK_STRIDE < bytes; mark++) {
        data[bytes - 1 - mark * MARK_STRIDE] += (unsigned char)((int)(mark + 1) * factor);
    }
}

static void expect_only_marks(unsigned char *data, size_t bytes, int factor)
{
    static const unsigned char zeros[64 * KIB];
    add_marks(data, bytes, -factor);
    for (size_t at = 0; at < bytes; at += sizeof zeros) {
        expect(memcmp(data + at, zeros, shc_min(sizeof zeros, bytes - at)) == 0,
               "the output is wrong in the 64 KiB from byte %zu", at);
    }
}

/* TensorRT-LLM 12174 */
static void an_uneven_gather_of_more_than_2_gib_is_exact(const test_rank *self)
{
    const size_t counts[] = {GIB + 12345, 777};
    const size_t bytes[] = {2 * counts[0], 2 * counts[1]};
    unsigned char *send = map_zeros(bytes[self->rank]);
    unsigned char *recv = map_zeros(bytes[0] + bytes[1] + 1);
    shc_comm *comm = rank_open(self, NULL);
    add_marks(send, bytes[self->rank], 1 + 2 * self->rank);
    expect_ok(shc_all_gather_v(send, recv, counts, SHC_BF16, comm, NULL));
    expect_only_marks(recv, bytes[0], 1);
    expect_only_marks(recv + bytes[0], bytes[1], 3);
    expect_equal(recv[bytes[0] + bytes[1]], 0);
    munmap(recv, bytes[0] + bytes[1] + 1);
    munmap(send, bytes[self->rank]);
    expect_ok(shc_comm_destroy(comm));
}

static void a_count_above_2_to_the_32_is_exact(const test_rank *self)
{
    const size_t counts[] = {4 * GIB + 4099, 5};
    unsigned char *send = map_zeros(counts[0] + counts[1]);
    unsigned char *recv = map_zeros(counts[self->rank] + 1);
    shc_comm *comm = rank_open(self, NULL);
    add_marks(send, counts[0], 1 + self->rank);
    add_marks(send + counts[0], counts[1], 10 + self->rank);
    expect_ok(shc_reduce_scatter_v(send, recv, counts, SHC_U8, SHC_SUM, comm, NULL));
    expect_only_marks(recv, counts[self->rank], self->rank == 0 ? 1 + 2 : 10 + 11);
    expect_equal(recv[counts[self->rank]], 0);
    munmap(recv, counts[self->rank] + 1);
    munmap(send, counts[0] + counts[1]);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case large_cases[] = {
    {CASE(an_uneven_gather_of_more_than_2_gib_is_exact), .on = ON_2X1, .full_on = ON_2,
     .obstacle = memory_obstacle, .is_host_only = true},
    {CASE(a_count_above_2_to_the_32_is_exact), .on = ON_2, .full_on = ON_2X1,
     .obstacle = memory_obstacle, .is_host_only = true},
    {0},
};
