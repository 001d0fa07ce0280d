/* Which keys draw a warning, and what it says. */
#include <stdio.h>
#include <stdlib.h>

#include "model/config/suite.h"

#define assert_warns(text, words)                                      \
    do {                                                               \
        assert_ok(parse(text));                                        \
        ck_assert_str_eq(warnings, "shardcoll: ds.json: " words "\n"); \
    } while (0)

START_TEST(keys_that_are_not_ours_are_ignored_in_silence)
{
    assert_reads(JSON({
                     "optimizer" : {"stage" : 2, "fp16" : 1, "gradient_cliping" : []},
                     "scheduler" : 7,
                     "eval_batch_size" : 1,
                     "fp32" : {"enabled" : true},
                     "gradient_checkpointing" : true,
                     "zero_optimization.stage" : 3,
                     "" : 1
                 }),
                 "");
}

START_TEST(all_that_we_do_not_do_is_in_one_warning)
{
    assert_warns(
        JSON({
            "zero_optimization" : {
                "stage" : 2,
                "offload_optimizer" : {"device" : "cpu", "pin_memory" : true},
                "offload_param" : {"device" : "nvme"},
                "cpu_offload" : true,
                "cpu_offload_params" : true,
                "zenflow" : {"topk_ratio" : 0.1},
                "zero_hpz_partition_size" : 2,
                "zero_quantized_weights" : true,
                "zero_quantized_nontrainable_weights" : true,
                "zero_quantized_gradients" : true,
                "zeropp_loco_param" : {},
                "stage3_adaptive_prefetch_bucket_size" : true
            },
            "fp16" : {"consecutive_hysteresis" : true},
            "sparse_gradients" : true,
            "quantize_training" : {"enabled" : true},
            "weight_quantization" : {},
            "compression_training" : {
                "weight_quantization" : {"shared_parameters" : {"enabled" : true}},
                "activation_quantization" : {"shared_parameters" : {"enabled" : true}}
            }
        }),
        "not supported, and ignored: zero_optimization.offload_optimizer.device, "
        "zero_optimization.offload_param.device, zero_optimization.cpu_offload, "
        "zero_optimization.cpu_offload_params, zero_optimization.zenflow, "
        "zero_optimization.zero_hpz_partition_size, zero_optimization.zero_quantized_weights, "
        "zero_optimization.zero_quantized_nontrainable_weights, "
        "zero_optimization.zero_quantized_gradients, zero_optimization.zeropp_loco_param, "
        "zero_optimization.stage3_adaptive_prefetch_bucket_size, fp16.consecutive_hysteresis, "
        "sparse_gradients, quantize_training.enabled, weight_quantization, "
        "compression_training.weight_quantization.shared_parameters.enabled, "
        "compression_training.activation_quantization.shared_parameters.enabled");
    ck_assert_str_eq(changes(), "stage=2");
}

START_TEST(a_key_that_is_switched_off_asks_for_nothing)
{
    assert_reads(ZERO("offload_optimizer"
                      : {"pin_memory" : true}, "offload_param"
                      : null, "cpu_offload"
                      : false, "zenflow"
                      : null, "zero_hpz_partition_size" : 1, "zero_quantized_weights"
                      : "auto"),
                 "");
    assert_reads(ZERO("offload_param" : {"device" : "None"}, "zero_hpz_partition_size" : 0), "");
}

START_TEST(a_misspelt_key_gets_a_suggestion_and_has_no_effect)
{
    assert_warns("{\"zero_optimization\": {\n\"stage3_max_live_paramters\": 5}}",
                 "line 2: unknown key \"zero_optimization.stage3_max_live_paramters\" is ignored: "
                 "did you mean \"stage3_max_live_parameters\"?");
    ck_assert_str_eq(changes(), "");

    static const char *const slips[][2] = {
        {ZERO("satge" : 3), "stage"},
        {ZERO("Stage" : 3), "stage"},
        {ZERO("max-reuse-distance" : 3), "max_reuse_distance"},
        {ZERO("offload_params"
              : {}),
         "offload_param"},
        {ZERO("offload_param"
              : {"devise" : "cpu"}),
         "device"},
        {JSON({"zero_optimisation" : {}}), "zero_optimization"},
        {JSON({"zero_optimizer" : {}}), "zero_optimization"},
        {JSON({"gradient_accumulation" : 2}), "gradient_accumulation_steps"},
        {JSON({"BF16" : {}}), "bf16"},
        {JSON({"bfp16" : {}}), "bf16"},
        {JSON({"float16" : {}}), "fp16"},
        {JSON({"bflaot16" : {}}), "bfloat16"},
        {ZERO("stage3_reduce_bucket_size" : 3), "reduce_bucket_size"},
        {JSON({"fp16" : {"enable" : true}}), "enabled"},
        {JSON({"data_types" : {"grad_accum_type" : "fp32"}}), "grad_accum_dtype"},
        {JSON({"train_batch_sise" : 2}), "train_batch_size"},
    };
    for (size_t i = 0; i < SHC_COUNT_OF(slips); i++) {
        char words[64];
        snprintf(words, sizeof words, "did you mean \"%s\"?", slips[i][1]);
        assert_ok(parse(slips[i][0]));
        ck_assert_msg(strstr(warnings, words) != NULL, "%s draws: %s", slips[i][0], warnings);
    }
}

START_TEST(a_misplaced_key_is_told_where_it_belongs)
{
    assert_warns(JSON({"reduce_bucket_size" : 5}),
                 "line 1: unknown key \"reduce_bucket_size\" is ignored: it belongs in "
                 "\"zero_optimization\"");
    assert_warns(ZERO("gradient_clipping" : 5),
                 "line 1: unknown key \"zero_optimization.gradient_clipping\" is ignored: it "
                 "belongs at the top level");
    ck_assert_str_eq(changes(), "");
}

START_TEST(any_unknown_key_in_our_sections_is_named)
{
    assert_warns(ZERO("warp\u001b[2Jdrive"
                      : true),
                 "line 1: unknown key \"zero_optimization.warp?[2Jdrive\" is ignored");
}

START_TEST(many_unknown_keys_are_counted_and_long_ones_cut)
{
    static char text[1 << 16] = "{\"fp16\": {";
    for (int i = 0; i < 20; i++) {
        sprintf(text + strlen(text), "\"%03000d\": 1,", i);
    }
    memcpy(text + strlen(text), "}}", sizeof "}}");
    assert_ok(parse(text));
    int named = 0;
    for (const char *at = warnings; (at = strstr(at, "0\" is ignored\n")) != NULL; at++) {
        named++;
    }
    ck_assert_int_eq(named, 8);
    ck_assert_ptr_nonnull(strstr(warnings, "ds.json: unknown keys besides those: 12\n"));
}

static bool warns_with(const char *variable, const char *value)
{
    setenv(variable, value, 1);
    assert_ok(parse(ZERO("cpu_offload" : true, "stge" : 1)));
    unsetenv(variable);
    return warnings[0] != '\0';
}

START_TEST(only_the_first_rank_of_a_job_warns)
{
    ck_assert(warns_with("OMPI_COMM_WORLD_RANK", "0"));
    ck_assert(!warns_with("OMPI_COMM_WORLD_RANK", "31"));
    ck_assert(!warns_with("PMIX_RANK", "1"));
    ck_assert(warns_with("RANK", "8"));
    setenv("LOCAL_RANK", "0", 1);
    ck_assert(warns_with("RANK", "0"));
    ck_assert(!warns_with("RANK", "8"));
}

void add_warning_tests(TCase *tests)
{
    tcase_add_test(tests, keys_that_are_not_ours_are_ignored_in_silence);
    tcase_add_test(tests, all_that_we_do_not_do_is_in_one_warning);
    tcase_add_test(tests, a_key_that_is_switched_off_asks_for_nothing);
    tcase_add_test(tests, a_misspelt_key_gets_a_suggestion_and_has_no_effect);
    tcase_add_test(tests, a_misplaced_key_is_told_where_it_belongs);
    tcase_add_test(tests, any_unknown_key_in_our_sections_is_named);
    tcase_add_test(tests, many_unknown_keys_are_counted_and_long_ones_cut);
    tcase_add_test(tests, only_the_first_rank_of_a_job_warns);
}
