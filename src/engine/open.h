/* How a library that brings a network, such as libshardcoll-mpi, makes a communicator. */
#ifndef SHC_ENGINE_OPEN_H
#define SHC_ENGINE_OPEN_H

#include "topo/placement.h"
#include "transport/network.h"

/* shc_comm_create(), with a network whose ranks are those of `peers`. The network may be NULL. It
 * is not used before the first all-gather has succeeded, and is closed when its last communicator
 * is destroyed, or at once on failure. */
SHC_PRIVATE shc_status shc_comm_open(const shc_bootstrap *peers, const shc_config *config,
                                     shc_network *network, shc_comm **comm);

/* What the ranks agreed on, for tools. Both last as long as the communicator. */
SHC_PRIVATE const shc_placement *shc_comm_placement(const shc_comm *comm);
SHC_PRIVATE const shc_settings *shc_comm_settings(const shc_comm *comm);

#endif
