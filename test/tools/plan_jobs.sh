#!/bin/bash
# `shardcoll plan`, against jobs that really run its steps: their counters, their memory as Linux
# counts it, and the bytes on their hosts' interfaces. The figures are printed too.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

config=$scratch/ds.json
real=$scratch/real.json
tap_deadline_seconds=1200
exec 3>&1

declare -A zero_keys=(
    [default]='"stage": 3'
    [lean]='"stage": 3, "reduce_bucket_size": "auto", "prefetch_bucket_size": "auto",
        "param_persistence_threshold": "auto", "max_reuse_distance": 0'
    [replicated]='"stage": 3, "mics_shard_size": 2, "reduce_bucket_size": 1e6'
    [stage0]='"stage": 0, "reduce_bucket_size": 1e6'
    [stage1]='"stage": 1'
    [stage2]='"stage": 2, "reduce_bucket_size": 1e7'
)

# Six layers, with sizes that need padding.
small=$scratch/small.json
for layer in 0 1 2 3 4 5; do
    echo "\"h.$layer.w\": {\"dtype\": \"BF16\", \"shape\": [769, $((900 + 77 * layer))]}"
    echo "\"h.$layer.b\": {\"dtype\": \"BF16\", \"shape\": [768]}"
done | paste -sd, | sed 's/.*/{&}/' >"$small"

# compare MODEL HOSTS CONFIG PASSES HOST_COPY_BYTES: leaves the plan in $out, with the job's report
# as its member "real".
compare() {
    local trainee=("$top_builddir/test/tools/trainee" "$1" "$config" 768 "$5")
    needs jq
    echo "{\"bf16\": {\"enabled\": true}, \"gradient_accumulation_steps\": $4,
        \"zero_optimization\": {${zero_keys[$3]}}}" >"$config"
    if [[ $2 == *,* ]]; then
        run_hosts 0 "$2" "${trainee[@]}"
    else
        run_ranks 0 "$2" "${trainee[@]}"
    fi
    mv "$out" "$real"
    run 0 "$shardcoll" plan --model "$1" --config "$config" --hosts "$2" --host-copy "$5" --json
    jq --slurpfile real "$real" '.real = $real[0]' "$out" >"$out.both"
    mv "$out.both" "$out"
    json_holds '.persistent_tensors == .real.persistent_tensors and
        .persistent_elements == .real.persistent_elements and (.buckets | length) == .real.buckets'
    json_holds '[.step, .real.ranks[] | {gathers, misses, prefetch_hits, reuse_hits, bucket_turns,
        peak_live_elements}] | unique | length == 1'
    json_holds '.memory.rank_bytes - .memory.parts.communicators ==
        ([.real.ranks[].peak_bytes] | max)'
}

# Packets have headers, and votes and acknowledgements add a little. These configs gather a group
# once in a step, and the read cache holds them all, so no rank's pace matters.
foresees_counters_and_traffic() {
    local wire='([.real.ranks[].host_sent_bytes] | max) / .step.host_sent_bytes.total'
    compare "$small" "$1" "$2" "$3" 0
    json_holds '[.step.rank_bytes | .gathers + .refresh] ==
        ([.real.ranks[].gathered_bytes] | unique)'
    json_holds '.shard_ranks == 1 or
        [.step.rank_bytes.reduce_scatters] == ([.real.ranks[].reduced_bytes] | unique)'
    jq -r "\"# sent / planned: \($wire)\"" "$out" >&3
    json_holds "$wire | . > 0.95 and . < 1.1"
}

# The model's memory is what a rank's has grown by since it had only MPI and a communicator.
foresees_gpt2s_memory_within_a_tenth() {
    local mean='def mean(f): [.real.ranks[] | f] | add / length; '
    ! grep -q '^CFLAGS = .*-fsanitize' "$top_builddir/Makefile" ||
        skip "a sanitizer takes memory of its own"
    (($(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo) > $3 << 20)) ||
        skip "less than $3 GiB of memory is free"
    compare gpt2 "$1" "$2" 1 "${4-0}"
    jq -r "$mean"'[.memory.rank_bytes, mean(.pss_bytes - .bare_pss_bytes), mean(.pss_bytes)] |
        map(. / 1048576 | round) | "# MiB planned: \(.[0]), grown: \(.[1]), whole: \(.[2])"' \
        "$out" >&3
    json_holds "$mean"'.memory.rank_bytes / mean(.pss_bytes - .bare_pss_bytes) |
        . > 0.9 and . < 1.1'
}

check foresees_counters_and_traffic 3,1,2 default 1
check foresees_counters_and_traffic 2,2 replicated 2
check foresees_gpt2s_memory_within_a_tenth 2 lean 2
if [[ ${CHECK_FULL-} == 1 ]]; then
    check foresees_counters_and_traffic 3,3 replicated 1
    check foresees_counters_and_traffic 2,2 stage0 2
    check foresees_counters_and_traffic 2,2 stage1 3
    check foresees_gpt2s_memory_within_a_tenth 2 default 3
    check foresees_gpt2s_memory_within_a_tenth 4 stage2 4
    check foresees_gpt2s_memory_within_a_tenth 4,4 default 5 268435456
    check foresees_gpt2s_memory_within_a_tenth 8,8,8,8 lean 11
fi
finish
