/* How fast the NUMA nodes of an hwloc topology are. */
#ifndef SHC_TOPO_NODES_H
#define SHC_TOPO_NODES_H

#include <hwloc.h>

#include "base/util.h"

/* Each is 0 if the topology does not tell. */
typedef struct shc_node_speeds {
    double local_bytes_per_s;  /* for the node's own CPUs together */
    double remote_bytes_per_s; /* for those of the farthest other node */
} shc_node_speeds;

/* Returns an array by logical index, which the caller frees. */
shc_status shc_find_node_speeds(hwloc_topology_t topology, shc_node_speeds **speeds);

#endif
