# shellcheck shell=bash
# Jobs on test hosts, for shell tests. Source it after tap.sh.

needs_ucx() {
    grep -q 'define HAVE_UCX' "${top_builddir:?}/config.h" || skip "built without UCX"
}

# run_hosts STATUS TESTBED_ARGUMENT...: `run` for test/testbed. Skips the current test where the
# hosts cannot be made.
run_hosts() {
    local testbed=${top_srcdir:?}/test/testbed probe=${scratch:?}/testbed
    if [[ ! -e $probe.works ]]; then
        timeout -s KILL 120 "$testbed" 1 true >"$probe.log" 2>&1 ||
            skip "test hosts need namespaces and iproute2: $(head -n 1 "$probe.log")"
        touch "$probe.works"
    fi
    run "$1" "$testbed" "${@:2}"
}
