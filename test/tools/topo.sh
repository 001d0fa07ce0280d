#!/bin/bash
# `shardcoll topo`, for described jobs and running ones.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

made_up=$top_srcdir/test/topo/made-up.xml

topo() {
    run 0 "$shardcoll" topo --xml "$made_up" "$@"
}

has_row() {
    tr -s ' ' <"$out" >"$scratch/squeezed"
    has "$scratch/squeezed" "$1"
}

shows_where_ranks_sit() {
    topo --hosts 4x8
    has "$out" '32 ranks on 4 hosts, mapped by slot; not a running job'
    has "$out" 'host0: 8 ranks, 4 rails'
    has_row ' 5 1 5 (0000:90:02.0) 2 (mlx5_2) 2 200'
    has "$out" 'host3: the same, with ranks 24-31'
    has "$out" 'Ring: 0-31'
}

follows_the_mapping() {
    topo --hosts 4x8 --map-by node
    has_row ' 20 1 5 (0000:90:02.0)'
    has "$out" 'Ring: 0-28 by 4, 1-29 by 4, 2-30 by 4, 3-31 by 4'
    topo --hosts 3,1,2 --map-by node --json
    json_holds '[.hosts[] | [.ranks[].rank]] == [[0, 3, 5], [1], [2, 4]]'
    json_holds '.ring == [0, 3, 5, 1, 2, 4] and .running == false'
}

follows_the_ranks_gpus() {
    local linked=$top_srcdir/test/topo/nvlink.xml
    topo --hosts 2x4 --xml "$linked" --gpus 0000:A2:00.0,3,4,2
    has_row ' 0 1 5 (nvml5) 1 (eth1) 1 32'
    has_once "$out" 'GPU hops: 2>3 cpu, 3>5 nvlink, 5>4 nvlink'
    has "$out" 'Ring: 3, 1, 0, 2, 7, 5, 4, 6'
    topo --hosts 3 --gpus 0,1,2 --json
    json_holds '[.hosts[0].ranks[] | .uses_gpu and .link_to_next] == [true, true, true]'
    json_holds '[.hosts[0].ranks[].link_to_next] == ["switch", "bridge", "bridge"]'
    topo --hosts 6 --xml "$linked"
    lacks "$out" 'GPU hops'
    has "$out" 'Ring: 0-5'
}

shows_each_kind_of_host_once() {
    topo --hosts 2,16,2
    has "$out" 'host2: the same, with ranks 18-19'
    has_row ' 16-17 1 7 (0000:a0:02.0)'
}

stays_short_for_a_large_job() {
    topo --hosts 128x8 --map-by node
    has "$out" 'and 124 more like it'
    (($(wc -l <"$out") <= 96))
    (($(grep -v made-up.xml "$out" | wc -L) <= 80))
}

names_the_fastest_algorithm_and_what_bounds_it() {
    sed 's/200 Gb/1 Gb/' "$made_up" >"$scratch/slow.xml"
    topo --hosts 96x1 --xml "$scratch/slow.xml" --json
    json_holds '[.plans[][] | .algorithm == (.predicted_seconds | to_entries |
        map(select(.value.competes)) | min_by(.value.total).key)] | length == 44 and all'
    json_holds '.plans.reduce_scatter | first.bound_by == "latency" and last.bound_by == "nic"'
    topo --hosts 4x8 --xml "$scratch/slow.xml" --min 1G
    has_row 'reduce_scatter gets bound by waves direct ring hier log'
    has_row ' 1 GiB hier nic '
}

sizes_end_with_the_largest() {
    topo --hosts 2 --min 100 --max 1000 --dtype f64 --json
    json_holds '.dtype == "f64" and [.plans.broadcast[].bytes] == [100, 400, 1000]'
    json_holds '.plans.broadcast[2].slice_elements == 125'
}

honours_the_settings() {
    SHC_ALGORITHM=ring topo --hosts 4x8 --verify --json
    json_holds '[.plans[][].algorithm, .proofs[:5][].algorithm] | unique == ["ring"]'
    SHC_FIXED_ORDER=1 topo --hosts 96x1 --json
    json_holds '[.plans.all_reduce[].algorithm] | unique == ["hier"]'
    SHC_FP32_PARTIALS=1 topo --hosts 4x8 --verify --json
    json_holds '[.proofs[].roundings] | max == 1'
    SHC_TOPOLOGY=$made_up run 0 "$shardcoll" topo --hosts 8
    has "$out" mlx5_3
    SHC_FIXED_ORDER=1 SHC_ALGORITHM=log run 1 "$shardcoll" topo --hosts 8
    has "$err" 'SHC_FIXED_ORDER cannot hold'
}

says_where_each_speed_comes_from() {
    sed '/Port1Rate/d; s/"31.5"/"0"/' "$made_up" >"$scratch/unknown.xml"
    topo --hosts 2x8 --xml "$scratch/unknown.xml"
    has_row 'link rate 10 Gbit/s assumed'
    topo --hosts 2x8
    has_row 'link rate 200 Gbit/s detected'
    SHC_LINK_RATE=40gbit topo --hosts 2x8
    has_row 'link rate 40 Gbit/s set'
    SHC_LINK_RATE=40gbit topo --hosts 2x8 --link-rate 1GB/s --link-latency 1.5us --link-overhead 1ms \
        --memory-rate 5GB/s --numa-rate 16gbit --json
    json_holds '[.speeds[].value] == [1e9, 1.5e-6, 1e-3, 5e9, 2e9] and all(.speeds[]; .origin == "set")'
}

# Each of a host's 4 NICs carries 3 MiB in hier, and its 2 ranks send 24 blocks each in direct.
predicts_every_algorithm_for_a_given_link() {
    topo --hosts 4x8 --min 16M --max 16M --link-rate 8mbit --link-latency 1s --json
    json_holds '.plans.all_gather[0].predicted_seconds | keys == ["direct", "hier", "log", "ring"]
        and .hier.nic == 3.145728 and .direct.nic == 25.165824 and (.direct.competes | not)
        and .hier.latency >= 1'
    topo --hosts 4x8 --min 16M --max 16M --link-rate 8mbit
    has_row ' 25.2 s* 16.3 s 3.15 s 3.15 s'
}

shows_peers_and_memory() {
    topo --hosts 4x8 --json
    json_holds '.examined_ranks == 32 and (.footprints | .direct.peers == 24 and .hier.peers == 3
        and .ring.peers == 1 and .auto.peers > 3 and (.auto.shared_bytes / 1048576 | floor) == 5)'
    topo --hosts 512x8 --min 1G
    has "$out" 'With hier, a rank could have more than 128 peers'
    has_row ' hier 511 33.5 MiB '
}

# Each of 4 hosts must send three quarters of 16 MiB, and has 4 NICs for it.
verifies_and_counts() {
    topo --hosts 4x8 --map-by node --max 16M --verify --json
    json_holds '.verified and (.proofs | length == 23)'
    json_holds '.proofs[] | select(.collective == "reduce_scatter" and .algorithm == "hier") |
        .host_bytes == 12582912 and .nic_bytes == 3145728 and .roundings == 2'
    topo --hosts 3,1,2 --verify
    has "$out" 'Verified:'
}

says_what_it_could_not_verify() {
    run 1 "$shardcoll" topo --hosts 513x8 --verify
    has "$err" 'at most 4096 ranks'
    lacks "$out" 'Verified'
}

refuses() {
    run "$1" "$shardcoll" topo "${@:3}"
    has_once "$err" "$2"
    is_plain_text "$err"
    [[ ! -s $out ]]
}

keeps_names_plain() {
    local file=$scratch/$'odd\e[2J\xff.xml'
    sed 's/mlx5_0/a\&#10;\&quot;b/' "$made_up" >"$file"
    topo --hosts 8 --xml "$file"
    is_plain_text "$out"
    topo --hosts 8 --xml "$file" --json
    json_holds '.hosts[0].ranks[0].nic.name == "a?\"b"'
}

shows_the_running_job() {
    if ! grep -q 'define HAVE_MPI' "$top_builddir/config.h"; then
        refuses 1 'describe one with --hosts'
        return
    fi
    # shellcheck disable=SC2016 # each rank's own shell expands it
    SHC_TRANSPORT=mpi SHC_TOPOLOGY=$made_up run_ranks 0 4 \
        sh -c 'SHC_HOST=side$((OMPI_COMM_WORLD_RANK % 2)) exec "$0" topo --verify --json' "$shardcoll"
    json_holds '.running and .transport == "mpi" and .verified and .ring == [0, 2, 1, 3]'
    json_holds '[.hosts[] | .name, .ranks[].nic.name] ==
        ["side0", "mlx5_0", "mlx5_2", "side1", "mlx5_0", "mlx5_2"]'
    run 0 "$shardcoll" topo
    has "$out" '1 rank on 1 host'
    lacks "$out" transport
}

check shows_where_ranks_sit
check follows_the_mapping
check follows_the_ranks_gpus
check shows_each_kind_of_host_once
check stays_short_for_a_large_job
check names_the_fastest_algorithm_and_what_bounds_it
check sizes_end_with_the_largest
check honours_the_settings
check says_where_each_speed_comes_from
check predicts_every_algorithm_for_a_given_link
check shows_peers_and_memory
check verifies_and_counts
check says_what_it_could_not_verify
check refuses 2 'is not a list of hosts' --hosts 4x
check refuses 2 'is not a list of hosts' --hosts 0x8
check refuses 2 'limit of 65536 ranks' --hosts 65536x2
check refuses 1 'No such file' --hosts 2 --xml /no/such.xml
check refuses 1 'is not a topology' --hosts 2 --xml /bin/sh
check refuses 2 'need --hosts' --map-by node
check refuses 2 '--gpus needs --hosts' --gpus 0
for gpus in 8 '0,' 0000:10:03.0 -1; do
    SHC_TOPOLOGY=$made_up check refuses 2 "is not one of the topology's 8 GPUs" --hosts 2 \
        --gpus "$gpus"
done
check refuses 2 '--map-by' --hosts 2 --map-by core
check refuses 2 'is above --max' --hosts 2 --min 2G
check refuses 2 '--link-rate is "100": it must be auto, or a rate' --hosts 2 --link-rate 100
check refuses 2 '--link-latency is "0us"' --hosts 2 --link-latency 0us
check keeps_names_plain
check shows_the_running_job
finish
