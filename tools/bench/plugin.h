/* shardcoll bench plugin: an MPI program that calls each function by its MPI_ name, which the
 * plugin has, and by its PMPI_ name, which it does not. */
#ifndef SHC_TOOLS_BENCH_PLUGIN_H
#define SHC_TOOLS_BENCH_PLUGIN_H

#include <mpi.h>

#include "output.h"

int bench_plugin(int argc, char **argv);

/* ---- For its two parts ---- */

/* Makes one repetition of some calls, through the plugin or not. */
typedef void duel_step(void *context, bool is_watched, MPI_Comm comm);

typedef struct duel {
    double seconds[2]; /* of one step, by `is_watched` */
    double extra_seconds;
    double ratio; /* plain over watched. Both are medians of pairs of batches. */
} duel;

/* Collective. Times batches of both kinds in turn. */
duel duel_run(duel_step *step, void *context);

/* Collective. Each prints a table on rank 0, or with a `document` adds to that. The second returns
 * whether the results were right. */
void plugin_time_watching(json_object *document);
bool plugin_time_acceleration(size_t most_bytes, json_object *document);

#endif
