# shellcheck shell=bash
# Launches scenarios of test/diag/jobs/job, and judges what they leave. A scenario is a C function,
# and its judge is the shell function of the same name, which finds the scenario's files in $folder
# and gets its number as $1.
#
# A layout is the ranks of this host, as in 6, or those of several test hosts, as in 3,1,2.
# CHECK_ONLY picks scenarios by a part of "NAME:NUMBER on LAYOUT".
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

job=$top_builddir/test/diag/jobs/job
tap_deadline_seconds=120
[[ ${CHECK_FULL-} != 1 ]] || tap_deadline_seconds=900
testbed_options=()

# mpirun kills a job as soon as one process ends badly. This wrapper outlasts every rank, and ends
# well, so that the survivors of a death can say what they saw.
# shellcheck disable=SC2016 # the inner shell expands them
keeper=(sh -c 'flock --shared --close "$0" "$@"; flock "$0" true' "$scratch/lock")
export OMPI_MCA_orte_allowed_exit_without_sync=1 PRTE_MCA_prte_allowed_exit_without_sync=1

# launch STATUS LAYOUT COMMAND...: afterwards $launched/hosts/HOST has each test host's /dev/shm.
launch() {
    if [[ $2 == *,* ]]; then
        run_hosts "$1" --keep "$launched/hosts" "${testbed_options[@]}" "${@:2}"
    else
        OMPI_MCA_mpi_yield_when_idle=1 run_ranks "$@"
    fi
    lacks "$out" 'gave up: '
}

# prepare LAYOUT: gives the next launch a folder, and a place for records.
prepare() {
    layout=$1
    launched=$(mktemp -d -p "$scratch")
    records=/dev/shm
    if [[ $layout != *,* ]]; then
        records=$launched/hosts/here
        mkdir -p "$records"
    fi
}

# focus NAME:NUMBER: turns the judges to that scenario of the latest launch.
focus() {
    title=$1
    folder=$launched/$title
}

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

# ---- What to expect ----

rank_count() {
    echo $((${layout//,/+}))
}

# host_of RANK
host_of() {
    local slots host=0 rank=$1
    [[ $layout == *,* ]] || { uname -n && return; }
    for slots in ${layout//,/ }; do
        ((rank >= slots)) || break
        rank=$((rank - slots)) host=$((host + 1))
    done
    echo "node$host"
}

# site FILE FUNCTION: the function's first call of the library, as a report should give it.
site() {
    awk -v name="$2" -v file="$1" '
        $0 ~ "^[a-z].*[ *]" name "\\(" { inside = 1; next }
        inside && /shc_[a-z_]*\(/ { print name " (" file ":" NR ")"; found = 1; exit }
        END { if (!found) print "no call in " name }' "$top_srcdir/test/diag/jobs/$1"
}

# ---- Judging ----

# says TEXT...: each is somewhere on standard error.
says() {
    local text
    for text; do
        has "$folder/stderr" "$text"
    done
}

# line_says PATTERN...: one line of standard error matches all these extended expressions.
line_says() {
    local pattern lines
    lines=$(<"$folder/stderr")
    for pattern; do
        lines=$(grep -E -- "$pattern" <<<"$lines") || fail "no line has all of: $*"
    done
}

# The first line of each report, without "shardcoll: ".
first_lines() {
    sed -n 's/^shardcoll: //p' "$folder/stderr"
}

# names VERDICT CULPRITS FILE: the file is such a JSON report. CULPRITS is a list, as in 4,1.
names() {
    needs jq
    jq -es --arg verdict "$1" "length == 1 and (.[0] | .format == 1 and .verdict == \$verdict
        and .culprits == ([$2] | sort))" "$3" >/dev/null ||
        fail "${3##*/} has $(jq -c '[.verdict, .culprits]' "$3"), and not $1 of $2"
}

# is_reported VERDICT CULPRITS [LEAST [MOST]]: that many reports, by default one, all say so.
is_reported() {
    local least=${3-1} count report
    count=$(first_lines | wc -l)
    ((least <= count && count <= ${4-$least})) || fail "there are $count reports"
    ! first_lines | grep -v "^$1: " || fail "a first line does not begin with $1"
    is_plain_text "$folder/stderr"
    for report in "$folder"/report-*.json; do
        names "$1" "$2" "$report"
        first_lines | grep -xF -- "$(jq -r .summary "$report")" >/dev/null ||
            fail "the summary of ${report##*/} is not a first line"
    done
}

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

# is_explained VERDICT CULPRITS [DIR...]: `shardcoll explain` says so too, by default from the
# records of all hosts.
is_explained() {
    local roots=("${@:3}")
    ((${#roots[@]} > 0)) || roots=("$launched"/hosts/*/"$title")
    run 0 "$shardcoll" explain --json "${roots[@]}"
    names "$1" "$2" "$out"
}

leaves_no_records() {
    ! find "$launched/hosts" -path "*/$title/*" | grep . || fail "records were left"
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
