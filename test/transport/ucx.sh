#!/bin/bash
# The UCX transport on test hosts, and what becomes of a job that cannot use it.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

bare=$top_builddir/test/transport/bare
job=$top_builddir/test/mpi/job
two_nics=$top_srcdir/test/transport/two-nics.xml
testbed_options=()
prelude=: # each rank's shell runs it first

# launch STATUS SLOTS COMMAND...
launch() {
    needs_ucx
    run_hosts "$1" "${testbed_options[@]}" "$2" bash -c "$prelude"'; exec "$@"' - "${@:3}"
}

# without_mpi SLOTS CASE...
without_mpi() {
    launch 0 "$1" "$bare" "$(mktemp -d -p "$scratch")" "$@"
    has "$out" "done: ${*: -1}"
}

# with_mpi STATUS CASE
with_mpi() {
    CHECK_LAYOUTS=2x2 CHECK_ONLY="$2 on 2x2:" launch "$1" 2,2 "$job" 2x2
    (($1 != 0)) || has "$out" "done: $2"
}

# every_rank_gets STATUS TEXT...
every_rank_gets() {
    CHECK_STATUS=$1 without_mpi 2,2 creation_fails_on_every_rank
    [[ $(grep -c '^error: ' "$out") == 4 ]]
    grep '^error: ' "$out" | sort -u >"$scratch/errors"
    [[ $(wc -l <"$scratch/errors") == 1 ]] || fail "the ranks have different errors"
    for text in "${@:2}"; do
        has "$scratch/errors" "$text"
    done
}

# shellcheck disable=SC2016 # the ranks' shells expand them
{
    no_ucx_on_node1='[[ $HOSTNAME != node1 ]] || export SHC_UCX_LIBRARY=/no/libucp.so'
    no_device_on_rank3='((OMPI_COMM_WORLD_RANK != 3)) || export UCX_NET_DEVICES=eth7'
    cut_node1='((OMPI_COMM_WORLD_RANK != 2)) || "$TESTBED" --cut'
    drop_on_eth1='((OMPI_COMM_WORLD_RANK != 2)) || "$TESTBED" --cut 198.19.0.1'
    rails_apart='ip route flush metric 100 2>/dev/null'
}

one_host_never_loads_it() {
    without_mpi 2 ucx_is_loaded_only_if_the_job_spans_hosts
}

it_joins_hosts_without_mpi() {
    without_mpi 3,1,2 ucx_is_loaded_only_if_the_job_spans_hosts every_collective_is_right \
        a_child_outlives_its_parent a_step_is_right_with_every_algorithm
}

it_is_a_good_guest() {
    without_mpi 2,2 the_process_stays_as_the_program_set_it \
        a_rank_sleeps_while_it_is_idle_or_waits memory_is_registered_once \
        communicators_share_connections_that_open_on_first_use a_late_rank_is_not_flooded
    [[ $(grep -cv '^done: ' "$out") == 0 && ! -s $err ]] || fail "it printed something"
}

a_failure_is_passed_on_in_a_large_job() {
    without_mpi 66,1 an_abort_reaches_ranks_that_the_aborter_does_not_tell
}

an_abort_is_tidy() {
    without_mpi 1,1 an_abort_leaves_nothing_on_a_network_that_lives_on \
        an_abort_keeps_off_a_serialized_network_until_the_next_call
}

it_needs_no_mpi_thread_multiple() {
    CHECK_FUNNELED=1 with_mpi 0 "$1"
}

each_rank_uses_its_nearest_nic() {
    testbed_options=(--rails 2)
    SHC_TOPOLOGY=$two_nics CHECK_SHARES='50 50' without_mpi 2,2 \
        each_interface_carries_its_share every_collective_is_right
}

the_users_choice_of_nic_comes_first() {
    testbed_options=(--rails 2)
    UCX_NET_DEVICES=eth1 SHC_TOPOLOGY=$two_nics CHECK_SHARES='0 100' without_mpi 2,2 \
        each_interface_carries_its_share
}

a_choice_of_nic_in_ucx_conf_comes_first_too() {
    testbed_options=(--rails 2)
    echo UCX_NET_DEVICES=eth1 >"$scratch/ucx.conf"
    UCX_CONFIG_DIR=$scratch SHC_TOPOLOGY=$two_nics CHECK_SHARES='0 100' without_mpi 2,2 \
        each_interface_carries_its_share
}

# UCX 1.13 leaves routing to the kernel, and later releases refuse to cross.
rails_need_no_route_between_them() {
    testbed_options=(--rails 2) prelude=$rails_apart
    SHC_TOPOLOGY=$two_nics without_mpi 2,2 a_step_is_right_with_every_algorithm
    if grep -q 'UCX  *ERROR' "$out"; then
        has_once "$err" "joins its hosts with any NIC, and not each rank's nearest. network: rank"
    else
        [[ ! -s $err ]] || fail "it fell back for no reason"
    fi
}

# Given all NICs, UCX 1.13 still uses the dead one, which leaves MPI.
a_dead_rail_is_named_and_avoided() {
    needs nft
    testbed_options=(--rails 2) prelude=$drop_on_eth1
    SHC_CONNECT_TIMEOUT=2 SHC_TOPOLOGY=$two_nics with_mpi 0 gradients_are_averaged_by_default
    has "$err" '"world" joins its hosts with '
    has "$err" ', on eth1)'
}

all_fall_back_to_mpi_if_one_host_lacks_it() {
    prelude=$no_ucx_on_node1
    with_mpi 0 calls_of_many_chunks_are_right
    has_once "$err" '"world" joins its hosts with MPI'
    has "$err" 'UCX does not work on 2 of 4 ranks, such as rank 2 (node1): cannot load UCX'
}

all_fall_back_to_mpi_if_one_rank_has_no_device() {
    prelude=$no_device_on_rank3
    with_mpi 0 gradients_are_averaged_by_default
    has "$err" 'UCX does not work on 1 of 4 ranks, such as rank 3 (node1)'
}

all_fall_back_to_mpi_if_only_that_gets_through() {
    needs nft
    testbed_options=(--rails 2) prelude=$drop_on_eth1
    SHC_CONNECT_TIMEOUT=2 UCX_NET_DEVICES=eth1 with_mpi 0 gradients_are_averaged_by_default
    has "$err" 'joins its hosts with MPI. network: rank 0 (node0 at 198.1'
    has "$err" ', on eth1) cannot reach rank 2 (node1 at 198.1'
}

there_is_no_fallback_if_it_was_asked_for() {
    prelude=$no_ucx_on_node1
    SHC_TRANSPORT=ucx with_mpi 1 calls_of_many_chunks_are_right
    has "$err" 'share no memory, and UCX does not work on 2 of 4 ranks'
}

without_a_fallback_all_say_who_lacks_it() {
    prelude=$no_ucx_on_node1
    every_rank_gets SHC_ERR_SYSTEM 'rank 2 (node1): cannot load UCX: /no/libucp.so'
}

another_library_is_refused() {
    SHC_UCX_LIBRARY=libm.so.6 every_rank_gets SHC_ERR_SYSTEM 'the library is not UCX 1.13 or later'
}

two_releases_are_not_mixed() {
    needs_ucx
    local folder
    folder=$(sed -n 's/^#define UCX_LIBDIR "\(.*\)"/\1/p' "$top_builddir/config.h")
    cp "$folder/libucp.so.0" "$scratch"
    prelude="export LD_PRELOAD=$folder/libucs.so.0" # as Open MPI may have loaded it
    SHC_UCX_LIBRARY=$scratch/libucp.so.0 every_rank_gets SHC_ERR_SYSTEM \
        "the process already has the UCX of $(realpath "$folder")"
}

the_mpi_transport_needs_mpi() {
    SHC_TRANSPORT=mpi every_rank_gets SHC_ERR_UNSUPPORTED 'needs shc_comm_create_mpi()'
}

an_unreachable_peer_is_named_with_both_addresses() {
    needs nft
    prelude=$cut_node1
    SHC_CONNECT_TIMEOUT=2 every_rank_gets SHC_ERR_PEER 'SHC_CONNECT_TIMEOUT' \
        'rank 0 (node0 at 198.18.0.1) cannot reach rank 2 (node1 at 198.18.0.2) over UCX'
}

an_unreachable_peer_is_named_with_its_nearest_nic() {
    needs nft
    testbed_options=(--rails 2) prelude="$cut_node1; $drop_on_eth1"
    SHC_CONNECT_TIMEOUT=1 SHC_TOPOLOGY=$two_nics every_rank_gets SHC_ERR_PEER \
        'rank 0 (node0 at 198.18.0.1, on eth0) cannot reach rank 2 (node1 at 198.18.0.2, on eth0)'
}

check one_host_never_loads_it
check it_joins_hosts_without_mpi
check it_is_a_good_guest
check a_failure_is_passed_on_in_a_large_job
check an_abort_is_tidy
check it_needs_no_mpi_thread_multiple a_call_advances_while_its_rank_is_outside_the_library
check it_needs_no_mpi_thread_multiple buckets_are_reduced_as_they_fill
check each_rank_uses_its_nearest_nic
check the_users_choice_of_nic_comes_first
check a_choice_of_nic_in_ucx_conf_comes_first_too
check rails_need_no_route_between_them
check a_dead_rail_is_named_and_avoided
check all_fall_back_to_mpi_if_one_host_lacks_it
check all_fall_back_to_mpi_if_one_rank_has_no_device
check all_fall_back_to_mpi_if_only_that_gets_through
check there_is_no_fallback_if_it_was_asked_for
check without_a_fallback_all_say_who_lacks_it
check another_library_is_refused
check two_releases_are_not_mixed
check the_mpi_transport_needs_mpi
check an_unreachable_peer_is_named_with_both_addresses
check an_unreachable_peer_is_named_with_its_nearest_nic
finish
