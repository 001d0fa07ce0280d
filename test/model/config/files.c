/* Reading a configuration from a file. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model/config/suite.h"

enum {
    LIMIT_BYTES = 1 << 20
};

/* The path of a file without a name, which ends with `text` and has spaces before it. */
static const char *file_of(const char *text, size_t bytes)
{
    static char path[32];
    int file = memfd_create("config", 0);
    ck_assert_int_eq(dprintf(file, "%*s", (int)bytes, text), bytes);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return path;
}

START_TEST(every_key_that_deepspeed_has_is_known)
{
    char path[4096];
    const char *source = getenv("top_srcdir");
    snprintf(path, sizeof path, "%s/test/model/config/every-key.json",
             source != NULL ? source : ".");
    assert_ok(load(path));
    ck_assert_str_eq(warnings, "");
    ck_assert_str_eq(changes(),
                     "stage=3 shard_ranks=2 dtype=f16 op=sum steps=3 gradients=f16 wire=f32 "
                     "bucket=4000 predivide=5 clip=0.6 scale=128 window=8 hysteresis=9 "
                     "min_scale=10 persistence=11 model_persistence=12 prefetch=13 "
                     "live=14 reuse=15");
}

START_TEST(an_error_names_the_file)
{
    char words[64];
    const char *path = file_of("{\n", 2);
    snprintf(words, sizeof words, "%s: line 2: ", path);
    assert_fails(load(path), SHC_ERR_ARGUMENT, words);
    assert_fails(load("/proc/self/none.json"), SHC_ERR_ARGUMENT,
                 "/proc/self/none.json: cannot open it: No such file");
}

START_TEST(a_long_path_leaves_room_for_the_cause)
{
    char path[4000];
    memset(path, '/', sizeof path);
    memcpy(path + sizeof path - sizeof "proc/none.json", "proc/none.json", sizeof "proc/none.json");
    assert_fails(load(path), SHC_ERR_ARGUMENT, "/proc/none.json: cannot open it");
}

START_TEST(size_has_a_limit)
{
    const char *text = ZERO("stage" : 2);
    assert_ok(load(file_of(text, LIMIT_BYTES)));
    ck_assert_str_eq(changes(), "stage=2");
    const char *path = file_of(text, LIMIT_BYTES + 1);
    assert_fails(load(path), SHC_ERR_ARGUMENT, "it is larger than the limit of 1 MiB");
    ck_assert_int_eq(truncate(path, (off_t)1 << 40), 0);
    assert_fails(load(path), SHC_ERR_ARGUMENT, "it is larger than the limit of 1 MiB");
}

START_TEST(only_a_regular_file_is_read)
{
    char folder[] = "/tmp/shardcoll-config-XXXXXX";
    char fifo[64];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(fifo, sizeof fifo, "%s/fifo", folder);
    ck_assert_int_eq(mkfifo(fifo, 0600), 0);
    assert_fails(load(fifo), SHC_ERR_ARGUMENT, "/fifo: it is not a regular file");
    assert_fails(load(folder), SHC_ERR_ARGUMENT, "it is not a regular file");
    assert_fails(load("/dev/zero"), SHC_ERR_ARGUMENT, "it is not a regular file");
    unlink(fifo);
    rmdir(folder);
}

void add_file_tests(TCase *tests)
{
    tcase_add_test(tests, every_key_that_deepspeed_has_is_known);
    tcase_add_test(tests, an_error_names_the_file);
    tcase_add_test(tests, a_long_path_leaves_room_for_the_cause);
    tcase_add_test(tests, size_has_a_limit);
    tcase_add_test(tests, only_a_regular_file_is_read);
}
