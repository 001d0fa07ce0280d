# shellcheck shell=bash
# What every shell test shares. A test is a function, which `check` runs in a subshell under
# `set -e`: it passes if every command in it succeeds. The script ends with `finish`.
#
#   . "$top_srcdir/test/support/tap.sh"
#   shows_its_version() {
#       run 0 "$shardcoll" --version
#       has "$out" 'shardcoll 0'
#   }
#   check shows_its_version
#   finish
set -u

: "${top_srcdir:?is not set: run the tests with make check}" "${top_builddir:?is not set}"
export shardcoll=$top_builddir/tools/shardcoll
export LC_ALL=C OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
unset "${!SHC_@}"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Each mpirun makes and removes one same folder there, so those of two suites would trip each other.
export TMPDIR=$scratch/tmp
mkdir "$TMPDIR"
out=$scratch/stdout
err=$scratch/stderr
tap_count=0
tap_failures=0
tap_skip_status=77
tap_deadline_seconds=300 # generous: it only has to end a hang

# check FUNCTION [ARG...]: one test, named after its function and arguments.
check() {
    local name="${1//_/ }${2+: ${*:2}}" status
    name=${name//[^[:print:]]/?}
    name=${name//#/?}
    rm -f "$out" "$err"
    (
        set -eE -o pipefail
        trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
        "$@"
    ) >"$scratch/log" 2>&1 </dev/null
    status=$?
    tap_count=$((tap_count + 1))
    if ((status == 0)); then
        echo "ok $tap_count - $name"
    elif ((status == tap_skip_status)); then
        echo "ok $tap_count - $name # SKIP $(tail -n 1 "$scratch/log")"
    else
        echo "not ok $tap_count - $name"
        tail -v -n 40 "$scratch/log" "$out" "$err" 2>/dev/null | sed 's/^/# /'
        tap_failures=$((tap_failures + 1))
    fi
}

# report_cases LABEL: one more test for each line "done: CASE" of the latest test's program.
report_cases() {
    local name
    [[ -f $out ]] || return 0
    while read -r name; do
        echo "ok $((++tap_count)) - $1: ${name//_/ }"
    done < <(sed -n 's/^done: //p' "$out")
}

finish() {
    echo "1..$tap_count"
    ((tap_failures == 0))
}

# skip REASON: ends the current test.
skip() {
    echo "$1"
    exit "$tap_skip_status"
}

# fail REASON: ends the current test.
fail() {
    echo "$1" >&2
    exit 1
}

is_full() {
    [[ ${CHECK_FULL-} == 1 ]]
}

# needs PROGRAM: skips the current test without it.
needs() {
    command -v "$1" >/dev/null || skip "$1 is not installed"
}

needs_mpi() {
    grep -q 'define HAVE_MPI' "$top_builddir/config.h" || skip "built without MPI"
}

# run STATUS COMMAND...: runs a program, with its output in $out and $err, and expects that status.
run() {
    local expected=$1 status=0
    shift
    timeout -s KILL "$tap_deadline_seconds" "$@" >"$out" 2>"$err" || status=$?
    ((status == expected)) || fail "exit status $status, not $expected: $*"
}

# run_ranks STATUS RANKS COMMAND...: the same as an MPI job on this host, whatever its core count.
run_ranks() {
    SHC_DIR=${SHC_DIR:-$scratch/records} \
        run "$1" "${MPIRUN:-mpirun}" --oversubscribe --bind-to none -np "$2" "${@:3}"
}

# has FILE TEXT, lacks FILE TEXT, has_once FILE TEXT: for fixed strings.
has() {
    grep -qF -- "$2" "$1" || fail "${1##*/} lacks \"$2\""
}

lacks() {
    if grep -qF -- "$2" "$1"; then
        fail "${1##*/} has \"$2\""
    fi
}

has_once() {
    [[ $(grep -cF -- "$2" "$1") == 1 ]] || fail "${1##*/} does not have \"$2\" exactly once"
}

# is_plain_text FILE: valid UTF-8 with no control character but newline.
is_plain_text() {
    iconv -f UTF-8 -t UTF-16 "$1" >/dev/null || fail "${1##*/} is not UTF-8"
    if grep -qaP '[\x00-\x1f\x7f]|\xc2[\x80-\x9f]' "$1"; then
        fail "${1##*/} has control characters"
    fi
}

# json_holds FILTER: $out is exactly one JSON document, of which the jq filter is true.
json_holds() {
    needs jq
    jq -es "length == 1 and (.[0] | .format == 1 and ($1))" "$out" >/dev/null ||
        fail "the JSON output does not satisfy: $1"
}

# command_refuses STATUS TEXT ARG...: the shardcoll command prints one such error, and nothing else.
command_refuses() {
    run "$1" "$shardcoll" "${@:3}"
    has_once "$err" "$2"
    is_plain_text "$err"
    [[ ! -s $out ]] || fail "there is output beside the error"
}
