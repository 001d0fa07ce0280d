/* Reads hwloc's matrix of NVLink bandwidths, and the PCI tree. */
#include "topo/ties.h"

#include <math.h>

enum {
    SWITCHES = SHC_TIED_GPUS, /* they all count as one end */
    ENDS,
    NO_END = -1
};

/* The matrix has a GPU's OS device, and a switch's PCI device. A link to a CPU does not count. */
static int end_of(const shc_pci_devices *gpus, hwloc_obj_t object)
{
    if (object == NULL) {
        return NO_END;
    }
    hwloc_obj_t pci = object->type == HWLOC_OBJ_OS_DEVICE ? object->parent : object;
    for (size_t gpu = 0; gpu < gpus->count; gpu++) {
        if (gpus->items[gpu].pci == pci) {
            return gpu < SHC_TIED_GPUS ? (int)gpu : NO_END;
        }
    }
    return object->type == HWLOC_OBJ_PCI_DEVICE ? SWITCHES : NO_END;
}

static void read_links(hwloc_topology_t topology, const shc_pci_devices *gpus,
                       double links[ENDS][ENDS])
{
    struct hwloc_distances_s *matrix = NULL;
    unsigned count = 1;
    if (hwloc_distances_get_by_name(topology, "NVLinkBandwidth", &count, &matrix, 0) != 0 ||
        count == 0) {
        return;
    }
    for (size_t row = 0; row < matrix->nbobjs; row++) {
        int from = end_of(gpus, matrix->objs[row]);
        for (size_t column = 0; from != NO_END && column < matrix->nbobjs; column++) {
            int to = end_of(gpus, matrix->objs[column]);
            if (to != NO_END && to != from) {
                links[from][to] += (double)matrix->values[row * matrix->nbobjs + column];
            }
        }
    }
    hwloc_distances_release(topology, matrix);
}

/* hwloc does not know the links between switches, which are taken to be as good as a GPU's. */
static double bandwidth_between(double links[ENDS][ENDS], size_t a, size_t b)
{
    return a == b ? 0 : links[a][b] + fmin(links[a][SWITCHES], links[b][SWITCHES]);
}

static int pci_tie(hwloc_obj_t a, hwloc_obj_t b)
{
    while (!shc_is_below(b, a)) {
        a = a->parent;
    }
    if (a->type != HWLOC_OBJ_BRIDGE) {
        return SHC_TIE_CPU;
    }
    return a->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI ? SHC_TIE_PCI_SWITCH
                                                                 : SHC_TIE_HOST_BRIDGE;
}

void shc_find_ties(hwloc_topology_t topology, const shc_pci_devices *gpus,
                   uint8_t ties[SHC_TIED_GPUS][SHC_TIED_GPUS])
{
    size_t count = shc_min(gpus->count, SHC_TIED_GPUS);
    double links[ENDS][ENDS] = {{0}};
    double widest = 1;
    read_links(topology, gpus, links);
    for (size_t pair = 0; pair < count * count; pair++) {
        widest = fmax(widest, bandwidth_between(links, pair / count, pair % count));
    }
    const int most_steps = UINT8_MAX / SHC_TIE_NVLINK;
    for (size_t a = 0; a < count; a++) {
        for (size_t b = 0; b < count; b++) {
            int steps = (int)ceil(bandwidth_between(links, a, b) / widest * most_steps);
            ties[a][b] =
                (uint8_t)(steps * SHC_TIE_NVLINK + pci_tie(gpus->items[a].pci, gpus->items[b].pci));
        }
    }
}
