/* Error text, and structs that carry their size. */
#include <stdio.h>

#include "base/error.h"
#include "base/sized.h"
#include "support/unit.h"

START_TEST(control_characters_never_reach_an_error)
{
    shc_set_error("label \"%s\"", "a\n\033[2J\xc2\x9b\xc3\xa9");
    ck_assert_str_eq(shc_last_error(), "label \"a??[2J??\xc3\xa9\"");
}

static const char *printable(const char *text)
{
    static char copy[64];
    ck_assert_uint_lt(strlen(text), sizeof copy);
    memcpy(copy, text, strlen(text) + 1);
    shc_make_printable(copy);
    return copy;
}

/* Each of its bytes is replaced, and none of its neighbours'. */
static void assert_is_replaced(const char *bad)
{
    char text[16];
    char expected[16];
    snprintf(text, sizeof text, "a%sz", bad);
    snprintf(expected, sizeof expected, "a%.*sz", (int)strlen(bad), "??????");
    ck_assert_str_eq(printable(text), expected);
}

/* The edges of the table of UTF-8 sequences in RFC 3629, from outside. */
START_TEST(bytes_that_are_not_utf8_are_replaced)
{
    static const char *const bad[] = {"\x80",
                                      "\xbf",
                                      "\xfe",
                                      "\xff", /* no character starts so */
                                      "\xc3",
                                      "\xe2\x82",
                                      "\xf0\x9f\x98", /* cut short */
                                      "\xc1\x81",
                                      "\xe0\x9f\xbf",
                                      "\xf0\x8f\xbf\xbf", /* longer than need be */
                                      "\xed\xa0\x80",
                                      "\xed\xbf\xbf", /* surrogates */
                                      "\xf4\x90\x80\x80",
                                      "\xf8\x88\x80\x80\x80"}; /* past U+10FFFF */
    for (size_t i = 0; i < SHC_COUNT_OF(bad); i++) {
        assert_is_replaced(bad[i]);
    }
    ck_assert_str_eq(printable("a\xf0\x9f"), "a??");
    ck_assert_str_eq(printable("\xe2\xc3\xa9"), "?\xc3\xa9");
}

START_TEST(characters_of_every_length_stay)
{
    const char *text = " ~\u00a0\u07ff\u0800\u2027\u202f\ud7ff\ue000\U00010000\U0010ffff";
    ck_assert_str_eq(printable(text), text);
}

/* The separators of lines and paragraphs, and Unicode's Bidi_Control. */
START_TEST(marks_that_break_or_reorder_a_line_are_replaced)
{
    static const unsigned marks[] = {0x200e, 0x200f, 0x2028, 0x2029, 0x202a, 0x202b, 0x202c,
                                     0x202d, 0x202e, 0x2066, 0x2067, 0x2068, 0x2069};
    for (size_t i = 0; i < SHC_COUNT_OF(marks); i++) {
        assert_is_replaced((char[]){'\xe2', (char)(0x80 | (marks[i] >> 6 & 0x3f)),
                                    (char)(0x80 | (marks[i] & 0x3f)), '\0'});
    }
    assert_is_replaced("\xd8\x9c"); /* U+061C */
}

START_TEST(an_error_can_quote_the_one_before)
{
    shc_set_error("inner");
    shc_set_error("outer: %s", shc_last_error());
    ck_assert_str_eq(shc_last_error(), "outer: inner");
}

START_TEST(text_is_cut_between_characters)
{
    char text[4];
    shc_copy_text(text, sizeof text, "ab\xc3\xa9");
    ck_assert_str_eq(text, "ab");
    shc_copy_text(text, sizeof text, "a\xc3\xa9z");
    ck_assert_str_eq(text, "a\xc3\xa9");
}

START_TEST(older_and_newer_structs_are_read)
{
    shc_options ours = {.size = sizeof ours, .scale = 2};
    shc_options older = {.size = offsetof(shc_options, scale), .label = "old", .scale = 9};
    assert_ok(shc_sized_read(&ours, sizeof ours, &older, "options"));
    ck_assert_str_eq(ours.label, "old");
    ck_assert_double_eq(ours.scale, 2);

    struct {
        shc_options known;
        size_t added;
    } newer = {.known.size = sizeof newer};
    assert_ok(shc_sized_read(&ours, sizeof ours, &newer, "options"));
    newer.added = 1;
    assert_fails(shc_sized_read(&ours, sizeof ours, &newer, "options"), SHC_ERR_UNSUPPORTED,
                 "options sets a field");
    newer.known.size = 0;
    assert_fails(shc_sized_read(&ours, sizeof ours, &newer, "options"), SHC_ERR_ARGUMENT,
                 "options->size is 0");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, control_characters_never_reach_an_error);
    tcase_add_test(tests, bytes_that_are_not_utf8_are_replaced);
    tcase_add_test(tests, characters_of_every_length_stay);
    tcase_add_test(tests, marks_that_break_or_reorder_a_line_are_replaced);
    tcase_add_test(tests, an_error_can_quote_the_one_before);
    tcase_add_test(tests, text_is_cut_between_characters);
    tcase_add_test(tests, older_and_newer_structs_are_read);
}
