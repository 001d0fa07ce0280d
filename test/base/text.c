/* Error text, and structs that carry their size. */
#include "base/error.h"
#include "base/sized.h"
#include "support/unit.h"

START_TEST(control_characters_never_reach_an_error)
{
    shc_set_error("label \"%s\"", "a\n\033[2J\xc2\x9b\xc3\xa9");
    ck_assert_str_eq(shc_last_error(), "label \"a??[2J??\xc3\xa9\"");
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
    tcase_add_test(tests, an_error_can_quote_the_one_before);
    tcase_add_test(tests, text_is_cut_between_characters);
    tcase_add_test(tests, older_and_newer_structs_are_read);
}
