# shellcheck shell=bash
# What the stages of .ci/run share. With --install a stage stops once it has its packages, and with
# --build once it has compiled, so that .ci/run can do those ahead of the stage's turn.
# shellcheck source=quickstart
. "$(dirname "${BASH_SOURCE[0]}")/../quickstart"

last_step=''
if [[ ${1-} == --install || ${1-} == --build ]]; then
    last_step=$1
    shift
fi
parts=("$@")

# choose_parts FUNCTION...: leaves in $parts those that the command line names, by default all.
choose_parts() {
    local part
    for part in "${parts[@]}"; do
        [[ " $* " == *" $part "* ]] || die "the parts of ${0##*/} are $*"
    done
    ((${#parts[@]} > 0)) || parts=("$@")
}

run_parts() {
    local part start
    for part in "${parts[@]}"; do
        start=$SECONDS
        "$part"
        say "$part took $((SECONDS - start)) s"
    done
}

# step_is_done --install | --build
step_is_done() {
    [[ $last_step != "$1" ]] || { trap - EXIT && exit 0; }
}

is_full() {
    [[ ${CHECK_FULL-} == 1 ]]
}

# Before GCC 14 and Clang 18, a sanitizer cannot start where the kernel randomises 32 bits of an
# address. This starts the stage again with the randomising off, where that is allowed.
fix_addresses() {
    local no_randomize=0x40000
    if [[ -z $last_step ]] && ((!(0x$(</proc/self/personality) & no_randomize))) &&
        setarch -R true 2>/dev/null; then
        exec setarch -R "$0" "${parts[@]}"
    fi
}

# The programs that start no MPI job and have no layouts. The emulated kernels are left out, since
# they take minutes to compile with a sanitizer.
list_unit_suites() {
    listed TESTS | grep -vE '\.sh$|^test/faults/|/threads$|/avx512_emulated$'
}

# A report fails the stage even where its process was meant to fail, or its status is not looked at.
# So the sanitizers write each to a file in $build/reports.
count_reports() {
    local report
    while read -r report; do
        say "a sanitizer has reported, in $report:"
        head -n 100 "$report" | sed 's/^/  | /'
        mv "$report" "$report.seen"
        failed=$((failed + 1))
    done < <(grep -rlE --exclude '*.seen' '^SUMMARY: |ERROR: |FATAL: ' "$build/reports" | sort)
}

# run_sanitized SUITE...: some cases cannot run under a sanitizer, and say so. They have run without
# one, where a skip counts. Any other skip stays in the count.
run_sanitized() {
    local skips excused skipped_before=$skipped
    ((passed + failed > 0)) || rm -rf "$build/reports"
    mkdir -p "$build/reports"
    run_suites "$@"
    count_reports
    skips=$(list_skips)
    excused=$(grep -cF 'without a sanitizer' <<<"$skips") || true
    skipped=$((skipped - excused))
    ((skipped == skipped_before)) || echo "$skips"
}

# on_layouts LIST COMMAND...: cases of several ranks run on those, or with CHECK_FULL=1 on all.
on_layouts() {
    if is_full; then
        "${@:2}"
    else
        CHECK_LAYOUTS=$1 "${@:2}"
    fi
}

trap conclude EXIT
trap 'exit 1' HUP INT TERM
