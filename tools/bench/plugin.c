/* Starts the plugin's benchmark, and times its duels. */
#include "bench/plugin.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/settings.h"
#include "command.h"
#include "options.h"

#define BATCH_SECONDS 0.002
#define DUEL_SECONDS 0.2

enum {
    LEAST_PAIRS = 5,
    MOST_PAIRS = 51
};

static MPI_Comm plain; /* which the plugin has never heard of */

static double time_batch(duel_step *step, void *context, bool is_watched, long steps)
{
    MPI_Comm comm = is_watched ? MPI_COMM_WORLD : plain;
    step(context, is_watched, comm);
    PMPI_Barrier(plain);
    uint64_t start_ns = shc_now_ns();
    for (long i = 0; i < steps; i++) {
        step(context, is_watched, comm);
    }
    double seconds = shc_seconds(shc_now_ns() - start_ns) / (double)steps;
    PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, plain);
    return seconds;
}

static int ascending(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

duel duel_run(duel_step *step, void *context)
{
    long steps = 1;
    double seconds;
    while ((seconds = (double)steps * time_batch(step, context, false, steps)) < BATCH_SECONDS) {
        steps *= 2;
    }
    size_t pairs =
        shc_min(shc_max((size_t)(DUEL_SECONDS / 2 / seconds), LEAST_PAIRS), MOST_PAIRS) | 1;
    double times[2][MOST_PAIRS];
    double extras[MOST_PAIRS];
    double ratios[MOST_PAIRS];
    for (size_t pair = 0; pair < pairs; pair++) {
        for (size_t turn = pair; turn < pair + 2; turn++) {
            times[turn % 2][pair] = time_batch(step, context, turn % 2, steps);
        }
        extras[pair] = times[true][pair] - times[false][pair];
        ratios[pair] = times[false][pair] / times[true][pair];
    }
    return (duel){.seconds = {median(times[false], pairs), median(times[true], pairs)},
                  .extra_seconds = median(extras, pairs),
                  .ratio = median(ratios, pairs)};
}

static shc_status check_conditions(shc_settings *settings)
{
    if (dlsym(RTLD_DEFAULT, "MPI_Barrier") == dlsym(RTLD_DEFAULT, "PMPI_Barrier")) {
        return shc_fail(SHC_ERR_STATE,
                        "the plugin is not loaded: start this with `shardcoll run -- mpirun ...`");
    }
    return shc_settings_load(settings);
}

static int measure(bool accelerates, size_t most_bytes, bool json)
{
    int rank;
    bool is_right = true;
    /* Otherwise MPI's reductions lose much time to page faults. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_dup(MPI_COMM_WORLD, &plain);
    json_object *document = json ? document_create() : NULL;
    if (json) {
        put_text(document, "benchmark", "plugin");
    }
    if (accelerates) {
        is_right = plugin_time_acceleration(most_bytes, document);
    } else {
        plugin_time_watching(document);
    }
    if (json && rank == 0) {
        document_print(document);
    } else {
        json_object_put(document);
    }
    PMPI_Comm_free(&plain);
    MPI_Finalize();
    return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}

int bench_plugin(int argc, char **argv)
{
    size_t most_bytes = 64 << 20;
    bool json = false;
    const option_row rows[] = {
        {"--max", "SIZE", "the largest whole buffer (64M)", option_size, &most_bytes, .least = 8,
         .most = 1 << 30},
        {.name = "--json", .help = "print JSON", .parse = option_flag, .target = &json},
    };
    const option_table table = {
        .command = "bench plugin",
        .synopsis = "[OPTION...]",
        .description = "Times MPI's calls through the plugin and past it, in one job: what "
                       "watching costs, or with SHC_ACCELERATE=1 what acceleration gains. Start it "
                       "with `shardcoll run -- mpirun -np 2`.",
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
    };
    int exit_status;
    shc_settings settings;
    if (!options_parse(&table, argc, argv, &exit_status)) {
        return exit_status;
    }
    return check_conditions(&settings) == SHC_OK ? measure(settings.accelerate, most_bytes, json)
                                                 : command_fail(EXIT_FAILURE);
}
