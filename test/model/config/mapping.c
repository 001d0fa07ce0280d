/* What each key does to an shc_model_config, and which values it refuses. */
#include <stddef.h>
#include <stdio.h>

#include "model/config/suite.h"

#define FP16(...) "{\"fp16\": {" #__VA_ARGS__ "}}"

static int persists_always(void *context, const shc_parameter_info *parameter)
{
    return context != NULL && parameter != NULL;
}

START_TEST(what_is_left_out_is_deepspeeds_default_or_stays_the_callers)
{
    assert_reads("{}", "");
    callers = (shc_model_config){sizeof callers,
                                 2,
                                 4,
                                 SHC_BF16,
                                 SHC_SUM,
                                 5,
                                 SHC_BF16,
                                 SHC_F16,
                                 1,
                                 6,
                                 7,
                                 8,
                                 9,
                                 10,
                                 11,
                                 12,
                                 3,
                                 14,
                                 15,
                                 persists_always,
                                 &callers,
                                 16,
                                 17,
                                 18,
                                 19,
                                 SHC_MEMORY_CUDA,
                                 NULL};
    assert_reads("{}", "op=sum steps=5 gradients=bf16 scale=10 window=11 hysteresis=12 min_scale=3 "
                       "host_copy=16");
    ck_assert(config.persistence_rule == persists_always && config.persistence_context == &callers);
}

START_TEST(only_stage_3_overlaps_unless_told)
{
    assert_reads(ZERO("stage" : 1), "stage=1");
    assert_reads(ZERO("stage" : 2, "overlap_comm" : true), "stage=2 overlaps=1");
    assert_reads(ZERO("stage" : 3), "stage=3 overlaps=1");
    assert_reads(ZERO("overlap_comm" : null, "stage" : 3), "stage=3 overlaps=1");
    assert_reads(ZERO("overlap_comm" : false, "stage" : 3), "stage=3");
}

START_TEST(zero_optimization_may_be_a_flag)
{
    assert_reads(JSON({"zero_optimization" : true}), "stage=1");
    assert_reads(JSON({"zero_optimization" : false}), "");
    assert_reads(JSON({"zero_optimization" : {}}), "");
}

START_TEST(the_thresholds_go_with_and_without_their_prefix)
{
    const char *expected = "persistence=1 model_persistence=2 prefetch=0 live=4 reuse=5";
    assert_reads(ZERO("stage3_param_persistence_threshold" : 1,
                      "stage3_model_persistence_threshold" : 2, "stage3_prefetch_bucket_size" : 0,
                      "stage3_max_live_parameters" : 4, "stage3_max_reuse_distance" : 5),
                 expected);
    assert_reads(ZERO("param_persistence_threshold" : 1, "model_persistence_threshold" : 2,
                      "prefetch_bucket_size" : 0, "max_live_parameters" : 4,
                      "max_reuse_distance" : 5),
                 expected);
}

START_TEST(the_keys_of_gradients_reach_their_fields)
{
    assert_reads(JSON({
                     "gradient_accumulation_steps" : 4,
                     "gradient_predivide_factor" : 0.5,
                     "prescale_gradients" : true,
                     "gradient_clipping" : 0.25
                 }),
                 "steps=4 predivide=0.5 clip=0.25");
    assert_reads(ZERO("reduce_bucket_size" : 7, "allgather_bucket_size" : 9), "bucket=7");
    assert_reads(ZERO("mics_shard_size" : 8), "shard_ranks=8");
    assert_reads(ZERO("mics_shard_size" : -1), "");
}

START_TEST(gradients_are_averaged_or_summed)
{
    assert_reads(JSON({"gradient_allreduce_op" : "SUM"}), "op=sum");
    callers.gradient_op = SHC_SUM;
    assert_reads(JSON({"gradient_allreduce_op" : "mean"}), "");
    assert_reads(JSON({"gradient_allreduce_op" : "auto"}), "op=sum");
    assert_refused(JSON({"gradient_allreduce_op" : "max"}),
                   "line 1: \"gradient_allreduce_op\" must be \"mean\" or \"sum\", not \"max\"");
}

START_TEST(auto_sizes_come_from_the_hidden_size)
{
    const char *text = ZERO("reduce_bucket_size"
                            : "auto", "stage3_prefetch_bucket_size"
                            : "auto", "param_persistence_threshold"
                            : "auto", "max_live_parameters"
                            : "auto", "allgather_bucket_size"
                            : "auto", "reduce_scatter"
                            : "auto");
    assert_reads(text, "");
    hidden_size = 4096;
    assert_reads(text, "bucket=16777216 persistence=40960 prefetch=15099494");
    assert_reads("{}", "");
    hidden_size = SIZE_MAX;
    assert_fails(parse(text), SHC_ERR_ARGUMENT, "and the limit is 16777216");
}

START_TEST(auto_leaves_a_trainers_arguments_to_the_caller)
{
    callers.stage = 2;
    callers.accumulation_steps = 6;
    callers.max_gradient_norm = 0.5;
    callers.dtype = SHC_BF16;
    assert_reads(JSON({
                     "zero_optimization" : {"stage" : "auto"},
                     "gradient_accumulation_steps" : "auto",
                     "gradient_clipping" : "auto",
                     "fp16" : {"enabled" : "auto", "loss_scale" : 8},
                     "bf16" : {"enabled" : "auto"}
                 }),
                 "stage=2 dtype=bf16 steps=6 clip=0.5");
}

START_TEST(auto_keeps_only_the_dtype_that_it_stands_for)
{
    assert_reads(FP16("enabled" : "auto"), "dtype=default");
    callers.dtype = SHC_BF16;
    assert_reads(FP16("enabled" : "auto"), "");
    callers.dtype = SHC_F16;
    assert_reads(FP16("enabled" : "auto", "loss_scale" : 8), "dtype=f16 scale=8 hysteresis=2");
    assert_reads(JSON({"bf16" : {"enabled" : "auto"}}), "");
    assert_reads(JSON({"fp16" : {"enabled" : "auto"}, "bfloat16" : {"enabled" : true}}),
                 "dtype=bf16");
}

START_TEST(the_loss_scale_counts_only_with_fp16)
{
    assert_reads(FP16("enabled" : true), "dtype=f16 scale=65536 window=1000 hysteresis=2");
    assert_reads(FP16("enabled"
                      : true, "loss_scale" : 0, "initial_scale_power" : 32,
                        "loss_scale_window" : 50, "hysteresis" : 3, "min_loss_scale" : 0.25),
                 "dtype=f16 scale=4294967296 window=50 hysteresis=3 min_scale=0.25");
    assert_reads(FP16("enabled"
                      : true, "loss_scale" : 128, "initial_scale_power" : 4,
                        "loss_scale_window" : 50, "hysteresis" : 0),
                 "dtype=f16 scale=128");
    assert_reads(FP16("enabled" : false, "loss_scale" : 128, "hysteresis" : 3), "");
    assert_reads(FP16("loss_scale" : 128), "");
    assert_ok(parse(FP16("enabled" : true, "min_loss_scale" : 0.0)));
    ck_assert(config.min_loss_scale == 0x1p-64);
}

/* In an shc_model_config, a window of 0 would fix the scale where it starts. */
START_TEST(a_dynamic_scale_needs_a_window)
{
    assert_refused("{\"fp16\": {\"enabled\": true,\n\"loss_scale_window\": 0}}",
                   "line 2: \"fp16.loss_scale_window\" must be 1 or more for a dynamic");
    assert_reads(FP16("enabled"
                      : true, "loss_scale" : 4, "loss_scale_window" : 0),
                 "dtype=f16 scale=4 hysteresis=2");
    assert_reads(FP16("loss_scale_window" : 0), "");
}

START_TEST(fp16_and_bf16_exclude_each_other)
{
    assert_refused("{\"bfloat16\": {\"enabled\": true},\n\"fp16\": {\"enabled\": true}}",
                   "\"fp16\" (line 2) and \"bf16\" (line 1) are both enabled");
}

START_TEST(dtypes_have_many_spellings_in_any_case)
{
    static const struct {
        const char *word;
        shc_dtype dtype;
    } words[] = {
        {"fp32", SHC_F32},          {"Float32", SHC_F32},
        {"float", SHC_F32},         {"torch.float32", SHC_F32},
        {"torch.float", SHC_F32},   {"FP16", SHC_F16},
        {"float16", SHC_F16},       {"HALF", SHC_F16},
        {"torch.float16", SHC_F16}, {"torch.half", SHC_F16},
        {"Bf16", SHC_BF16},         {"BFP16", SHC_BF16},
        {"bfloat16", SHC_BF16},     {"Torch.BFloat16", SHC_BF16},
        {"bfloat", SHC_BF16},
    };
    callers.gradient_dtype = SHC_DTYPE_DEFAULT;
    for (size_t i = 0; i < SHC_COUNT_OF(words); i++) {
        char text[128];
        snprintf(text, sizeof text, JSON({"communication_data_type" : "%s"}), words[i].word);
        assert_ok(parse(text));
        ck_assert_int_eq(config.communication_dtype, words[i].dtype);
        snprintf(text, sizeof text, JSON({"data_types" : {"grad_accum_dtype" : "%s"}}),
                 words[i].word);
        assert_ok(parse(text));
        ck_assert_int_eq(config.gradient_dtype, words[i].dtype);
    }
    assert_reads(
        JSON({"communication_data_type" : null, "data_types" : {"grad_accum_dtype" : null}}),
        "gradients=default");
}

START_TEST(a_wrong_type_is_refused_with_its_key)
{
    assert_refused("{\"zero_optimization\": {\n\"stage\": \"3\"}}",
                   "line 2: \"zero_optimization.stage\" must be a whole number from 0 to 3, not "
                   "\"3\"");
    assert_refused(JSON({"zero_optimization" : 3}),
                   "line 1: \"zero_optimization\" must be an object, true or false, not 3");
    assert_refused(JSON({"fp16" : true}), "line 1: \"fp16\" must be an object, not true");
    assert_refused(JSON({"fp16" : "auto"}), "line 1: \"fp16\" must be an object");
    assert_refused(FP16("enabled" : 1), "line 1: \"fp16.enabled\" must be true or false, not 1");
    assert_refused(JSON({"prescale_gradients" : "no"}), "line 1: \"prescale_gradients\" must be");
    assert_refused(JSON({"gradient_clipping" : [1]}),
                   "line 1: \"gradient_clipping\" must be a number of 0 or more, not an array");
    assert_refused(JSON({"communication_data_type" : "int8"}),
                   "line 1: \"communication_data_type\" must be \"fp32\", \"fp16\" or \"bf16\", "
                   "not \"int8\"");
    assert_refused(ZERO("offload_param"
                        : {"device" : "gpu"}),
                   "line 1: \"zero_optimization.offload_param.device\" must be \"none\", \"cpu\"");
}

START_TEST(no_other_value_passes_for_a_number)
{
    static const char *const keys[] = {
        ZERO("stage"
             : @),
        ZERO("mics_shard_size"
             : @),
        ZERO("reduce_bucket_size"
             : @),
        ZERO("allgather_bucket_size"
             : @),
        FP16("loss_scale"
             : @),
        FP16("initial_scale_power"
             : @),
        JSON({ "gradient_clipping" : @ }),
        JSON({ "gradient_predivide_factor" : @ }),
    };
    static const char *const values[] = {"true", "null", "{}",       "[]",    "\"1\"",
                                         "-2",   "NaN",  "Infinity", "1e999", "\"auto\\u0000\""};
    for (size_t i = 0; i < SHC_COUNT_OF(keys); i++) {
        for (size_t j = 0; j < SHC_COUNT_OF(values); j++) {
            char text[128];
            const char *gap = strchr(keys[i], '@');
            snprintf(text, sizeof text, "%.*s%s%s", (int)(gap - keys[i]), keys[i], values[j],
                     gap + 1);
            assert_fails(parse(text), SHC_ERR_ARGUMENT, " must be ");
        }
    }
}

START_TEST(numbers_have_ranges)
{
    assert_fails(parse(ZERO("stage" : 4)), SHC_ERR_ARGUMENT, "from 0 to 3, not 4");
    assert_fails(parse(ZERO("stage" : 2.5)), SHC_ERR_ARGUMENT, "from 0 to 3, not 2.5");
    assert_fails(parse(FP16("initial_scale_power" : 65)), SHC_ERR_ARGUMENT, "from 0 to 64");
    assert_fails(parse(FP16("loss_scale" : 1e20)), SHC_ERR_ARGUMENT, "0, or a number from 2^-64");
    assert_fails(parse(JSON({"gradient_accumulation_steps" : 0})), SHC_ERR_ARGUMENT, "from 1 to");
    assert_fails(parse(JSON({"gradient_accumulation_steps" : 4294967297})), SHC_ERR_ARGUMENT,
                 "to 2147483647");
    assert_fails(parse(JSON({"gradient_predivide_factor" : 0})), SHC_ERR_ARGUMENT, "from 2^-64");
}

START_TEST(the_struct_may_be_shorter_or_longer)
{
    callers.size = offsetof(shc_model_config, prefetch_elements);
    assert_reads(ZERO("stage" : 2, "prefetch_bucket_size" : 7), "stage=2");
    ck_assert_uint_eq(config.size, callers.size);
    callers.size = 0;
    assert_fails(parse("{}"), SHC_ERR_ARGUMENT, "config->size is 0");

    struct {
        shc_model_config known;
        size_t later;
    } longer = {SHC_MODEL_CONFIG_INIT, 0};
    longer.known.size = sizeof longer;
    assert_ok(shc_model_config_parse(&longer.known, "{}", 2, NULL, 0));
    ck_assert(longer.known.stage == 0 && longer.known.size == sizeof longer && longer.later == 0);
}

START_TEST(arguments_are_checked)
{
    assert_fails(shc_model_config_parse(NULL, "{}", 2, NULL, 0), SHC_ERR_ARGUMENT,
                 "config is NULL");
    assert_fails(shc_model_config_parse(&callers, NULL, 0, NULL, 0), SHC_ERR_ARGUMENT,
                 "text is NULL");
    assert_fails(shc_model_config_read(&callers, NULL, 0), SHC_ERR_ARGUMENT, "path is NULL");
    assert_fails(shc_model_config_parse(&callers, "{", 1, NULL, 0), SHC_ERR_ARGUMENT,
                 "the configuration: line 1");
}

/* As in a report of a hang on 4x8: DeepSpeed had printed the batch size with an exponent. */
START_TEST(a_dumped_config_that_offloads_to_no_device_draws_no_warning)
{
    assert_reads(
        JSON({
            "train_batch_size" : 2.048000e+03,
            "gradient_clipping" : 1,
            "fp16" : {"enabled" : false},
            "bf16" : {"enabled" : true},
            "zero_optimization" :
                {"offload_optimizer" : {"device" : "none"}, "overlap_comm" : false, "stage" : 2}
        }),
        "stage=2 dtype=bf16 clip=1");
}

/* As in a report of a LayerNorm whose weight had no shape. The defaults let it persist. */
START_TEST(stage_3_without_reduce_scatter_and_with_a_last_comma_is_read)
{
    assert_reads("{\"zero_optimization\": {\"stage\": 3, \"reduce_scatter\": false, "
                 "\"contiguous_gradients\": false, \"overlap_comm\": false},\n}",
                 "stage=3");
}

/* As in a report of misaligned bf16 parameters. */
START_TEST(bfp16_communicates_in_bf16)
{
    assert_reads(JSON({
                     "communication_data_type" : "bfp16",
                     "data_types" : {"grad_accum_dtype" : "bf16"},
                     "bf16" : {"enabled" : true},
                     "zero_optimization" : {"stage" : 2}
                 }),
                 "stage=2 dtype=bf16 gradients=bf16 wire=bf16");
}

void add_mapping_tests(TCase *tests)
{
    tcase_add_test(tests, what_is_left_out_is_deepspeeds_default_or_stays_the_callers);
    tcase_add_test(tests, only_stage_3_overlaps_unless_told);
    tcase_add_test(tests, zero_optimization_may_be_a_flag);
    tcase_add_test(tests, the_thresholds_go_with_and_without_their_prefix);
    tcase_add_test(tests, the_keys_of_gradients_reach_their_fields);
    tcase_add_test(tests, gradients_are_averaged_or_summed);
    tcase_add_test(tests, auto_sizes_come_from_the_hidden_size);
    tcase_add_test(tests, auto_leaves_a_trainers_arguments_to_the_caller);
    tcase_add_test(tests, auto_keeps_only_the_dtype_that_it_stands_for);
    tcase_add_test(tests, the_loss_scale_counts_only_with_fp16);
    tcase_add_test(tests, a_dynamic_scale_needs_a_window);
    tcase_add_test(tests, fp16_and_bf16_exclude_each_other);
    tcase_add_test(tests, dtypes_have_many_spellings_in_any_case);
    tcase_add_test(tests, a_wrong_type_is_refused_with_its_key);
    tcase_add_test(tests, no_other_value_passes_for_a_number);
    tcase_add_test(tests, numbers_have_ranges);
    tcase_add_test(tests, the_struct_may_be_shorter_or_longer);
    tcase_add_test(tests, arguments_are_checked);
    tcase_add_test(tests, a_dumped_config_that_offloads_to_no_device_draws_no_warning);
    tcase_add_test(tests, stage_3_without_reduce_scatter_and_with_a_last_comma_is_read);
    tcase_add_test(tests, bfp16_communicates_in_bf16);
}
