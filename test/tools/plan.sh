#!/bin/bash
# `shardcoll plan`, against sums worked out here. plan_jobs.sh checks it against real jobs.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

gpt2=$top_srcdir/test/tools/gpt2.json
config=$scratch/ds.json
export SHC_TOPOLOGY=$top_srcdir/test/topo/made-up.xml

# configure ZERO_KEYS [OTHER_KEYS]
configure() {
    echo "{\"zero_optimization\": {$1}, ${2-\"bf16\": {\"enabled\": true\}}}" >"$config"
}

# plan MODEL HOSTS OPTION...
plan() {
    run 0 "$shardcoll" plan --config "$config" --model "$1" --hosts "${@:2}"
}

has_row() {
    tr -s ' ' <"$out" >"$scratch/squeezed"
    has "$scratch/squeezed" "$1"
}

# Two layers of 2^20 elements, which need no padding.
two_layers=$scratch/two_layers.json
echo '{"h.0.w": {"dtype": "BF16", "shape": [1024, 1024]},
    "h.1.w": {"dtype": "BF16", "shape": [1024, 1024]}}' >"$two_layers"
mib=1048576

# counts_what_persists NAME TENSORS ELEMENTS PERSISTENT_TENSORS PERSISTENT_ELEMENTS
counts_what_persists() {
    local model=${CHECK_MODELS-}/$1.json
    [[ -n ${CHECK_MODELS-} ]] || model=$gpt2
    configure '"stage": 3, "stage3_param_persistence_threshold": 1e5'
    plan "$model" 128x8 --json
    json_holds ".stage == 3 and .tensors == $2 and .elements == $3 and .persistent_tensors == $4
        and .persistent_elements == $5 and (.persistent | length) == $4"
    json_holds '([.buckets[].elements] | add) == .elements'
}

shows_a_plan_in_80_columns() {
    configure '"stage": 3, "reduce_bucket_size": 1e7'
    plan gpt2 4x8 --sweep
    has "$out" '148 tensors of 124,439,808 elements, in 15 groups'
    has "$out" '32 ranks on 4 hosts: 1 replica of 32 shards'
    has "$out" 'Persistent: 98 tensors of 121,344 elements, at a threshold of 100,000'
    has_row ' 12 of 2,304, such as transformer.h.0.attn.c_attn.bias'
    has_row ' 10 13.5 MiB hier - transformer.h.10 to transformer.h.1'
    has_row ' shards of parameters 7.42 MiB'
    has_row ' reduce-scatters within a replica 237 MiB 178 MiB'
    has_row '* 100,000 98 121,344 '
    has_row ' 0 0 0 -234 KiB '
    (($(grep -v ds.json "$out" | sed s/transformer.//g | wc -L) <= 80))
}

needs_no_config() {
    run 0 "$shardcoll" plan --model gpt2 --hosts 1 --json
    json_holds '.config == null and .stage == 3 and .dtype == "bf16" and .persistent_tensors == 98
        and .step.host_sent_bytes.total == 0 and (has("sweep") | not)'
}

everything_persists_at_stage() {
    configure "\"stage\": $1"
    plan "$gpt2" 2x2 --sweep --json
    json_holds ".stage == $1 and .persistent_tensors == 148 and .persistent_elements == .elements
        and .step.gathers == 0 and .sweep == [] and .replicas == $(($1 == 0 ? 4 : 1))"
    plan "$gpt2" 2x2 --sweep
    has "$out" 'no effect below stage 3'
}

# Only the first norm's weight and bias fit.
obeys_the_limit_on_all_that_persists() {
    configure '"stage": 3, "stage3_model_persistence_threshold": 2000'
    plan gpt2 2 --json
    json_holds '.persistent == ["transformer.h.0.ln_1.weight", "transformer.h.0.ln_1.bias"]'
    plan gpt2 2
    has "$out" 'limit of 2,000 elements keeps 96 more from persisting'
}

fills_in_auto() {
    configure '"stage": 3, "stage3_param_persistence_threshold": "auto"' \
        '"bf16": {"enabled": "auto"}, "gradient_accumulation_steps": "auto"'
    plan gpt2 2 --json
    json_holds '.hidden_size == 768 and .persistence_threshold == 7680 and .dtype == "bf16"'
    plan gpt2 2 --hidden-size 100 --dtype f32 --accumulation 3 --json
    json_holds '.persistent_tensors == 74 and .dtype == "f32" and .step.bucket_turns == 3'
    plan "$two_layers" 2 --json
    json_holds '.hidden_size == null and .persistence_threshold == 1e5'
    configure '"stage": 3' ''
    plan gpt2 2 --json
    json_holds '.dtype == "f32"'
}

# Of 2^21 elements, each of 2 ranks has half.
prices_adam() {
    configure '"stage": 3'
    plan "$two_layers" 2 --dtype "$1"
    has "$out" "$2 MiB for Adam in $3."
}

# says_why_gathers_wait LIVE PREFETCH AHEAD has|lacks
says_why_gathers_wait() {
    configure "\"stage\": 3, \"max_live_parameters\": $1, \"prefetch_bucket_size\": $2"
    plan "$two_layers" 2
    has "$out" "gathers 2 groups, $3 of them ahead"
    "$4" "$out" 'since stage3_max_live_parameters is'
    "$4" "$out" 'the largest gather has 1,048,576 elements'
}

integers_have_no_gradients() {
    echo '{"ids": {"dtype": "I64", "shape": [1024]}}' >"$scratch/integers.json"
    configure '"stage": 3'
    plan "$scratch/integers.json" 2x2 --json
    json_holds '.buckets == [] and .memory.parts.parameter_shards == 2048
        and .memory.optimizer_elements == 0 and .step.rank_bytes.total == 0'
}

# Of the 4 MiB of parameters, a host owns a quarter, which 3 others read twice.
counts_memory_and_traffic() {
    configure '"stage": 3, "stage3_max_reuse_distance": 0, "stage3_prefetch_bucket_size": 0'
    SHC_ALGORITHM=hier plan "$two_layers" 4x8 --json
    json_holds ".memory | .parts.parameter_shards == 4 * $mib / 32
        and .parts.gradient_shards == 8 * $mib / 32 and .optimizer_elements == 2 * $mib / 32
        and (.parts | add) == .rank_bytes and .host_bytes == 8 * .rank_bytes"
    json_holds ".step | .gathers == 4 and .rank_bytes.gathers == 8 * $mib
        and .host_sent_bytes.gathers == 6 * $mib and .host_sent_bytes.reduce_scatters == 3 * $mib"
}

# With a replica on each host, only the all-reduce leaves it: 3/4 of 4 MiB in each half.
counts_traffic_between_replicas() {
    configure '"stage": 3, "mics_shard_size": 8'
    SHC_ALGORITHM=hier plan "$two_layers" 4x8 --json
    json_holds ".replicas == 4 and .step.rank_bytes.all_reduces == 4 * $mib / 8 and
        (.step.host_sent_bytes | .all_reduces == 6 * $mib and .total == .all_reduces)"
    plan "$two_layers" 4x8 --map-by node --json
    json_holds '.step.host_sent_bytes | .all_reduces == 0 and .gathers > 0'
}

# topo's verifier runs the schedules of all ranks.
agrees_with_topo() {
    local proved
    export SHC_ALGORITHM=$1
    run 0 "$shardcoll" topo --hosts "$2" --min 4M --max 4M --verify --json
    needs jq
    proved=$(jq -c '.plans.reduce_scatter[0].algorithm as $algorithm | .proofs[] |
        select(.collective == "reduce_scatter" and .algorithm == $algorithm) |
        [.algorithm, .host_bytes]' "$out")
    configure '"stage": 2'
    plan "$two_layers" "$2" --json
    json_holds "[.buckets[].reduce_scatter, .step.host_sent_bytes.reduce_scatters] == $proved"
}

# The lone rank has no host's copy, and so must gather for itself.
finds_the_busiest_among_unequal_hosts() {
    configure '"stage": 3'
    plan gpt2 8,1 --host-copy 256M --json
    json_holds '.memory | .rank == 8 and .parts.host_copy == 0 and .host_bytes > 4 * .rank_bytes'
    plan gpt2 64x8,1,2 --host-copy 256M --json
    json_holds '.examined_hosts == 2 and .memory.rank == 512'
}

sweeps_every_size_of_tensor() {
    local expected row
    needs jq
    expected=$(jq -c '[.[].shape | reduce .[] as $n (1; . * $n)] as $sizes |
        [0, 1e5] + $sizes | unique | map(. as $most | $sizes | map(select(. <= $most)) |
        [$most, length, add // 0])' "$gpt2")
    configure '"stage": 3, "stage3_max_reuse_distance": 0'
    plan "$gpt2" 2x2 --sweep --json
    json_holds ".persistent_tensors == 98 and (.persistent | length) == 98 and
        [.sweep[] | [.threshold, .persistent_tensors, .persistent_elements]] == $expected"
    row=$(jq -c '.sweep[-3] | [.threshold, .memory_bytes, .gathers, .host_sent_bytes]' "$out")
    configure '"stage": 3, "stage3_max_reuse_distance": 0, "param_persistence_threshold": 1769472'
    plan "$gpt2" 2x2 --json
    json_holds "[.persistence_threshold, .memory.rank_bytes, .step.gathers,
        .step.host_sent_bytes.total] == $row"
}

# layers COUNT: a model whose layer n has 1000 n elements.
layers() {
    seq "$1" | sed 's/.*/"h.&.w": {"dtype": "F32", "shape": [&, 1000]}/' | paste -sd, |
        sed 's/.*/{&}/' >"$scratch/layers.json"
}

stays_short_for_many_sizes() {
    layers 300
    configure '"stage": 3, "reduce_bucket_size": 1, "param_persistence_threshold": 100500'
    plan "$scratch/layers.json" 2 --sweep
    has "$out" '88 larger, which --json lists'
    (($(wc -l <"$out") <= 96))
    plan "$scratch/layers.json" 2 --sweep --json
    json_holds '(.buckets | length) == 300 and ([.sweep[].threshold] | length == 32 and . == unique
        and first == 0 and last == 300000 and any(. == 100500))'
}

# safetensors FILE NAME: one tensor of 4 zeros.
safetensors() {
    printf '\x80\0\0\0\0\0\0\0%-128s\0\0\0\0\0\0\0\0' \
        "{\"$2\": {\"dtype\": \"F16\", \"shape\": [4], \"data_offsets\": [0, 8]}}" >"$1"
}

reads_a_file_an_index_and_a_folder() {
    local folder=$scratch/checkpoint model
    mkdir "$folder"
    safetensors "$folder/1.safetensors" a.w
    safetensors "$folder/2.safetensors" b.w
    echo '{"weight_map": {"a.w": "1.safetensors", "b.w": "2.safetensors"}}' \
        >"$folder/model.safetensors.index.json"
    configure '"stage": 3' '"fp16": {"enabled": "auto"}'
    plan "$folder/2.safetensors" 2 --json
    json_holds '.persistent == ["b.w"] and .dtype == "f16"'
    for model in "$folder" "$folder/model.safetensors.index.json"; do
        plan "$model" 2 --json
        json_holds '.persistent == ["a.w", "b.w"] and .elements == 8'
    done
    rm "$folder/2.safetensors"
    command_refuses 1 'file "2.safetensors"' plan --model "$folder" --hosts 2
}

keeps_names_plain() {
    local model=$scratch/$'odd\e[2J\xff.json' config=$scratch/$'ds\e[2J.json'
    printf %s '{"a\u001b[2J\n\"%s.w": {"dtype": "F32", "shape": [4]}}' >"$model"
    configure '"stage": 3'
    plan "$model" 2
    is_plain_text "$out"
    has "$out" 'such as a?[2J?"%s.w'
    plan "$model" 2 --json
    is_plain_text "$out"
    json_holds '.buckets[0].first_group == "a?[2J?\"%s"'
}

speaks_once_under_mpirun() {
    needs_mpi
    run_ranks 0 2 "$shardcoll" plan --model gpt2 --hosts 2 --json
    json_holds '.ranks == 2'
}

refuses() {
    command_refuses "$1" "$2" plan "${@:3}"
}

refuses_the_config() {
    configure "$2"
    refuses 1 "$1" --model gpt2 --hosts 2x3 --config "$config"
    has "$err" ds.json
}

refuses_the_model() {
    echo "$2" >"$scratch/bad.json"
    refuses 1 "$1" --model "$scratch/bad.json" --hosts 2 "${@:3}"
}

refuses_too_many_groups() {
    layers 4097
    refuses 1 'has 4097 groups, and the limit' --model "$scratch/layers.json" --hosts 2
}

check counts_what_persists gpt2 148 124439808 98 121344
if [[ -n ${CHECK_MODELS-} ]]; then
    check counts_what_persists bert-base 199 109482240 124 123648
    check counts_what_persists opt-1.3b 388 1315758080 242 643072
    check counts_what_persists llama-2-7b 291 6738415616 65 266240
    check counts_what_persists mixtral-8x7b 291 46702792704 97 1314816
fi
check shows_a_plan_in_80_columns
check needs_no_config
check everything_persists_at_stage 0
check everything_persists_at_stage 2
check obeys_the_limit_on_all_that_persists
check fills_in_auto
check prices_adam bf16 12 f32
check prices_adam f32 8 f32
check prices_adam f64 16 f64
check says_why_gathers_wait 2097152 1 2 lacks
check says_why_gathers_wait 2097151 1 1 has
check says_why_gathers_wait 2097152 0 0 lacks
check integers_have_no_gradients
check counts_memory_and_traffic
check counts_traffic_between_replicas
check agrees_with_topo auto 4x8
check agrees_with_topo auto 32x8
check agrees_with_topo ring 4x4
check agrees_with_topo log 8x2
check agrees_with_topo direct 4,3,1
check finds_the_busiest_among_unequal_hosts
check sweeps_every_size_of_tensor
check stays_short_for_many_sizes
check reads_a_file_an_index_and_a_folder
check keeps_names_plain
check speaks_once_under_mpirun
check refuses 2 '--model is needed' --hosts 2
check refuses 2 '--hosts is needed' --model gpt2
check refuses 2 'is not a list of hosts' --model gpt2 --hosts 4x
check refuses 2 'a host of 1024 ranks' --model gpt2 --hosts 1024
check refuses 2 'has no gradients' --model gpt2 --hosts 2 --dtype i8
check refuses 2 '--accumulation is "0"' --model gpt2 --hosts 2 --accumulation 0
check refuses 1 '1000000 accumulation steps' --model gpt2 --hosts 2 --accumulation 1e6
check refuses 1 'model "/no/such"' --model /no/such --hosts 2
check refuses 1 '/no/such.json: cannot open it' --model gpt2 --hosts 2 --config /no/such.json
check refuses 1 'No such file' --model gpt2 --hosts 2 --xml /no/such.xml
check refuses_the_config 'does not divide the 6 ranks' '"stage": 3, "mics_shard_size": 4'
check refuses_the_config 'stage' '"stage": 4'
check refuses_the_model 'no tensor has any elements' '{}'
check refuses_the_model 'must be like' '{"zero_optimization": {"stage": 3}}'
check refuses_the_model 'a name of 0 bytes' '{"": {"dtype": "F32", "shape": [1]}}'
check refuses_the_model 'of this model is 1' \
    '{"w": {"dtype": "F32", "shape": [16777216, 16777216]}}' --accumulation 2
check refuses_too_many_groups
finish
