/* Parameter lists: GPT-2, groups, the files that hold a list, and the plan of a step. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/step_plan.h"
#include "model/checkpoint/header.h"
#include "model/checkpoint/members.h"
#include "parameters.h"
#include "support/unit.h"

#define TENSOR ": {\"dtype\": \"F32\", \"shape\": [2]}"
#define SHAPED(shape) "{\"a\": {\"dtype\": \"F32\", \"shape\": " shape "}}"

static parameter_list list;
static char path[64];

static FILE *create_file(void)
{
    int descriptor = memfd_create("model", 0);
    ck_assert_int_ge(descriptor, 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return fdopen(descriptor, "w");
}

static shc_status load_file(FILE *file)
{
    ck_assert_int_eq(fflush(file), 0);
    parameters_free(&list);
    shc_status status = parameters_load(path, &list);
    fclose(file);
    return status;
}

static shc_status load_bytes(const char *text, size_t bytes)
{
    FILE *file = create_file();
    fwrite(text, 1, bytes, file);
    return load_file(file);
}

static shc_status load_text(const char *text)
{
    return load_bytes(text, strlen(text));
}

static FILE *create_safetensors(uint64_t announced_bytes, const char *header)
{
    FILE *file = create_file();
    for (int shift = 0; shift < 64; shift += 8) {
        fputc((int)(announced_bytes >> shift & 0xff), file);
    }
    fputs(header, file);
    return file;
}

static const char *group_names(void)
{
    static char names[512];
    names[0] = '\0';
    for (int i = 0; i < list.group_count; i++) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s:%d ", list.groups[i].name,
                 list.groups[i].end - list.groups[i].first);
    }
    return names;
}

START_TEST(gpt2_is_the_published_list)
{
    parameter_list built;
    assert_ok(parameters_load("gpt2", &built));
    const char *sources = getenv("top_srcdir");
    ck_assert_msg(sources != NULL && chdir(sources) == 0, "run this test with make check");
    assert_ok(parameters_read_file("test/tools/gpt2.json", &list));
    ck_assert_int_eq(built.count, 148);
    ck_assert_int_eq(list.count, 148);
    ck_assert_uint_eq(built.elements, 124439808);
    for (int i = 0; i < list.count; i++) {
        ck_assert_str_eq(built.entries[i].name, list.entries[i].name);
        ck_assert_int_eq(built.entries[i].dtype, list.entries[i].dtype);
        ck_assert_int_eq(built.entries[i].dimensions, list.entries[i].dimensions);
        ck_assert_mem_eq(built.entries[i].shape, list.entries[i].shape, sizeof list.entries->shape);
    }
    parameters_free(&built);
}

START_TEST(gpt2_medium_has_the_published_size)
{
    assert_ok(parameters_load("gpt2-medium", &list));
    ck_assert_int_eq(list.count, 292);
    ck_assert_uint_eq(list.elements, 354823168);
}

START_TEST(the_plan_of_gpt2_has_a_bucket_for_each_layer)
{
    assert_ok(parameters_load("gpt2", &list));
    step_plan plan = {.list = &list, .dtype = SHC_BF16, .config = SHC_MODEL_CONFIG_INIT};
    assert_ok(step_plan_complete(&plan));
    ck_assert_int_eq(list.group_count, 15);
    ck_assert_int_eq(plan.persistent_parameters, 98);
    ck_assert_uint_eq(plan.persistent_elements, 121344);
    /* A layer has 14 MB, so two never share 25. The final norm and the positions join one. */
    ck_assert_int_eq(plan.buckets, 13);
    ck_assert_int_eq(plan.groups[14].bucket, plan.groups[13].bucket);
    ck_assert_int_eq(plan.groups[1].bucket, plan.groups[2].bucket);
    ck_assert_str_eq(list.groups[plan.largest_group].name, "transformer.wte");
    ck_assert_uint_eq(plan.largest_bucket_bytes, 50257 * 768 * 2);
    step_plan_free(&plan);
}

START_TEST(layers_are_ordered_by_number_and_the_rest_as_listed)
{
    assert_ok(load_text("{\"wte.w\"" TENSOR ", \"h.1.a\"" TENSOR ", \"h.10.a\"" TENSOR
                        ", \"h.2.e.5.a\"" TENSOR ", \"norm\"" TENSOR ", \"h.1.b\"" TENSOR
                        ", \"h.2.e.4.a\"" TENSOR ", \"h.bias\"" TENSOR ", \"wte.b\"" TENSOR
                        ", \"1.w\"" TENSOR ", \"0.w\"" TENSOR ", \"fc2.w\"" TENSOR ", \".w\"" TENSOR
                        "}"));
    ck_assert_str_eq(group_names(), "wte:2 h.1:2 h.2:2 h.10:1 norm:1 h:1 0:1 1:1 fc2:1 .w:1 ");
    ck_assert_str_eq(list.entries[3].name, "h.1.b");
    ck_assert_int_eq(list.entries[3].group, 1);
}

START_TEST(only_the_header_is_read_and_optimizer_states_are_left_out)
{
    const char *header = "{\"__metadata__\":{\"format\":\"pt\"},"
                         "\"a\":{\"dtype\":\"F8_E4M3\",\"shape\":[3,5],\"data_offsets\":[0,15]},"
                         "\"__optimizer__/m/a\":{\"dtype\":\"F32\",\"shape\":[3,5]},"
                         "\"b\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[15,23]},"
                         "\"c\":{\"dtype\":\"F16\",\"shape\":[0,8],\"data_offsets\":[23,23]}}   ";
    FILE *file = create_safetensors(strlen(header), header);
    fputs("} not JSON", file);
    fflush(file);
    ck_assert_int_eq(ftruncate(fileno(file), 4L * SHC_MAX_HEADER_BYTES), 0);
    assert_ok(load_file(file));
    ck_assert_str_eq(group_names(), "a:1 b:1 c:1 ");
    ck_assert_uint_eq(list.elements, 16);
    ck_assert_int_eq(list.entries[0].dtype, SHC_DTYPE_DEFAULT);
    ck_assert_int_eq(list.entries[1].dtype, SHC_I64);
    ck_assert_uint_eq(list.entries[2].shape[1], 8);
}

static const char *const broken[][2] = {
    {"", "cut short"},
    {"[]", "expected '{'"},
    {"{}", "no tensor has any elements"},
    {SHAPED("[0]"), "no tensor has any elements"},
    {"{\"a\"" TENSOR ",}", "expected a name"},
    {"{\"a\"" TENSOR " \"b\"" TENSOR "}", "expected ',' or '}'"},
    {"{\"a\" 1}", "expected ':'"},
    {"{\"a\"" TENSOR "} {", "text after the last '}'"},
    {"{\"a\"" TENSOR ", \"a\"" TENSOR "}", "tensor \"a\" is listed twice"},
    {"{\"a\\u0000b\"" TENSOR "}", "has a NUL in its name"},
    {"{\"\"" TENSOR "}", "has a name of 0 bytes"},
    {"{\"a\xff\"" TENSOR "}", "bad JSON at byte"},
    {"{\"\\u001b[2J\\n%s\": null}", "tensor \"?[2J?%s\" must be like"},
    {"{\"a\": [1]}", "must be like"},
    {"{\"a\": {\"shape\": [1]}}", "must be like"},
    {SHAPED("7"), "must be like"},
    {SHAPED("[-1]"), "not a whole number"},
    {SHAPED("[1.5]"), "not a whole number"},
    {SHAPED("[\"2\"]"), "not a whole number"},
    {SHAPED("[1,1,1,1,1,1,1,1,1]"), "has 9 dimensions, and the limit is 8"},
    {SHAPED("[4294967296, 4294967296]"), "past the limit"},
    {SHAPED("[0, 99999999999999999999999]"), "past the limit"},
    {"{\"b\"" TENSOR ", \"a\": {\"dtype\": \"U8\", \"shape\": [281474976710656]}}",
     "past the limit"},
    {SHAPED("[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[["), "nesting too deep"},
};

START_TEST(a_broken_list_is_refused_with_its_fault)
{
    assert_fails(load_text(broken[_i][0]), SHC_ERR_ARGUMENT, broken[_i][1]);
    ck_assert_ptr_nonnull(strstr(shc_last_error(), path));
}

START_TEST(a_list_that_is_cut_anywhere_is_refused)
{
    static const char text[] = "{\"a.0.w\"" TENSOR ", \"b\"" TENSOR "}";
    for (size_t bytes = 0; bytes < strlen(text); bytes++) {
        assert_fails(load_bytes(text, bytes), SHC_ERR_ARGUMENT, "cut short");
    }
    assert_ok(load_text(text));
}

START_TEST(a_header_must_be_within_its_file_and_the_limit)
{
    assert_fails(load_bytes("\x02\0\0", 3), SHC_ERR_ARGUMENT, "cut short");
    assert_fails(load_file(create_safetensors(3, "{}")), SHC_ERR_ARGUMENT, "a header of 3");
    assert_fails(load_file(create_safetensors(UINT64_MAX << 8, "{}")), SHC_ERR_ARGUMENT,
                 "cut short");
    FILE *file = create_safetensors(SHC_MAX_HEADER_BYTES + 1, "{}");
    ck_assert_int_eq(ftruncate(fileno(file), 2L * SHC_MAX_HEADER_BYTES), 0);
    assert_fails(load_file(file), SHC_ERR_ARGUMENT, "the limit is 32 MiB");
}

static shc_status load_names(int count, int name_bytes)
{
    FILE *file = create_file();
    for (int i = 0; i < count; i++) {
        fprintf(file, "%c\"%0*d\"" TENSOR, i == 0 ? '{' : ',', name_bytes, i);
    }
    fputc('}', file);
    return load_file(file);
}

START_TEST(names_entries_and_tensors_have_limits)
{
    assert_ok(load_names(1, SHC_MAX_NAME_BYTES));
    assert_fails(load_names(1, SHC_MAX_NAME_BYTES + 1), SHC_ERR_ARGUMENT, "a name of 1025 bytes");
    assert_fails(load_names(1, SHC_MAX_ENTRY_BYTES), SHC_ERR_ARGUMENT, "longer than 1 MiB");
    assert_ok(load_names(PARAMETERS_MAX_TENSORS, 1));
    ck_assert_int_eq(list.group_count, PARAMETERS_MAX_TENSORS);
    assert_fails(load_names(PARAMETERS_MAX_TENSORS + 1, 1), SHC_ERR_ARGUMENT, "more than 200000");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, gpt2_is_the_published_list);
    tcase_add_test(tests, gpt2_medium_has_the_published_size);
    tcase_add_test(tests, the_plan_of_gpt2_has_a_bucket_for_each_layer);
    tcase_add_test(tests, layers_are_ordered_by_number_and_the_rest_as_listed);
    tcase_add_test(tests, only_the_header_is_read_and_optimizer_states_are_left_out);
    tcase_add_loop_test(tests, a_broken_list_is_refused_with_its_fault, 0, SHC_COUNT_OF(broken));
    tcase_add_test(tests, a_list_that_is_cut_anywhere_is_refused);
    tcase_add_test(tests, a_header_must_be_within_its_file_and_the_limit);
    tcase_add_test(tests, names_entries_and_tensors_have_limits);
}
