/* The figures that the command reads, works out and prints. */
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/error.h"
#include "bench/bounds.h"
#include "bench/host.h"
#include "options.h"
#include "output.h"
#include "support/unit.h"

static size_t value;
static const option_row row = {.name = "--max", .target = &value, .least = 1};

START_TEST(sizes_take_binary_and_decimal_units)
{
    static const struct {
        const char *text;
        size_t bytes;
    } sizes[] = {{"512", 512},       {"16K", 16384},     {"4m", 4194304}, {"2GiB", 2147483648},
                 {"25MB", 25000000}, {"8.2MB", 8200000}, {"1.5K", 1536},  {"25e6", 25000000}};
    for (size_t i = 0; i < SHC_COUNT_OF(sizes); i++) {
        assert_ok(option_size(&row, sizes[i].text));
        ck_assert_uint_eq(value, sizes[i].bytes);
    }
}

START_TEST(a_bad_size_is_refused_by_the_name_of_its_option)
{
    static const char *const texts[] = {"",    "K",   "-1",   "+1",  " 1",  "1 ",    "0",
                                        "1.5", "16Q", "0x10", "nan", "inf", "1e400", "9999999999G"};
    for (size_t i = 0; i < SHC_COUNT_OF(texts); i++) {
        assert_fails(option_size(&row, texts[i]), SHC_ERR_ARGUMENT, "--max is");
    }
}

START_TEST(a_rate_counts_bits_in_powers_of_1000)
{
    double bytes_per_s = 0;
    const option_row rate = {.name = "--link-rate", .target = &bytes_per_s};
    assert_ok(option_rate(&rate, "1gbit"));
    ck_assert_double_eq(bytes_per_s, 125e6);
    assert_fails(option_rate(&rate, "1000"), SHC_ERR_ARGUMENT, "--link-rate is");
    assert_fails(option_rate(&rate, "0mbit"), SHC_ERR_ARGUMENT, "--link-rate is");
}

START_TEST(figures_are_printed_with_their_units)
{
    const short_text texts[] = {format_bytes(512),         format_bytes(16384),
                                format_bytes(25e6),        format_count(999),
                                format_count(124439808),   format_seconds(1.523e-6),
                                format_seconds(0.9999e-3), format_seconds(12.14)};
    const char *const expected[] = {"512 B",       "16 KiB",  "23.8 MiB", "999",
                                    "124,439,808", "1.52 us", "1.00 ms",  "12.1 s"};
    for (size_t i = 0; i < SHC_COUNT_OF(texts); i++) {
        ck_assert_str_eq(texts[i].text, expected[i]);
    }
}

START_TEST(plain_text_keeps_characters_and_drops_the_rest)
{
    char text[] = "\xc3\xa9\xf0\x9f\x99\x82 \x1b \xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82";
    shc_make_printable(text);
    ck_assert_str_eq(text, "\xc3\xa9\xf0\x9f\x99\x82 ? ?? ?? ??? ??");
}

START_TEST(the_least_that_a_host_sends_follows_the_layout)
{
    const shc_placement one = {.ranks = 8, .host_count = 1, .most_local = 8, .fewest_local = 8};
    const shc_placement even = {.ranks = 32, .host_count = 4, .most_local = 8, .fewest_local = 8};
    const shc_placement uneven = {.ranks = 8, .host_count = 3, .most_local = 6, .fewest_local = 1};
    ck_assert_double_eq(least_sent_fraction(SHC_BROADCAST, &one), 0);
    ck_assert_double_eq(least_sent_fraction(SHC_REDUCE_SCATTER, &even), 0.75);
    ck_assert_double_eq(least_sent_fraction(SHC_ALL_GATHER, &even), 0.75);
    ck_assert_double_eq(least_sent_fraction(SHC_ALL_REDUCE, &even), 1.5);
    ck_assert_double_eq(least_sent_fraction(SHC_BROADCAST, &even), 1);
    ck_assert_double_eq(least_sent_fraction(SHC_REDUCE_SCATTER, &uneven), 0.875);
    ck_assert_double_eq(least_sent_fraction(SHC_ALL_GATHER, &uneven), 0.75);
}

START_TEST(sent_bytes_leave_out_loopback_and_what_was_received)
{
    int file = memfd_create("dev", 0);
    ck_assert_int_gt(dprintf(file, "Inter-|   Receive  |  Transmit\n"
                                   " face |bytes packets|bytes packets\n"
                                   "    lo: 9000 1 0 0 0 0 0 0 9000 1 0 0 0 0 0 0\n"
                                   "  eth0:7000 2 3 4 5 6 7 8 50000000000 9 0 0 0 0 0 0\n"
                                   "  wlo1: 7000 2 3 4 5 6 7 8 12 9 0 0 0 0 0 0\n"),
                     0);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    ck_assert_double_eq(host_sent_bytes(path), 50000000012.0);
    ck_assert(isnan(host_sent_bytes("/proc/self/absent")));
}

START_TEST(a_page_that_is_mapped_twice_counts_once)
{
    const size_t bytes = 32 << 20;
    double before = host_proportional_bytes();
    char *first = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char *second = mremap(first, 0, bytes, MREMAP_MAYMOVE);
    ck_assert(first != MAP_FAILED && second != MAP_FAILED);
    memset(first, 1, bytes);
    memset(second, 2, bytes);
    double grown = host_proportional_bytes() - before;
    ck_assert(grown > 0.75 * (double)bytes && grown < 1.75 * (double)bytes);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, sizes_take_binary_and_decimal_units);
    tcase_add_test(tests, a_bad_size_is_refused_by_the_name_of_its_option);
    tcase_add_test(tests, a_rate_counts_bits_in_powers_of_1000);
    tcase_add_test(tests, figures_are_printed_with_their_units);
    tcase_add_test(tests, plain_text_keeps_characters_and_drops_the_rest);
    tcase_add_test(tests, the_least_that_a_host_sends_follows_the_layout);
    tcase_add_test(tests, sent_bytes_leave_out_loopback_and_what_was_received);
    tcase_add_test(tests, a_page_that_is_mapped_twice_counts_once);
}
