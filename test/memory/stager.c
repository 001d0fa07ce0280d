/* The choice between plain and streaming stores. The times are made up, not measured. */
#include "memory/stager.h"

#include "memory/device.h"
#include "support/unit.h"

enum {
    BYTES = 65536,
    COPIES = 1000
};

/* How many of COPIES stream, on a machine where the two kinds take these times. */
static int count_streamed(shc_stager *stager, uint64_t cached_ns, uint64_t streamed_ns)
{
    int streamed = 0;
    for (int i = 0; i < COPIES; i++) {
        shc_staging staging = shc_stager_choose(stager, BYTES);
        if (staging.is_timed) {
            shc_stager_report(stager, staging, BYTES, staging.streams ? streamed_ns : cached_ns);
        }
        streamed += staging.streams;
    }
    return streamed;
}

START_TEST(the_choice_follows_the_machine_as_it_changes)
{
    shc_stager stager = {0};
    ck_assert_int_lt(count_streamed(&stager, 2000, 3000), COPIES / 50);
    count_streamed(&stager, 9000, 3000);
    ck_assert_int_gt(count_streamed(&stager, 9000, 3000), COPIES - COPIES / 50);
    count_streamed(&stager, 3100, 3000);
    ck_assert_int_lt(count_streamed(&stager, 3100, 3000), COPIES / 50);
}

START_TEST(a_narrow_win_is_enough_where_ranks_share_cpus)
{
    shc_stager stager = {.is_crowded = true};
    ck_assert_int_lt(count_streamed(&stager, 2900, 3000), COPIES / 50);
    count_streamed(&stager, 3100, 3000);
    ck_assert_int_gt(count_streamed(&stager, 3100, 3000), COPIES - COPIES / 50);
}

START_TEST(both_choices_copy_the_same)
{
    static char from[BYTES];
    static char staged[BYTES];
    static char also[BYTES];
    const shc_kernel *kernel;
    assert_ok(shc_kernel_choose("auto", &kernel));
    shc_device device = shc_host_device(kernel);
    shc_stager stager = {0};
    for (int i = 0; i < COPIES; i++) {
        stager.lean = i / 2 % 2;
        memset(from, i, BYTES);
        device.ops->stage(&device, &stager, staged, i % 2 ? also : NULL, i / 4 % 2, from, BYTES);
        ck_assert(memcmp(staged, from, BYTES) == 0);
        ck_assert((memcmp(also, from, BYTES) == 0) == (i % 2 == 1 || i == 0));
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_choice_follows_the_machine_as_it_changes);
    tcase_add_test(tests, a_narrow_win_is_enough_where_ranks_share_cpus);
    tcase_add_test(tests, both_choices_copy_the_same);
}
