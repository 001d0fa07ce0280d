/* Who may read records, and which of them stay. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "diag/recorder/scratch.h"

#define JOB RECORDS "/job-0000000000000001"

static struct stat stat_of(const char *path)
{
    struct stat file;
    ck_assert_msg(stat(path, &file) == 0, "%s is not there", path);
    return file;
}

START_TEST(records_are_private_and_small)
{
    static const mode_t masks[] = {0, 022, 077};
    umask(masks[_i]);
    shc_path path = path_of(open_recorder(1, 0, 1));
    ck_assert_uint_eq(stat_of(RECORDS).st_mode & 0777, 0700);
    ck_assert_uint_eq(stat_of(JOB).st_mode & 0777, 0700);
    ck_assert_uint_eq(stat_of(path.text).st_mode & 0777, 0600);
    ck_assert_int_le(stat_of(path.text).st_size, 1 << 20);
}

START_TEST(a_folder_that_cannot_be_made_leaves_the_record_in_memory)
{
    shc_identity identity = identity_of(1, 4, 1);
    shc_recorder *recorder;
    shc_state state;
    write_file("file", "", 0);
    assert_fails(shc_recorder_open(&identity, "file/records", &recorder), SHC_OK,
                 "file/records: Not a directory");
    ck_assert(!recorder->is_in_folder);
    assert_ok(shc_record_read(recorder->fd, 0, &state, NULL));
    ck_assert_int_eq(shc_state_rank(&state), 4);
    shc_state_free(&state);
    shc_recorder_close(recorder);
}

START_TEST(a_limit_on_the_size_of_files_is_an_error_and_no_signal)
{
    shc_identity identity = identity_of(1, 0, 1);
    shc_recorder *recorder;
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 18, 1 << 18}), 0);
    assert_fails(shc_recorder_open(&identity, RECORDS, &recorder), SHC_ERR_SYSTEM,
                 "for a record: File too large");
    ck_assert_uint_eq(count_files(RECORDS "/*"), 0);
}

/* ---- Tidying ---- */

START_TEST(the_last_rank_of_a_clean_host_removes_all)
{
    shc_recorder *first = open_recorder(1, 0, 1);
    shc_recorder *last = open_recorder(1, 1, 1);
    write_file(JOB "/report.json", "{}", 2);
    shc_recorder_close(first);
    ck_assert_uint_eq(count_files(JOB "/*"), 3);
    ck_assert_int_eq(chdir(RECORDS), 0); /* the program may move */
    shc_recorder_close(last);
    ck_assert_uint_eq(count_files("*"), 0);
}

START_TEST(a_mate_that_failed_keeps_the_records)
{
    shc_recorder *mate = open_recorder(1, 0, 1);
    shc_recorder *last = open_recorder(1, 1, 1);
    shc_recorder_set_failure(mate, SHC_ERR_TIMEOUT, "timeout");
    shc_recorder_close(mate);
    shc_recorder_close(last);
    ck_assert_uint_eq(count_files(JOB "/*.shc"), 2);
}

START_TEST(a_mate_that_exited_keeps_them_only_if_its_status_was_bad)
{
    shc_recorder_set_life(open_recorder(1, 0, 1), SHC_LIFE_EXITED, _i);
    shc_recorder_close(open_recorder(1, 1, 1));
    ck_assert_uint_eq(count_files(JOB "/*.shc"), _i == 0 ? 0 : 2);
}

START_TEST(leaving_does_not_undo_a_bad_exit)
{
    shc_recorder *recorder = open_recorder(1, 0, 1);
    shc_recorder_set_life(recorder, SHC_LIFE_EXITED, 1);
    shc_recorder_close(recorder);
    ck_assert_uint_eq(count_files(JOB "/*.shc"), 1);
}

START_TEST(a_mate_that_died_keeps_them)
{
    pid_t child = start_child();
    if (child == 0) {
        open_recorder(1, 0, 1);
        _exit(0);
    }
    ck_assert_int_eq(await_child(child), 0);
    shc_recorder_close(open_recorder(1, 1, 1));
    ck_assert_uint_eq(count_files(JOB "/*.shc"), 2);
}

START_TEST(in_a_shared_folder_a_host_removes_only_its_own)
{
    shc_path remote = path_of(open_recorder(1, 0, 2));
    write_file(JOB "/report.json", "{}", 2);
    write_file(JOB "/notes.shc", "", 0);
    shc_recorder_close(open_recorder(1, 1, 1));
    ck_assert(exists(remote.text) && exists(JOB "/report.json") && exists(JOB "/notes.shc"));
    ck_assert_uint_eq(count_files(JOB "/*"), 3);
}

/* ---- Pruning ---- */

static shc_recorder *start_job(uint64_t job, shc_life life, uint64_t age_seconds)
{
    shc_recorder *recorder = open_recorder(job, 0, 1);
    shc_recorder_set_life(recorder, life, life == SHC_LIFE_EXITED ? 1 : 0);
    shc_pulse pulse = {.unix_ns = shc_unix_ns() - age_seconds * SHC_SECOND};
    SHC_RECORDER_PUT(recorder->record->pulse, pulse);
    return recorder;
}

static void leave_failed_job(uint64_t job, uint64_t age_seconds)
{
    shc_recorder *recorder = start_job(job, SHC_LIFE_EXITED, age_seconds);
    shc_path report = shc_folder_report(&recorder->root, job);
    write_file(report.text, "{}", 2);
    shc_recorder_close(recorder);
}

/* Eight jobs fail, and then another starts. */
static void crowd_out_old_jobs(void)
{
    for (uint64_t job = 0x10; job < 0x18; job++) {
        leave_failed_job(job, 0);
    }
    shc_recorder_close(open_recorder(0x99, 0, 1));
    ck_assert_uint_eq(count_files(RECORDS "/job-000000000000001?/*"), 16);
}

START_TEST(only_the_eight_jobs_that_ended_last_stay)
{
    /* Their ages are in another order than their names and their folders' times. */
    static const uint64_t minutes[] = {3, 12, 1, 9, 5, 8, 11, 2, 7, 4, 6, 10};
    for (size_t job = 0; job < SHC_COUNT_OF(minutes); job++) {
        leave_failed_job(job, 60 * minutes[job]);
    }
    open_recorder(0x99, 0, 1);
    for (size_t job = 0; job < SHC_COUNT_OF(minutes); job++) {
        char path[64];
        snprintf(path, sizeof path, RECORDS "/job-%016zx", job);
        ck_assert_msg(exists(path) == (minutes[job] <= 8), "%s", path);
    }
}

START_TEST(a_running_job_is_spared_however_old)
{
    shc_path path = path_of(start_job(1, SHC_LIFE_IN_JOB, 100000));
    crowd_out_old_jobs();
    ck_assert(exists(path.text));
}

START_TEST(a_job_that_cannot_be_seen_has_ended_after_an_hour_of_silence)
{
    shc_path paths[2];
    for (uint64_t i = 0; i < 2; i++) {
        shc_recorder *recorder = start_job(i, SHC_LIFE_IN_JOB, i == 0 ? 3000 : 4000);
        recorder->identity.processes++;
        SHC_RECORDER_PUT(recorder->record->identity, recorder->identity);
        paths[i] = path_of(recorder);
    }
    crowd_out_old_jobs();
    ck_assert(exists(paths[0].text) && !exists(paths[1].text));
}

START_TEST(an_old_record_that_cannot_be_read_goes_unless_its_version_is_newer)
{
    shc_recorder *recorder = open_recorder(1, 0, 1);
    if (_i == 0) {
        recorder->record->version++;
    } else {
        recorder->record->magic[0]++;
    }
    struct timeval yesterday = {.tv_sec = time(NULL) - 86400};
    ck_assert_int_eq(utimes(JOB, (struct timeval[]){yesterday, yesterday}), 0);
    crowd_out_old_jobs();
    ck_assert_int_eq(exists(JOB), _i == 0);
    shc_recorder_close(recorder);
}

START_TEST(pruning_spares_what_is_not_a_record)
{
    leave_failed_job(1, 1000);
    write_file(JOB "/notes.txt", "", 0);
    write_file(RECORDS "/job-0000000000000002", "", 0);
    leave_failed_job(3, 1000);
    ck_assert(rename(RECORDS "/job-0000000000000003", RECORDS "/saved") == 0 &&
              symlink("saved", RECORDS "/job-0000000000000003") == 0);
    crowd_out_old_jobs();
    ck_assert(count_files(JOB "/*") == 1 && exists(JOB "/notes.txt"));
    ck_assert(exists(RECORDS "/job-0000000000000002"));
    ck_assert_uint_eq(count_files(RECORDS "/job-0000000000000003/*"), 2);
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_loop_test(tests, records_are_private_and_small, 0, 3);
    tcase_add_test(tests, a_folder_that_cannot_be_made_leaves_the_record_in_memory);
    tcase_add_test(tests, a_limit_on_the_size_of_files_is_an_error_and_no_signal);
    tcase_add_test(tests, the_last_rank_of_a_clean_host_removes_all);
    tcase_add_test(tests, a_mate_that_failed_keeps_the_records);
    tcase_add_loop_test(tests, a_mate_that_exited_keeps_them_only_if_its_status_was_bad, 0, 2);
    tcase_add_test(tests, leaving_does_not_undo_a_bad_exit);
    tcase_add_test(tests, a_mate_that_died_keeps_them);
    tcase_add_test(tests, in_a_shared_folder_a_host_removes_only_its_own);
    tcase_add_test(tests, only_the_eight_jobs_that_ended_last_stay);
    tcase_add_test(tests, a_running_job_is_spared_however_old);
    tcase_add_test(tests, a_job_that_cannot_be_seen_has_ended_after_an_hour_of_silence);
    tcase_add_loop_test(tests, an_old_record_that_cannot_be_read_goes_unless_its_version_is_newer,
                        0, 2);
    tcase_add_test(tests, pruning_spares_what_is_not_a_record);
}
