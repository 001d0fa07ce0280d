#!/bin/bash
# quickstart's command line, and its count of results. Nothing here installs or builds.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

quickstart=$top_srcdir/quickstart
unset MAKEFLAGS MFLAGS MAKELEVEL # those of `make check` are not for this build

a_bad_command_line_is_refused() {
    run 2 "$quickstart" "${@:2}"
    has "$err" "$1"
    is_plain_text "$err"
    [[ ! -s $out ]]
}

hosts_become_slots() {
    # shellcheck disable=SC2016 # the inner shell expands them
    run 0 bash -c '. "$1" && slots_of "$2"' - "$quickstart" "$1"
    [[ $(<"$out") == "$2" ]]
}

# count STATUS SCRIPT [SUITE...]: counts a build whose suites are that shell script, under Automake's
# driver. It is given its name.
count() {
    local folder=$scratch/build
    mkdir -p "$folder/test"
    echo "$2" >"$folder/script"
    cat >"$folder/Makefile" <<EOF
LONE_TESTS = lone
check-TESTS: \$(TESTS)
first second lone:
	sh "$top_srcdir/build-aux/tap-driver.sh" --test-name \$@ --log-file test/\$@.log \\
		--trs-file test/\$@.trs -- sh script \$@
EOF
    (($# > 2)) || set -- "$@" first
    # shellcheck disable=SC2016 # the inner shell expands them
    run "$1" bash -c '. "$1"; build=$2 cpus=2; trap conclude EXIT; run_suites "${@:3}"; list_skips' \
        - "$quickstart" "$folder" "${@:3}"
}

last_line_is() {
    [[ $(tail -n 1 "$out") == "$1" ]] || fail "the last line is not \"$1\""
}

passes_and_skips_are_counted() {
    count 0 'printf "ok 1\nok 2\nok 3 - far # SKIP no hosts\n1..3\n"'
    has "$out" 'far: no hosts'
    last_line_is '2 passed, 0 failed, 1 skipped'
}

a_failure_is_counted_and_shown() {
    count 1 'printf "ok 1\nnot ok 2 - sums\n1..2\n"'
    has "$out" 'not ok 2 - sums'
    last_line_is '1 passed, 1 failed'
}

a_crash_after_the_last_case_is_a_failure() {
    count 1 'printf "ok 1\n1..1\n"; kill -KILL $$'
    last_line_is '1 passed, 1 failed'
}

a_failure_of_make_does_not_count_old_results() {
    count 0 'printf "ok 1\n1..1\n"'
    count 1 '' no-such-target
    last_line_is '0 passed, 1 failed'
}

# Neither of the two can end unless the other has begun.
suites_run_side_by_side_and_a_lone_one_after_them() {
    # shellcheck disable=SC2016 # the script expands them
    count 0 'touch "$1.began"
        [ "$1" = lone ] || until [ -e first.began ] && [ -e second.began ]; do sleep 0.01; done
        [ "$1" != lone ] || { [ -s test/first.trs ] && [ -s test/second.trs ]; } || exit
        printf "ok 1\n1..1\n"' lone first second
    last_line_is '3 passed, 0 failed'
}

pytests_last_line_is_counted() {
    printf '1 failed of something else\n==== %s in 61.20s (0:01:01) ====\n' "$1" >"$scratch/pytest.log"
    # shellcheck disable=SC2016 # the inner shell expands them
    run "$2" bash -c '. "$1"; trap conclude EXIT; count_pytest "$2"' - "$quickstart" \
        "$scratch/pytest.log"
    last_line_is "$3"
}

check a_bad_command_line_is_refused usage:
check a_bad_command_line_is_refused usage: bench
check a_bad_command_line_is_refused 'no option "--fast"' check --fast
check a_bad_command_line_is_refused 'no option "?[2J"' demo $'\e[2J'
check a_bad_command_line_is_refused '--hosts is ""' demo --hosts
check a_bad_command_line_is_refused '--hosts is "4x0"' demo --hosts=4x0
check a_bad_command_line_is_refused 'more than 99 hosts' demo --hosts 99x1,1
check a_bad_command_line_is_refused '--rate is "fast"' demo --hosts 2x2 --rate fast
check a_bad_command_line_is_refused '--rate needs --hosts' demo --rate 1gbit
check hosts_become_slots 4x8 8,8,8,8
check hosts_become_slots 3,2x1,12 3,1,1,12
check passes_and_skips_are_counted
check a_failure_is_counted_and_shown
check a_crash_after_the_last_case_is_a_failure
check a_failure_of_make_does_not_count_old_results
check suites_run_side_by_side_and_a_lone_one_after_them
check pytests_last_line_is_counted '12 passed, 3 warnings' 0 '12 passed, 0 failed'
check pytests_last_line_is_counted '2 failed, 5 passed, 1 skipped, 1 xfailed, 1 error' 1 \
    '5 passed, 3 failed, 2 skipped'
finish
