# shellcheck shell=bash
# What the suites of this folder share. A layout is as in scenarios.sh.
# shellcheck source=test/support/scenarios.sh
. "${top_srcdir:?}/test/support/scenarios.sh"

plugin=$top_builddir/.libs/libshardcoll-preload.so
# shellcheck disable=SC2034 # the suites use them
programs=$top_builddir/test/preload/use sources=$top_srcdir/test/preload/use
tap_deadline_seconds=600

# watch STATUS LAYOUT [VARIABLE=VALUE]... COMMAND...: an MPI job under the plugin. Afterwards
# $launched/hosts has its records.
watch() {
    prepare "$2"
    launch "$1" "$2" env "LD_PRELOAD=$plugin" "SHC_DIR=$records/records" SHC_VERBOSE=1 \
        "SHC_REPORT=$launched/report.json" "${@:3}"
}

# says_only TEXT: the plugin has written one line, which has it.
says_only() {
    has_once "$err" 'shardcoll: '
    has "$err" "$1"
    [[ ! -e $launched/report.json ]] || fail "there is a report"
    ! find "$launched/hosts" -name '*.shc' | grep . || fail "records were left"
}

# was_only_watched ACCELERATE: with 1 some calls ran on shardcoll, and with 0 none.
was_only_watched() {
    says_only ' watched calls, of which '
    lacks "$err" 'made 0 watched'
    if (($1 == 1)); then
        lacks "$err" 'of which 0 ran'
    else
        has "$err" 'of which 0 ran'
    fi
}

# blames_rank_1 VERDICT FILE: a JSON report. On a busy machine it can come before a third rank has
# made its call, and then it is a tie.
blames_rank_1() {
    needs jq
    jq -e --arg verdict "$1" '.verdict == $verdict and (.culprits | index(1) and length <= 2)' \
        "$2" >/dev/null || fail "${2##*/} has $(jq -c '[.verdict, .culprits]' "$2")"
}

# has_one_report VERDICT
has_one_report() {
    has_once "$err" 'shardcoll: '
    has "$err" "shardcoll: $1: "
    blames_rank_1 "$1" "$launched/report.json"
}
