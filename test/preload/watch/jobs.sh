# shellcheck shell=bash
# Launches scenarios of test/preload/watch/job under the plugin, and judges what they leave. A
# scenario is a C function, and its judge is the shell function of the same name, which finds the
# scenario's files in $folder and gets its number as $1.
#
# CHECK_ONLY picks scenarios by a part of "NAME:NUMBER on LAYOUT".
# shellcheck source=test/support/scenarios.sh
. "${top_srcdir:?}/test/support/scenarios.sh"

job=$top_builddir/test/preload/watch/job
plugin=$top_builddir/.libs/libshardcoll-preload.so
wrapper=() # a command that each rank is run by

# The records of the whole launch count as its last scenario's.
the_job_ends_with_status() {
    launch "$1" "$layout" "${wrapper[@]}" env "LD_PRELOAD=$plugin" \
        "SHC_DIR=$records/${titles[-1]}" "${settings[@]}" "$job" "$launched" "${titles[@]}"
    if (($1 == 0)); then
        has_a_line_for_each_rank "$launched/${titles[-1]}/finalized"
    else
        [[ ! -e $launched/${titles[-1]}/finalized ]] || fail "a rank came out of MPI_Finalize"
    fi
}

# play STATUS LAYOUT [VARIABLE=VALUE | NAME:NUMBER]...: one launch, and then one test for each
# scenario. One that ends the job must come last.
play() {
    local titles=() settings=() word failures=$tap_failures
    for word in "${@:3}"; do
        if [[ $word == *=* ]]; then
            settings+=("$word")
        elif [[ "$word on $2" == *"${CHECK_ONLY-}"* ]]; then
            titles+=("$word")
        fi
    done
    ((${#titles[@]} > 0)) || return 0
    # Where CHECK_ONLY has left out the last, the job ends well.
    [[ ${titles[-1]} == "${*: -1}" ]] || set -- 0 "$2"
    local where=(on "$2" ${settings[0]+with} "${settings[@]}")
    prepare "$2"
    check the_job_ends_with_status "$1" after "${titles[-1]}" "${where[@]}"
    for title in "${titles[@]}"; do
        focus "$title"
        [[ -d $folder ]] || break
        check "${title%%:*}" "${title#*:}" "${where[@]}"
        ((failures == tap_failures)) || tail -v -n 60 "$folder/stderr" | sed 's/^/# /'
        failures=$tap_failures
    done
}

# play_each STATUS LAYOUT [VARIABLE=VALUE]... NAME:NUMBER...: one launch for each scenario.
play_each() {
    local shared=("$1" "$2") each
    for each in "${@:3}"; do
        if [[ $each == *=* ]]; then
            shared+=("$each")
        else
            play "${shared[@]}" "$each"
        fi
    done
}

# play_correct LAYOUT [VARIABLE=VALUE | NAME:NUMBER]...: `play` for correct programs. They all have
# the same judge, which also makes sure that the plugin was there.
play_correct() {
    local word
    for word in "${@:2}"; do
        [[ $word == *=* ]] || declare -F "${word%%:*}" >/dev/null ||
            eval "${word%%:*}() { is_left_alone; }"
    done
    play 0 "$1" SHC_VERBOSE=1 "${@:2}"
}

# ---- What to expect ----

# site FILE FUNCTION CALLEE
site() {
    call_site "test/preload/watch/$1" "$2" "$3"
}

# pair RANK: it and the next, as a list.
pair() {
    echo "$1,$((($1 + 1) % $(rank_count)))"
}

all_ranks() {
    seq -s , 0 $(($(rank_count) - 1))
}

# all_but RANK
all_but() {
    seq 0 $(($(rank_count) - 1)) | grep -vx "$1" | paste -sd ,
}

# has_setting VARIABLE=VALUE: in this launch.
has_setting() {
    [[ " ${settings[*]} " == *" $1 "* ]]
}

# ---- Judging ----

has_a_line_for_each_rank() {
    [[ $(sort -nu "$1" | paste -sd ,) == "$(all_ranks)" ]] || fail "not all ranks ${1##*/}"
}

# shows FILE FUNCTION CALLEE...: the report has those calls of the function, each with its site.
shows() {
    local callee place
    for callee in "${@:3}"; do
        place=$(site "$1" "$2" "$callee")
        grep -F -B 1 -- "$place" "$folder/stderr" | grep -E "\b$callee\b" >/dev/null ||
            fail "the report lacks $callee at $place"
    done
}

# fails VERDICT CULPRITS [LEAST [MOST]]: the reports say so, and so do the records.
fails() {
    is_reported "$@"
    is_explained "$1" "$2"
    rm "$out" # it would bury a later failure
}

# is_a_mismatch CULPRITS, is_a_deadlock CULPRITS
is_a_mismatch() {
    fails mismatch "$1"
}

is_a_deadlock() {
    fails deadlock "$1"
}

# only_warns VERDICT CULPRITS [LEAST [MOST]]
only_warns() {
    is_reported "$@"
    has_a_line_for_each_rank "$folder/returned"
    leaves_no_records
}

is_left_alone() {
    local tally='^shardcoll: rank 0 made [1-9][0-9]* watched calls, of which 0 ran on shardcoll$'
    ! grep -v "$tally" "$folder/stderr" | grep shardcoll || fail "the plugin has spoken"
    ! compgen -G "$folder/report-*" || fail "there is a report"
    has_a_line_for_each_rank "$folder/returned"
    leaves_no_records
    [[ $title != "${titles[-1]}" ]] || has_setting LD_PRELOAD= || line_says "$tally"
}

# Without SHC_CHECK=1, MPI has moved the data by the time of the report.
buffers_are_untouched_if_checked() {
    local written
    written=$(cat "$folder"/buffer-* | tr -d '\0' | wc -c)
    ! has_setting SHC_CHECK=1 || ((written == 0)) || fail "$written bytes were written"
}
