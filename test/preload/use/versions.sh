#!/bin/bash
# A plugin that was built for another major version of Open MPI, in a program of this build.
# CHECK_OTHER_PLUGIN is its path. .ci/ompi5 runs this.
# shellcheck source=test/preload/use/plugin.sh
. "${top_srcdir:?}/test/preload/use/plugin.sh"

a_plugin_for_another_open_mpi_says_so() {
    plugin=${CHECK_OTHER_PLUGIN:?}
    watch 0 3 SHC_ACCELERATE=1 "$programs/sum"
    has "$out" 'right on 3 ranks'
    says_only 'MPI is not watched: the program uses "Open MPI v5.'
    has "$err" 'the plugin was built for Open MPI 4'
}

check a_plugin_for_another_open_mpi_says_so
finish
