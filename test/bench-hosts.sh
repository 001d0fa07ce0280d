#!/bin/bash
# Measures collectives on rate-limited test hosts, and prints the tables of docs/performance.md.
#
#   bench-hosts.sh SHARDCOLL [PART...]       such as: test/bench-hosts.sh build/tools/shardcoll
#
#   wire     16 MiB on 4x8 against the wire's time and MPI, for each transport and mapping
#   small    4 KiB on 4x8 against MPI
#   choice   auto against each forced algorithm, and `shardcoll topo` against both
#   overlap  how much of a step's communication hides behind sleep, on two hosts of one rank
#
# The default is all four. LAYOUTS="8,8 8,8,3" narrows choice. A wrong result ends the script.
# Needs jq, and a machine that does nothing else.
set -euo pipefail
testbed=$(dirname "$0")/testbed
layouts=${LAYOUTS:-8,8 4,4,4,4 8,8,8,8 1,1,1,1,1,1,1,1 8,8,3}
# shellcheck disable=SC2016 # jq expands them
formats='def ratio: . * 100 | round | "\(. / 100 | floor).\(. % 100 + 100 | tostring | .[1:])";
    def ms: . * 1000 | if . < 10 then ratio else round end;
    def row: "| \(map(tostring) | join(" | ")) |";
    def sizes: .collectives[] | .name as $name | .sizes[] | .name = $name;'

heading() {
    printf '\n|'
    printf ' %s |' "$@"
    printf '\n|'
    printf -- '---|%.0s' "$@"
    printf '\n'
}

# bench RATE LAYOUT MAPPING OPTION...
bench() {
    timeout --foreground -s KILL 600 "$testbed" --rate "$1" "$2" --map-by "$3" \
        "$shardcoll" bench --link-rate "$1" --json "${@:4}" </dev/null
}

# rows FILTER [JQ_OPTION...] prints a row for each collective and size.
rows() {
    jq -r "${@:2}" "$formats .transport as \$transport | sizes | $1 | row"
}

wire() {
    heading transport mapping collective "time / wire's" 'bytes / least' \
        "MPI: time / wire's" 'MPI: bytes / least'
    for transport in ucx mpi; do
        for mapping in slot node; do
            SHC_TRANSPORT=$transport bench 1gbit 8,8,8,8 "$mapping" --min 16M --max 16M |
                rows "[\$transport, \"by $mapping\", .name,
                    (.shardcoll, .mpi | .wire_ratio, .sent_ratio | ratio)]"
        done
    done
}

small() {
    heading transport collective ms 'MPI: ms' speed-up
    for transport in ucx mpi; do
        SHC_TRANSPORT=$transport bench 1gbit 8,8,8,8 slot --min 4K --max 4K --rounds 21 |
            rows "[\$transport, .name, (.shardcoll, .mpi | .seconds | ms), (.speedup | ratio)]"
    done
}

# Only the prediction is told the links' rate, so auto chooses as it would for a user.
choice() {
    heading hosts collective MiB auto 'auto / best' auto:\ ms direct ring hier log
    for layout in $layouts; do
        local sizes=(--min 1M --max 16M --dtype f32) plans
        plans=$("$shardcoll" topo --hosts "$layout" --link-rate 1gbit "${sizes[@]}" --json)
        bench 1gbit "$layout" slot "${sizes[@]}" --factor 4 --algorithms all \
            --only shardcoll --rounds 7 |
            rows "(.bytes / 1048576 | round) as \$mib | .forced as \$forced |
                (\$topo.plans[.name][] | select(.bytes / 1048576 | round == \$mib)) as \$plan |
                [\"$layout\", .name, \$mib, .shardcoll.algorithm, (.over_best_forced | ratio),
                 (.shardcoll.seconds | ms), (\$plan.predicted_seconds | to_entries[] |
                    \"\\(\$forced[.key].seconds | ms) (\\(.value.total | ms))\")]" \
                --argjson topo "$plans"
    done
}

overlap() {
    heading model transport 'communication: s' 'with as much sleep: s' hidden
    for model in gpt2-medium gpt2; do
        for transport in ucx mpi; do
            SHC_TRANSPORT=$transport timeout --foreground -s KILL 600 "$testbed" --rate 1gbit 1,1 \
                "$shardcoll" bench step --model "$model" --overlap --only shardcoll --steps 3 \
                --json </dev/null |
                jq -r "$formats [.plan.model, .transport,
                    (.shardcoll | .seconds, .overlapped_seconds | ratio),
                    (.shardcoll | \"\\(.hidden_fraction * 100 | round)%\")] | row"
        done
    done
}

if [[ ! -x ${1-} || ! " ${*:2}" =~ ^(\ (wire|small|choice|overlap)?)*$ ]]; then
    echo "usage: bench-hosts.sh SHARDCOLL [wire|small|choice|overlap]..." >&2
    exit 2
fi
shardcoll=$(readlink -f "$1")
shift
(($# > 0)) || set -- wire small choice overlap
for part; do
    case $part in
    wire) wire ;;
    small) small ;;
    choice) choice ;;
    overlap) overlap ;;
    esac
done
