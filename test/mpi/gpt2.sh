#!/bin/bash
# The main job: GPT-2's sharded step on 4 test hosts of 8 ranks.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

limit_kib=$((12 << 20))
elements=124439808
tap_deadline_seconds=1200

# In each of two steps, every rank gathers the model twice and each gradient has one owner.
gpt2_on_4x8_is_checked_in_under_12_gib() {
    local side=$1
    (($(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo) > limit_kib)) ||
        skip "less than 12 GiB of memory is free"
    run_hosts 0 8,8,8,8 "$shardcoll" bench step --only "$side" --steps 1 --json
    json_holds '.dtype == "bf16" and .plan.bucket_bytes == 25000000'
    json_holds ".wrong_elements == 0 and (.$side |
        .gathered == {checked: $((2 * 2 * 32 * elements)), wrong: 0} and
        .gradients == {checked: $((2 * elements)), wrong: 0} and
        .peak_memory_bytes > $((2 * elements)) and .peak_memory_bytes < $((limit_kib << 10)))"
}

check gpt2_on_4x8_is_checked_in_under_12_gib shardcoll
if [[ ${CHECK_FULL-} == 1 ]]; then
    check gpt2_on_4x8_is_checked_in_under_12_gib mpi
fi
finish
