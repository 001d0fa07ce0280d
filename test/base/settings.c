/* The table of settings and its parser. */
#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/unit.h"

static shc_settings settings;

static shc_status apply(const char *assignment)
{
    return shc_settings_apply(&settings, (const char *[]){assignment, NULL});
}

START_TEST(defaults_are_the_documented_ones)
{
    clearenv();
    assert_ok(shc_settings_load(&settings));
    ck_assert_uint_eq(settings.algorithm, SHC_ALGORITHM_AUTO);
    ck_assert_uint_eq(settings.warn_after_ns, 30000000000);
    ck_assert_uint_eq(settings.timeout_ns, 1800000000000);
    for (int i = 0; i < SHC_SETTING_COUNT; i++) {
        char text[64];
        shc_setting_format(&shc_settings_table()[i], &settings, text, sizeof text);
        ck_assert_str_eq(text, shc_settings_table()[i].fallback);
    }
}

START_TEST(the_program_overrides_the_environment)
{
    setenv("SHC_ALGORITHM", "Ring", 1);
    setenv("SHC_TIMEOUT", "0.25", 1);
    assert_ok(shc_settings_load(&settings));
    ck_assert_uint_eq(settings.algorithm, SHC_ALGORITHM_RING);
    assert_ok(apply("SHC_ALGORITHM=log"));
    assert_ok(apply("SHC_READ_CACHE=1536k"));
    assert_ok(apply("SHC_FIXED_ORDER=yes"));
    ck_assert_uint_eq(settings.algorithm, SHC_ALGORITHM_LOG);
    ck_assert_uint_eq(settings.timeout_ns, 250000000);
    ck_assert_uint_eq(settings.read_cache_bytes, 1572864);
    ck_assert_uint_eq(settings.fixed_order, 1);
}

START_TEST(a_bad_value_is_named)
{
    assert_fails(apply("SHC_ALGORITHM=tree"), SHC_ERR_ARGUMENT, "auto, direct, ring, hier, log");
    assert_fails(apply("SHC_TIMEOUT=-1"), SHC_ERR_ARGUMENT, "SHC_TIMEOUT is \"-1\"");
    assert_fails(apply("SHC_TIMEOUT=10s"), SHC_ERR_ARGUMENT, "SHC_TIMEOUT");
    assert_fails(apply("SHC_TIMEOUT=."), SHC_ERR_ARGUMENT, "SHC_TIMEOUT");
    assert_fails(apply("SHC_TIMEOUT=99999999999999999999"), SHC_ERR_ARGUMENT, "9 digits");
    assert_fails(apply("SHC_READ_CACHE=1T"), SHC_ERR_ARGUMENT, "SHC_READ_CACHE");
    assert_fails(apply("SHC_READ_CACHE=1"), SHC_ERR_ARGUMENT, "from 1M to 256M");
    assert_fails(apply("SHC_TRANSPORT=nccl"), SHC_ERR_ARGUMENT, "auto, ucx, mpi");
    assert_fails(apply("SHC_FIXED_ORDER=2"), SHC_ERR_ARGUMENT, "0 or 1");
    assert_fails(apply("SHC_KERNEL=aaaaaaaaaaaaaaaa"), SHC_ERR_ARGUMENT, "longer than 15");
    assert_fails(apply("SHC_TIMOUT=1"), SHC_ERR_ARGUMENT, "SHC_TIMOUT");
    assert_fails(apply("SHC_TIMEOUT"), SHC_ERR_ARGUMENT, "NAME=value");
}

static const char *text_after(const char *assignment)
{
    static char text[16]; /* as on a card */
    assert_ok(apply(assignment));
    const shc_setting *setting = shc_settings_table();
    while (strncmp(setting->name, assignment, strlen(setting->name)) != 0) {
        setting++;
    }
    shc_setting_format(setting, &settings, text, sizeof text);
    return text;
}

START_TEST(equal_speeds_have_one_text_and_others_another)
{
    ck_assert_str_eq(text_after("SHC_LINK_RATE=2.5Gbit"), "2500mbit");
    ck_assert_uint_eq(settings.link_bits_per_s, 2500000000);
    ck_assert_str_eq(text_after("SHC_LINK_RATE=125MB/s"), "1gbit");
    ck_assert_str_eq(text_after("SHC_LINK_RATE=99999.9999999gbit"), "99999999999kbit");
    ck_assert_str_eq(text_after("SHC_LINK_RATE=auto"), "auto");
    ck_assert_str_eq(text_after("SHC_LINK_LATENCY=1.5us"), "1500ns");
    ck_assert_str_eq(text_after("SHC_LINK_LATENCY=0.002s"), "2ms");
    ck_assert_uint_eq(settings.link_latency_ns, 2000000);
}

START_TEST(a_speed_needs_its_unit_and_a_sane_size)
{
    static const char *const rates[] = {"10",         "gbit",   "0gbit",         "0.9kbit",
                                        "100001gbit", "-1gbit", "999999999GB/s", "1 gbit",
                                        "1gbits",     "1us"};
    for (size_t i = 0; i < SHC_COUNT_OF(rates); i++) {
        char assignment[64];
        snprintf(assignment, sizeof assignment, "SHC_NUMA_RATE=%s", rates[i]);
        assert_fails(apply(assignment), SHC_ERR_ARGUMENT, "a rate from 1kbit");
    }
    assert_fails(apply("SHC_LINK_OVERHEAD=11s"), SHC_ERR_ARGUMENT, "from 1ns to 10s");
}

START_TEST(a_bad_variable_leaves_the_deadline_in_force)
{
    setenv("SHC_ALGORITHM", "tree", 1);
    setenv("SHC_TIMEOUT", "2", 1);
    assert_fails(shc_settings_load(&settings), SHC_ERR_ARGUMENT, "SHC_ALGORITHM");
    ck_assert_uint_eq(settings.timeout_ns, 2000000000);
}

START_TEST(an_unknown_variable_draws_one_warning)
{
    FILE *log = tmpfile();
    ck_assert_ptr_nonnull(log);
    dup2(fileno(log), STDERR_FILENO);
    clearenv();
    setenv("SHC_TIMOUT", "5", 1);
    assert_ok(shc_settings_load(&settings));
    assert_ok(shc_settings_load(&settings));

    char line[256];
    ck_assert_int_eq(fseek(log, 0, SEEK_SET), 0);
    ck_assert_ptr_nonnull(fgets(line, sizeof line, log));
    ck_assert_ptr_nonnull(strstr(line, "SHC_TIMOUT is not a setting"));
    ck_assert_ptr_null(fgets(line, sizeof line, log));
    fclose(log);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, defaults_are_the_documented_ones);
    tcase_add_test(tests, the_program_overrides_the_environment);
    tcase_add_test(tests, a_bad_value_is_named);
    tcase_add_test(tests, equal_speeds_have_one_text_and_others_another);
    tcase_add_test(tests, a_speed_needs_its_unit_and_a_sane_size);
    tcase_add_test(tests, a_bad_variable_leaves_the_deadline_in_force);
    tcase_add_test(tests, an_unknown_variable_draws_one_warning);
}
