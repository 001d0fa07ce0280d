/* shardcoll bench: the size sweep, the sharded training step, the diagnostics, or the plugin. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bench/diagnostics.h"
#include "command.h"

#ifdef HAVE_MPI

#include "bench/plugin.h"
#include "bench/step.h"
#include "bench/sweep.h"

static int compare_with_mpi(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "step") == 0) {
        return bench_step(argc - 1, argv + 1);
    }
    if (argc > 1 && strcmp(argv[1], "plugin") == 0) {
        return bench_plugin(argc - 1, argv + 1);
    }
    return bench_sweep(argc, argv);
}

#else

#include "options.h"

static int compare_with_mpi(int argc, char **argv)
{
    static const char absence[] =
        "bench starts its ranks with MPI and compares shardcoll with it, and this build has no "
        "MPI: install Open MPI (Debian: libopenmpi-dev), and configure again with --with-mpi";
    const option_table table = {.command = "bench", .synopsis = "...", .description = absence};
    int exit_status;
    if (argc > 1 && strcmp(argv[argc - 1], "--help") == 0 &&
        !options_parse(&table, 2, argv + argc - 2, &exit_status)) {
        return exit_status;
    }
    shc_set_error("%s", absence);
    return command_fail(EXIT_FAILURE);
}

#endif

int command_bench(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "diagnostics") == 0) {
        return bench_diagnostics(argc - 1, argv + 1);
    }
    return compare_with_mpi(argc, argv);
}
