/* The harness whose ranks are MPI processes. `job LAYOUT` runs every case of that layout, and must
 * be started on its hosts; `job --list` says how. The first failure aborts the job.
 * CHECK_FUNNELED lets only the main thread call MPI, whatever the layout. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/cases.h"
#include "model/cases.h"
#include "mpi/cases.h"
#include "shardcoll_mpi.h"
#include "support/wire.h"

static MPI_Comm for_cases[STRANDS];
static int this_rank;
static char title[TITLE_BYTES];

shc_status harness_open(const test_rank *self, const shc_config *config, shc_comm **comm)
{
    MPI_Comm mpi = self->strand == 0 ? MPI_COMM_WORLD : for_cases[self->strand];
    return shc_comm_create_mpi(mpi, config, comm);
}

void harness_adopt(const test_rank *self)
{
    (void)self; /* the process is the rank */
}

void harness_fail(const char *message)
{
    fprintf(stderr, "failed: %s: rank %d: %s\n", title, this_rank, message);
    /* mpirun ends the others. MPI_Abort() may not be called from every thread. */
    _Exit(EXIT_FAILURE);
}

/* It sleeps, since MPI would spin, and there may be many more ranks than cores. */
void rank_exchange(const test_rank *self, const void *send, void *recv, size_t bytes)
{
    MPI_Request request;
    MPI_Iallgather(send, (int)bytes, MPI_BYTE, recv, (int)bytes, MPI_BYTE, for_cases[self->strand],
                   &request);
    for (int done = 0, polls = 0; !done; polls++) {
        rank_sleep_ms(polls < 20 ? 0 : 1);
        MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

uint64_t rank_wire_bytes(const test_rank *self)
{
    (void)self;
    return wire_sent_bytes("eth0");
}

static void run_case(const test_rank *self, const rank_case *test)
{
    const char *obstacle = test->obstacle != NULL ? test->obstacle() : NULL;
    if (rank_sum(self, obstacle != NULL) > 0) {
        if (self->rank == 0) {
            printf("done: %s # SKIP %s\n", title, obstacle ? obstacle : "another rank cannot");
        }
        return;
    }
    case_run(test, self);
    rank_meet(self);
    if (self->rank == 0) {
        printf("done: %s\n", title);
    }
}

static void run_cases(const test_layout *layout)
{
    static const rank_case *const tables[] = {mpi_cases, ENGINE_CASES, MODEL_CASES};
    test_rank self = {.rank = this_rank, .layout = layout};
    MPI_Comm_size(MPI_COMM_WORLD, &self.ranks);
    expect_equal(self.ranks, layout_ranks(layout));
    for (size_t i = 0; i < SHC_COUNT_OF(tables); i++) {
        for (const rank_case *test = tables[i]; test->name != NULL; test++) {
            if (case_is_wanted(test, layout, title)) {
                run_case(&self, test);
                fflush(stdout);
            }
        }
    }
}

/* One line for each layout: its name, and the ranks of each host. */
static void list_layouts(void)
{
    for (const test_layout *layout = test_layouts; layout->name != NULL; layout++) {
        if (!layout_is_wanted(layout)) {
            continue;
        }
        printf("%s", layout->name);
        for (int host = 0; host < layout_hosts(layout); host++) {
            printf("%c%d", host == 0 ? ' ' : ',', layout->host_sizes[host]);
        }
        printf("\n");
    }
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        list_layouts();
        return EXIT_SUCCESS;
    }
    const test_layout *layout = test_layouts;
    while (layout->name != NULL && (argc != 2 || strcmp(argv[1], layout->name) != 0)) {
        layout++;
    }
    if (layout->name == NULL) {
        fprintf(stderr, "usage: job LAYOUT | --list\n");
        return EXIT_FAILURE;
    }

    bool is_funneled = layout->mask == ON_FUNNELED || getenv("CHECK_FUNNELED") != NULL;
    int wanted = is_funneled ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
    int provided = 0;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &this_rank);
    for (int strand = 0; strand < STRANDS; strand++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &for_cases[strand]);
    }
    expect_equal(provided, wanted);
    run_cases(layout);
    for (int strand = 0; strand < STRANDS; strand++) {
        MPI_Comm_free(&for_cases[strand]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
