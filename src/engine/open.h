/* How a library that brings a network, such as libshardcoll-mpi, makes a communicator. */
#ifndef SHC_ENGINE_OPEN_H
#define SHC_ENGINE_OPEN_H

#include "topo/placement.h"
#include "transport/network.h"

/* A process is in one MPI job, whichever of its communicators it starts from. */
#define SHC_MPI_JOB_ID UINT64_C(0x4d5049)

/* shc_comm_create(), with a network whose ranks are those of `peers`, and which counts as the
 * transport "mpi". It may be NULL. It is not used before the first all-gather has succeeded, and is
 * closed when its last communicator is destroyed, or at once on failure. */
SHC_PRIVATE shc_status shc_comm_open(const shc_bootstrap *peers, const shc_config *config,
                                     shc_network *network, shc_comm **result);

/* Opening a child takes at most this many all-gathers, each of shc_open_card_bytes(). A card of
 * zeros says that its rank has given up. */
#define SHC_OPEN_ROUNDS 3
size_t shc_open_card_bytes(void);

/* Opens a communicator on its parent's engine and network, starting from its settings. */
SHC_PRIVATE shc_status shc_comm_open_child(shc_comm *parent, const shc_bootstrap *peers,
                                           const shc_config *config, const char *default_name,
                                           shc_comm **result);

/* shc_comm_split(), as a part of `function`. */
shc_status shc_comm_split_within(shc_comm *comm, const char *function, int color, int key,
                                 const shc_config *config, shc_comm **child);

/* Advances the other communicators of that rank, for a bootstrap that waits. If the job has had a
 * fault since the creation began, returns that. */
SHC_PRIVATE shc_status shc_engine_poll(uint64_t job_id, int job_rank);

/* Whether that rank has any communicator. */
SHC_PRIVATE bool shc_engine_exists(uint64_t job_id, int job_rank);

/* Says that the rank will make no more calls, whatever communicators it still has. */
SHC_PRIVATE void shc_engine_finalize(uint64_t job_id, int job_rank);

/* Takes a new communicator out of the record, for a caller that records and times its calls itself.
 * Data under the wrong signature then fails it at once, and no fault of the job does. */
SHC_PRIVATE void shc_comm_hide(shc_comm *comm);

/* For a communicator whose ranks have all made their last call. Gives up all that would keep
 * another rank from freeing its own. Only shc_comm_leave() may follow. */
shc_status shc_comm_part(shc_comm *comm);

/* Frees a communicator that has no pending call, without waiting for the other ranks. */
SHC_PRIVATE void shc_comm_leave(shc_comm *comm);

/* What the diagnostics of a communicator's rank have done so far, for benchmarks. */
typedef struct shc_upkeep {
    uint64_t recorded_calls;
    uint64_t watchdog_cpu_ns;
} shc_upkeep;

SHC_PRIVATE shc_upkeep shc_comm_upkeep(const shc_comm *comm);

/* What the ranks agreed on, for tools. Both last as long as the communicator. */
SHC_PRIVATE const shc_placement *shc_comm_placement(const shc_comm *comm);
SHC_PRIVATE const shc_settings *shc_comm_settings(const shc_comm *comm);

/* What joins its hosts; SHC_TRANSPORT_AUTO if it has only one. */
SHC_PRIVATE shc_transport_id shc_comm_transport(const shc_comm *comm);

#endif
