#!/bin/bash
# The plugin in NCCL programs without MPI, on stand-ins for NCCL and the CUDA driver. A scenario is
# a C function, and its judge is the shell function of the same name, which gets its number as $1.
#
# CHECK_ONLY picks scenarios by a part of "NAME:NUMBER on LAYOUT".
# shellcheck source=test/support/scenarios.sh
. "${top_srcdir:?}/test/support/scenarios.sh"
unset RANK WORLD_SIZE "${!OMPI_COMM_@}" "${!NCCL_@}"

# On test hosts, mpirun only starts the processes.
the_ranks_come_to_an_end() {
    local command=("$top_srcdir/test/preload/nccl/rank.sh" "$launched" "$records" "${titles[@]}")
    if [[ $layout == *,* ]]; then
        needs_mpi
        launch 0 "$layout" "${command[@]}"
        return
    fi
    for ((rank = 0; rank < layout; rank++)); do
        RANK=$rank WORLD_SIZE=$layout SHC_INTERFACE=lo "${command[@]}" &
    done
    wait
}

# play LAYOUT NAME:NUMBER...: one launch, and then one test for each scenario.
play() {
    local titles=() failures
    for title in "${@:2}"; do
        [[ "$title on $1" != *"${CHECK_ONLY-}"* ]] || titles+=("$title")
    done
    ((${#titles[@]} > 0)) || return 0
    prepare "$1"
    check the_ranks_come_to_an_end on "$layout," up to "${titles[-1]}"
    [[ -d $launched/${titles[0]} ]] || return 0
    for title in "${titles[@]}"; do
        focus "$title"
        grep -v '^shardcoll: rank [0-9]* watches ' "$folder/output" >"$folder/stderr"
        failures=$tap_failures
        check "${title%%:*}" "${title#*:}" on "$layout"
        ((failures == tap_failures)) ||
            tail -v -n 60 "$folder"/{statuses,output} 2>&1 | sed 's/^/# /'
    done
}

# site FUNCTION: its first call of NCCL's.
site() {
    call_site "test/preload/nccl/${2-faulty.c}" "$1" 'nccl[A-Z][A-Za-z]*'
}

# ranks_end_with STATUS [EXCEPT]
ranks_end_with() {
    diff <(seq -f "%g $1" 0 $(($(rank_count) - 1)) | grep -v "^${2-none} ") \
        <(sort -n "$folder/statuses" | grep -v "^${2-none} ") || fail "the statuses are wrong"
}

# ends_the_job VERDICT CULPRITS [GONE]
ends_the_job() {
    is_reported "$1" "$2"
    ranks_end_with 86 "${@:3}"
    is_explained "$1" "$2"
}

# shows RANK PATTERN: in the line that the rank has to itself.
shows() {
    line_says "^  rank +$1 \\($(host_of "$1")\\)" "$2"
}

only_warns_of() {
    is_reported straggler "$1"
    ranks_end_with 0
    leaves_no_records
}

# runs_on [TEXT...]: it has no report, and no line but warnings, each of which has one of the texts.
runs_on() {
    ranks_end_with 0
    ! compgen -G "$folder/report-*" || fail "there is a report"
    says "$@"
    ! grep -v '^shardcoll: warning: ' "$folder/stderr" || fail "there is more than warnings"
    ! grep -vFf <(printf '%s\n' "${@-no warning}") "$folder/stderr" || fail "another warning"
    (($(wc -l <"$folder/stderr") <= $(rank_count))) || fail "a rank has warned twice"
}

is_left_alone() {
    ranks_end_with 0
    [[ ! -s $folder/stderr ]] || fail "something was said"
    leaves_no_records
}

# ---- Mismatches ----

counts_differ() {
    ends_the_job mismatch "$1"
    says '"world"' 'count 409600 against 409598'
    shows "$1" 'ncclAllReduce +f32 x 409600'
    says "$(site counts_differ)"
}

a_privately_loaded_nccl_is_watched() {
    counts_differ "$1"
}

ranks_are_numbered_by_their_first_communicator() {
    counts_differ "$1"
}

dtypes_differ() {
    ends_the_job mismatch "$1"
    shows "$1" 'ncclReduceScatter .*bf16 x 64'
}

roots_differ() {
    ends_the_job mismatch "$1"
    shows "$1" 'ncclBroadcast +i64 x 8 with root 1'
}

orders_differ() {
    ends_the_job mismatch "$1"
    says "$(site gather_weights)" "$(site reduce_gradients job.c)"
}

# A rank that is starved of CPU may get away, but not all.
operators_differ_silently_until_destroy() {
    is_reported mismatch "$1"
    shows "$1" 'ncclAllReduce max +i32 x 5'
    has "$folder/statuses" ' 86'
}

operators_differ_silently_until_exit() {
    operators_differ_silently_until_destroy "$1"
}

a_rank_destroys_past_a_call_and_exits() {
    is_reported mismatch "$1"
    ranks_end_with 86 "$1"
    says ncclCommDestroy ncclAllGather
}

a_rank_skips_a_split() {
    ends_the_job mismatch "$1"
    says ncclCommSplit "$(site split_in_halves)"
}

counts_differ_after_a_split_and_a_shrink() {
    ends_the_job mismatch "$1"
    says '"world/split 1 color 7/shrink 1"'
}

counts_differ_in_a_non_blocking_child() {
    ends_the_job mismatch "$1"
    says '"world/split 1 color 0"'
    shows "$1" 'ncclAllGather +u8 x 2'
}

# ---- Cycles and deaths ----

two_communicators_cross_on_one_stream() {
    ends_the_job deadlock "$1"
    says '"dense"' '"sparse"'
}

a_cycle_is_only_suspected_by_default() {
    is_reported suspected_deadlock "$1" 1 2
    ranks_end_with 86
    says SHC_TIMEOUT
}

a_thread_ends_what_looks_like_a_cycle() {
    is_reported suspected_deadlock "$1"
    ranks_end_with 0
}

two_stages_both_send_first() {
    ends_the_job deadlock "$1,$(($1 + 1))"
    says "ncclSend to rank $1" "ncclSend to rank $(($1 + 1))"
}

two_groups_both_only_receive() {
    ends_the_job deadlock "$1,$(($1 + 1))"
    says 'a group of sends and receives'
}

a_rank_is_killed() {
    ends_the_job dead_rank "$1" "$1"
    line_says '^shardcoll: ' "rank $1\b" "$(host_of "$1")"
}

a_rank_is_killed_in_its_second_communicator() {
    a_rank_is_killed "$1"
}

a_rank_exits_early() {
    ends_the_job dead_rank "$1" "$1"
    says 'status 0 without ncclCommDestroy'
}

# ---- Stragglers ----

a_rank_is_late() {
    only_warns_of "$1"
    says 'has not made the call' ncclAllReduce
}

a_rank_is_late_for_a_non_blocking_call() {
    a_rank_is_late "$1"
}

a_rank_is_late_for_a_split() {
    only_warns_of "$1"
    says ncclCommSplit
}

a_rank_is_late_for_a_large_group() {
    only_warns_of "$1"
}

a_stream_is_busy() {
    only_warns_of "$1"
    says 'has enqueued the call, but its stream has not come to it'
}

a_rank_never_comes() {
    ends_the_job straggler "$1"
    says SHC_TIMEOUT
}

a_rank_is_late_for_the_creation() {
    runs_on "of $(rank_count) ranks still lacks its rank $1:"
}

# ---- No fault ----

every_call_on_every_kind_of_communicator() {
    is_left_alone
    (($(grep -c ' watches ' "$folder/output") == 3 * $(rank_count) - 1)) || fail "one is missing"
}

non_blocking_calls_are_left_alone() { is_left_alone; }
many_communicators_come_and_go() { is_left_alone; }
ranks_exit_one_by_one_without_destroying() { is_left_alone; }
calls_are_aborted_or_refused() { is_left_alone; }

a_rank_vanishes_after_destroying() { runs_on; }
a_capture_is_left_alone() { runs_on '"graphed" is not watched: its calls are captured'; }
a_bad_setting_is_named() { runs_on SHC_WARN_AFTER; }
an_id_from_the_environment_is_left_alone() { runs_on NCCL_COMM_ID 'does not say where'; }
a_full_id_is_left_alone() { runs_on 'no room in its unique id' 'does not say where'; }
a_failure_of_the_driver_does_no_harm() { runs_on 'cuEventCreate has failed'; }
init_all_is_not_watched() { runs_on ncclCommInitAll && has_once "$folder/stderr" warning; }

# Rank 0 takes the meeting point with it, and others may have yet to hear.
two_ranks_have_one_number() {
    ranks_end_with 0
    says 'two of its ranks go by the number 0'
}

a_rank_lacks_the_plugin() {
    ranks_end_with 0
    says 'some of its ranks run without the plugin'
}

for where in 4 2,1,1; do
    play "$where" counts_differ:2 dtypes_differ:0 roots_differ:3 orders_differ:1 \
        a_rank_skips_a_split:2 counts_differ_after_a_split_and_a_shrink:3 \
        counts_differ_in_a_non_blocking_child:1 a_privately_loaded_nccl_is_watched:3 \
        ranks_are_numbered_by_their_first_communicator:1
    play "$where" operators_differ_silently_until_destroy:3 operators_differ_silently_until_exit:0 \
        a_rank_destroys_past_a_call_and_exits:2 two_communicators_cross_on_one_stream:3 \
        two_stages_both_send_first:1 two_groups_both_only_receive:2 a_rank_is_killed:3 \
        a_rank_exits_early:2 a_thread_ends_what_looks_like_a_cycle:1 \
        a_rank_is_killed_in_its_second_communicator:2
    play "$where" a_rank_is_late:2 a_rank_is_late_for_a_non_blocking_call:0 \
        a_rank_is_late_for_a_split:3 a_rank_is_late_for_a_large_group:1 a_stream_is_busy:2 \
        a_rank_never_comes:3 a_rank_is_late_for_the_creation:2 \
        a_cycle_is_only_suspected_by_default:1 a_rank_lacks_the_plugin:2
    play "$where" every_call_on_every_kind_of_communicator:1 non_blocking_calls_are_left_alone:0 \
        many_communicators_come_and_go:0 ranks_exit_one_by_one_without_destroying:3 \
        a_rank_vanishes_after_destroying:2 calls_are_aborted_or_refused:1 a_capture_is_left_alone:0
done
play 3 a_bad_setting_is_named:0 an_id_from_the_environment_is_left_alone:0 \
    a_full_id_is_left_alone:0 a_failure_of_the_driver_does_no_harm:1 two_ranks_have_one_number:2 \
    init_all_is_not_watched:1
finish
