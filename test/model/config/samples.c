/* Other projects' configurations, from the folder that CHECK_DS_CONFIGS names. They are read as a
 * trainer would that has chosen fp16, two accumulation steps and clipping at 7, for a hidden size
 * of 768. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model/config/suite.h"

#define UNSUPPORTED "not supported, and ignored: zero_optimization."
#define DYNAMIC_SCALE "scale=65536 window=1000 hysteresis=2"

static const struct {
    const char *file;
    const char *changes; /* NULL if it is refused */
    const char *says[2]; /* the warnings, or the error, after the file's name */
} samples[] = {
    {"NVlabs+VILA+zero3pp.json",
     "stage=3 dtype=f16 steps=2 overlaps=1 bucket=1000000 " DYNAMIC_SCALE
     " persistence=10000 prefetch=1000000",
     {UNSUPPORTED "zero_hpz_partition_size"}},
    {"PKU-YuanGroup+Open-Sora-Plan+zero2_offload.json",
     "stage=2 dtype=f16 steps=2 wire=f32 overlaps=1 clip=1 " DYNAMIC_SCALE,
     {UNSUPPORTED "offload_optimizer.device"}},
    {"THUDM+SwissArmyTransformer+deepspeed_zero1.json",
     "stage=1 dtype=f16 overlaps=1 bucket=40000000 clip=0.1 scale=65536 window=400 hysteresis=2",
     {NULL}},
    {"aqlaboratory+openfold+deepspeed_config.json",
     "stage=2 dtype=bf16 steps=2 clip=0.1",
     {UNSUPPORTED "offload_optimizer.device"}},
    {"axolotl-ai-cloud+axolotl+zero3.json",
     "stage=3 dtype=f16 steps=2 overlaps=1 bucket=589824 clip=7 scale=4294967296 window=1000 "
     "hysteresis=2 persistence=7680 prefetch=530841 live=0 reuse=0",
     {NULL}},
    {"case-a.json", "stage=2 dtype=bf16 clip=1", {NULL}},
    {"case-b.json", "stage=3 steps=2", {NULL}},
    {"case-e.json", "stage=2 dtype=bf16 gradients=bf16 wire=bf16", {NULL}},
    {"deepspeedai+DeepSpeed+deepspeed_bsz24_fp16_config.json",
     "stage=1 dtype=f16 steps=2 clip=1 " DYNAMIC_SCALE,
     {NULL}},
    {"deepspeedai+DeepSpeed+template_zero3.json",
     "stage=3 steps=2 persistence=1000000 prefetch=500000000",
     {NULL}},
    {"deepspeedai+DeepSpeedExamples+deepspeed_bsz4k_progressive_layer_drop_config_seq128.json",
     "dtype=f16 steps=2 predivide=8 clip=1 " DYNAMIC_SCALE,
     {NULL}},
    {"deepspeedai+DeepSpeedExamples+ds_config_temp.json",
     NULL,
     {"line 24: expected a value, but found: ${zero_stage},"}},
    {"deepspeedai+DeepSpeedExamples+ds_zero_stage_3_config_release.json",
     "stage=3 dtype=f16 overlaps=1 bucket=90000000 clip=1 " DYNAMIC_SCALE " reuse=100000000",
     {UNSUPPORTED "cpu_offload, zero_optimization.cpu_offload_params",
      "line 9: unknown key \"zero_optimization.stage3_param_persitance_threshold\" is ignored: did "
      "you mean \"stage3_param_persistence_threshold\"?"}},
    {"hiyouga+LLaMA-Factory+ds_z0_config.json", "dtype=f16 steps=2 clip=7 " DYNAMIC_SCALE, {NULL}},
    {"huggingface+accelerate+ds_config_zero2.json",
     "stage=2 dtype=f16 overlaps=1 bucket=589824 clip=7 " DYNAMIC_SCALE,
     {UNSUPPORTED "offload_optimizer.device"}},
    {"huggingface+accelerate+ds_config_zero3.json",
     "stage=3 dtype=f16 overlaps=1 bucket=589824 clip=7 " DYNAMIC_SCALE
     " persistence=7680 prefetch=530841",
     {UNSUPPORTED "offload_optimizer.device, zero_optimization.offload_param.device"}},
};

START_TEST(a_real_configuration_is_read_as_it_is)
{
    const char *folder = getenv("CHECK_DS_CONFIGS");
    const char *file = samples[_i].file;
    ck_assert(folder != NULL && chdir(folder) == 0);
    callers.dtype = SHC_F16;
    callers.accumulation_steps = 2;
    callers.max_gradient_norm = 7;
    hidden_size = 768;
    if (samples[_i].changes == NULL) {
        assert_fails(load(file), SHC_ERR_ARGUMENT, samples[_i].says[0]);
        return;
    }
    char expected[1024] = "";
    for (size_t i = 0; i < SHC_COUNT_OF(samples[_i].says) && samples[_i].says[i] != NULL; i++) {
        size_t used = strlen(expected);
        snprintf(expected + used, sizeof expected - used, "shardcoll: %s: %s\n", file,
                 samples[_i].says[i]);
    }
    assert_ok(load(file));
    ck_assert_str_eq(changes(), samples[_i].changes);
    ck_assert_str_eq(warnings, expected);
}

static int samples_found;

/* Or a mistake in the variable would pass for success. */
START_TEST(the_folder_has_real_configurations)
{
    ck_assert_msg(samples_found > 0, "CHECK_DS_CONFIGS names a folder with none of the samples");
}

void add_sample_tests(TCase *tests)
{
    const char *folder = getenv("CHECK_DS_CONFIGS");
    if (folder == NULL || folder[0] == '\0') {
        return;
    }
    for (int i = 0; i < (int)SHC_COUNT_OF(samples); i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s", folder, samples[i].file);
        if (access(path, R_OK) == 0) {
            tcase_add_loop_test(tests, a_real_configuration_is_read_as_it_is, i, i + 1);
            samples_found++;
        }
    }
    tcase_add_test(tests, the_folder_has_real_configurations);
}
