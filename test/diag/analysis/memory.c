/* Makes each allocation of the analysis fail in turn. That must give an error, and never a finding
 * that lacks something. */
#include <stdlib.h>

#include "diag/analysis/mock.h"

static long allocations_left = -1; /* only the one that takes it below 0 fails */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap gives these names. */
void *__real_calloc(size_t count, size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__real_reallocarray(void *array, size_t count, size_t bytes);
void *__wrap_reallocarray(void *array, size_t count, size_t bytes);

void *__wrap_calloc(size_t count, size_t bytes)
{
    return allocations_left-- == 0 ? NULL : __real_calloc(count, bytes);
}

void *__wrap_reallocarray(void *array, size_t count, size_t bytes)
{
    return allocations_left-- == 0 ? NULL : __real_reallocarray(array, count, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void starve(shc_verdict expected)
{
    ck_assert_int_eq(judge(), expected);
    long failing = 0;
    for (bool has_failed = true; has_failed; failing++) {
        allocations_left = failing;
        shc_finding finding;
        shc_status status = shc_analyse(&job.survey, &finding);
        char *details = status == SHC_OK ? shc_report_details(&job.survey, &finding) : NULL;
        char *json = details != NULL ? shc_report_json(&job.survey, &finding) : NULL;
        has_failed = allocations_left < 0;
        allocations_left = -1;
        ck_assert(status == SHC_OK || status == SHC_ERR_MEMORY);
        ck_assert_msg((json == NULL) == has_failed, "allocation %ld failed unnoticed", failing);
        free(json);
        free(details);
        shc_finding_free(&finding);
    }
    ck_assert_int_gt(failing, 10);
}

START_TEST(a_lack_of_memory_is_an_error_whatever_the_verdict)
{
    start_job(6, 2);
    uint64_t other = add_comm("other", 0, 1, 2);
    enter_all_but(1, WORLD);
    add_stack(1, SHC_THREAD_COMPUTING, (const char *[]){"main", NULL});
    starve(SHC_VERDICT_STRAGGLER);
    enter(1, other)->waiting = SHC_WAITING_POLLED;
    starve(SHC_VERDICT_STRAGGLER);
    block(1, other);
    starve(SHC_VERDICT_DEADLOCK);
    end_calls(1, other);
    enter(1, WORLD)->awaited = 2;
    end_calls(2, WORLD);
    starve(SHC_VERDICT_NETWORK);
    silence(5, SHC_SOURCE_UNREACHABLE);
    starve(SHC_VERDICT_NETWORK);
    head_of(0)->losses = (shc_few_ranks){.count = 1, .ranks = {5}};
    starve(SHC_VERDICT_DEAD_RANK);
    post(0, other, call_of(SHC_CALL_BARRIER, 0, ""));
    starve(SHC_VERDICT_MISMATCH);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_lack_of_memory_is_an_error_whatever_the_verdict);
}
