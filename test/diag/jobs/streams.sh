#!/bin/bash
# Jobs in which a rank's CUDA stream does not come to its call.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

job=$top_builddir/test/diag/jobs/streams

# shellcheck disable=SC2016 # the held rank's shell expands them
export STATUS_COMMAND='dir=$STATUS_RECORDS/${STATUS_FOLDER##*/}
    "$shardcoll" status "$dir" >"$STATUS_FOLDER/status" &&
    "$shardcoll" status --json "$dir" >"$STATUS_FOLDER/status.json"'
# shellcheck disable=SC2016 # the same; the job's second argument is where its records go
keeper=(sh -c 'STATUS_RECORDS=$2 exec "$0" "$@"')

# has_role RANKS FILE: they are one party that waits for its streams, and the only culprits.
has_role() {
    jq -e "[.parties[] | select(.culprit) | [.role, .ranks]] == [[\"stream\", [$1]]]" "$2" \
        >/dev/null || fail "${2##*/} has $(jq -c '[.parties[] | [.role, .ranks]]' "$2")"
}

# blames_the_stream RANK PLACE
blames_the_stream() {
    line_says '^shardcoll: ' "for rank $1\b" "rank $1 waits for its own CUDA stream"
    line_says "^  rank +$1\b" "waits for its own CUDA stream in $2"
    says "Look at the work that rank $1 queued on the stream"
    has_role "$1" "$folder"/report-*.json
}

a_stream_is_held() {
    only_warns straggler "$1"
    blames_the_stream "$1" 'call 2 on "world"'
    says "$(call_site test/diag/jobs/streams.c sum_on_gpu shc_all_reduce)"
    has_once "$folder/status" 'in call 2 on "world", held by its own CUDA stream'
    cp "$folder/status.json" "$out"
    json_holds "[.ranks[] | select(.held_by == \"stream\").rank] == [$1]"
    json_holds ".looks_like.culprits == [$1]"
}

every_stream_is_held() {
    local all
    all=$(seq -s , 0 $(($(rank_count) - 1)))
    only_warns straggler "$all"
    line_says '^shardcoll: ' 'for their own CUDA streams in call 2 on "world"'
    has_role "$all" "$folder"/report-*.json
}

a_stream_is_held_until_the_timeout() {
    fails straggler "$1" SHC_ERR_TIMEOUT
    has_role "$1" "$out"
    blames_the_stream "$1" 'call 2 on "world"'
}

a_stream_is_held_before_a_gather() {
    only_warns straggler "$1"
    blames_the_stream "$1" 'the gather of "layer"'
}

a_stream_is_held_in_an_update() {
    only_warns straggler "$1"
    blames_the_stream "$1" shc_model_end_update
}

# Rank 2 is alone on its host.
play 2,1 a_stream_is_held:2 every_stream_is_held:0 a_stream_is_held_until_the_timeout:1 \
    a_stream_is_held_before_a_gather:2 a_stream_is_held_in_an_update:0
if [[ ${CHECK_FULL-} == 1 ]]; then
    play 3 a_stream_is_held:0 every_stream_is_held:0 a_stream_is_held_until_the_timeout:2 \
        a_stream_is_held_before_a_gather:1 a_stream_is_held_in_an_update:1
    play 2,1 a_stream_is_held:0 a_stream_is_held_until_the_timeout:2 \
        a_stream_is_held_before_a_gather:0 a_stream_is_held_in_an_update:2
fi
finish
