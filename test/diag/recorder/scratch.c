/* Folders, files and child processes for the tests of records and watchdogs. */
#include "diag/recorder/scratch.h"

#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[SHC_PATH_BYTES];

static void enter_folder(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/shardcoll-test-XXXXXX", parent != NULL ? parent : "/tmp");
    ck_assert(mkdtemp(folder) != NULL && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

void scratch_use(TCase *tests)
{
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
}

shc_identity identity_of(uint64_t job, int rank, uint64_t host)
{
    return (shc_identity){.job = job,
                          .token = 0x700 + (uint64_t)rank,
                          .host = host,
                          .rank = rank,
                          .host_name = "node",
                          .address = "192.0.2.1"};
}

shc_recorder *open_recorder(uint64_t job, int rank, uint64_t host)
{
    shc_identity identity = identity_of(job, rank, host);
    shc_recorder *recorder;
    assert_ok(shc_recorder_open(&identity, RECORDS, &recorder));
    ck_assert_msg(recorder->is_in_folder, "%s", shc_last_error());
    return recorder;
}

shc_path path_of(const shc_recorder *recorder)
{
    const shc_identity *identity = &recorder->identity;
    return shc_folder_record(&recorder->root, identity->job, identity->rank, identity->token);
}

const shc_state *load(const shc_recorder *recorder)
{
    static shc_state state;
    shc_path path = path_of(recorder);
    shc_state_free(&state);
    assert_ok(shc_record_load(path.text, SHC_RECORD_CALLS, &state, NULL));
    return &state;
}

void write_file(const char *path, const void *data, size_t bytes)
{
    FILE *file = fopen(path, "w");
    ck_assert(file != NULL && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

size_t count_files(const char *pattern)
{
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

pid_t start_child(void)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    } else {
        ck_assert_int_gt(child, 0);
    }
    return child;
}

void kill_child(pid_t child)
{
    int status;
    ck_assert(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "it ended by itself");
}

int await_child(pid_t child)
{
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_msg(WIFEXITED(status), "the child died of signal %d", WTERMSIG(status));
    return WEXITSTATUS(status);
}

void nap(uint64_t ns)
{
    struct timespec time = shc_timespec(ns);
    nanosleep(&time, NULL);
}
