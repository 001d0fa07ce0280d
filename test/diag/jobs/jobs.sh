# shellcheck shell=bash
# Launches scenarios of test/diag/jobs/job, and judges what they leave. A scenario is a C function,
# and its judge is the shell function of the same name, which finds the scenario's files in $folder
# and gets its number as $1.
#
# CHECK_ONLY picks scenarios by a part of "NAME:NUMBER on LAYOUT".
# shellcheck source=test/support/scenarios.sh
. "${top_srcdir:?}/test/support/scenarios.sh"

job=$top_builddir/test/diag/jobs/job

# mpirun kills a job as soon as one process ends badly. This wrapper outlasts every rank, and ends
# well, so that the survivors of a death can say what they saw.
# shellcheck disable=SC2016 # the inner shell expands them
keeper=(sh -c 'flock --shared --close "$0" "$@"; flock "$0" true' "$scratch/lock")
export OMPI_MCA_orte_allowed_exit_without_sync=1 PRTE_MCA_prte_allowed_exit_without_sync=1

the_ranks_come_to_an_end() {
    launch 0 "$layout" "${keeper[@]}" "$job" "$launched" "$records" "${titles[@]}"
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
        failures=$tap_failures
        check "${title%%:*}" "${title#*:}" on "$layout"
        ((failures == tap_failures)) ||
            tail -v -n 60 "$folder"/{outcomes,stderr} 2>&1 | sed 's/^/# /'
    done
}

# site FILE FUNCTION: the function's first call of the library.
site() {
    call_site "test/diag/jobs/$1" "$2" 'shc_[a-z_]*'
}

# ---- Judging ----

# ranks_get STATUS [GONE]: every rank but that one got it, from its call and then from each of its
# communicators. An error's text is the first line of a report.
ranks_get() {
    local status text
    diff <(seq 0 $(($(rank_count) - 1)) | grep -vx "${2-none}") \
        <(cut -f 1 "$folder/outcomes" | sort -nu) || fail "the wrong ranks came to an end"
    while IFS=$'\t' read -r status text; do
        [[ $status == "$1" ]] || fail "a rank got $status, and not $1"
        [[ $status == SHC_OK ]] || first_lines | grep -xF -- "$text" >/dev/null ||
            fail "this error is not the first line of a report: $text"
    done < <(cut -f 2,4 "$folder/outcomes" | sort -u)
}

# fails VERDICT CULPRITS STATUS [GONE]: the whole of what a fatal verdict must do.
fails() {
    is_reported "$1" "$2"
    ranks_get "${@:3}"
    is_explained "$1" "$2"
}

# is_a_mismatch CULPRITS, is_a_deadlock CULPRITS [GONE], is_dead RANK
is_a_mismatch() {
    fails mismatch "$1" SHC_ERR_MISMATCH
}

is_a_deadlock() {
    fails deadlock "$1" SHC_ERR_DEADLOCK "${@:2}"
}

is_dead() {
    fails dead_rank "$1" SHC_ERR_PEER "$1"
    line_says '^shardcoll: ' "rank $1\b" "$(host_of "$1")"
}

# only_warns VERDICT CULPRITS [LEAST [MOST]]
only_warns() {
    is_reported "$@"
    ranks_get SHC_OK
    leaves_no_records
}

is_left_alone() {
    lacks "$folder/stderr" 'shardcoll'
    ! compgen -G "$folder/report-*" || fail "there is a report"
    ranks_get SHC_OK
    leaves_no_records
}

start_ms() {
    sort -n "$folder/started" | sed -n 1p
}

# The milliseconds from the first rank's start to the last rank's first outcome.
duration_ms() {
    local end
    end=$(awk -F '\t' '!seen[$1]++ { print $3 }' "$folder/outcomes" | sort -n | tail -n 1)
    echo $((end - $(start_ms)))
}
