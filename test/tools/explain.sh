#!/bin/bash
# `shardcoll explain`, on what jobs of this host have left.
# shellcheck source=test/tools/scenes.sh
. "${top_srcdir:?}/test/tools/scenes.sh"

use_folder records
trace=$scratch/trace.json

# run_scene NAME: a job of 4 ranks leaves its records in the folder NAME. A mismatch leaves its own
# report in NAME.log.
run_scene() {
    use_folder "$1"
    case $1 in
    mismatch) run_ranks 0 4 "$scenes" mismatch gradients && cp "$err" "$scratch/$1.log" ;;
    hostile) SHC_HOST=$hostile run_ranks 0 4 "$scenes" mismatch "$hostile" ;;
    killed) start_job "$1" 4 late gradients ;;
    halves) start_job "$1" 4 halves gradients ;;
    esac
    kill_jobs
}

# use_copy NAME...: SHC_DIR becomes a fresh copy of these scenes' records. Each scene runs once.
use_copy() {
    needs_mpi
    local name
    rm -rf "$scratch/copy"
    mkdir "$scratch/copy"
    for name; do
        [[ -d $scratch/$name ]] || run_scene "$name"
        cp -r "$scratch/$name"/job-* "$scratch/copy"
    done
    use_folder copy
}

record_of() {
    echo "$SHC_DIR"/job-*/rank-"$1"-*.shc
}

# id_of NAME [RANK]: from the name of the folder that has that rank's record.
id_of() {
    basename "$(dirname "$(SHC_DIR=$scratch/$1 record_of "${2:-0}")")" | cut -d- -f2
}

explain_holds() {
    run 0 "$shardcoll" explain --json "${@:2}"
    json_holds "$1"
}

trace_holds() {
    needs jq
    jq -e ".traceEvents | $1" "$trace" >/dev/null || fail "the trace does not satisfy: $1"
}

repeats_the_report_of_a_mismatch() {
    use_copy mismatch
    run 0 "$shardcoll" explain
    [[ $(head -n 1 "$out") == 'shardcoll: mismatch: rank 3 '* ]]
    has "$scratch/mismatch.log" "$(head -n 1 "$out")"
    has "$out" "at $(site_of add_ranks 'shc_all_reduce(')"
    has "$out" "at $(site_of list_ranks 'shc_all_gather(')"
    has "$out" "This is job $(id_of mismatch), 4 records"
    lacks "$out" 'The job itself'
    lacks "$out" 'still running'
    [[ ! -s $err ]]
    explain_holds '.verdict == "mismatch" and .culprits == [3] and .missing == []'
    json_holds '.job_reported == .summary and (.job.running | not) and .unreadable == []'
}

names_the_straggler_of_a_killed_job() {
    use_copy killed
    run 0 "$shardcoll" explain
    has "$out" 'in phase "gradients"'
    has "$out" "at $(site_of add_ranks 'shc_all_reduce(')"
    explain_holds '.verdict == "straggler" and .culprits == [3] and .job_reported == null'
}

says_which_records_are_missing() {
    use_copy killed
    rm "$(record_of 0)" "$(record_of 1)"
    run 0 "$shardcoll" explain
    has "$out" 'no record of ranks 0-1'
    has "$out" 'those of ranks 2-3'
    explain_holds '.verdict == "straggler" and .culprits == [3] and .missing == [0, 1]'
}

quotes_the_job_when_the_culprit_is_missing() {
    use_copy mismatch
    rm "$(record_of 3)"
    run 0 "$shardcoll" explain
    has "$out" 'no record of rank 3'
    has "$out" "$(sed -n 's/^shardcoll: \(mismatch: \)/\1/p' "$scratch/mismatch.log")"
    explain_holds '.missing == [3] and (.job_reported | startswith("mismatch: rank 3 "))'
}

# overwrite OFFSET TEXT FILE
overwrite() {
    printf %b "$2" | dd of="$3" bs=1 seek="$1" conv=notrunc status=none
}

flip_a_bit_of_its_last_call() {
    local offset
    offset=$(grep -abo gradients "$1" | tail -n 1 | cut -d: -f1)
    overwrite $((offset - 17)) '\x01' "$1" # the low byte of `scale`, which is 0
}

make_a_fifo() {
    rm "$1"
    mkfifo "$1"
}

# goes_on_without_a_record TEXT COMMAND...: the command spoils a record, and TEXT is the error.
goes_on_without_a_record() {
    use_copy killed
    "${@:2}" "$(record_of 1)"
    explain_holds '.culprits == [3] and .missing == [1] and (.unreadable | length) == 1'
    has_once "$err" "$(record_of 1)"
    has_once "$err" "$1"
    run 1 "$shardcoll" explain "$(record_of 1)"
    has "$err" "$1"
    has "$err" 'can be read'
    [[ ! -s $out ]]
}

finds_records_in_copies_of_hosts() {
    use_copy killed
    local hosts=$scratch/hosts
    mkdir -p "$hosts"/{a/1/2/3/4/5/6,b,c}
    cp "$(record_of 0)" "$hosts/a/1/2/3/4/5"
    cp "$(record_of 1)" "$hosts/a/1/2/3/4/5/6" # one level too deep
    cp "$(record_of 2)" "$(record_of 3)" "$hosts/b"
    cp "$(record_of 3)" "$hosts/c"
    ln -s .. "$hosts/b/loop"
    ln -s "$SHC_DIR" "$hosts/link"
    explain_holds '.culprits == [3] and .missing == [1] and .job.records == 3' "$hosts"
    explain_holds '.missing == [] and .job.records == 4' "$hosts/a" "$hosts/b"
    explain_holds '.missing == [0]' "$hosts/b" "$(record_of 1)"
    explain_holds '.missing == []' "$hosts/link"
}

joins_ranks_that_first_met_apart() {
    use_copy halves
    [[ $(id_of halves 0) != "$(id_of halves 1)" ]]
    explain_holds '.culprits == [3] and .missing == [] and .other_jobs == []'
    explain_holds ".job.id == \"$(id_of halves 0)\"" --job "$(id_of halves 1)"
}

takes_the_latest_job_or_the_one_named() {
    use_copy mismatch # so that it is the earlier, if neither has run yet
    use_copy mismatch killed
    explain_holds ".job.id == \"$(id_of killed)\" and [.other_jobs[].id] == [\"$(id_of mismatch)\"]"
    run 0 "$shardcoll" explain
    has "$out" "  $(id_of mismatch), 4 records, last heard of 2"
    explain_holds '.verdict == "mismatch"' --job "$(id_of mismatch | cut -c1-10 | tr a-f A-F)"
    explain_holds '.verdict == "mismatch"' --job "job-$(id_of mismatch)"
    command_refuses 1 'fits no job' explain --job 0123456789abcdef
}

draws_a_graph() {
    needs dot
    use_copy killed
    run 0 "$shardcoll" explain --dot
    has "$err" 'This is job'
    dot -Tplain "$out" >"$scratch/plain"
    [[ $(grep -c '^edge' "$scratch/plain") == 1 ]]
}

writes_a_timeline() {
    use_copy killed
    explain_holds '.verdict == "straggler"' --trace "$trace"
    trace_holds '[.[] | select(.name == "process_name").args.name | sub(" \\(.+\\)$"; "")] ==
        ["rank 0", "rank 1", "rank 2", "rank 3"]'
    trace_holds 'map(select(.args.sequence)) | group_by(.pid) | map(map(.args.outcome)) ==
        [range(3) | ["ended", "ended", "ended", "never ended"]] + [["ended", "ended", "ended"]]'
    trace_holds "map(select(.args.outcome == \"never ended\")) | all(.[]; .args.sequence == 4 and
        .args.label == \"gradients\" and (.name | endswith(\"(never ended)\")) and
        (.args.site | startswith(\"$(site_of add_ranks 'shc_all_reduce(')\")))"
    trace_holds 'map(select(.ph == "X" and .name == "gradients")) | length == 1'
    # No time is out of range, and on each track an event ends before the next begins.
    trace_holds 'all(.[] | select(.ph == "X"); .ts < 1e9 and .dur < 1e9)'
    trace_holds 'map(select(.ph == "X")) | group_by(.tid) | all(.[]; sort_by(.ts) |
        [.[:-1], .[1:]] | transpose | all(.[]; .[0].ts + .[0].dur <= .[1].ts))'
}

marks_failed_calls_in_the_timeline() {
    use_copy mismatch
    run 0 "$shardcoll" explain --trace "$trace"
    trace_holds 'map(select(.args.sequence == 4).args.outcome) == [range(4) | "failed"]'
}

fails_if_the_timeline_is_lost() {
    use_copy killed
    run 1 "$shardcoll" explain --trace "$1"
    has_once "$err" "cannot write the trace to $1: $2"
}

keeps_names_as_plain_text() {
    needs dot
    use_copy hostile
    touch "$SHC_DIR/$hostile.shc"
    run 0 "$shardcoll" explain --trace "$trace"
    has "$out" "\"$tamed\""
    has "$out" "($tamed)"
    has "$err" "$tamed.shc"
    is_plain_text "$out"
    is_plain_text "$err"

    is_plain_text "$trace"
    trace_holds "map(select(.args.sequence == 4).args.label) | unique == [$tamed_json]"
    trace_holds "any(.[]; .args.name == \"rank 3 (\" + $tamed_json + \")\")"

    explain_holds "[.parties[] | .hosts[], .comm, .call.label] | unique == [$tamed_json]"
    is_plain_text "$out"

    run 0 "$shardcoll" explain --dot
    is_plain_text "$out"
    dot -Tjson "$out" | jq -e "any(.. | .text? | strings; contains($tamed_json))"
}

check repeats_the_report_of_a_mismatch
check names_the_straggler_of_a_killed_job
check says_which_records_are_missing
check quotes_the_job_when_the_culprit_is_missing
check goes_on_without_a_record 'it is truncated' truncate -s 100000
check goes_on_without_a_record 'it is truncated' truncate -s 0
check goes_on_without_a_record 'it is corrupt' flip_a_bit_of_its_last_call
check goes_on_without_a_record 'format version 99' overwrite 8 '\x63'
check goes_on_without_a_record 'not a shardcoll record' overwrite 0 'PK'
check goes_on_without_a_record 'not a regular file' make_a_fifo
check finds_records_in_copies_of_hosts
check joins_ranks_that_first_met_apart
check takes_the_latest_job_or_the_one_named
check draws_a_graph
check writes_a_timeline
check marks_failed_calls_in_the_timeline
check fails_if_the_timeline_is_lost /dev/full 'No space'
check fails_if_the_timeline_is_lost /no/such/trace.json 'No such file'
check keeps_names_as_plain_text
check command_refuses 1 'there is no record in' explain --json
check command_refuses 1 'cannot read /no/such/folder: No such file' explain /no/such/folder
check command_refuses 2 '--json and --dot exclude each other' explain --json --dot
check command_refuses 2 '--trace needs a value' explain --trace
check command_refuses 2 '--job is ""' explain --job=
check command_refuses 2 '"--stacks" is not an option' explain --stacks
finish
