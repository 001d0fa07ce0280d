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
        exec setarch -R "$0"
    fi
}

# run_sanitized SUITE...: some cases cannot run under a sanitizer, and say so. They have run without
# one, where a skip counts. Any other skip stays in the count.
run_sanitized() {
    local skips excused
    run_suites "$@"
    skips=$(list_skips)
    excused=$(grep -cF 'without a sanitizer' <<<"$skips") || true
    skipped=$((skipped - excused))
    ((skipped == 0)) || echo "$skips"
}

trap conclude EXIT
trap 'exit 1' HUP INT TERM
