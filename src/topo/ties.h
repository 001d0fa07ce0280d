/* How closely the GPUs of an hwloc topology are tied to each other. */
#ifndef SHC_TOPO_TIES_H
#define SHC_TOPO_TIES_H

#include "topo/devices.h"

/* Each row is as in a shc_location. */
void shc_find_ties(hwloc_topology_t topology, const shc_pci_devices *gpus,
                   uint8_t ties[SHC_TIED_GPUS][SHC_TIED_GPUS]);

#endif
