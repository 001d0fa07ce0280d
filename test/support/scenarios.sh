# shellcheck shell=bash
# Launches MPI jobs that play scenarios (see events.h), and judges their reports and records.
#
# A layout is the ranks of this host, as in 6, or those of several test hosts, as in 3,1,2.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

tap_deadline_seconds=120
[[ ${CHECK_FULL-} != 1 ]] || tap_deadline_seconds=900
testbed_options=()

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

# call_site FILE FUNCTION CALLEE: the function's first such call, as a report should give it.
call_site() {
    awk -v name="$2" -v file="${1##*/}" -v callee="$3" '
        $0 ~ "^[A-Za-z].*[ *]" name "\\(" { inside = 1; next }
        inside && $0 ~ callee "\\(" { print name " (" file ":" NR ")"; found = 1; exit }
        END { if (!found) print "no call in " name }' "$top_srcdir/$1"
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
