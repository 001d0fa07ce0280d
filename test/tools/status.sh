#!/bin/bash
# `shardcoll status`, on jobs of this host.
# shellcheck source=test/tools/scenes.sh
. "${top_srcdir:?}/test/tools/scenes.sh"

use_folder records

has_row() {
    grep -qE -- "^  $1" "$out" || fail "no row fits: $1"
}

shows_each_rank_and_leaves_the_job_alone() {
    use_folder alone
    start_job job 4 late gradients
    run 0 "$shardcoll" status
    has "$out" 'has 4 ranks'
    has_row 'ranks 0-2 .* waiting for [0-9.]+ m?s in call 4 on "gradients"$'
    has_once "$out" "all_reduce sum i32 x 1 \"gradients\"  at $(site_of add_ranks 'shc_all_reduce(')"
    has_row 'rank 3 .* outside the library, in phase "gradients"$'
    has_once "$out" 'last made call 3 on "gradients": all_reduce sum i32 x 1 "warm-up"'
    has "$out" 'no proof'
    has_row 'straggler: .* for rank 3 '
    lacks "$out" Stacks

    status_holds '.answered and .job.running and .other_jobs == [] and (has("stacks") | not)'
    json_holds '[.ranks[] | [.rank, .sequence]] == [[0, 4], [1, 4], [2, 4], [3, 3]]'
    json_holds 'all(.ranks[:3][]; .waited_ns > 0) and .ranks[3].waited_ns == null'
    json_holds '.looks_like.verdict == "straggler" and .looks_like.culprits == [3]'

    run 0 "$shardcoll" explain
    has "$out" 'It is still running'

    end_job job
    [[ -z $(find "$SHC_DIR" -mindepth 1) ]] || fail "the job has left records"
    command_refuses 1 'is running on this host' status
}

merges_stacks_and_cuts_no_sleep() {
    has_libdw || skip "built without libdw"
    use_folder stacks
    start_job job 3 late gradients
    run 0 "$shardcoll" status --stacks
    has_row 'rank 2, 1 thread .*: blocked in p?poll'
    has_once "$out" "      $(site_of linger 'poll(&gate')"
    run 0 "$shardcoll" status --stacks --json
    json_holds '[.stacks[] | select(any(.frames[]; .function == "linger")).ranks] == [[2]]'
    json_holds '[.stacks[] | select(any(.frames[]; .function == "add_ranks")).ranks] | add | sort == [0, 1]'
    json_holds 'any(.stacks[]; (.ranks | length) > 1)'
    end_job job
}

tells_of_stopped_ranks() {
    use_folder stopped
    start_job job 3 late gradients
    stop_ranks job 0
    status_holds '.answered and [.ranks[].stopped] == [true, false, false]'
    run 0 "$shardcoll" status
    has_row 'rank 0 .* stopped while waiting'

    stop_ranks job
    status_holds '(.answered | not) and all(.ranks[]; .stopped)'
    json_holds '[.ranks[].state] == ["waiting", "waiting", "outside"]'
    mkdir "$scratch/partial"
    cp "$SHC_DIR"/job-*/rank-[02]-*.shc "$scratch/partial"
    run 0 "$shardcoll" status "$scratch/partial"
    has "$out" 'No rank on this host answers'
    has "$out" "at $(site_of add_ranks 'shc_all_reduce(')"
    has_row 'rank 1  *not heard from'

    continue_ranks job
    end_job job
}

picks_among_jobs() {
    use_folder several
    start_job first 2 late first
    local first
    first=$(jq -r .job.id "$out")
    start_job second 4 halves second
    (($(find "$SHC_DIR" -name 'job-*' | wc -l) == 3))
    json_holds "[.other_jobs[].id] == [\"$first\"] and .job.records == 4"
    run 0 "$shardcoll" status
    has "$out" 'on "second"'
    has "$out" "  $first, 2 records, running"
    run 0 "$shardcoll" status --job "${first:0:10}"
    has "$out" 'on "first"'

    kill_jobs
    command_refuses 1 'reads those that have ended' status
}

folds_what_would_not_fit_on_a_screen() {
    use_folder phases
    start_job job 13 phases gradients
    run 0 "$shardcoll" status
    has_row 'rank 12 .* outside the library'
    has_row 'rank 4 .* in phase "e"$'
    has_row 'ranks 5-11 .* waiting, in 7 other positions'
    end_job job
}

keeps_names_as_plain_text() {
    use_folder hostile
    SHC_HOST=$hostile start_job job 2 late "$hostile"
    is_plain_text "$out"
    json_holds "[.ranks[1] | .host, .phase, .comm] | unique == [$tamed_json]"
    run 0 "$shardcoll" status
    is_plain_text "$out"
    has "$out" "rank 1 ($tamed)"
    has "$out" "in phase \"$tamed\""
    end_job job
}

check shows_each_rank_and_leaves_the_job_alone
check merges_stacks_and_cuts_no_sleep
check tells_of_stopped_ranks
check picks_among_jobs
check folds_what_would_not_fit_on_a_screen
check keeps_names_as_plain_text
check command_refuses 1 'is running on this host' status --json
check command_refuses 1 'cannot read /no/such/folder: No such file' status /no/such/folder
check command_refuses 2 '"b" is a second DIR' status a b
check command_refuses 2 '--job is "xyz"' status --job xyz
check command_refuses 2 '"--dot" is not an option' status --dot
finish
