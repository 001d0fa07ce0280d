/* Kills a save, or fails it, at each of its system calls in turn. The linker sends those here. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "model/checkpoint/folder.h"
#include "model/checkpoint/specimen.h"
#include "support/processes.h"
#include "support/unit.h"

enum {
    RANKS = 3,
    KILLED = 128 + SIGKILL
};

typedef enum fault {
    NO_FAULT,
    KILL_JOB,  /* each rank dies at its next call, from that moment on */
    KILL_RANK, /* only the one that makes the call */
    FAIL_CALL,
    STUMBLE, /* reads and writes are interrupted and short, and nothing can be reserved */
    RIVAL    /* another job saves into the folder at that moment */
} fault;

typedef struct plot {
    fault fault;
    int moment;
    atomic_int calls;          /* by all ranks */
    atomic_int unsynced_ranks; /* those that have changed the file since their last fsync() */
} plot;

static plot *plan;
static _Thread_local bool is_armed;
static _Thread_local bool is_unsynced;
static _Thread_local size_t moved_bytes; /* that this rank has asked to read or write */
static test_path folder, path, references, before, after;
static shc_comm *alone;

static bool strikes(void)
{
    if (!is_armed) {
        return false;
    }
    int call = plan->calls++;
    if ((plan->fault == KILL_JOB && call >= plan->moment) ||
        (plan->fault == KILL_RANK && call == plan->moment)) {
        raise(SIGKILL);
    }
    if (plan->fault == RIVAL && call == plan->moment) {
        is_armed = false;
        specimen_save(alone, specimen_usual(), folder_path(folder, "rival").text, 1);
    }
    errno = EIO;
    return plan->fault == FAIL_CALL && call == plan->moment;
}

/* Shortens a transfer, or returns true to interrupt it. */
static bool stumbles(size_t *bytes)
{
    static _Thread_local unsigned transfers;
    if (!is_armed || plan->fault != STUMBLE) {
        return false;
    }
    *bytes = shc_min(*bytes, 97);
    errno = EINTR;
    return transfers++ % 3 == 0;
}

static void set_unsynced(bool value)
{
    if (is_armed && plan->fault == NO_FAULT) {
        plan->unsynced_ranks += value - is_unsynced;
        is_unsynced = value;
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
extern __typeof__(pread) __real_pread, __wrap_pread;
extern __typeof__(pwrite) __real_pwrite, __wrap_pwrite;
extern __typeof__(fsync) __real_fsync, __wrap_fsync;
extern __typeof__(ftruncate) __real_ftruncate, __wrap_ftruncate;
extern __typeof__(renameat) __real_renameat, __wrap_renameat;
int __real_fallocate(int file, int mode, off_t offset, off_t bytes);
int __wrap_fallocate(int file, int mode, off_t offset, off_t bytes);

ssize_t __wrap_pread(int file, void *to, size_t bytes, off_t offset)
{
    moved_bytes += bytes;
    return strikes() || stumbles(&bytes) ? -1 : __real_pread(file, to, bytes, offset);
}

ssize_t __wrap_pwrite(int file, const void *from, size_t bytes, off_t offset)
{
    moved_bytes += bytes;
    set_unsynced(true);
    return strikes() || stumbles(&bytes) ? -1 : __real_pwrite(file, from, bytes, offset);
}

int __wrap_fsync(int file)
{
    set_unsynced(false);
    return strikes() ? -1 : __real_fsync(file);
}

int __wrap_ftruncate(int file, off_t bytes)
{
    set_unsynced(true);
    return strikes() ? -1 : __real_ftruncate(file, bytes);
}

int __wrap_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    /* A kill cannot show this, since the kernel's cache outlives it. A power cut would. */
    expect(plan->unsynced_ranks == 0, "it is renamed before it is on disk");
    return strikes() ? -1 : __real_renameat(from_folder, from, to_folder, to);
}

int __wrap_fallocate(int file, int mode, off_t offset, off_t bytes)
{
    if (is_armed && plan->fault == STUMBLE) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return strikes() ? -1 : __real_fallocate(file, mode, offset, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Fewer parameters make fewer moments. */
static specimen_form small_form(void)
{
    specimen_form form = specimen_usual();
    for (int p = EMBEDDING + 1; p < SPECIMEN_PARAMETERS && !check_is_full(); p++) {
        form.parameters[p].name = NULL;
    }
    return form;
}

static void save_references(const test_rank *self, shc_comm *comm)
{
    (void)self;
    specimen_save(comm, small_form(), before.text, 1);
    specimen_save(comm, small_form(), after.text, 2);
}

static void put_back(void)
{
    size_t bytes;
    char *data = file_read(before, &bytes);
    file_write(path, data, bytes);
    free(data);
}

static void set_up(void)
{
    plan = processes_share(sizeof *plan);
    folder = folder_create();
    references = folder_create();
    path = folder_path(folder, "model");
    before = folder_path(references, "before");
    after = folder_path(references, "after");
    ck_assert_int_eq(processes_run(1, save_references), 0);
    put_back();
}

static void tear_down(void)
{
    folder_remove(folder);
    folder_remove(references);
}

static specimen *create(shc_comm *comm)
{
    specimen *net = specimen_create(comm, small_form());
    specimen_set(net, 2);
    return net;
}

static shc_status armed_save(specimen *net)
{
    is_armed = true;
    shc_status status = shc_model_save(net->model, path.text, &net->checkpoint);
    is_armed = false;
    return status;
}

static shc_status armed_load(specimen *net)
{
    is_armed = true;
    shc_status status = shc_model_load(net->model, path.text, &net->checkpoint);
    is_armed = false;
    return status;
}

static void save(const test_rank *self, shc_comm *comm)
{
    (void)self;
    specimen *net = create(comm);
    shc_status status = armed_save(net);
    if (plan->fault == KILL_RANK) {
        expect_equal(status, SHC_ERR_PEER);
        expect_equal(shc_model_end_update(net->model), SHC_ERR_PEER);
        _exit(EXIT_SUCCESS);
    }
    expect_ok(status);
    specimen_destroy(net);
}

START_TEST(a_kill_at_any_moment_leaves_one_whole_file_and_at_most_one_leftover)
{
    int status = KILLED, kept = 0, replaced = 0;
    for (int moment = 0; status == KILLED; moment++) {
        put_back();
        *plan = (plot){.fault = KILL_JOB, .moment = moment};
        status = processes_run(RANKS, save);
        bool is_kept = files_are_equal(path, before);
        ck_assert_msg(is_kept || files_are_equal(path, after), "damaged at moment %d", moment);
        ck_assert_int_le(folder_count_files(folder), 2);
        kept += is_kept;
        replaced += !is_kept;
    }
    ck_assert_int_eq(status, 0);
    ck_assert_int_ge(kept, 5 * RANKS);
    ck_assert_int_eq(replaced, 2); /* killed at the folder's sync, and not at all */
    ck_assert_int_eq(folder_count_files(folder), 1);
}

START_TEST(a_save_to_another_path_removes_leftovers_and_nothing_else)
{
    *plan = (plot){.fault = KILL_JOB, .moment = 5};
    ck_assert_int_eq(processes_run(RANKS, save), KILLED);
    ck_assert_int_eq(folder_count_files(folder), 2);
    file_write(folder_path(folder, ".shardcoll-notes.partial"), "", 0);
    path = folder_path(folder, "next");
    plan->fault = NO_FAULT;
    ck_assert_int_eq(processes_run(RANKS, save), 0);
    ck_assert_int_eq(folder_count_files(folder), 3);
    ck_assert(files_are_equal(folder_path(folder, "model"), before));
    ck_assert_int_eq(access(folder_path(folder, ".shardcoll-notes.partial").text, F_OK), 0);
}

START_TEST(ranks_that_outlive_a_kill_get_an_error)
{
    *plan = (plot){.fault = KILL_RANK, .moment = 8};
    ck_assert_int_eq(processes_run_on(RANKS, save), 0);
    ck_assert(files_are_equal(path, before));
}

static void arm(const test_rank *self, fault kind, int moment)
{
    rank_meet(self);
    if (self->rank == 0) {
        put_back();
        *plan = (plot){.fault = kind, .moment = moment};
    }
    moved_bytes = 0;
    rank_meet(self);
    rank_note("moment %d", moment);
}

/* Returns false once the moment is past the last call. */
static bool has_failed_alike(const test_rank *self, shc_status status)
{
    uint64_t own = status == SHC_OK ? 0 : shc_hash_text(status, shc_last_error());
    expect(rank_sum(self, own) == RANKS * own, "ranks differ; this has: %s", shc_last_error());
    if (plan->calls <= plan->moment) {
        expect_ok(status);
        return false;
    }
    expect_error(status, SHC_ERR_SYSTEM, path.text, strerror(EIO));
    return true;
}

static void fail_each_call(const test_rank *self, shc_comm *comm)
{
    specimen *net = create(comm);
    int moment = 0;
    for (arm(self, FAIL_CALL, 0); has_failed_alike(self, armed_save(net));
         arm(self, FAIL_CALL, ++moment)) {
        bool is_replaced = mentions(shc_last_error(), "sync its folder");
        expect(files_are_equal(path, is_replaced ? after : before), "it is damaged");
        expect_equal(folder_count_files(folder), 1);
    }
    expect(moment >= 5 * RANKS && files_are_equal(path, after), "the last save is wrong");

    moment = 0;
    int partly = 0;
    for (arm(self, FAIL_CALL, 0); has_failed_alike(self, armed_load(net));
         arm(self, FAIL_CALL, ++moment)) {
        if (mentions(shc_last_error(), "partly loaded")) {
            partly++;
            specimen_set(net, 2);
        }
        specimen_expect_states(net, 2);
        specimen_expect_values(net, 2);
    }
    expect(partly > 0 && partly < moment, "%d of %d loads failed midway", partly, moment);
    specimen_expect_values(net, 1);
    specimen_destroy(net);
}

START_TEST(any_call_that_fails_is_every_ranks_error)
{
    ck_assert_int_eq(processes_run(RANKS, fail_each_call), 0);
}

static void stumble_through(const test_rank *self, shc_comm *comm)
{
    specimen *net = create(comm);
    arm(self, STUMBLE, 0);
    expect_ok(armed_save(net));
    expect(files_are_equal(path, after), "it is damaged");
    arm(self, STUMBLE, 0);
    expect_ok(armed_load(net));
    specimen_expect_states(net, 1);
    specimen_expect_values(net, 1);
    specimen_destroy(net);
}

START_TEST(short_and_interrupted_calls_do_no_harm)
{
    ck_assert_int_eq(processes_run(RANKS, stumble_through), 0);
}

/* The header and the padding of shards keep the shares from being equal. */
static void expect_a_share_moved(const char *action)
{
    struct stat facts;
    expect_equal(stat(path.text, &facts), 0);
    size_t share = (size_t)facts.st_size / RANKS;
    expect(moved_bytes > share / 2 && moved_bytes < 2 * share, "%s %zu bytes of %zu", action,
           moved_bytes, (size_t)facts.st_size);
}

static void move_shares(const test_rank *self, shc_comm *comm)
{
    specimen *net = create(comm);
    arm(self, NO_FAULT, 0);
    expect_ok(armed_save(net));
    expect_a_share_moved("it writes");
    arm(self, NO_FAULT, 0);
    expect_ok(armed_load(net));
    expect_a_share_moved("it reads");
    specimen_destroy(net);
}

START_TEST(each_rank_writes_and_reads_only_its_share)
{
    ck_assert_int_eq(processes_run(RANKS, move_shares), 0);
}

static void save_beside_a_rival(const test_rank *self, shc_comm *comm)
{
    expect_ok(shc_comm_split(comm, self->rank, 0, NULL, &alone));
    arm(self, RIVAL, 5);
    save(self, comm);
    expect_ok(shc_comm_destroy(alone));
}

START_TEST(a_running_save_is_no_leftover)
{
    ck_assert_int_eq(processes_run(RANKS, save_beside_a_rival), 0);
    ck_assert(files_are_equal(path, after));
    ck_assert_int_eq(folder_count_files(folder), 2);
}

static void save_past_the_limit(const test_rank *self, shc_comm *comm)
{
    specimen *net = create(comm);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    if (self->rank == 1) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * KIB, usual.rlim_max});
    }
    shc_status status = armed_save(net);
    setrlimit(RLIMIT_FSIZE, &usual);
    expect_error(status, SHC_ERR_SYSTEM, "rank 1", "ulimit -f");
    specimen_destroy(net);
}

START_TEST(a_limit_on_file_size_is_an_error_and_no_signal)
{
    ck_assert_int_eq(processes_run(RANKS, save_past_the_limit), 0);
    ck_assert(files_are_equal(path, before));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_kill_at_any_moment_leaves_one_whole_file_and_at_most_one_leftover);
    tcase_add_test(tests, a_save_to_another_path_removes_leftovers_and_nothing_else);
    tcase_add_test(tests, ranks_that_outlive_a_kill_get_an_error);
    tcase_add_test(tests, any_call_that_fails_is_every_ranks_error);
    tcase_add_test(tests, short_and_interrupted_calls_do_no_harm);
    tcase_add_test(tests, each_rank_writes_and_reads_only_its_share);
    tcase_add_test(tests, a_running_save_is_no_leftover);
    tcase_add_test(tests, a_limit_on_file_size_is_an_error_and_no_signal);
}
