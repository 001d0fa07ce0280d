/* A user's program that needs no MPI, in what C11 and C++11 have in common. It forks a second rank.
 * It prints "right on 2 ranks", or the library's errors. Its argument asks for more:
 *
 *     hosts      the ranks take each other for another host's
 *     mismatch   they disagree about a call
 *     gpu        they commit a model that is in a GPU's memory */
#include <shardcoll_model.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RANKS = 2,
    SHARD_ELEMENTS = 5000,
    DEADLINE_SECONDS = 200
};

static int rank;
static int other_end; /* a socket */

static shc_status all_gather(void *context, const void *own, void *all, size_t bytes,
                             uint64_t timeout_ns)
{
    (void)context;
    (void)timeout_ns; /* main() has set an alarm */
    char *others = (char *)all + (size_t)(1 - rank) * bytes;
    memmove((char *)all + (size_t)rank * bytes, own, bytes);
    for (int sender = 0; sender < RANKS; sender++) {
        ssize_t moved = sender == rank ? send(other_end, own, bytes, 0)
                                       : recv(other_end, others, bytes, MSG_WAITALL);
        if (moved != (ssize_t)bytes) {
            return SHC_ERR_PEER;
        }
    }
    return SHC_OK;
}

static shc_status join(int is_apart, shc_comm **comm)
{
    const char *settings[] = {rank == 0 ? "SHC_HOST=first" : "SHC_HOST=second", NULL};
    shc_config config = SHC_CONFIG_INIT;
    config.settings = is_apart ? settings : NULL;
    shc_bootstrap peers = SHC_BOOTSTRAP_INIT;
    peers.rank = peers.job_rank = rank;
    peers.ranks = RANKS;
    peers.job_id = (uint64_t)(rank == 0 ? getpid() : getppid());
    peers.all_gather = all_gather;
    return shc_comm_create(&peers, &config, comm);
}

static shc_status sum(shc_comm *comm, shc_op op, int *wrong)
{
    static int32_t all[RANKS * SHARD_ELEMENTS];
    static int32_t shard[SHARD_ELEMENTS];
    for (int i = 0; i < RANKS * SHARD_ELEMENTS; i++) {
        all[i] = (rank + 1) * i;
    }
    shc_status status = shc_reduce_scatter(all, shard, SHARD_ELEMENTS, SHC_I32, op, comm, NULL);
    if (status == SHC_OK) {
        status = shc_all_gather(shard, all, SHARD_ELEMENTS, SHC_I32, comm, NULL);
    }
    for (int i = 0; i < RANKS * SHARD_ELEMENTS; i++) {
        *wrong += all[i] != 3 * i;
    }
    return status;
}

static shc_status commit_on_gpu(shc_comm *comm, shc_model **model)
{
    const size_t shape[] = {SHARD_ELEMENTS};
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.memory = SHC_MEMORY_CUDA;
    shc_status status = shc_model_create(comm, &config, model);
    if (status == SHC_OK) {
        status = shc_model_add_group(*model, "layer", 0, NULL);
    }
    if (status == SHC_OK) {
        status = shc_model_add_parameter(*model, 0, "weight", SHC_F32, 1, shape, NULL);
    }
    return status == SHC_OK ? shc_model_commit(*model) : status;
}

static int run(const char *task)
{
    shc_comm *comm = NULL;
    shc_model *model = NULL;
    int wrong = 0;
    shc_status status = join(strcmp(task, "hosts") == 0, &comm);
    if (status == SHC_OK) {
        status = sum(comm, rank == 1 && strcmp(task, "mismatch") == 0 ? SHC_MAX : SHC_SUM, &wrong);
    }
    if (status == SHC_OK && strcmp(task, "gpu") == 0) {
        status = commit_on_gpu(comm, &model);
    }
    if (status != SHC_OK) {
        printf("rank %d: %s: %s\n", rank, shc_status_name(status), shc_last_error());
    }
    int has_failed = status != SHC_OK || wrong > 0;
    has_failed |= shc_model_destroy(model) != SHC_OK;
    has_failed |= shc_comm_destroy(comm) != SHC_OK;
    return has_failed;
}

int main(int argc, char **argv)
{
    int ends[RANKS];
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 ? fork() : -1;
    if (child < 0) {
        perror("cannot start a second rank");
        return 2;
    }
    alarm(DEADLINE_SECONDS);
    rank = child == 0;
    other_end = ends[rank];
    close(ends[1 - rank]);
    int has_failed = run(argc > 1 ? argv[1] : "");
    if (rank == 0) {
        int status;
        has_failed |= waitpid(child, &status, 0) != child || status != 0;
        printf("%s on %d ranks\n", has_failed ? "failed" : "right", RANKS);
    }
    return has_failed;
}
