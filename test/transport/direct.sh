#!/bin/bash
# Device memory through stand-ins for a UCX and an MPI that take it, on the simulated GPU.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

job=$top_builddir/test/transport/direct
export CHECK_MEMORY=device SIM_CUDA_GPUS=5 SHC_DIR=$scratch/records

# cases_pass TRANSPORT LAYOUT SLOTS TEXT: those whose title has the text.
cases_pass() {
    SHC_TRANSPORT=$1 CHECK_LAYOUTS=$2 CHECK_ONLY=$4 run_hosts 0 "$3" "$job" "$2"
    has "$out" 'done: '
}

# play ARGUMENT...: as cases_pass, with a test for each case.
play() {
    check cases_pass "$@"
    report_cases "$1"
}

# Without the stand-ins.
this_machines_networks_are_asked() {
    local folder=$top_builddir/test/cuda/sim/.libs
    [[ $(ucx_info -d 2>&1) != *cuda* &&
        $(ompi_info --parsable --all 2>&1) != *with_cuda_support:value:true* ]] ||
        skip "they are built for CUDA, and cannot use the simulated driver"
    LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} job=$top_builddir/test/mpi/job \
        cases_pass "$1" 2x2 2,2 calls_of_many_chunks_are_right
}

each_rank_sits_at_its_gpu() {
    SIM_CUDA_GPUS=3 SIM_CUDA_PCI=0000:A2:00.0,0000:21:00.0,0000:A1:00.0 CHECK_LAYOUTS=3 \
        SHC_TOPOLOGY=$top_srcdir/test/topo/nvlink.xml CHECK_ONLY=sits_at_the_gpu \
        run_ranks 0 3 "$job" 3
    has "$out" 'done: '
}

for transport in ucx mpi; do
    play "$transport" 2x2 2,2 the_network_
    CHECK_MEMORY=host check cases_pass "$transport" 2x1 1,1 no_context_is_created
    if [[ ${CHECK_FULL-} == 1 ]]; then
        check this_machines_networks_are_asked "$transport"
    fi
done
check each_rank_sits_at_its_gpu
finish
