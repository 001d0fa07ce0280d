/* The syntax of a configuration, and its limits. */
#include <stdlib.h>

#include "model/config/suite.h"

START_TEST(comments_of_three_kinds_go_anywhere)
{
    assert_reads("# one \"\n// two {\n/* three\n } */ {/**/\"gradient_clipping\"# a\n:// b\n"
                 "2/* c */,\"list\":[1# d\n,2// e\n]}# the end",
                 "clip=2");
    assert_reads("{/* # */ \"gradient_clipping\": 2 # /*\n}", "clip=2");
    assert_reads("{\n# \"gradient_clipping\": 3,\n/*/ \"fp16\": 1 */}", "");
}

START_TEST(a_string_hides_comments_and_brackets)
{
    assert_reads("{\"a\": \"# // /* } ' \\\" \\\\\", \"gradient_clipping\": 2}", "clip=2");
    assert_reads("{'a': '\"#', 'gradient\\u005fclipping': 2}", "clip=2");
}

START_TEST(commas_may_trail)
{
    assert_reads("{\"a\": [1, [], {},], \"zero_optimization\": {\"stage\": 2, # x\n},}", "stage=2");
    assert_refused("{,}", "line 1: expected a key in quotes or '}', but found: ,}");
    assert_refused("{\"a\": 1,,}", "line 1: expected a key");
    assert_refused("{\"a\": [,]}", "line 1: expected a value");
}

START_TEST(files_from_windows_are_read)
{
    assert_reads("\xef\xbb\xbf{\r\n\t\"gradient_clipping\": 2\r\n, // x\r\n}\r\n", "clip=2");
    assert_refused("\xef\xbb\xbf{\r\n\r\n?\r\n}", "line 3: expected a key in quotes or '}', but "
                                                  "found: ?");
    assert_fails(parse_bytes("\xff\xfe{\0}\0", 6), SHC_ERR_ARGUMENT, "UTF-16: save it as UTF-8");
    assert_reads("{\"author\": \"Ren\xe9\"} # Latin-1: \xe9", "");
}

START_TEST(whole_numbers_may_have_exponents)
{
    assert_reads(ZERO("stage" : 2.0, "reduce_bucket_size" : 1.024000e+03), "stage=2 bucket=1024");
    assert_reads(ZERO("reduce_bucket_size" : 25E8), "bucket=2500000000");
    assert_reads(ZERO("max_live_parameters" : 9223372036854775807), "live=9223372036854775807");
    assert_reads(ZERO("max_live_parameters" : 1e30), "live=all");
    assert_refused(ZERO("reduce_bucket_size" : 15e-1),
                   "line 1: \"zero_optimization.reduce_bucket_size\" must be a whole number of 0 "
                   "or more, not 15e-1");
}

START_TEST(words_may_be_pythons)
{
    assert_reads("{\"bf16\": {\"enabled\": True}, \"a\": [False, null, NaN, -Infinity]}",
                 "dtype=bf16");
}

START_TEST(broken_syntax_is_refused_with_its_line)
{
    assert_refused("", "line 1: expected '{', but the text ends");
    assert_refused("# nothing\n", "line 2: expected '{', but the text ends");
    assert_refused("[{}]", "line 1: expected '{', but found: [{}]");
    assert_refused("{\n\"a\": {\n\"b\": 1}\n", "line 4: expected ',' or '}', but the text ends");
    assert_refused("{\"a\": 1\n\"b\": 2}", "line 2: expected ',' or '}', but found: \"b\": 2}");
    assert_refused("{/*\n\n*/\"a\" 1}", "line 3: expected ':'");
    assert_refused("{\na: 1}", "line 2: expected a key in quotes");
    assert_refused("{\"a\": [1}}", "line 1: expected ',' or ']'");
    assert_refused("{\n\"a\": ${value},\n}", "line 2: expected a value, but found: ${value},");
    assert_refused("{\"a\": }", "line 1: expected a value");
    assert_refused("{\"a\": \"b\n\"}", "line 1: expected a string that ends on its line");
    assert_refused("{\"a\": \"b\\", "line 1: expected a string that ends on its line");
    assert_refused("{\"a\": \"C:\\data\"}", "line 1: expected a string with valid escapes");
    assert_refused("{}\n/* a\n\n", "line 2: this comment never ends");
    assert_refused("{}\n}", "line 2: expected nothing after the last '}'");
    assert_refused("{\"fp16\\u0000x\": 1}", "line 1: a key has a NUL");
    assert_fails(parse_bytes("{}\n\0", 4), SHC_ERR_ARGUMENT, "ds.json: line 2: it has a NUL byte");
}

START_TEST(half_a_value_is_not_a_value)
{
    assert_refused("{\"a\": 5e}", "line 1: expected a value");
    assert_refused("{\"a\": 5e+}", "line 1: expected a value");
    assert_refused("{\"a\": -}", "line 1: expected a value");
    assert_refused("{\"a\": 1_000}", "line 1: expected a value");
    assert_refused("{\"a\": 1.5.2}", "line 1: expected a value");
    assert_refused("{\"a\": 0x10}", "line 1: expected a value");
    assert_refused("{\"a\": tru}", "line 1: expected a value");
    assert_refused("{\"a\": trueish}", "line 1: expected a value");
    assert_refused("{\"a\": 1/2}", "line 1: expected ',' or '}'");
}

START_TEST(no_key_may_come_twice)
{
    assert_refused("{\"zero_optimization\": {\n\"stage\": 1,\n\"stag\\u0065\": 1}}",
                   "line 3: duplicate key \"zero_optimization.stage\", after \"stage\" on line 2");
    assert_refused(JSON({"optimizer" : {"groups" : [ {"lr" : null, "lr" : 1} ]}}),
                   "line 1: duplicate key \"optimizer.groups.[].lr\"");
    assert_refused(ZERO("stage3_max_live_parameters" : 1, "max_live_parameters" : 1),
                   "line 1: duplicate key \"zero_optimization.max_live_parameters\", after "
                   "\"stage3_max_live_parameters\" on line 1");
    assert_refused(JSON({"bfloat16" : {}, "bf16" : {}}),
                   "line 1: duplicate key \"bf16\", after \"bfloat16\"");
    assert_reads(JSON({"a" : {"a" : 1}, "b" : [ {"a" : 1}, {"a" : 1} ]}), "");
}

static const char *nested(size_t depth)
{
    static char text[1 << 18] = "{\"a\":";
    char *brackets = text + strlen("{\"a\":");
    memset(brackets, '[', depth - 1);
    memset(brackets + depth - 1, ']', depth - 1);
    memcpy(brackets + 2 * (depth - 1), "}", sizeof "}");
    return text;
}

START_TEST(nesting_has_a_limit)
{
    assert_reads(nested(32), "");
    assert_refused(nested(33), "line 1: it is nested deeper than the limit of 32");
    assert_refused(nested(100000), "line 1: it is nested deeper than the limit of 32");
}

START_TEST(the_text_needs_no_terminator)
{
    const char whole[] = "{\"gradient_clipping\": 25} # x";
    for (size_t bytes = 1; bytes < sizeof whole; bytes++) {
        char *start = malloc(bytes); /* of its exact size, for AddressSanitizer */
        ck_assert_ptr_nonnull(start);
        memcpy(start, whole, bytes);
        ck_assert_int_eq(parse_bytes(start, bytes) == SHC_OK, memchr(start, '}', bytes) != NULL);
        free(start);
    }
}

START_TEST(an_error_shows_only_printable_text)
{
    assert_refused("{\x1b[2J\xff}", "line 1: expected a key in quotes or '}', but found: ?[2J?}");
}

void add_syntax_tests(TCase *tests)
{
    tcase_add_test(tests, comments_of_three_kinds_go_anywhere);
    tcase_add_test(tests, a_string_hides_comments_and_brackets);
    tcase_add_test(tests, commas_may_trail);
    tcase_add_test(tests, files_from_windows_are_read);
    tcase_add_test(tests, whole_numbers_may_have_exponents);
    tcase_add_test(tests, words_may_be_pythons);
    tcase_add_test(tests, broken_syntax_is_refused_with_its_line);
    tcase_add_test(tests, half_a_value_is_not_a_value);
    tcase_add_test(tests, no_key_may_come_twice);
    tcase_add_test(tests, nesting_has_a_limit);
    tcase_add_test(tests, the_text_needs_no_terminator);
    tcase_add_test(tests, an_error_shows_only_printable_text);
}
