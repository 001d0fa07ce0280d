#!/bin/bash
# A stuck worker thread, and how soon a fault is reported, on four hosts of eight ranks.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

a_worker_thread_is_stuck() {
    # On few CPUs, the creation of 32 ranks may itself outlast the short SHC_WARN_AFTER.
    sed -i '/ ranks to create "world"\. It is still waiting\.$/d' "$folder/stderr"
    only_warns straggler "$1"
    line_says '^shardcoll: ' "rank $1\b" "$(host_of "$1")"
    line_says "ranks 0-$(($1 - 1)),$(($1 + 1))-$(($(rank_count) - 1)) " \
        "wait for rank $1 in call 1 "
    line_says reduce_scatter '"h.0"' reduce_gradients
    says "$(site stragglers.c reduce_gradients)" computing 'autotune_kernel (stragglers.c:' \
        'wait_for_worker (stragglers.c:'
}

# The clock runs from before the first rank makes its call, until the last has its error and the
# JSON report is written. SHC_TIMEOUT has its default.
was_reported_within_3_seconds() {
    local delay_ms report_ms
    delay_ms=$(duration_ms)
    report_ms=$(($(date -r "$folder"/report-*.json +%s%3N) - $(start_ms)))
    echo "# $(first_lines | cut -d : -f 1): all ranks had their error after $delay_ms ms," \
        "and the report was written after $report_ms ms" >>"$scratch/delays"
    ((delay_ms <= 3000 && report_ms <= 3000)) || fail "$(tail -n 1 "$scratch/delays")"
}

a_rank_stops_generating_early() {
    is_a_mismatch "$1"
    was_reported_within_3_seconds
}

two_ranks_wait_on_another_communicator() {
    is_a_deadlock "$1,$(($1 + 1))"
    was_reported_within_3_seconds
}

a_rank_is_killed_while_others_wait() {
    is_dead "$1"
    was_reported_within_3_seconds
}

play 6 a_worker_thread_is_stuck:2
play 8,8,8,8 a_worker_thread_is_stuck:19 a_rank_stops_generating_early:19 \
    two_ranks_wait_on_another_communicator:15 a_rank_is_killed_while_others_wait:8
[[ ! -e $scratch/delays ]] || cat "$scratch/delays"
finish
