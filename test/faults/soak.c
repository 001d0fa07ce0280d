/* An MPI job that plays a long mix, and fails if a rank holds more at the end than after warming
 * up.
 *
 *   mpirun soak OPERATIONS [leak]
 *
 * With `leak` it shows that it can fail. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "faults/holdings.h"
#include "faults/mix.h"
#include "shardcoll_mpi.h"

enum {
    PARTS = 5, /* of which the first warms up */
    FIGURES = sizeof(holdings) / sizeof(long)
};

/* MPI's and UCX's pools grow in steps to the most that was ever in flight, and pages become
 * resident when first touched. Either can be late, but only a leak shows in every part. */
static const struct {
    const char *name;
    long most_in_all;
    long most_in_each_part;
} figures[FIGURES] = {{"heap KiB", 8192, 16},      {"resident KiB", 16384, 512},
                      {"mappings", 16, 1},         {"descriptors", 0, 0},
                      {"threads", 0, 0},           {"shared mappings", 0, 0},
                      {"shared descriptors", 0, 0}};

static shc_status create(mix *m, shc_comm **comm)
{
    (void)m;
    return shc_comm_create_mpi(MPI_COMM_WORLD, NULL, comm);
}

static void require(const mix *m, shc_status status)
{
    if (status != SHC_OK) {
        fprintf(stderr, "soak: rank %d, step %" PRIu64 ": %s\n", m->rank, m->steps,
                m->complaint[0] != '\0' ? m->complaint : m->error);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

/* Little enough that the memory is found only by its steadiness. */
static void leak(void)
{
    enum {
        HEAP_BYTES = 64 << 10,
        MAPPING_BYTES = 512 << 10,
        MAPPINGS = 3
    };
    static void *volatile lost;
    lost = malloc(HEAP_BYTES);
    open("/dev/null", O_RDONLY);
    for (int i = 0; i < MAPPINGS; i++) {
        lost = mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (lost != MAP_FAILED) {
            memset(lost, 1, MAPPING_BYTES);
        }
    }
}

/* A rank keeps its connections to each that has been its neighbour. Chance would go on finding new
 * pairs long after the warm-up. */
static shc_status meet_in_pairs(mix *m)
{
    for (int first = 0; first < m->ranks; first++) {
        for (int second = 0; second < first; second++) {
            int color = m->rank == first || m->rank == second ? 0 : SHC_NO_COLOR;
            shc_comm *pair;
            MIX_CALL(m, shc_comm_split(m->teams[0].comm, color, 0, NULL, &pair));
            MIX_CALL(m, shc_comm_destroy(pair));
        }
    }
    return SHC_OK;
}

/* With only the world left, and every rank at rest. */
static void measure(mix *m, long *values)
{
    require(m, mix_clear(m));
    MPI_Barrier(MPI_COMM_WORLD);
    malloc_trim(0);
    holdings now = holdings_take();
    memcpy(values, &now, sizeof now);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Prints the most of any rank. Returns whether nothing has grown. */
static bool judge(const mix *m, long values[PARTS][FIGURES])
{
    long growth[FIGURES];
    long least[FIGURES]; /* in any one part */
    for (int i = 0; i < FIGURES; i++) {
        growth[i] = values[PARTS - 1][i] - values[0][i];
        least[i] = LONG_MAX;
        for (int part = 1; part < PARTS; part++) {
            long step = values[part][i] - values[part - 1][i];
            least[i] = step < least[i] ? step : least[i];
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, growth, FIGURES, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, least, FIGURES, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, values, PARTS * FIGURES, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    bool is_steady = true;
    if (m->rank == 0) {
        printf("%-20s%9s%9s%9s%9s%9s%9s%16s\n", "most of any rank", "at 20%", "40%", "60%", "80%",
               "100%", "growth", "in every part");
    }
    for (int i = 0; i < FIGURES; i++) {
        bool has_grown =
            growth[i] > figures[i].most_in_all || least[i] > figures[i].most_in_each_part;
        is_steady &= !has_grown;
        if (m->rank == 0) {
            printf("%-20s%9ld%9ld%9ld%9ld%9ld%9ld%16ld%s\n", figures[i].name, values[0][i],
                   values[1][i], values[2][i], values[3][i], values[4][i], growth[i], least[i],
                   has_grown ? " GROWN" : "");
        }
    }
    return is_steady;
}

int main(int argc, char **argv)
{
    static mix m = {.seed = 1,
                    .upheaval_odds = 50,
                    .large_odds = 400,
                    .create = create,
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &m.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &m.ranks);
    uint64_t operations = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    if (operations == 0 || m.ranks > MIX_MOST_RANKS) {
        fprintf(stderr, "usage: soak OPERATIONS [leak], on at most %d ranks\n", MIX_MOST_RANKS);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    uint64_t start_ns = shc_now_ns();
    require(&m, mix_open(&m));
    mix_touch(&m);
    require(&m, mix_begin(&m));
    require(&m, meet_in_pairs(&m));
    require(&m, mix_tour(&m));
    long values[PARTS][FIGURES];
    for (uint64_t part = 0; part < PARTS; part++) {
        while (m.steps < operations * (part + 1) / PARTS) {
            require(&m, mix_step(&m));
        }
        if (argc > 2) {
            leak();
        }
        measure(&m, values[part]);
        if (m.rank == 0) {
            fprintf(stderr, "soak: %" PRIu64 " operations after %.0f s\n", m.steps,
                    shc_seconds(shc_now_ns() - start_ns));
        }
    }
    require(&m, mix_end(&m, SHC_OK));
    mix_free(&m);
    if (m.rank == 0) {
        printf("%" PRIu64 " operations on %d ranks were right, in %.1f s; %" PRIu64
               " communicators came and went\n",
               m.steps, m.ranks, shc_seconds(shc_now_ns() - start_ns), m.communicators);
    }
    bool is_steady = judge(&m, values);
    fflush(stdout);
    MPI_Finalize();
    return is_steady ? EXIT_SUCCESS : EXIT_FAILURE;
}
