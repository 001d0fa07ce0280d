/* An MPI job in which the last rank goes astray, for `shardcoll status` and `shardcoll explain`.
 *
 *   scenes mismatch LABEL       it gathers where the others reduce
 *   scenes late LABEL FIFO      it sleeps until the FIFO has data, while the others wait for it
 *   scenes halves LABEL FIFO    the same, but odd and even ranks have first met among themselves
 *   scenes phases LABEL FIFO    the same as late, but each rank has a phase of its own
 *
 * LABEL names the call in question, the communicator and the late rank's phase. Before it, each
 * rank posts OVERLAPPING calls and then waits for them. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shardcoll_mpi.h"

enum {
    OVERLAPPING = 3,
    PATIENCE_MS = 120000
};

static int rank;
static int ranks;

static void require(int holds, const char *otherwise)
{
    if (!holds) {
        fprintf(stderr, "rank %d: %s\n", rank, otherwise);
        exit(EXIT_FAILURE);
    }
}

static void succeed(shc_status status)
{
    require(status == SHC_OK, shc_last_error());
}

static shc_comm *create(MPI_Comm mpi, const char *name)
{
    shc_config config = SHC_CONFIG_INIT;
    config.name = name;
    shc_comm *comm;
    succeed(shc_comm_create_mpi(mpi, &config, &comm));
    return comm;
}

static shc_comm *create_half(void)
{
    MPI_Comm mpi;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &mpi);
    shc_comm *half = create(mpi, "half");
    MPI_Comm_free(&mpi);
    return half;
}

static void warm_up(shc_comm *comm)
{
    shc_options options = SHC_OPTIONS_INIT;
    options.label = "warm-up";
    shc_request *requests[OVERLAPPING];
    int32_t one = 1;
    int32_t sums[OVERLAPPING];
    for (int i = 0; i < OVERLAPPING; i++) {
        succeed(shc_iall_reduce(&one, &sums[i], 1, SHC_I32, SHC_SUM, comm, &options, &requests[i]));
    }
    for (int i = 0; i < OVERLAPPING; i++) {
        succeed(shc_wait(&requests[i]));
        require(sums[i] == ranks, "a sum is wrong");
    }
}

/* A signal would cut poll() short, whatever its handler's flags. */
__attribute__((noinline)) static void linger(const char *phase, const char *fifo)
{
    struct pollfd gate = {.fd = open(fifo, O_RDWR), .events = POLLIN};
    require(gate.fd >= 0, "cannot open the FIFO");
    shc_set_phase(phase);
    require(poll(&gate, 1, PATIENCE_MS) == 1, "its sleep ended with no data");
    shc_set_phase(NULL);
    close(gate.fd);
}

__attribute__((noinline)) static shc_status add_ranks(shc_comm *comm, const shc_options *options)
{
    int32_t sum = rank;
    shc_status status = shc_all_reduce(&sum, &sum, 1, SHC_I32, SHC_SUM, comm, options);
    require(status != SHC_OK || sum == ranks * (ranks - 1) / 2, "the sum is wrong");
    return status;
}

__attribute__((noinline)) static shc_status list_ranks(shc_comm *comm, const shc_options *options)
{
    int32_t own = rank;
    int32_t *all = calloc((size_t)ranks, sizeof *all);
    shc_status status = shc_all_gather(&own, all, 1, SHC_I32, comm, options);
    free(all);
    return status;
}

int main(int argc, char **argv)
{
    int threads;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threads);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int disagrees = argc == 3 && strcmp(argv[1], "mismatch") == 0;
    require(disagrees || argc == 4, "usage: scenes mismatch|late|halves|phases LABEL [FIFO]");
    printf("rank %d has pid %d\n", rank, (int)getpid());
    fflush(stdout);

    shc_options options = SHC_OPTIONS_INIT;
    options.label = argv[2];
    shc_comm *half = strcmp(argv[1], "halves") == 0 ? create_half() : NULL;
    shc_comm *comm = create(MPI_COMM_WORLD, options.label);
    warm_up(comm);
    if (strcmp(argv[1], "phases") == 0) {
        shc_set_phase((char[]){(char)('a' + rank), '\0'});
    }
    int strays = rank == ranks - 1;
    if (strays && !disagrees) {
        linger(options.label, argv[3]);
    }
    shc_status status = (strays && disagrees ? list_ranks : add_ranks)(comm, &options);
    printf("rank %d: %s\n", rank, shc_status_name(status));

    shc_comm_destroy(comm);
    if (half != NULL) {
        shc_comm_destroy(half);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
