/* Plays scenarios, one after the other, each as a shardcoll job of its own.
 *
 *     job FOLDER RECORDS SCENARIO:NUMBER...
 *
 * Each has the folder FOLDER/SCENARIO:NUMBER for its events, its JSON reports and all ranks'
 * standard error, and RECORDS/SCENARIO:NUMBER as SHC_DIR. If RECORDS is empty, SHC_DIR and
 * SHC_REPORT are left to the environment. */
#include "diag/jobs/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_COMMS = 8,
    MOST_SETTINGS = 8,
    SETTING_BYTES = 2048
};

static shc_comm *comms[MOST_COMMS];
static int comm_count;
static const char *settings[MOST_SETTINGS];

static long long unix_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

void start_together(void)
{
    meet("ready");
    announce("started", "%lld", unix_ms());
}

void note_outcome(shc_status status)
{
    announce("outcomes", "%d\t%s\t%lld\t%s", self.rank, shc_status_name(status), unix_ms(),
             status == SHC_OK ? "" : shc_last_error());
}

/* `made` is what the call that set the next of `comms` returned. */
static shc_comm *keep(shc_status made)
{
    if (made != SHC_OK || comm_count == MOST_COMMS - 1) {
        give_up("cannot make communicator %d: %s", comm_count, shc_last_error());
    }
    return comms[comm_count++];
}

shc_config config_named(const char *name)
{
    return (shc_config){.size = sizeof(shc_config), .name = name, .settings = settings};
}

static shc_comm *open_on(MPI_Comm mpi, const char *name)
{
    shc_config config = config_named(name);
    return keep(shc_comm_create_mpi(mpi, &config, &comms[comm_count]));
}

shc_comm *open_world(void)
{
    return open_on(MPI_COMM_WORLD, NULL);
}

shc_comm *open_group(shc_comm *parent, const char *name, bool is_member)
{
    shc_config config = {.size = sizeof config, .name = name};
    int color = is_member ? 0 : SHC_NO_COLOR;
    return keep(shc_comm_split(parent, color, self.rank, &config, &comms[comm_count]));
}

shc_comm *open_from_mpi(const char *kind, int color)
{
    char name[64];
    MPI_Comm part;
    snprintf(name, sizeof name, "%s %d", kind, color);
    MPI_Comm_split(MPI_COMM_WORLD, color, self.rank, &part);
    shc_comm *comm = open_on(part, name);
    MPI_Comm_free(&part);
    return comm;
}

shc_status sum_ranks(shc_comm *comm, const char *label)
{
    int size = shc_comm_size(comm);
    int32_t own = shc_comm_rank(comm) + 1;
    int32_t sum = 0;
    TRY(shc_all_reduce(&own, &sum, 1, SHC_I32, SHC_SUM, comm, LABELLED(label)));
    if (sum != size * (size + 1) / 2) {
        give_up("the sum \"%s\" of %d ranks is %d", label, size, sum);
    }
    return SHC_OK;
}

void finalize_early(void)
{
    announce("left", "%d", self.rank);
    MPI_Finalize();
    exit(EXIT_SUCCESS);
}

/* Notes the first failure and all that comes after it, or else one success. */
static void conclude(shc_status status)
{
    bool has_failed = status != SHC_OK;
    if (has_failed) {
        note_outcome(status);
    }
    announce(RETURNED, "%d", self.rank);
    while (comm_count > 0) {
        shc_comm *comm = comms[--comm_count];
        status = shc_comm_destroy(comm);
        has_failed |= status != SHC_OK;
        if (has_failed && comm != NULL) {
            note_outcome(status);
        }
    }
    if (!has_failed) {
        note_outcome(SHC_OK);
    }
}

static const scenario *find_scenario(const char *title)
{
#ifdef WITH_STREAMS
    static const scenario *const tables[] = {stream_scenarios};
#else
    static const scenario *const tables[] = {
        mismatch_scenarios, deadlock_scenarios, death_scenarios,   straggler_scenarios,
        network_scenarios,  lifetime_scenarios, message_scenarios, random_scenarios};
#endif
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const scenario *row = tables[i]; row->name != NULL; row++) {
            size_t length = strlen(row->name);
            if (strncmp(title, row->name, length) == 0 && title[length] == ':') {
                return row;
            }
        }
    }
    give_up("there is no scenario %s", title);
}

static void choose_settings(const scenario *row, const char *records, const char *title)
{
    static char dir[SETTING_BYTES];
    static char report[SETTING_BYTES];
    const char **next = settings;
    if (records[0] != '\0') {
        snprintf(dir, sizeof dir, "SHC_DIR=%s/%s", records, title);
        snprintf(report, sizeof report, "SHC_REPORT=%s/" REPORT_NAME, self.folder, self.rank);
        *next++ = dir;
        *next++ = report;
    }
    for (const char *const *own = row->settings; own != NULL && *own != NULL; own++) {
        *next++ = *own;
    }
    *next = NULL;
}

static void play(const char *folder, const char *records, const char *title)
{
    const scenario *row = find_scenario(title);
    self.chosen = atoi(strchr(title, ':') + 1);
    snprintf(self.folder, sizeof self.folder, "%s/%s", folder, title);
    mkdir(self.folder, 0700); /* one rank succeeds */
    int errors = open_file("stderr");
    dup2(errors, STDERR_FILENO);
    close(errors);
    choose_settings(row, records, title);

    meet("entered");
    conclude(row->run());
    if (row->ends_mpi) {
        exit(EXIT_SUCCESS);
    }
    meet("left");
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fprintf(stderr, "usage: job FOLDER RECORDS SCENARIO:NUMBER...\n");
        return EXIT_FAILURE;
    }
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.ranks);
    for (int i = 3; i < argc; i++) {
        play(argv[1], argv[2], argv[i]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
