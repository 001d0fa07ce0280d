#!/bin/bash
# Jobs on test hosts whose network is broken, or slow.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

# Each host has two ranks.
host_mates() {
    echo "$(($1 / 2 * 2)),$(($1 / 2 * 2 + 1))"
}

# shows_host RANK
shows_host() {
    says "$(host_of "$1")" "198.18.0.$(($1 / 2 + 1))"
}

# Each side may warn, and then report the timeout.
a_host_is_cut_off() {
    is_reported network "$(host_mates "$1")" 2 4
    ranks_get SHC_ERR_TIMEOUT
    shows_host "$1"
    is_explained network "$(host_mates "$1")"
}

a_host_cannot_reach_node2() {
    is_reported network "$(host_mates "$1"),4,5" 2
    ranks_get SHC_ERR_TIMEOUT
    shows_host "$1"
    shows_host 4
    is_explained network "$(host_mates "$1"),4,5"
}

a_host_is_cut_off_and_comes_back() {
    only_warns network "$(host_mates "$1")" 1 2
}

# The link cannot carry the data in less, however fast the machine is.
was_slow_and_is_left_alone() {
    is_left_alone
    (($(duration_ms) > 3000)) || fail "it took only $(duration_ms) ms"
}

a_reduction_outlasts_the_timeout() {
    was_slow_and_is_left_alone
}

a_broadcast_outlasts_the_timeout() {
    was_slow_and_is_left_alone
}

nftables_is_installed() {
    PATH=$PATH:/usr/sbin:/sbin needs nft
}

if (nftables_is_installed >/dev/null); then
    play 2,2,2 a_host_is_cut_off_and_comes_back:4 a_host_is_cut_off:0
    play 2,2,2 a_host_cannot_reach_node2:0
    [[ ${CHECK_FULL-} != 1 ]] || play 2,2,2 a_host_is_cut_off:2
else
    check nftables_is_installed
fi
testbed_options=(--rate 8mbit)
play 2,2 a_reduction_outlasts_the_timeout:0 a_broadcast_outlasts_the_timeout:0
finish
