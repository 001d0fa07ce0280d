# shellcheck shell=bash
# Runs the jobs of scenes.c, for the tests of `shardcoll status` and `shardcoll explain`.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

scenes=$top_builddir/test/tools/scenes
patience_seconds=60
# shellcheck disable=SC2034 # for the tests
hostile=$'a\e[2J"\\\xff\xc2\x9b\n}z' tamed='a?[2J"\????}z' tamed_json='"a?[2J\"\\????}z"'

# use_folder NAME: where jobs keep their records, and where the command looks for them.
use_folder() {
    export SHC_DIR=$scratch/$1
}

# eventually COMMAND...: waits until it succeeds.
eventually() {
    local deadline=$((SECONDS + patience_seconds))
    until ("$@") 2>/dev/null; do
        ((SECONDS < deadline)) || fail "this never came true: $*"
        sleep 0.1
    done
}

status_holds() {
    run 0 "$shardcoll" status --json
    json_holds "$1"
}

# start_job NAME RANKS SCENE LABEL: returns once all ranks wait for the last. The job's output goes
# to $scratch/NAME.log. It ends with the test at the latest.
declare -A launchers=()
start_job() {
    needs_mpi
    needs jq
    rm -f "$scratch/$1.gate"
    mkfifo "$scratch/$1.gate"
    timeout "$tap_deadline_seconds" "${MPIRUN:-mpirun}" --oversubscribe --bind-to none -np "$2" \
        "$scenes" "$3" "$4" "$scratch/$1.gate" >"$scratch/$1.log" 2>&1 &
    launchers[$1]=$!
    trap kill_jobs EXIT
    eventually has_waiters "$1" "$2"
}

has_waiters() {
    status_holds "(.ranks | map(.pid) | sort) == [$(pids_of "$1" | sort -n | paste -sd,)] and
        (.ranks | map(.state)) == [range($2 - 1) | \"waiting\"] + [\"outside\"] and
        .ranks[-1].phase != null"
}

# pids_of NAME [RANK]
pids_of() {
    sed -n "s/^rank ${2:-[0-9]*} has pid //p" "$scratch/$1.log"
}

is_in_state() {
    [[ $(sed 's/.*) \(.\).*/\1/' "/proc/$2/stat" 2>/dev/null || echo Z) == "$1" ]]
}

# stop_ranks NAME [RANK], continue_ranks NAME
stop_ranks() {
    local pid
    for pid in $(pids_of "$@"); do
        kill -STOP "$pid"
        eventually is_in_state T "$pid"
    done
}

continue_ranks() {
    pids_of "$1" | xargs kill -CONT
}

# end_job NAME: lets the late rank go on. Every rank checks its results.
end_job() {
    echo 1<>"$scratch/$1.gate"
    wait "${launchers[$1]}" || fail "the job failed: $(<"$scratch/$1.log")"
    unset "launchers[$1]"
    [[ $(grep -c SHC_OK "$scratch/$1.log") == "$(pids_of "$1" | wc -l)" ]]
}

# kill_jobs: stops the ranks first, so that none sees another die.
kill_jobs() {
    local name pid
    for name in "${!launchers[@]}"; do
        pids_of "$name" | xargs -r kill -STOP || true
        pids_of "$name" | xargs -r kill -KILL || true
        kill "${launchers[$name]}" || true
        wait "${launchers[$name]}" || true
        for pid in $(pids_of "$name"); do
            eventually is_in_state Z "$pid"
        done
    done
    launchers=()
}

has_libdw() {
    grep -q 'define HAVE_LIBDW' "$top_builddir/config.h"
}

# site_of FUNCTION TEXT: how the line of scenes.c with that text is named. Nothing, in a build that
# cannot tell.
site_of() {
    if has_libdw; then
        echo "$1 (scenes.c:$(grep -nF -- "$2" "$top_srcdir/test/tools/scenes.c" | cut -d: -f1))"
    fi
}
