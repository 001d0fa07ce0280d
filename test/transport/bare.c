/* The harness whose ranks are processes without MPI, as under torchrun. They start through
 * shc_comm_create(), and their bootstrap is a folder that all can see.
 *
 *   bare FOLDER SLOTS[,SLOTS...] CASE...
 *
 * runs those cases, whichever layouts they list. mpirun only starts the processes. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/cases.h"
#include "model/cases.h"
#include "support/wire.h"
#include "transport/cases.h"

/* In each round, every rank leaves a file and reads the others'. */
typedef struct meeting {
    const char *name;
    unsigned round;
} meeting;

static const char *folder;
static const char *title = "start";
static test_rank this_rank;

void harness_adopt(const test_rank *self)
{
    (void)self; /* the process is the rank */
}

void harness_fail(const char *message)
{
    fprintf(stderr, "failed: %s: rank %d: %s\n", title, this_rank.rank, message);
    _Exit(EXIT_FAILURE);
}

static void name_file(const meeting *place, int rank, const char *suffix, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s.%u.%d%s", folder, place->name, place->round, rank, suffix);
}

static shc_status all_gather(void *context, const void *send, void *recv, size_t bytes,
                             uint64_t timeout_ns)
{
    meeting *place = context;
    uint64_t start_ns = shc_now_ns();
    char draft[PATH_MAX];
    char path[PATH_MAX];
    place->round++;
    name_file(place, this_rank.rank, ".draft", draft);
    name_file(place, this_rank.rank, "", path);
    int file = open(draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
    expect(file >= 0 && write(file, send, bytes) == (ssize_t)bytes && close(file) == 0 &&
               rename(draft, path) == 0,
           "cannot write %s", path);
    for (int rank = 0; rank < this_rank.ranks; rank++) {
        name_file(place, rank, "", path);
        while ((file = open(path, O_RDONLY)) < 0) {
            if (timeout_ns != 0 && shc_now_ns() - start_ns > timeout_ns) {
                return SHC_ERR_TIMEOUT;
            }
            rank_sleep_ms(1);
        }
        expect_equal(read(file, (char *)recv + (size_t)rank * bytes, bytes), bytes);
        close(file);
    }
    return SHC_OK;
}

void rank_exchange(const test_rank *self, const void *send, void *recv, size_t bytes)
{
    static meeting for_cases = {.name = "cases"};
    (void)self;
    (void)all_gather(&for_cases, send, recv, bytes, 0);
}

shc_status harness_open(const test_rank *self, const shc_config *config, shc_comm **comm)
{
    static meeting for_library = {.name = "library"};
    shc_bootstrap peers = SHC_BOOTSTRAP_INIT;
    peers.rank = peers.job_rank = self->rank;
    peers.ranks = self->ranks;
    peers.job_id = 1;
    peers.all_gather = all_gather;
    peers.context = &for_library;
    return shc_comm_create(&peers, config, comm);
}

uint64_t rank_wire_bytes(const test_rank *self)
{
    (void)self;
    return wire_sent_bytes("eth0");
}

static const rank_case *find_case(const char *name)
{
    static const rank_case *const tables[] = {ucx_cases, ENGINE_CASES, MODEL_CASES};
    for (size_t i = 0; i < SHC_COUNT_OF(tables); i++) {
        for (const rank_case *test = tables[i]; test->name != NULL; test++) {
            if (strcmp(test->name, name) == 0) {
                return test;
            }
        }
    }
    harness_fail("there is no such case");
}

static test_layout parse_layout(char *slots)
{
    test_layout layout = {.name = slots};
    for (int host = 0; host < MOST_HOSTS && *slots != '\0'; host++) {
        layout.host_sizes[host] = (int)strtol(slots + (host > 0), &slots, 10);
    }
    return layout;
}

int main(int argc, char **argv)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (argc < 4 || rank == NULL) {
        fprintf(stderr, "usage: mpirun bare FOLDER SLOTS[,SLOTS...] CASE...\n");
        return EXIT_FAILURE;
    }
    static test_layout layout;
    layout = parse_layout(argv[2]);
    folder = argv[1];
    this_rank = (test_rank){
        .rank = (int)strtol(rank, NULL, 10), .ranks = layout_ranks(&layout), .layout = &layout};
    for (int i = 3; i < argc; i++) {
        title = argv[i];
        case_run(find_case(title), &this_rank);
        rank_meet(&this_rank);
        if (this_rank.rank == 0) {
            printf("done: %s\n", title);
            fflush(stdout);
        }
    }
    return EXIT_SUCCESS;
}
