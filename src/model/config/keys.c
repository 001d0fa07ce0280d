/* DeepSpeed's keys. Those that mean nothing here are listed too, or they would pass for
 * misspellings. */
#include "model/config/keys.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

/* clang-format off */
static const shc_key offload_keys[] = {
    {.name = "device", SHC_KEY_DEVICE, SHC_USE_UNSUPPORTED},
    {.name = "buffer_count"},   {.name = "buffer_size"},    {.name = "cpuadam_cores_perc"},
    {.name = "fast_init"},      {.name = "max_in_cpu"},     {.name = "nvme_path"},
    {.name = "pin_memory"},     {.name = "pipeline"},       {.name = "pipeline_read"},
    {.name = "pipeline_write"}, {.name = "ratio"},          {.name = "super_offload"},
    {0}
};

static const shc_key zero_keys[] = {
    {.name = "stage",                              SHC_KEY_WHOLE, SHC_USE_STAGE, 0, 3},
    {.name = "mics_shard_size",                    SHC_KEY_WHOLE, SHC_USE_SHARD_RANKS, -1, INT_MAX},
    {.name = "overlap_comm",                       SHC_KEY_FLAG, SHC_USE_OVERLAP,
     .may_be_null = true},
    {.name = "reduce_bucket_size",                 SHC_KEY_SIZE, SHC_USE_BUCKET},
    {.name = "stage3_param_persistence_threshold", SHC_KEY_SIZE, SHC_USE_PARAMETER_PERSISTENCE},
    {.name = "stage3_model_persistence_threshold", SHC_KEY_SIZE, SHC_USE_MODEL_PERSISTENCE},
    {.name = "stage3_prefetch_bucket_size",        SHC_KEY_SIZE, SHC_USE_PREFETCH},
    {.name = "stage3_max_live_parameters",         SHC_KEY_SIZE, SHC_USE_MAX_LIVE},
    {.name = "stage3_max_reuse_distance",          SHC_KEY_SIZE, SHC_USE_MAX_REUSE},

    {.name = "offload_optimizer", SHC_KEY_SECTION, .members = offload_keys, .may_be_null = true},
    {.name = "offload_param",     SHC_KEY_SECTION, .members = offload_keys, .may_be_null = true},
    {.name = "zenflow",           SHC_KEY_SECTION, SHC_USE_UNSUPPORTED, .may_be_null = true},
    {.name = "zeropp_loco_param", SHC_KEY_SECTION, SHC_USE_UNSUPPORTED, .may_be_null = true},
    {.name = "cpu_offload",       SHC_KEY_FLAG, SHC_USE_UNSUPPORTED, .may_be_null = true},
    {.name = "cpu_offload_param", SHC_KEY_FLAG, SHC_USE_UNSUPPORTED, .may_be_null = true,
     .alias = "cpu_offload_params"},
    {.name = "stage3_adaptive_prefetch_bucket_size", SHC_KEY_FLAG, SHC_USE_UNSUPPORTED},
    {.name = "zero_hpz_partition_size",              SHC_KEY_SIZE, SHC_USE_UNSUPPORTED},
    {.name = "zero_quantized_gradients",             SHC_KEY_FLAG, SHC_USE_UNSUPPORTED},
    {.name = "zero_quantized_nontrainable_weights",  SHC_KEY_FLAG, SHC_USE_UNSUPPORTED},
    {.name = "zero_quantized_weights",               SHC_KEY_FLAG, SHC_USE_UNSUPPORTED},

    {.name = "allgather_bucket_size",                  SHC_KEY_SIZE},
    {.name = "allgather_partitions",                   SHC_KEY_FLAG},
    {.name = "contiguous_gradients",                   SHC_KEY_FLAG},
    {.name = "mics_hierarchical_params_gather",        SHC_KEY_FLAG},
    {.name = "reduce_scatter",                         SHC_KEY_FLAG},
    {.name = "round_robin_gradients",                  SHC_KEY_FLAG},
    {.name = "stage3_allgather_sequential",            SHC_KEY_FLAG},
    {.name = "stage3_use_all_reduce_for_fetch_params", SHC_KEY_FLAG},
    {.name = "sub_group_size",                         SHC_KEY_SIZE},
    {.name = "use_multi_rank_bucket_allreduce",        SHC_KEY_FLAG},

    {.name = "compute_grad_norm"},         {.name = "cpu_offload_use_pin_memory"},
    {.name = "elastic_checkpoint"},        {.name = "enable_sanity_checks"},
    {.name = "ignore_unused_parameters"},  {.name = "leaf_module"},
    {.name = "legacy_stage1"},             {.name = "load_from_fp32_weights"},
    {.name = "log_trace_cache_warnings"},  {.name = "memory_efficient_linear"},
    {.name = "override_module_apply"},     {.name = "parameter_alignment"},
    {.name = "pipeline_loading_checkpoint"},
    {.name = "save_muon_momentum_buffer_in_memory"},
    {.name = "stage3_adaptive_prefetch_max_size"},
    {.name = "stage3_adaptive_prefetch_min_size"},
    {.name = "stage3_gather_16bit_weights_on_model_save"},
    {.name = "stage3_gather_fp16_weights_on_model_save"},
    {.name = "stage3_module_granularity_threshold"},
    {0}
};

static const shc_key fp16_keys[] = {
    {.name = "enabled",                SHC_KEY_FLAG,        SHC_USE_FP16},
    {.name = "loss_scale",             SHC_KEY_FACTOR_OR_0, SHC_USE_LOSS_SCALE},
    {.name = "initial_scale_power",    SHC_KEY_WHOLE,       SHC_USE_SCALE_POWER, 0, 64},
    {.name = "loss_scale_window",      SHC_KEY_WHOLE,       SHC_USE_SCALE_WINDOW, 0, INT_MAX},
    {.name = "hysteresis",             SHC_KEY_WHOLE,       SHC_USE_HYSTERESIS, 0, INT_MAX},
    {.name = "min_loss_scale",         SHC_KEY_FACTOR_OR_0, SHC_USE_MIN_SCALE},
    {.name = "consecutive_hysteresis", SHC_KEY_FLAG,        SHC_USE_UNSUPPORTED},
    {.name = "auto_cast"}, {.name = "fp16_master_weights_and_grads"},
    {0}
};

static const shc_key bf16_keys[] = {
    {.name = "enabled", SHC_KEY_FLAG, SHC_USE_BF16},
    {.name = "bf16_master_weights_and_grads"}, {.name = "bf16_optimizer_states"},
    {.name = "check_grad_overflow"},           {.name = "immediate_grad_update"},
    {0}
};

static const shc_key data_type_keys[] = {
    {.name = "grad_accum_dtype", SHC_KEY_DTYPE, SHC_USE_GRADIENT_DTYPE, .may_be_null = true},
    {0}
};

/* Quantisation during training has a switch, at one of two depths. */
static const shc_key switch_keys[] = {
    {.name = "enabled", SHC_KEY_FLAG, SHC_USE_UNSUPPORTED},
    {0}
};

static const shc_key technique_keys[] = {
    {.name = "shared_parameters", SHC_KEY_SECTION, .members = switch_keys, .is_open = true},
    {0}
};

static const shc_key compression_keys[] = {
    {.name = "weight_quantization", SHC_KEY_SECTION, .members = technique_keys, .is_open = true},
    {.name = "activation_quantization", SHC_KEY_SECTION, .members = technique_keys,
     .is_open = true},
    {0}
};

static const shc_key top_keys[] = {
    {.name = "zero_optimization", SHC_KEY_SECTION_OR_FLAG, SHC_USE_STAGE, .members = zero_keys},
    {.name = "fp16",              SHC_KEY_SECTION, .members = fp16_keys, .slip = "float16"},
    {.name = "bf16",              SHC_KEY_SECTION, .members = bf16_keys, .may_be_null = true,
     .alias = "bfloat16", .slip = "bfp16"},
    {.name = "data_types",        SHC_KEY_SECTION, .members = data_type_keys, .is_open = true},
    {.name = "communication_data_type",     SHC_KEY_DTYPE, SHC_USE_COMMUNICATION_DTYPE,
     .may_be_null = true},
    {.name = "gradient_accumulation_steps", SHC_KEY_WHOLE, SHC_USE_ACCUMULATION_STEPS, 1, INT_MAX,
     .may_be_null = true},
    {.name = "gradient_allreduce_op",       SHC_KEY_OP, SHC_USE_GRADIENT_OP},
    {.name = "gradient_clipping",           SHC_KEY_REAL, SHC_USE_CLIPPING},
    {.name = "gradient_predivide_factor",   SHC_KEY_FACTOR, SHC_USE_PREDIVIDE},
    {.name = "prescale_gradients",          SHC_KEY_FLAG},

    {.name = "compression_training", SHC_KEY_SECTION, .members = compression_keys, .is_open = true},
    {.name = "quantize_training",    SHC_KEY_SECTION, .members = switch_keys, .is_open = true},
    {.name = "weight_quantization",  SHC_KEY_SECTION, SHC_USE_UNSUPPORTED, .may_be_null = true},
    {.name = "sparse_gradients",     SHC_KEY_FLAG, SHC_USE_UNSUPPORTED},

    {.name = "activation_checkpointing"},       {.name = "aio"},
    {.name = "allgather_size"},                 {.name = "amp"},
    {.name = "autotuning"},                     {.name = "checkpoint"},
    {.name = "comet"},                          {.name = "comms_logger"},
    {.name = "compile"},                        {.name = "csv_monitor"},
    {.name = "curriculum_learning"},            {.name = "data_efficiency"},
    {.name = "dataloader_drop_last"},           {.name = "datastates"},
    {.name = "disable_allgather"},              {.name = "disable_python_gc"},
    {.name = "dump_state"},                     {.name = "eigenvalue"},
    {.name = "elasticity"},                     {.name = "expert_parallel"},
    {.name = "flops_profiler"},                 {.name = "graph_harvesting"},
    {.name = "hybrid_engine"},                  {.name = "log_level"},
    {.name = "managed_gradient_accumulation"},  {.name = "memory_breakdown"},
    {.name = "nebula"},                         {.name = "optimizer"},
    {.name = "pipeline"},                       {.name = "progressive_layer_drop"},
    {.name = "scheduler"},                      {.name = "seq_parallel_comm_data_type"},
    {.name = "seq_parallel_communication_data_type"},
    {.name = "sparse_attention"},               {.name = "steps_per_print"},
    {.name = "tensor_parallel"},                {.name = "tensorboard"},
    {.name = "timers"},                         {.name = "torch_autocast"},
    {.name = "train_batch_size"},               {.name = "train_micro_batch_size_per_gpu"},
    {.name = "use_data_before_expert_parallelism"},
    {.name = "vocabulary_size"},                {.name = "wall_clock_breakdown"},
    {.name = "wandb"},                          {.name = "zero_allow_untested_optimizer"},
    {.name = "zero_force_ds_cpu_optimizer"},
    {0}
};
/* clang-format on */

const shc_key *shc_key_root(void)
{
    static const shc_key root = {.type = SHC_KEY_SECTION, .members = top_keys, .is_open = true};
    return &root;
}

static const char *without_prefix(const char *name)
{
    static const char prefix[] = "stage3_";
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

/* Its name, if it has no other. */
static const char *other_name(const shc_key *key)
{
    return key->alias != NULL ? key->alias : without_prefix(key->name);
}

const shc_key *shc_key_find(const shc_key *section, const char *name)
{
    for (const shc_key *key = section->members; key->name != NULL; key++) {
        if (strcmp(name, key->name) == 0 || strcmp(name, other_name(key)) == 0) {
            return key;
        }
    }
    return NULL;
}

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn one into the
 * other, in any letter case. SIZE_MAX if their lengths alone show that it is more than `most`. */
static size_t count_edits(const char *from, const char *to, size_t most)
{
    enum {
        LONGEST = 48
    };
    size_t rows = strnlen(from, LONGEST + 1);
    size_t columns = strnlen(to, LONGEST + 1);
    if (shc_max(rows, columns) > shc_min(LONGEST, shc_min(rows, columns) + most)) {
        return SIZE_MAX;
    }
    unsigned char edits[LONGEST + 1][LONGEST + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t least = i + j;
            if (i > 0 && j > 0) {
                least = edits[i - 1][j - 1] + (tolower((unsigned char)from[i - 1]) != to[j - 1]);
                least = shc_min(least, shc_min(edits[i - 1][j], edits[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
                least = shc_min(least, edits[i - 2][j - 2] + 1);
            }
            edits[i][j] = (unsigned char)least;
        }
    }
    return edits[rows][columns];
}

/* To lose one of our keys changes the training, so those get more benefit of the doubt. */
static size_t most_edits(const shc_key *key, const char *name)
{
    return key->type == SHC_KEY_FOREIGN ? shc_min(strlen(name) / 6, 2)
                                        : shc_min(strlen(name) / 3, 6);
}

const char *shc_key_suggest(const shc_key *section, const char *name)
{
    const char *nearest = NULL;
    size_t fewest = SIZE_MAX;
    for (const shc_key *key = section->members; key->name != NULL; key++) {
        bool is_slip = key->slip != NULL && strcasecmp(name, key->slip) == 0;
        if (is_slip || strcmp(without_prefix(name), key->name) == 0) {
            return key->name;
        }
        const char *const names[] = {key->name, other_name(key)};
        for (size_t i = 0; i < SHC_COUNT_OF(names); i++) {
            size_t most = most_edits(key, names[i]);
            size_t edits = count_edits(name, names[i], most);
            if (edits < fewest && edits <= most) {
                fewest = edits;
                nearest = names[i];
            }
        }
    }
    return nearest;
}

static bool has_use_in(const shc_key *section, const char *name)
{
    const shc_key *key = section->members != NULL ? shc_key_find(section, name) : NULL;
    return key != NULL && (key->use != SHC_USE_NONE || key->members != NULL);
}

const shc_key *shc_key_home(const char *name)
{
    const shc_key *home = has_use_in(shc_key_root(), name) ? shc_key_root() : NULL;
    for (const shc_key *section = top_keys; section->name != NULL; section++) {
        if (has_use_in(section, name)) {
            if (home != NULL) {
                return NULL;
            }
            home = section;
        }
    }
    return home;
}
