/* Plays scenarios, one after the other, in one MPI job.
 *
 *     job FOLDER SCENARIO:NUMBER...
 *
 * Each has the folder FOLDER/SCENARIO:NUMBER for its events, its JSON reports and all ranks'
 * standard error. MPI_Finalize belongs to the last. The harness makes no MPI call that the plugin
 * watches, so a scenario's first collective is call 1. JOB_THREADS=1 asks for
 * MPI_THREAD_MULTIPLE. */
#include "preload/watch/job.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PATH_BYTES = 2048
};

int large_send[LARGE_COUNT];
int large_recv[LARGE_COUNT];

int rank_in(MPI_Comm comm)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

int size_of(MPI_Comm comm)
{
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

MPI_Comm open_group(const char *name, bool is_member)
{
    MPI_Comm group;
    MPI_Comm_split(MPI_COMM_WORLD, is_member ? 0 : MPI_UNDEFINED, self.rank, &group);
    if (is_member) {
        MPI_Comm_set_name(group, name);
    }
    return group;
}

void sum_ranks(MPI_Comm comm)
{
    int own = rank_in(comm) + 1;
    int sum = 0;
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm);
    EXPECT(sum == size_of(comm) * (size_of(comm) + 1) / 2);
}

void send_rank(int to, int tag)
{
    MPI_Send(&self.rank, 1, MPI_INT, to, tag, MPI_COMM_WORLD);
}

void receive_rank(int from, int tag)
{
    int sender = -1;
    MPI_Status status;
    MPI_Recv(&sender, 1, MPI_INT, from, tag, MPI_COMM_WORLD, &status);
    EXPECT(sender == status.MPI_SOURCE && (from == MPI_ANY_SOURCE || sender == from));
}

void *map_buffer(size_t bytes)
{
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/buffer-%d", self.folder, self.rank);
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    EXPECT(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0);
    void *buffer = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXPECT(buffer != MAP_FAILED);
    close(fd);
    return buffer;
}

static const scenario *find_scenario(const char *title)
{
    static const scenario *const tables[] = {
        hang_scenarios,         deadlock_scenarios,   mismatch_scenarios, straggler_scenarios,
        lateness_scenarios,     collective_scenarios, datatype_scenarios, message_scenarios,
        communicator_scenarios, process_scenarios,    corner_scenarios,   random_scenarios};
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const scenario *row = tables[i]; row->name != NULL; row++) {
            size_t length = strlen(row->name);
            if (strncmp(title, row->name, length) == 0 && title[length] == ':') {
                return row;
            }
        }
    }
    give_up("there is no scenario %s", title);
}

/* The plugin reads SHC_REPORT once, so that path leads through a link to the current folder. */
static void redirect_reports(const char *folder, const char *title)
{
    char link[PATH_BYTES];
    snprintf(link, sizeof link, "%s/current-%d", folder, self.rank);
    bool is_first = unlink(link) != 0 && errno == ENOENT;
    EXPECT(symlink(title, link) == 0);
    if (is_first) {
        char report[2 * PATH_BYTES];
        snprintf(report, sizeof report, "%s/" REPORT_NAME, link, self.rank);
        setenv("SHC_REPORT", report, 1);
    }
}

static void enter(const char *folder, const char *title)
{
    snprintf(self.folder, sizeof self.folder, "%s/%s", folder, title);
    mkdir(self.folder, 0700); /* one rank succeeds */
    int errors = open_file("stderr");
    dup2(errors, STDERR_FILENO);
    close(errors);
    redirect_reports(folder, title);
}

static void start_mpi(int *argc, char ***argv)
{
    if (getenv("JOB_THREADS") == NULL) {
        MPI_Init(argc, argv);
    } else {
        int provided;
        MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided);
        EXPECT(provided == MPI_THREAD_MULTIPLE);
    }
    self.ranks = size_of(MPI_COMM_WORLD);
    EXPECT(self.rank == rank_in(MPI_COMM_WORLD) && self.ranks <= MOST_RANKS);
}

/* A rank that waits for a file does not move MPI's messages, which others may still need. */
static void meet_with_progress(const char *event)
{
    announce(event, "%d", self.rank);
    for (int naps = 0; count_lines_with(event, "") < self.ranks; naps++) {
        int has_message;
        PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
        nap(naps, event);
    }
}

int main(int argc, char **argv)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (argc < 3 || rank == NULL) {
        fprintf(stderr, "usage: mpirun job FOLDER SCENARIO:NUMBER...\n");
        return EXIT_FAILURE;
    }
    self.rank = atoi(rank);
    enter(argv[1], argv[2]);
    start_mpi(&argc, &argv);
    for (int i = 2; i < argc; i++) {
        const scenario *row = find_scenario(argv[i]);
        self.chosen = atoi(strchr(argv[i], ':') + 1);
        meet("entered");
        row->run();
        if (i + 1 < argc) {
            meet_with_progress(RETURNED);
            enter(argv[1], argv[i + 1]);
        }
    }
    announce(RETURNED, "%d", self.rank);
    MPI_Finalize();
    announce("finalized", "%d", self.rank);
    return EXIT_SUCCESS;
}
