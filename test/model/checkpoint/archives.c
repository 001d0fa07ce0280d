/* The reader of headers, indexes and folders, and the matching of names, on files made by hand. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model/checkpoint/archive.h"
#include "model/checkpoint/folder.h"
#include "model/checkpoint/match.h"
#include "model/checkpoint/weight_map.h"
#include "support/unit.h"

/* JSON is written here with ' for ". */
#define AT(name, offsets) "'" name "':{'dtype':'U8','shape':[2],'data_offsets':" offsets "}"
#define ONLY(name) "{" AT(name, "[0,2]") "}"
#define WITH(metadata, name) "{'__metadata__':" metadata "," AT(name, "[0,2]") "}"
#define INDEX "model.safetensors.index.json"

static test_path folder;
static shc_archive archive;

static void set_up(void)
{
    folder = folder_create();
}

static void tear_down(void)
{
    shc_archive_close(&archive);
    folder_remove(folder);
}

/* With no `data` it is a JSON file. */
static void put(const char *name, const char *json, const char *data)
{
    FILE *file = fopen(folder_path(folder, name).text, "w");
    ck_assert_ptr_nonnull(file);
    for (int shift = 0; shift < 64 && data != NULL; shift += 8) {
        fputc((int)(strlen(json) >> shift & 0xff), file);
    }
    for (const char *at = json; *at != '\0'; at++) {
        fputc(*at == '\'' ? '"' : *at, file);
    }
    fputs(data != NULL ? data : "", file);
    ck_assert_int_eq(fclose(file), 0);
}

static shc_status open_for(const char *name, shc_archive_use use)
{
    shc_archive_close(&archive);
    return shc_archive_open(&archive, folder_path(folder, name).text, use);
}

static shc_status open_data(const char *name)
{
    return open_for(name, SHC_ARCHIVE_DATA);
}

/* "a=12 b=34 " */
static const char *contents(void)
{
    static char text[128];
    text[0] = '\0';
    for (int i = 0; i < archive.tensors.count; i++) {
        const shc_tensor *tensor = &archive.tensors.items[i];
        char data[8] = "";
        assert_ok(shc_archive_read(&archive, tensor, 0, tensor->bytes, data));
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s=%s ", tensor->name, data);
    }
    return text;
}

static const char *const bad_files[][3] = {
    {"{'a':{'dtype':'U8','shape':[2]}}", "12", "needs \"data_offsets\""},
    {"{" AT("a", "[2,0]") "}", "12", "needs \"data_offsets\""},
    {"{" AT("a", "[-2,0]") "}", "12", "needs \"data_offsets\""},
    {"{" AT("a", "[0,2,4]") "}", "12", "needs \"data_offsets\""},
    {"{" AT("a", "[0,2.0]") "}", "12", "needs \"data_offsets\""},
    {"{" AT("a", "[0,3]") "}", "123", "has 3 bytes, but U8 [2] takes 2"},
    {"{'a':{'dtype':'BOOL','shape':[3],'data_offsets':[0,1]}}", "1", "BOOL [3] takes 3"},
    {ONLY("a"), "1", "cut short: tensor \"a\" ends at byte 2 of the data, and there are only 1"},
    {"{" AT("a", "[9223372036854775805,18446744073709551615]") "}", "12", "cut short"},
    {"{" AT("a", "[0,2]") "," AT("b", "[1,3]") "}", "123", "tensor \"b\" overlaps another"},
    {"{" AT("a", "[1,3]") "}", "123", "follows bytes that belong to no tensor"},
    {ONLY("a"), "12345", "its last 3 bytes belong to no tensor"},
    {ONLY("a"), NULL, "only lists tensors"},
};

START_TEST(bad_offsets_are_refused_only_where_data_is_wanted)
{
    put("file", bad_files[_i][0], bad_files[_i][1]);
    assert_fails(open_data("file"), SHC_ERR_ARGUMENT, bad_files[_i][2]);
    assert_ok(open_for("file", SHC_ARCHIVE_HEADERS));
    ck_assert_str_eq(archive.tensors.items->name, "a");
}

START_TEST(dtypes_that_we_lack_may_lie_between_ours)
{
    put("file",
        "{" AT("a", "[5,7]") ",'b':{'dtype':'F4','shape':[4],'data_offsets':[3,5]},"
                             "'c':{'dtype':'NEW','shape':[9],'data_offsets':[0,3]},"
                             "'d':{'dtype':'F32','shape':[0],'data_offsets':[3,3]}}",
        "1234567");
    assert_ok(open_data("file"));
    ck_assert_str_eq(contents(), "a=67 b=45 c=123 d= ");
}

static const char *const bad_metadata[][2] = {
    {WITH("{'shardcoll.version':1}", "a"), "\"shardcoll.version\" is not a whole number"},
    {WITH("{'shardcoll.step':'-1'}", "a"), "\"shardcoll.step\" is not a whole number"},
    {WITH("{'shardcoll.step':''}", "a"), "\"shardcoll.step\" is not a whole number"},
    {WITH("{'shardcoll.step':'18446744073709551616'}", "a"), "not a whole number of 64 bits"},
    {WITH("{'shardcoll.loss_scale':'0'}", "a"), "not a positive number"},
    {WITH("{'shardcoll.loss_scale':'-2'}", "a"), "not a positive number"},
    {WITH("{'shardcoll.loss_scale':'inf'}", "a"), "not a positive number"},
    {WITH("{'shardcoll.loss_scale':'1,5'}", "a"), "not a positive number"},
    {WITH("{'shardcoll.clean_steps':'1.5'}", "a"), "clean_steps\" is not a whole number"},
    {WITH("{'shardcoll.overflows':'-1'}", "a"), "overflows\" is not a whole number"},
    {WITH("{},'__metadata__':{}", "a"), "\"__metadata__\" is listed twice"},
};

START_TEST(bad_metadata_is_refused)
{
    put("file", bad_metadata[_i][0], "12");
    assert_fails(open_data("file"), SHC_ERR_ARGUMENT, bad_metadata[_i][1]);
}

START_TEST(only_our_own_metadata_counts)
{
    put("file", WITH("null", "a"), "12");
    assert_ok(open_data("file"));
    put("file", WITH("{'step':5,'shardcoll.step':'12','x':[],'shardcoll.loss_scale':'0.5'}", "a"),
        "12");
    assert_ok(open_data("file"));
    ck_assert(archive.metadata.step == 12 && archive.metadata.loss_scale == 0.5);
    put("file", WITH("{'shardcoll.clean_steps':'7','shardcoll.overflows':'2'}", "a"), "12");
    assert_ok(open_data("file"));
    ck_assert(archive.metadata.clean_steps == 7 && archive.metadata.overflows == 2);
    put("file", WITH("{'shardcoll.version':'2'}", "a"), "12");
    assert_fails(open_data("file"), SHC_ERR_UNSUPPORTED, "format version 2");
}

START_TEST(a_git_lfs_pointer_is_named)
{
    put("model.safetensors", "version https://git-lfs.github.com/spec/v1\nsize 548105171\n", NULL);
    assert_fails(open_data(""), SHC_ERR_ARGUMENT, "\"model.safetensors\": it is a Git LFS pointer");
}

static void put_indexed_files(void)
{
    ck_assert_int_eq(mkdir(folder_path(folder, "sub").text, 0700), 0);
    put("part-10.safetensors", "{" AT("a", "[0,2]") "," AT("b", "[2,4]") "}", "12xx");
    put("sub/blob", "{" AT("b", "[0,2]") "," AT("unlisted", "[2,4]") "}", "34xx");
    ck_assert_int_eq(symlink("sub/blob", folder_path(folder, "part-9.safetensors").text), 0);
    put("sub/..part", ONLY("c"), "56");
    put("stray.safetensors", "not JSON", "");
    put(INDEX,
        "{'metadata':{'total_size':6},'weight_map':"
        "{'a':'part-10.safetensors','b':'part-9.safetensors','c':'sub/..part'}}",
        NULL);
}

START_TEST(an_index_says_which_tensors_count)
{
    put_indexed_files();
    assert_ok(open_data(""));
    ck_assert_str_eq(contents(), "b=34 a=12 c=56 ");
    ck_assert_int_eq(rename(folder_path(folder, INDEX).text, folder_path(folder, "map").text), 0);
    assert_ok(open_data("map"));
    ck_assert_str_eq(contents(), "b=34 a=12 c=56 ");
}

START_TEST(an_index_needs_no_data_for_its_headers)
{
    put_indexed_files();
    put("sub/..part", ONLY("c"), "");
    assert_fails(open_data(INDEX), SHC_ERR_ARGUMENT, "file \"sub/..part\": it is cut short");
    assert_ok(open_for(INDEX, SHC_ARCHIVE_HEADERS));
    ck_assert_int_eq(archive.tensors.count, 3);
}

START_TEST(a_file_that_changes_after_its_header_is_not_read)
{
    put_indexed_files();
    assert_ok(open_data(INDEX));
    put("part-10.safetensors", ONLY("a"), "12");
    char data[2];
    assert_fails(shc_archive_read(&archive, shc_tensors_find(&archive.tensors, "a"), 0, 2, data),
                 SHC_ERR_SYSTEM, "file \"part-10.safetensors\": it has changed");
}

START_TEST(a_single_file_is_read_as_it_was_opened)
{
    put("file", ONLY("a"), "12");
    assert_ok(open_data("file"));
    ck_assert_int_eq(unlink(folder_path(folder, "file").text), 0);
    put("file", ONLY("a"), "34");
    ck_assert_str_eq(contents(), "a=12 ");
}

static const char *const bad_indexes[][2] = {
    {"{'weight_map':{'a':'../file'}}", "not a file within its folder"},
    {"{'weight_map':{'a':'sub/../../file'}}", "not a file within its folder"},
    {"{'weight_map':{'a':'\\u002e./file'}}", "not a file within its folder"},
    {"{'weight_map':{'a':'/file'}}", "not a file within its folder"},
    {"{'weight_map':{'a':''}}", "not a file within its folder"},
    {"{'weight_map':{'a':'file\\u0000x'}}", "needs the name of a file"},
    {"{'weight_map':{'a':1}}", "needs the name of a file"},
    {"{'weight_map':{'a':'.'}}", "file \".\": it is not a regular file"},
    {"{'weight_map':{'a':'" INDEX "'}}", "must be like"},
    {"{'weight_map':{'a':'file','a':'file'}}", "listed twice"},
    {"{'weight_map':{'b':'file'}}", "puts tensor \"b\" in \"file\", which lacks it"},
    {"{'weight_map':[]}", "expected '{'"},
    {"{'weight_map':{'a':'file'", "cut short"},
    {"{'metadata':{}}", "no tensor under \"weight_map\""},
};

START_TEST(a_bad_index_is_refused)
{
    put("file", ONLY("a"), "12");
    put(INDEX, bad_indexes[_i][0], NULL);
    assert_fails(open_data(INDEX), SHC_ERR_ARGUMENT, bad_indexes[_i][1]);
}

static shc_status open_long_index(int tensors, int files)
{
    FILE *file = fopen(folder_path(folder, INDEX).text, "w");
    for (int i = 0; i < tensors; i++) {
        fprintf(file, "%s\"%d\":\"%d\"", i == 0 ? "{\"weight_map\":{" : ",", i, i % files);
    }
    fputs("}}", file);
    fclose(file);
    return open_data(INDEX);
}

START_TEST(an_index_has_limits)
{
    assert_fails(open_long_index(SHC_MAX_FILES, SHC_MAX_FILES), SHC_ERR_SYSTEM,
                 "file \"0\": cannot open it");
    assert_fails(open_long_index(SHC_MAX_FILES + 1, SHC_MAX_FILES + 1), SHC_ERR_ARGUMENT,
                 "more than 10000 files");
    assert_fails(open_long_index(SHC_MAX_TENSORS + 1, 1), SHC_ERR_ARGUMENT,
                 "more than 200000 tensors");
}

START_TEST(a_folder_must_hold_one_checkpoint)
{
    put("config.json", "{}", NULL);
    put("._model.safetensors", "not JSON", NULL);
    assert_fails(open_data(""), SHC_ERR_ARGUMENT, "a folder with 0 .safetensors files");
    put("model.safetensors", WITH("{'shardcoll.version':'1','shardcoll.step':'5'}", "a"), "12");
    put("more.safetensors", ONLY("b"), "34");
    assert_ok(open_data(""));
    ck_assert_str_eq(contents(), "a=12 b=34 ");
    ck_assert_uint_eq(archive.metadata.step, 5);

    put("more.safetensors", WITH("{'shardcoll.version':'1','shardcoll.step':'6'}", "b"), "34");
    assert_fails(open_data(""), SHC_ERR_ARGUMENT, "from another step");
    put("more.safetensors", ONLY("a"), "34");
    assert_fails(open_data(""), SHC_ERR_ARGUMENT, "\"a\" is also in \"model.safetensors\"");
    put(INDEX, "{'weight_map':{'a':'more.safetensors'}}", NULL);
    assert_fails(open_data(""), SHC_ERR_ARGUMENT, "both \"model.safetensors\" and an index");
    put(INDEX, "{'weight_map':{'a':'model.safetensors'}}", NULL);
    assert_ok(open_data(""));
    put("other.safetensors.index.json", "{}", NULL);
    assert_fails(open_data(""), SHC_ERR_ARGUMENT, "it has the indexes");
}

/* The model's names, the file's, and each parameter's tensor or else the error. */
static const char *const matches[][3] = {
    {"t.a t.b head", "head b a extra", "a b head "},
    {"a b", "head t.b t.a", "t.a t.b "},
    {"a", "t.a a", "a "},
    {"a b", "a t.a t.b", "t.a t.b "},
    {"t.a t.b", "t.a b", "it has no tensor for parameter \"t.b\""},
    {"a t.a", "a", "it has no tensor for parameter \"t.a\""},
    {"a t.a", "t.a", "it has no tensor for parameter \"a\""},
    {"s.a t.a", "a", "it has no tensor for parameter \"t.a\""},
    {"s.a", "t.a", "it has no tensor for parameter \"s.a\""},
    {"a", "s.t.a", "it has no tensor for parameter \"a\""},
    {"a", "__optimizer__/m/t.a", "it has no tensor for parameter \"a\""},
    {"t.a t.b t.c t.d", "a", "it has no tensor for parameter \"t.b\", nor for 2 more"},
    {"a", "s.a t.a", "parameter \"a\" could be tensor \"s.a\" or \"t.a\""},
};

START_TEST(a_prefix_is_inferred_only_where_it_is_plain)
{
    char names[2][64], found[64] = "";
    shc_copy_text(names[0], sizeof names[0], matches[_i][0]);
    shc_copy_text(names[1], sizeof names[1], matches[_i][1]);
    shc_declaration model = {0};
    const shc_tensor *sources[4];
    assert_ok(shc_declare_group(&model, "all", 0));
    for (char *name = strtok(names[0], " "); name != NULL; name = strtok(NULL, " ")) {
        assert_ok(shc_declare_parameter(&model, 0, name, SHC_F32, 0, NULL));
    }
    for (char *name = strtok(names[1], " "); name != NULL; name = strtok(NULL, " ")) {
        assert_ok(shc_tensors_add(&archive.tensors, &(shc_tensor){.name = name}));
    }
    shc_status status = shc_match_tensors(&model, &(shc_checkpoint){0}, &archive.tensors, sources);
    for (int p = 0; p < model.parameter_count && status == SHC_OK; p++) {
        snprintf(found + strlen(found), sizeof found - strlen(found), "%s ", sources[p]->name);
    }
    ck_assert_str_eq(status == SHC_OK ? found : shc_last_error(), matches[_i][2]);
    shc_declaration_free(&model);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, bad_offsets_are_refused_only_where_data_is_wanted, 0,
                        SHC_COUNT_OF(bad_files));
    tcase_add_test(tests, dtypes_that_we_lack_may_lie_between_ours);
    tcase_add_loop_test(tests, bad_metadata_is_refused, 0, SHC_COUNT_OF(bad_metadata));
    tcase_add_test(tests, only_our_own_metadata_counts);
    tcase_add_test(tests, a_git_lfs_pointer_is_named);
    tcase_add_test(tests, an_index_says_which_tensors_count);
    tcase_add_test(tests, an_index_needs_no_data_for_its_headers);
    tcase_add_test(tests, a_file_that_changes_after_its_header_is_not_read);
    tcase_add_test(tests, a_single_file_is_read_as_it_was_opened);
    tcase_add_loop_test(tests, a_bad_index_is_refused, 0, SHC_COUNT_OF(bad_indexes));
    tcase_add_test(tests, an_index_has_limits);
    tcase_add_test(tests, a_folder_must_hold_one_checkpoint);
    tcase_add_loop_test(tests, a_prefix_is_inferred_only_where_it_is_plain, 0,
                        SHC_COUNT_OF(matches));
}
