/* Defaults laid over the environment, while the program may be changing it. */
#include <stdlib.h>
#include <unistd.h>

#include "support/unit.h"
#include "transport/ucx/environment.h"

static void overlay(void)
{
    setenv("KEPT", "user", 1);
    setenv("OTHER", "old", 1);
    assert_ok(shc_environment_overlay((const char *const[]){"KEPT=ours", "", "ADDED=ours", NULL}));
    ck_assert_str_eq(getenv("KEPT"), "user");
    ck_assert_str_eq(getenv("ADDED"), "ours");
}

static void restore(void)
{
    shc_environment_restore();
    ck_assert_str_eq(getenv("KEPT"), "user");
    ck_assert_ptr_null(getenv("ADDED"));
}

START_TEST(defaults_yield_to_the_user_and_leave_no_trace)
{
    overlay();
    restore();
    char **before = environ;
    overlay();
    restore();
    ck_assert_ptr_eq(environ, before);
}

START_TEST(a_value_that_changes_meanwhile_stays)
{
    for (int i = 0; i < 2; i++) {
        overlay();
        setenv("OTHER", "new", 1);
        restore();
        ck_assert_str_eq(getenv("OTHER"), "new");
    }
}

START_TEST(a_variable_that_is_added_meanwhile_stays)
{
    overlay();
    setenv("FRESH", "new", 1);
    restore();
    ck_assert_str_eq(getenv("FRESH"), "new");
}

START_TEST(a_variable_that_is_removed_meanwhile_stays_away)
{
    overlay();
    unsetenv("OTHER");
    restore();
    ck_assert_ptr_null(getenv("OTHER"));
}

START_TEST(the_program_may_take_over_a_default)
{
    overlay();
    setenv("ADDED", "theirs", 1);
    shc_environment_restore();
    ck_assert_str_eq(getenv("ADDED"), "theirs");
    unsetenv("ADDED");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, defaults_yield_to_the_user_and_leave_no_trace);
    tcase_add_test(tests, a_value_that_changes_meanwhile_stays);
    tcase_add_test(tests, a_variable_that_is_added_meanwhile_stays);
    tcase_add_test(tests, a_variable_that_is_removed_meanwhile_stays_away);
    tcase_add_test(tests, the_program_may_take_over_a_default);
}
