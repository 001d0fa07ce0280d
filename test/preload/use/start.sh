#!/bin/bash
# How the plugin starts, when it does not, and how it gets on with a program that links shardcoll.
# shellcheck source=test/preload/use/plugin.sh
. "${top_srcdir:?}/test/preload/use/plugin.sh"

# A script that prints the threads of the process in $pid, and the libraries that it has mapped.
# shellcheck disable=SC2016 # the inner shell expands them
describe='grep Threads "/proc/$pid/status"; grep -o "/.*\.so.*" "/proc/$pid/maps" | sort -u'

# differs_only_by_the_shim COMMAND...: in what it prints with the plugin and without.
differs_only_by_the_shim() {
    local empty
    empty=$(mktemp -d -p "$scratch")
    run 0 "$@"
    sort - "$out" <<<"$(readlink -f "$plugin")" >"$scratch/expected"
    run 0 env "LD_PRELOAD=$plugin" SHC_ACCELERATE=1 SHC_VERBOSE=1 SHC_TIMEOUT=soon \
        "SHC_DIR=$empty/records" "SHC_REPORT=$empty/report.json" "$@"
    sort "$out" | diff "$scratch/expected" -
    lacks "$err" shardcoll
    rmdir "$empty"
}

it_is_inert_in_a_shell() {
    differs_only_by_the_shim bash -c "pid=\$\$; $describe; ls /proc/\$pid/fd >&2; true"
    cp "$err" "$scratch/descriptors"
    run 0 bash -c 'ls /proc/$$/fd; true'
    diff "$out" "$scratch/descriptors"
}

it_is_inert_in_mpirun() {
    differs_only_by_the_shim "${MPIRUN:-mpirun}" -np 1 bash -c "pid=\$PPID; $describe"
}

it_watches_a_job_of_one_rank() {
    watch 0 1 SHC_ACCELERATE=1 "$programs/sum"
    has "$out" 'right on 1 ranks'
    says_only ' watched calls'
}

# with_rank_1 STATUS VARIABLE=VALUE: three ranks, of which only that one has the setting.
with_rank_1() {
    watch "$1" 3 sh -c "[ \$OMPI_COMM_WORLD_RANK != 1 ] || export $2; exec \"\$0\"" "$programs/sum"
    lacks "$out" ' ranks'
}

a_rank_without_the_plugin_ends_the_job() {
    with_rank_1 86 LD_PRELOAD=
    says_only 'Either not all have it'
}

a_bad_setting_is_named() {
    watch 1 3 "$1" "$programs/sum"
    says_only "${1%%=*}"
    has "$err" "${1#*=}"
}

the_rank_with_a_bad_setting_is_named() {
    with_rank_1 1 SHC_ON_FAULT=shrug
    says_only 'rank 1: SHC_ON_FAULT'
}

a_setting_that_differs_is_named() {
    with_rank_1 86 "$1=1"
    says_only "$1 differs between rank 0 and rank 1"
}

a_linked_program_runs() {
    watch 0 3 "SHC_ACCELERATE=$1" "$programs/linked"
    has "$out" 'the sum of sums is 9'
    was_only_watched "$1"
}

# FAULT VERDICT LAYOUT
a_linked_program_has_one_record_a_rank_and_one_report() {
    watch 86 "$3" "$programs/linked" "$1"
    has_one_report "$2"
    [[ $(find "$launched/hosts" -name '*.shc' | wc -l) == "$(rank_count)" ]]
    run 0 "$shardcoll" explain --json "$launched"/hosts/*/records
    blames_rank_1 "$2" "$out"
}

check it_is_inert_in_a_shell
check it_is_inert_in_mpirun
check it_watches_a_job_of_one_rank
check a_bad_setting_is_named SHC_ACCELERATE=perhaps
check the_rank_with_a_bad_setting_is_named
check a_setting_that_differs_is_named SHC_ACCELERATE
check a_setting_that_differs_is_named SHC_CHECK
check a_linked_program_runs 0
check a_linked_program_runs 1
check a_linked_program_has_one_record_a_rank_and_one_report mpi mismatch 3
check a_linked_program_has_one_record_a_rank_and_one_report shardcoll mismatch 3
check a_linked_program_has_one_record_a_rank_and_one_report order deadlock 2,1
check a_rank_without_the_plugin_ends_the_job
finish
