/* What the tests of DeepSpeed configurations share. Each test has a process of its own. */
#ifndef SHC_TEST_MODEL_CONFIG_SUITE_H
#define SHC_TEST_MODEL_CONFIG_SUITE_H

#include "base/util.h"
#include "shardcoll_model.h"
#include "support/unit.h"

/* JSON without backslashes. It is one line. */
#define JSON(...) #__VA_ARGS__
#define ZERO(...) "{\"zero_optimization\": {" #__VA_ARGS__ "}}"

/* What the next call starts from: at first SHC_MODEL_CONFIG_INIT, and 0. */
extern shc_model_config callers;
extern size_t hidden_size;

/* What the last call made of that, and what it wrote to stderr. */
extern shc_model_config config;
extern char warnings[8192];

/* The text is called ds.json. */
shc_status parse(const char *text);
shc_status parse_bytes(const char *text, size_t bytes);
shc_status load(const char *path);

/* Such as "stage=2 dtype=bf16": the fields of `config` that are not as an empty configuration
 * leaves SHC_MODEL_CONFIG_INIT. suite.c has its own list of those values. */
const char *changes(void);

/* Asserts that the text is read, with those changes and no warning. */
#define assert_reads(text, expected)           \
    do {                                       \
        assert_ok(parse(text));                \
        ck_assert_str_eq(changes(), expected); \
        ck_assert_str_eq(warnings, "");        \
    } while (0)

#define assert_refused(text, words) assert_fails(parse(text), SHC_ERR_ARGUMENT, "ds.json: " words)

void add_file_tests(TCase *tests);
void add_mapping_tests(TCase *tests);
void add_sample_tests(TCase *tests);
void add_syntax_tests(TCase *tests);
void add_warning_tests(TCase *tests);

#endif
