/* Runs a program's tests, each in a process of its own, and prints the results as TAP. */
#include "support/unit.h"

#include <errno.h>
#include <stdlib.h>

/* Generous: it only has to end a hang, on a machine of any speed. */
enum {
    TEST_TIMEOUT_SECONDS = 300
};

int main(void)
{
    Suite *suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, TEST_TIMEOUT_SECONDS);
    unit_add_tests(tests);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_set_tap(runner, "-");
    srunner_run_all(runner, CK_SILENT);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
