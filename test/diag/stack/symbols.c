/* Addresses become the lines that the compiler says they are, and bad files do no harm. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diag/stack/scene.h"

static shc_symbols *symbols;

static void free_symbols(void)
{
    shc_symbols_free(symbols);
    symbols = NULL;
}

/* By the dynamic loader, which the library does not ask. */
static shc_site site_of(const void *address)
{
    Dl_info info;
    struct link_map *module;
    ck_assert(dladdr1(address, &info, (void **)&module, RTLD_DL_LINKMAP));
    shc_site site = {.kind = SHC_SITE_ADDRESS, .offset = (uintptr_t)address - module->l_addr};
    shc_copy_text(site.file, sizeof site.file,
                  module->l_name[0] != '\0' ? module->l_name : "/proc/self/exe");
    return site;
}

static shc_site site_in_subject(const char *build, int *line, int *caller_line)
{
    __typeof__(subject_locate) *locate = subject_find(build, "subject_locate");
    return site_of(locate(line, caller_line));
}

static shc_site any_site_in(const char *build)
{
    int line;
    return site_in_subject(build, &line, &line);
}

static void assert_left_alone(shc_site site)
{
    shc_site resolved = site;
    shc_symbols_resolve(&symbols, &resolved);
    ck_assert_mem_eq(&resolved, &site, sizeof site);
}

/* A new file with the first `bytes` of the site's, which the site then names. */
static int copy_file(shc_site *site, size_t bytes)
{
    static char content[1 << 20];
    int from = open(site->file, O_RDONLY);
    ssize_t got = read(from, content, shc_min(bytes, sizeof content));
    close(from);
    ck_assert_int_ge(got, 0);
    FILE *copy = tmpfile();
    ck_assert_int_eq(write(fileno(copy), content, (size_t)got), got);
    snprintf(site->file, sizeof site->file, "/proc/self/fd/%d", fileno(copy));
    return fileno(copy);
}

#ifdef HAVE_LIBDW

static __attribute__((noinline)) shc_site site_of_call(void)
{
    return site_of((char *)__builtin_return_address(0) - 1);
}

static void assert_source(shc_site site, const char *function, const char *file, int line)
{
    ck_assert_int_eq(site.kind, SHC_SITE_SOURCE);
    ck_assert_str_eq(site.function, function);
    assert_has(site.file, file);
    ck_assert_int_eq(site.line, line);
}

/* The build id in hexadecimal, from the note that is in the file's first page. */
static uint64_t read_build(const char *path, char hexadecimal[41])
{
    static const unsigned char head[] = {20, 0, 0, 0, NT_GNU_BUILD_ID, 0, 0, 0, 'G', 'N', 'U', 0};
    unsigned char page[4096];
    int fd = open(path, O_RDONLY);
    ck_assert_int_eq(read(fd, page, sizeof page), sizeof page);
    close(fd);
    const unsigned char *note = memmem(page, sizeof page - 20, head, sizeof head);
    ck_assert_ptr_nonnull(note);
    for (size_t i = 0; i < 20; i++) {
        snprintf(hexadecimal + 2 * i, 3, "%02x", note[sizeof head + i]);
    }
    uint64_t build;
    memcpy(&build, note + sizeof head, sizeof build);
    return build;
}

START_TEST(a_call_in_the_executable_has_its_line)
{
    shc_site site = site_of_call();
    int line = __LINE__ - 1;
#ifdef IS_NO_PIE
    ck_assert_uint_eq(site_of(site_of_call).offset, (uintptr_t)site_of_call);
#else
    ck_assert_uint_ne(site_of(site_of_call).offset, (uintptr_t)site_of_call);
#endif
    shc_symbols_resolve(&symbols, &site);
    assert_source(site, __func__, "test/diag/stack/symbols.c", line);
}
END_TEST

START_TEST(an_inlined_function_is_named_before_its_caller)
{
    int line;
    int caller_line;
    shc_site site = site_in_subject(debug_builds[_i], &line, &caller_line);
    shc_site frames[4];
    ck_assert_int_eq(shc_symbols_expand(&symbols, &site, frames, 4), 2);
    assert_source(frames[0], "locate", "subject.c", line);
    assert_source(frames[1], "subject_locate", "subject.c", caller_line);
    site.key = 7;
    shc_symbols_resolve(&symbols, &site);
    assert_source(site, "locate", "subject.c", line);
    ck_assert_uint_eq(site.key, 7);
}
END_TEST

START_TEST(a_symbol_table_gives_the_function_alone)
{
    shc_site site = any_site_in(_i == 0 ? "symbols" : "stripped");
    shc_site expected = site;
    shc_copy_text(expected.function, sizeof expected.function, "subject_locate");
    shc_symbols_resolve(&symbols, &site);
    ck_assert_mem_eq(&site, &expected, sizeof site);
}
END_TEST

START_TEST(another_build_is_not_believed)
{
    char hexadecimal[41];
    shc_site site = any_site_in("O2");
    site.build = read_build(site.file, hexadecimal);
    shc_site stale = site;
    stale.build ^= UINT64_C(1) << 60;
    assert_left_alone(stale);
    shc_symbols_resolve(&symbols, &site);
    ck_assert_int_eq(site.kind, SHC_SITE_SOURCE);
    assert_left_alone(stale);
}
END_TEST

START_TEST(the_c_library_has_lines_if_its_debug_file_is_installed)
{
    shc_site site = site_of(dlsym(dlopen("libc.so.6", RTLD_NOW), "strtok"));
    char id[41];
    char path[PATH_MAX];
    site.build = read_build(site.file, id);
    snprintf(path, sizeof path, "/usr/lib/debug/.build-id/%.2s/%s.debug", id, id + 2);
    bool is_installed = access(path, R_OK) == 0;

    shc_site hurried;
    shc_symbols_expand(&symbols, &site, &hurried, 1);
    ck_assert_str_eq(hurried.function, "strtok");
    /* Debian and its like compress it. */
    ck_assert(access("/etc/debian_version", F_OK) != 0 || hurried.kind == SHC_SITE_ADDRESS);
    shc_symbols_resolve(&symbols, &site);
    ck_assert_str_eq(site.function, "strtok");
    ck_assert(!is_installed || strstr(site.file, "strtok.c") != NULL);
}
END_TEST

START_TEST(a_long_source_path_keeps_its_end_and_is_printable)
{
    char *(*locate)(void) = subject_find("O0", "subject_locate_far_away");
    shc_site site = site_of(locate());
    shc_symbols_resolve(&symbols, &site);
    assert_source(site, "subject_locate_far_away", "/bell?.c", 1002);
    ck_assert_uint_eq(strlen(site.file), sizeof site.file - 1);
    ck_assert_mem_eq(site.file, "...", 3);
}
END_TEST

#endif

START_TEST(a_stripped_function_stays_an_address)
{
    shc_site site = any_site_in("stripped");
    site.offset = site_of(subject_find("stripped", "subject_run")).offset - 1;
    assert_left_alone(site);
}
END_TEST

START_TEST(an_address_outside_the_code_stays_one)
{
    shc_site site = any_site_in("O2");
    site.offset = _i == 0 ? 0 : UINT64_MAX;
    assert_left_alone(site);
}
END_TEST

START_TEST(other_kinds_are_left_alone)
{
    shc_site site = any_site_in("O2");
    site.kind = _i == 0 ? SHC_SITE_SOURCE : SHC_SITE_PROGRAM;
    assert_left_alone(site);
}
END_TEST

START_TEST(only_regular_files_are_read)
{
    char folder[] = "/tmp/shc-symbols-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(folder));
    shc_site site = {.kind = SHC_SITE_ADDRESS, .offset = 0x1200};
    assert_left_alone(site);
    snprintf(site.file, sizeof site.file, "%s", folder);
    assert_left_alone(site);
    snprintf(site.file, sizeof site.file, "%s/file", folder);
    assert_left_alone(site);
    ck_assert_int_eq(mkfifo(site.file, 0600), 0);
    assert_left_alone(site);
    ck_assert(unlink(site.file) == 0 && rmdir(folder) == 0);
}
END_TEST

START_TEST(a_truncated_file_gives_nothing)
{
    shc_site site = any_site_in("O2");
    copy_file(&site, (size_t[]){0, 3, 64, 1000, 8192}[_i]);
    assert_left_alone(site);
}
END_TEST

START_TEST(a_damaged_file_gives_well_formed_texts)
{
    shc_site site = any_site_in("O2");
    int fd = copy_file(&site, SIZE_MAX);
    off_t bytes = lseek(fd, 0, SEEK_END);
    unsigned seed = 1;
    for (int round = 0; round < 3000; round++) {
        off_t at = rand_r(&seed) % (bytes - 4);
        int garbage = rand_r(&seed);
        int good;
        ck_assert(pread(fd, &good, 4, at) == 4 && pwrite(fd, &garbage, 4, at) == 4);
        shc_site resolved = site;
        shc_symbols_resolve(&symbols, &resolved);
        free_symbols();
        ck_assert_int_eq(pwrite(fd, &good, 4, at), 4);
        ck_assert(resolved.kind == SHC_SITE_ADDRESS || resolved.line > 0);
        for (const char *letter = resolved.function; *letter != '\0'; letter++) {
            ck_assert_int_ge((unsigned char)*letter, ' ');
        }
    }
}
END_TEST

START_TEST(texts_of_garbage_are_ended_and_made_printable)
{
    shc_site site;
    memset(&site, '\033', sizeof site);
    site.kind = SHC_SITE_ADDRESS;
    shc_symbols_resolve(&symbols, &site);
    ck_assert_uint_eq(strspn(site.file, "?"), sizeof site.file - 1);
    ck_assert_uint_eq(strspn(site.function, "?"), sizeof site.function - 1);
    ck_assert(site.file[sizeof site.file - 1] == 0 && site.function[sizeof site.function - 1] == 0);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, free_symbols);
#ifdef HAVE_LIBDW
    tcase_add_test(tests, a_call_in_the_executable_has_its_line);
    tcase_add_loop_test(tests, an_inlined_function_is_named_before_its_caller, 0, DEBUG_BUILDS);
    tcase_add_loop_test(tests, a_symbol_table_gives_the_function_alone, 0, 2);
    tcase_add_test(tests, another_build_is_not_believed);
    tcase_add_test(tests, the_c_library_has_lines_if_its_debug_file_is_installed);
    tcase_add_test(tests, a_long_source_path_keeps_its_end_and_is_printable);
#endif
    tcase_add_test(tests, a_stripped_function_stays_an_address);
    tcase_add_loop_test(tests, an_address_outside_the_code_stays_one, 0, 2);
    tcase_add_loop_test(tests, other_kinds_are_left_alone, 0, 2);
    tcase_add_test(tests, only_regular_files_are_read);
    tcase_add_loop_test(tests, a_truncated_file_gives_nothing, 0, 5);
    tcase_add_test(tests, a_damaged_file_gives_well_formed_texts);
    tcase_add_test(tests, texts_of_garbage_are_ended_and_made_printable);
}
