#!/bin/bash
# What jobs leave behind, and what the shardcoll command makes of it.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

# launch_as_is NAME:NUMBER...: the environment decides SHC_DIR and SHC_REPORT.
launch_as_is() {
    launch 0 "$layout" "$job" "$launched" '' "$@"
    focus "$1"
    cp "$folder/stderr" "$err"
}

# The two oldest of the ten failed jobs are the only ones with rank 0 at fault.
the_latest_8_failed_jobs_are_kept_in_private() {
    local root=shardcoll-0 host kept # on test hosts, the user is always root
    prepare "$1"
    [[ $1 == *,* ]] || export SHC_DIR=$records/$root
    launch_as_is a_rank_stops_generating_early:{0a,0b,{1,2}{a,b,c,d}} nobody_disagrees:0
    for host in "$launched"/hosts/*; do
        kept=("$host/$root"/job-*)
        ((${#kept[@]} == 8)) || fail "${host##*/} has kept ${#kept[@]} jobs"
        ! find "$host/$root" -type d ! -perm 700 -o -type f ! -perm 600 | grep . ||
            fail "these are not private"
        ! find "$host/$root" -type f -size +1024k | grep . || fail "these are too large"
    done
    cat "$launched"/hosts/*/$root/job-*/report.json | jq -cs 'map(.culprits) | sort' >"$out"
    has "$out" '[[1],[1],[1],[1],[2],[2],[2],[2]]'
    [[ $(find "$launched/hosts" -name 'rank-*-*.shc' | wc -l) == $((8 * $(rank_count))) ]]
}

# warns_once_and_runs_on TEXT
warns_once_and_runs_on() {
    launch_as_is nobody_disagrees:0 counts_differ_by_two:1
    has_once "$err" 'shardcoll: '
    has_once "$err" "$1"
    ranks_get SHC_OK
    focus counts_differ_by_two:1
    [[ $(cut -f 2 "$folder/outcomes" | sort -u) == SHC_ERR_MISMATCH ]]
    ! grep -v '409598.*409600\|409600.*409598\|mismatch: rank 1 ' "$folder/outcomes" ||
        fail "these errors do not say what differs"
}

a_job_runs_without_a_place_for_records() {
    prepare "$1"
    touch "$launched/file"
    SHC_DIR=$launched/file/records warns_once_and_runs_on "$launched/file"
}

a_job_runs_without_its_interface() {
    prepare "$1"
    SHC_INTERFACE=absent0 warns_once_and_runs_on absent0
}

# explains_without HOST VERDICT CULPRITS MISSING_RANKS: as if that host's records were lost.
explains_without() {
    local host roots=()
    for host in "$launched"/hosts/*; do
        [[ $host == */$1 ]] || roots+=("$host/$title")
    done
    is_explained "$2" "$3" "${roots[@]}"
    json_holds ".missing == [$4]"
}

counts_differ_by_two() {
    explains_without node0 mismatch "$1" 0,1,2
    explains_without node1 mismatch "$1" 3
}

two_ranks_wait_on_another_communicator() {
    explains_without node1 deadlock "$1,$(($1 + 1))" 3
}

a_rank_is_killed_while_others_wait() {
    explains_without node0 dead_rank "$1" 0,1,2
    explains_without node1 dead_rank "$1" 3
}

# The late rank runs this on its host, with the scenario's folder. It asks until the others wait.
ask_for_status() {
    local try
    for ((try = 0; try < 20; try++)); do
        "$shardcoll" status --json /dev/shm >"$1/status.json"
        jq -e '.ranks | map(select(.comm == "world" and .waited_ns > 0)) | length == 5' \
            "$1/status.json" >/dev/null && break
        sleep 0.2
    done
    "$shardcoll" status --stacks /dev/shm >"$1/status.txt"
}

status_shows_all_ranks_from_one_host() {
    is_left_alone
    cp "$folder/status.json" "$out"
    json_holds ".answered and (.looks_like | .verdict == \"straggler\" and .culprits == [$1])"
    json_holds '.ranks | map(.host) == ["node0", "node0", "node0", "node1", "node2", "node2"]'
    cp "$folder/status.txt" "$out"
    has "$out" '0-2,4-5'
    has "$out" "$(site stragglers.c reduce_gradients)"
    has "$out" 'come_late (stragglers.c:'
}

export JOB_SCRIPT=$scratch/status.sh
echo "$(declare -f ask_for_status); ask_for_status \"\$1\"" >"$JOB_SCRIPT"

check the_latest_8_failed_jobs_are_kept_in_private 3
check the_latest_8_failed_jobs_are_kept_in_private 2,1
check a_job_runs_without_a_place_for_records 3
check a_job_runs_without_a_place_for_records 2,1
check a_job_runs_without_its_interface 2,1
play 3,1,2 status_shows_all_ranks_from_one_host:3 counts_differ_by_two:4 \
    two_ranks_wait_on_another_communicator:1 a_rank_is_killed_while_others_wait:3
finish
