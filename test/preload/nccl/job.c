/* Plays one rank of one scenario. */
#include "preload/nccl/job.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

CUstream stream;

void must(const char *call, ncclResult_t code)
{
    if (code != ncclSuccess && code != ncclInProgress) {
        give_up("%s has returned %d", call, (int)code);
    }
}

ncclUniqueId share_id(const char *name)
{
    char path[sizeof self.folder + 64];
    ncclUniqueId id;
    snprintf(path, sizeof path, "%s/id-%s", self.folder, name);
    if (self.rank == 0) {
        MUST(ncclGetUniqueId(&id));
        int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (write(fd, &id, sizeof id) != sizeof id) {
            give_up("cannot write %s", path);
        }
        close(fd);
        announce(name, "the id is there");
    }
    await(name, 1);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (read(fd, &id, sizeof id) != sizeof id) {
        give_up("cannot read %s", path);
    }
    close(fd);
    return id;
}

static ncclComm_t create_with(const char *name, int blocking)
{
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.commName = name;
    config.blocking = blocking;
    MUST(ncclCommInitRankConfig(&comm, self.ranks, share_id(name), self.rank, &config));
    return comm;
}

ncclComm_t create(const char *name)
{
    return create_with(name, 1);
}

ncclComm_t create_non_blocking(const char *name)
{
    ncclComm_t comm = create_with(name, 0);
    await_nccl(comm);
    return comm;
}

void await_nccl(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;
    for (int naps = 0; state == ncclInProgress; naps++) {
        nap(naps, "NCCL");
        MUST(ncclCommGetAsyncError(comm, &state));
    }
    MUST(state);
}

void reduce_gradients(ncclComm_t comm, CUstream on)
{
    MUST(ncclAllReduce(NULL, NULL, 1000, ncclFloat32, ncclSum, comm, on));
}

void finish(ncclComm_t comm)
{
    cuStreamSynchronize(stream);
    MUST(ncclCommDestroy(comm));
}

void await_watching(int comms)
{
    for (int naps = 0; count_lines_with("output", "shardcoll: rank ") < comms * self.ranks;
         naps++) {
        nap(naps, "the plugin");
    }
}

static const scenario *find(const scenario *list, const char *title)
{
    size_t length = strcspn(title, ":");
    for (; list->name != NULL; list++) {
        if (strlen(list->name) == length && strncmp(list->name, title, length) == 0) {
            return list;
        }
    }
    return NULL;
}

int play(int argc, char **argv)
{
    if (argc != 5 || strchr(argv[2], ':') == NULL) {
        give_up("usage: job FOLDER NAME:NUMBER RANK RANKS");
    }
    snprintf(self.folder, sizeof self.folder, "%s", argv[1]);
    self.chosen = (int)strtol(strchr(argv[2], ':') + 1, NULL, 10);
    self.rank = (int)strtol(argv[3], NULL, 10);
    self.ranks = (int)strtol(argv[4], NULL, 10);
    const scenario *found = find(faulty_scenarios, argv[2]);
    found = found != NULL ? found : find(correct_scenarios, argv[2]);
    if (found == NULL) {
        give_up("there is no scenario %s", argv[2]);
    }
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    found->play();
    return EXIT_SUCCESS;
}

#ifndef AS_MODULE
int main(int argc, char **argv)
{
    return play(argc, argv);
}
#endif
