/* How SHC_KERNEL picks a kernel. */
#include "kernel/kernel.h"
#include "support/unit.h"

START_TEST(auto_is_the_first_that_runs_here)
{
    const shc_kernel *chosen = NULL;
    assert_ok(shc_kernel_choose("auto", &chosen));
    const shc_kernel *const *first = shc_kernels();
    while (!(*first)->runs_here()) {
        first++;
    }
    ck_assert_ptr_eq(chosen, *first);
}

START_TEST(a_named_kernel_is_given_only_if_it_runs_here)
{
    for (const shc_kernel *const *each = shc_kernels(); *each != NULL; each++) {
        const shc_kernel *chosen = NULL;
        if ((*each)->runs_here()) {
            assert_ok(shc_kernel_choose((*each)->name, &chosen));
            ck_assert_ptr_eq(chosen, *each);
        } else {
            assert_fails(shc_kernel_choose((*each)->name, &chosen), SHC_ERR_UNSUPPORTED,
                         "SHC_KERNEL");
        }
    }
}

START_TEST(an_unknown_name_is_refused_with_the_choices)
{
    const shc_kernel *chosen = NULL;
    assert_fails(shc_kernel_choose("mmx", &chosen), SHC_ERR_ARGUMENT, "SHC_KERNEL is \"mmx\"");
    assert_fails(shc_kernel_choose("", &chosen), SHC_ERR_ARGUMENT, ", portable");
    assert_fails(shc_kernel_choose(NULL, &chosen), SHC_ERR_ARGUMENT, "name is NULL");
    ck_assert_ptr_null(chosen);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, auto_is_the_first_that_runs_here);
    tcase_add_test(tests, a_named_kernel_is_given_only_if_it_runs_here);
    tcase_add_test(tests, an_unknown_name_is_refused_with_the_choices);
}
