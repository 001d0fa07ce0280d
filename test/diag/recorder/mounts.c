/* The default folder, and a full file system. Each test has a /dev/shm of its own, in a mount
 * namespace. mounts.sh runs this where that is allowed. */
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diag/recorder/example.h"
#include "diag/recorder/scratch.h"

#define ROOT "/dev/shm/shardcoll-0" /* only root can mount, if only that of a user namespace */

static void mount_own_memory(void)
{
    ck_assert(geteuid() == 0 && unshare(CLONE_NEWNS) == 0);
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert_int_eq(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=640k"), 0); /* for one record */
}

static shc_recorder *open_by_default(int rank)
{
    shc_identity identity = identity_of(1, rank, 1);
    shc_recorder *recorder;
    assert_ok(shc_recorder_open(&identity, "", &recorder));
    return recorder;
}

static void assert_stays_in_memory(int rank, const char *words)
{
    shc_recorder *recorder = open_by_default(rank);
    ck_assert_msg(!recorder->is_in_folder && strstr(shc_last_error(), words) != NULL, "%s",
                  shc_last_error());
    shc_comm_facts facts = example_facts(EXAMPLE_WORLD, "world", 2);
    shc_comm_entry *world = shc_recorder_add_comm(recorder, &facts);
    for (int i = 0; i < SHC_RECORD_CALLS; i++) {
        example_call(recorder, world, 0);
    }
    shc_state state;
    assert_ok(shc_record_read(recorder->fd, SHC_RECORD_CALLS, &state, NULL));
    ck_assert_uint_eq(state.call_count, SHC_RECORD_CALLS);
    shc_state_free(&state);
    shc_recorder_close(recorder);
}

START_TEST(a_clean_job_leaves_not_even_the_default_folder)
{
    shc_recorder *recorder = open_by_default(0);
    ck_assert_uint_eq(count_files(ROOT "/job-*/rank-0-*.shc"), 1);
    shc_recorder_close(recorder);
    ck_assert_uint_eq(count_files("/dev/shm/*"), 0);
}

START_TEST(a_default_folder_that_is_a_link_is_refused)
{
    ck_assert(mkdir("/dev/shm/trap", 0700) == 0 && symlink("trap", ROOT) == 0);
    assert_stays_in_memory(0, ROOT " is not a folder that only this user can write to");
    ck_assert_uint_eq(count_files("/dev/shm/trap/*"), 0);
}

START_TEST(a_default_folder_that_others_can_write_to_is_refused)
{
    ck_assert(mkdir(ROOT, 0700) == 0 && chmod(ROOT, _i == 0 ? 0720 : 0702) == 0);
    assert_stays_in_memory(0, "only this user can write to");
    ck_assert_uint_eq(count_files(ROOT "/*"), 0);
}

START_TEST(a_full_file_system_leaves_the_record_in_memory)
{
    ck_assert(open_by_default(0)->is_in_folder);
    assert_stays_in_memory(1, "for a record in " ROOT ": No space left on device");
    ck_assert_uint_eq(count_files(ROOT "/*/*"), 1);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, mount_own_memory, NULL);
    tcase_add_test(tests, a_clean_job_leaves_not_even_the_default_folder);
    tcase_add_test(tests, a_default_folder_that_is_a_link_is_refused);
    tcase_add_loop_test(tests, a_default_folder_that_others_can_write_to_is_refused, 0, 2);
    tcase_add_test(tests, a_full_file_system_leaves_the_record_in_memory);
}
