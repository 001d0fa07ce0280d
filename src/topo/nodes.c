/* Reads the bandwidths that firmware gives, and estimates from distances where it gives none. */
#include "topo/nodes.h"

#include <stdlib.h>

#include "base/error.h"

/* Stands in for a node's own bandwidth when only distances are known. With it, the usual 10 and 21
 * of two sockets give what the cost model assumes when nothing is known. */
static const double USUAL_NODE_BYTES_PER_S = 63e9;

/* Of `target`'s memory, as the CPUs of `reader` see it. */
static double stated_bytes_per_s(hwloc_topology_t topology, hwloc_obj_t target, hwloc_obj_t reader)
{
#if HWLOC_API_VERSION >= 0x00020300
    struct hwloc_location cpus = {.type = HWLOC_LOCATION_TYPE_CPUSET,
                                  .location.cpuset = reader->cpuset};
    hwloc_uint64_t mib_per_s;
    if (hwloc_memattr_get_value(topology, HWLOC_MEMATTR_ID_BANDWIDTH, target, &cpus, 0,
                                &mib_per_s) == 0) {
        return (double)mib_per_s * (1 << 20);
    }
#else
    (void)topology;
    (void)target;
    (void)reader;
#endif
    return 0;
}

/* A distance is a latency. Bandwidth is taken to fall as that grows, which is only a rough rule. */
static double estimated_bytes_per_s(struct hwloc_distances_s *distances, hwloc_obj_t target,
                                    hwloc_obj_t reader, double local_bytes_per_s)
{
    hwloc_uint64_t near;
    hwloc_uint64_t far;
    hwloc_uint64_t back;
    if (distances == NULL ||
        hwloc_distances_obj_pair_values(distances, target, target, &near, &back) != 0 ||
        hwloc_distances_obj_pair_values(distances, reader, target, &far, &back) != 0 || far == 0) {
        return 0;
    }
    double own = local_bytes_per_s > 0 ? local_bytes_per_s : USUAL_NODE_BYTES_PER_S;
    return own * (double)near / (double)far;
}

/* hwloc gives the memory of a GPU or an expander the CPUs of the node `before` it. No rank sits on
 * such a node, so its distances do not count. */
static bool has_other_cpus(hwloc_obj_t reader, hwloc_obj_t before, hwloc_obj_t target)
{
    return !hwloc_bitmap_iszero(reader->cpuset) &&
           !hwloc_bitmap_intersects(reader->cpuset, target->cpuset) &&
           (before == NULL || !hwloc_bitmap_intersects(reader->cpuset, before->cpuset));
}

static shc_node_speeds read_node(hwloc_topology_t topology, struct hwloc_distances_s *distances,
                                 hwloc_obj_t node)
{
    shc_node_speeds speeds = {.local_bytes_per_s = stated_bytes_per_s(topology, node, node)};
    hwloc_obj_t before = NULL;
    hwloc_obj_t reader = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, 0);
    for (; reader != NULL; before = reader, reader = reader->next_cousin) {
        if (!has_other_cpus(reader, before, node)) {
            continue;
        }
        double speed = stated_bytes_per_s(topology, node, reader);
        if (speed == 0) {
            speed = estimated_bytes_per_s(distances, node, reader, speeds.local_bytes_per_s);
        }
        if (speed > 0 && (speeds.remote_bytes_per_s == 0 || speed < speeds.remote_bytes_per_s)) {
            speeds.remote_bytes_per_s = speed;
        }
    }
    return speeds;
}

shc_status shc_find_node_speeds(hwloc_topology_t topology, shc_node_speeds **speeds)
{
    int count = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE);
    *speeds = calloc((size_t)count, sizeof **speeds);
    if (*speeds == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a machine of %d NUMA nodes", count);
    }
    struct hwloc_distances_s *distances = NULL;
    unsigned wanted = 1;
    if (hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &wanted, &distances,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) != 0) {
        distances = NULL;
    }
    hwloc_obj_t node = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, 0);
    for (; node != NULL; node = node->next_cousin) {
        (*speeds)[node->logical_index] = read_node(topology, distances, node);
    }
    if (distances != NULL) {
        hwloc_distances_release(topology, distances);
    }
    return SHC_OK;
}
